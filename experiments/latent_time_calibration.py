"""Simulation-based calibration of the paper's model: the rank of each true value among its draws must be uniform.

    python -m experiments.latent_time_calibration

The variant `flipped` is fitted with a kernel whose cross-covariance has the wrong sign, and must fail.
"""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from experiments import harness
from experiments.trials.calibration import RANK_COUNT, VARIANTS, rank_true_values

TRIAL_COUNT, BIN_COUNT = 100, 8


def compute_uniformity_p_value(ranks):
    return stats.chisquare(np.bincount(ranks.astype(int) * BIN_COUNT // RANK_COUNT, minlength=BIN_COUNT)).pvalue


def summarize_uniformity(ranks_by_variant):
    for variant, ranks in ranks_by_variant.items():
        p_values = ranks.apply(compute_uniformity_p_value)
        corrected = f"{min(1, p_values.min() * len(p_values)):.2g}"
        yield {"Variant": variant, "Trials": len(ranks), "Least p, after Bonferroni's correction": corrected}


def draw_rank_ecdfs(ranks_by_variant):
    """Draw each quantity's ECDF of ranks minus the uniform CDF, with a pointwise 99% band under uniformity."""
    figure = Figure((1 + 2.6 * len(ranks_by_variant), 5), layout="constrained")
    axes = figure.subplots(2, len(ranks_by_variant), sharex=True, sharey=True, squeeze=False)
    edges = np.arange(RANK_COUNT + 1)
    uniform = edges / RANK_COUNT
    for column, (variant, ranks) in zip(axes.T, ranks_by_variant.items(), strict=True):
        band = np.array(stats.binom.interval(0.99, len(ranks), uniform)) / len(ranks) - uniform
        is_time = ranks.columns.str.startswith("time")
        for ax, (kind, is_selected) in zip(
            column, {"times": is_time, "hyperparameters": ~is_time}.items(), strict=True
        ):
            ecdf = (ranks.loc[:, is_selected].to_numpy() < edges[:, None, None]).mean(1)
            ax.fill_between(uniform, *band, color="0.88")
            ax.plot(uniform, ecdf - uniform[:, None], color="C0", linewidth=0.7)
            ax.set_title(f"{variant}: {kind}", fontsize=10)
    figure.supxlabel("rank of the truth among the draws, as a fraction", fontsize=10)
    figure.supylabel("share of ranks below, less the uniform's", fontsize=10)
    return figure


if __name__ == "__main__":
    with harness.Experiment("latent_time", harness.build_parser(__doc__).parse_args()) as experiment:
        variants, trial_count = (["se spectral"], 8) if experiment.is_quick else (VARIANTS, TRIAL_COUNT)
        cases = [{"variant": variant, "seed": seed} for variant in variants for seed in range(trial_count)]
        table = experiment.run_sweep("calibration", rank_true_values, cases)
        ranks_by_variant = {
            variant: rows.filter(regex=r"_\d+$") for variant, rows in table.groupby("variant", sort=False)
        }
        experiment.write_summary("calibration", pd.DataFrame(summarize_uniformity(ranks_by_variant)))
        experiment.write_figure("calibration", draw_rank_ecdfs(ranks_by_variant))
