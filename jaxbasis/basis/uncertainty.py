"""The posterior uncertainty of the weights. Bases and data are in units of the noise's SD."""

from typing import Any

import numpy as np
from jaxtyping import Float

from jaxbasis.basis.batches import Batch, BatchedData, map_batches
from jaxbasis.basis.measurements import Pooled
from jaxbasis.basis.objective import Weights

RIDGE = 2e-6  # keeps the precision matrices positive definite in float32


def compute_posterior_sd(
    data: BatchedData, bases: Float[np.ndarray, "basis time"], weights: Weights
) -> Float[np.ndarray, "basis condition gene"]:
    """Return the weights' standard deviations given the bases."""
    program, padded = data.prepare_program(compute_batch_sd), data.place_bases(bases, len(bases))
    variances = data.split_weights(weights.variance, len(bases))
    sds = map_batches(lambda batch, variance: program(batch, padded, variance), data.batches, variances)
    return data.merge_weights(sds, len(bases))


def compute_batch_sd(
    batch: Batch, bases: Float[Any, "basis time"], mean_field: Float[Any, "basis tile gene"]
) -> Float[Any, "basis tile gene"]:
    """Invert all precision matrices together, by Gauss-Jordan elimination. A batched `inv` can deadlock CPU devices."""
    xp = bases.__array_namespace__()  # NumPy or JAX
    matrices = _compute_precision(batch.size, bases, xp.where(batch.is_pattern, mean_field, 1))
    diagonal = xp.einsum("kkcg->kcg", matrices)
    scale = 1 / xp.sqrt(diagonal)
    matrices = matrices * (scale[:, None] * scale)
    for index, unit in enumerate(np.eye(len(bases), dtype=np.float32)[..., None, None]):
        row, pivot = matrices[index] - unit, xp.maximum(matrices[index, index], RIDGE)
        matrices = matrices - (row[:, None] * (row / pivot) + 2 * unit[:, None] * unit)
    return xp.sqrt(xp.maximum(-xp.einsum("kkcg->kcg", matrices), 1) / diagonal)


def compute_weight_shift(
    data: Pooled, bases: Float[np.ndarray, "basis time"], weights: Weights
) -> Float[np.ndarray, "basis condition gene"]:
    """Return how the weights would move if these were the data, to first order and up to a constant."""
    gradient = (data.total - data.size * np.tensordot(weights.mean, bases, (0, 0))) @ bases.T
    precision = _compute_precision(data.size, bases, weights.variance)
    return np.moveaxis(np.linalg.solve(precision.transpose(2, 3, 0, 1), gradient[..., None])[..., 0], 2, 0)


def _compute_precision(
    size: Float[Any, "condition #gene time"],
    bases: Float[Any, "basis time"],
    mean_field: Float[Any, "basis condition gene"],
) -> Float[Any, "basis basis condition gene"]:
    """Mean-field variances are too small wherever bases overlap, since a gene can then trade one for another.

    Putting the overlaps back into the precision matrix restores that, exactly so where the weights are far from 0.
    """
    xp = bases.__array_namespace__()
    overlaps, own = xp.tensordot(bases[:, None] * bases, size, (2, 2)), xp.tensordot(bases**2, size, (1, 2))
    identity = xp.eye(len(bases), dtype=bases.dtype)[..., None, None]
    return overlaps + identity * xp.maximum(1 / mean_field - own, RIDGE * own)
