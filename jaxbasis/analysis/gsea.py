"""Preranked GSEA, as in the decomposition paper. It treats genes as independent, and so finds sets in pure noise."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

SMALLEST_P_VALUE = 1e-10  # resolving smaller ones takes most of the time and changes no conclusion


def run_prerank(scores: pd.Series, members: dict[str, list[int]], seed: int) -> pd.DataFrame:
    """gseapy sees only numbers for genes and sets, since it gives meaning to letter case and to `__` in names."""
    import gseapy

    # GSEA finds no null for a set at the short end of a skewed ranking, so ranks become normal scores. Ties are
    # shuffled, lest they follow the alphabet and make gene families seem enriched.
    shuffled = np.random.default_rng(seed).permutation(len(scores))
    ranks = np.argsort(np.lexsort((shuffled, scores.fillna(scores.median()))))
    result = gseapy.prerank(
        pd.Series(ndtri((ranks + 0.5) / len(scores)), [f"G{row}" for row in range(len(scores))]),
        {str(number): [f"G{row}" for row in rows] for number, rows in enumerate(members.values())},
        min_size=1,
        max_size=len(scores),
        method="multilevel",
        eps=SMALLEST_P_VALUE,
        seed=seed,
    ).res2d
    names = np.array(list(members), dtype=object)[result["Term"].astype(int)]
    leading = ([scores.index[int(gene[1:])] for gene in genes.split(";") if gene] for genes in result["Lead_genes"])
    return pd.DataFrame(
        {
            "gene_set": names,
            "nes": result["NES"].astype(float),
            "p_value": result["NOM p-val"].astype(float),
            "fdr": result["FDR q-val"].astype(float),
            "n_genes": [len(members[name]) for name in names],
            "leading_genes": [" ".join(genes) for genes in leading],
        }
    )
