"""Draw the README's picture: python docs/overview.py"""

from pathlib import Path

import matplotlib.pyplot as plt

import jaxbasis as jb

simulated = jb.simulate_cells()
cells = simulated.to_anndata()
posterior = jb.infer_time(cells, time="rough_time", time_sd=0.1, method="approximate", max_genes=30)
fit = jb.decompose(cells, n_bases=5, time=posterior, condition="condition")

figure, (times, bases, gene) = plt.subplots(1, 3, figsize=(11, 2.8), layout="constrained")
for name, time, shade in (("rough", cells.obs["rough_time"], "0.75"), ("inferred", posterior.summary["mean"], "C0")):
    times.plot(cells.obs["time"], time, ".", color=shade, markersize=1.5, label=name)
times.set(title="1. Each cell's time", xlabel="true time", ylabel="estimated time")
times.legend(frameon=False, markerscale=6)
times.spines[["top", "right"]].set_visible(False)
jb.plot.bases(fit, ax=bases).set_title("2. Curves that all genes share")
jb.plot.gene_fit(fit, jb.compare(fit, "healthy", "disease").index[0], ax=gene).set_title("3. The most disrupted gene")
figure.savefig(Path(__file__).with_suffix(".png"), dpi=90)
