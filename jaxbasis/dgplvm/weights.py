"""Sample weights ~ N(0, prior_sd²) in coordinates that suit NUTS, however much the data say about them.

A weight that the data determine is centred, so it need not move when a hyperparameter does. One that they barely
constrain is non-centred: sampled in units of its prior SD. The `information` affects the speed, never the posterior.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Float

from jaxbasis.dgplvm.inputs import Parameters, WeightInformation
from jaxbasis.dgplvm.linalg import multiply, solve_lower


def sample_weights(
    name: str, prior_sd: Float[Array, "function ... gene"], information: ArrayLike
) -> Float[Array, "function ... gene"]:
    """`information` is about the precision that the data give each weight."""
    stretch = jnp.sqrt(1 + information * prior_sd**2)
    white = _sample_free(name, prior_sd.shape) / stretch
    _add_prior(name, white, jnp.log(stretch).sum())
    return white * prior_sd


def sample_mixed_weights(
    name: str, prior_sd: Float[Array, "function gene"], parameters: Parameters, information: WeightInformation
) -> Float[Array, "function gene"]:
    """The weights of the paper's unit-variance processes, centred along the eigenvectors of their information.

    The Hilbert basis extends beyond the cells, so the data determine combinations of its weights and no single one.
    Centring each weight would also centre the other combinations, each of which then forms a funnel with α and L.
    """
    signal_to_noise = prior_sd**2 * (information.precision * parameters.signal_sd**2).sum(1)
    amplitude = jnp.sqrt(signal_to_noise.sum(0) / information.reference.sum())
    # Corrects for a spectrum whose shape differs from the reference's.
    correction = jnp.sqrt((1 + signal_to_noise) / (1 + information.reference[:, None] * amplitude**2))
    free, gains = _sample_free(name, prior_sd.shape), information.singular_values[:, None] * amplitude
    if parameters.mixing is None:
        rotated, diagonal = free / (1 + gains), 1 + gains
    else:
        mixing = parameters.mixing * information.noise_sd / information.noise_sd[:, None]
        stretch = jnp.eye(len(mixing)) + mixing * gains[:, None]
        rotated, diagonal = solve_lower(stretch, free[..., None])[..., 0], 1 + gains * jnp.diagonal(mixing)
    white = multiply(information.directions, rotated) / correction
    _add_prior(name, white, jnp.log(diagonal * correction).sum())
    return white * prior_sd


def _sample_free(name: str, shape: tuple[int, ...]) -> Array:
    return numpyro.sample(name, dist.ImproperUniform(dist.constraints.real, (), shape))


def _add_prior(name: str, white: Array, log_jacobian: Array) -> None:
    """`log_jacobian` is that of the map from the white weights to the sampled ones."""
    numpyro.factor(f"{name}_prior", dist.Normal().log_prob(white).sum() - log_jacobian)
