"""A bulk time course of patients in two arms, with planted pathways."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

ARMS = ("placebo", "drug")
DAYS = (0, 1, 3, 7, 14)
# Natural-log fold changes, by arm and day.
RESPONSES = {
    "acute response": [[0, 1.2, 0.6, 0.1, 0], [0, 1.2, 0.6, 0.1, 0]],
    "metabolism": [[0, -0.5, -0.9, -0.9, -0.9], [0, -0.5, -0.9, -0.9, -0.9]],
    "repair": [[0, 0, 0.1, 0.4, 1.2], [0, 0.2, 1.0, 1.2, 0.5]],
}
PATIENTS_PER_ARM, GENE_COUNT, SET_COUNT, SET_SIZE = 5, 600, 15, 40
PATIENT_SD, DEPTH_SD, DISPERSION = 0.3, 0.3, 0.03


@dataclass(frozen=True, eq=False)
class BulkStudy:
    """What `simulate_patients` returns.

    Attributes:
        counts: Genes x samples.
        samples: Each sample's `arm`, `patient` and `day`.
        gene_sets: The genes of each set. "acute response", "metabolism" and "repair" change over time.
    """

    counts: pd.DataFrame
    samples: pd.DataFrame
    gene_sets: dict[str, list[str]]


def simulate_patients(seed: int = 0) -> BulkStudy:
    """Return negative binomial counts of 600 genes in 10 patients at 5 visits, and 15 gene sets of which 3 respond."""
    rng = np.random.default_rng(seed)
    arm, patient, visit = np.array(list(product(range(len(ARMS)), range(PATIENTS_PER_ARM), range(len(DAYS))))).T
    patient += PATIENTS_PER_ARM * arm
    samples = pd.DataFrame(
        {"arm": np.take(ARMS, arm), "patient": [f"P{index + 1:02}" for index in patient], "day": np.take(DAYS, visit)}
    )
    samples.index = pd.Index(samples["patient"] + "_day" + samples["day"].astype(str), name="sample")
    genes = pd.Index([f"gene_{index + 1}" for index in range(GENE_COUNT)], name="gene")
    names = [*RESPONSES, *(f"unrelated {index + 1}" for index in range(SET_COUNT - len(RESPONSES)))]
    members = dict(zip(names, rng.permutation(GENE_COUNT).reshape(SET_COUNT, SET_SIZE), strict=True))

    logs = rng.normal(5, 1, (GENE_COUNT, 1)) + rng.normal(0, DEPTH_SD, len(samples))
    logs += rng.normal(0, PATIENT_SD, (GENE_COUNT, patient.max() + 1))[:, patient]
    for name, response in RESPONSES.items():
        logs[members[name]] += np.outer(rng.uniform(0.5, 1.5, SET_SIZE), np.array(response)[arm, visit])
    counts = rng.poisson(rng.gamma(1 / DISPERSION, np.exp(logs) * DISPERSION))
    gene_sets = {name: list(genes[rows]) for name, rows in members.items()}
    return BulkStudy(pd.DataFrame(counts, genes, samples.index), samples, gene_sets)
