"""Why the published RMSE of the full model at D = 5 is above ours: chance in the data sets, or the sampler?

python -m experiments.latent_time_discrepancy
"""

import pandas as pd

from experiments import harness, published
from experiments.simulation_figures import SWITCHES
from experiments.trials.plain_nuts import fit_full_model

STUDY_SEEDS, EXTRA_SEEDS = range(50), range(50, 350)
OUR_SAMPLER, PLAIN_SAMPLER = (
    {"sampler": "ours", "warm_up": None, "draws": 150},
    {"sampler": "plain", "warm_up": 100, "draws": 150},
)
QUICK_OVERRIDES = {"warm_up": 10, "draws": 10}


def summarize_fits(title, fits):
    """Return means over the data sets, with standard errors if `fits` has more than one row."""

    def format_mean(column, format_spec):
        if column not in fits:
            return ""
        return f"{fits[column].mean():{format_spec}}" + f" ± {fits[column].sem():{format_spec}}" * (len(fits) > 1)

    return {
        "Fits": title,
        "RMSE": format_mean("rmse", ".3f"),
        "RMSE above ours, paired": format_mean("excess", ".3f"),
        "Abs. bias": format_mean("abs_bias", ".3f"),
        "SD": format_mean("sd", ".3f"),
        "90% coverage": format_mean("coverage", ".2f"),
        "Mean R-hat": format_mean("mean_r_hat", ".2f"),
        "Steps that reorder cells": format_mean("reordered", ".2f"),
    }


def compare_samplers(our_fits, plain_fits):
    published_fits = published.SE_STUDY[published.SE_STUDY[SWITCHES].all(axis="columns")].query("genes == 5")
    is_shared = our_fits["seed"].isin(STUDY_SEEDS)
    excess = plain_fits["rmse"] - plain_fits["seed"].map(our_fits.set_index("seed")["rmse"])
    parts = {
        "Published": published_fits,
        f"Ours, on {is_shared.sum()} data sets of the study": our_fits[is_shared],
        f"Ours, on {(~is_shared).sum()} more": our_fits[~is_shared],
        f"Plain NUTS, on {len(plain_fits)} of the study": plain_fits.assign(excess=excess),
    }
    return pd.DataFrame(summarize_fits(title, fits) for title, fits in parts.items())


if __name__ == "__main__":
    with harness.Experiment("latent_time", harness.build_parser(__doc__).parse_args()) as experiment:
        seed_count, overrides = (2, QUICK_OVERRIDES) if experiment.is_quick else (None, {})
        shared_seeds, extra_seeds = STUDY_SEEDS[:seed_count], EXTRA_SEEDS[:seed_count]
        our_fits, plain_fits = (
            experiment.run_sweep(
                f"discrepancy_{settings['sampler']}",
                fit_full_model,
                [settings | overrides | {"seed": seed} for seed in seeds],
            )
            for settings, seeds in ((OUR_SAMPLER, [*shared_seeds, *extra_seeds]), (PLAIN_SAMPLER, shared_seeds))
        )
        experiment.write_summary("discrepancy", compare_samplers(our_fits, plain_fits))
