"""Beyond the paper: whether the defaults find what is known of activated B cells and of the liver's clock.

    python -m experiments.decomposition_biology

It needs JAXBASIS_DATA.
"""

import os
import sys

import pandas as pd

import jaxbasis as jb
from experiments import harness
from experiments.trials.studies import read_study

BCELL_GENES = {
    "Fos": "Immediate early",
    "Egr1": "Immediate early",
    "Myc": "Early, after activation",
    "Aicda": "Late, for class switching",
}
BCELL_SETS = {
    "HALLMARK_TNFA_SIGNALING_VIA_NFKB": "Early",
    "HALLMARK_MYC_TARGETS_V1": "After Myc",
    "HALLMARK_E2F_TARGETS": "Late, as the cells divide",
}
CLOCK_GENES = {
    "ENSMUSG00000020889": ("Nr1d1", "Peaks in the day, first"),
    "ENSMUSG00000059824": ("Dbp", "Peaks late in the day"),
    "ENSMUSG00000055866": ("Per2", "Peaks early in the night"),
    "ENSMUSG00000055116": ("Arntl", "Peaks at the end of the night"),
}


def describe_trends(fit, gene):
    """Return the gene's peak time, amplitude and q-value in each condition."""
    rows = {name: jb.detect_trends(fit, name).loc[gene] for name in fit.time_ranges.index}
    return "; ".join(
        f"{name}: peak at {row.peak_time:g} h, amplitude {row.amplitude:.1f}, q = {row.q_value:.1g}"
        if row.changed
        else f"{name}: flat, q = {row.q_value:.1g}"
        for name, row in rows.items()
    )


def check_bcell():
    counts, samples = read_study("bcell")
    fit = jb.decompose(counts, samples=samples, condition="condition")
    for gene, expected in BCELL_GENES.items():
        yield "bcell", gene, expected, describe_trends(fit, gene)
    modules = jb.cluster(fit)
    descriptions = jb.describe_modules(fit, modules)["description"].rename("module_{}".format)
    table = jb.enrich(fit, jb.datasets.path("gene_sets/h.all.v7.0.symbols.gmt"), modules=modules).table
    for name, expected in BCELL_SETS.items():
        top_row = table[table["gene_set"] == name].nsmallest(1, "p_value").iloc[0]
        found = f'Most enriched in the module "{descriptions[top_row.ranking]}", FDR {top_row.fdr:.1g}'
        yield "bcell", name.removeprefix("HALLMARK_"), expected, found


def check_liver():
    counts, samples = read_study("liver")
    counts.index = counts.index.str.partition(".").get_level_values(0)  # without the ids' versions
    fit = jb.decompose(counts, samples=samples, condition="condition", period=24)
    for gene, (symbol, expected) in CLOCK_GENES.items():
        yield "liver", symbol, expected, describe_trends(fit, gene)


if __name__ == "__main__":
    if not os.environ.get("JAXBASIS_DATA"):
        sys.exit(print("Skipped: JAXBASIS_DATA is not set."))
    with harness.Experiment("decomposition", harness.build_parser(__doc__).parse_args()) as experiment:
        table = pd.DataFrame([*check_bcell(), *check_liver()], columns=["Data", "Gene or set", "Expected", "Found"])
        experiment.write_table("biology", table)
        experiment.write_summary("biology", table)
