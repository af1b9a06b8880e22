"""Units of time."""

import re
from collections.abc import Collection

SECONDS = {"s": 1, "min": 60, "h": 3600, "days": 86_400, "weeks": 604_800, "months": 2_629_800, "years": 31_557_600}
SPELLINGS = {
    "s": "s sec secs second seconds",
    "min": "min mins minute minutes",
    "h": "h hr hrs hour hours hpi hpf hpt",
    "days": "d day days dpi dpf dpc div",
    "weeks": "w wk wks week weeks wpi pcw",
    "months": "mo month months",
    "years": "y yr yrs year years",
    "m": "m",  # minutes or months
}
UNITS = {spelling: unit for unit, spellings in SPELLINGS.items() for spelling in spellings.split()}


def find_heading_unit(heading: str) -> str:
    """Return the unit in a column's name, such as `time_min` or `Day`, or nothing."""
    return next((UNITS[word] for word in re.findall("[a-z]+", heading.lower()) if UNITS.get(word) in SECONDS), "")


def choose_unit(units: Collection[str]) -> str:
    """Return the unit that mixed ones are converted to: hours if they are among them, or else the largest."""
    return "h" if "h" in units else max(units, key=SECONDS.__getitem__)
