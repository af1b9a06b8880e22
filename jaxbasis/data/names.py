"""Finding and matching the names of columns, genes, samples and conditions."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxbasis.data.log import Log
from jaxbasis.errors import InputError, format_names

ALIGNMENT_SUFFIX = r"(?:[._/-]?aligned\.\w+(?:\.out)?)?(?:[._-](?:sort|dedup|markdup|rmdup|trim)\w*)*\.(?:[bs]|cr)am$"


def to_names(labels: Iterable[object]) -> pd.Index:
    """Return stripped text, empty where a label is null."""
    codes, distinct = pd.factorize(pd.Index(labels, dtype=object, tupleize_cols=False))
    return pd.Index(np.array([*map(str.strip, map(str, distinct)), ""], dtype=object)[codes], dtype=object)


def make_unique(names: pd.Index, kind: str = "", log: Log | None = None) -> pd.Index:
    """Rename the second `Actb` to `Actb-1`, as AnnData does."""
    if names.is_unique:
        return names
    used_names, copy_counts, unique = set(names), Counter[str](), list(names)
    for index in np.flatnonzero(names.duplicated()):
        name = names[index]
        while unique[index] in used_names:
            copy_counts[name] += 1
            unique[index] = f"{name}-{copy_counts[name]}"
        used_names.add(unique[index])
    if log:
        log.add_note(f"Repeated {kind} names were made unique by adding -1, -2 and so on: {format_names(copy_counts)}.")
    return pd.Index(unique, dtype=object)


def require_unique(names: pd.Index, source: str) -> None:
    if names.has_duplicates:
        repeated = format_names(names[names.duplicated()].unique())
        raise InputError(f"These names repeat in {source}, so they cannot be matched: {repeated}. Rename them.")


def strip_alignment_path(name: str) -> str:
    """Return `S0` for `bam/S0_Aligned.sortedByCoord.out.bam`, and any name that is no alignment file unchanged."""
    stem, count = re.subn(ALIGNMENT_SUFFIX, "", name, flags=re.IGNORECASE)
    return re.split(r"[/\\]", stem)[-1] if count else name


def _canonicalize_name(name: str) -> str:
    """Undo what aligners, R's `make.names` and Seurat do to a sample's name."""
    return re.sub(r"[\W_]", ".", re.sub(r"^x(?=\d)|(?<=[acgt]{12})-1$", "", strip_alignment_path(name).casefold()))


def locate_names(names: pd.Index, candidates: pd.Index) -> Int[np.ndarray, " name"]:
    """Return each name's first index among the candidates, or -1. Failing an exact match, a canonical one counts."""
    first = {name: index for index, name in reversed(list(enumerate(candidates)))}
    indices = np.array([first.get(name, -1) for name in names], dtype=int)
    if (indices < 0).any():
        requested, offered = names.map(_canonicalize_name), candidates.map(_canonicalize_name)
        is_free = ~offered.duplicated(keep=False) & ~candidates.isin(names)
        canonical = dict(zip(offered[is_free], np.flatnonzero(is_free), strict=True))
        for index in np.flatnonzero((indices < 0) & ~requested.duplicated(keep=False)):
            indices[index] = canonical.get(requested[index], -1)
    return indices


def measure_overlap(names: pd.Index, candidates: pd.Index) -> float:
    """Estimate the fraction of the names that are among the candidates."""
    subsample = names[:: len(names) // 500 + 1]
    return float(
        subsample.isin(candidates).mean()
        or subsample.map(_canonicalize_name).isin(candidates.unique().map(_canonicalize_name)).mean()
    )


def are_row_numbers(names: pd.Index) -> bool:
    return all(name == str(number) for number, name in enumerate(names))


def name_axes(site: str, shape: tuple[int, ...], sizes: Mapping[str, int]) -> list[str]:
    """An axis of a fork's site takes the name of the one known dimension that has its length, or else its own."""
    if shape == tuple(sizes.values()):
        return list(sizes)
    matches = [[name for name in sizes if sizes[name] == length] for length in shape]
    return [
        names[0] if len(names) == 1 and names not in matches[:axis] else f"{site}_dim_{axis}"
        for axis, names in enumerate(matches)
    ]
