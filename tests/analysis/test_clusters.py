import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import jaxbasis as jb
from jaxbasis.analysis.mixture import run_em


def decompose_table(table):
    return jb.decompose(table, n_bases=10)


@pytest.fixture(scope="module")
def easy_simulation():
    return jb.simulate_trends(25, "easy", seed=101)


def test_separate_modules_are_found_and_counted(easy_simulation):
    fit = decompose_table(easy_simulation.table)
    modules = jb.cluster(fit)
    assert modules.index.equals(easy_simulation.table.index)
    assert adjusted_rand_score(modules, easy_simulation.clusters) > 0.99
    sizes = jb.cluster(fit, 3).value_counts().sort_index()
    assert sizes.index.tolist() == [1, 2, 3]
    assert sizes.is_monotonic_decreasing


def test_the_papers_kmeans_finds_well_separated_modules():
    two = jb.simulate_trends(25, "easy", n_clusters=2, seed=101)
    assert adjusted_rand_score(jb.cluster(decompose_table(two.table), method="kmeans"), two.clusters) > 0.99


def test_overlapping_modules_come_close_to_the_oracle():
    hard_simulation = jb.simulate_trends(25, "hard", seed=101)
    score = adjusted_rand_score(jb.cluster(decompose_table(hard_simulation.table)), hard_simulation.clusters)
    assert score > adjusted_rand_score(hard_simulation.oracle, hard_simulation.clusters) - 0.05


@pytest.mark.parametrize("shift", [0, 10])
def test_a_single_module_can_be_chosen(shift):
    table = jb.simulate_trends(25, "hard", n_clusters=1, seed=101).table
    assert set(jb.cluster(decompose_table(table + shift))) == {1}


def test_amplitude_does_not_split_a_module(easy_simulation):
    amplitude = np.random.default_rng(0).lognormal(0, 0.7, (len(easy_simulation.table), 1))
    modules = jb.cluster(decompose_table(easy_simulation.table * amplitude), 5)
    assert modules.attrs["method"] == "shape"
    assert adjusted_rand_score(modules, easy_simulation.clusters) > 0.9


def test_genes_without_a_trend_share_a_module(easy_simulation):
    flat = easy_simulation.clusters <= 2
    table = easy_simulation.table.copy()
    table[flat] = np.random.default_rng(0).normal(0, 0.2, (flat.sum(), 25))
    assert (jb.cluster(decompose_table(table), method="shape")[flat] == 1).mean() > 0.8


def test_em_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, 600)
    points = (rng.normal(size=(600, 4)) + 2 * np.eye(4)[labels]) @ rng.normal(size=(4, 4))
    mixture, log_likelihood = run_em(points, np.eye(3)[labels].T, shrinkage=0)
    peer = GaussianMixture(3, covariance_type="tied", tol=1e-7, means_init=mixture.means, random_state=0).fit(points)
    assert log_likelihood - 2 * np.log(2 * np.pi) == pytest.approx(peer.score(points), abs=1e-3)


@pytest.mark.parametrize("options", [{"n_clusters": 0}, {"n_clusters": 2000}, {"method": "ward"}])
def test_bad_options_are_refused(easy_simulation, options):
    with pytest.raises(jb.InputError, match="must be"):
        jb.cluster(decompose_table(easy_simulation.table), **options)
