"""Charts of the bases and modules, and the tables that they draw."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform

from jaxbasis.basis.result import Decomposition
from jaxbasis.errors import InputError, format_names
from jaxbasis.plot import chart
from jaxbasis.plot.chart import Axis, Chart, ColorScale, Line, Points, Rule, get_color
from jaxbasis.plot.conditions import describe_time_course
from jaxbasis.plot.trends import describe_mean_curves, predict_centered, tabulate_mean_curves

MAX_HEATMAP_GENE_COUNT = 400
MODULE_QUANTILES = (0.1, 0.9)


def bases_table(fit: Decomposition) -> pd.DataFrame:
    """The columns `time`, `basis_1`, `basis_2` and so on."""
    return fit.bases().to_pandas().T.rename_axis(columns=None).reset_index()


def describe_bases(fit: Decomposition, names: Sequence[str] | None = None) -> Chart:
    table = bases_table(fit).set_index("time")
    lines = [
        Line(table.index.to_numpy(), table[name].to_numpy(), get_color(table.columns.get_loc(name)), name, width=2)
        for name in (table.columns if names is None else names)
    ]
    time_course = describe_time_course(fit, [Rule("y", 0, chart.LIGHT_GRAY), *lines], "value of the basis")
    return replace(time_course, legend="right" if len(lines) > 1 else None)


def module_table(fit: Decomposition, clusters: pd.Series, module: object) -> pd.DataFrame:
    """By `condition` and `time`, the `mean` of a module's curves and their 10th and 90th percentiles."""
    genes = clusters.index[clusters == module]
    if genes.empty:
        raise InputError(f"There is no module {module!r}; the modules are {format_names(np.unique(clusters), 20)}.")
    return tabulate_mean_curves(fit, genes, lambda curves: np.quantile(curves, MODULE_QUANTILES, axis=0))


def describe_module(fit: Decomposition, clusters: pd.Series, module: object) -> Chart:
    title = f"module {module} ({(clusters == module).sum():,} genes)"
    return describe_mean_curves(fit, module_table(fit, clusters, module), title)


def similarity_table(fit: Decomposition, clusters: pd.Series) -> pd.DataFrame:
    """A Gaussian kernel of the distance between genes' weights, for up to 400 genes in the order of their modules.

    If the modules were found by shape, the distance is between the genes' centered curves, scaled to unit length.
    """
    by_strength = fit.weights.sum(["condition", "basis"]).to_series()[clusters.index].sort_values().index
    ordered = clusters[by_strength].sort_values(kind="stable").index
    genes = ordered[:: -(-len(ordered) // MAX_HEATMAP_GENE_COUNT)]
    if clusters.attrs.get("method") == "shape":
        points = np.hstack([curves for _, curves in predict_centered(fit, genes).values()])
        points = np.nan_to_num(points - np.nanmean(points, axis=1, keepdims=True))
        points /= np.linalg.norm(points, axis=1, keepdims=True) + 1e-300
    else:
        points = np.nan_to_num(fit.weights.sel(gene=genes.to_numpy())).reshape(len(genes), -1)
    squares = pdist(points, "sqeuclidean")
    median = np.median(squares) if squares.any() else 1.0
    return pd.DataFrame(np.exp(-squareform(squares) / (median or squares.max())), genes, genes)


def describe_similarity(fit: Decomposition, clusters: pd.Series) -> Chart:
    table = similarity_table(fit, clusters)
    sizes = clusters[table.index].value_counts().sort_index()
    centers = (sizes.cumsum() - sizes / 2 - 0.5)[sizes >= len(table) / 50]  # smaller modules' labels would overlap
    axis = Axis("genes, by module", [(center, str(module)) for module, center in centers.items()])
    heatmap = chart.describe_heatmap(table, ColorScale("similarity", chart.BLUES))
    return replace(heatmap, x=replace(axis, tick_angle=90), y=axis)


def prior_draws_table(n_draws: int = 5, seed: int = 0) -> pd.DataFrame:
    """The columns `time`, from 0 at the start of the data to 1 at its end, and `draw_1`, `draw_2` and so on."""
    from jaxbasis.basis import networks  # needs JAX

    draws = networks.draw_prior_curves(n_draws, seed)
    columns = {f"draw_{number}": draw for number, draw in enumerate(draws, 1)}
    return pd.DataFrame({"time": np.linspace(0, 1, draws.shape[1]), **columns})


def describe_prior_draws(draw_count: int, seed: int) -> Chart:
    time, *draws = prior_draws_table(draw_count, seed).to_numpy().T
    lines = [Line(time, draw, get_color(index)) for index, draw in enumerate(draws)]
    return Chart(lines, Axis("time, from start to end"), Axis("value of the basis"))


def describe_held_out_error(fit: Decomposition) -> Chart:
    if fit.held_out_error is None:
        raise InputError("The number of bases was given, not chosen; fit again with n_bases=None.")
    counts, errors, color = fit.held_out_error.index.to_numpy(), fit.held_out_error.to_numpy(), get_color(0)
    return Chart(
        [Line(counts, errors, color), Points(counts, errors, color, size=6), Rule("x", fit.n_bases)],
        Axis("number of bases", [(count, str(count)) for count in counts]),
        Axis("error on held-out values"),
    )
