import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

# Cluster detection is off, since it would query cloud metadata servers.
WORKER_TEMPLATE = """
import jax, numpy
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", {n_devices})
if {n_processes} > 1:
    jax.distributed.initialize(
        "{address}", {n_processes}, {rank}, coordinator_bind_address="{address}", cluster_detection_method="deactivate"
    )
{script}
numpy.savez({file!r}, **results)
"""


@pytest.fixture(scope="session")
def real_data():
    """The directory of public data sets."""
    data_directory = os.environ.get("JAXBASIS_DATA")
    if not data_directory or not Path(data_directory).is_dir():
        pytest.skip("the public data sets are absent: set JAXBASIS_DATA to their directory")
    return Path(data_directory).resolve()


@pytest.fixture(scope="module")
def quick_compilation():
    """For the rest of a file's tests, halve the compilation time, at the cost of slower programs."""
    import jax

    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def run_on_devices(tmp_path):
    """Run a script in `n_processes` processes connected on loopback, each with `n_devices` CPU devices.

    The script leaves a dictionary of arrays in `results`, and this returns that of each process.
    """

    def run_script(script, n_devices=1, n_processes=1):
        with socket.create_server(("127.0.0.1", 0)) as server:
            address = f"127.0.0.1:{server.getsockname()[1]}"
        settings = {"script": script, "n_devices": n_devices, "n_processes": n_processes, "address": address}
        files = [str(tmp_path / f"results_{rank}.npz") for rank in range(n_processes)]
        programs = [WORKER_TEMPLATE.format(rank=rank, file=file, **settings) for rank, file in enumerate(files)]
        processes = [subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path) for program in programs]
        try:
            assert all(process.wait(timeout=300) == 0 for process in processes)
        finally:
            for process in processes:
                process.kill()
        return [dict(np.load(file)) for file in files]

    return run_script
