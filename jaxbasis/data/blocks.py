"""Matrices that are read one block at a time, so that memory does not grow with the number of cells."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from jaxbasis.errors import InputError

BLOCK_VALUE_COUNT = 1_000_000  # the allocator reuses arrays this small, and maps new pages for larger ones
SAMPLE_GENE_COUNT, SAMPLE_CELL_COUNT = 50_000, 200

type Matrix = Float[np.ndarray, "row column"] | sparse.sparray


class Block(NamedTuple):
    cells: slice
    values: Float[np.ndarray, "cell gene"] | sparse.csr_array  # may be a view of the user's data


class ValueSummary(NamedTuple):
    """What one pass over a matrix finds. NaN is ignored."""

    lowest: float  # at most 0
    highest: float  # at least 0
    totals: Float[np.ndarray, " cell"]
    smallest_nonzeros: Float[np.ndarray, " cell"]  # NaN for an empty cell
    sample: Float[np.ndarray, "gene cell"]  # as `sample_columns` returns it


@dataclass(frozen=True, eq=False)
class BlockMatrix:
    """A gene x cell matrix that is the sum of its blocks. Each entry is stored in at most one of them."""

    shape: tuple[int, int]
    is_sparse: bool
    iterate_blocks: Callable[[], Iterator[Block]]

    @classmethod
    def from_values(cls, values: "Matrix | BlockMatrix") -> "BlockMatrix":
        """Wrap a gene x cell matrix, without a copy."""
        if isinstance(values, BlockMatrix):
            return values
        return cls(values.shape, sparse.issparse(values), partial(split_matrix, values.T))

    def map_blocks(self, function: Callable[[Block], Block], **changes: Any) -> "BlockMatrix":
        return replace(self, iterate_blocks=lambda: map(function, self.iterate_blocks()), **changes)

    def select_cells(self, is_kept: Bool[np.ndarray, " cell"]) -> "BlockMatrix":
        offsets = np.r_[0, np.cumsum(is_kept)]

        def select(block: Block) -> Block:
            return Block(
                slice(offsets[block.cells.start], offsets[block.cells.stop]), block.values[is_kept[block.cells]]
            )

        return self.map_blocks(select, shape=(self.shape[0], int(offsets[-1])))

    def select_genes(self, indices: Int[np.ndarray, " gene"]) -> "BlockMatrix":
        return self.map_blocks(
            lambda block: Block(block.cells, block.values[:, indices]), shape=(len(indices), self.shape[1])
        )

    def to_dense(self) -> Float[np.ndarray, "gene cell"]:
        dense = np.zeros(self.shape)
        for cells, values in self.iterate_blocks():
            dense[:, cells] += to_dense(values).T
        return dense

    @cached_property
    def summary(self) -> ValueSummary:
        gene_step, cell_step = _choose_sample_steps(self.shape)
        sampled_cells = np.arange(0, self.shape[1], cell_step)
        sample = np.zeros((len(range(0, self.shape[0], gene_step)), len(sampled_cells)))
        highest, totals, smallest = 0.0, np.zeros(self.shape[1]), np.full(self.shape[1], np.nan)
        for cells, values in self.iterate_blocks():
            stored = get_stored_values(values)
            require_finite(stored)
            highest = max(highest, float(np.fmax.reduce(stored, axis=None, initial=0)))
            filled = np.nan_to_num(stored) if np.isnan(stored.sum()) else stored
            totals[cells] += _reduce_cells(np.add, values, filled, 0)
            nonzeros = stored if stored.all() else np.where(stored != 0, stored, np.nan)
            smallest[cells] = np.fmin(smallest[cells], _reduce_cells(np.fmin, values, nonzeros, np.nan))
            columns = slice(*np.searchsorted(sampled_cells, [cells.start, cells.stop]))
            sample[:, columns] += to_dense(values[sampled_cells[columns] - cells.start])[:, ::gene_step].T
        return ValueSummary(float(np.nanmin(smallest, initial=0)), highest, totals, smallest, sample)


def concatenate_cells(matrices: Sequence[BlockMatrix]) -> BlockMatrix:
    """Join matrices that have the same genes."""
    offsets = np.cumsum([0, *(matrix.shape[1] for matrix in matrices)]).tolist()

    def iterate_blocks() -> Iterator[Block]:
        for offset, matrix in zip(offsets, matrices, strict=False):
            for cells, values in matrix.iterate_blocks():
                yield Block(slice(cells.start + offset, cells.stop + offset), values)

    return BlockMatrix((matrices[0].shape[0], offsets[-1]), any(each.is_sparse for each in matrices), iterate_blocks)


def split_matrix(stored: Any) -> Iterator[Block]:
    """Read a cell x gene matrix, whether in memory, backed or lazy, along the axis on which it is stored."""
    cell_count, gene_count = stored.shape
    value_count = stored.group["data"].size if hasattr(stored, "group") else stored.size
    is_chunked_by_gene = hasattr(stored, "numblocks") and stored.numblocks[0] < stored.numblocks[1]
    is_by_gene = getattr(stored, "format", "") == "csc" or is_chunked_by_gene
    # A block of genes spans all cells, which costs time even where they have no values.
    length, block_size = (
        (gene_count, max(BLOCK_VALUE_COUNT, 10 * cell_count)) if is_by_gene else (cell_count, BLOCK_VALUE_COUNT)
    )
    step = max(1, block_size * length // max(1, value_count))
    for start in range(0, length, step):
        part = slice(start, min(start + step, length))
        values = to_array(stored[:, part] if is_by_gene else stored[part])
        values = sparse.csr_array(values) if is_by_gene or sparse.issparse(values) else values
        if is_by_gene:
            padded = sparse.csr_array((values.data, values.indices + start, values.indptr), stored.shape)
            yield Block(slice(0, cell_count), padded)
        else:
            yield Block(part, values)


def split_genes(gene_count: int, column_count: int) -> list[slice]:
    """Return slices of a dense matrix whose temporary arrays fit a CPU's cache."""
    step = max(1, BLOCK_VALUE_COUNT // 4 // column_count)
    return [slice(start, start + step) for start in range(0, gene_count, step)]


def to_array(matrix: Any) -> Matrix:
    """Load a backed, lazy or in-memory matrix."""
    if hasattr(matrix, "to_memory") or hasattr(matrix, "compute"):
        matrix = matrix.to_memory() if hasattr(matrix, "to_memory") else matrix.compute()
    if not sparse.issparse(matrix):
        return np.asarray(matrix)
    return sparse.csc_array(matrix) if matrix.format == "csc" else sparse.csr_array(matrix)


def to_dense(values: Matrix | BlockMatrix) -> np.ndarray:
    if isinstance(values, BlockMatrix):
        return values.to_dense()
    return values.toarray() if isinstance(values, sparse.sparray) else values


def get_stored_values(values: Matrix) -> np.ndarray:
    return values.data if isinstance(values, sparse.sparray) else values


def with_stored_values(values: Matrix, stored: np.ndarray) -> Matrix:
    """Return a block with the sparsity pattern of `values`."""
    if isinstance(values, sparse.sparray):
        return sparse.csr_array((stored, values.indices, values.indptr), values.shape)
    return stored


def broadcast_cells(values: Matrix, by_cell: Float[np.ndarray, " cell"]) -> np.ndarray:
    """Align one number per cell with a block's stored values."""
    return np.repeat(by_cell, np.diff(values.indptr)) if isinstance(values, sparse.sparray) else by_cell[:, None]


def require_finite(stored: np.ndarray) -> None:
    if np.isinf(stored).any():
        raise InputError("Some values are infinite, as the log of 0 is; add 1 before the log, or leave them empty.")


def sample_columns(values: Matrix) -> Float[np.ndarray, "gene cell"]:
    """Return a dense, evenly spaced part of a matrix that is large enough to classify it by."""
    gene_step, cell_step = _choose_sample_steps(values.shape)
    return to_dense(values[:, ::cell_step][::gene_step]).astype(float)


def _choose_sample_steps(shape: tuple[int, int]) -> tuple[int, int]:
    return max(1, shape[0] // SAMPLE_GENE_COUNT), max(1, shape[1] // SAMPLE_CELL_COUNT)


def _reduce_cells(function: np.ufunc, values: Matrix, stored: np.ndarray, initial: float) -> Float[np.ndarray, " cell"]:
    """Reduce each cell's part of `stored`, which has the layout of the stored values of `values`."""
    if not isinstance(values, sparse.sparray):
        return function.reduce(stored, axis=1, dtype=float)
    reduced, is_filled = np.full(values.shape[0], float(initial)), np.diff(values.indptr) > 0
    reduced[is_filled] = function.reduceat(stored, values.indptr[:-1][is_filled], dtype=float)
    return reduced
