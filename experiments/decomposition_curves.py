"""Beyond the paper: false calls, power, coverage and held-out error of the genes' curves, beside other programs.

    python -m experiments.decomposition_curves

edgeR and limma are run if R has them, and tradeSeq's Python port if TRADESEQ_PYTHON names a Python that has it. The
real data needs JAXBASIS_DATA.
"""

import os

import pandas as pd

from experiments import harness, peers
from experiments.trials.designs import BULK_DESIGNS
from experiments.trials.error_rates import count_calls, measure_coverage
from experiments.trials.held_out import measure_held_out_error

SEEDS = range(2000, 2010)
TRADESEQ_COHORT_COUNT = 2  # each takes minutes


def list_cases(is_quick):
    bioconductor, tradeseq = peers.list_installed("edgeR", "limma"), peers.list_installed("tradeSeq")
    methods = {f"bulk: {design}": bioconductor for design in BULK_DESIGNS}
    methods |= {"cohort: 3": bioconductor[1:] + tradeseq, "cohort: 4": bioconductor[1:], "cohort: 8": bioconductor[1:]}
    methods["cohort: 4, no change, donors unnamed"] = []
    if os.environ.get("JAXBASIS_DATA"):
        methods |= {f"null: {name}": bioconductor for name in ("fission", "liver", "shock")}
        methods |= {
            "null: fucci_ipsc": bioconductor[1:] + tradeseq,
            "null: paul15 thinned": [],
            "null: paul15 trend": [],
        }
    cases = [
        {"design": design, "method": method, "seed": seed}
        for design, peer_methods in methods.items()
        for method in ["jaxbasis", *peer_methods]
        for seed in SEEDS[: TRADESEQ_COHORT_COUNT if (method, design) == ("tradeSeq", "cohort: 3") else None]
    ]
    return cases[:2] if is_quick else cases


def sweep_calls(experiment):
    """Yield jaxbasis's table, then the other programs', so that --only can refit one without the other."""
    for name, is_peer in {"curve_calls": False, "curve_peer_calls": True}.items():
        if cases := [case for case in list_cases(experiment.is_quick) if (case["method"] != "jaxbasis") == is_peer]:
            yield experiment.run_sweep(name, count_calls, cases)


def summarize_calls(table):
    def describe_method(rows):
        true_count, false_count, seconds = rows["true_calls"].sum(), rows["false_calls"].sum(), rows["seconds"].median()
        if rows["changed_genes"].any():
            power = true_count / rows["changed_genes"].sum()
            return f"{power:.2f}, {false_count / max(true_count + false_count, 1):.1%}, {seconds:.1f} s"
        return f"{rows['false_calls'].median():g}, {rows['false_calls'].max()}, {seconds:.1f} s"

    cells = table.groupby(["design", "method"], sort=False).apply(describe_method).unstack(sort=False)
    return cells.fillna("").rename_axis(index="Design", columns=None).reset_index()


if __name__ == "__main__":
    with harness.Experiment("decomposition", harness.build_parser(__doc__).parse_args()) as experiment:
        calls = pd.concat(sweep_calls(experiment), ignore_index=True)
        for name, rows in calls.groupby(calls["changed_genes"].eq(0).map({False: "curve_power", True: "curve_nulls"})):
            experiment.write_summary(name, summarize_calls(rows))

        designs = ["plain", "repeated", "paired", "irregular", "unequal", "unreplicated"]
        cases = [{"design": design, "seed": seed} for design in designs for seed in SEEDS[:5]]
        coverage = experiment.run_sweep("curve_coverage", measure_coverage, cases[: 1 if experiment.is_quick else None])
        means = coverage.groupby("design", sort=False)[["coverage", "power", "false_share"]].mean().map("{:.1%}".format)
        experiment.write_summary(
            "curve_coverage",
            means.reset_index().set_axis(["Design", "90% bands hold", "Trends found", "False among them"], axis=1),
        )

        if os.environ.get("JAXBASIS_DATA") and not experiment.is_quick:
            cases = [{"study": study, "seed": seed} for study in ("fission", "liver", "shock") for seed in range(3)]
            errors = experiment.run_sweep("curve_held_out", measure_held_out_error, cases)
            means = errors.groupby(["study", "method"], sort=False)[["all_genes", "moving_genes"]].mean()
            cells = pd.Series(map("{:.3f} ({:.3f})".format, means["all_genes"], means["moving_genes"]), means.index)
            experiment.write_summary(
                "curve_held_out", cells.unstack(sort=False).rename_axis(index="Data", columns=None).reset_index()
            )
