"""From a cell's position to its true time, integrated against its rough time in closed form.

The expressed time is that of the position. The true time differs from it by a gap of SD τ, and the rough time from the
true time by an error of SD s. The data measure only T² = τ² + s², so the stated time_sd and a prior decide the split.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import ndtr
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxbasis.dgplvm.noise import Distances
from jaxbasis.dgplvm.path import DEFAULT_STAGE_SD, POSITION_COUNT, POSITIONS, Clock
from jaxbasis.dgplvm.times import draw_truncated_normal

JITTER_SD = 0.6  # grid steps: normals of this SD, one step apart, add up to a flat line
MAX_OUTLIER_PROBABILITY = 0.03  # that a cell's genes say nothing about its time
WARP_TERM_COUNT, WARP_SD = 16, 0.8  # of the log rate at which time passes along the path
SCATTER_TERM_COUNT, SCATTER_TREND_SD = 2, 0.2  # of log T along the path
SCATTER_LOG_SD = 0.35  # of T around the stated time_sd
POPULATION_VARIANCE = 1 / 12  # of times on the clock's axis
# The stated time_sd is either measured, and within 3% of s, or a guess within a factor of about two.
STATED_PROBABILITIES, STATED_LOG_SDS = (0.4, 0.6), (0.03, 0.6)
ERROR_TREND_SHARE = 0.2
_GAP_SHARES = 1 / (1 + np.exp(np.linspace(7, -7, 281)))  # τ² / T², evenly spaced in log odds
_JEFFREYS = np.sqrt(_GAP_SHARES * (1 - _GAP_SHARES))
NO_GAP_PROBABILITY = 0.25  # that the genes show the true time itself; otherwise τ² / T² has Jeffreys' prior
_GAP_PRIOR = (1 - NO_GAP_PROBABILITY) * _JEFFREYS / _JEFFREYS.sum() + NO_GAP_PROBABILITY * (
    _GAP_SHARES[1] > _GAP_SHARES
)


class Timing(NamedTuple):
    """How time passes along the path, on the clock's axis."""

    times: Float[Array, " position"]
    steps: Float[Array, " position"]
    gap_variance: Float[Array, " position"]  # τ²
    error_variance: Float[Array, " position"]  # s², of a typical cell
    density: Float[Array, " position"]  # of all cells' times, by which a stage's own becomes its probability
    hidden_variance: Array  # of the true time, that neither the genes nor the rough time show
    outlier_probability: Array


