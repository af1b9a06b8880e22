"""The benchmarks' simulated inputs. Each is made once, by a process of its own, and kept in out/benchmarks/.

python -m benchmarks.inputs KIND SIZE
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import jaxbasis as jb
from experiments.provenance import ROOT

USUAL_GENE_COUNT, USUAL_TIMED_CELL_COUNT = 2000, 500
CELL_COUNT, SET_COUNT, TIMING_GENE_COUNT, GENES_PER_CELL = 1000, 50, 12, 20_000
DONOR_COUNT = 16


def get_directory(kind, size):
    """Return the directory that the function `write_KIND` fills."""
    if not _get_path(kind, size).exists():
        subprocess.run([sys.executable, "-m", "benchmarks.inputs", kind, str(size)], check=True)
    return _get_path(kind, size)


def write_study(gene_count, out):
    """1,000 cells in two conditions, 48 of them as bulk tables, 50 gene sets, and a fit with 5 bases."""
    simulated = jb.simulate_cells(CELL_COUNT, gene_count)
    cells = simulated.to_anndata()
    del cells.layers["velocity"]
    cells.write_h5ad(out / "cells.h5ad")

    counts, samples = simulated.counts[:48].T.rename_axis("gene"), simulated.cells[:48].rename_axis("sample")
    counts.to_csv(out / "counts.csv")
    samples[["time", "condition"]].to_csv(out / "samples.csv")
    long = counts.reset_index().melt("gene", var_name="sample").join(samples[["time", "condition"]], on="sample")
    long.to_csv(out / "long.csv", index=False)

    rng = np.random.default_rng(0)
    sets = ([f"set_{number}", "", *rng.choice(counts.index, 150, replace=False)] for number in range(SET_COUNT))
    (out / "sets.gmt").write_text("\n".join(map("\t".join, sets)))
    jb.decompose(cells, 5, time="time", condition="condition").save(out / "fit.nc")


def write_timed_cells(cell_count, out):
    """Cells x 12 genes with velocity and a rough time."""
    jb.simulate_cells(cell_count, TIMING_GENE_COUNT).to_anndata().write_h5ad(out / "cells.h5ad")


def write_trends(gene_count, out):
    """Genes x 100 times, shifted to be positive, as the peers need."""
    np.save(out / "values.npy", np.ascontiguousarray(simulate_positive_trends(gene_count)))


def write_sparse_cells(cell_count, out):
    """Counts, 5% of them non-zero, of 20,000 genes that each peak at their own time, from 16 donors in two groups."""
    import h5py
    from anndata import AnnData
    from anndata.io import sparse_dataset, write_elem
    from scipy import sparse

    rng = np.random.default_rng(0)
    time, donor = rng.random(cell_count), rng.integers(DONOR_COUNT, size=cell_count)
    levels = rng.lognormal(0, 1, GENES_PER_CELL) * rng.lognormal(0, 0.2, (DONOR_COUNT, GENES_PER_CELL))
    peaks = np.tile(rng.random(GENES_PER_CELL), (2, 1))
    peaks[1, :1000] = rng.random(1000)

    def draw_counts(cells):
        """By thinning: each gene's events at its peak rate are spread over the cells, and some are kept."""
        donors = [cells[donor[cells] == each] - cells[0] for each in range(DONOR_COUNT)]
        parts = []
        for each, rows in enumerate(donors):
            genes = np.repeat(np.arange(GENES_PER_CELL), rng.poisson(0.067 * levels[each] * len(rows)))
            rows = rng.choice(rows, len(genes))
            rate = 0.3 + np.exp(-20 * (time[cells[0] + rows] - peaks[each % 2, genes]) ** 2)
            parts.append(np.stack([rows, genes])[:, 1.3 * rng.random(len(genes)) < rate])
        entries = np.hstack(parts).astype(np.int32)
        return sparse.csr_matrix((np.ones(entries.shape[1], np.float32), entries), (len(cells), GENES_PER_CELL))

    obs = pd.DataFrame({"time": time, "condition": np.array(["healthy", "disease"])[donor % 2], "donor": donor})
    var = pd.DataFrame(index=[f"gene_{index}" for index in range(GENES_PER_CELL)])
    AnnData(obs=obs.rename(index="cell_{}".format), var=var).write_h5ad(out / "cells.h5ad")
    blocks = map(draw_counts, np.array_split(np.arange(cell_count), -(-cell_count // 5000)))
    with h5py.File(out / "cells.h5ad", "r+") as file:
        write_elem(file, "X", next(blocks), dataset_kwargs={"chunks": (2**17,)})
        for block in blocks:
            sparse_dataset(file["X"]).append(block)


def simulate_positive_trends(gene_count, seed=0):
    table = jb.simulate_trends(100, "easy", gene_count, seed=seed).table
    return table - table.to_numpy().min() + 0.01


def _get_path(kind, size):
    return ROOT / "out" / "benchmarks" / f"{kind}_{size}"


if __name__ == "__main__":
    kind, size = sys.argv[1:]
    _get_path(kind, size).parent.mkdir(parents=True, exist_ok=True)
    partial_directory = Path(tempfile.mkdtemp(dir=_get_path(kind, size).parent))
    globals()[f"write_{kind}"](int(size), partial_directory)
    partial_directory.rename(_get_path(kind, size))
