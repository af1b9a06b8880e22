"""A report's figure: charts in a grid, which the browser draws and `--figures` also writes to files."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbasis.plot.chart import Chart, Line
from jaxbasis.storage import write_csv

PAGE_WIDTH = 10.0  # inches


class Figure(NamedTuple):
    name: str  # the stem of its files
    caption: str
    charts: Sequence[Chart]  # the last one's legend stands for all
    build_table: Callable[[], pd.DataFrame]
    column_count: int = 1
    width: float = PAGE_WIDTH
    row_height: float = 3.5
    is_gallery: bool = False  # small panels that share their axis titles

    def save(self, directory: Path, file_format: str) -> None:
        """Write the figure with Matplotlib, and its table as CSV."""
        from jaxbasis.plot import drawing

        draw = drawing.draw_gallery if self.is_gallery else drawing.draw_panels
        figure = draw(self.charts, self.column_count, self.width, self.row_height)
        directory.mkdir(exist_ok=True)
        drawing.save_figure(figure, directory / f"{self.name}.{file_format}")
        write_csv(self.build_table(), directory / f"{self.name}.csv")


def build_gallery(
    name: str, caption: str, charts: Sequence[Chart], build_table: Callable[[], pd.DataFrame], column_count: int = 4
) -> Figure:
    """A full row has `column_count` panels; fewer charts keep that panel size."""
    panel_width, column_count = PAGE_WIDTH / column_count, min(column_count, len(charts))
    row_height = 0.55 + 0.65 * panel_width
    return Figure(name, caption, charts, build_table, column_count, column_count * panel_width, row_height, True)


def share_y_limits(charts: Sequence[Chart]) -> list[Chart]:
    """Give all charts the y limits that hold all their lines and bands."""
    lines = [layer for chart in charts for layer in chart.layers if isinstance(layer, Line)]
    values = np.concatenate([line.y if line.band is None else np.append(line.band, line.y) for line in lines])
    low, high = np.nanmin(values), np.nanmax(values)
    margin = 0.05 * (high - low) or 1
    return [replace(chart, y=replace(chart.y, limits=(low - margin, high + margin))) for chart in charts]


def stack_tables(build_table: Callable[[Any], pd.DataFrame], keys: Iterable[Any], name: str) -> pd.DataFrame:
    """Concatenate `build_table(key)` for all `keys`, with the key in a first column called `name`."""
    return pd.concat({key: build_table(key) for key in keys}, names=[name]).reset_index(name).reset_index(drop=True)
