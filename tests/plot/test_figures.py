from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import jaxbasis as jb

TIMES = np.array([0, 0.25, 0.5, 1, 2, 3, 6, 12, 24, 48])
BETWEEN = ("long", "short")


@pytest.fixture(scope="module")
def table():
    return jb.simulate_trends(n_times=10, n_genes=40, n_clusters=2).table.set_axis(TIMES, axis="columns")


@pytest.fixture(scope="module")
def fit(table, quick_compilation):
    return jb.decompose({"long": table, "short": table.iloc[:, :7]}, 4, transform="none")


@pytest.fixture
def ax():
    return Figure().add_subplot()


def test_a_gene_is_drawn_with_its_data_and_only_over_each_conditions_times(fit, table, ax):
    assert jb.plot.gene_fit(fit, "gene_3", ["short"], ax) is ax
    points, curve = ax.lines
    np.testing.assert_allclose(points.get_xydata(), table.loc["gene_3", :6].reset_index(), atol=1e-6)
    times, values = curve.get_xydata().T
    assert times.max() <= 6
    np.testing.assert_allclose(values, fit.predict(times).loc["gene_3", "short"])


def test_the_time_axis_is_stretched_at_early_times(fit, ax):
    jb.plot.bases(fit, ax=ax)
    start, one_hour, end = ax.transData.transform([[0, 0], [1, 0], [48, 0]])[:, 0]
    assert (one_hour - start) / (end - start) > 0.2


def test_a_module_is_the_mean_of_its_genes(fit):
    clusters = pd.Series([1] * 20 + [2] * 20, fit.weights.indexes["gene"])
    rows = jb.plot.module_table(fit, clusters, 2).query("condition == 'long'")
    np.testing.assert_allclose(rows["mean"], fit.predict(rows["time"])[20:, 0].mean("gene"))
    assert (rows["low"] <= rows["high"]).all()
    similarity = jb.plot.similarity_table(fit, clusters).to_numpy()
    assert similarity[:20, :20].mean() > 0.9 > 0.7 > similarity[:20, 20:].mean()


def test_both_distance_maps_share_one_order(fit):
    first, second = (jb.plot.distances_table(fit, BETWEEN, condition) for condition in BETWEEN)
    assert list(first.index) == list(second.index) == list(first.columns)
    shares = jb.plot.weight_shares_table(fit, BETWEEN, "long")
    np.testing.assert_allclose(shares.sum(axis="columns"), 1)
    assert first.iloc[0, -1] == pytest.approx(np.linalg.norm(shares.iloc[0] - shares.iloc[-1]))


def test_every_comparison_plot_draws_its_table(table):
    changed = table.copy()
    changed.iloc[:8] = table.iloc[-8:].to_numpy()
    fit = jb.decompose({"long": table, "short": changed.iloc[:, :7]}, 4, transform="none")
    comparison = jb.compare(fit, *BETWEEN)
    pairs, enrichment = jb.changed_pairs(fit, comparison), jb.enrich(fit, {"moved": table.index[:8]}, comparison)
    axes = Figure().subplots(5)

    labels = [text.get_text() for text in jb.plot.disruption(comparison, 3, axes[0]).texts]
    assert set(labels) == set(comparison.index[:3])
    labels = [text.get_text() for text in jb.plot.network(pairs, comparison, ax=axes[1]).texts]
    assert set(labels) == set(jb.plot.network_table(pairs)[["gene_a", "gene_b"]].to_numpy().flat)
    [bar] = jb.plot.pathways(enrichment, "disruption", ax=axes[2]).patches
    assert bar.get_width() == jb.plot.pathways_table(enrichment, "disruption")["nes"].item()
    for name, ax in zip(("distances", "weight_shares"), axes[3:], strict=True):
        [image] = getattr(jb.plot, name)(fit, BETWEEN, "short", ax=ax).images
        np.testing.assert_array_equal(image.get_array(), getattr(jb.plot, f"{name}_table")(fit, BETWEEN, "short"))


def test_unknown_names_are_refused(fit, ax):
    for gene, conditions in (("absent", None), ("gene_1", ["absent"])):
        with pytest.raises(jb.InputError, match="absent"):
            jb.plot.gene_fit(fit, gene, conditions, ax)


def test_the_heatmap_is_sorted_by_peak_and_shows_only_sampled_times(fit):
    table = jb.plot.trend_heatmap_table(fit, "short")
    assert list(table.columns) == list(TIMES[:7])
    assert table.idxmax(axis="columns").is_monotonic_increasing


def test_a_report_writes_each_figure_with_editable_text_beside_its_table(fit, tmp_path):
    stages = replace(fit, stage_times={"Baseline": 0.0, "Visit <2>": 48.0})
    jb.write_report(stages, tmp_path / "page.html", figures="svg")
    files = {file.name for file in (tmp_path / "figures").iterdir()}
    assert len(files) == 2 * (tmp_path / "page.html").read_text(encoding="utf-8").count('<figure id="') > 10
    assert {"trend_heatmap.csv", "samples.svg"} <= files
    assert "Visit &lt;2&gt;</text>" in (tmp_path / "figures/modules.svg").read_text()
