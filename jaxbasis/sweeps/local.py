"""Trials on this machine. A worker runs one at a time, so a crash is attributed to the trial that was running."""

import inspect
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, wait
from pkgutil import resolve_name

from jaxbasis import runtime
from jaxbasis.errors import InputError
from jaxbasis.sweeps.trial import Case, Task, TrialResult, run_trial

CAN_SET_AFFINITY = hasattr(os, "sched_setaffinity")  # Linux only


def run_locally(task: Task, cases: Mapping[str, Case], workers: int | None) -> Generator[tuple[str, TrialResult]]:
    """Start the cases in order, and yield each one's key and result on completion."""
    cores = runtime.cores()
    worker_count = workers or len(cores)
    idle_workers = [_Worker(task, cores[index % len(cores) :: worker_count]) for index in range(worker_count)]
    pending_keys = deque(cases)
    busy_workers: dict[object, tuple[_Worker, str]] = {}
    with ExitStack() as stack:
        for worker in idle_workers:
            stack.callback(worker.stop)
        while pending_keys or busy_workers:
            while pending_keys and idle_workers:
                worker, key = idle_workers.pop(), pending_keys.popleft()
                worker.submit_case(cases[key])
                busy_workers[worker.pipe] = worker, key
            for pipe in wait([worker.pipe for worker, _ in busy_workers.values()]):
                worker, key = busy_workers.pop(pipe)
                yield key, worker.receive_result()
                idle_workers.append(worker)


class _Worker:
    """A process on its own cores, started when it is first needed and again after it dies."""

    def __init__(self, task: Task, cores: list[int]) -> None:
        self.task, self.cores = task, cores
        self.process: multiprocessing.context.SpawnProcess | None = None

    def submit_case(self, case: Case) -> None:
        if self.process is None or not self.process.is_alive():
            self._start_process()
        self.pipe.send(case)

    def receive_result(self) -> TrialResult:
        try:
            message = self.pipe.recv()
        except (EOFError, ConnectionError):
            return TrialResult([], f"The worker died, with exit code {self.stop()}.")
        if isinstance(message, InputError):
            raise message
        return message

    def stop(self) -> int | None:
        if self.process is None:
            return None
        self.pipe.close()
        self.process.join(timeout=1)  # an idle worker exits by itself, and flushes its output
        self.process.kill()
        self.process.join()
        return self.process.exitcode

    def _start_process(self) -> None:
        context = multiprocessing.get_context("spawn")  # JAX's threads do not survive a fork
        self.pipe, child_pipe = context.Pipe()
        process = context.Process(target=_run_worker, args=(self.task, child_pipe))
        with _pin_to_cores(self.cores), child_pipe:
            process.start()
        self.process = process
        try:
            self.pipe.recv()
        except EOFError:
            raise InputError("A worker could not start; call sweep under `if __name__ == '__main__':`.") from None


@contextmanager
def _pin_to_cores(cores: list[int]) -> Iterator[None]:
    """A process that starts in this block inherits the cores, before any library sizes its thread pool."""
    with ExitStack() as stack:
        if CAN_SET_AFFINITY:
            stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, cores)
        yield


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_worker(task: Task, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent process handles Ctrl-C
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    sys.dont_write_bytecode = True  # Python would miss an edit of a cached module within the same second
    for (module, path), value in task.script_globals.items():
        owner, _, name = path.rpartition(".")
        if module == "__main__" and not owner:  # a spawned script's functions keep a namespace of their own
            inspect.unwrap(task.function).__globals__[name] = value
        else:
            with suppress(AttributeError):  # as for the members of an enumeration
                setattr(resolve_name(f"{module}:{owner}"), name, value)
    with suppress(EOFError, ConnectionError):  # the sweep has ended, or was killed
        pipe.send("ready")
        while True:
            try:
                pipe.send(run_trial(task, pipe.recv()))
            except InputError as error:
                pipe.send(error)
