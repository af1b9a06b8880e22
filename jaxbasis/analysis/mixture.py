"""Gaussian mixtures with one shared covariance, grown a component at a time.

Growing by splits needs no random starts, so nearly equal data get nearly equal clusters.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Points = Float[np.ndarray, "point dimension"]
Responsibilities = Float[np.ndarray, "component point"]

SPLIT_CANDIDATE_COUNT = 3
TRIAL_STEPS = 8
MAX_STEPS = 300
TOLERANCE = 1e-5  # nats per point


class Mixture(NamedTuple):
    means: Float[np.ndarray, "component dimension"]
    whitener: Float[np.ndarray, "dimension dimension"]  # points @ whitener have unit covariance within a component
    proportions: Float[np.ndarray, " component"]

    def assign_points(self, points: Points) -> tuple[Responsibilities, float]:
        """Each point's probability of each component, and the part of the log likelihood that needs them."""
        centres = self.means @ self.whitener
        logits = (centres @ self.whitener.T) @ points.T
        logits += (np.log(self.proportions) - 0.5 * np.sum(centres**2, axis=1))[:, None]
        top = logits.max(axis=0)
        logits -= top
        # exp is several times faster in float32, unless it underflows.
        responsibilities = np.exp(logits.astype(np.float32).clip(-80, 0)).astype(float)
        total = responsibilities.sum(axis=0)
        responsibilities *= 1 / total
        return responsibilities, float(np.mean(top + np.log(total)))

    def compute_shared_term(self, second_moment: Float[np.ndarray, "dimension dimension"]) -> float:
        """The rest of the mean log likelihood, up to a constant."""
        return np.linalg.slogdet(self.whitener)[1] - 0.5 * np.vdot(self.whitener, second_moment @ self.whitener)

    def label_points(self, points: Points) -> np.ndarray:
        return self.assign_points(points)[0].argmax(axis=0)

    def compute_bic(self, points: Points) -> float:
        """Up to a constant; lower is better."""
        parameter_count = self.means.size + len(self.means)
        log_likelihood = self.assign_points(points)[1] + self.compute_shared_term(points.T @ points / len(points))
        return parameter_count * np.log(len(points)) - 2 * len(points) * log_likelihood


def grow_mixtures(points: Points, shrinkage: float) -> Iterator[Mixture]:
    """Mixtures of 1, 2, ... components. `shrinkage`, from 0 to 1, moves the covariance towards a sphere."""
    mixture, _ = run_em(points, np.ones((1, len(points))), shrinkage, 1)
    while True:
        yield mixture
        trials = [
            run_em(points, responsibilities, shrinkage, TRIAL_STEPS)
            for responsibilities in _propose_splits(points, mixture)
        ]
        best, _ = max(trials, key=lambda trial: trial[1])
        mixture, _ = run_em(points, best.assign_points(points)[0], shrinkage)


def run_em(
    points: Points, responsibilities: Responsibilities, shrinkage: float, max_steps: int = MAX_STEPS
) -> tuple[Mixture, float]:
    """Expectation-maximisation from some shares. Also returns the mean log likelihood."""
    second_moment, identity = points.T @ points / len(points), np.eye(points.shape[1])
    floor = 1e-8 * np.trace(second_moment) + 1e-30
    points, last = np.asfortranarray(points), -np.inf  # which makes both products below faster
    for _ in range(max_steps):
        sizes = responsibilities.sum(axis=1) + 1e-9
        means, proportions = responsibilities @ points / sizes[:, None], sizes / len(points)
        covariance = second_moment - (means.T * proportions) @ means
        covariance = (1 - shrinkage) * covariance + (shrinkage * covariance.diagonal().mean() + floor) * identity
        mixture = Mixture(means, np.linalg.inv(np.linalg.cholesky(covariance)).T, proportions)
        responsibilities, log_likelihood = mixture.assign_points(points)
        log_likelihood += mixture.compute_shared_term(second_moment)
        if abs(log_likelihood - last) < TOLERANCE:
            break
        last = log_likelihood
    return mixture, log_likelihood


def _propose_splits(points: Points, mixture: Mixture) -> Iterator[Responsibilities]:
    """Cut one of the widest components in two, with width measured first as it is and then against the others'."""
    responsibilities, _ = mixture.assign_points(points)
    for metric in (np.eye(points.shape[1]), mixture.whitener):
        measured, centres = points @ metric, mixture.means @ metric
        scatters = [
            (measured.T * responsibility) @ measured - responsibility.sum() * np.outer(centre, centre)
            for responsibility, centre in zip(responsibilities, centres, strict=True)
        ]
        widths, axes = np.linalg.eigh(scatters)
        # Against the shared covariance, only the width beyond it says that a component hides two.
        excess = widths[:, -1] - (responsibilities.sum(axis=1) if metric is mixture.whitener else 0)
        for component in np.argsort(-excess)[:SPLIT_CANDIDATE_COUNT]:
            moved = responsibilities[component] * ((measured - centres[component]) @ axes[component, :, -1] > 0)
            split = np.vstack([responsibilities, moved])
            split[component] -= moved
            yield split
