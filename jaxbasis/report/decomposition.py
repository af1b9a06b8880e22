"""The report of a decomposition, written for a reader who knows the biology and not the method."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxbasis.analysis.descriptions import describe_modules
from jaxbasis.analysis.enrichment import Enrichment
from jaxbasis.analysis.trends import detect_trends, list_observed_times
from jaxbasis.basis.result import Decomposition
from jaxbasis.plot import decomposition as basis_charts
from jaxbasis.plot import trends as trend_charts
from jaxbasis.plot.chart import BLACK, Chart, Line
from jaxbasis.report.figure import Figure, build_gallery, share_y_limits, stack_tables
from jaxbasis.report.page import Block, Section, render_list, render_table, render_warning
from jaxbasis.report.pathways import present_pathways
from jaxbasis.report.search import build_search_section

GENE_COLUMN_COUNT = 6
LISTED_GENE_COUNT = 10
MAX_BASIS_COUNT = 8
MAX_HEATMAP_COUNT = 4
MAX_MODULE_COUNT = 20
BASIS_BACKGROUND = "#eef1f6"


class GeneTables(NamedTuple):
    """What both the report and the CSV files show, computed once."""

    clusters: pd.Series
    modules: pd.DataFrame
    trends: pd.DataFrame


def compute_gene_tables(fit: Decomposition, clusters: pd.Series) -> GeneTables:
    return GeneTables(clusters, describe_modules(fit, clusters), detect_trends(fit))


def build_sections(fit: Decomposition, tables: GeneTables, enrichment: Enrichment | None = None) -> list[Section]:
    clusters, descriptions, trends = tables.clusters, tables.modules["description"], tables.trends
    remarks = clusters.map({module: f"Module {module} ({text})." for module, text in descriptions.items()})
    return [
        Section("Summary", _present_summary(fit, clusters)),
        Section("Samples", _present_samples(fit)),
        Section("Genes that change", _present_trends(fit, trends)),
        Section("Patterns over time", _present_bases(fit, _rank_genes_by_basis(fit))),
        Section("Gene modules", _present_modules(fit, clusters, descriptions)),
        *([Section("Pathways of the modules", present_pathways(fit, enrichment, "module"))] if enrichment else []),
        build_search_section(fit, remarks, trends.index[0]),
        Section("How the fit was made", _present_method(fit)),
    ]


def build_gene_gallery(
    fit: Decomposition, genes: Sequence[str], conditions: Sequence[str] | None, caption: str, name: str
) -> Figure:
    charts = trend_charts.describe_gene_fits(fit, genes, conditions)
    return build_gallery(name, caption, charts, partial(_tabulate_genes, fit, genes), GENE_COLUMN_COUNT)


def _tabulate_genes(fit: Decomposition, genes: Sequence[str]) -> pd.DataFrame:
    return stack_tables(partial(trend_charts.gene_fit_table, fit), genes, "gene")


def list_warnings(fit: Decomposition) -> list[Block]:
    warning = "The fit stopped before it converged, so these results are provisional."
    return [] if fit.converged else [render_warning(warning)]


def describe_marks(fit: Decomposition) -> str:
    dots = "pools of cells at similar times" if fit.single_cells else "the measurements"
    stretched = " The time axis is stretched where times are close together." if fit.time_axis.is_warped else ""
    return f"Dots are {dots}, lines are the fitted curves, and bands are their 90% intervals.{stretched}"


def _rank_genes_by_basis(fit: Decomposition) -> dict[str, pd.Index]:
    """For each basis, all genes by the correlation of their data with it, in the condition where that is highest.

    A large weight would not do: bases can cancel, so a gene may weigh one heavily and look nothing like it.
    """
    used = fit.bases(fit.arrays["column_time"].to_numpy())[fit.used_bases.to_numpy()]
    best = np.full((fit.arrays.sizes["gene"], len(used)), -np.inf)
    for index in range(fit.arrays.sizes["condition"]):
        columns = fit.arrays["column_condition"].to_numpy() == index
        weights = fit.arrays["column_size"].to_numpy()[columns]
        genes, bases = (
            _standardize_rows(rows[:, columns], weights) for rows in (fit.gene_curves.adjusted_values, used.to_numpy())
        )
        best = np.maximum(best, genes @ bases.T)
    names = fit.arrays.indexes["gene"]
    return {
        basis: names[np.argsort(-column, kind="stable")]
        for basis, column in zip(used.indexes["basis"], best.T, strict=True)
    }


def _standardize_rows(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return rows whose dot products are weighted correlations. A missing value counts as the row's mean."""
    means = np.nan_to_num(rows) @ weights / (~np.isnan(rows) @ weights + 1e-30)
    centered = np.nan_to_num(rows - means[:, None]) * np.sqrt(weights)
    return centered / (np.linalg.norm(centered, axis=1, keepdims=True) + 1e-30)


