"""The study's design beyond time and condition: subjects, technical replicates and covariates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxbasis.data import headings
from jaxbasis.data.headings import find_headings, select_columns
from jaxbasis.data.log import Log
from jaxbasis.data.timecourse import TimeCourse
from jaxbasis.errors import InputError, format_names

CELL_SOURCE = r"sample(id|name)?|origident"
MAX_COVARIATE_LEVEL_COUNT = 200
TIME_DEGREE = 7  # covariates must be separable from polynomials of time up to this degree, in each condition


@dataclass(frozen=True, eq=False)
class StudyDesign:
    subjects: pd.Series | None  # by sample; None if no subject has several
    libraries: Int[np.ndarray, " sample"]  # bulk samples with one number are technical replicates
    covariates: pd.DataFrame  # by sample: numbers, and an indicator for each level of a factor but its first
    factor_levels: Int[np.ndarray, " sample"]  # the combination of the factors' levels
    has_unknown_animals: bool  # whether conditions may differ as any two animals do


def resolve_design(data: TimeCourse, are_cells: bool, subject: Any, covariates: Any, log: Log) -> StudyDesign:
    """See `jb.decompose`. A column that is found by its name is used only if the design can separate it."""
    table = data.sample_table
    chosen = _resolve_covariates(data, covariates, are_cells, log)
    factors = [name for name in chosen if _is_factor(chosen[name])]
    levels = chosen.groupby(factors, observed=True).ngroup().to_numpy() if factors else np.zeros(len(table), dtype=int)
    subjects = None if subject is False else _resolve_subjects(data, subject, are_cells, list(chosen), log)
    libraries = np.arange(len(table)) if are_cells else _find_libraries(data, subjects, levels, log)
    if subjects is not None and not are_cells and subjects.nunique() == libraries.max() + 1:
        subjects = None
    arm_count = data.condition_table["arm"].nunique()
    has_one_per_arm = any(_is_arm(data, table[name]) for name in find_headings(table, headings.SUBJECT))
    has_unknown_animals = subjects is None and subject is not False and arm_count > 1 and (are_cells or has_one_per_arm)
    if has_unknown_animals:
        log.add_note(
            "No column names several subjects in a condition, so a gene counts as changed only if it differs between "
            "conditions by more than most genes do. Give subject to test across animals, or subject=False to speak of "
            "these samples only."
        )
    return StudyDesign(subjects, libraries, _encode_covariates(chosen), levels, has_unknown_animals)


def share_baseline(data: TimeCourse) -> TimeCourse:
    """Make a condition that has only the first time, such as `untreated`, the start of each of the others."""
    is_member = data.membership > 0
    first = np.min(data.time, where=is_member, initial=np.inf)
    is_baseline = np.all((data.time == first) | ~is_member, axis=0)
    is_lacking = ~np.any((data.time == first) & is_member, axis=0)[~is_baseline]
    if not is_baseline.any() or np.sum(~is_baseline) < 2:
        return data
    # With several factors, a condition starts from the baseline with which it shares the most levels.
    baselines, conditions = data.conditions[is_baseline], data.conditions[~is_baseline]
    overlaps = np.array([[sum(map(str.__eq__, a.split(":"), b.split(":"))) for b in conditions] for a in baselines])
    starts_from = (overlaps == overlaps.max(axis=0)) & is_lacking
    if starts_from.sum(axis=0).max() > 1 or not starts_from.any(axis=1).all():
        return data
    shared = is_member[:, is_baseline] @ (starts_from / starts_from.sum(axis=1, keepdims=True))
    notes = [
        f"{name!r} is the shared first time of {format_names(conditions[row], 20)}."
        for name, row in zip(baselines, starts_from, strict=True)
    ]
    return replace(
        data,
        conditions=conditions,
        condition_table=data.condition_table[~is_baseline],
        time=np.where(shared > 0, first, data.time[:, ~is_baseline]),
        membership=shared + data.membership[:, ~is_baseline],
        notes=(*data.notes, *notes),
    )


def _is_factor(column: pd.Series) -> bool:
    return column.dtype.kind not in "fiu" or headings.is_heading(column.name, *headings.NUISANCE)


def _encode_covariates(table: pd.DataFrame) -> pd.DataFrame:
    parts = [
        pd.get_dummies(column.astype(str), prefix=name, drop_first=True, dtype=float)
        if _is_factor(column)
        else (column - column.mean()) / (column.std() or 1)
        for name, column in table.items()
    ]
    return pd.concat([table[[]], *parts], axis="columns")


def _require_values(data: TimeCourse, keys: Any) -> pd.DataFrame:
    table = select_columns(data.sample_table, keys)
    for name, column in table.items():
        if column.isna().any():
            raise InputError(
                f"{name!r} is missing for {format_names(data.samples[column.isna()])}; fill it in, or remove them."
            )
    return table


def _resolve_covariates(data: TimeCourse, keys: Any, are_cells: bool, log: Log) -> pd.DataFrame:
    if keys is not None:
        table = _require_values(data, keys)
        for index, name in enumerate(table):
            if _is_factor(table[name]) and table[name].nunique() > MAX_COVARIATE_LEVEL_COUNT:
                raise InputError(
                    f"The covariate {name!r} has over {MAX_COVARIATE_LEVEL_COUNT} levels; give it as the subject."
                )
            if cause := _find_confounder(data, table.iloc[:, : index + 1]):
                raise InputError(
                    f"The covariate {name!r} cannot be separated from {cause}; remove it from the covariates."
                )
        return table
    for name in find_headings(data.sample_table, r"batch(id)?"):
        table = data.sample_table[[name]]
        if 1 < table[name].nunique() <= min(MAX_COVARIATE_LEVEL_COUNT, len(table) / 2) and table[name].notna().all():
            if not (cause := _find_confounder(data, table)):
                log.add_note(f"The column {name!r} was used as a covariate.")
                return table
            if not are_cells:
                log.add_note(
                    f"The column {name!r} cannot be separated from {cause}, whose effects therefore include its own."
                )
    return data.sample_table[[]]


def _build_curve_designs(data: TimeCourse) -> Iterator[tuple[str, Float[np.ndarray, "sample term"]]]:
    """Yield ever larger designs of the curves, each with its name in a message."""
    condition = f"the condition ({data.condition_label!r})" if data.condition_label else "the condition"
    membership = data.membership / data.membership.sum(axis=1, keepdims=True)
    times, index = np.unique(np.where(membership > 0, data.time, data.time[membership > 0].min()), return_inverse=True)
    # Without replicates, a covariate is separable only because curves are smooth.
    degree = min(TIME_DEGREE, len(times) - 1, max(len(membership) // (2 * membership.shape[1]) - 1, 1))
    terms = membership[..., None] * np.polynomial.legendre.legvander(2 * index / max(len(times) - 1, 1) - 1, degree)
    yield condition, membership
    yield f"the time ({data.time_label!r})", terms.sum(axis=1)
    yield f"{condition} and the time ({data.time_label!r})", terms.reshape(len(terms), -1)


def _count_new_dimensions(base: np.ndarray, added: np.ndarray) -> int:
    joined = np.hstack([base, added])
    gram = joined.T @ joined
    return int(
        np.linalg.matrix_rank(gram, rtol=1e-10)
        - np.linalg.matrix_rank(gram[: base.shape[1], : base.shape[1]], rtol=1e-10)
    )


def _find_confounder(data: TimeCourse, covariates: pd.DataFrame) -> str | None:
    """Return what the last covariate cannot be separated from, if anything."""
    last, earlier = (_encode_covariates(part).to_numpy() for part in (covariates.iloc[:, -1:], covariates.iloc[:, :-1]))
    designs = dict(_build_curve_designs(data))
    if earlier.size:
        designs[f"the design and {format_names(covariates.columns[:-1])}"] = np.hstack(
            [list(designs.values())[-1], earlier]
        )
    rank = np.linalg.matrix_rank(last) if last.size else 0
    return next((name for name, design in designs.items() if _count_new_dimensions(design, last) < rank), None)


def _count_subjects(data: TimeCourse, subjects: pd.Series) -> int:
    """Return the most subjects that any condition has."""
    sample, condition = np.nonzero(data.membership)
    return int(subjects.iloc[sample].groupby(condition).nunique().max())


def _is_arm(data: TimeCourse, subjects: pd.Series) -> bool:
    """Return whether there are several subjects, but only one in each condition."""
    return subjects.nunique() > 1 and _count_subjects(data, subjects) == 1


def _resolve_subjects(data: TimeCourse, key: Any, are_cells: bool, covariates: list[str], log: Log) -> pd.Series | None:
    table = data.sample_table
    if key is not None:
        if (columns := _require_values(data, key)).columns.empty:
            raise InputError(f"subject must be a column's name, None or False, not {key!r}.")
        subjects = (
            columns.astype(str).agg(":".join, axis="columns")
            if columns.shape[1] > 1
            else columns.iloc[:, 0].astype(str)
        )
        if _count_subjects(data, subjects) > 1:
            return subjects
        if data.condition_table["arm"].nunique() > 1 and _is_arm(data, subjects):
            condition = next(_build_curve_designs(data))[0]
            raise InputError(
                f"The subject {format_names(columns)} cannot be separated from {condition}, since each condition "
                "has one; leave it out."
            )
        return None
    patterns = [headings.SUBJECT, *[CELL_SOURCE, headings.LIBRARY, headings.REPLICATE, r"batch(id)?"] * are_cells]
    for name in (name for pattern in patterns for name in find_headings(table, pattern) if name not in covariates):
        is_repeated = table[name].notna().all() and table[name].nunique() <= len(table) / (5 if are_cells else 1.2)
        if is_repeated and _count_subjects(data, table[name]) > 1:
            log.add_note(f"The column {name!r} was used as the subject.")
            return table[name].astype(str)
    return None


def _find_libraries(
    data: TimeCourse, subjects: pd.Series | None, levels: np.ndarray, log: Log
) -> Int[np.ndarray, " sample"]:
    """Samples of one library, or of one subject, time, condition and batch, are technical replicates."""
    table = data.sample_table
    candidates = [
        table[name] for name in find_headings(table, headings.LIBRARY, CELL_SOURCE) if table[name].notna().all()
    ]
    keys = [*data.membership.T, *np.where(data.membership > 0, data.time, 0).T]
    for column in candidates + ([] if subjects is None else [subjects]):
        libraries = column.groupby([column.to_numpy(), *keys, levels * (column is subjects)]).ngroup().to_numpy()
        # A column with one value at each time, such as a library type, does not name libraries.
        is_nested = column is subjects or libraries.max() + 1 == column.nunique()
        if is_nested and libraries.max() + 1 < len(table):
            log.add_note(
                f"Samples with the same {column.name!r}, time and condition were merged as technical replicates."
            )
            return libraries
    return np.arange(len(table))
