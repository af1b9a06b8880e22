from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import jaxbasis as jb
from jaxbasis.data import scales
from jaxbasis.data.blocks import BlockMatrix

RNG = np.random.default_rng(0)
BULK = RNG.poisson(RNG.lognormal(4, 1.5, (300, 1)) * RNG.lognormal(0, 0.2, (300, 72))).astype(float)
CELLS = RNG.poisson(RNG.lognormal(-0.5, 1, (300, 1)) * RNG.lognormal(0, 0.3, 400)).astype(float)
NORMALIZED = CELLS / CELLS.sum(axis=0) * 300


@pytest.mark.parametrize(
    ("values", "are_cells", "expected"),
    [
        (BULK, False, "counts"),
        (BULK / BULK.sum(axis=0) * 1e6, False, "counts"),
        (BULK + RNG.random(BULK.shape), False, "counts"),
        (RNG.lognormal(5, 0.6, (300, 1)) * RNG.lognormal(0, 0.2, (300, 12)), False, "counts"),
        (np.log2(BULK + 1), False, "scale"),
        (np.log2((BULK + 0.5) / 20), False, "scale"),
        (jb.simulate_trends(8).table.to_numpy() + 10, False, "scale"),
        (jb.simulate_trends(8).table.to_numpy(), False, "none"),
        (CELLS, True, "counts"),
        (NORMALIZED, True, "counts"),
        (NORMALIZED[:50], True, "counts"),
        (np.log1p(NORMALIZED), True, "scale"),
    ],
)
def test_the_transform_follows_what_the_numbers_are(values, are_cells, expected):
    assert scales.choose_transform(BlockMatrix.from_values(values).summary, are_cells) == expected


@pytest.mark.parametrize(
    ("values", "code"), [(BULK, -1), (BULK, -9999), (np.log2(BULK + 1), -9999), (np.log2(BULK + 1) - 6, 9999)]
)
def test_a_placeholder_is_named(values, code):
    table = pd.DataFrame(values, copy=True).add_prefix("gene_", axis="index")
    table.iloc[7, 5] = code
    with pytest.raises(jb.InputError, match=f"value {code} of gene 'gene_7' in '5'"):
        jb.decompose(table)


@pytest.mark.parametrize(
    ("values", "time", "is_anndata", "expected"),
    [
        (BULK, np.arange(72) % 6, True, False),
        (BULK, RNG.random(72), True, False),
        (np.log2(BULK + 1), np.arange(72) % 6, True, False),
        (CELLS, RNG.random(400), True, True),
        (CELLS, np.arange(400) % 4, False, True),
        (RNG.normal(size=(40, 400)), np.arange(400) % 4, True, True),
        (RNG.normal(size=(40, 400)), np.arange(400), False, False),
    ],
)
def test_cells_are_told_from_bulk_samples_in_either_container(values, time, is_anndata, expected):
    course = replace(jb.TimeCourse.from_samples(pd.DataFrame(values), time), single_cells=is_anndata)
    assert scales.are_single_cells(course) == expected
