"""Choose the tree by held-out likelihood, with a quick mixture of curves on the leading principal components.

Real noise is never normal, so one more curve always predicts held-out cells better than one fewer. A split is therefore
set against the best continuum: it is kept if held-out cells are likelier with a gap between its two branches than under
any density that has a single mode there.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import spatial
from scipy.special import softmax, xlogy

from jaxbasis.dgplvm.path import NOISE_FLOOR
from jaxbasis.dgplvm.prepare import compute_principal_axes
from jaxbasis.dgplvm.tree import MAX_BRANCHES

COMPONENT_COUNT = 20
KNOT_COUNT = 30
KNOTS_PER_BIN = 3  # the cells of one bin count as simultaneous
FOLD_COUNT = 5
MIN_LOG_LIKELIHOOD_RATIO = 3.0  # the flattest continuum reaches this in about 1% of tests
MIN_DISTANCE = 3.0  # noise SDs; closer normals have no gap
MIN_SHARE = 0.03  # of the cells at one time, below which a branch does not exist there
MIN_BATCH_COSINE = 0.9  # two groups whose difference keeps its direction so well are batches
WINDOWS = ((0.5, 1.0), (0.75, 1.0), (0.9, 1.0), (0.3, 0.7))  # quantiles of a branch's times, where a split is tried
FITTED_PROPOSAL_COUNT = 6

type Membership = Float[np.ndarray, "cell branch"]

_KNOTS = np.arange(KNOT_COUNT)
_SMOOTHER = np.exp(-((_KNOTS[:, None] - _KNOTS) ** 2) / 4)
_SLOPES, _CURVATURES = (np.diff(np.eye(KNOT_COUNT), order, 0) for order in (1, 2))
_ROUGHNESS = 0.02 * _SLOPES.T @ _SLOPES + _CURVATURES.T @ _CURVATURES


class Branching(NamedTuple):
    """The branch with the most late cells comes first, and each other leaves an earlier one."""

    branches: Int[np.ndarray, " cell"]
    parents: tuple[int, ...]  # of the branches after the first
    splits: Float[np.ndarray, " split"]  # positions
    has_groups: bool = False  # whether the cells also fall into groups that are not branches


class Sample(NamedTuple):
    scores: Float[np.ndarray, "cell component"]
    knots: Int[np.ndarray, " cell"]  # a pilot estimate of the times; fixed, or one curve would wind through two tips

    def select_cells(self, rows: np.ndarray) -> "Sample":
        return Sample(self.scores[rows], self.knots[rows])


class Separation(NamedTuple):
    """Of two branches."""

    distance: Float[np.ndarray, " knot"]  # in noise SDs; 0 where either does not exist
    peak: int  # the knot at which they are most clearly apart
    start: int  # the knot from which they are at least half as far apart as that


class Mixture(NamedTuple):
    """A free curve for each branch, with normal noise."""

    curves: Float[np.ndarray, "branch knot component"]
    counts: Float[np.ndarray, "branch knot"]  # smoothed
    whitening: Float[np.ndarray, "component component"]

    @property
    def shares(self) -> Float[np.ndarray, "branch knot"]:
        return self.counts / self.counts.sum(0)

    def compute_membership(self, sample: Sample) -> Membership:
        residuals = sample.scores @ self.whitening - (self.curves @ self.whitening)[:, sample.knots]
        return softmax(np.log(self.shares[:, sample.knots]) - (residuals**2).sum(2) / 2, 0).T

    def measure_separation(self, pair: list[int]) -> Separation:
        distance = np.linalg.norm(np.subtract(*self.curves[pair]) @ self.whitening, axis=1)
        distance *= self.shares[pair].min(0) > MIN_SHARE
        peak = int(np.argmax(distance * self.counts[pair].min(0) ** 0.25))
        return Separation(distance, peak, np.flatnonzero(np.append(True, distance[:peak] < distance[peak] / 2))[-1])

    def has_own_tip(self, branch: int, knot: int) -> bool:
        """False if the branch only passes where another does, at some other time."""
        points, is_other = self.curves @ self.whitening, (np.arange(len(self.curves)) != branch)[:, None]
        distances = np.linalg.norm(points[is_other & (self.shares > MIN_SHARE)] - points[branch, knot], axis=1)
        return distances.min(initial=np.inf) > MIN_DISTANCE


def find_branches(
    outputs: Float[np.ndarray, "cell channel gene"], rough: np.ndarray, error_sd: float, branch_count: int | None
) -> Branching:
    """Split one branch at a time, until there are `branch_count` or the held-out cells support no more."""
    flat = outputs.reshape(len(outputs), -1)
    axes = compute_principal_axes(flat, min(COMPONENT_COUNT, 1 + len(flat) // 10))
    sample = Sample(flat @ axes, _assign_knots(flat @ axes, rough, error_sd))
    membership, has_groups = np.ones((len(flat), 1)), False
    for _ in range(2 * MAX_BRANCHES):
        if membership.shape[1] == (branch_count or MAX_BRANCHES):
            break
        log_ratio, mixture, pair = _split_branch(sample, membership)
        if not branch_count and log_ratio < MIN_LOG_LIKELIHOOD_RATIO:
            break
        membership, difference = mixture.compute_membership(sample), np.subtract(*mixture.curves[pair])
        (distance, peak, _), early = mixture.measure_separation(pair), np.sort(sample.knots)[: 1 + len(flat) // 4]
        by_gene = ((axes @ difference[peak]).reshape(outputs.shape[1:]) ** 2).sum(0)
        # Batches, sexes and conditions are apart from the start, and dropouts divide the cells by one gene.
        is_fate = np.median(distance[early]) < distance[peak] / 2 and by_gene.max() < by_gene.sum() / 2
        if branch_count or (is_fate and not _has_early_gap(sample, mixture, pair)):
            continue
        # Take the groups out and try again.
        direction, scores = compute_principal_axes(difference[[peak] if is_fate else early], 1), sample.scores
        cosines = np.abs(difference @ direction)[:, 0] / (np.linalg.norm(difference, axis=1) + 1e-12)
        if not is_fate and np.median(cosines[sample.knots]) < MIN_BATCH_COSINE:  # conditions, which differ by time
            scores = scores + membership[:, -1:] * difference[sample.knots]
        sample = sample._replace(scores=scores - scores @ direction @ direction.T)
        membership[:, pair[0]] += membership[:, -1]
        membership, has_groups = membership[:, :-1], True
    return _build_branching(sample, membership)._replace(has_groups=has_groups)


def _has_early_gap(sample: Sample, mixture: Mixture, pair: list[int]) -> bool:
    """Whether the pair's gap also divides the earliest cells, which other branches' free curves may have shared out."""
    peak, cells = (
        mixture.measure_separation(pair).peak,
        sample.select_cells(sample.knots <= np.quantile(sample.knots, 0.25)),
    )
    difference, counts = np.subtract(*mixture.curves[pair, peak]), mixture.counts[pair, peak]
    start = (
        _fit_mixture(sample, np.ones((len(sample.knots), 1)), 1).curves[0, cells.knots]
        + difference * counts[1] / counts.sum()
    )
    progress = _project_points(*(part @ mixture.whitening for part in (cells.scores, start, start - difference)))
    return _compute_log_ratio(_count_cells(progress, cells.knots)) > MIN_LOG_LIKELIHOOD_RATIO


def _build_branching(sample: Sample, membership: Membership) -> Branching:
    membership = membership[:, np.argsort(-(sample.knots**4) @ membership)]
    mixture, parents, splits = _fit_mixture(sample, membership, 1), [], []
    for branch in range(1, membership.shape[1]):
        starts = [mixture.measure_separation([other, branch]).start for other in range(branch)]
        parents.append(int(np.argmax(starts)))
        splits.append(np.mean(sample.knots < max(starts) - KNOTS_PER_BIN))
    thresholds = np.random.default_rng(0).uniform(size=(len(membership), 1))
    branches = (membership.cumsum(1)[:, :-1] < thresholds).sum(1)
    return Branching(branches, tuple(parents), np.array(splits))


def _assign_knots(scores: np.ndarray, rough: np.ndarray, error_sd: float) -> Int[np.ndarray, " cell"]:
    """Average the rough times of similar cells. Their own count a little, or the two ends of a cycle would mix."""
    features, neighbor_count = scores[:, : COMPONENT_COUNT // 2], 1 + int(np.sqrt(len(rough)))
    radius = np.median(spatial.KDTree(features).query(features[:200], neighbor_count)[0][:, -1])
    features = np.column_stack([features, rough / error_sd * radius / 5])
    time = rough[spatial.KDTree(features).query(features, neighbor_count)[1]].mean(1)
    return np.digitize(time, np.linspace(*np.quantile(time, [0.01, 0.99]), KNOT_COUNT + 1)[1:-1])


def _fit_mixture(sample: Sample, membership: Membership, iteration_count: int, delays: np.ndarray | int = 0) -> Mixture:
    """Expectation-maximisation, in which each cell keeps its first membership for its delay."""
    scores, indicators = sample.scores, (sample.knots == _KNOTS[:, None]).astype(float)
    for iteration in range(iteration_count):
        weights = membership.T[:, None] * indicators
        counts, sums = weights.sum(2) + 1e-6, weights @ scores
        penalty = _ROUGHNESS * (counts.sum(1) / KNOT_COUNT + 3)[:, None, None]
        curves = np.linalg.solve(counts[..., None] * np.eye(KNOT_COUNT) + penalty, sums)
        cross = np.concatenate(curves).T @ np.concatenate(sums - counts[..., None] * curves / 2)
        covariance = (scores.T @ scores - cross - cross.T) / len(scores) + NOISE_FLOOR**2 * np.eye(len(cross))
        mixture = Mixture(curves, counts @ _SMOOTHER, np.linalg.inv(np.linalg.cholesky(covariance)).T)
        membership = np.where(np.reshape(delays, (-1, 1)) > iteration, membership, mixture.compute_membership(sample))
    return mixture


def _split_branch(sample: Sample, membership: Membership) -> tuple[float, Mixture, list[int]]:
    """The clearest split: its log likelihood ratio, a mixture with one more branch, and its parent's and own index."""
    fitted, proposals = [], sorted(_propose_splits(sample, membership), key=lambda proposal: -proposal[0])
    for _, parent, moved, delays in proposals[:FITTED_PROPOSAL_COUNT]:
        start = np.column_stack([membership, moved * membership[:, parent]])
        start[:, parent] -= start[:, -1]
        mixture, pair = _fit_mixture(sample, start, 12, delays), [parent, membership.shape[1]]
        has_tips = all(mixture.has_own_tip(branch, mixture.measure_separation(pair).peak) for branch in pair)
        fitted.append((_cross_validate(sample, mixture, pair) if has_tips else -np.inf, mixture, pair))
    return max(fitted, key=lambda split: split[0])


