"""Tests of the curve model: the Bayes factor of a smooth effect, calibrated under the null hypothesis."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import log_ndtr

from jaxbasis.curves.inputs import CurveInputs
from jaxbasis.curves.noise import NoisePosterior, NoisePrior
from jaxbasis.curves.whitening import Block, orthonormalize, remove_span
from jaxbasis.runtime import map_in_threads

FDR = 0.05
EFFECT_SIZE = 10.0  # the squared z-score of an effect at the limit of detection, for which the test is most powerful
MIN_PROBABILITY = 1e-5  # ratios that are less probable are skipped


class Hypothesis(NamedTuple):
    """Each field holds patterns over the columns. Effects along `flat` and `nuisance` are allowed by the null."""

    flat: Float[np.ndarray, "column any"]
    nuisance: Float[np.ndarray, "column any"]  # the root of a prior covariance, in units of the noise
    effect: Float[np.ndarray, "column any"]  # the same, up to a factor


def compute_p_values(
    inputs: CurveInputs, prior: NoisePrior, posterior: NoisePosterior, hypothesis: Hypothesis
) -> Float[np.ndarray, " gene"]:
    """Average each gene's p-value over the posterior of its subject variance. NaN if it has no data on the effect."""
    genes, ratio_indices = np.nonzero(posterior.probabilities > MIN_PROBABILITY)

    def score_block(block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        basis, _ = orthonormalize(block.whiten(np.hstack([inputs.covariates, hypothesis.flat]).T))
        whitened = block.whiten(hypothesis.effect.T)
        effect, nuisance = remove_span(whitened, basis), remove_span(block.whiten(hypothesis.nuisance.T), basis)
        gram = nuisance @ nuisance.mT + np.eye(nuisance.shape[1])
        filters = effect - np.linalg.solve(gram, nuisance @ effect.mT).mT @ nuisance
        information, axes = np.linalg.eigh(filters @ effect.mT)
        information = np.where(information > 1e-10 * np.sum(whitened**2, axis=(1, 2))[:, None], information, 0)
        amplitude = EFFECT_SIZE / np.maximum(information.sum(axis=1, keepdims=True), 1e-300)
        variances = (information > 0) / (1 / amplitude + information)
        scores = inputs.get_values(genes[block.members]) @ block.compose(axes.mT @ filters).mT
        return block.members, np.vecdot(scores**2, variances[:, None]), variances * information

    statistics, groups, group_weights = np.empty(len(genes)), np.empty(len(genes), dtype=int), []
    group_count = 0
    for members, own, weights in map_in_threads(score_block, prior.iterate_blocks(inputs, genes, ratio_indices)):
        statistics[members], groups[members] = own, group_count + np.arange(len(members))[:, None]
        group_weights.append(weights)
        group_count += len(members)
    weights, dofs = np.concatenate(group_weights), np.empty(group_count)
    dofs[groups] = posterior.dofs[genes]
    p_values = compute_tail_probabilities(statistics / posterior.scales[genes, ratio_indices], groups, weights, dofs)
    probabilities = posterior.probabilities[genes, ratio_indices]
    return np.bincount(genes, probabilities * p_values) / np.bincount(genes, probabilities)


def compute_tail_probabilities(
    statistics: Float[np.ndarray, " item"],
    groups: Int[np.ndarray, " item"],
    weights: Float[np.ndarray, "group axis"],
    dofs: Float[np.ndarray, " group"],
) -> Float[np.ndarray, " item"]:
    """Return P(Σ weight χ²₁ / (χ²_dof / dof) > statistic), by a saddlepoint approximation (Kuonen 1999).

    The statistic is explicit in the saddlepoint, so each group's tail is tabulated and interpolated.
    """
    is_testable, dofs = weights.any(axis=1), dofs[:, None]
    weights = np.where(is_testable[:, None], weights, 1)[:, None]

    def sum_powers(point: np.ndarray, power: int) -> np.ndarray:
        return np.sum((weights / (1 - 2 * point[..., None] * weights)) ** power, axis=-1)

    low, high = np.zeros_like(dofs), 0.5 / weights.max(axis=-1)
    for _ in range(45):  # the saddlepoint at which the statistic is infinite
        middle = (low + high) / 2
        is_below = 2 * middle * sum_powers(middle, 1) < dofs
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    points = low * -np.expm1(-np.r_[-np.geomspace(7, 0.03, 16), np.geomspace(0.03, 20, 48)])
    table = sum_powers(points, 1) / (1 - 2 * points * sum_powers(points, 1) / dofs)
    cumulant = -0.5 * (
        np.log1p(-2 * points[..., None] * weights).sum(axis=-1) + dofs * np.log1p(2 * points * table / dofs)
    )
    curvature = 2 * sum_powers(points, 2) + 2 * sum_powers(points, 1) ** 2 / dofs
    root = np.sign(points) * np.sqrt(-2 * cumulant)
    log_tails = log_ndtr(-root - np.log(points * np.sqrt(curvature) / root) / root)

    # One call interpolates all groups, whose axes are laid end to end.
    span = np.log(table[:, [0, -1]])
    offsets = np.cumsum(np.r_[0, span[:-1, 1] - span[1:, 0] + 1])
    positions = np.clip(np.log(statistics + 1e-300), *span[groups].T) + offsets[groups]
    p_values = np.exp(np.interp(positions, (np.log(table) + offsets[:, None]).ravel(), log_tails.ravel()))
    return np.where(is_testable[groups], p_values, np.nan)


def adjust_p_values(p_values: Float[np.ndarray, " test"]) -> Float[np.ndarray, " test"]:
    """Benjamini and Hochberg's q-values, ignoring NaN. SciPy's would cost each command the import of `scipy.stats`."""
    order = np.argsort(-p_values)[: np.sum(~np.isnan(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.minimum.accumulate(p_values[order] * len(order) / np.arange(len(order), 0, -1))
    return adjusted


def compute_local_fdr(p_values: Float[np.ndarray, " test"]) -> Float[np.ndarray, " test"]:
    """Return each test's probability of being null, from Grenander's decreasing estimate of the p-values' density."""
    from scipy.optimize import isotonic_regression

    distinct, index, counts = np.unique(p_values, return_inverse=True, return_counts=True)
    spacings = isotonic_regression(np.diff(distinct, prepend=0) / counts, weights=counts).x
    return np.minimum(min(1, 2 * np.mean(p_values > 0.5)) * len(p_values) * spacings[index], 1)
