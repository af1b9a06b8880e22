"""How precise each column is for each gene. Genes with similar profiles of precision share one, and so its algebra."""

import numpy as np
import xarray as xr
from jaxtyping import Float, Int

from jaxbasis.curves.link import Link
from jaxbasis.curves.smoothing import Smoother

MAX_PROFILE_COUNT = 32
GENES_PER_PROFILE = 15
PRIOR_CELL_COUNT = 10  # a window with fewer cells takes its variance mostly from others
VARIANCE_FLOOR = 0.1  # of a gene's mean variance: a stretch without counts is not known exactly


def compute_profiles(
    arrays: xr.Dataset,
    values: Float[np.ndarray, "gene column"],
    variance: np.ndarray | None,
    smoother: Smoother,
) -> tuple[np.ndarray, Int[np.ndarray, " gene"], Float[np.ndarray, "profile column"]]:
    """Return each gene's typical sampling SD and the index of its profile, and the profiles' relative precisions."""
    if variance is not None:
        logs = np.log(variance)
        log_means = logs.mean(axis=1, keepdims=True)
        units = np.exp(log_means[:, 0] / 2)
        variance /= units[:, None] ** 2
        profiles = quantize_points(logs @ smoother.windows - log_means)
        precisions = np.array([1 / variance[profiles == index].mean(axis=0) for index in range(profiles.max() + 1)])
    else:
        units, profiles = np.ones(len(values)), np.zeros(len(values), dtype=int)
        precisions = arrays["column_size"].to_numpy()[None]
    if np.isnan(values.min()):
        keys = np.column_stack([profiles.astype(np.uint8), np.packbits(np.isnan(values), axis=1)])
        _, first, index = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        profiles, precisions = index, precisions[profiles[first]] * ~np.isnan(values[first])
    return units, profiles, precisions


def smooth_cell_variance(
    arrays: xr.Dataset, values: np.ndarray, variances: np.ndarray, link: Link, smoother: Smoother
) -> Float[np.ndarray, "gene column"]:
    """A pool's own variance is too noisy to weight it by, and would favor the pools with low counts."""
    depth, size = arrays["column_depth"].to_numpy(), arrays["column_size"].to_numpy()
    per_cell = smoother.smooth_values(variances * depth, np.maximum(size - 1, 1e-6), PRIOR_CELL_COUNT)
    if link.log_base:  # the delta method
        per_cell /= (
            np.maximum(
                smoother.smooth_values(np.exp(values), depth, PRIOR_CELL_COUNT * depth.sum() / size.sum()),
                link.pseudocount,
            )
            ** 2
        )
    mean = per_cell @ (size / size.sum())
    return ((1 - VARIANCE_FLOOR) * per_cell + VARIANCE_FLOOR * mean[:, None] + 1e-12) / depth


def predict_count_variance(
    arrays: xr.Dataset, logs: np.ndarray, pseudocount: float, smoother: Smoother
) -> Float[np.ndarray, "gene column"]:
    """The delta method, for log2(count / depth + pseudocount) of a negative binomial count."""
    size = arrays["column_size"].to_numpy()
    mean = np.maximum(smoother.smooth_values(np.exp2(logs), size) - pseudocount, 0) + pseudocount / 5
    abundant = logs[mean.mean(axis=1) >= np.quantile(mean.mean(axis=1), 0.75)]
    order = np.lexsort([arrays[f"column_{name}"].to_numpy() for name in ("name", "time", "condition")])
    steps = np.diff(abundant[:, order])[:, np.diff(arrays["column_condition"][order]) == 0] * np.log(2)
    dispersion = np.nanmedian(steps**2) / 0.91 + 1e-3  # the median of 2 χ² is 0.91
    poisson = pseudocount / 5 / arrays["column_depth"].to_numpy()
    return (poisson * mean + dispersion * mean**2) / (mean + pseudocount) ** 2 / size / np.log(2) ** 2


def quantize_points(points: Float[np.ndarray, "gene feature"]) -> Int[np.ndarray, " gene"]:
    """Split the group with the most scatter along its main axis, again and again."""
    labels, scatters = np.zeros(len(points), dtype=int), [points.var(axis=0).sum() * len(points)]
    while len(scatters) < min(MAX_PROFILE_COUNT, len(points) // GENES_PER_PROFILE) and max(scatters) > 1e-3:
        parent = int(np.argmax(scatters))
        centered = points[labels == parent] - points[labels == parent].mean(axis=0)
        labels[labels == parent] = np.where(
            centered @ np.linalg.eigh(centered.T @ centered)[1][:, -1] > 0, len(scatters), parent
        )
        scatters.append(0)
        for label in (parent, len(scatters) - 1):
            scatters[label] = points[labels == label].var(axis=0).sum() * np.sum(labels == label)
    return labels
