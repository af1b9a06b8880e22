"""Each example of the forking page recovers what it planted."""

import re
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import jaxbasis as jb

IMPORTS, *EXAMPLES = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/fork.md").read_text("utf-8"), re.S
)


def run_examples(*markers):
    namespace = {"__name__": __name__}
    exec(IMPORTS, namespace)
    for marker in markers:
        (code,) = (code for code in EXAMPLES if marker in code)
        assert len(code.splitlines()) <= 30
        exec(code, namespace)
    return namespace


def compute_rmse(estimate, truth):
    return np.sqrt(np.mean((np.asarray(estimate) - truth) ** 2))


def test_a_negative_binomial_likelihood_recovers_the_times_and_its_concentration():
    namespace = run_examples("def count_model")
    posterior, truth = namespace["from_counts"], namespace["true_time"]
    assert posterior.converged and compute_rmse(posterior.summary["mean"], truth) < 0.7 * 0.1
    assert 10 < posterior.draws["concentration"].mean() < 22 and posterior.draws["log_mean"].dims[2:] == ("gene",)
    assert (posterior.genes["explained"] > 0.7).all()


def test_an_effect_of_depth_is_recovered_and_saved(tmp_path):
    namespace = run_examples("def depth_model")
    posterior = namespace["with_depth"]
    np.testing.assert_allclose(posterior.draws["depth_slope"].mean(["chain", "draw"]), namespace["slopes"], atol=0.08)
    assert compute_rmse(posterior.summary["mean"], namespace["true_time"]) < 0.7 * 0.1
    posterior.save(tmp_path / "posterior.nc")
    xr.testing.assert_equal(jb.load(tmp_path / "posterior.nc").draws, posterior.draws)


def test_a_kernels_parameter_is_learned():
    posterior = run_examples("class Oscillating")["oscillating"]
    assert posterior.draws["frequency"].mean() == pytest.approx(2.5 * 2, abs=0.5)  # the prior's median is 2.7
    assert posterior.settings["priors"]["frequency"] == {"distribution": "LogNormal", "loc": 1, "scale": 0.5}


def test_a_sparse_prior_finds_the_zeros_and_a_new_network_fits(tmp_path):
    namespace = run_examples("def sparse_model", "class Bumps")
    fit, truth = namespace["sparse_fit"], namespace["true_weights"]
    errors = {
        name: compute_rmse(namespace[name].weights.values[:, 0][truth == 0], 0) for name in ("sparse_fit", "bump_fit")
    }
    assert errors["sparse_fit"] < 0.5 * errors["bump_fit"] and set(fit.sites) == {"rate", "rate_sd"}
    np.testing.assert_array_equal(fit.weights.values[:, 0].argmax(1), truth.argmax(1))
    assert compute_rmse(fit.weights[:, 0], truth) < 0.12
    assert compute_rmse(namespace["bump_fit"].reconstruct(namespace["times"])[:, 0], truth @ namespace["bumps"]) < 0.1
    fit.save(tmp_path / "fit.nc")
    xr.testing.assert_equal(jb.load(tmp_path / "fit.nc").sites, fit.sites)
