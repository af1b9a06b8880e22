"""The fit and the clustering of many genes x 100 times with 10 bases, beside scikit-learn's NMF.

    python -m benchmarks.decomposition_scaling [GENES...]

`host_s` is the CPU time of Python's own thread in the warm fit: the part that a faster device would not shorten.
`extra_gb` is how far two fits and the clustering raise the peak memory, libraries included, above the input's.
`nmf_s` is NMF's time, from its default start, for the fewest iterations that reach our fit's reconstruction error.
"""

import time
import warnings

import numpy as np
import pandas as pd

import jaxbasis as jb
from benchmarks import inputs
from benchmarks.harness import get_peak_gb, run_cases, time_call

CASES = ["10000", "100000", "1000000"]
BASIS_COUNT = 10
NMF_STRIDE, NMF_LIMIT = 2, 1000


def measure_case(case):
    values = np.load(inputs.get_directory("trends", case) / "values.npy")
    table = pd.DataFrame(values, [f"gene_{row}" for row in range(len(values))], np.linspace(0, 1, 100), copy=False)
    input_gb = get_peak_gb()

    def decompose():
        return jb.decompose(table, BASIS_COUNT, "none", progress=False)

    cold, start = time_call(decompose)[0], time.thread_time()
    warm, fit = time_call(decompose)
    row = {"cold_s": cold, "warm_s": warm, "host_s": time.thread_time() - start}
    row |= {
        "cluster_s": time_call(lambda: jb.cluster(fit))[0],
        "input_gb": input_gb,
        "extra_gb": get_peak_gb() - input_gb,
    }
    error = compute_rmse(fit.weights.to_numpy()[:, 0], fit.bases(table.columns).to_numpy(), values)
    return row | {"rmse": error} | measure_nmf(error, values)


def compute_rmse(weights, bases, values):
    """By expanding the square, which needs no matrix of residuals."""
    fitted = np.vdot(weights.T @ weights, bases @ bases.T) - 2 * np.vdot(weights.T @ values, bases)
    return float(np.sqrt((np.vdot(values, values) + fitted) / values.size))


def measure_nmf(error, values):
    """Coordinate descent keeps no state but its factors, so it can be run a little at a time."""
    from sklearn.decomposition import non_negative_factorization
    from sklearn.exceptions import ConvergenceWarning

    warnings.simplefilter("ignore", ConvergenceWarning)

    def run(iteration_count, **start):
        settings = {"n_components": BASIS_COUNT, "max_iter": iteration_count, "tol": 0, "random_state": 0}
        return non_negative_factorization(values, **start, **settings)[:2]

    iteration_count, (weights, bases) = NMF_STRIDE, run(NMF_STRIDE)
    while compute_rmse(weights, bases, values) > error and iteration_count < NMF_LIMIT:
        iteration_count, (weights, bases) = (
            iteration_count + NMF_STRIDE,
            run(NMF_STRIDE, W=weights, H=bases, init="custom"),
        )
    seconds, factors = time_call(
        lambda: run(iteration_count)
    )  # in one go, so that its checks of the input count only once
    return {"nmf_s": seconds, "nmf_iterations": iteration_count, "nmf_rmse": compute_rmse(*factors, values)}


if __name__ == "__main__":
    run_cases("decomposition_scaling", measure_case, CASES)
