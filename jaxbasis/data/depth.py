"""Sequencing depth: how many counts a sample or cell yields for one unit of expression."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxbasis.data.blocks import BlockMatrix
from jaxbasis.data.scales import COUNT_LIMIT
from jaxbasis.errors import InputError, format_names

MIN_GENE_COUNT = 50  # with fewer genes, their own changes are confounded with the depth
FAILED_DEPTH = 0.02
STABLE_FRACTION = 0.1  # of the genes, by precision, that are assumed not to change
STABILITY_EXPONENT = 4
MIN_DISPERSION = 0.02  # bulk genes that vary less than this are all equally stable
ROUND_COUNT = 20


def estimate_bulk_depths(
    counts: Float[np.ndarray, "gene sample"],
    limit: float,
    samples: pd.Index,
    controls: Bool[np.ndarray, " gene"] | None,
) -> Float[np.ndarray, " sample"] | None:
    """Return each sample's typical ratio to the genes' geometric means; None for few genes."""
    counts = counts if controls is None else counts[controls]
    expressed = np.ma.masked_invalid(counts[np.mean(counts >= limit, axis=1) >= 0.5])
    if controls is not None and not len(expressed):
        raise InputError(f"No control gene reaches a count of {limit:g} in half of the samples; choose others.")
    if controls is None and len(expressed) < MIN_GENE_COUNT:
        return None
    depth = np.ma.mean(expressed / expressed.mean(axis=1, keepdims=True), axis=0)
    if (failed := np.ma.filled(depth < FAILED_DEPTH * np.ma.median(depth), False)).any():
        raise InputError(
            f"Remove these samples, with under {FAILED_DEPTH:.0%} of the usual counts: {format_names(samples[failed])}."
        )
    # Genes near the limit have zeros in shallow samples, and without those their median would be too high.
    logs = np.ma.log(np.ma.maximum(expressed, limit / 20))
    offsets = np.ma.median(logs - logs.mean(axis=1, keepdims=True), axis=0).filled(0)
    is_seen, logs, means = ~np.ma.getmaskarray(logs), logs.filled(0), expressed.mean(axis=1).filled()
    # A median moves when many genes change one way, so it is only the start of a mean over the stablest genes.
    for _ in range(ROUND_COUNT):
        levels = np.sum((logs - offsets) * is_seen, axis=1) / is_seen.sum(axis=1)
        residuals = (logs - offsets - levels[:, None]) * is_seen
        observed = np.vecdot(residuals, residuals) / is_seen.sum(axis=1)
        weights = _weight_by_stability(observed, limit / COUNT_LIMIT / means + MIN_DISPERSION)
        offsets += weights @ residuals / np.maximum(weights @ is_seen, 1e-300)
    return np.exp(offsets - offsets.mean())


def _weight_by_stability(observed: Float[np.ndarray, " gene"], expected: np.ndarray) -> Float[np.ndarray, " gene"]:
    """A gene counts by its precision, and far less if its variance exceeds `expected` by more than the stablest's."""
    excess = np.maximum(observed / expected, 1)
    stable = np.quantile(excess, STABLE_FRACTION, weights=1 / expected, method="inverted_cdf")
    return (stable / np.maximum(excess, stable)) ** STABILITY_EXPONENT / expected


def estimate_cell_depths(counts: BlockMatrix) -> Float[np.ndarray, " cell"] | None:
    """Return each cell's total relative to the median total; None for too few genes."""
    if counts.shape[0] < MIN_GENE_COUNT:
        return None
    totals = counts.summary.totals
    if not totals.any():
        raise InputError("Every count is 0.")
    return np.maximum(totals / np.median(totals[totals > 0]), 1e-3)


def estimate_composition(
    rates: Float[np.ndarray, "gene pool"],
    variances: np.ndarray,
    depths: Float[np.ndarray, " pool"],
    controls: Bool[np.ndarray, " gene"] | None,
) -> Float[np.ndarray, " pool"]:
    """Return the factor by which each pool's rates are too high, since totals make all genes fall where a few rise.

    It is a weighted mean of the genes' relative rates: linear in the counts, and so unbiased at any depth.
    """
    shares, factors = depths / depths.sum(), np.ones(len(depths))
    is_used = (rates @ shares > 0) & (True if controls is None else controls)
    rates, variances = rates[is_used], variances[is_used]
    if controls is not None and not rates.any(axis=0).all():
        raise InputError(
            "The control genes have no counts in some pools of cells; choose others, or give size_factors."
        )
    squares = rates**2
    for _ in range(ROUND_COUNT if len(rates) else 0):
        means = rates @ (shares / factors)
        observed = np.maximum(squares @ (shares / factors**2) / means**2 - 1, 0) + 1e-12
        expected = variances @ (shares / factors**2) / means**2 + 1e-12
        weights = _weight_by_stability(observed, expected)
        previous, factors = factors, np.maximum(weights / means @ rates / weights.sum(), 1e-3)
        factors /= factors @ shares
        if np.allclose(factors, previous, rtol=1e-6, atol=0):
            break
    return factors
