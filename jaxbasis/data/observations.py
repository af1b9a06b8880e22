"""From a time course to the values that the models explain: merged or pooled, normalized and logged.

The result is a Dataset by gene and column, where a column is a sample or a pool; docs/saved-format.md lists its
variables. Expression is `baseline + scale * values`.
"""

import warnings
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Bool, Float
from scipy import sparse

from jaxbasis.data import depth, scales
from jaxbasis.data.blocks import to_dense
from jaxbasis.data.design import StudyDesign, resolve_design
from jaxbasis.data.gaps import find_empty_rows, pooled_means
from jaxbasis.data.log import Log
from jaxbasis.data.pooling import assign_pools, pool_values
from jaxbasis.data.timecourse import TimeCourse
from jaxbasis.errors import InputError

Transform = Literal["auto", "counts", "scale", "none"]

MIN_DETECTED_CELL_COUNT = 10
BASELINE_WINDOW_COUNT = 10


class StudyOptions(NamedTuple):
    """The arguments of `jb.decompose` that describe the study."""

    subject: Any = None
    covariates: Any = None
    period: float | None = None
    controls: Bool[np.ndarray, " gene"] | None = None
    size_factors: Float[np.ndarray, " sample"] | None = None


DEFAULT_STUDY = StudyOptions()


class Observations(NamedTuple):
    arrays: xr.Dataset
    transform: Transform  # never "auto"
    log: Log


@dataclass(frozen=True)
class _Expression:
    """Expression by gene and column, before any gene is excluded or shifted."""

    values: Float[np.ndarray, "gene column"]
    columns: pd.DataFrame  # name, time, condition, size, share and depth
    weights: sparse.csr_array  # of each sample in each column
    exclusion_masks: dict[str, Bool[np.ndarray, " gene"]] = field(default_factory=dict)
    size_factors: Float[np.ndarray, " sample"] | None = None
    attrs: dict[str, float] = field(default_factory=dict)
    cell_sds: Float[np.ndarray, " gene"] | None = None
    variances: Float[np.ndarray, "gene column"] | None = None


def prepare_observations(
    data: TimeCourse, transform: Transform = "auto", study: StudyOptions = DEFAULT_STUDY
) -> Observations:
    log, are_cells = Log(list(data.notes), data.excluded), scales.are_single_cells(data)
    if transform != "none":
        scales.reject_placeholders(data.blocks, data.genes, data.samples, are_cells)
    if transform == "auto":
        transform = scales.choose_transform(data.blocks.summary, are_cells)
    if transform == "counts" and data.blocks.summary.lowest < 0:
        raise InputError('Some values are negative, so they are not counts; use transform "scale" or "none".')
    design = resolve_design(data, are_cells, study.subject, study.covariates, log)
    expression = (_pool_cells if are_cells else _merge_samples)(data, design, transform, study, log)

    if expression.size_factors is None and (study.controls is not None or study.size_factors is not None):
        raise InputError('control_genes and size_factors apply to counts; if these are counts, use transform "counts".')
    values, cell_sds = expression.values, expression.cell_sds
    exclusion_masks = {"no values": find_empty_rows(values), **expression.exclusion_masks}
    if transform != "none":
        variation = np.fmax.reduce(values, axis=1) - np.fmin.reduce(values, axis=1) if cell_sds is None else cell_sds
        exclusion_masks["constant: it has no trend to fit"] = variation == 0
    kept = log.filter_names(data.genes, exclusion_masks)
    arrays = _standardize(expression, kept, transform).assign(_describe_columns(expression, design, data))
    arrays = arrays.assign_coords(
        gene=data.genes.to_numpy(dtype=object)[kept],
        condition=data.conditions.to_numpy(dtype=object),
        sample=data.samples.to_numpy(dtype=object),
    )
    arrays.attrs = expression.attrs | ({"period": study.period} if study.period else {})
    if design.has_unknown_animals or (expression.attrs.get("smoothed") and design.subjects is None):
        arrays.attrs["unknown_animals"] = 1
    log.add_note(_describe_units(transform, are_cells))
    return Observations(arrays, transform, log)


