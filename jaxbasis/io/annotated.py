"""Annotated matrices, to which every input is converted. From AnnData, only what is requested is loaded."""

import math
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int
from scipy import sparse

from jaxbasis.data import headings
from jaxbasis.data.blocks import Block, BlockMatrix, Matrix, split_matrix, to_array
from jaxbasis.data.log import Log
from jaxbasis.data.names import are_row_numbers, locate_names, measure_overlap, require_unique, to_names
from jaxbasis.errors import InputError, format_names
from jaxbasis.io.text import require_file

MAX_STORED_VALUES = 2_000_000_000


@dataclass(frozen=True)
class Annotated:
    """Samples or cells by genes. The names in `obs` and `var` may repeat."""

    obs: pd.DataFrame
    var: pd.DataFrame
    main: Mapping[str, Any]  # holds "X"
    layers: Mapping[str, Any] = field(default_factory=dict)
    obsm: Mapping[str, Any] = field(default_factory=dict)
    uns: Mapping[str, Any] = field(default_factory=dict)
    is_table: bool = True  # False for AnnData and 10x files
    has_empty_droplets: bool = False  # so that a sample table need not list every row
    factors: tuple[str, ...] = ()  # columns of obs that came from a table's layout, and must not be ignored

    def load_matrix(self, layer: str | None = None) -> Matrix:
        """Load `X` or a layer. A sparse one stays sparse, and either keeps its dtype."""
        group, key = self._locate_matrix(layer)
        return to_array(group[key])

    def stream_matrix(self, layer: str | None = None) -> BlockMatrix:
        """Return the transpose of `load_matrix`, unloaded. A file is opened again for each pass."""
        group, key = self._locate_matrix(layer)

        def open_matrix() -> AbstractContextManager[Any]:
            return group.reopen_matrix(key) if isinstance(group, _LazyGroup) else nullcontext(group[key])

        def iterate_blocks() -> Iterator[Block]:
            with open_matrix() as stored:
                yield from split_matrix(stored)

        with open_matrix() as stored:
            return BlockMatrix(stored.shape[::-1], sparse.issparse(to_array(stored[:1, :1])), iterate_blocks)

    def _locate_matrix(self, layer: str | None) -> tuple[Mapping[str, Any], str]:
        layers = list(filter(None, self.layers))
        if layer not in (None, "X"):
            return self.layers, headings.require_key(layer, layers, "layers")
        if "X" not in list(self.main):
            raise InputError(f"X is empty; name a layer (--layer): {format_names(layers, limit=20)}.")
        return self.main, "X"

    def join_sample_table(self, sheet: pd.DataFrame, log: Log) -> "Annotated":
        """Add a sample table's columns to `obs`, by name."""
        sheet = index_by_names(sheet, self.obs.index)
        sheet, data = sheet.loc[sheet.index != "", sheet.columns != ""], self
        if self.has_empty_droplets:
            is_listed = locate_names(self.obs.index, sheet.index) >= 0
            kept = log.filter_names(self.obs.index, {"in the matrix but not in the sample table": ~is_listed})
            data = replace(self, obs=self.obs[kept], main={"X": self.load_matrix()[kept]})
        if self.is_table:
            require_unique(data.obs.index, "the matrix")
        joined = sheet.iloc[align_names(data.obs.index, sheet.index, "the sample table", log)]
        obs = data.obs.drop(columns=sheet.columns, errors="ignore").set_axis(
            joined.index if self.is_table else data.obs.index
        )
        obs = pd.concat([obs, joined.set_axis(obs.index)], axis="columns")
        obs.attrs = sheet.attrs
        return replace(data, obs=obs, factors=())

    def get_column(self, column: Any, argument: str, log: Log) -> pd.Series:
        """Return a value for each row, from a key of `obs`, a Series joined by name, or an array in the rows' order."""
        if isinstance(column, str):
            return self.obs[headings.require_key(column, self.obs, "the sample table or obs")]
        if isinstance(column, pd.Series):
            rows, names = self.obs.index, to_names(column.index)
            if are_row_numbers(names) and not rows.isin(names).any():
                raise InputError(f"The {argument} has no cell names; index it by them, or pass an array in order.")
            if rows.isin(names).any() or not are_row_numbers(rows):
                return column.iloc[align_names(rows, names, argument, log)]
        if np.shape(column) != (len(self.obs),):
            raise InputError(f"{argument} must be a column's name, or have a value for each of {len(self.obs)} cells.")
        return pd.Series(column).reset_index(drop=True)


