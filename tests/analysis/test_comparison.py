from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import jaxbasis as jb
from jaxbasis.analysis.network import get_weight_shares

TIMES = np.linspace(0, 11, 12)
RISE = TIMES / 11


@pytest.fixture(scope="module")
def planted():
    return jb.simulate_cells(seed=101)


def build_course(planted, condition, kept=slice(None)):
    cells = planted.cells.assign(condition=condition)[kept]
    return replace(jb.TimeCourse.from_samples(planted.counts[kept].T, cells.time, cells.condition), single_cells=True)


@pytest.fixture(scope="module")
def planted_fit(planted):
    return jb.decompose(build_course(planted, planted.cells.condition), n_bases=5)


@pytest.fixture(scope="module")
def bulk_fit():
    """Three conditions, two replicates, and noise that differs by gene. Only the first four genes ever change."""
    rng = np.random.default_rng(0)
    shapes = np.array([RISE, RISE[::-1], np.exp(-((TIMES - 5) ** 2) / 8)])
    first = rng.exponential(size=(600, 3)) @ shapes
    first[:4] = 2 * RISE
    second = first.copy()
    second[:4] = 2 * RISE + 1, 2 * RISE[::-1], 2 * RISE + 2 * shapes[2], np.full(12, np.nan)
    noise = np.r_[[0.05] * 4, rng.lognormal(-2, 0.7, 596)][:, None]

    def draw_replicates(clean):
        return [pd.DataFrame(clean + noise * rng.normal(size=clean.shape), columns=TIMES) for _ in range(2)]

    tables = {
        "A": draw_replicates(first),
        "B": draw_replicates(second),
        "short": [table.iloc[:, :7] for table in draw_replicates(first)],
    }
    return jb.decompose(tables, 4, "none")


def test_planted_changes_rank_first_and_shape_is_told_from_level(planted, planted_fit):
    table = jb.compare(planted_fit, "healthy", "disease")
    kind = planted.kinds[table.index]
    changed = kind.isin(["shape", "level", "delay"])
    assert table["disruption"].is_monotonic_decreasing
    assert roc_auc_score(changed, table["disruption"]) > 0.95
    assert table["changed"][changed].mean() > 0.9
    assert table["changed"][~changed].mean() < 0.08
    assert ((table["shape"] > table["scale"]) == (kind == "shape"))[kind.isin(["shape", "level"])].mean() > 0.9


def test_flat_genes_have_no_shape_to_compare(planted, planted_fit):
    has_shape = planted.kinds.index.isin(get_weight_shares(planted_fit, "healthy", "disease")["gene"].values)
    assert has_shape[planted.kinds == "unchanged"].mean() > 0.95
    assert has_shape[planted.kinds == "noisy"].mean() < 0.3


def test_a_random_split_gives_uniform_p_values(planted):
    halves = np.random.default_rng(0).choice(["a", "b"], len(planted.cells))
    fit = jb.decompose(build_course(planted, halves, planted.cells.condition == "healthy"), n_bases=5)
    assert 0.42 < jb.compare(fit, "a", "b")["p_value"].mean() < 0.6
    assert jb.compare(fit, "a", "b")["changed"].mean() <= 0.01


def test_uncertain_times_widen_the_intervals(planted, planted_fit):
    data = build_course(planted, planted.cells.condition)
    draws = np.random.default_rng(0).normal(planted.cells.time, 0.15, (40, len(planted.cells)))
    uncertain_result = jb.decompose(replace(data, time_draws=draws), n_bases=5)
    assert uncertain_result.weights.equals(planted_fit.weights)
    assert (uncertain_result.weights_sd > planted_fit.weights_sd).all()

    exact_result, uncertain_result = (
        jb.compare(fit, "healthy", "disease").eval("shape_q95 - shape_q05") for fit in (planted_fit, uncertain_result)
    )
    assert (uncertain_result / exact_result)[planted.kinds == "shape"].mean() > 1.1


