"""A finished decomposition. It holds plain arrays, so using or opening one needs no JAX."""

import os
from dataclasses import asdict, dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from jaxbasis import storage
from jaxbasis.basis.measurements import Measurements
from jaxbasis.basis.migration import migrate_format_1
from jaxbasis.basis.options import Options
from jaxbasis.curves.posterior import GeneCurves
from jaxbasis.data.observations import Transform
from jaxbasis.data.time_axis import TimeAxis
from jaxbasis.data.timecourse import TimeCourse
from jaxbasis.errors import InputError, format_names
from jaxbasis.runtime import one_blas_thread

SITE_PREFIX = "site_"


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition:
    """What `decompose` returns: each gene's own curve, and its weights on the bases.

    Each basis peaks at ±1, and they run from early to late. The methods take `times` in the data's units, by default
    200 that span the data, and `genes` as names, by default all.

    Attributes:
        arrays: All arrays of the fit, laid out as in the saved file.
        excluded: The `name` of each gene, sample or cell that was left out, and the `reason`.
        options: The arguments of the fit, with its seed.
        transform: The transform that was applied, so never "auto".
        time_label: The name of the time axis.
        stage_times: The times of named stages and visits.
        single_cells: Whether the data was taken as cells, rather than bulk samples.
        noise_sd: The SD of one observation, in the weights' units.
        converged: False if the fit stopped at `max_steps`.
        n_steps: The number of steps taken.
        notes: What was done to the data, in sentences.
        device: The device that made the fit.
        versions: The versions of the libraries that made it.
    """

    arrays: xr.Dataset
    gene_curves: GeneCurves
    excluded: pd.DataFrame
    options: Options
    transform: Transform
    time_axis: TimeAxis
    time_label: str
    stage_times: dict[str, float]
    single_cells: bool
    noise_sd: float
    converged: bool
    n_steps: int
    notes: tuple[str, ...]
    device: str
    versions: dict[str, str]
    predicts_reconstruction: bool = False  # as fits in format 1 do

    @property
    def weights(self) -> xr.DataArray:
        """Posterior means, by (gene, condition, basis)."""
        return self.arrays["weights"]

    @property
    def weights_sd(self) -> xr.DataArray:
        """Posterior standard deviations, given the bases. They include the uncertainty of inferred times."""
        return self.arrays["weights_sd"]

    @property
    def sites(self) -> xr.Dataset:
        """The posterior mean of each site that a forked model added, in its own units, and its SD as `NAME_sd`."""
        names = [name for name in map(str, self.arrays) if name.startswith(SITE_PREFIX)]
        return xr.Dataset({name.removeprefix(SITE_PREFIX): self.arrays[name] for name in names})

    @property
    def n_bases(self) -> int:
        """The number of bases, including any that `used_bases` marks as unused."""
        return self.arrays.sizes["basis"]

    @property
    def used_bases(self) -> xr.DataArray:
        """Whether each basis is in use. The fit shrinks the weights of an unnecessary basis to nearly 0."""
        return self.arrays["used"]

    @property
    def held_out_error(self) -> pd.Series | None:
        """Root mean squared error by number of bases, if the fit chose that number."""
        return self.arrays["held_out_error"].to_series() if "held_out_error" in self.arrays else None

    @property
    def observed(self) -> xr.DataArray:
        """The data in the units of `predict`, by (gene, column). A column is a sample or a pool of cells."""
        arrays = self.arrays
        return (arrays["baseline"] + arrays["scale"] * arrays["values"]).assign_coords(
            time=arrays["column_time"],
            condition=("column", arrays["condition"].to_numpy()[arrays["column_condition"]]),
            size=arrays["column_size"],
            name=arrays["column_name"],
            subject=arrays["column_subject"],
        )

    @property
    def time_ranges(self) -> pd.DataFrame:
        """The `start` and `end` of each condition's data. Predictions beyond them are extrapolations."""
        times = self.arrays["column_time"].to_series().groupby(self.arrays["column_condition"].to_numpy())
        return times.agg(start="min", end="max").set_axis(self.arrays.indexes["condition"])

    def bases(self, times: ArrayLike | None = None) -> xr.DataArray:
        """The curves by (basis, time), by default on `time_axis.grid()`. Outside the data's times they stay level."""
        return self._interpolate_curves("curves", times)

    def bases_sd(self, times: ArrayLike | None = None) -> xr.DataArray:
        """The curves' posterior standard deviations: 0 unless `network_posterior="gaussian"`."""
        return self._interpolate_curves("curves_sd", times)

    def predict(self, times: ArrayLike | None = None, genes: ArrayLike | None = None) -> xr.DataArray:
        """Each gene's own curve by (gene, condition, time): in the input's units, or as log2 normalised counts."""
        if self.predicts_reconstruction:
            return self.reconstruct(times, genes)
        times, indices = self._to_times(times), self.find_genes(genes)
        with one_blas_thread():
            return self._label_curves(self.gene_curves.predict(times, indices), times, indices)

    def predict_interval(
        self, times: ArrayLike | None = None, genes: ArrayLike | None = None, level: float = 0.9
    ) -> xr.DataArray:
        """Return the pointwise posterior interval around `predict`, by (bound, gene, condition, time).

        `level` is the interval's probability, between 0 and 1. The bounds are labelled `lower` and `upper`.
        """
        if not 0 < level < 1:
            raise InputError(f"level must be between 0 and 1, as in 0.9, not {level!r}.")
        times, indices = self._to_times(times), self.find_genes(genes)
        with one_blas_thread():
            widths = self.gene_curves.predict_interval(times, indices, level) - self.gene_curves.predict(times, indices)
        if "time_shifts" in self.arrays:
            sds = self._shift_predictions(times, indices).std(axis=0, ddof=1)
            widths = np.copysign(np.hypot(widths, NormalDist().inv_cdf(0.5 + level / 2) * sds), [[[[-1]]], [[[1]]]])
        center = self.predict(times, genes)
        return xr.concat([center + width for width in widths], pd.Index(["lower", "upper"], name="bound"))

    def reconstruct(self, times: ArrayLike | None = None, genes: ArrayLike | None = None) -> xr.DataArray:
        """The paper's reconstruction, `baseline + scale * weights @ bases`, laid out as `predict` is."""
        arrays = self.arrays[["weights", "baseline", "scale"]].isel(gene=self.find_genes(genes))
        mixed = xr.dot(arrays["weights"], self.bases(times), dim="basis", optimize=True)
        return (mixed * arrays["scale"] + arrays["baseline"]).transpose("gene", "condition", "time")

    def compute_variances(self, times: np.ndarray, conditions: list[int], gradients: np.ndarray) -> np.ndarray:
        """See `GeneCurves.compute_variances`. This adds the uncertainty of inferred times."""
        variances = self.gene_curves.compute_variances(times, conditions, gradients)
        if "time_shifts" in self.arrays:
            shifts = self._shift_predictions(times, self.find_genes(None))[:, :, conditions]
            variances += np.einsum("dgct,goct->dgo", shifts, gradients).var(axis=0, ddof=1)
        return variances

    def project(self, data: TimeCourse | pd.DataFrame) -> xr.DataArray:
        """Return the weights of other genes on these bases, by (gene, condition, basis).

        `data` is a genes x times DataFrame or what `read` returns, at times within the fit's. It gets the fit's
        transform, and genes that a fit would exclude get NaN.
        """
        from jaxbasis.basis.projection import project_genes  # needs JAX

        return project_genes(self, data)

    def measurements(self) -> Measurements:
        """The transformed data, as `basis_model` takes it."""
        return Measurements.from_arrays(self.arrays, self.time_axis)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file to `path`, atomically, for `jaxbasis.load`."""
        metadata = {
            name: value for name, value in vars(self).items() if name not in ("arrays", "gene_curves", "excluded")
        }
        metadata |= {"options": asdict(self.options), "time_axis": self.time_axis._asdict()}
        excluded = xr.Dataset({name: ("row", column.to_numpy(dtype=str)) for name, column in self.excluded.items()})
        with one_blas_thread():
            groups = {"fit": self.arrays, "gene_curves": self.gene_curves.to_dataset(), "excluded": excluded}
        storage.write(path, storage.Stored("decomposition", groups, metadata))

    @classmethod
    def from_stored(cls, stored: storage.Stored) -> "Decomposition":
        stored = migrate_format_1(stored) if stored.format_version == 1 else stored
        fields: dict[str, Any] = dict(stored.metadata)
        arrays, axis = stored.groups["fit"], TimeAxis(**fields["time_axis"])
        fields |= {"options": Options(**fields["options"]), "time_axis": axis, "notes": tuple(fields["notes"])}
        curves = GeneCurves.from_dataset(arrays, axis, stored.groups.get("gene_curves"))
        excluded = pd.DataFrame({name: stored.groups["excluded"][name] for name in ("name", "reason")}, dtype=object)
        return cls(arrays=arrays, gene_curves=curves, excluded=excluded, **fields)

    def _to_times(self, times: ArrayLike | None) -> np.ndarray:
        return self.time_axis.grid() if times is None else np.atleast_1d(np.asarray(times, dtype=float))

    def find_genes(self, genes: ArrayLike | None) -> np.ndarray:
        """Return the indices of these genes, or of all."""
        if genes is None:
            return np.arange(self.arrays.sizes["gene"])
        genes = np.atleast_1d(np.asarray(genes, dtype=object))
        if ((indices := self.arrays.indexes["gene"].get_indexer(genes)) < 0).any():
            raise InputError(
                f"The fit has no gene {format_names(genes[indices < 0])}; check the letter case, and `excluded`."
            )
        return indices

    def _label_curves(self, values: np.ndarray, times: np.ndarray, genes: np.ndarray) -> xr.DataArray:
        coords = {"gene": self.arrays["gene"][genes], "condition": self.arrays["condition"], "time": times}
        return xr.DataArray(values, coords, tuple(coords))

    def _shift_predictions(self, times: np.ndarray, genes: np.ndarray) -> np.ndarray:
        """By (draw, gene, condition, time): how the curves move under other draws of the cells' times."""
        shifts = self.arrays["time_shifts"].to_numpy()[:, genes] @ self.bases(times).to_numpy()
        return shifts * self.arrays["scale"].to_numpy()[genes, None, None]

    def _interpolate_curves(self, name: str, times: ArrayLike | None) -> xr.DataArray:
        times = self._to_times(times)
        inputs, table = self.time_axis.to_input(times), self.arrays[name]
        curves = [np.interp(inputs, table["network_input"], curve) for curve in table.to_numpy()]
        return xr.DataArray(curves, {"basis": table["basis"], "time": times}, ("basis", "time"))

    def __repr__(self) -> str:
        sizes, state = self.arrays.sizes, "converged" if self.converged else "NOT converged"
        title = f"{sizes['gene']} genes, {sizes['condition']} conditions, {self.n_bases} bases, {state}"
        return "\n  ".join([f"Decomposition({title})", *self.notes])
