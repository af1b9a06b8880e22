"""From the user's times to the networks' input."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

INPUT_LIMIT = 5.0  # on [0, 1] the prior's networks are nearly straight lines, so they see time on [-5, 5]
LINEAR_WIDTH = 1e3  # a width, in spans of the data, at which the warp is a straight line
MIN_WARP_GAIN = 0.1  # by how much a warp must lower the unevenness


class TimeAxis(NamedTuple):
    """A smooth map of [start, end] onto the networks' range: linear within `width` of `centre`, logarithmic beyond."""

    start: float
    end: float
    centre: float
    width: float

    @classmethod
    def from_times(cls, times: Float[np.ndarray, " column"]) -> "TimeAxis":
        """Return the axis that spaces `times` most evenly, so that the bases resolve densely sampled intervals."""
        times = np.unique(times)
        start, end = float(times[0]), float(times[-1])
        linear = cls(start, end, start, LINEAR_WIDTH * (end - start))
        if linear._compute_unevenness(times) < MIN_WARP_GAIN:
            return linear
        centres = np.quantile(times, np.linspace(0, 1, 11), method="nearest")
        widths = np.geomspace(np.diff(times).min(), end - start, 16)
        warps = (cls(start, end, float(centre), float(width)) for centre in centres for width in widths)
        best = min(warps, key=lambda axis: axis._compute_unevenness(times))
        return best if best._compute_unevenness(times) + MIN_WARP_GAIN < linear._compute_unevenness(times) else linear

    @property
    def is_warped(self) -> bool:
        return self.width <= self.end - self.start

    def to_input(self, times: ArrayLike) -> np.ndarray:
        """Return the networks' input at the user's times."""
        first, last = self._warp_times([self.start, self.end])
        return INPUT_LIMIT * (2 * (self._warp_times(times) - first) / (last - first) - 1)

    def to_time(self, inputs: ArrayLike) -> np.ndarray:
        """The inverse of `to_input`."""
        first, last = self._warp_times([self.start, self.end])
        return self.centre + self.width * np.sinh(first + (np.asarray(inputs) / INPUT_LIMIT + 1) / 2 * (last - first))

    def grid(self, time_count: int = 200) -> Float[np.ndarray, " time"]:
        """Return times from `start` to `end` whose network inputs are evenly spaced."""
        times = self.to_time(np.linspace(-INPUT_LIMIT, INPUT_LIMIT, time_count))
        times[[0, -1]] = self.start, self.end
        return times

    def _warp_times(self, times: ArrayLike) -> np.ndarray:
        return np.arcsinh((np.asarray(times, dtype=float) - self.centre) / self.width)

    def _compute_unevenness(self, times: Float[np.ndarray, " time"]) -> float:
        """0 for even gaps. The small offset stops one pair of nearly equal times from dominating the score."""
        gaps = np.diff(self.to_input(times))
        return -float(np.mean(np.log(0.1 + 0.9 * gaps / gaps.mean())))
