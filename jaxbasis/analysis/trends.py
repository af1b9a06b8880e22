"""`jb.detect_trends`: which genes change over time, which way, and when."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxbasis.basis.result import Decomposition
from jaxbasis.curves.testing import FDR, adjust_p_values
from jaxbasis.errors import InputError, format_names
from jaxbasis.runtime import one_blas_thread

GRID_TIME_COUNT = 48


def detect_trends(fit: Decomposition, condition: object = None) -> pd.DataFrame:
    """Test each gene of `fit` for a change over time.

    Args:
        condition: The condition to test. By default a gene is tested for a change in any condition, and described in
            the one in which it changes most.

    Returns:
        A row for each gene, most significant first, with its `p_value`, its `q_value`, whether that is at most 5%
        (`changed`), and its curve's `amplitude`, `direction`, `peak_time`, `trough_time` and `condition`.
    """
    conditions = fit.arrays.indexes["condition"]
    indices = list(range(len(conditions))) if condition is None else find_conditions(fit, [condition])
    curves, parts = fit.gene_curves, []
    with one_blas_thread():
        p_values = curves.test_trend(indices)
        for index in indices:
            times = list_observed_times(fit, [index], *fit.time_ranges.iloc[index])
            values = np.nan_to_num(curves.predict(times, conditions=[index])[:, 0])
            rise, fall = values.max(axis=1) - values[:, 0], values[:, 0] - values.min(axis=1)
            parts.append([rise + fall, rise >= fall, times[values.argmax(axis=1)], times[values.argmin(axis=1)]])
    strongest = np.argmax([part[0] for part in parts], axis=0)
    amplitude, rises, peak_time, trough_time = np.array(parts)[strongest, :, np.arange(len(strongest))].T
    q_values = adjust_p_values(p_values)
    changed = q_values <= FDR
    columns = {
        "q_value": q_values,
        "changed": changed,
        "amplitude": np.where(curves.is_observed[:, indices].any(axis=1), amplitude, np.nan),
        "direction": np.where(changed, np.where(rises, "up", "down"), "flat"),
        "peak_time": np.where(changed, peak_time, np.nan),
        "trough_time": np.where(changed, trough_time, np.nan),
        "condition": conditions[indices][strongest],
        "p_value": p_values,
    }
    return pd.DataFrame(columns, fit.arrays.indexes["gene"]).sort_values(
        ["q_value", "amplitude"], ascending=[True, False]
    )


def find_conditions(fit: Decomposition, names: list[object]) -> list[int]:
    known = fit.arrays.indexes["condition"]
    if unknown := [name for name in map(str, names) if name not in known]:
        raise InputError(f"The fit has no condition {format_names(unknown)}; it has {format_names(known, limit=20)}.")
    return list(known.get_indexer(list(map(str, names))))


def list_observed_times(
    fit: Decomposition, conditions: list[int], start: float, end: float
) -> Float[np.ndarray, " time"]:
    """Return the conditions' sampled times in a range, or a grid if they are dense or periodic.

    Nothing is known of a peak between distant samples, so none is reported there.
    """
    times = np.unique(fit.arrays["column_time"].to_numpy()[np.isin(fit.arrays["column_condition"], conditions)])
    period = fit.gene_curves.knots.period
    if period and [start, end] == [times[0], times[-1]]:
        return np.linspace(0, period, GRID_TIME_COUNT, endpoint=False)
    if len(times) <= len(fit.gene_curves.knots.times) or len(times) < GRID_TIME_COUNT / 3:
        return times[(times >= start) & (times <= end)]
    first, last = fit.time_axis.to_input([start, end])
    return fit.time_axis.to_time(np.linspace(first, last, GRID_TIME_COUNT)).clip(start, end)
