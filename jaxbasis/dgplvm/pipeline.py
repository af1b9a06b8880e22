"""From cells to the posterior of their times."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxbasis.data.cells import Cells
from jaxbasis.dgplvm.inputs import PathRequiredError
from jaxbasis.dgplvm.observed_times import are_stages, validate_time_sd, validate_times
from jaxbasis.dgplvm.options import Options
from jaxbasis.dgplvm.path_problem import build_path_problem
from jaxbasis.dgplvm.prepare import prepare_outputs
from jaxbasis.dgplvm.problem import Problem, build_problem
from jaxbasis.dgplvm.root import derive_times
from jaxbasis.errors import InputError

MAX_NUTS_CELLS = 20_000  # beyond this, method="auto" is the approximate fit for any model
MAX_CELLS = 1_000_000
PATH_NUTS_GENE_COUNT = 30  # the default max_genes for NUTS on real cells
GENE_COUNT = 100
MISSING_TIME_SD = "Give time_sd, the SD of the rough time's error; only the robust model on stages can do without it."


def set_up_problem(cells: Cells, options: Options) -> Problem:
    """A model that reads `inputs.path` gets the preparation for real cells. Any other gets the numbers as they are."""
    if len(cells.cells) > MAX_CELLS:
        raise InputError(f"{len(cells.cells):,} cells are more than the limit of {MAX_CELLS:,}; fit a random subset.")
    if pd.Series(cells.time).nunique() < 2:
        cells = derive_times(replace(cells, time=np.full(len(cells.time), np.nan)), options)
    elif cells.is_root is not None:
        raise InputError("root stands in for time; give one of them.")
    if not options.latent:
        cells = replace(
            cells, time_sd=np.full(len(cells.cells), 1e-6 * (np.nanmax(cells.time) - np.nanmin(cells.time)))
        )
    if options.period is None and not cells.origin:
        validate_times(cells, options.time_bounds)
    if options.model_name != "robust":  # which is known to read it
        with suppress(PathRequiredError):
            placeholder = np.full(len(cells.cells), np.nanstd(cells.time))
            problem = _set_up_without_path(
                replace(cells, time_sd=placeholder) if cells.time_sd is None else cells, options
            )
            if cells.time_sd is None:
                raise InputError(MISSING_TIME_SD)
            return problem
    return _set_up_with_path(cells, options)


def _set_up_without_path(cells: Cells, options: Options) -> Problem:
    if options.method == "auto":
        is_large = len(cells.cells) > MAX_NUTS_CELLS and options.latent and options.solver in ("auto", "spectral")
        options = replace(options, method="approximate" if is_large else "nuts")
    transform = "none" if options.transform == "auto" else options.transform
    prepared = prepare_outputs(cells, transform, options.genes, options.max_genes or GENE_COUNT, min_detected=0)
    problem = build_problem(cells, prepared, options)
    _ = problem.density  # traces the model
    if options.branches not in ("auto", 1):
        raise InputError("Only the robust model and its forks have branches; leave out model or branches.")
    return problem


def _set_up_with_path(cells: Cells, options: Options) -> Problem:
    if options.solver in ("dense", "reference") or not (options.scaled and options.varying and options.latent):
        raise InputError("scaled, varying, latent and the exact solvers belong to the paper; add model='paper'.")
    if cells.time_sd is None and (options.period or not are_stages(cells.time)):
        raise InputError(MISSING_TIME_SD)
    if options.period is None and not cells.origin:
        validate_time_sd(cells)
    options = replace(options, method="approximate" if options.method == "auto" else options.method)
    max_genes = options.max_genes or (PATH_NUTS_GENE_COUNT if options.method == "nuts" else GENE_COUNT)
    return build_path_problem(cells, prepare_outputs(cells, options.transform, options.genes, max_genes), options)
