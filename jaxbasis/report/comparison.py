"""The report of a comparison, written for a reader who knows the biology and not the method."""

import re
from functools import partial

import numpy as np
import pandas as pd

from jaxbasis.analysis.enrichment import Enrichment
from jaxbasis.analysis.network import get_weight_shares
from jaxbasis.basis.result import Decomposition
from jaxbasis.io.gene_sets import find_genes
from jaxbasis.plot import comparison as charts
from jaxbasis.plot.chart import sample_rows
from jaxbasis.report.decomposition import GENE_COLUMN_COUNT, build_gene_gallery, describe_marks, list_warnings
from jaxbasis.report.figure import Figure, stack_tables
from jaxbasis.report.page import Block, Section, render_list, render_table
from jaxbasis.report.pathways import present_pathways
from jaxbasis.report.search import build_search_section

MAX_SCATTER_GENE_COUNT = 20_000
NOT_COMPARED = "Not measured in both conditions."


def build_sections(
    fit: Decomposition,
    comparison: pd.DataFrame,
    pairs: pd.DataFrame,
    genes: list[str] | None = None,
    enrichment: Enrichment | None = None,
) -> list[Section]:
    """`genes` is the list, if any, that `pairs` was limited to."""
    return [
        Section("Genes that differ", _present_differences(fit, comparison)),
        Section("Co-regulation", _present_pairs(fit, comparison, pairs, genes)),
        *([Section("Pathways", present_pathways(fit, enrichment, "comparison"))] if enrichment else []),
        build_search_section(fit, _describe_genes(comparison), comparison.index[0]),
    ]


def _present_differences(fit: Decomposition, comparison: pd.DataFrame) -> list[Block]:
    (first, second), (start, end) = comparison.attrs["conditions"], comparison.attrs["time_range"]
    changed = comparison[comparison["changed"]]
    summary: list[Block] = [
        *list_warnings(fit),
        f"Conditions '{first}' and '{second}' were compared from {fit.time_label} {start:.3g} to {end:.3g}, the range "
        f"that both cover. Of {len(comparison):,} genes, {len(changed):,} differ by more than noise explains, at a "
        "false discovery rate of 5%.",
    ]
    summary += [note for note in fit.notes if re.search("subject|covariate|outlier|smoothed", note)]
    if changed.empty:
        return summary
    top = changed.head(20).rename_axis("gene")
    columns = {
        "disruption": top["disruption"],
        "90% interval": _format_ranges(top["disruption_q05"], top["disruption_q95"]),
        "shape": top["shape"],
        "level": top["scale"],
        "higher in": top["higher"],
        "clearly so at": _format_times(top),
        "delay": top["delay"],
    }
    return [
        *summary,
        render_list(
            [
                "Disruption is the typical gap between a gene's two curves, after allowing for noise.",
                "Level (scale in disruption.csv) is the part due to the gene being turned up, down, on or off.",
                "Shape is the rest: the gene rises or falls at other times.",
            ]
        ),
        build_gene_gallery(
            fit,
            top.index[: 3 * GENE_COLUMN_COUNT],
            [first, second],
            f"The most disrupted genes. {describe_marks(fit)}",
            "comparison_genes",
        ),
        render_table(pd.DataFrame(columns).reset_index(), "The most disrupted genes, from disruption.csv."),
        _build_disruption_figure(comparison),
    ]


def _build_disruption_figure(comparison: pd.DataFrame) -> Figure:
    caption, drawn, count = "Each dot is a gene.", comparison, MAX_SCATTER_GENE_COUNT // 2
    if len(comparison) > MAX_SCATTER_GENE_COUNT:
        caption += f" The {count:,} most disrupted are drawn, and a random {count:,} of the others."
        drawn = pd.concat([comparison[:count], sample_rows(comparison[count:], count)])
    chart = charts.describe_disruption(drawn)
    return Figure("comparison_disruption", caption, [chart], comparison.reset_index, width=7.5, row_height=4)


def _format_ranges(low: pd.Series, high: pd.Series) -> pd.Series:
    start, end = low.map("{:.3g}".format), high.map("{:.3g}".format)
    return start.where(start == end, start + " to " + end)


def _format_times(comparison: pd.DataFrame) -> pd.Series:
    crossing = comparison["crosses"].map({True: ", and lower at other times", False: ""})
    return _format_ranges(comparison["higher_from"], comparison["higher_to"]) + crossing


def _describe_genes(comparison: pd.DataFrame) -> pd.Series:
    remarks = pd.Series(np.where(comparison["disruption"].isna(), NOT_COMPARED, "No clear change."), comparison.index)
    if len(changed := comparison[comparison["changed"]]):
        remarks.update("Higher in '" + changed["higher"] + "', clearly at " + _format_times(changed) + ".")
    return remarks


def _present_pairs(
    fit: Decomposition, comparison: pd.DataFrame, pairs: pd.DataFrame, genes: list[str] | None
) -> list[Block]:
    between = first, second = comparison.attrs["conditions"]
    shares, among = get_weight_shares(fit, first, second, genes), f"{len(comparison):,} genes"
    if genes is not None:
        among = f"{len(find_genes(comparison.index, genes)):,} listed genes that were fitted (of {len(genes):,})"
    introduction = (
        "Two genes are co-regulated if their curves have the same shape, whatever their levels. A flat gene has no "
        f"shape, so pairs are sought among those that change over time in both conditions: "
        f"{shares.sizes['gene']:,} of the {among}."
    )
    if pairs.empty:
        return [introduction, "No pair of them clearly changes."]
    ordered = charts.order_genes(shares)
    tables = {name: ordered.sel(condition=name).to_pandas() for name in between}
    headings = ["gene", "partner", f"distance in '{first}'", f"distance in '{second}'", "change", "co-regulation"]
    return [
        introduction,
        Figure(
            "comparison_network",
            f"The pairs that most surely change. Gained means more alike in '{second}' than in '{first}', and lost "
            "means less alike. A gene with many lines has changed its own course; up to 8 of them are drawn.",
            [charts.describe_network(pairs, comparison)],
            partial(charts.network_table, pairs),
            width=6.5,
            row_height=5.8,
        ),
        render_table(
            pairs.drop(columns=["assured_change", "q_value"]).set_axis(headings, axis="columns"),
            "From pairs.csv.",
            max_rows=10,
        ),
        Figure(
            "comparison_distances",
            "Distances between weights, for up to 200 genes in one order that favours neither condition. A dark "
            "square is a group that moves together; "
            "one that is in only one condition has been gained or lost. The last panel shows which bases they follow.",
            [
                *(charts.describe_distances(table, name) for name, table in tables.items()),
                charts.describe_weight_shares(tables[second], second),
            ],
            partial(
                stack_tables, lambda name: charts.compute_distances(tables[name]).reset_index(), between, "condition"
            ),
            column_count=3,
            row_height=3.3,
        ),
    ]
