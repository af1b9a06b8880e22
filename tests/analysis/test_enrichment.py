import numpy as np
import pandas as pd
import pytest

import jaxbasis as jb
from jaxbasis.analysis.competitive import SetTester
from jaxbasis.analysis.gsea import run_prerank

TIMES = np.repeat(np.arange(8), 3)
GENES = [f"Gene{index:03}" for index in range(300)]
SETS = {
    "rising": [*map(str.upper, GENES[:20]), "ABSENT"],
    "correlated": GENES[20:60],
    "abundant": GENES[60:100],
    "small": GENES[:2],
}


@pytest.fixture(scope="module")
def fit():
    """One set rises in one condition, one shares strong noise, and one is highly expressed."""
    rng = np.random.default_rng(0)
    logs = rng.normal(4, 1, (300, 1)) + rng.normal(0, 0.15, (2, 300, 24))
    logs[1, :20] += 0.1 * TIMES
    logs[:, 20:60] += rng.normal(0, 0.3, (2, 1, 24))
    logs[:, 60:100] += 4
    return jb.decompose(
        {name: pd.DataFrame(rng.poisson(np.exp(own)), GENES, TIMES) for name, own in zip("ab", logs, strict=True)}, 4
    )


def test_only_the_planted_set_is_found_whatever_the_letter_case(fit):
    result = jb.enrich(fit, SETS, jb.compare(fit))
    found = result.table.query("fdr <= 0.05")
    assert set(found["gene_set"]) == {"rising"} and set(found["condition"]) == {"b", ""}
    assert set(found.query("ranking == 'disruption'")["leading_genes"].item().split()) <= set(GENES[:20])
    assert result.n_matched == 100 and "3 of the 4 sets" in result.note


def test_a_module_is_named_and_described(fit):
    modules = jb.cluster(fit)
    [(ranking, gene_set)] = (
        jb.enrich(fit, SETS, modules=modules).table.query("fdr <= 0.05")[["ranking", "gene_set"]].to_numpy()
    )
    assert (ranking, gene_set) == (f"module_{modules.iloc[0]}", "rising")
    descriptions = jb.describe_modules(fit, modules)["description"]
    assert (descriptions[1], descriptions[modules.iloc[0]]) == ("flat", "flat in a; up midway in b")
    probabilities = jb.compute_module_probabilities(fit, modules)
    np.testing.assert_allclose(probabilities.sum(axis="columns"), 1)
    assert (probabilities.idxmax(axis="columns") == modules).mean() > 0.97


@pytest.mark.parametrize("correlation", [0, 0.3])
def test_p_values_are_uniform_under_correlated_noise(correlation):
    rng, p_values = np.random.default_rng(0), []
    for _ in range(100):
        noise = np.sqrt(1 - correlation) * rng.normal(size=(400, 13)) + np.sqrt(correlation) * rng.normal(
            size=(20, 13)
        ).repeat(20, axis=0)
        residuals = noise[:, 1:] / np.linalg.norm(noise[:, 1:], axis=1, keepdims=True)
        tester = SetTester(np.arange(400).reshape(20, 20).tolist(), residuals, 12)
        p_values.append(tester.compare_signed(noise[:, :1]).p_values)
    assert 0.02 < np.mean(np.array(p_values) < 0.05) < 0.07


def test_a_set_in_the_middle_of_a_ranking_is_not_enriched():
    scores = np.sort(np.random.default_rng(0).normal(size=2000))[:, None]
    residuals = np.random.default_rng(1).choice([-0.2, 0.2], (2000, 25))
    assert SetTester([list(range(950, 1050))], residuals, 25).compare_signed(scores).p_values.item() > 0.5


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_papers_gsea(fit):
    top = jb.enrich(fit, SETS, jb.compare(fit), method="gsea").table.query("ranking == 'disruption'").iloc[0]
    assert top["gene_set"] == "rising" and top["fdr"] < 1e-3
    assert (run_prerank(pd.Series(0.0, GENES), {"first": list(range(10))}, 0)["fdr"] > 0.01).all()


def test_symbols_that_hardly_match_are_refused(fit):
    with pytest.raises(jb.InputError, match="Only 1 of the 297 genes"):
        jb.enrich(fit, {"other": ["GENE001", *"ABCDEFG"]})
