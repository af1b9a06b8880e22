"""The robust model, end to end. Most fits are approximate and of one shape, so they share their compiled programs."""

import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from scipy import stats

import jaxbasis as jb
from experiments.trials.noisy_cells import add_noise, simulate_stages

pytestmark = pytest.mark.usefixtures("quick_compilation")
CELL_COUNT, TIME_SD = 300, 0.12
PHASES = np.array([0.0, 1.3, 2.9, 4.2])


def simulate(turns=0.6, seed=0):
    """Noise that the genes share, with heavy tails; a gap between the times; some missing values."""
    random = np.random.default_rng(seed)
    truth = random.uniform(0, 1, CELL_COUNT)
    angle = 2 * np.pi * turns * random.normal(truth, 0.04)[:, None] + PHASES
    noise = (random.normal(0, 0.15, (2, CELL_COUNT, 4)) + random.normal(0, 0.2, (CELL_COUNT, 1))) * np.sqrt(
        6 / random.chisquare(6, (CELL_COUNT, 1))
    )
    values, velocity = np.sin(angle) + noise[0], np.cos(angle) + noise[1]
    values[:15, 0] = np.nan
    # The gap is learned from what exceeds time_sd, so errors of exactly that SD keep chance out of the test.
    rough = truth + TIME_SD * stats.zscore(random.normal(size=CELL_COUNT))
    return truth, {"values": values, "velocity": velocity, "time": rough, "time_sd": TIME_SD}


TRUTH, DATA = simulate()


def fit(**changes):
    return jb.infer_time(**DATA | changes)


def compute_rmse(posterior, rows=slice(None)):
    return np.sqrt(np.mean((posterior.summary["mean"] - TRUTH)[rows] ** 2))


def compute_coverage(posterior):
    return np.mean((posterior.summary["q05"] < TRUTH) & (posterior.summary["q95"] > TRUTH))


@pytest.fixture(scope="module")
def posterior():
    return fit()


@pytest.mark.filterwarnings("ignore::jaxbasis.ConvergenceWarning")
def test_nuts_sharpens_the_times_and_the_default_agrees_with_it(posterior):
    sampled = fit(method="nuts", chains=1, max_draws=200)
    assert sampled.settings["method"] == "nuts" and sampled.divergences == 0
    assert compute_rmse(sampled) < 0.5 * TIME_SD and 0.8 < compute_coverage(sampled) < 0.98
    assert np.std((sampled.summary["mean"] - posterior.summary["mean"]) / sampled.summary["sd"]) < 0.3


def test_the_default_is_the_approximate_fit_and_says_so(posterior):
    assert posterior.converged and "approximate" in repr(posterior) and posterior.summary["r_hat"].isna().all()
    assert compute_rmse(posterior) < 0.5 * TIME_SD
    predicted = posterior.to_arviz()["posterior_predictive"]["velocity"]
    low, high = predicted.quantile([0.05, 0.95], ["chain", "draw"]).values
    assert 0.88 < np.mean((low < DATA["velocity"]) & (DATA["velocity"] < high)) < 0.98


@pytest.mark.parametrize("factor", [0.5, 1.4, 2])
def test_time_sd_is_only_a_guess(factor):
    assert 0.78 < compute_coverage(fit(time_sd=factor * TIME_SD)) < 0.98


def test_a_gene_that_switches_on_gets_its_step():
    values = DATA["values"].copy()
    values[:, 3] = np.where(TRUTH > 0.5, np.random.default_rng(0).normal(6, 0.5, CELL_COUNT), 0)
    curve = fit(values=values).curves([0.15, 0.3, 0.7, 0.85], "3")["expression"].mean("draw")
    np.testing.assert_allclose(curve[:, 0], [0, 0, 6, 6], atol=0.7)


def test_the_curves_are_in_the_datas_units(posterior):
    times = np.linspace(0.2, 0.8, 7)
    curves, angle = posterior.curves(times).isel(draw=0), 2 * np.pi * 0.6 * times[:, None] + PHASES
    np.testing.assert_allclose(curves.expression, np.sin(angle), atol=0.2)
    np.testing.assert_allclose(curves.velocity, np.cos(angle), atol=0.2)


def test_units_change_nothing(posterior):
    rescaled = {"values": DATA["values"] * [1e3, 1, 0.01, 7] - 5, "velocity": DATA["velocity"] * 1e-4}
    other = fit(**rescaled, time=24 * DATA["time"] + 100, time_sd=24 * TIME_SD)
    # Rounding moves the odd draw to the next position; the Monte Carlo error of a mean is 0.045 SD.
    assert ((other.summary["mean"] - 24 * posterior.summary["mean"] - 100) / other.summary["sd"]).abs().max() < 0.005
    np.testing.assert_allclose(other.genes["length_scale"], 24 * posterior.genes["length_scale"], rtol=1e-4)


