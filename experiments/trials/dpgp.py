"""Our own compact version of DPGP, the Dirichlet-process mixture of Gaussian processes of McDowell et al. (2018).

A cluster's mean is a draw from GP(0, K), with K squared-exponential. Its genes are N(mean, τ²K + σ²I). Each cluster has
its own length scale, τ² and σ², under the original's default priors. The sampler is not the original's: it updates all
genes at once, and takes length scales from a grid, so that in the eigenvectors of K every covariance is diagonal.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import entr, gammaln, softmax

CONCENTRATION = 1.0
CLUSTER_COUNT = 24  # a symmetric Dirichlet of this size approximates the process
LENGTH_SCALES = np.geomspace(0.04, 1, 8)  # as fractions of the time range
NOISE_SHAPE, NOISE_RATE = 12.0, 2.0  # σ² is inverse gamma; τ², and the length scale in time steps, are LogNormal(0, 1)
METROPOLIS_STEPS, INITIAL_METROPOLIS_STEPS = 4, 300


class Hyperparameters(NamedTuple):
    """Each field has one entry for each cluster."""

    length_index: np.ndarray  # an index into LENGTH_SCALES
    log_signal: np.ndarray  # log τ²
    log_noise: np.ndarray  # log σ²


class GibbsSampler:
    """Blocked Gibbs sampling for genes x times, in which NaN is a missing value."""

    def __init__(self, values, times, seed):
        self.rng = np.random.default_rng(seed)
        self.is_missing, self.values = np.isnan(values), np.nan_to_num(values)
        lags = (times[:, None] - times) / np.ptp(times)
        eigenvalues, self.eigenvectors = np.linalg.eigh(np.exp(-0.5 * (lags / LENGTH_SCALES[:, None, None]) ** 2))
        self.eigenvalues = np.maximum(eigenvalues, 0)
        self.log_length_prior = -0.5 * np.log(LENGTH_SCALES * (len(times) - 1)) ** 2
        self.hyperparameters = self._draw_hyperparameters()
        self._rotate_values()
        initial_means = self.values[self.rng.integers(len(values), size=CLUSTER_COUNT)]
        self.labels = np.argmax(self.values @ initial_means.T - 0.5 * np.sum(initial_means**2, axis=1), axis=1)
        # Otherwise the first cluster to learn the noise would absorb the genes of all the others.
        self._update_hyperparameters(*self._compute_cluster_totals(), INITIAL_METROPOLIS_STEPS)

    def run_sweep(self, merge=False):
        """`merge` is greedy, so it is for the burn-in only: Gibbs alone merges duplicate clusters very slowly."""
        totals = self._compute_cluster_totals()
        self._update_hyperparameters(*totals, METROPOLIS_STEPS)
        if merge:
            self._merge_best_pair(*totals)
            return
        means = self._draw_means(*totals[:2])
        self._draw_labels(totals[0], means)
        if self.is_missing.any():
            self._draw_missing(means)

    def _compute_cluster_totals(self):
        members = np.eye(CLUSTER_COUNT)[:, self.labels]
        return members.sum(1), members @ self.rotated, members @ self.squared

    def _rotate_values(self):
        self.rotated = self.values @ self.eigenvectors  # (length scale, gene, eigenvector)
        self.squared = self.rotated**2

    def _draw_hyperparameters(self):
        prior_weights = np.exp(self.log_length_prior)
        return Hyperparameters(
            self.rng.choice(len(prior_weights), CLUSTER_COUNT, p=prior_weights / prior_weights.sum()),
            self.rng.standard_normal(CLUSTER_COUNT),
            -np.log(self.rng.gamma(NOISE_SHAPE, 1 / NOISE_RATE, CLUSTER_COUNT)),
        )

    def _compute_variances(self, hyperparameters):
        """Return the variances of a cluster's mean, a gene's curve and the noise along each eigenvector."""
        mean_variance = self.eigenvalues[hyperparameters.length_index]
        return (
            mean_variance,
            np.exp(hyperparameters.log_signal)[:, None] * mean_variance,
            np.exp(hyperparameters.log_noise)[:, None],
        )

    def _compute_log_evidence(self, hyperparameters, sizes, sums, squares):
        """Return each cluster's log marginal likelihood, up to a constant for each gene."""
        mean_variance, gene_variance, noise_variance = self._compute_variances(hyperparameters)
        residual_variance, sizes = gene_variance + noise_variance, sizes[..., None]
        shrinkage = mean_variance / (residual_variance + sizes * mean_variance)
        log_determinant = sizes * np.log(residual_variance) + np.log1p(sizes * mean_variance / residual_variance)
        return -0.5 * np.sum(log_determinant + (squares - shrinkage * sums**2) / residual_variance, axis=-1)

    def _update_hyperparameters(self, sizes, sums, squares, step_count):
        def compute_log_posterior(state):
            length_index, log_signal, log_noise = state
            log_prior = self.log_length_prior[length_index] - 0.5 * log_signal**2
            log_prior -= NOISE_SHAPE * log_noise + NOISE_RATE * np.exp(-log_noise)
            indices = length_index, np.arange(CLUSTER_COUNT)
            return log_prior + self._compute_log_evidence(state, sizes, sums[indices], squares[indices])

        state = Hyperparameters(*map(np.where, [sizes > 0] * 3, self.hyperparameters, self._draw_hyperparameters()))
        current = compute_log_posterior(state)
        for _ in range(step_count):
            increments = 10 ** self.rng.uniform(-2, 0, (2, CLUSTER_COUNT)) * self.rng.standard_normal(
                (2, CLUSTER_COUNT)
            )
            length_index = (state.length_index + self.rng.choice([-1, 0, 0, 1], CLUSTER_COUNT)) % len(LENGTH_SCALES)
            proposal = Hyperparameters(length_index, state.log_signal + increments[0], state.log_noise + increments[1])
            proposed = compute_log_posterior(proposal)
            is_accepted = proposed - current > -self.rng.exponential(size=CLUSTER_COUNT)
            state = Hyperparameters(*map(np.where, [is_accepted] * 3, proposal, state))
            current = np.where(is_accepted, proposed, current)
        self.hyperparameters = state

    def _merge_best_pair(self, sizes, sums, squares):
        """Merge the pair that most raises the posterior, under the target's hyperparameters, if any does."""
        state, diagonal = self.hyperparameters, np.arange(CLUSTER_COUNT)
        # Shaped (source, target, eigenvector).
        sums, squares = (total[state.length_index].swapaxes(0, 1) for total in (sums, squares))
        merged_totals = sizes[:, None] + sizes, sums + sums[diagonal, diagonal], squares + squares[diagonal, diagonal]
        merged_evidence = self._compute_log_evidence(state, *merged_totals) + gammaln(np.maximum(merged_totals[0], 1))
        separate_evidence = self._compute_log_evidence(
            state, sizes, sums[diagonal, diagonal], squares[diagonal, diagonal]
        ) + gammaln(np.maximum(sizes, 1))
        gain = merged_evidence - separate_evidence[:, None] - separate_evidence - np.log(CONCENTRATION)
        # A merge loses the entropy of the assignments between overlapping clusters.
        entropy = entr(self.probabilities).sum(1)
        gain -= entropy[:, None] + entropy - entr(self.probabilities[:, None] + self.probabilities).sum(2)
        gain[(np.outer(sizes, sizes) == 0) | (diagonal[:, None] == diagonal)] = 0
        source, target = np.unravel_index(gain.argmax(), gain.shape)
        if gain[source, target] > 0:
            self.labels = np.where(self.labels == source, target, self.labels)

    def _draw_means(self, sizes, sums):
        mean_variance, gene_variance, noise_variance = self._compute_variances(self.hyperparameters)
        shrinkage = mean_variance / (gene_variance + noise_variance + sizes[:, None] * mean_variance)
        centre = shrinkage * sums[self.hyperparameters.length_index, np.arange(CLUSTER_COUNT)]
        return self.rng.normal(centre, np.sqrt(shrinkage * (gene_variance + noise_variance)))

    def _draw_labels(self, sizes, means):
        _, gene_variance, noise_variance = self._compute_variances(self.hyperparameters)
        precision = 1 / (gene_variance + noise_variance)
        mixture_weights = self.rng.gamma(sizes + CONCENTRATION / CLUSTER_COUNT) + 1e-300
        constants = np.log(mixture_weights) + 0.5 * np.sum(np.log(precision) - precision * means**2, axis=1)
        log_odds = np.empty((CLUSTER_COUNT, len(self.values)))
        for length_index in np.unique(self.hyperparameters.length_index):
            has_length = self.hyperparameters.length_index == length_index
            linear, square = (
                (precision * means)[has_length] @ self.rotated[length_index].T,
                precision[has_length] @ self.squared[length_index].T,
            )
            log_odds[has_length] = constants[has_length, None] + linear - 0.5 * square
        self.probabilities = softmax(log_odds, axis=0)
        self.labels = np.sum(self.probabilities.cumsum(0)[:-1] < self.rng.random(len(self.values)), axis=0)

    def _draw_missing(self, means):
        """Draw each gene's noiseless curve, and then its missing values given that curve."""
        _, gene_variance, noise_variance = self._compute_variances(self.hyperparameters)
        for cluster in np.unique(self.labels):
            genes, length_index = self.labels == cluster, self.hyperparameters.length_index[cluster]
            shrinkage = gene_variance[cluster] / (gene_variance[cluster] + noise_variance[cluster])
            centre = means[cluster] + shrinkage * (self.rotated[length_index, genes] - means[cluster])
            curves = (
                self.rng.normal(centre, np.sqrt(shrinkage * noise_variance[cluster]))
                @ self.eigenvectors[length_index].T
            )
            values, is_missing = self.values[genes], self.is_missing[genes]
            values[is_missing] = self.rng.normal(curves[is_missing], np.sqrt(noise_variance[cluster]))
            self.values[genes] = values
        self._rotate_values()


def sample_labels(values, times, seed, burn_in=120, draws=60):
    """Return cluster labels, shaped (draw, gene)."""
    sampler, labels = GibbsSampler(np.asarray(values, float), np.asarray(times, float), seed), []
    for sweep in range(burn_in + draws):
        sampler.run_sweep(merge=burn_in // 4 < sweep < burn_in and sweep % 3 == 0)
        labels.append(sampler.labels)
    return np.array(labels[burn_in:])


def compute_modal_labels(labels):
    """Return each gene's most frequent cluster."""
    return np.array([np.bincount(gene_labels).argmax() for gene_labels in labels.T])


def standardize_genes(table):
    """Scale each gene to mean 0 and SD 1, as the original does by default."""
    return table.sub(table.mean(axis=1), axis=0).div(table.std(axis=1, ddof=0), axis=0)
