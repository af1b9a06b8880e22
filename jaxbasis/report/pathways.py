"""The section of a report that shows enriched gene sets."""

from functools import partial

import pandas as pd

from jaxbasis.analysis.enrichment import Enrichment
from jaxbasis.basis.result import Decomposition
from jaxbasis.curves.testing import FDR
from jaxbasis.plot.comparison import describe_pathways, pathways_table
from jaxbasis.plot.trends import describe_pathway_curve, pathway_curve_table
from jaxbasis.report.figure import Figure, build_gallery, stack_tables
from jaxbasis.report.page import Block, render_table

MAX_PANEL_COUNT = 12
INTRODUCTIONS = {
    "module": "A gene set is enriched in a module if more of its genes are there than of other genes at their level.",
    "comparison": "A gene set is enriched if its genes differ between the conditions (disruption), or follow a basis "
    "in one, by more than other genes do and by more than the noise that they share explains.",
}


def present_pathways(fit: Decomposition, enrichment: Enrichment, kind: str) -> list[Block]:
    """`kind` is a key of INTRODUCTIONS, and starts the names of the figures' files."""
    introduction = f"{INTRODUCTIONS[kind]} {enrichment.note}"
    enriched = enrichment.table[(enrichment.table["fdr"] <= FDR) & (enrichment.table["nes"] > 0)].sort_values("p_value")
    if enriched.empty:
        return [introduction, "No gene set is enriched at a false discovery rate of 5%."]
    rankings = sorted(enriched["ranking"].unique(), key=lambda name: (name != "disruption", len(name), name))
    rankings = rankings[:MAX_PANEL_COUNT]
    sets = enriched["gene_set"].unique()[:MAX_PANEL_COUNT]
    columns = {
        "ranking": enriched["ranking"],
        "condition": enriched["condition"],
        "gene set": enriched["gene_set"],
        "score": enriched["nes"],
        "FDR": enriched["fdr"],
        "leading genes": [", ".join(genes.split()[:8]) for genes in enriched["leading_genes"]],
    }
    return [
        introduction,
        Figure(
            f"{kind}_pathways",
            "The top gene sets. Dark bars have a low false discovery rate (FDR).",
            [describe_pathways(enrichment, name) for name in rankings],
            lambda: pd.concat(pathways_table(enrichment, name) for name in rankings),
            column_count=2,
            row_height=1.9,
        ),
        build_gallery(
            f"{kind}_pathway_curves",
            "The mean curve of each enriched set's genes, with its 90% band.",
            [describe_pathway_curve(fit, enrichment, name) for name in sets],
            partial(stack_tables, partial(pathway_curve_table, fit, enrichment), sets, "gene_set"),
        ),
        render_table(pd.DataFrame(columns), "Enriched at a false discovery rate of 5%."),
    ]
