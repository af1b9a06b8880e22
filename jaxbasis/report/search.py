"""A search box that draws any gene's fit, from values that are quantized to one byte each."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jaxbasis.basis.result import Decomposition
from jaxbasis.data.gaps import pooled_means
from jaxbasis.plot.chart import Layer, Line
from jaxbasis.plot.conditions import build_time_grid, describe_time_course, get_condition_colors, get_expression_label
from jaxbasis.plot.trends import group_columns, list_columns
from jaxbasis.report.page import Section, render_template

TITLE = "Look up a gene"
CURVE_POINT_COUNT = 40
MAX_POINT_COUNT = 120  # more samples or pools are averaged in bins of time
MISSING_CODE = 255
POINT_SIZE = 5


def build_search_section(fit: Decomposition, remarks: pd.Series, first_gene: str) -> Section:
    """`remarks` has a sentence for each gene. A gene's codes are the `y` of all the chart's layers, concatenated."""
    (columns, observations), colors = _pool_columns(fit), get_condition_colors(fit)
    groups, (times, spans) = list(group_columns(columns, colors)), build_time_grid(fit, CURVE_POINT_COUNT)
    layers: list[Layer] = [replace(points, size=POINT_SIZE) for _, points in groups]
    layers += [Line(times[span], times[span], colors[name], name) for name, span in spans.items()]
    curves = fit.predict(times).to_numpy()
    parts = [observations[:, rows] for rows, _ in groups]
    parts += [curves[:, index, span] for index, span in enumerate(spans.values())]
    codes, lows, steps = _quantize_rows(np.hstack(parts, dtype=np.float32))
    genes = fit.arrays.indexes["gene"]
    remark_indices, sentences = pd.factorize(remarks.reindex(genes).fillna(""))
    data = {
        "chart": describe_time_course(fit, layers, get_expression_label(fit)),
        "genes": genes.tolist(),
        "remarks": sentences.tolist(),
        "remark_indices": remark_indices,
        "lows": lows,
        "steps": steps,
        "codes": codes,
        "missing_code": MISSING_CODE,
        "excluded": [(reason, names.tolist()) for reason, names in fit.excluded.groupby("reason")["name"]],
    }
    return Section(TITLE, [render_template("search.html", data=data, first_gene=first_gene)])


def _quantize_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return codes, lows and steps, with `values` ≈ lows + steps * codes. Overwrites `values`, to save memory."""
    lows = np.nanmin(values, axis=1)
    steps = (np.nanmax(values, axis=1) - lows) / (MISSING_CODE - 1)
    values -= lows[:, None]
    values /= np.where(steps > 0, steps, 1)[:, None]
    return np.fmin(np.rint(values, out=values), MISSING_CODE, out=values).astype(np.uint8), lows, steps


def _pool_columns(fit: Decomposition) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a table like that of `list_columns`, and the values by (gene, row of the table)."""
    columns, values = list_columns(fit), fit.observed.to_numpy()
    if len(columns) <= MAX_POINT_COUNT:
        return columns, values
    bin_count = max(MAX_POINT_COUNT // fit.arrays.sizes["condition"], 20)
    groups = columns.groupby(["condition", pd.cut(fit.time_axis.to_input(columns["time"]), bin_count, labels=False)])
    weights = pd.get_dummies(groups.ngroup()).to_numpy() * fit.arrays["column_size"].to_numpy()[:, None]
    pools = groups["time"].mean().reset_index("condition").assign(name="mean in a bin of time", subject="")
    return pools, pooled_means(values, weights)
