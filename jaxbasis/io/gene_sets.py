"""Lists of genes, GMT files of gene sets, and maps from ids to symbols."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxbasis.data.headings import find_key
from jaxbasis.data.log import Log
from jaxbasis.data.names import make_unique, to_names
from jaxbasis.data.timecourse import TimeCourse
from jaxbasis.errors import InputError, format_names
from jaxbasis.io.tables import read_table
from jaxbasis.io.text import FilePath, prefix_errors, read_lines

type GeneList = FilePath | Iterable[str]
type GeneSets = FilePath | Mapping[str, Iterable[str]]


def read_gene_list(source: GeneList) -> list[str]:
    """Read the names on a single line, or in the first column that is not row numbers."""
    if not isinstance(source, str | os.PathLike):
        return list(dict.fromkeys(map(str, source)))
    with prefix_errors(source):
        rows = [_split_fields(line, "[\t,;]") for line in read_lines(source) if line.strip(" \t,;")]
        if not rows:
            raise InputError("The file is empty.")
    is_numbered = all(len(row) > 1 and row[0].isdecimal() and row[1] for row in rows[1:])
    names = rows[0] if len(rows) == 1 else [row[min(is_numbered, len(row) - 1)] for row in rows]
    return list(dict.fromkeys(filter(None, names)))


def read_gene_sets(source: GeneSets) -> dict[str, list[str]]:
    """Read GMT: on each line a name, a description if the file has them, and genes, each with an optional weight."""
    if isinstance(source, Mapping):
        return {str(name): [str(gene) for gene in genes] for name, genes in source.items()}
    sets: dict[str, list[str]] = {}
    with prefix_errors(source):
        lines = read_lines(source)
        separator = "\t" if any("\t" in line for line in lines) else "[,;]"
        fields = ([re.sub(r",[-+\d.e]+$", "", field) for field in _split_fields(line, separator)] for line in lines)
        rows = [row for row in fields if any(row[1:]) and not row[0].startswith("#")]
        has_descriptions = 2 * sum(map(_has_description, rows)) > len(rows)
        for row in rows:
            genes = list(filter(None, row[1 + has_descriptions :]))
            if genes and sets.setdefault(row[0], genes) != genes:
                raise InputError(f"Two different gene sets are called {row[0]!r}; rename one.")
        if not sets:
            raise InputError("This is not GMT: each line needs a name, a description and genes, with tabs between.")
    return sets


def _has_description(row: list[str]) -> bool:
    """The second field is a gene if it is spelled like a symbol, in the letter case of another on its line."""
    is_symbol = re.fullmatch(r"[\w.@-]+", row[1]) and row[1].casefold() not in ("na", "none", "null", row[0].casefold())
    styles = {(gene.isupper(), gene.islower()) for gene in row[2:] if gene}
    return not is_symbol or (bool(styles) and (row[1].isupper(), row[1].islower()) not in styles)


def _split_fields(line: str, separator: str) -> list[str]:
    return [field.strip().strip('"') for field in re.split(separator, line)]


def find_genes(genes: pd.Index, names: Iterable[str]) -> pd.Index:
    """Return the genes with these names, whatever their letter case. An exact spelling takes precedence."""
    names, by_symbol = list(names), {gene.casefold(): gene for gene in genes}
    found = [name if name in genes else by_symbol.get(name.casefold()) for name in names]
    if not any(found):
        raise InputError(f"None of {format_names(names, 3)} is among the genes, such as {format_names(genes, 3)}.")
    return pd.Index(filter(None, found), dtype=object).unique()


def rename_genes(course: TimeCourse, source: Any, sums_duplicates: bool) -> TimeCourse:
    """Replace ids by symbols. An id matches with or without its version; one that has no symbol stays."""
    if isinstance(source, str) and (column := find_key(source, course.gene_table)):
        source = course.gene_table[column]
    table = read_table(pd.Series(source) if isinstance(source, Mapping) else source)
    # The header is searched too, since the file may have none.
    columns = [to_names([heading, *column]) for heading, column in table.items()]
    ids, *keys = (
        names.str.replace(r"(?<=\d{6})(\.\d+)?(\|.*)?$", "", regex=True) for names in (course.genes, *columns)
    )
    id_index = int(np.argmax([ids.isin(each).sum() for each in keys]))
    others = [each for index, each in enumerate(columns) if index != id_index and (each[0] or len(columns) == 2)]
    if not others or not ids.isin(keys[id_index][1:]).any():
        raise InputError(f"gene_names has none of {format_names(course.genes, 3)}; give columns of ids and symbols.")
    symbols = pd.Series(
        max(others, key=lambda each: ("symbol" in each[0].lower(), bool(re.search("(?i)gene.?name", each[0])))),
        keys[id_index],
    )
    symbols = symbols[~symbols.isin(["", "NA", "-", "---"])]
    symbols = symbols[~symbols.index.duplicated()].reindex(ids)
    genes, log = to_names(np.where(symbols.isna(), course.genes, symbols)), Log(list(course.notes))
    log.add_note(f"{symbols.notna().sum():,} of {len(ids):,} ids were replaced by the names in gene_names.")
    values, gene_table = course.values, course.gene_table
    if sums_duplicates and genes.has_duplicates:
        log.add_note("The counts of each gene's transcripts were summed.")
        values = pd.DataFrame(values).groupby(genes, sort=False).sum(min_count=1).to_numpy()
        genes, gene_table = genes.unique(), gene_table[~genes.duplicated()]
    genes = make_unique(genes, "gene", log)
    return replace(course, values=values, genes=genes, gene_table=gene_table.set_axis(genes), notes=tuple(log.notes))
