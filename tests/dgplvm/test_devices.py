"""What accelerators and clusters rely on, as far as a CPU can show it."""

import re
from collections import Counter
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxbasis as jb
from jaxbasis import sharding
from jaxbasis.dgplvm import fit
from jaxbasis.inference import execution, sampling

pytestmark = [
    pytest.mark.filterwarnings("ignore::jaxbasis.ConvergenceWarning"),
    pytest.mark.usefixtures("quick_compilation"),
]
SHORT_FIT = """
import warnings, jaxbasis
warnings.simplefilter("ignore", jaxbasis.ConvergenceWarning)
trial = jaxbasis.simulate_scenario("se", n_cells=10, n_genes=1)
fit = jaxbasis.infer_time(trial.values, None, trial.time, 0.3, "paper", chains=3, method="approximate")
results = {"time": fit.draws["time"].values, "device": fit.settings["device"]}
"""
SHARED = {"time_sd": 0.3, "model": "paper", "chains": 2, "max_draws": 300}


def simulate_trials(count):
    simulated = [jb.simulate_scenario("se", n_cells=10, n_genes=1, seed=seed) for seed in range(count)]
    return [{"values": trial.values, "time": trial.time} for trial in simulated]


def test_the_devices_of_two_hosts_give_one_devices_result(run_on_devices):
    exec(SHORT_FIT, alone := {})
    for results in run_on_devices(
        'jax.config.update("jax_disable_most_optimizations", True)' + SHORT_FIT, n_processes=2
    ):
        assert results["device"] == "2 x cpu"
        np.testing.assert_allclose(results["time"].mean(1), alone["results"]["time"].mean(1), atol=0.01)


def test_a_vmap_over_trials_gives_their_own_posteriors_with_a_fixed_number_of_transfers(monkeypatch):
    trials, transfers = simulate_trials(3), Counter()
    summaries = [posterior.summary for posterior in jb.infer_times(trials, **SHARED)]
    monkeypatch.setattr(execution, "is_vectorized", lambda: True)

    def count_transfers(label, **arguments):
        with monkeypatch.context() as patch, jax.transfer_guard_device_to_host("disallow"):
            patch.setattr(sharding, "gather", lambda tree: transfers.update([label]) or jax.device_get(tree))
            return jb.infer_times(**SHARED | arguments)

    for alone, batched in zip(summaries, count_transfers("trials", trials=trials), strict=True):
        error = alone["sd"] * np.sqrt(1 / alone["ess"] + 1 / batched.summary["ess"])
        assert ((batched.summary["mean"] - alone["mean"]) / error).abs().max() < 4
    count_transfers("chains", trials=trials[:1] * 3, max_draws=30)
    assert transfers["trials"] == transfers["chains"] <= 10
    with pytest.raises(jb.InputError, match=r"^trials\[2\]: time_sd must be positive"):
        jb.infer_times([*trials[:2], trials[2] | {"time_sd": 0}], **SHARED)


@pytest.mark.parametrize("options", [{"model": "robust"}, {"model": "paper"}, {"model": "paper", "solver": "dense"}])
def test_the_programs_lower_for_tpu_in_float32_with_exact_products(options, monkeypatch):
    texts = {}

    def lower_tasks(function, tasks, *_):
        if not tasks:
            return []
        task, program = tasks[0], execution.vectorize(function, sharding.mesh())
        arguments = (
            task.static,
            *jax.tree.map(lambda leaf: np.asarray(leaf)[None], (task.constants, task.state)),
            task.segments[0],
        )
        if function not in texts:
            texts[function] = program.trace(*arguments).lower(lowering_platforms=("tpu",)).as_text()
        return [jax.tree.map(lambda leaf: np.ones(leaf.shape[1:], leaf.dtype), program.eval_shape(*arguments))] * len(
            tasks
        )

    for module in (fit, sampling):
        monkeypatch.setattr(module, "run_tasks", lower_tasks)
    monkeypatch.setattr(fit, "MAX_REFINEMENTS", 0)
    monkeypatch.setattr("jaxbasis.api.latent_time.summarize_fit", lambda _: SimpleNamespace(converged=True))
    trial = jb.simulate_scenario("se", n_genes=2)
    jb.infer_time(
        trial.values, trial.velocity, trial.time, 0.3, precision="float32", method="nuts", max_draws=10, **options
    )
    assert len(texts) == 3
    for text in texts.values():
        products = re.findall(r"stablehlo\.dot_general .*", text)
        assert products and all("precision = [HIGHEST, HIGHEST]" in product for product in products)
        assert not re.search(r"[<x]f64>", text)
