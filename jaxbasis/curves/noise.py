"""The noise of the curve model: its prior, learned from all genes, and each gene's posterior given its residuals."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import gammaln, log_softmax, softmax

from jaxbasis.curves.inputs import CurveInputs
from jaxbasis.curves.whitening import Block, iterate_blocks, orthonormalize, remove_span
from jaxbasis.runtime import map_in_threads

LOG_RATIOS = np.arange(-8, 7.1, 0.75)  # of a gene's subject variance to its column variance
DOFS = np.geomspace(1, 200, 12)
RATIO_SDS = (0.5, 0.7, 0.85, 1.0, 1.15, 1.3, 1.5, 1.75, 2.0)
OUTLIER_PROBABILITY = 0.01  # that a gene's ratio is anywhere on the grid
ROUND_COUNT = 8
ROUND_GENE_COUNT = 1000
MAX_LEARNING_GENE_COUNT = 10_000
FACTOR_PRIOR_DOF = 20  # pulls the factor of a sample or subject towards its condition's


@dataclass(frozen=True, eq=False)
class NoisePrior:
    """A gene's covariance is scale * (column_factors / precision + ratio * loadings @ loadings.T within subjects)."""

    dof: float  # of the scale's inverse gamma distribution
    scale_coefficients: Float[np.ndarray, " feature"]  # of its log center
    ratio_coefficients: Float[np.ndarray, " feature"]  # of the center of the log ratio's normal distribution
    ratio_sd: float
    outlier_probability: float
    column_factors: Float[np.ndarray, " column"]
    subject_factors: Float[np.ndarray, " subject"]  # of their variance, which the loadings include
    loadings: Float[np.ndarray, "column term"]

    def predict_scale(self, features: np.ndarray) -> np.ndarray:
        return np.exp(features @ self.scale_coefficients)

    def compute_ratio_probabilities(self, features: np.ndarray) -> Float[np.ndarray, "*gene ratio"]:
        center = np.clip(features @ self.ratio_coefficients, LOG_RATIOS[0], LOG_RATIOS[-1])
        normal = softmax(-0.5 * ((LOG_RATIOS - center[..., None]) / self.ratio_sd) ** 2, axis=-1)
        return (1 - self.outlier_probability) * normal + self.outlier_probability / len(LOG_RATIOS)

    def iterate_blocks(self, inputs: CurveInputs, genes: np.ndarray, ratio_indices: np.ndarray) -> Iterator[Block]:
        return iterate_blocks(inputs, self.column_factors, self.loadings, genes, np.exp(LOG_RATIOS[ratio_indices]))


class Residuals(NamedTuple):
    """All that the restricted likelihood needs, at each ratio. Without subjects there is a single ratio."""

    squares: Float[np.ndarray, "gene ratio"]
    log_determinants: Float[np.ndarray, "gene ratio"]
    dofs: Float[np.ndarray, " gene"]

    def compute_log_likelihood(self, prior: NoisePrior, features: np.ndarray) -> Float[np.ndarray, "gene ratio"]:
        total = prior.dof * prior.predict_scale(features)[:, None] + self.squares
        return -0.5 * (self.log_determinants + (prior.dof + self.dofs[:, None]) * np.log(total))


class NoisePosterior(NamedTuple):
    probabilities: Float[np.ndarray, "gene ratio"]
    scales: Float[np.ndarray, "gene ratio"]
    dofs: Float[np.ndarray, " gene"]

    @property
    def ratio_indices(self) -> Int[np.ndarray, " gene"]:
        """The grid point nearest to the posterior mean of the log ratio."""
        return np.rint(self.probabilities @ np.arange(self.probabilities.shape[1])).astype(int)