def _present_summary(fit: Decomposition, clusters: pd.Series) -> list[Block]:
    conditions = fit.time_ranges.index
    among = f" in {len(conditions)} conditions ({', '.join(conditions)})" if len(conditions) > 1 else ""
    blocks: list[Block] = [
        *list_warnings(fit),
        f"The time courses of {fit.weights.sizes['gene']:,} genes{among} were described as mixes of a few shared "
        f"patterns, called bases ({fit.n_bases} here). A gene's weight on a basis says how strongly it follows that "
        f"pattern. Genes with similar time courses were then grouped into modules ({clusters.nunique()} here).",
        render_list(fit.notes),
    ]
    if not fit.excluded.empty:
        reasons = fit.excluded.groupby("reason", sort=False)["name"].agg(
            count="size", examples=partial(_join_names, count=3)
        )
        blocks.append(render_table(reasons.reset_index(), "What was left out. excluded.csv has every name."))
    return blocks


def _join_names(names: Sequence[str], count: int = LISTED_GENE_COUNT) -> str:
    return ", ".join(names[:count])


def _present_bases(fit: Decomposition, rankings: dict[str, pd.Index]) -> list[Block]:
    drawn, gene_count = list(rankings)[:MAX_BASIS_COUNT], min(GENE_COLUMN_COUNT - 1, fit.weights.sizes["gene"])
    genes = [gene for basis in drawn for gene in rankings[basis][:gene_count]]
    charts = trend_charts.describe_gene_fits(fit, genes)
    for row, basis in enumerate(drawn):
        charts.insert(row * (gene_count + 1), _describe_basis(fit, basis))
    listed = pd.DataFrame({"basis": list(rankings), "closest genes": map(_join_names, rankings.values())})
    return [
        "Each basis is a pattern that many genes share. They are numbered from early to late.",
        Figure(
            "bases",
            "The bases, scaled to reach 1 or −1. Between sampled times they are interpolated, so a peak there is not "
            "evidence. bases.csv has them.",
            [basis_charts.describe_bases(fit, list(rankings))],
            partial(basis_charts.bases_table, fit),
            row_height=3.2,
        ),
        build_gallery(
            "basis_genes",
            f"The first {len(drawn)} bases, shaded, and the genes whose data correlate most with each in a condition.",
            charts,
            partial(_tabulate_genes, fit, genes),
            gene_count + 1,
        ),
        render_table(listed, "weights.csv has every gene's weights.", max_rows=fit.n_bases),
    ]


def _describe_basis(fit: Decomposition, name: str) -> Chart:
    """The curve is black, since the colors in its gallery denote conditions."""
    chart = basis_charts.describe_bases(fit, [name])
    layers = [replace(layer, color=BLACK) if isinstance(layer, Line) else layer for layer in chart.layers]
    return replace(chart, layers=layers, title=name, background=BASIS_BACKGROUND)


def _present_samples(fit: Decomposition) -> list[Block]:
    caption = (
        f"Each {'pool of cells' if fit.single_cells else 'sample'}, after the effects of time and condition are "
        "removed. The summary names any that are noisy enough to be outliers. Separate clusters are subjects or "
        "batches, and should be given as such."
    )
    charts = [trend_charts.describe_samples(fit)]
    return [Figure("samples", caption, charts, partial(trend_charts.samples_table, fit), width=6, row_height=3.4)]


def _present_trends(fit: Decomposition, trends: pd.DataFrame) -> list[Block]:
    changed = trends[trends["changed"]]
    blocks: list[Block] = [
        f"Of {len(trends):,} genes, {len(changed):,} change over time, at a false discovery rate of 5%. From the "
        "first time, "
        f"{(changed['direction'] == 'up').sum():,} go mainly up and {(changed['direction'] == 'down').sum():,} "
        "mainly down. trends.csv lists all."
    ]
    if changed.empty:
        return blocks
    conditions, tables = fit.time_ranges.index[:MAX_HEATMAP_COUNT], {}
    for name in conditions:
        if (condition_trends := detect_trends(fit, name) if len(conditions) > 1 else trends)["changed"].any():
            tables[name] = trend_charts.trend_heatmap_table(fit, name, condition_trends)
    if tables:
        blocks.append(_build_heatmap_figure(fit, tables))
    for direction, word, sign in (("up", "rises", 1), ("down", "falls", -1)):
        if len(genes := changed.index[changed["direction"] == direction]):
            largest = _compute_changes(fit, genes, sign).nlargest(GENE_COLUMN_COUNT).index
            caption = f"The largest {word} from the first time. {describe_marks(fit)}"
            blocks.append(build_gene_gallery(fit, largest, None, caption, f"largest_{word}"))
    return blocks


