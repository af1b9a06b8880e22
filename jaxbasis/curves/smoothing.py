"""Rough local means of the columns, which stand in for the curves before those are fitted."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from jaxtyping import Float

from jaxbasis.curves.knots import Knots

MAX_WINDOW_COUNT = 8


class Smoother(NamedTuple):
    """Triangular windows of time, for all conditions together and for each one."""

    shared: Float[np.ndarray, "column window"]
    by_condition: Float[np.ndarray, "column condition window"]

    @classmethod
    def from_arrays(cls, arrays: xr.Dataset, knots: Knots) -> "Smoother":
        positions, centers = knots.to_position(arrays["column_time"].to_numpy()), knots.to_position(knots.times)
        centers = centers if len(centers) <= MAX_WINDOW_COUNT else np.linspace(0, 1, MAX_WINDOW_COUNT)
        windows = np.column_stack([np.interp(positions, centers, row) for row in np.eye(len(centers))])
        return cls(windows, np.eye(arrays.sizes["condition"])[arrays["column_condition"], :, None] * windows[:, None])

    @property
    def windows(self) -> Float[np.ndarray, "column window"]:
        """Those of each condition that hold a column, with weights that sum to 1."""
        flat = self.by_condition.reshape(len(self.by_condition), -1)
        return flat[:, flat.any(axis=0)] / flat.sum(axis=0)[flat.any(axis=0)]

    def smooth_values(
        self, values: Float[np.ndarray, "gene column"], weights: Float[np.ndarray, " column"], prior_weight: float = 0
    ) -> Float[np.ndarray, "gene column"]:
        """A window's mean borrows `prior_weight` from all conditions' mean there, and that from the gene's mean."""
        is_seen, filled, prior_weight = np.ones((1, len(weights))), values, prior_weight + 1e-12
        if np.isnan(values.min()):
            is_seen, filled = ~np.isnan(values), np.nan_to_num(values)
        means = ((filled @ weights) / (is_seen @ weights))[:, None]
        for windows in (self.shared, by_condition := self.by_condition.reshape(len(weights), -1)):
            weighted, prior = windows * weights[:, None], np.tile(means, windows.shape[1] // means.shape[1])
            means = (filled @ weighted + prior_weight * prior) / (is_seen @ weighted + prior_weight)
        return means @ by_condition.T
