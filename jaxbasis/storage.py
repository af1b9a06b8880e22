"""Results on disk, in forms that run no code when they are opened: versioned netCDF files, and CSV tables."""

import json
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import pandas as pd
import xarray as xr

from jaxbasis.errors import InputError

FORMAT_VERSION = 2
FORMULA = re.compile(r"[=@\t\r]|[-+](?!\d*\.?\d+$)")


class Stored(NamedTuple):
    """A saved result: which kind it is, its arrays by group, and everything else as JSON values."""

    kind: str
    groups: Mapping[str, xr.Dataset]
    metadata: Mapping[str, Any]
    format_version: int = FORMAT_VERSION


@cache
def library_versions() -> dict[str, str]:
    """Return the versions that a result depends on."""
    versions = {}
    for library in ("jaxbasis", "jax", "numpyro", "flax", "optax", "numpy"):
        try:
            versions[library] = version(library)
        except PackageNotFoundError:
            versions[library] = "not installed"  # run from a checkout
    return versions


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block succeeds."""
    target = Path(path)
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {target}: the directory {target.parent} does not exist.")
    temporary_path = target.with_name(f".{target.name}.{uuid4().hex}.part")
    try:
        yield temporary_path
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def write(path: str | os.PathLike[str], stored: Stored) -> None:
    """Write a result atomically."""
    tree = xr.DataTree.from_dict(dict(stored.groups))
    tree.attrs = {"format_version": FORMAT_VERSION, "kind": stored.kind, "metadata": json.dumps(stored.metadata)}
    tree.attrs["checksum"] = _compute_checksum(stored.groups)
    with replacing(path) as temporary_path:
        tree.to_netcdf(temporary_path, engine="h5netcdf")


def read(path: str | os.PathLike[str]) -> Stored:
    """Read a whole result into memory and close its file."""
    if not Path(path).is_file():
        raise InputError(f"{path} is not a file.")
    try:
        with xr.open_datatree(path, engine="h5netcdf", phony_dims="sort", decode_times=False) as tree:
            if "format_version" not in tree.attrs:
                raise InputError(f"{path} was not saved by jaxbasis.")
            if tree.attrs["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was saved by a newer jaxbasis; upgrade to open it.")
            groups = {name: group.to_dataset().load() for name, group in tree.children.items()}
            if "checksum" in tree.attrs and tree.attrs["checksum"] != _compute_checksum(groups):
                raise ValueError("the checksum differs")
            return Stored(
                tree.attrs["kind"], groups, json.loads(tree.attrs["metadata"]), int(tree.attrs["format_version"])
            )
    except InputError:
        raise
    except BlockingIOError as error:
        raise InputError(f"{path} is locked by another program; close it there, or open a copy.") from error
    except PermissionError as error:
        raise InputError(f"There is no permission to read {path}.") from error
    except (OSError, LookupError, ValueError, RuntimeError, TypeError, AttributeError) as error:  # as h5py raises them
        raise InputError(f"{path} is not a saved jaxbasis result, or is damaged.") from error


def _compute_checksum(groups: Mapping[str, xr.Dataset]) -> str:
    """HDF5 checks its own structure, but not the arrays' values."""
    checksum = 0
    for _, group in sorted(groups.items()):
        for name in sorted(group.variables, key=str):
            if group[name].dtype.kind in "fiub":
                checksum = zlib.crc32(np.ascontiguousarray(group[name].to_numpy()).reshape(-1).data, checksum)
    return f"{checksum:08x}"


def write_csv(table: pd.DataFrame, path: str | Path) -> None:
    """Write a table without its index. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text_columns = table.select_dtypes(exclude=["number", "bool"])
    safe = table.assign(**{name: column.astype(object).map(_escape_formula) for name, column in text_columns.items()})
    safe.rename(columns=_escape_formula).to_csv(path, index=False, float_format="%.7g", lineterminator="\n")


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell
