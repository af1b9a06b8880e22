"""Run latent time, decomposition and comparison on simulated cells, and write one report.

Also writes the cells, as cells.h5ad, and the tables of the other commands.
"""

import argparse

from jaxbasis.cli._options import add_out, add_seed

CELL_COUNT, GENE_COUNT, TIMING_GENE_COUNT = 800, 120, 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_out(parser)
    add_seed(parser)


def run(arguments: argparse.Namespace) -> None:
    import pandas as pd

    import jaxbasis as jb
    from jaxbasis.basis.simulate_cells import CONDITIONS, ROUGH_TIME_SD
    from jaxbasis.cli import _results
    from jaxbasis.report.decomposition import compute_gene_tables
    from jaxbasis.report.demo import build_sections
    from jaxbasis.report.page import write_page
    from jaxbasis.storage import write_csv

    seed = arguments.seed
    with _results.stage_results(
        arguments.out,
        [
            "report.html",
            "fit.nc",
        ],
    ) as out:
        simulated = jb.simulate_cells(CELL_COUNT, GENE_COUNT, seed)
        cells = simulated.to_anndata()
        cells.write_h5ad(out / "cells.h5ad")

        print(f"1/3 Inferring the times of {CELL_COUNT} simulated cells")
        posterior = jb.infer_time(
            cells,
            time="rough_time",
            time_sd=ROUGH_TIME_SD,
            method="approximate",
            max_genes=TIMING_GENE_COUNT,
            seed=seed,
        )
        write_csv(posterior.summary.rename_axis("cell").reset_index(), out / "pseudotime.csv")
        posterior.save(out / "posterior.nc")

        print(f"2/3 Decomposing {GENE_COUNT} genes along those times")
        fit = jb.decompose(cells, time=posterior, condition="condition", seed=seed)
        tables = compute_gene_tables(fit, jb.cluster(fit))
        _results.write_decomposition(fit, tables, out)
        write_csv(pd.concat([posterior.excluded, fit.excluded]), out / "excluded.csv")

        print("3/3 Comparing the two conditions")
        comparison = jb.compare(fit, *CONDITIONS)
        pairs = jb.changed_pairs(fit, comparison)
        planted = {f"{kind} genes": genes.index for kind, genes in simulated.kinds.groupby(simulated.kinds)}
        enrichment = jb.enrich(fit, planted, comparison)
        _results.write_comparison(comparison, pairs, enrichment, out)

        sections = build_sections(simulated, posterior, fit, tables, comparison, pairs, enrichment)
        write_page(out / "report.html", "Demo: from simulated cells to disrupted genes", sections)
