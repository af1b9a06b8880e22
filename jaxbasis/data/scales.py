"""The one place that decides what the numbers are, and whether their columns are cells or bulk samples."""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxbasis.data.blocks import (
    Block,
    BlockMatrix,
    Matrix,
    ValueSummary,
    broadcast_cells,
    get_stored_values,
    sample_columns,
    with_stored_values,
)
from jaxbasis.data.timecourse import TimeCourse
from jaxbasis.errors import InputError

COUNT_LIMIT = 10.0
SMOOTHING_TEST_SIZE = 1000  # cells, and genes
MAX_LOG_VALUE = 40  # log2 of a trillion
MIN_CELL_COUNT = 60
MIN_CELL_COUNT_WITHOUT_EVIDENCE = 200
MAX_BULK_SAMPLE_COUNT = 2000
MAX_REPLICATE_COUNT = 20


def is_whole(values: np.ndarray) -> bool:
    positive = values[values > 0]
    return bool(positive.size) and np.mean(positive == np.floor(positive)) > 0.9


def is_unlogged(values: Matrix, are_cells: bool) -> bool:
    """Return whether non-negative values are counts, or abundances in proportion to counts."""
    part = sample_columns(values)
    positive = part[part > 0]
    if not positive.size:
        return False
    largest = np.quantile(positive, 0.995)
    if is_whole(part):
        return bool(are_cells or largest > 20)
    if largest > 20 * max(1, np.median(positive)) or (are_cells and _are_scaled_counts(part)):
        return True
    # Unlogged genes have an SD that grows with their mean.
    masked = np.ma.masked_invalid(part)
    mean, sd = masked.mean(axis=1).filled(0), masked.std(axis=1).filled(0)
    log_mean, log_sd = np.log([mean[sd > 0], sd[sd > 0]])
    if largest < MAX_LOG_VALUE or len(log_mean) < 20 or log_mean.std() < 0.3:
        return False
    return bool(np.polyfit(log_mean, log_sd, 1)[0] > 0.4)


def _are_scaled_counts(part: Float[np.ndarray, "gene cell"]) -> bool:
    """Normalized counts have one total in every cell, or are multiples of each cell's smallest value."""
    totals = np.nansum(part, axis=0)
    return (len(part) > 1 and np.ptp(totals[totals > 0]) < 1e-3 * totals.max()) or _are_multiples(part)


def _are_multiples(part: Float[np.ndarray, "gene cell"]) -> bool:
    multiples = part / np.min(part, axis=0, where=part > 0, initial=np.inf)
    multiples = multiples[(multiples > 1.1) & (multiples < 10)]  # rounded logs blur the larger ones
    return bool(multiples.size and np.mean(np.abs(multiples / multiples.round() - 1) < 0.02) > 0.7)


class Counts(NamedTuple):
    values: BlockMatrix
    depths: Float[np.ndarray, " cell"] | None  # by which the input had been divided, if it was normalized
    log_base: float


def recover_counts(values: BlockMatrix, is_logged: bool) -> Counts | None:
    """Undo normalization and log(1 + x), where each cell's smallest value shows what one count became.

    A mean of logs moves with the sequencing depth, whereas a ratio of sums does not. None if logs hide no counts.
    """
    part, base = values.summary.sample, 2.0
    if is_logged:
        bases = (np.e, 2.0, 10.0) if np.nanmin(part) >= 0 and np.nanmax(part) < MAX_LOG_VALUE else ()
        if not (base := next((base for base in bases if not is_whole(part) and _are_multiples(base**part - 1)), 0)):
            return None
    elif is_whole(part) or not _are_multiples(part):
        return Counts(values, None, base)

    def undo_log(stored: np.ndarray) -> np.ndarray:
        return np.expm1(stored.astype(np.float32) * np.float32(np.log(base))) if is_logged else stored

    def undo_normalization(block: Block) -> Block:
        stored = undo_log(get_stored_values(block.values)) / broadcast_cells(block.values, units[block.cells])
        return Block(block.cells, with_stored_values(block.values, stored))

    units = undo_log(values.summary.smallest_nonzeros).astype(float)
    units = np.nan_to_num(units, nan=np.nanmax(units))
    # Logs keep their own scale. Other values return to that of the median cell's counts.
    return Counts(values.map_blocks(undo_normalization), 1 / units if is_logged else np.median(units) / units, base)


