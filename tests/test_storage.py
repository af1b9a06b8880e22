import fcntl
from pathlib import Path

import numpy as np
import pytest

import jaxbasis as jb


@pytest.fixture
def saved_path(tmp_path):
    jb.load(Path(__file__).with_name("saved") / "decomposition_1.nc").save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


@pytest.mark.parametrize("fraction", [0.02, 0.1, 0.3, 0.6, 0.9])
def test_a_zeroed_tail_is_reported_as_damage(saved_path, fraction):
    content = saved_path.read_bytes()
    saved_path.write_bytes(content[: int(len(content) * (1 - fraction))].ljust(len(content), b"\0"))
    with pytest.raises(jb.InputError, match="damaged"):
        jb.load(saved_path)


def test_changed_values_are_reported_as_damage(saved_path):
    weights = np.ascontiguousarray(jb.load(saved_path).weights).tobytes()
    saved_path.write_bytes(saved_path.read_bytes().replace(weights, bytes(len(weights))))
    with pytest.raises(jb.InputError, match="damaged"):
        jb.load(saved_path)


def test_a_locked_file_is_reported_as_locked(saved_path):
    with saved_path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with pytest.raises(jb.InputError, match="locked by another program"):
            jb.load(saved_path)
