"""The time of `cluster`, `enrich` and `changed_pairs` with ten times the genes, or ten times the conditions.

python -m benchmarks.analysis_scaling
"""

import copy
import statistics
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

import jaxbasis as jb
from benchmarks.harness import save_rows, time_call

SIZES = {"usual": (2000, 2), "10 times the genes": (20_000, 2), "10 times the conditions": (2000, 20)}
TIME_COUNT, REPLICATE_COUNT, SET_COUNT, SET_SIZE, REPEAT_COUNT = 6, 3, 50, 150, 5


def simulate_study(gene_count, condition_count):
    """Return bulk counts, samples and gene sets. Every gene has a peak, which a fifth move in each condition."""
    rng = np.random.default_rng(0)
    rows = product(range(condition_count), np.linspace(0, 1, TIME_COUNT), range(REPLICATE_COUNT))
    samples = pd.DataFrame(rows, columns=["condition", "time", "replicate"]).add_prefix("sample_", axis="index")
    shape = (gene_count, condition_count)
    peaks = np.where(rng.random(shape) < 0.2, rng.random(shape), rng.random((gene_count, 1)))
    distances = (samples["time"].to_numpy() - peaks[:, samples["condition"]]) / 0.2
    logs = rng.normal(rng.normal(5, 1, (gene_count, 1)) + np.exp(-0.5 * distances**2), 0.15)
    counts = pd.DataFrame(rng.poisson(np.exp(logs)), columns=samples.index).add_prefix("gene_", axis="index")
    sets = {f"set_{index}": rng.choice(counts.index, SET_SIZE, replace=False) for index in range(SET_COUNT)}
    return counts, samples, sets


def measure_functions(gene_count, condition_count):
    """Return median seconds. Each call gets a new copy of the fit, and so nothing that an earlier call cached."""
    counts, samples, sets = simulate_study(gene_count, condition_count)
    fit = jb.decompose(counts, 5, samples=samples, condition="condition", progress=False)
    comparison, modules = jb.compare(copy.deepcopy(fit), "0", "1"), jb.cluster(copy.deepcopy(fit))
    functions = {
        "cluster": jb.cluster,
        "enrich, bases": partial(jb.enrich, gene_sets=sets),
        "enrich, modules": partial(jb.enrich, gene_sets=sets, modules=modules),
        "enrich, comparison": partial(jb.enrich, gene_sets=sets, comparison=comparison),
        "changed_pairs": partial(jb.changed_pairs, comparison=comparison),
    }
    return {
        name: statistics.median(time_call(partial(function, copy.deepcopy(fit)))[0] for _ in range(REPEAT_COUNT))
        for name, function in functions.items()
    }


if __name__ == "__main__":
    seconds = {size: measure_functions(*counts) for size, counts in SIZES.items()}
    rows = [
        {"function": name, "size": size, "seconds": own[name], "ratio_to_usual": own[name] / usual}
        for name, usual in seconds["usual"].items()
        for size, own in seconds.items()
    ]
    save_rows("analysis_scaling", rows, key=("function", "size"))
