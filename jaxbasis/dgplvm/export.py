"""A posterior as the groups that ArviZ reads."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from jaxbasis.dgplvm.curves import CHANNELS, interpolate_at_cells

if TYPE_CHECKING:
    from jaxbasis.dgplvm.result import LatentTimePosterior

MAX_PREDICTED_VALUES = 50_000_000


def build_data_tree(posterior: "LatentTimePosterior") -> xr.DataTree:
    channels = [name for name in CHANNELS if name in posterior.observed]
    groups = {
        "posterior": posterior.draws,
        "observed_data": posterior.observed[channels],
        "constant_data": posterior.observed.drop_vars(channels),
        "sample_stats": posterior.sample_stats,
        # The robust model does not learn from cells without a rough time, so they have no term.
        "log_likelihood": posterior.log_likelihood,
    }
    if "noise_sd" in posterior.curve_tables:
        groups["posterior_predictive"] = _predict_outputs(posterior, channels)
    return xr.DataTree.from_dict({name: group for name, group in groups.items() if len(group)})


def _predict_outputs(posterior: "LatentTimePosterior", channels: list[str]) -> xr.Dataset:
    """New outputs for each cell, at its drawn place on the curves."""
    chain_count, size = posterior.draws.sizes["chain"], posterior.observed["expression"].size * len(channels)
    indices = np.arange(posterior.curve_tables.sizes["draw"]).reshape(chain_count, -1)
    indices = indices[:, :: -(-indices.size * size // MAX_PREDICTED_VALUES)]
    tables, random = (
        posterior.curve_tables.isel(draw=indices.ravel()),
        np.random.default_rng(posterior.settings["seed"]),
    )
    time, sd = tables["cell_times"].values, tables["noise_sd"].values
    noise = sd[:, None] * random.standard_normal((*time.shape, *sd.shape[1:]))
    if "noise_loadings" in tables:
        factors = random.standard_normal((*time.shape, tables.sizes["factor"]))
        noise += np.einsum("dif,dcgf->dicg", factors, tables["noise_loadings"].values, optimize=True)
    if "degrees_of_freedom" in tables:
        freedom = tables["degrees_of_freedom"].values[:, None]
        noise *= np.sqrt(freedom / random.chisquare(freedom, time.shape))[..., None, None]
    predicted, branch = {}, np.asarray(tables.get("cell_branches", np.zeros((1, 1))))
    for index, name in enumerate(channels):
        values = interpolate_at_cells(tables, name, time, branch, posterior.settings["period"]) + noise[:, :, index]
        predicted[name] = ("chain", "draw", "cell", "gene"), values.reshape(*indices.shape, *values.shape[1:])
    draws = tables["source_draw"].values[: indices.shape[1]]
    return xr.Dataset(predicted, coords={"chain": posterior.draws["chain"], "draw": draws, **posterior.observed.coords})
