"""The time axis and the conditions' colors, which all charts of a decomposition share."""

from collections.abc import Sequence

import numpy as np

from jaxbasis.basis.result import Decomposition
from jaxbasis.errors import InputError, format_names
from jaxbasis.plot.chart import Axis, Chart, Layer, assign_colors


def format_time(fit: Decomposition, time: float, digits: int = 4) -> str:
    """Stages and visits keep their labels."""
    labels = (label for label, stage_time in fit.stage_times.items() if np.isclose(stage_time, time))
    return next(labels, f"{float(f'{time:.{digits}g}'):g}")


def get_expression_label(fit: Decomposition) -> str:
    return "log2 expression" if fit.transform == "counts" else "expression"


def get_condition_colors(fit: Decomposition, conditions: Sequence[str] | None = None) -> dict[str, str]:
    """A condition has the same color in every figure."""
    colors = assign_colors(fit.arrays.indexes["condition"])
    if unknown := [name for name in conditions or () if name not in colors]:
        raise InputError(f"There is no condition {format_names(unknown)}; the fit has {format_names(colors, 20)}.")
    return {name: colors[name] for name in conditions or colors}


def build_time_grid(fit: Decomposition, time_count: int = 60) -> tuple[np.ndarray, dict[str, slice]]:
    """Return times that are evenly spaced on the drawn axis, and the slice of them that each condition's data cover.

    Each condition's first and last time are added, so that its curve ends exactly where its data do.
    """
    times, conditions = (fit.arrays[name].to_numpy() for name in ("column_time", "column_condition"))
    names = fit.arrays.indexes["condition"]
    ranges = [np.sort(times[conditions == index])[[0, -1]] for index in range(len(names))]
    grid = np.union1d(fit.time_axis.grid(time_count), ranges)
    bounds = np.searchsorted(grid, ranges)
    return grid, {name: slice(first, last + 1) for name, (first, last) in zip(names, bounds, strict=True)}


def describe_time_course(fit: Decomposition, layers: Sequence[Layer], y_title: str, title: str = "") -> Chart:
    """The x axis is warped as the bases' input is, so that closely spaced times stay apart."""
    times = _select_tick_times(fit)
    ticks = None if times is None else [(time, format_time(fit, time)) for time in times]
    is_crowded = fit.stage_times and sum(len(label) for _, label in ticks or ()) > 16
    warp = fit.time_axis if fit.time_axis.is_warped else None
    x = Axis(fit.time_label, ticks, warp=warp, tick_angle=30 if is_crowded else 0)
    return Chart(layers, x, Axis(y_title), title, "inside" if fit.arrays.sizes["condition"] > 1 else None)


def _select_tick_times(fit: Decomposition) -> list[float] | None:
    """Return the sampled times whose labels do not overlap, or None if automatic ticks suit the axis."""
    axis = fit.time_axis
    if fit.stage_times:
        return sorted(time for time in fit.stage_times.values() if axis.start <= time <= axis.end)
    times = np.unique(fit.arrays["column_time"].to_numpy())
    if not axis.is_warped and len(times) > 6:
        return None
    character_width = np.ptp(axis.to_input(times)) / 20  # in a small panel
    candidates = times if len(times) < 60 else np.unique([float(f"{time:.2g}") for time in times])
    *earlier, last = candidates[(candidates >= axis.start) & (candidates <= axis.end)].tolist() or [axis.end]

    def is_separated(left: float, right: float) -> bool:
        return bool(axis.to_input(right) - axis.to_input(left) >= character_width * (1 + len(f"{right:.4g}")))

    ticks: list[float] = []
    for time in earlier:
        if is_separated(time, last) and (not ticks or is_separated(ticks[-1], time)):
            ticks.append(time)
    return [*ticks, last]
