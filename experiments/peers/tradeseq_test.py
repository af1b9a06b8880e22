"""python tradeseq_test.py DIRECTORY: tradeSeq's test of conditions on counts.csv and samples.csv, into result.csv."""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import tradeseq
from anndata import AnnData

directory = Path(sys.argv[1])
counts, samples = (pd.read_csv(directory / f"{name}.csv", index_col=0) for name in ("counts", "samples"))
cells = AnnData(counts.T.to_numpy(), samples[["condition"]].astype("category").rename(index=str))
cells.layers["counts"] = cells.X
cells.obsm["pseudotime"], cells.obsm["cell_weights"] = samples[["time"]].to_numpy(), np.ones((len(samples), 1))
start = time.perf_counter()
tradeseq.fit_gam(cells, conditions_key="condition", verbose=False)
p_values = tradeseq.condition_test(cells)["pvalue"]
pd.DataFrame({"p_value": p_values, "seconds": time.perf_counter() - start}).to_csv(
    directory / "result.csv", index=False
)
