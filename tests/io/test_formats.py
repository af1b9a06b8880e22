"""Files as other programs write them, and tables whose layout holds part of the design."""

import gzip

import anndata
import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import mmwrite

import jaxbasis as jb

COUNTS = pd.DataFrame(np.arange(12).reshape(3, 4), ["Fos", "Jun", "Myc"], ["S0", "S1", "S2", "S3"])
SHEET = pd.DataFrame({"sample": COUNTS.columns, "time": [0, 0, 2, 2]})
ROWS = "".join(
    f"{gene}\t" + "\t".join(map(str, row)) + "\n" for gene, row in zip(COUNTS.index, COUNTS.to_numpy(), strict=True)
)
BARCODES = [base * 16 + "-1" for base in "ACGT"]


def assert_has_counts(course):
    assert list(course.genes) == list(COUNTS.index)
    np.testing.assert_array_equal(sparse.csr_array(course.values).toarray(), COUNTS)
    assert course.time[:, 0].tolist() == [0, 0, 2, 2]


def insert_column(text, value):
    return "".join(line.replace("\t", f"\t{value}\t", 1) for line in text.splitlines(keepends=True))


STAR_HEADER = "\t".join(f"star/{name}_Aligned.sortedByCoord.out.bam" for name in COUNTS)
SERIES_MATRIX = (
    '!Series_title\t"A study, in time"\n\n!Sample_title\t"a"\t"b"\t"c"\t"d"\n'
    '!Sample_characteristics_ch1\t"time: 0 h"\t"time: 0 h"\t"time: 2 h"\t"time: 2 h"\n'
    f'!series_matrix_table_begin\n"ID_REF"\t"S0"\t"S1"\t"S2"\t"S3"\n{ROWS}!series_matrix_table_end\n'
)
TEXT_FILES = {
    "featureCounts": (
        f'# Program:featureCounts; Command:"a" "b"\nGeneid\tLength\t{STAR_HEADER}\n{insert_column(ROWS, 90)}',
        SHEET,
    ),
    "series matrix": (SERIES_MATRIX, None),
    "series matrix and sample table": (SERIES_MATRIX, SHEET),
    "GCT 1.2": (f"#1.2\n3\t4\nName\tDescription\tS0\tS1\tS2\tS3\n{insert_column(ROWS, 'na')}", SHEET),
    "GCT 1.3": (f"#1.3\n3\t4\t1\t1\nid\tentry\tS0\tS1\tS2\tS3\nhour\tna\t0\t0\t2\t2\n{insert_column(ROWS, 7)}", None),
    "comments": ("# a comment, with, commas\n" * 150 + f"gene\t0\t0\t2\t2\n{ROWS}", None),
    "unmarked comments": ("a comment, with, commas\n" * 150 + f"gene\t0\t0\t2\t2\n{ROWS}", None),
    "commented header": (f"# made today\n#gene\t0\t0\t2\t2\n{ROWS}", None),
    "replicate row": (f"gene\t0\t0\t2\t2\nreplicate\t1\t2\t1\t2\n{ROWS}", None),
    "ids under the times": (f"\t0h\t\t2h\t\ngene\tP1\tP2\tP1\tP2\n{ROWS}", None),
    "a column of units": (
        f"gene\tS0\tS1\tS2\tS3\n{ROWS}",
        SHEET.assign(time=[0, 0, 120, 2], unit=["h", "h", "min", "h"]),
    ),
    "time row": (f"sample\tS0\tS1\tS2\tS3\ntime\t0\t0\t2\t2\n{ROWS}", None),
    "times above the names": (f"\t0h\t\t2h\t\ngene\tS0\tS1\tS2\tS3\n{ROWS}", None),
}


@pytest.mark.parametrize("name", TEXT_FILES)
def test_text_formats(name, tmp_path):
    text, sheet = TEXT_FILES[name]
    (tmp_path / "table.txt.gz").write_bytes(gzip.compress(text.encode()))
    assert_has_counts(jb.read(tmp_path / "table.txt.gz", samples=sheet))


