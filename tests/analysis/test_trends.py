import numpy as np
import pandas as pd
import pytest

import jaxbasis as jb
from jaxbasis.analysis.descriptions import describe_curve

TIMES = np.repeat(np.arange(8), 3)
SHAPES = {"up": TIMES / 7, "down": -TIMES / 7, "spike": 2.0 * (TIMES == 2)}


@pytest.fixture(scope="module")
def counts():
    """Of 4,000 genes, 20 double, 20 halve, and 20 have a spike at one time."""
    rng = np.random.default_rng(0)
    changes = np.pad(np.repeat(list(SHAPES.values()), 20, axis=0), ((0, 3940), (0, 0)))
    means = rng.lognormal(5, 1, (4000, 1)) * 2**changes * rng.lognormal(0, 0.15, changes.shape)
    return pd.DataFrame(
        rng.poisson(means), columns=[f"{time}h_rep{index % 3}" for index, time in enumerate(TIMES)]
    ).rename(index="gene_{}".format)


@pytest.fixture(scope="module")
def fit(counts):
    return jb.decompose(counts)


def test_a_few_responders_get_their_own_curves_bases_and_modules(fit, counts):
    trends = jb.detect_trends(fit).reindex(counts.index)
    assert trends["direction"][:60].eq(np.repeat(["up", "down", "up"], 20)).mean() > 0.9
    assert (trends["changed"][60:] == 1).sum() <= 5 and (trends["peak_time"][40:60] == 2).all()
    for predict in (fit.predict, fit.reconstruct):
        changes = predict([0, 2, 7], counts.index[:60]).to_numpy().reshape(3, 20, 3)
        np.testing.assert_allclose(
            np.median(changes[..., 1:] - changes[..., :1], axis=1), [[2 / 7, 1], [-2 / 7, -1], [2, 0]], atol=0.25
        )
    assert jb.cluster(fit).nunique() == 4


def test_the_order_of_rows_and_columns_changes_nothing(fit, counts):
    other = jb.decompose(counts.sample(frac=1, random_state=0).sample(frac=1, axis="columns", random_state=0))
    np.testing.assert_allclose(other.weights.reindex_like(fit.weights), fit.weights, atol=1e-4)
    pd.testing.assert_frame_equal(jb.detect_trends(other).sort_index(), jb.detect_trends(fit).sort_index(), rtol=1e-4)
    assert jb.cluster(other).sort_index().equals(jb.cluster(fit).sort_index())


def test_a_band_is_wider_between_the_samples_around_a_spike(fit):
    widths = fit.predict_interval([2, 2.5], "gene_40").diff("bound").to_numpy().ravel()
    assert widths[1] > 1.5 * widths[0]


@pytest.mark.parametrize("argument", ["control_genes", "size_factors"])
def test_controls_set_the_scale_where_all_genes_decay(argument):
    rng = np.random.default_rng(0)
    abundance = rng.lognormal(6, 1, (200, 1)) * 2 ** np.outer(np.arange(200) >= 20, -TIMES / 7)
    depths = 1e5 / abundance.sum(axis=0)
    table = pd.DataFrame(rng.poisson(abundance * depths), columns=TIMES)
    fit = jb.decompose(table, 2, **{argument: {"control_genes": table.index[:20], "size_factors": depths}[argument]})
    assert fit.predict([0, 7]).diff("time")[20:].median() == pytest.approx(-1, abs=0.07)


@pytest.mark.parametrize(
    ("curve", "description"),
    [
        ([0, 1, 0.5, 0.1, 0, 0], "up early, then back"),
        ([0, 0, 0, 0, -0.3, -1], "down late"),
        ([0, 0.1, 0, 0.1, 0, 0], "flat"),
        ([0, -1, 0, 1, 1, 1], "down early, then up"),
        ([0, 1, 0, 1, 0, 1], "oscillating"),
    ],
)
def test_curves_are_described_in_words(curve, description):
    assert describe_curve(np.array(curve), 0.3) == description
