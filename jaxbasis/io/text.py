"""Files as text, within a size limit."""

import gzip
import os
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxbasis.errors import InputError

MAX_BYTES = 10**9
NOT_TEXT = "The file is not text in the UTF-8 encoding; save it as 'CSV UTF-8' or as .xlsx."

FilePath = str | os.PathLike[str]


@contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Prefix an `InputError` with the path of the file that is being read."""
    try:
        yield
    except InputError as error:
        if isinstance(source, str | os.PathLike) and not str(error).startswith(f"{source}: "):
            raise InputError(f"{source}: {error}") from error
        raise


def require_file(path: FilePath) -> Path:
    file = Path(path).expanduser()
    if not file.exists() or file.is_dir():
        raise InputError("This is a directory, not a file." if file.is_dir() else "There is no such file.")
    return file


def check_size(byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise InputError(f"The file holds more than {MAX_BYTES / 1e9:g} GB of text; save the data as .h5ad.")


def read_lines(path: FilePath) -> list[str]:
    """Read a plain or gzipped file, with accents composed."""
    file = require_file(path)
    check_size(file.stat().st_size)
    try:
        with (gzip.open if file.suffix.lower() == ".gz" else open)(file, "rt", encoding="utf-8-sig") as stream:
            text = stream.read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError("The file is not gzip, or is truncated; copy it again.") from error
    except UnicodeDecodeError as error:
        raise InputError(NOT_TEXT) from error
    check_size(len(text))
    if "\0" in text:
        raise InputError(NOT_TEXT)
    return unicodedata.normalize("NFC", text).split("\n")
