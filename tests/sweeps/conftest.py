import importlib
import sys

import pytest

TRIALS_SOURCE = '''
import os
import random
import time
from pathlib import Path

from constants import FACTOR

DIRECTORY = Path(__file__).parent


def draw_value(seed):
    """Log each call, and block at seed 3 while a file named `block` exists."""
    with (DIRECTORY / "calls").open("a") as calls:
        print(seed, os.getpid(), file=calls)
    while seed == 3 and (DIRECTORY / "block").exists():
        time.sleep(0.01)
    return {"value": FACTOR * random.Random(seed).random()}


def run_mode(mode):
    if mode == "raise" or (mode == "until fixed" and not (DIRECTORY / "fixed").exists()):
        raise ArithmeticError("planted error")
    if mode == "crash":
        os._exit(7)
    results = {"two rows": [{"x": 1}, {"x": 2}], "no rows": [], "number": 3, "object": {"x": {1}}}
    results["duplicate"] = {"mode": 1}
    return results.get(mode, {"x": 0})


def build_frame(size):
    import numpy, pandas

    return pandas.DataFrame({"x": numpy.arange(size, dtype="float32")}, pandas.Index(list("abc")[:size], name="gene"))


def list_cores(seed):
    return {"cores": sorted(os.sched_getaffinity(0))}
'''


@pytest.fixture
def trials(tmp_path, monkeypatch):
    """A user's module of trial functions, in tmp_path."""
    (tmp_path / "trials.py").write_text(TRIALS_SOURCE)
    (tmp_path / "constants.py").write_text("FACTOR = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("trials")
    del sys.modules["trials"], sys.modules["constants"]
