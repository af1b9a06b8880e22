"""Rank-normalised split R-hat, and bulk and tail ESS (Vehtari et al. 2021), as ArviZ defines them.

They are written here for thousands of quantities at once, and for hosts without ArviZ. NumPy and JAX arrays both work.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.fft import next_fast_len
from scipy.special import ndtri

MAX_R_HAT = 1.01
MIN_ESS = 400
BLOCK_SIZE = 256  # quantities at a time, to bound the memory


class Diagnostics(NamedTuple):
    """NaN for a quantity that is constant."""

    r_hat: Float[Any, " quantity"]
    bulk_ess: Float[Any, " quantity"]
    tail_ess: Float[Any, " quantity"]


def compute_diagnostics(draws: Float[Any, "chain draw ..."]) -> Diagnostics:
    xp = draws.__array_namespace__()
    draws = draws.reshape(*draws.shape[:2], -1)
    with np.errstate(invalid="ignore", divide="ignore"):
        blocks = [
            _diagnose_block(draws[..., start : start + BLOCK_SIZE]) for start in range(0, draws.shape[2], BLOCK_SIZE)
        ]
    return Diagnostics(*xp.concatenate(blocks, axis=1))


def list_problems(diagnostics: Mapping[str, Diagnostics], divergence_count: int) -> list[str]:
    """Why the draws of these sites have not converged; empty if they have."""
    problems = []
    for field, label, sign, limit in (
        ("r_hat", "R-hat is above", 1, MAX_R_HAT),
        ("bulk_ess", "the bulk effective sample size is below", -1, MIN_ESS),
        ("tail_ess", "the tail effective sample size is below", -1, MIN_ESS),
    ):
        worst = {name: np.fmax.reduce(sign * getattr(site, field)) for name, site in diagnostics.items()}
        if failed := sorted((name for name in worst if worst[name] > sign * limit), key=worst.__getitem__)[::-1]:
            values = ", ".join(f"{name} ({sign * worst[name]:.{3 if sign > 0 else 0}f})" for name in failed[:3])
            problems.append(f"{label} {limit} for {values}" + f" and {len(failed) - 3} more" * (len(failed) > 3))
    return problems + [f"{divergence_count} of the draws diverged"] * bool(divergence_count)


def _diagnose_block(draws: Float[Any, "chain draw quantity"]) -> Float[Any, "3 quantity"]:
    xp, half = draws.__array_namespace__(), draws.shape[1] // 2
    split = xp.concatenate([draws[:, :half], draws[:, -half:]]).transpose(2, 0, 1).copy()
    low, median, high = xp.quantile(split, xp.asarray([0.05, 0.5, 0.95]), axis=(1, 2), keepdims=True)
    bulk, folded = _normalize_ranks(split), _normalize_ranks(xp.abs(split - median))
    r_hat = xp.sqrt(
        xp.maximum(*(_compute_variances(scores)[1] / _compute_variances(scores)[0] for scores in (bulk, folded)))
    )
    tail_ess = xp.fmin(*(_compute_ess((split <= end).astype(xp.float32)) for end in (low, high)))
    is_constant = xp.ptp(split, axis=(1, 2)) <= 10 * xp.finfo(split.dtype).eps * xp.abs(median[:, 0, 0])
    return xp.where(is_constant, xp.nan, xp.stack([r_hat, _compute_ess(bulk), tail_ess]))


def _normalize_ranks(draws: Float[Any, "quantity chain draw"]) -> Float[Any, "quantity chain draw"]:
    xp, size = draws.__array_namespace__(), draws[0].size
    scores = ndtri((np.arange(1, size + 1) - 0.375) / (size + 0.25)).astype(np.float32)
    return xp.asarray(scores)[draws.reshape(len(draws), size).argsort(1).argsort(1)].reshape(draws.shape)


def _compute_variances(draws: Float[Any, "quantity chain draw"]) -> tuple[Any, Any]:
    """The variance within the chains, and the estimate of the posterior's."""
    within = draws.var(2, ddof=1).mean(1)
    return within, within * (1 - 1 / draws.shape[2]) + draws.mean(2).var(1, ddof=1)


def _compute_ess(draws: Float[Any, "quantity chain draw"]) -> Float[Any, " quantity"]:
    """Sum the autocorrelations by Geyer's initial monotone sequence."""
    xp, length, size = draws.__array_namespace__(), draws.shape[2], draws[0].size
    padded = next_fast_len(2 * length, real=True)
    power = xp.abs(xp.fft.rfft(draws - draws.mean(2, keepdims=True), padded)) ** 2
    autocovariance = xp.fft.irfft(power.mean(1), padded)[:, : (length - 1) // 2 * 2] / length
    within, total = (variance[:, None] for variance in _compute_variances(draws))
    correlation = xp.where(xp.arange(autocovariance.shape[1]) == 0, 1, 1 - (within - autocovariance) / total)
    even = correlation[:, ::2]
    pairs = xp.minimum.accumulate(even + correlation[:, 1::2], axis=1)[:, :-1]
    next_even = xp.take_along_axis(even, (pairs > 0).sum(1, keepdims=True), axis=1)[:, 0]
    autocorrelation_time = 2 * xp.maximum(pairs, 0).sum(1) - 1 + xp.maximum(next_even, 0)
    return size / xp.maximum(autocorrelation_time, 1 / np.log10(size))