def compute_residuals(inputs: CurveInputs, prior: NoisePrior, genes: Int[np.ndarray, " gene"]) -> Residuals:
    """Regress each gene once, as if subjects did not vary. Woodbury's identity then gives the result at each ratio."""
    ratios = np.exp(LOG_RATIOS) if prior.loadings.size else np.zeros(1)

    def regress_block(block: Block) -> tuple[np.ndarray, ...]:
        basis, eigenvalues = orthonormalize(block.scale(inputs.signal_basis.T))
        residuals = remove_span(block.scale(inputs.get_values(genes[block.members])), basis)
        is_used = np.isfinite(eigenvalues)
        squares = np.repeat(np.vecdot(residuals, residuals)[..., None], len(ratios), axis=-1)
        log_determinants = np.tile(np.log(eigenvalues).sum(axis=1, where=is_used)[:, None], len(ratios))
        if prior.loadings.size:
            overlaps, scores = block.project(basis), block.project(residuals)
            for index, variances in enumerate(np.multiply.outer(ratios, block.variances.reshape(len(basis), 1, -1))):
                shrinkage = variances / (1 + variances)
                gram = np.eye(basis.shape[1]) - overlaps * shrinkage @ overlaps.mT
                absorbed = scores @ (overlaps * shrinkage).mT
                squares[..., index] -= np.vecdot(scores * shrinkage, scores)
                squares[..., index] -= np.vecdot(absorbed @ np.linalg.inv(gram), absorbed)
                log_determinants[:, index] += np.log1p(variances).sum(axis=(1, 2)) + np.linalg.slogdet(gram)[1]
        return block.members, squares, log_determinants[:, None], (block.counts - is_used.sum(axis=1))[:, None]

    (squares, log_determinants), dofs = np.empty((2, len(genes), len(ratios))), np.empty(len(genes))
    blocks = iterate_blocks(inputs, prior.column_factors, prior.loadings, genes, np.ones(len(genes)))
    for members, *results in map_in_threads(regress_block, blocks):
        squares[members], log_determinants[members], dofs[members] = results
    return Residuals(np.maximum(squares, 0) * (dofs[:, None] > 0), log_determinants, np.maximum(dofs, 0))


def compute_posterior(residuals: Residuals, prior: NoisePrior, features: np.ndarray) -> NoisePosterior:
    logits = residuals.compute_log_likelihood(prior, features)
    if prior.loadings.size:
        logits = logits + np.log(prior.compute_ratio_probabilities(features) + 1e-300)
    dofs = prior.dof + residuals.dofs
    scales = (prior.dof * prior.predict_scale(features)[:, None] + residuals.squares) / dofs[:, None]
    return NoisePosterior(np.exp(log_softmax(logits, axis=1)), scales, dofs)