def index_by_names(sheet: pd.DataFrame, *sides: pd.Index) -> pd.DataFrame:
    """Index a sample table by whichever of its columns names the most of a matrix's rows or columns."""

    def rank_column(index: int) -> tuple[bool, float, bool]:
        heading, names = sheet.columns[index], to_names(sheet.iloc[:, index])
        overlap = max(measure_overlap(side, names) for side in sides)
        # Times and row numbers can match numbered samples by chance, so they rank last.
        is_unlikely = headings.is_time_heading(heading) or (not heading and are_row_numbers(names))
        return overlap > 0 and not is_unlikely, overlap, headings.is_heading(heading, headings.SAMPLE)

    return sheet.set_axis(to_names(sheet.iloc[:, max(range(sheet.shape[1]), key=rank_column)]))


def align_names(names: pd.Index, others: pd.Index, source: str, log: Log) -> Int[np.ndarray, " sample"]:
    """Return each name's row in another table. Repeated names match only if both tables have the same order."""
    if names.equals(others):
        return np.arange(len(names))
    require_unique(names, "the matrix")
    require_unique(others, source)
    rows = locate_names(names, others)
    if (rows < 0).any():
        raise InputError(f"These names are not in {source}: {format_names(names[rows < 0])}. Add them, or remove them.")
    log.exclude_names(others.delete(rows), f"in {source} but not in the matrix")
    return rows


def is_anndata(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        return Path(source).suffix.lower() in (".h5ad", ".zarr")
    return "anndata" in sys.modules and isinstance(source, sys.modules["anndata"].AnnData)


@contextmanager
def open_anndata(source: Any) -> Iterator[Annotated]:
    with ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            root = _open_store(path := Path(source).expanduser().absolute(), stack)
            if not all(hasattr(root.get(name), "keys") for name in ("obs", "var")):
                raise InputError("The file has no obs or var, or is of an old format; save it again with write_h5ad.")
            main = _LazyGroup(root, path)
            tables, groups = (
                [main["obs"], main["var"]],
                [_LazyGroup(root.get(n, {}), path, n) for n in ("layers", "obsm", "uns")],
            )
        else:
            main = {} if (matrix := source.X) is None else {"X": matrix}  # type: ignore[assignment]
            groups = [source.layers, source.obsm, source.uns]
            tables = [table.to_memory() if hasattr(table, "to_memory") else table for table in (source.obs, source.var)]
        obs, var = (table.set_axis(to_names(table.index)).rename(columns=str) for table in tables)
        yield Annotated(obs, var, main, groups[0], groups[1], groups[2], is_table=False)


def _open_store(path: Path, stack: ExitStack) -> Any:
    try:
        if path.suffix.lower() == ".zarr":
            import zarr

            return zarr.open_group(path, mode="r")
        import h5py

        return stack.enter_context(h5py.File(require_file(path), "r"))
    except OSError as error:
        raise InputError(f"Cannot open it as AnnData ({error}); save it again with write_h5ad.") from error


@dataclass(frozen=True)
class _LazyGroup(Mapping[str, Any]):
    """A group of an open HDF5 or Zarr store, whose elements are read on access."""

    group: Any
    path: Path  # of the store
    name: str = ""  # within the store

    @contextmanager
    def reopen_matrix(self, key: str) -> Iterator[Any]:
        """Open a matrix for slicing, whether or not the store is still open."""
        from anndata.io import sparse_dataset

        with ExitStack() as stack:
            element = _open_store(self.path, stack)[f"{self.name}/{key}".lstrip("/")]
            yield sparse_dataset(element) if hasattr(element, "keys") else element

    def __getitem__(self, key: str) -> Any:
        from anndata.io import read_elem

        element = self.group[key]
        stored = element.get("data", ()) if hasattr(element, "keys") else element
        if math.prod(getattr(stored, "shape", ())) > MAX_STORED_VALUES:
            raise InputError(f"{key} holds more than {MAX_STORED_VALUES:,} values; save it sparse, or subset it.")
        return read_elem(element)

    def __iter__(self) -> Iterator[str]:
        return iter(self.group.keys())

    def __len__(self) -> int:
        return len(list(self.group.keys()))
