"""Genes' z-scores and residuals: what tests of gene sets and views of the samples need."""

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri, stdtr

from jaxbasis.curves.knots import compute_root
from jaxbasis.curves.posterior import GeneCurves
from jaxbasis.curves.testing import EFFECT_SIZE
from jaxbasis.curves.whitening import orthonormalize, remove_span

MAX_DIRECTION_COUNT = 10
COMPONENT_GENE_COUNT = 2000


def find_trend_directions(
    curves: GeneCurves, condition: int
) -> tuple[Float[np.ndarray, "column direction"], Float[np.ndarray, " direction"]]:
    """Return uncorrelated smooth patterns in one condition, and their weights in a test for any trend."""
    inputs = curves.inputs
    sizes = curves.arrays["column_size"].to_numpy() * (inputs.conditions == condition)
    patterns = curves.knots.build_interpolator(inputs.times) @ compute_root(curves.knots.compute_trend_kernel())
    patterns -= sizes @ patterns / sizes.sum()
    variances, axes = np.linalg.eigh(patterns.T * sizes @ patterns)
    kept = np.flatnonzero(variances > 1e-9 * variances[-1])[-MAX_DIRECTION_COUNT:]
    return patterns @ axes[:, kept], variances[kept] / (variances[kept] + variances.sum() / EFFECT_SIZE)


def compute_trend_scores(
    curves: GeneCurves, condition: int, patterns: Float[np.ndarray, "column pattern"]
) -> Float[np.ndarray, "gene pattern"]:
    """Return z-scores of each gene's slope on each pattern in one condition; standard normal without a trend."""
    inputs, posterior = curves.inputs, curves.noise_posterior
    genes, indicators = np.arange(len(inputs.values)), np.eye(inputs.condition_count)[inputs.conditions]
    scores = np.empty((len(genes), patterns.shape[1]))
    for block in curves.noise_prior.iterate_blocks(inputs, genes, posterior.ratio_indices):
        basis, _ = orthonormalize(block.whiten(np.hstack([inputs.covariates, indicators]).T))
        filters = remove_span(block.whiten(patterns.T * indicators[:, condition]), basis)
        filters /= np.linalg.norm(filters, axis=-1, keepdims=True) + 1e-9
        scores[block.members] = block.whiten(inputs.get_values(block.members)) @ filters.mT
    scores /= np.sqrt(posterior.scales[genes, posterior.ratio_indices])[:, None]
    return np.copysign(ndtri(stdtr(posterior.dofs[:, None], -np.abs(scores)).clip(1e-300)), scores)


def compute_residual_directions(curves: GeneCurves) -> tuple[Float[np.ndarray, "gene direction"], float]:
    """Return each gene's whitened residuals at unit length, and their degrees of freedom."""
    inputs, posterior = curves.inputs, curves.noise_posterior
    residuals: np.ndarray = np.empty(inputs.values.shape, np.float32)
    for block in curves.noise_prior.iterate_blocks(inputs, np.arange(len(residuals)), posterior.ratio_indices):
        basis, _ = orthonormalize(block.whiten(inputs.signal_basis.T))
        whitened = remove_span(block.whiten(inputs.get_values(block.members)), basis)
        residuals[block.members] = whitened.take(np.argsort(block.layout, axis=None)[-len(inputs.times) :], axis=-1)
    dof = float(np.median(posterior.dofs) - curves.noise_prior.dof)
    if dof < 0.5:  # one pool of cells at each stage shows no correlation, so these are directions that have none
        return np.random.default_rng(0).choice([-0.1, 0.1], (len(residuals), 100)), 100.0
    return residuals / (np.linalg.norm(residuals, axis=1, keepdims=True) + 1e-30), dof


def compute_principal_axes(
    rows: Float[np.ndarray, "row column"],
) -> tuple[np.ndarray, Float[np.ndarray, "axis column"]]:
    """Return the singular values and right singular vectors. For a tall matrix, its Gram matrix gives them sooner."""
    if len(rows) <= rows.shape[1]:
        return np.linalg.svd(rows, full_matrices=False)[1:]
    variances, axes = np.linalg.eigh(rows.T @ rows)
    return np.sqrt(variances.clip(0))[::-1], axes.T[::-1]


def compute_sample_components(curves: GeneCurves) -> Float[np.ndarray, "column 2"]:
    """Return two principal components of the residuals about the curves, with subjects and covariates left in."""
    inputs = curves.inputs
    genes = inputs.select_genes(COMPONENT_GENE_COUNT)
    residuals = np.nan_to_num(inputs.values[genes] - curves.means[genes].reshape(len(genes), -1) @ inputs.design.T)
    residuals *= np.sqrt(inputs.precisions[inputs.profiles[genes]])
    residuals /= np.median(np.abs(residuals), axis=1, keepdims=True) + 1e-3 * np.abs(residuals).mean() + 1e-300
    strengths, axes = compute_principal_axes(np.pad(residuals, ((0, 1), (0, 0))))
    return axes[:2].T * strengths[:2] / np.sqrt(len(genes))
