"""Pairs of genes that gain or lose co-regulation between two conditions."""

from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float, Int
from scipy.spatial.distance import cdist

from jaxbasis.analysis.contrast import Contrast, build_contrast, normalize_weights
from jaxbasis.basis.result import Decomposition
from jaxbasis.curves.testing import FDR, adjust_p_values
from jaxbasis.errors import InputError
from jaxbasis.io.gene_sets import GeneList, find_genes, read_gene_list
from jaxbasis.runtime import one_blas_thread

BLOCK_PAIR_COUNT = 2_000_000  # searched at a time
MAX_LEADING_GENE_COUNT = (
    500  # a pair's distance changes by no more than its genes move, so those that move most suffice
)
MARGIN_SDS = 2.0

type Points = Float[np.ndarray, "gene axis"]


def changed_pairs(
    fit: Decomposition,
    comparison: pd.DataFrame,
    genes: GeneList | None = None,
    n_pairs: int = 500,
    *,
    method: Literal["curves", "weights"] = "curves",
) -> pd.DataFrame:
    """Return the pairs whose distance changes most between the two conditions, largest assured change first.

    At least one gene of a pair has significantly changed its shape. Genes that are flat in either condition have no
    shape to compare, and take no part.

    Args:
        comparison: What `jb.compare` returns for two conditions.
        genes: A list of genes, such as the transcription factors, or its file. By default, all.
        n_pairs: How many pairs that gain co-regulation, and how many that lose it, to keep at most.
        method: The distance is √(1 - correlation) of the genes' "curves", or the paper's, between normalised "weights".
    """
    if n_pairs < 1:
        raise InputError(f"n_pairs must be at least 1, not {n_pairs}.")
    if method not in ("curves", "weights"):
        raise InputError(f"method must be 'curves' or 'weights', not {method!r}.")
    if len(names := comparison.attrs["conditions"]) != 2:
        raise InputError(f"The comparison has {len(names)} conditions; pairs need jb.compare(fit, first, second).")
    with one_blas_thread():
        contrast = build_contrast(fit, names, comparison.attrs["time_range"])
        indices = find_trending_genes(fit, contrast, genes)
        points, sds = _compute_shapes(fit, contrast, indices)
    if method == "weights":
        points = normalize_weights(fit, contrast).to_numpy()[indices]
    names = fit.arrays["gene"].to_numpy()[indices]
    q_values = comparison["q_shape"].reindex(names).to_numpy()
    movements = np.where(q_values <= FDR, np.linalg.norm(points[:, 0] - points[:, 1], axis=1) - MARGIN_SDS * sds, 0)
    order = np.argsort(-movements, kind="stable")
    leading_count = min(np.sum(movements > 0), max(MAX_LEADING_GENE_COUNT, n_pairs))
    pairs, assured = search_pairs(points[order, 0], points[order, 1], sds[order], leading_count, n_pairs)
    one, other = order[pairs.T]
    first, second = np.linalg.norm(points[one] - points[other], axis=2).T
    table = pd.DataFrame(
        {
            "gene_a": names[one],
            "gene_b": names[other],
            "distance_first": first,
            "distance_second": second,
            "change": second - first,
            "assured_change": assured,
            "coregulation": np.where(assured < 0, "gained", "lost"),
            "q_value": np.fmin(q_values[one], q_values[other]),
        }
    )
    return table.sort_values("assured_change", key=np.abs, ascending=False, kind="stable", ignore_index=True)


def find_trending_genes(fit: Decomposition, contrast: Contrast, genes: GeneList | None) -> Int[np.ndarray, " gene"]:
    """Return those of the listed genes that change over time in both conditions."""
    known = fit.arrays.indexes["gene"]
    indices = np.arange(len(known)) if genes is None else known.get_indexer(find_genes(known, read_gene_list(genes)))
    is_trending = [adjust_p_values(fit.gene_curves.test_trend([index])) <= FDR for index in contrast.indices]
    return indices[np.all(is_trending, axis=0)[indices]]


def get_weight_shares(fit: Decomposition, first: str, second: str, genes: GeneList | None = None) -> xr.DataArray:
    """Return the paper's normalised weights, by (gene, condition, basis), of the genes that have a shape in both."""
    contrast = build_contrast(fit, [first, second])
    return normalize_weights(fit, contrast)[find_trending_genes(fit, contrast, genes)]


def _compute_shapes(
    fit: Decomposition, contrast: Contrast, genes: np.ndarray
) -> tuple[Float[np.ndarray, "gene 2 axis"], Float[np.ndarray, " gene"]]:
    """Return centered log curves of length 1/√2, and the SD of the step between a gene's two."""
    curves = fit.gene_curves
    interpolator = curves.knots.build_interpolator(contrast.times)
    centered = np.sqrt(contrast.weights)[:, None] * (interpolator - contrast.weights @ interpolator)
    readout = np.linalg.qr(centered, mode="r")  # the same lengths, in no more dimensions than there are knots
    means = curves.means[genes][:, contrast.indices]
    points = curves.inputs.link.to_log_rate(means) @ readout.T
    # Noise is measured on the model's scale, against the smaller of the two amplitudes there.
    variances = curves.compute_difference_variances(readout, contrast.indices, genes).sum(axis=1)
    sds = np.sqrt(variances / 2 / (np.sum((means @ readout.T) ** 2, axis=2).min(axis=1) + 1e-300))
    return points / (np.sqrt(2) * np.linalg.norm(points, axis=2, keepdims=True) + 1e-300), sds


def search_pairs(
    before: Points, after: Points, sds: Float[np.ndarray, " gene"], leading_count: int, pair_count: int
) -> tuple[Int[np.ndarray, "pair 2"], Float[np.ndarray, " pair"]]:
    """Among pairs with a leading gene, return those whose distance surely falls or grows most, and by how much."""
    pairs, changes, bounds = np.empty((0, 2), dtype=int), np.empty(0), (0.0, 0.0)
    step = max(1, BLOCK_PAIR_COUNT // max(len(before), 1))
    for start in range(0, leading_count, step):
        rows, later = slice(start, min(start + step, leading_count)), slice(start, None)
        block = cdist(after[rows], after[later]) - cdist(before[rows], before[later])
        margin = MARGIN_SDS * np.hypot(sds[rows, None], sds[later])
        block -= block.clip(-margin, margin)
        found = np.argwhere(np.triu((block < bounds[0]) | (block > bounds[1]), 1))
        pairs, changes = np.vstack([pairs, found + start]), np.append(changes, block[tuple(found.T)])
        if len(changes) > pair_count:
            lowest, highest = (np.argpartition(sign * changes, pair_count - 1)[:pair_count] for sign in (1, -1))
            bounds = min(changes[lowest].max(), 0), max(changes[highest].min(), 0)
            kept = np.append(lowest[changes[lowest] < 0], highest[changes[highest] > 0])
            pairs, changes = pairs[kept], changes[kept]
    return pairs, changes
