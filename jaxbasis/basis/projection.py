"""Weights of new genes on the bases of a finished fit."""

import jax
import numpy as np
import pandas as pd
import xarray as xr

from jaxbasis.basis.batches import BatchedData
from jaxbasis.basis.fit import select_device, solve_weights
from jaxbasis.basis.measurements import Measurements
from jaxbasis.basis.result import Decomposition
from jaxbasis.data.observations import StudyOptions, prepare_observations
from jaxbasis.data.time_axis import INPUT_LIMIT
from jaxbasis.data.timecourse import TimeCourse
from jaxbasis.errors import InputError

MAX_EXTRAPOLATION = 1.1  # bins of other cells may fall a little outside the fit's


def project_genes(fit: Decomposition, data: TimeCourse | pd.DataFrame) -> xr.DataArray:
    """See `Decomposition.project`."""
    if isinstance(data, pd.DataFrame) and pd.to_numeric(data.columns, errors="coerce").notna().all():
        data = TimeCourse.from_samples(data, data.columns)
    if not isinstance(data, TimeCourse):
        raise InputError(
            "project takes a genes x times DataFrame with numbers as its columns, or what jb.read returns."
        )
    size_factors = None
    if "size_factor" in fit.arrays and data.samples.isin(fit.arrays.indexes["sample"]).all():
        size_factors = fit.arrays["size_factor"].to_series()[data.samples].to_numpy()
    study = StudyOptions(subject=False, covariates=(), size_factors=size_factors)
    arrays = prepare_observations(data, fit.transform, study).arrays
    measured = Measurements.from_arrays(arrays, fit.time_axis)
    if np.abs(measured.time).max() > MAX_EXTRAPOLATION * INPUT_LIMIT:
        raise InputError(
            f"The bases cover only times {fit.time_axis.start:g} to {fit.time_axis.end:g}; leave out other samples."
        )

    # In units of the noise, and with the bases back at the size that makes the weights' prior Exponential(1).
    pooled = measured.rescale(fit.noise_sd).pool_columns()
    unit = fit.arrays["weight_unit"].to_numpy()
    bases = fit.bases(fit.time_axis.to_time(pooled.time)).to_numpy() * unit[:, None] / fit.noise_sd
    with jax.enable_x64(False), select_device(measured):
        mean = solve_weights(BatchedData(pooled), np.float32(bases), 1, fit.options).mean
    coords = {"gene": arrays["gene"], "condition": arrays["condition"], "basis": fit.arrays["basis"]}
    return xr.DataArray(mean.T * unit, coords, tuple(coords), name="weights").reindex(gene=list(data.genes))
