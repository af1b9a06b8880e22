"""The fast path's loop and stopping rule. Arguments and results are in NumPy; the state stays on the devices."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import repeat
from typing import NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Float
from tqdm import tqdm

from jaxbasis import runtime, sharding
from jaxbasis.basis import objective
from jaxbasis.basis.ascent import (
    STEPS_PER_ROUND,
    AscentState,
    BasisState,
    NetworkState,
    StepConfig,
    WeightState,
    run_round,
    step_weights,
)
from jaxbasis.basis.batches import Batch, BatchedData, compile_program, map_batches, pad_to
from jaxbasis.basis.initialization import find_typical_shapes, initialize_parameters, sample_filled_patterns
from jaxbasis.basis.measurements import Measurements, Pooled
from jaxbasis.basis.networks import BasisNetwork, FlatParameters, Parameters
from jaxbasis.basis.objective import Weights
from jaxbasis.basis.options import Options

SWEEPS_PER_STEP = 3
LEARNING_RATE = 0.1
MOMENTUM = 0.88
MAX_DECREASE_COUNT = 12  # of the ELBO; by then the steps are 4,000 times shorter, and it moves only by rounding
MIN_NOISE_VARIANCE = 1e-6  # of data whose mean square is 1
MAX_COLD_START_PATTERN_COUNT = 50_000
WARM_UP_PATTERN_COUNT = 5000
SOLVE_SWEEP_COUNT, MAX_SOLVE_ROUNDS, SOLVE_TOLERANCE = 20, 100, 1e-3
FIT_SECONDS_PER_VALUE, SVI_SECONDS_PER_VALUE = 1e-7, 1e-8  # roughly, on two cores; the second is for each step


class Estimate(NamedTuple):
    """The variational parameters."""

    parameters: Parameters
    bases: Float[np.ndarray, "basis time"]  # the networks' values at the data's times
    weights: Weights
    noise_variance: float


class FitResult(NamedTuple):
    estimate: Estimate
    elbo: list[float]  # after each round
    step_count: int
    converged: bool
    data: BatchedData  # that the weights belong to


def fit_bases(
    data: Measurements, basis_count: int, network: BasisNetwork, options: Options, progress: tqdm, capacity: int = 0
) -> FitResult:
    """Fit the model to data whose mean square is about 1. The programs are compiled for `capacity` bases."""
    if len(data.values) * data.n_conditions <= MAX_COLD_START_PATTERN_COUNT:
        start = initialize_estimate(pooled := data.pool_columns(), basis_count, network, options)
        return run_ascent(BatchedData(pooled), start, network, options, progress, capacity)
    # A sample of the genes finds the bases, and all of them then only refine those.
    with select_device(sample := data.subsample_genes(WARM_UP_PATTERN_COUNT)):
        warm_up = fit_bases(sample, basis_count, network, options, progress, capacity)
    batched = BatchedData(data.pool_columns())
    start = extend_fit(warm_up, batched, options, capacity).estimate
    return run_ascent(batched, start, network, options, progress, capacity, is_warm=True)


def select_device(data: Measurements, svi_step_count: int = 0) -> AbstractContextManager[object]:
    return runtime.select_device(data.values.size * (FIT_SECONDS_PER_VALUE + svi_step_count * SVI_SECONDS_PER_VALUE))


def extend_fit(result: FitResult, data: BatchedData, options: Options, capacity: int = 0) -> FitResult:
    """Return the same bases and noise, with the best weights for these other genes."""
    weights = solve_weights(data, result.estimate.bases, result.estimate.noise_variance, options, capacity)
    return result._replace(estimate=result.estimate._replace(weights=weights), data=data)


def initialize_estimate(data: Pooled, basis_count: int, network: BasisNetwork, options: Options) -> Estimate:
    """Return typical shapes as bases, weights at their prior mean, and the noise that those shapes leave."""
    patterns = sample_filled_patterns(data)
    shapes = find_typical_shapes(patterns, basis_count)
    residuals = patterns - patterns @ np.linalg.pinv(shapes) @ shapes
    noise_variance = max(np.mean(residuals**2), 1e-2 * patterns.var(), MIN_NOISE_VARIANCE)
    return Estimate(
        initialize_parameters(network, basis_count, options.seed),
        (shapes * np.sqrt(len(data.time)) / basis_count).astype(np.float32),
        _initialize_weights((basis_count, *data.total.shape[:2]), options),
        float(noise_variance if options.noise_sd is None else options.noise_sd**2),
    )


def _initialize_weights(shape: tuple[int, ...], options: Options) -> Weights:
    mean, log_variance = (np.broadcast_to(np.float32(value), shape) for value in (1, 0.1))
    return Weights(mean, None if options.weight_posterior == "point" else log_variance)


def run_ascent(
    data: BatchedData,
    start: Estimate,
    network: BasisNetwork,
    options: Options,
    progress: tqdm,
    capacity: int = 0,
    is_warm: bool = False,
) -> FitResult:
    """Take steps until two rounds in a row gain under `options.tolerance` nats per value and step.

    The bases of a warm start are its networks' values, so it has an ELBO from which the first round's gain counts.
    """
    basis_count, noise_variance = len(start.bases), start.noise_variance
    state = _place_state(data, start, network, max(capacity, basis_count))
    time = sharding.replicate(np.resize(data.time, data.padded_time_count))
    min_gain = options.tolerance * data.value_count * STEPS_PER_ROUND

    def fetch_parameters() -> Parameters:
        return {
            name: array[:basis_count]
            for name, array in sharding.gather(state.networks.parameters).to_dict(network).items()
        }

    def update_noise() -> tuple[float, float]:
        """Return the best noise variance, and the ELBO with it."""
        squared_error, divergence = _sum_terms(data, state, basis_count)
        best = max(squared_error / data.value_count, MIN_NOISE_VARIANCE)
        variance = best if options.noise_sd is None else start.noise_variance
        log_prior = objective.compute_network_log_prior(network, fetch_parameters())
        return variance, objective.compute_log_likelihood(data, squared_error, variance) - divergence + log_prior

    elbo = [update_noise()[1]] if is_warm else []
    step_count, decrease_count, converged = 0, 0, False
    while not converged and step_count < options.max_steps:
        # The first round has no momentum. Each decrease of the ELBO lowers the learning rate and the momentum.
        rates = LEARNING_RATE * 0.5**decrease_count, MOMENTUM * 0.8**decrease_count * (step_count > 0)
        config = _build_config(data, options, *rates, noise_variance, basis_count, SWEEPS_PER_STEP)
        state = run_round(state, data.batches, time, config, network)
        noise_variance, value = update_noise()
        require_finite(elbo := [*elbo, value])
        gains = np.diff(elbo[-3:])
        step_count, decrease_count = step_count + STEPS_PER_ROUND, decrease_count + int(np.sum(gains[-1:] < 0))
        converged = bool(np.sum(np.abs(gains) < min_gain) == 2 or decrease_count > MAX_DECREASE_COUNT)
        progress.update(STEPS_PER_ROUND)

    curves, _, scale = (array[:basis_count] for array in sharding.gather(state.bases))
    mean, log_variance = _fetch_weights(data, state.weights, basis_count)
    fitted = Weights(mean / scale[:, None, None], log_variance)
    estimate = Estimate(fetch_parameters(), curves[:, : len(data.time)], fitted, noise_variance)
    return FitResult(estimate, elbo[is_warm:], step_count, converged, data)


def solve_weights(
    data: BatchedData, bases: np.ndarray, noise_variance: float, options: Options, capacity: int = 0
) -> Weights:
    """Return the best q(β) on fixed bases."""
    start = _initialize_weights((len(bases), data.condition_count, data.gene_count), options)
    capacity = max(capacity, len(bases))
    weights, placed_bases = _place_weights(data, start, capacity), _place_bases(data, bases, capacity)
    config = _build_config(data, options, 0, 0, noise_variance, len(bases), SOLVE_SWEEP_COUNT)

    def solve_batch(state: WeightState, batch: Batch) -> WeightState:
        for _ in range(MAX_SOLVE_ROUNDS):
            state, _ = compile_program(step_weights)(state, batch, bases=placed_bases, config=config)
            mean, previous_mean = sharding.gather((state.current.mean, state.previous_mean))
            if np.abs(mean - previous_mean).sum() <= SOLVE_TOLERANCE * mean.sum():
                break
        return state

    return _fetch_weights(data, map_batches(solve_batch, weights, data.batches), len(bases))


def _sum_terms(data: BatchedData, state: AscentState, basis_count: int) -> tuple[float, float]:
    """Return the expected squared error and the weights' divergence."""
    program = data.prepare_program(objective.compute_batch_terms)
    terms = map_batches(
        lambda batch, weights: program(batch, state.bases.current, weights.current, state.bases.scale, basis_count),
        data.batches,
        state.weights,
    )
    squared_error, divergence = np.sum(sharding.gather(terms), axis=0, dtype=float)
    return data.scatter + squared_error, divergence


