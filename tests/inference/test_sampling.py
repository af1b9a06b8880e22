"""The inference layer on small models whose posteriors are known."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from scipy import stats
from tqdm import tqdm

from jaxbasis import InputError, inference
from jaxbasis.inference import metric
from jaxbasis.inference.density import build_density
from jaxbasis.inference.diagnostics import compute_diagnostics, list_problems
from jaxbasis.inference.execution import use_precision
from jaxbasis.inference.mean_field import MeanField, Start, fit_mean_field
from jaxbasis.inference.nuts import Transition
from jaxbasis.inference.sampling import Sampler, run_chains, warm_up

pytestmark = pytest.mark.usefixtures("quick_compilation")
SDS = np.array([0.01, 1.0, 30.0])
COVARIANCE = np.outer(SDS, SDS) * (0.8 + 0.2 * np.eye(3))


@pytest.fixture(autouse=True)
def float64():
    with use_precision():
        yield


def gaussian_model(mean):
    numpyro.sample("x", dist.MultivariateNormal(mean, COVARIANCE))


def run_sampler(model, inputs, start, chain_count=4):
    transition = Transition(build_density(model, inputs)[0])
    sampler = Sampler(transition, inputs, start, np.ones_like(start.mean), 3.0, chain_count, np.random.default_rng(0))
    warm_up([sampler], tqdm(disable=True))
    run_chains([sampler], [500], tqdm(disable=True))
    return sampler


def test_the_mean_field_fit_under_vmap_finds_the_means_and_the_conditional_sds():
    means, density = np.array([[0.5, -2, 40], [-0.3, 1, 0]]), build_density(gaussian_model, np.zeros(3))[0]
    fit = jax.jit(
        jax.vmap(
            lambda mean, count: fit_mean_field(density, mean, Start({}, np.ones(3)), jax.random.key(0), count),
            (0, None),
        )
    )
    converged = fit(means, 1000)
    np.testing.assert_allclose((converged.mean - means) / SDS, 0, atol=0.1)
    np.testing.assert_allclose(converged.sd[0], np.diag(np.linalg.inv(COVARIANCE)) ** -0.5, rtol=0.15)
    assert converged.gradient_rms.max() < 0.1 < 1 < fit(means, 10).gradient_rms.min()


@pytest.mark.parametrize("max_dense_size", [3, 0])
def test_nuts_recovers_a_correlated_gaussian(max_dense_size, monkeypatch):
    monkeypatch.setattr(metric, "MAX_DENSE_SIZE", max_dense_size)
    draws = run_sampler(gaussian_model, SDS, MeanField(np.zeros(3), SDS / 2, 0)).collect("positions", 0, 500)
    error = compute_diagnostics(draws).bulk_ess ** -0.5
    assert (np.abs(draws.mean((0, 1)) / SDS - 1) < 4 * error).all()
    np.testing.assert_allclose(np.cov(np.concatenate(draws).T), COVARIANCE, rtol=0.2)


def test_subdivided_steps_reach_the_neck_of_a_funnel_without_diverging():
    def model(sd):
        numpyro.sample("x", dist.Normal(0, jnp.exp(numpyro.sample("log_scale", dist.Normal(0, sd)))).expand([2]))

    sampler = run_sampler(model, 1.25, MeanField(np.zeros(3), np.ones(3), 0), chain_count=16)
    is_in_neck = sampler.collect("positions", 0, 500)[..., 0] < -2.5
    assert is_in_neck.mean() == pytest.approx(stats.norm.cdf(-2), abs=4 * stats.sem(is_in_neck.mean(1)))
    assert is_in_neck.mean() > stats.norm.cdf(-2) / 2 and not sampler.collect("statistics", 0, 500).diverging.any()


def test_a_step_that_no_subdivision_resolves_diverges():
    def model(center):
        numpyro.factor("wall", -1e4 * (numpyro.sample("x", dist.Normal(center)) > 1))

    assert (
        run_sampler(model, 0.0, MeanField(np.zeros(1), np.full(1, 0.1), 0))
        .collect("statistics", 0, 500)
        .diverging.any()
    )


def test_retuning_corrects_a_poor_metric_and_lengthens_short_trajectories():
    sampler = run_sampler(gaussian_model, SDS, MeanField(np.zeros(3), SDS / 2, 0))
    sampler.tuning = sampler.tuning._replace(metric=np.diag(SDS / 5), max_trajectory_length=2.0)
    run_chains([sampler], [500], tqdm(disable=True))
    sampler.retune(500)
    np.testing.assert_allclose(sampler.tuning.metric @ sampler.tuning.metric.T, COVARIANCE, rtol=0.3)
    assert sampler.tuning.max_trajectory_length == 4


def test_chains_that_start_in_different_modes_stay_apart_and_are_reported():
    def model(center):
        numpyro.sample(
            "x", dist.MixtureSameFamily(dist.Categorical(np.array([0.999, 0.001])), dist.Normal(center, 0.1))
        )

    draws = run_sampler(model, np.array([-3.0, 3.0]), MeanField(np.zeros(1), np.full(1, 3.0), 0)).collect(
        "positions", 0, 500
    )
    assert set(np.sign(draws.mean((1, 2)))) == {-1, 1}
    assert "R-hat is above" in list_problems({"x": compute_diagnostics(draws)}, 0)[0]


def test_the_potential_has_jacobians_and_parameters_and_leaves_out_substituted_sites():
    def model(value):
        mean = numpyro.param("mean", 0.0) + numpyro.sample("fixed", dist.Normal())
        numpyro.sample("value", dist.Normal(mean, numpyro.sample("sd", dist.Exponential())), obs=value)

    density = build_density(handlers.substitute(model, {"fixed": 0.5}), 2.0)[0]
    assert density.shapes == (("mean", ()), ("sd", ()))
    expected = stats.norm.logpdf(0.5) + stats.expon.logpdf(np.e) + 1 + stats.norm.logpdf(2, 0.8, np.e)
    assert jax.jit(density.compute_potential)(2.0, np.array([0.3, 1.0])) == pytest.approx(-expected)
    with pytest.raises(InputError, match="'switch' is discrete"):
        build_density(lambda _: numpyro.sample("switch", dist.Bernoulli(0.5)), None)


def test_no_file_of_the_inference_layer_names_a_model():
    sources = [file.read_text("utf-8").lower() for file in Path(inference.__file__).parent.glob("*.py")]
    assert len(sources) > 5
    assert not [
        name
        for name in ("dgplvm", "robust", "paper", "basis_model", "jaxbasis.basis")
        for source in sources
        if name in source
    ]
