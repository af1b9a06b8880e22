"""Time and peak memory of the commands as a user runs them, with an empty compilation cache and then a full one.

    python -m benchmarks.commands [COMMAND:INPUT...]

INPUT is a public data set, or a size from benchmarks/inputs.py: genes, `cells=N`, or cells for pseudotime.
The case `imports` is `python -c "import jax.numpy, pandas"`, a unit of time that is comparable between machines.
"""

import os
import subprocess
import sys
import tempfile

import jaxbasis as jb
from benchmarks import inputs
from benchmarks.harness import get_peak_gb, run_cases, time_call

CASES = [
    "imports",
    "help",
    "demo",
    "decompose:liver",
    "compare:liver",
    *(f"{command}:{factor * inputs.USUAL_GENE_COUNT}" for command in ("decompose", "compare") for factor in (1, 10)),
    *(f"decompose+compare:cells={count}" for count in (100_000, 1_000_000)),
    *(f"pseudotime:{factor * inputs.USUAL_TIMED_CELL_COUNT}" for factor in (1, 10)),
]
MAX_REPEATED_SECONDS = 30  # a longer command is run only with an empty cache
CELL_KEYS, BETWEEN = ["--time", "time", "--condition", "condition"], ["--between", "healthy", "disease"]


def list_commands(case, out):
    """Return the arguments of each jaxbasis command, but for `--out`."""
    match case.replace("=", ":").split(":"):
        case ["help"]:
            return [["--help"]]
        case ["demo"]:
            return [["demo"]]
        case ["decompose", "liver"]:
            counts, samples = (jb.datasets.path(f"liver/{name}.csv") for name in ("counts", "samples"))
            return [["decompose", counts, "--samples", samples, "--time", "hour", "--condition", "diet"]]
        case ["compare", "liver"]:
            run_command(list_commands("decompose:liver", out)[0], out)
            return [["compare", f"{out}/fit.nc", "--between", *jb.load(f"{out}/fit.nc").arrays.indexes["condition"]]]
        case ["decompose+compare", "cells", size]:
            cells = inputs.get_directory("sparse_cells", size) / "cells.h5ad"
            return [["decompose", cells, *CELL_KEYS], ["compare", f"{out}/fit.nc", *BETWEEN]]
        case ["decompose", size]:
            return [["decompose", inputs.get_directory("study", size) / "cells.h5ad", *CELL_KEYS]]
        case ["compare", size]:
            directory = inputs.get_directory("study", size)
            return [["compare", directory / "fit.nc", *BETWEEN, "--gene-sets", directory / "sets.gmt"]]
        case ["pseudotime", size]:
            cells = inputs.get_directory("timed_cells", size) / "cells.h5ad"
            return [["pseudotime", cells, "--time", "rough_time", "--time-sd", "0.1", "--method", "approximate"]]
    sys.exit(f"There is no case {case}; these are some: {' '.join(CASES)}")


def run_command(arguments, out):
    return run_python(["-m", "jaxbasis", *arguments, "--out", out], f"{out}/cache")


def run_python(arguments, cache_directory):
    """Return the process's peak memory. That of all children would include the simulation of its input."""
    cache = {"JAX_ENABLE_COMPILATION_CACHE": "true", "JAX_COMPILATION_CACHE_DIR": cache_directory}
    process = subprocess.Popen([sys.executable, *arguments], env=os.environ | cache, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{process.args} failed")
    return get_peak_gb(usage)


def measure_case(case):
    with tempfile.TemporaryDirectory() as out:
        if case == "imports":
            seconds, peak = time_call(lambda: run_python(["-c", "import jax.numpy, pandas"], out), 5)
            return {"cold_s": seconds, "warm_s": seconds, "peak_gb": peak}
        commands = list_commands(case, out)

        def run_commands():
            return max(run_command(each, out) for each in commands)

        cold, peak = time_call(run_commands)
        warm = time_call(run_commands)[0] if cold < MAX_REPEATED_SECONDS else None
    return {"cold_s": cold, "warm_s": warm, "peak_gb": peak}


if __name__ == "__main__":
    run_cases("commands", measure_case, CASES)
