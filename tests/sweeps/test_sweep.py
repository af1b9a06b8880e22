import functools
import json
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest

import jaxbasis as jb
from jaxbasis.sweeps import fingerprint

CASES = [{"seed": seed} for seed in range(8)]
EXPECTED = pd.DataFrame([case | {"value": random.Random(case["seed"]).random(), "error": None} for case in CASES])


def read_calls(directory):
    """Return the seed and process id of each call so far."""
    lines = (directory / "calls").read_text().splitlines() if (directory / "calls").exists() else []
    return [tuple(map(int, line.split())) for line in lines]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def start_process(stack, directory, *arguments):
    """Start a Python process, whose process group is killed when `stack` closes."""
    process = subprocess.Popen([sys.executable, *arguments], cwd=directory, start_new_session=True)
    stack.callback(process.wait)
    stack.callback(lambda: process.poll() is None and os.killpg(process.pid, signal.SIGKILL))
    return process


@pytest.mark.parametrize("workers", [1, 3])
def test_any_number_of_workers_gives_the_same_table(trials, tmp_path, workers):
    pd.testing.assert_frame_equal(jb.sweep(trials.draw_value, CASES, tmp_path / "saved", workers=workers), EXPECTED)
    assert len({process for _, process in read_calls(tmp_path)}) == workers


def test_a_killed_sweep_resumes_to_the_uninterrupted_table(trials, tmp_path):
    (tmp_path / "block").touch()
    with ExitStack() as stack:
        script = f"import jaxbasis, trials; jaxbasis.sweep(trials.draw_value, {CASES}, 'saved', workers=1)"
        start_process(stack, tmp_path, "-c", script)
        wait_until(lambda: len(read_calls(tmp_path)) == 4)
    (tmp_path / "block").unlink()

    resumed = jb.sweep(trials.draw_value, CASES, tmp_path / "saved", workers=1)
    assert [seed for seed, _ in read_calls(tmp_path)] == [0, 1, 2, 3, 3, 4, 5, 6, 7]
    pd.testing.assert_frame_equal(resumed, jb.sweep(trials.draw_value, CASES, tmp_path / "other"), check_exact=True)


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_table(trials, tmp_path):
    local = jb.sweep(trials.draw_value, CASES, tmp_path / "local")
    (tmp_path / "calls").unlink()
    (tmp_path / "block").touch()
    with ThreadPoolExecutor(1) as thread, ExitStack() as stack:
        shared_options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        shared_options += ["--scheduler-file", "scheduler.json"]
        start_process(stack, tmp_path, "-m", "dask", "scheduler", "--port", "0", *shared_options)
        worker = ["-m", "dask", "worker", "--nthreads", "1", "--no-nanny", "--local-directory", ".", *shared_options]
        workers = {process.pid: process for process in (start_process(stack, tmp_path, *worker) for _ in range(2))}
        file = tmp_path / "scheduler.json"
        address = json.loads(wait_until(lambda: file.exists() and file.read_text()))["address"]

        future = thread.submit(jb.sweep, trials.draw_value, CASES, tmp_path / "cluster", scheduler=address)
        blocked_worker = workers[wait_until(lambda: dict(read_calls(tmp_path)).get(3))]
        blocked_worker.kill()
        blocked_worker.wait()
        (tmp_path / "block").unlink()
        pd.testing.assert_frame_equal(future.result(120), local, check_exact=True)
        assert {process for seed, process in read_calls(tmp_path) if seed == 3} == set(workers)

        (tmp_path / "constants.py").write_text("FACTOR = 20\n")
        with pytest.raises(jb.InputError, match="versions differ"):
            jb.sweep(trials.draw_value, CASES, tmp_path / "cluster", scheduler=address)


def test_failures_are_recorded_and_retried(trials, tmp_path):
    errors = {
        "raise": "ArithmeticError: planted error",
        "crash": "exit code 7",
        "number": "must return a dict",
        "object": "a set cannot be stored",
        "duplicate": "already has a column 'mode'",
        "until fixed": "planted error",
    }
    cases = [{"mode": mode} for mode in (*errors, "succeed")]
    with pytest.warns(UserWarning, match="6 of 7 trials failed"):
        table = jb.sweep(trials.run_mode, cases, tmp_path / "saved", workers=1).set_index("mode")
    assert all(message in table.loc[mode, "error"] for mode, message in errors.items())
    assert table.loc["succeed", "x"] == 0

    (tmp_path / "fixed").touch()
    assert jb.sweep(trials.run_mode, cases[-2:], tmp_path / "saved")["error"].isna().all()


def test_a_trial_gives_any_number_of_rows(trials, tmp_path):
    table = jb.sweep(trials.run_mode, [{"mode": "two rows"}, {"mode": "no rows"}], tmp_path, timings=True)
    assert table["mode"].tolist() == ["two rows", "two rows", "no rows"]
    np.testing.assert_array_equal(table["x"], [1, 2, np.nan])
    assert (table["wall_seconds"] > 0).all()

    table = jb.sweep(trials.build_frame, [{"size": np.int64(2)}], tmp_path)
    assert table.to_dict("list") == {"size": [2, 2], "gene": ["a", "b"], "x": [0, 1], "error": [None, None]}


