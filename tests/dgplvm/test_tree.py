"""A tree from the command to the genes' tests. All use one fit."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData, read_h5ad
from sklearn.metrics import adjusted_rand_score

import jaxbasis as jb
from experiments.trials.trees import simulate_tree
from jaxbasis.cli import main

pytestmark = pytest.mark.usefixtures("quick_compilation")
TREE = simulate_tree(2, 0, cell_count=1000, gene_count=20, noise_gene_count=20, has_velocity=False)
FITTED, NEW, FOREIGN = slice(500), slice(500, None), slice(8)


@pytest.fixture(scope="module")
def cells():
    values = TREE.arguments["values"].copy()
    values.iloc[FOREIGN] = np.random.default_rng(0).normal(0, 2, (8, 40))
    cells = AnnData(values, TREE.arguments["time"].to_frame("rough"))
    cells.obsm["X_umap"] = np.column_stack([TREE.time, TREE.fate * TREE.time])
    return cells


@pytest.fixture(scope="module")
def output_directory(cells, tmp_path_factory, quick_compilation):
    directory = tmp_path_factory.mktemp("tree")
    cells[FITTED].copy().write_h5ad(directory / "cells.h5ad")
    options = ["--time", "rough", "--time-sd", "0.1", "--transform", "none", "--out", str(directory / "out")]
    assert not main(["pseudotime", str(directory / "cells.h5ad"), *options])
    return directory / "out"


@pytest.fixture(scope="module")
def posterior(output_directory):
    return jb.load(output_directory / "posterior.nc")


def check_cells(summary, rows):
    time, fate = TREE.time[rows], TREE.fate[rows]
    assert np.median(np.abs(summary["mean"] - time)) < 0.035
    assert 0.83 < np.mean((summary["q05"] < time) & (time < summary["q95"])) < 0.98
    is_late = (time > 0.85) & (summary["branch"] != "none")
    assert adjusted_rand_score(fate[is_late], summary["branch"][is_late]) > 0.95


def test_times_fates_and_the_split_are_recovered(posterior):
    check_cells(posterior.summary, FITTED)
    assert posterior.converged and list(posterior.branches["parent"]) == ["", "branch_1"]
    # The simulated branches part with a slope of 0, and a split is dated by when the genes differ.
    assert 0 < (posterior.branches["split_time"].iloc[1] - TREE.splits[1]) / (1 - TREE.splits[1]) < 1 / 3
    early = posterior.branch_probabilities[TREE.time[FITTED] < TREE.splits[1] - 0.2].median()
    assert early.min() == pytest.approx(np.bincount(TREE.fate).min() / 1000, abs=0.2)


def test_foreign_cells_are_on_no_branch(posterior):
    assert list(np.flatnonzero(posterior.summary["branch"] == "none")) == list(range(8))
    assert "8 cells lie on no branch" in repr(posterior)


def test_the_branches_curves_part_after_the_split(posterior):
    curves = posterior.curves([0.1, 0.95])["expression"].mean("draw")
    before, after = np.abs(curves[0] - curves[1]).max("gene")
    assert before < 0.02 and after > 2
    predicted = posterior.to_arviz()["posterior_predictive"]["expression"].mean(["chain", "draw"])
    assert (predicted - posterior.observed["expression"])[8:].std() < 0.65


def test_the_command_writes_the_tree(output_directory, posterior):
    table = pd.read_csv(output_directory / "pseudotime.csv", index_col="cell")
    np.testing.assert_allclose(table[["branch_1", "branch_2"]], posterior.branch_probabilities, atol=1e-6)
    assert len(pd.read_csv(output_directory / "branches.csv")) == 2
    assert '<figure id="tree"' in (output_directory / "report.html").read_text()
    np.testing.assert_allclose(jb.plot.tree_table(posterior)["x"], TREE.time[FITTED])


def test_projection_repeats_the_fit_and_places_new_cells(posterior, cells):
    projected = posterior.project(cells[:, ::-1], time="rough")
    check_cells(projected[NEW], NEW)
    assert np.std((projected["mean"][FITTED] - posterior.summary["mean"]) / posterior.summary["sd"]) < 0.15
    np.testing.assert_allclose(projected["branch_1"][FITTED], posterior.branch_probabilities["branch_1"], atol=0.03)
    assert np.median(np.abs(posterior.project(cells[NEW])["mean"] - TREE.time[NEW])) < 0.04
    with pytest.warns(UserWarning, match="lack the fitted genes 'gene_0'"):
        check_cells(posterior.project(cells[NEW, 1:], time="rough"), NEW)
    with pytest.raises(jb.InputError, match="lack the fitted genes"):
        posterior.project(cells.X)
    counted = replace(posterior, settings=posterior.settings | {"transform": {"is_logged": True, "is_counts": True}})
    with pytest.raises(jb.InputError, match="was given counts"):
        counted.project(cells.to_df().abs())
    annotated = cells.copy()
    jb.annotate(annotated, projected)
    np.testing.assert_array_equal(annotated.obs["jaxbasis_time"], projected["mean"])


def test_branches_become_lineages_along_which_noise_does_not_change(posterior, cells):
    fit = jb.decompose(cells[8:500], n_bases=3, transform="none", time=posterior)
    trends, differences = jb.detect_trends(fit), jb.compare(fit, "branch_1", "branch_2")
    assert trends["changed"].filter(like="gene").sum() >= 19 and trends["changed"].filter(like="noise").sum() <= 2
    assert (
        differences["changed"].filter(like="gene").sum() >= 6 and differences["changed"].filter(like="noise").sum() <= 1
    )


def test_annotate_writes_fates_but_keeps_cellranks_own(posterior, cells, tmp_path):
    annotated = cells.copy()
    jb.annotate(annotated, posterior)
    annotated.write_h5ad(tmp_path / "cells.h5ad")
    annotated = read_h5ad(tmp_path / "cells.h5ad")
    np.testing.assert_array_equal(annotated.obsm["lineages_fwd"][FITTED], posterior.branch_probabilities)
    assert annotated.obs["term_states_fwd"].value_counts().to_dict() == {"branch_1": 30, "branch_2": 30}
    assert list(annotated.obs["jaxbasis_branch"][FITTED]) == list(posterior.summary["branch"])
    analysed = cells.copy()
    analysed.obsm["lineages_fwd"] = np.ones((1000, 1))
    jb.annotate(analysed, posterior)
    assert analysed.obsm["lineages_fwd"].shape == (1000, 1) and "jaxbasis_branch_1" in analysed.obs
    annotated.obsm["lineages_fwd"] = np.full((1000, 2), 0.5)  # CellRank, run after an earlier annotation
    with_states = cells.copy()
    with_states.obs["term_states_fwd"] = "Alpha"
    for adata in (annotated, with_states):
        jb.annotate(adata, posterior)
    assert (annotated.obsm["lineages_fwd"] == 0.5).all() and (with_states.obs["term_states_fwd"] == "Alpha").all()
