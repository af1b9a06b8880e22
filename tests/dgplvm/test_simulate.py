import numpy as np
import pytest

import jaxbasis as jb


def test_the_gaussian_process_scenario_has_the_papers_moments():
    trials = [jb.simulate_scenario("se", n_genes=2, seed=seed) for seed in range(200)]
    values, velocity = (np.array([getattr(trial, name) for trial in trials]) for name in ("values", "velocity"))
    assert (values**2).mean() == pytest.approx(9**2 + 3**2, rel=0.1)
    assert (velocity**2).mean() == pytest.approx(3**2 + 1**2, rel=0.1)
    assert values.prod(2).mean() == pytest.approx(0.5 * 9**2, rel=0.2)
    assert np.std([trial.time - trial.true_time for trial in trials]) == pytest.approx(0.3, rel=0.05)


@pytest.mark.parametrize("scenario", ["se", "matern32", "matern52", "periodic"])
def test_velocity_is_a_third_of_the_slope(scenario):
    trials = [jb.simulate_scenario(scenario, n_cells=40, n_genes=10, seed=seed) for seed in range(8)]
    rise = np.concatenate([np.diff(trial.values.to_numpy()[::2], axis=0) for trial in trials])
    area = np.concatenate([trial.velocity.rolling(3).mean().to_numpy()[2::2] for trial in trials]) * 2 * 9 / 39
    assert (rise * area).sum() / (area**2).sum() == pytest.approx(3, rel=0.15)


def test_the_trend_is_the_papers():
    plain, trend = (jb.simulate_scenario(scenario, n_genes=1) for scenario in ("periodic", "periodic_trend"))
    np.testing.assert_allclose((trend.values - plain.values).squeeze(), plain.true_time**2 / 2)
    np.testing.assert_allclose((trend.velocity - plain.velocity).squeeze(), plain.true_time / 4)