@pytest.mark.parametrize("name", ["series matrix", "GCT 1.3"])
def test_a_truncated_file_that_declares_its_end_is_refused(name, tmp_path):
    (tmp_path / "table.txt").write_text(TEXT_FILES[name][0].partition("Myc")[0])
    with pytest.raises(jb.InputError, match=r"again|cut"):
        jb.read(tmp_path / "table.txt")


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize(
    "descriptions",
    [['"5 end', "plain", 'B" subunit'], ['"5 end', "plain", 'subunit B"'], ['"two\nlines"', "plain", '"a, ""b"""']],
)
def test_quotes_in_descriptions_swallow_no_row(separator, descriptions, tmp_path):
    for position in (1, 5):
        rows = [line.split("\t") for line in ["gene\t0\t0\t2\t2", *ROWS.splitlines()]]
        for row, description in zip(rows, ["about", *descriptions], strict=True):
            row.insert(position, description)
        (tmp_path / "table.txt").write_text("\n".join(map(separator.join, rows)))
        assert_has_counts(jb.read(tmp_path / "table.txt"))


@pytest.mark.parametrize(
    "header",
    [
        "\tWT\t\tKO\t\ngene\t0\t2\t0\t2",
        "\tWT\t\tKO\ngene\t0\t2\t0\t2",
        "WT\tWT\tKO\tKO\ngene\t0\t2\t0\t2",
        "gene\t0\t2\t0\t2\ngenotype\tWT\tWT\tKO\tKO",
        "condition\tWT\tWT\tKO\tKO\ntime\t0\t2\t0\t2",
        "\tWT\tWT\tKO\tKO\n\t0\t2\t0\t2",
    ],
)
def test_a_header_row_of_groups_gives_the_conditions(header, tmp_path):
    (tmp_path / "table.tsv").write_text(f"{header}\n{ROWS}")
    course = jb.read(tmp_path / "table.tsv")
    assert (list(course.conditions), course.membership[:, 1].tolist()) == (["WT", "KO"], [0, 0, 1, 1])
    np.testing.assert_array_equal(course.values, COUNTS)


def test_a_second_factor_of_a_long_table_is_never_pooled():
    levels = {"gene": ["Fos", "Jun"], "time": [0, 2], "genotype": ["WT", "KO"], "sex": ["F", "M"]}
    table = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False).assign(value=range(16))
    for course in (jb.read(table), jb.read(table, condition=["genotype", "sex"])):
        assert list(course.conditions) == ["WT:F", "WT:M", "KO:F", "KO:M"]
        assert course.values.tolist() == [list(range(8)), list(range(8, 16))]
    with pytest.raises(jb.InputError, match="differ in 'sex'"):
        jb.read(table, condition="genotype")


def test_merged_cells_and_errors_of_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [["A title"], ["gene", "0h", None, "2h", None], *COUNTS.reset_index().to_numpy().tolist()]:
        book.active.append(row)
    for cells in ("A1:E1", "B2:C2", "D2:E2"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "book.xlsx")
    assert_has_counts(jb.read(tmp_path / "book.xlsx"))
    book.active["C4"] = "#DIV/0!"
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(jb.InputError, match="'#DIV/0!' in row 'Jun'"):
        jb.read(tmp_path / "book.xlsx")


def test_salmon_transcripts_are_summed_by_gene(tmp_path):
    ids = [f"ENST0000000{index}" for index in range(6)]
    for name, counts in COUNTS.items():
        (tmp_path / name).mkdir()
        table = pd.DataFrame(
            {"Name": [f"{each}.2" for each in ids], "Length": 900, "TPM": 1.0, "NumReads": np.tile(counts / 2, 2)}
        )
        table.to_csv(tmp_path / name / "quant.sf", sep="\t", index=False)
    pd.Series(np.tile(COUNTS.index, 2), ids).to_csv(tmp_path / "names.csv", header=False)
    for files in (sorted(tmp_path.glob("*/quant.sf")), sorted(tmp_path.glob("S*"))):
        course = jb.read(files, samples=SHEET, gene_names=tmp_path / "names.csv")
        assert_has_counts(course)
        assert course.excluded.empty


@pytest.mark.parametrize(
    "names",
    [{"g1": "Fos", "g2": "Jun"}, pd.DataFrame({"type": "x", "symbol": ["Jun", "Fos"], "id": ["g2", "g1"]}), "symbol"],
)
def test_gene_names_replace_ids(names):
    table = COUNTS.set_axis(["g1", "g2", "Myc"]).assign(symbol=["Fos", "Jun", None])
    assert_has_counts(jb.read(table, samples=SHEET, gene_names=names))


