"""Competitive tests of gene sets that allow for the correlation of genes' noise, as camera does (Wu and Smyth 2012).

Only the noise's part of a score's variance is inflated by that correlation, so strong signals keep their power.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.special import bdtrc, stdtr

from jaxbasis.curves.testing import compute_tail_probabilities

UNSIGNED_DOF = 4  # squared noise that genes share is skewed, about as a t distribution with this many is in its tail
LEVEL_STRATUM_COUNT = 10


class SetStatistics(NamedTuple):
    statistics: Float[np.ndarray, "set score"]
    dofs: Float[np.ndarray, "set score"]

    @property
    def p_values(self) -> Float[np.ndarray, "set score"]:
        return 2 * stdtr(self.dofs, -np.abs(self.statistics))

    def combine_scores(self, weights: Float[np.ndarray, " score"]) -> Float[np.ndarray, " set"]:
        """Return the p-value of the weighted sum of squares of independent statistics."""
        groups = np.arange(len(self.statistics))
        dofs = np.clip(1 / ((1 / self.dofs) @ weights / weights.sum()), 1, 1e4)
        return compute_tail_probabilities(
            self.statistics**2 @ weights, groups, np.tile(weights, (len(groups), 1)), dofs
        )


class SetTester:
    def __init__(
        self, members: list[list[int]], residuals: Float[np.ndarray, "gene direction"], residual_dof: float
    ) -> None:
        """Each gene's `residuals` have unit length."""
        self.members, self.residuals, self.residual_dof = members, residuals, max(residual_dof, 1)
        self.sizes = np.array(list(map(len, members)))[:, None]
        rows = np.repeat(np.arange(len(members)), self.sizes[:, 0])
        self.averager = sparse.csr_array(
            (1 / self.sizes[rows, 0], (rows, np.concatenate(members))), (len(members), len(residuals))
        )
        self.independent_variances = 1 / self.sizes - 1 / len(residuals)

    def compare_signed(self, scores: Float[np.ndarray, "gene score"]) -> SetStatistics:
        """Test z-scores that are linear in the data, and so correlate as the residuals do."""
        noise = np.sum(self._center_means(self.residuals) ** 2, axis=1, keepdims=True)
        signal = np.maximum(self._estimate_variances(scores) - 1, 0) * self.independent_variances
        return self._standardize(scores, signal, noise, self.residual_dof)

    def compare_unsigned(self, scores: Float[np.ndarray, "gene score"]) -> SetStatistics:
        """Test z-scores of two-sided p-values, which correlate by at most the residuals' squared correlation."""
        independent = np.maximum(self._estimate_variances(scores), 1) * self.independent_variances
        return self._standardize(scores, independent, self._mean_squared_correlations[:, None], UNSIGNED_DOF)

    @cached_property
    def _mean_squared_correlations(self) -> Float[np.ndarray, " set"]:
        def sum_squares(rows: np.ndarray) -> float:
            return np.sum((rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows) ** 2)

        sizes = self.sizes[:, 0]
        means = (np.array([sum_squares(self.residuals[genes]) for genes in self.members]) - sizes) / np.maximum(
            sizes * (sizes - 1), 1
        )
        return np.maximum(means * self.residual_dof - 1, 1e-9) / max(self.residual_dof - 1, 1)

    def _center_means(self, values: np.ndarray) -> np.ndarray:
        return self.averager @ values - values.mean(axis=0)

    def _estimate_variances(self, scores: np.ndarray) -> Float[np.ndarray, "set score"]:
        """A set of highly expressed genes has larger scores of either sign."""
        return np.maximum(self.averager @ scores**2 - (self.averager @ scores) ** 2, scores.var(axis=0))

    def _standardize(self, scores: np.ndarray, known: np.ndarray, estimated: np.ndarray, dof: float) -> SetStatistics:
        """Satterthwaite's degrees of freedom, for a variance of which only one part is uncertain."""
        variances = known + estimated + 1e-12
        dofs = 1 / ((estimated / variances) ** 2 / dof + (known / variances) ** 2 / max(len(scores) - 2, 1) + 1e-12)
        return SetStatistics(self._center_means(scores) / np.sqrt(variances), dofs)


def compute_overlap_tests(
    members: list[list[int]], is_in_module: np.ndarray, level_ranks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return z-scores and p-values of each set's overlap with a module, against genes of the same levels.

    Changes are found more easily in abundant genes, so sets of those would otherwise be enriched in every module.
    """
    stratum_count = np.clip(len(level_ranks) // 200, 1, LEVEL_STRATUM_COUNT)
    strata = ((level_ranks + 1) / 2 * stratum_count).astype(int)
    expected = (np.bincount(strata, is_in_module) / np.bincount(strata))[strata]
    sizes, counts, rates = np.array(
        [(len(genes), is_in_module[genes].sum(), expected[genes].mean()) for genes in members]
    ).T
    return (counts - sizes * rates) / np.sqrt(sizes * rates * (1 - rates) + 1e-12), bdtrc(
        counts - 1, sizes.astype(int), rates
    )
