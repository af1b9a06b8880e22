import pandas as pd

import jaxbasis as jb
from jaxbasis.cli import demo, main


def test_the_demo_refines_times_and_finds_the_planted_genes(tmp_path, monkeypatch, quick_compilation):
    for name, size in {"CELL_COUNT": 400, "GENE_COUNT": 60, "TIMING_GENE_COUNT": 6}.items():
        monkeypatch.setattr(demo, name, size)
    assert main(["demo", "--out", str(tmp_path)]) == 0

    truth = jb.simulate_cells(400, 60)
    time_course = jb.read(tmp_path / "cells.h5ad", time=tmp_path / "posterior.nc")
    assert (time_course.time[:, 0] - truth.cells["time"]).std() < (
        truth.cells["rough_time"] - truth.cells["time"]
    ).std()
    top = pd.read_csv(tmp_path / "disruption.csv")["gene"][:10]
    assert set(truth.kinds[top]) <= {"shape", "level", "delay"}
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(step in page for step in ("1. Time", "2. Bases", "3. Comparison"))
