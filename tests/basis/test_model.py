"""The fast path against the NumPyro model, which is the definition."""

from functools import partial

import jax
import numpy as np
import optax
import pytest
from numpyro.infer import SVI, Trace_ELBO
from numpyro.infer.autoguide import AutoDelta
from tqdm import tqdm

from jaxbasis.basis import fit, svi
from jaxbasis.basis.measurements import Measurements
from jaxbasis.basis.model import basis_model
from jaxbasis.basis.networks import PAPER_NETWORK, draw_prior_curves, evaluate, parameter_priors
from jaxbasis.basis.options import Options

BASIS_COUNT = 2
NO_BAR = tqdm(disable=True)


def build_irregular_data(missing):
    """Two conditions with different times, replicates, and columns of different sizes."""
    rng = np.random.default_rng(0)
    time = np.array([-5, -5, -2, 0, 1, 5, 5, -4, -2, -2, 3, 5.0])
    condition = np.repeat([0, 1], [7, 5])
    size = rng.uniform(0.5, 3, len(time))
    bases = np.array([np.exp(-((time + 3) ** 2) / 8), 1 / (1 + np.exp(-time))])
    weights = rng.exponential(size=(30, 2, BASIS_COUNT))
    values = np.einsum("gsk,ks->gs", weights[:, condition], bases) + 0.2 * rng.normal(size=(30, 12)) / np.sqrt(size)
    if missing:
        values[rng.random(values.shape) < 0.2] = np.nan
        values[0, condition == 1] = np.nan
    return Measurements(values.astype(np.float32), time, condition, size, 2)


def build_numpyro_elbo(data, options, particle_count):
    """Stock NumPyro's ELBO as a function of the guide's parameters, and the fast path's result."""
    result = fit.fit_bases(data, BASIS_COUNT, PAPER_NETWORK, options, NO_BAR)
    model = partial(basis_model, data, BASIS_COUNT)
    guide = svi.build_guide(model, options, result.estimate.parameters)
    jax.eval_shape(SVI(model, guide, optax.adam(0), Trace_ELBO()).init, jax.random.key(0))  # sets the guide up
    return (lambda values: -Trace_ELBO(particle_count).loss(jax.random.key(1), values, model, guide)), result


@pytest.mark.parametrize("missing", [False, True])
def test_fast_path_reaches_a_maximum_of_the_models_elbo(missing):
    elbo, result = build_numpyro_elbo(build_irregular_data(missing), Options(tolerance=1e-6), particle_count=20_000)
    value, gradient = jax.jit(jax.value_and_grad(elbo))(svi.build_guide_parameters(result.estimate))

    assert value == pytest.approx(result.elbo[-1], abs=0.4)  # about 4 Monte Carlo errors
    best = svi.build_guide_parameters(result.estimate)
    # A gradient times a posterior SD is the distance to the maximum in posterior SDs.
    assert np.abs(gradient["weights_auto_loc"] * best["weights_auto_scale"]).max() < 0.15
    assert np.abs(gradient["weights_auto_scale"] * best["weights_auto_scale"]).max() < 0.3
    assert abs(gradient["noise_sd"] * best["noise_sd"]) < 1


def test_point_estimates_give_the_models_log_density():
    elbo, result = build_numpyro_elbo(
        build_irregular_data(missing=True), Options(weight_posterior="point"), particle_count=1
    )
    assert jax.jit(elbo)(svi.build_guide_parameters(result.estimate)) == pytest.approx(result.elbo[-1], abs=0.02)


def test_stock_svi_fits_the_model_from_scratch():
    data = build_irregular_data(missing=True)
    guide = AutoDelta(basis_model)
    stock = SVI(basis_model, guide, optax.adam(0.01), Trace_ELBO(), data=data, n_bases=BASIS_COUNT)
    fitted = jax.jit(lambda key: stock.run(key, 2000, progress_bar=False).params)(jax.random.key(0))
    assert 0.1 < fitted["noise_sd"] < 0.25  # the truth is 0.2, and the data's SD is over 0.7


def test_networks_have_the_papers_layers_and_prior():
    priors = parameter_priors(PAPER_NETWORK)
    assert {name: (prior.shape, round(prior.sd**-2)) for name, prior in priors.items()} == {
        "hidden_1.kernel": ((1, 32), 1),
        "hidden_1.bias": ((32,), 1),
        "hidden_2.kernel": ((32, 32), 32),
        "hidden_2.bias": ((32,), 32),
        "readout.kernel": ((32, 1), 32),
        "readout.bias": ((1,), 32),
    }
    assert 0.2 < draw_prior_curves(400).var() < 1


def test_vmapped_networks_match_plain_numpy():
    rng = np.random.default_rng(0)
    parameters = {name: rng.normal(0, sd, (3, *shape)) for name, (shape, sd) in parameter_priors(PAPER_NETWORK).items()}
    time = np.linspace(-5, 5, 7)
    hidden = np.broadcast_to(time[:, None], (3, 7, 1))
    for layer, activation in (("hidden_1", np.tanh), ("hidden_2", np.tanh), ("readout", np.positive)):
        hidden = activation(hidden @ parameters[f"{layer}.kernel"] + parameters[f"{layer}.bias"][:, None])
    with jax.default_matmul_precision("highest"):
        np.testing.assert_allclose(evaluate(PAPER_NETWORK, parameters, time)[0], hidden[..., 0], atol=1e-5)
