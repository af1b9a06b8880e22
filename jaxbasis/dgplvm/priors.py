"""Priors: defaults that scale with the data, and checks of the user's own."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float
from numpyro.distributions import Distribution

from jaxbasis.errors import InputError

SCALES = ("length_scale", "signal_sd", "noise_sd", "derivative_signal_sd", "derivative_noise_sd")
NAMES = (*SCALES, "intercept", "derivative_intercept")
TYPICAL_LENGTH = 0.2  # of the rough time's range


def build_default_priors(
    mean: Float[np.ndarray, "channel gene"], sd: Float[np.ndarray, "channel gene"], span: float, varying: bool
) -> dict[str, Any]:
    """Wide log-normals around what the columns' SDs and the range of times suggest. The intercepts are the paper's."""
    shared_sd = sd[0] if varying else sd[0].mean(keepdims=True)
    priors = {
        "length_scale": build_log_normal(np.full_like(shared_sd, TYPICAL_LENGTH * span), 0.5),
        "signal_sd": build_log_normal(0.8 * shared_sd, 0.7),
        "noise_sd": build_log_normal(0.5 * shared_sd, 0.7),
        "intercept": dist.Normal(mean[0], sd[0]),
    }
    if len(sd) == 2:
        priors["derivative_signal_sd"] = build_log_normal(0.8 * sd[1] * TYPICAL_LENGTH * span, 0.7)
        priors["derivative_noise_sd"] = build_log_normal(0.5 * sd[1], 0.7)
        priors["derivative_intercept"] = dist.Normal(mean[1], sd[1])
    return priors


def build_log_normal(median: np.ndarray, log_sd: float) -> Distribution:
    return dist.LogNormal(np.log(median), np.full_like(median, log_sd))


def merge_priors(
    given: Mapping[str, Distribution], defaults: Mapping[str, Distribution], gene_count: int, varying: bool
) -> dict[str, Distribution]:
    """Check the user's priors, and give each its default's batch. A normal prior on a scale is truncated at 0."""
    if not isinstance(given, Mapping):
        raise InputError("priors must map names to NumPyro distributions, such as {'length_scale': LogNormal(0, 1)}.")
    priors = dict(defaults)
    for name, prior in given.items():
        if name not in NAMES:
            raise InputError(f"There is no prior called {name!r}; the names are {', '.join(NAMES)}.")
        if not isinstance(prior, Distribution) or prior.event_shape or prior.support.is_discrete:
            raise InputError(f"The prior for {name} must be a continuous NumPyro distribution of one number.")
        size = gene_count if varying or name not in SCALES[:3] else 1
        if prior.batch_shape not in ((), (1,), (size,)):
            raise InputError(f"The prior for {name} has shape {prior.batch_shape}; it must be () or ({size},).")
        if name in SCALES and isinstance(prior, dist.Normal):
            prior = dist.TruncatedNormal(prior.loc, prior.scale, low=0.0)
        if name in SCALES and np.any(np.asarray(getattr(prior.support, "lower_bound", -1)) < 0):
            raise InputError(f"The prior for {name} allows negative values; truncate it at 0, or use a LogNormal.")
        if name in defaults:
            shape = np.broadcast_shapes(prior.batch_shape, defaults[name].batch_shape)
            priors[name] = jax.tree.map(lambda leaf: np.asarray(leaf, dtype=float), prior).expand(shape)
    return priors


def describe_prior(prior: Any) -> Any:
    """A distribution's name and arguments as JSON values."""
    if not isinstance(prior, Distribution):
        return np.asarray(prior).tolist()
    if isinstance(prior, dist.ExpandedDistribution):
        return describe_prior(prior.base_dist)
    names = [*prior.arg_constraints] if isinstance(prior, dist.LogNormal) else [*prior.arg_constraints, "base_dist"]
    arguments = {name: describe_prior(vars(prior)[name]) for name in names if name in vars(prior)}
    return {"distribution": type(prior).__name__, **arguments}


def compute_moments(values: Float[np.ndarray, "cell channel gene"]) -> tuple[np.ndarray, np.ndarray]:
    """Each output's mean and SD. One that was never measured takes 0 and its channel's typical SD."""
    masked = np.ma.masked_invalid(values)
    sd = masked.std(0, ddof=1)
    return masked.mean(0).filled(0), np.where(np.ma.getmaskarray(sd), np.ma.median(sd, axis=1)[:, None], sd.data)
