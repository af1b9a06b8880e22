"""The prior over curves, learned from all genes, and each gene's posterior."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import softmax

from jaxbasis.curves.inputs import CurveInputs
from jaxbasis.curves.knots import compute_root
from jaxbasis.curves.noise import NoisePrior
from jaxbasis.curves.whitening import Block, orthonormalize, remove_span
from jaxbasis.runtime import map_in_threads

AMPLITUDES = np.geomspace(1e-3, 3e4, 18)  # of a gene's curves, as a variance relative to its noise scale
ROUND_COUNT = 8
PRIOR_GENE_COUNT = 10  # the smooth kernel counts for this many genes in each learned covariance
GENES_PER_STRATUM = 500
MAX_STRATUM_COUNT = 5


@dataclass(frozen=True, eq=False)
class SignalPrior:
    """A mixture over covariances and amplitudes. Its weights depend on the gene's stratum of expected noise."""

    roots: Float[np.ndarray, "covariance coefficient coefficient"]
    weights: Float[np.ndarray, "stratum covariance amplitude"]
    stratum_edges: Float[np.ndarray, " edge"]

    def get_weights(self, noise_variances: np.ndarray) -> Float[np.ndarray, "*gene covariance amplitude"]:
        return self.weights[np.searchsorted(self.stratum_edges, noise_variances)]


class _Regression(NamedTuple):
    """A block's whitened data, without its level and covariates, and in units of each gene's expected noise."""

    members: Int[np.ndarray, "group member"]
    gram: Float[np.ndarray, "group coefficient coefficient"]
    scores: Float[np.ndarray, "group member coefficient"]
    squares: Float[np.ndarray, "group member"]
    dofs: Float[np.ndarray, " group"]
    level_estimates: Float[np.ndarray, "group member"]  # if the curves were 0
    level_shifts: Float[np.ndarray, "group coefficient"]  # by how much each coefficient lowers that estimate
    level_variances: Float[np.ndarray, " group"]


class _Components(NamedTuple):
    """Each gene's posterior under each covariance and amplitude, on axes that make it diagonal."""

    axes: Float[np.ndarray, "group covariance axis axis"]  # a covariance's root times these gives coefficients
    eigenvalues: Float[np.ndarray, "group covariance axis"]
    scores: Float[np.ndarray, "group covariance member axis"]
    variances: Float[np.ndarray, "group covariance amplitude axis"]  # times scores, the mean; times scale, the variance
    scales: Float[np.ndarray, "group covariance member amplitude"]
    log_likelihood: Float[np.ndarray, "group covariance member amplitude"]


def _regress(inputs: CurveInputs, noise: NoisePrior, genes: np.ndarray, block: Block) -> _Regression:
    genes = genes[block.members]
    values = block.whiten(inputs.get_values(genes) / np.sqrt(noise.predict_scale(inputs.features[genes]))[..., None])
    covariates, design = block.whiten(inputs.covariates.T), block.whiten(inputs.design.T)
    basis, eigenvalues = orthonormalize(covariates)
    estimator = np.linalg.pinv(covariates)[:, :, :1]
    residuals, free_design = remove_span(values, basis), remove_span(design, basis)
    return _Regression(
        members=block.members,
        gram=free_design @ free_design.mT,
        scores=residuals @ free_design.mT,
        squares=np.vecdot(residuals, residuals),
        dofs=np.maximum(block.counts - np.isfinite(eigenvalues).sum(axis=1), 0),
        level_estimates=(values @ estimator)[..., 0],
        level_shifts=(design @ estimator)[..., 0],
        level_variances=np.sum(estimator**2, axis=(1, 2)),
    )


def _solve_components(data: _Regression, roots: np.ndarray, prior_dof: float) -> _Components:
    eigenvalues, axes = np.linalg.eigh(roots.mT @ data.gram[:, None] @ roots)
    eigenvalues = np.maximum(eigenvalues, 0)
    scores = data.scores[:, None] @ (roots @ axes)
    variances = 1 / (1 / AMPLITUDES[:, None] + eigenvalues[:, :, None])
    totals = prior_dof + np.maximum(data.squares[:, None, :, None] - scores**2 @ variances.mT, 0)
    dofs = prior_dof + data.dofs[:, None, None, None]
    log_determinants = np.log(AMPLITUDES[:, None] / variances).sum(axis=-1)[:, :, None]
    return _Components(
        axes, eigenvalues, scores, variances, totals / dofs, -0.5 * (log_determinants + dofs * np.log(totals))
    )


def _compute_probabilities(
    components: _Components, weights: Float[np.ndarray, "group member covariance amplitude"]
) -> np.ndarray:
    return softmax(components.log_likelihood + np.log(weights).swapaxes(1, 2), axis=(1, 3))


