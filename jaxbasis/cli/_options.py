"""Options that several commands share."""

import argparse
import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from jaxbasis.errors import InputError


def add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder to write to")


def add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=at_least(0), default=0, metavar="N", help="the random seed (default: 0)")


def add_time_order(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--time-order", default=(), metavar="A,B,...", help="the stages in order, if times are words")


def add_figures(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--figures", choices=["pdf", "svg"], help="also write each figure and its table to figures/")


def add_gene_sets(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gene-sets", metavar="FILE.gmt", help="pathways to test for enrichment")


def at_least(minimum: int) -> Callable[[str], int]:
    """An option's type: a whole number that is no smaller than this."""

    def parse(text: str) -> int:
        if not text.isdecimal() or not minimum <= int(text) < 2**31:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {minimum} to {2**31 - 1}")
        return int(text)

    return parse


def import_model(name: str) -> Any:
    """The function that `module:function` names. The module is looked for in the working directory too."""
    try:
        with _search_working_directory():
            model = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Could not import the model {name!r} ({error}); give it as module:function.") from error
    if not callable(model):
        raise InputError(f"The model {name!r} is not a function; give it as module:function.")
    return model


@contextmanager
def _search_working_directory() -> Iterator[None]:
    sys.path.insert(0, "")
    try:
        yield
    finally:
        sys.path.remove("")
