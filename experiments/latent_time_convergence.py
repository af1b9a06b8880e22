"""How often a fit of the paper's full model converges when the sampler is left at its defaults.

python -m experiments.latent_time_convergence
"""

from experiments import harness
from experiments.latent_time_simulation import list_batches, run_batches, summarize_diagnostics
from experiments.simulation_figures import SWITCHES

# By scenario and D. Costly settings get few trials or none; latent_time_simulation has 50 of every setting.
TRIAL_COUNTS = {
    "se": {2: 10, 5: 6, 10: 2},
    "periodic": {2: 10, 5: 6, 10: 2},
    "periodic_trend": {2: 10, 5: 6},
}
QUICK_TRIAL_COUNTS = {"se": {2: 2}}

if __name__ == "__main__":
    with harness.Experiment("latent_time", harness.build_parser(__doc__).parse_args()) as experiment:
        cases = [
            case
            for scenario, counts in (QUICK_TRIAL_COUNTS if experiment.is_quick else TRIAL_COUNTS).items()
            for genes, trial_count in counts.items()
            for case in list_batches(scenario, genes, [True] * len(SWITCHES), trial_count, {})
        ]
        groups = run_batches(experiment, "convergence", cases).groupby(["scenario", "genes"], sort=False)
        draws = groups["draws_made"].agg(lambda counts: f"{counts.median():.0f} ({counts.max()})")
        table = summarize_diagnostics(groups).assign(**{"Median draws a chain (most)": draws.to_numpy()})
        experiment.write_summary("convergence", table)
