"""The conditions that are compared, and the times at which they are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float

from jaxbasis.analysis.trends import find_conditions, list_observed_times
from jaxbasis.basis.result import Decomposition
from jaxbasis.errors import InputError

MIN_SIZE = 0.5  # a condition does not reach a time at which it has less than half a cell's weight


class Contrast(NamedTuple):
    names: list[str]
    indices: list[int]
    time_range: tuple[float, float]
    times: Float[np.ndarray, " time"]
    weights: Float[np.ndarray, " time"]  # sum to 1; larger where all the conditions have more data
    knot_weights: Float[np.ndarray, " knot"]


def build_contrast(fit: Decomposition, names: Sequence[object], window: Sequence[float] | None = None) -> Contrast:
    """Use the times that at least two of the conditions cover, within the window if there is one."""
    if fit.arrays.sizes["condition"] == 1:
        raise InputError("The fit has only one condition; decompose the data with a condition or lineages to compare.")
    indices, knots = find_conditions(fit, list(names)), fit.gene_curves.knots
    if len(set(indices)) < len(indices):
        raise InputError(f"Both conditions are {names[0]!r}; name two different ones.")
    columns = pd.DataFrame({name: fit.arrays[f"column_{name}"] for name in ("condition", "time", "size")})
    sizes = [columns[columns["condition"] == index].groupby("time")["size"].sum() for index in indices]
    times_by_condition = [size.index[size >= min(MIN_SIZE, size.median())] for size in sizes]
    start, end = (
        sorted(times[0] for times in times_by_condition)[1],
        sorted(times[-1] for times in times_by_condition)[-2],
    )
    if start >= end:
        ranges = " and ".join(
            f"{name!r} covers {covered_times[0]:g} to {covered_times[-1]:g}"
            for name, covered_times in zip(names, times_by_condition, strict=True)
        )
        raise InputError(f"The conditions share no range of time: {ranges}.")
    covered = f"the conditions share times {start:g} to {end:g}"
    if window is not None:
        if np.shape(window) != (2,) or np.asarray(window).dtype.kind not in "fiu" or not window[0] <= window[1]:
            raise InputError(f"window must be a first and a last time, as in (0, 6), not {window!r}.")
        start, end = max(start, window[0]), min(end, window[1])
    elif knots.period:
        start, end = min(size.index[0] for size in sizes), max(size.index[-1] for size in sizes)
    if start > end or not len(times := list_observed_times(fit, indices, start, end)):
        raise InputError(f"No sample lies in the window {window}; {covered}.")

    # Each condition's data is spread over the nearest knots, and the least precise conditions set the weight.
    densities = [size.to_numpy() @ knots.build_windows(size.index) for size in sizes]
    windows = knots.build_windows(times)
    weights = np.sort(np.array(densities) @ windows.T, axis=0)[-2] + 1e-3 * np.mean(densities)
    weights /= weights.sum()
    return Contrast(list(map(str, names)), indices, (float(start), float(end)), times, weights, weights @ windows)


def normalize_weights(fit: Decomposition, contrast: Contrast) -> xr.DataArray:
    """Return the paper's weights that sum to 1. A basis counts only for its height within the compared times."""
    height = abs(fit.bases(fit.time_axis.grid(1001).clip(*contrast.time_range))).max("time")
    weights = fit.weights.sel(condition=contrast.names) * height
    return weights / (weights.sum("basis") + 1e-300)