def fit_noise_prior(
    inputs: CurveInputs,
    ratio_sds: tuple[float, ...] = RATIO_SDS,
    outlier_probability: float = OUTLIER_PROBABILITY,
    known_scale: NoisePrior | None = None,
) -> NoisePrior:
    """Maximize the restricted likelihood, by turns over the priors of scale and ratio and over the shared factors."""
    zeros, term_count = np.zeros(inputs.features.shape[1]), inputs.subject_basis.shape[1]
    loadings = inputs.subject_basis / np.sqrt(1 + inputs.term_groups) / np.sqrt(max(term_count, 1))
    prior = NoisePrior(
        inputs.cell_dof + 1,
        zeros,
        zeros,
        2.0,
        outlier_probability,
        np.ones(len(inputs.shares)),
        np.ones(inputs.subjects.max() + 1),
        loadings,
    )
    if known_scale:
        prior = replace(prior, dof=known_scale.dof, scale_coefficients=known_scale.scale_coefficients)
    fit_gene_priors = partial(_fit_gene_priors, ratio_sds=ratio_sds, learns_scale=not known_scale)
    learns_columns = inputs.has_replicates and not inputs.cell_dof
    coarse, genes = inputs.merge_profiles(), inputs.select_genes(ROUND_GENE_COUNT)
    factors = _Factors(prior.column_factors, prior.subject_factors, np.ones(term_count))
    for _ in range(ROUND_COUNT if term_count or learns_columns else 0):
        residuals = compute_residuals(coarse, prior, genes)
        prior = fit_gene_priors(residuals, prior, inputs.features[genes])
        posterior = compute_posterior(residuals, prior, inputs.features[genes])
        previous, factors = factors, _update_factors(coarse, prior, genes, posterior, factors, learns_columns)
        scaled = loadings * np.sqrt(factors.subjects[inputs.subjects, None] * factors.terms)
        prior = replace(prior, column_factors=factors.columns, subject_factors=factors.subjects, loadings=scaled)
        if all(np.allclose(np.log(old), np.log(new), atol=0.1) for old, new in zip(previous, factors, strict=True)):
            break
    genes = inputs.select_genes(MAX_LEARNING_GENE_COUNT // (4 if term_count else 1))
    return fit_gene_priors(compute_residuals(inputs, prior, genes), prior, inputs.features[genes])


def _fit_gene_priors(
    residuals: Residuals, prior: NoisePrior, features: np.ndarray, ratio_sds: tuple[float, ...], learns_scale: bool
) -> NoisePrior:
    for _ in range(2 if prior.loadings.size else 1):
        probabilities = compute_posterior(residuals, prior, features).probabilities
        if learns_scale and (is_known := residuals.dofs >= 0.5).any():
            squares = np.exp(np.vecdot(probabilities, np.log(residuals.squares + 1e-300)))
            dof, coefficients = _fit_scale_prior(squares[is_known], residuals.dofs[is_known], features[is_known])
            prior = replace(prior, dof=dof, scale_coefficients=coefficients)
        if prior.loadings.size:
            prior = _fit_ratio_prior(residuals.compute_log_likelihood(prior, features), prior, features, ratio_sds)
    return prior


def _fit_scale_prior(squares: np.ndarray, dofs: np.ndarray, features: np.ndarray) -> tuple[float, np.ndarray]:
    """Fisher scoring of the center for each candidate of the degrees of freedom, which cannot exceed the genes'."""
    squares = np.maximum(squares, 1e-8 * np.median(squares) + 1e-20)
    candidates = np.unique(np.minimum(DOFS, max(len(squares) / 2, 1)))[:, None]
    projector = np.linalg.pinv(features).T
    coefficients = np.tile(np.log(squares / dofs) @ projector, (len(candidates), 1))
    information = candidates * dofs.mean() / (candidates + dofs.mean() + 2)
    for _ in range(12):
        prior_squares = candidates * np.exp(coefficients @ features.T)
        score = candidates - (candidates + dofs) * prior_squares / (prior_squares + squares)
        coefficients += np.clip(score @ projector / information, -0.7, 0.7)
    prior_squares = candidates * np.exp(coefficients @ features.T)
    log_likelihood = candidates * np.log(prior_squares) - (candidates + dofs) * np.log(prior_squares + squares)
    best = np.argmax(np.sum(log_likelihood / 2 + gammaln((candidates + dofs) / 2) - gammaln(candidates / 2), axis=1))
    return float(candidates[best, 0]), coefficients[best]


def _fit_ratio_prior(
    log_likelihood: np.ndarray, prior: NoisePrior, features: np.ndarray, sds: tuple[float, ...]
) -> NoisePrior:
    """Gauss-Newton steps of the center, for each candidate SD, on each gene's likelihood tabulated by center."""
    likelihood = softmax(log_likelihood, axis=1)
    centers, candidates = np.linspace(LOG_RATIOS[0], LOG_RATIOS[-1], 61), []
    for sd in sds:
        centered = replace(prior, ratio_sd=sd, ratio_coefficients=np.ones(1))
        table = np.log(likelihood @ centered.compute_ratio_probabilities(centers[:, None]).T + 1e-300)
        slopes, coefficients = np.gradient(table, centers, axis=1), np.zeros(features.shape[1])
        coefficients[0] = centers[table.sum(axis=0).argmax()]
        for _ in range(8):
            index = np.rint(np.interp(features @ coefficients, centers, np.arange(len(centers)))).astype(int)
            scores = slopes[np.arange(len(index)), index, None] * features
            coefficients += (
                np.linalg.solve(scores.T @ scores + np.eye(len(coefficients)), scores.sum(axis=0)).clip(-1, 1) / 2
            )
        candidates.append(replace(prior, ratio_coefficients=coefficients, ratio_sd=sd))
    marginals = [np.vecdot(likelihood, each.compute_ratio_probabilities(features)) for each in candidates]
    return candidates[np.log(np.array(marginals) + 1e-300).sum(axis=1).argmax()]


class _Factors(NamedTuple):
    """Variance factors that all genes share."""

    columns: np.ndarray
    subjects: np.ndarray
    terms: np.ndarray


def _update_factors(
    inputs: CurveInputs,
    prior: NoisePrior,
    genes: np.ndarray,
    posterior: NoisePosterior,
    factors: _Factors,
    learns_columns: bool,
) -> _Factors:
    """Multiply each factor by the ratio of its observed to its expected squared score (Fellner and Schall)."""
    ratio_indices, term_count = posterior.ratio_indices, len(factors.terms)
    sds = np.sqrt(posterior.scales[np.arange(len(genes)), ratio_indices])
    by_column, by_term = np.zeros((2, len(inputs.shares))), np.zeros((2, len(factors.subjects), term_count))
    all_residuals = np.zeros((len(genes), len(inputs.shares)))
    for block in prior.iterate_blocks(inputs, genes, ratio_indices):
        basis, _ = orthonormalize(block.whiten(inputs.signal_basis.T))
        residuals = remove_span(block.whiten(inputs.get_values(genes[block.members])), basis) / sds[block.members, None]
        shape, member_count, is_real = (len(basis), -1, *block.layout.shape), block.members.shape[1], block.layout >= 0
        residuals, basis = residuals.reshape(shape), basis.reshape(shape)
        expected = member_count * ((block.root_precisions > 0) - np.sum(basis**2, axis=1)).sum(axis=0)
        by_column[:, block.layout[is_real]] += np.sum(residuals**2, axis=(0, 1))[is_real], expected[is_real]
        if learns_columns:
            all_residuals[block.members[..., None], block.layout[is_real]] = residuals[:, :, is_real]
        if term_count:
            terms = block.whiten(prior.loadings.T).reshape(shape).transpose(0, 2, 3, 1)
            observed, absorbed = (np.sum((rows.swapaxes(1, 2) @ terms) ** 2, axis=2) for rows in (residuals, basis))
            sums = np.stack([observed, member_count * (np.sum(terms**2, axis=2) - absorbed)])
            by_term += np.einsum("xgst,g->xst", sums, np.exp(LOG_RATIOS[ratio_indices[block.members[:, 0]]]))
    columns, subjects, terms = factors
    if learns_columns:
        independence = _estimate_independent_fraction(all_residuals, by_column[1] / len(genes))
        by_column[1] *= inputs.shares
        columns = _update_within_conditions(columns, by_column, inputs.conditions, independence)
    if term_count:
        totals = np.array([np.bincount(inputs.term_groups, sums.sum(axis=0)) for sums in by_term]) + 1
        terms = terms * (totals[0] / totals[1])[inputs.term_groups]
        terms = np.maximum(terms / terms.max(), 1e-3)
        by_term[1] *= (totals[0] / totals[1])[inputs.term_groups]
        first_conditions = inputs.conditions[np.unique(inputs.subjects, return_index=True)[1]]
        subjects = _update_within_conditions(subjects, by_term.sum(axis=2), first_conditions)
    return _Factors(columns, subjects, terms)


def _estimate_independent_fraction(
    residuals: Float[np.ndarray, "gene column"], expected_squares: Float[np.ndarray, " column"]
) -> float:
    """Return the effective number of independent genes over their number, from the columns' excess correlation.

    Factors fitted to noise that genes share would favor the replicates that agree by chance, and so make false calls.
    """
    scaled = residuals * np.sqrt(np.maximum(expected_squares, 0) / (np.sum(residuals**2, axis=0) + 1e-300))
    gram, dof = scaled @ scaled.T if len(scaled) < scaled.shape[1] else scaled.T @ scaled, expected_squares.sum()
    mean_squared_correlation = (np.sum(gram**2) - dof) / max(dof * (dof - 1), 1)
    return 1 / max(mean_squared_correlation * len(residuals), 1)


def _update_within_conditions(
    factors: np.ndarray, sums: Float[np.ndarray, "2 unit"], conditions: np.ndarray, independence: float = 1
) -> np.ndarray:
    """A unit may be noisier than its condition's median, but not quieter: a few units that agree prove little."""
    observed, expected = factors * sums[0], np.maximum(sums[1], 1e-9)
    estimates = (observed + FACTOR_PRIOR_DOF * np.median(factors)) / (expected + FACTOR_PRIOR_DOF)
    centers = np.empty_like(estimates)
    for condition in np.unique(conditions):
        centers[conditions == condition] = np.median(estimates[conditions == condition])
    shrinkage = (expected + FACTOR_PRIOR_DOF) / (expected + FACTOR_PRIOR_DOF / independence)
    estimates = centers + shrinkage * np.maximum(estimates - centers, 0)
    return estimates / np.median(estimates)
