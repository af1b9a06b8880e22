"""From an estimate to labeled arrays in the data's units, with the bases at a fixed scale and in a fixed order."""

from collections.abc import Iterable, Mapping

import jax
import numpy as np
import xarray as xr
from jaxtyping import Float

from jaxbasis.basis import uncertainty
from jaxbasis.basis.fit import FitResult
from jaxbasis.basis.measurements import Measurements
from jaxbasis.basis.networks import GRID, BasisNetwork, Parameters, compute_curves, tabulate_curves
from jaxbasis.basis.result import SITE_PREFIX
from jaxbasis.data.names import name_axes

UNUSED_FRACTION = 0.05  # a mean weight below this fraction of the noise, and of the strongest basis, shows in no gene
PATTERN = ("gene", "condition", "basis")


def summarize_fit(
    result: FitResult,
    data: Measurements,
    retimed: Iterable[Measurements],
    network: BasisNetwork,
    network_draws: Parameters | None,
    site_draws: Mapping[str, np.ndarray],
) -> xr.Dataset:
    """`retimed` is the data under other plausible times, in the transform's units."""
    parameters, bases, weights, noise_variance = result.estimate
    noise_sd, mean = float(noise_variance) ** 0.5, np.asarray(weights.mean)
    curves, curves_sd = _tabulate_with_sds(network, parameters, network_draws)
    peak = np.maximum(np.abs(curves).max(axis=1), 1e-30)

    sd, shifts = np.zeros(mean.shape), []
    if weights.log_variance is not None:
        sd = uncertainty.compute_posterior_sd(result.data, bases / noise_sd, weights)
        for other in retimed:
            pooled = other.rescale(data.unit * noise_sd).pool_columns()
            other_bases = np.array([np.interp(pooled.time, GRID, curve) for curve in curves]) / noise_sd
            shifts.append(uncertainty.compute_weight_shift(pooled, other_bases, weights))

    strength = mean.mean(axis=(1, 2)) * peak
    is_used = strength >= UNUSED_FRACTION * min(noise_sd / data.size.mean() ** 0.5, strength.max())
    energy = (curves / peak[:, None]) ** 2
    order = np.lexsort((energy @ GRID / (energy.sum(axis=1) + 1e-30), ~is_used))
    weight_unit = peak[order] * data.unit

    def to_data_units(array: Float[np.ndarray, "basis condition gene"]) -> Float[np.ndarray, "gene condition basis"]:
        return array[order].T * weight_unit

    names = np.array([f"basis_{number}" for number in range(1, len(order) + 1)], dtype=object)
    arrays = xr.Dataset(
        {
            "curves": (("basis", "network_input"), (curves / peak[:, None])[order]),
            "curves_sd": (("basis", "network_input"), (curves_sd / peak[:, None])[order]),
            "weights": (PATTERN, to_data_units(mean)),
            "weights_sd": (PATTERN, to_data_units(sd)),
            "weight_unit": ("basis", weight_unit),
            "elbo": ("round", result.elbo),
            "used": ("basis", is_used[order]),
        },
        coords={"network_input": GRID, "basis": names},
    )
    sizes = dict(zip(PATTERN, arrays["weights"].shape, strict=True))
    for name, draws in site_draws.items():
        name = name.replace("/", ".")  # netCDF allows no slash
        site = xr.DataArray(draws, dims=("draw", *name_axes(name, draws.shape[1:], sizes)))
        site = site.isel(basis=order, missing_dims="ignore")
        arrays = arrays.assign({SITE_PREFIX + name: site.mean("draw"), f"{SITE_PREFIX}{name}_sd": site.std("draw")})
    if len(shifts) > 1:
        centered = [to_data_units(shift) for shift in shifts - np.mean(shifts, axis=0)]
        arrays["time_shifts"] = ("draw", *PATTERN), np.array(centered, dtype=np.float32)
        arrays["weights_sd"] = np.sqrt(arrays["weights_sd"] ** 2 + arrays["time_shifts"].var("draw", ddof=1))
    return arrays


def _tabulate_with_sds(
    network: BasisNetwork, parameters: Parameters, draws: Parameters | None
) -> tuple[Float[np.ndarray, "basis grid"], Float[np.ndarray, "basis grid"]]:
    """The curves and their posterior SDs. As tables they can be saved and is_used without the network's code."""
    curves = tabulate_curves(network, parameters)
    if draws is None:
        return curves, np.zeros_like(curves)
    return curves, np.std(
        np.asarray(jax.lax.map(lambda draw: compute_curves(network, draw, GRID), draws), dtype=float), axis=0
    )
