"""Effective draws of the latent times per CPU-second: jaxbasis against the paper's model in CmdStan.

    python -m benchmarks.latent_time_stan stan       # needs CmdStan, with CMDSTAN naming its folder; about 10 minutes
    python -m benchmarks.latent_time_stan jaxbasis   # a fresh process, so imports and compilation are counted

Each side replaces its own rows of results/benchmarks/cpu/latent_time_stan.csv. Stan's compilation is not counted.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import save_rows
from experiments.provenance import ROOT

VALUES, VELOCITY, CELLS = (
    pd.read_csv(ROOT / "tests" / "dgplvm" / "se_d5" / f"{name}.csv", index_col=0)
    for name in ("values", "velocity", "cells")
)
TIME_SD = 0.3


def run_stan(seed):
    """One chain with the paper's settings: 1,000 warm-up and 1,000 kept draws, adapt_delta 0.95."""
    data = {"N": len(VALUES), "D": VALUES.shape[1], "y": VALUES.values.tolist(), "y_prime": VELOCITY.values.tolist()}
    data |= {"rough_time": CELLS["rough_time"].tolist(), "time_sd": TIME_SD}
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "paper"
        shutil.copy(Path(__file__).with_name("latent_time_paper.stan"), program.with_suffix(".stan"))
        program.with_suffix(".json").write_text(json.dumps(data))
        # From Stan's default start, within ±2 of 0, a chain can end with some times far from their posterior.
        program.with_name("start.json").write_text(json.dumps({"x": data["rough_time"]}))
        subprocess.run(["make", "STANCFLAGS=--O1", program], cwd=os.environ["CMDSTAN"], check=True)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        arguments = (
            f"sample adapt delta=0.95 data file=paper.json init=start.json random seed={seed} output file=draws.csv"
        )
        subprocess.run([program, *arguments.split()], cwd=folder, check=True)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        draws = pd.read_csv(Path(folder) / "draws.csv", comment="#")
    return draws.filter(regex=r"^x\.").values[None], seconds, draws["divergent__"].sum(), draws["n_leapfrog__"].mean()


def run_jaxbasis(seed):
    """The default fit, counting all the CPU time of this process."""
    import jaxbasis as jb

    priors = jb.simulation_priors()
    posterior = jb.infer_time(
        VALUES, VELOCITY, time=CELLS["rough_time"], time_sd=TIME_SD, model="paper", priors=priors, seed=seed
    )
    stats = posterior.sample_stats
    return posterior.draws["time"].values, time.process_time(), int(stats.diverging.sum()), float(stats.n_steps.mean())


def score(times, seconds, divergences, steps):
    """Judge both programs' draws, shaped (chain, draw, cell), with ArviZ."""
    import arviz as az
    import xarray as xr

    draws = xr.Dataset({"time": (("chain", "draw", "cell"), times)})
    ess = az.ess(draws)["time"].values
    return {
        "cpu_seconds": seconds,
        "median_ess": np.median(ess),
        "least_ess": ess.min(),
        "ess_per_cpu_second": np.median(ess) / seconds,
        "largest_r_hat": float(az.rhat(draws)["time"].max()) if len(times) > 1 else np.nan,
        "divergences": divergences,
        "steps_per_draw": steps,
        "largest_error_of_mean": np.abs(times.mean((0, 1)) - CELLS["mean"]).max(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", choices=["stan", "jaxbasis"])
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    run = run_stan if options.program == "stan" else run_jaxbasis
    row = {"program": options.program, "seed": options.seed, **score(*run(options.seed))}
    save_rows("latent_time_stan", [row], key=("program", "seed"), seeds=[options.seed])