def _build_heatmap_figure(fit: Decomposition, tables: dict[str, pd.DataFrame]) -> Figure:
    """`tables` has each condition's `trend_heatmap_table`."""
    has_titles, column_count = fit.arrays.sizes["condition"] > 1, min(len(tables), 2)
    return Figure(
        "trend_heatmap",
        "The most significant genes, sorted by their peak. Between sampled times a peak cannot be placed, so none is.",
        [trend_charts.describe_trend_heatmap(fit, table, name * has_titles) for name, table in tables.items()],
        lambda: pd.concat(tables).stack().rename_axis(["condition", "gene", "time"]).reset_index(name="value"),
        column_count,
        width=4.5 * column_count,
        row_height=4,
    )


def _compute_changes(fit: Decomposition, genes: pd.Index, sign: int) -> pd.Series:
    """Return each gene's largest rise from its first time in any condition, or its largest fall if `sign` is -1."""
    indices, changes = fit.find_genes(genes), []
    for index, (start, end) in enumerate(fit.time_ranges.to_numpy()):
        curves = fit.gene_curves.predict(list_observed_times(fit, [index], start, end), indices, [index])[:, 0]
        changes.append(np.nan_to_num(sign * (curves - curves[:, :1])).max(axis=1))
    return pd.Series(np.max(changes, axis=0), genes)


def _present_modules(fit: Decomposition, clusters: pd.Series, descriptions: pd.Series) -> list[Block]:
    modules = sorted(clusters.unique())[:MAX_MODULE_COUNT]
    strength = (fit.weights - 2 * fit.weights_sd).clip(0).sum("basis").max("condition").to_series()
    ranked = clusters[strength.sort_values(ascending=False).index].rename_axis("gene").rename("module").reset_index()
    members = ranked.groupby("module")["gene"].agg(genes="size", strongest=_join_names)
    members.insert(0, "description", descriptions)
    return [
        "A module is a group of genes that rise and fall together."
        + (" These genes form no distinct groups, so they are all in one." if len(modules) == 1 else ""),
        build_gallery(
            "modules",
            "Each module's average fitted curve. The band holds 80% of its genes.",
            # With its own limits, the flat module would seem to change.
            share_y_limits([basis_charts.describe_module(fit, clusters, module) for module in modules]),
            partial(stack_tables, partial(basis_charts.module_table, fit, clusters), modules, "module"),
        ),
        render_table(members.reset_index(), "clusters.csv has every gene's module.", max_rows=MAX_MODULE_COUNT),
        Figure(
            "similarity",
            f"How alike the {'shapes' if clusters.attrs.get('method') == 'shape' else 'weights'} of each two genes "
            "are, for an even sample of the genes. A dark square on the diagonal is a tight module, and one off it "
            "is two modules that resemble each other. Flat genes have no shape in common.",
            [basis_charts.describe_similarity(fit, clusters)],
            lambda: basis_charts.similarity_table(fit, clusters).reset_index(),
            width=6.2,
            row_height=5,
        ),
    ]


def _present_method(fit: Decomposition) -> list[Block]:
    blocks: list[Block] = [
        "The method is probabilistic basis decomposition (Nazaret, Fan, Pe'er and Azizi, 2022). Each basis is a small "
        "neural network, which can draw many kinds of smooth curve."
    ]
    if fit.held_out_error is not None:
        caption = "The number of bases is the fewest that predict held-out values about as well as any number does."
        charts = [basis_charts.describe_held_out_error(fit)]
        blocks.append(Figure("method", caption, charts, fit.held_out_error.reset_index, width=5, row_height=2.8))
    versions = ", ".join(f"{name} {version}" for name, version in fit.versions.items())
    return [
        *blocks,
        f"The fit took {fit.n_steps:,} steps with seed {fit.options.seed} and transform '{fit.transform}', on "
        f"{fit.device}, using {versions}. In Python, jaxbasis.load('fit.nc') opens it.",
    ]
