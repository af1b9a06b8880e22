import numpy as np
import pandas as pd
import pytest

import jaxbasis as jb

NAMES = ["c-0", "c-1", "t-0", "t-1", "t-2"]
MATRIX = pd.DataFrame(np.arange(15.0).reshape(3, 5), pd.Index(["a", "b", "c"], name="gene"), NAMES)
SHEET = pd.DataFrame({"sample": NAMES, "group": list("CCTTT"), "hour": [0, 1, 0, 1, 2]})
LONG = MATRIX.reset_index().melt("gene", var_name="sample").merge(SHEET)
BY_TIMES = pd.DataFrame([[1, 2], [3, 4]], ["a", "b"], [0, 1], dtype=float)


def list_observations(course):
    """Every measurement as (gene, condition, time, value), whatever the order of the samples."""
    samples, conditions = course.membership.nonzero()
    return sorted(
        (gene, course.conditions[condition], course.time[sample, condition], row[sample])
        for gene, row in zip(course.genes, course.values, strict=True)
        for sample, condition in zip(samples, conditions, strict=True)
        if not np.isnan(row[sample])
    )


def get_exclusion_reasons(course):
    return dict(course.excluded.to_numpy())


FORMS = {
    "shuffled sample table": (MATRIX, SHEET.iloc[::-1, ::-1]),
    "indexed sample table": (MATRIX, SHEET.set_index("sample")),
    "transposed": (MATRIX.T, SHEET),
    "names as a column": (MATRIX.reset_index(), SHEET),
    "names that R rewrote": (MATRIX.rename(columns=lambda name: name.replace("-", ".")), SHEET),
    "paths of alignments": (MATRIX.rename(columns="bam/{}.bam".format), SHEET),
    "headings in capitals": (MATRIX, SHEET.rename(columns=str.upper)),
    "long": (LONG, None),
    "long without samples": (LONG.drop(columns="sample").iloc[::-1, ::-1], None),
    "long with other headings": (LONG.rename(columns={"gene": "locus", "value": "level"}), None),
    "long with a sample table": (LONG[["gene", "sample", "value"]], SHEET),
    "a row for each sample": (SHEET.join(MATRIX.T, on="sample"), None),
}


