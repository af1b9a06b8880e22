"""The three inference modes of the basis-decomposition paper's section 3, on the data of its Table 1.

python -m experiments.decomposition_inference
"""

from itertools import product

import pandas as pd

from experiments import harness
from experiments.decomposition_tables import REGIMES, format_mean_and_sd, format_median
from experiments.trials.inference_modes import fit_inference_mode

MODES = [("gaussian", "lognormal"), ("point", "lognormal"), ("point", "point")]  # of the networks and the weights
TIME_COUNT, SEEDS = 25, range(5)


def summarize_modes(table):
    groups = table.groupby(["regime", "network_posterior", "weight_posterior"], sort=False)
    columns = {
        "ARI": groups["ari"].agg(format_mean_and_sd),
        "ARI, told k = 5": groups["ari_told_five"].agg(format_mean_and_sd),
        "Reconstruction RMSE": groups["rmse"].mean().map("{:.3f}".format),
        "Fits converged": groups["converged"].sum(),
        "CPU-seconds": groups["fit_seconds"].agg(format_median),
    }
    return pd.DataFrame(columns).rename_axis(["Regime", "Networks", "Weights"]).reset_index()


if __name__ == "__main__":
    with harness.Experiment("decomposition", harness.build_parser(__doc__).parse_args()) as experiment:
        regimes, seeds = (REGIMES[:1], SEEDS[:1]) if experiment.is_quick else (REGIMES, SEEDS)
        cases = [
            {
                "network_posterior": networks,
                "weight_posterior": weights,
                "regime": regime,
                "n_times": TIME_COUNT,
                "seed": seed,
            }
            for regime, (networks, weights), seed in product(regimes, MODES, seeds)
        ]
        table = experiment.run_sweep("inference_modes", fit_inference_mode, cases)
        experiment.write_summary("inference_modes", summarize_modes(table))
