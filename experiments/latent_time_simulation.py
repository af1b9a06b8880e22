"""DGP-LVM's simulation study: how well each variant of the model recovers the times and the hyperparameters.

    python -m experiments.latent_time_simulation [SCENARIO...]

Each scenario gets its own table, with a row for each fit; `seed` there is the first of the fit's batch. The sampler has
its defaults, so each fit runs until it passes the checks. The SE study is also compared with the published one.
"""

from itertools import product

import numpy as np
import pandas as pd

from experiments import harness, published, simulation_figures
from experiments.simulation_figures import SWITCHES, get_pooling_function
from experiments.trials.scenario import fit_scenario

SCENARIOS = ("se", "periodic", "matern32", "matern52", "periodic_trend")
QUICK_SAMPLER = {"chains": 2, "draws": 100, "max_draws": 100}
BATCH_SIZE = 10  # trials in one call of infer_times; an interrupted sweep loses only the batches in progress
SCENARIOS_WITH_ALL_VARIANTS = ("se", "periodic")
VARIANTS = [switches for switches in product((False, True), repeat=4) if switches[0] or not switches[1]]
MAIN_VARIANTS = [
    switches for switches in VARIANTS if all(switches[2:])
]  # no derivatives, unscaled ones, the full model


def list_batches(scenario, genes, variant, trial_count, sampler):
    """Return the sweep's cases for the seeds from 0 to `trial_count` - 1."""
    setting = {"scenario": scenario, "genes": genes, **dict(zip(SWITCHES, variant, strict=True)), **sampler}
    return [
        setting | {"seed": seed, "trial_count": min(BATCH_SIZE, trial_count - seed)}
        for seed in range(0, trial_count, BATCH_SIZE)
    ]


def run_batches(experiment, name, cases):
    """Return a row for each fit, with its own seed and an equal share of its batch's CPU time."""
    fits = experiment.run_sweep(name, fit_scenario, cases)
    batches = fits.groupby(["scenario", "genes", *SWITCHES, "seed"])
    shares = fits["cpu_seconds"] / batches["cpu_seconds"].transform("size")
    return fits.assign(seed=fits["seed"] + batches.cumcount(), cpu_seconds=shares)


def list_cases(scenario, options):
    """Batches of one shape follow each other, so that a worker compiles once for them."""
    variants = (
        VARIANTS
        if options.all_variants or (scenario in SCENARIOS_WITH_ALL_VARIANTS and not options.quick)
        else MAIN_VARIANTS
    )
    sizes = options.genes or ([2] if options.quick else [2, 5, 10])
    trial_count, sampler = options.trials or (3 if options.quick else 50), QUICK_SAMPLER if options.quick else {}
    return [
        case
        for genes, variant in product(sizes, variants)
        for case in list_batches(scenario, genes, variant, trial_count, sampler)
    ]


def name_variants(table):
    """Return a label for each row, such as `derivatives, scaled, correlated`."""
    suffixes = [np.where(table[switch], f", {switch}", "") for switch in SWITCHES[1:]]
    return [
        "".join(parts) for parts in zip(np.where(table["derivative"], "derivatives", "values"), *suffixes, strict=True)
    ]


def summarize_recovery(fits):
    """Return a row for each variant, whose entries list one value for each number of outputs."""
    prior = fits.assign(variant="the prior", rmse=fits["prior_rmse"], rmse_of_mean=fits["prior_rmse_of_mean"])
    groups = pd.concat([prior.assign(coverage=np.nan), fits]).groupby(["variant", "genes"], sort=False)
    sizes = ", ".join(map(str, fits["genes"].unique()))
    measures = {"rmse": "RMSE over draws", "rmse_of_mean": "RMSE of the mean", "coverage": "90% coverage"}
    columns = {
        f"{title}, D = {sizes}": groups[measure].agg(get_pooling_function(measure)).dropna().map("{:.3f}".format)
        for measure, title in measures.items()
    }
    by_size = {title: cells.unstack(fill_value="not run")[fits["genes"].unique()] for title, cells in columns.items()}
    table = pd.DataFrame({title: cells.agg(", ".join, axis="columns") for title, cells in by_size.items()})
    return table.loc[["the prior", *fits["variant"].unique()]].fillna("").rename_axis("Variant").reset_index()


