"""From an annotated matrix to a time course: each sample's time, condition and lineages."""

import re
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbasis.data import headings
from jaxbasis.data.blocks import BlockMatrix, to_array
from jaxbasis.data.gaps import find_empty_rows
from jaxbasis.data.headings import find_key, is_heading, is_time_heading, require_key, select_columns, split_keys
from jaxbasis.data.log import Log
from jaxbasis.data.names import make_unique, to_names
from jaxbasis.data.timecourse import ONLY_CONDITION, TimeCourse
from jaxbasis.data.units import UNITS
from jaxbasis.errors import InputError, format_names
from jaxbasis.io.annotated import Annotated
from jaxbasis.io.layouts import HEADER_TIME
from jaxbasis.io.numbers import is_missing, is_text, normalize_text, parse_numbers
from jaxbasis.io.times import Times, parse_times, split_sample_name

MAX_TIME_DRAWS = 200
MAX_CONDITIONS = 100


class DesignKeys(NamedTuple):
    """The arguments of `jb.read` that name parts of the design."""

    time: Any
    condition: str | Sequence[str] | None
    lineages: str | None
    layer: str | None
    time_order: Sequence[str]
    others: Sequence[str]  # further columns that the caller uses, such as the subject and covariates
    backed: bool


def is_posterior(time: object) -> bool:
    return hasattr(time, "draws") and hasattr(time, "summary")


def build_timecourse(data: Annotated, keys: DesignKeys, log: Log) -> TimeCourse:
    samples = make_unique(data.obs.index, "cell", None if data.is_table else log)
    if is_posterior(keys.time):
        times, branches, draws = _draw_from_posterior(keys.time, samples)
        scale, label = Times(np.empty(0), "", {}), "latent time"
    else:
        (times, scale, label), branches, draws = _read_times(data, keys, log), None, None
    lineages = _read_lineages(data, keys.lineages, times, log) if keys.lineages or branches is None else branches
    groups = _read_conditions(data, keys, times.iloc[:, 0].to_numpy(), log)
    times = _match_times(times, lineages.columns)
    names = [":".join(filter(None, (one, other))) or ONLY_CONDITION for one in lineages for other in groups]
    membership = (lineages.to_numpy()[:, :, None] * groups.to_numpy()[:, None]).reshape(len(samples), -1)
    times = np.repeat(times, groups.shape[1], axis=1)
    values: Any = (
        data.stream_matrix(keys.layer) if keys.backed and not data.is_table else data.load_matrix(keys.layer).T
    )
    is_member, is_timed = membership > 0, np.isfinite(times)
    exclusion_masks = {
        "no time": ~is_timed.any(axis=1),
        "no condition": ~groups.any(axis=1),
        "no weight on any lineage with a time": ~(is_member & is_timed).any(axis=1),
        "no values": data.is_table and find_empty_rows(values.T),
    }
    kept = log.filter_names(samples, exclusion_masks)
    if untimed_count := (is_member & ~is_timed)[kept].any(axis=1).sum():
        log.add_note(f"{untimed_count} cells have no time on one of their lineages, and count only on the others.")
    membership, conditions = np.where(is_timed, membership, 0.0)[kept], pd.Index(names, dtype=object)
    is_used = log.filter_names(conditions, {"no cells with a time": ~membership.any(axis=0)})
    genes = make_unique(data.var.index, "gene", log)
    if not kept.all():
        values = values.select_cells(kept) if isinstance(values, BlockMatrix) else values[:, kept]
    return TimeCourse(
        values=values,
        genes=genes,
        samples=samples[kept],
        conditions=conditions[is_used],
        time=times[kept][:, is_used],
        membership=membership[:, is_used],
        single_cells=not data.is_table or bool(keys.lineages) or draws is not None,
        time_draws=None if draws is None else draws[:, kept],
        time_label=label,
        time_unit=scale.unit,
        stage_times=scale.labels,
        sample_table=_convert_numeric_columns(data.obs, keys.others).set_axis(samples)[kept],
        gene_table=data.var.assign(
            **dict.fromkeys(["source_name", data.var.index.name or "source_name"], data.var.index)
        ).set_axis(genes),
        condition_label=groups.columns.name or "",
        condition_table=pd.DataFrame(list(product(lineages, groups)), conditions, ["lineage", "arm"])[is_used],
        period=None if draws is None else getattr(keys.time, "settings", {}).get("period"),
        excluded=log.excluded,
        notes=tuple(log.notes),
    )


