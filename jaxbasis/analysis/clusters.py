"""Gene modules. They come from the genes' own curves, and so do not depend on the bases or the seed."""

from collections.abc import Iterator
from itertools import islice
from numbers import Integral
from typing import Literal, NamedTuple, get_args

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.spatial.distance import pdist
from threadpoolctl import threadpool_limits

from jaxbasis.analysis.mixture import Mixture, Points, grow_mixtures, run_em
from jaxbasis.basis.result import Decomposition
from jaxbasis.curves.scores import compute_principal_axes
from jaxbasis.curves.testing import FDR, adjust_p_values, compute_local_fdr
from jaxbasis.data.blocks import split_genes
from jaxbasis.errors import InputError, format_names
from jaxbasis.runtime import one_blas_thread

Method = Literal["auto", "curve", "shape", "kmeans"]

MAX_CLUSTERS = 200
MAX_CHOSEN_CLUSTERS = 30
SEARCH_GENE_COUNT = 4000  # the number of modules is chosen on this many genes
REFINEMENT_GENE_COUNT = 30_000
GENES_PER_DIMENSION = 8
MAX_DIMENSION_COUNT = 16
MIN_AXIS_STRENGTH = 0.03  # of the strongest
MAX_FLAT_PROBABILITY = 0.2  # of a gene that is given a shape
EARLY_STOPPING_ROUNDS = 3
SHAPE_SHRINKAGE = 0.3  # real modules blend into each other, and a free covariance would cut them along faint directions
MIN_MODULE_FRACTION = 0.02  # of the changing genes; falsely called genes would make up smaller modules
MIN_SHAPE_GAIN = 0.05  # nats per gene; by BIC alone, thousands of real genes would go on splitting
MAX_ADJACENT_CORRELATION = 0.75  # adjacent modules that correlate more than this are one shape
MAX_SHAPE_CORRELATION = 0.97  # any that correlate more than this are
MAX_ADJACENT_DISTANCE = 4.0  # between means, in within-module SDs
MAX_RELATIVE_KURTOSIS = 1.1  # kurtosis, relative to a Gaussian's


class _Features(NamedTuple):
    """The genes that are not flat, as points, in the canonical order of the genes."""

    genes: np.ndarray
    points: Points
    shrinkage: float
    flat_probabilities: Float[np.ndarray, " gene"]  # of all genes
    axes: Float[np.ndarray, "column axis"]


def cluster(fit: Decomposition, n_clusters: int | None = None, method: Method = "auto") -> pd.Series:
    """Group the genes of `fit` into modules.

    Args:
        n_clusters: The number of modules, up to 200. By default it is chosen from the data, and may be 1.
        method: "curve" groups genes whose curves are alike in all conditions; "shape" ignores their amplitude and
            level. "auto" takes "shape" if the genes of a module differ in amplitude, as real genes mostly do. "kmeans"
            is the paper's k-means on the weights, with k from 2 to 20 by silhouette.

    Returns:
        Each gene's module, numbered from 1 by size. `attrs["method"]` names the method used, and `attrs["flat"]` the
        module of the genes that do not change, if there is one.
    """
    genes = fit.arrays.indexes["gene"]
    if method not in get_args(Method):
        raise InputError(f"method must be one of {format_names(get_args(Method))}, not {method!r}.")
    max_count = min(len(genes), MAX_CLUSTERS)
    if n_clusters is not None and not (isinstance(n_clusters, Integral) and 1 <= n_clusters <= max_count):
        raise InputError(f"The number of clusters must be a whole number from 1 to {max_count}, not {n_clusters!r}.")

    with one_blas_thread():
        if method == "kmeans":
            labels = 1 + _run_kmeans(np.nan_to_num(fit.weights).reshape(len(genes), -1), n_clusters)
        else:
            labels, method = _assign_modules(fit, n_clusters, method)
    tie_breakers = np.bincount(labels, fit.gene_curves.inputs.level_ranks)
    numbers = np.argsort(np.lexsort((tie_breakers, -np.bincount(labels)))) + 1
    modules = pd.Series(numbers[labels], index=genes, name="cluster")
    modules.attrs = {"method": method, "flat": None if labels.all() else int(numbers[0])}
    return modules


