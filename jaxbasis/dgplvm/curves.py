"""Draws of the genes' curves as tables, with cubic splines between their points."""

import numpy as np
import xarray as xr
from jaxtyping import Float
from scipy.interpolate import CubicSpline

CHANNELS = ("expression", "velocity")
MIGRATED_POINTS_PER_FUNCTION = 16


def interpolate_curves(
    tables: xr.Dataset, channel: str, time: Float[np.ndarray, "#draw time"], period: float | None, order: int = 0
) -> Float[np.ndarray, "draw time gene"]:
    """A curve, or its derivative of this order. Beyond its table a curve is constant, unless it is periodic."""
    rows, times = [], np.broadcast_to(time, (tables.sizes["draw"], time.shape[-1]))
    for knots, values, points in zip(tables["curve_times"].values, tables[channel].values, times, strict=True):
        if period:
            spline = CubicSpline(
                np.append(knots, knots[0] + period), np.vstack([values, values[0]]), bc_type="periodic"
            )
            rows.append(spline(points, order))
        else:
            inside = np.clip(points, knots[0], knots[-1])
            rows.append(CubicSpline(knots, values)(inside, order) * ((inside == points)[:, None] | (order == 0)))
    return np.array(rows)


def interpolate_at_cells(
    tables: xr.Dataset, channel: str, time: np.ndarray, branch: np.ndarray, period: float | None
) -> Float[np.ndarray, "draw cell gene"]:
    """Each cell's value on its own branch. `time` and `branch` are shaped (draw, cell)."""
    return sum(
        interpolate_curves(table, channel, time, period) * (branch == index)[..., None]
        for index, table in enumerate(split_branches(tables))
    )


def split_branches(tables: xr.Dataset) -> list[xr.Dataset]:
    """The tables of one path have no dimension `branch`."""
    return (
        [tables.isel(branch=index) for index in range(tables.sizes["branch"])] if "branch" in tables.dims else [tables]
    )


def tabulate_sinusoids(waves: xr.Dataset) -> xr.Dataset:
    """Format 1 held the curves as weights of sin(frequency · (time - start) + phase)."""
    size = min(MIGRATED_POINTS_PER_FUNCTION * waves.sizes["wave"], 1024)
    time = xr.DataArray(np.linspace(float(waves["start"]), float(waves["stop"]), size, endpoint=False), dims="point")
    angle = waves["frequency"] * (time - waves["start"]) + waves["phase"]
    functions = {"expression": np.sin(angle), "own_velocity": np.sin(angle)}
    functions["linked_velocity"] = waves["frequency"] * np.cos(angle)
    parts = {
        name: xr.dot(waves[name], functions[name], dim="wave", optimize=True) for name in functions if name in waves
    }
    tables = {
        "expression": parts["expression"] + waves["intercept"],
        "curve_times": time.expand_dims(draw=waves.sizes["draw"]),
    }
    if "linked_velocity" in parts:
        tables["velocity"] = parts["linked_velocity"] + parts.get("own_velocity", 0) + waves["derivative_intercept"]
    return xr.Dataset(tables | {"start": waves["start"], "stop": waves["stop"]}).transpose("draw", "point", "gene")
