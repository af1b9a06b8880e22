from types import SimpleNamespace

import anndata
import numpy as np
import pandas as pd
import pytest

import jaxbasis as jb
from jaxbasis.analysis.annotate import annotate

pytestmark = pytest.mark.filterwarnings("ignore:.*names are not unique")


def test_results_are_matched_by_name_and_survive_saving(tmp_path):
    cells = jb.simulate_cells(600, 40).to_anndata()
    cells.obs["condition"] = cells.obs["condition"].cat.rename_categories(["z/+", "a"])
    cells.var_names = ["twin", "twin", *cells.var_names[2:]]
    cells.X = cells.X * (np.arange(40) != 5)
    fit = jb.decompose(cells, 3, time="time", condition="condition")
    comparison, genes = jb.compare(fit, "z/+", "a"), fit.weights.indexes["gene"]
    summary = pd.DataFrame(dict.fromkeys(["mean", "sd", "q05", "q95"], cells.obs["time"][:0:-1]))
    clusters = pd.Series(np.arange(len(genes)) % 2 + 1, genes)
    annotate(
        cells, fit, clusters=clusters, comparison=comparison, posterior=SimpleNamespace(summary=summary), layer=True
    )
    annotate(cells, jb.detect_trends(fit))
    cells.write_h5ad(tmp_path / "cells.h5ad")

    saved = anndata.read_h5ad(tmp_path / "cells.h5ad")
    assert list(saved.uns["jaxbasis_decomposition"]["conditions"]) == ["z/+", "a"]
    np.testing.assert_array_equal(saved.varm["jaxbasis_weights"][1], fit.weights.loc["twin-1"].to_numpy().ravel())
    assert saved.varm.to_df().shape == (40, 12)
    expected = fit.predict(cells.obs["time"].iloc[3], "twin-1").sel(condition="a").item()
    assert saved.layers["jaxbasis_fitted"][3, 1] == pytest.approx(expected)
    assert saved.var["jaxbasis_trend_changed"].sum() > 20
    assert np.isnan(saved.varm["jaxbasis_weights"][5]).all()
    assert saved.var["jaxbasis_excluded"].notna().to_numpy().nonzero()[0].tolist() == [5]
    assert saved.var["jaxbasis_module"].iloc[1] == "2"
    assert saved.var["jaxbasis_disruption"].iloc[1] == comparison.loc["twin-1", "disruption"]
    np.testing.assert_array_equal(saved.obs["jaxbasis_time"], [np.nan, *cells.obs["time"][1:]])


def test_a_result_of_other_genes_is_refused():
    cells = jb.simulate_cells(10, 10).to_anndata()
    with pytest.raises(jb.InputError, match="none of the result's names"):
        annotate(cells, clusters=pd.Series({"Fos": 1}))
