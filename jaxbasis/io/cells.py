"""Expression, velocity and an observed time for single cells, from arrays, tables or AnnData."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jaxbasis.data.blocks import Matrix, to_array
from jaxbasis.data.cells import Cells
from jaxbasis.data.headings import find_key, require_key, split_keys
from jaxbasis.data.log import Log
from jaxbasis.data.names import locate_names, make_unique, to_names
from jaxbasis.data.scales import is_unlogged
from jaxbasis.errors import InputError, format_names
from jaxbasis.io.annotated import Annotated, align_names, is_anndata
from jaxbasis.io.layouts import convert_matrix, filter_genes
from jaxbasis.io.numbers import parse_numbers
from jaxbasis.io.sources import open_source
from jaxbasis.io.tables import Table, read_table
from jaxbasis.io.text import prefix_errors
from jaxbasis.io.times import Times, parse_times

EMBEDDINGS = ("x_umap", "x_draw_graph", "x_tsne", "x_phate", "x_pca")  # prefixes of keys in obsm, by preference


def read_cells(
    values: Any,
    velocity: Any = None,
    *,
    time: Any = None,
    time_sd: Any = None,
    root: Any = None,
    samples: Table | None = None,
    layer: str | None = None,
    time_order: str | Sequence[str] = (),
) -> Cells:
    """Read cells for latent-time inference. See `jb.infer_time` for the arguments."""
    log, sheet = Log(), None if samples is None else read_table(samples)
    with ExitStack() as stack:
        if _is_table(values) or is_anndata(values):
            names = (
                pd.DataFrame({"cell": time.index if isinstance(time, pd.Series) else []}) if sheet is None else sheet
            )
            keys = [key if isinstance(key, str) else "" for key in (time, time_sd)]
            data = stack.enter_context(open_source(values, names, keys, (), log))
        else:
            matrix = _to_numeric_matrix(values, "expression")
            obs, var = (pd.DataFrame(index=to_names(range(size))) for size in matrix.shape)
            data = Annotated(obs, var, {"X": matrix})
        data = data if sheet is None else data.join_sample_table(sheet, log)
        genes = make_unique(data.var.index, "gene", log)
        expression, slopes = _load_channels(data, velocity, layer, genes, log)
        labels = pd.Series(np.nan, data.obs.index) if time is None else data.get_column(time, "time", log)
        times = Times(labels.to_numpy(), "", {}) if time is None else parse_times(labels, log, split_keys(time_order))
        if infinite_count := np.isinf(times.values).sum():
            log.add_note(f"{infinite_count} cells have an infinite time, as scanpy marks those cut off from the root.")
        if np.ndim(time_sd) == 0 and not isinstance(time_sd, str | None):
            time_sd = np.full(len(data.obs), float(time_sd))
        if time_sd is not None:
            time_sd = parse_numbers(data.get_column(time_sd, "time_sd", log).to_frame("time_sd"))[:, 0]
        return Cells(
            values=expression,
            velocity=slopes,
            time=np.where(np.isinf(times.values), np.nan, times.values),
            time_sd=time_sd,
            cells=make_unique(data.obs.index, "cell", log),
            genes=genes,
            time_label=times.format_label(str(labels.name or "time")),
            excluded=log.excluded.drop_duplicates(ignore_index=True),
            notes=tuple(log.notes),
            is_root=None if root is None else _locate_root(root, data.obs),
            embedding=_load_embedding(data),
        )


def _locate_root(root: Any, obs: pd.DataFrame) -> np.ndarray:
    """From a row's index, a cell's name, a label that one column holds, or "column=label"."""
    if isinstance(root, str) and root.isdecimal() and root not in obs.index:
        root = int(root)
    if isinstance(root, Integral) and 0 <= int(root) < len(obs):
        return np.arange(len(obs)) == root
    if not isinstance(root, str):
        raise InputError(f"root must be a cell's name, a label in a column, or a row below {len(obs)}, not {root!r}.")
    if root in obs.index:
        return obs.index == root
    key, separator, label = root.partition("=")
    column = find_key(key.strip(), obs) if separator else None
    searched, label = ([column], label) if column else (list(obs), root)
    matches = {name: is_match for name in searched if (is_match := _match_label(obs[name], label.strip())).any()}
    if not matches:
        hint = f"Cells are named like {obs.index[0]!r}, and the columns are {format_names(obs, 20) or 'none'}."
        if column:
            hint = f"{column!r} has the labels {format_names(obs[column].dropna().unique(), 20)}."
        raise InputError(f"root={root!r} is neither a cell's name nor a label in a column. {hint}")
    if len({is_match.tobytes() for is_match in matches.values()}) > 1:
        raise InputError(
            f"The columns {format_names(matches)} have {root!r} for different cells; "
            f"choose one, as in root='{next(iter(matches))}={root}'."
        )
    return next(iter(matches.values()))


def _match_label(column: pd.Series, label: str) -> np.ndarray:
    if pd.api.types.is_float_dtype(column):
        return np.isclose(column.to_numpy(float, na_value=np.nan), pd.to_numeric(label, errors="coerce"), atol=0)
    return to_names(column).str.casefold() == label.casefold()


def _load_embedding(data: Annotated) -> np.ndarray | None:
    keys = [key for prefix in EMBEDDINGS for key in data.obsm if key.lower().startswith(prefix)]
    return next((np.asarray(data.obsm[key], dtype=float)[:, :2] for key in keys if data.obsm[key].shape[1] > 1), None)


def _is_table(source: object) -> bool:
    return isinstance(source, str | os.PathLike | pd.DataFrame)


def _to_numeric_matrix(values: Any, argument: str) -> Matrix:
    matrix = to_array(values)
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
        raise InputError(f"The {argument} must be numbers with a row for each cell and a column for each gene.")
    return matrix


def _load_channels(
    data: Annotated, velocity: Any, layer: str | None, genes: pd.Index, log: Log
) -> tuple[Matrix, Matrix | None]:
    """Return expression and velocity, on one scale."""
    layers = list(filter(None, data.layers))
    if velocity is None and "velocity" in layers:
        velocity = "velocity"
    is_layer = isinstance(velocity, str) and bool(layers) and not os.path.exists(velocity)  # noqa: PTH110
    if layer is None and "Ms" in layers and (is_layer or velocity is False):
        layer = "Ms"
        log.add_note("Expression was read from the layer Ms, of which scVelo's velocity is the derivative.")
    expression = data.load_matrix(layer)
    if velocity is None or velocity is False:
        return expression, None
    if is_layer:
        return expression, _load_velocity_layer(data, require_key(velocity, layers, "layers"), expression, layer, log)
    if not _is_table(velocity):
        return expression, _to_numeric_matrix(velocity, "velocity")
    with prefix_errors(velocity):
        table = filter_genes(convert_matrix(read_table(velocity), data.obs.index.to_frame(name="cell"), (), log), log)
        rows = align_names(data.obs.index, table.obs.index, "the velocity table", log)
        columns = locate_names(genes, make_unique(table.var.index))
        if (columns < 0).all():
            raise InputError(f"The velocity has none of the genes {format_names(genes, 3)}; name them alike in both.")
    if (columns < 0).any():
        log.add_note(f"These genes have no velocity: {format_names(genes[columns < 0])}.")
    log.exclude_names(table.var.index.delete(columns[columns >= 0]), "has velocity but no expression")
    return expression, np.where(columns < 0, np.nan, table.load_matrix()[np.ix_(rows, columns)])


def _load_velocity_layer(data: Annotated, key: str, expression: Matrix, layer: str | None, log: Log) -> Matrix:
    """scVelo's velocity is the derivative of unlogged spliced counts, and valid only for the genes that it marks."""
    velocity = data.load_matrix(key)
    velocity = velocity.toarray() if isinstance(velocity, sparse.sparray) else velocity
    source = next((name for name in ("Ms", "spliced") if name in list(data.layers)), None)
    if source and layer not in ("Ms", "spliced"):
        level = data.load_matrix(source)
        level = level.toarray() if isinstance(level, sparse.sparray) else level
        if not is_unlogged(expression.T, are_cells=True) and expression.max() < level.max():
            log.add_note(f"Expression is logged and velocity is not, so velocity was divided by 1 + {source}.")
            velocity = velocity / (1 + level)
    elif not source and "log1p" in list(data.uns) and f"{key}_params" in list(data.uns) and layer in (None, "X"):
        log.add_note("Expression is logged and velocity is not, so velocity was divided by exp(X).")
        velocity = velocity / np.exp(expression.toarray() if isinstance(expression, sparse.sparray) else expression)
    if (mask := find_key(f"{key}_genes", data.var)) and not (is_valid := data.var[mask].isin([True, "True"])).all():
        log.add_note(f"Velocity is used only for the {is_valid.sum()} genes that var[{mask!r}] marks.")
        return np.where(is_valid, velocity, np.nan)
    return velocity
