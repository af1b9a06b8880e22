"""A figure as data, independent of the library that draws it. Sizes are in points, and all text is literal."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxbasis.data.time_axis import TimeAxis

# Paul Tol's bright and muted schemes, which stay distinct with color blindness.
PALETTE = ["#4477aa", "#ee6677", "#228833", "#ccbb44", "#66ccee", "#aa3377", "#332288", "#ee7733", "#44aa99", "#777777"]
BLACK, DARK_GRAY, GRAY, LIGHT_GRAY = "#000000", "#707070", "#999999", "#c4c4c4"
BLUES = ["#f7fbff", "#c6dbef", "#6baed6", "#2171b5", "#08306b"]
PURPLES = ["#fcfbfd", "#dadaeb", "#9e9ac8", "#6a51a3", "#3f007d"]
REDS = ["#ffffcc", "#fed976", "#fd8d3c", "#e31a1c", "#800026"]
MAGMA = ["#000004", "#1d1147", "#51127c", "#822681", "#b73779", "#e75263", "#fc8961", "#fec488", "#fcfdbf"]
MARKER_COUNT = 10
MAX_TICK_COUNT = 25  # more names would not be legible at the width of a journal's column
MAX_NAME_LENGTH = 22  # an Ensembl id with its version

type Ticks = Sequence[tuple[float, str]]


@dataclass(frozen=True)
class Points:
    x: np.ndarray
    y: np.ndarray
    color: str = DARK_GRAY
    label: str = ""  # in the legend
    names: Sequence[str] | None = None  # of each point, in its tooltip
    values: np.ndarray | None = None  # on the chart's color scale, in place of `color`
    size: float | np.ndarray = 4
    opacity: float = 1
    marker: int = 0  # below MARKER_COUNT
    x_offsets: float | np.ndarray = 0  # moves points apart; tooltips show `x`


@dataclass(frozen=True)
class Line:
    """NaN splits a line into segments."""

    x: np.ndarray
    y: np.ndarray
    color: str = GRAY
    label: str = ""  # in the legend and the tooltip; a line without one has no tooltip
    band: np.ndarray | None = None  # (2, point): the lower and upper bounds
    width: float = 1.5
    opacity: float = 1
    is_dashed: bool = False


@dataclass(frozen=True)
class Rule:
    """A dashed reference line across the chart, at this value of `axis`."""

    axis: Literal["x", "y"]
    value: float
    color: str = GRAY


@dataclass(frozen=True)
class Labels:
    """Each text starts beside its point, and runs in the direction of its angle, in radians."""

    x: np.ndarray
    y: np.ndarray
    texts: Sequence[str]
    angles: np.ndarray
    size: float = 8


@dataclass(frozen=True)
class Bars:
    """Horizontal bars of length `x`, at y = 0, 1, ..., colored by `values`."""

    x: np.ndarray
    values: np.ndarray
    names: Sequence[str]


@dataclass(frozen=True)
class Heatmap:
    """Row 0 is at the top."""

    values: np.ndarray
    rows: Sequence[str]
    columns: Sequence[str]


type Layer = Points | Line | Rule | Labels | Bars | Heatmap


@dataclass(frozen=True)
class Axis:
    title: str = ""
    ticks: Ticks | None = None  # automatic if None
    limits: tuple[float, float] | None = None
    warp: TimeAxis | None = None
    tick_angle: float = 0  # in degrees


@dataclass(frozen=True)
class ColorScale:
    title: str
    colors: Sequence[str]
    low: float = 0
    high: float = 1
    ticks: Ticks | None = None


@dataclass(frozen=True)
class Chart:
    """One panel. Later layers cover earlier ones."""

    layers: Sequence[Layer]
    x: Axis = field(default_factory=Axis)
    y: Axis = field(default_factory=Axis)
    title: str = ""
    legend: Literal["inside", "right", "top"] | None = None
    scale: ColorScale | None = None
    is_diagram: bool = False  # no axes, and equal units on both
    background: str | None = None

    def list_legend_layers(self) -> list[Points | Line]:
        return [layer for layer in self.layers if self.legend and isinstance(layer, Points | Line) and layer.label]


def get_color(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def assign_colors(groups: Sequence[Any]) -> dict[Any, str]:
    return {group: get_color(index) for index, group in enumerate(groups)}


def truncate_name(name: str, max_length: int = MAX_NAME_LENGTH) -> str:
    return name if len(name) <= max_length else name[: max_length - 1] + "…"


def format_gene_set(name: str) -> str:
    return truncate_name(name.removeprefix("HALLMARK_").replace("_", " "), 38)


def build_grouped_lines(
    table: pd.DataFrame, x: str, y: str, group: str, colors: Mapping[Any, str], band: Sequence[str] = (), **style: Any
) -> list[Line]:
    """Return a line for each key of `colors`. `x`, `y`, `group` and the two bounds in `band` name columns."""
    return [
        Line(values[0], values[1], colors[key], str(key), values[2:] if band else None, **style)
        for key, _, values in _split_groups(table, [x, y, *band], group, colors)
    ]


def build_grouped_points(
    table: pd.DataFrame, x: str, y: str, group: str, colors: Mapping[Any, str], **style: Any
) -> list[Points]:
    """Return the points of each key of `colors`, named by the index. `x`, `y` and `group` name columns."""
    return [
        Points(values[0], values[1], colors[key], str(key), table.index[rows].astype(str).tolist(), **style)
        for key, rows, values in _split_groups(table, [x, y], group, colors)
    ]


def _split_groups(
    table: pd.DataFrame, columns: Sequence[str], group: str, colors: Mapping[Any, str]
) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
    values, groups = np.array([table[column] for column in columns], dtype=float), table[group].to_numpy()
    for key in colors:
        yield key, groups == key, values[:, groups == key]


def build_segments(start: Sequence[Any], end: Sequence[Any], **style: Any) -> Line:
    """Return straight segments from `start` to `end`, each a pair of arrays (x, y)."""
    x, y = (np.column_stack(np.broadcast_arrays(*ends, np.nan)).ravel() for ends in zip(start, end, strict=True))
    return Line(x, y, **style)


def describe_heatmap(table: pd.DataFrame, scale: ColorScale, title: str = "") -> Chart:
    """An axis shows its names if there are at most MAX_TICK_COUNT."""
    rows, columns = table.index.astype(str).tolist(), table.columns.astype(str).tolist()
    x, y = (
        list(enumerate(map(truncate_name, names))) if len(names) <= MAX_TICK_COUNT else [] for names in (columns, rows)
    )
    heatmap = Heatmap(table.to_numpy(), rows, columns)
    return Chart([heatmap], Axis(ticks=x, tick_angle=90), Axis(ticks=y), title, scale=scale)


def sample_rows(table: pd.DataFrame, max_count: int | None) -> pd.DataFrame:
    return table if max_count is None or len(table) <= max_count else table.sample(max_count, random_state=0)
