"""The closed forms of the true time, against simulation of the same generative steps."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import stats

from jaxbasis.dgplvm.observed_times import build_clock
from jaxbasis.dgplvm.path import POSITIONS
from jaxbasis.dgplvm.true_time import TrueTime, _invert_stage_mixture

pytestmark = pytest.mark.usefixtures("float64")
UNBOUNDED = np.array([-np.inf, np.inf])


def build_true_time(rough, outlier_probability):
    clock = build_clock(np.linspace(0, 1, 50), np.full(50, 0.1), UNBOUNDED, None)
    clock = replace(clock, rough=rough, knots=np.array([[0.0, 1.0], [0.0, 1.0]]))
    parts = np.full((len(rough), 1), 0.4), np.full((1, 1), 0.05**2), np.full((1, 1), 0.1**2), np.zeros((1, 1))
    return TrueTime(clock, np.ones(len(rough), bool), *parts, np.ones(()), np.array(outlier_probability))


def test_the_evidence_is_a_density_of_the_rough_time():
    rough = np.linspace(-20, 20, 40_001)
    evidence = jax.jit(TrueTime.compute_evidence)(build_true_time(rough, 0.03))
    assert np.trapezoid(evidence[:, 0], rough) == pytest.approx(1, abs=1e-3)


def test_draws_match_the_simulated_times_that_gave_one_rough_time():
    random = np.random.default_rng(0)
    simulated = random.normal(0.4, 0.05, 2_000_000)
    expected = simulated[np.abs(random.normal(simulated, 0.1) - 0.55) < 0.002]
    draws, _ = jax.jit(TrueTime.draw_times)(
        build_true_time(np.full(4000, 0.55), 0.0), jax.random.key(0), np.zeros(4000, int)
    )
    assert stats.ks_2samp(draws, expected).pvalue > 0.01


def test_positions_are_the_quantiles_of_the_times_around_the_stages():
    stages = np.repeat([0.0, 1.0, 10.0], [1000, 3000, 2000])
    clock = build_clock(stages, None, UNBOUNDED, None)
    simulated = np.random.default_rng(0).normal(np.tile(clock.rough, 100), 0.2)
    np.testing.assert_allclose(
        jax.jit(_invert_stage_mixture)(clock, 0.2)[0], np.quantile(simulated, POSITIONS), atol=0.005
    )
