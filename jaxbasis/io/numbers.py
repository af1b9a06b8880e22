"""The grammar of numbers. All cells that are parsed together must follow one convention for the decimal mark."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float

from jaxbasis.errors import InputError

MISSING = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "."]
OTHER_MARK = {".": ",", ",": "."}
SPACES = " '’"
GROUPING_EVIDENCE_COUNT = 10


def build_number_pattern(decimal_mark: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{SPACES}{OTHER_MARK[decimal_mark]}]\d{{3}})+"
    return rf"[-+]?(?:(?:{grouped}|\d+)(?:[{decimal_mark}]\d*)?|[{decimal_mark}]\d+)(?:e[-+]?\d+)?|[-+]?inf(?:inity)?"


def normalize_text(cells: pd.Series) -> pd.Series:
    """Return stripped lowercase text with ASCII digits and signs, empty where a cell is null."""
    text = cells.astype("str").fillna("")
    return text.str.normalize("NFKC").str.strip().str.lower().str.replace("−", "-")


def is_missing(cells: pd.Series) -> pd.Series:
    return normalize_text(cells).isin(MISSING)


def is_text(cells: pd.Series) -> bool:
    """Return whether most of the cells are words rather than numbers."""
    if pd.api.types.is_numeric_dtype(cells):
        return False
    text = normalize_text(cells.iloc[:: len(cells) // 200 + 1])
    text = text[~text.isin(MISSING)]
    return bool(len(text)) and text.str.fullmatch(rf"[-+]?[\d{SPACES}.,]+(?:e[-+]?\d+)?|[-+]?inf").mean() < 0.5


def parse_numbers(table: pd.DataFrame, points_may_group: bool = False) -> Float[np.ndarray, "row column"]:
    """Return the table's values, NaN where missing. `points_may_group` is whether `1.234` could be 1234."""
    if all(map(pd.api.types.is_numeric_dtype, table.dtypes)):
        return table.to_numpy(dtype=float, na_value=np.nan)
    cells = pd.concat([column for _, column in table.items()], ignore_index=True)
    if isinstance(cells.dtype, pd.StringDtype):
        values = _parse_text(cells, table, points_may_group)
    else:  # numbers of a workbook or DataFrame are already parsed, and say nothing of the text beside them
        is_parsed = np.array([isinstance(cell, int | float | np.number) for cell in cells])
        values = _parse_text(cells.astype(object).mask(is_parsed), table, points_may_group)
        values[is_parsed] = cells[is_parsed].astype(float)
    return values.reshape(table.shape[::-1]).T


def _parse_text(cells: pd.Series, table: pd.DataFrame, points_may_group: bool) -> np.ndarray:
    text = cells.astype("str").replace(["", "NA"], None)
    has_commas = text.str.contains(",", regex=False).any()
    # Fast path: a cell near the start fixes the decimal mark, and Arrow accepts every cell under it.
    mark, start = "," if has_commas else ".", text.iloc[:: len(text) // 5000 + 1].dropna()
    is_fixed = not (has_commas or points_may_group) or not _match_numbers(start, OTHER_MARK[mark]).all()
    if is_fixed and not (has_commas and text.str.contains(".", regex=False).any()):
        try:
            return _cast_to_float(text.str.replace(",", ".") if has_commas else text)
        except pa.ArrowInvalid:
            pass
    text = normalize_text(text)
    text = text.mask(text.isin(MISSING))
    mark = _find_decimal_mark(text.dropna(), table, points_may_group)
    return _cast_to_float(text.str.replace(f"[{SPACES}{OTHER_MARK[mark]}]", "", regex=True).str.replace(",", "."))


def _cast_to_float(text: pd.Series) -> np.ndarray:
    return np.array(pc.cast(pa.array(text), pa.float64()))


def _match_numbers(text: pd.Series, decimal_mark: str) -> pd.Series:
    return text.str.fullmatch(f"(?:{build_number_pattern(decimal_mark)})", case=False) & text.str.match("[ -~’]*$")


def _find_decimal_mark(text: pd.Series, table: pd.DataFrame, points_may_group: bool) -> str:
    def describe_cell(index: int) -> str:
        column, row = divmod(index, len(table))
        return f"{table.iat[row, column]!r} in row {str(table.index[row])!r}, column {str(table.columns[column])!r}"

    point, comma = _match_numbers(text, "."), _match_numbers(text, ",")
    if not (point | comma).all():
        raise InputError(f"{describe_cell((point | comma).idxmin())} is not a number; correct it, or leave it empty.")
    if not (point.all() or comma.all()):
        examples = f"{describe_cell(point.idxmin())} and {describe_cell(comma.idxmin())}"
        raise InputError(f"{examples} have different decimal marks; write all numbers as in 1234.5.")
    marked = text[text.str.contains("[.,]" if points_may_group else ",")]
    if point.all() != comma.all() or marked.empty:
        return "." if point.all() else ","
    # Every mark precedes three digits. A program that writes 68 without decimals writes 2.160 only for 2160.
    evidence_count = min(marked.str.endswith("0").sum(), text.str.fullmatch(r"[1-9]\d{0,2}").sum())
    if evidence_count >= GROUPING_EVIDENCE_COUNT and not text.str.fullmatch(r"\d{4,}").any():
        for mark in ",.":
            if marked.str.contains(mark, regex=False).all():
                return OTHER_MARK[mark]
    raise InputError(f"In {describe_cell(marked.index[0])}, the mark may be thousands or decimals; save plain numbers.")
