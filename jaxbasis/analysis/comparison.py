"""`jb.compare`: which genes differ between conditions, how, and when."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxbasis.analysis.contrast import Contrast, build_contrast, normalize_weights
from jaxbasis.basis.result import Decomposition
from jaxbasis.curves.testing import FDR, adjust_p_values
from jaxbasis.errors import InputError
from jaxbasis.runtime import one_blas_thread

NORMAL_90, NORMAL_95 = 1.645, 1.96
CROSSING_SDS = 3.0  # a crossing is sought at every time, so it needs more than one time's evidence
MIN_DELAY_FIT = 0.7  # the fraction of the difference in shape that a delay must explain
SCORES = ("shape", "scale", "disruption")

type Curves = Float[np.ndarray, "gene time"]


def compare(
    fit: Decomposition, first: object = None, second: object = None, *, window: Sequence[float] | None = None
) -> pd.DataFrame:
    """Test each gene of `fit` for a difference between conditions.

    Args:
        first, second: Two conditions. Without them, all conditions are tested at once.
        window: The first and last time to compare. By default, all times that the conditions share.

    Returns:
        A row for each gene, most disrupted first. `disruption` is the root mean square gap between the curves, which
        `scale` and `shape` split. `q_value`, `q_level` and `q_shape` test for any difference, for one of the means and
        for one of shape, and `changed` marks a `q_value` of at most 5%. The manual's "Comparing conditions" has the
        other columns.
    """
    if (first is None) != (second is None):
        raise InputError("Name two conditions, or none to test all conditions at once.")
    contrast = build_contrast(fit, list(fit.arrays.indexes["condition"]) if first is None else [first, second], window)
    with one_blas_thread():
        is_measured = fit.gene_curves.is_observed[:, contrast.indices].sum(axis=1) >= 2
        p_values = {
            part: np.where(
                is_measured, fit.gene_curves.test_difference(contrast.indices, contrast.knot_weights, part), np.nan
            )
            for part in ("all", "level", "shape")
        }
        q_values = {
            name: adjust_p_values(p_values[part])
            for name, part in (("q_value", "all"), ("q_level", "level"), ("q_shape", "shape"))
        }
        tests = {"changed": q_values["q_value"] <= FDR, **q_values}
        columns = (_describe_pair if len(contrast.indices) == 2 else _describe_spread)(fit, contrast, tests)
    table = pd.DataFrame(columns | {"p_value": p_values["all"]}, fit.arrays.indexes["gene"])
    table.loc[~is_measured, table.select_dtypes(float).columns] = np.nan
    table = table.sort_values(["disruption", "q_value"], ascending=[False, True])
    table.attrs = {"conditions": tuple(contrast.names), "time_range": contrast.time_range}
    return table


def _describe_spread(fit: Decomposition, contrast: Contrast, tests: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Several conditions' disruption is the root mean square gap between two of them."""
    curves = np.ma.masked_invalid(fit.gene_curves.predict(contrast.times, conditions=contrast.indices))
    means = (curves * contrast.weights).sum(axis=2)
    disruption = (
        np.sqrt(2 * curves.var(axis=1, ddof=1).filled(np.nan) @ contrast.weights) / fit.arrays["scale"].to_numpy()
    )
    extremes = {"higher": means.argmax(axis=1), "lower": means.argmin(axis=1)}
    named = {
        name: np.where(tests["changed"], np.take(contrast.names, index), "neither") for name, index in extremes.items()
    }
    return {"disruption": disruption, **tests, **named}


