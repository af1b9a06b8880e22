"""The basis decomposition as its paper's Appendix A fits it: stochastic gradients, from a draw of the prior."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
from numpyro import handlers
from numpyro.infer import Trace_ELBO

from jaxbasis.basis.networks import PAPER_NETWORK, evaluate, parameter_priors

BASIS_COUNT, EARLY_STOPPING_STEPS = 10, 200
WEIGHT_RATE, NOISE_SD, LEARNING_RATE = 1.0, 0.1, 1e-3  # from the authors' code
INITIAL_LOG_WEIGHT_SD = 0.1  # the log weights start at 0


def model(values, time, basis_count):
    """jaxbasis's `basis_model` for one condition and a fixed noise, which halves the cost of a step."""
    networks = {
        name: numpyro.sample(name, dist.Normal(0, prior.sd).expand((basis_count, *prior.shape)).to_event())
        for name, prior in parameter_priors(PAPER_NETWORK).items()
    }
    weights = numpyro.sample("weights", dist.Exponential(WEIGHT_RATE).expand((len(values), basis_count)).to_event())
    likelihood = dist.Normal(weights @ evaluate(PAPER_NETWORK, networks, time)[0], NOISE_SD)
    numpyro.sample("values", likelihood.mask(~jnp.isnan(values)).to_event(), obs=jnp.nan_to_num(values))


def guide(parameters):
    """A point mass for the networks, and a Gaussian for the logs of the weights."""
    networks, log_weights, log_scale = parameters
    for name, value in networks.items():
        numpyro.sample(name, dist.Delta(value).to_event())
    numpyro.sample("weights", dist.LogNormal(log_weights, jnp.exp(log_scale)).to_event())


def _initialize_parameters(bound_model, key):
    sites = handlers.trace(handlers.seed(bound_model, key)).get_trace()
    networks = {name: site["value"] for name, site in sites.items() if not site["is_observed"]}
    zeros = jnp.zeros_like(networks.pop("weights"))
    return networks, zeros, zeros + np.log(INITIAL_LOG_WEIGHT_SD)


@partial(jax.jit, static_argnames="basis_count")
@numpyro.validation_enabled(False)
def _run_adam(values, time, basis_count, key, max_steps):
    bound_model, adam = partial(model, values, time, basis_count), optax.adam(LEARNING_RATE)

    def compute_loss(parameters, key):
        site_losses = Trace_ELBO(sum_sites=False).loss(key, {}, bound_model, partial(guide, parameters))
        return sum(site_losses.values()), site_losses["values"]

    def take_step(state):
        parameters, adam_state, step, best_loss, best_step = state
        gradient, reconstruction = jax.grad(compute_loss, has_aux=True)(parameters, jax.random.fold_in(key, step + 1))
        updates, adam_state = adam.update(gradient, adam_state)
        best_step = jnp.where(reconstruction < best_loss, step, best_step)
        return (
            optax.apply_updates(parameters, updates),
            adam_state,
            step + 1,
            jnp.fmin(best_loss, reconstruction),
            best_step,
        )

    def should_continue(state):
        *_, step, _, best_step = state
        return (step - best_step <= EARLY_STOPPING_STEPS) & (step < max_steps)

    initial = _initialize_parameters(bound_model, jax.random.fold_in(key, 0))
    final, _, steps, *_ = jax.lax.while_loop(should_continue, take_step, (initial, adam.init(initial), 0, jnp.inf, 0))
    _, log_weights, log_scale = final
    return jnp.exp(log_weights + jnp.exp(2 * log_scale) / 2), steps


def fit_weights(table, seed, basis_count=BASIS_COUNT, max_steps=100_000):
    """Return the weights' means, genes x bases, and the step count. Stops after 200 steps without improvement.

    Time goes from [0, 1] to [-5, 5], without which the networks' prior gives nearly straight lines.
    """
    time = 10 * table.columns.to_numpy(float) - 5
    weights, steps = _run_adam(table.to_numpy(), time, basis_count, jax.random.key(seed), max_steps)
    return np.asarray(weights), int(steps)
