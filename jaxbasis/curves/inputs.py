"""The arrays that the curve model takes, built from the observations."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from jaxtyping import Float, Int

from jaxbasis.curves.knots import Knots, compute_root
from jaxbasis.curves.link import Link
from jaxbasis.curves.smoothing import Smoother
from jaxbasis.curves.variance import compute_profiles, predict_count_variance, smooth_cell_variance
from jaxbasis.data.blocks import split_genes
from jaxbasis.data.time_axis import TimeAxis
from jaxbasis.runtime import map_in_threads

MAX_KNOT_COUNT = 24
MAX_KNOT_COUNT_OF_CELLS = 16
MAX_COEFFICIENT_COUNT = 600  # knots x conditions; the cost grows with its cube
MAX_SUBJECT_TERM_COUNT = 5
MIN_RESIDUAL_FRACTION = 0.25
GENES_PER_FEATURE = 100
MAX_LEARNING_COST = 600_000


@dataclass(frozen=True, eq=False)
class CurveInputs:
    """A column is a sample or a pool of cells. A gene's coefficients are its values by (condition, knot)."""

    values: Float[np.ndarray, "gene column"]  # NaN where missing
    link: Link  # from `values` to expression
    units: Float[np.ndarray, " gene"]  # the gene's typical sampling SD
    gene_order: Int[np.ndarray, " gene"]  # by level, which the input's order does not affect
    level_ranks: Float[np.ndarray, " gene"]  # from -1 to 1
    features: Float[np.ndarray, "gene feature"]  # that the noise priors depend on: polynomials of the rank
    profiles: Int[np.ndarray, " gene"]
    precisions: Float[np.ndarray, "profile column"]  # 0 where missing
    knots: Knots
    design: Float[np.ndarray, "column coefficient"]
    covariates: Float[np.ndarray, "column covariate"]  # a constant, then the centered covariates
    signal_basis: Float[np.ndarray, "column direction"]  # noise is measured outside this span
    times: Float[np.ndarray, " column"]
    conditions: Int[np.ndarray, " column"]
    shares: Float[np.ndarray, " column"]  # under 1 if conditions share the column's sample or cells
    subjects: Int[np.ndarray, " column"]
    subject_basis: Float[np.ndarray, "column term"]  # has no terms if there are no subjects
    term_groups: Int[np.ndarray, " term"]  # the terms of a group have one variance
    has_replicates: bool  # False if the roughest directions of the curves stand in for replicates
    cell_dof: float  # of the sampling variances, if they were measured from cells; otherwise 0

    def get_values(self, genes: Any) -> np.ndarray:
        values = self.values[genes] / self.units[genes, None]
        values[np.isnan(values)] = 0
        return values

    def merge_profiles(self) -> "CurveInputs":
        """Keep only the gaps of each profile, and the mean of the rest. That is enough to learn what genes share."""
        gene_counts = np.bincount(self.profiles)
        mean = gene_counts @ self.precisions / np.maximum(gene_counts @ (self.precisions > 0), 1)
        masks, index = np.unique(self.precisions > 0, axis=0, return_inverse=True)
        return replace(self, profiles=index[self.profiles], precisions=masks * mean)

    def select_genes(self, count: int) -> Int[np.ndarray, " gene"]:
        """Return genes spread evenly over the levels, from the commonest profiles, whose number sets the cost."""
        order = self.gene_order[np.unique(np.linspace(0, len(self.gene_order) - 1, count).astype(int))]
        profiles, first, gene_counts = np.unique(self.profiles[order], return_index=True, return_counts=True)
        affordable_count = max(
            MAX_LEARNING_COST // (1 + self.subject_basis.shape[1]) // (20 + self.design.shape[1]) ** 2, 40
        )
        shuffled = first * 0.618034 % 1  # ties are broken evenly over the levels
        return order[np.isin(self.profiles[order], profiles[np.lexsort((shuffled, -gene_counts))[:affordable_count]])]

    @cached_property
    def distinct_columns(self) -> tuple[Int[np.ndarray, " distinct"], Int[np.ndarray, " column"]]:
        """The first column of each condition and time, and each column's index among those."""
        keys = np.column_stack([self.conditions, self.times])
        return np.unique(keys, axis=0, return_index=True, return_inverse=True)[1:]

    @property
    def condition_count(self) -> int:
        return self.design.shape[1] // len(self.knots.times)


