"""Time and peak memory of `infer_time`, each case in a new process, so that compilation is counted.

    python -m benchmarks.latent_time [CASE...]

A case is DATA:METHOD, for cell_cycle, erythroid or dentate_gyrus, or MODEL:METHOD:CELLS:GENES, on the paper's SE
scenario; trials:N is a batch of N of its trials; tree:CELLS is a simulated tree of 3 tips and 100 genes with velocity.
Each case replaces its own row of results/benchmarks/DEVICE/latent_time.csv.
"""

import time

import numpy as np

import jaxbasis as jb
from benchmarks.harness import get_peak_gb, run_cases, time_call
from experiments.trials.noisy_cells import add_noise
from experiments.trials.trees import simulate_tree

CASES = [
    *(f"{data}:{method}" for data in ("cell_cycle", "erythroid") for method in ("auto", "nuts")),
    "dentate_gyrus:auto",
    "paper:nuts:20:5",
    "trials:50",
    *(f"robust:approximate:{n_cells}:100" for n_cells in (100, 1000, 10_000, 100_000)),
    *(f"tree:{cell_count}" for cell_count in (1000, 10_000, 100_000)),
]


def read_data(case):
    """The arguments of `infer_time`, and the true times if they are known."""
    if case == "cell_cycle":
        return add_noise("cell_cycle", 0.1, seed=0)
    if case == "erythroid":
        files = {"values": "spliced_layer.csv", "velocity": "velocity_layer.csv", "samples": "obs.csv"}
        tables = {name: jb.datasets.path(f"erythroid/{file}") for name, file in files.items()}
        return tables | {"time": "numerical_prior", "time_sd": 0.1}, None
    return {"values": jb.datasets.dentate_gyrus(), "time": "latent_time", "time_sd": 0.1}, None


def build_arguments(case):
    if case.startswith("tree:"):
        tree = simulate_tree(3, 0, int(case.removeprefix("tree:")), gene_count=100)
        return tree.arguments, tree.time
    if case.count(":") == 1:
        data, method = case.split(":")
        arguments, truth = read_data(data)
        return arguments | {"method": method}, truth
    model, method, n_cells, n_genes = case.split(":")
    trial = jb.simulate_scenario("se", int(n_cells), int(n_genes))
    data = {name: getattr(trial, name) for name in ("values", "velocity", "time", "time_sd")}
    priors = jb.simulation_priors() if model == "paper" else {}
    return data | {"model": model, "method": method, "priors": priors}, trial.true_time


def measure_trials(count):
    """The SE study's full model at D = 5, by `infer_times`. The second call has nothing to compile."""
    simulated = [jb.simulate_scenario("se", seed=seed) for seed in range(count)]
    trials = [{"values": trial.values, "velocity": trial.velocity, "time": trial.time} for trial in simulated]
    shared = {"time_sd": 0.3, "model": "paper", "priors": jb.simulation_priors(), "chains": 2, "max_draws": 250}
    (seconds, _), (warm_seconds, posteriors) = (time_call(lambda: jb.infer_times(trials, **shared)) for _ in range(2))
    errors = [
        posterior.summary["mean"] - trial.true_time for posterior, trial in zip(posteriors, simulated, strict=True)
    ]
    return {
        "seconds": seconds,
        "warm_seconds": warm_seconds,
        "peak_gb": get_peak_gb(),
        "rmse": np.sqrt(np.mean(np.square(errors))),
    }


def measure(case):
    if case.startswith("trials:"):
        return measure_trials(int(case.removeprefix("trials:")))
    arguments, truth = build_arguments(case)
    cpu = time.process_time()
    seconds, posterior = time_call(lambda: jb.infer_time(**arguments))
    summary, cpu_seconds, peak, shift = posterior.summary, time.process_time() - cpu, get_peak_gb(), np.nan
    if case.endswith(":nuts"):
        default = jb.infer_time(**arguments | {"method": "auto"})
        shift = np.sqrt(np.mean(((default.summary["mean"] - summary["mean"]) / summary["sd"]) ** 2))
    projection = {}
    if case.startswith("tree:"):
        projection["project_seconds"] = time_call(
            lambda: posterior.project(arguments["values"], arguments["velocity"])
        )[0]
    return projection | {
        "seconds": seconds,
        "branches": len(posterior.branches),
        "cpu_seconds": cpu_seconds,
        "peak_gb": peak,
        "default_shift": shift,  # the root mean square distance from the default fit's means, in posterior SDs
        "converged": posterior.converged,
        "draws": posterior.draws.sizes["draw"],
        "problems": "; ".join(posterior.problems),
        "divergences": posterior.divergences,
        "rmse": np.nan if truth is None else np.sqrt(np.mean((summary["mean"] - truth) ** 2)),
    }


if __name__ == "__main__":
    run_cases("latent_time", measure, CASES)
