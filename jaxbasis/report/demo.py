"""The demo's report: the three analyses on one page, after a check of their results against the simulated truth."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxbasis.analysis.enrichment import Enrichment
from jaxbasis.basis.result import Decomposition
from jaxbasis.basis.simulate_cells import SimulatedCells
from jaxbasis.report import comparison as comparison_report
from jaxbasis.report import decomposition, latent_time, search
from jaxbasis.report.page import Block, Section, render_table

if TYPE_CHECKING:
    from jaxbasis.dgplvm.result import LatentTimePosterior


def build_sections(
    simulated: SimulatedCells,
    posterior: "LatentTimePosterior",
    fit: Decomposition,
    tables: decomposition.GeneTables,
    comparison: pd.DataFrame,
    pairs: pd.DataFrame,
    enrichment: Enrichment,
) -> list[Section]:
    steps = {
        "1. Time": latent_time.build_sections(posterior),
        "2. Bases": [section for section in decomposition.build_sections(fit, tables) if section.title != search.TITLE],
        "3. Comparison": comparison_report.build_sections(fit, comparison, pairs, enrichment=enrichment),
    }
    numbered = [Section(f"{step}: {title}", blocks) for step, parts in steps.items() for title, blocks in parts]
    return [
        Section("The simulation and its truth", _present_truth(simulated, posterior.summary, comparison)),
        *numbered,
    ]


def _present_truth(simulated: SimulatedCells, times: pd.DataFrame, comparison: pd.DataFrame) -> list[Block]:
    cells = simulated.cells.loc[times.index]
    rough, inferred = (np.sqrt(np.mean((time - cells["time"]) ** 2)) for time in (cells["rough_time"], times["mean"]))
    coverage = cells["time"].between(times["q05"], times["q95"]).mean()
    counts = comparison.groupby(simulated.kinds.rename("planted")).agg(
        genes=("changed", "size"), reported=("changed", "sum"), shape=("shape", "median"), level=("scale", "median")
    )
    return [
        f"These {len(cells):,} cells are simulated, half healthy and half diseased, each with a rough time. Step 1 "
        "sharpens the times, step 2 describes the genes as mixes of a few curves along them, and step 3 finds the "
        "genes that differ. Each gene is named after what was planted in it: a change of shape or level, a delay, or "
        "no change (unchanged, flat and noisy). The 'pathways' are those six kinds.",
        f"The rough times were off by {rough:.3f} (root mean square) and the inferred ones by {inferred:.3f}. "
        f"The 90% intervals hold the true time for {coverage:.0%} of cells.",
        render_table(
            counts.reset_index(), "How many genes of each kind were reported as changed, and their median scores."
        ),
    ]
