"""Modules in plain words."""

from itertools import pairwise

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxbasis.analysis.trends import list_observed_times
from jaxbasis.basis.result import Decomposition
from jaxbasis.curves.testing import FDR, adjust_p_values

MIN_RELATIVE_CHANGE = 0.3  # of a module's whole range; a smaller movement is not described
MIN_DIFFERING_FRACTION = 0.1  # of its genes; with fewer, a module is described in all conditions at once


def describe_modules(fit: Decomposition, modules: pd.Series) -> pd.DataFrame:
    """Describe each of `modules`, which `cluster(fit)` returned.

    Returns:
        Each module's number of `genes`, and a `description` of its mean curve, such as "up early, then back".
    """
    conditions, rows = fit.arrays.indexes["condition"], {}
    times = [list_observed_times(fit, [index], *fit.time_ranges.iloc[index]) for index in range(len(conditions))]
    differs = _find_differing_genes(fit)
    for module, genes in modules.groupby(modules):
        indices = fit.find_genes(genes.index)
        means = [
            np.nanmean(fit.gene_curves.predict(condition_times, indices, [index])[:, 0], axis=0)
            for index, condition_times in enumerate(times)
        ]
        if differs[indices].mean() < MIN_DIFFERING_FRACTION:  # genes that were grouped by their noise share it
            means = [np.nanmean(fit.gene_curves.predict(times[0], indices), axis=(0, 1))]
        threshold = MIN_RELATIVE_CHANGE * np.ptp(np.concatenate(means))
        words = [describe_curve(mean, threshold) for mean in means]
        description = words[0] if len(set(words)) == 1 else "; ".join(map("{} in {}".format, words, conditions))
        levels = np.array([mean.mean() for mean in means])
        # If a flat curve and a moving one start together, the movement already says which is higher.
        is_implied = "flat" in words and np.ptp([mean[0] for mean in means]) < threshold / 2
        if np.ptp(levels) > threshold and not is_implied:
            description += f"; highest in {conditions[levels.argmax()]}"
        rows[module] = {
            "genes": len(genes),
            "description": "flat" if module == modules.attrs.get("flat") else description,
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("module")


def _find_differing_genes(fit: Decomposition) -> Bool[np.ndarray, " gene"]:
    curves = fit.gene_curves
    if (count := curves.inputs.condition_count) == 1:
        return np.ones(len(curves.means), dtype=bool)
    return adjust_p_values(curves.test_difference(list(range(count)), np.ones(len(curves.knots.times)))) <= FDR


def describe_curve(curve: Float[np.ndarray, " time"], threshold: float) -> str:
    """Name each movement above the threshold: the first by when it is half done, the others by where they end."""
    turns, extreme, direction = [0], 0, 0
    for index, value in enumerate(curve):
        if direction * (value - curve[extreme]) > 0:
            extreme = index
        elif abs(value - curve[extreme]) > threshold:
            turns += [extreme] * bool(direction)
            extreme, direction = index, np.sign(value - curve[extreme])
    if not direction:
        return "flat"
    turns.append(extreme)
    if len(turns) > 4:
        return "oscillating"
    change = curve[turns[1]] - curve[0]
    progress = (curve - curve[0]) / change
    after = np.argmax(progress >= 0.5)
    halfway = after - (progress[after] - 0.5) / (progress[after] - progress[after - 1])
    words = [
        f"{'up' if change > 0 else 'down'} {('early', 'midway', 'late')[min(int(3 * halfway / (len(curve) - 1)), 2)]}"
    ]
    for previous, turn in pairwise(turns[1:]):
        is_back = abs(curve[turn] - curve[0]) <= threshold
        is_partial = len(words) == 1 and (curve[turn] - curve[0]) * change > 0
        words.append(
            "back" if is_back else "partly back" if is_partial else "up" if curve[turn] > curve[previous] else "down"
        )
    return ", then ".join(words)
