"""`jb.read`: from whatever users hold to a validated time course."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from jaxbasis.data.design import share_baseline
from jaxbasis.data.headings import split_keys
from jaxbasis.data.join import join_courses
from jaxbasis.data.log import Log
from jaxbasis.data.timecourse import TimeCourse
from jaxbasis.errors import InputError
from jaxbasis.io import formats
from jaxbasis.io.annotated import is_anndata
from jaxbasis.io.design import DesignKeys, build_timecourse, is_posterior
from jaxbasis.io.gene_sets import rename_genes
from jaxbasis.io.layouts import HEADER_GROUP
from jaxbasis.io.load import load
from jaxbasis.io.sources import get_path, open_source
from jaxbasis.io.tables import Table, read_table
from jaxbasis.io.text import prefix_errors


def read(
    *inputs: Any,
    samples: Table | None = None,
    time: Any = None,
    condition: str | Sequence[str] | None = None,
    lineages: str | Sequence[str] | None = None,
    layer: str | None = None,
    time_order: str | Sequence[str] = (),
    gene_names: Any = None,
    columns: str | Sequence[str] = (),
    backed: bool = False,
) -> TimeCourse:
    """Read expression over time. The values are left as they are.

    Args:
        inputs: Tables (paths or DataFrames), AnnData or its files, or the output of GEO, Salmon or Cell Ranger. Several
            tables are replicates, and several sets of cells are conditions. A dictionary names its inputs' conditions.
        samples: A table with a row for each sample, joined to the matrix by name.
        time: The column, or key of `obs` or `obsm`, that holds the time; or a posterior from `infer_time`, or its file.
        condition: The column that holds each sample's condition, or several columns to cross.
        lineages: The columns, or key of `obsm`, that hold each cell's weight on each lineage.
        layer: The layer of AnnData to read in place of `X`.
        time_order: The stages from first to last, if the times are words.
        gene_names: Maps ids to symbols: a table with both, a dictionary, a Series, or a column of the input or `var`.
        columns: Other columns of the design, such as covariates, so that they are read as neither genes nor conditions.
        backed: Leaves AnnData's matrix where it is, for `decompose` to read in blocks. `values` is then not an array.
    """
    if isinstance(time, os.PathLike) or (isinstance(time, str) and time.lower().endswith(".nc")):
        if not is_posterior(posterior := load(time)):
            raise InputError(f"{time} holds no latent times; give the posterior.nc of `jaxbasis pseudotime`.")
        time = posterior
    sheet = None if samples is None else read_table(samples)
    keys = DesignKeys(
        time,
        condition,
        lineages if isinstance(lineages, str | None) else ",".join(lineages),
        layer,
        split_keys(time_order),
        split_keys(columns),
        backed,
    )
    sources: Any = list(inputs[0] if len(inputs) == 1 and isinstance(inputs[0], list | tuple) else inputs)
    paths = list(map(get_path, sources))
    if len(sources) > 1 and all(map(is_anndata, sources)) and not (condition or lineages):
        choices = ([path.stem for path in paths], [path.parent.name for path in paths], map(str, range(len(paths))))
        names = next(names for names in map(list, choices) if len(set(names) - {""}) == len(paths))  # type: ignore[arg-type]
        sources = dict(zip(names, sources, strict=True))
    course = _read_source(sources, sheet, keys)
    if gene_names is not None:
        are_transcripts = all(formats.QUANTIFICATION.fullmatch(path.name) for path in paths)
        course = rename_genes(course, gene_names, are_transcripts)
    with prefix_errors(inputs[0] if len(inputs) == 1 else None):
        return share_baseline(course).validate_conditions()


def _read_source(source: Any, sheet: pd.DataFrame | None, keys: DesignKeys) -> TimeCourse:
    if isinstance(source, TimeCourse):
        return source
    if isinstance(source, Mapping | list | tuple) and not source:
        raise InputError("There is no input; give a table or AnnData.")
    if isinstance(source, Mapping):
        return join_courses([_name_conditions(_read_source(part, sheet, keys), name) for name, part in source.items()])
    if isinstance(source, list | tuple):
        courses = [_read_source(part, sheet, keys) for part in source]
        groups = [set(course.sample_table.get(HEADER_GROUP, ())) for course in courses]
        if not keys.condition and all(len(group) == 1 for group in groups) and len(set().union(*groups)) > 1:
            courses = [_name_conditions(course, *group) for course, group in zip(courses, groups, strict=True)]
        return join_courses(courses)
    log, names = Log(), keys.time.summary.index.to_frame(name="cell") if is_posterior(keys.time) else sheet
    columns = [keys.time if isinstance(keys.time, str) else "", *split_keys(keys.condition), *split_keys(keys.lineages)]
    with open_source(source, names, [*columns, *keys.others], keys.time_order, log) as data:
        return build_timecourse(data if sheet is None else data.join_sample_table(sheet, log), keys, log)


def _name_conditions(course: TimeCourse, name: object) -> TimeCourse:
    """A course that has several conditions keeps them, as `name: condition`."""
    names = [str(name)] if len(course.conditions) == 1 else [f"{name}: {each}" for each in course.conditions]
    conditions = pd.Index(names, dtype=object)
    table = course.condition_table.assign(arm=f"{name}:" + course.condition_table["arm"]).set_axis(conditions)
    return replace(course, conditions=conditions, condition_table=table)
