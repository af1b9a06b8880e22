from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import jaxbasis as jb
from jaxbasis.report import search


def test_many_columns_are_averaged_within_their_condition():
    fit = jb.load(Path(__file__).parents[1] / "saved/decomposition_1.nc")
    indices = np.repeat(np.arange(fit.arrays.sizes["column"]), 4)
    observed = fit.observed
    fit = replace(fit, arrays=fit.arrays.isel(column=indices))
    pools, values = search._pool_columns(fit)
    assert len(pools) <= search.MAX_POINT_COUNT < len(indices)
    for condition, rows in pools.reset_index(drop=True).groupby("condition"):
        expected = observed[0, observed["condition"] == condition]
        assert np.corrcoef(values[0, rows.index], np.interp(rows["time"], expected["time"], expected))[0, 1] > 0.95
    [html] = search.build_search_section(fit, pd.Series(dtype=str), "shape_1").blocks
    assert html.count("mean in a bin of time") == len(pools)
