"""Files that other programs write: GEO series matrices, GCT, Salmon and kallisto, and Cell Ranger."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.io import mmread

from jaxbasis.data.log import Log
from jaxbasis.data.names import to_names
from jaxbasis.errors import InputError
from jaxbasis.io.annotated import Annotated
from jaxbasis.io.numbers import parse_numbers
from jaxbasis.io.tables import parse_table
from jaxbasis.io.text import read_lines, require_file

QUANTIFICATION = re.compile(r".*\.sf(\.gz)?|abundance\.tsv(\.gz)?", re.IGNORECASE)
CELL_RANGER = re.compile(r".*\.(h5|mtx|mtx\.gz)", re.IGNORECASE)


def find_data_file(path: Path) -> Path:
    """Return the data file in a directory of Salmon, kallisto or Cell Ranger, and any other path as it is."""
    patterns = ("quant.sf*", "abundance.tsv*", "*matrix.mtx*") if path.is_dir() else ()
    files = [file for pattern in patterns for file in path.glob(pattern)]
    return files[0] if len(files) == 1 else path


def parse_text_format(lines: list[str]) -> pd.DataFrame:
    """Parse a GEO series matrix, a GCT file or a plain table. The samples' annotation becomes header rows."""
    if lines[0].startswith(("!Series_", "!Sample_")):
        return _parse_series_matrix(lines)
    if not (re.fullmatch(r"#1\.[23]\s*", lines[0]) and (sizes := re.findall(r"\d+", "".join(lines[1:2])))):
        return parse_table(lines)
    gene_count, _, _, design_count = [*map(int, sizes), 0, 0, 0][:4]
    table = parse_table(lines[2:])
    if len(table) != gene_count + design_count:
        raise InputError(f"The GCT file declares {gene_count} genes but has {len(table) - design_count}; is it cut?")
    table.attrs["design_row_count"] = design_count
    table.attrs["annotation_column_count"] = int(sizes[2]) if len(sizes) > 2 else 1
    return table


def _parse_series_matrix(lines: list[str]) -> pd.DataFrame:
    if not any(line.startswith("!series_matrix_table_end") for line in lines[-9:]):
        raise InputError("The series matrix has no line '!series_matrix_table_end'; download it again.")
    table = parse_table([line for line in lines if not line.startswith("!")])
    if table.empty:
        raise InputError("The series matrix holds no values, as is usual for RNA-seq; use the supplementary counts.")
    design: dict[str, list[str]] = {}
    for line in lines:
        if line.startswith(("!Sample_title", "!Sample_characteristics")):
            for index, field in enumerate(line.split("\t")[1 : table.shape[1]]):
                key, _, value = f"{'title:' * line.startswith('!Sample_title')}{field.strip('"')}".partition(":")
                design.setdefault(key.strip(), [""] * (table.shape[1] - 1))[index] = value.strip()
    rows = [[key, *values] for key, values in design.items() if key]
    table = pd.concat([pd.DataFrame(rows, columns=table.columns, dtype="str"), table], ignore_index=True)
    table.attrs["design_row_count"] = len(rows)
    return table


def read_quantification(path: Path) -> Annotated:
    """Read one sample's estimated counts. It is named after its directory, unless the file has a name of its own."""
    table = parse_table(read_lines(path))
    if not (counts := [name for name in table.columns if name in ("NumReads", "est_counts")]):
        raise InputError("The file has no column NumReads or est_counts; give Salmon's or kallisto's own output.")
    name = (
        re.sub(r"[._]?(quant(\.genes)?\.sf|abundance\.tsv|\.sf)(\.gz)?$", "", path.name) or path.absolute().parent.name
    )
    var = pd.DataFrame(index=to_names(table.iloc[:, 0]))
    sample = to_names([re.sub(r"[._](quant|salmon|kallisto)$", "", name)])
    return Annotated(pd.DataFrame(index=sample), var, {"X": parse_numbers(table[counts].set_axis(var.index)).T})


def read_cell_ranger(path: Path, log: Log) -> Annotated:
    try:
        counts, barcodes, features = (_read_hdf5 if path.suffix.lower() == ".h5" else _read_matrix_market)(path)
    except InputError:
        raise
    except (OSError, EOFError, KeyError, ValueError) as error:
        raise InputError(f"The file is not a 10x matrix, or is damaged ({error}); copy it again.") from error
    if counts.shape != (len(features), len(barcodes)):
        raise InputError(f"The matrix is {counts.shape}, with {len(features)} features and {len(barcodes)} barcodes.")
    var = pd.DataFrame({"gene_ids": [row[0] for row in features]}, to_names(row[:2][-1] for row in features))
    is_other = [len(row) > 2 and row[2] != "Gene Expression" for row in features]
    kept = log.filter_names(var.index, {"a feature other than gene expression": is_other})
    data = Annotated(pd.DataFrame(index=to_names(barcodes)), var[kept], {"X": sparse.csr_array(counts.T)[:, kept]})
    return replace(data, is_table=False, has_empty_droplets=True)


def _read_hdf5(path: Path) -> tuple[sparse.sparray, list[str], list]:
    import h5py

    with h5py.File(require_file(path), "r") as file:
        group = file["matrix" if "matrix" in file else next(iter(file), "matrix")]  # version 2 names it by genome
        counts = sparse.csc_array(tuple(group[key][:] for key in ("data", "indices", "indptr")), tuple(group["shape"]))
        counts.check_format()
        keys = (
            ("features/id", "features/name", "features/feature_type")
            if "features" in group
            else ("genes", "gene_names")
        )
        return (
            counts,
            list(group["barcodes"].asstr()[:]),
            np.transpose([group[key].asstr()[:] for key in keys]).tolist(),
        )


def _read_matrix_market(path: Path) -> tuple[sparse.sparray, list[str], list]:
    def read_sibling(*kinds: str) -> list[list[str]]:
        prefix = re.sub(r"(matrix)?\.mtx(\.gz)?$", "", path.name, flags=re.IGNORECASE)
        for file in (path.with_name(f"{prefix}{kind}.tsv{suffix}") for kind in kinds for suffix in ("", ".gz")):
            if file.exists():
                return [line.split("\t") for line in read_lines(file) if line]
        raise InputError(
            f"There is no {prefix}{kinds[0]}.tsv beside the matrix; keep Cell Ranger's three files together."
        )

    counts = mmread(require_file(path), spmatrix=False)
    return counts, [row[0] for row in read_sibling("barcodes")], read_sibling("features", "genes")
