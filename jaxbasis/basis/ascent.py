"""The compiled steps of block ascent: one for a batch of genes, and one for the networks."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from jaxbasis import sharding
from jaxbasis.basis import updates
from jaxbasis.basis.batches import Batch, compile_program, map_batches
from jaxbasis.basis.networks import READOUT_KERNEL, BasisNetwork, FlatParameters, evaluate, parameter_priors
from jaxbasis.basis.objective import Bases, Scalar, Weights
from jaxbasis.basis.updates import Moments

STEPS_PER_ROUND = 10


class StepConfig(NamedTuple):
    """What stays constant during a round."""

    learning_rate: Scalar  # of the hidden layers, in prior SDs
    momentum: Scalar
    noise_variance: Scalar
    entropy_cost: Scalar  # see `compute_best_scale`
    basis_count: Int[Array, ""]
    sweep_count: Int[Array, ""]


class BasisState(NamedTuple):
    current: Bases
    previous: Bases
    scale: Float[Array, " basis"]  # by which the last step multiplied the bases, and the next must divide the weights


class WeightState(NamedTuple):
    current: Weights
    previous_mean: Float[Array, "basis tile gene"]


class NetworkState(NamedTuple):
    parameters: FlatParameters
    hidden_gradient: Float[Array, "basis parameter"]
    adam: optax.ScaleByAdamState


class AscentState(NamedTuple):
    weights: list[WeightState]  # by batch
    networks: NetworkState
    bases: BasisState


def run_round(
    state: AscentState, batches: list[Batch], time: Float[Array, " time"], config: StepConfig, network: BasisNetwork
) -> AscentState:
    """Take a round of steps. For a single batch it is one program, since dispatching each step would add half."""
    if len(batches) == 1:
        return compile_program(run_fused_round, "network")(state, batches[0], time, config, network)
    for _ in range(STEPS_PER_ROUND):
        step_batch = partial(compile_program(step_weights), bases=state.bases, config=config)
        results = map_batches(step_batch, state.weights, batches)
        moments = jax.tree.map(lambda *parts: np.sum(parts, axis=0), *sharding.gather([each[1] for each in results]))
        updated = compile_program(step_networks, "network")(state.networks, state.bases, moments, time, config, network)
        state = AscentState([each[0] for each in results], *updated)
    return state


def run_fused_round(
    state: AscentState, batch: Batch, time: Float[Array, " time"], config: StepConfig, network: BasisNetwork
) -> AscentState:
    def take_step(_: int, state: AscentState) -> AscentState:
        weights, moments = step_weights(state.weights[0], batch, state.bases, config)
        return AscentState([weights], *step_networks(state.networks, state.bases, moments, time, config, network))

    return jax.lax.fori_loop(0, STEPS_PER_ROUND, take_step, state)


def _extrapolate(current: Array, previous: Array, config: StepConfig) -> Array:
    """Alternating updates converge slowly where bases and weights trade off, so both are extrapolated first."""
    return current + config.momentum * (current - previous)


def step_weights(
    state: WeightState, batch: Batch, bases: BasisState, config: StepConfig
) -> tuple[WeightState, Moments]:
    """Update a batch's weights exactly, and return their moments too."""
    mean, previous_mean = (array / bases.scale[:, None, None] for array in (state.current.mean, state.previous_mean))
    weights = updates.update_weights(
        batch,
        _extrapolate(bases.current, bases.previous, config),
        state.current._replace(mean=_extrapolate(mean, previous_mean, config)),
        config.noise_variance,
        config.basis_count,
        config.sweep_count,
    )
    return WeightState(weights, mean), updates.compute_moments(batch, weights)


def step_networks(
    state: NetworkState,
    bases: BasisState,
    moments: Moments,
    time: Float[Array, " time"],
    config: StepConfig,
    network: BasisNetwork,
) -> tuple[NetworkState, BasisState]:
    """Update the hidden layers by Adam, then the readouts and scales exactly."""
    hidden_sds = jnp.asarray(FlatParameters.list_hidden_sds(network), time.dtype)
    readout_precision = parameter_priors(network)[READOUT_KERNEL].sd ** -2
    direction, adam = optax.scale_by_adam().update(state.hidden_gradient, state.adam)
    hidden = state.parameters.hidden + config.learning_rate * hidden_sds * direction

    def compute_features(hidden: Array) -> Float[Array, "basis time feature"]:
        _, features = evaluate(network, state.parameters._replace(hidden=hidden).to_dict(network), time)
        return jnp.pad(features, ((0, 0), (0, 0), (0, 1)), constant_values=1)

    features, pull_back = jax.vjp(compute_features, hidden)
    curves, readouts, slopes = updates.update_readouts(
        moments,
        _extrapolate(bases.current, bases.previous, config),
        features,
        state.parameters.readouts,
        readout_precision * config.noise_variance,
        config.basis_count,
    )
    # Taken at the best readouts, this gradient asks the hidden layers only for what no readout could give.
    (gradient,) = pull_back(slopes[:, :, None] * (readouts / config.noise_variance)[:, None, :])
    scale = updates.compute_best_scale(moments, config.entropy_cost, readouts, readout_precision)
    return (
        NetworkState(FlatParameters(hidden, readouts * scale[:, None]), gradient - hidden / hidden_sds**2, adam),
        BasisState(curves * scale[:, None], bases.current * scale[:, None], scale),
    )
