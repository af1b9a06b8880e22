"""Devices, threads and the compilation cache. Importing this module changes no setting, and does not load JAX."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from itertools import batched
from pathlib import Path
from typing import Any

from threadpoolctl import ThreadpoolController

ACCELERATOR_START_SECONDS = 6.0  # by which a first fit took longer on an H100 than on two cores, at a small size


def devices() -> list[Any]:
    """What fits run on: all devices of all hosts, unless `jax.default_device` names one, or a platform."""
    import jax

    chosen = jax.config.values["jax_default_device"]
    return [chosen] if isinstance(chosen, jax.Device) else jax.devices(chosen)


def select_device(cpu_seconds: float) -> AbstractContextManager[object]:
    """Keep a block on this host's CPU if its time there, `cpu_seconds`, is too short to repay an accelerator's start.

    A choice that was made with `jax.default_device`, or a `JAX_PLATFORMS` without the CPU, stands.
    """
    import jax

    is_free = jax.config.values["jax_default_device"] is None and "cpu" in (jax.config.values["jax_platforms"] or "cpu")
    if is_free and cpu_seconds < ACCELERATOR_START_SECONDS and on_accelerator():
        return jax.default_device(jax.local_devices(backend="cpu")[0])
    return nullcontext()


def on_accelerator() -> bool:
    return devices()[0].platform != "cpu"


def cores() -> list[int]:
    """Those that this process may use. Only Linux can keep it from some."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Map in order, on all cores, with few items in memory at once. This pays for NumPy's work on large arrays."""
    core_count = len(cores())
    with ThreadPoolExecutor(core_count) as pool:
        for group in batched(items, 4 * core_count):
            yield from (pool.map if min(len(group), core_count) > 1 else map)(function, group)


def device_name() -> str:
    """Such as `cpu`, `NVIDIA H100 80GB HBM3` or `8 x TPU v5 lite`."""
    in_use = devices()
    return in_use[0].device_kind if len(in_use) == 1 else f"{len(in_use)} x {in_use[0].device_kind}"


def enable_compilation_cache() -> None:
    """Let later processes reuse this one's compiled programs, in `JAX_COMPILATION_CACHE_DIR` if that is set."""
    import jax

    if not jax.config.values["jax_compilation_cache_dir"]:
        cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(cache_home / "jaxbasis"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def evict_corrupt_cache_entry(warning: str) -> bool:
    """If JAX warns of an unreadable entry, delete it: JAX compiles the program again, but never overwrites an entry."""
    if not (match := re.match(r"Error reading persistent compilation cache entry for '([\w.-]+)'", warning)):
        return False
    import jax

    for entry in Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{match[1]}-*-cache"):
        entry.unlink(missing_ok=True)
    return True


def one_blas_thread() -> AbstractContextManager[object]:
    """Our NumPy matrices are too small to share out, and idle BLAS threads spin on the cores that JAX needs."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
