"""Several time courses as one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd
from scipy import sparse

from jaxbasis.data.blocks import BlockMatrix, Matrix, concatenate_cells, to_dense
from jaxbasis.data.log import Log
from jaxbasis.data.names import make_unique, require_unique
from jaxbasis.data.timecourse import TimeCourse
from jaxbasis.data.units import SECONDS, choose_unit, find_heading_unit
from jaxbasis.errors import InputError, format_names


def join_courses(courses: Sequence[TimeCourse]) -> TimeCourse:
    """Put the courses' samples side by side, matching genes and conditions by name."""
    if len(courses) == 1:
        return courses[0]
    if len({course.single_cells for course in courses}) > 1:
        raise InputError("Some inputs are single cells and some are bulk samples; analyse them separately.")
    draws = [course.time_draws for course in courses if course.time_draws is not None]
    if 0 < len(draws) < len(courses):
        raise InputError("Some inputs have a posterior for their time and some do not; give one for all or for none.")
    log = Log(list(dict.fromkeys(note for course in courses for note in course.notes)))
    courses = _convert_time_units(courses, log)
    genes, samples = _join_genes(courses, log), make_unique(_concatenate([course.samples for course in courses]))
    # What one input lacks, such as the rest of a shared sample table, another may supply.
    excluded = pd.concat([*(course.excluded for course in courses), log.excluded]).drop_duplicates()
    is_supplied = excluded["name"].isin(genes) | excluded["name"].isin(samples) & excluded["reason"].str.contains(
        "table"
    )
    conditions = _concatenate([course.conditions for course in courses]).unique()
    time, membership = (
        pd.concat(pd.DataFrame(getattr(course, name), columns=course.conditions) for course in courses)[conditions]
        for name in ("time", "membership")
    )
    sample_table, gene_table, condition_table = (
        pd.concat(getattr(each, name) for each in courses) for name in ("sample_table", "gene_table", "condition_table")
    )
    return replace(
        courses[0],
        values=_join_values(courses, genes),
        genes=genes,
        samples=samples,
        conditions=conditions,
        time=time.fillna(0.0).to_numpy(),
        membership=membership.fillna(0.0).to_numpy(),
        time_draws=np.hstack([part[: min(map(len, draws))] for part in draws]) if draws else None,
        sample_table=sample_table.set_axis(samples),
        gene_table=gene_table[~gene_table.index.duplicated()].reindex(genes),
        condition_table=condition_table[~condition_table.index.duplicated()],
        excluded=excluded[~is_supplied].reset_index(drop=True),
        notes=tuple(log.notes),
    )


def _concatenate(names: list[pd.Index]) -> pd.Index:
    return names[0].append(names[1:])


def _convert_time_units(courses: Sequence[TimeCourse], log: Log) -> Sequence[TimeCourse]:
    if all(heading_units := [course.time_unit or find_heading_unit(course.time_label) for course in courses]):
        courses = [replace(course, time_unit=unit) for course, unit in zip(courses, heading_units, strict=True)]
    units = {course.time_unit for course in courses if course.time.any()}
    if len(units) <= 1:
        return courses
    if not units <= SECONDS.keys():
        raise InputError(f"The inputs' times have the units {format_names(sorted(units))}; give them all one unit.")
    unit = choose_unit(units)
    log.add_note(f"Times in mixed units were converted to {unit}.")
    return [
        replace(
            each,
            time=each.time * SECONDS.get(each.time_unit, 0) / SECONDS[unit],
            time_label=f"time ({unit})",
            time_unit=unit,
        )
        for each in courses
    ]


def _join_genes(courses: Sequence[TimeCourse], log: Log) -> pd.Index:
    """Return all genes, or only the shared ones if a matrix is sparse, since that cannot hold rows of NaN."""
    names = [pd.Index(course.gene_table.get("source_name", course.genes)) for course in courses]
    if not (courses[0].single_cells and all(each.equals(names[0]) for each in names)):  # one reference, one order
        unique_names = _concatenate([each.unique() for each in names])
        for number, input_genes in enumerate(names, 1):
            require_unique(
                input_genes[input_genes.isin(unique_names[unique_names.duplicated()])], f"the genes of input {number}"
            )
    all_genes = _concatenate([course.genes for course in courses]).unique()
    shared_genes = reduce(lambda genes, course: genes[genes.isin(course.genes)], courses, all_genes)
    if shared_genes.empty:
        examples = format_names(course.genes[0] for course in courses)
        raise InputError(f"No gene is in all the inputs, which start with {examples}; name the genes alike in each.")
    if any(course.blocks.is_sparse for course in courses):
        log.exclude_names(all_genes.difference(shared_genes, sort=False), "not in every input")
        return shared_genes
    if len(shared_genes) < len(all_genes):
        log.add_note(
            f"{len(all_genes) - len(shared_genes)} genes are absent from some inputs, and count as missing there."
        )
    return all_genes


def _join_values(courses: Sequence[TimeCourse], genes: pd.Index) -> Matrix | BlockMatrix:
    is_backed = any(isinstance(each.values, BlockMatrix) for each in courses)
    if is_backed and all(genes.isin(each.genes).all() for each in courses):
        return concatenate_cells(
            [
                each.blocks if each.genes.equals(genes) else each.blocks.select_genes(each.genes.get_indexer(genes))
                for each in courses
            ]
        )
    if not any(each.blocks.is_sparse for each in courses):
        return np.hstack(
            [pd.DataFrame(to_dense(each.values), each.genes).reindex(genes).to_numpy() for each in courses]
        )
    parts = [sparse.csc_array(each.values) for each in courses]
    return sparse.hstack(
        [
            part if each.genes.equals(genes) else part[each.genes.get_indexer(genes)]
            for part, each in zip(parts, courses, strict=True)
        ],
        format="csc",
    )
