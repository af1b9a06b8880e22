from types import SimpleNamespace

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import jaxbasis as jb
from jaxbasis.io import annotated

pytestmark = pytest.mark.filterwarnings("ignore:.*names are not unique")

COUNTS = np.arange(15).reshape(5, 3)
TIME = np.array([0.0, 0.2, 0.2, 0.7, 1.0])
WEIGHTS = np.array([[1, 1], [0.5, 0], [0, 1], [1, 0], [0, 0.25]])


@pytest.fixture
def cells():
    obs = pd.DataFrame({"t": TIME}, list("vwxyz"))
    return anndata.AnnData(sparse.csr_matrix(COUNTS), obs, pd.DataFrame(index=list("abc")))


@pytest.fixture(params=["memory", "file"])
def read(request, tmp_path):
    def read_cells(cells, **keys):
        if request.param == "file":
            cells.write_h5ad(cells := tmp_path / "cells.h5ad")
        return jb.read(cells, **{"time": "t"} | keys)

    return read_cells


def test_sparse_cells_stay_sparse_and_unreachable_ones_are_listed(cells, read):
    cells.obs.loc[["w", "x"], "t"] = [np.inf, np.nan]
    cells.layers["double"] = cells.X * 2
    course = read(cells, layer="double")
    assert course.single_cells and sparse.issparse(course.values)
    np.testing.assert_array_equal(course.values.toarray(), 2 * COUNTS[[0, 3, 4]].T)
    assert course.excluded.to_numpy().tolist() == [["w", "no time"], ["x", "no time"]]


def add_palantir_frame(cells):
    cells.obsm["fates"] = pd.DataFrame(WEIGHTS, cells.obs_names, ["Mono", "Ery"])
    return "fates", ["Mono", "Ery"]


def add_palantir_array(cells):
    cells.obsm["fates"], cells.uns["fates_columns"] = WEIGHTS, ["Mono", "Ery"]
    return "fates", ["Mono", "Ery"]


def add_cellrank_keys(cells):
    cells.obsm["lineages_fwd"] = WEIGHTS
    cells.obs["term_states_fwd"] = pd.Categorical([None, None, None, "Mono", "Ery"], ["Mono", "Ery"])
    return "lineages_fwd", ["Mono", "Ery"]


def add_slingshot_keys(cells):
    cells.obsm["weights"] = WEIGHTS
    return "weights", ["0", "1"]


def add_obs_columns(cells):
    cells.obs[["Mono", "Ery"]] = WEIGHTS
    return "Mono,Ery", ["Mono", "Ery"]


@pytest.mark.parametrize(
    "tool", [add_palantir_frame, add_palantir_array, add_cellrank_keys, add_slingshot_keys, add_obs_columns]
)
def test_lineages_are_read_in_each_tools_layout(cells, read, tool):
    key, names = tool(cells)
    course = read(cells, lineages=key)
    assert list(course.conditions) == names
    np.testing.assert_array_equal(course.membership, WEIGHTS)


def test_times_for_each_lineage_are_matched_by_name(cells, read):
    cells.obsm["masks"] = pd.DataFrame(WEIGHTS > 0, cells.obs_names, ["Mono", "Ery"])
    cells.obsm["times"] = pd.DataFrame({"Ery": 2 * TIME, "Mono": TIME}, cells.obs_names)
    np.testing.assert_array_equal(read(cells, time="times", lineages="masks").time.T, [TIME, 2 * TIME])
    with pytest.raises(jb.InputError, match="name the weights"):
        read(cells, time="times")


def test_times_that_are_missing_off_a_lineage_need_no_weights(cells, read):
    cells.obs[["sling_1", "sling_2"]] = np.where(WEIGHTS > 0, TIME[:, None], np.nan)
    np.testing.assert_array_equal(read(cells, time="sling").membership, WEIGHTS > 0)


def test_conditions_keep_their_order_and_repeated_names_lose_nothing(cells, read):
    cells.obs["group"] = pd.Categorical(["b", "a", None, "b", "a"], ["unused", "a", "b"])
    cells.obs_names, cells.var_names = list("vvxyz"), list("aab")
    course = read(cells, condition="group")
    assert (list(course.conditions), list(course.genes)) == (["a", "b"], ["a", "a-1", "b"])
    assert list(course.samples) == ["v", "v-1", "y", "z"]
    np.testing.assert_array_equal(course.membership[:, 0], [0, 1, 0, 1])