def _convert_numeric_columns(obs: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Parse the named columns that hold numbers as text, and make their missing values null."""
    obs = obs.drop(columns=HEADER_TIME, errors="ignore")
    for name in filter(None, (find_key(key, obs) for key in keys)):
        if is_text(obs[name]) or is_heading(name, *headings.NUISANCE):
            obs[name] = _read_labels(obs[name]).replace("", None).to_numpy()
        elif not isinstance(obs[name].dtype, pd.CategoricalDtype):
            obs[name] = parse_numbers(obs[[name]], obs.attrs.get("points_may_group", False))[:, 0]
    return obs


def _draw_from_posterior(posterior: Any, cells: pd.Index) -> tuple[pd.DataFrame, pd.DataFrame | None, np.ndarray]:
    """Return one draw of each cell's time, NaN if it was not fitted; the same draw's branch; and thinned draws.

    A posterior mean follows the cell's noise, so genes that only share noise with others would seem to change along
    it. A draw is distributed as the true time is, and so is independent of that noise.
    """
    rows = to_names(posterior.summary.index).get_indexer(cells)
    if (rows < 0).all():
        raise InputError(f"The posterior has none of these cells ({format_names(cells, 3)}); infer their time first.")
    pooled = {
        name: np.concatenate(posterior.draws[name].transpose("chain", "draw", ...).to_numpy())
        for name in {"time", "branch"} & set(posterior.draws)
    }
    draws, branches = pooled["time"], None
    if "branch" in pooled:
        names = posterior.branches.index
        branches = pd.DataFrame(np.eye(len(names))[pooled["branch"][rows % len(draws), rows]], columns=list(names))
    thinned = draws[np.linspace(0, len(draws) - 1, min(len(draws), MAX_TIME_DRAWS)).astype(int)]
    return pd.DataFrame(np.where(rows < 0, np.nan, draws[rows % len(draws), rows])), branches, thinned[:, rows]


def _read_times(data: Annotated, keys: DesignKeys, log: Log) -> tuple[pd.DataFrame, Times, str]:
    """Return a column of times, or one for each lineage, with their scale and axis label."""
    time, is_header = (
        keys.time,
        HEADER_TIME in data.obs and not (isinstance(keys.time, str) and find_key(keys.time, data.obs)),
    )
    if time is None and not is_header:
        likely = list(filter(is_time_heading, [*data.obs, *data.obsm]))
        if data.is_table and not likely:  # as in GEO's titles and Salmon's directories
            parts = [split_sample_name(name, keys.time_order) for name in data.obs.get("title", data.obs.index)]
            if all(part and not part[1] for part in parts):
                time = [part[0] for part in parts if part]
        if time is None and (len(likely) != 1 or not (data.is_table or data.has_empty_droplets)):
            raise InputError(f"Say which column holds the time (--time): {format_names(likely or data.obs, 20)}.")
        time = likely[0] if time is None else time
    if is_header and isinstance(time, str | None):
        table = data.obs[[HEADER_TIME]]
    else:
        table = _get_columns(data, time) if isinstance(time, str) else data.get_column(time, "time", log).to_frame()
    for unit in headings.find_headings(data.obs, "(time)?units?")[:1]:
        if table.shape[1] == 1 and not is_text(table.iloc[:, 0]) and normalize_text(data.obs[unit]).isin(UNITS).all():
            table = (table.iloc[:, 0].astype("str") + data.obs[unit].astype("str").to_numpy()).to_frame()
    columns = [parse_times(column, log, keys.time_order, is_header) for _, column in table.items()]
    times = pd.DataFrame(np.column_stack([column.values for column in columns]), columns=table.columns)
    return times, columns[0], columns[0].format_label(time if isinstance(time, str) else "time")


def _get_columns(data: Annotated, key: str) -> pd.DataFrame:
    """Return a column of obs, a matrix of obsm, or columns of obs given as `a,b` or numbered as `key_1`."""
    if column := find_key(key, data.obs):
        return data.obs[[column]]
    if matrix := find_key(key, data.obsm):
        return _get_named_matrix(data, matrix)
    if numbered := [name for name in data.obs if re.fullmatch(rf"{re.escape(key)}[_.]?\d+", name)]:
        return data.obs[sorted(numbered, key=lambda name: (len(name), name))]
    source = "the sample table" if data.is_table else "obs or obsm"
    keys = [require_key(part, [*data.obs, *data.obsm], source) for part in split_keys(key)]
    return pd.concat([_get_columns(data, part).set_axis(data.obs.index) for part in keys], axis="columns")


def _get_named_matrix(data: Annotated, key: str) -> pd.DataFrame:
    """Return a matrix of obsm, with its columns named as Palantir or CellRank names them."""
    stored = data.obsm[key]
    if hasattr(stored, "columns"):
        frame = stored if isinstance(stored, pd.DataFrame) else stored.to_memory()
        return frame.set_axis(to_names(frame.columns), axis="columns")
    values = to_array(stored)
    values = (values if isinstance(values, np.ndarray) else values.toarray()).reshape(len(data.obs), -1)
    names = getattr(stored, "names", data.uns.get(f"{key}_columns", data.uns.get(f"{key}_names")))
    states = data.obs.get(key.replace("lineages_", "term_states_")) if key.startswith("lineages_") else None
    if names is None and states is not None and states.nunique() == values.shape[1]:
        from scipy.optimize import linear_sum_assignment

        # Saving can reorder the states' categories, so each names the fate that its own cells have.
        means = pd.DataFrame(values).groupby(states.to_numpy()).mean()
        names = means.index[linear_sum_assignment(means.T.fillna(0), maximize=True)[1]]
    is_named = names is not None and len(names) == values.shape[1]
    return pd.DataFrame(values, columns=to_names(names if is_named else range(values.shape[1])))


def _read_lineages(data: Annotated, key: str | None, times: pd.DataFrame, log: Log) -> pd.DataFrame:
    """Return each cell's weight on each lineage."""
    if key:
        table = _get_columns(data, key)
        if table.shape[1] == 1 and (isinstance(table.dtypes.iloc[0], pd.CategoricalDtype) or is_text(table.iloc[:, 0])):
            return _encode_one_hot(table)
        weights = np.nan_to_num(parse_numbers(table, table.attrs.get("points_may_group", False)))
        if table.shape[1] == 1 and weights.max() > 1 and (weights % 1 == 0).all():  # the lineages' numbers
            return _encode_one_hot(table)
        if weights.min() < -1e-6:
            raise InputError(f"{key!r} has negative values, so it cannot be lineage weights.")
        return pd.DataFrame(weights.clip(0), columns=table.columns)
    if times.shape[1] == 1:
        return pd.DataFrame({"": np.ones(len(times))})
    if np.isfinite(times).all(axis=None):
        raise InputError(f"Every cell has a time on every lineage; name the weights (--lineages): {list(data.obsm)}.")
    log.add_note("Each cell counts on every lineage on which it has a time.")
    return np.isfinite(times).astype(float)


def _read_conditions(data: Annotated, keys: DesignKeys, times: np.ndarray, log: Log) -> pd.DataFrame:
    """Return each sample's condition, one-hot. A factor in a table's layout is never pooled as replicates."""
    obs = (
        data.obs.loc[:, ~data.obs.columns.duplicated(keep=False)]
        if data.is_table
        else data.obs[headings.find_headings(data.obs, "condition")]
    )
    chosen = list(select_columns(data.obs, keys.condition))
    used = {find_key(key, obs) for key in [*keys.others, *split_keys(keys.lineages)]}
    factors = [
        name
        for name, column in obs.items()
        if name not in [*used, *chosen, HEADER_TIME]
        and not is_heading(name, "(time)?units?")
        and not is_heading(name, *headings.NUISANCE)
        if name in data.factors or is_heading(name, headings.FACTOR) or is_text(column)
        if pd.Series(times).groupby(to_names(column)).nunique().max() > 1
        if 2 * column.nunique() <= len(obs) + 1 or is_heading(name, "condition")
    ]
    if data.is_table and not chosen:
        chosen = headings.find_headings(factors, "condition")
    levels = [times, *(to_names(data.obs[name]) for name in chosen)]
    factors = [name for name in factors if obs[name].groupby(levels).nunique().max() > 1]
    in_layout = [
        name
        for name in factors
        if name in data.factors and not obs[name].astype(str).str.fullmatch(r"(?i)(r|rep\D*|p|d|s)\d+").all()
    ]
    if in_layout and keys.condition:
        raise InputError(
            f"Samples of one time and condition differ in {format_names(in_layout)}; add that to the condition "
            f"(--condition {','.join([*chosen, *in_layout])}) or to the covariates (--covariates), or remove it."
        )
    if in_layout:
        chosen += in_layout
        log.add_note(f"The conditions were taken from {format_names(chosen)}.")
    elif factors and not chosen:
        log.add_note("Samples with the same time were taken as replicates of one condition.")
        log.add_note(f"If {format_names(factors)} tells conditions apart, name it as the condition (--condition).")
    return _encode_one_hot(data.obs[chosen]) if chosen else pd.DataFrame({"": np.ones(len(times))})


def _read_labels(column: pd.Series) -> pd.Series:
    """Return text, empty where missing. `None` and `null` are real names here."""
    codes, distinct = to_names(column).factorize()
    labels = (
        pd.Series(distinct).str.replace(r"^(\d+)\.0$", r"\1", regex=True)
        if column.dtype.kind == "f"
        else pd.Series(distinct)
    )
    spellings = normalize_text(labels).str.rstrip(".")
    labels = labels.mask(is_missing(labels) & ~spellings.isin(["none", "null"]), "")
    if len(clashes := labels[(labels != "") & spellings.duplicated(keep=False)]):
        pair = " and ".join(map(repr, clashes[spellings == spellings[clashes.index[0]]][:2]))
        raise InputError(f"In {column.name!r}, {pair} may be one or two; spell them alike, or rename one.")
    return pd.Series(labels.to_numpy(dtype=object)[codes], dtype=object)


def _encode_one_hot(table: pd.DataFrame) -> pd.DataFrame:
    """Several columns are crossed, and their labels joined by a colon."""
    columns = [_read_labels(column) for _, column in table.items()]
    labels = columns[0].str.cat(columns[1:] or None, sep=":") if len(columns) > 1 else columns[0]
    conditions = pd.Index(labels[np.all([column != "" for column in columns], axis=0)].unique(), dtype=object)
    if table.shape[1] == 1 and isinstance(dtype := table.dtypes.iloc[0], pd.CategoricalDtype):
        conditions = conditions[np.argsort(to_names(dtype.categories).get_indexer(conditions), kind="stable")]
    if not 0 < len(conditions) <= MAX_CONDITIONS:
        raise InputError(
            f"{format_names(table)} has {len(conditions)} values; conditions may be 1 to {MAX_CONDITIONS}."
        )
    return pd.DataFrame(
        labels.to_numpy()[:, None] == conditions.to_numpy(),
        columns=conditions.rename(",".join(map(str, table.columns))),
        dtype=float,
    )


def _match_times(times: pd.DataFrame, lineages: pd.Index) -> np.ndarray:
    """Match columns of times to the lineages: by name where the names are the same, and otherwise in order."""
    if times.shape[1] not in (1, len(lineages)):
        raise InputError(f"There are {times.shape[1]} columns of times for {len(lineages)} lineages.")
    ordered = times[lineages] if set(times.columns) == set(lineages) else times
    return np.broadcast_to(ordered.to_numpy(), (len(times), len(lineages)))
