import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import jaxbasis as jb
from jaxbasis.cli import main

SIMULATED = jb.simulate_cells(600, 40)
KINDS = SIMULATED.kinds


@pytest.fixture(scope="module")
def directory(tmp_path_factory, quick_compilation):
    directory = tmp_path_factory.mktemp("compare")
    jb.decompose(SIMULATED.to_anndata(), 3, time="time", condition="condition").save(directory / "fit.nc")
    (directory / "list.txt").write_text("\n".join(KINDS.index[::2].str.upper()))
    sets = {"<b>changed": KINDS.index[:12], "unchanged": KINDS.index[12:]}
    (directory / "sets.gmt").write_text("".join("\t".join([name, "", *genes]) + "\n" for name, genes in sets.items()))
    return directory


def run_compare(directory, *options):
    return main(
        ["compare", f"{directory}/fit.nc", "--between", "healthy", "disease", "--out", str(directory), *options]
    )


def test_planted_changes_rank_first_in_every_table(directory):
    assert run_compare(directory, "--genes", f"{directory}/list.txt", "--gene-sets", f"{directory}/sets.gmt") == 0
    disruption, pairs, enrichment = (pd.read_csv(directory / f"{n}.csv") for n in ("disruption", "pairs", "enrichment"))
    assert list(disruption.columns[:3]) == ["gene", "shape", "scale"] and len(disruption) == 40
    assert set(KINDS[disruption["gene"][:6]]) <= {"shape", "level", "delay"}

    paired = pairs[["gene_a", "gene_b"]].to_numpy()
    assert set(paired.flat) <= set(KINDS.index[::2]) and "shape" in set(KINDS[paired[0]])
    assert np.isin(paired, disruption.query("changed")["gene"]).any(axis=1).all()
    np.testing.assert_allclose(pairs["change"], pairs["distance_second"] - pairs["distance_first"], atol=1e-6)
    assert ((pairs["change"] < 0) == (pairs["coregulation"] == "gained")).all()

    assert enrichment.query("ranking == 'disruption'")["gene_set"].iloc[0] == "<b>changed"
    page = (directory / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;changed" in page and "<b>changed" not in page


def test_a_list_too_short_for_a_pair_gives_a_report_without_jax_or_matplotlib(directory):
    (directory / "one.txt").write_text("shape_1\n")
    arguments = ["compare", "fit.nc", "--between", "healthy", "disease", "--genes", "one.txt", "--out", str(directory)]
    script = f"import sys, jaxbasis.cli as cli; assert cli.main({arguments}) == 0; print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", script], cwd=directory, capture_output=True, text=True, check=True)
    assert not {"jax", "matplotlib", "plotly"} & set(process.stdout.split())
    assert pd.read_csv(directory / "pairs.csv").empty and pd.read_csv(directory / "enrichment.csv").empty
    assert "No pair" in (directory / "report.html").read_text(encoding="utf-8")


def test_an_unknown_condition_is_refused_with_the_known_ones(directory, capsys):
    assert run_compare(directory, "--between", "healthy", "AML") == 1
    assert "'healthy', 'disease'" in capsys.readouterr().err
