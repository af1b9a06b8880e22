"""Stock NumPyro SVI, for what has no closed form: a Gaussian posterior over the networks, or a changed model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpyro import handlers
from numpyro.infer import init_to_feasible, init_to_value
from numpyro.infer.autoguide import AutoDelta, AutoGuideList, AutoNormal

from jaxbasis.basis.fit import Estimate, FitResult, require_finite
from jaxbasis.basis.measurements import Measurements
from jaxbasis.basis.model import basis_model
from jaxbasis.basis.networks import BasisNetwork, Parameters, compute_curves
from jaxbasis.basis.objective import Weights
from jaxbasis.basis.options import Options
from jaxbasis.errors import InputError
from jaxbasis.inference.svi import STEPS_PER_ROUND, run_svi

NETWORK_LEARNING_RATE = 1e-3  # as in the authors' code
LEARNING_RATE = 1e-2  # of all other sites, which a changed model may have to move far
INITIAL_SCALE = 1e-3
BUILT_IN_SITES = ("weights", "bases")


def build_guide(model: Callable[[], None], options: Options, start: dict[str, jax.Array]) -> AutoGuideList:
    """The paper's mean-field families, and normals for a fork's sites. A normal over log weights is its log-normal."""
    guide, seeded = AutoGuideList(model), handlers.seed(model, 0)
    for is_exposed, posterior, initialize in (
        (lambda name: name == "weights", options.weight_posterior, init_to_feasible),
        (lambda name: name in start, options.network_posterior, init_to_value(values=start)),
        (lambda name: name not in ("weights", *start), "gaussian", init_to_feasible),
    ):
        part = handlers.block(seeded, hide_fn=partial(_is_hidden, is_exposed))
        family = AutoDelta if posterior == "point" else partial(AutoNormal, init_scale=INITIAL_SCALE)
        guide.append(family(part, init_loc_fn=initialize))
    return guide


def _is_hidden(is_exposed: Callable[[str], bool], site: dict[str, Any]) -> bool:
    return site["type"] != "plate" and not (
        site["type"] == "sample" and is_exposed(site["name"]) and site["value"] is None
    )


def build_guide_parameters(estimate: Estimate) -> dict[str, jax.Array]:
    """An estimate as values for the parameters of `build_guide` and the model."""
    mean, log_variance = jax.tree.map(jnp.transpose, estimate.weights)
    values = {f"{name}_auto_loc": array for name, array in estimate.parameters.items()}
    values["noise_sd"] = jnp.sqrt(estimate.noise_variance)
    if log_variance is None:
        return values | {"weights_auto_loc": jnp.maximum(mean, 1e-6)}  # SVI moves the log, so it cannot start at 0
    return values | {"weights_auto_loc": jnp.log(mean) - log_variance / 2, "weights_auto_scale": jnp.sqrt(log_variance)}


@jax.default_matmul_precision("highest")
def refine_estimate(
    model: Callable[..., None] | None, data: Measurements, fast: FitResult, network: BasisNetwork, options: Options
) -> tuple[FitResult, Parameters, dict[str, np.ndarray]]:
    """Go on from the fast path's estimate. Also return draws of the networks, and of the sites that a fork added."""
    start = fast.estimate
    bound = partial(model or basis_model, data, len(start.bases), network, options.noise_sd)
    sites = jax.eval_shape(lambda: _list_latent_sites(bound))
    if missing := {"weights", *start.parameters} - set(sites):
        raise InputError(f"The model must sample {', '.join(sorted(missing))}, as basis_model does.")

    def build_adam(rate: float) -> optax.GradientTransformation:
        return optax.adam(optax.cosine_decay_schedule(rate, options.max_steps, alpha=0.01))

    optimizer = optax.partition(
        {True: build_adam(NETWORK_LEARNING_RATE), False: build_adam(LEARNING_RATE)},
        lambda parameters: {name: name.rpartition("_auto_")[0] in start.parameters for name in parameters},
    )
    guide, round_count = build_guide(bound, options, start.parameters), -(-options.max_steps // STEPS_PER_ROUND)
    run = partial(run_svi, bound, guide, optimizer, round_count, lambda name: name not in BUILT_IN_SITES)
    fitted, draws, elbo = jax.device_get(
        jax.jit(lambda start: run(jax.random.key(options.seed), build_guide_parameters(start)))(start)
    )
    require_finite(elbo)
    min_gain = options.tolerance * np.isfinite(data.values).sum() * STEPS_PER_ROUND
    converged = len(elbo) > 2 and bool(abs(elbo[-1] - elbo[-2]) < min_gain)

    parameters = {name: fitted[f"{name}_auto_loc"] for name in start.parameters}
    weights = Weights(fitted["weights_auto_loc"].T, None)
    if options.weight_posterior == "lognormal":
        log_variance = fitted["weights_auto_scale"].T ** 2
        weights = Weights(np.exp(weights.mean + log_variance / 2), log_variance)
    bases = jax.device_get(compute_curves(network, parameters, np.unique(data.time)))
    estimate = Estimate(parameters, bases, weights, fitted.get("noise_sd", start.noise_variance**0.5) ** 2)
    result = FitResult(estimate, elbo.tolist(), len(elbo) * STEPS_PER_ROUND, converged, fast.data)
    if "noise_sd" in fitted:
        del draws["noise_sd"]
    return result, {name: draws.pop(name) for name in parameters}, draws


def _list_latent_sites(model: Callable[[], None]) -> dict[str, jax.Array]:
    trace = handlers.trace(handlers.seed(model, 0)).get_trace()
    return {name: site["value"] for name, site in trace.items() if site["type"] == "sample" and not site["is_observed"]}
