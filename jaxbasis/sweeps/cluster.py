"""Trials on a Dask cluster. Results are sent back to the client, so the workers need no shared disk."""

from collections.abc import Generator, Mapping
from importlib.util import find_spec

from jaxbasis.errors import InputError
from jaxbasis.sweeps.trial import Case, Task, TrialResult, run_trial


def run_on_cluster(task: Task, cases: Mapping[str, Case], scheduler: str) -> Generator[tuple[str, TrialResult]]:
    """Start the cases in order, and yield each one's key and result on completion."""
    if find_spec("distributed") is None:
        raise InputError("scheduler= requires Dask; install jaxbasis with its `dask` extra.")
    from distributed import Client, KilledWorker, as_completed

    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot connect to a Dask scheduler at {scheduler}; run `dask scheduler`.") from error
    with client:
        batches = [list(cases)]
        for batch in batches:
            # Wrapped in a closure, the arguments are opaque to Dask, which would look for its own keys in them.
            keys = {
                client.submit(lambda case=cases[key]: run_trial(task, case), pure=False, priority=-index): key
                for index, key in enumerate(batch)
            }
            for future in as_completed(keys, loop=client.loop):
                key = keys.pop(future)
                try:
                    result = future.result()
                except KilledWorker:
                    if len(batch) > 1:  # Dask fails every trial queued on a dead worker, so retry each alone
                        batches.append([key])
                        continue
                    result = TrialResult([], "The worker process died on every attempt of this trial.")
                yield key, result
