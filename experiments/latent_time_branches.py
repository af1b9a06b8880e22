"""Branches, time from a root beside Palantir and DPT, projection, and false trends along inferred times.

    python -m experiments.latent_time_branches

It needs JAXBASIS_DATA. The peers run if PALANTIR_PYTHON names a Python that has the package palantir.
"""

import os
import sys
from itertools import product

import pandas as pd

from experiments import harness
from experiments.trials import branching

SEEDS = range(3)
FATE_DATA = ["guo", "guo, from a root", "paul15", "paul15, from a root", "kouno", "cell_cycle", "simulate_cells"]
ROOT_METHODS = ["jaxbasis", "projected", *(["Palantir", "DPT"] if os.environ.get("PALANTIR_PYTHON") else [])]


def join_values(column):
    return ", ".join(f"{value:.3g}" for value in column.dropna())


def summarize_fates(table):
    rows = table.groupby("data", sort=False)[["branches", "ari"]].agg(join_values)
    return rows.reset_index().set_axis(["Data", "Branches, by seed", "ARI, by seed"], axis="columns")


def summarize_trees(table):
    fits = table.drop_duplicates(["tip_count", "seed"]).reindex(
        columns=[*table.columns.union(["split_error", "split_coverage"])]
    )
    columns = {
        "coverage": "Coverage",
        "ratio": "Ratio",
        "split_error": "Split is late by",
        "split_coverage": "Splits within their interval",
    }
    rows = fits.groupby("tip_count")[list(columns)].mean().round(3).rename(columns=columns).astype(object).fillna("")
    rows.insert(0, "Branches, by seed", fits.groupby("tip_count")["branches"].agg(join_values))
    return rows.rename_axis("Tips").reset_index()


def summarize_calibration(table):
    sums = table[table["tip_count"] > 1].groupby("decile")[["predicted", "observed", "pair_count"]].sum()
    rows = {"Mean probability": sums["predicted"], "Share that is right": sums["observed"]}
    return pd.DataFrame(rows).div(sums["pair_count"], axis="index").round(2).T.rename_axis("Decile").reset_index()


def summarize_roots(table):
    means = table.pivot_table("spearman", "data", "method", sort=False).rename(columns={"projected": "Fitted half"})
    means["Projected half"] = table.groupby("data")["projected"].mean()
    return means.round(3).rename_axis("Data").reset_index()


def summarize_trends(table):
    sums = table.groupby(["tip_count", "start"]).sum(numeric_only=True)
    rows = {
        label: sums[f"{name}_false"].astype(str) + " of " + sums[f"{name}_calls"].astype(str)
        for name, label in {"posterior": "time=posterior", "means": "The posterior means, as one path"}.items()
    }
    return pd.DataFrame(rows).rename_axis(["Tips", "From"]).reset_index()


def summarize_nuts(table):
    rows = table.groupby("data", sort=False).agg(
        {
            "converged": lambda flags: f"{flags.sum()} of {len(flags)}",
            "draws": lambda counts: ", ".join(map(str, counts)),
        }
    )
    return rows.reset_index().set_axis(["Data", "Converged", "Draws of each chain"], axis="columns")


STUDIES = {
    "fates": (branching.recover_fates, {"data": FATE_DATA, "seed": SEEDS}, summarize_fates),
    "trees": (branching.calibrate_tree, {"tip_count": (2, 1, 3, 4), "seed": range(10, 18)}, summarize_trees),
    "roots": (
        branching.order_from_root,
        {"data": ("guo", "kouno", "shock", "erythroid"), "method": ROOT_METHODS, "seed": SEEDS},
        summarize_roots,
    ),
    "false_trends": (
        branching.count_false_trends,
        {"tip_count": (1, 2), "start": ("time", "root"), "seed": range(10, 16)},
        summarize_trends,
    ),
    "branches_nuts": (
        branching.sample_by_nuts,
        {"data": ("dentate_gyrus", "simulate_cells 500"), "seed": SEEDS},
        summarize_nuts,
    ),
}

if __name__ == "__main__":
    if not os.environ.get("JAXBASIS_DATA"):
        sys.exit(print("Skipped: JAXBASIS_DATA is not set."))
    options = harness.build_parser(__doc__).parse_args()
    with harness.Experiment("latent_time", options) as experiment:
        for name in options.only or (["fates"] if experiment.is_quick else STUDIES):
            function, grid, summarize = STUDIES[name]
            cases = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
            table = experiment.run_sweep(name, function, cases[: 1 if experiment.is_quick else None])
            experiment.write_summary(name, summarize(table))
            if name == "trees":
                experiment.write_summary("fate_calibration", summarize_calibration(table))
