"""Single cells in two conditions, with planted changes between them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

CONDITIONS = ("healthy", "disease")
KINDS = {"shape": 0.1, "level": 0.1, "delay": 0.1, "unchanged": 0.4, "flat": 0.15, "noisy": 0.15}
FOLD_CHANGE = 2.0
DELAY = 0.2
DISPERSION, NOISY_DISPERSION = 0.1, 3.0
ROUGH_TIME_SD = 0.1


@dataclass(frozen=True)
class SimulatedCells:
    """What `simulate_cells` returns.

    Attributes:
        counts: Cells x genes.
        velocity: The slope of the expected count, with noise.
        cells: Each cell's `condition`, true `time`, and `rough_time`, which is the time with noise of SD 0.1.
        kinds: Each gene's kind. "shape", "level" and "delay" genes differ between the conditions; "unchanged", "flat"
            and "noisy" genes do not.
    """

    counts: pd.DataFrame
    velocity: pd.DataFrame
    cells: pd.DataFrame
    kinds: pd.Series

    def to_anndata(self) -> Any:
        """Return the counts as AnnData, with `cells` as `obs`, `kinds` in `var` and the layer `velocity`."""
        from anndata import AnnData

        return AnnData(
            self.counts.astype(np.float32),
            self.cells.copy(),
            self.kinds.to_frame(),
            layers={"velocity": self.velocity.to_numpy()},
        )


def simulate_cells(n_cells: int = 2000, n_genes: int = 300, seed: int = 0) -> SimulatedCells:
    """Negative binomial counts on [0, 1]. A gene's mean is a floor plus a bump, which may peak beyond either end.

    In the second condition a "shape" gene peaks in the other half of the time, a "level" gene is doubled or halved,
    and a "delay" gene peaks 0.2 later. "Flat" and "noisy" genes have no bump; noisy ones are 30 times as dispersed.

    Args:
        n_cells: The number of cells, which alternate between the conditions "healthy" and "disease".
        n_genes: The number of genes, of which 30% differ between the conditions.
        seed: The random seed.
    """
    rng = np.random.default_rng(seed)
    kinds = np.array(list(KINDS))[
        np.searchsorted(np.cumsum(list(KINDS.values())), (np.arange(n_genes) + 0.5) / n_genes)
    ]
    time, is_diseased = rng.uniform(size=(n_cells, 1)), np.arange(n_cells)[:, None] % 2 == 1

    peak, width = rng.uniform(-0.05, 1.05, n_genes), rng.uniform(0.12, 0.3, n_genes)
    peak = np.where(kinds == "delay", peak * (1 - DELAY), peak)
    shifted_peak = np.select([kinds == "shape", kinds == "delay"], [(peak + 0.5) % 1, peak + DELAY], peak)
    height = np.where(np.isin(kinds, ["flat", "noisy"]), 0, rng.uniform(2, 8, n_genes))
    fold_change = np.where(kinds == "level", FOLD_CHANGE ** rng.choice([-1, 1], n_genes), 1)
    floor = rng.lognormal(0, 1, n_genes) * np.where(is_diseased, fold_change, 1) * rng.lognormal(0, 0.3, (n_cells, 1))

    distance = (time - np.where(is_diseased, shifted_peak, peak)) / width
    bump = floor * height * np.exp(-0.5 * distance**2)
    counts = _draw_negative_binomial(floor + bump, np.where(kinds == "noisy", NOISY_DISPERSION, DISPERSION), rng)
    velocity = -bump * distance / width + 2 * (floor + bump) * rng.normal(size=bump.shape)

    cells = pd.Index([f"cell_{number}" for number in range(1, n_cells + 1)], dtype=object)
    genes = pd.Index([f"{kind}_{number}" for number, kind in enumerate(kinds, 1)], dtype=object)
    observations = {
        "condition": pd.Categorical.from_codes(is_diseased[:, 0].astype(int), CONDITIONS),
        "time": time[:, 0],
        "rough_time": rng.normal(time[:, 0], ROUGH_TIME_SD),
    }
    return SimulatedCells(
        counts=pd.DataFrame(counts, cells, genes),
        velocity=pd.DataFrame(velocity, cells, genes),
        cells=pd.DataFrame(observations, cells),
        kinds=pd.Series(kinds, genes, name="kind", dtype=object),
    )


def _draw_negative_binomial(
    mean: Float[np.ndarray, "cell gene"], dispersion: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    return rng.poisson(rng.gamma(1 / dispersion, mean * dispersion))
