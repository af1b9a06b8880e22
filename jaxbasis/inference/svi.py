"""NumPyro's SVI with any guide, as one pure function."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import optax
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro import handlers
from numpyro.infer import SVI, Trace_ELBO

STEPS_PER_ROUND = 200
DRAW_COUNT = 200


class VariationalFit(NamedTuple):
    parameters: dict[str, Array]  # of the guide and the model
    draws: dict[str, Array]  # of the latent and deterministic sites that were asked for
    elbo: Float[Array, " round"]


def run_svi(
    model: Callable[[], Any],
    guide: Callable[[], Any],
    optimizer: optax.GradientTransformation,
    round_count: int,
    is_drawn: Callable[[str], bool],
    key: PRNGKeyArray,
    start: Mapping[str, Array],
) -> VariationalFit:
    """`start` holds values for some of the parameters."""
    svi, (fit_key, draw_key) = SVI(model, guide, optimizer, Trace_ELBO()), jax.random.split(key)
    state = svi.init(fit_key, init_params=dict(start))
    state, losses = jax.lax.scan(lambda state, _: svi.update(state), state, length=round_count * STEPS_PER_ROUND)
    parameters = svi.get_params(state)

    def draw_sites(key: PRNGKeyArray) -> dict[str, Array]:
        with handlers.seed(rng_seed=key), handlers.substitute(data=parameters):
            trace = handlers.trace(handlers.replay(model, handlers.trace(guide).get_trace())).get_trace()
        sites = (site for site in trace.values() if site["type"] != "plate" and not site.get("is_observed"))
        return {site["name"]: site["value"] for site in sites if is_drawn(site["name"])}

    draws = jax.lax.map(draw_sites, jax.random.split(draw_key, DRAW_COUNT))
    return VariationalFit(parameters, draws, -losses.reshape(round_count, -1).mean(1))