def test_several_files_are_conditions_on_their_shared_genes(cells, tmp_path):
    cells.write_h5ad(tmp_path / "healthy.h5ad")
    cells[:, ["c", "a"]].copy().write_h5ad(tmp_path / "disease.h5ad")
    course = jb.read(tmp_path / "healthy.h5ad", tmp_path / "disease.h5ad", time="t")
    assert list(course.conditions) == ["healthy", "disease"]
    np.testing.assert_array_equal(course.values.toarray(), np.tile(COUNTS.T[[0, 2]], 2))
    assert course.excluded.to_numpy().tolist() == [["b", "not in every input"]]


@pytest.mark.parametrize("as_table", [False, True])
def test_a_posterior_is_joined_by_cell_name(cells, as_table):
    means = np.array([4.0, 3, 2, 1])
    draws = means + np.linspace(-1, 1, 1000).reshape(2, 500, 1)
    posterior = SimpleNamespace(
        summary=pd.DataFrame({"mean": means}, list("yxwv")),
        draws=xr.Dataset({"time": (("chain", "draw", "cell"), draws)}),
    )
    course = jb.read(cells.to_df().T if as_table else cells, time=posterior)
    np.testing.assert_array_equal(course.time[:, 0], np.diagonal(draws[0])[::-1])  # cell i takes draw i
    np.testing.assert_allclose(course.time_draws.mean(axis=0), [1, 2, 3, 4], atol=0.01)
    assert course.time_draws.shape == (200, 4) and list(course.excluded["name"]) == ["z"]


def test_a_matrix_past_the_limit_is_refused_only_if_it_is_needed(cells, tmp_path, monkeypatch):
    cells.layers["dense"] = COUNTS
    cells.write_h5ad(tmp_path / "cells.h5ad")
    monkeypatch.setattr(annotated, "MAX_STORED_VALUES", cells.X.nnz)
    assert jb.read(tmp_path / "cells.h5ad", time="t").values.nnz == cells.X.nnz
    with pytest.raises(jb.InputError, match="dense holds more than 14"):
        jb.read(tmp_path / "cells.h5ad", time="t", layer="dense")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"time": "dpt"}, "no 'dpt' in obs or obsm, which has 't', 'X_umap'"),
        ({"time": None}, "--time"),
        ({"layer": "counts"}, "no 'counts' in layers"),
        ({"lineages": "X_umap"}, "negative"),
    ],
)
def test_bad_keys_name_the_choices(cells, read, keys, cause):
    cells.obsm["X_umap"] = -WEIGHTS
    with pytest.raises(jb.InputError, match=cause):
        read(cells, **keys)


def test_probabilities_just_above_one_are_a_single_lineage(cells, read):
    cells.obsm["fates"] = 1 + np.arange(5)[:, None] * 1e-15
    assert list(read(cells, lineages="fates").conditions) == ["0"]


def test_cellranks_fates_are_named_after_the_cells_of_each_state(cells, read):
    cells.obsm["lineages_fwd"] = WEIGHTS
    cells.obs["term_states_fwd"] = pd.Categorical([None, None, None, "Mono", "Ery"], ["Ery", "Mono"])
    assert list(read(cells, lineages="lineages_fwd").conditions) == ["Mono", "Ery"]


def test_lineages_and_conditions_are_crossed(cells, read):
    cells.obs["genotype"] = pd.Categorical(["WT", "KO", "KO", "WT", "KO"], ["WT", "KO"])
    cells.obsm["fates"] = pd.DataFrame(np.full((5, 2), 0.5), cells.obs_names, ["Mono", "Ery"])
    course = read(cells, lineages="fates", condition="genotype")
    assert list(course.conditions) == ["Mono:WT", "Mono:KO", "Ery:WT", "Ery:KO"]
    assert course.membership[1].tolist() == [0, 0.5, 0, 0.5]
