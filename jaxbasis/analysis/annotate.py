"""Results written back into AnnData, in forms that `write_h5ad` stores and scanpy plots."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxbasis.analysis.enrichment import Enrichment
from jaxbasis.basis.result import Decomposition
from jaxbasis.data.names import make_unique, to_names
from jaxbasis.errors import InputError, format_names

if TYPE_CHECKING:
    from anndata import AnnData

FATE_KEY, STATE_KEY, TERMINAL_CELL_COUNT = "lineages_fwd", "term_states_fwd", 30

type Entries = dict[str, dict[str, Any]]  # by attribute of AnnData, and key without its prefix


def annotate(
    adata: "AnnData",
    fit: Any = None,
    *,
    clusters: pd.Series | None = None,
    comparison: pd.DataFrame | None = None,
    posterior: Any = None,
    key: str = "jaxbasis",
    layer: bool = False,
) -> None:
    """Add results to `adata`, in place and by name. Genes and cells without a result get NaN.

    Args:
        fit: Any result: of `decompose`, `cluster`, `detect_trends`, `compare`, `enrich`, `infer_time` or `project`.
        clusters, comparison, posterior: Further results.
        key: Starts every entry's name, so another key keeps an earlier analysis.
        layer: Whether to add a decomposition's fitted expression of each cell as a dense layer.
    """
    if not key or "/" in key:
        raise InputError(f"The key {key!r} cannot be stored in .h5ad; use a name without '/'.")
    if layer and not isinstance(fit, Decomposition):
        raise InputError("layer=True needs the result of jb.decompose as the second argument.")
    genes, cells = (make_unique(to_names(names)) for names in (adata.var_names, adata.obs_names))
    # All is matched before anything is written, so that a refusal leaves `adata` as it was.
    entries: Entries = defaultdict(dict)
    for result in (fit, clusters, comparison, posterior):
        for attribute, values in ({} if result is None else _convert_result(result, genes, cells)).items():
            entries[attribute] |= values
    if layer:
        entries["layers"]["fitted"] = _predict_cells(fit, genes, cells)
    if "obsm" in entries:
        _write_fates(adata, fit if posterior is None else posterior, cells, key)
    for attribute, values in entries.items():
        for name, value in values.items():
            getattr(adata, attribute)[f"{key}_{name}"] = value


def _convert_result(result: Any, genes: pd.Index, cells: pd.Index) -> Entries:
    if isinstance(result, Decomposition):
        return _convert_decomposition(result, genes)
    if isinstance(result, Enrichment):
        return {"uns": {"enrichment": result.table}}
    if isinstance(result, pd.Series):
        return {"var": _align_columns(result.sort_values().astype(str).to_frame("module"), genes)}
    if isinstance(result, pd.DataFrame) and "off_path" in result:  # from `project`
        return {"obs": _align_columns(_rename_times(result), cells)}
    if isinstance(result, pd.DataFrame) and "direction" in result:
        return {"var": _align_columns(result.add_prefix("trend_"), genes)}
    if isinstance(result, pd.DataFrame):
        attributes = {name: list(value) for name, value in result.attrs.items() if np.ndim(value)}
        return {"var": _align_columns(result, genes), "uns": {"comparison": attributes}}
    if not hasattr(result, "summary"):
        raise InputError(f"Cannot annotate with a {type(result).__name__}; give a result of jaxbasis.")
    columns = _rename_times(result.summary)
    if "branch" not in columns:
        return {"obs": _align_columns(columns, cells)}
    probabilities = result.branch_probabilities
    columns = columns.sort_values("branch").join(probabilities)
    return {
        "obs": _align_columns(columns, cells),
        "obsm": {"branch_probabilities": probabilities.reindex(cells).to_numpy()},
    }


def _rename_times(summary: pd.DataFrame) -> pd.DataFrame:
    names = {"mean": "time", "sd": "time_sd", "q05": "time_q05", "q95": "time_q95"}
    return summary.drop(columns=["r_hat", "ess", "ess_tail"], errors="ignore").rename(columns=names)


def _write_fates(adata: "AnnData", posterior: Any, cells: pd.Index, key: str) -> None:
    """Under CellRank's own keys, unless CellRank has filled them. A branch's terminal state is its latest cells."""
    fates, earlier = (adata.obsm.get(name) for name in (FATE_KEY, f"{key}_branch_probabilities"))
    if fates is not None and (earlier is None or not np.array_equal(fates, earlier, equal_nan=True)):
        return
    if (
        STATE_KEY in adata.obs
        and not pd.Series(adata.obs[STATE_KEY]).dropna().astype(str).str.fullmatch(r"branch_\d").all()
    ):
        return
    summary, probabilities = posterior.summary, posterior.branch_probabilities
    latest = summary.sort_values("mean").groupby("branch").tail(TERMINAL_CELL_COUNT)["branch"]
    states = latest[latest.isin(probabilities.columns)].reindex(cells)
    adata.obs[STATE_KEY] = pd.Categorical(states, pd.Index(probabilities.columns, dtype=object))
    adata.obsm[FATE_KEY] = probabilities.reindex(cells).to_numpy()


def _convert_decomposition(fit: Decomposition, genes: pd.Index) -> Entries:
    """Conditions are a list, not keys, since .h5ad sorts keys and forbids '/' in them."""
    _require_shared(fit.weights.indexes["gene"], genes)
    reasons, curves = fit.excluded.drop_duplicates("name").set_index("name")["reason"], fit.bases()
    description = {
        "conditions": list(fit.time_ranges.index),
        "bases": list(curves.indexes["basis"]),
        "times": curves["time"].to_numpy(),
        "curves": curves.to_numpy(),
        "time_label": fit.time_label,
        "transform": fit.transform,
        "notes": list(fit.notes),
    }
    return {
        "varm": {
            name: fit.arrays[name].reindex(gene=genes.to_numpy()).to_numpy().reshape(len(genes), -1)
            for name in ("weights", "weights_sd")
        },
        "uns": {"decomposition": description},
        "var": {"excluded": pd.Categorical(reasons.reindex(genes).where(~genes.isin(fit.weights.indexes["gene"])))},
    }


def _predict_cells(fit: Decomposition, genes: pd.Index, cells: pd.Index) -> np.ndarray:
    """A cell of several lineages gets the mean of their curves, by its weights."""
    if "sample_time" not in fit.arrays:
        raise InputError("This fit was saved without its cells' times; fit again to get a layer.")
    _require_shared(fit.arrays.indexes["sample"], cells)
    times, weights = (
        fit.arrays[name].reindex(sample=cells.to_numpy()).to_numpy() for name in ("sample_time", "sample_weight")
    )
    columns = genes.get_indexer(fit.arrays.indexes["gene"])
    fitted = np.zeros((len(cells), np.sum(columns >= 0)), np.float32)
    for condition, (time, weight) in enumerate(zip(times.T, weights.T, strict=True)):
        for rows in np.array_split(np.flatnonzero(weight > 0), 1 + len(cells) // 2000):
            fitted[rows] += weight[rows, None] * fit.gene_curves.predict(time[rows], columns >= 0, [condition])[:, 0].T
    layer = np.full((len(cells), len(genes)), np.nan, np.float32)
    layer[:, columns[columns >= 0]] = fitted / weights.sum(axis=1, keepdims=True)
    return layer


def _require_shared(names: pd.Index, result_names: pd.Index) -> None:
    if not names.isin(result_names).any():
        raise InputError(f"The AnnData has none of the result's names, such as {format_names(names, 3)}.")


def _align_columns(table: pd.DataFrame, names: pd.Index) -> dict[str, Any]:
    _require_shared(table.index, names)

    def make_storable(column: pd.Series) -> Any:
        if pd.api.types.is_bool_dtype(column):
            return column.reindex(names, fill_value=False).to_numpy(dtype=bool)
        if pd.api.types.is_numeric_dtype(column):
            return column.reindex(names).to_numpy(dtype=float)
        return pd.Categorical(column.reindex(names), pd.Index(column.dropna().unique(), dtype=object))

    return {name: make_storable(column) for name, column in table.items()}
