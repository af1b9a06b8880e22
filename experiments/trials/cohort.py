"""A cohort of single cells from two groups of donors. Its parameters are fixed; never tune them to a result."""

import numpy as np
import pandas as pd
from anndata import AnnData

CELLS_PER_DONOR = 300


def compute_bump(time, center, width):
    return np.exp(-0.5 * ((time[:, None] - center) / width) ** 2)


def simulate_cohort(donor_count, seed, has_changes=True, gene_count=1000):
    """Return the cells, with `donor_count` donors in each group, and whether each gene differs between the groups."""
    rng = np.random.default_rng(seed)
    donor = np.repeat(np.arange(2 * donor_count), CELLS_PER_DONOR)
    is_treated = donor >= donor_count
    time = rng.beta(*rng.uniform(1, 2, (2, 2 * donor_count))[:, donor])
    log_mean = rng.normal(size=gene_count) + rng.normal(size=gene_count) * compute_bump(
        time, rng.random(gene_count), 0.2
    )
    level, slope = rng.normal(size=(2, 2 * donor_count, gene_count)) * 0.2 * rng.lognormal(0, 0.5, gene_count)
    log_mean += level[donor] + slope[donor] * (2 * time[:, None] - 1)

    is_changed = (np.arange(gene_count) < gene_count // 10) & has_changes
    effect = np.where(np.arange(gene_count) % 2, 0.7, 1.2 * compute_bump(time, rng.random(gene_count), 0.15))
    log_mean += is_treated[:, None] * effect * is_changed * rng.choice([-1, 1], gene_count)
    depth = rng.lognormal(0, 0.3, len(donor)) * rng.lognormal(0, 0.3, 2 * donor_count)[donor]
    counts = rng.negative_binomial(5, 5 / (5 + depth[:, None] * np.exp(log_mean)))

    obs = pd.DataFrame(
        {"time": time, "condition": np.where(is_treated, "treated", "control"), "donor": donor.astype(str)}
    )
    genes = pd.Index([f"gene_{index}" for index in range(gene_count)])
    cells = AnnData(counts.astype(np.float32), obs.add_prefix("cell_", axis="index"), pd.DataFrame(index=genes))
    return cells, pd.Series(is_changed, genes)
