import pytest

import jaxbasis as jb
from jaxbasis.curves.posterior import GeneCurves
from jaxbasis.data.observations import StudyOptions, prepare_observations
from jaxbasis.data.time_axis import TimeAxis
from jaxbasis.runtime import one_blas_thread


@pytest.fixture
def fit_curves():
    """Fit only the genes' curves, which need no compilation."""

    def fit(data, layer=None, **study):
        course = jb.read(data, time="time", condition="condition" if "condition" in data.obs else None, layer=layer)
        arrays = prepare_observations(course, study=StudyOptions(**study)).arrays
        return GeneCurves(arrays, TimeAxis.from_times(arrays["column_time"].to_numpy()))

    with one_blas_thread():
        yield fit