def _merge_samples(
    data: TimeCourse, design: StudyDesign, transform: Transform, study: StudyOptions, log: Log
) -> _Expression:
    """Sum the counts of technical replicates, or average other values. A library has a column in each condition."""
    values = to_dense(data.values)
    _, first, libraries = np.unique(design.libraries, return_index=True, return_inverse=True)
    merger = sparse.csr_array((np.ones(len(libraries)), (np.arange(len(libraries)), libraries)))
    if len(first) < len(libraries):
        values = pooled_means(values, merger.toarray()) * (merger.sum(axis=0) if transform == "counts" else 1)
    exclusion_masks, attrs, depths, size_factors = {}, {}, np.ones(len(first)), None
    if transform == "counts":
        limit = scales.choose_detection_limit(values)
        if study.size_factors is None:
            estimated = depth.estimate_bulk_depths(values, limit, data.samples[first], study.controls)
        else:
            estimated = study.size_factors @ merger
        depths, pseudocount = depths if estimated is None else estimated, limit / 2
        log.add_note(_describe_counts(estimated is not None, study, pseudocount))
        values, size_factors = values / depths, (depths / merger.sum(axis=0))[libraries]
        reason = f"barely expressed: its two highest normalised counts average under {limit:g}"
        exclusion_masks[reason] = np.sort(np.nan_to_num(values), axis=1)[:, -2:].mean(axis=1) < limit
        # The log of a noisy count is too low on average, and more so in a shallow sample.
        excess_variance = values * (1 / depths.clip(0.2) - 1) * (limit == scales.COUNT_LIMIT)
        values = np.log2(values + pseudocount) + excess_variance / (2 * np.log(2) * (values + pseudocount) ** 2)
        attrs = {"pseudocount": pseudocount}
    library, condition = np.nonzero(data.membership[first])
    size = data.membership[first[library], condition]
    columns = {
        "name": data.samples[first[library]],
        "time": data.time[first[library], condition],
        "condition": condition,
    }
    columns |= {"size": size, "share": size / size.max(), "depth": depths[library]}
    values = values if np.array_equal(library, np.arange(len(first))) else values[:, library]
    return _Expression(values, pd.DataFrame(columns), merger[:, library], exclusion_masks, size_factors, attrs)


def _pool_cells(
    data: TimeCourse, design: StudyDesign, transform: Transform, study: StudyOptions, log: Log
) -> _Expression:
    subjects = (
        np.zeros(len(data.samples), dtype=int)
        if design.subjects is None
        else pd.factorize(design.subjects, sort=True)[0]
    )
    pools = assign_pools(data.time, data.membership, subjects * (design.factor_levels.max() + 1) + design.factor_levels)
    log.add_note(
        f"The {len(data.samples):,} cells were pooled, by weight, in {pools.columns['time'].nunique()} bins of time."
    )
    counts = None if transform == "none" else scales.recover_counts(data.blocks, is_logged=transform == "scale")
    depths, attrs, exclusion_masks = None, {}, {}
    if counts is not None:
        depths = counts.depths if study.size_factors is None else study.size_factors
        depths = depth.estimate_cell_depths(counts.values) if depths is None else depths
        is_corrected = depths is not None or study.controls is not None
        depths = np.ones(len(data.samples)) if depths is None else depths
    pooled = pool_values(data.blocks if counts is None else counts.values, pools, depths)
    values, variances, pool_depths, cell_sds = pooled[:4]
    if counts is not None:
        if study.controls is not None or (study.size_factors is None and len(data.genes) >= depth.MIN_GENE_COUNT):
            factors = depth.estimate_composition(values, variances, pool_depths, study.controls)
            values, variances, pool_depths = values / factors, variances / factors**2, pool_depths * factors
            depths = depths * (pools.weights @ factors) / pools.weights.sum(axis=1)
        unit = np.log(counts.log_base)
        values, variances = np.log1p(values) / unit, variances / ((values + 1) * unit) ** 2
        cell_sds, attrs = cell_sds / unit, {"log_base": counts.log_base}
        if transform == "counts":
            log.add_note(_describe_counts(is_corrected, study, 1))
            exclusion_masks[f"barely expressed: seen in fewer than {MIN_DETECTED_CELL_COUNT} cells"] = (
                pooled.detected_counts < MIN_DETECTED_CELL_COUNT
            )
        else:
            log.add_note(
                "The values are logs of normalised counts, so the counts were recovered, pooled and logged again."
            )
    elif scales.is_smoothed(data.blocks, np.nan_to_num(data.time[:, 0])):
        message = (
            "The values seem smoothed or imputed, so cells are not independent and trends will look too certain; "
            "give the counts."
        )
        warnings.warn(message, stacklevel=6)
        log.add_note(message)
        attrs = {"smoothed": 1}
    share = pools.weights.power(2).sum(axis=0) / pools.columns["size"] / data.membership.max()
    columns = pools.columns.drop(columns="group").assign(name="", share=share, depth=pool_depths)
    return _Expression(values, columns, pools.weights, exclusion_masks, depths, attrs, cell_sds, variances)


