"""Clustered gene trends in the style of McDowell et al. (2018), with the best clustering that they allow."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from jaxtyping import Float

# The SD of a gene's smooth deviation from its cluster's mean, and that of its white noise.
REGIMES = {"easy": (0.15, 0.2), "hard": (0.5, 0.5)}
LENGTH_SCALE = 0.2


@dataclass(frozen=True)
class SimulatedTrends:
    """What `simulate_trends` returns.

    Attributes:
        table: The data, as genes x times.
        clusters: Each gene's true cluster, numbered from 1.
        oracle: Each gene's nearest true cluster mean, under the true covariance.
        means: The true means, as clusters x times.
        covariance: The covariance of a gene about its cluster's mean, as times x times.
    """

    table: pd.DataFrame
    clusters: pd.Series
    oracle: pd.Series
    means: pd.DataFrame
    covariance: Float[np.ndarray, "time time"]


def simulate_trends(
    n_times: int = 100,
    regime: Literal["easy", "hard"] = "easy",
    n_genes: int = 1050,
    n_clusters: int = 5,
    seed: int = 0,
) -> SimulatedTrends:
    """Simulate clustered trends. A gene is its cluster's Gaussian-process draw, plus a draw and noise of its own.

    Args:
        n_times: The number of evenly spaced times in [0, 1].
        regime: A gene's own draw and noise have SDs of 0.15 and 0.2 if "easy", and both 0.5 if "hard".
        n_genes: The number of genes.
        n_clusters: The number of clusters, which are of equal size.
        seed: The random seed.
    """
    rng = np.random.default_rng(seed)
    deviation_sd, noise_sd = REGIMES[regime]
    times = np.linspace(0, 1, n_times)
    kernel = np.exp(-0.5 * np.square((times[:, None] - times) / LENGTH_SCALE))
    root = np.linalg.cholesky(kernel + 1e-9 * np.eye(n_times))

    means = rng.normal(size=(n_clusters, n_times)) @ root.T
    clusters = np.arange(n_genes) * n_clusters // n_genes
    values = means[clusters] + deviation_sd * rng.normal(size=(n_genes, n_times)) @ root.T
    values += noise_sd * rng.normal(size=values.shape)

    covariance = deviation_sd**2 * kernel + noise_sd**2 * np.eye(n_times)
    whitened_means = np.linalg.solve(covariance, means.T)
    oracle = np.argmax(values @ whitened_means - 0.5 * np.sum(means.T * whitened_means, axis=0), axis=1)

    genes = pd.Index([f"gene_{number}" for number in range(1, n_genes + 1)], name="gene")
    return SimulatedTrends(
        table=pd.DataFrame(values, index=genes, columns=times),
        clusters=pd.Series(clusters + 1, index=genes, name="cluster"),
        oracle=pd.Series(oracle + 1, index=genes, name="cluster"),
        means=pd.DataFrame(means, range(1, n_clusters + 1), times),
        covariance=covariance,
    )
