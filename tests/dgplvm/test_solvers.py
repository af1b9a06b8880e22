"""Each solver against a joint Gaussian that is built entry by entry."""

import itertools
from dataclasses import replace

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import logsumexp

from jaxbasis.dgplvm import dense, paper
from jaxbasis.dgplvm.hilbert import HilbertBasis
from jaxbasis.dgplvm.inputs import Grid, ModelInputs, Parameters, Patterns, Settings, WeightInformation
from jaxbasis.dgplvm.kernels import KERNELS
from jaxbasis.dgplvm.priors import NAMES, build_default_priors
from jaxbasis.dgplvm.solvers import SOLVERS
from jaxbasis.dgplvm.times import draw_points
from jaxbasis.dgplvm.weights import sample_mixed_weights

pytestmark = pytest.mark.usefixtures("float64")
TIME = np.array([0.0, 0.6, 1.5, 2.1])
GRID_TIMES = np.linspace(-1.5, 3.5, 60)
MIXING = np.linalg.cholesky([[1, 0.6], [0.6, 1]])
PARAMETERS = Parameters(
    KERNELS["se"],
    np.array([0.8, 1.1]),
    *np.array([[[2, 1], [0.7, 1]], [[0.5, 0.8], [0.4, 0.3]], [[1, -1], [0, 0.5]]]),
    MIXING,
)
VALUES = np.random.default_rng(0).normal(size=(4, 2, 2))
WITH_GAPS = np.where(np.isin(np.arange(16), [1, 6, 7]).reshape(4, 2, 2), np.nan, VALUES)


def build_inputs(values, basis_size=40, **settings):
    basis, priors = HilbertBasis.on_interval(-4.0, 6.0, basis_size), dict.fromkeys(NAMES, dist.Exponential(np.ones(2)))
    cells = np.arange(4), TIME, np.full(4, 0.5), np.ones(4, bool)
    grid, random = Grid(GRID_TIMES, basis.evaluate(GRID_TIMES), np.zeros(60)), np.random.default_rng(2)
    reference, singular_values = random.uniform(0.1, 2, (2, basis_size))  # no information may change the posterior
    directions = stats.ortho_group.rvs(basis_size, random_state=random)
    information = WeightInformation(
        np.ones((basis_size, 2, 2)), np.array([1, 3]), reference, directions, singular_values
    )
    outputs = np.nan_to_num(values), Patterns.from_values(values)
    return jax.device_put(
        ModelInputs(*outputs, *cells, priors, KERNELS["se"], information, Settings(**settings), basis, grid)
    )


def build_joint_covariance(name, parameters, time):
    """Of the noiseless outputs, flattened as (cell, channel, gene)."""
    mixing = np.eye(2) if parameters.mixing is None else parameters.mixing
    blocks = np.asarray(KERNELS[name].blocks((time[:, None] - time)[..., None], parameters.length_scale))
    entries, scale = list(itertools.product(range(len(time)), range(2), range(2))), parameters.signal_sd
    return np.array(
        [
            [(mixing[d] * scale[a] * blocks[a, b, i, j] * scale[b]) @ mixing[e] for j, b, e in entries]
            for i, a, d in entries
        ]
    )


def compute_exact_density(name, parameters, values, time=TIME):
    covariance = build_joint_covariance(name, parameters, time) + np.diag(np.tile(parameters.noise_sd.ravel() ** 2, 4))
    residual = (values - parameters.intercept).ravel()
    seen = ~np.isnan(residual)
    return stats.multivariate_normal(cov=covariance[np.ix_(seen, seen)]).logpdf(residual[seen])


