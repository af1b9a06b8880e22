"""Steps that each raise the ELBO to its maximum over one block: a basis's weights, its readout or its scale.

Arrays may be padded with unused bases. The loops stop at `basis_count`, which is not part of the compiled program.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float

from jaxbasis.basis.batches import Batch
from jaxbasis.basis.objective import WEIGHT_RATE, Bases, Scalar, Weights

# Keeps the Cholesky factor real in float32. It shortens the readout's steps without moving their fixed point.
DAMPING = 2e-6
EPSILON = 1e-30


class Moments(NamedTuple):
    """All that the bases need of the genes, so that their update costs the same for any number of genes."""

    first: Float[Array, " basis"]  # Σ E[β]
    cross: Float[Array, "basis time"]  # E[β]ᵀY
    second: Float[Array, "basis basis time"]  # E[βᵀβ]


def update_weights(
    batch: Batch, bases: Bases, weights: Weights, noise_variance: Scalar, basis_count: Array, sweep_count: Array
) -> Weights:
    """Sweep over the bases, each time updating one basis's weight in every pattern."""
    scaled = bases / noise_variance
    slopes = jnp.einsum("cgt,kt->cgk", batch.total, scaled).transpose(2, 0, 1)  # else XLA transposes the data
    overlaps = jnp.einsum("klt,cgt->klcg", scaled[:, None] * bases, batch.size)

    def update_basis(index: Array, weights: Weights) -> Weights:
        basis = (index % basis_count).astype("uint32")  # unsigned, which spares the code for negative indices
        others = sum(overlaps[basis, other] * (basis != other) * mean for other, mean in enumerate(weights.mean))
        log_variance = None if weights.log_variance is None else weights.log_variance[basis]
        best = _maximize_weight(slopes[basis] - WEIGHT_RATE - others, overlaps[basis, basis], log_variance)
        best = best._replace(mean=best.mean * batch.is_pattern)
        return jax.tree.map(lambda every, own: jax.lax.dynamic_update_index_in_dim(every, own, basis, 0), weights, best)

    return jax.lax.fori_loop(0, sweep_count * basis_count, update_basis, weights)


def _maximize_weight(slope: Array, curvature: Array, log_variance: Array | None) -> Weights:
    """Maximize E[slope β − curvature β² / 2] plus the entropy, over the mean of β and then the variance of log β."""
    if log_variance is None:
        return Weights(jnp.maximum(slope, 0) / (curvature + EPSILON), None)
    curvature = curvature * jnp.exp(log_variance)
    # The positive root of curvature μ² − slope μ − 1, in whichever form subtracts nothing.
    root = jnp.sqrt(slope**2 + 4 * curvature) + jnp.abs(slope)
    mean = jnp.where(slope > 0, root, 2) / jnp.where(slope > 0, 2 * curvature, root)
    return Weights(mean, 1 / (1 + curvature * mean**2))


def compute_moments(batch: Batch, weights: Weights) -> Moments:
    mean, variance = weights.mean, weights.variance
    if batch.size.shape[1] == 1:  # a tile's genes share their times, so sum over the genes first
        outer, variance = jnp.einsum("kcg,lcg->klc", mean, mean)[..., None], variance.sum(axis=2, keepdims=True)
    else:
        outer = mean[:, None] * mean
    second = jnp.einsum("klcg,cgt->klt", outer + jnp.eye(len(mean))[..., None, None] * variance, batch.size)
    return Moments(mean.sum(axis=(1, 2)), jnp.einsum("kcg,cgt->kt", mean, batch.total), second)


def update_readouts(
    moments: Moments,
    bases: Bases,
    features: Float[Array, "basis time feature"],
    readouts: Float[Array, "basis feature"],
    penalty: Scalar,
    basis_count: Array,
) -> tuple[Bases, Float[Array, "basis feature"], Bases]:
    """Ridge-regress each basis in turn on its features. Also return the log likelihood's gradient in each basis.

    `penalty` is the readouts' prior precision. It and the gradient are in units of the noise's precision.
    """
    precisions = jnp.einsum("kkt->kt", moments.second)
    ridges = (penalty + DAMPING * precisions.sum(axis=1))[:, None, None] * jnp.eye(features.shape[-1])
    hessians = jnp.einsum("ktf,kth->kfh", features * precisions[..., None], features) + ridges

    def update_basis(basis: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        bases, readouts, _ = state
        basis = basis.astype("uint32")
        design, readout = features[basis], readouts[basis]
        overlaps = sum(moments.second[basis, other] * (basis != other) * curve for other, curve in enumerate(bases))
        target = moments.cross[basis] - overlaps
        gradient = (target - precisions[basis] * (design @ readout)) @ design - penalty * readout
        # One matrix at a time: jaxlib shares a batch among threads, and deadlocks if CPU devices hold them all.
        readout += cho_solve((jax.lax.linalg.cholesky(hessians[basis], symmetrize_input=False), True), gradient)
        curve = design @ readout
        rows = curve, readout, target - precisions[basis] * curve
        return jax.tree.map(lambda every, own: jax.lax.dynamic_update_index_in_dim(every, own, basis, 0), state, rows)

    return jax.lax.fori_loop(0, basis_count, update_basis, (bases, readouts, jnp.zeros_like(bases)))


def compute_best_scale(
    moments: Moments, entropy_cost: Scalar, readouts: Float[Array, "basis feature"], prior_precision: float
) -> Float[Array, " basis"]:
    """Return by how much to grow each basis and shrink its weights. That moves only the priors; this is a Newton step.

    `entropy_cost` is the number of log-normal weights that a basis has.
    """
    weight_cost, readout_cost = WEIGHT_RATE * moments.first, prior_precision * jnp.sum(readouts**2, axis=1)
    curvature = jnp.maximum(weight_cost, entropy_cost) + 2 * readout_cost + EPSILON
    return jnp.exp((weight_cost - entropy_cost - readout_cost) / curvature)
