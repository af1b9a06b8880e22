"""Charts of the genes' curves and of the samples, and the tables that they draw."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxbasis.analysis.enrichment import Enrichment
from jaxbasis.analysis.trends import detect_trends, find_conditions, list_observed_times
from jaxbasis.basis.result import Decomposition
from jaxbasis.curves.scores import compute_sample_components
from jaxbasis.errors import InputError, format_names
from jaxbasis.plot import chart
from jaxbasis.plot.chart import MARKER_COUNT, Axis, Chart, ColorScale, Labels, Layer, Line, Points, truncate_name
from jaxbasis.plot.conditions import (
    build_time_grid,
    describe_time_course,
    format_time,
    get_condition_colors,
    get_expression_label,
)

MAX_HEATMAP_GENE_COUNT = 2000
MAX_TIME_TICK_COUNT = 7
NORMAL_90 = 1.645


def list_columns(fit: Decomposition) -> pd.DataFrame:
    """Return the `name`, `condition`, `subject` and `time` of each sample or pool of cells."""
    table = pd.DataFrame({name: fit.arrays[f"column_{name}"].to_numpy() for name in ("name", "subject", "time")})
    table.insert(1, "condition", fit.arrays["condition"].to_numpy()[fit.arrays["column_condition"]])
    return table


def group_columns(
    columns: pd.DataFrame, colors: dict[str, str], marker_key: str = "subject"
) -> Iterator[tuple[np.ndarray, Points]]:
    """Yield the row indices of each condition and marker, and their points at `x` = time, with a placeholder `y`."""
    markers = pd.factorize(columns[marker_key], sort=True)[0] % MARKER_COUNT
    conditions, times = columns["condition"].to_numpy(), columns["time"].to_numpy()
    fields = ["name", "subject", *["condition"] * (len(set(conditions)) > 1)]
    names = np.array([", ".join(filter(None, row)) for row in columns[fields].to_numpy()])
    size = 2.5 if columns["condition"].value_counts().max() >= 40 else 4
    for condition, color in colors.items():
        for marker in map(int, np.unique(markers[conditions == condition])):
            rows = np.flatnonzero((conditions == condition) & (markers == marker))
            yield rows, Points(times[rows], times[rows], color, "", names[rows].tolist(), None, size, 0.6, marker)


def _predict_bands(fit: Decomposition, genes: Sequence[str]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return each condition's times, and an array by (curve or lower or upper bound, gene, time)."""
    times, spans = build_time_grid(fit)
    values = np.concatenate([[fit.predict(times, genes)], fit.predict_interval(times, genes)])
    return {name: (times[span], values[:, :, index, span]) for index, (name, span) in enumerate(spans.items())}


def _get_observations(fit: Decomposition, genes: Sequence[str]) -> np.ndarray:
    indices = fit.find_genes(genes)
    baseline, scale, values = (fit.arrays[name].to_numpy()[indices] for name in ("baseline", "scale", "values"))
    return baseline[:, None] + scale[:, None] * values


def gene_fit_table(fit: Decomposition, gene: str) -> pd.DataFrame:
    """The columns `condition`, `time`, `kind` (observed or fitted), `expression`, `lower`, `upper` and `subject`."""
    points, parts = list_columns(fit).assign(kind="observed", expression=_get_observations(fit, [gene])[0]), []
    for condition, (times, values) in _predict_bands(fit, [gene]).items():
        curve = pd.DataFrame(values[:, 0].T, columns=["expression", "lower", "upper"])
        parts.append(points[points["condition"] == condition])
        parts.append(curve.assign(condition=condition, time=times, kind="fitted", subject=""))
    table = pd.concat(parts).dropna(subset="expression", ignore_index=True)
    return table[["condition", "time", "kind", "expression", "lower", "upper", "subject"]]


def describe_gene_fits(
    fit: Decomposition, genes: Sequence[str], conditions: Sequence[str] | None = None
) -> list[Chart]:
    """Return a chart for each gene. One batch is many times faster than a call for each."""
    colors, observations = get_condition_colors(fit, conditions), _get_observations(fit, genes)
    groups, curves = list(group_columns(list_columns(fit), colors)), _predict_bands(fit, genes)
    template, charts = describe_time_course(fit, [], get_expression_label(fit)), []
    for index, gene in enumerate(genes):
        layers: list[Layer] = [replace(points, y=observations[index, rows]) for rows, points in groups]
        for name, color in colors.items():
            times, values = curves[name]
            layers.append(Line(times, values[0, index], color, name, values[1:, index]))
        charts.append(replace(template, layers=layers, title=gene))
    return charts