def _describe_columns(expression: _Expression, design: StudyDesign, data: TimeCourse) -> dict[str, Any]:
    weights = expression.weights / expression.weights.sum(axis=0)
    variables: dict[str, Any] = {
        f"column_{name}": ("column", column.to_numpy()) for name, column in expression.columns.items()
    }
    subjects = (
        np.full(len(data.samples), "", dtype=object)
        if design.subjects is None
        else design.subjects.to_numpy(dtype=object)
    )
    variables["column_subject"] = "column", subjects[weights.argmax(axis=0)]
    variables["column_covariates"] = xr.DataArray(
        weights.T @ design.covariates.to_numpy(dtype=float),
        {"covariate": design.covariates.columns.to_numpy(dtype=str)},
        ("column", "covariate"),
    )
    variables |= {
        f"condition_{name}": ("condition", column.to_numpy(dtype=object))
        for name, column in data.condition_table.items()
    }
    variables |= {
        "sample_time": (("sample", "condition"), data.time),
        "sample_weight": (("sample", "condition"), data.membership),
    }
    if expression.size_factors is not None:
        variables["size_factor"] = "sample", expression.size_factors
    return variables


def _standardize(expression: _Expression, kept: Bool[np.ndarray, " gene"], transform: Transform) -> xr.Dataset:
    values = expression.values if kept.all() else expression.values[kept]
    baseline, scale = np.zeros(len(values)), np.ones(len(values))
    if transform != "none":
        baseline = _compute_baseline(values, expression.columns)
        # Bulk log counts are not scaled: the log has already removed a gene's level, and scaling would magnify noise.
        if expression.cell_sds is not None:
            scale = expression.cell_sds[kept]
        elif transform == "scale":
            scale = np.nanstd(values, axis=1)
        values = (values - baseline[:, None]) / scale[:, None]
    arrays = xr.Dataset(
        {
            "values": (("gene", "column"), values.astype(np.float32)),
            "baseline": ("gene", baseline),
            "scale": ("gene", scale),
        }
    )
    if expression.variances is not None:
        arrays["variance"] = ("gene", "column"), (expression.variances[kept] / scale[:, None] ** 2).astype(np.float32)
    return arrays


def _compute_baseline(values: Float[np.ndarray, "gene column"], columns: pd.DataFrame) -> Float[np.ndarray, " gene"]:
    """Return each gene's lowest mean over a window of time in any condition. Its lowest value would be mostly noise."""
    size = columns.groupby(["condition", "time"])["size"].sum()
    by_condition = size.groupby(level="condition")
    window = ((by_condition.cumsum() - size / 2) / by_condition.transform("sum") * BASELINE_WINDOW_COUNT).astype(int)
    label = (
        columns["condition"] * BASELINE_WINDOW_COUNT
        + window[pd.MultiIndex.from_frame(columns[["condition", "time"]])].to_numpy()
    )
    return np.fmin.reduce(pooled_means(values, pd.get_dummies(label).to_numpy() * columns[["size"]].to_numpy()), axis=1)


def _describe_counts(is_corrected: bool, study: StudyOptions, pseudocount: float) -> str:
    logged = f"logged, as log2(count + {pseudocount:g})"
    if not is_corrected:
        return f"Counts were {logged}, but not corrected for sequencing depth: too few genes are well expressed."
    source = " by the control genes" * (study.controls is not None) + " by the size factors" * (
        study.size_factors is not None
    )
    return f"Counts were corrected for sequencing depth{source} and {logged}."


def _describe_units(transform: Transform, are_cells: bool) -> str:
    if transform == "none":
        return "The values were fitted as they are, with no transform."
    if transform == "counts" and not are_cells:
        return "Each gene's baseline (its lowest level over time) was subtracted, so weights are log2 fold changes."
    return (
        "Each gene's baseline (its lowest level over time) was subtracted and the rest divided by the gene's standard "
        "deviation, so that highly expressed genes do not decide the bases. Weights are in those standard deviations."
    )
