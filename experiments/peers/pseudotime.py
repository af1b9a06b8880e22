"""python pseudotime.py METHOD DIRECTORY: each cell's time from the first cell of values.csv, into result.csv.

METHOD is Palantir or DPT. Each runs as its tutorial does, on the principal components of logged expression.
"""

import sys
from pathlib import Path

import pandas as pd
import scanpy as sc

method, directory = sys.argv[1], Path(sys.argv[2])
cells = sc.AnnData(pd.read_csv(directory / "values.csv", index_col=0))
if cells.n_vars > 2000:
    sc.pp.highly_variable_genes(cells, n_top_genes=2000, subset=True)
sc.pp.pca(cells, min(30, min(cells.shape) - 1))
neighbor_count = min(30, cells.n_obs // 3)
if method == "DPT":
    cells.uns["iroot"] = 0
    sc.pp.neighbors(cells, min(15, neighbor_count), transformer="sklearn")  # exact, and needs no compilation
    sc.tl.diffmap(cells)
    sc.tl.dpt(cells)
    times = cells.obs["dpt_pseudotime"]
else:
    import palantir

    palantir.utils.run_diffusion_maps(cells, n_components=10, knn=neighbor_count)
    palantir.utils.determine_multiscale_space(cells)
    options = {"knn": neighbor_count, "num_waypoints": min(500, cells.n_obs), "n_jobs": 1}
    times = palantir.core.run_palantir(cells, cells.obs_names[0], **options).pseudotime
times.rename("time").to_csv(directory / "result.csv")
