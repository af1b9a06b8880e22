"""The time of each public function at the usual size and at ten times that, after imports and compilation.

    python -m benchmarks.functions [FUNCTION...]

The size is the number of genes, or of cells for latent time. Each entry of `CALLS` takes a new `Study` and returns the
call to be timed, so a call finds nothing that an earlier one cached in the fit.
"""

import sys
import tempfile
from fnmatch import fnmatch
from functools import cache, partial
from pathlib import Path

from anndata import read_h5ad
from matplotlib import pyplot

import jaxbasis as jb
from benchmarks import inputs
from benchmarks.harness import save_rows, time_call

KEYS, BETWEEN = {"time": "time", "condition": "condition"}, ("healthy", "disease")
MIN_TOTAL_SECONDS, MAX_REPEAT_COUNT = 0.5, 5
TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
OUTPUT_DIRECTORY = Path(TEMPORARY_DIRECTORY.name)


class Study:
    """The inputs at one size. `fit` is loaded anew for each instance."""

    def __init__(self, factor):
        self.factor, self.gene_count = factor, factor * inputs.USUAL_GENE_COUNT
        self.directory = inputs.get_directory("study", self.gene_count)
        self.cells, self.sets = self.directory / "cells.h5ad", self.directory / "sets.gmt"
        self.fit = jb.load(self.directory / "fit.nc")
        self.modules, self.comparison, self.pairs, self.enrichment = analyze_study(self.directory)

    def get_timed_cells(self):
        return inputs.get_directory("timed_cells", self.factor * inputs.USUAL_TIMED_CELL_COUNT) / "cells.h5ad"


@cache
def analyze_study(directory):
    fit = jb.load(directory / "fit.nc")
    comparison = jb.compare(fit, *BETWEEN)
    enrichment = jb.enrich(fit, directory / "sets.gmt", comparison)
    return jb.cluster(fit), comparison, jb.changed_pairs(fit, comparison), enrichment


def draw_plots(study):
    """Draw each figure of a decomposition and of a comparison."""
    fit, plot = study.fit, jb.plot
    plot.bases(fit), plot.gene_fit(fit, study.modules.index[0]), plot.trend_heatmap(fit), plot.samples(fit)
    plot.module(fit, study.modules, 1), plot.similarity(fit, study.modules), plot.disruption(study.comparison)
    plot.distances(fit, BETWEEN, BETWEEN[0]), plot.weight_shares(fit, BETWEEN, BETWEEN[0])
    plot.network(study.pairs, study.comparison), plot.pathways(study.enrichment, "disruption")
    plot.pathway_curve(fit, study.enrichment, "set_0")
    pyplot.close("all")


CALLS = {
    "read, table": lambda s: partial(jb.read, s.directory / "counts.csv", samples=s.directory / "samples.csv"),
    "read, long table": lambda s: partial(jb.read, s.directory / "long.csv"),
    "read, cells": lambda s: partial(jb.read, s.cells, **KEYS),
    "simulate_trends": lambda s: partial(jb.simulate_trends, n_genes=s.gene_count),
    "simulate_cells": lambda s: partial(jb.simulate_cells, 200, s.gene_count),
    "decompose, 5 bases": lambda s: partial(jb.decompose, s.cells, 5, progress=False, **KEYS),
    "decompose": lambda s: partial(jb.decompose, s.cells, progress=False, **KEYS),
    "load": lambda s: partial(jb.load, s.directory / "fit.nc"),
    "save": lambda s: partial(s.fit.save, OUTPUT_DIRECTORY / "fit.nc"),
    "predict": lambda s: s.fit.predict,
    "predict_interval": lambda s: partial(s.fit.predict_interval, [0.1, 0.3, 0.5, 0.7, 0.9]),
    "reconstruct": lambda s: s.fit.reconstruct,
    "project": lambda s: partial(s.fit.project, jb.read(s.cells, **KEYS)),
    "detect_trends": lambda s: partial(jb.detect_trends, s.fit),
    "cluster": lambda s: partial(jb.cluster, s.fit),
    "compute_module_probabilities": lambda s: partial(jb.compute_module_probabilities, s.fit, s.modules),
    "describe_modules": lambda s: partial(jb.describe_modules, s.fit, s.modules),
    "compare": lambda s: partial(jb.compare, s.fit, *BETWEEN),
    "changed_pairs": lambda s: partial(jb.changed_pairs, s.fit, s.comparison),
    "enrich": lambda s: partial(jb.enrich, s.fit, s.sets, s.comparison),
    "annotate": lambda s: partial(jb.annotate, read_h5ad(s.cells), s.fit, comparison=s.comparison),
    "plot": lambda s: partial(draw_plots, s),
    "write_report": lambda s: partial(
        jb.write_report, s.fit, OUTPUT_DIRECTORY / "report.html", modules=s.modules, comparison=s.comparison
    ),
    "infer_time": lambda s: partial(
        jb.infer_time, s.get_timed_cells(), time="rough_time", time_sd=0.1, method="approximate"
    ),
}


def measure_call(build_call, factor):
    """Return the shortest time of at least two calls, since the first may import and compile."""
    seconds = []
    while len(seconds) < 2 or (sum(seconds) < MIN_TOTAL_SECONDS and len(seconds) < MAX_REPEAT_COUNT):
        seconds.append(time_call(build_call(Study(factor)))[0])
    return min(seconds)


if __name__ == "__main__":
    rows = []
    for name in (name for name in CALLS if any(fnmatch(name, pattern) for pattern in sys.argv[1:] or ["*"])):
        usual, tenfold = (measure_call(CALLS[name], factor) for factor in (1, 10))
        rows.append({"case": name, "usual_s": usual, "tenfold_s": tenfold, "ratio": tenfold / usual})
    save_rows("functions", rows)