def compute_module_probabilities(fit: Decomposition, modules: pd.Series) -> pd.DataFrame:
    """Return genes x modules: each gene's probability of belonging to each of `modules`, from `cluster(fit)`."""
    labels, flat = modules.reindex(fit.arrays.indexes["gene"]).to_numpy(), modules.attrs.get("flat")
    if pd.isna(labels).any():
        raise InputError("modules lacks some of the fit's genes; give the result of jb.cluster for this fit.")
    names = [name for name in np.unique(labels) if name != flat]
    with one_blas_thread():
        features = _build_features(fit, "curve" if modules.attrs.get("method") == "curve" else "shape", keeps_flat=True)
        table = pd.DataFrame(0.0, fit.arrays.indexes["gene"], pd.Index(np.unique(labels), name="module"))
        if names:
            shares = labels[features.genes] == np.array(names)[:, None]
            is_member = shares.any(axis=0)
            mixture, _ = run_em(features.points[is_member], shares[:, is_member].astype(float), features.shrinkage, 1)
            table[names] = mixture.assign_points(features.points)[0].T[np.argsort(features.genes)]
    if flat is not None:
        table = table.mul(1 - features.flat_probabilities, axis="index")
        table[flat] = features.flat_probabilities if names else 1.0
    return table


def _assign_modules(fit: Decomposition, count: int | None, method: Method) -> tuple[np.ndarray, Method]:
    """Label the flat genes 0. In signed data, a curve's level means something, so "curve" has no flat module there."""
    mixture = None
    if method == "curve" or (method == "auto" and fit.transform != "counts"):
        features = _build_features(fit, "curve", fit.transform == "none", count)
        level = np.sqrt(fit.arrays["column_size"].to_numpy()) @ features.axes
        for mixture in _search_mixtures(features):
            if method == "auto" and _is_split_by_amplitude(mixture, level, fit.arrays["column_size"].sum().item()):
                mixture = None
                break
        if method == "auto" and mixture and _has_heavy_tails(mixture, features.points):
            mixture = None
    method = "curve" if mixture or method == "curve" else "shape"
    if method == "shape":
        features = _build_features(fit, "shape", False, count)
        mixture = next(filter(_has_distinct_shapes, reversed(list(_search_mixtures(features, MIN_SHAPE_GAIN)))), None)
    labels = np.zeros(fit.arrays.sizes["gene"], dtype=int)
    if mixture:
        if count is not None:
            mixtures = grow_mixtures(_subsample_rows(features.points, SEARCH_GENE_COUNT), features.shrinkage)
            mixture = next(islice(mixtures, count - 1 - (len(features.genes) < len(labels)), None))
        points = _subsample_rows(features.points, REFINEMENT_GENE_COUNT)
        mixture, _ = run_em(points, mixture.assign_points(points)[0], features.shrinkage)
        labels[features.genes] = 1 + mixture.label_points(features.points)
    return labels, method


def _build_features(fit: Decomposition, method: Method, keeps_flat: bool, count: int | None = None) -> _Features:
    """Return coordinates on the main axes of the fitted curves."""
    curves, inputs = fit.gene_curves, fit.gene_curves.inputs
    genes, flat_probabilities = inputs.gene_order, np.zeros(len(inputs.values))
    if not (keeps_flat and method == "curve" and fit.transform == "none"):
        p_values = np.nan_to_num(curves.test_variation(), nan=1)
        flat_probabilities = compute_local_fdr(p_values)
        is_changing = (flat_probabilities < MAX_FLAT_PROBABILITY) & (adjust_p_values(p_values).min() <= FDR)
        # A requested module is not spent on fewer flat genes than an average module has.
        if not keeps_flat and (count is None or (1 < count <= is_changing.sum() and np.mean(~is_changing) > 1 / count)):
            genes = genes[is_changing[genes]]
    sizes = fit.arrays["column_size"].to_numpy() / curves.noise_prior.column_factors
    centering = sizes / sizes.sum() * (not (method == "curve" and fit.transform == "none"))
    # Replicates have one fitted value, so one column with their total size stands for them.
    first, index = inputs.distinct_columns
    root_totals = np.sqrt(np.bincount(index, sizes))
    fitted = curves.predict_columns(_subsample_rows(genes, REFINEMENT_GENE_COUNT), first)
    fitted = (fitted - (fitted @ np.bincount(index, centering))[:, None]) * root_totals
    fitted = _normalize_rows(fitted) if method == "shape" else fitted
    strengths, axes = compute_principal_axes(fitted) if len(genes) else (np.ones(1), root_totals[None])
    axis_count = min(
        np.sum(strengths > MIN_AXIS_STRENGTH * strengths[0]),
        max(2, len(genes) // GENES_PER_DIMENSION),
        MAX_DIMENSION_COUNT,
    )
    strengths = strengths[: max(axis_count, 1)]
    axes = (axes[: len(strengths)] / root_totals).T[index] * np.sqrt(sizes)[:, None]
    weighted = axes * np.sqrt(sizes)[:, None]
    projector = weighted - centering[:, None] * weighted.sum(axis=0)

    def project_genes(own: np.ndarray) -> np.ndarray:
        """Unlike the fitted curves, the projected data keeps Gaussian noise."""
        values = inputs.link.baselines[own, None] + inputs.link.scales[own, None] * curves.adjusted_values[own]
        if np.isnan(values.min(initial=0)):
            values = np.where(np.isnan(values), curves.predict_columns(own), values)
        return values @ projector

    points = np.vstack([project_genes(genes[part]) for part in split_genes(max(len(genes), 1), len(sizes))])
    if method == "shape":  # modules should differ along the axes on which most genes do
        return _Features(genes, _normalize_rows(points * strengths), SHAPE_SHRINKAGE, flat_probabilities, axes)
    return _Features(genes, points, 0.0, flat_probabilities, axes)


def _normalize_rows(points: Points) -> Points:
    return points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-30)


