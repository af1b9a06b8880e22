"""Cells on a random tree, with their true times and fates."""

from typing import NamedTuple

import numpy as np
import pandas as pd


class SimulatedTree(NamedTuple):
    arguments: dict  # of `infer_time`
    time: np.ndarray
    fate: np.ndarray  # the tip that a cell would reach, even if it lies before the split
    splits: np.ndarray  # the time at which each tip leaves its parent; 0 for the first


def simulate_tree(tip_count, seed, cell_count=600, gene_count=30, noise_gene_count=0, has_velocity=True):
    """Genes are sinusoids of a time in [0, 1]. After a split, half of them drift from their parent's by N(0, 2²).

    The noise has an SD of 0.5 and two shared factors, and the rough time an error of 0.1. Noise genes have only those.
    """
    random, total = np.random.default_rng(seed), gene_count + noise_gene_count
    time = random.uniform(size=(cell_count, 1))
    fate = random.choice(tip_count, cell_count, p=random.dirichlet(np.full(tip_count, 8)))
    splits = np.append(0, np.sort(random.uniform(0.2, 0.7, tip_count - 1)))
    frequency, phase = random.uniform(2, 7, gene_count), random.uniform(0, 2 * np.pi, gene_count)
    lineages = [np.stack([np.sin(frequency * time + phase), frequency * np.cos(frequency * time + phase)])]
    for split in splits[1:]:
        progress = np.maximum(time - split, 0) / (1 - split)
        drift = random.normal(0, 2, gene_count) * (random.uniform(size=gene_count) < 0.5)
        shape = np.stack([progress**2 * (3 - 2 * progress), 6 * progress * (1 - progress) / (1 - split)])
        lineages.append(lineages[random.integers(len(lineages))] + drift * shape)
    outputs = np.pad(np.array(lineages)[fate, :, np.arange(cell_count)], [(0, 0), (0, 0), (0, noise_gene_count)])
    shared = random.normal(size=(cell_count, 2)) @ random.normal(0, 0.2, (2, total))
    genes = [f"gene_{index}" if index < gene_count else f"noise_{index}" for index in range(total)]
    cells = [f"cell_{index}" for index in range(cell_count)]
    values = pd.DataFrame(random.normal(outputs[:, 0] + shared, 0.5), cells, genes)
    velocity = pd.DataFrame(random.normal(outputs[:, 1], 5), cells, genes) if has_velocity else None
    rough = pd.Series(random.normal(time[:, 0], 0.1), cells)
    return SimulatedTree(
        {"values": values, "velocity": velocity, "time": rough, "time_sd": 0.1}, time[:, 0], fate, splits
    )
