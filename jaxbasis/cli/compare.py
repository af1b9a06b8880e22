"""Find the genes, gene pairs and pathways that differ between two conditions of a fit.

Writes disruption.csv, pairs.csv, enrichment.csv and report.html.
"""

import argparse

from jaxbasis.cli._options import add_figures, add_gene_sets, add_out
from jaxbasis.errors import InputError

FILES = ["disruption.csv", "pairs.csv", "enrichment.csv", "report.html"]
USES_JAX = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", metavar="FIT", help="the fit.nc that `jaxbasis decompose` wrote")
    parser.add_argument("--between", nargs=2, required=True, metavar=("A", "B"), help="the two conditions")
    add_out(parser)
    parser.add_argument("--genes", metavar="FILE", help="the genes to seek pairs among, one a line (default: all)")
    add_gene_sets(parser)
    parser.add_argument(
        "--window", nargs=2, type=float, metavar=("FIRST", "LAST"), help="the times to compare (default: all)"
    )
    add_figures(parser)


def run(arguments: argparse.Namespace) -> None:
    import jaxbasis as jb
    from jaxbasis.cli._results import stage_results, write_comparison
    from jaxbasis.io.gene_sets import read_gene_list
    from jaxbasis.report.comparison import build_sections
    from jaxbasis.report.page import write_page

    first, second = arguments.between
    with stage_results(arguments.out, FILES, [arguments.fit, arguments.genes, arguments.gene_sets]) as staging:
        if not isinstance(fit := jb.load(arguments.fit), jb.Decomposition):
            raise InputError(f"{arguments.fit} is not a decomposition; give the fit.nc of `jaxbasis decompose`.")
        genes = read_gene_list(arguments.genes) if arguments.genes else None
        comparison = jb.compare(fit, first, second, window=arguments.window)
        pairs = jb.changed_pairs(fit, comparison, genes)
        enrichment = jb.enrich(fit, arguments.gene_sets, comparison) if arguments.gene_sets else None
        write_comparison(comparison, pairs, enrichment, staging)
        sections = build_sections(fit, comparison, pairs, genes, enrichment)
        write_page(staging / "report.html", f"Comparison: {first} and {second}", sections, arguments.figures)
        start, end = comparison.attrs["time_range"]
        changed_count = comparison["changed"].sum()
        print(f"{changed_count:,} of {len(comparison):,} genes differ, from {fit.time_label} {start:.3g} to {end:.3g}.")
        if enrichment:
            print(enrichment.note)