class TrueTime(NamedTuple):
    """All is on the clock's axis, and given a point of the path."""

    clock: Clock
    is_timed: Bool[Array, " cell"]
    expressed: Float[Array, "cell point"]  # the mean of the expressed time, given the cell's genes
    variance: Float[Array, "#cell point"]  # of the true time around that
    error_variance: Float[Array, "#cell point"]  # of the rough time around the true time
    hidden_variance: Float[Array, "#cell 1"]
    density: Float[Array, " point"]
    outlier_probability: Array

    @classmethod
    def from_distances(cls, clock: Clock, timing: Timing, distances: Distances, is_timed: Array) -> "TrueTime":
        dtype, branch_count = distances.squared.dtype, distances.squared.shape[1] // len(timing.times)
        times, steps, gap, error, density = (jnp.tile(part, branch_count) for part in timing[:5])
        expressed = times.astype(dtype) + (JITTER_SD * steps).astype(dtype) * distances.offset
        variance = (JITTER_SD * steps) ** 2 * distances.offset_variance + gap
        error, hidden = error * clock.relative_variance, timing.hidden_variance * clock.relative_variance
        return cls(clock, is_timed, expressed, variance, error, hidden, density, timing.outlier_probability)

    def compute_evidence(self) -> Float[Array, "cell point"]:
        """The density of each rough time."""
        return jnp.where(self.is_timed[:, None], jnp.add(*self._compute_densities()), 1)

    def draw_times(self, key: PRNGKeyArray, points: Int[Array, " cell"]) -> tuple[Array, Array]:
        """Return the true and the expressed times, in the user's units."""
        clock, (outlier_key, time_key) = self.clock, jax.random.split(key)
        ordinary, outlying = self._compute_densities()
        ordinary, outlying, expressed, variance, error, hidden = (
            jnp.broadcast_to(part, self.expressed.shape)[jnp.arange(len(points)), points]
            for part in (ordinary, outlying, self.expressed, self.variance, self.error_variance, self.hidden_variance)
        )
        is_outlier = self.is_timed & jax.random.bernoulli(outlier_key, outlying / (ordinary + outlying))
        mean = jnp.where(is_outlier, clock.rough if clock.is_periodic else 0.5, expressed)
        variance = jnp.where(is_outlier, POPULATION_VARIANCE, variance)
        gain = jnp.where(self.is_timed, variance / (variance + error), 0)
        sd = jnp.sqrt(jnp.where(self.is_timed, gain * error, variance) + hidden)
        time = draw_truncated_normal(time_key, mean + gain * self._wrap_lag(clock.rough - mean), sd, *clock.bounds)
        return clock.convert_to_time(time), clock.convert_to_time(expressed.astype(float))

    def _compute_densities(self) -> tuple[Float[Array, "cell point"], Float[Array, "cell 1"]]:
        dtype = self.expressed.dtype
        rough, precision = self.clock.rough[:, None], (1 / (self.variance + self.error_variance)).astype(dtype)
        lag = self._wrap_lag(rough.astype(dtype) - self.expressed)
        height = (
            jnp.asarray(1 - self.outlier_probability, dtype)
            * jnp.sqrt(precision / (2 * math.pi))
            / self.density.astype(dtype)
        )
        background = jnp.ones_like(rough)
        if not (self.clock.is_periodic or self.clock.has_stages):
            background = jnp.exp(dist.Cauchy(0.5, POPULATION_VARIANCE**0.5 + self.clock.error_sd).log_prob(rough))
        return height * jnp.exp(lag**2 * (-precision / 2)), (self.outlier_probability * background).astype(dtype)

    def _wrap_lag(self, lag: Array) -> Array:
        return lag - jnp.round(lag) if self.clock.is_periodic else lag


def sample_timing(clock: Clock) -> Timing:
    """Sample the times of the positions, the scatter T of the rough times about them, and its split."""
    ones = jnp.ones(POSITION_COUNT)
    outlier_probability = numpyro.sample("stray_share", dist.Uniform(0, MAX_OUTLIER_PROBABILITY))
    if clock.is_derived:  # it agrees with the genes by construction, so the data cannot say how far to trust it
        steps, error = jnp.asarray(jnp.gradient(clock.guess)), clock.error_sd**2 * ones
        return Timing(clock.guess, steps, 0 * ones, error, ones, jnp.zeros(()), outlier_probability)
    deviate = numpyro.sample("_scatter", dist.Normal())
    if clock.has_stages:
        scatter = clock.error_sd * jnp.exp(SCATTER_LOG_SD * deviate)
        times, steps, density = _invert_stage_mixture(clock, scatter)
        trend, coefficients = 0 * ones, jnp.zeros(0)
        # Genes that separate the stages, as batches do, cannot show how far the true times overlap.
        expected = jnp.minimum(clock.error_sd, DEFAULT_STAGE_SD * clock.knots[0, 1])
        hidden = jnp.maximum(expected**2 - scatter**2, 0)
    else:
        # The gap can make T any amount larger than time_sd, but only a wrong guess makes it smaller.
        scatter = clock.error_sd * jnp.exp(SCATTER_LOG_SD * deviate + jax.nn.softplus(2 * deviate - 2) / 2)
        (times, steps), density, hidden = _sample_warp(clock), ones, jnp.zeros(())
        trend, coefficients = _sample_trend("_scatter_trend", clock, SCATTER_TERM_COUNT, SCATTER_TREND_SD)
    total = (scatter * jnp.exp(trend)) ** 2
    error = jnp.minimum(_sample_error_sd(clock, scatter, coefficients) ** 2, total)
    numpyro.deterministic("time_gap", clock.unit * jnp.sqrt(jnp.mean(total - error)))
    numpyro.deterministic("time_scatter", clock.unit * scatter)
    return Timing(times, steps, total - error, error, density, hidden, outlier_probability)


