"""What the rough times alone say: whether they are plausible, and where the true times can lie."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from jaxbasis.data.cells import Cells
from jaxbasis.dgplvm.path import DEFAULT_STAGE_SD, POSITIONS, Clock, interpolate
from jaxbasis.errors import InputError, format_names

TAIL_SDS = 4.0  # beyond which a normal is taken to have no mass
MAX_STAGES = 15  # rough times with no more distinct values than this are stages
POPULATION_SAMPLE_SIZE = 2000


@dataclass(frozen=True, eq=False)
class ObservedTimes:
    """The sorted rough times as a mixture of normals, and the interval that holds it."""

    centers: Float[np.ndarray, " cell"]
    widths: Float[np.ndarray, " cell"]
    start: float
    stop: float
    is_periodic: bool

    @classmethod
    def from_times(
        cls, time: np.ndarray, time_sd: np.ndarray, bounds: np.ndarray, period: float | None
    ) -> "ObservedTimes":
        order = np.argsort(time)[: np.isfinite(time).sum()]
        centers, widths = time[order], time_sd[order]
        tails = np.minimum(TAIL_SDS * widths, 2 * np.ptp(centers) + np.median(widths) * 2)
        start, stop = (0, period) if period else np.clip([(centers - tails).min(), (centers + tails).max()], *bounds)
        return cls(centers, widths, float(start), float(stop), bool(period))

    @property
    def span(self) -> float:
        return self.stop - self.start

    @property
    def bulk(self) -> tuple[float, float]:
        """Cells seldom reach the ends of the grid: they lie within about half of its margins."""
        first, last = np.clip(self.centers[[0, -1]], self.start, self.stop)
        return (self.start + first) / 2, (self.stop + last) / 2

    def compute_log_population(self, times: Float[np.ndarray, " grid"]) -> Float[np.ndarray, " grid"]:
        rows = slice(None, None, -(-len(self.centers) // POPULATION_SAMPLE_SIZE))
        lag, sd = times - self.centers[rows, None], np.maximum(self.widths[rows, None], times[1] - times[0])
        lag = lag - self.span * np.round(lag / self.span) * self.is_periodic
        density = (np.exp(-((lag / sd) ** 2) / 2) / sd).sum(0)
        return np.log(density / density.sum() + 1e-4 / len(times))


def build_clock(time: np.ndarray, time_sd: np.ndarray | None, bounds: np.ndarray, period: float | None) -> Clock:
    """`time` is NaN for a cell that has none. `time_sd` may be None for stages."""
    is_timed, has_stages = ~np.isnan(time), are_stages(time) and not period
    known = time[is_timed]
    stages, counts = np.unique(known, return_counts=True)
    time_sd = np.full(len(time), DEFAULT_STAGE_SD * np.median(np.diff(stages))) if time_sd is None else time_sd
    typical_sd = np.sqrt(np.mean(time_sd[is_timed] ** 2))
    true_sd = np.sqrt(max(known.var() - typical_sd**2, known.var() / 4))
    if has_stages:
        knots = np.stack([np.linspace(0, 1, len(stages)), stages])
        error_sd = typical_sd / np.median(np.diff(stages)) / (len(stages) - 1)
    else:
        knots = np.array([[0, 1], [0, period] if period else known.mean() + np.sqrt(3) * true_sd * np.array([-1, 1])])
        error_sd = typical_sd / np.ptp(knots[1])
    rough, bounds = (interpolate(points, *knots[::-1]) for points in (time, bounds))

    # Smoothed, or with few cells each position would sit on one cell's rough time and explain its error.
    blurred = rough[is_timed, None] + 0.3 * len(known) ** -0.2 * ndtri(POSITIONS)
    blurred = blurred % 1 if period else 0.5 + (blurred - blurred.mean()) / blurred.std() / np.sqrt(12)
    quantiles = np.quantile(blurred, POSITIONS)
    guess = 0.95 * quantiles + 0.05 * POSITIONS  # strictly increasing, even with ties
    ratio = np.where(is_timed, time_sd / typical_sd, 1)[:, None] ** 2
    ratio = np.ones((1, 1)) if np.allclose(ratio, 1) else ratio
    rough = np.nan_to_num(rough, nan=0.5)
    return Clock(
        rough, error_sd, ratio, guess, counts / counts.sum() if has_stages else None, bounds, knots, bool(period)
    )


def convert_to_derived(clock: Clock, time: np.ndarray) -> Clock:
    """For times that are distances from a root, scaled to end at 1. Their quantiles are the positions' times."""
    guess = 0.95 * np.nanquantile(time, POSITIONS) + 0.05 * POSITIONS
    knots, rough = np.array([[0.0, 1.0], [0.0, 1.0]]), np.nan_to_num(time, nan=0.5)
    error_sd, bounds = clock.error_sd * clock.unit, np.array([0, np.inf])
    return Clock(rough, error_sd, clock.relative_variance, guess, None, bounds, knots, False, is_derived=True)


def validate_times(cells: Cells, bounds: np.ndarray) -> None:
    """Refuse a mistyped time, and bounds in other units, which would give a confident, wrong answer."""
    is_timed = ~np.isnan(cells.time)
    time, names = cells.time[is_timed], cells.cells[is_timed]
    time_sd = np.ptp(time) / 30 if cells.time_sd is None else cells.time_sd[is_timed]
    low, high = np.quantile(time, [0.05, 0.95], method="nearest")
    if high > low and (is_far := np.abs(time - np.clip(time, low, high)) > 5 * (high - low) + 6 * time_sd).any():
        raise InputError(
            f"The rough times of {format_names(names[is_far])} lie far from the others, which run from about "
            f"{low:.3g} to {high:.3g}; correct them, or leave them empty."
        )
    is_outside = (np.abs(time - np.clip(time, *bounds)) > 6 * time_sd) | (np.ptp(np.clip(time, *bounds)) == 0)
    if is_outside.any():
        raise InputError(
            f"The rough times of {format_names(names[is_outside])} lie outside the bounds; give both in the same units."
        )


def validate_time_sd(cells: Cells) -> None:
    """Refuse a time_sd that is too large to be a guess, as one in other units is."""
    is_timed = ~np.isnan(cells.time)
    time = cells.time[is_timed]
    time_sd = 0 if cells.time_sd is None else np.median(cells.time_sd[is_timed])
    if time_sd > (np.ptp(time) if are_stages(time) else 2 * time.std()):
        raise InputError(
            f"time_sd is {time_sd:.3g}, but the rough times, error and all, have an SD of only "
            f"{time.std():.3g}; give a smaller time_sd, in the same units as the time."
        )


def are_stages(time: Float[np.ndarray, " cell"]) -> bool:
    known = time[~np.isnan(time)]
    return len(np.unique(known)) <= min(MAX_STAGES, len(known) / 2)