def fit_signal_prior(
    inputs: CurveInputs, noise: NoisePrior, genes: np.ndarray, ratio_indices: np.ndarray
) -> SignalPrior:
    """Maximize the marginal likelihood. One covariance gives all conditions one curve, and one lets them differ."""
    count, kernel = inputs.condition_count, inputs.knots.compute_prior_kernel()
    couplings = [np.ones((count, count)), (1 + np.eye(count)) / 2][count == 1 :]
    prior_roots = np.array([compute_root(np.kron(coupling, kernel)) for coupling in couplings])
    transforms = np.tile(np.eye(prior_roots.shape[1]), (len(couplings), 1, 1))  # from these to the learned roots

    noise_variances = noise.predict_scale(inputs.features[genes]) * inputs.units[genes] ** 2
    stratum_count = np.clip(len(genes) // GENES_PER_STRATUM, 1, MAX_STRATUM_COUNT)
    edges = np.quantile(noise_variances, np.arange(1, stratum_count) / stratum_count)
    strata = np.searchsorted(edges, noise_variances)
    weights = np.ones((stratum_count, len(couplings), len(AMPLITUDES)))

    regressions = [
        _regress(inputs, noise, genes, block) for block in noise.iterate_blocks(inputs, genes, ratio_indices)
    ]
    for round_index in range(ROUND_COUNT + 1):
        solved = [_solve_components(data, prior_roots @ transforms, noise.dof) for data in regressions]
        log_likelihood = np.empty((len(genes), *weights.shape[1:]))
        for data, components in zip(regressions, solved, strict=True):
            log_likelihood[data.members] = components.log_likelihood.swapaxes(1, 2)
        weights = np.array(
            [_fit_weights(log_likelihood[strata == index], start) for index, start in enumerate(weights)]
        )
        if round_index < ROUND_COUNT:
            probabilities = (
                _compute_probabilities(each, weights[strata[data.members]])
                for data, each in zip(regressions, solved, strict=True)
            )
            transforms = _update_transforms(transforms, zip(solved, probabilities, strict=True))
    return SignalPrior(prior_roots @ transforms, weights, edges)


def _fit_weights(log_likelihood: np.ndarray, weights: Float[np.ndarray, "covariance amplitude"]) -> np.ndarray:
    """Expectation-maximization, with one pseudo-gene spread over all components."""
    likelihood = softmax(log_likelihood.reshape(-1, weights.size), axis=1)
    for _ in range(20):
        counts = weights.ravel() * (1 / (likelihood @ weights.ravel()) @ likelihood) + 1 / weights.size
        weights = (counts / counts.sum()).reshape(weights.shape)
    return weights


def _update_transforms(transforms: np.ndarray, blocks: Iterator[tuple[_Components, np.ndarray]]) -> np.ndarray:
    """Rescale each covariance by its observed over its expected scores. Unlike EM's, this step ignores flat genes."""
    inverses = np.linalg.inv(transforms)
    observed, expected = PRIOR_GENE_COUNT * inverses @ inverses.mT, PRIOR_GENE_COUNT * np.eye(transforms.shape[1])
    for (axes, eigenvalues, scores, variances, scales, _), probabilities in blocks:
        # The cross products of two axes use the geometric mean of their posterior weights.
        weighted = scores * np.sqrt((probabilities / scales) @ (variances**2 / AMPLITUDES[:, None])) @ axes.mT
        observed = observed + np.sum(weighted.mT @ weighted, axis=0)
        information = probabilities.sum(axis=2)[:, :, None] @ variances * eigenvalues[:, :, None]
        expected = expected + np.sum(axes * information @ axes.mT, axis=0)
    steps = [
        np.linalg.solve(compute_root(one), compute_root(other)) for one, other in zip(expected, observed, strict=True)
    ]
    return transforms @ np.array(steps)


def compute_moments(
    inputs: CurveInputs,
    noise: NoisePrior,
    prior: SignalPrior,
    genes: np.ndarray,
    ratio_indices: np.ndarray,
    readout: Float[np.ndarray, "#gene output coefficient"] | None,
) -> tuple[Float[np.ndarray, "gene coefficient"], Float[np.ndarray, "gene output"]]:
    """Return the coefficients' posterior mean, and the variance of linear functions of them, on the model's scale."""
    means = np.empty((len(genes), inputs.design.shape[1]))
    variances = np.empty((len(genes), 0 if readout is None else readout.shape[1]))
    prior_scales = noise.predict_scale(inputs.features[genes])

    def regress_block(block: Block) -> _Regression:
        return _regress(inputs, noise, genes, block)

    for data in map_in_threads(regress_block, noise.iterate_blocks(inputs, genes, ratio_indices)):
        components = _solve_components(data, prior.roots, noise.dof)
        weights = prior.get_weights((prior_scales * inputs.units[genes] ** 2)[data.members])
        probabilities = _compute_probabilities(components, weights)
        loadings = prior.roots @ components.axes
        loadings = loadings - data.level_shifts[:, None, None] @ loadings  # the level's estimate moves with the curves
        shrunk = components.scores * (probabilities @ components.variances)
        means[data.members] = np.sum(shrunk @ loadings.mT, axis=1) + data.level_estimates[..., None]
        if readout is not None:
            block_readout = readout[data.members] if len(readout) > 1 else readout[None]
            variances[data.members] = _compute_variances(
                data, components, probabilities, block_readout[:, None] @ loadings[:, :, None], block_readout
            )
    scales = np.sqrt(prior_scales)[:, None] * inputs.units[genes, None]
    return means * scales, variances * scales**2


def _compute_variances(
    data: _Regression,
    components: _Components,
    probabilities: np.ndarray,
    loadings: Float[np.ndarray, "group covariance #member output axis"],
    readout: np.ndarray,
) -> Float[np.ndarray, "group member output"]:
    """Add the variance within the components, between them, and of the level."""
    weighted_scales = probabilities * components.scales
    within = np.sum(np.matvec(loadings**2, weighted_scales @ components.variances), axis=1)
    first, second = np.zeros((2, *within.shape))
    for index in map(int, np.flatnonzero(probabilities.max(axis=(0, 1, 2)) > 1e-6)):
        mean = np.matvec(loadings, components.scores * components.variances[:, :, None, index])
        first = first + np.sum(probabilities[..., index, None] * mean, axis=1)
        second = second + np.sum(probabilities[..., index, None] * mean**2, axis=1)
    level = (weighted_scales.sum(axis=(1, 3)) * data.level_variances[:, None])[..., None] * readout.sum(axis=-1) ** 2
    return within + np.maximum(second - first**2, 0) + level