def test_priors_and_conditioned_sites_are_in_the_datas_units():
    priors = {"length_scale": dist.Normal(7.0, 0.001), "intercept": dist.Normal(np.arange(4) / 10, 1e-4)}
    model = handlers.condition(jb.robust_model, {"noise_sd": np.full(4, 0.2)})
    posterior = fit(time=24 * DATA["time"], time_sd=24 * TIME_SD, priors=priors, model=model)
    np.testing.assert_allclose(posterior.genes[["length_scale", "noise_sd"]], [[7, 0.2]] * 4, atol=0.01)
    np.testing.assert_allclose(posterior.draws["intercept"][0, 0], np.arange(4) / 10, atol=0.01)
    assert posterior.settings["priors"]["intercept"]["scale"] == [1e-4]


def test_velocity_checks_itself(posterior):
    velocity = DATA["velocity"] * [1, -1, 1, 1]
    velocity[:, 2] = np.random.default_rng(0).permutation(velocity[:, 2])
    spoilt = fit(velocity=velocity)
    right, reversed_, shuffled, _ = spoilt.genes["velocity_agreement"]
    assert right > 0.7 and reversed_ < -0.7 and abs(shuffled) < 0.2
    assert compute_rmse(spoilt) < 1.1 * compute_rmse(posterior)


def test_cells_without_a_rough_time_get_one():
    untimed = np.arange(CELL_COUNT) % 10 == 0
    posterior = fit(time=np.where(untimed, np.nan, DATA["time"]))
    assert compute_rmse(posterior, untimed) < 0.1 and "30 cells have no rough time" in posterior.notes[-1]


def test_cells_beyond_the_fitted_subset_get_the_same_curves(monkeypatch):
    """These differ from the subset in how many are counted, which must not change what the weights mean."""
    monkeypatch.setattr("jaxbasis.dgplvm.fit.MAX_TREE_CELLS", CELL_COUNT)
    twice = {name: np.tile(DATA[name], (2, 1)) for name in ("values", "velocity")}
    means = fit(**twice, time=np.append(DATA["time"], np.full(CELL_COUNT, np.nan))).summary["mean"]
    assert np.sqrt(np.mean((means[CELL_COUNT:] - TRUTH) ** 2)) < 0.1


def test_cells_of_another_kind_without_a_rough_time_do_not_bend_the_curves():
    odd = np.arange(CELL_COUNT) % 5 == 0
    posterior = fit(time=np.where(odd, np.nan, DATA["time"]), values=np.where(odd[:, None], -1.5, DATA["values"]))
    times = np.linspace(0.1, 0.9, 17)
    expected = np.sin(2 * np.pi * 0.6 * times[:, None] + PHASES)
    np.testing.assert_allclose(posterior.curves(times).expression.mean("draw"), expected, atol=0.3)


def test_bounds_hold_and_a_tiny_time_sd_pins_its_cell():
    pinned = np.arange(CELL_COUNT) < 20
    posterior = fit(time=np.where(pinned, TRUTH, DATA["time"]), time_sd=np.where(pinned, 1e-4, TIME_SD), bounds=(0, 1))
    assert posterior.draws["time"].min() >= 0 and posterior.draws["time"].max() <= 1
    assert compute_rmse(posterior, pinned) < 1e-4 and compute_rmse(posterior) < 0.5 * TIME_SD


@pytest.mark.parametrize(("batch_sd", "max_ratio"), [(0, 0.4), (0.5, 1)])
def test_overlapping_stages_need_no_time_sd(batch_sd, max_ratio):
    arguments, truth = simulate_stages(batch_sd, seed=0)
    summary = jb.infer_time(**arguments).summary
    assert np.std(summary["mean"] - truth) < max_ratio * np.std(arguments["time"] - truth)
    assert np.mean((summary["q05"] < truth) & (truth < summary["q95"])) > 0.8


def test_real_cells_at_uneven_stages_come_in_order(real_data):
    posterior = jb.infer_time(real_data / "kouno/kouno.h5ad", time="obstime", time_sd=6)
    by_stage = posterior.summary["mean"].groupby(posterior.observed["rough_time"].values).mean()
    assert posterior.converged and by_stage.is_monotonic_increasing and by_stage[1] - by_stage[0] > 0.5


def test_real_cells_lose_a_fifth_of_their_noise(real_data):
    arguments, truth = add_noise("cell_cycle", 0.1, seed=0)
    summary = jb.infer_time(**arguments).summary
    assert np.std(summary["mean"] - truth) < 0.8 * np.std(arguments["time"] - truth)
    assert 0.85 < truth.between(summary["q05"], summary["q95"]).mean() < 0.95


def test_periodic_time_wraps_around():
    truth, data = simulate(turns=1)
    posterior = fit(**data | {"time": 24 * (data["time"] % 1), "time_sd": 24 * TIME_SD}, period=24)
    error = (posterior.summary["mean"] / 24 - truth + 0.5) % 1 - 0.5
    assert posterior.summary["mean"].between(0, 24).all() and posterior.summary["sd"].max() < 4
    assert np.sqrt(np.mean(error**2)) < 0.5 * TIME_SD
    np.testing.assert_allclose(*posterior.curves([1.0, 25.0]).expression[0], atol=1e-6)
