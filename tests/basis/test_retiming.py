from dataclasses import replace

import numpy as np
import pandas as pd

import jaxbasis as jb
from jaxbasis.basis.retiming import iterate_retimed
from jaxbasis.data.observations import StudyOptions, prepare_observations
from jaxbasis.data.time_axis import TimeAxis


def test_each_draw_gives_what_preparing_the_data_at_its_times_would():
    rng = np.random.default_rng(0)
    counts = rng.poisson(30, (60, 300)).astype(float)
    counts[0], counts[1, :150] = 0, np.nan
    time, *draws = np.sort(rng.random(300)) + rng.normal(0, 0.05, (4, 300))
    data = jb.TimeCourse.from_samples(pd.DataFrame(counts), time, single_cells=True, time_draws=np.array(draws))
    arrays, axis = prepare_observations(data).arrays, TimeAxis.from_times(time)
    study = StudyOptions(size_factors=arrays["size_factor"].to_numpy())

    for draw, retimed in zip(draws, iterate_retimed(data, arrays, "counts", axis, arrays), strict=True):
        other = prepare_observations(replace(data, time=draw[:, None]), study=study).arrays
        expected = (other["values"] * other["scale"] + other["baseline"] - arrays["baseline"]) / arrays["scale"]
        np.testing.assert_allclose(retimed.values, expected, atol=1e-4)
        np.testing.assert_allclose(retimed.time, axis.to_input(other["column_time"]))
        np.testing.assert_allclose(retimed.size, other["column_size"])
