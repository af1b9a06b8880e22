"""Cells to pools by subject, condition and bin of time. Counts are summed first and logged afterwards."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import sparse

from jaxbasis.data.blocks import (
    BlockMatrix,
    Matrix,
    broadcast_cells,
    get_stored_values,
    split_genes,
    with_stored_values,
)

MIN_BIN_COUNT, MAX_BIN_COUNT = 20, 100
MAX_POOL_COUNT = 1000  # beyond this there are fewer bins
CELLS_PER_POOL = 10


class Pools(NamedTuple):
    columns: pd.DataFrame  # the time, condition, group and size of each pool
    weights: sparse.csr_array  # by cell and pool


class PooledValues(NamedTuple):
    means: Float[np.ndarray, "gene pool"]  # per unit of depth; NaN where no cell has a value
    variances: Float[np.ndarray, "gene pool"]  # of those means, were the cells' weights counts of cells
    depths: Float[np.ndarray, " pool"]
    cell_sds: Float[np.ndarray, " gene"]  # of log(1 + value / depth) for counts
    detected_counts: Float[np.ndarray, " gene"]


def assign_pools(
    times: Float[np.ndarray, "cell condition"],
    membership: Float[np.ndarray, "cell condition"],
    groups: Int[np.ndarray, " cell"],
) -> Pools:
    """All conditions and groups share the bins' edges and times."""
    cell, condition = np.nonzero(membership)
    time, weight = times[cell, condition], membership[cell, condition]
    series_keys, series = np.unique(condition * (groups.max() + 1) + groups[cell], return_inverse=True)
    bins = _assign_bins(time, weight, len(series_keys))
    bin_times = np.bincount(bins, weight * time) / np.bincount(bins, weight)
    bin_times = bin_times.clip(*(pd.Series(time).groupby(bins).agg(["min", "max"]).to_numpy().T))  # a stage stays exact
    keys, pool = np.unique(series * len(bin_times) + bins, return_inverse=True)
    weights = sparse.csr_array((weight, (cell, pool)), (len(membership), len(keys)))
    conditions, pool_groups = np.divmod(series_keys[keys // len(bin_times)], groups.max() + 1)
    columns = {"time": bin_times[keys % len(bin_times)], "condition": conditions, "group": pool_groups}
    return Pools(pd.DataFrame(columns | {"size": weights.sum(axis=0)}), weights)


def _assign_bins(time: np.ndarray, weight: np.ndarray, series_count: int) -> Int[np.ndarray, " cell"]:
    """Bins are narrow where cells are many, yet never wide. Ties share a bin, and a few stages get one each."""
    distinct, index = np.unique(time, return_inverse=True)
    bin_count = min(
        len(time) ** 0.5 // 1.25, len(time) // (series_count * CELLS_PER_POOL), MAX_POOL_COUNT // series_count
    )
    bin_count = np.clip(bin_count, MIN_BIN_COUNT, MAX_BIN_COUNT)
    if len(distinct) <= min(MAX_BIN_COUNT, max(len(time) // CELLS_PER_POOL, 2)):
        return index
    mass = np.bincount(index, weight)
    position = (np.cumsum(mass) - mass / 2) / mass.sum() + (distinct - distinct[0]) / np.ptp(distinct)
    return np.unique((position / 2 * bin_count).astype(int), return_inverse=True)[1][index]


def _iterate_filled(matrix: BlockMatrix) -> Iterator[tuple[slice, Matrix, Matrix | None]]:
    """Yield each block's cells, its values in float64 with 0 for NaN, and an indicator of any NaN."""
    for cells, block in matrix.iterate_blocks():
        stored, missing = get_stored_values(block).astype(float, order="C"), None
        if np.isnan(stored.sum()):
            missing = with_stored_values(block, np.isnan(stored).astype(float))
            np.nan_to_num(stored, copy=False)
        yield cells, with_stored_values(block, stored), missing


def _add_sums(
    weights: sparse.csr_array, block: Matrix, *terms: tuple[Float[np.ndarray, "pool gene"], int, Any]
) -> None:
    """For each term (sums, power, cell factors), add `(weights * factors).T @ block**power` to its sums.

    The cost follows the block's stored values.
    """
    if isinstance(block, np.ndarray):
        pools = np.unique(weights.indices)
        for sums, power, factors in terms:
            sums[pools] += weights[:, pools].T @ (block**power * factors[:, None])
        return
    pairs = weights.tocsc().tocoo()  # ordered by pool, so that consecutive writes hit the cache
    rows = block[pairs.row]
    targets = broadcast_cells(rows, pairs.col.astype(np.intp) * block.shape[1]) + rows.indices
    for sums, power, factors in terms:
        np.add.at(sums.reshape(-1), targets, broadcast_cells(rows, pairs.data * factors[pairs.row]) * rows.data**power)


def pool_means(
    values: BlockMatrix, poolings: Sequence[Pools], depths: Float[np.ndarray, " cell"]
) -> list[Float[np.ndarray, "gene pool"]]:
    """Return only the means of `pool_values`, for several assignments of the cells, in one pass."""
    sums = [np.zeros((2, len(pools.columns), values.shape[0])) for pools in poolings]
    for cells, block, missing in _iterate_filled(values):
        for pools, (totals, lost_depths) in zip(poolings, sums, strict=True):
            _add_sums(pools.weights[cells], block, (totals, 1, np.ones(block.shape[0])))
            if missing is not None:
                _add_sums(pools.weights[cells], missing, (lost_depths, 1, depths[cells]))
    return [
        (totals / _subtract_lost(depths @ pools.weights, lost_depths)).T
        for pools, (totals, lost_depths) in zip(poolings, sums, strict=True)
    ]


def _subtract_lost(depths: Float[np.ndarray, " pool"], lost_depths: Any) -> Float[np.ndarray, "pool gene"]:
    """Return the depth of the cells that have a value; NaN where none has."""
    return np.where(lost_depths < depths[:, None] * (1 - 1e-9), depths[:, None] - lost_depths, np.nan)


def pool_values(values: BlockMatrix, pools: Pools, depths: Float[np.ndarray, " cell"] | None) -> PooledValues:
    """Return each pool's ratio of summed counts to summed depths, or its mean if `depths` is None."""
    scales = np.ones(values.shape[1]) if depths is None else depths
    totals, squares, products, lost_depths = np.zeros((4, len(pools.columns), values.shape[0]))
    moments = np.zeros((4, values.shape[0]))
    for cells, block, missing in _iterate_filled(values):
        stored, ones = get_stored_values(block), np.ones(block.shape[0])
        _add_sums(pools.weights[cells], block, (totals, 1, ones), (squares, 2, ones), (products, 1, scales[cells]))
        logs = stored if depths is None else np.log1p(stored / broadcast_cells(block, depths[cells]))
        moments[:3] += [ones @ with_stored_values(block, each) for each in (logs, logs**2, (stored != 0).astype(float))]
        if missing is not None:
            _add_sums(pools.weights[cells], missing, (lost_depths, 1, scales[cells]))
            moments[3] += ones @ missing
    pool_depths, depth_squares = (scales**power @ pools.weights for power in (1, 2))
    effective_counts = pools.columns["size"].to_numpy() ** 2 / pools.weights.power(2).sum(axis=0)
    means, variances = (np.empty(totals.shape[::-1]) for _ in range(2))
    for genes in split_genes(*means.shape):
        seen = _subtract_lost(pool_depths, lost_depths[:, genes]).T
        mean = means[genes] = totals[:, genes].T / seen
        scatter = squares[:, genes].T - 2 * mean * products[:, genes].T + mean**2 * seen * (depth_squares / pool_depths)
        variances[genes] = np.maximum(scatter, 0) / seen**2 * (effective_counts / np.maximum(effective_counts - 1, 0.5))

    counts = np.maximum(values.shape[1] - moments[3], 1)
    cell_variances = moments[1] / counts - (moments[0] / counts) ** 2
    cell_variances[cell_variances < 1e-12 * moments[1] / counts] = 0  # the rounding error of a constant gene
    return PooledValues(means, variances, pool_depths, np.sqrt(cell_variances), moments[2])