@pytest.mark.parametrize(
    ("solver", "name", "mixing", "values", "site", "shape", "tolerance"),
    [
        ("dense", "se", MIXING, WITH_GAPS, "unused", (1,), 1e-9),
        ("dense", "matern32", None, VALUES, "unused", (1,), 1e-9),
        ("reference", "matern52", MIXING, WITH_GAPS, "_white_curves", (2, 8), 1e-5),
        ("spectral", "se", MIXING, WITH_GAPS, "_weights", (40, 2), 1e-5),
        ("spectral", "matern52", None, VALUES, "_weights", (100, 2), 2e-3),
        ("spectral", "matern32", MIXING, VALUES, "_weights", (200, 2), 1e-2),
    ],
)
def test_each_solver_gives_the_joint_gaussian(solver, name, mixing, values, site, shape, tolerance):
    """What a solver samples is Gaussian given the times, so Laplace's method integrates it out exactly."""
    parameters, observe = PARAMETERS._replace(kernel=KERNELS[name], mixing=mixing), SOLVERS[solver]
    inputs = build_inputs(values, shape[0], latent=False, is_rough=name != "se")

    @jax.jit
    @jax.value_and_grad
    def density(flat):
        return log_density(observe, (parameters, inputs), {}, {site: flat.reshape(shape)})[0]

    marginal, gradient = density(np.zeros(np.prod(shape)))
    if solver != "dense":
        precision = np.array([gradient - density(unit)[1] for unit in np.eye(len(gradient))]) / (2 * np.pi)
        marginal += (gradient @ np.linalg.solve(2 * np.pi * precision, gradient) - np.linalg.slogdet(precision)[1]) / 2
    assert marginal == pytest.approx(compute_exact_density(name, parameters, values), abs=tolerance)


def test_the_dense_solvers_own_gradient_matches_differences():
    inputs = build_inputs(WITH_GAPS)
    gradient = jax.jit(
        jax.grad(
            lambda time: dense.compute_log_likelihood(PARAMETERS._replace(kernel=KERNELS["matern32"]), inputs, time)
        )
    )(TIME)
    ahead, behind = (
        [compute_exact_density("matern32", PARAMETERS, WITH_GAPS, TIME + step) for step in sign * np.eye(4)]
        for sign in (1e-5, -1e-5)
    )
    np.testing.assert_allclose(gradient, np.subtract(ahead, behind) / 2e-5, atol=1e-6)


def test_the_grid_sums_each_cells_time_out():
    inputs, free = build_inputs(WITH_GAPS), np.random.default_rng(1).normal(size=(40, 2))

    @jax.jit
    def run():
        trace = handlers.trace(handlers.substitute(SOLVERS["spectral"], {"_weights": free})).get_trace(
            PARAMETERS, inputs
        )
        prior_sd = inputs.basis.compute_weight_sd(KERNELS["se"], PARAMETERS.length_scale)
        sample = handlers.substitute(sample_mixed_weights, {"_weights": free})
        return sample("_weights", prior_sd, PARAMETERS, inputs.information), trace["outputs"]["fn"].log_factor

    weights, summed = jax.device_get(run())
    curves = PARAMETERS.intercept + np.swapaxes(inputs.grid.functions @ weights, 0, 1) * PARAMETERS.signal_sd @ MIXING.T
    by_point = np.nansum(stats.norm.logpdf(WITH_GAPS[:, None], curves, PARAMETERS.noise_sd), axis=(2, 3))
    log_prior = stats.norm.logpdf(GRID_TIMES, TIME[:, None], 0.5) + np.log(GRID_TIMES[1] - GRID_TIMES[0])
    np.testing.assert_allclose(summed, logsumexp(by_point + log_prior, axis=1), atol=1e-5)


def test_points_of_a_long_grid_are_drawn_in_proportion_to_their_weights():
    points, weights = [0, 16, 17, 150, 299], np.array([1, 2, 3, 1, 3]) / 10
    rows = np.zeros((4000, 300))
    rows[:, points] = weights
    drawn, counts = np.unique(jax.jit(draw_points)(jax.random.PRNGKey(0), rows), return_counts=True)
    assert list(drawn) == points and stats.chisquare(counts, 4000 * weights).pvalue > 1e-3


