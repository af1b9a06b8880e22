"""One way of finding modules, on one simulated data set."""

import time
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.mixture import GaussianMixture

import jaxbasis as jb
from experiments.trials import dpgp, paper_protocol

FINE_TIME_COUNT, MISSING_FRACTION = 400, 0.3
KMEANS_START_COUNT = 3  # for each k


class SimulatedGenes(NamedTuple):
    table: pd.DataFrame
    clusters: pd.Series
    means: np.ndarray
    covariance: np.ndarray


def simulate_genes(regime, n_times, gaps, seed):
    """With `gaps`, the times are a random subset of 400 even ones, and each value is missing with probability 0.3."""
    truth = jb.simulate_trends(FINE_TIME_COUNT if gaps else n_times, regime, seed=seed)
    rng = np.random.default_rng([seed, n_times])
    time_indices = np.sort(rng.choice(truth.table.shape[1], n_times, replace=False))
    table = truth.table.iloc[:, time_indices]
    table = table.mask(rng.random(table.shape) < MISSING_FRACTION * gaps)
    table = table.dropna(how="all")  # no method can assign a gene that has no value
    return SimulatedGenes(
        table,
        truth.clusters[table.index],
        truth.means.to_numpy()[:, time_indices],
        truth.covariance[time_indices][:, time_indices],
    )


def time_call(function, *arguments, **keywords):
    """Return the call's result and its CPU-seconds."""
    start = time.process_time()
    return function(*arguments, **keywords), time.process_time() - start


def select_kmeans_by_silhouette(points):
    """Return the labels at the best k from 2 to 20, as in the paper, and those at the true k of 5."""
    labelings = {k: KMeans(k, n_init=KMEANS_START_COUNT, random_state=0).fit_predict(points) for k in range(2, 21)}
    distances = squareform(pdist(points))
    best_labels = max(labelings.values(), key=lambda labels: silhouette_score(distances, labels, metric="precomputed"))
    return best_labels, labelings[5]


def interpolate_missing(table):
    """Interpolate each gene linearly, for methods that accept no missing values."""
    times, rows = table.columns.to_numpy(float), table.to_numpy()
    return np.array(
        [
            np.interp(times, times[is_observed], row[is_observed])
            for row, is_observed in zip(rows, ~np.isnan(rows), strict=True)
        ]
    )


def cluster_by_protocol(data, seed):
    (weights, steps), seconds = time_call(paper_protocol.fit_weights, data.table, seed)
    labels, five_labels = select_kmeans_by_silhouette(weights)
    return labels, {
        "fit_seconds": seconds,
        "steps": steps,
        "ari_told_five": adjusted_rand_score(data.clusters, five_labels),
    }


def cluster_by_jaxbasis(data, seed, basis_count=None):
    fit, seconds = time_call(jb.decompose, data.table, basis_count, seed=seed, progress=False)
    return jb.cluster(fit)[data.table.index], {"fit_seconds": seconds, "steps": fit.n_steps, "n_bases": fit.n_bases}


def cluster_by_kmeans(data, seed):
    labels, five_labels = select_kmeans_by_silhouette(interpolate_missing(data.table))
    return labels, {"ari_told_five": adjusted_rand_score(data.clusters, five_labels)}


def cluster_by_mixture(data, seed):
    """One shared covariance, as our own mixture has, and 2 to 10 components by BIC."""
    points = interpolate_missing(data.table)
    mixtures = (GaussianMixture(k, covariance_type="tied", random_state=seed).fit(points) for k in range(2, 11))
    return min(mixtures, key=lambda mixture: mixture.bic(points)).predict(points), {}


def cluster_by_dpgp(data, seed):
    labels, seconds = time_call(dpgp.sample_labels, data.table, data.table.columns, seed)
    return dpgp.compute_modal_labels(labels), {"fit_seconds": seconds}


def cluster_by_oracle(data, seed):
    """Assign each gene to the nearest true mean, under the true covariance of its observed values."""

    def find_nearest_mean(values):
        is_observed = ~np.isnan(values)
        whitened = np.linalg.solve(data.covariance[is_observed][:, is_observed], data.means[:, is_observed].T)
        return np.argmax(values[is_observed] @ whitened - 0.5 * np.sum(data.means[:, is_observed].T * whitened, axis=0))

    return np.apply_along_axis(find_nearest_mean, 1, data.table.to_numpy()), {}


METHODS = {
    "protocol": cluster_by_protocol,
    "default": cluster_by_jaxbasis,
    "ten_bases": lambda data, seed: cluster_by_jaxbasis(data, seed, paper_protocol.BASIS_COUNT),
    "kmeans": cluster_by_kmeans,
    "mixture": cluster_by_mixture,
    "dpgp": lambda data, seed: cluster_by_dpgp(data._replace(table=dpgp.standardize_genes(data.table)), seed),
    "dpgp_unscaled": cluster_by_dpgp,
    "oracle": cluster_by_oracle,
}


def find_modules(method, regime, n_times, gaps, seed):
    data = simulate_genes(regime, n_times, gaps, seed)
    labels, measures = METHODS[method](data, seed)
    return {"ari": adjusted_rand_score(data.clusters, labels), "n_modules": len(np.unique(labels))} | measures
