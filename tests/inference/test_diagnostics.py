import arviz as az
import jax
import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

from jaxbasis.inference.diagnostics import Diagnostics, compute_diagnostics, list_problems


@pytest.mark.parametrize("correlation", [-0.4, 0.6])
def test_r_hat_and_both_ess_match_arviz(correlation):
    draws = lfilter([1], [1, -correlation], np.random.default_rng(0).standard_t(3, (4, 500, 3)), axis=1)
    draws[0, :, 1] += 1
    draws[0, :, 2] *= 3
    dataset = xr.Dataset({"x": (("chain", "draw", "quantity"), draws)})
    expected = [az.rhat(dataset), az.ess(dataset), az.ess(dataset, method="tail", prob=(0.05, 0.95))]
    for actual in (compute_diagnostics(draws), jax.jit(compute_diagnostics)(draws)):
        np.testing.assert_allclose(actual.r_hat, expected[0]["x"], atol=1e-4)
        np.testing.assert_allclose(actual[1:], [ess["x"] for ess in expected[1:]], rtol=0.02)


def test_a_constant_has_no_diagnostics_but_chains_stuck_apart_fail():
    stuck = np.broadcast_to(np.arange(4.0)[:, None], (4, 100))
    assert not list_problems({"constant": compute_diagnostics(np.ones((4, 100)))}, 0)
    assert "R-hat" in list_problems({"stuck": compute_diagnostics(stuck)}, 0)[0]


@pytest.mark.parametrize(("field", "value"), [("r_hat", 1.02), ("bulk_ess", 399), ("tail_ess", 399)])
def test_one_poor_quantity_among_many_is_a_problem(field, value):
    good = Diagnostics(np.ones(1000), np.full(1000, 900), np.full(1000, 900))
    poor = good._replace(**{field: np.append(getattr(good, field)[1:], value)})
    (problem,) = list_problems({"good": good, "poor": poor}, 0)
    assert "poor" in problem and "good" not in problem
    assert list_problems({"good": good}, np.int64(1)) == ["1 of the draws diverged"]