def test_the_dense_solvers_cell_log_likelihood_leaves_that_cell_out():
    actual = jax.jit(dense.compute_cell_log_likelihoods)(PARAMETERS, build_inputs(WITH_GAPS), TIME)
    others = [np.where((np.arange(4) == cell)[:, None, None], np.nan, WITH_GAPS) for cell in range(4)]
    expected = [
        compute_exact_density("se", PARAMETERS, WITH_GAPS) - compute_exact_density("se", PARAMETERS, values)
        for values in others
    ]
    np.testing.assert_allclose(actual, expected)


def test_the_dense_solvers_curves_have_the_conditional_mean_and_spread():
    inputs, new_time = build_inputs(WITH_GAPS), np.array([1.0])
    draw = jax.vmap(lambda key: dense.draw_weights(key, PARAMETERS, inputs, TIME))
    weights = np.asarray(jax.jit(draw)(jax.random.split(jax.random.key(0), 4000)))
    drawn = (
        np.einsum("am,nmk->nak", inputs.basis.evaluate(new_time)[:, 0], weights) * PARAMETERS.signal_sd @ MIXING.T
    ).reshape(-1, 4)

    joint, residual = (
        build_joint_covariance("se", PARAMETERS, np.append(TIME, new_time)),
        (WITH_GAPS - PARAMETERS.intercept).ravel(),
    )
    seen = np.flatnonzero(~np.isnan(residual))
    noisy = joint[np.ix_(seen, seen)] + np.diag(np.tile(PARAMETERS.noise_sd.ravel() ** 2, 4)[seen])
    regression = np.linalg.solve(noisy, joint[seen, 16:]).T
    sd = np.sqrt(np.diag(joint[16:, 16:] - regression @ joint[seen, 16:]))
    assert np.abs((drawn.mean(0) - regression @ residual[seen]) / sd).max() < 4 / np.sqrt(4000)
    np.testing.assert_allclose(drawn.std(0), sd, rtol=0.05)


VARIANTS = [switches for switches in itertools.product([False, True], repeat=4) if switches[0] or not switches[1]]


@pytest.mark.parametrize(("derivatives", "scaled", "varying", "correlated"), VARIANTS)
def test_the_four_switches_give_the_papers_twelve_variants(derivatives, scaled, varying, correlated):
    inputs = build_inputs(VALUES[:, : 1 + derivatives], solver="dense", scaled=scaled, correlated=correlated)
    priors = build_default_priors(*np.ones((2, 1 + derivatives, 2)), 1.0, varying)
    inputs, model = replace(inputs, priors=priors), handlers.seed(paper.paper_model, 0)

    def sampled():
        trace = handlers.trace(model).get_trace(inputs)
        return {
            name: site["value"] for name, site in trace.items() if site["type"] == "sample" and not site["is_observed"]
        }

    expected = {"time": (4,), "intercept": (2,)} | dict.fromkeys(NAMES[:3], (2,) if varying else (1,))
    expected |= {"derivative_intercept": (2,)} if derivatives else {}
    expected |= dict.fromkeys(NAMES[3:5], (2,)) if scaled else {}
    expected |= {"_mixing": (2, 2)} if correlated else {}
    assert {name: value.shape for name, value in jax.eval_shape(sampled).items()} == expected


def test_many_genes_are_mixed_at_low_rank():
    gene_count = paper.MAX_FULL_RANK_GENES + 4
    mixing = np.asarray(jax.jit(handlers.seed(lambda: paper.sample_mixing(gene_count), 0))())
    shared, own = np.split(mixing, [paper.LOW_RANK], axis=1)
    np.testing.assert_allclose(np.diag(mixing @ mixing.T), 1)
    assert not np.triu(mixing, 1).any() and np.linalg.matrix_rank(shared) == paper.LOW_RANK
    assert (np.count_nonzero(own, axis=0) == 1).all() and np.count_nonzero(shared[-1]) == paper.LOW_RANK
