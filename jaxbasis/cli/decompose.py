"""Find the genes that change over time, fit basis curves to them, and group them into modules.

Writes trends.csv, weights.csv, bases.csv, clusters.csv, modules.csv, excluded.csv, fit.nc and report.html.
"""

import argparse
from pathlib import Path

from jaxbasis.cli._options import add_figures, add_gene_sets, add_out, add_seed, add_time_order, at_least, import_model
from jaxbasis.errors import InputError

PASSED_ON = (
    "samples time condition lineages layer time_order gene_names subject covariates period control_genes size_factors"
)
FILES = [
    "trends.csv",
    "modules.csv",
    "weights.csv",
    "bases.csv",
    "clusters.csv",
    "excluded.csv",
    "fit.nc",
    "report.html",
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs = "a table (CSV, TSV, gzip or xlsx) or .h5ad; several tables are replicates, and NAME=FILE is a condition"
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help=inputs)
    add_out(parser)
    parser.add_argument("--samples", metavar="FILE", help="a table with a row for each sample, joined by name")
    parser.add_argument("--time", metavar="KEY", help="the column or key that holds the time, or a posterior.nc")
    add_time_order(parser)
    parser.add_argument(
        "--condition", metavar="KEY,...", help="the column of each sample's condition, or of each factor"
    )
    parser.add_argument("--lineages", metavar="KEY", help="the key of obs or obsm that holds cells' lineage weights")
    parser.add_argument("--layer", metavar="KEY", help="the layer of AnnData to read (default: X)")
    parser.add_argument(
        "--gene-names", metavar="FILE_OR_KEY", help="a table of ids and symbols, or a column of symbols"
    )
    subjects = parser.add_mutually_exclusive_group()
    subjects.add_argument(
        "--subject", metavar="KEY", help="the column that names the donor or animal (default: by its name)"
    )
    subjects.add_argument(
        "--no-subject", dest="subject", action="store_false", default=None, help="speak of these samples only"
    )
    parser.add_argument(
        "--covariates", metavar="KEY,...", nargs="*", help="columns whose effects are removed (default: batch)"
    )
    parser.add_argument(
        "--period", type=float, metavar="P", help="makes the curves periodic, as with 24 for a daily rhythm"
    )
    depth = parser.add_mutually_exclusive_group()
    depth.add_argument(
        "--control-genes", metavar="FILE_OR_KEY", help="constant genes, such as spike-ins, that set the depth"
    )
    depth.add_argument("--size-factors", metavar="KEY", help="the column that holds each sample's depth")
    parser.add_argument("--bases", type=at_least(1), metavar="K", help="how many bases (default: by held-out error)")
    parser.add_argument("--clusters", type=at_least(1), metavar="N", help="how many modules (default: from the data)")
    transforms = ["auto", "counts", "scale", "none"]
    parser.add_argument(
        "--transform", choices=transforms, default="auto", help="how values are prepared (default: auto)"
    )
    parser.add_argument("--model", metavar="MODULE:FUNCTION", help="a fork of jaxbasis.basis_model")
    add_gene_sets(parser)
    add_figures(parser)
    add_seed(parser)


def run(arguments: argparse.Namespace) -> None:
    import jaxbasis as jb
    from jaxbasis.cli._results import stage_results, write_decomposition
    from jaxbasis.io.gene_sets import read_gene_sets
    from jaxbasis.report import decomposition
    from jaxbasis.report.page import write_page
    from jaxbasis.storage import write_csv

    names, files = zip(*map(_split_name, arguments.inputs), strict=True)
    keys = {key: getattr(arguments, key) for key in PASSED_ON.split()}
    keys["covariates"] = arguments.covariates and ",".join(arguments.covariates)
    model = import_model(arguments.model) if arguments.model else None
    with stage_results(arguments.out, FILES, [*files, *keys.values(), arguments.gene_sets]) as out:
        gene_sets = arguments.gene_sets and read_gene_sets(arguments.gene_sets)
        fit = jb.decompose(
            _group_files(names, files), arguments.bases, arguments.transform, arguments.seed, model=model, **keys
        )
        tables = decomposition.compute_gene_tables(fit, jb.cluster(fit, arguments.clusters))
        write_decomposition(fit, tables, out)
        enrichment = jb.enrich(fit, gene_sets, modules=tables.clusters) if gene_sets else None
        if enrichment:
            write_csv(enrichment.table, out / "module_enrichment.csv")
        title = f"Basis decomposition: {', '.join(Path(file).name for file in files)}"
        write_page(out / "report.html", title, decomposition.build_sections(fit, tables, enrichment), arguments.figures)
        counts = f"Genes that change: {tables.trends['changed'].sum():,}. Modules: {len(tables.modules)}."
        print(fit, f"{counts} Listed in excluded.csv: {len(fit.excluded):,}.", sep="\n  ")


def _split_name(text: str) -> tuple[str, str]:
    """`NAME=FILE` as a pair. A file with `=` in its own name has no NAME."""
    name, _, file = text.partition("=")
    return (name, file) if file and not Path(text).exists() else ("", text)


def _group_files(names: tuple[str, ...], files: tuple[str, ...]) -> list[str] | dict[str, list[str]]:
    if not any(names):
        return list(files)
    if not all(names):
        raise InputError(f"{files[names.index('')]} has no condition; write every input as NAME=FILE, or none.")
    return {name: [file for its, file in zip(names, files, strict=True) if its == name] for name in names}
