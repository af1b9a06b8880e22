"""Whether the spectral and the dense solver give the paper's model the same posterior.

    python -m experiments.latent_time_solvers

A z score is the difference between the solvers in a time's mean or SD, over its Monte Carlo error. If they agree, its
root mean square over the cells is about 1.
"""

from experiments import harness
from experiments.trials.model_checks import compare_solvers

KERNELS = ("se", "matern52", "matern32")
SIZES = [
    {"cells": 20, "genes": 2, "dense_draws": 250, "spectral_draws": 250},
    {"cells": 100, "genes": 1, "dense_draws": 150, "spectral_draws": 250},
]
TITLES = {
    "kernel": "Kernel",
    "cells": "Cells",
    "genes": "Genes",
    "waves": "Basis functions",
    "rms_z_of_means": "RMS z of the means",
    "rms_z_of_sds": "RMS z of the SDs",
    "largest_z": "Largest z",
}

if __name__ == "__main__":
    with harness.Experiment("latent_time", harness.build_parser(__doc__).parse_args()) as experiment:
        cases = [{"kernel": kernel, **size, "seed": 0} for size in SIZES for kernel in KERNELS]
        table = experiment.run_sweep("solvers", compare_solvers, cases[:1] if experiment.is_quick else cases)
        experiment.write_summary("solvers", table[list(TITLES)].round(2).rename(columns=TITLES))
