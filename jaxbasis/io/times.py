"""The grammar of time labels. All labels that are parsed together must agree on one reading."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxbasis.data import headings
from jaxbasis.data.log import Log
from jaxbasis.data.names import strip_alignment_path, to_names
from jaxbasis.data.units import SECONDS, UNITS, choose_unit
from jaxbasis.errors import InputError, format_names
from jaxbasis.io.numbers import is_missing, is_text, normalize_text, parse_numbers

# Scales that convert to no other.
SCALES = {name: name.upper() for name in ("e", "p", "zt", "ct", "ts", "hh")} | {"v": "visit", "visit": "visit"}
SCALES["stage"] = "stage"
PREFIXES = {name: unit for name, unit in UNITS.items() if len(name) > 1 or name in "dhw"} | SCALES  # S1 is a sample
UNIT = "|".join(UNITS)
TIME = (
    rf"(?:(?P<baseline>baseline|bl)|(?P<marker>x|tp|t|time|time[ _]?point)?(?:[ _=]?(?P<prefix>{'|'.join(PREFIXES)}))?"
    rf"(?P<joiner>[ _=]?[-.]{{0,2}}\+?)(?P<number>\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)"
    rf"(?:[ _.]?(?P<unit>{UNIT})(?: ?(?P<minor>\d+) ?(?P<minor_unit>{UNIT}))?)?)"
)
REPLICATE = r"[ _.-]*(?:r|rep|replicate)[ _.-]?(?:\d+|[a-z])"
LABEL = re.compile(rf"{TIME}(?:{REPLICATE}|(?:(?<=[a-z])[ _.-]|_)(?:\d+|[a-z]))?")
# A sample's name: a time with the name of a group before it, after it, or both.
SAMPLE_NAME = re.compile(
    rf"(?:(?P<before>.*?[^ _])[ _.-])?(?P<time>(?![ _.])(?:(?<=[ _])|(?!-)){TIME})"
    rf"(?:[ _-](?P<after>[a-z]{{2}}[a-z\d]*))??"
    rf"(?:(?P<replicate>{REPLICATE})|(?:(?<=[a-z])[ _.-]|_)(?:\d+|[a-z]))?",
    re.IGNORECASE,
)


class Times(NamedTuple):
    values: Float[np.ndarray, " sample"]  # NaN where missing
    unit: str  # empty if the labels name none
    labels: dict[str, float]  # of stages and visits, whose numbers mean little to a reader

    def format_label(self, key: str) -> str:
        """Return an axis label, given the name of the column that held the times."""
        return f"{key} ({self.unit})" if self.unit else key


def split_sample_name(name: str, order: Sequence[str] = ()) -> tuple[str, str] | None:
    """Return the time label and the group in a name such as `Root_12_Rep1`; None if it holds no time."""
    name = strip_alignment_path(name)
    text = normalize_text(pd.Series([name]))[0] if not name.isascii() else name.lower()
    for stage in sorted(order, key=len, reverse=True):
        if match := re.fullmatch(rf"(?:(.+)[ _.-])?{re.escape(stage)}(?:{REPLICATE}|[ _.-]\d+)?", name, re.IGNORECASE):
            return stage, match[1] or ""
    if LABEL.fullmatch(text):
        return name, ""
    match = SAMPLE_NAME.fullmatch(name)
    if not match or (match["marker"] or "").lower() == "x":  # R's prefix only ever starts a name
        return None
    if not any(match[part] for part in ("baseline", "marker", "prefix", "unit", "replicate")):
        return None
    if re.search(r"(^|_)\d+$", match["before"] or "") and match["time"][0].isdecimal():  # as in 0_5h, for half an hour
        return None
    group = "_".join(filter(None, (match["before"], match["after"])))
    is_numbered = match["time"].isdecimal() and headings.is_heading(group, *headings.NUISANCE)  # as in Mouse_3_rep1
    return None if is_numbered else (match["time"], group)


def parse_times(labels: pd.Series, log: Log, order: Sequence[str] = (), is_header: bool = False) -> Times:
    """Convert labels to numbers on one scale. `order` lists stages from first to last."""
    categories = labels.dtype.categories if getattr(labels.dtype, "ordered", False) else ()
    if len(order) or (len(categories) and not all(split_sample_name(str(name)) for name in categories)):
        return _number_stages(labels, to_names(order if len(order) else categories), log)
    if pd.api.types.is_numeric_dtype(labels):
        return Times(labels.to_numpy(dtype=float, na_value=np.nan), "", {})
    names = pd.Series(to_names(labels))
    codes, distinct = pd.factorize(names.mask(is_missing(names)))
    text = normalize_text(pd.Series(distinct)).str.replace(r"^([-+]?)\.", r"\g<1>0.", regex=True)
    if is_header or text.str.match("[a-z]").any():
        _reject_renamed_replicates(text)
    suffixes = set(text.str.extract(r"\d_(\d+)$")[0].dropna().astype(int))
    if suffixes and (min(suffixes) == 0 or min(suffixes) > 2):
        raise InputError(
            f"In {format_names(distinct, 3)}, the number after '_' may not be a replicate; write _rep1, or 0.5."
        )
    if not any(is_text(pd.Series([each])) for each in text[text.str.contains("[a-z_]")][:100]):
        table = pd.DataFrame({labels.name or "time": labels.to_numpy()}, labels.index)
        return Times(parse_numbers(table, labels.attrs.get("points_may_group", False))[:, 0], "", {})
    matches = [LABEL.fullmatch(each) for each in text]
    parts = [match for match in matches if match]
    if None in matches:
        label = distinct[matches.index(None)]
        raise InputError(f"{label!r} is not a time; write it as in 30min or day 3, or list the stages (--time-order).")
    numbers, units = _parse_numbers_and_units(parts, distinct)
    unit = units[0] if len(set(units)) == 1 else choose_unit(units)
    if len(set(units)) > 1:
        numbers = numbers * [SECONDS[each] for each in units] / SECONDS[unit]
        log.add_note(f"Times in mixed units were converted to {unit}.")
    is_named = unit in {"visit", "stage"} or any(part["baseline"] for part in parts)
    names_by_number = {number: label for label, number in zip(distinct[::-1], numbers[::-1], strict=True) if is_named}
    return Times(np.append(numbers, np.nan)[codes], unit, {name: float(at) for at, name in names_by_number.items()})


def _number_stages(labels: pd.Series, stages: pd.Index, log: Log) -> Times:
    text, known = normalize_text(labels), pd.Index(normalize_text(stages.to_series()))
    if known.has_duplicates:
        raise InputError(f"time_order repeats {format_names(stages[known.duplicated()])}; list each stage once.")
    numbers = known.get_indexer(text).astype(float)
    if (is_unknown := (numbers < 0) & ~is_missing(labels)).any():
        raise InputError(f"time_order lacks the stages {format_names(labels[is_unknown].unique())}; add them.")
    log.add_note(f"The ordered stages {format_names(stages)} were numbered from 0.")
    return Times(np.where(numbers < 0, np.nan, numbers), "", {stage: float(at) for at, stage in enumerate(stages)})


def _reject_renamed_replicates(text: pd.Series) -> None:
    """pandas and R rename the replicates `6, 6` to `6, 6.1`, and people write them as `T6.1, T6.2`."""
    parts = text.str.extract(r"^(\D*\d+)\.(\d+)$").dropna()
    parts = parts[~parts[1].isin(["0", "25", "75"]) & ((parts[1] != "5") | parts[0].duplicated(keep=False))]
    suffixes = parts.groupby(0)[1].agg(set)
    is_numbering = all(len(each) < 9 and each == set(map(str, range(1, len(each) + 1))) for each in suffixes)
    if len(parts) and is_numbering and text.str.replace(r"\.\d+$", "", regex=True).nunique() > 1:
        raise InputError(
            f"{text[parts.index[0]]!r} may be a fraction or a renamed replicate; write replicates as in 2_rep1, "
            "or fractions with a unit, as in 0.1h."
        )


def _parse_numbers_and_units(parts: list[re.Match[str]], labels: pd.Index) -> tuple[np.ndarray, list[str]]:
    table = pd.DataFrame({"time": [part["number"] or "0" for part in parts]}, labels)
    numbers = parse_numbers(table.assign(time=table["time"].str.replace(r"^(\d+),(?!\d{3}$)", r"\1.", regex=True)))[
        :, 0
    ]
    numbers = numbers * _find_signs(parts, labels)
    is_baseline = np.array([bool(part["baseline"]) for part in parts])
    if is_baseline.any() and (numbers[~is_baseline] <= 0).any():
        raise InputError(f"{labels[is_baseline][0]!r} is read as time 0, but other times are not later; number it.")
    units = [UNITS.get(part["unit"]) or PREFIXES.get(part["prefix"], "") for part in parts]
    for index, part in enumerate(parts):
        if part["minor"]:
            pair = [
                unit.replace("m", "min") if unit == "m" else unit for unit in (units[index], UNITS[part["minor_unit"]])
            ]
            units[index] = pair[0]
            numbers[index] += np.copysign(int(part["minor"]) * SECONDS[pair[1]] / SECONDS[pair[0]], numbers[index])
    named = max(units)
    units = [unit or (named if number == 0 else "") for unit, number in zip(units, numbers, strict=True)]
    if "m" in units and len(set(units)) > 1 and set(units) <= {"m", *SECONDS}:
        meaning = _resolve_minutes_or_months(numbers, units, list(labels))
        units = [meaning if unit == "m" else unit for unit in units]
    if len(set(units)) > 1 and not set(units) <= SECONDS.keys():
        examples = dict(zip(units, labels, strict=True)).values()
        raise InputError(f"The times {format_names(examples)} are not clearly on one scale; give them all one unit.")
    return numbers, units


def _find_signs(parts: list[re.Match[str]], labels: pd.Index) -> list[int]:
    """After a word, `-` or `.` is a separator if every label has it, and a sign only beside unsigned later times."""
    prefixed_parts = [part for part in parts if part["number"] and (part["marker"] or part["prefix"])]
    marks = {part["joiner"][:1] for part in prefixed_parts}
    common = (
        marks.pop()
        if len(marks) == 1 and any(part["marker"] != "x" or part["prefix"] for part in prefixed_parts)
        else ""
    )
    sizes = [float(part["number"].replace(",", ".")) for part in prefixed_parts]
    if common == "-" and len(sizes) > 2 and sizes == sorted(sizes, reverse=True):  # ascending only if they are negative
        common = ""
    signs = []
    for part, label in zip(parts, labels, strict=True):
        joiner = (part["joiner"] or "").removeprefix(common if part in prefixed_parts else "").rstrip("+")
        is_clear = part not in prefixed_parts or common or joiner[:1] in " _=" or part["marker"] == "x"
        is_clear = is_clear or any(not other["joiner"] and float(other["number"][0]) for other in prefixed_parts)
        if joiner.lstrip(" _=") not in ("", "-") or not is_clear:
            raise InputError(f"In {label!r}, the mark before the number may be a sign; write it as in -1h or 1h.")
        signs.append(-1 if "-" in joiner else 1)
    return signs


def _resolve_minutes_or_months(numbers: np.ndarray, units: list[str], labels: list[str]) -> str:
    """`m` is minutes among units up to hours. Beside longer ones, the labels' ascending order must tell."""
    if set(units) <= {"m", "s", "min", "h"}:
        return "min"
    for meaning in ("min", "months") if labels != sorted(labels) or "h" in units[units.index("m") :] else ():
        if meaning == "min" and not {"s", "min", "h"} & {unit for unit, at in zip(units, numbers, strict=True) if at}:
            continue
        if (np.diff(numbers * [SECONDS[meaning if unit == "m" else unit] for unit in units]) >= 0).all():
            return meaning
    raise InputError(f"Among {format_names(labels)}, 'm' may be minutes or months; write 'min' or 'mo'.")
