"""Install the last commit as a new user would, and run `jaxbasis demo` outside the checkout.

    python -m benchmarks.installation PYTHON...

Each Python gets a new environment. pip installs a wheel into it, and then in its position the repository's git URL.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import save_rows
from experiments.provenance import ROOT

VERSIONS = """
import importlib.metadata, platform
print(platform.python_version(), *map(importlib.metadata.version, ["jax", "arviz", "pandas"]))
"""


def measure_installations(python, directory):
    environment = os.environ | {"PYTHONPATH": "", "JAX_COMPILATION_CACHE_DIR": str(directory / "cache")}

    def run(*command):
        return subprocess.run(
            command, cwd=directory, env=environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    run(python, "-m", "venv", "environment")
    programs, url = directory / "environment" / "bin", f"git+{ROOT.as_uri()}"
    run(programs / "pip", "wheel", "--no-deps", url)
    for source, requirement in {"wheel": next(directory.glob("*.whl")), "git": url}.items():
        run(programs / "pip", "install", "--no-compile", requirement)
        run(programs / "jaxbasis", "demo", "--out", source)
        versions = run(programs / "python", "-c", VERSIONS).split()
        row = dict(zip(["python", "jax", "arviz", "pandas"], versions, strict=True))
        yield row | {"source": source, "report_bytes": (directory / source / "report.html").stat().st_size}
        run(programs / "pip", "uninstall", "--yes", "jaxbasis")


if __name__ == "__main__":
    for python in sys.argv[1:] or [sys.executable]:
        with tempfile.TemporaryDirectory() as temporary_directory:
            save_rows(
                "installation", list(measure_installations(python, Path(temporary_directory))), key=("python", "source")
            )
