"""Files that released versions saved must load completely in every later one. Never rewrite the files in saved/."""

from pathlib import Path

import numpy as np
import pandas as pd

import jaxbasis as jb

SAVED_DIRECTORY = Path(__file__).with_name("saved")


def test_a_decomposition_in_format_1_loads():
    fit = jb.load(SAVED_DIRECTORY / "decomposition_1.nc")
    expected = pd.read_csv(SAVED_DIRECTORY / "decomposition_1.csv", index_col="gene")
    predicted = fit.predict([0.1, 0.5, 0.9]).sel(condition="disease")
    np.testing.assert_allclose(predicted, expected.iloc[:, :3], rtol=1e-5)
    np.testing.assert_allclose(fit.weights_sd[:, 0, 0], expected["first_sd"], rtol=1e-5)
    assert fit.excluded["name"].tolist() == ["silent"]
    assert (fit.transform, fit.options.seed, fit.held_out_error.index[0]) == ("counts", 7, 1)
    assert jb.compare(fit, "healthy", "disease").index[0].startswith(("shape", "level", "delay"))


def test_a_posterior_in_format_1_loads():
    posterior = jb.load(SAVED_DIRECTORY / "latent_time_1.nc")
    expected = pd.read_csv(SAVED_DIRECTORY / "latent_time_1.csv", index_col=0)
    np.testing.assert_allclose(posterior.summary[expected.columns], expected, rtol=1e-5)
    np.testing.assert_allclose(posterior.draws["time"].mean(["chain", "draw"]), expected["mean"], rtol=1e-4)
    assert (posterior.branch_probabilities["branch_1"] == 1).all() and posterior.branches["cell_count"].item() == 20
    curves = posterior.curves(expected["mean"].to_numpy())["expression"].mean("draw")
    assert np.corrcoef(np.ravel(curves), np.ravel(jb.simulate_scenario("se", 20, 2).values))[0, 1] > 0.8
