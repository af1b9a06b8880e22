"""The paper's model, end to end. `se_d5` is one simulated trial, with 16,000 draws' posterior means and SDs."""

import warnings
from dataclasses import replace
from pathlib import Path

import arviz as az
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr

import jaxbasis as jb
from jaxbasis import runtime
from jaxbasis.dgplvm.discretization import Discretization

VALUES, VELOCITY, CELLS = (
    pd.read_csv(Path(__file__).with_name("se_d5") / f"{name}.csv", index_col=0)
    for name in ("values", "velocity", "cells")
)
FIRST_PROGRAMS = []


def fit(**changes):
    arguments = {"values": VALUES, "velocity": VELOCITY, "time": CELLS["rough_time"], "time_sd": 0.3}
    return jb.infer_time(**arguments | {"model": "paper", "priors": jb.simulation_priors()} | changes)


@pytest.fixture(scope="module")
def compiled_programs():
    names = []

    def record(event, _, fun_name=None, **__):
        names.extend([fun_name] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(record)
    yield names
    jax.monitoring.unregister_event_duration_listener(record)


@pytest.fixture(scope="module")
def posterior(compiled_programs):
    jax.clear_caches()
    posterior = fit()
    FIRST_PROGRAMS[:] = compiled_programs
    return posterior


@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_the_times_match_the_reference_within_monte_carlo_error(posterior, precision):
    posterior = posterior if precision == "float64" else fit(precision=precision, values=VALUES + 1000)
    assert posterior.settings["precision"] == precision
    summary = posterior.summary
    error = CELLS["sd"] * np.sqrt(1 / summary["ess"] + 1 / CELLS["ess"])
    assert ((summary["mean"] - CELLS["mean"]) / error).abs().max() < 4
    assert ((summary["sd"] - CELLS["sd"]) / error).abs().max() < 4
    assert posterior.converged and posterior.divergences == 0 and summary["r_hat"].max() <= 1.01
    assert posterior.draws["time"].dims == ("chain", "draw", "cell")
    assert not jax.config.jax_enable_x64


def test_the_curves_pass_through_the_data_and_velocity_follows_the_slope(posterior):
    curves = posterior.curves(posterior.summary["mean"])
    assert np.std(curves.expression.mean("draw").values - VALUES.values) < 3.3
    assert np.std(curves.velocity.mean("draw").values - VELOCITY.values) < 1.3
    close = posterior.curves([4.999, 5.0, 5.001])
    np.testing.assert_allclose(close.expression.differentiate("time")[:, 1], close.slope[:, 1], atol=1e-3)
    assert (posterior.genes["velocity_agreement"] > 0.6).all()
    with pytest.raises(jb.InputError, match="times between"):
        posterior.curves([100])


def test_a_saved_posterior_opens_unchanged(posterior, tmp_path):
    posterior.save(tmp_path / "posterior.nc")
    opened = jb.load(tmp_path / "posterior.nc")
    for name in ("summary", "genes", "excluded"):
        pd.testing.assert_frame_equal(getattr(opened, name), getattr(posterior, name), check_index_type=False)
    xr.testing.assert_equal(opened.draws, posterior.draws)
    xr.testing.assert_equal(opened.curves(), posterior.curves())
    assert repr(opened) == repr(posterior) and opened.settings == posterior.settings


def test_arviz_gets_traces_leave_one_out_and_predictions(posterior):
    tree = posterior.to_arviz()
    np.testing.assert_allclose(az.rhat(tree, var_names="time")["time"], posterior.summary["r_hat"], atol=1e-3)
    assert (az.bfmi(tree)["energy"] > 0.3).all()
    with warnings.catch_warnings(action="ignore"):  # with 20 cells, some Pareto shapes are large
        loo = az.loo(tree)
    assert loo.n_data_points == 20 and 0 < loo.p < 5 * 24
    predicted = tree["posterior_predictive"]["velocity"]
    low, high = predicted.quantile([0.05, 0.95], ["chain", "draw"]).values
    assert predicted.dims == ("chain", "draw", "cell", "gene") and predicted["draw"].isin(posterior.draws["draw"]).all()
    assert ((low < VELOCITY) & (high > VELOCITY)).mean(axis=None) > 0.88 and np.mean(high - low) < 5


def test_a_first_fit_compiles_four_programs_and_new_data_none(posterior, compiled_programs):
    assert 1 <= len(FIRST_PROGRAMS) <= 4
    trial = jb.simulate_scenario("se", seed=5)
    short = {"values": trial.values, "velocity": trial.velocity, "time": trial.time, "chains": 2, "max_draws": 20}
    compiled_programs.clear()
    with pytest.warns(jb.ConvergenceWarning, match="effective sample size"):
        first, second = fit(**short), fit(**short)
    assert not compiled_programs or runtime.on_accelerator()  # where the number of chains is part of the shape
    assert "NOT converged" in repr(first)
    xr.testing.assert_equal(first.draws, second.draws)


def test_sampling_gives_up_on_chains_that_disagree(posterior, monkeypatch):
    def separate_chains(draws, _):
        return draws | {"noise_sd": draws["noise_sd"] + np.arange(4)[:, None, None]}

    monkeypatch.setattr("jaxbasis.dgplvm.fit.unwrap_times", separate_chains)
    with pytest.warns(jb.ConvergenceWarning, match="R-hat is above 1.01 for noise_sd"):
        assert fit(draws=200).draws.sizes["draw"] == 200


def test_a_coarse_grid_is_refined_until_the_times_are_right(posterior, monkeypatch):
    monkeypatch.setattr(Discretization, "fit_grid", lambda self: replace(self, grid_size=min(self.grid_size, 48)))
    monkeypatch.setattr("jaxbasis.dgplvm.discretization.SIZES", (24, 48, 128))
    refined = fit(method="approximate")
    assert refined.settings["n_grid"] == 128 and refined.converged
    assert ((refined.summary["mean"] - CELLS["mean"]) / CELLS["sd"]).abs().mean() < 0.3


@pytest.mark.parametrize(
    ("sites", "options", "message"),
    [
        ({"sd": ()}, {}, "must sample a site 'time'"),
        ({"time": ()}, {}, "one value for each cell"),
        ({"time": (20,), "noise": (), "a/b": ()}, {}, "Rename the sites .*'noise'"),
        ({"time": (20,)}, {"bounds": (0, 10)}, "truncate its prior"),
        ({"time": (20,)}, {}, "no observed site or factor"),
    ],
)
def test_a_model_that_breaks_the_contract_is_refused(sites, options, message):
    def model(_):
        for name, shape in sites.items():
            numpyro.sample(name, dist.Normal().expand(shape))

    with pytest.raises(jb.InputError, match=message):
        fit(model=model, **options)


@pytest.mark.parametrize(("kernel", "solver"), [("se", "spectral"), ("matern32", "dense")])
@pytest.mark.filterwarnings("ignore::jaxbasis.ConvergenceWarning")
def test_two_modes_of_a_time_get_their_weights(kernel, solver):
    """The last cell sits on a peak of a curve that has two. By symmetry, its prior alone decides between them."""
    time = np.append(np.linspace(-3, 3, 13), 0.5)
    values, velocity = 9 * np.cos(np.pi * (time - 2) / 2), -1.5 * np.pi * np.sin(np.pi * (time - 2) / 2)
    values[-1], velocity[-1] = 9, 0
    priors = {"noise_sd": dist.Normal(1, 0.1), "derivative_noise_sd": dist.Normal(0.5, 0.05)}
    posterior = fit(
        values=values[:, None],
        velocity=velocity[:, None],
        time=time,
        time_sd=np.append(np.full(13, 0.1), 1.5),
        kernel=kernel,
        max_draws=500,
        priors=jb.simulation_priors() | priors | {"derivative_intercept": dist.Normal(0, 0.01)},
    )
    draws = posterior.draws["time"].values[..., -1]
    near_peak = np.abs(np.abs(draws) - 2) < 0.7
    assert posterior.settings["solver"] == solver and near_peak.mean() > 0.9
    odds = np.exp(((0.5 + 2) ** 2 - (0.5 - 2) ** 2) / (2 * 1.5**2))
    assert (draws[near_peak] > 0).mean() == pytest.approx(odds / (1 + odds), abs=0.05)


@pytest.mark.filterwarnings("ignore::jaxbasis.ConvergenceWarning")
def test_free_times_do_not_fit_the_noise_away():
    """With many more cells than outputs, the joint mode has no noise at all, and chains started there never leave."""
    trial = jb.simulate_scenario("se", n_cells=60, n_genes=1)
    data = {"values": trial.values, "velocity": trial.velocity, "time": trial.time}
    posterior = fit(**data, solver="dense", chains=1, max_draws=20)
    assert posterior.genes["derivative_noise_sd"].min() > 0.3 and posterior.divergences == 0


@pytest.mark.filterwarnings("ignore::jaxbasis.ConvergenceWarning")
def test_observed_inputs_without_velocity_or_switches():
    switches = {"latent": False, "varying": False, "correlated": False, "chains": 1, "max_draws": 50}
    posterior = fit(velocity=None, time=CELLS["true_time"], time_sd=None, **switches)
    np.testing.assert_allclose(posterior.summary["mean"], CELLS["true_time"])
    assert posterior.genes["length_scale"].nunique() == 1 and "velocity" not in posterior.curves()
    assert (posterior.genes["explained"] > 0.7).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"time_sd": 0}, "time_sd must be positive"),
        ({"time_sd": None}, "Give time"),
        ({"velocity": VELOCITY.values[:, :3]}, "velocity has shape"),
        ({"time": np.ones(20), "velocity": None}, "at least two values"),
        ({"branches": 2}, "Only the robust model"),
        ({"time": np.append(np.arange(19), 999)}, "'cell_20' lie far from the others"),
        ({"model": "robust", "time_sd": None}, "Give time_sd"),
        ({"model": "robust", "time_sd": 7}, "smaller time_sd"),
        ({"kernel": "rbf"}, "choose one of se"),
        ({"model": "Paper"}, "choose one of robust"),
        ({"chains": 0}, "chains must be"),
        ({"priors": {"rho": dist.Normal()}}, "no prior called 'rho'"),
        ({"priors": {"noise_sd": 1.0}}, "NumPyro distribution"),
        ({"priors": {"noise_sd": dist.Cauchy()}}, "negative values"),
        ({"priors": {"noise_sd": dist.HalfNormal(np.ones(3))}}, "has shape"),
        ({"bounds": (20, 30)}, "outside the bounds"),
        ({"bounds": (0, 10), "period": 10}, "both bounded and periodic"),
        ({"model": "robust", "solver": "dense"}, "add model='paper'"),
        ({"values": np.eye(5000, 5), "velocity": None, "time": np.arange(5000), "solver": "dense"}, "GB a chain"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(jb.InputError, match=message):
        fit(**changes)