def test_scores_match_their_closed_forms(bulk_fit):
    table = jb.compare(bulk_fit, "A", "B")
    raised, mirrored, bumped, absent = (table.loc[gene] for gene in "0123")
    assert raised[["shape", "scale", "mean_difference"]].tolist() == pytest.approx([0, 1, 1], abs=0.06)
    assert raised[["higher", "higher_from", "higher_to", "crosses"]].tolist() == ["B", 0, 11, False]
    assert mirrored[["shape", "scale"]].tolist() == pytest.approx([np.std(4 * RISE), 0], abs=0.1)
    assert mirrored["crosses"]
    assert mirrored["shape_q05"] < np.std(4 * RISE) + 0.02 < mirrored["shape_q95"] + 0.04
    assert bumped["peak_time"] == 5
    assert np.isnan(absent["disruption"])
    assert table.index[-1] == "3"

    first, second = (weights / weights.sum() for weights in bulk_fit.weights.values[1, :2])
    assert mirrored["distance"] == pytest.approx(np.linalg.norm(first - second), rel=1e-3)


def test_noisy_bulk_genes_do_not_top_the_list(bulk_fit):
    table = jb.compare(bulk_fit, "A", "B")
    assert set(table.index[:3]) == {"0", "1", "2"}
    assert table["changed"].sum() <= 5


@pytest.mark.parametrize(
    ("times", "other_times"), [([0, 8, 24], [0, 8, 24]), ([0, 4, 8, 16, 24] * 2, [0, 2, 6, 12, 20] * 2)]
)
def test_sparse_designs_find_few_false_changes(times, other_times):
    """Three times with no replicates leave no residuals; interleaved times must be read between."""
    rng = np.random.default_rng(0)
    weights = rng.exponential(size=(600, 3))

    def measure_at(sample_times):
        sample_times = np.array(sample_times, dtype=float)
        clean = weights @ [sample_times / 24, 1 - sample_times / 24, np.exp(-((sample_times - 8) ** 2) / 20)]
        return pd.DataFrame(clean + 0.15 * rng.normal(size=clean.shape), columns=sample_times)

    first, second = measure_at(times), measure_at(other_times)
    second[:30] += 3
    changed = jb.compare(jb.decompose({"A": first, "B": second}, 3, "none"), "A", "B")["changed"]
    planted = changed.index.astype(int) < 30
    assert changed[planted].mean() > 0.9
    assert changed[~planted].sum() <= 4


def test_only_the_common_times_are_compared(bulk_fit):
    table = jb.compare(bulk_fit, "A", "short")
    assert table.attrs["time_range"] == (0, 6)
    assert table["changed"].sum() <= 2


@pytest.mark.parametrize(
    ("names", "message"), [(("A", "A"), "two different"), (("A", "b"), "no condition 'b'; it has 'A'")]
)
def test_wrong_conditions_are_refused(bulk_fit, names, message):
    with pytest.raises(jb.InputError, match=message):
        jb.compare(bulk_fit, *names)


def test_level_shape_and_delay_are_told_apart(planted, planted_fit):
    table = jb.compare(planted_fit)
    by_kind = table.assign(level=table["q_level"] <= 0.05, new_shape=table["q_shape"] <= 0.05).groupby(planted.kinds)
    assert by_kind["level"].mean()["level"] > 0.9 and by_kind["new_shape"].mean()["level"] < 0.15
    assert by_kind["new_shape"].mean()["shape"] > 0.9
    assert by_kind["delay"].median()["delay"] == pytest.approx(0.2, abs=0.04)


def test_a_window_limits_the_test(bulk_fit):
    table = jb.compare(bulk_fit, "A", "B", window=(0, 1))
    assert table.attrs["time_range"] == (0, 1)
    assert table.loc["0", "changed"] and table.loc["2", "disruption"] < 0.3
    with pytest.raises(jb.InputError, match="No sample lies in the window"):
        jb.compare(bulk_fit, "A", "B", window=(20, 30))


def test_all_conditions_are_tested_at_once(bulk_fit):
    table = jb.compare(bulk_fit)
    assert set(table.index[:3]) == {"0", "1", "2"} and table["changed"].sum() <= 5
    assert table.loc["0", "higher"] == "B"
