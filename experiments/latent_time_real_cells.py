"""The robust model on real cells whose time is known: add noise to that time, and measure how much is removed.

    python -m experiments.latent_time_real_cells

It is compared with a regression, given a wrong time_sd, and fitted without each of its terms. It needs JAXBASIS_DATA.
"""

import os
import sys
from itertools import product

import pandas as pd

from experiments import harness
from experiments.trials.noisy_cells import ABLATIONS, denoise_cells, order_stages

DATASETS, NOISE_SDS, SEEDS = ("cell_cycle", "kouno", "guo", "erythroid"), (0.1, 0.2), range(5)
TIME_SD_VARIANTS = [f"time_sd x {factor}" for factor in (0.5, 0.7, 1.4, 2)]
VELOCITY_VARIANTS = ["velocity absent", "velocity shuffled", "velocity negated"]
SETTINGS = {
    "real_cells": [
        *product(DATASETS, ["default", *TIME_SD_VARIANTS, "regression"], NOISE_SDS, SEEDS),
        *product(["fucci_ipsc"], ["default", *TIME_SD_VARIANTS], NOISE_SDS, SEEDS[:2]),
        *product(DATASETS[:1], VELOCITY_VARIANTS, NOISE_SDS, SEEDS),
    ],
    "real_cells_nuts": [*product(DATASETS[:1], ["nuts"], NOISE_SDS, SEEDS[1:2])],
    "ablation": [
        *product(DATASETS, ["default", *(f"without {term}" for term in ("factors", *ABLATIONS))], NOISE_SDS, SEEDS[:2])
    ],
}


def format_scores(rows):
    coverage = f", {rows['coverage'].mean():.0%}" if rows["coverage"].notna().any() else ""
    return f"{rows['ratio'].mean():.3f}{coverage}"


def summarize_variants(table):
    cells = table.groupby(["data", "noise", "variant"], sort=False).apply(format_scores).unstack(sort=False)
    return cells.fillna("").rename_axis(index=["Data", "Noise SD"], columns=None).reset_index()


if __name__ == "__main__":
    if not os.environ.get("JAXBASIS_DATA"):
        sys.exit(print("Skipped: JAXBASIS_DATA is not set."))
    with harness.Experiment("latent_time", harness.build_parser(__doc__).parse_args()) as experiment:
        for name, settings in (
            {"real_cells": SETTINGS["real_cells"][:1]}.items() if experiment.is_quick else SETTINGS.items()
        ):
            cases = [dict(zip(("data", "variant", "noise", "seed"), setting, strict=True)) for setting in settings]
            table = experiment.run_sweep(name, denoise_cells, cases)
            if name == "real_cells_nuts":
                columns = {
                    "noise": "Noise SD",
                    "seed": "Seed",
                    "ratio": "Ratio",
                    "coverage": "Coverage",
                    "converged": "Converged",
                    "default_shift": "The default's means differ by, in SDs",
                }
                experiment.write_summary(name, table[list(columns)].round(3).rename(columns=columns))
                continue
            is_velocity = table["variant"].isin(VELOCITY_VARIANTS)
            experiment.write_summary(name, summarize_variants(table[~is_velocity]))
            if is_velocity.any():
                experiment.write_summary("velocity", summarize_variants(table[is_velocity]))

        cases = [{"batch_sd": batch_sd, "seed": seed} for batch_sd in (0, 0.25, 0.5) for seed in SEEDS]
        stages = experiment.run_sweep("stages", order_stages, cases[: 1 if experiment.is_quick else None])
        scores = stages.groupby("batch_sd").apply(format_scores)
        experiment.write_summary(
            "stages", pd.DataFrame({"SD of the batch effects": scores.index, "Ratio, coverage": scores.values})
        )
