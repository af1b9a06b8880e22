"""The layouts of a table: genes by samples, a row for each sample, or long."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxbasis.data import headings
from jaxbasis.data.gaps import find_empty_rows
from jaxbasis.data.headings import find_headings, find_key, is_heading, is_time_heading
from jaxbasis.data.log import Log
from jaxbasis.data.names import make_unique, measure_overlap, to_names
from jaxbasis.errors import InputError, format_names
from jaxbasis.io.annotated import Annotated, index_by_names
from jaxbasis.io.numbers import is_text, normalize_text, parse_numbers
from jaxbasis.io.tables import check_value_count, is_design_heading
from jaxbasis.io.times import parse_times, split_sample_name

MAX_LONG_COLUMNS = 50
HEADER_TIME = "time in the header"  # the column of obs for times that were parsed from the samples' names
HEADER_GROUP = "group in the header"
SUMMARY_ROW = re.compile(
    r"__(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
    r"|N_(unmapped|multimapping|noFeature|ambiguous)|(?i:(grand )?totals?( reads| counts)?:?|sum|lib(rary)?[ ._]?size)"
)


def convert_table(
    table: pd.DataFrame, samples: pd.DataFrame | None, keys: Sequence[str], order: Sequence[str], log: Log
) -> Annotated:
    """Convert a table of any layout.

    Args:
        samples: A table with a column that names the samples, if there is one.
        keys: The columns that the caller named, with the time's first; that one is empty if it was not named.
        order: Stages that count as times.
    """
    if table.empty:
        raise InputError("The table has no rows of data.")
    named = [column for key in keys if key and (column := find_key(key, table.columns))]
    time = find_key(keys[0], table.columns) if keys[0] else next(filter(is_time_heading, table.columns), None)
    gene = _find_long_gene_column(table, [time or "", *named])
    factors = [name for name in table.columns if name in named or is_heading(name, headings.FACTOR, *headings.NUISANCE)]
    timed = [name for name in table.columns[:MAX_LONG_COLUMNS] if split_sample_name(name, order)]
    if gene and factors and len(timed) > 1 and not time and samples is None:  # a row for each gene and condition
        time, table = "time", table.melt([gene, *factors], timed, "time")
    if gene and samples is not None and (sample := find_headings(table.columns, headings.SAMPLE, headings.LIBRARY)):
        data = _pivot_long_table(table, gene, sample[:1], order, log)
    elif samples is not None:
        data = convert_matrix(table, samples, named, log)
    elif table.attrs.get("design_row_count"):
        data = replace(_transpose(_split_matrix(table, lambda _: False, log)), factors=())
    elif gene and time:
        data = _pivot_long_table(
            table, gene, [time, *named, *find_headings(table, "condition", *headings.NUISANCE)], order, log
        )
    elif time and np.mean([bool(split_sample_name(name, order)) for name in table.columns[:200]]) <= 0.5:
        data = convert_matrix(table, None, [time, *named], log)
    else:
        data = _convert_timed_matrix(table, order, log)
    return filter_genes(data, log)


def convert_matrix(table: pd.DataFrame, samples: pd.DataFrame | None, keys: Sequence[str], log: Log) -> Annotated:
    """Convert a matrix with a row for each sample, or a column for each if its header has more of `samples`."""
    if samples is not None and not keys:
        rows = to_names(table.iloc[:, _find_name_column(table)])
        names = index_by_names(samples, to_names(table.columns), rows).index
        overlaps = [measure_overlap(side, names) for side in (to_names(table.columns), rows)]
        if samples.shape[1] > 1 and not any(overlaps):  # a mere list of names gets its own message when it is joined
            raise InputError(
                f"The columns {format_names(table.columns[1:], 3)} and the rows {format_names(rows, 3)} are not "
                "in the sample "
                "table; name the samples alike in both."
            )
        if overlaps[0] > overlaps[1]:
            return _transpose(_split_matrix(table, set(names).__contains__, log))
    is_design = [name in keys or (bool(name) and is_design_heading(name) and name.islower()) for name in table.columns]
    is_design[_find_name_column(table)] &= table.columns[_find_name_column(table)] in keys
    design = table.loc[:, is_design]
    if is_design[0] and not is_text(table.iloc[:, -1]) and not find_headings(table.columns, headings.SAMPLE):
        table, is_design = pd.concat([table.iloc[:, 0].rename("sample"), table], axis="columns"), [False, *is_design]
    data = _split_matrix(table.loc[:, ~np.array(is_design)], lambda _: False, log, has_design_rows=False)
    obs = pd.concat([data.obs, design.set_axis(data.obs.index)], axis="columns")
    obs.attrs = design.attrs
    return replace(data, obs=obs, factors=tuple(obs.columns))


def filter_genes(data: Annotated, log: Log) -> Annotated:
    """Exclude the columns that are not genes."""
    values, names = data.main["X"], data.var.index.to_numpy(copy=True)
    exclusion_masks = {
        "a summary row, not a gene": np.array(list(map(SUMMARY_ROW.fullmatch, names)), dtype=bool),
        "no values": find_empty_rows(values.T),
        "no name": names == "",
    }
    names[exclusion_masks["no name"]] = [f"gene number {row + 1}" for row in np.flatnonzero(exclusion_masks["no name"])]
    kept = log.filter_names(pd.Index(names, dtype=object), exclusion_masks)
    return data if kept.all() else replace(data, var=data.var[kept], main={"X": values[:, kept]})


def _transpose(data: Annotated) -> Annotated:
    return Annotated(data.var, data.obs, {"X": data.main["X"].T}, factors=tuple(data.var.columns))


def _find_name_column(table: pd.DataFrame) -> int:
    """Return the first column, unless it holds numbers and a later one is clearly the names."""
    is_grouping = table.iloc[:, 0].nunique() <= len(table) / 2 and find_headings(table.columns[1:], headings.GENE)
    if is_text(table.iloc[:, 0]) and not (is_heading(table.columns[0], headings.COORDINATE) or is_grouping):
        return 0
    named = (index for index, name in enumerate(table.columns) if is_heading(name, headings.GENE, headings.SAMPLE))
    return next(named, int(not table.columns[0] and table.shape[1] > 1 and is_text(table.iloc[:, 1])))


def _split_matrix(
    table: pd.DataFrame, is_data: Callable[[str], bool], log: Log, has_design_rows: bool = True
) -> Annotated:
    """Split a table into its numbers, the annotation of its rows (`obs`) and its further header rows (`var`)."""
    name_index = _find_name_column(table)
    corner, names = table.columns[name_index], to_names(table.iloc[:, name_index])
    if corner and is_data(corner) and not is_text(table.iloc[:, name_index]):
        raise InputError(f"The first column, {corner!r}, holds data; put a column of names before it.")
    if any(
        not names.equals(to_names(column)) for name, column in table.items() if name == corner != "" and is_text(column)
    ):
        raise InputError(
            f"Several columns called {corner!r} list different names; give each block as an input of its own."
        )
    table = table.iloc[:, np.arange(table.shape[1]) != name_index].set_axis(names.rename(corner))
    declared_count = table.attrs.get("design_row_count")  # a GCT file or series matrix declares them
    header_count = declared_count or 0
    for name in names[: min(len(names) - 1, 100)] if has_design_rows and declared_count is None else ():
        row = table.iloc[header_count]
        if not (
            is_design_heading(name)
            or name == corner
            or (is_text(row) and row.astype("str").str.contains("[A-Za-z]").all())
        ):
            break
        header_count += 1
    header, body = table.iloc[:header_count], table.iloc[header_count:]
    is_annotation = np.array(
        [
            not name or (not is_data(name) and (is_heading(name, headings.COORDINATE) or is_text(column)))
            for name, column in body.items()
        ],
        dtype=bool,
    )
    is_annotation[: table.attrs.get("annotation_column_count", 0)] = True
    if is_annotation.all():
        raise InputError("The table has no columns of numbers; separate its fields by commas, semicolons or tabs.")
    annotation = body.loc[:, is_annotation & (body.columns != "")]
    if len(annotation.columns):
        log.add_note(f"These columns were taken as annotation, not data: {format_names(annotation, limit=10)}.")
    var = header.loc[:, ~is_annotation].T.set_axis(to_names(body.columns[~is_annotation]))
    var.columns = make_unique(to_names(name or "header row" for name in header.index))
    if header_count:
        log.add_note(f"These rows were taken as design, not genes: {format_names(var, limit=10)}.")
    values = parse_numbers(body.loc[:, ~is_annotation], table.attrs.get("points_may_group", False))
    return Annotated(annotation, var, {"X": values})


def _convert_timed_matrix(table: pd.DataFrame, order: Sequence[str], log: Log) -> Annotated:
    """Convert a matrix whose header, or else whose first column, holds the times."""

    def are_times(labels: pd.Index) -> bool:
        return all(split_sample_name(label, order) for label in to_names(labels))

    data = _transpose(_split_matrix(table, lambda name: are_times(pd.Index([name])), log))
    corner, obs = str(data.var.index.name), data.obs
    rows = {corner: obs.index} | {name: to_names(obs[name]) for name in obs if not is_heading(name, *headings.NUISANCE)}
    # Of several header rows that could be times, one with units takes precedence, and then one that is headed so.
    time_row = max(
        rows,
        key=lambda name: (are_times(rows[name]), rows[name].str.contains(r"\d ?[A-Za-z]").any(), is_time_heading(name)),
    )
    labels = rows[time_row if are_times(rows[time_row]) else corner]
    if labels is not obs.index:
        obs, corner = (
            obs.drop(columns=time_row).assign(
                **{corner if is_heading(corner, headings.FACTOR) else "first header row": obs.index}
            ),
            "",
        )
    if not are_times(labels):
        non_times = [label for label in labels if not are_times(pd.Index([label]))]
        if not (are_times(data.var.index) and _is_monotonic(data.var.index) and len(non_times) > len(labels) / 2):
            raise InputError(
                f"Columns {format_names(non_times, 3)} are not times; give their times in a sample table (--samples), "
                "or list the stages (--time-order)."
            )
        data = _transpose(data)
        obs, labels, corner = data.obs, data.obs.index, ""
    elif is_time_heading(corner) and are_times(data.var.index):
        raise InputError("Both the rows and the columns could be times; put the genes in rows, headed 'gene'.")
    if (
        corner
        and not is_heading(corner, headings.GENE)
        and (are_times(pd.Index([corner])) or not _is_monotonic(labels))
    ):
        raise InputError("The first row must be a header: 'gene' above the genes' names, and then the times.")
    times, groups = zip(*(split_sample_name(label, order) or ("", "") for label in labels), strict=True)
    letters = labels.str.extract(r"[_-]([A-Za-z])$", expand=False).fillna("")
    if not "ABCDEFGHIJKL".startswith("".join(sorted(set(letters.str.upper())))):  # A, B and so on are replicates
        groups = tuple(f"{group}_{letter}".strip("_") for group, letter in zip(groups, letters, strict=True))
    obs = obs.assign(**{HEADER_GROUP: [group or "unlabelled" for group in groups]} if any(groups) else {})
    return replace(data, obs=obs.assign(**{HEADER_TIME: times}), factors=tuple(obs))


def _is_monotonic(labels: pd.Index) -> bool:
    """Bare numbers in no order are more likely measurements or gene ids than times."""
    numbers = pd.Index(pd.to_numeric(labels, errors="coerce")).unique()
    is_sorted = numbers.is_monotonic_increasing or numbers.is_monotonic_decreasing or labels.is_monotonic_increasing
    return bool(numbers.hasnans or is_sorted)


def _find_long_gene_column(table: pd.DataFrame, keys: Sequence[str]) -> str | None:
    """Return the column that repeats the genes' names, as only a long table has: by heading, or the most varied."""
    if table.shape[1] > MAX_LONG_COLUMNS or table.columns.has_duplicates:
        return None
    others = [name for name in table.columns if name not in keys and not is_design_heading(name)]
    words = sorted((name for name in others if is_text(table[name])), key=lambda name: -table[name].nunique())
    has_one_value = len(others) == len(words) + 1 or find_headings(others, headings.VALUE)
    candidates = find_headings(others, headings.GENE) or (words if has_one_value else [])
    return next((name for name in candidates if table[name].duplicated().any()), None)