def build_inputs(arrays: xr.Dataset, axis: TimeAxis) -> CurveInputs:
    """`arrays` is laid out as `data.observations` describes."""
    times, conditions = arrays["column_time"].to_numpy(), arrays["column_condition"].to_numpy()
    condition_count, are_cells = arrays.sizes["condition"], "variance" in arrays
    max_count = min(MAX_KNOT_COUNT_OF_CELLS if are_cells else MAX_KNOT_COUNT, MAX_COEFFICIENT_COUNT // condition_count)
    knots = Knots.from_times(times, axis, arrays.attrs.get("period"), max(max_count, 3))
    design = (np.eye(condition_count)[conditions, :, None] * knots.build_interpolator(times)[:, None]).reshape(
        len(times), -1
    )
    shares, covariates = arrays["column_share"].to_numpy(), arrays["column_covariates"].to_numpy()
    covariates = np.column_stack([np.ones(len(times)), covariates - covariates.mean(axis=0)])

    # Without replicates, the directions in which smooth and similar curves vary least serve as the residuals.
    directions = design @ compute_root(np.kron(10 + np.eye(condition_count), 1 + knots.compute_kernel()))
    directions -= directions.mean(axis=0)
    basis, strengths, _ = np.linalg.svd(directions, full_matrices=False)
    rank = int(np.sum(strengths > 1e-6 * strengths[0]))
    free_count = round(shares.sum()) - covariates.shape[1] + 1
    subjects = np.unique(arrays["column_subject"], return_inverse=True)[1]
    cells_are_replicates = are_cells and subjects.max() + 1 < len(times)
    max_rank = (
        rank
        if cells_are_replicates
        else min(int(np.ceil((1 - MIN_RESIDUAL_FRACTION) * free_count)), free_count - 1) - 1
    )

    link, smoother = Link.from_arrays(arrays), Smoother.from_arrays(arrays, knots)
    if are_cells:
        values, variances = _transform_pools(arrays, link, smoother)
    else:
        values = link.transform(arrays, smoother)[0]
        variances = predict_count_variance(arrays, values, link.pseudocount, smoother) if link.pseudocount else None
    units, profiles, precisions = compute_profiles(arrays, values, variances, smoother)
    gene_order, ranks = _sort_by_level(values), np.empty(len(values))
    ranks[gene_order] = 2 * (np.arange(len(ranks)) + 0.5) / len(ranks) - 1
    inputs = CurveInputs(
        values=values,
        link=link,
        units=units,
        gene_order=gene_order,
        level_ranks=ranks,
        features=np.polynomial.legendre.legvander(ranks, min(4, round(len(ranks) / GENES_PER_FEATURE))),
        profiles=profiles,
        precisions=precisions,
        knots=knots,
        design=design,
        covariates=covariates,
        signal_basis=np.column_stack([covariates, basis[:, : min(rank, max_rank)]]),
        times=times,
        conditions=conditions,
        shares=shares,
        subjects=np.zeros(len(times), dtype=int),
        subject_basis=np.zeros((len(times), 0)),
        term_groups=np.zeros(0, dtype=int),
        has_replicates=rank <= max_rank,
        cell_dof=float(np.maximum(arrays["column_size"] - 1, 0).sum()) if are_cells else 0.0,
    )
    return add_subjects(inputs, subjects) if subjects.max() > 0 else inputs


def _transform_pools(arrays: xr.Dataset, link: Link, smoother: Smoother) -> tuple[np.ndarray, np.ndarray]:
    """Return the values on the model's scale and their smoothed variances, computed for a few genes at a time."""
    values, variances = (np.empty(arrays["values"].shape) for _ in range(2))

    def transform_genes(genes: slice) -> None:
        part, own = arrays.isel(gene=genes), link._replace(baselines=link.baselines[genes], scales=link.scales[genes])
        values[genes], measured = own.transform(part, smoother)
        variances[genes] = smooth_cell_variance(part, values[genes], measured, link, smoother)

    list(map_in_threads(transform_genes, split_genes(*values.shape)))
    return values, variances


def add_subjects(
    inputs: CurveInputs, subjects: Int[np.ndarray, " column"], has_free_shape: bool = False
) -> CurveInputs:
    """Give each subject a smooth deviation, and another in each condition if it is in several."""
    series, series_index = np.unique(np.column_stack([subjects, inputs.conditions]), axis=0, return_inverse=True)
    time_counts = np.bincount(np.unique(np.column_stack([series_index, inputs.times]), axis=0)[:, 0].astype(int))
    smooth_count = min(int(np.ceil(np.median(time_counts) / 2)), MAX_SUBJECT_TERM_COUNT)
    term_count = min(len(inputs.knots.times), int(np.median(time_counts))) if has_free_shape else smooth_count
    basis = inputs.knots.build_smooth_basis(inputs.times, term_count)
    groups = np.arange(term_count)
    rank_in_subject = (np.arange(len(series)) - np.searchsorted(series[:, 0], series[:, 0]))[series_index]
    if rank_in_subject.any() and time_counts.max() > 1:
        condition_terms = np.eye(rank_in_subject.max() + 1)[rank_in_subject, :, None] * basis[:, None]
        basis, groups = (
            np.hstack([basis, condition_terms.reshape(len(condition_terms), -1)]),
            np.r_[groups, np.tile(groups + term_count, condition_terms.shape[1])],
        )
    return replace(
        inputs, subjects=np.unique(subjects, return_inverse=True)[1], subject_basis=basis, term_groups=groups
    )


def _sort_by_level(values: Float[np.ndarray, "gene column"]) -> Int[np.ndarray, " gene"]:
    """Low counts often tie in their mean, so the mean square breaks ties, and not the genes' order."""
    filled = np.nan_to_num(values) if np.isnan(values.min()) else values
    counts = np.sum(~np.isnan(values), axis=1) if filled is not values else values.shape[1]
    level, square = filled.sum(axis=1, dtype=float) / counts, np.einsum("gc,gc->g", filled, filled, dtype=float)
    return np.lexsort(np.float32([square, level]))
