"""Given the curves, where on the path each cell lies. The fit and the projection of new cells share this."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxbasis.dgplvm.inputs import Patterns
from jaxbasis.dgplvm.noise import Distances, Noise, compute_distances, compute_student_log_density
from jaxbasis.dgplvm.path import Clock
from jaxbasis.dgplvm.times import draw_points, normalize_weights
from jaxbasis.dgplvm.true_time import JITTER_SD, Timing, TrueTime


class PathState(NamedTuple):
    """One draw of all that the cells have in common, for standardised outputs."""

    curves: Float[Array, "branch position channel gene"]
    shares: Float[Array, "branch position"]  # of each position's cells
    noise: Noise
    timing: Timing


class Location(NamedTuple):
    """A point is a position on a branch."""

    state: PathState
    true_time: TrueTime
    distances: Distances
    weights: Float[Array, "cell point"]  # probabilities
    log_likelihood: Float[Array, " cell"]
    occupancy: Float[Array, " position"]  # the expected number of cells with a rough time

    def draw_cells(self, key: PRNGKeyArray) -> dict[str, Array]:
        point_key, time_key = jax.random.split(key)
        points = draw_points(point_key, self.weights)
        time, expressed_time = self.true_time.draw_times(time_key, points)
        freedom, squared = self.state.noise.degrees_of_freedom, self.distances.squared[jnp.arange(len(points)), points]
        noise_scale = jnp.sqrt((freedom + squared) / (freedom + self.distances.output_count)).astype(jnp.float16)
        draws = {"time": time, "expressed_time": expressed_time, "noise_scale": noise_scale}
        branch_count, position_count = self.state.shares.shape
        if branch_count > 1:
            by_branch = self.weights @ jnp.repeat(jnp.eye(branch_count, dtype="f"), position_count, 0)
            draws["branch"] = (points // position_count).astype(jnp.int8)
            draws["branch_probabilities"] = by_branch.astype(jnp.float16)
        return draws


def locate_cells(
    values: Float[Array, "cell channel gene"],
    patterns: Patterns,
    is_timed: Bool[Array, " cell"],
    clock: Clock,
    state: PathState,
) -> Location:
    """A cell lies at a point, plus a normal offset along the tangent that fills the gaps between points."""
    curves, point_shape = state.curves, (-1, *values.shape[1:])
    steps = (
        (jnp.roll(curves, -1, 1) - jnp.roll(curves, 1, 1)) / 2 if clock.is_periodic else jnp.gradient(curves, axis=1)
    )
    tangents = JITTER_SD * jnp.reshape(jnp.asarray(steps), point_shape)
    distances = compute_distances(values, patterns, curves.reshape(point_shape), state.noise, tangents, jnp.float32)
    log_density, constant = compute_student_log_density(distances, state.noise.degrees_of_freedom)
    true_time = TrueTime.from_distances(clock, state.timing, distances, is_timed)
    prior = true_time.compute_evidence() * (state.shares.ravel() / state.shares.shape[1]).astype(jnp.float32)
    log_totals, weights = normalize_weights(log_density, prior)
    occupancy = (is_timed.astype(weights.dtype) @ weights).astype(float).reshape(state.shares.shape).sum(0)
    return Location(state, true_time, distances, weights, log_totals + constant, occupancy)
