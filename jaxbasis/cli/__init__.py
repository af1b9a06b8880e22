"""The `jaxbasis` command.

Each module here whose name has no leading underscore is a subcommand: its docstring is the help, and it defines
`add_arguments(parser)` and `run(arguments)`. It imports JAX, pandas and the like inside `run`, so that help is instant.
One that sets `USES_JAX = False` is spared JAX's import.
"""

import argparse
import atexit
import gc
import importlib
import pkgutil
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NoReturn

from jaxbasis import runtime
from jaxbasis.errors import InputError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"jaxbasis: error: {message} (see {self.prog} --help)\n")


class _ShowVersions(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from jaxbasis.storage import library_versions

        print(*(f"{name} {version}" for name, version in library_versions().items()), sep="\n")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="jaxbasis", description="Gene expression over time: basis decomposition and latent time.")
    parser.add_argument("--version", action=_ShowVersions, nargs=0, help="show the versions in use and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in (module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")):
        command = importlib.import_module(f"{__name__}.{name}")
        description = str(command.__doc__)
        subparser = commands.add_parser(name, help=description.splitlines()[0], description=description)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run, uses_jax=getattr(command, "USES_JAX", True))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    arguments = build_parser().parse_args(argv)
    atexit.register(gc.freeze)  # skips the garbage collection at exit, which takes 0.2 s with pandas and SciPy loaded
    try:
        with warnings.catch_warnings(), ExitStack() as stack:
            # Imports create many objects that live until the exit, and frequent collections would scan them in vain.
            stack.callback(gc.set_threshold, *gc.get_threshold())
            gc.set_threshold(200_000)
            if arguments.uses_jax:
                runtime.enable_compilation_cache()
            warnings.showwarning = _show_warning
            if threading.current_thread() is threading.main_thread():  # so that SIGTERM cleans up as Ctrl-C does
                stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
            arguments.run(arguments)
    except (InputError, OSError) as error:
        _print_message("error", error)
        return 1
    except MemoryError:
        _print_message("error", "There is not enough memory; keep fewer genes or cells, or use a larger machine.")
        return 1
    except KeyboardInterrupt:
        _print_message("error", "Interrupted; nothing was written.")
        return 130
    return 0


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    if not runtime.evict_corrupt_cache_entry(str(message)):
        _print_message("warning", message)


def _print_message(kind: str, message: object) -> None:
    print(f"jaxbasis: {kind}:", *str(message).splitlines(), file=sys.stderr)