def trend_heatmap_table(
    fit: Decomposition, condition: object = None, trends: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Genes x times: the curves of up to 2,000 genes that change, each scaled to run from 0 to 1, sorted by their peak.

    `trends` is what `jb.detect_trends` returns, for the condition by default. That is the first if none is named.
    """
    name = fit.arrays.indexes["condition"][0] if condition is None else condition
    [index], trends = find_conditions(fit, [name]), detect_trends(fit, name) if trends is None else trends
    genes = trends.index[trends["changed"]][:MAX_HEATMAP_GENE_COUNT]
    if genes.empty:
        raise InputError(f"No gene changes over time in {name!r}, so there is nothing to draw.")
    times = list_observed_times(fit, [index], *fit.time_ranges.iloc[index])
    curves = np.nan_to_num(fit.gene_curves.predict(times, fit.find_genes(genes), [index])[:, 0])
    curves = (curves - curves.min(axis=1, keepdims=True)) / (np.ptp(curves, axis=1, keepdims=True) + 1e-300)
    return pd.DataFrame(curves, genes, times).iloc[
        np.lexsort((curves @ np.arange(len(times)) / (curves.sum(axis=1) + 1e-300), curves.argmax(axis=1)))
    ]


def describe_trend_heatmap(fit: Decomposition, table: pd.DataFrame, title: str = "") -> Chart:
    """`table` is a `trend_heatmap_table`."""
    labels = [format_time(fit, time, 3) for time in table.columns]
    named = table.set_axis([f"{fit.time_label} {label}" for label in labels], axis="columns")
    heatmap = chart.describe_heatmap(named, ColorScale("from lowest to highest", chart.MAGMA), title)
    indices = np.unique(np.linspace(0, len(labels) - 1, MAX_TIME_TICK_COUNT).round().astype(int))
    x = Axis(fit.time_label, [(index, labels[index]) for index in indices])
    return replace(heatmap, x=x, y=replace(heatmap.y, title=f"{len(table):,} genes, by peak"))


def samples_table(fit: Decomposition) -> pd.DataFrame:
    """A row for each sample or pool of cells, with the first two principal components of the curves' residuals."""
    arrays, table = fit.arrays, list_columns(fit)
    levels = (arrays["column_covariates"] == 1).to_numpy()
    table["covariates"] = [" ".join(arrays["covariate"].to_numpy()[row]) if row.any() else "" for row in levels]
    table[["component_1", "component_2"]] = compute_sample_components(fit.gene_curves)
    table["noise_factor"] = fit.gene_curves.noise_prior.column_factors
    outliers = fit.gene_curves.find_outliers()
    return table.assign(outlier=table["name"].isin(outliers["samples"]) | table["subject"].isin(outliers["subjects"]))


def describe_samples(fit: Decomposition) -> Chart:
    table, colors, empty = samples_table(fit), get_condition_colors(fit), np.empty(0)
    components, marker_key = table[["component_1", "component_2"]], "subject"
    if table["covariates"].nunique() > 1:
        marker_key = "covariates"
    x, y = components.to_numpy().T
    layers: list[Layer] = [
        replace(points, x=x[rows], y=y[rows], size=6, opacity=0.7)
        for rows, points in group_columns(table, colors, marker_key)
    ]
    layers += [Points(empty, empty, color, condition, size=6) for condition, color in colors.items()]
    if 1 < len(levels := sorted(set(table[marker_key]))) <= MARKER_COUNT:
        layers += [
            Points(empty, empty, label=level or "reference level", size=6, marker=marker)
            for marker, level in enumerate(levels)
        ]
    is_named = table["outlier"] | (table.index.isin(components.abs().idxmax()) & (table["name"] != ""))
    named = components[is_named].groupby(table["name"].where(table["name"] != "", table["subject"])).mean()
    x, y = named.to_numpy().T
    layers.append(Labels(x, y, list(map(truncate_name, named.index)), np.where(x > 0, np.pi, 0)))
    return Chart(layers, Axis("residuals, component 1"), Axis("residuals, component 2"), legend="right")


def predict_centered(fit: Decomposition, genes: Sequence[str]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return each condition's times, and the genes' curves there less each gene's mean over all conditions."""
    times, spans = build_time_grid(fit)
    values = fit.gene_curves.predict(times, fit.find_genes(genes))
    curves = [values[:, index, span] for index, span in enumerate(spans.values())]
    if fit.transform != "none":
        values -= np.nanmean(np.hstack(curves), axis=1)[:, None, None]  # `curves` are views of `values`
    return {name: (times[span], part) for (name, span), part in zip(spans.items(), curves, strict=True)}


def tabulate_mean_curves(
    fit: Decomposition, genes: Sequence[str], compute_band: Callable[[np.ndarray], np.ndarray]
) -> pd.DataFrame:
    """`compute_band` maps curves by (gene, time) to the columns `low` and `high`. Unobserved genes are omitted."""
    parts = []
    for condition, (times, curves) in predict_centered(fit, genes).items():
        if len(observed := curves[~np.isnan(curves[:, 0])]):
            mean, (low, high) = observed.mean(axis=0), compute_band(observed)
            parts.append(pd.DataFrame({"condition": condition, "time": times, "mean": mean, "low": low, "high": high}))
    return pd.concat(parts, ignore_index=True)


def describe_mean_curves(fit: Decomposition, table: pd.DataFrame, title: str) -> Chart:
    lines = chart.build_grouped_lines(
        table, "time", "mean", "condition", get_condition_colors(fit), band=("low", "high"), width=2
    )
    return describe_time_course(fit, lines, get_expression_label(fit) + ", centred" * (fit.transform != "none"), title)


def pathway_curve_table(fit: Decomposition, enrichment: Enrichment, gene_set: str) -> pd.DataFrame:
    """By `condition` and `time`, the `mean` of a set's centered curves, and its 90% interval over the genes."""
    if gene_set not in enrichment.genes:
        raise InputError(
            f"The gene set {gene_set!r} was not tested; those that were include {format_names(enrichment.genes)}."
        )
    return tabulate_mean_curves(fit, enrichment.genes[gene_set], _compute_mean_interval)


def _compute_mean_interval(curves: np.ndarray) -> np.ndarray:
    margin = NORMAL_90 * curves.std(axis=0) / np.sqrt(len(curves))
    return curves.mean(axis=0) + np.array([-margin, margin])


def describe_pathway_curve(fit: Decomposition, enrichment: Enrichment, gene_set: str) -> Chart:
    return describe_mean_curves(fit, pathway_curve_table(fit, enrichment, gene_set), chart.format_gene_set(gene_set))