def _subsample_rows(rows: np.ndarray, count: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)]


def _search_mixtures(features: _Features, min_gain: float = 0) -> Iterator[Mixture]:
    """Yield ever larger mixtures, each better than all before it by BIC and by `min_gain` nats per point and module."""
    points = _subsample_rows(features.points, SEARCH_GENE_COUNT)
    best_bic, worse_count = np.inf, 0
    for mixture in islice(grow_mixtures(points, features.shrinkage), min(MAX_CHOSEN_CLUSTERS, (len(points) + 3) // 4)):
        if (bic := mixture.compute_bic(points) + 2 * len(points) * min_gain * len(mixture.means)) < best_bic:
            best_bic, worse_count = bic, 0
            yield mixture
        elif (worse_count := worse_count + 1) == EARLY_STOPPING_ROUNDS:
            return


def _has_distinct_shapes(mixture: Mixture) -> bool:
    is_apart = pdist(mixture.means @ mixture.whitener) > MAX_ADJACENT_DISTANCE
    return mixture.proportions.min() >= MIN_MODULE_FRACTION and not np.any(
        1 - pdist(mixture.means, "cosine") > np.where(is_apart, MAX_SHAPE_CORRELATION, MAX_ADJACENT_CORRELATION)
    )


def _is_split_by_amplitude(mixture: Mixture, level: np.ndarray, total_size: float) -> bool:
    """Return whether two modules are adjacent and differ only in amplitude, and so are parts of one."""
    centered = mixture.means - np.outer(mixture.means @ level, level) / total_size
    is_parallel = 1 - np.maximum(pdist(mixture.means, "cosine"), pdist(centered, "cosine")) > MAX_SHAPE_CORRELATION
    return bool(np.any(is_parallel & (pdist(mixture.means @ mixture.whitener) < MAX_ADJACENT_DISTANCE)))


def _has_heavy_tails(mixture: Mixture, points: Points) -> bool:
    """Return whether some genes lie much further from their module than others, as those of large amplitude do."""
    squares = np.sum(((points - mixture.means[mixture.label_points(points)]) @ mixture.whitener) ** 2, axis=1)
    point_count, axis_count = points.shape
    standard_error = np.sqrt(8 / (axis_count * (axis_count + 2) * point_count))  # of Mardia's relative kurtosis
    return (
        np.mean(squares**2)
        > (MAX_RELATIVE_KURTOSIS + 4 * standard_error) * (1 + 2 / axis_count) * np.mean(squares) ** 2
    )


def _run_kmeans(weights: Points, count: int | None) -> np.ndarray:
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    sizes = [count] if count else range(2, min(21, len(np.unique(weights, axis=0))))
    with threadpool_limits(1):  # here, since the import above brings OpenMP with it
        labelings = [KMeans(size, n_init=10, random_state=0).fit_predict(weights) for size in sizes or [1]]
    if len(labelings) == 1:
        return labelings[0]
    return max(
        labelings, key=lambda labels: silhouette_score(weights, labels, sample_size=SEARCH_GENE_COUNT, random_state=0)
    )
