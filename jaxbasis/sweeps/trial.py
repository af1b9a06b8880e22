"""One trial, as a worker runs it. This module imports little, so that workers start quickly."""

import json
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from jaxbasis.errors import InputError, format_names
from jaxbasis.sweeps import fingerprint

Case = dict[str, Any]
TIMING_COLUMNS = ("cpu_seconds", "wall_seconds")
RESERVED_COLUMNS = ("error", *TIMING_COLUMNS)


class TrialResult(NamedTuple):
    """The saved record of one trial."""

    rows: list[dict[str, Any]]
    error: str | None = None
    traceback: str | None = None
    cpu_seconds: float | None = None
    wall_seconds: float | None = None
    imported_files: dict[str, str] | None = None  # the hashes of modules that were imported only at run time


class Task(NamedTuple):
    """A function to call with each case, and what it depends on."""

    function: Callable[..., Any]
    environment_hash: str
    source_hashes: dict[str, str]  # by module
    global_hashes: dict[str, str | None]
    script_globals: dict[tuple[str, str], Any]  # a worker's import of the script skips its `__main__` block

    @classmethod
    def from_function(cls, function: Callable[..., Any]) -> "Task":
        values = fingerprint.collect_globals(function)
        hashes = {":".join(key): fingerprint.hash_value(value) for key, value in values.items()}
        # Only a script's own process is sure to have imported its modules as they are now.
        is_script = function.__module__ == "__main__"
        script_globals = {
            key: value for key, value in values.items() if is_script and hashes[":".join(key)] and "<" not in key[1]
        }
        return cls(
            function,
            fingerprint.hash_environment(),
            fingerprint.hash_sources(function.__module__),
            hashes,
            script_globals,
        )

    def hash_case(self, case: Case) -> str:
        code = self.environment_hash, self.source_hashes, self.global_hashes
        return fingerprint.hash_json([self.function.__name__, code, case])


def run_trial(task: Task, case: Case) -> TrialResult:
    """Call the function with `case`. An exception is recorded in the result's `error`."""
    _check_code(task)
    loaded_modules, cpu_start, wall_start = set(sys.modules), time.process_time(), time.perf_counter()
    try:
        result = TrialResult(_convert_to_rows(task.function(**case), case))
    except (Exception, SystemExit) as error:
        result = TrialResult([], f"{type(error).__name__}: {error}", traceback.format_exc())
    cpu_seconds, wall_seconds = time.process_time() - cpu_start, time.perf_counter() - wall_start
    files = (getattr(sys.modules.get(name), "__file__", None) for name in set(sys.modules) - loaded_modules)
    _imported_in_trials.update(
        {file: _hash_loaded_file(file) for file in files if file and fingerprint.is_user_file(file)}
    )
    return result._replace(cpu_seconds=cpu_seconds, wall_seconds=wall_seconds, imported_files=dict(_imported_in_trials))


def to_json_value(value: Any) -> Any:
    """Return `value` after a JSON round trip: NumPy's and JAX's numbers and arrays become Python's."""
    return json.loads(json.dumps(value, default=_convert_to_list))


def _convert_to_list(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"a {type(value).__name__} cannot be stored; use numbers, text and lists of them")
    return value.tolist()


def _convert_to_rows(result: Any, case: Case) -> list[dict[str, Any]]:
    if hasattr(result, "columns"):
        result = result.reset_index(drop=not any(result.index.names)).to_dict("records")
    rows = [result] if isinstance(result, Mapping) else result
    if not (isinstance(rows, list) and all(isinstance(row, Mapping) for row in rows)):
        raise TypeError("a trial must return a dict, a list of dicts or a DataFrame")
    if duplicates := {name for row in rows for name in row} & {*case, *RESERVED_COLUMNS}:
        raise ValueError(f"the table already has a column {format_names(sorted(duplicates))}; return another name")
    return to_json_value([dict(row) for row in rows])


# A worker keeps the code that it first imported, so it keeps that code's hashes too.
_hash_loaded_environment, _hash_loaded_file = cache(fingerprint.hash_environment), cache(fingerprint.hash_file)
_imported_in_trials: dict[str, str] = {}


def _check_code(task: Task) -> None:
    specs = {name: find_spec(name) for name in task.source_hashes if name != "__main__"}
    has_other_sources = any(
        spec and spec.origin and _hash_loaded_file(spec.origin) != task.source_hashes[name]
        for name, spec in specs.items()
    )
    has_other_environment = _hash_loaded_environment() != task.environment_hash
    if has_other_sources or has_other_environment or has_changed_files(_imported_in_trials):
        raise InputError("A worker's code or library versions differ from the sweep's; update and restart the worker.")


def has_changed_files(file_hashes: Mapping[str, str]) -> bool:
    """A file that this host lacks belongs to a remote worker, which checks it itself."""
    return any(
        Path(file).is_file() and fingerprint.hash_file(file) != expected_hash
        for file, expected_hash in file_hashes.items()
    )
