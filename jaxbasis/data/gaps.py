"""Missing values."""

import numpy as np
from jaxtyping import Bool, Float


def find_empty_rows(values: Float[np.ndarray, "row column"]) -> Bool[np.ndarray, " row"]:
    """Return which rows hold only NaN. Only those that begin with one are read to the end."""
    is_empty = np.isnan(values[:, :1]).all(axis=1)
    is_empty[is_empty] = np.isnan(values[is_empty]).all(axis=1)
    return is_empty


def pooled_means(
    values: Float[np.ndarray, "row column"], weights: Float[np.ndarray, "column pool"]
) -> Float[np.ndarray, "row pool"]:
    """Return each row's weighted mean in each pool of columns, ignoring NaN; NaN if the pool has no value."""
    if not np.isnan(values.min(initial=0)):
        return values @ weights / np.where(weights.any(axis=0), weights.sum(axis=0), np.nan)
    total_weights = ~np.isnan(values) @ weights
    return np.nan_to_num(values) @ weights / np.where(total_weights > 0, total_weights, np.nan)
