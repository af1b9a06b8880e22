from collections import Counter
from itertools import product
from math import factorial

import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import stats
from sklearn import metrics

import jaxbasis as jb
from experiments.trials import dpgp, modules, paper_protocol
from jaxbasis.basis.measurements import Measurements
from jaxbasis.basis.model import basis_model
from jaxbasis.basis.networks import PAPER_NETWORK, draw_parameters


def estimate_evidence(values, times, rng, draw_count=20_000):
    """Return one cluster's dense joint Gaussian density, averaged over prior draws of its hyperparameters."""
    prior_weights = stats.norm.pdf(np.log(dpgp.LENGTH_SCALES * (len(times) - 1)))
    length = rng.choice(dpgp.LENGTH_SCALES, (draw_count, 1, 1), p=prior_weights / prior_weights.sum())
    signal, noise = rng.lognormal(size=length.shape), stats.invgamma(12, scale=2).rvs(length.shape, rng)
    gene, column = np.nonzero(~np.isnan(values))
    kernel = np.exp(-0.5 * ((times[column, None] - times[column]) / length) ** 2)
    covariance = kernel * (1 + signal * (gene[:, None] == gene)) + noise * np.eye(len(gene))
    observed = values[gene, column]
    return np.mean(np.exp(-0.5 * (np.linalg.inv(covariance) @ observed @ observed + np.linalg.slogdet(covariance)[1])))


def build_partition(labels):
    return frozenset(tuple(np.flatnonzero(np.equal(labels, label))) for label in labels)


def test_dpgp_samples_the_exact_posterior_over_partitions():
    times, values = np.array([0, 0.3, 1]), np.array([[2.0, 1.5, -1.0], [1.6, np.nan, -1.4], [-1.0, -0.5, 0.5]])
    rng = np.random.default_rng(0)
    expected = {
        blocks: np.prod(
            [factorial(len(genes) - 1) * estimate_evidence(values[list(genes)], times, rng) for genes in blocks]
        )
        for blocks in dict.fromkeys(map(build_partition, product(range(3), repeat=3)))
    }
    counts = Counter(map(build_partition, dpgp.sample_labels(values, times, seed=0, burn_in=50, draws=4000)))
    for blocks, weight in expected.items():
        assert counts[blocks] / counts.total() == pytest.approx(weight / sum(expected.values()), abs=0.05)


def test_dpgp_recovers_clusters_with_missing_values():
    data = modules.simulate_genes("easy", 25, gaps=True, seed=100)
    assert data.table.isna().to_numpy().mean() == pytest.approx(0.3, abs=0.01)
    assert metrics.adjusted_rand_score(data.clusters, modules.cluster_by_dpgp(data, seed=0)[0]) > 0.98


def test_oracle_matches_the_simulator_without_missing_values():
    labels, _ = modules.cluster_by_oracle(modules.simulate_genes("hard", 10, gaps=False, seed=100), seed=0)
    np.testing.assert_array_equal(labels + 1, jb.simulate_trends(10, "hard", seed=100).oracle)


def test_protocol_model_has_the_log_density_of_basis_model():
    values, time = np.array([[1.0, np.nan, -1.0], [0.5, 0.2, 0.0]]), np.array([-5.0, 1.0, 5.0])
    data = Measurements(values, time, condition=np.zeros(3, int), size=np.ones(3), n_conditions=1)
    rng = np.random.default_rng(0)

    @jax.jit
    def compute_log_densities(networks, weights):
        protocol_density, _ = log_density(paper_protocol.model, (values, time, 2), {}, networks | {"weights": weights})
        return protocol_density, log_density(
            basis_model, (data, 2), {"noise_sd": 0.1}, networks | {"weights": weights[:, None]}
        )[0]

    np.testing.assert_allclose(
        *compute_log_densities(draw_parameters(PAPER_NETWORK, 2, rng), rng.random((2, 2))), rtol=1e-5
    )
