"""Transforms, size factors, bins of cells and the time axis. None of these needs a fit."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxbasis as jb
from experiments.trials.designs import build_anndata
from jaxbasis.data import blocks, pooling
from jaxbasis.data.blocks import BlockMatrix
from jaxbasis.data.observations import StudyOptions
from jaxbasis.data.observations import prepare_observations as prepare
from jaxbasis.data.time_axis import TimeAxis


def build_course(values):
    return jb.TimeCourse.from_samples(pd.DataFrame(values), np.arange(np.shape(values)[1]))


def build_cell_course(values, time, condition=None):
    return replace(jb.TimeCourse.from_samples(pd.DataFrame(values), time, condition), single_cells=True)


def test_auto_tells_kinds_of_data_apart():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(2, 3, (500, 1)), (500, 8)).astype(float)
    per_million = counts / counts.sum(axis=0) * 1e6
    signed = jb.simulate_trends(8).table.values
    cases = [
        (counts, "counts"),
        (per_million, "counts"),
        (per_million + 1, "counts"),
        (np.log2(counts + 1), "scale"),
        (np.log2((counts + 0.5) / 2), "scale"),
        (signed + 10, "scale"),
        (signed, "none"),
    ]
    assert [prepare(build_course(values), "auto").transform for values, _ in cases] == [kind for _, kind in cases]


def test_scale_removes_each_genes_baseline_and_level():
    rng = np.random.default_rng(0)
    values = rng.random((50, 8))
    moved = rng.lognormal(0, 3, (50, 1)) * (values + rng.uniform(0, 100, (50, 1)))
    original, other = (prepare(build_course(each), "scale").arrays for each in (values, moved))
    np.testing.assert_allclose(other["values"], original["values"], atol=1e-5)
    np.testing.assert_allclose(other["baseline"] + other["scale"] * other["values"], moved, rtol=1e-5)


def test_counts_are_normalized_and_unexpressed_genes_excluded():
    rng = np.random.default_rng(0)
    depth, mean = rng.uniform(0.5, 2, 8), np.full((300, 8), 20_000.0)
    mean[0], mean[1], mean[2, 4:] = 0, 0.5, 800_000  # one strongly induced gene must not pull the others down
    prepared = prepare(build_course(rng.poisson(mean * depth)), "auto")
    assert prepared.log.excluded["name"].tolist() == ["0", "1"]
    assert prepared.log.excluded["reason"].str.startswith("barely expressed").all()
    assert prepared.arrays["values"][1:].max() < 0.1
    np.testing.assert_allclose(prepared.arrays["values"][0], np.log2([1] * 4 + [40] * 4), atol=0.05)


def test_new_genes_use_the_known_size_factors():
    counts = np.random.default_rng(0).poisson(np.linspace(50, 500, 8), (80, 8))
    whole = prepare(build_course(counts), "counts").arrays
    one_gene = prepare(
        build_course(counts[:1]), "counts", StudyOptions(size_factors=whole["size_factor"].to_numpy())
    ).arrays
    np.testing.assert_allclose(one_gene["values"], whole["values"][:1])


@pytest.mark.parametrize("depth", [0, 0.002])
def test_a_failed_library_is_named(depth):
    counts = np.random.default_rng(0).poisson(np.full((80, 4), 200) * [1, 1, depth, 1])
    with pytest.raises(jb.InputError, match="of the usual counts: '2'"):
        prepare(build_course(counts), "counts")


def test_a_few_chosen_genes_keep_their_own_changes():
    prepared = prepare(build_course([[11, 251, 1019, 59]]), "counts")
    np.testing.assert_allclose(prepared.arrays["values"][0], [0, 4, 6, 2], atol=1e-6)
    assert "not corrected for sequencing depth" in prepared.log.notes[0]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, sparse.csc_array])
def test_pools_hold_ratios_of_weighted_sums(container, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_VALUE_COUNT", 300)
    rng = np.random.default_rng(0)
    values, time = rng.poisson(1.0, (4, 500)).astype(float), rng.integers(0, 6, 500).astype(float)
    values[0, :50] = np.nan
    membership, depths = rng.dirichlet([1, 1], 500), rng.uniform(0.5, 2, 500)

    pools = pooling.assign_pools(np.column_stack([time, time]), membership, np.zeros(500, dtype=int))
    matrix = BlockMatrix.from_values(container(values))
    means = pooling.pool_values(matrix, pools, depths).means
    assert len(pools.columns) == 12
    np.testing.assert_allclose(pooling.pool_means(matrix, [pools], depths)[0], means)
    for column, (at, condition, _, size) in enumerate(pools.columns.itertuples(index=False)):
        weight = membership[:, condition] * (time == at)
        assert size == pytest.approx(weight.sum())
        np.testing.assert_allclose(
            means[:, column], np.nan_to_num(values) @ weight / (~np.isnan(values) @ (weight * depths))
        )


def test_a_table_of_cells_is_prepared_as_anndata_is():
    rng = np.random.default_rng(0)
    as_cells = build_cell_course(rng.poisson(0.5, (60, 300)), rng.random(300))
    assert prepare(replace(as_cells, single_cells=False), "auto").arrays.identical(prepare(as_cells, "auto").arrays)


def test_a_pools_variance_is_that_of_its_mean():
    rng = np.random.default_rng(0)
    pools = pooling.assign_pools(rng.beta(1, 4, (600, 1)), np.ones((600, 1)), np.zeros(600, dtype=int))
    pooled = pooling.pool_values(BlockMatrix.from_values(rng.normal(0, 3, (2000, 600))), pools, None)
    assert np.mean(pooled.means**2) == pytest.approx(np.mean(pooled.variances), rel=0.03)


def test_a_few_strongly_induced_genes_do_not_change_the_cells_size_factors():
    rng = np.random.default_rng(0)
    treated, mean = np.arange(2400) % 2, np.full((100, 2400), 10.0)
    mean[:5, treated == 1] = 200
    factors = prepare(build_cell_course(rng.poisson(mean), rng.random(2400), treated)).arrays["size_factor"].to_numpy()
    assert factors[treated == 1].mean() == pytest.approx(factors[treated == 0].mean(), rel=0.02)


@pytest.mark.parametrize("convert", [lambda values: values, np.log1p])
def test_normalized_and_logged_cells_give_the_rates_that_their_counts_give(convert):
    rng = np.random.default_rng(0)
    counts, time = rng.poisson(rng.lognormal(0, 1, (100, 1)) * rng.lognormal(0, 0.5, 400)), rng.random(400)
    totals = counts.sum(axis=0)
    rates = []
    for values in (counts, convert(counts / totals * np.median(totals))):
        arrays = prepare(build_cell_course(values, time)).arrays
        rates.append(arrays.attrs["log_base"] ** (arrays["baseline"] + arrays["scale"] * arrays["values"]) - 1)
    np.testing.assert_allclose(*rates, rtol=0.01, atol=1e-3)


@pytest.mark.parametrize(
    ("times", "warped"),
    [
        (np.arange(10.0), False),
        ([0, 0.25, 0.5, 1, 2, 3, 6, 12, 24, 48], True),
        ([-48, -24, -1, -0.5, 0, 0.5, 1, 24, 48], True),
        ([3, 4], False),
    ],
)
def test_the_time_axis_evens_out_uneven_times_and_inverts(times, warped):
    axis = TimeAxis.from_times(np.array(times))
    inputs = axis.to_input(times)
    assert axis.is_warped == warped
    assert inputs[[0, -1]].tolist() == pytest.approx([-5, 5])
    assert np.diff(inputs).min() > 0.3
    np.testing.assert_allclose(axis.to_time(inputs), times, atol=1e-9)


def test_a_spike_in_one_sample_is_not_barely_expressed():
    assert prepare(build_course([[1, 2, 5000, 6, 0], [1, 2, 12, 6, 0]]), "counts").log.excluded["name"].tolist() == [
        "1"
    ]


def test_each_genotype_shares_its_own_untreated_samples():
    arms = [(0, "untreated"), (1, "a"), (2, "a"), (1, "b"), (2, "b")]
    obs = pd.DataFrame(
        [(*arm, genotype) for genotype in ("WT", "KO") for arm in arms], columns=["time", "drug", "line"]
    )
    course = jb.read(build_anndata(np.ones((10, 3)), obs), time="time", condition=["line", "drug"])
    shares = pd.DataFrame(course.membership, columns=course.conditions)
    assert shares.loc[0].to_dict() == {"WT:a": 0.5, "WT:b": 0.5, "KO:a": 0, "KO:b": 0}
