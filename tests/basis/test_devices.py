"""What accelerators and clusters rely on, as far as a CPU can show it."""

import re

import jax
import numpy as np
import pytest

import jaxbasis as jb
from jaxbasis import runtime
from jaxbasis.basis import ascent, batches, fit, objective, uncertainty
from jaxbasis.basis.measurements import Pooled
from jaxbasis.basis.networks import PAPER_NETWORK, compute_curves
from jaxbasis.basis.objective import Weights
from jaxbasis.basis.options import Options

pytestmark = pytest.mark.usefixtures("quick_compilation")
QUICK_COMPILATION = "jax.config.update('jax_disable_most_optimizations', True)"
FIRST_ROUNDS = """
import jaxbasis, tqdm
from jaxbasis.basis import batches, fit, networks, options
data, settings = jaxbasis.load("fit.nc").measurements().pool_columns(), options.Options(max_steps=30)
start = fit.initialize_estimate(data, 3, networks.PAPER_NETWORK, settings)
with jax.enable_x64(dtype == "float64"):
    data, start = jax.tree.map(lambda array: numpy.asarray(array, dtype), (data, start))
    data = batches.BatchedData(data)
    result = fit.run_ascent(data, start, networks.PAPER_NETWORK, settings, tqdm.tqdm(disable=True), capacity)
results = {"elbo": result.elbo, "weights": result.estimate.weights.mean}
results["shard_width"] = data.batches[0].total.addressable_shards[0].data.shape[1]
"""
WHOLE_FIT = """
import jaxbasis
fit = jaxbasis.decompose("table.csv", 3, "none", progress=False)
results = {"device": fit.device, "weights": fit.weights, "weights_sd": fit.weights_sd}
results["projected"] = jaxbasis.load("fit.nc").project(jaxbasis.read("table.csv"))
"""


@pytest.fixture
def first_rounds(bumps_fit, tmp_path, monkeypatch):
    """Adam magnifies rounding, round by round, so only the first rounds can be held to agree closely."""
    monkeypatch.chdir(tmp_path)
    bumps_fit.save("fit.nc")

    def run(dtype, capacity=3):
        exec(FIRST_ROUNDS, names := {"jax": jax, "numpy": np, "dtype": dtype, "capacity": capacity})
        return names["results"]

    return run


def test_genes_shared_unevenly_among_devices_take_one_devices_steps(first_rounds, run_on_devices):
    expected = first_rounds("float64")
    (shared,) = run_on_devices(f"{QUICK_COMPILATION}; dtype, capacity = 'float64', 3 {FIRST_ROUNDS}", n_devices=3)
    assert (expected["shard_width"], shared["shard_width"]) == (64, 22)
    np.testing.assert_allclose(shared["elbo"], expected["elbo"], rtol=1e-9)
    np.testing.assert_allclose(shared["weights"], expected["weights"], rtol=1e-6)


def test_float32_takes_the_steps_of_float64(first_rounds):
    single, double = first_rounds("float32"), first_rounds("float64")
    assert (single["weights"].dtype, double["weights"].dtype) == (np.float32, np.float64)
    np.testing.assert_allclose(single["elbo"], double["elbo"], atol=2e-3 * 400 * 20)  # nats per value
    single, double = (
        weights / weights.mean(axis=2, keepdims=True) for weights in (single["weights"], double["weights"])
    )
    np.testing.assert_allclose(single, double, atol=0.02)  # the posterior SD is 0.046


def test_two_hosts_both_get_one_devices_fit(bumps, run_on_devices, tmp_path):
    table = bumps.table.mask(np.random.default_rng(1).random(bumps.table.shape) < 0.3)[:399]
    table.to_csv(tmp_path / "table.csv")
    expected = jb.decompose(table, 3, "none")
    expected.save(tmp_path / "fit.nc")
    first, second = run_on_devices(QUICK_COMPILATION + WHOLE_FIT, n_processes=2)
    np.testing.assert_equal(first, second)
    assert (expected.device, first["device"]) == ("cpu", "2 x cpu")
    assert np.sqrt(np.mean(((first["weights"] - expected.weights) / expected.weights_sd) ** 2)) < 0.2
    assert np.median(first["weights_sd"] / expected.weights_sd) == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(first["projected"], expected.project(table), atol=1e-4)


