"""Write a table of measurements, with the provenance needed to repeat them."""

import json
import os
import platform
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterable
from datetime import date
from importlib.metadata import version
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "results"
LIBRARIES = ("jax", "numpyro", "flax", "optax", "numpy", "scipy", "pandas", "scikit-learn")


def _get_commit() -> str:
    def run_git(arguments: str) -> str:
        return subprocess.run(["git", *arguments.split()], cwd=ROOT, capture_output=True, text=True).stdout.strip()

    if not (ROOT / ".git").exists():
        return "unknown"
    changes = run_git("status --porcelain jaxbasis experiments benchmarks")
    return run_git("rev-parse --short HEAD") + " with uncommitted changes" * bool(changes)


# Read at import, since the working tree may change during a long run.
COMMIT, START_TIME = _get_commit(), time.perf_counter()


def describe_hardware() -> str:
    import jax

    if jax.default_backend() != "cpu":
        return f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    cpu_info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else []
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{names[0] if names else platform.processor()}, {core_count} {'core' if core_count == 1 else 'cores'}"


def get_benchmark_path(name: str) -> Path:
    """Return results/benchmarks/BACKEND/NAME.csv, where BACKEND is JAX's default backend."""
    import jax

    return RESULTS / "benchmarks" / jax.default_backend() / f"{name}.csv"


def write_results(path: Path, table: pd.DataFrame, seeds: Iterable[int] = (0,), **extra_fields: object) -> None:
    """Write NAME.csv, and NAME.json with its provenance and `extra_fields`. Durations count from the script's start."""
    arguments = [Path(argument).name if Path(argument).is_absolute() else argument for argument in sys.orig_argv[1:]]
    provenance = {
        "command": shlex.join(["python", *arguments]),
        "seeds": list(seeds),
        "commit": COMMIT,
        "date": date.today().isoformat(),
        "hardware": describe_hardware(),
        "versions": {"python": platform.python_version()} | {library: version(library) for library in LIBRARIES},
        "wall_seconds": round(time.perf_counter() - START_TIME, 1),
        "cpu_seconds": round(sum(os.times()[:4]), 1),
    }
    lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in (provenance | extra_fields).items()]
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, index=False, float_format="%.5g")
    path.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
