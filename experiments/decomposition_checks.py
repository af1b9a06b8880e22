"""Beyond the paper: whether the defaults find known modules and planted changes, and call none on null data.

    python -m experiments.decomposition_checks

`yeast`, `bcell`, `fission` and `liver` have no download, and are left out unless JAXBASIS_DATA is set.
"""

import os

from experiments import harness
from experiments.trials.known_answers import measure_known_answers

SEEDS = range(1000, 1005)


def summarize_measures(table):
    values = table.groupby(["data", "measure"], sort=False)["value"].agg(Mean="mean", Min="min", Max="max")
    return values.map("{:.4g}".format).rename_axis(["Data", "Measure"]).reset_index()


if __name__ == "__main__":
    with harness.Experiment("decomposition", harness.build_parser(__doc__).parse_args()) as experiment:
        local_datasets = (
            ["yeast", "bcell", "fission", "liver", "level shift"] if os.environ.get("JAXBASIS_DATA") else []
        )
        names, seeds = (
            (["dpgp"], SEEDS[:1]) if experiment.is_quick else (["dpgp", *local_datasets, "planted", "paul15"], SEEDS)
        )
        cases = [{"data": name, "seed": seed} for name in names for seed in seeds]
        experiment.write_summary(
            "checks", summarize_measures(experiment.run_sweep("checks", measure_known_answers, cases))
        )
