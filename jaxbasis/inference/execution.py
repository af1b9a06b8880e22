"""Compile a pure function once, and run it for many chains or data sets on the available cores or devices."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial, wraps
from threading import Event, RLock
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxbasis import runtime, sharding

_TRACING = RLock()  # all threads share NumPyro's stack of handlers
# Each core has a task, with which XLA's threads would compete. The rest about halve a gradient's time on a CPU.
_COMPILER_OPTIONS = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_enable_fast_min_max": True,
}


class Task(NamedTuple):
    """The calls `state = function(static, constants, state, segment)`, one for each segment.

    The state stays on the device. Segments only let the host show progress and handle Ctrl-C during a long run.
    """

    static: Hashable
    constants: Any
    state: Any = None
    segments: tuple[Any, ...] = (None,)


@contextmanager
def use_precision(dtype: str = "float64") -> Iterator[None]:
    """Floats of this type, and matrix products that are exact in it, for this thread and this block only."""
    with jax.enable_x64(dtype == "float64"), jax.default_matmul_precision("highest"):
        yield


def is_vectorized() -> bool:
    """A `vmap` waits for its longest trajectory, so one CPU runs its tasks in threads instead."""
    return runtime.on_accelerator() or len(runtime.devices()) > 1


@cache
def compile_program(function: Callable[..., Any]) -> Any:
    """Specialised to its first argument and the others' shapes, so new data of the same shape compiles nothing."""

    @wraps(function)
    def trace(*arguments: Any) -> Any:
        with _TRACING:
            return function(*arguments)

    return jax.jit(trace, static_argnums=0, compiler_options=_COMPILER_OPTIONS)


def run_tasks(
    function: Callable[..., Any],
    tasks: Sequence[Task],
    batch_size: int = 0,
    on_segment: Callable[[Any, int], object] = lambda segment, task_count: None,
) -> list[Any]:
    """Return each task's last state, in NumPy. A `vmap` is padded to `batch_size`, so that it is compiled once."""
    tasks = [task._replace(constants=jax.tree.map(np.asarray, task.constants)) for task in tasks]
    if not is_vectorized():
        return _run_in_threads(compile_program(function), tasks, on_segment)
    groups = defaultdict(list)
    results: dict[int, Any] = {}
    for index, task in enumerate(tasks):
        leaves, structure = jax.tree.flatten((task.constants, task.state))
        groups[task.static, task.segments, structure, tuple(map(np.shape, leaves))].append(index)
    for (static, segments, *_), indices in groups.items():
        size = sharding.round_up(max(len(indices), batch_size if len(groups) == 1 else 0))
        rows = [(tasks[index].constants, tasks[index].state) for index in np.resize(indices, size)]
        constants, state = sharding.shard(jax.tree.map(lambda *leaves: np.stack(leaves), *rows))
        for segment in segments:
            state = jax.block_until_ready(vectorize(function, sharding.mesh())(static, constants, state, segment))
            on_segment(segment, len(indices))
        state = sharding.gather(state)
        results |= {index: jax.tree.map(lambda leaf, row=row: leaf[row], state) for row, index in enumerate(indices)}
    return [results[index] for index in range(len(tasks))]


@cache
def vectorize(function: Callable[..., Any], mesh: Mesh) -> Any:
    """The program for a batch of tasks, of which each device runs its part."""

    def run_batch(static: Hashable, *arguments: Any) -> Any:
        batched = jax.vmap(partial(function, static), in_axes=(0, 0, None))
        if mesh.size > 1:
            rows = PartitionSpec(sharding.AXIS)
            specifications = (rows, rows, PartitionSpec())
            batched = jax.shard_map(batched, mesh=mesh, in_specs=specifications, out_specs=rows, check_vma=False)
        return batched(*arguments)

    return compile_program(run_batch)


def _run_in_threads(program: Any, tasks: Sequence[Task], on_segment: Callable[[Any, int], object]) -> list[Any]:
    """Compiled programs release the GIL. A new thread inherits neither the precision nor the default device."""
    dtype, device, is_cancelled = str(jax.dtypes.canonicalize_dtype(float)), runtime.devices()[0], Event()

    def run_task(task: Task) -> Any:
        with use_precision(dtype), jax.default_device(device):
            constants, state = jax.device_put((task.constants, task.state))
            for segment in task.segments:
                if is_cancelled.is_set():
                    return None
                state = jax.block_until_ready(program(task.static, constants, state, segment))
                on_segment(segment, 1)
            return jax.device_get(state)

    with ThreadPoolExecutor(len(runtime.cores())) as pool:
        try:
            return list(pool.map(run_task, tasks))
        finally:
            is_cancelled.set()
