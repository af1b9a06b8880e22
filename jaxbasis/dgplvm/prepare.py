"""From the cells as measured to the outputs that a model sees: transformed and chosen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy import sparse, spatial, stats

from jaxbasis.data.cells import Cells
from jaxbasis.data.log import build_exclusions
from jaxbasis.data.names import locate_names, to_names
from jaxbasis.errors import InputError, format_names

BLOCK_VALUES = 10_000_000  # made dense at a time
MIN_GENES_FOR_DEPTH = 200  # the total of fewer genes measures their biology, not the cell's sequencing depth
MIN_DETECTED = 0.05  # the share of cells in which a gene must differ from its commonest value, if that is 0
MAX_SMOOTHED_ZEROS = 0.15  # expression with more zeros than this has not been averaged over neighbouring cells
MAX_GENES = 500
NEIGHBOR_COUNT = 20
COMPONENT_COUNT = 6  # in which neighbours are sought


class Transform(NamedTuple):
    """log(1 + x / depth), where a cell's depth is its total over `typical_total`, or 1 without that."""

    is_logged: bool = False
    is_counts: bool = False
    typical_total: float | None = None

    def compute_depth(self, values: np.ndarray | sparse.sparray) -> Float[np.ndarray, " cell"] | None:
        if self.typical_total is None:
            return np.ones(values.shape[0]) if self.is_logged else None
        totals = _sum_genes(values)
        return np.where(totals > 0, totals / self.typical_total, 1.0)


@dataclass(frozen=True, eq=False)
class Prepared:
    """The outputs to be fitted, with an account of how they came about."""

    values: Float[np.ndarray, "cell channel gene"]  # NaN where missing
    genes: pd.Index
    excluded: pd.DataFrame
    notes: tuple[str, ...]
    transform: Transform

    @property
    def uses_velocity(self) -> Bool[np.ndarray, " gene"]:
        return ~np.isnan(self.values[:, 1:]).all((0, 1))


def prepare_outputs(
    cells: Cells, transform: str, genes: Sequence[str] | None, max_genes: int, min_detected: float = MIN_DETECTED
) -> Prepared:
    """Transform the given genes, or else those that change most with the rough time, or without one vary most."""
    if (min(max_genes, len(cells.genes)) if genes is None else len(genes)) > MAX_GENES:
        raise InputError(f"At most {MAX_GENES} genes can be fitted together; lower max_genes, or list fewer genes.")
    notes: list[str] = []
    chosen = _choose_transform(cells.values, transform, notes)
    depth = chosen.compute_depth(cells.values)
    if genes is None:
        kept, reasons = _choose_genes(cells, depth, max_genes, min_detected, notes)
    else:
        kept, reasons = _locate_genes(cells, genes)
    values = transform_outputs(cells, kept, depth, notes)
    if cells.velocity is not None:
        values[:, 1, ~_is_varying(values[:, 1])] = np.nan
        if without_count := np.isnan(values[:, 1]).all(0).sum():
            notes.append(f"{without_count} of the {len(kept)} genes have no usable velocity; their expression is used.")
        values = values[:, :1] if without_count == len(kept) else values
    left_out = [build_exclusions(cells.genes[reasons == reason], reason) for reason in pd.unique(reasons) if reason]
    excluded = pd.concat([cells.excluded, *left_out], ignore_index=True)
    return Prepared(values, cells.genes[kept], excluded, tuple(notes), chosen)


def transform_outputs(
    cells: Cells, columns: np.ndarray, depth: np.ndarray | None, notes: list[str]
) -> Float[np.ndarray, "cell channel gene"]:
    raw = _load_columns(cells.values, columns)
    channels = [_transform_expression(raw, depth)]
    if cells.velocity is not None:
        channels.append(_transform_velocity(_load_columns(cells.velocity, columns), raw, depth, notes))
    return np.stack(channels, axis=1)


def compute_principal_axes(centered: Float[np.ndarray, "cell output"], count: int) -> Float[np.ndarray, "output axis"]:
    return np.linalg.eigh(centered.T @ centered)[1][:, ::-1][:, :count]


