import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from jaxbasis import InputError
from jaxbasis.cli._output import stage_output
from jaxbasis.cli._results import stage_results
from jaxbasis.storage import write_csv

EARLIER = {"a.csv": "old", "b.csv": "old", "mine.txt": "mine"}


@pytest.fixture
def directory(tmp_path):
    for name, text in EARLIER.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def read_files(directory):
    return {file.name: file.read_text() for file in directory.iterdir()}


def write_files(directory, *names, **options):
    with stage_output(directory, **options) as staging:
        for name in names:
            (staging / name).write_text("new")


def test_new_files_replace_old_ones_and_leave_the_rest(directory):
    write_files(directory, "a.csv", "c.csv")
    assert read_files(directory) == EARLIER | {"a.csv": "new", "c.csv": "new"}


@pytest.mark.parametrize("subdirectory", ["", "not/yet/made"])
def test_a_failure_changes_nothing(directory, subdirectory):
    with pytest.raises(FileNotFoundError):
        write_files(directory / subdirectory, "a.csv", "no/such.csv")
    assert read_files(directory) == EARLIER


def test_a_failed_move_restores_earlier_files(directory, monkeypatch):
    replace = Path.replace

    def fail_on_second_file(source, target):
        if source.match("new/b.csv"):
            raise PermissionError
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", fail_on_second_file)
    with pytest.raises(PermissionError):
        write_files(directory, "0.csv", "a.csv", "b.csv")
    assert read_files(directory) == EARLIER


def test_an_input_is_never_overwritten(directory):
    with pytest.raises(InputError, match="is an input"):
        write_files(directory, "a.csv", "b.csv", inputs=[None, f"{directory}/../{directory.name}/b.csv"])
    assert read_files(directory) == EARLIER


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    write_csv(pd.DataFrame({"=gene": ["=1+1", "-2+3", "@x", "-1", "Hba-x"], "value": -1.5}), tmp_path / "table.csv")
    table = pd.read_csv(tmp_path / "table.csv")
    assert list(table["'=gene"]) == ["'=1+1", "'-2+3", "'@x", "-1", "Hba-x"]
    assert (table["value"] == -1.5).all()


def test_a_killed_commands_staging_directory_is_removed_but_a_running_ones_is_not(directory):
    (directory / ".jaxbasis-killed/new").mkdir(parents=True)
    with stage_output(directory) as running:
        write_files(directory, "a.csv")
        assert running.exists()
    assert read_files(directory) == EARLIER | {"a.csv": "new"}


def test_a_refit_moves_the_old_comparison_to_superseded(tmp_path):
    for name in ("fit.nc", "disruption.csv", "report.html"):
        (tmp_path / name).write_text("<title>Comparison: a and b")
    with stage_results(tmp_path, ["fit.nc", "report.html"]) as staging:
        for name in ("fit.nc", "report.html"):
            (staging / name).write_text("<title>Basis decomposition")
    assert {file.name for file in tmp_path.iterdir()} == {"fit.nc", "report.html", "superseded"}
    assert set(read_files(tmp_path / "superseded")) == {"disruption.csv", "report-comparison.html"}


def test_a_truncated_cache_entry_is_replaced_without_a_warning(tmp_path):
    script = (
        "import jax, jaxbasis.cli as cli, jaxbasis.cli.demo as demo\n"
        "demo.run = lambda _: jax.jit(lambda x: x + 1)(1)\ncli.main(['demo', '--out', '.'])"
    )
    options = {"env": os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}, "capture_output": True, "check": True}
    subprocess.run([sys.executable, "-c", script], **options)
    [entry] = tmp_path.glob("*-cache")
    entry.write_bytes(entry.read_bytes()[:50])
    assert b"cache" not in subprocess.run([sys.executable, "-c", script], **options).stderr
    assert entry.stat().st_size > 50
