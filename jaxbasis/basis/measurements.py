"""What the model explains, sample by sample and pooled by time."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from jaxtyping import Bool, Float, Int
from scipy import sparse

from jaxbasis.data.time_axis import TimeAxis


class Pooled(NamedTuple):
    """All that a Gaussian likelihood needs of the data. A gene in one condition is a *pattern*."""

    total: Float[np.ndarray, "condition gene time"]  # the sum of the observations
    size: Float[np.ndarray, "condition #gene time"]  # a single row serves all genes when no value is missing
    time: Float[np.ndarray, " time"]
    scatter: float  # the replicates' sum of squares about their means
    value_count: float
    log_size_sum: float


class Measurements(NamedTuple):
    """Each column is one sample, so replicates are columns that share a time and a condition."""

    values: Float[np.ndarray, "gene column"]  # NaN where missing
    time: Float[np.ndarray, " column"]  # as the networks see it
    condition: Int[np.ndarray, " column"]  # numbered from 0
    size: Float[np.ndarray, " column"]  # the observations that a column averages: 1, unless it is a bin of cells
    n_conditions: int
    unit: float = 1.0  # what the transformed data was divided by

    @classmethod
    def from_arrays(cls, arrays: xr.Dataset, time_axis: TimeAxis) -> "Measurements":
        """From the arrays of prepared data, or of a fit."""
        values, time, condition, size = (
            arrays[name].to_numpy() for name in ("values", "column_time", "column_condition", "column_size")
        )
        return cls(values, time_axis.to_input(time), condition, size, arrays.sizes["condition"])

    def compute_rms(self) -> float:
        values = self.subsample_genes(100_000).values
        is_missing = np.isnan(values)
        filled = np.where(is_missing, 0, values) if is_missing.any() else values
        squares = np.einsum("gc,gc->c", filled, filled, dtype=float)
        return float(np.sqrt(squares @ self.size / ((len(values) - is_missing.sum(axis=0)) @ self.size)))

    def rescale(self, unit: float) -> "Measurements":
        return self._replace(values=self.values / unit, unit=self.unit * unit)

    def subsample_genes(self, pattern_count: int) -> "Measurements":
        """Return enough genes for about this many patterns, always the same ones."""
        gene_count = -(-pattern_count // self.n_conditions)
        if len(self.values) <= gene_count:
            return self
        chosen = np.random.default_rng(0).choice(len(self.values), gene_count, replace=False)
        return self._replace(values=self.values[np.sort(chosen)])

    def pool_columns(self, columns: Bool[np.ndarray, " column"] | None = None) -> Pooled:
        """Sum the replicates, or only those in `columns`, onto the grid of all conditions and distinct times."""
        times, time_index = np.unique(self.time, return_inverse=True)
        slot = self.condition * len(times) + time_index
        is_counted = np.ones(len(slot), dtype=bool) if columns is None else columns
        size = self.size.astype(np.float32) * is_counted
        summation = sparse.csr_array((size, (np.arange(len(slot)), slot)), (len(slot), self.n_conditions * len(times)))

        def sum_slots(array: np.ndarray) -> np.ndarray:
            if np.array_equal(slot, np.arange(summation.shape[1])):  # each column is its own slot
                return np.multiply(array, size, dtype=np.float32)
            return array.astype(np.float32, copy=False) @ summation

        is_complete = not np.isnan(self.values.min())
        is_seen = np.ones((1, len(slot)), dtype=bool) if is_complete else ~np.isnan(self.values)
        total, slot_size = (
            sum_slots(self.values if is_complete else np.where(is_seen, self.values, 0)),
            sum_slots(is_seen),
        )

        is_replicate = np.bincount(slot)[slot] > 1
        replicate_mean = total[:, slot[is_replicate]] / np.maximum(slot_size[:, slot[is_replicate]], 1e-30)
        squares = np.nansum(np.square(self.values[:, is_replicate] - replicate_mean), axis=0, dtype=float)
        seen_counts = is_seen.sum(axis=0) * (len(self.values) if is_complete else 1) * is_counted

        def split_conditions(slots: np.ndarray) -> np.ndarray:
            return slots.reshape(len(slots), self.n_conditions, len(times)).swapaxes(0, 1)

        return Pooled(
            total=split_conditions(total),
            size=split_conditions(slot_size),
            time=times.astype(np.float32),
            scatter=float(squares @ size[is_replicate]),
            value_count=float(seen_counts.sum()),
            log_size_sum=float(seen_counts @ np.log(self.size)),
        )
