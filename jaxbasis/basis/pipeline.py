"""A decomposition from start to finish: prepare the data, choose the number of bases, fit, and describe the result."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from tqdm import tqdm

from jaxbasis import runtime, storage
from jaxbasis.basis import selection, summary
from jaxbasis.basis.batches import BatchedData
from jaxbasis.basis.fit import FitResult, extend_fit, fit_bases, select_device
from jaxbasis.basis.measurements import Measurements
from jaxbasis.basis.networks import BasisNetwork
from jaxbasis.basis.options import Options
from jaxbasis.basis.result import Decomposition
from jaxbasis.basis.retiming import iterate_retimed
from jaxbasis.basis.training import arrange_observations, select_training_genes
from jaxbasis.curves.posterior import GeneCurves
from jaxbasis.data.observations import StudyOptions, prepare_observations
from jaxbasis.data.time_axis import TimeAxis
from jaxbasis.data.timecourse import TimeCourse
from jaxbasis.errors import ConvergenceWarning, InputError, format_names

MAX_BASIS_COUNT = 50
MAX_TIME_COUNT = 10_000
MAX_GRID_VALUE_COUNT = 500_000_000  # genes x conditions x distinct times


def decompose(
    data: TimeCourse,
    study: StudyOptions,
    options: Options,
    network: BasisNetwork,
    model: Callable[..., None] | None,
    progress: tqdm,
) -> Decomposition:
    """See `jaxbasis.decompose`. `model` is None unless it is a fork."""
    arrays, transform, log = prepare_observations(data, options.transform, study)
    max_basis_count = _check_size(arrays, options)
    time_axis = TimeAxis.from_times(arrays["column_time"].to_numpy())
    # The priors suit values near 1, so the fit works in units of the data's root mean square.
    if not 1e-30 < Measurements.from_arrays(arrays, time_axis).compute_rms() < 1e30:
        raise InputError("The values are all 0, or too small or large to compute with; check their units.")
    curves = GeneCurves(arrays, time_axis)
    ordered, gene_order = arrange_observations(curves, keeps_order=model is not None)
    measured = Measurements.from_arrays(ordered, time_axis)
    unit = measured.compute_rms()
    measured = measured._replace(values=np.divide(measured.values, unit, out=measured.values), unit=unit)
    scaled_options = replace(options, noise_sd=options.noise_sd and options.noise_sd / unit)

    is_training = np.ones(len(gene_order), dtype=bool)
    if transform != "none":
        is_training = np.isin(gene_order, select_training_genes(curves))
    uses_svi = model is not None or options.network_posterior == "gaussian"
    with select_device(measured, options.max_steps if uses_svi else 0):
        fit_result, errors = _run_fast_path(measured, is_training, max_basis_count, network, scaled_options, progress)
        network_draws, site_draws = None, {}
        if uses_svi:
            from jaxbasis.basis.svi import refine_estimate

            fit_result, network_draws, site_draws = refine_estimate(
                model, measured, fit_result, network, scaled_options
            )
        retimed = iterate_retimed(data, arrays, transform, time_axis, ordered)
        fitted = summary.summarize_fit(fit_result, measured, retimed, network, network_draws, site_draws)
        device = runtime.device_name()
    if not fit_result.converged:
        message = f"The fit had not converged after {fit_result.step_count} steps; raise max_steps."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)

    fitted = fitted.isel(
        gene=np.argsort(gene_order), condition=ordered.indexes["condition"].get_indexer(data.conditions)
    )
    if not curves.is_observed.all():
        fitted = fitted.assign(
            {name: fitted[name].where(curves.is_observed[..., None]) for name in ("weights", "weights_sd")}
        )
    result = Decomposition(
        arrays=arrays.assign(fitted if errors is None else fitted.assign(held_out_error=errors * unit)),
        gene_curves=curves,
        excluded=log.excluded,
        options=options,
        transform=transform,
        time_axis=time_axis,
        time_label=data.time_label,
        stage_times=data.stage_times,
        single_cells="variance" in arrays,
        noise_sd=float(fit_result.estimate.noise_variance) ** 0.5 * unit,
        converged=fit_result.converged,
        n_steps=fit_result.step_count,
        notes=(),
        device=device,
        versions=storage.library_versions(),
    )
    return replace(result, notes=(*log.notes, *_describe_fit(result, int(is_training.sum()))))


def _run_fast_path(
    data: Measurements,
    is_training: np.ndarray,
    max_basis_count: int,
    network: BasisNetwork,
    options: Options,
    progress: tqdm,
) -> tuple[FitResult, pd.Series | None]:
    """Learn the bases from the training genes, and the weights of all genes. Also return any held-out errors."""
    training = data if is_training.all() else data._replace(values=data.values[is_training])
    basis_count, errors = options.n_bases or min(max_basis_count, selection.MIN_COLUMN_COUNT), None
    if options.n_bases is None and selection.can_hold_out(training):
        errors = selection.compute_held_out_errors(
            training, max_basis_count, network, replace(options, seed=0), progress
        )
        basis_count = selection.select_basis_count(errors)
    capacity = 0 if errors is None else selection.get_capacity(basis_count)  # to reuse the selection's programs

    progress.set_description_str(f"Fitting {basis_count} bases", refresh=False)
    if training is data:
        return fit_bases(data, basis_count, network, options, progress, capacity), errors
    with select_device(training):
        fit_result = fit_bases(training, basis_count, network, options, progress, capacity)
    return extend_fit(fit_result, BatchedData(data.pool_columns()), options, capacity), errors


def _check_size(arrays: xr.Dataset, options: Options) -> int:
    """Refuse what cannot be fitted, and return the largest usable number of bases."""
    pattern_count, time_count = arrays.sizes["gene"] * arrays.sizes["condition"], len(np.unique(arrays["column_time"]))
    if time_count > MAX_TIME_COUNT:
        raise InputError(
            f"There are over {MAX_TIME_COUNT:,} distinct times; round them, or give single cells as AnnData."
        )
    if pattern_count * time_count > MAX_GRID_VALUE_COUNT:
        raise InputError(
            f"Genes x conditions x distinct times is over {MAX_GRID_VALUE_COUNT:,}; use fewer genes or round the times."
        )
    max_count, cause = min((time_count, "distinct times"), (pattern_count, "gene trends"), (MAX_BASIS_COUNT, "at most"))
    if (options.n_bases or 0) > max_count:
        limit = f"the limit is {max_count}" if cause == "at most" else f"the data has only {max_count} {cause}"
        raise InputError(f"{options.n_bases} bases are too many: {limit}. Ask for fewer, or leave the number unset.")
    return max_count


def _describe_fit(result: Decomposition, training_count: int) -> Iterator[str]:
    for kind, names in result.gene_curves.find_outliers().items():
        if len(names):
            yield f"These {kind} are outliers, and were given less weight: {format_names(names, 20)}."
    if not result.gene_curves.inputs.has_replicates:
        yield "There are too few replicates, so the noise was measured from the roughest part of the curves."
    if training_count < result.arrays.sizes["gene"]:
        yield f"The bases were learned from the {training_count:,} genes that change most clearly, and used for all."
    if result.time_axis.is_warped:
        yield "The times are unevenly spaced, so the bases use a stretched time axis that resolves the closest ones."
    if result.held_out_error is not None:
        yield f"The number of bases, {result.n_bases}, was chosen by the error on held-out values."
    elif result.options.n_bases is None:
        yield f"The samples are too few to hold any out, so the fit was given {result.n_bases} bases to use or leave."
    if (used_count := int(result.used_bases.sum())) < result.n_bases:
        yield (
            f"The data supports {used_count} of the {result.n_bases} bases; the rest come last, with almost no weight."
        )
    if unobserved_count := np.sum(~result.gene_curves.is_observed.all(axis=1)):
        yield f"Genes with no value in some condition ({unobserved_count}) have NaN weights there."
    if "time_shifts" in result.arrays:
        yield "The intervals include the uncertainty of the cells' times."
    if not result.converged:
        yield f"The fit had NOT converged when it stopped, after {result.n_steps} steps."
