"""Mean-field variational inference: a quick posterior, and the start of NUTS.

NumPyro's `AutoNormal` with Adam takes steps in each site's own units, so it needs a learning rate for each site. Here a
step is measured in the current posterior SD, and one learning rate serves any model in any units.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from jaxbasis.inference.density import Density, Vector

MEAN_LEARNING_RATE = 2.0  # in posterior SDs
MOMENTUM = 0.98  # high, since many parameters must move together along a ridge
LOG_SD_LEARNING_RATE = 0.05
INITIAL_SD = 0.03  # of a parameter's scale
AVERAGED_SHARE = 0.2  # of the steps, over which the last gradient is averaged


class MeanField(NamedTuple):
    """Independent normals in unconstrained space."""

    mean: Vector
    sd: Vector
    gradient_rms: Any  # of the ELBO by the mean, in nats per SD; 0 at the optimum


class Start(NamedTuple):
    values: Mapping[str, Any]  # of some sites, in constrained space
    scale: Vector  # about each parameter's prior SD, in unconstrained space


def fit_mean_field(density: Density, inputs: Any, start: Start, key: Array, step_count: Any) -> MeanField:
    """Maximise the ELBO by Adam, with antithetic draws and the path-derivative gradient of Roeder et al. (2017)."""
    adam, initial_sd = optax.scale_by_adam(b1=MOMENTUM, b2=0.99), INITIAL_SD * start.scale

    def take_step(index: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        mean, sd, moments, total = state
        noise = jax.random.normal(jax.random.fold_in(key, index // 2), mean.shape) * (1 - 2 * (index % 2))
        gradient = sd * jax.grad(density.compute_potential, 1)(inputs, mean + sd * noise) - noise
        is_finite = jnp.isfinite(gradient).all()
        update, moments = adam.update(jnp.where(is_finite, jnp.stack([gradient, gradient * noise]), 0), moments)
        decay = 1 - index / step_count
        # The initial SD keeps the early steps long enough to reach a narrow posterior.
        mean -= MEAN_LEARNING_RATE * decay * (sd + initial_sd * decay**4) * update[0]
        sd *= jnp.exp(-LOG_SD_LEARNING_RATE * decay * update[1])
        return mean, sd, moments, total + jnp.where(decay <= AVERAGED_SHARE, gradient, 0)

    mean = density.unconstrain(inputs, start.values)
    state = mean, initial_sd, adam.init(jnp.stack([mean, mean])), jnp.zeros_like(mean)
    mean, sd, _, total = jax.lax.fori_loop(0, step_count, take_step, state)
    return MeanField(mean, sd, jnp.sqrt(jnp.mean(total**2)) / (AVERAGED_SHARE * step_count))