def _propose_splits(sample: Sample, membership: Membership) -> Iterator[tuple[float, int, np.ndarray, np.ndarray]]:
    """By two means in a window of time, from which the split then spreads, so that its labels stay consistent.

    Yield how clear it is, its parent, and for each cell the share that goes to the new branch and the delay.
    """
    branches = membership.argmax(1)
    residuals = sample.scores - _fit_mixture(sample, membership, 1).curves[branches, sample.knots]
    for parent, window in product(np.unique(branches), WINDOWS):
        ends = np.quantile(sample.knots[branches == parent], window, method="nearest")
        lag = np.abs(sample.knots - sample.knots.clip(*ends))
        rows = np.flatnonzero((branches == parent) & (lag == 0))
        centered = residuals[rows] - residuals[rows].mean(0)
        for along in (centered @ compute_principal_axes(centered, 3)).T:
            is_moved = along > np.quantile(along, [0.05, 0.95]).mean()
            for _ in range(5):
                means = [centered[side].sum(0) / max(side.sum(), 1) for side in (~is_moved, is_moved)]
                is_moved = (progress := _project_points(centered, *means)) > 0.5
            moved = np.full(len(branches), 0.5)
            moved[rows] = is_moved if is_moved.mean() < 0.5 else ~is_moved
            yield _compute_log_ratio(_count_cells(progress, sample.knots[rows])), parent, moved, lag // KNOTS_PER_BIN