def test_large_batches_and_unused_bases_take_the_steps_of_one_small_batch(first_rounds, monkeypatch):
    expected = first_rounds("float64")
    monkeypatch.setattr(batches, "MAX_SMALL_GENE_COUNT", 0)
    monkeypatch.setattr(batches, "LARGE_TILE_WIDTH", 150)
    actual = first_rounds("float64", capacity=4)
    assert actual["shard_width"] == 150
    np.testing.assert_allclose(actual["elbo"], expected["elbo"], rtol=1e-9)
    np.testing.assert_allclose(actual["weights"], expected["weights"], rtol=1e-6)


def test_other_numbers_of_genes_conditions_and_times_compile_nothing(bumps, bumps_fit, caplog):
    with jax.log_compiles():
        jb.decompose({"WT": bumps.table.iloc[:170, 1:], "KO": bumps.table.iloc[:170, 2:-1]}, 3, "none")
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize(("cpu_seconds", "is_on_cpu"), [(1, True), (100, False)])
def test_only_short_work_leaves_an_accelerator_for_the_cpu(cpu_seconds, is_on_cpu, monkeypatch):
    monkeypatch.setattr(runtime, "on_accelerator", lambda: True)
    with runtime.select_device(cpu_seconds):
        assert (jax.config.jax_default_device == jax.devices("cpu")[0]) == is_on_cpu
    with jax.default_device("cpu"), runtime.select_device(cpu_seconds):
        assert jax.config.jax_default_device == "cpu"


@pytest.mark.parametrize("size_row_count", [1, 23])
@pytest.mark.parametrize("max_small_gene_count", [0, 23])
def test_float32_spread_in_batches_is_that_of_float64_inverses(size_row_count, max_small_gene_count, monkeypatch):
    monkeypatch.setattr(batches, "MAX_SMALL_GENE_COUNT", max_small_gene_count)
    monkeypatch.setattr(batches, "LARGE_TILE_WIDTH", 10)
    rng = np.random.default_rng(0)
    bases = 30 * np.exp(-0.5 * (np.linspace(0, 4, 12) - np.arange(4)[:, None]) ** 2)
    size, mean = rng.integers(0, 3, (2, size_row_count, 12)).astype(float), rng.exponential(size=(4, 2, 23)) + 0.01
    size[0, -1, 2:] = 0  # fewer times than bases
    overlaps = np.einsum("cgt,kt,lt->cgkl", size, bases, bases)
    mean_field = 1 / (np.einsum("cgkk->kcg", overlaps) + mean**-2)
    precision = overlaps + np.eye(4) * mean.transpose(1, 2, 0)[..., None] ** -2

    weights = Weights(mean, np.log1p(mean_field / mean**2))
    sd = uncertainty.compute_posterior_sd(
        batches.BatchedData(Pooled(np.zeros((2, 23, 12)), size, 0, 0, 0, 0)), bases, weights
    )
    np.testing.assert_allclose(sd, np.sqrt(np.einsum("cgkk->kcg", np.linalg.inv(precision))), rtol=0.01)


def test_the_programs_lower_for_tpu_in_float32_with_exact_products(bumps_fit):
    for text in lower_programs(bumps_fit, "tpu"):
        products = re.findall(r"stablehlo\.dot_general .*", text)
        assert products and all("precision = [HIGHEST, HIGHEST]" in product for product in products)
        assert not re.search(r"[<x]f64>", text)


def test_cpu_programs_give_lapack_no_batches_which_can_deadlock_several_devices(bumps_fit):
    batch_ranks = re.findall(r'@lapack.*num_batch_dims = "(\d+)"', "".join(lower_programs(bumps_fit, "cpu")))
    assert set(batch_ranks) == {"0"}


def lower_programs(result, platform):
    data = batches.BatchedData(pooled := result.measurements().pool_columns())
    start, time = fit.initialize_estimate(pooled, 3, PAPER_NETWORK, Options()), np.zeros(24, np.float32)
    state, config = fit._place_state(data, start, PAPER_NETWORK, 3), fit._build_config(data, Options(), 0, 0, 1, 3, 3)
    (batch,), bases, weights = data.batches, state.bases, state.weights[0].current
    for program, arguments in [
        (batches.compile_program(ascent.run_fused_round, "network"), (state, batch, time, config, PAPER_NETWORK)),
        (batches.compile_program(objective.compute_batch_terms), (batch, bases.current, weights, bases.scale, 3)),
        (batches.compile_program(uncertainty.compute_batch_sd), (batch, bases.current, weights.mean)),
        (compute_curves, (PAPER_NETWORK, start.parameters, time)),
    ]:
        yield jax.export.export(program, platforms=[platform])(*arguments).mlir_module()
