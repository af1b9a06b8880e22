"""The exact Gaussian process, with f integrated out. Cubic in the number of measurements.

Genes are split into independent groups: one group if the outputs are correlated, else one for each gene.
Within a group, the measurements are flattened in the order (cell, channel, gene).
"""

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbasis.dgplvm.inputs import ModelInputs, Parameters
from jaxbasis.dgplvm.linalg import cholesky, solve, solve_lower

CANDIDATE_COUNT = 12  # times offered to a cell in one Gibbs step
CANDIDATE_SPREAD = 1.5  # in units of time_sd: wider than the prior, so that far modes are tried often


def compute_covariance(parameters: Parameters, rows: Array, columns: Array) -> Float[Array, "group row column"]:
    """The covariance of the noiseless outputs at two sets of times."""
    channel_count, gene_count = parameters.signal_sd.shape
    lag = rows[:, None, None] - columns[:, None]
    blocks = parameters.kernel.blocks(lag, parameters.length_scale)[:channel_count, :channel_count]
    scaled = jnp.einsum("abijk,ak,bk->iajbk", blocks, parameters.signal_sd, parameters.signal_sd)
    if parameters.mixing is None:
        return jnp.moveaxis(scaled, -1, 0).reshape(gene_count, len(rows) * channel_count, -1)
    mixed = jnp.einsum("iajbk,dek->iadjbe", scaled, parameters.mixing[:, None] * parameters.mixing)
    return mixed.reshape(1, len(rows) * channel_count * gene_count, -1)


def _group_outputs(parameters: Parameters, array: Float[Array, "cell channel gene"]) -> Float[Array, "group row"]:
    return array.reshape(-1, array.shape[-1]).T if parameters.mixing is None else array.reshape(1, -1)


def _mask_covariance(matrix: Array, noise_variance: Array, keep: Array) -> Array:
    """Add the noise, and turn the rows that are not kept into independent standard normals."""
    rows = jnp.arange(keep.shape[-1])
    return (matrix * keep[..., None] * keep[..., None, :]).at[..., rows, rows].add(jnp.where(keep, noise_variance, 1))


def _flatten_data(parameters: Parameters, inputs: ModelInputs) -> tuple[Array, Array, Array]:
    """The residuals, their noise variances and whether they were measured, each shaped (group, row)."""
    measured = inputs.is_measured
    residual = (inputs.values - parameters.intercept) * measured
    noise_variance = jnp.broadcast_to(parameters.noise_sd**2, residual.shape)
    return (
        _group_outputs(parameters, residual),
        _group_outputs(parameters, noise_variance),
        _group_outputs(parameters, measured),
    )


def _compute_log_density(root: Array, residual: Array) -> Array:
    """The log density of N(0, root · rootᵀ) over the last axis, without its constant."""
    white = solve_lower(root, residual[..., None])[..., 0]
    return -(white**2 / 2 + jnp.log(jnp.diagonal(root, axis1=-2, axis2=-1))).sum(-1)


@jax.custom_vjp
def _evaluate_gaussian(matrix: Float[Array, "group row row"], residual: Float[Array, "group row"]) -> Array:
    return _compute_log_density(cholesky(matrix), residual).sum()


def _evaluate_gaussian_forward(matrix: Array, residual: Array) -> tuple[Array, tuple[Array, Array]]:
    root = cholesky(matrix)
    return _compute_log_density(root, residual).sum(), (root, residual)


def _evaluate_gaussian_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    """The closed form, (ααᵀ - K⁻¹) / 2, is far cheaper than differentiating the factorisation."""
    root, residual = saved
    solved = solve(root, residual[..., None])
    return cotangent * (solved * solved.mT - _invert(root)) / 2, -cotangent * solved[..., 0]


_evaluate_gaussian.defvjp(_evaluate_gaussian_forward, _evaluate_gaussian_backward)


def compute_log_likelihood(parameters: Parameters, inputs: ModelInputs, time: Array) -> Array:
    """log p(y, y′ | times, hyperparameters)."""
    residual, noise_variance, measured = _flatten_data(parameters, inputs)
    matrix = _mask_covariance(compute_covariance(parameters, time, time), noise_variance, measured)
    return _evaluate_gaussian(matrix, residual) - measured.sum() * math.log(2 * math.pi) / 2


def _invert(root: Array) -> Array:
    return solve(root, jnp.broadcast_to(jnp.eye(root.shape[-1]), root.shape)).mT


