"""One of the basis-decomposition paper's three variational families, on one simulated data set."""

import numpy as np
from sklearn.metrics import adjusted_rand_score

import jaxbasis as jb
from experiments.trials.modules import select_kmeans_by_silhouette, time_call
from experiments.trials.paper_protocol import BASIS_COUNT


def fit_inference_mode(network_posterior, weight_posterior, regime, n_times, seed):
    """Cluster the weights as the paper does, since `jb.cluster`'s default does not depend on them."""
    truth = jb.simulate_trends(n_times, regime, seed=seed)
    posteriors = {"network_posterior": network_posterior, "weight_posterior": weight_posterior}
    fit, seconds = time_call(jb.decompose, truth.table, BASIS_COUNT, seed=seed, progress=False, **posteriors)
    weights = fit.weights.loc[truth.table.index].squeeze("condition").to_numpy()
    labels, five_labels = select_kmeans_by_silhouette(weights)
    reconstruction = fit.reconstruct(truth.table.columns, truth.table.index).squeeze("condition").to_numpy()
    return {
        "ari": adjusted_rand_score(truth.clusters, labels),
        "ari_told_five": adjusted_rand_score(truth.clusters, five_labels),
        "rmse": np.sqrt(np.mean((reconstruction - truth.table.to_numpy()) ** 2)),
        "converged": fit.converged,
        "fit_seconds": seconds,
    }
