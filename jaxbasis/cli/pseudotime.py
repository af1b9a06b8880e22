"""Infer each cell's time and branch from its expression and RNA velocity.

Writes pseudotime.csv, branches.csv, genes.csv, excluded.csv, posterior.nc and report.html.
"""

import argparse
from pathlib import Path

from jaxbasis.cli._options import add_figures, add_out, add_seed, add_time_order, at_least, import_model

FILES = ["pseudotime.csv", "branches.csv", "genes.csv", "excluded.csv", "posterior.nc", "report.html"]
PASSED_ON = "velocity time time_order time_sd samples layer transform max_genes bounds period seed"
PASSED_ON += " genes kernel method max_draws root branches"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", metavar="INPUT", help="expression by cell: a table (CSV, TSV, gzip or xlsx) or .h5ad")
    add_out(parser)
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--time", metavar="KEY", help="the column that holds each cell's rough time")
    start.add_argument(
        "--root", metavar="CELL", help="where time starts: a cell, a label, or COLUMN=LABEL (default: by velocity)"
    )
    add("--branches", type=_number_or_auto, default="auto", metavar="N", help="the number of tips (default: auto)")
    add_time_order(parser)
    add("--time-sd", type=_number_or_key, metavar="S", help="about its error's SD, or a column; stages need none")
    add("--samples", metavar="FILE", help="a table with a row for each cell, joined by name")
    velocity = parser.add_mutually_exclusive_group()
    velocity.add_argument("--velocity", metavar="FILE_OR_LAYER", help="default: AnnData's velocity layer, if any")
    velocity.add_argument("--no-velocity", dest="velocity", action="store_false", default=None, help="leave it out")
    add("--layer", metavar="KEY", help="the layer of AnnData that holds expression (default: Ms with velocity, or X)")
    add("--model", default="robust", help="robust (the default), paper, or a fork as module:function")
    add("--kernel", choices=["se", "matern32", "matern52"], default="se", help="default: se")
    add("--transform", choices=["auto", "log", "none"], default="auto", help="auto logs counts and unlogged values")
    add("--genes", metavar="A,B,...", help="the genes to fit")
    add("--max-genes", type=at_least(1), metavar="N", help="how many of the genes that change most with time to keep")
    ends = parser.add_mutually_exclusive_group()
    ends.add_argument("--bounds", type=float, nargs=2, metavar=("FIRST", "LAST"), help="the limits of the true times")
    ends.add_argument("--period", type=float, metavar="P", help="time is a circle from 0 to P, as in the cell cycle")
    add("--method", choices=["auto", "nuts", "approximate"], default="auto", help="auto: NUTS for the paper's model")
    add("--max-draws", type=at_least(10), metavar="N", help="where each chain gives up, if it has not converged")
    add_figures(parser)
    add_seed(parser)


def run(arguments: argparse.Namespace) -> None:
    import jaxbasis as jb
    from jaxbasis.cli._results import stage_results
    from jaxbasis.report import latent_time
    from jaxbasis.report.page import write_page
    from jaxbasis.storage import write_csv

    model = import_model(arguments.model) if ":" in arguments.model else arguments.model
    with stage_results(arguments.out, FILES, [arguments.input, arguments.samples, arguments.velocity or None]) as out:
        posterior = jb.infer_time(
            arguments.input, model=model, **{name: getattr(arguments, name) for name in PASSED_ON.split()}
        )
        is_tree = len(posterior.branches) > 1
        cells = posterior.summary.join(posterior.branch_probabilities) if is_tree else posterior.summary
        write_csv(cells.reset_index(), out / "pseudotime.csv")
        write_csv(posterior.branches.reset_index(), out / "branches.csv")
        write_csv(posterior.genes.reset_index(), out / "genes.csv")
        write_csv(posterior.excluded, out / "excluded.csv")
        posterior.save(out / "posterior.nc")
        write_page(
            out / "report.html",
            f"Latent time: {Path(arguments.input).name}",
            latent_time.build_sections(posterior),
            arguments.figures,
        )
        print(posterior, f"Genes or cells left out: {len(posterior.excluded):,}.", sep="\n  ")


def _number_or_auto(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _number_or_key(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