def compute_cell_log_likelihoods(parameters: Parameters, inputs: ModelInputs, time: Array) -> Float[Array, " cell"]:
    """The density of each cell's outputs given all other cells', which leave-one-out cross-validation needs."""
    residual, noise_variance, measured = _flatten_data(parameters, inputs)
    matrix = _mask_covariance(compute_covariance(parameters, time, time), noise_variance, measured)
    precision, shape = _invert(cholesky(matrix)), (len(residual), len(time), residual.shape[1] // len(time))
    root = cholesky(jnp.einsum("giaib->giab", precision.reshape(*shape, *shape[1:])))
    white = solve_lower(root, (precision @ residual[..., None]).reshape(*shape, 1))[..., 0]
    constant = measured.reshape(shape) * math.log(2 * math.pi) / 2
    return (jnp.log(jnp.diagonal(root, axis1=2, axis2=3)) - white**2 / 2 - constant).sum((0, 2))


def resample_times(key: PRNGKeyArray, parameters: Parameters, inputs: ModelInputs, time: Array) -> Array:
    """Let each cell in turn move between the modes of its time, which NUTS cannot cross.

    A wide normal is cut into equally likely strata, each offering one candidate; the current time stands for its own.
    Choosing among them by posterior over proposal density is an exact Gibbs step.
    """
    residual, noise_variance, measured = flat = _flatten_data(parameters, inputs)
    group_count, size = len(residual), residual.shape[1] // len(time)
    own_prior = compute_covariance(parameters, time[:1], time[:1])[:, None]
    within_stratum, for_choice = jax.random.uniform(key, (2, len(time), CANDIDATE_COUNT), minval=1e-12)

    def move(cell: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        time, precision = state
        centre, width = inputs.time[cell], inputs.time_sd[cell] * CANDIDATE_SPREAD
        current = (time[cell] - centre) / width
        stratum = jnp.minimum(ndtr(current) * CANDIDATE_COUNT, CANDIDATE_COUNT - 1).astype(int)
        scores = ndtri((jnp.arange(CANDIDATE_COUNT) + within_stratum[cell]) / CANDIDATE_COUNT).at[stratum].set(current)
        candidates = centre + width * scores

        # Take the cell out of the precision matrix, and predict it from the others at each candidate.
        own = (jnp.arange(residual.shape[1])[:, None] == cell * size + jnp.arange(size)).astype(residual.dtype)
        columns = precision @ own
        precision -= columns @ solve(cholesky(own.T @ columns), columns.mT)
        own_residual, own_noise, own_measured = (part.reshape(group_count, -1, size)[:, cell, None] for part in flat)
        others = measured & (own.sum(1) == 0)
        cross = compute_covariance(parameters, candidates, time) * others[:, None]
        shape = (group_count, CANDIDATE_COUNT, size, -1)
        regression = (cross @ precision).reshape(shape) * own_measured[..., None]
        against = jnp.concatenate(
            [cross.reshape(shape), jnp.repeat(residual[:, None, None], CANDIDATE_COUNT, 1)], axis=2
        )
        explained, predicted = jnp.split(regression @ against.mT, [size], axis=-1)
        root = cholesky(_mask_covariance(own_prior - explained, own_noise, own_measured))
        innovation = own_residual - predicted[..., 0]
        log_weight = _compute_log_density(root, innovation).sum(0) + (1 - CANDIDATE_SPREAD**2) * scores**2 / 2
        chosen = jnp.nanargmax(log_weight - jnp.log(-jnp.log(for_choice[cell])))

        # Put it back at the chosen time.
        whitened = solve_lower(root[:, chosen], own.T - regression[:, chosen])
        return time.at[cell].set(candidates[chosen]), precision + whitened.mT @ whitened

    precision = _invert(
        cholesky(_mask_covariance(compute_covariance(parameters, time, time), noise_variance, measured))
    )
    return jax.lax.fori_loop(0, len(time), move, (time, precision))[0]


def draw_weights(
    key: PRNGKeyArray, parameters: Parameters, inputs: ModelInputs, time: Array
) -> Float[Array, "function gene"]:
    """Draw the unmixed, unit-variance curves as weights of the Hilbert basis, by Matheron's rule."""
    channel_count, gene_count = parameters.signal_sd.shape
    mixing = jnp.eye(gene_count) if parameters.mixing is None else parameters.mixing
    weight_sd = inputs.basis.compute_weight_sd(parameters.kernel, parameters.length_scale)
    functions = inputs.basis.evaluate(time)[:channel_count]
    cut_off_sd = jnp.sqrt(
        parameters.kernel.compute_variance_above(inputs.basis.cutoff, parameters.length_scale)[:channel_count]
    )

    normals = jax.random.normal(key, (len(weight_sd) + 2 * len(time) * channel_count, gene_count))
    weights = weight_sd * normals[: len(weight_sd)]
    roughness, noise = normals[len(weight_sd) :].reshape(2, len(time), channel_count, gene_count)
    unmixed = parameters.signal_sd * (jnp.einsum("aim,mk->iak", functions, weights) + cut_off_sd * roughness)
    simulated = _group_outputs(parameters, unmixed @ mixing.T + parameters.noise_sd * noise)

    residual, noise_variance, measured = _flatten_data(parameters, inputs)
    root = cholesky(_mask_covariance(compute_covariance(parameters, time, time), noise_variance, measured))
    solved = solve(root, ((residual - simulated) * measured)[..., None])[..., 0]
    solved = (solved.T if parameters.mixing is None else solved).reshape(unmixed.shape)
    return weights + weight_sd**2 * jnp.einsum("aim,iak->mk", functions, parameters.signal_sd * (solved @ mixing))
