"""An output directory that changes atomically."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from jaxbasis.errors import InputError, format_names

STAGING_PREFIX = ".jaxbasis-"
SUPERSEDED = "superseded"


@contextmanager
def stage_output(
    path: str | Path, names: Iterable[str] = (), inputs: Collection[object] = (), superseded: Collection[str] = ()
) -> Iterator[Path]:
    """Yield a staging directory whose files move into `path` only if the block succeeds. Other files there are kept.

    Args:
        path: The output directory, which is created if necessary.
        names: The files that will be written, so that a conflict is refused before the work and not after.
        inputs: Paths that must not be overwritten. Anything else in this list is ignored.
        superseded: Patterns of files that describe what is replaced. Unless written again, they move to SUPERSEDED.
    """
    directory = Path(path).expanduser()
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file; give a directory for the output.")
    _check_targets([directory / name for name in names], inputs)
    with ExitStack() as rollback:
        for parent in reversed([directory, *directory.parents]):
            if not parent.exists():
                parent.mkdir()
                rollback.callback(parent.rmdir)
        _remove_abandoned_staging(directory)
        with tempfile.TemporaryDirectory(dir=directory, prefix=STAGING_PREFIX) as staging, FileLock(f"{staging}/lock"):
            new, old = Path(staging, "new"), Path(staging, "old")
            new.mkdir()
            old.mkdir()
            yield new
            _check_targets([directory / file.relative_to(new) for file in _list_files(new)], inputs)
            written = {
                directory / file.relative_to(new) for file in _list_files(new) if not file.name.startswith("report-")
            }
            _move_files(new, directory, old)
        rollback.pop_all()
    stale = [file for pattern in superseded for file in directory.glob(pattern) if file not in written]
    for file in stale:
        (directory / SUPERSEDED).mkdir(exist_ok=True)
        file.replace(directory / SUPERSEDED / file.name)
    if stale:
        print(
            f"{format_names(file.name for file in stale)} described the earlier fit, and moved to "
            f"{directory / SUPERSEDED}."
        )


def _remove_abandoned_staging(directory: Path) -> None:
    """A killed command leaves its staging directory behind, but not its lock on it."""
    for staging in directory.glob(f"{STAGING_PREFIX}*/new"):
        with suppress(Timeout):
            with FileLock(staging.with_name("lock"), timeout=0):
                pass
            shutil.rmtree(staging.parent, ignore_errors=True)


def _list_files(directory: Path) -> list[Path]:
    return sorted(filter(Path.is_file, directory.rglob("*")))


def _check_targets(targets: list[Path], inputs: Collection[object]) -> None:
    paths = [os.path.realpath(os.path.expanduser(path)) for path in inputs if isinstance(path, str | os.PathLike)]  # noqa: PTH111
    for target in targets:
        if target.is_dir():
            raise InputError(f"{target} is a directory, so the output cannot replace it; choose another --out.")
        if os.path.realpath(target) in paths:
            raise InputError(f"{target} is an input, and would be overwritten; choose another --out.")


def _move_files(new: Path, directory: Path, old: Path) -> None:
    """Move the new files in, and restore the earlier ones if any move fails."""
    with ExitStack() as rollback:
        for index, file in enumerate(_list_files(new)):
            target = directory / file.relative_to(new)
            if not target.parent.exists():
                target.parent.mkdir()
                rollback.callback(target.parent.rmdir)
            if target.exists():
                rollback.callback(target.replace(old / str(index)).replace, target)
            rollback.callback(file.replace(target).unlink)
        rollback.pop_all()