def test_only_new_damaged_or_stale_trials_are_run(trials, tmp_path):
    def run_sweep(cases):
        call_count = len(read_calls(tmp_path))
        return jb.sweep(trials.draw_value, cases, tmp_path / "saved")["value"].tolist(), len(
            read_calls(tmp_path)
        ) - call_count

    values = EXPECTED["value"].tolist()
    assert run_sweep(CASES[:1]) == (values[:1], 1)
    assert run_sweep(CASES[:2]) == (values[:2], 1)
    next((tmp_path / "saved").iterdir()).write_text("")
    assert run_sweep(CASES[:2]) == (values[:2], 1)
    (tmp_path / "constants.py").write_text("FACTOR = 20\n")  # which trials.py imports
    assert run_sweep(CASES[:2]) == ([20 * value for value in values[:2]], 2)


def test_the_fingerprint_depends_on_package_source_and_library_versions(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprint, "PACKAGE_DIRECTORY", tmp_path)
    hashes = [fingerprint.hash_environment()]
    (tmp_path / "model.py").write_text("RATE = 1")
    hashes.append(fingerprint.hash_environment())
    monkeypatch.setattr(fingerprint, "version", lambda library: "99")
    assert len({*hashes, fingerprint.hash_environment()}) == 3


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="only Linux pins processes")
def test_workers_partition_the_cores(trials, tmp_path):
    available_cores = sorted(os.sched_getaffinity(0))
    worker_cores = jb.sweep(trials.list_cores, CASES[:2], tmp_path, workers=min(2, len(available_cores)))["cores"]
    assert sorted(core for cores in set(map(tuple, worker_cores)) for core in cores) == available_cores
    assert sorted(os.sched_getaffinity(0)) == available_cores


def test_invalid_arguments_are_rejected_before_any_trial(trials, tmp_path):
    invalid_arguments = {
        "top level": {"function": functools.partial(trials.draw_value)},
        "put its parameters": {"function": lambda seed: {}},
        "must be a dict": {"cases": [1]},
        "is invalid for draw_value": {"cases": [*CASES, {"sead": 1}]},
        "cannot be stored": {"cases": [{"seed": {1}}]},
        "is reserved": {"cases": [{"error": 1}]},
        "at least 1": {"workers": 0},
        "not both": {"workers": 1, "scheduler": "tcp://127.0.0.1:0"},
        "Cannot create the directory": {"folder": tmp_path / "trials.py"},
    }
    for message, overrides in invalid_arguments.items():
        with pytest.raises(jb.InputError, match=message):
            jb.sweep(**{"function": trials.draw_value, "cases": CASES, "folder": tmp_path} | overrides)
    assert not read_calls(tmp_path)


SCRIPT = """
import importlib, sys, time
import jaxbasis as jb
import trials

FACTOR = int(sys.argv[1])

class Config:
    offset = 0

def scale(value):
    return FACTOR * value + Config.offset + trials.FACTOR - 7

def trial(seed):
    trials.draw_value(seed)
    return {"value": scale(importlib.import_module("late").VALUE)}

if __name__ == "__main__":
    Config.offset, trials.FACTOR = int(sys.argv[2]), 7
    print(jb.sweep(trial, [{"seed": int(sys.argv[3])}], "saved")["value"].item())
"""


def test_globals_and_modules_imported_at_run_time_make_a_trial_stale(trials, tmp_path):
    def run_sweep(factor, offset):
        command = [sys.executable, "script.py", str(factor), str(offset), "0"]
        return int(subprocess.check_output(command, cwd=tmp_path)), len(read_calls(tmp_path))

    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "late.py").write_text("VALUE = 1")
    assert [run_sweep(2, 0), run_sweep(2, 0), run_sweep(3, 0), run_sweep(3, 10)] == [(2, 1), (2, 1), (3, 2), (13, 3)]
    (tmp_path / "late.py").write_text("VALUE = 2")
    assert run_sweep(3, 10) == (16, 4)


def test_workers_exit_with_a_killed_parent(trials, tmp_path):
    import psutil

    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "block").touch()
    with ExitStack() as stack:
        parent = start_process(stack, tmp_path, "script.py", "1", "0", "3")
        worker = psutil.Process(wait_until(lambda: read_calls(tmp_path))[0][1])
        parent.terminate()
        assert wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


def test_on_dask_a_crash_fails_only_its_own_trial_and_stale_worker_code_is_rejected(trials, tmp_path):
    import dask
    from distributed import LocalCluster

    script = tmp_path / "script.py"
    script.write_text(
        "import sys, jaxbasis, constants\ndef trial(): return {'x': constants.FACTOR}\n"
        "jaxbasis.sweep(trial, [{}], 'saved', scheduler=sys.argv[1])"
    )
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with dask.config.set({"distributed.scheduler.allowed-failures": 0}), LocalCluster(**options) as cluster:
        cases = [{"mode": mode} for mode in ("crash", "succeed", "two rows")]
        with pytest.warns(UserWarning, match="1 of 3 trials failed"):
            jb.sweep(trials.run_mode, cases, tmp_path / "saved", scheduler=cluster.scheduler_address)
        command = [sys.executable, script, cluster.scheduler_address]
        subprocess.run(command, cwd=tmp_path, check=True)
        (tmp_path / "constants.py").write_text("FACTOR = 20\n")
        assert "versions differ" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
