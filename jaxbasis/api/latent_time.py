"""`jb.infer_time`."""

import inspect
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

from numpyro.distributions import Distribution

from jaxbasis import runtime
from jaxbasis.data.headings import split_keys
from jaxbasis.dgplvm.fit import fit_problems
from jaxbasis.dgplvm.kernels import Kernel
from jaxbasis.dgplvm.options import Options
from jaxbasis.dgplvm.pipeline import set_up_problem
from jaxbasis.dgplvm.problem import Problem
from jaxbasis.dgplvm.result import LatentTimePosterior
from jaxbasis.dgplvm.summary import summarize_fit
from jaxbasis.errors import ConvergenceWarning, InputError
from jaxbasis.inference.density import Model
from jaxbasis.inference.execution import use_precision
from jaxbasis.io.cells import read_cells

MAX_BATCH = 512  # each fit's buffers and draws are in memory at once


def infer_time(
    values: Any,
    velocity: Any = None,
    time: Any = None,
    time_sd: Any = None,
    model: str | Model = "robust",
    kernel: str | Kernel = "se",
    priors: Mapping[str, Distribution] | None = None,
    seed: int = 0,
    *,
    root: str | int | None = None,
    branches: int | str = "auto",
    samples: Any = None,
    layer: str | None = None,
    time_order: str | Sequence[str] = (),
    transform: str = "auto",
    genes: str | Iterable[str] | None = None,
    max_genes: int | None = None,
    bounds: Any = None,
    period: float | None = None,
    scaled: bool = True,
    varying: bool = True,
    correlated: bool = True,
    latent: bool = True,
    method: str = "auto",
    solver: str = "auto",
    precision: str = "auto",
    chains: int = 4,
    draws: int | None = None,
    max_draws: int | None = None,
    progress: bool | None = None,
) -> LatentTimePosterior:
    """Infer each cell's time and branch from its expression and RNA velocity, given a rough time or a root.

    Args:
        values: Cells x genes, as an array, a DataFrame, a file or AnnData. NaN marks a missing value.
        velocity: The same for velocity, or a layer's name. None is none, or AnnData's `velocity` layer if it has one;
            False is none in any case.
        time: The rough time: an array, a Series joined by cell name, or a column of `samples` or `obs`. Without
            it, time starts at `root`, or failing that where the velocity says.
        time_sd: A guess at the SD of the rough time's error: a number, or one for each cell. Stages need none.
        model: `robust_model` ("robust") for real cells; `paper_model` ("paper") for DGP-LVM as published, which takes
            the numbers as they are; or a NumPyro function of your own.
        kernel: "se", "matern32", "matern52" or an instance of a `Kernel` subclass.
        priors: NumPyro distributions in the data's own units, for any of `length_scale`, `signal_sd`, `noise_sd`,
            `intercept`, `derivative_signal_sd`, `derivative_noise_sd` and `derivative_intercept`.
        seed: A seed repeats exactly on one CPU.
        root: Where time starts: a cell's name, its row, a label in a column, or "column=label".
        branches: The number of tips of the tree; "auto" chooses it by held-out likelihood.
        samples: A table with a row for each cell, joined by name.
        layer: The layer of AnnData that holds expression.
        time_order: The stages from first to last, if the rough times are words.
        transform: "log" takes log(1 + x), with the velocity to match; "auto" does so for counts and unlogged values.
        genes: The genes to fit.
        max_genes: Without `genes`, how many genes to keep, of those that change most with the rough time.
        bounds: The earliest and the latest possible time.
        period: Makes time a circle, from 0 to this.
        scaled: The paper's switch: False gives velocity the signal and noise SDs of expression.
        varying: The paper's switch: False gives all genes one length scale, signal SD and noise SD.
        correlated: False makes genes independent: their curves in the paper's model, their noise in the robust one.
        latent: False takes the times as exact, and fits only the curves of the paper's model.
        method: "nuts" or "approximate"; "auto" is the second for the robust model, and for over 20,000 cells.
        solver: "dense", "spectral" or "reference" for the paper's model; "auto" chooses by size and kernel.
        precision: "float64" or "float32"; "auto" is float64, except on TPUs, which lack it.
        chains: They run in parallel, on the cores or devices at hand.
        draws: For each chain, before the diagnostics are first checked.
        max_draws: For each chain: where sampling gives up, with a `ConvergenceWarning`.
        progress: Whether to show a progress bar; by default, in terminals and notebooks.
    """
    return _fit_and_summarize([_read_problem(locals())])[0]


def infer_times(trials: Iterable[Mapping[str, Any]], **shared: Any) -> list[LatentTimePosterior]:
    """Fit many small data sets of one shape as one `vmap` on an accelerator, or shared among the cores of a CPU.

    Args:
        trials: For each fit, its own arguments of `infer_time`, such as `values`, `velocity`, `time` and `seed`.
        shared: The arguments that all of them take.
    """
    trials = list(trials)
    if not all(isinstance(trial, Mapping) for trial in trials) or not 1 <= len(trials) <= MAX_BATCH:
        raise InputError(f"Give a list of 1 to {MAX_BATCH} dictionaries, each with one fit's arguments of infer_time.")

    problems = []
    for index, trial in enumerate(trials):
        arguments = inspect.signature(infer_time).bind(**shared | dict(trial))
        arguments.apply_defaults()
        try:
            problems.append(_read_problem(arguments.arguments))
        except InputError as error:
            raise InputError(f"trials[{index}]: {error}") from None
    if len({problem.options.dtype for problem in problems}) > 1:
        raise InputError("All trials of a batch must have one precision.")
    return _fit_and_summarize(problems)


def _read_problem(arguments: Mapping[str, Any]) -> Problem:
    """From the arguments of `infer_time`, by name."""
    chosen = {field.name: arguments[field.name] for field in fields(Options) if arguments[field.name] is not None}
    if isinstance(chosen.get("bounds"), Iterable):
        chosen["bounds"] = tuple(chosen["bounds"])
    if (genes := chosen.get("genes")) is not None:
        chosen["genes"] = split_keys(genes) if isinstance(genes, str) else list(genes)
    options = Options(**chosen)
    if arguments["time"] is None and arguments["time_sd"] is not None:
        raise InputError("time_sd is the error of a rough time; give time as well, or leave time_sd out.")
    reading = {
        name: arguments[name] for name in ("values", "velocity", "time", "root", "samples", "layer", "time_order")
    }
    cells = read_cells(**reading, time_sd=arguments["time_sd"] if options.latent else None)
    with use_precision(options.dtype), runtime.one_blas_thread():
        return set_up_problem(cells, options)


def _fit_and_summarize(problems: Sequence[Problem]) -> list[LatentTimePosterior]:
    device = runtime.select_device(sum(problem.estimate_cpu_seconds() for problem in problems))
    with use_precision(problems[0].options.dtype), runtime.one_blas_thread(), device:
        posteriors = [summarize_fit(fit) for fit in fit_problems(problems)]
    for posterior in posteriors:
        if not posterior.converged:
            warnings.warn(f"The fit has not converged: {'; '.join(posterior.problems)}.", ConvergenceWarning, 3)
    return posteriors
