"""The ELBO of `basis_model` in closed form, for point networks and log-normal or point weights."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from jaxbasis.basis.batches import Batch, BatchedData
from jaxbasis.basis.networks import BasisNetwork, Parameters, parameter_priors

WEIGHT_RATE = 1.0  # the paper's η

Bases = Float[Array, "basis time"]
Scalar = Float[Array, ""]


class Weights(NamedTuple):
    """q(β): independent log-normals, or point masses where `log_variance` is None. A batch has tiles for conditions."""

    mean: Float[Any, "basis condition gene"]
    log_variance: Float[Any, "basis condition gene"] | None  # the variance of log β

    @property
    def variance(self) -> Float[Any, "basis condition gene"]:
        xp = self.mean.__array_namespace__()  # NumPy or JAX
        return self.mean**2 * (0 if self.log_variance is None else xp.expm1(self.log_variance))


def compute_batch_terms(
    batch: Batch, bases: Bases, weights: Weights, scale: Float[Array, " basis"], basis_count: int
) -> tuple[Scalar, Scalar]:
    """Return E[Σ (y − βb)²] without the replicates' scatter, and KL(q(β) ‖ p(β)) or, for point masses, −log p(β).

    The weights are first divided by `scale`.
    The error is summed from the residuals themselves, which float32 holds well even for a close fit.
    """
    xp = bases.__array_namespace__()
    weights = weights._replace(mean=weights.mean / scale[:, None, None])
    residuals = batch.total - batch.size * xp.tensordot(weights.mean, bases, (0, 0))
    misfit = xp.vecdot(residuals, residuals * (1 / xp.where(batch.size > 0, batch.size, 1)))
    spread = weights.variance * xp.tensordot(bases**2, batch.size, (1, 2))

    is_used = (xp.arange(len(bases)) < basis_count)[:, None, None] & batch.is_pattern
    divergence = WEIGHT_RATE * weights.mean - float(np.log(WEIGHT_RATE))
    if weights.log_variance is not None:
        squares = xp.where(is_used, weights.mean**2 * weights.log_variance, 1)
        divergence -= 0.5 * (xp.log(2 * np.pi * np.e * squares) - weights.log_variance)
    return misfit.sum() + spread.sum(), xp.where(is_used, divergence, 0).sum()


def compute_log_likelihood(data: BatchedData, squared_error: float, noise_variance: float) -> float:
    normalizer = data.value_count * np.log(2 * np.pi * noise_variance) - data.log_size_sum
    return float(-0.5 * (normalizer + squared_error / noise_variance))


def compute_network_log_prior(network: BasisNetwork, parameters: Parameters) -> float:
    return -0.5 * sum(
        float(
            np.square(parameters[name], dtype=float).sum() / sd**2 + parameters[name].size * np.log(2 * np.pi * sd**2)
        )
        for name, (_, sd) in parameter_priors(network).items()
    )
