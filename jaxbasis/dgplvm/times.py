"""Sum each cell's time over a grid. Given the curves the cells are independent, so this weighs every mode exactly."""

import math

import jax
import jax.numpy as jnp
import numpyro
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbasis.dgplvm.inputs import ModelInputs

REFINEMENT = 3  # bins of the grid on which times are drawn, to each bin of the sampler's
MIN_RESOLVED_SD = 0.6  # grid steps; the trapezoid rule needs a smaller time_sd widened to this
MAX_BLOCK_SIZE = 256  # grid points among which a cell's is drawn in one stage
TURNS = (-2, -1, 0, 1, 2)  # of a circle, over which a normal is wrapped


def compute_log_time_prior(inputs: ModelInputs) -> Float[Array, "cell grid"]:
    """The log probability of each bin of `inputs.grid` given a cell's rough time."""
    times, sd = inputs.grid.times, inputs.time_sd[:, None]
    step = times[1] - times[0]
    turns = jnp.array(TURNS if inputs.settings.is_periodic else [0])[:, None, None]
    lag = jnp.abs(times - inputs.time[:, None] + turns * step * len(times))
    if inputs.settings.is_prediction:  # exact however small the SD is
        log_mass = jnp.log((ndtr((step / 2 - lag) / sd) - ndtr((-step / 2 - lag) / sd)).sum(0))
    else:
        sd = jnp.maximum(sd, MIN_RESOLVED_SD * step)
        exponents = -((lag / sd) ** 2) / 2
        log_mass = exponents[0] if len(turns) == 1 else jax.nn.logsumexp(exponents, 0)
        log_mass += jnp.log(step / sd / math.sqrt(2 * math.pi))
    return jnp.where(inputs.is_timed[:, None], log_mass, inputs.grid.log_population)


def sum_out_times(log_weights: Float[Array, "cell grid"], constant: ArrayLike = 0.0) -> None:
    """Add each cell's log(Σ exp(log_weights)) + constant to the model, and record the weights."""
    numpyro.deterministic("time_log_weights", log_weights)
    numpyro.factor("outputs", normalize_weights(log_weights)[0] + constant)


def normalize_weights(log_weights: Float[Array, "cell grid"], factor: ArrayLike = 1.0) -> tuple[Array, Array]:
    """Of exp(log_weights) · factor, return each row's log sum, and the rows divided by their sums."""
    peak = jax.lax.stop_gradient(log_weights.max(1))
    weights = jnp.exp((log_weights - peak[:, None]).astype(jnp.float32)) * factor  # several times faster in float32
    totals = weights.astype(peak.dtype) @ jnp.ones_like(log_weights[0])
    return jnp.log(totals).astype(float) + peak, weights * (1 / totals[:, None])


def draw_points(key: PRNGKeyArray, weights: Float[Array, "cell grid"]) -> Int[Array, " cell"]:
    if weights.shape[1] <= MAX_BLOCK_SIZE:
        return _draw_columns(key, weights)
    # A block of columns and then a column in it, since the cost of one draw is quadratic in the columns.
    size, (block_key, column_key) = math.isqrt(weights.shape[1]), jax.random.split(key)
    blocks = jnp.pad(weights, ((0, 0), (0, -weights.shape[1] % size))).reshape(len(weights), -1, size)
    block = _draw_columns(block_key, blocks.sum(2))
    return block * size + _draw_columns(column_key, blocks[jnp.arange(len(blocks)), block])


def _draw_columns(key: PRNGKeyArray, weights: Float[Array, "cell column"]) -> Int[Array, " cell"]:
    cumulative = weights @ jnp.triu(jnp.ones((weights.shape[1],) * 2, weights.dtype))  # faster than XLA's cumsum
    return (cumulative < (1 - jax.random.uniform(key, (len(weights), 1), weights.dtype)) * cumulative[:, -1:]).sum(1)


def draw_truncated_normal(key: PRNGKeyArray, mean: Array, sd: Array, low: ArrayLike, high: ArrayLike) -> Array:
    sign = jnp.where(mean < low, -1, 1)  # the CDF is accurate only in the lower tail
    first, last = ndtr(sign * (low - mean) / sd), ndtr(sign * (high - mean) / sd)
    uniform = jax.random.uniform(key, mean.shape, minval=1e-7)
    return jnp.clip(mean + sign * sd * ndtri(first + uniform * (last - first)), low, high)


def draw_within_bins(key: PRNGKeyArray, inputs: ModelInputs, points: Int[Array, " cell"]) -> Float[Array, " cell"]:
    """A time_sd finer than the grid still shapes the draw within its bin."""
    times = inputs.grid.times
    middle, step = times[points], times[1] - times[0]
    mean = jnp.where(jnp.abs(inputs.time - middle) < 4 * inputs.time_sd + step, inputs.time, middle)
    return draw_truncated_normal(key, mean, inputs.time_sd, middle - step / 2, middle + step / 2)


def estimate_grid_error(inputs: ModelInputs, log_weights: Float[Array, "cell grid"]) -> Array:
    """The mean relative error of a cell's likelihood on the sampler's grid, going by the refined one."""
    errors = jnp.abs(REFINEMENT * jax.nn.softmax(log_weights)[:, REFINEMENT // 2 :: REFINEMENT].sum(1) - 1)
    is_resolved = inputs.time_sd > REFINEMENT * (inputs.grid.times[1] - inputs.grid.times[0]) / 2
    return jnp.where(is_resolved, errors, 0).mean()
