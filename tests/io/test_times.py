import numpy as np
import pandas as pd
import pytest

import jaxbasis as jb


def read_header(labels, **options):
    return jb.read(pd.DataFrame([range(len(labels))], pd.Index(["Fos"], name="gene"), labels), **options)


def read_column(labels, **options):
    names = [f"sample_{index}" for index in range(len(labels))]
    matrix = pd.DataFrame([range(len(labels))], ["Fos"], names)
    return jb.read(matrix, samples=pd.DataFrame({"sample": names, "time": labels}), **options)


@pytest.mark.parametrize("read", [read_header, read_column])
@pytest.mark.parametrize(
    ("labels", "expected", "unit"),
    [
        (["0", "0,5", "1e1", "−2"], [0, 0.5, 10, -2], ""),
        (["0", "15m", "30min", "2 H", "2d"], [0, 0.25, 0.5, 2, 48], "h"),
        (["day 3", "D7", "2 weeks"], [3 / 7, 1, 2], "weeks"),
        (["0h_rep1", "0h.1", "X2h", "4hr_B"], [0, 0, 2, 4], "h"),
        (["E7.5", "E8.25"], [7.5, 8.25], "E"),
        (["ZT0", "ZT4"], [0, 4], "ZT"),
        (["t0", "Time_5"], [0, 5], ""),
        (["day-1", "day-3", "day-7"], [1, 3, 7], "days"),
        (["Baseline", "day-1", "day-3"], [0, 1, 3], "days"),
        (["D-1", "D0", "D7"], [-1, 0, 7], "days"),
        (["Day -3", "Day -1", "Day 0"], [-3, -1, 0], "days"),
        (["-2h", "-1h", "+1h"], [-2, -1, 1], "h"),
        (["Week.1", "Week.4"], [1, 4], "weeks"),
        (["X0", "X0.5", "X2"], [0, 0.5, 2], ""),
        (["0h", "12h", "5d", "2m"], [0, 12, 120, 1461], "h"),
        (["0", "6m", "1y"], [0, 0.5, 1], "years"),
        (["1h", "2h", "30m"], [1, 2, 0.5], "h"),
        (["Baseline", "Week 1", "Week 9"], [0, 1, 9], "weeks"),
        (["Baseline", "V02", "V11"], [0, 2, 11], "visit"),
        (["0h", "2h15min", "1d 12h"], [0, 2.25, 36], "h"),
        (["0h", "0.1h", "1h", "1.1h"], [0, 0.1, 1, 1.1], "h"),
        (["0", "0.1", "0.2", "0.3"], [0, 0.1, 0.2, 0.3], ""),
        ([".5h", "1h"], [0.5, 1], "h"),
    ],
    ids=str,
)
def test_labels_become_numbers_on_one_scale(read, labels, expected, unit):
    course = read(labels)
    np.testing.assert_allclose(course.time[:, 0], expected)
    assert course.time_unit == unit


@pytest.mark.parametrize("read", [read_header, read_column])
@pytest.mark.parametrize(
    "labels",
    [
        ["30", "2h"],
        ["E18.5", "P2"],
        ["2m", "5d"],
        ["S1", "S2"],
        ["Sample_1", "Sample_2"],
        ["Mouse_1_rep1", "Mouse_2_rep1"],
        ["rep1", "rep2"],
        ["1,440", "60"],
        ["2024-01-02", "2024-01-03"],
        ["T0.1", "T0.2", "T3.1"],
        ["X.1h", "X0h", "X2h"],
        ["day-1", "day 3"],
        ["Day.1", "Day0", "Day3"],
        ["Baseline", "day 0", "day 3"],
        ["early", "late"],
        ["0_5h", "1_5h", "2h"],
        ["E10", "E10_5", "E11"],
        ["P1_0", "P1_7", "P2_0"],
        ["day-14", "day-7", "day-1"],
    ],
    ids=str,
)
def test_ambiguous_labels_are_refused(read, labels):
    with pytest.raises(jb.InputError, match=f"(?i){labels[0]}"):
        read(labels)


def test_fractions_that_could_be_renamed_replicates_are_refused_only_in_a_header():
    labels = ["0", "0.1", "2", "6", "6.1"]
    with pytest.raises(jb.InputError, match="renamed replicate"):
        read_header(labels)
    assert read_column(labels).time[:, 0].tolist() == [0, 0.1, 2, 6, 6.1]


@pytest.mark.parametrize(
    ("names", "conditions"),
    [
        (["Root_0_Rep1", "Root_0_Rep2", "Root_12_Rep1", "Root_12_Rep2"], ["all"]),
        (["WT_0h_1", "KO_0h_1", "WT_12h_1", "KO_12h_1"], ["WT", "KO"]),
        (["HFD_ZT0_1", "NC_ZT0_1", "HFD_ZT12_1", "NC_ZT12_1"], ["HFD", "NC"]),
        (["0h_ctrl", "0h_drug", "12h_ctrl", "12h_drug"], ["ctrl", "drug"]),
        (["0h_C", "0h_T", "12h_C", "12h_T"], ["C", "T"]),
        (["0h_A", "0h_B", "12h_A", "12h_B"], ["all"]),
        (["CD4-_0h", "CD4_0h", "CD4-_12h", "CD4_12h"], ["CD4-", "CD4"]),
        (["0h", "0h_LPS", "12h", "12h_LPS"], ["unlabelled", "LPS"]),
        (["a/0h_1.bam", "a/0h_2.bam", "a/12h_1.bam", "a/12h_2.bam"], ["all"]),
    ],
)
def test_sample_names_give_times_and_conditions(names, conditions):
    course = read_header(names)
    assert course.time[:, 0].tolist() == [0, 0, 12, 12]
    assert list(course.conditions) == conditions


def test_a_negative_time_in_a_samples_name_keeps_its_sign():
    assert read_header(["WT_-1h", "WT_0h", "WT_6h"]).time[:, 0].tolist() == [-1, 0, 6]


def test_stages_are_numbered_in_the_given_order():
    order = ["zygote", "2-cell", "morula"]
    ordered = pd.Categorical(["morula", "zygote", "2-cell"], order, ordered=True)
    for course in (
        read_header(["Morula_1", "zygote_rep2", "2-cell"], time_order=order),
        read_column(["morula", "Zygote", "2-cell"], time_order=",".join(order)),
        read_column(ordered),
    ):
        assert course.time[:, 0].tolist() == [2, 0, 1]
        assert list(course.stage_times) == order
    with pytest.raises(jb.InputError, match="lacks the stages 'blastocyst'"):
        read_column(["zygote", "blastocyst"], time_order=order)
