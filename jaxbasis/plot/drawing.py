"""Render charts with Matplotlib."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure

from jaxbasis.plot.chart import Bars, Chart, Heatmap, Labels, Layer, Line, Points, Rule, truncate_name

MARKERS = "os^Dv<>PX*"
LEGEND_POSITIONS: dict[str, dict[str, Any]] = {
    "inside": {},
    "right": {"loc": "center left", "bbox_to_anchor": (1, 0.5)},
    "top": {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 3},
}


def draw_chart(chart: Chart, ax: Axes | None = None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    if chart.x.warp:
        ax.set_xscale("function", functions=(chart.x.warp.to_input, chart.x.warp.to_time))
    colors = _draw_colorbar(chart, ax)
    for order, layer in enumerate(chart.layers):
        _draw_layer(layer, ax, colors, 2 + order / len(chart.layers) / 2)  # below the spines, at 2.5
    for axis, description in ((ax.xaxis, chart.x), (ax.yaxis, chart.y)):
        axis.set_label_text(_escape_text(description.title))
        if (ticks := description.ticks) is not None:
            style: dict[str, Any] = {"ha": "right"} if 0 < description.tick_angle < 90 else {}
            style |= {"rotation": description.tick_angle} | ({"fontsize": 7} if chart.scale else {})
            axis.set_ticks([value for value, _ in ticks], [_escape_text(label) for _, label in ticks], **style)
    ax.set(**{name: axis.limits for name, axis in (("xlim", chart.x), ("ylim", chart.y)) if axis.limits})
    ax.set_title(_escape_text(truncate_name(chart.title, 45)))
    if chart.background:
        ax.set_facecolor(chart.background)
    if chart.legend:
        position = {"ncols": math.ceil(len(chart.list_legend_layers()) / 14)} | LEGEND_POSITIONS[chart.legend]
        ax.legend(frameon=False, fontsize="small", **position)
    if chart.is_diagram:
        _hide_axes(chart, ax)
    return ax


def draw_panels(charts: Sequence[Chart], column_count: int, width: float, row_height: float) -> Figure:
    """Sizes are in inches."""
    row_count = math.ceil(len(charts) / column_count)
    figure = Figure(figsize=(width, row_count * row_height), layout="constrained")
    for index, chart in enumerate(charts):
        draw_chart(chart, figure.add_subplot(row_count, column_count, index + 1))
    return figure


def draw_gallery(charts: Sequence[Chart], column_count: int, width: float, row_height: float) -> Figure:
    """Draw small panels that share a legend and axis titles. Fixed margins are much faster than automatic layout."""
    row_count, panel_width = math.ceil(len(charts) / column_count), width / column_count
    width, height = width + 0.3, row_count * row_height + 0.6
    figure = Figure(figsize=(width, height))
    grid = figure.add_gridspec(row_count, column_count, wspace=0.42 / (panel_width - 0.42), hspace=0.85 / panel_width)
    grid.update(left=0.65 / width, right=1 - 0.1 / width, bottom=0.5 / height, top=1 - 0.6 / height)
    for index, chart in enumerate(charts):
        ax = draw_chart(replace(chart, legend=None), figure.add_subplot(grid[index]))
        ax.set(xlabel="", ylabel="")
        title = _escape_text(truncate_name(chart.title, int(14 * panel_width)))
        ax.set_title(title, fontsize=9 if len(title) < 10 * panel_width else 7, y=1, pad=3)
        ax.tick_params(labelsize=7, pad=1.5)
        ax.locator_params(axis="both" if chart.x.ticks is None else "y", nbins=4)
    if charts[-1].legend:
        figure.legend(*ax.get_legend_handles_labels(), loc="upper center", ncols=8, frameon=False, fontsize=9)
    figure.supylabel(_escape_text(charts[-1].y.title), x=0.05 / width, fontsize=9)
    figure.supxlabel(_escape_text(charts[-1].x.title), y=0.03 / height, fontsize=9)
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    """Text stays editable in PDF and SVG."""
    with rc_context({"pdf.fonttype": 42, "svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(path, dpi=300)


def _draw_layer(layer: Layer, ax: Axes, colors: Any, zorder: float) -> None:
    style: dict[str, Any] = {"zorder": zorder}
    if isinstance(layer, Points | Line):
        style |= {"color": layer.color, "alpha": layer.opacity, "label": _escape_text(layer.label)}
    match layer:
        case Points(values=None):
            ax.plot(layer.x + layer.x_offsets, layer.y, MARKERS[layer.marker], ms=layer.size, mew=0, **style)
        case Points():
            style |= {"color": colors.to_rgba(layer.values), "edgecolors": "0.3", "linewidths": 0.5}
            ax.scatter(layer.x + layer.x_offsets, layer.y, layer.size**2, marker=MARKERS[layer.marker], **style)
        case Line():
            if layer.band is not None:
                ax.fill_between(layer.x, *layer.band, color=layer.color, alpha=0.2, linewidth=0, zorder=zorder)
            ax.plot(layer.x, layer.y, "--" if layer.is_dashed else "-", linewidth=layer.width, **style)
        case Rule():
            draw_rule = ax.axvline if layer.axis == "x" else ax.axhline
            draw_rule(layer.value, color=layer.color, linewidth=1, linestyle="--", **style)
        case Labels():
            style |= {"textcoords": "offset points", "rotation_mode": "anchor", "va": "center", "size": layer.size}
            for x, y, text, angle in zip(layer.x, layer.y, layer.texts, layer.angles, strict=True):
                cos, sin = math.cos(angle), math.sin(angle)
                style |= {"ha": "left" if cos > 0 else "right", "rotation": math.degrees(math.atan(sin / cos))}
                ax.annotate(_escape_text(text), (x, y), (7 * cos, 7 * sin), **style)
        case Bars():
            ax.barh(range(len(layer.x)), layer.x, color=colors.to_rgba(layer.values), edgecolor="0.6")
        case Heatmap():
            ax.imshow(layer.values, colors.cmap, colors.norm, aspect="auto", interpolation="nearest")


def _draw_colorbar(chart: Chart, ax: Axes) -> ScalarMappable | None:
    if not (scale := chart.scale):
        return None
    colors = ScalarMappable(Normalize(scale.low, scale.high), LinearSegmentedColormap.from_list("", scale.colors))
    bar = ax.figure.colorbar(colors, ax=ax, shrink=0.5 if chart.is_diagram else 0.8, aspect=25, pad=0.03)
    bar.set_label(scale.title, size=8)
    bar.ax.tick_params(labelsize=8)
    if scale.ticks:
        bar.set_ticks([value for value, _ in scale.ticks], labels=[label for _, label in scale.ticks])
    return colors


def _hide_axes(chart: Chart, ax: Axes) -> None:
    """Also widen the limits to hold the longest label, which Matplotlib's automatic limits ignore."""
    length = max((len(text) for layer in chart.layers if isinstance(layer, Labels) for text in layer.texts), default=0)
    inches = np.multiply(ax.get_position().size, ax.figure.bbox.size).min() / ax.figure.dpi
    ax.margins(0.55 / max(1 - 0.1 * length / inches, 0.4) - 0.5)
    ax.set_aspect("equal")
    ax.set_axis_off()


def _escape_text(text: str) -> str:
    """Matplotlib would parse `$a$` as mathematics, and omit `_a` from a legend."""
    escaped = text.replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped
