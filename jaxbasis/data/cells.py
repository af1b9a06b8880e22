"""Single cells with any rough time, as the latent-time models take them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy import sparse

from jaxbasis.data.log import build_exclusions
from jaxbasis.errors import InputError, format_names


class Origin(NamedTuple):
    """Where time starts, if no rough time says."""

    cell: str
    direction_probability: float | None  # None unless the velocity chose the cell


@dataclass(frozen=True, eq=False, repr=False)
class Cells:
    """Expression, and perhaps its velocity, as they were measured: no transform is applied and no gene is chosen."""

    values: Float[np.ndarray, "cell gene"] | sparse.sparray  # NaN where missing
    velocity: Float[np.ndarray, "cell gene"] | sparse.sparray | None  # NaN where missing, even for a whole gene
    time: Float[np.ndarray, " cell"]  # the rough time; NaN for a cell that has none
    time_sd: Float[np.ndarray, " cell"] | None  # how far off the rough time may be; ignored where there is none
    cells: pd.Index
    genes: pd.Index
    time_label: str = "time"
    excluded: pd.DataFrame = field(default_factory=build_exclusions)  # what the reader left out
    notes: tuple[str, ...] = ()  # what the reader did, in sentences
    is_root: Bool[np.ndarray, " cell"] | None = None
    embedding: Float[np.ndarray, "cell 2"] | None = None  # the file's own, for figures
    origin: Origin | None = None  # set once the times are derived from the genes

    def __post_init__(self) -> None:
        for kind, names in (("cell", self.cells), ("gene", self.genes)):
            if names.empty:
                raise InputError(f"The data has no {kind}s.")
            if names.has_duplicates:
                raise InputError(f"These {kind} names repeat: {format_names(names[names.duplicated()].unique())}.")
        self._check_matrix("expression", self.values)
        if self.velocity is not None:
            self._check_matrix("velocity", self.velocity)
        self._check_times()

    def _check_matrix(self, name: str, matrix: np.ndarray | sparse.sparray) -> None:
        if matrix.shape != (len(self.cells), len(self.genes)):
            raise InputError(
                f"The {name} has shape {matrix.shape}, but there are {len(self.cells)} cells and "
                f"{len(self.genes)} genes; give it a row for each cell and a column for each gene."
            )
        if np.isinf(matrix.data if isinstance(matrix, sparse.sparray) else matrix).any():
            raise InputError(f"The {name} has infinite values; add 1 before taking a log, or leave them empty.")

    def _check_times(self) -> None:
        for name, column in (("time", self.time), ("time_sd", self.time_sd)):
            if column is not None and column.shape != (len(self.cells),):
                raise InputError(f"{name} has shape {column.shape}; give one for each of the {len(self.cells)} cells.")
        if np.isinf(self.time).any():
            raise InputError(
                f"These cells have an infinite time: {format_names(self.cells[np.isinf(self.time)])}; leave it empty."
            )
        timed = ~np.isnan(self.time)
        if self.time_sd is None:
            return
        unusable = timed & ~(np.isfinite(self.time_sd) & (self.time_sd > 0))
        if unusable.any():
            which = "" if unusable.sum() == timed.sum() else f", and is not for {format_names(self.cells[unusable])}"
            raise InputError(f"time_sd must be positive and finite{which}; it says how far off a rough time may be.")

    def __repr__(self) -> str:
        velocity = "without" if self.velocity is None else "with"
        return f"Cells({len(self.cells)} cells, {len(self.genes)} genes, {velocity} velocity)"
