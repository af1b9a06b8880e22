"""The full model sampled as its authors do, with f and the times together under stock NUTS, and by jaxbasis."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.diagnostics import split_gelman_rubin
from numpyro.infer import MCMC, NUTS, init_to_feasible

import jaxbasis as jb
from experiments.trials.scenario import measure_time_recovery

JITTER, TARGET_ACCEPTANCE = 1e-6, 0.95


def model(values, velocity, rough_time, time_sd):
    cell_count, gene_count = values.shape
    with numpyro.plate("gene", gene_count):
        parameters = {name: numpyro.sample(name, prior) for name, prior in jb.simulation_priors().items()}
    shift = numpyro.sample("shift", dist.Normal().expand([cell_count]).to_event(1))
    time = numpyro.deterministic("time", rough_time + time_sd * shift)

    length, sd = parameters["length_scale"][:, None, None], parameters["signal_sd"][:, None, None]
    slope_sd, lag = parameters["derivative_signal_sd"][:, None, None] / length, (time[:, None] - time) / length
    decay = jnp.exp(-(lag**2) / 2)
    cross = sd * slope_sd * lag * decay
    covariance = jnp.block([[sd**2 * decay, cross], [-cross, slope_sd**2 * (1 - lag**2) * decay]])
    cholesky = jnp.linalg.cholesky(covariance + JITTER * jnp.eye(2 * cell_count))
    white = numpyro.sample("white", dist.Normal().expand([gene_count, 2 * cell_count]).to_event(2))
    curves = numpyro.sample("mixing", dist.LKJCholesky(gene_count)) @ (cholesky * white[:, None]).sum(2)

    for prefix, outputs, curve in zip(("", "derivative_"), (values, velocity), jnp.split(curves.T, 2), strict=True):
        intercept = numpyro.sample(f"{prefix}intercept", dist.Normal(outputs.mean(0), outputs.std(0, ddof=1)))
        numpyro.sample(f"{prefix}outputs", dist.Normal(intercept + curve, parameters[f"{prefix}noise_sd"]), obs=outputs)


@partial(jax.jit, static_argnums=(0, 1))  # or MCMC would compile for each data set
def _run_chain(warm_up, draws, key, *data):
    # Every unconstrained parameter starts at 0, as in their script, which puts each time at its rough time.
    kernel = NUTS(model, target_accept_prob=TARGET_ACCEPTANCE, init_strategy=init_to_feasible)
    sampler = MCMC(kernel, num_warmup=warm_up, num_samples=draws, progress_bar=False)
    sampler.run(key, *data)
    return sampler.get_samples(group_by_chain=True)["time"], sampler.get_extra_fields()["diverging"].sum()


def fit_full_model(sampler, warm_up, draws, seed):
    """One chain, "plain" or "ours", on the data set that the simulation study has for this seed and five outputs."""
    trial = jb.simulate_scenario("se", n_genes=5, seed=seed)
    data = trial.values.to_numpy(), trial.velocity.to_numpy(), trial.time.to_numpy(), trial.time_sd
    if sampler == "plain":
        with jax.enable_x64(True):
            times, divergences = jax.device_get(_run_chain(warm_up, draws, jax.random.key(seed), *data))
    else:
        chain_options = {"chains": 1, "draws": draws, "max_draws": draws}
        posterior = jb.infer_time(*data, "paper", "se", jb.simulation_priors(), seed, progress=False, **chain_options)
        times, divergences = posterior.draws["time"].to_numpy(), posterior.divergences
    return measure_time_recovery(times[0], trial.true_time.to_numpy()) | {
        "mean_r_hat": split_gelman_rubin(times).mean(),
        "divergences": divergences,
        "reordered": np.diff(times[0].argsort(1), axis=0).any(1).mean(),  # the fraction of steps that reorder the cells
    }
