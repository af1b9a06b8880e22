"""What the robust model costs in accuracy where the paper's model is true: the SE scenario, with 200 cells.

python -m experiments.latent_time_models
"""

import pandas as pd

from experiments import harness
from experiments.trials.model_checks import fit_model

SETTINGS, SEEDS = {"method": "nuts", "cells": 200, "genes": 5}, range(3)
QUICK_SETTINGS = {"method": "approximate", "cells": 50, "genes": 2}


def summarize_models(table):
    groups = table.groupby("model")
    columns = {
        "RMSE of the mean, by seed": groups["rmse"].agg(lambda values: ", ".join(map("{:.3f}".format, values))),
        "90% coverage": groups["coverage"].mean().map("{:.0%}".format),
        "Fits converged": groups["converged"].sum(),
    }
    return pd.DataFrame(columns).rename_axis("Model").reset_index()


if __name__ == "__main__":
    with harness.Experiment("latent_time", harness.build_parser(__doc__).parse_args()) as experiment:
        settings, seeds = (QUICK_SETTINGS, SEEDS[:1]) if experiment.is_quick else (SETTINGS, SEEDS)
        cases = [{"model": model, **settings, "seed": seed} for model in ("paper", "robust") for seed in seeds]
        experiment.write_summary("models", summarize_models(experiment.run_sweep("models", fit_model, cases)))
