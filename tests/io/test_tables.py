import gzip

import numpy as np
import pandas as pd
import pytest

import jaxbasis as jb
from jaxbasis.io import tables, text

CLEAN = "gene,0,0.5,2\nActb,1234.5,-2,0.25\nnan,4,,6\n007,7,8,9\n"
VALUES = [[1234.5, -2, 0.25], [4, np.nan, 6], [7, 8, 9]]

FILE_VARIANTS = {
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands spaces": CLEAN.replace("1234.5", "1\u00a0234.5"),
    "minus sign": CLEAN.replace("-", "−"),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "spaces": CLEAN.replace(",", " , "),
    "R's short header": CLEAN.removeprefix("gene,").replace(",,", ",NA,"),
    "R's write.table": '"X0" "X0.5" "X2"\n"Actb" 1234.5 -2 0.25\n"nan" 4 NA 6\n"007" 7 8 9\n',
    "titles": 'Liver, day 2\n\n# made by "counter" "-a"\nExported,2024\n' + CLEAN,
    "titles with commas": "Liver, 2024, final\n" + CLEAN,
    "padded title": "Liver,,,\n,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("nan", "\n,,,\nnan") + ",,,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators after the header": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "other missing marks": CLEAN.replace(",,", ",#N/A,"),
    "row numbers": ",gene,0,0.5,2\n0,Actb,1234.5,-2,0.25\n1,nan,4,,6\n2,007,7,8,9\n",
    "transposed": "time,Actb,nan,007\n0,1234.5,4,7\n0.5,-2,,8\n2,0.25,6,9\n",
    "transposed without a heading": ",Actb,nan,007\n0h,1234.5,4,7\n30min,-2,,8\n2h,0.25,6,9\n",
    "units": CLEAN.replace("0,0.5,2", "0h,30 min,2 hours"),
    "annotation": "Geneid\tChr\tStart\tLength\t0\t0.5\t2\tabout\nActb\t1;1\t5;9\t90\t1234.5\t-2\t0.25\tactin, beta\n"
    "nan\t2\t7\t80\t4\t\t6\t\n007\tX\t8\t70\t7\t8\t9\tunknown\n",
}


def assert_is_clean(course):
    assert list(course.genes) == ["Actb", "nan", "007"]
    np.testing.assert_array_equal(course.values, VALUES)
    np.testing.assert_array_equal(course.time[:, 0], [0, 0.5, 2])


@pytest.fixture
def read_text(tmp_path):
    def read(content, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(content.encode(encoding))
        return jb.read(tmp_path / "table.csv")

    return read


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_a_file_saved_another_way_gives_the_clean_result(read_text, variant):
    assert_is_clean(read_text(FILE_VARIANTS[variant]))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_are_refused_not_garbled(read_text, encoding):
    with pytest.raises(jb.InputError, match="UTF-8"):
        read_text(CLEAN.replace("Actb", "Protéine"), encoding)


def test_gzip(tmp_path):
    (tmp_path / "table.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert_is_clean(jb.read(tmp_path / "table.csv.gz"))


def test_a_workbook_with_several_tables_needs_a_sheet_name(tmp_path):
    frame = pd.DataFrame(VALUES, ["Actb", "nan", "007"], [0, 0.5, 2])
    frame.to_excel(tmp_path / "one.xlsx", startrow=2, startcol=1)
    assert_is_clean(jb.read(tmp_path / "one.xlsx"))
    with pd.ExcelWriter(tmp_path / "two.xlsx") as book:
        (frame + 1).to_excel(book, sheet_name="old")
        frame.to_excel(book, sheet_name="new")
    with pytest.raises(jb.InputError, match=r"#SHEET.*'old', 'new'"):
        jb.read(tmp_path / "two.xlsx")
    assert_is_clean(jb.read(f"{tmp_path}/two.xlsx#new"))


def test_many_trailing_zeros_beside_plain_integers_show_that_a_mark_groups_thousands(read_text):
    rows = "".join(f"gene_{index};68;2.160\n" for index in range(10))
    np.testing.assert_array_equal(read_text("gene;0;1\n" + rows).values, [[68, 2160]] * 10)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("\n\n", "empty"),
        ("gene,0,1\n", "no rows"),
        ("gene,0,1\na,1,2\nb,high,3\n", "'high' in row 'b', column '0'"),
        ("gene,0,1\na,low,2\nb,high,3\n", "'low' in row 'a', column '0'"),
        ("gene,0\na,1\nb,2\n", "only one time point"),
        ("gene;0;1\na;1.234;2\n", "thousands or decimals"),
        ("gene\t0\t1\na\t1,234\t2\n", "thousands or decimals"),
        ("gene,s1,s2\na,1,2\n", "not times"),
        ("Actb,68,92,87\nFos,1,2,3\n", "must be a header"),
        ("0,1,2\n5,6,7\n", "column of names"),
        ("gene,0h,,2h,\na,1,2,3,4\n", "header has gaps"),
        ("gene;0;1;2\na;5.250;7.125;12\n", "thousands or decimals"),
        ('gene,0,1,notes\na,"1,250",3,"1,2"\nb,5,6,see above\nc,5,6,none seen\n', "thousands or decimals"),
        ("gene;0;1\na;1,5;2.25\n", "different decimal marks"),
        ("gene,0,1\na,1,2,5\nb,1,2\nc,1,2\n", "a row is too long"),
        ("time,101,202\n0,1,2\n1,3,4\n", "could be times"),
        ("gene,0,0.1,1,1.1\na,1,2,3,4\n", "renamed replicate"),
        ("gene,0,1\n" + "a,1,2\n" * 200 + "b,1,2,3\n", "Row 'b' has 4 fields"),
        ('gene,0,1\na,1,2\n"b,1",2\n', "2 of 3 fields"),
        ("\x89PNG\0\0\0", "not text"),
    ],
    ids=lambda value: repr(value[:25]),
)
def test_bad_files_get_one_line_that_names_the_file_and_the_cause(read_text, content, cause):
    with pytest.raises(jb.InputError, match=rf"^\S*table.csv: .*{cause}.*\Z"):
        read_text(content)


@pytest.mark.parametrize("name", ["cut.csv.gz", "cut.xlsx", "cut.h5ad"])
def test_damaged_files_are_named(tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(CLEAN.encode())[:-9])
    with pytest.raises(jb.InputError, match=name):
        jb.read(tmp_path / name)


def test_size_limits_hold_after_decompression(tmp_path, monkeypatch):
    (tmp_path / "big.csv.gz").write_bytes(gzip.compress(b"gene,0,1\n" + b"a,1,2\n" * 1000))
    monkeypatch.setattr(tables, "MAX_VALUES", 1000)
    with pytest.raises(jb.InputError, match="more than 1,000 values"):
        jb.read(tmp_path / "big.csv.gz")
    monkeypatch.setattr(text, "MAX_BYTES", 1000)
    with pytest.raises(jb.InputError, match="GB of text"):
        jb.read(tmp_path / "big.csv.gz")


def test_a_row_that_lost_a_field_is_refused(tmp_path):
    (tmp_path / "cut.csv").write_text("gene,0,1,2\nFos,1,2,\nJun,4,5,6\nMyc,7,8")
    with pytest.raises(jb.InputError, match="Row 'Myc' has 3 of 4 fields"):
        jb.read(tmp_path / "cut.csv")