def _pivot_long_table(table: pd.DataFrame, gene: str, keys: list[str], order: Sequence[str], log: Log) -> Annotated:
    """Without a column of samples or replicates, a gene's repeated rows are replicates."""
    keys = list(dict.fromkeys(keys))
    gene = max([gene, *find_headings(table.columns, headings.GENE)], key=lambda name: table[name].nunique())
    others = [
        name
        for name in table.columns
        if name and name not in keys and not is_heading(name, headings.GENE) and name != gene
    ]
    found = find_headings(others, headings.VALUE) or [
        name for name in others if not (is_text(table[name]) or is_design_heading(name))
    ]
    if len(found) != 1:
        raise InputError(f"Which of {format_names(found or table.columns)} holds the expression? Keep one, as 'value'.")
    others.remove(found[0])
    labels = pd.DataFrame({name: to_names(table[name]) for name in [gene, *keys, *others]})
    values = parse_numbers(table[found].set_axis(labels[gene]), table.attrs.get("points_may_group", False))[:, 0]
    has_identifier = bool(find_headings(keys, headings.SAMPLE, headings.LIBRARY, headings.REPLICATE))
    if not is_heading(keys[0], headings.SAMPLE, headings.LIBRARY):  # `4 h`, `4h` and `240min` are one sample
        labels[keys[0]] = (
            labels[keys[0]].groupby(parse_times(table[keys[0]], Log(), order).values, dropna=False).transform("first")
        )
    others = [name for name in others if labels.groupby(gene)[name].nunique().max() > 1]
    if labels.duplicated([gene, *keys]).any():  # another factor may tell these rows apart
        keys += [name for name in others if labels[name].nunique() <= labels[gene].value_counts().max()]
    repeat = labels.groupby([gene, *keys]).cumcount()
    columns, genes = pd.MultiIndex.from_arrays([labels[gene], repeat * has_identifier]).factorize()
    rows = labels.groupby([*keys, repeat * (not has_identifier)], sort=False).ngroup().to_numpy()
    check_value_count(len(genes) * (rows.max() + 1))
    matrix = np.full((rows.max() + 1, len(genes)), np.nan)
    matrix[rows, columns] = values
    names = pd.Series(to_names(genes.get_level_values(0)))
    clashes = names[np.isnan(matrix).any(axis=0)].drop_duplicates()
    spellings = normalize_text(clashes).str.rstrip(".")
    for _, group in clashes[spellings.duplicated(keep=False)].groupby(spellings):
        if np.isfinite(matrix[:, group.index]).sum(axis=1).max() == 1:  # no sample has both
            raise InputError(f"The genes {format_names(group)} may be one or two; spell them alike, or rename one.")
    design = keys + [name for name in others if name not in keys and labels.groupby(rows)[name].nunique().max() == 1]
    obs = labels.groupby(rows)[design].first()
    obs.index, obs.attrs = make_unique(to_names(map(" ".join, obs[keys].to_numpy()))), table.attrs
    return Annotated(obs, pd.DataFrame(index=pd.Index(names)), {"X": matrix}, factors=tuple(design))
