"""The generative model."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array

from jaxbasis.basis.measurements import Measurements
from jaxbasis.basis.networks import PAPER_NETWORK, BasisNetwork, evaluate, parameter_priors
from jaxbasis.basis.objective import WEIGHT_RATE


def basis_model(
    data: Measurements,
    n_bases: int,
    network: BasisNetwork = PAPER_NETWORK,
    noise_sd: float | Array | None = None,
) -> None:
    """The basis decomposition of Nazaret et al. (2022, section 2), as a NumPyro model.

    Args:
        data: The transformed data, as `Decomposition.measurements` returns it.
        n_bases: The number of bases.
        network: The neural network that represents each basis.
        noise_sd: The SD of one observation. By default it is a learned parameter.
    """
    # 1. Draw each basis function by drawing its network's parameters.
    parameters = {
        name: numpyro.sample(name, dist.Normal(0, prior.sd).expand((n_bases, *prior.shape)).to_event())
        for name, prior in parameter_priors(network).items()
    }
    bases = numpyro.deterministic("bases", evaluate(network, parameters, data.time)[0])

    # 2a. Draw non-negative weights for each gene in each condition.
    shape = (len(data.values), data.n_conditions, n_bases)
    weights = numpyro.sample("weights", dist.Exponential(WEIGHT_RATE).expand(shape).to_event())

    # 2b. Observe their mix of the bases, with white noise.
    if noise_sd is None:
        noise_sd = numpyro.param("noise_sd", 1.0, constraint=dist.constraints.positive)
    mean = jnp.einsum("gck,ks->gcs", weights, bases)[:, data.condition, jnp.arange(len(data.time))]
    noisy = dist.Normal(mean, noise_sd / jnp.sqrt(data.size)).mask(~jnp.isnan(data.values))
    numpyro.sample("values", noisy.to_event(), obs=jnp.nan_to_num(data.values))
