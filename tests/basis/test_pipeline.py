"""`jb.decompose` on data whose truth is known."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import pytest

import jaxbasis as jb
from jaxbasis.basis import fit as fast_path
from jaxbasis.basis.model import basis_model
from jaxbasis.basis.networks import BasisNetwork


def compute_rmse(fit, bumps):
    return float(np.sqrt(np.mean((fit.reconstruct(bumps.times).values[:, 0] - bumps.clean) ** 2)))


def test_recovers_the_bases_in_order_the_weights_and_the_noise(bumps, bumps_fit):
    between = np.linspace(0, 48, 101)
    assert bumps_fit.converged
    np.testing.assert_allclose(bumps_fit.bases(between), bumps.bases(between), atol=0.05)
    assert np.abs(bumps_fit.weights.values[:, 0] - bumps.weights).mean() < 0.06
    assert bumps_fit.noise_sd == pytest.approx(0.1, rel=0.05)


def test_a_seed_repeats_exactly_and_another_nearly(bumps, bumps_fit):
    assert jb.decompose(bumps.table, 3, "none").arrays.identical(bumps_fit.arrays)
    other = jb.decompose(bumps.table, 3, "none", seed=np.int64(1))
    assert not other.weights.equals(bumps_fit.weights)
    np.testing.assert_allclose(other.bases(), bumps_fit.bases(), atol=0.03)


def test_units_of_time_and_expression_do_not_matter(bumps, bumps_fit):
    rescaled = jb.decompose((bumps.table * 1e6).set_axis(1000 + 60 * bumps.times, axis=1), 3, "none")
    np.testing.assert_allclose(rescaled.weights / 1e6, bumps_fit.weights, atol=0.05)
    np.testing.assert_allclose(rescaled.bases(1000 + 60 * bumps.times), bumps_fit.bases(bumps.times), atol=0.02)


def test_missing_values_are_predicted_from_the_rest(bumps):
    is_missing = np.random.default_rng(1).random(bumps.table.shape) < 0.3
    is_missing[7] = True
    fit = jb.decompose(bumps.table.mask(is_missing), 3, "none")
    assert fit.excluded.to_dict("records") == [{"name": "g7", "reason": "no values"}]
    error = fit.reconstruct(bumps.times).values[:, 0] - np.delete(bumps.clean, 7, axis=0)
    assert np.sqrt(np.mean(error[np.delete(is_missing, 7, axis=0)] ** 2)) < 0.08


def test_conditions_with_different_times_get_comparable_weights(bumps):
    halves = {"even": bumps.table.iloc[:, ::2], "odd": bumps.table.iloc[:, 1::2]}
    fit = jb.decompose(halves, 3, "none")
    assert abs(fit.weights.diff("condition")).mean() < 0.1
    assert fit.time_ranges.loc["odd"].tolist() == [bumps.times[1], 48]


def test_the_number_of_bases_is_chosen_by_held_out_error(bumps):
    fit = jb.decompose(bumps.table, transform="none")
    assert fit.n_bases == 3
    assert fit.held_out_error[2] > 2 * fit.held_out_error[3] > 2 * 0.1


def test_three_times_are_too_few_to_hold_one_out(bumps):
    table = bumps.table.iloc[:, [3, 10, 16]]
    fit = jb.decompose(table, transform="none")
    assert fit.n_bases == 3
    assert np.abs(fit.reconstruct(table.columns)[:, 0] - table.values).mean() < 0.1


def test_identical_genes_are_fitted(bumps):
    table = 0 * bumps.table + np.sin(bumps.times / 8)
    np.testing.assert_allclose(jb.decompose(table, 3).reconstruct(bumps.times)[:, 0], table, atol=0.01)


def test_needless_bases_are_named_and_cancel_nothing(bumps):
    fit = jb.decompose(bumps.table, 8, "none")
    assert fit.used_bases.values.tolist() == [True] * 3 + [False] * 5
    assert any("supports 3 of the 8" in note for note in fit.notes)
    assert fit.bases()[:3].min() > -0.1


def test_geometric_times_resolve_an_early_burst():
    rng = np.random.default_rng(0)
    times = np.r_[0, np.geomspace(0.1, 100, 19)]
    bases = np.array([np.exp(-2 * np.log((times + 1e-9) / peak) ** 2) for peak in (0.4, 4, 40)])
    clean = rng.exponential(size=(400, 3)) @ bases
    fit = jb.decompose(pd.DataFrame(clean + 0.05 * rng.normal(size=clean.shape), columns=times), 3, "none")
    assert fit.time_axis.is_warped
    np.testing.assert_allclose(fit.bases(times), bases, atol=0.05)


def test_many_genes_start_from_a_sample_and_fit_as_well(bumps, bumps_fit, monkeypatch):
    monkeypatch.setattr(fast_path, "MAX_COLD_START_PATTERN_COUNT", 200)
    monkeypatch.setattr(fast_path, "WARM_UP_PATTERN_COUNT", 100)
    assert compute_rmse(jb.decompose(bumps.table, 3, "none"), bumps) < 1.05 * compute_rmse(bumps_fit, bumps)


def test_says_when_it_has_not_converged(bumps):
    with pytest.warns(jb.ConvergenceWarning, match="raise max_steps"):
        fit = jb.decompose(bumps.table, 3, "none", max_steps=10)
    assert not fit.converged
    assert "NOT converged" in fit.notes[-1]


@pytest.mark.parametrize(
    ("networks", "weights"), [("point", "point"), ("gaussian", "lognormal"), ("gaussian", "point")]
)
def test_the_papers_other_posteriors(bumps, networks, weights):
    posteriors = {"network_posterior": networks, "weight_posterior": weights}
    fit = jb.decompose(bumps.table, 3, "none", noise_sd=0.1, max_steps=2000, **posteriors)
    assert compute_rmse(fit, bumps) < 0.06
    assert fit.noise_sd == pytest.approx(0.1)
    assert (fit.weights_sd.max() > 0) == (weights == "lognormal")
    assert (fit.bases_sd().mean() > 1e-3) == (networks == "gaussian")


def test_a_fork_can_swap_the_network(bumps):
    class Sinusoids(BasisNetwork):
        def features(self, time):
            return jnp.sin(nn.Dense(24)(time))

    assert compute_rmse(jb.decompose(bumps.table, 3, "none", network=Sinusoids()), bumps) < 0.06


@pytest.mark.filterwarnings("ignore::jaxbasis.ConvergenceWarning")
def test_a_fork_can_change_the_model(bumps, bumps_fit):
    def sparser_model(*arguments):
        with numpyro.handlers.trace() as sites:
            basis_model(*arguments)
        numpyro.factor("penalty", -1000 * sites["weights"]["value"][0].sum())

    fit = jb.decompose(bumps.table, 3, "none", model=sparser_model, max_steps=2000)
    assert fit.weights[0].sum() < 0.7 * bumps_fit.weights[0].sum()


def test_the_callers_precision_is_left_alone_and_does_not_matter(bumps, bumps_fit):
    assert not jax.config.jax_enable_x64
    with jax.enable_x64(True):
        np.testing.assert_allclose(jb.decompose(bumps.table, 3, "none").weights, bumps_fit.weights, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_bases": 21}, "only 20 distinct times"),
        ({"n_bases": 0}, "n_bases must be"),
        ({"n_bases": 2.5}, "n_bases must be"),
        ({"seed": -1}, "seed must be"),
        ({"transform": "log"}, "transform must be one of"),
        ({"transform": "counts"}, "negative"),
        ({"noise_sd": 0}, "noise_sd must be positive"),
    ],
)
def test_bad_options_are_refused(bumps, options, message):
    with pytest.raises(jb.InputError, match=message):
        jb.decompose(bumps.table, **options)


@pytest.mark.parametrize(("transform", "message"), [("none", "all 0"), ("auto", "Nothing is left.*constant")])
def test_data_without_signal_is_refused(bumps, transform, message):
    with pytest.raises(jb.InputError, match=message):
        jb.decompose(0 * bumps.table, 3, transform)


def test_a_gene_absent_from_one_condition_has_no_weights_there():
    table = jb.simulate_trends(n_times=10, n_genes=40, n_clusters=2).table
    fit = jb.decompose({"WT": table, "KO": table[1:]}, n_bases=2)
    assert fit.weights.isnull().any("basis").to_pandas().sum().to_dict() == {"WT": 0, "KO": 1}
    assert np.isnan(fit.predict([0.5], "gene_1").sel(condition="KO")).all()
    assert jb.cluster(fit).notna().all()
