"""`jb.sweep`: validates the cases, reuses saved trials, runs the rest and builds the table."""

import inspect
import json
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from jaxbasis.errors import InputError, format_names
from jaxbasis.storage import replacing
from jaxbasis.sweeps.cluster import run_on_cluster
from jaxbasis.sweeps.local import run_locally
from jaxbasis.sweeps.trial import (
    RESERVED_COLUMNS,
    TIMING_COLUMNS,
    Case,
    Task,
    TrialResult,
    has_changed_files,
    to_json_value,
)


def sweep(
    function: Callable[..., Any],
    cases: Iterable[Mapping[str, Any]],
    folder: str | os.PathLike[str],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    timings: bool = False,
    progress: bool = True,
) -> pd.DataFrame:
    """Call `function(**case)` for each case that has no result in `folder` yet, and return all the results.

    Args:
        function: Defined at the top level of a file. It returns a dict, a list of dicts or a DataFrame.
        cases: Dicts of numbers, text and lists. They start in this order, so keep those of one shape together.
        folder: The directory in which each trial is saved. A trial that failed, or whose code changed, is run again.
        workers: How many local processes share the cores; by default, one for each core.
        scheduler: The address of a Dask scheduler, whose workers then run the trials.
        timings: Whether to add each trial's `cpu_seconds` and `wall_seconds`.
        progress: Whether a sweep that lasts over 5 s shows a progress bar.

    Returns:
        The trials' rows in the order of the cases, each after its case. `error` is empty unless the trial failed.
    """
    _check_function(function)
    _check_workers(workers, scheduler)
    valid_cases = [_validate_case(case, function) for case in cases]
    output_directory = _create_directory(folder)
    task = Task.from_function(function)
    keys = list(map(task.hash_case, valid_cases))

    results = {key: result for key in keys if (result := _load_successful_result(output_directory / f"{key}.json"))}
    pending_cases = {key: case for key, case in zip(keys, valid_cases, strict=True) if key not in results}
    completed_trials = (
        run_on_cluster(task, pending_cases, scheduler) if scheduler else run_locally(task, pending_cases, workers)
    )
    progress_bar = tqdm(
        total=len(results) + len(pending_cases),
        initial=len(results),
        unit=" trials",
        delay=5,
        mininterval=0.2 if sys.stderr.isatty() else 30,
        disable=not progress,
    )
    with closing(completed_trials), progress_bar:
        for key, result in completed_trials:
            with replacing(output_directory / f"{key}.json") as temporary_path:
                temporary_path.write_text(json.dumps({"case": pending_cases[key], "outcome": result._asdict()}))
            results[key] = result
            progress_bar.update()

    if errors := [result.error for result in results.values() if result.error]:
        warnings.warn(f"{len(errors)} of {len(results)} trials failed; see the column `error`. {errors[0]}", None, 2)
    return _build_table(valid_cases, [results[key] for key in keys], ("error", *TIMING_COLUMNS * timings))


def _check_function(function: Callable[..., Any]) -> None:
    """The values bound in a closure or a partial are in no source file, so the fingerprint would miss changes."""
    module = inspect.getmodule(function)
    is_top_level = getattr(module, getattr(function, "__name__", ""), None) is function
    if not (is_top_level and Path(getattr(module, "__file__", None) or "").is_file()):
        raise InputError(
            "Define the sweep's function at the top level of a .py file, and put its parameters in the cases."
        )


def _check_workers(workers: int | None, scheduler: str | None) -> None:
    if workers is not None and not (isinstance(workers, Integral) and workers >= 1):
        raise InputError(f"workers must be an integer of at least 1, not {workers!r}.")
    if workers and scheduler:
        raise InputError("Give workers or scheduler, not both: a scheduler has its own workers.")


def _validate_case(case: Mapping[str, Any], function: Callable[..., Any]) -> Case:
    if not isinstance(case, Mapping):
        raise InputError(f"Each case must be a dict of the function's arguments, not {case!r}.")
    if duplicates := set(case) & set(RESERVED_COLUMNS):
        raise InputError(f"The column {format_names(sorted(duplicates))} is reserved; rename that argument.")
    try:
        inspect.signature(function).bind(**case)
        return to_json_value(dict(case))
    except TypeError as error:
        raise InputError(f"A case is invalid for {function.__name__}: {error}.") from error


def _create_directory(folder: str | os.PathLike[str]) -> Path:
    path = Path(folder).expanduser()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create the directory {path} ({error.strerror}); change `folder`.") from error
    return path


def _load_successful_result(path: Path) -> TrialResult | None:
    try:
        result = TrialResult(**json.loads(path.read_text())["outcome"])
    except (FileNotFoundError, ValueError):  # a power failure can truncate even an atomically renamed file
        return None
    return None if result.error or has_changed_files(result.imported_files or {}) else result


def _build_table(cases: list[Case], results: list[TrialResult], reserved_columns: tuple[str, ...]) -> pd.DataFrame:
    """A trial that returned no rows gets one row, with only its case."""
    rows = [(case | row, result) for case, result in zip(cases, results, strict=True) for row in result.rows or [{}]]
    reserved_values = {name: [getattr(result, name) for _, result in rows] for name in reserved_columns}
    return pd.DataFrame([row for row, _ in rows]).assign(**reserved_values)
