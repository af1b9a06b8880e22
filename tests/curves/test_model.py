"""The closed forms against `curve_model` and against brute force."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import stats
from scipy.linalg import orth
from scipy.special import softmax

from experiments.trials.designs import simulate_bulk
from jaxbasis.curves.model import curve_model
from jaxbasis.curves.noise import LOG_RATIOS, compute_residuals
from jaxbasis.curves.signal import compute_moments
from jaxbasis.curves.testing import adjust_p_values, compute_tail_probabilities


def test_the_posterior_is_that_of_the_numpyro_model(fit_curves, quick_compilation):
    """Given its scale and discrete sites the model is Gaussian, so autodiff and a grid of scales integrate it."""
    data, _ = simulate_bulk("paired", 0, gene_count=60)
    data.obs["age"], data.X[5, 3] = np.random.default_rng(0).normal(size=36), np.nan
    curves, gene = fit_curves(data, covariates="age"), 3
    inputs, noise, signal = curves.inputs, curves.noise_prior, curves.signal_prior
    arguments, ratio_index = (inputs, noise, signal, gene), curves.noise_posterior.ratio_indices[gene]
    shapes = {"curves": (12,), "effects": (2,), "subjects": (3, noise.loadings.shape[1])}

    def integrate_posterior(component, scale):
        start, unravel = ravel_pytree({name: jnp.zeros(shape) for name, shape in shapes.items()})

        def get_sites(point):
            return {"scale": scale, "ratio_index": ratio_index, "component": component} | unravel(point)

        def compute_log_joint(point):
            return log_density(curve_model, arguments, {}, get_sites(point))[0]

        def compute_curves(point):
            return handlers.substitute(curve_model, get_sites(point))(*arguments)

        precision, jacobian = -jax.hessian(compute_log_joint)(start), jax.jacobian(compute_curves)(start)
        mode = jnp.linalg.solve(precision, jax.grad(compute_log_joint)(start))
        log_weight = (
            compute_log_joint(mode) - jnp.linalg.slogdet(precision)[1] / 2 + jnp.log(scale)
        )  # the grid is logarithmic
        return log_weight, compute_curves(mode), jnp.diag(jacobian @ jnp.linalg.solve(precision, jacobian.T))

    grid = np.meshgrid(
        np.arange(signal.weights[0].size), noise.predict_scale(inputs.features[gene]) * np.geomspace(0.2, 5, 31)
    )
    with jax.enable_x64(True):
        log_weights, means, variances = map(
            np.asarray, jax.lax.map(lambda pair: integrate_posterior(*pair), [each.ravel() for each in grid])
        )
    weights = softmax(log_weights)
    mean = weights @ means
    actual = compute_moments(inputs, noise, signal, np.array([gene]), np.array([ratio_index]), np.eye(12)[None])
    np.testing.assert_allclose(actual[0][0], mean * inputs.units[gene], atol=1e-3)
    np.testing.assert_allclose(
        actual[1][0], weights @ (variances + (means - mean) ** 2) * inputs.units[gene] ** 2, rtol=0.1
    )


def test_residuals_and_filters_are_those_of_dense_generalized_least_squares(fit_curves):
    data, _ = simulate_bulk("paired", 0, gene_count=60)
    data.X[5, 3] = np.nan
    curves, genes = fit_curves(data[1:]), np.array([3])
    inputs, prior = curves.inputs, curves.noise_prior
    precisions = inputs.precisions[inputs.profiles[3]] / prior.column_factors
    is_seen, actual = precisions > 0, compute_residuals(inputs, prior, genes)
    shared = (prior.loadings @ prior.loadings.T * (inputs.subjects[:, None] == inputs.subjects))[is_seen][:, is_seen]
    values, design, expected = inputs.get_values(genes)[0, is_seen], orth(inputs.signal_basis[is_seen]), []
    for ratio in np.exp(LOG_RATIOS):
        precision = np.linalg.inv(np.diag(1 / precisions[is_seen]) + ratio * shared)
        gram, scores = design.T @ precision @ design, design.T @ precision @ values
        squares = values @ precision @ values - scores @ np.linalg.solve(gram, scores)
        expected.append([squares, np.linalg.slogdet(gram)[1] - np.linalg.slogdet(precision)[1]])
    squares, log_determinants = np.transpose(expected)
    np.testing.assert_allclose(actual.squares[0], squares, rtol=1e-6)
    assert np.ptp(actual.log_determinants[0] - log_determinants) < 1e-6  # they are defined up to a constant

    (block,) = prior.iterate_blocks(inputs, genes, np.array([12]))
    values, filters = inputs.get_values(genes[block.members]), block.whiten(inputs.design.T)
    np.testing.assert_allclose(values @ block.compose(filters).mT, block.whiten(values) @ filters.mT)


@pytest.mark.parametrize("dof", [3, 30, 1000])
def test_tail_probabilities_match_the_f_distribution_and_simulation(dof):
    statistics = stats.f.isf([0.9, 0.5, 0.05, 1e-3, 1e-6], 4, dof) * 4
    weights, groups = np.array([[1, 1, 1, 1], [2, 1, 0.5, 0.1]]), np.repeat([0, 1], 5)
    tails = compute_tail_probabilities(np.tile(statistics, 2), groups, weights, np.array([dof, dof]))
    np.testing.assert_allclose(tails[:5], [0.9, 0.5, 0.05, 1e-3, 1e-6], rtol=0.2)
    rng = np.random.default_rng(0)
    draws = rng.chisquare(1, (400_000, 4)) @ weights[1] / rng.chisquare(dof, 400_000) * dof
    np.testing.assert_allclose(tails[5:9], np.mean(draws > statistics[:4, None], axis=1), rtol=0.2)


def test_q_values_agree_with_scipy():
    p_values = np.random.default_rng(0).random(200) ** 3
    np.testing.assert_allclose(adjust_p_values(np.r_[np.nan, p_values])[1:], stats.false_discovery_control(p_values))
