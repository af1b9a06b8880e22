"""Hashes of the code and global variables that a trial depends on, so that a stale result is never reused."""

import ast
import hashlib
import inspect
import json
import pickle
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType
from typing import Any

PACKAGE_DIRECTORY = Path(__file__).parents[1]
LIBRARIES = ("jax", "jaxlib", "numpyro", "flax", "optax", "numpy", "scipy", "pandas", "xarray", "scikit-learn")
LIBRARY_DIRECTORIES = (
    PACKAGE_DIRECTORY,
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
)


def hash_json(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def hash_file(path: str | Path) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def hash_environment() -> str:
    """Hash jaxbasis's source, and the versions of the numerical libraries."""
    versions = {}
    for library in LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return hash_json([versions, sorted(map(hash_file, PACKAGE_DIRECTORY.rglob("*.py")))])


def hash_sources(name: str) -> dict[str, str]:
    """Hash an imported module, and the user's modules that it imports, however indirectly, by their names."""
    module = sys.modules[name]
    pending, hashes = [(name, Path(str(module.__file__)), module.__package__)], {}
    while pending:
        name, path, package = pending.pop()
        if name not in hashes:
            hashes[name] = hash_file(path)
            pending += [entry for imported in _list_imports(path, package) for entry in _find_user_modules(imported)]
    return hashes


def is_user_file(path: object) -> bool:
    return str(path).endswith(".py") and not any(
        Path(str(path)).is_relative_to(str(root)) for root in LIBRARY_DIRECTORIES
    )


def collect_globals(function: Callable[..., Any]) -> dict[tuple[str, str], Any]:
    """Return the global values that `function` and the user's code that it calls refer to, by (module, name)."""
    values: dict[tuple[str, str], Any] = {}
    pending: list[Any] = [function]
    visited = set()
    while pending:
        owner = inspect.unwrap(pending.pop())
        module = sys.modules.get(getattr(owner, "__module__", ""))
        if id(owner) in visited or module is None or not is_user_file(getattr(module, "__file__", "")):
            continue
        visited.add(id(owner))
        if inspect.isclass(owner):
            pending += [member for member in vars(owner).values() if inspect.isroutine(member)]
            for name, value in vars(owner).items():
                if isinstance(value, int | float | str | tuple | list | dict) and not name.startswith("_"):
                    values[module.__name__, f"{owner.__qualname__}.{name}"] = value
        elif inspect.isfunction(owner):
            values[module.__name__, f"{owner.__qualname__}.__defaults__"] = owner.__defaults__
            names, scopes = set(_list_names(owner.__code__)), [module]
            for scope in scopes:
                for name, value in vars(scope).items():
                    if name not in names or name.startswith("__"):
                        continue
                    if inspect.ismodule(value):
                        scopes += [value] * (value not in scopes and is_user_file(getattr(value, "__file__", "")))
                    elif getattr(value, "__name__", None) == name:  # a definition, which the sources cover
                        pending.append(value)
                    else:
                        values[scope.__name__, name] = value
                        pending += [getattr(value, "func", value), type(value)]
    return values


def hash_value(value: Any) -> str | None:
    """Return None for a value with no stable content, such as a lock or an open file. Nothing is ever unpickled."""
    import joblib  # unlike plain pickles, its hashes ignore the order of sets and the identity of strings

    with suppress(pickle.PicklingError, TypeError, AttributeError):
        return joblib.hash(value, "sha1")
    return None


def _list_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)


def _list_imports(path: Path, package: str | None) -> Iterator[str]:
    """Yield every name that the file imports, with those inside functions. Not all of them are modules."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{parent}.{alias.name}" for alias in node.names)


def _find_user_modules(name: str) -> Iterator[tuple[str, Path, str | None]]:
    """Yield the name, file and package of each module that importing this name runs, unless it is a library's."""
    parts = name.split(".")
    for length in range(1, len(parts) + 1):
        spec = find_spec(".".join(parts[:length])) if parts[0] != "__main__" else None
        if spec is None or (spec.origin and not is_user_file(spec.origin)):
            return
        if spec.origin:
            yield spec.name, Path(spec.origin), spec.parent
        if spec.submodule_search_locations is None:
            return
