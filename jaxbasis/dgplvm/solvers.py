"""Three ways to attach the times and the outputs to the paper's hyperparameters. All give the same posterior."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbasis.dgplvm import dense
from jaxbasis.dgplvm.inputs import ModelInputs, Parameters
from jaxbasis.dgplvm.linalg import cholesky, multiply
from jaxbasis.dgplvm.noise import Noise, compute_distances, compute_normal_log_density
from jaxbasis.dgplvm.times import compute_log_time_prior, sum_out_times
from jaxbasis.dgplvm.weights import sample_mixed_weights
from jaxbasis.inference.density import Density, Vector

POINTS_PER_FUNCTION = 4  # of the table that holds the curves
MAX_TABLE_SIZE = 512


def observe_by_reference(parameters: Parameters, inputs: ModelInputs) -> None:
    """Sample the times, f and f′, as the paper does."""
    time = _sample_time(inputs)
    cell_count, channel_count, gene_count = inputs.values.shape
    unit, size = (
        parameters._replace(signal_sd=jnp.ones((channel_count, gene_count)), mixing=None),
        inputs.values[..., 0].size,
    )
    jitter = jnp.finfo(time.dtype).eps ** 0.5  # keeps the noiseless covariance of close cells positive definite
    covariance = dense.compute_covariance(unit, time, time) * (1 + jitter * jnp.eye(size))
    white = numpyro.sample("_white_curves", dist.Normal().expand([gene_count, size]).to_event(2))
    unmixed = jnp.einsum("gij,gj->ig", cholesky(covariance), white).reshape(cell_count, channel_count, gene_count)
    likelihood = dist.Normal(parameters.intercept + _mix_curves(parameters, unmixed), parameters.noise_sd)
    numpyro.sample("outputs", likelihood.mask(inputs.is_measured).to_event(2), obs=inputs.values)
    _record_exact_curves(parameters, inputs, time)


def observe_densely(parameters: Parameters, inputs: ModelInputs) -> None:
    """Sample the times, and integrate f and f′ out exactly."""
    time = _sample_time(inputs)
    numpyro.factor("outputs", dense.compute_log_likelihood(parameters, inputs, time))
    numpyro.deterministic("_parameters", parameters)
    _record_exact_curves(parameters, inputs, time)
    if inputs.settings.is_prediction:
        numpyro.deterministic("log_likelihood", dense.compute_cell_log_likelihoods(parameters, inputs, time))


def observe_spectrally(parameters: Parameters, inputs: ModelInputs) -> None:
    """Sample the curves as weights of the Hilbert basis, and sum the times out. Linear in the number of cells."""
    prior_sd = inputs.basis.compute_weight_sd(parameters.kernel, parameters.length_scale)
    weights = sample_mixed_weights("_weights", prior_sd, parameters, inputs.information)
    noise = _build_noise(parameters, inputs)
    residuals = inputs.values - parameters.intercept  # a large level would cost the distances their digits
    if inputs.settings.latent:
        curves = _evaluate_curves(parameters, inputs.grid.functions, weights)
    else:
        residuals -= _evaluate_curves(parameters, inputs.basis.evaluate(_sample_time(inputs)), weights)
        curves = jnp.zeros_like(residuals[:1])
    varying, constant = compute_normal_log_density(compute_distances(residuals, inputs.patterns, curves, noise))
    if inputs.settings.latent:
        sum_out_times(varying + compute_log_time_prior(inputs), constant)
    else:
        numpyro.factor("outputs", varying[:, 0] + constant)
    if inputs.settings.is_prediction:
        _record_curves(parameters, inputs, weights, noise)


SOLVERS = {"spectral": observe_spectrally, "dense": observe_densely, "reference": observe_by_reference}


def resample_times(density: Density, inputs: ModelInputs, position: Vector, key: PRNGKeyArray) -> Vector:
    """The Gibbs step that follows each transition of the dense solver."""
    values, parameters = density.unflatten(position), density.trace_model(inputs, position, key)["_parameters"]["value"]
    values["time"] = dense.resample_times(key, parameters, inputs, values["time"])
    return jnp.concatenate([value.ravel() for value in values.values()])


def _sample_time(inputs: ModelInputs) -> Array:
    """With a flat prior on x, x̃ ~ N(x, s²) is the same as x ~ N(x̃, s²)."""
    if not inputs.settings.latent:
        return numpyro.deterministic("time", jnp.asarray(inputs.time))
    return numpyro.sample("time", dist.Normal(inputs.time, inputs.time_sd).to_event(1))


def _mix_curves(parameters: Parameters, unmixed: Float[Array, "... channel gene"]) -> Float[Array, "... channel gene"]:
    """Scale curves of unit variance by α and α′, and correlate them by L."""
    scaled = parameters.signal_sd * unmixed
    if parameters.mixing is None:
        return scaled
    return multiply(scaled.reshape(-1, scaled.shape[-1]), parameters.mixing.T).reshape(scaled.shape)


def _evaluate_curves(
    parameters: Parameters, functions: Float[Array, "2 time function"], weights: Float[Array, "function gene"]
) -> Float[Array, "time channel gene"]:
    """The long axis of the times is last in the products, which then fill the CPU's vectors."""
    mixed = _mix_curves(parameters, weights[:, None]).transpose(1, 2, 0)
    return jnp.stack([multiply(rows, basis.T) for rows, basis in zip(mixed, functions, strict=False)]).transpose(
        2, 0, 1
    )


def _build_noise(parameters: Parameters, inputs: ModelInputs) -> Noise:
    """What the basis leaves out of a rough curve changes too fast to be shared by cells, so it counts as noise."""
    if not inputs.settings.is_rough:
        return Noise(parameters.noise_sd)
    channel_count = len(parameters.signal_sd)
    cut_off = parameters.kernel.compute_variance_above(inputs.basis.cutoff, parameters.length_scale)[:channel_count]
    variance = cut_off * parameters.signal_sd**2
    if parameters.mixing is None:
        return Noise(jnp.sqrt(parameters.noise_sd**2 + variance))
    # The last channel is by far the roughest, so only its part is correlated between genes.
    is_last = (jnp.arange(channel_count) == channel_count - 1)[:, None]
    noise_sd = jnp.sqrt(parameters.noise_sd**2 + ~is_last * variance @ parameters.mixing.T**2)
    return Noise(noise_sd, is_last[..., None] * parameters.mixing * jnp.sqrt(variance[-1] + 1e-30))


def _record_exact_curves(parameters: Parameters, inputs: ModelInputs, time: Array) -> None:
    if inputs.settings.is_prediction:
        weights = dense.draw_weights(numpyro.prng_key(), parameters, inputs, time)
        _record_curves(parameters, inputs, weights, Noise(parameters.noise_sd))


def _record_curves(parameters: Parameters, inputs: ModelInputs, weights: Array, noise: Noise) -> None:
    size = min(POINTS_PER_FUNCTION * len(weights), MAX_TABLE_SIZE)
    times = numpyro.deterministic("curve_times", inputs.basis.start + inputs.basis.width * jnp.arange(size) / size)
    curves = parameters.intercept + _evaluate_curves(parameters, inputs.basis.evaluate(times), weights)
    numpyro.deterministic("curves", curves)
    numpyro.deterministic("noise", noise)