def _cross_validate(sample: Sample, mixture: Mixture, pair: list[int]) -> float:
    """The log likelihood ratio of a gap between the pair, with each cell set between curves fitted without it."""
    counts, membership = [], mixture.compute_membership(sample)
    for fold in range(FOLD_COUNT):
        is_fitted = np.arange(len(membership)) % FOLD_COUNT != fold
        refitted = _fit_mixture(sample.select_cells(is_fitted), membership[is_fitted], 2)
        distance, peak, start = refitted.measure_separation(pair)
        is_apart = (distance > max(MIN_DISTANCE, distance[peak] / 2)) & (start <= _KNOTS)
        cells = sample.select_cells(~is_fitted & is_apart[sample.knots])
        cells = cells.select_cells(np.isin(refitted.compute_membership(cells).argmax(1), pair))
        ends = (refitted.curves[pair] @ refitted.whitening)[:, cells.knots]
        counts.append(_count_cells(_project_points(cells.scores @ refitted.whitening, *ends), cells.knots))
    return _compute_log_ratio(np.sum(counts, axis=0))


def _project_points(points: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Onto the line from `start` (0) to `stop` (1)."""
    return ((points - start) * (stop - start)).sum(-1) / (((stop - start) ** 2).sum(-1) + 1e-12)


def _count_cells(progress: np.ndarray, knots: np.ndarray) -> Int[np.ndarray, "bin 3"]:
    """In equal intervals around one end, the middle and the other end, by bin of time."""
    is_in_bin = knots // KNOTS_PER_BIN == np.arange(KNOT_COUNT // KNOTS_PER_BIN)[:, None]
    return is_in_bin.astype(int) @ (np.abs(progress[:, None] - [0, 0.5, 1]) < 1 / 6)


def _compute_log_ratio(counts: Int[np.ndarray, "bin 3"]) -> float:
    """A density with one mode has at least as many cells in the middle as at its emptier end. Negative if so."""
    pair = np.array([counts[:, ::2].min(1).sum(), counts[:, 1].sum()], dtype=float)
    return float(np.sign(pair[0] - pair[1]) * xlogy(pair, 2 * pair / max(pair.sum(), 1)).sum())