def require_finite(elbo: Sequence[float]) -> None:
    if not np.isfinite(elbo[-1]):
        raise FloatingPointError("The ELBO is not finite.")


# These build their arrays in NumPy, since JAX would compile a program for each.


def _place_state(data: BatchedData, start: Estimate, network: BasisNetwork, capacity: int) -> AscentState:
    return AscentState(
        _place_weights(data, start.weights, capacity),
        _place_networks(FlatParameters.from_dict(network, start.parameters), capacity),
        _place_bases(data, start.bases, capacity),
    )


def _place_weights(data: BatchedData, weights: Weights, capacity: int) -> list[WeightState]:
    means, log_variances = (repeat(None) if each is None else data.split_weights(each, capacity) for each in weights)
    return [WeightState(each, each.mean) for each in map(Weights, means, log_variances)]


def _place_bases(data: BatchedData, bases: np.ndarray, capacity: int) -> BasisState:
    curves = data.place_bases(bases, capacity)
    return BasisState(curves, curves, sharding.replicate(np.ones(capacity, bases.dtype)))


def _place_networks(parameters: FlatParameters, capacity: int) -> NetworkState:
    """Unused networks repeat the hidden layers of others, so that a fork's features stay finite."""
    hidden = np.resize(parameters.hidden, (capacity, parameters.hidden.shape[1]))
    padded = FlatParameters(hidden, pad_to(parameters.readouts, (capacity, parameters.readouts.shape[1])))
    zeros = np.zeros_like(hidden)
    return sharding.replicate(NetworkState(padded, zeros, optax.ScaleByAdamState(np.int32(0), zeros, zeros)))


def _build_config(
    data: BatchedData,
    options: Options,
    learning_rate: float,
    momentum: float,
    noise_variance: float,
    basis_count: int,
    sweep_count: int,
) -> StepConfig:
    entropy_cost = data.condition_count * data.gene_count * (options.weight_posterior != "point")
    reals = np.array([learning_rate, momentum, noise_variance, entropy_cost], data.time.dtype)
    return StepConfig._make([*reals, np.int32(basis_count), np.int32(sweep_count)])


def _fetch_weights(data: BatchedData, states: Sequence[WeightState], basis_count: int) -> Weights:
    return jax.tree.map(lambda *parts: data.merge_weights(parts, basis_count), *(state.current for state in states))
