import numpy as np
import pandas as pd
import pytest

import jaxbasis as jb
from jaxbasis.cli import main

MARKUP = "<script>alert(1)</script>"
TRIAL = jb.simulate_scenario("se", seed=1)
LINEAR_MODEL = """
import numpyro, numpyro.distributions as dist

def linear_model(inputs):
    time = numpyro.sample("time", dist.Normal(inputs.time, inputs.time_sd))
    slope = numpyro.sample("slope", dist.Normal().expand([2]))
    numpyro.sample("values", dist.Normal(time[:, None] * slope, 10), obs=inputs.values[:, 0])
"""


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    """Three tables whose rows are in different orders, with one gene that never changes."""
    directory = tmp_path_factory.mktemp("pseudotime")
    TRIAL.values.rename(columns={"gene_1": MARKUP}).assign(flat=1.0).to_csv(directory / "values.csv")
    TRIAL.velocity.rename(columns={"gene_1": MARKUP})[::-1].to_csv(directory / "velocity.csv")
    TRIAL.time.sample(frac=1, random_state=0).to_csv(directory / "cells.csv")
    tables = [directory / "values.csv", "--velocity", directory / "velocity.csv", "--samples", directory / "cells.csv"]
    return ["pseudotime", *map(str, tables), "--time", "rough_time"]


def test_tables_in_any_order_give_times_genes_and_a_report(arguments, tmp_path):
    assert not main([*arguments, "--time-sd", "0.3", "--model", "paper", "--max-draws", "100", "--out", str(tmp_path)])
    times = pd.read_csv(tmp_path / "pseudotime.csv", index_col="cell")
    assert list(times) == ["mean", "sd", "q05", "q95", "r_hat", "ess", "ess_tail"]
    assert np.std(times["mean"] - TRIAL.true_time) < np.std(TRIAL.time - TRIAL.true_time)
    assert (pd.read_csv(tmp_path / "genes.csv")["velocity_agreement"] > 0.5).sum() == 5
    assert list(pd.read_csv(tmp_path / "excluded.csv")["name"]) == ["flat"]
    np.testing.assert_allclose(jb.load(tmp_path / "posterior.nc").summary["mean"], times["mean"], rtol=1e-4)
    report = (tmp_path / "report.html").read_text()
    assert report.count('<figure id="') == 5 and MARKUP not in report and "&lt;script&gt;" in report


def test_a_model_is_imported_from_the_working_directory(arguments, tmp_path, monkeypatch, capsys, quick_compilation):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_models.py").write_text(LINEAR_MODEL)
    options = [*arguments, "--time-sd", "0.3", "--method", "approximate", "--genes", "gene_2,gene_3", "--out", "out"]
    assert not main([*options, "--model", "my_models:linear_model"])
    assert jb.load("out/posterior.nc").draws["slope"].dims == ("chain", "draw", "gene")
    assert main([*options, "--model", "my_models:absent"]) and "module:function" in capsys.readouterr().err


def test_a_bad_time_sd_writes_nothing(arguments, tmp_path, capsys):
    assert main([*arguments, "--time-sd", "-1", "--out", str(tmp_path / "out")])
    assert "time_sd must be positive" in capsys.readouterr().err and not (tmp_path / "out").exists()
