"""`jb.write_report`."""

from typing import Any, Literal

import pandas as pd

from jaxbasis.analysis.clusters import cluster
from jaxbasis.analysis.enrichment import enrich
from jaxbasis.analysis.network import changed_pairs
from jaxbasis.basis.result import Decomposition
from jaxbasis.errors import InputError
from jaxbasis.io.gene_sets import GeneSets
from jaxbasis.io.text import FilePath
from jaxbasis.report import comparison as comparison_report
from jaxbasis.report import decomposition
from jaxbasis.report.page import write_page


def write_report(
    result: Any,
    path: FilePath,
    *,
    modules: pd.Series | None = None,
    comparison: pd.DataFrame | None = None,
    gene_sets: GeneSets | None = None,
    figures: Literal["pdf", "svg"] | None = None,
) -> None:
    """Write the HTML page that the commands write, for a decomposition or a latent-time posterior.

    Args:
        modules: What `jb.cluster` returns; by default, its default.
        comparison: What `jb.compare` returns for two conditions. The page is then that of `jaxbasis compare`.
        gene_sets: A GMT file or a dictionary, to add the pathways.
        figures: Also writes each figure in this format, and its table, into the directory `figures` beside the page.
    """
    if figures not in (None, "pdf", "svg"):
        raise InputError(f"figures must be 'pdf', 'svg' or None, not {figures!r}.")
    if not isinstance(result, Decomposition):
        if not hasattr(result, "draws"):
            raise InputError(
                "The first argument must be the result of jb.decompose or jb.infer_time; give a comparison as "
                "comparison=."
            )
        from jaxbasis.report import latent_time

        title, sections = "Latent time", latent_time.build_sections(result)
    elif comparison is None:
        modules = cluster(result) if modules is None else modules
        enrichment = None if gene_sets is None else enrich(result, gene_sets, modules=modules)
        title, tables = "Basis decomposition", decomposition.compute_gene_tables(result, modules)
        sections = decomposition.build_sections(result, tables, enrichment)
    else:
        pairs = changed_pairs(result, comparison)
        enrichment = None if gene_sets is None else enrich(result, gene_sets, comparison)
        title = f"Comparison: {' and '.join(comparison.attrs['conditions'])}"
        sections = comparison_report.build_sections(result, comparison, pairs, enrichment=enrichment)
    write_page(path, title, sections, figures)
