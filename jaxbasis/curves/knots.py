"""A curve is its values at a few knots, joined by the conditional mean of a Matérn process."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxbasis.data.time_axis import INPUT_LIMIT, TimeAxis

LENGTH_SCALE = 0.4  # of an axis of length 1
ROUGH_VARIANCE = 0.1
TREND_SPEEDUP = 4
MIN_KNOT_GAP = 1 / 60


class Knots(NamedTuple):
    times: Float[np.ndarray, " knot"]
    axis: TimeAxis
    period: float | None

    @classmethod
    def from_times(
        cls, times: Float[np.ndarray, " column"], axis: TimeAxis, period: float | None, max_count: int
    ) -> "Knots":
        """Place a knot at each sampled time, or evenly spaced knots if there are more than `max_count` times."""
        times = np.unique(np.round(times / period % 1, 9) % 1 * period if period else times)
        if len(times) > max_count:
            even = np.linspace(0, 1, max_count, endpoint=not period)
            times = even * period if period else axis.to_time((2 * even - 1) * INPUT_LIMIT)
            return cls(times.clip(None if period else axis.start, None if period else axis.end), axis, period)
        positions, kept = cls(times, axis, period).to_position(times), [0]
        for index in range(1, len(times)):
            if positions[index] - positions[kept[-1]] >= MIN_KNOT_GAP:
                kept.append(index)
        return cls(times[kept if period else [*kept[:-1], -1]], axis, period)

    def to_position(self, times: ArrayLike) -> np.ndarray:
        """Map times onto [0, 1]. Beyond the data a curve stays level, unless it is periodic."""
        if self.period:
            return np.asarray(times) / self.period % 1
        return np.clip((self.axis.to_input(times) / INPUT_LIMIT + 1) / 2, 0, 1)

    def compute_distances(self, times: ArrayLike | None = None) -> Float[np.ndarray, "time knot"]:
        """Return distances to the knots in length scales; on a circle, along the chord."""
        lags = np.abs(self.to_position(self.times if times is None else times)[:, None] - self.to_position(self.times))
        return (np.sin(np.pi * lags) / 2 if self.period else lags) / LENGTH_SCALE

    def compute_kernel(self, times: ArrayLike | None = None) -> Float[np.ndarray, "time knot"]:
        """Matérn 3/2."""
        distances = np.sqrt(3) * self.compute_distances(times)
        return (1 + distances) * np.exp(-distances)

    def compute_prior_kernel(self) -> Float[np.ndarray, "knot knot"]:
        """Mostly smooth, with a rough part that allows a change at a single time."""
        return self.compute_kernel() + ROUGH_VARIANCE * np.exp(-self.compute_distances())

    def compute_trend_kernel(self) -> Float[np.ndarray, "knot knot"]:
        """Trends are faster than differences between conditions: a series may hold several cycles."""
        distances = np.sqrt(3) * TREND_SPEEDUP * self.compute_distances()
        return self.compute_prior_kernel() + (1 + distances) * np.exp(-distances)

    def build_interpolator(self, times: ArrayLike) -> Float[np.ndarray, "time knot"]:
        """Return the matrix that reads a curve at these times. Its rows sum to 1, so constants stay constant."""
        return np.linalg.solve(self.compute_kernel() + 1e6, self.compute_kernel(times).T + 1e6).T

    def compute_interpolation_variance(self, times: ArrayLike) -> Float[np.ndarray, " time"]:
        """Return the variance that a unit process has between the knots, given its values at them."""
        weights = self.build_interpolator(times)
        explained = np.sum(weights * (2 * self.compute_kernel(times) - weights @ self.compute_kernel()), axis=1)
        return np.maximum(1 - explained, 0)

    def build_windows(self, times: ArrayLike) -> Float[np.ndarray, "time knot"]:
        """Return the weights of linear interpolation, which are local and not negative."""
        positions, centers = self.to_position(times), self.to_position(self.times)
        return np.column_stack(
            [np.interp(positions, centers, row, period=self.period and 1) for row in np.eye(len(centers))]
        )

    def build_smooth_basis(self, times: ArrayLike, count: int) -> Float[np.ndarray, "time function"]:
        """Return a constant and the next slowest functions, each with a mean square of 1."""
        positions, orders = self.to_position(times)[:, None], np.arange(count)
        if not self.period:
            return np.polynomial.legendre.legvander(2 * positions[:, 0] - 1, count - 1) * np.sqrt(2 * orders + 1)
        angles = 2 * np.pi * ((orders + 1) // 2 * positions - orders % 2 / 4)
        return np.cos(angles) * np.sqrt(1 + (orders > 0))


def compute_root(covariance: Float[np.ndarray, "size size"]) -> Float[np.ndarray, "size size"]:
    """Return the symmetric square root of a positive semi-definite matrix."""
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
