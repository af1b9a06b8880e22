import jax
import numpy as np
import pytest
from scipy import stats

from jaxbasis.dgplvm import noise
from jaxbasis.dgplvm.inputs import Patterns

pytestmark = pytest.mark.usefixtures("float64")


@pytest.mark.parametrize("gaps", ["none", "one gene's velocity", "scattered"])
def test_the_student_t_density_and_the_offsets_match_scipy(gaps):
    random = np.random.default_rng(0)
    shapes = [(6, 2, 3), (4, 2, 3), (4, 2, 3), (2, 3, 2)]
    values, curves, tangents, loadings = (random.normal(size=shape) for shape in shapes)
    sd = random.uniform(0.5, 1, (2, 3))
    if gaps != "none":
        values[:, 1, 2] = np.nan
    if gaps == "scattered":
        values[0, :, 1] = values[3, 1, 0] = np.nan

    @jax.jit
    def compute(values, patterns, freedom):
        distances = noise.compute_distances(values, patterns, curves, noise.Noise(sd, loadings), tangents)
        varying, constant = noise.compute_student_log_density(distances, freedom)
        return varying + constant[:, None], distances.offset

    actual = np.array(compute(np.nan_to_num(values, nan=7.0), Patterns.from_values(values), 5.0))
    scale = np.diag(sd.ravel() ** 2) + loadings.reshape(6, 2) @ loadings.reshape(6, 2).T
    for index, cell in enumerate(values.reshape(6, 6)):
        seen = ~np.isnan(cell)
        for point, (mean, tangent) in enumerate(zip(curves.reshape(4, 6), tangents.reshape(4, 6), strict=True)):
            shape = (scale + np.outer(tangent, tangent))[np.ix_(seen, seen)]
            offset = tangent[seen] @ np.linalg.solve(shape, (cell - mean)[seen])
            expected = stats.multivariate_t(mean[seen], shape, 5).logpdf(cell[seen]), offset
            np.testing.assert_allclose(actual[:, index, point], expected)
