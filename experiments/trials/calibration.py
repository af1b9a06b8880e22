"""Fit data from the prior of the paper's model, drawn through covariance formulas that are written out here."""

import warnings

import numpy as np
import numpyro.distributions as dist
from scipy import stats

import jaxbasis as jb

warnings.simplefilter("ignore", jb.ConvergenceWarning)  # one short chain is all that a rank needs

ROUGH_TIME, TIME_SD, GENE_COUNT, INTERCEPT_SD = np.linspace(0.5, 5.0, 10), 0.3, 2, 3.0
RANK_COUNT = 40


class FlippedKernel(jb.Kernel):
    """The squared exponential, with a deliberate sign error in the cross-covariance."""

    def derivatives(self, lag):
        decay = np.e ** (-(lag**2) / 2)
        return decay, +lag * decay, (lag**2 - 1) * decay

    def unit_log_spectral_density(self, frequency):
        return (np.log(2 * np.pi) - frequency**2) / 2


VARIANTS = {
    "se spectral": {"kernel": "se", "solver": "spectral"},
    "se dense": {"kernel": "se", "solver": "dense"},
    "matern32 dense": {"kernel": "matern32", "solver": "dense"},
    "flipped": {"kernel": FlippedKernel(), "solver": "dense"},
}


def compute_covariance(kernel, time, length_scale):
    lag = (time[:, None] - time) / length_scale
    if kernel == "matern32":
        distance = np.sqrt(3) * np.abs(lag)
        value, cross, derivative = np.exp(-distance) * [1 + distance, 3 * lag, 3 * (1 - distance)]
    else:
        value, cross, derivative = np.exp(-(lag**2) / 2) * [lag**0, lag, 1 - lag**2]
    return np.block([[value, cross / length_scale], [cross.T / length_scale, derivative / length_scale**2]])


def draw_from_prior(kernel, rng):
    truth = {
        name: stats.truncnorm.rvs(
            -normal.loc / normal.scale, np.inf, normal.loc, normal.scale, GENE_COUNT, random_state=rng
        )
        for name, normal in ((name, prior.base_dist) for name, prior in jb.simulation_priors().items())
    }
    truth |= {name: rng.normal(0, INTERCEPT_SD, GENE_COUNT) for name in ("intercept", "derivative_intercept")}
    truth["time"] = rng.normal(ROUGH_TIME, TIME_SD)
    truth["correlation"] = rng.uniform(-1, 1, 1)  # LKJ(1), for two outputs
    mixing = np.linalg.cholesky(np.where(np.eye(2), 1, truth["correlation"]))
    zeros = np.zeros(2 * len(ROUGH_TIME))
    unit_curves = [
        rng.multivariate_normal(zeros, compute_covariance(kernel, truth["time"], rho)) for rho in truth["length_scale"]
    ]
    outputs = [
        rng.normal(
            truth[f"{prefix}intercept"] + truth[f"{prefix}signal_sd"] * curves @ mixing.T, truth[f"{prefix}noise_sd"]
        )
        for prefix, curves in zip(("", "derivative_"), np.split(np.transpose(unit_curves), 2), strict=True)
    ]
    return truth, outputs


def rank_true_values(variant, seed):
    truth, outputs = draw_from_prior(VARIANTS[variant]["kernel"], np.random.default_rng(seed))
    priors = jb.simulation_priors() | dict.fromkeys(["intercept", "derivative_intercept"], dist.Normal(0, INTERCEPT_SD))
    sampling = {"chains": 1, "draws": 5 * (RANK_COUNT - 1), "max_draws": 5 * (RANK_COUNT - 1), "seed": seed}
    posterior = jb.infer_time(*outputs, ROUGH_TIME, TIME_SD, "paper", priors=priors, **sampling, **VARIANTS[variant])
    draws = {name: posterior.draws[name].values[0, ::5] for name in truth}
    draws["correlation"] = draws["correlation"][:, 0, 1:]
    return {
        f"{name}_{index + 1}": rank for name in truth for index, rank in enumerate((draws[name] < truth[name]).sum(0))
    }
