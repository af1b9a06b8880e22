import hashlib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pandas as pd
import pooch
import pytest

import jaxbasis as jb
from jaxbasis import datasets

NAME, CONTENT = "toy/table.txt", b"gene\t0\t1\n"


@pytest.fixture
def served_file(tmp_path, monkeypatch):
    """A file that a mirror on loopback serves. Downloads go to tmp_path."""
    source = datasets.Source("owner/repository/commit/a directory", hashlib.sha256(CONTENT).hexdigest())
    file = tmp_path / "served" / source.directory / "table.txt"
    file.parent.mkdir(parents=True)
    file.write_bytes(CONTENT)
    monkeypatch.setitem(datasets.DOWNLOADABLE_FILES, NAME, source)
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    monkeypatch.delenv("JAXBASIS_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        monkeypatch.setenv("JAXBASIS_MIRROR", f"http://127.0.0.1:{server.server_port}")
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield file
        server.shutdown()


def test_a_file_is_downloaded_once_and_again_if_corrupted(served_file):
    datasets.path(NAME).write_bytes(b"damaged")
    assert datasets.path(NAME).read_bytes() == CONTENT
    served_file.unlink()
    assert datasets.path(NAME).read_bytes() == CONTENT


def test_a_wrong_or_missing_download_leaves_no_file_and_names_the_remedy(served_file, tmp_path):
    served_file.write_bytes(b"something else")
    with pytest.raises(jb.InputError, match=f"expected SHA-256.*manually to DIRECTORY/{NAME}"):
        datasets.path(NAME)
    served_file.unlink()
    with pytest.raises(jb.InputError, match=r"Could not download.*manually"):
        datasets.path(NAME)
    assert not [file for file in (tmp_path / "cache").rglob("*") if file.is_file()]


def test_an_unknown_or_missing_file_raises_input_error(served_file, tmp_path, monkeypatch):
    with pytest.raises(jb.InputError, match="no public file"):
        datasets.path("toy/other.txt")
    with pytest.raises(jb.InputError, match="has no download"):
        datasets.path("yeast/phases.csv")
    monkeypatch.setenv("JAXBASIS_DATA", str(tmp_path))
    with pytest.raises(jb.InputError, match="put it at"):
        datasets.path(NAME)


@pytest.mark.usefixtures("real_data")
def test_checksums_match_the_public_files():
    for name, source in datasets.DOWNLOADABLE_FILES.items():
        assert hashlib.sha256(datasets.path(name).read_bytes()).hexdigest() == source.sha256


@pytest.mark.usefixtures("real_data")
def test_the_cell_cycle_r_file_equals_its_csv_copies():
    cells = datasets.cell_cycle()
    for name, table in {"expression": cells.values, "velocity": cells.velocity, "cells": cells.time.to_frame()}.items():
        pd.testing.assert_frame_equal(table, pd.read_csv(datasets.path(f"cell_cycle/{name}.csv"), index_col=0))


@pytest.mark.usefixtures("real_data")
def test_erythroid_stages_are_joined_by_barcode():
    cells = datasets.erythroid()
    assert cells.time.index.equals(cells.values.index)
    assert cells.values["Hba-x"].corr(cells.time) > 0.7
