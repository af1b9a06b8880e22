"""Expression over time, as the basis decomposition takes it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxbasis.data.blocks import BlockMatrix, Matrix, get_stored_values, require_finite
from jaxbasis.data.log import build_exclusions
from jaxbasis.errors import InputError, format_names

ONLY_CONDITION = "all"


@dataclass(frozen=True, eq=False, repr=False)
class TimeCourse:
    """What `read` returns: genes measured in samples, each with a time and a membership in one or more conditions.

    A bulk sample has membership 1 in its own condition and 0 in the others. A cell may belong in part to several
    lineages, with another time on each. Where the membership is 0 the time is ignored.

    Attributes:
        values: The expression matrix, whose rows are `genes` and whose columns are `samples`.
        time: Samples x `conditions`.
        membership: Of the same shape.
        sample_table: All annotation of the samples.
        excluded: The `name` of each gene or sample that the reader left out, and the `reason`.
        notes: What the reader did, in sentences.
    """

    values: Matrix | BlockMatrix  # by gene and sample; NaN where missing
    genes: pd.Index
    samples: pd.Index
    conditions: pd.Index
    time: Float[np.ndarray, "sample condition"]
    membership: Float[np.ndarray, "sample condition"]
    single_cells: bool = False
    time_draws: Float[np.ndarray, "draw sample"] | None = None  # from the posterior of an uncertain time
    time_label: str = "time"
    time_unit: str = ""
    stage_times: dict[str, float] = field(default_factory=dict)  # the times of named stages and visits
    sample_table: pd.DataFrame = field(default_factory=pd.DataFrame)
    gene_table: pd.DataFrame = field(default_factory=pd.DataFrame)
    condition_label: str = ""  # the columns that the conditions came from
    condition_table: pd.DataFrame = field(default_factory=pd.DataFrame)  # each condition's lineage and arm
    period: float | None = None  # of a periodic latent time
    excluded: pd.DataFrame = field(default_factory=build_exclusions)
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.values.shape != (len(self.genes), len(self.samples)):
            raise InputError(f"{self.values.shape} values do not match {len(self.genes)} x {len(self.samples)} names.")
        if not self.time.shape == self.membership.shape == (len(self.samples), len(self.conditions)):
            raise InputError("time and membership must have a row for each sample and a column for each condition.")
        for kind, names in (("gene", self.genes), ("sample", self.samples), ("condition", self.conditions)):
            if names.empty:
                raise InputError(f"The data has no {kind}s.")
            if names.has_duplicates:
                raise InputError(f"These {kind} names repeat: {format_names(names[names.duplicated()].unique())}.")
        if not isinstance(self.values, BlockMatrix):  # which checks its values when it first reads them
            require_finite(get_stored_values(self.values))
        if not (np.isfinite(self.membership) & (self.membership >= 0)).all():
            raise InputError("Lineage weights must be finite and not negative.")
        for name, index in (("sample_table", self.samples), ("gene_table", self.genes)):
            if getattr(self, name).columns.empty:
                object.__setattr__(self, name, pd.DataFrame(index=index))
        if not self.condition_table.index.equals(self.conditions):
            object.__setattr__(
                self, "condition_table", pd.DataFrame({"lineage": "", "arm": self.conditions}, self.conditions)
            )
        is_untimed = ((self.membership > 0) & ~np.isfinite(self.time)).any(axis=1)
        if is_untimed.any():
            raise InputError(f"These samples have no finite time: {format_names(self.samples[is_untimed])}.")

    @cached_property
    def blocks(self) -> BlockMatrix:
        return BlockMatrix.from_values(self.values)

    def validate_conditions(self) -> "TimeCourse":
        """Require two times in each condition. One input among several, such as a single sample, need not have them."""
        for condition, times, members in zip(self.conditions, self.time.T, self.membership.T > 0, strict=True):
            if len(np.unique(times[members])) < 2:
                label = "The data" if len(self.conditions) == 1 else f"Condition {condition!r}"
                raise InputError(f"{label} has only one time point; a time course needs at least two.")
        return self

    @classmethod
    def from_samples(cls, values: pd.DataFrame, time: object, condition: object = None, **fields: Any) -> "TimeCourse":
        """Build from a genes x samples table, and each column's time and condition in the columns' order."""
        labels = np.full(values.shape[1], ONLY_CONDITION) if condition is None else np.asarray(condition, dtype=str)
        conditions = pd.unique(labels)
        membership = (labels[:, None] == conditions).astype(float)
        return cls(
            values=values.to_numpy(dtype=float),
            genes=values.index if values.index.inferred_type == "string" else values.index.astype(str),
            samples=values.columns.astype(str),
            conditions=pd.Index(conditions, dtype=object),
            time=np.broadcast_to(np.asarray(time, dtype=float)[:, None], membership.shape),
            membership=membership,
            **fields,
        )

    def __repr__(self) -> str:
        columns = "cells" if self.single_cells else "samples"
        return f"TimeCourse({len(self.genes)} genes, {len(self.samples)} {columns}, {format_names(self.conditions)})"
