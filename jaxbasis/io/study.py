"""The arguments of `jb.decompose` that describe the study, matched to the data."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxbasis.data.headings import find_key
from jaxbasis.data.log import Log
from jaxbasis.data.observations import StudyOptions
from jaxbasis.data.timecourse import TimeCourse
from jaxbasis.errors import InputError, format_names
from jaxbasis.io.annotated import Annotated
from jaxbasis.io.gene_sets import find_genes, read_gene_list
from jaxbasis.io.numbers import normalize_text, parse_numbers


def read_study_options(
    data: TimeCourse, subject: Any, covariates: Any, period: Any, control_genes: Any, size_factors: Any
) -> StudyOptions:
    if control_genes is not None and size_factors is not None:
        raise InputError("Give either control_genes or size_factors, not both.")
    if period is not None and not (isinstance(period, Real) and 0 < float(period) < np.inf):
        raise InputError(f"period must be a positive number, in the units of the times, not {period!r}.")
    period = float(period) if period else data.period
    if period and np.ptp(np.round(data.time[data.membership > 0] / period % 1, 9) % 1) == 0:
        raise InputError(f"All times have the same phase of the period {period:g}; give it in the units of the times.")
    controls = None if control_genes is None else _read_controls(data, control_genes)
    return StudyOptions(
        subject, covariates, period, controls, None if size_factors is None else _read_size_factors(data, size_factors)
    )


def _read_controls(data: TimeCourse, source: Any) -> Bool[np.ndarray, " gene"]:
    if isinstance(source, str) and (column := find_key(source, data.gene_table)):
        source = normalize_text(data.gene_table[column]).isin(["true", "1", "1.0", "yes"])
    if np.asarray(source).dtype == bool:
        if not isinstance(source, pd.Series) and len(source) != len(data.genes):
            raise InputError(
                f"control_genes has {len(source)} flags for {len(data.genes)} genes; give the genes' names."
            )
        source = (source.index if isinstance(source, pd.Series) else data.genes)[np.asarray(source)]
    elif isinstance(source, str) and source in data.genes:
        source = [source]
    return data.genes.isin(find_genes(data.genes, read_gene_list(source)))


def _read_size_factors(data: TimeCourse, source: Any) -> Float[np.ndarray, " sample"]:
    """Only their ratios matter, so they are scaled to a geometric mean of 1."""
    column = Annotated(data.sample_table, data.gene_table, {}).get_column(source, "size_factors", Log())
    factors = parse_numbers(column.to_frame("size_factors"))[:, 0]
    if (is_invalid := ~((factors > 0) & np.isfinite(factors))).any():
        raise InputError(
            f"size_factors must be positive and finite, and is not for {format_names(data.samples[is_invalid])}."
        )
    return factors / np.exp(np.log(factors).mean())