def is_smoothed(values: BlockMatrix, times: Float[np.ndarray, " cell"]) -> bool:
    """Averaging over neighbors makes cells share their noise: what the main axes leave over is alike in some pairs."""
    first = max(len(times) - SMOOTHING_TEST_SIZE, 0) // 2
    is_tested = np.isin(np.arange(len(times)), np.argsort(times)[first : first + SMOOTHING_TEST_SIZE])
    part = np.nan_to_num(values.select_cells(is_tested).to_dense(), copy=False)
    part = part[(np.mean(part != 0, axis=1) > 0.5) & (part.std(axis=1) > 0)][:SMOOTHING_TEST_SIZE]
    if min(part.shape) < 100:
        return False
    part = (part - part.mean(axis=1, keepdims=True)) / part.std(axis=1, keepdims=True)
    axes = np.linalg.eigh(part @ part.T)[1][:, -20:]
    correlations = np.corrcoef((part - axes @ (axes.T @ part)).T) - np.eye(part.shape[1])
    by_chance = np.sqrt(2 * np.log(part.shape[1]) / (len(part) - 20))
    return bool(np.median(correlations.max(axis=1)) > by_chance + 0.15)


def choose_detection_limit(counts: Float[np.ndarray, "gene sample"]) -> float:
    """Below this a bulk value is mostly noise: 10 reads, or 1 for a rate such as TPM or FPKM."""
    return COUNT_LIMIT if is_whole(counts) or np.nansum(counts, axis=0).mean() > 2e6 else 1.0


def choose_transform(summary: ValueSummary, are_cells: bool) -> Literal["counts", "scale", "none"]:
    """Tell counts and other unlogged abundances from levels, and both from signed changes."""
    if summary.lowest >= 0:
        return "counts" if is_unlogged(summary.sample, are_cells) else "scale"
    # Log CPM and its like dip below 0, but unlike log ratios they differ mostly from gene to gene.
    rows = np.ma.masked_invalid(summary.sample)
    levels = rows.mean(axis=1)
    return "scale" if not are_cells and levels.var() > 0.9 * rows.var() and (levels > 0).mean() > 0.6 else "none"


def reject_placeholders(values: BlockMatrix, genes: pd.Index, samples: pd.Index, are_cells: bool) -> None:
    """Raise for a code such as -9999 or -1 that stands for a missing value, and would pass for a measurement."""
    lowest, highest, part = values.summary.lowest, values.summary.highest, values.summary.sample
    if lowest >= 0 and highest not in (999, 9999, 99_999, 999_999):
        return
    for code in (lowest, highest):
        others = np.where(part == code, np.nan, part)
        spread = np.nanmax(np.abs(others), initial=0)
        is_far = abs(code) > 20 * spread > 0 and (code < 0 or not is_whole(others))
        is_impossible = code < 0 and np.mean(np.unique(others[~np.isnan(others)]) < 0) < 0.02
        if is_far or (is_impossible and is_unlogged(others.clip(0), are_cells)):
            gene, sample = min(
                (gene, cells.start + cell)
                for cells, block in values.iterate_blocks()
                for gene, cell in np.transpose((code == block.T).nonzero())[:1]
            )
            raise InputError(
                f"The value {code:g} of gene {genes[gene]!r} in {samples[sample]!r} does not fit the others; "
                'if it marks a missing value, leave it empty. To fit the values as they are, use transform "none".'
            )


def are_single_cells(data: TimeCourse) -> bool:
    """Decide from the values and the design; the container decides only where those cannot."""
    sample_count = len(data.samples)
    if sample_count < (MIN_CELL_COUNT if data.single_cells else MIN_CELL_COUNT_WITHOUT_EVIDENCE):
        return False
    part = np.nan_to_num(data.blocks.summary.sample)
    abundant = part[np.argsort(-part.sum(axis=1))[: max(1, len(part) // 4)]]
    has_dropouts = np.mean(abundant == 0) > 0.05 and part.min() >= 0
    if has_dropouts or not data.single_cells:
        return bool(has_dropouts)
    if data.time_draws is not None or sample_count > MAX_BULK_SAMPLE_COUNT:
        return True
    sample, condition = np.nonzero(data.membership)
    replicate_counts = pd.Series(sample).groupby([condition, data.time[sample, condition]]).size()
    is_designed = 2 <= replicate_counts.median() <= MAX_REPLICATE_COUNT
    is_deep = np.median(abundant) > 100
    return not (is_designed or is_deep or (sample_count < MIN_CELL_COUNT_WITHOUT_EVIDENCE and abundant.all()))
