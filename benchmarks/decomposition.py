"""The decomposition beside the authors' package and scikit-learn's NMF, each run to its own stopping point.

    make bench-decomposition     # builds scdecipher's environment, then runs this with its Python as the argument

The data is the easy simulation, 1,050 genes x 100 times, shifted to be positive as both peers need; K = 10.
"Warm" is the fit alone, in a process that has fitted other data of this shape. "Fresh" is a whole process, imports
included, and for jaxbasis with an empty compilation cache; "cached" is the next such process.
Without an argument, scdecipher's rows stay as they are.
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.decomposition import NMF

import jaxbasis as jb
from benchmarks.harness import save_rows, time_call
from benchmarks.inputs import simulate_positive_trends

GENE_COUNT, BASIS_COUNT = 1050, 10
SEEDS = (0, 1, 2)
REPEAT_COUNT = 5
FRESH_FIT = """
import sys, numpy, pandas, jaxbasis
jaxbasis.decompose(pandas.DataFrame(numpy.load(sys.argv[1])), int(sys.argv[2]), "none")
"""


def time_process(*command, cache_directory):
    cache = {"JAX_COMPILATION_CACHE_DIR": cache_directory, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    options = {"env": os.environ | cache, "capture_output": True, "text": True, "check": True}
    return time_call(lambda: subprocess.run(command, **options).stdout)


def compute_rmse(fitted, table):
    return float(np.sqrt(np.mean((np.reshape(fitted, table.shape) - table.to_numpy()) ** 2)))


def measure_processes(table, peer_python):
    """By program, what whole processes take. They run before this one takes hold of the device."""
    with tempfile.TemporaryDirectory() as directory:
        arguments = [f"{directory}/values.npy", str(BASIS_COUNT)]
        np.save(arguments[0], table.to_numpy())
        run = partial(time_process, cache_directory=f"{directory}/cache")
        rows = {
            "jaxbasis": {name: run(sys.executable, "-c", FRESH_FIT, *arguments)[0] for name in ("fresh_s", "cached_s")}
        }
        if peer_python:
            fresh, output = run(peer_python, Path(__file__).with_name("decomposition_peer.py"), *arguments)
            rows["scdecipher"] = {"fresh_s": fresh} | json.loads(output.splitlines()[-1])
    return rows


def add_warm_rows(rows, table):
    warm, fit = time_call(lambda: jb.decompose(table, BASIS_COUNT, "none"), REPEAT_COUNT)
    ours = {
        "warm_s": warm,
        "steps": fit.n_steps,
        "rmse": compute_rmse(fit.reconstruct(table.columns).to_numpy(), table),
    }
    nmf = NMF(BASIS_COUNT, max_iter=10_000, random_state=0)
    warm, weights = time_call(lambda: nmf.fit_transform(table.to_numpy()), REPEAT_COUNT)
    theirs = {"warm_s": warm, "steps": nmf.n_iter_, "rmse": compute_rmse(weights @ nmf.components_, table)}
    return rows | {"jaxbasis": rows["jaxbasis"] | ours, "NMF": theirs}


def measure_aml_size():
    """The size of the paper's real data: 3,130 genes x 2 conditions x 100 times, K = 5."""
    conditions = {"healthy": simulate_positive_trends(3130, seed=0), "AML": simulate_positive_trends(3130, seed=1)}
    jb.decompose(conditions, 5, "none")
    warm, fit = time_call(lambda: jb.decompose(conditions, 5, "none"), REPEAT_COUNT)
    return {"data": "3130 x 2 x 100", "seed": 0, "program": "jaxbasis", "warm_s": warm, "steps": fit.n_steps}


if __name__ == "__main__":
    peer_python = sys.argv[1] if len(sys.argv) > 1 else None
    tables = {seed: simulate_positive_trends(GENE_COUNT, seed) for seed in SEEDS}
    fresh = {seed: measure_processes(table, peer_python) for seed, table in tables.items()}
    jb.decompose(simulate_positive_trends(GENE_COUNT, seed=99), BASIS_COUNT, "none")
    rows = [
        {"data": "1050 x 100", "seed": seed, "program": program} | row
        for seed, table in tables.items()
        for program, row in add_warm_rows(fresh[seed], table).items()
    ]
    save_rows("decomposition", [*rows, measure_aml_size()], key=("data", "seed", "program"), seeds=SEEDS)
