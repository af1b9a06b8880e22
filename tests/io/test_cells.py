import anndata
import numpy as np
import pandas as pd
import pytest

from jaxbasis import InputError
from jaxbasis.io.cells import read_cells

VALUES = pd.DataFrame(np.arange(12.0).reshape(4, 3), list("wxyz"), list("abc"))
TIME = pd.Series([7.5, 7.5, 8, np.nan], VALUES.index)
SHEET = pd.DataFrame({"stage": ["E7.5", "E7.5", "E8.0", None], "sd": [1, 2, 3, 4]}, VALUES.index)


@pytest.mark.parametrize(
    ("values", "velocity", "options"),
    [
        (VALUES.to_numpy(), -VALUES.to_numpy(), {"time": TIME.to_numpy()}),
        (VALUES.to_numpy(), -VALUES.to_numpy(), {"time": TIME}),
        (VALUES, -VALUES.iloc[::-1, ::-1], {"time": TIME[::-1]}),
        (VALUES.T, -VALUES, {"time": "stage", "samples": SHEET[::-1]}),
        (VALUES.assign(day=TIME), -VALUES.T, {"time": "day"}),
        (VALUES.set_axis(list("wwyz")), -VALUES.set_axis(list("wwyz")), {"time": TIME.set_axis(list("wwyz"))}),
    ],
)
def test_every_form_gives_the_same_cells(values, velocity, options):
    cells = read_cells(values, velocity, time_sd=0.1, **options)
    np.testing.assert_array_equal(cells.values, VALUES)
    np.testing.assert_array_equal(cells.velocity, -VALUES)
    np.testing.assert_array_equal(cells.time, TIME)


def test_a_series_without_names_is_not_joined_by_position():
    with pytest.raises(InputError, match="no cell names"):
        read_cells(VALUES, time=TIME.reset_index(drop=True), time_sd=0.1)


def test_a_time_sd_for_each_cell_and_velocity_for_some_genes():
    cells = read_cells(VALUES, VALUES[["c"]].assign(d=1), time="stage", time_sd="sd", samples=SHEET[::-1])
    np.testing.assert_array_equal(cells.time_sd, [1, 2, 3, 4])
    np.testing.assert_array_equal(cells.velocity, VALUES.assign(a=np.nan, b=np.nan))
    assert list(cells.excluded["name"]) == ["d"]


def test_anndata_from_scvelo_is_read():
    data = anndata.AnnData(VALUES, layers={"Ms": VALUES + 1, "velocity": -VALUES})
    data.obs["dpt"], data.var["velocity_genes"] = TIME.fillna(np.inf), [True, False, True]
    cells = read_cells(data, time="dpt", time_sd=0.1)
    np.testing.assert_array_equal(cells.values, VALUES + 1)
    np.testing.assert_array_equal(cells.velocity, -VALUES.assign(b=np.nan))
    np.testing.assert_array_equal(cells.time, TIME)
    assert not np.isnan(data.layers["velocity"]).any()
    assert read_cells(data, False, time="dpt", time_sd=0.1).velocity is None


@pytest.mark.parametrize(
    ("velocity", "options", "cause"),
    [
        (VALUES[1:], {}, "not in the velocity table: 'w'"),
        (VALUES.add_prefix("g"), {}, "none of the genes"),
        (VALUES.set_axis(list("wwyz")), {}, "repeat in the velocity table"),
        (np.ones((4, 2)), {}, "shape"),
        (None, {"time": [1, 2]}, "each of 4 cells"),
        (None, {"time": TIME.rename(str.upper).add_prefix("cell")}, "not in time"),
        (None, {"time": "stage"}, "no 'stage'"),
        (None, {"time_sd": 0}, "positive"),
    ],
)
def test_bad_input_names_its_cause(velocity, options, cause):
    with pytest.raises(InputError, match=cause):
        read_cells(VALUES, velocity, **{"time": TIME, "time_sd": 0.1} | options)


def test_real_files_in_different_orders_are_joined_by_barcode(real_data):
    values, velocity, obs = (real_data / f"erythroid/{name}.csv" for name in ("spliced_layer", "velocity_layer", "obs"))
    cells = read_cells(values, velocity, time="numerical_prior", time_sd=0.1, samples=obs)
    assert np.corrcoef(cells.time, cells.values[:, cells.genes.get_loc("Hba-x")])[0, 1] > 0.7


@pytest.fixture
def scvelo():
    import anndata

    layers = {"Ms": VALUES + 1, "velocity": -VALUES, "dyn": VALUES / 2}
    var = pd.DataFrame({"velocity_genes": [True, False, True], "dyn_genes": [False, True, True]}, VALUES.columns)
    return anndata.AnnData(np.log1p(VALUES + 1.3), TIME.to_frame("dpt"), var, layers=layers)


def test_velocity_is_converted_to_the_scale_of_logged_expression(scvelo):
    cells = read_cells(scvelo, time="dpt", time_sd=0.1, layer="X")
    np.testing.assert_allclose(cells.velocity, (-VALUES / (VALUES + 2)).assign(b=np.nan))


def test_each_velocity_has_its_own_gene_mask_and_all_have_one_expression(scvelo):
    np.testing.assert_array_equal(
        read_cells(scvelo, "dyn", time="dpt", time_sd=0.1).velocity, (VALUES / 2).assign(a=np.nan)
    )
    np.testing.assert_array_equal(read_cells(scvelo, False, time="dpt", time_sd=0.1).values, VALUES + 1)
