import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist

import jaxbasis as jb
from jaxbasis.analysis import network


@pytest.mark.parametrize(
    ("n_genes", "n_leading", "n_pairs", "block"),
    [(60, 60, 7, 100), (60, 9, 7, 10**6), (5, 5, 500, 1), (30, 20, 200, 90)],
)
def test_blocks_find_the_pairs_that_brute_force_finds(n_genes, n_leading, n_pairs, block, monkeypatch):
    monkeypatch.setattr(network, "BLOCK_PAIR_COUNT", block)
    before, after = np.random.default_rng(n_genes).dirichlet(np.ones(4), (2, n_genes))
    change, every_pair = pdist(after) - pdist(before), np.transpose(np.triu_indices(n_genes, 1))
    sd = np.random.default_rng(0).uniform(0, 0.05, n_genes)
    change = np.sign(change) * np.maximum(np.abs(change) - 2 * np.hypot(*sd[every_pair.T]), 0)
    change[every_pair[:, 0] >= n_leading] = 0
    ordered = np.argsort(change)
    expected = every_pair[[*ordered[change[ordered] < 0][:n_pairs], *ordered[change[ordered] > 0][-n_pairs:]]]
    assert sorted(network.search_pairs(before, after, sd, n_leading, n_pairs)[0].tolist()) == sorted(expected.tolist())


@pytest.mark.parametrize("n_genes", [0, 1, 10])
def test_nothing_changed_gives_no_pairs(n_genes):
    shares = np.random.default_rng(0).dirichlet(np.ones(3), n_genes)
    assert network.search_pairs(shares, shares, np.zeros(n_genes), n_genes, 5)[0].shape == (0, 2)


def test_a_moved_peak_makes_pairs_and_a_fold_change_makes_none():
    rng, times = np.random.default_rng(0), np.repeat(np.arange(8), 3)
    centers = np.tile(rng.uniform(1, 6, 300), (2, 1))
    centers[:, :2] = [[2, 2], [2, 5]]
    means = rng.lognormal(3, 1.5, (300, 1)).clip(5) * 4 ** np.exp(-((times - centers[..., None]) ** 2) / 3)
    means[:, :2] *= 20
    means[1, 2:30] *= 4
    counts = rng.poisson(means * rng.lognormal(0, 0.1, means.shape))
    fit = jb.decompose({name: pd.DataFrame(row, columns=times) for name, row in zip("ab", counts, strict=True)}, 4)
    for method in ("curves", "weights"):
        pairs = jb.changed_pairs(fit, jb.compare(fit), method=method).set_index(["gene_a", "gene_b"])
        assert set(pairs.index.get_level_values("gene_a")) == {"1"}
        assert pairs.loc[("1", "0"), "coregulation"] == "lost"