def summarize_diagnostics(groups):
    """Return the mean and the worst R-hat and ESS of the latent times, over all cells and fits."""

    def format_mean_and_worst(mean, worst, template):
        return mean.map(template.format) + " (" + worst.map(template.format) + ")"

    columns = {
        "Fits": groups.size(),
        "Converged": groups["converged"].sum(),
        "Mean R-hat (largest)": format_mean_and_worst(
            groups["mean_r_hat"].mean(), groups["largest_r_hat"].max(), "{:.3f}"
        ),
        "Mean ESS (least)": format_mean_and_worst(groups["mean_ess"].mean(), groups["least_ess"].min(), "{:.0f}"),
        "Fits with a divergence": groups["divergences"].agg(np.count_nonzero),
        "CPU-seconds a fit": groups["cpu_seconds"].mean().map("{:.2f}".format),
        "CPU-minutes in all": (groups["cpu_seconds"].sum() / 60).map("{:.1f}".format),
    }
    return pd.DataFrame(columns).reset_index().rename(columns={"scenario": "Scenario", "genes": "D"})


def compute_z_score(ours, reference):
    """The published trials are other draws of the same simulation, so their variance is taken to equal ours."""
    return (ours.mean() - reference) / (ours.std() * np.sqrt(1 / len(ours) + 1 / published.SE_TRIALS))


def compare_with_published(fits, reference):
    """The rows of one D share their data sets, in each study, so their z scores are correlated."""
    rows = []
    for (genes, variant), ours in fits.groupby(["genes", "variant"], sort=False):
        for _, row in reference[(reference["genes"] == genes) & (reference["variant"] == variant)].iterrows():
            measures = {
                f"{title}: theirs, ours (z)": f"{row[name]:.3f}, {ours[name].mean():.3f} "
                f"({compute_z_score(ours[name], row[name]):+.1f})"
                for name, title in {"rmse": "RMSE", "abs_bias": "Abs. bias", "sd": "SD"}.items()
            }
            r_hats = f"{row['mean_r_hat']:.3f}, {ours['mean_r_hat'].mean():.3f}"
            rows.append({"D": genes, "Variant": variant, **measures, "Mean R-hat: theirs, ours": r_hats})
    return pd.DataFrame(rows)


def summarize_switch_effects(fits, reference):
    """Return each switch's effect on the RMSE, paired by data set to cancel most of the sampling variance."""

    def compute_effect(table, switch, *trial_keys):
        keys = ["genes", *trial_keys, *(name for name in SWITCHES if name != switch)]
        on, off = (table[table[switch] == side].set_index(keys)["rmse"] for side in (True, False))
        return (on - off).dropna().groupby(["genes", *trial_keys]).mean()

    rows = []
    for switch in SWITCHES:
        published_effect = compute_effect(reference, switch)
        for genes, ours in compute_effect(fits[fits["genes"].isin(reference["genes"])], switch, "seed").groupby(
            "genes"
        ):
            reference_mean = published_effect[genes]
            cells = {
                "Theirs": f"{reference_mean:+.4f}",
                "Ours ± standard error": f"{ours.mean():+.4f} ± {ours.sem():.4f}",
            }
            rows.append({"Switch": switch, "D": genes, **cells, "z": f"{compute_z_score(ours, reference_mean):+.1f}"})
    return pd.DataFrame(rows)


if __name__ == "__main__":
    parser = harness.build_parser(__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"any of {', '.join(SCENARIOS)}; all if none")
    parser.add_argument("--all-variants", action="store_true", help="all 12 in every scenario, not only the main three")
    parser.add_argument("--genes", type=int, nargs="+", help="the numbers of outputs; 2, 5 and 10 by default")
    parser.add_argument("--trials", type=int, help="50 by default")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"there is no scenario {unknown.pop()}; choose from {', '.join(SCENARIOS)}")
    if options.trials is not None and options.trials < 1:
        parser.error("--trials must be at least 1")

    with harness.Experiment("latent_time", options) as experiment:
        for scenario in options.scenarios or (SCENARIOS[:1] if options.quick else SCENARIOS):
            fits = run_batches(experiment, scenario, list_cases(scenario, options)).assign(variant=name_variants)
            experiment.write_summary(f"{scenario}_recovery", summarize_recovery(fits))
            experiment.write_summary(f"{scenario}_sampling", summarize_diagnostics(fits.groupby("genes")))
            reference = published.SE_STUDY.assign(variant=name_variants) if scenario == "se" else None
            if reference is not None:
                experiment.write_summary("se_published", compare_with_published(fits, reference))
                experiment.write_summary("se_switches", summarize_switch_effects(fits, reference))
            experiment.write_figure(f"{scenario}_times", simulation_figures.draw_time_recovery(fits, reference))
            experiment.write_figure(
                f"{scenario}_hyperparameters", simulation_figures.draw_hyperparameter_recovery(fits)
            )
            experiment.write_figure(f"{scenario}_sampling", simulation_figures.draw_diagnostics(fits))
