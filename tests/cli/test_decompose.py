import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import jaxbasis as jb
from jaxbasis.cli import main

SPECIAL_NAMES = ["</script><script>alert(1)</script>", "=1+1", r"$\frac$"]


@pytest.fixture(scope="module")
def directory(tmp_path_factory, quick_compilation):
    """The output for two conditions, in which the strongest genes have names with markup."""
    directory = tmp_path_factory.mktemp("decompose")
    table = jb.simulate_trends(n_times=10, n_genes=40, n_clusters=2).table
    table.iloc[:3] *= 3
    table = table.set_axis([*SPECIAL_NAMES, *table.index[3:]])
    table.to_csv(directory / "a=b.csv")
    (table / 2).to_csv(directory / "b.csv")
    (directory / "report.html").write_text("<title>Latent time: cells.h5ad</title>")
    inputs = [f"<i>WT={directory}/a=b.csv", f"_KO={directory}/b.csv"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "jaxbasis.plot.drawing", None)  # Matplotlib is only for --figures
        assert main(["decompose", *inputs, "--bases", "2", "--clusters", "2", "--out", str(directory)]) == 0
    return directory


def test_the_tables_hold_the_saved_fit(directory):
    fit, weights, bases = (
        jb.load(directory / "fit.nc"),
        *(pd.read_csv(directory / f"{n}.csv") for n in ("weights", "bases")),
    )
    assert list(weights.columns) == ["gene", "condition", "basis_1", "basis_2"]
    rows = weights.set_index(["gene", "condition"])
    np.testing.assert_allclose(rows.loc["gene_9", "_KO"], fit.weights.loc["gene_9", "_KO"], rtol=1e-6)
    np.testing.assert_allclose(bases[["basis_1", "basis_2"]].T, fit.bases(bases["time"]), atol=1e-5)
    clusters = pd.read_csv(directory / "clusters.csv", index_col="gene")["cluster"]
    assert len(clusters) == 40 and clusters.nunique() == 2
    assert list(pd.read_csv(directory / "excluded.csv").columns) == ["name", "reason"]


def test_names_stay_text(directory):
    page = (directory / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;alert" in page and "<script>alert" not in page and "<i>WT" not in page
    for name in ("weights.csv", "clusters.csv"):
        assert "'=1+1" in set(pd.read_csv(directory / name)["gene"])


def test_the_report_of_another_analysis_is_kept(directory):
    assert "cells.h5ad" in (directory / "report-latent-time.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.csv"], "absent.csv: There is no such file"),
        (["b.csv", "--bases", "11"], "too many"),
        (["b.csv", "KO=b.csv"], "every input as NAME=FILE"),
        (["bases.csv"], "is an input"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_earlier_output_unchanged(directory, arguments, cause, capsys, monkeypatch):
    monkeypatch.chdir(directory)
    before = {file: file.read_bytes() for file in directory.iterdir()}
    assert main(["decompose", *arguments, "--out", "."]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert {file: file.read_bytes() for file in directory.iterdir()} == before


def test_a_bad_option_gets_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["decompose", "b.csv", "--out", ".", "--bases", "0"])
    [line] = capsys.readouterr().err.splitlines()
    assert "--bases" in line


def test_help_loads_no_numerical_library():
    code = "import sys, jaxbasis.cli as cli; cli.build_parser(); assert not {'numpy', 'jax'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