def _locate_genes(cells: Cells, genes: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    names = to_names(genes).unique()
    kept = locate_names(names, cells.genes)
    if names.empty or (kept < 0).any():
        raise InputError(
            f"genes must name genes of the data, such as {cells.genes[0]!r}, not "
            f"{format_names(names[kept < 0]) or 'none'}."
        )
    if (is_constant := ~_is_varying(_load_columns(cells.values, kept))).any():
        raise InputError(f"These genes are the same in every cell, or missing: {format_names(names[is_constant])}.")
    return kept, np.where(np.isin(np.arange(len(cells.genes)), kept), "", "not listed in genes").astype(object)


def _transform_velocity(
    velocity: np.ndarray, raw: np.ndarray, depth: np.ndarray | None, notes: list[str]
) -> np.ndarray:
    """The chain rule, for log(1 + x / depth)."""
    if depth is None:
        return velocity
    level = raw / depth[:, None]
    is_unsmoothed = np.mean(raw == 0) >= MAX_SMOOTHED_ZEROS or not np.nan_to_num(raw % 1).any()
    if is_unsmoothed and len(raw) > 4 * NEIGHBOR_COUNT:
        notes.append(
            f"Expression is not smoothed, so for that division x was averaged over {NEIGHBOR_COUNT} cells of "
            "similar velocity."
        )
        level = _smooth_expression(level, velocity)
    return velocity / depth[:, None] / (1 + level)


def _choose_transform(values: np.ndarray | sparse.sparray, transform: str, notes: list[str]) -> Transform:
    if transform == "none":
        return Transform()
    stored = values.data if isinstance(values, sparse.sparray) else values
    if np.nanmin(stored, initial=0) < 0:
        if transform == "log":
            raise InputError("Some expression is negative, so it cannot be logged; use transform='none'.")
        return Transform()
    sample = stored.ravel(order="K")[:: max(1, stored.size // 500_000) | 1].astype(float)
    positive = sample[sample > 0]
    if positive.size == 0:
        return Transform()
    counts = bool((positive % 1 == 0).all())
    skewed = positive.max() > 12 and ((positive - positive.mean()) ** 3).mean() > positive.std() ** 3
    if transform == "auto" and not (counts or skewed):
        return Transform()
    if counts and values.shape[1] >= MIN_GENES_FOR_DEPTH:
        totals = _sum_genes(values)
        notes.append("Counts were scaled to the median cell's total and logged, as log(1 + x), with any velocity.")
        return Transform(True, True, float(np.median(totals[totals > 0])))
    notes.append("Expression was logged, as log(1 + x), and any velocity was divided by 1 + x to match.")
    return Transform(True, counts)


def _sum_genes(values: np.ndarray | sparse.sparray) -> Float[np.ndarray, " cell"]:
    if isinstance(values, sparse.sparray) and not np.isnan(values.data).any():
        return values.sum(1, dtype=float)
    return sum(np.nansum(_load_columns(values, block), axis=1) for block in _split_columns(values))


def _transform_expression(raw: np.ndarray, depth: np.ndarray | None) -> np.ndarray:
    return raw.copy() if depth is None else np.log1p(raw / depth[:, None])


def _choose_genes(
    cells: Cells, depth: np.ndarray | None, max_genes: int, min_detected: float, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The columns to keep, in their own order, and the reason for leaving out each of the others."""
    reasons, scores = np.full(len(cells.genes), "", dtype=object), np.zeros(len(cells.genes))
    values = cells.values.tocsc() if isinstance(cells.values, sparse.sparray) else cells.values
    for block in _split_columns(values):
        expression = _transform_expression(_load_columns(values, block), depth)
        is_detected = (np.nan_to_num(expression) != 0).sum(0) >= min_detected * (~np.isnan(expression)).sum(0)
        reasons[block[~is_detected]] = f"detected in under {min_detected:.0%} of cells"
        reasons[block[~_is_varying(expression)]] = "the same in every cell, or missing"
        scores[block] = _score_genes(expression, cells.time)

    usable = np.flatnonzero(reasons == "")
    if usable.size == 0:
        raise InputError(f"No gene can be used: {cells.genes[0]!r}, for one, is {reasons[0]}.")
    if usable.size > max_genes:
        ranked = usable[np.argsort(-scores[usable], kind="stable")]
        reasons[ranked[max_genes:]] = f"not among the {max_genes} genes that change most with the rough time"
        notes.append(f"The {max_genes} of {usable.size:,} usable genes that change most with the rough time were kept.")
    return np.flatnonzero(reasons == ""), reasons


def build_trend_basis(time: Float[np.ndarray, " cell"]) -> Float[np.ndarray, "cell term"]:
    """An orthonormal basis of slow trends in the rough time, a constant included."""
    term_count = min(len(np.unique(time)), max(2, min(6, len(time) // 10)))
    return np.linalg.qr(np.cos(np.pi * np.arange(term_count) * (time[:, None] - time.min()) / np.ptp(time)))[0]


def _score_genes(expression: np.ndarray, time: np.ndarray) -> Float[np.ndarray, " gene"]:
    """The share of variance that a trend explains, or the variance itself if no cell has a time."""
    timed = ~np.isnan(time)
    values = expression[timed] if timed.any() else expression
    mean = np.nansum(values, axis=0) / np.maximum((~np.isnan(values)).sum(0), 1)
    centred = np.nan_to_num(values - mean)
    if not timed.any():
        return (centred**2).sum(0)
    return ((build_trend_basis(time[timed]).T @ centred) ** 2).sum(0) / np.maximum((centred**2).sum(0), 1e-300)


def _smooth_expression(level: np.ndarray, velocity: np.ndarray) -> Float[np.ndarray, "cell gene"]:
    """Velocity comes from averages over similar cells, so dividing it by a count that is low by chance inflates it."""
    known = np.nan_to_num(level)
    # Velocity is already smooth. By expression, cells with the same chance zeros would be each other's neighbours.
    ranks = stats.rankdata(np.nan_to_num(velocity), axis=0) - (len(level) + 1) / 2
    components = ranks @ compute_principal_axes(ranks, COMPONENT_COUNT)
    neighbours = spatial.KDTree(components).query(components, NEIGHBOR_COUNT, eps=1)[1]
    return np.column_stack([gene[neighbours].mean(1) for gene in known.T])


def _is_varying(columns: np.ndarray) -> np.ndarray:
    return np.fmax.reduce(columns) > np.fmin.reduce(columns)


def _split_columns(matrix: np.ndarray | sparse.sparray) -> list[np.ndarray]:
    cell_count, gene_count = matrix.shape
    return np.array_split(np.arange(gene_count), min(gene_count, 1 + cell_count * gene_count // BLOCK_VALUES))


def _load_columns(matrix: np.ndarray | sparse.sparray, columns: np.ndarray) -> np.ndarray:
    chosen = matrix[:, columns]
    return (chosen.toarray() if isinstance(chosen, sparse.sparray) else chosen).astype(float)
