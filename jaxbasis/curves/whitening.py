"""Blocks of genes that share a noise covariance, with the linear map that makes that noise white."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxbasis.curves.inputs import CurveInputs

BLOCK_VALUE_COUNT = 500_000


class Block(NamedTuple):
    """Groups of equal size. Whitened columns are ordered by subject, and padded so that all subjects have as many."""

    members: Int[np.ndarray, "group member"]  # indices into the arguments of `iterate_blocks`
    layout: Int[np.ndarray, "subject position"]  # the column at each position, or -1
    root_precisions: Float[np.ndarray, "group subject position"]
    axes: Float[np.ndarray, "group subject position term"]  # along which a subject's own deviation adds variance
    variances: Float[np.ndarray, "group subject term"]  # that it adds there
    counts: Float[np.ndarray, " group"]  # of independent observations

    def whiten(self, rows: Float[np.ndarray, "*group row column"]) -> Float[np.ndarray, "group row whitened"]:
        return self._shrink_subjects(self.scale(rows))

    def scale(self, rows: Float[np.ndarray, "*group row column"]) -> Float[np.ndarray, "group row whitened"]:
        """Whiten as if subjects did not vary."""
        # np.take keeps the rows contiguous, which an index array in the last axis would not.
        arranged = np.take(rows, self.layout.ravel(), axis=-1) if self.variances.size else rows
        return arranged * self.root_precisions.reshape(len(self.members), 1, -1)

    def project(self, rows: Float[np.ndarray, "group row whitened"]) -> Float[np.ndarray, "group row subject*term"]:
        """Return the coordinates along `axes`."""
        return (self._split_subjects(rows) @ self.axes).swapaxes(1, 2).reshape(*rows.shape[:2], -1)

    def compose(self, filters: Float[np.ndarray, "group row whitened"]) -> Float[np.ndarray, "group row column"]:
        """Return filters that give for unwhitened data what these give for whitened. Filters are fewer than genes."""
        scaled = self._shrink_subjects(filters) * self.root_precisions.reshape(len(self.members), 1, -1)
        return scaled.take(np.argsort(self.layout, axis=None)[np.sum(self.layout < 0) :], axis=-1)

    def _shrink_subjects(self, rows: np.ndarray) -> np.ndarray:
        if not self.variances.size:
            return rows
        split = self._split_subjects(rows)
        excess = (split @ self.axes) * (1 - (1 + self.variances[:, :, None]) ** -0.5) @ self.axes.mT
        return (split - excess).swapaxes(1, 2).reshape(rows.shape)

    def _split_subjects(self, rows: np.ndarray) -> Float[np.ndarray, "group subject row position"]:
        return rows.reshape(*rows.shape[:2], *self.layout.shape).swapaxes(1, 2)


def iterate_blocks(
    inputs: CurveInputs,
    column_factors: Float[np.ndarray, " column"],
    loadings: Float[np.ndarray, "column term"],
    genes: Int[np.ndarray, " item"],
    ratios: Float[np.ndarray, " item"],
) -> Iterator[Block]:
    """Group the genes by their profile and their ratio of subject to column variance. A gene may be listed often."""
    order = np.argsort(inputs.subjects, kind="stable")
    position = np.arange(len(order)) - np.searchsorted(inputs.subjects[order], inputs.subjects[order])
    layout = np.full((inputs.subjects.max() + 1, position.max() + 1), -1)
    layout[inputs.subjects[order], position] = order

    if not len(genes):
        return
    items = np.lexsort((ratios, inputs.profiles[genes]))
    starts = np.flatnonzero(np.r_[True, (np.diff(inputs.profiles[genes][items]) != 0) | (np.diff(ratios[items]) != 0)])
    max_size = max(BLOCK_VALUE_COUNT // max(layout.size, inputs.design.shape[1]), 1)
    starts = np.union1d(starts, np.arange(0, len(items), max_size))
    sizes = np.diff(starts, append=len(items))
    for size in np.unique(sizes):
        members = items[starts[sizes == size, None] + np.arange(size)]
        for part in np.array_split(
            members, min(len(members), 1 + len(members) * (size + inputs.design.shape[1]) // max_size)
        ):
            profiles, index = np.unique(inputs.profiles[genes[part[:, 0]]], return_inverse=True)
            precisions = inputs.precisions[profiles] / column_factors
            roots = np.sqrt(precisions)[:, layout] * (layout >= 0)
            axes, singular_values, _ = np.linalg.svd(roots[..., None] * loadings[layout], full_matrices=False)
            variances = ratios[part[:, :1], None] * singular_values[index] ** 2
            yield Block(part, layout, roots[index], axes[index], variances, ((precisions > 0) @ inputs.shares)[index])


def orthonormalize(rows: Float[np.ndarray, "group row column"]) -> tuple[np.ndarray, Float[np.ndarray, "group row"]]:
    """Return orthonormal rows with the same span, zero beyond its rank, and the eigenvalues of the Gram matrix."""
    values, vectors = np.linalg.eigh(rows @ rows.mT)
    values = np.where(values > 1e-11 * values[:, -1:], values, np.inf)
    return (vectors / np.sqrt(values[:, None])).mT @ rows, values


def remove_span(
    rows: Float[np.ndarray, "group row column"], basis: Float[np.ndarray, "group basis column"]
) -> np.ndarray:
    return rows - rows @ basis.mT @ basis
