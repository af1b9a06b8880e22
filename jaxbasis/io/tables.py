"""The one place that splits a text file or a workbook into a header and rows. Cells of a text file stay text."""

import csv
import io
import os
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from jaxbasis.data import headings
from jaxbasis.data.headings import is_heading
from jaxbasis.errors import InputError, format_names
from jaxbasis.io.text import FilePath, check_size, prefix_errors, read_lines, require_file

MAX_VALUES = 100_000_000
MAX_PREAMBLE_LINES = 10_000
SEPARATORS = {"\t": 1.0, ";": 1.0, ",": 1.0, " ": 0.3}  # weights; spaces also occur within fields
WORKBOOK = re.compile(r"(?P<file>.*\.(?:xlsx|xlsm))(?:#(?P<sheet>.+))?", re.IGNORECASE)
UNNAMED = "Some values have no column name: a row is too long, or the header has gaps."

type Table = FilePath | pd.DataFrame


def read_table(source: Table) -> pd.DataFrame:
    """Return a table whose column names are text and may repeat. Any row names are its first column.

    Further header rows are its first rows. `attrs["points_may_group"]` is whether `1.234` could mean 1234 there.
    """
    with prefix_errors(source):
        if isinstance(source, pd.DataFrame | pd.Series):
            frame = pd.DataFrame(source)
            if frame.columns.nlevels > 1:
                raise InputError("The table has several levels of column names; keep one, and give a sample table.")
            table = frame.reset_index(allow_duplicates=True, names=[name or "" for name in frame.index.names])
            table.columns = [str(name).strip() for name in table.columns]
        elif not isinstance(source, str | os.PathLike):
            raise InputError(f"Cannot read a {type(source).__name__}; give a path, a DataFrame or AnnData.")
        elif workbook := WORKBOOK.fullmatch(str(source)):
            table = _read_workbook(workbook["file"], workbook["sheet"])
        else:
            table = parse_table(read_lines(source))
        if table.empty:
            raise InputError("The table has no rows of data.")
        return table


def check_value_count(value_count: int) -> None:
    if value_count > MAX_VALUES:
        raise InputError(f"The table has more than {MAX_VALUES:,} values; save the data as .h5ad.")


def is_design_heading(heading: object) -> bool:
    is_time = is_heading(re.split(r"[\W_]", str(heading))[0], headings.TIME) and headings.is_time_heading(str(heading))
    return is_heading(heading, "", headings.FACTOR, *headings.NUISANCE) or is_time


def parse_table(lines: list[str]) -> pd.DataFrame:
    lines = [line for line in lines if line.strip()]
    separator = _find_separator(lines)
    if separator == " ":
        lines = [" ".join(line.split()) for line in lines]
    lines = _escape_stray_quotes(lines, separator)
    check_value_count(len(lines) * max((line.count(separator) for line in lines[-9:]), default=0))
    try:
        reader = csv.reader((line + "\n" for line in lines), delimiter=separator)
        last_rows = list(csv.reader(lines[-9:], delimiter=separator))
        header, design_rows, header_index = _find_header(reader, last_rows)
        reader = csv.reader(lines, delimiter=separator)
        next(row for index, row in enumerate(reader) if index == header_index)
        body = _parse_body(lines[reader.line_num :], separator, header)
    except csv.Error as error:
        raise InputError(f"The rows cannot be split ({error}); check the quotes.") from error
    return _build_table(header, design_rows, body, points_may_group=separator == ";")


def _find_separator(lines: list[str]) -> str:
    """Return the separator with the steadiest count outside quotes. The last lines weigh most: titles come first."""
    tail = [re.sub(r'"[^"]*"', "", line) for line in lines[:-40:-1] if not line.startswith("#")]

    def score_separator(separator: str) -> float:
        counts = Counter[int]()
        for distance, line in enumerate(tail):
            counts[line.count(separator)] += round(SEPARATORS[separator] * 1000 * 0.75**distance)
        return max((weight for count, weight in counts.items() if count), default=0)

    return max(SEPARATORS, key=score_separator)