def _invert_stage_mixture(clock: Clock, scatter: Array) -> tuple[Array, Array, Array]:
    """Positions are quantiles of the cells' times. Return those, their steps, and the density there."""
    first, last = jnp.clip(jnp.array([-4, 4]) * scatter + jnp.array([0, 1]), *clock.bounds)
    edges = jnp.linspace(first, last, 8 * POSITION_COUNT)
    cumulative = ndtr((edges[:, None] - clock.knots[0]) / scatter) @ clock.stage_shares
    times = jnp.interp(
        cumulative[0] + jnp.asarray(POSITIONS.copy()) * (cumulative[-1] - cumulative[0]), cumulative, edges
    )
    steps = jnp.asarray(jnp.gradient(times))
    stages = dist.Normal(clock.knots[0], jnp.hypot(scatter, JITTER_SD * steps)[:, None])
    return times, steps, jnp.exp(stages.log_prob(times[:, None])) @ clock.stage_shares


def _sample_warp(clock: Clock) -> tuple[Array, Array]:
    """Positions are uniform over the cells, and time is a monotone function of them. Return it and its steps."""
    steps = jnp.asarray(jnp.gradient(clock.guess)) * jnp.exp(_sample_trend("_warp", clock, WARP_TERM_COUNT, WARP_SD)[0])
    if clock.is_periodic:
        steps /= steps.sum()
        return jnp.cumsum(steps) - steps / 2, steps
    shift, log_stretch = numpyro.sample("_shift_and_stretch", dist.Normal(0, jnp.array([0.1, 0.3])).to_event(1))
    steps *= jnp.exp(log_stretch)
    times = jnp.cumsum(steps) - steps / 2
    return times - times.mean() + 0.5 + shift, steps


def _sample_trend(name: str, clock: Clock, term_count: int, sd: float) -> tuple[Array, Array]:
    """A smooth function of the position that averages 0, and its standard normal coefficients."""
    order, positions = np.arange(1, term_count + 1), POSITIONS[:, None]
    half_turns = 2 * ((order + 1) // 2) * positions + order % 2 / 2 if clock.is_periodic else order * positions
    coefficients = numpyro.sample(name, dist.Normal().expand(order.shape).to_event(1))
    return np.sqrt(2 / order) * sd * np.cos(np.pi * half_turns) @ coefficients, coefficients


def _sample_error_sd(clock: Clock, scatter: Array, trend_coefficients: Array) -> Array:
    """Draw s given T by its inverse CDF, so that the site is independent of all others and any method gets it right."""
    error_sd = scatter * np.sqrt(1 - _GAP_SHARES)
    log_ratio = jnp.log(error_sd / clock.error_sd)[:, None]
    prior = jnp.exp(dist.Normal(0, jnp.array(STATED_LOG_SDS)).log_prob(log_ratio)) @ jnp.array(STATED_PROBABILITIES)
    log_prior = jnp.log(prior * jnp.asarray(_GAP_PRIOR.copy()) + 1e-30)
    # The error hardly changes along the path, so a T that does is mostly gap.
    log_prior += dist.Normal(0, np.hypot(ERROR_TREND_SHARE, _GAP_SHARES)).log_prob(trend_coefficients[:, None]).sum(0)
    mass = jax.nn.softmax(log_prior)
    return jnp.interp(ndtr(numpyro.sample("_error_quantile", dist.Normal())), jnp.cumsum(mass) - mass / 2, error_sd)
