"""Random tables, written in each supported form, are read back exactly. Mutated, they are never misread."""

import contextlib
import csv
import io

import numpy as np
import pytest

import jaxbasis as jb

LABELS = ["{}", "{}h", "{} hr", "day {}", "Day-{}", "Week.{}", "T{}", "X{}", "ZT{}", "{}h_rep1", "Root_{}_Rep1", "E{}"]
# The separator, and what replaces the thousands mark and the decimal mark.
DIALECTS = [
    (",", "", "."),
    ("\t", "", "."),
    (";", "", ","),
    ("\t", "", ","),
    (";", ".", ","),
    (",", ",", "."),
    (",", "", ","),
    (";", " ", ","),
]


def draw_table(rng):
    """Return the rows of a table in a random layout and dialect, its separator, and its observations."""
    times = np.sort(rng.choice(100, rng.integers(3, 8), replace=False))
    genes = [f"{rng.choice(['Fos', 'Hba-x', 'é', 'a b'])}{index}" for index in range(rng.integers(3, 9))]
    values = (rng.lognormal(3, 3, (len(genes), len(times))) * rng.choice([-1, 1])).round(2)
    separator, thousands, decimal = DIALECTS[rng.integers(len(DIALECTS))]
    marks = str.maketrans({",": thousands, ".": decimal})
    cells = np.array([[f"{value:,.2f}".translate(marks) for value in row] for row in values], dtype=object)
    values[1, 1], cells[1, 1] = np.nan, rng.choice(["", "NA", "#N/A", "null"])
    layout = rng.choice(["wide", "transposed", "long"])
    labels = list(map(rng.choice(LABELS if layout == "wide" else LABELS[:-2]).format, times))
    if layout == "wide":
        rows = [["gene", *labels], *([gene, *row] for gene, row in zip(genes, cells, strict=True))]
    elif layout == "transposed":
        rows = [["time", *genes], *([label, *row] for label, row in zip(labels, cells.T, strict=True))]
    else:
        rows = [
            ["gene", "time", "value"],
            *([genes[row], labels[column], cell] for (row, column), cell in np.ndenumerate(cells)),
        ]
    observed = {(genes[row], times[column]): value for (row, column), value in np.ndenumerate(values) if value == value}
    return rows, separator, observed


def read_observations(rows, separator, rng, path):
    text = io.StringIO()
    text.write(rng.choice(["", "\ufeff", "A title\n\n", "# one, two; three\n" * 3]))
    quoting = [csv.QUOTE_MINIMAL, csv.QUOTE_ALL][rng.integers(2)]
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=rng.choice(["\n", "\r\n", "\n\n"])).writerows(
        rows
    )
    path.write_bytes(text.getvalue().encode())
    course = jb.read(path)
    return {
        (course.genes[row], course.time[column, 0]): value
        for (row, column), value in np.ndenumerate(course.values)
        if value == value
    }


@pytest.mark.parametrize("seed", range(4))
def test_random_tables_are_read_back(seed, tmp_path):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        rows, separator, expected = draw_table(rng)
        assert read_observations(rows, separator, rng, tmp_path / "table.txt") == expected, rows


MUTATIONS = [
    lambda row: row[:-1],
    lambda row: [*row, "7"],
    lambda row: [*row, ""],
    lambda row: [*row[:-1], "high"],
    lambda row: [*row[:-1], row[-1] + "*"],
    lambda row: [*row[:-1], "1.2,3.4"],
    lambda row: [*row[:-1], "#DIV/0!"],
    lambda row: [f" {cell} " for cell in row],
    lambda row: [*row[:-1], row[-1].replace("-", "−")],
]


@pytest.mark.parametrize("seed", range(4))
def test_mutated_tables_give_the_right_values_or_an_input_error(seed, tmp_path):
    rng = np.random.default_rng(seed)
    for mutate in MUTATIONS * 4:
        rows, separator, expected = draw_table(rng)
        index = rng.integers(1, len(rows))
        rows[index] = mutate(rows[index])
        with contextlib.suppress(jb.InputError):
            assert read_observations(rows, separator, rng, tmp_path / "table.txt") == expected, rows


@pytest.mark.parametrize("seed", range(4))
def test_corrupted_bytes_raise_only_input_errors(seed, tmp_path):
    rng, refusal_count = np.random.default_rng(seed), 0
    for _ in range(40):
        rows, separator, _ = draw_table(rng)
        text = list("\n".join(map(separator.join, rows)))
        for index in rng.integers(len(text), size=rng.integers(1, 4)):
            text[index] = rng.choice(["", '"', "\n", separator, "-", ".", "#", "e", "0"])
        (tmp_path / "table.txt").write_text("".join(text)[: rng.choice([len(text), rng.integers(len(text))])])
        try:
            jb.read(tmp_path / "table.txt")
        except jb.InputError:
            refusal_count += 1
    assert refusal_count > 10