def _escape_stray_quotes(lines: list[str], separator: str) -> list[str]:
    """A quote that its line does not close opens a field only if the field swallows no complete row."""
    lines = [re.sub(f'{separator} +"', f'{separator}"', line) if ' "' in line else line for line in lines]
    unbalanced = [index for index, line in enumerate(lines) if '"' in line and line.count('"') % 2]
    separator_count = min((line.count(separator) for line in lines[-9:] if separator in line), default=1)
    stray = re.compile(f'(^|{separator})"(?!(?:[^"]|"")*" *(?:{separator}|$))')
    while unbalanced:
        start = unbalanced.pop(0)
        if unbalanced and stray.search(lines[start]):
            field = lines[start].rpartition('"')[2] + "".join(lines[start + 1 : unbalanced[0]])
            if (field + lines[unbalanced[0]].partition('"')[0]).count(separator) < separator_count:
                unbalanced.pop(0)
                continue
        lines[start] = stray.sub(r'\1 "', lines[start])  # after a space, parsers take a quote literally
    return lines


def _parse_body(lines: list[str], separator: str, header: list[str]) -> pd.DataFrame:
    width, names = max(index for index, name in enumerate(header, 1) if name), list(map(str, range(len(header))))
    try:
        return pyarrow.csv.read_csv(
            io.BytesIO("\n".join(lines).encode()),
            pyarrow.csv.ReadOptions(column_names=names, block_size=2**26),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ).to_pandas()
    except pa.ArrowInvalid:  # the rows differ in length
        rows = list(csv.reader((line + "\n" for line in lines), delimiter=separator))
    for row in rows:
        if len(row) < width and "".join(row[1:]).strip():  # a lone cell is a footnote
            raise InputError(f"Row {row[0]!r} has {len(row)} of {width} fields; is the file cut? Write NA for gaps.")
        if "".join(row[len(header) :]).strip():
            raise InputError(f"Row {row[0]!r} has {len(row)} fields, but the header has {width}: a row is too long.")
    return pd.DataFrame([(row + [""] * len(header))[: len(header)] for row in rows], dtype="str")


def _read_workbook(path: str, sheet_name: str | None) -> pd.DataFrame:
    from python_calamine import CalamineError, CalamineWorkbook, CellError

    def convert_cell(cell: Any) -> float | str:
        if isinstance(cell, int | float) and not isinstance(cell, bool):
            return int(cell) if cell % 1 == 0 else cell
        return unicodedata.normalize("NFC", cell.value if isinstance(cell, CellError) else str(cell))

    file = require_file(path)
    try:
        with zipfile.ZipFile(file) as archive:
            check_size(sum(member.file_size for member in archive.infolist()))
        with CalamineWorkbook.from_path(file) as book:
            sheets = {name: book.get_sheet_by_name(name, load_merged_cells=True) for name in book.sheet_names}
    except (zipfile.BadZipFile, CalamineError) as error:
        raise InputError("The file is not an Excel workbook, or is damaged; save it again.") from error
    filled = [name for name, sheet in sheets.items() if min(sheet.height, sheet.width) > 1]
    chosen = [sheet_name] if sheet_name else filled or list(sheets)[:1]
    if len(chosen) > 1 or chosen[0] not in sheets:
        raise InputError(f"Name the sheet with the table, as in {file.name}#SHEET; it has {format_names(sheets)}.")
    sheet = sheets[chosen[0]]
    check_value_count(sheet.total_height * sheet.total_width)
    rows = [list(map(convert_cell, row)) for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)]
    cells = np.array(rows or [[""]], dtype=object)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        if (cells[top : top + 1] != "").sum() > 1:  # a merged cell alone in its row is a title
            cells[top : bottom + 1, left : right + 1] = cells[top, left]
            if is_heading(cells[top, left], headings.GENE, headings.SAMPLE):  # it heads the last of the header's rows
                cells[top:bottom, left] = ""
    cells = cells[(cells != "").any(axis=1)][:, (cells != "").any(axis=0)]
    header, design_rows, header_index = _find_header(cells, cells[-9:])
    return _build_table(header, design_rows, pd.DataFrame(cells[header_index + 1 :], dtype=object), True)


