"""What all benchmarks share: clocks, a new process for each case, and one way to save the rows."""

import os
import resource
import statistics
import subprocess
import sys
import time
from fnmatch import fnmatch

import pandas as pd

from experiments.provenance import COMMIT, describe_hardware, get_benchmark_path, write_results

GB_PER_UNIT = 1e-9 if sys.platform == "darwin" else 1.024e-6  # of ru_maxrss


def run_cases(name, measure_case, cases):
    """Save `measure_case(case)` for the cases named on the command line, or else for all, each in a process of its own.

    A name may be a pattern, such as 'fit:*', or a case that is not listed. `name` is the benchmark's module and file.
    """
    patterns = sys.argv[1:] or ["*"]
    chosen = [case for pattern in patterns for case in [c for c in cases if fnmatch(c, pattern)] or [pattern]]
    if len(chosen) == 1:
        os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
        save_rows(name, [{"case": chosen[0]} | measure_case(chosen[0])])
        return
    for case in chosen:  # this process leaves the device alone, for a TPU serves only one
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}", case], check=True)


def save_rows(name, rows, key=("case",), seeds=(0,)):
    """Put rows into results/benchmarks/DEVICE/NAME.csv, in place of those with the same key."""
    path, table = get_benchmark_path(name), pd.DataFrame(rows)
    print(table.to_string(index=False))
    table = table.assign(hardware=describe_hardware(), commit=COMMIT)
    if path.exists():
        table = pd.concat([pd.read_csv(path, dtype={"case": str, "commit": str}), table], ignore_index=True)
    position = table.groupby(list(key), sort=False, dropna=False).ngroup()
    table = table.set_axis(position).loc[~position.duplicated(keep="last").to_numpy()].sort_index()
    provenance = ["hardware", "commit"]
    write_results(
        path, table[[*table.columns.drop(provenance), *provenance]], seeds, command=f"python -m benchmarks.{name}"
    )


def time_call(function, repeat_count=1):
    """The median seconds of some calls, and what the last returned."""
    seconds = []
    for _ in range(repeat_count):
        result, start = None, time.perf_counter()  # the last result is freed, lest it count as memory
        result = function()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def get_peak_gb(usage=None):
    """The most memory that this process has held, or that of a child whose resource usage is given."""
    return (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss * GB_PER_UNIT
