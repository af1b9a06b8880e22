"""Opening any input as an annotated matrix."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from jaxbasis.data.headings import is_time_heading
from jaxbasis.data.log import Log
from jaxbasis.data.names import to_names
from jaxbasis.io import formats, layouts
from jaxbasis.io.annotated import Annotated, is_anndata, open_anndata
from jaxbasis.io.tables import WORKBOOK, read_table
from jaxbasis.io.text import prefix_errors, read_lines


def get_path(source: object) -> Path:
    """Return the data file that a source names, or an empty path."""
    return formats.find_data_file(Path(source).expanduser()) if isinstance(source, str | os.PathLike) else Path()


@contextmanager
def open_source(
    source: Any, samples: pd.DataFrame | None, keys: Sequence[str], order: Sequence[str], log: Log
) -> Iterator[Annotated]:
    """See `layouts.convert_table` for the arguments."""
    path = get_path(source)
    with prefix_errors(source), ExitStack() as stack:
        if is_anndata(source):
            yield stack.enter_context(open_anndata(source))
        elif formats.CELL_RANGER.fullmatch(path.name):
            yield formats.read_cell_ranger(path, log)
        elif formats.QUANTIFICATION.fullmatch(path.name):
            yield formats.read_quantification(path)
        elif samples is None and _is_genes_by_times(source):  # the short path does not copy the values
            obs = pd.DataFrame({layouts.HEADER_TIME: source.columns}, to_names(source.columns))
            var = pd.DataFrame(index=to_names(source.index))
            yield layouts.filter_genes(Annotated(obs, var, {"X": source.to_numpy(dtype=float).T}), log)
        else:
            is_text_file = isinstance(source, str | os.PathLike) and not WORKBOOK.fullmatch(str(source))
            table = formats.parse_text_format(read_lines(source)) if is_text_file else read_table(source)
            yield layouts.convert_table(table, samples, keys, order, log)


def _is_genes_by_times(source: object) -> bool:
    if not isinstance(source, pd.DataFrame) or source.empty or source.index.nlevels > 1:
        return False
    is_numeric = all(dtype.kind in "fiu" for dtype in {source.columns.dtype, *source.dtypes})
    return is_numeric and not is_time_heading(str(source.index.name))
