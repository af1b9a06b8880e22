"""The posterior of the cells' times, and its form on disk."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from jaxbasis import storage
from jaxbasis.dgplvm.cell_summary import build_branch_table, list_branch_names
from jaxbasis.dgplvm.curves import CHANNELS, interpolate_curves, split_branches, tabulate_sinusoids
from jaxbasis.dgplvm.export import build_data_tree
from jaxbasis.errors import InputError

KIND = "latent_time"
MAX_CURVE_DRAWS = 400
_DATASETS = {
    "draws": "posterior",
    "sample_stats": "sample_stats",
    "log_likelihood": "log_likelihood",
    "observed": "observed_data",
    "curve_tables": "curves",
}
_TABLES = ("summary", "genes", "branch_probabilities", "branches")


@dataclass(frozen=True, eq=False, repr=False)
class LatentTimePosterior:
    """What `infer_time` returns. Times are in the input's units, and expression is as it was after any transform.

    Attributes:
        summary: Each cell's time, as `mean`, `sd`, `q05` and `q95`, with its `r_hat`, `ess` and `ess_tail`.
            `off_path` is its probability of lying on no branch, and on a tree `branch` is its likeliest one.
        branch_probabilities: Cell x branch. Before a split, they are those of the fates that lie ahead.
        branches: Each one's `parent`, `split_time` between `split_start` and `split_end`, `end_time` and `cell_count`.
        genes: Each gene's fraction of variance `explained`, its `velocity_agreement` and its hyperparameters' medians.
        draws: The posterior by (chain, draw, ...). `draws["time"]` holds the latent times.
        sample_stats: The sampler's statistics; empty for the approximate fit.
        log_likelihood: By (chain, draw, cell).
        observed: The data as the model saw them.
        excluded: The `name` of each gene or cell that was left out, and the `reason`.
        notes: What was done to the input, in sentences.
        converged: Whether the fit passed every diagnostic.
        problems: The diagnostics that it failed, in sentences.
        divergences: The number of divergent transitions.
        settings: The model, kernel, method, solver, sizes, priors, seed, device and library versions.
    """

    summary: pd.DataFrame  # by cell: mean, sd, q05, q95, r_hat, ess, ess_tail
    branch_probabilities: pd.DataFrame
    branches: pd.DataFrame
    genes: pd.DataFrame  # by gene: how well time explains it, its velocity's agreement, and its hyperparameters
    draws: xr.Dataset  # (chain, draw, ...); "time" holds the latent times
    sample_stats: xr.Dataset  # (chain, draw); empty for the approximate fit
    log_likelihood: xr.Dataset  # (chain, draw, cell)
    observed: xr.Dataset  # rough_time, time_sd, expression, velocity, and curve_time: each cell's time on the curves
    curve_tables: xr.Dataset  # draws of the curves and the noise; see `curves`
    excluded: pd.DataFrame  # name, reason
    notes: tuple[str, ...]  # what was done to the input, in sentences
    problems: tuple[str, ...]  # why the fit has not converged; empty if it has
    settings: Mapping[str, Any]  # model, kernel, method, solver, sizes, priors, seed, device and library versions

    @property
    def converged(self) -> bool:
        return not self.problems

    @property
    def divergences(self) -> int:
        return int(np.sum(self.sample_stats.get("diverging", 0)))

    def curves(self, times: ArrayLike | None = None, genes: ArrayLike | None = None) -> xr.Dataset:
        """Draws of each gene's noiseless `expression` (f), `velocity` (f′) and `slope`, shaped (draw, time, gene).

        `slope` is the derivative of `expression`; `velocity` is in the measured velocity's units.
        By default the times are 200 that span the cells. For the robust model they are expressed times.
        A tree has a dimension `branch` after `draw`.
        """
        if not len(self.curve_tables):
            raise InputError("The model recorded no site 'curves', so this posterior has none.")
        tables = self.curve_tables if genes is None else self.curve_tables.sel(gene=self._validate_genes(genes))
        tables = tables.isel(draw=slice(None, None, -(-tables.sizes["draw"] // MAX_CURVE_DRAWS)))
        time = self._validate_times(times)
        sources = {name: (name, 0) for name in CHANNELS if name in tables} | {"slope": ("expression", 1)}
        period, parts = self.settings["period"], split_branches(tables)
        curves = {
            name: np.stack([interpolate_curves(part, channel, time, period, order) for part in parts], axis=1)
            for name, (channel, order) in sources.items()
        }
        dataset = xr.Dataset(
            {name: (("draw", "branch", "time", "gene"), values) for name, values in curves.items()},
            coords={"branch": list(self.branches.index), "time": time, "gene": tables["gene"].values},
        )
        return dataset if len(parts) > 1 else dataset.squeeze("branch", drop=True)

    def project(
        self, values: Any, velocity: Any = None, time: Any = None, *, samples: Any = None, layer: str | None = None
    ) -> pd.DataFrame:
        """Give new cells their times and branches on these curves, which they do not change.

        The arguments are `infer_time`'s, with the expression as raw as it was there. The result has a row for each
        cell: `mean`, `sd`, `q05`, `q95`, `off_path`, `branch`, and each branch's probability.
        """
        from jaxbasis.dgplvm.projection import project_cells  # needs JAX
        from jaxbasis.io.cells import read_cells

        return project_cells(self, read_cells(values, velocity, time=time, samples=samples, layer=layer))

    def to_arviz(self) -> xr.DataTree:
        """The draws, the sampler's statistics, each cell's log likelihood and the posterior predictive, for ArviZ."""
        return build_data_tree(self)

    def _validate_genes(self, genes: ArrayLike) -> np.ndarray:
        names = np.atleast_1d(genes).astype(str)
        if (unknown := ~np.isin(names, self.genes.index)).any():
            raise InputError(f"The gene {str(names[unknown][0])!r} was not fitted; see `genes` and `excluded`.")
        return names

    def _validate_times(self, times: ArrayLike | None) -> np.ndarray:
        period = self.settings["period"]
        if times is None:
            ends = (0, period) if period else np.quantile(self.observed.curve_time, [0.005, 0.995])
            return np.linspace(ends[0], ends[1], 200)
        time = np.atleast_1d(np.asarray(times, dtype=float))
        first, last = (
            (-np.inf, np.inf) if period else (float(self.curve_tables["start"]), float(self.curve_tables["stop"]))
        )
        if time.ndim != 1 or not ((first < time) & (time < last)).all():
            raise InputError(f"Give a list of times between {first:.4g} and {last:.4g}; the cells say nothing beyond.")
        return time

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file that `jaxbasis.load` opens. Its groups `posterior` and `sample_stats` are ArviZ's."""
        groups = {group: getattr(self, name) for name, group in _DATASETS.items()}
        groups |= {name: xr.Dataset.from_dataframe(getattr(self, name)) for name in _TABLES}
        metadata = {"excluded": self.excluded.to_dict("list"), "settings": dict(self.settings)}
        storage.write(path, storage.Stored(KIND, groups, metadata | {"notes": self.notes, "problems": self.problems}))

    @classmethod
    def from_stored(cls, stored: storage.Stored) -> "LatentTimePosterior":
        groups, settings = dict(stored.groups), stored.metadata["settings"]
        tables = {name: groups[name].to_dataframe() for name in _TABLES if name in groups}
        if stored.format_version == 1:
            tables["branch_probabilities"] = pd.DataFrame(1.0, tables["summary"].index, list_branch_names(1))
            tables["branches"] = build_branch_table(tables["summary"], tables["branch_probabilities"])
            groups |= {"curves": tabulate_sinusoids(groups["waves"]), "log_likelihood": xr.Dataset()}
            settings |= {"has_expressed_times": settings["model"] == "robust"}
        return cls(
            **{name: groups[group] for name, group in _DATASETS.items()},
            **tables,
            excluded=pd.DataFrame(stored.metadata["excluded"], dtype=object),
            notes=tuple(stored.metadata["notes"]),
            problems=tuple(stored.metadata["problems"]),
            settings=settings,
        )

    @property
    def verdict(self) -> str:
        """How the fit was made and whether it can be trusted, in a sentence or two."""
        if self.settings["method"] == "approximate":
            how = "This is the approximate fit, to which R-hat and ESS do not apply; method='nuts' samples exactly."
        else:
            how = f"NUTS ran {self.draws.sizes['chain']} chains of {self.draws.sizes['draw']:,} draws."
            if self.settings["latent"]:
                how += f" Largest R-hat of a time: {self.summary['r_hat'].max():.3f}."
                how += f" Least ESS: {self.summary['ess'].min():,.0f}."
            how += f" Divergences: {self.divergences}."
        return how if self.converged else f"{how} It has NOT converged: {'; '.join(self.problems)}."

    def __repr__(self) -> str:
        sizes = f"{len(self.summary):,} cells, {len(self.genes):,} genes"
        sizes += f", {len(self.branches)} branches" * (len(self.branches) > 1)
        return "\n  ".join([f"LatentTimePosterior({sizes}, {self.settings['model']} model)", self.verdict, *self.notes])
