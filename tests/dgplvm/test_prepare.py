import numpy as np
import pytest
from scipy import sparse

from jaxbasis.dgplvm.prepare import prepare_outputs
from jaxbasis.errors import InputError
from jaxbasis.io.cells import read_cells

TIME = np.linspace(0, 1, 200)


def prepare(values, velocity=None, transform="auto", genes=None, max_genes=30):
    return prepare_outputs(read_cells(values, velocity, time=TIME, time_sd=0.1), transform, genes, max_genes)


def test_unlogged_expression_is_logged_and_its_velocity_stays_its_derivative():
    values = np.exp(6 * TIME**2)[:, None]
    logged, slope = prepare(values, 12 * TIME[:, None] * values).values[..., 0].T
    np.testing.assert_allclose(logged, np.log1p(values[:, 0]))
    np.testing.assert_allclose(slope[1:-1], np.gradient(logged, TIME)[1:-1], rtol=1e-3)


@pytest.mark.parametrize("unit", [1, 1000])
def test_logged_expression_is_left_alone_in_any_unit(unit):
    values = unit * np.random.default_rng(0).uniform(2, 8, (200, 3))
    np.testing.assert_array_equal(prepare(values).values[:, 0], values)


def test_counts_lose_their_depth_and_the_genes_that_change_are_kept():
    random = np.random.default_rng(0)
    rates = np.full((200, 300), 5.0)
    rates[:, [7, 250]] *= np.exp(2 * TIME)[:, None]
    rates[:, 0], rates[5:, 1] = 0, 0
    counts = random.poisson(rates * np.exp(2 * TIME + random.normal(0, 0.3, 200))[:, None])
    result = prepare(counts, max_genes=2)
    assert list(result.genes) == ["7", "250"]
    reasons = result.excluded.set_index("name")["reason"]
    assert len(reasons) == 298 and "the same" in reasons["0"] and "5%" in reasons["1"] and "change most" in reasons["2"]
    np.testing.assert_allclose(prepare(sparse.csr_array(counts), max_genes=2).values, result.values)


def test_listed_genes_are_kept_in_their_order():
    values = np.sin(TIME[:, None] * [3, 5, 7, 0])
    result = prepare(values, genes=[2, "0"], max_genes=1)
    np.testing.assert_array_equal(result.values[:, 0], values[:, [2, 0]])
    assert list(result.genes) == ["2", "0"] and list(result.excluded["name"]) == ["1", "3"]
    for genes, message in ((["0", "Fos"], "not 'Fos'"), (["3"], "the same in every cell")):
        with pytest.raises(InputError, match=message):
            prepare(values, genes=genes)


def test_a_chance_zero_does_not_inflate_the_velocity():
    level = np.column_stack([100 * np.exp(TIME), 50 * np.exp(2 * TIME)])
    counts = level * (np.random.default_rng(0).random(level.shape) > 0.2)
    velocity = prepare(counts, level, transform="log").values[:, 1]
    assert np.nanmax(velocity) < 3


def test_velocity_that_says_nothing_is_dropped_with_a_note():
    result = prepare(np.sin(TIME[:, None] * [3, 5]), np.column_stack([np.zeros(200), np.full(200, np.nan)]))
    assert result.values.shape == (200, 1, 2) and "no usable velocity" in result.notes[-1]


def test_what_cannot_be_fitted_is_refused():
    with pytest.raises(InputError, match="negative"):
        prepare(np.sin(9 * TIME)[:, None], transform="log")
    with pytest.raises(InputError, match="No gene"):
        prepare(np.ones((200, 2)))
