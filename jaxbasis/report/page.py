"""A page of sections that hold paragraphs, lists, tables and figures. All text is escaped."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import is_dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd
from markupsafe import Markup

from jaxbasis.io.text import FilePath
from jaxbasis.plot.chart import Chart
from jaxbasis.report.figure import Figure
from jaxbasis.storage import library_versions, replacing

type Block = str | Figure  # a plain string is a paragraph, and Markup is HTML


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]


def write_page(path: FilePath, title: str, sections: Sequence[Section], figure_format: str | None = None) -> None:
    """With `figure_format`, also write each figure and its table into the directory `figures` beside the page."""
    plotly = distribution("plotly").locate_file("plotly/package_data/plotly.min.js").read_text(encoding="utf-8")
    version = library_versions()["jaxbasis"]
    page = TEMPLATES.get_template("page.html").stream(title=title, sections=sections, version=version, plotly=plotly)
    with replacing(path) as temporary_path:
        page.dump(str(temporary_path), encoding="utf-8")
    for block in (block for section in sections for block in section.blocks):
        if figure_format and isinstance(block, Figure):
            block.save(Path(path).with_name("figures"), figure_format)


def render_template(template: str, **values: object) -> Markup:
    return Markup(TEMPLATES.get_template(template).render(values))


def render_table(frame: pd.DataFrame, caption: str, max_rows: int = 20) -> Markup:
    """Render the first `max_rows` rows, without the index."""
    shown = frame.head(max_rows)
    rows = [[_format_cell(value) for value in row] for row in shown.itertuples(index=False)]
    is_number = [pd.api.types.is_numeric_dtype(dtype) for dtype in shown.dtypes]
    return render_template(
        "table.html", header=shown.columns, rows=rows, is_number=is_number, caption=caption, row_count=len(frame)
    )


def render_list(items: Iterable[str]) -> Markup:
    return Markup("<ul>{}</ul>").format(Markup("").join(Markup("<li>{}</li>").format(item) for item in items))


def render_warning(text: str) -> Markup:
    return Markup('<p class="warning">{}</p>').format(text)


def _format_cell(value: object) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else str(value)


def _serialize_value(value: Any) -> object:
    """Convert what `json` cannot to the form that report.js reads. Arrays are base64, which is fast and keeps NaN."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):  # 1-D arrays may hold timestamps, which need float64
        dtype = "uint8" if value.dtype == np.uint8 else "float64" if value.ndim == 1 else "float32"
        return {"dtype": dtype, "shape": value.shape, "base64": base64.b64encode(value.astype(dtype, "C")).decode()}
    if not is_dataclass(value):
        raise TypeError(f"A chart cannot hold a {type(value).__name__}; pass a NumPy array or a list.")
    fields = vars(value) | {"type": type(value).__name__}
    if isinstance(value, Chart) and (warp := value.x.warp):
        fields["x"] = vars(value.x) | {"warp": [warp.centre, warp.width]}
    return fields


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("jaxbasis.report"), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)
TEMPLATES.policies["json.dumps_kwargs"] = {"default": _serialize_value, "separators": (",", ":")}