def _find_header(rows: Iterable[Sequence[Any]], last_rows: Iterable[Sequence[Any]]) -> tuple[list[str], list, int]:
    """Return the header, the rows of design above it, and its index.

    The header is the first row that names every column in use. Before any row of numbers, a row that starts with
    `gene`, `sample` or the like takes precedence, and is the only header that may start with `#`.
    """
    filled = [(len(row), [index for index, cell in enumerate(row) if str(cell).strip()]) for row in last_rows]
    filled = [(length, indices) for length, indices in filled if len(indices) > 1]
    usual_length = Counter(length for length, _ in filled[:-4:-1]).most_common(1)
    used = set().union(*[indices for length, indices in filled if length == usual_length[0][0]][-2:])
    above: list[list[str]] = []
    found, has_gaps = None, False
    for index, cells in zip(range(MAX_PREAMBLE_LINES), rows, strict=False):
        row = [str(cell).strip() for cell in cells]
        header = ["", *row] if len(row) == max(used, default=0) else row  # R writes no field above its row names
        is_complete = any(row) and {index for index, name in enumerate(header) if name} >= used - {min(used, default=0)}
        if is_complete and is_heading(next(filter(None, row[:2]), ""), headings.GENE, headings.SAMPLE):
            is_above_numbers = header is not row and not re.search(r"\d", "".join(row[1:]))
            return header if is_above_numbers else row, _fill_design_rows(above, len(row)), index
        is_numeric = sum(bool(re.fullmatch(r"[-+−\d.,eE ]+", cell)) for cell in row[1:]) * 2 >= max(len(row) - 1, 1)
        if found and is_complete and is_numeric and not is_design_heading(row[0]):
            break
        if not (found or row[0].startswith("#")):
            if is_complete and (is_design_heading(row[0]) or not has_gaps):
                found = header, _fill_design_rows(above, len(header)), index
            has_gaps |= len(row) >= max(used, default=0) and any(row[2:])  # data must not pass for its header
        above.append(row)
    if not found:
        raise InputError(UNNAMED if above else "The file is empty.")
    return found


def _fill_design_rows(rows: list[list[str]], width: int) -> list[list[str]]:
    """Return the rows that label groups of columns, such as `,WT,,KO,`, with each label carried to the right."""
    padded = [["", *row] if len(row) == width - 1 and len(set(row)) < len(row) and all(row) else row for row in rows]
    padded = [row + [""] * (width - len(row)) if not row[0] else row for row in padded]
    labelled = [
        row for row in padded if len(row) == width and is_design_heading(row[0]) and sum(map(bool, row[1:])) > 1
    ]
    return [[row[0], *pd.Series(row[1:]).replace("", None).ffill().fillna("")] for row in labelled]


def _build_table(header: list[str], design_rows: list, body: pd.DataFrame, points_may_group: bool) -> pd.DataFrame:
    """Name the columns, and drop empty rows and unnamed empty columns."""
    body = body.set_axis(range(body.shape[1]), axis="columns").reindex(columns=range(len(header)), fill_value="")
    if design_rows:
        body = pd.concat([pd.DataFrame(design_rows, dtype="str"), body])
    is_filled, is_named = (body != "").to_numpy(dtype=bool), np.array(list(map(bool, header)))
    columns = is_filled.any(axis=0) | is_named
    if not is_named[columns][1:].all():
        raise InputError(UNNAMED)
    table = body.set_axis(header, axis="columns").loc[is_filled.any(axis=1), columns].reset_index(drop=True)
    table.attrs["points_may_group"] = points_may_group
    return table