def _describe_pair(fit: Decomposition, contrast: Contrast, tests: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    curves, changed, units = fit.gene_curves, tests["changed"], fit.arrays["scale"].to_numpy()
    first, second = np.nan_to_num(curves.predict(contrast.times, conditions=contrast.indices)).swapaxes(0, 1)
    scores, gradients = _compute_scores(first, second, contrast.weights)
    sds = np.sqrt(fit.compute_variances(contrast.times, contrast.indices, gradients)).T
    low, high = np.where(changed, np.maximum(scores - NORMAL_90 * sds, 0), 0), scores + NORMAL_90 * sds
    proportions = normalize_weights(fit, contrast).to_numpy()
    return {
        **dict(zip(SCORES, scores / units, strict=True)),
        **tests,
        **_locate_difference(fit, contrast, second - first, changed),
        "delay": _estimate_delays(fit, contrast, tests["q_shape"] <= FDR),
        "mean_difference": (second - first) @ contrast.weights,
        "distance": np.linalg.norm(proportions[:, 0] - proportions[:, 1], axis=1),
        **{
            f"{name}_{end}": bounds[row] / units
            for row, name in enumerate(SCORES)
            for end, bounds in (("q05", low), ("q95", high))
        },
    }


def _compute_scores(
    first: Curves, second: Curves, weights: np.ndarray
) -> tuple[Float[np.ndarray, "score gene"], Float[np.ndarray, "gene score 2 time"]]:
    """Return the scores, and their gradients in the two curves.

    Shape is the gap that remains once the higher curve is shifted, and shrunk by at most the ratio of the heights above
    the lowest point of either.
    """
    curves = np.stack([first, second], axis=1)
    means = curves @ weights
    centered, heights = curves - means[..., None], means - curves.min(axis=(1, 2))[:, None]
    is_higher = np.eye(2, dtype=bool)[means.argmax(axis=1)]
    slope = (centered[:, 0] * centered[:, 1]) @ weights / (centered[is_higher] ** 2 @ weights + 1e-300)
    gains = np.where(is_higher, np.clip(slope, heights.min(axis=1) / (heights.max(axis=1) + 1e-300), 1)[:, None], 1) * [
        -1,
        1,
    ]
    residual, gap = np.vecmat(gains, centered), second - first
    shape_square, total_square = residual**2 @ weights, gap**2 @ weights
    shape_gradient, total_gradient = gains[..., None] * residual[:, None], np.stack([-gap, gap], axis=1)
    scores = np.sqrt(np.maximum([shape_square, total_square - shape_square, total_square], 0))
    gradients = np.stack([shape_gradient, total_gradient - shape_gradient, total_gradient], axis=1) * weights
    return scores, gradients / np.maximum(scores, 0.05 * scores[2] + 1e-300).T[..., None, None]


def _locate_difference(
    fit: Decomposition, contrast: Contrast, gap: Curves, changed: Bool[np.ndarray, " gene"]
) -> dict[str, np.ndarray]:
    """Return which condition is higher on average, and the range around the clearest gap in which it is."""
    second_is_higher, genes = gap @ contrast.weights > 0, np.flatnonzero(changed)
    lead, sds = np.where(second_is_higher[:, None], gap, -gap), np.full(gap.shape, np.inf)
    sds[genes] = fit.gene_curves.compute_difference_sds(contrast.times, contrast.indices, genes)
    peak = np.argmax(lead - NORMAL_95 * sds, axis=1)
    position, is_unclear = np.arange(len(contrast.times)), lead <= NORMAL_95 * sds
    start = np.where(is_unclear & (position < peak[:, None]), position, -1).max(axis=1) + 1
    end = np.where(is_unclear & (position > peak[:, None]), position, len(position)).min(axis=1) - 1
    indices = {"higher_from": start, "higher_to": end, "peak_time": peak}
    return {
        "higher": np.where(changed, np.take(contrast.names, second_is_higher.astype(int)), "neither"),
        **{name: np.where(changed, contrast.times[index], np.nan) for name, index in indices.items()},
        "crosses": np.any(-lead > CROSSING_SDS * sds, axis=1),
    }


def _estimate_delays(
    fit: Decomposition, contrast: Contrast, has_new_shape: Bool[np.ndarray, " gene"]
) -> Float[np.ndarray, " gene"]:
    """Return the shift in time that best aligns the second curve with the first, if it explains their difference."""
    knots, (start, end), delays = fit.gene_curves.knots, contrast.time_range, np.full(len(has_new_shape), np.nan)
    if len(contrast.times) < 4:
        return delays
    steps = np.linspace(-1, 1, 121)
    shifts = steps * knots.period / 2 if knots.period else np.sinh(3 * steps) / np.sinh(3) * 0.4 * (end - start)
    means = fit.gene_curves.means[has_new_shape][:, contrast.indices].reshape(-1, 2 * len(knots.times))
    errors = np.empty((len(shifts), len(means)))
    for index, shift in enumerate(shifts):
        # Each curve moves half the way, and times beyond the range count as its ends.
        shifted = [contrast.times + sign * shift / 2 for sign in (-1, 1)]
        first, second = (
            knots.build_interpolator(times if knots.period else times.clip(start, end)) for times in shifted
        )
        gap, both = np.hstack([-first, second]), np.hstack([first, second])
        squares = [(means @ (matrix - contrast.weights @ matrix).T) ** 2 @ contrast.weights for matrix in (gap, both)]
        errors[index] = squares[0] / (squares[0] + squares[1] + 1e-300)
    is_explained = errors.min(axis=0) < (1 - MIN_DELAY_FIT) * np.minimum(errors[len(shifts) // 2], 0.2)
    delays[has_new_shape] = np.where(is_explained, shifts[errors.argmin(axis=0)], np.nan)
    return delays