@pytest.mark.parametrize("as_files", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_observations(form, as_files, tmp_path):
    table, sheet = FORMS[form]
    if as_files:
        table.to_csv(table := tmp_path / "table.csv")
        if sheet is not None:
            sheet.to_csv(sheet := tmp_path / "sheet.csv")
    course = jb.read(table, samples=sheet, time="hour", condition="group")
    assert list_observations(course) == sorted(
        LONG[["gene", "group", "hour", "value"]].itertuples(index=False, name=None)
    )
    assert course.excluded.empty


def test_plain_headings_need_no_keys():
    course = jb.read(LONG.rename(columns={"group": "condition"}))
    assert list_observations(course) == list_observations(jb.read(MATRIX, samples=SHEET, condition="group"))


def test_pooling_names_the_column_that_may_be_the_condition():
    assert "If 'group' tells" in jb.read(MATRIX, samples=SHEET).notes[-1]


def test_repeated_times_are_replicates():
    wide = pd.DataFrame([[1.0, 2, 3]], ["a"], [0, 0, 1])
    long = pd.DataFrame({"gene": "a", "time": [0, 0, 1], "value": [1.0, 2, 3]})
    expected = [("a", "all", 0, 1), ("a", "all", 0, 2), ("a", "all", 1, 3)]
    assert list_observations(jb.read(wide)) == list_observations(jb.read(long)) == expected


@pytest.mark.parametrize("times", [["1", "１", "4", "4.0"], ["1h", "１ｈ", "4 h", "240min"]])
def test_spellings_of_one_time_are_one_sample_of_a_long_table(times):
    course = jb.read(pd.DataFrame({"gene": list("abab"), "time": times, "value": [1.0, 2, 3, 4]}))
    assert course.values.tolist() == [[1, 3], [2, 4]]
    assert course.time[:, 0].tolist() == [1, 4]


def test_numbered_samples_are_not_taken_for_their_times():
    course = jb.read(BY_TIMES, samples=pd.DataFrame({"time": [0, 1], "tube": [1, 0]}))
    np.testing.assert_array_equal(course.time[:, 0], [1, 0])


def test_a_clean_frame_is_not_copied():
    assert np.shares_memory(jb.read(BY_TIMES).values, BY_TIMES.to_numpy())


def test_repeated_genes_are_all_kept():
    course = jb.read(MATRIX.set_axis(["a", "a", "a-1"]), samples=SHEET)
    assert list(course.genes) == ["a", "a-2", "a-1"]
    np.testing.assert_array_equal(course.values, MATRIX)
    assert any("Repeated gene names" in note for note in course.notes)


def test_what_is_left_out_is_listed():
    matrix = MATRIX.set_axis(["a", "__no_feature", None]).drop(columns="t-2").assign(late=1.0)
    course = jb.read(matrix, samples=pd.concat([SHEET, pd.DataFrame({"sample": ["late"]})]), time="hour")
    assert get_exclusion_reasons(course) == {
        "t-2": "in the sample table but not in the matrix",
        "__no_feature": "a summary row, not a gene",
        "gene number 3": "no name",
        "late": "no time",
    }
    assert course.values.shape == (1, 4)


def test_replicates_are_joined_by_gene_name():
    course = jb.read(BY_TIMES, BY_TIMES.set_axis(["c", "a"]) * 10)
    assert list(course.genes) == ["a", "b", "c"]
    np.testing.assert_array_equal(course.values, [[1, 2, 30, 40], [3, 4, np.nan, np.nan], [np.nan, np.nan, 10, 20]])


def test_named_inputs_are_conditions_on_one_time_scale():
    hours, minutes = (BY_TIMES.head(1).set_axis(times, axis=1) for times in (["0h", "2h"], ["0min", "30min"]))
    course = jb.read({"slow": hours, "fast": minutes})
    assert list(course.conditions) == ["slow", "fast"]
    assert list_observations(course) == [
        ("a", "fast", 0, 1),
        ("a", "fast", 0.5, 2),
        ("a", "slow", 0, 1),
        ("a", "slow", 2, 2),
    ]
    assert jb.read(course) is course


def test_matrices_can_share_a_sample_table():
    course = jb.read(MATRIX.iloc[:, :2], MATRIX.iloc[:, 2:], samples=SHEET, condition="group")
    assert list_observations(course) == list_observations(jb.read(LONG, condition="group"))
    assert course.excluded.empty


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (MATRIX, {"samples": SHEET[1:]}, "not in the sample table: 'c-0'"),
        (MATRIX.reset_index(drop=True), {"samples": SHEET[:-1]}, "not in the sample table: 't-2'"),
        (MATRIX.rename(columns={"c-1": "c-0"}), {"samples": SHEET}, "repeat in the matrix.*'c-0'"),
        (MATRIX, {"samples": pd.concat([SHEET, SHEET[:1]])}, "repeat in the sample table.*'c-0'"),
        (MATRIX, {"samples": SHEET, "time": "day"}, "no 'day'.*'hour'"),
        (MATRIX, {"samples": SHEET.assign(day=1)}, "which column holds the time"),
        (MATRIX, {"samples": SHEET.assign(group=list("CCTTt")), "condition": "group"}, "'T' and 't'"),
        (MATRIX, {"samples": SHEET.assign(group=list("CCTTX")), "condition": "group"}, "'X' has only one time"),
        (LONG.assign(count=1), {}, "Which of 'value', 'count'"),
        (BY_TIMES, {"condition": "group"}, "no 'group'"),
        (BY_TIMES, {"lineages": "fates"}, "no 'fates'"),
        ([BY_TIMES, BY_TIMES.set_axis(["x", "y"])], {}, "No gene is in all"),
        (np.ones((2, 2)), {}, "give a path, a DataFrame or AnnData"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_cause(source, options, cause):
    with pytest.raises(jb.InputError, match=cause):
        jb.read(source, **options)


def test_real_tables(real_data):
    yeast = jb.read(real_data / "yeast/log_ratios.csv", samples=real_data / "yeast/samples.csv", condition="series")
    np.testing.assert_array_equal(yeast.values, pd.read_csv(real_data / "yeast/log_ratios.csv", index_col=0))
    assert list(yeast.conditions) == ["alpha", "cdc15", "cdc28", "elu"]
    replicates = jb.read(real_data / "dpgp/test.txt", real_data / "dpgp/test_rep2.txt")
    np.testing.assert_array_equal(replicates.time[:, 0], [*range(8), *range(8)])
