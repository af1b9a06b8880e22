"""A matrix that is streamed gives the observations that it gives when loaded."""

import tracemalloc

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import jaxbasis as jb
from jaxbasis.data import blocks
from jaxbasis.data.observations import prepare_observations


def build_cells(container=sparse.csr_array, cell_count=300, gene_count=60):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(-0.5, 1, gene_count), (cell_count, gene_count)).astype(np.float32)
    obs = pd.DataFrame({"t": rng.random(cell_count), "donor": rng.integers(4, size=cell_count)}).rename(index=str)
    obs.iloc[[0, 17], 0], counts[5] = np.nan, 0
    cells = anndata.AnnData(container(counts), obs)
    cells.layers["logs"] = container(np.log1p(100 * counts / counts.sum(axis=1, keepdims=True).clip(1)))
    return cells


def prepare_cells(*sources, **keys):
    return prepare_observations(jb.read(*sources, time="t", **keys)).arrays


@pytest.mark.parametrize(
    ("container", "storage", "layer"),
    [
        (sparse.csr_array, "h5ad", None),
        (sparse.csc_array, "h5ad", "logs"),
        (np.asarray, "h5ad", "logs"),
        (sparse.csr_array, "zarr", "logs"),
        (sparse.csr_array, "backed", None),
        (sparse.csc_array, "lazy", None),
        (sparse.csc_array, "memory", None),
    ],
)
def test_streamed_cells_give_the_observations_of_one_dense_block(container, storage, layer, tmp_path, monkeypatch):
    expected = prepare_cells(build_cells(np.asarray), layer=layer)
    monkeypatch.setattr(blocks, "BLOCK_VALUE_COUNT", 3000)
    cells, path = build_cells(container), tmp_path / ("cells.zarr" if storage == "zarr" else "cells.h5ad")
    (cells.write_zarr if storage == "zarr" else cells.write_h5ad)(path)
    openers = {"backed": lambda path: anndata.read_h5ad(path, "r"), "lazy": anndata.experimental.read_lazy}
    source = cells if storage == "memory" else openers.get(storage, str)(path)
    actual = prepare_cells(source, layer=layer, backed=True)
    xr.testing.assert_allclose(actual, expected, atol=1e-5)
    assert actual.attrs == expected.attrs == {"log_base": np.e if layer else 2}


@pytest.mark.parametrize("container", [sparse.csr_array, np.asarray])
def test_streamed_files_are_joined_by_gene_name(container, tmp_path):
    cells, paths = build_cells(container), [tmp_path / "a.h5ad", tmp_path / "b.h5ad"]
    cells[:100].copy().write_h5ad(paths[0])
    cells[100:, :2:-1].copy().write_h5ad(paths[1])
    xr.testing.assert_allclose(prepare_cells(*paths, backed=True), prepare_cells(*paths), atol=1e-5)


@pytest.mark.parametrize(("value", "message"), [(np.inf, "infinite"), (-9999, "-9999 of gene '7' in '250'")])
def test_a_bad_value_in_a_late_block_is_refused(value, message, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_VALUE_COUNT", 3000)
    cells = build_cells(np.asarray)
    cells.X[250, 7] = value
    with pytest.raises(jb.InputError, match=message):
        prepare_cells(cells, backed=True)


def test_peak_memory_is_a_fraction_of_the_matrix(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_VALUE_COUNT", 20_000)
    cells = build_cells(np.asarray, 10_000, 400)
    cells.obs["t"] = cells.obs["t"].round(1)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    tracemalloc.start()
    prepare_cells(tmp_path / "cells.h5ad", backed=True)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < cells.X.nbytes / 2
