"""What was done to the data, and what was excluded from it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from jaxtyping import Bool
from numpy.typing import ArrayLike

from jaxbasis.errors import InputError, format_names


def build_exclusions(names: Iterable[object] = (), reason: str = "") -> pd.DataFrame:
    """Return a table with the columns `name` and `reason`."""
    return pd.DataFrame({"name": [str(name) for name in names], "reason": reason}, dtype=object)


@dataclass
class Log:
    notes: list[str] = field(default_factory=list)
    excluded: pd.DataFrame = field(default_factory=build_exclusions)

    def add_note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def exclude_names(self, names: Collection[object], reason: str) -> None:
        if len(names):
            self.excluded = pd.concat([self.excluded, build_exclusions(names, reason)], ignore_index=True)

    def filter_names(self, names: pd.Index, exclusion_masks: Mapping[str, ArrayLike]) -> Bool[np.ndarray, " name"]:
        """Return which names no mask excludes, and record each of the others under its first reason."""
        is_kept = np.ones(len(names), dtype=bool)
        for reason, is_excluded in exclusion_masks.items():
            self.exclude_names(names[is_kept & np.asarray(is_excluded)], reason)
            is_kept &= ~np.asarray(is_excluded)
            if not is_kept.any():
                raise InputError(f"Nothing is left to analyse: {format_names(names, 3)} were excluded ({reason}).")
        return is_kept
