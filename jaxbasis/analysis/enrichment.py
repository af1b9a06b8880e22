"""`jb.enrich`: gene sets that follow a basis, are disrupted, or make up a module."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxbasis.analysis.competitive import SetTester, compute_overlap_tests
from jaxbasis.analysis.gsea import run_prerank
from jaxbasis.basis.result import Decomposition
from jaxbasis.curves.scores import compute_residual_directions, compute_trend_scores, find_trend_directions
from jaxbasis.curves.testing import adjust_p_values
from jaxbasis.errors import InputError, format_names
from jaxbasis.io.gene_sets import GeneSets, read_gene_sets
from jaxbasis.runtime import one_blas_thread

MIN_MATCHED_FRACTION = 0.05
MAX_SCORE = 8  # so that no single gene carries a set
LEADING_SCORE = 1.96
COLUMNS = ["ranking", "condition", "gene_set", "nes", "p_value", "fdr", "n_genes", "leading_genes"]

type Members = dict[str, list[int]]


@dataclass(frozen=True, eq=False)
class Enrichment:
    """What `enrich` returns.

    Attributes:
        table: A row for each `ranking`, `condition` and `gene_set`, with each ranking's most enriched set first. `nes`
            is the enrichment score; the other columns are `p_value`, `fdr`, `n_genes` and `leading_genes`.
        n_matched: The number of fitted genes that are in at least one set.
        note: How many symbols matched, in a sentence.
        genes: The fitted genes of each tested set.
    """

    table: pd.DataFrame
    n_matched: int
    note: str
    genes: dict[str, list[str]]


def enrich(
    fit: Decomposition,
    gene_sets: GeneSets,
    comparison: pd.DataFrame | None = None,
    min_size: int = 5,
    max_size: int = 500,
    seed: int = 0,
    *,
    modules: pd.Series | None = None,
    method: Literal["competitive", "gsea"] = "competitive",
) -> Enrichment:
    """Test whether gene sets follow each basis in each condition, or fill each module, more than other genes do.

    Args:
        gene_sets: A GMT file, or a dictionary from names to genes.
        comparison: What `jb.compare` returns. It adds the ranking `disruption`, and only its conditions are tested.
        min_size, max_size: Sets with fewer or more of the fitted genes are not tested.
        seed: Of the permutations of "gsea".
        modules: What `jb.cluster` returns. The modules are then tested in place of the bases.
        method: "gsea" is the paper's preranked GSEA on the weights, whose false discovery rates are too low.
    """
    if method not in ("competitive", "gsea"):
        raise InputError(f"method must be 'competitive' or 'gsea', not {method!r}.")
    genes = fit.arrays.indexes["gene"]
    members, matched_count, note = match_gene_sets(genes, gene_sets, min_size, max_size)
    conditions = list(fit.arrays.indexes["condition"] if comparison is None else comparison.attrs["conditions"])
    bases = list(fit.arrays.indexes["basis"][fit.used_bases.to_numpy()]) if modules is None else []
    with one_blas_thread():
        parts = [] if modules is None else list(_test_modules(fit, members, modules))
        if method == "gsea":
            parts += _run_gsea(fit, members, bases, conditions, comparison, seed)
        elif bases or comparison is not None:
            parts += _test_curves(fit, members, bases, conditions, comparison)
    table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=COLUMNS)
    adjusted = pd.Series(adjust_p_values(table["p_value"].to_numpy(dtype=float)))
    table["fdr"] = table.get("fdr", adjusted).fillna(adjusted)  # GSEA computes its own
    table = table.iloc[np.lexsort((-table["nes"].to_numpy(dtype=float), pd.factorize(table["ranking"])[0]))]
    return Enrichment(
        table[COLUMNS].reset_index(drop=True),
        matched_count,
        note,
        {name: list(genes[rows]) for name, rows in members.items()},
    )


def match_gene_sets(genes: pd.Index, gene_sets: GeneSets, min_size: int, max_size: int) -> tuple[Members, int, str]:
    """Return the rows of each set that can be tested, the number of genes in any set, and a note on both."""
    sets = {name: {gene.casefold() for gene in listed} for name, listed in read_gene_sets(gene_sets).items()}
    symbols, known = genes.str.casefold(), set().union(*sets.values())
    matched_count = int(symbols.isin(known).sum())
    if matched_count < max(min_size, MIN_MATCHED_FRACTION * min(len(symbols), len(known))):
        raise InputError(
            f"Only {matched_count} of the {len(symbols):,} genes (such as {genes[0]!r}) are in the gene sets (such as "
            f"{format_names(sorted(known)[-1:]).upper()}); use the same species, and gene_names to turn ids into "
            "symbols."
        )
    rows = pd.Series(np.arange(len(symbols))).groupby(symbols.to_numpy()).indices
    members = {name: sorted(row for symbol in listed for row in rows.get(symbol, ())) for name, listed in sets.items()}
    largest = min(max_size, len(symbols) - 1)
    tested = {name: indices for name, indices in members.items() if max(min_size, 1) <= len(indices) <= largest}
    if not tested:
        raise InputError(f"No gene set has from {min_size} to {largest} of the fitted genes; use other gene sets.")
    note = (
        f"{matched_count:,} of the {len(symbols):,} genes matched a symbol in the gene sets, ignoring letter case. "
        f"{len(tested):,} of the {len(sets):,} sets have from {min_size} to {largest} of them, and were tested."
    )
    return tested, matched_count, note


def _build_rows(
    fit: Decomposition,
    members: Members,
    key: tuple[str, str],
    scores: np.ndarray,
    statistics: np.ndarray,
    p_values: np.ndarray,
) -> pd.DataFrame:
    genes, leading = fit.arrays["gene"].to_numpy(), []
    for rows, sign in zip(map(np.array, members.values()), np.where(statistics < 0, -1, 1), strict=True):
        rows = rows[sign * scores[rows] > LEADING_SCORE]
        leading.append(" ".join(genes[rows[np.argsort(-sign * scores[rows], kind="stable")]]))
    columns = {"gene_set": list(members), "nes": statistics, "p_value": p_values, "n_genes": map(len, members.values())}
    return pd.DataFrame({"ranking": key[0], "condition": key[1], **columns, "leading_genes": leading})


def _test_modules(fit: Decomposition, members: Members, modules: pd.Series) -> Iterator[pd.DataFrame]:
    labels = modules.reindex(fit.arrays.indexes["gene"])
    if labels.isna().all():
        raise InputError("modules has none of the fit's genes; give the result of jb.cluster for this fit.")
    for module in sorted(set(modules.dropna()) - {modules.attrs.get("flat")}):
        is_member = (labels == module).to_numpy()
        results = compute_overlap_tests(list(members.values()), is_member, fit.gene_curves.inputs.level_ranks)
        yield _build_rows(fit, members, (f"module_{module}", ""), is_member * float(MAX_SCORE), *results)


def _test_curves(
    fit: Decomposition, members: Members, bases: list[str], conditions: list[str], comparison: pd.DataFrame | None
) -> Iterator[pd.DataFrame]:
    curves = fit.gene_curves
    tester = SetTester(list(members.values()), *compute_residual_directions(curves))
    basis_values = fit.bases(curves.inputs.times).sel(basis=bases).to_numpy().T
    for name in conditions if bases else ():
        # The bases were fitted to this data, noise included, so a set must also show a trend along fixed directions.
        index = fit.arrays.indexes["condition"].get_loc(name)
        directions, weights = find_trend_directions(curves, index)
        scores = compute_trend_scores(curves, index, np.hstack([basis_values, directions])).clip(-MAX_SCORE, MAX_SCORE)
        along_bases = tester.compare_signed(scores[:, : len(bases)])
        p_values = np.maximum(
            along_bases.p_values, tester.compare_signed(scores[:, len(bases) :]).combine_scores(weights)[:, None]
        )
        for column, basis in enumerate(bases):
            yield _build_rows(
                fit, members, (basis, name), scores[:, column], along_bases.statistics[:, column], p_values[:, column]
            )
    if comparison is not None:
        p_values = comparison["p_value"].reindex(fit.arrays.indexes["gene"]).fillna(0.5).to_numpy()
        scores = -ndtri(p_values.clip(max=0.999))[:, None].clip(-MAX_SCORE)
        result = tester.compare_unsigned(scores)
        one_sided = np.where(result.statistics > 0, result.p_values / 2, 1 - result.p_values / 2)
        yield _build_rows(fit, members, ("disruption", ""), scores[:, 0], result.statistics[:, 0], one_sided[:, 0])


def _run_gsea(
    fit: Decomposition,
    members: Members,
    bases: list[str],
    conditions: list[str],
    comparison: pd.DataFrame | None,
    seed: int,
) -> list[pd.DataFrame]:
    scores = {(basis, name): fit.weights.loc[:, name, basis].to_series() for basis in bases for name in conditions}
    if comparison is not None:
        scores["disruption", ""] = comparison["disruption"].reindex(fit.arrays.indexes["gene"])
    return [
        run_prerank(column, members, seed).assign(ranking=key[0], condition=key[1]) for key, column in scores.items()
    ]