@pytest.mark.parametrize("name", ["matrix.h5", "GSM1_matrix.mtx", "."])
def test_cell_ranger_output_with_a_sample_table(name, tmp_path):
    matrix = sparse.csc_array(np.pad(COUNTS, ((0, 1), (0, 1)), constant_values=9))
    barcodes = [*BARCODES, "empty"]
    features = {
        "id": list("abcd"),
        "name": [*COUNTS.index, "CD3"],
        "feature_type": ["Gene Expression"] * 3 + ["Antibody Capture"],
    }
    with h5py.File(tmp_path / "matrix.h5", "w") as file:
        for key in ("data", "indices", "indptr", "shape"):
            file[f"matrix/{key}"] = getattr(matrix, key)
        for key, labels in {
            "barcodes": barcodes,
            **{f"features/{key}": each for key, each in features.items()},
        }.items():
            file[f"matrix/{key}"] = np.array(labels, dtype="S")
    mmwrite(tmp_path / "GSM1_matrix.mtx", matrix)
    pd.DataFrame(features).to_csv(tmp_path / "GSM1_features.tsv.gz", sep="\t", header=False, index=False)
    (tmp_path / "GSM1_barcodes.tsv").write_text("\n".join(barcodes))
    course = jb.read(tmp_path / name, samples=SHEET.assign(sample=BARCODES)[::-1], time="time")
    assert_has_counts(course)
    assert set(course.excluded["name"]) == {"CD3", "empty"}


def test_zarr_backed_and_lazy_anndata(tmp_path):
    cells = anndata.AnnData(sparse.csr_matrix(COUNTS.T), SHEET.set_index("sample"), COUNTS[[]])
    cells.write_zarr(tmp_path / "cells.zarr")
    cells.write_h5ad(tmp_path / "cells.h5ad")
    lazy, backed = (
        anndata.experimental.read_lazy(tmp_path / "cells.zarr"),
        anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r"),
    )
    for source in (tmp_path / "cells.zarr", lazy, backed):
        assert_has_counts(jb.read(source, time="time"))


def test_lineage_weights_in_a_sample_table():
    course = jb.read(COUNTS, samples=SHEET.assign(a=["1", "0,5", "1", "0"], b=["0", "0,5", "0", "1"]), lineages="a,b")
    assert course.membership.T.tolist() == [[1, 0.5, 1, 0], [0, 0.5, 0, 1]]


def test_a_gene_that_repeats_in_joined_tables_is_refused():
    table = COUNTS.set_axis(["Fos", "Fos", "Myc"]).set_axis([0, 0, 2, 2], axis="columns")
    with pytest.raises(jb.InputError, match=r"repeat.*'Fos'"):
        jb.read(table, table[::-1])


@pytest.mark.parametrize(
    "texts",
    [
        ["gene,condition,0h,2h\nFos,WT,1,2\nJun,WT,5,6\nFos,KO,3,4\nJun,KO,7,8"],
        ["gene,WT_0h,WT_2h\nFos,1,2\nJun,5,6", "gene,KO_0h,KO_2h\nFos,3,4\nJun,7,8"],
        [
            "EntrezID,time,dose,value\n"
            + "".join(f"{14 + at // 4},{at % 2 * 2},{at // 2 % 2},{at + 1}\n" for at in range(8))
        ],
    ],
)
def test_conditions_in_other_layouts_are_not_pooled(texts, tmp_path):
    for index, text in enumerate(texts):
        (tmp_path / f"{index}.csv").write_text(text)
    course = jb.read(sorted(tmp_path.iterdir()))
    assert (course.values @ course.membership).tolist() == [[3, 7], [11, 15]]


def test_a_workbook_with_a_merged_corner_keeps_its_conditions(tmp_path):
    book = openpyxl.Workbook()
    for row in [["gene", "WT", None, "KO", None], [None, 0, 2, 0, 2], *COUNTS.reset_index().to_numpy().tolist()]:
        book.active.append(row)
    for cells in ("A1:A2", "B1:C1", "D1:E1"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "book.xlsx")
    assert list(jb.read(tmp_path / "book.xlsx").conditions) == ["WT", "KO"]


def test_units_in_the_headings_of_joined_tables_are_converted():
    hours, minutes = (
        pd.DataFrame({"gene": "Fos", name: [0, end], "value": [1.0, 2]}).loc[[0, 1]]
        for name, end in (("time_h", 2), ("time_min", 120))
    )
    assert jb.read(hours, minutes).time[:, 0].tolist() == [0, 2, 0, 2]
