"""Charts of a latent-time posterior."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

from jaxbasis.dgplvm.cell_summary import NO_BRANCH, label_cells
from jaxbasis.dgplvm.prepare import compute_principal_axes
from jaxbasis.dgplvm.result import LatentTimePosterior
from jaxbasis.errors import InputError
from jaxbasis.inference.diagnostics import MAX_R_HAT, MIN_ESS
from jaxbasis.plot.chart import (
    BLACK,
    DARK_GRAY,
    GRAY,
    LIGHT_GRAY,
    MAGMA,
    Axis,
    Chart,
    ColorScale,
    Layer,
    Line,
    Points,
    Rule,
    assign_colors,
    build_grouped_points,
    build_segments,
    get_color,
    sample_rows,
)

MAX_INTERVAL_COUNT = 150  # more bars would overlap
MAX_POINT_COUNT = 5000
MAX_STAGE_COUNT = 30
BAND_QUANTILES = (0.05, 0.95)
NORMAL_90 = 1.645
TREE_BANDWIDTH = 0.07  # in quantiles of the cells' times


def describe_time_shift(posterior: LatentTimePosterior) -> Chart:
    """If the rough times are a few stages, each stage's cells are jittered, and its prior is drawn to their left."""
    cells = posterior.summary.assign(rough=posterior.observed.rough_time.values, sd=posterior.observed.time_sd.values)
    cells = sample_rows(cells.dropna(subset="rough"), MAX_POINT_COUNT).sort_values("rough")
    stages = cells["rough"].unique()
    stage_gap = np.diff(stages).min() if 1 < len(stages) <= min(MAX_STAGE_COUNT, len(cells) / 2) else 0
    cells["offset"] = stage_gap * np.random.default_rng(0).uniform(-0.22, 0.22, len(cells))
    shown = cells.iloc[:: 1 + len(cells) // MAX_INTERVAL_COUNT]
    priors = cells.groupby("rough", as_index=False)["sd"].median() if stage_gap else shown
    width, margin = 1.5 if len(shown) < 50 else 0.7, NORMAL_90 * priors["sd"] * posterior.settings["latent"]
    priors = priors.assign(rough=np.nan) if posterior.settings.get("root") else priors  # a distance is no prior
    prior_x, posterior_x = priors["rough"] - 0.35 * stage_gap, shown["rough"] + shown["offset"]
    prior_style = {
        "color": LIGHT_GRAY,
        "label": "" if posterior.settings.get("root") else "prior, 90%",
        "width": 4 if stage_gap else 3 * width,
    }
    posterior_style = {"color": get_color(0), "label": "posterior, 90%", "width": width}
    layers: list[Layer] = [
        build_segments((prior_x, priors["rough"] - margin), (prior_x, priors["rough"] + margin), **prior_style),
        build_segments((posterior_x, shown["q05"]), (posterior_x, shown["q95"]), **posterior_style),
        Line(stages[[0, -1]], stages[[0, -1]], width=0.8, is_dashed=True),
        _build_cells(
            cells, "rough", "mean", get_color(6), label="posterior mean", x_offsets=cells["offset"].to_numpy()
        ),
    ]
    return Chart(layers, Axis(f"rough time ({posterior.settings['time_label']})"), Axis("latent time"), legend="top")


def describe_gene_curves(
    posterior: LatentTimePosterior, genes: Sequence[str], channel: str, max_point_count: int = MAX_POINT_COUNT
) -> list[Chart]:
    channels = [name for name in ("expression", "velocity") if name in posterior.observed]
    if channel not in channels:
        raise InputError(f"This fit has no channel {channel!r}; it has {' and '.join(channels)}.")
    curves, color = posterior.curves(genes=genes)[channel], get_color(channels.index(channel))
    cells = pd.DataFrame({"time": posterior.observed.curve_time.values}, posterior.summary.index)
    cells = sample_rows(cells.assign(row=range(len(cells))), max_point_count)
    x, charts = Axis("expressed time" if posterior.settings["has_expressed_times"] else "latent time"), []
    for gene in map(str, genes):
        measured = posterior.observed[channel].sel(gene=gene).values
        if np.isnan(measured).all():
            charts.append(Chart([], Axis(x.title, []), Axis(channel, []), f"{gene}: no {channel}"))
            continue
        layers: list[Layer] = [_build_cells(cells.assign(value=measured[cells["row"]]), "time", "value", DARK_GRAY)]
        if channel == "expression" or posterior.genes["velocity_used"][gene]:
            layers += _build_curves(posterior, curves.sel(gene=gene), color)
        charts.append(Chart(layers, x, Axis(channel), gene, legend="inside" if "branch" in curves.dims else None))
    return charts


def _build_curves(posterior: LatentTimePosterior, draws: xr.DataArray, color: str) -> list[Line]:
    """On a tree, each branch from its split to its end."""
    parts = {"fitted curve": (draws, color)}
    if "branch" in draws.dims:
        parts = {
            name: (draws.sel(branch=name, time=slice(*_get_extent(posterior, name))), color)
            for name, color in assign_colors(list(posterior.branches.index)).items()
        }
    return [
        Line(part.time.values, part.values.mean(0), color, label, np.quantile(part, BAND_QUANTILES, axis=0))
        for label, (part, color) in parts.items()
    ]


def _get_extent(posterior: LatentTimePosterior, branch: str) -> tuple[float, float]:
    start, end = posterior.branches.loc[branch, ["split_time", "end_time"]]
    return posterior.observed.curve_time.values.min() if np.isnan(start) else min(start, end), end


def tree_table(posterior: LatentTimePosterior) -> pd.DataFrame:
    """Each cell's `x` and `y` in the figure of the tree, with its `time` and its `branch`."""
    if "embedding" in posterior.observed:
        coordinates = posterior.observed["embedding"].values
    else:
        expression = posterior.observed["expression"]
        centered = np.pad((expression - expression.mean("cell")).fillna(0).values, [(0, 0), (0, 1)])
        coordinates = centered @ compute_principal_axes(centered, 2)
    table = pd.DataFrame(coordinates, posterior.summary.index, ["x", "y"])
    summary = posterior.summary.assign(off_path=posterior.summary.get("off_path", 0))
    return table.assign(
        time=posterior.observed.curve_time.values, branch=label_cells(summary, posterior.branch_probabilities)
    )


def describe_tree(posterior: LatentTimePosterior, is_by_time: bool = False) -> Chart:
    """A branch is drawn through the local means of its cells, from where its parent is at their split."""
    cells = tree_table(posterior).dropna()
    weights, colors = posterior.branch_probabilities.loc[cells.index], assign_colors(list(posterior.branches.index))
    ranks = cells["time"].rank(pct=True).to_numpy()
    lines: dict[str, np.ndarray] = {}
    for name, parent in posterior.branches["parent"].items():
        extent = [np.mean(cells["time"] < time) for time in _get_extent(posterior, name)]
        kernel = softmax(-(((np.linspace(*extent, 40)[:, None] - ranks) / TREE_BANDWIDTH) ** 2) / 2, axis=1)
        kernel *= (weights[name] * (cells["branch"] != NO_BRANCH)).to_numpy() + 1e-12
        line = kernel @ np.column_stack([cells["x"], cells["y"], ranks]) / kernel.sum(1, keepdims=True)
        lines[name] = (
            np.vstack([lines[parent][[np.abs(lines[parent][:, 2] - extent[0]).argmin()]], line]) if parent else line
        )
    shown = sample_rows(cells, MAX_POINT_COUNT)
    paths = [Line(line[:, 0], line[:, 1], BLACK) for line in lines.values()]
    start = Points(paths[0].x[:1], paths[0].y[:1], BLACK, "start", size=8)
    x, y = (Axis(f"{'embedding' if 'embedding' in posterior.observed else 'PC'} {axis}", []) for axis in (1, 2))
    if is_by_time:
        scale = ColorScale("time", MAGMA[1:-1], *np.quantile(shown["time"], [0.01, 0.99]))
        return Chart(
            [_build_cells(shown, "x", "y", DARK_GRAY, values=shown["time"].to_numpy()), *paths, start],
            x,
            y,
            scale=scale,
        )
    colors |= {NO_BRANCH: GRAY} if (shown["branch"] == NO_BRANCH).any() else {}
    points = build_grouped_points(shown, "x", "y", "branch", colors, **choose_cell_style(len(shown)))
    return Chart([*points, *paths, start], x, y, legend="top")


def describe_time_convergence(posterior: LatentTimePosterior) -> Chart:
    """Of more than MAX_POINT_COUNT cells, those with the highest R-hat and the lowest ESS are drawn."""
    cells = posterior.summary
    if cells["r_hat"].isna().all():
        raise InputError("This fit did not sample the times by NUTS, so they have no R-hat or effective sample size.")
    ranks = np.minimum(cells["r_hat"].rank(ascending=False), cells["ess"].rank())
    points = _build_cells(cells.iloc[np.argsort(ranks)[:MAX_POINT_COUNT]], "ess", "r_hat", get_color(0))
    x = Axis("effective sample size", limits=(0, 1.05 * max(cells["ess"].max(), MIN_ESS)))
    return Chart([points, Rule("y", MAX_R_HAT, get_color(1)), Rule("x", MIN_ESS, get_color(1))], x, Axis("R-hat"))


def choose_cell_style(cell_count: int) -> dict[str, Any]:
    """Return the `size` and `opacity` of points, which both fall with `cell_count`."""
    return {"size": np.clip(20 / cell_count**0.33, 1.5, 4.5), "opacity": np.clip(15 / cell_count**0.5, 0.25, 1)}


def _build_cells(cells: pd.DataFrame, x: str, y: str, color: str, **style: Any) -> Points:
    style |= choose_cell_style(len(cells))
    return Points(cells[x].to_numpy(), cells[y].to_numpy(), color, names=cells.index.astype(str).tolist(), **style)
