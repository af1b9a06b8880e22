"""Label a fit's draws and summarise them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxbasis import runtime, storage
from jaxbasis.data.names import name_axes
from jaxbasis.dgplvm.cell_summary import SPLIT_COLUMNS, build_branch_table, list_branch_names, summarize_cells
from jaxbasis.dgplvm.curves import CHANNELS, interpolate_at_cells
from jaxbasis.dgplvm.discretization import MAX_BASIS_SIZE
from jaxbasis.dgplvm.fit import UNCHECKED, Fit
from jaxbasis.dgplvm.path import POSITION_COUNT
from jaxbasis.dgplvm.priors import NAMES, SCALES, describe_prior
from jaxbasis.dgplvm.problem import Problem
from jaxbasis.dgplvm.projection import describe_clock
from jaxbasis.dgplvm.result import MAX_CURVE_DRAWS, LatentTimePosterior

MAX_TABLE_VALUES = 4_000_000  # beyond this the curves' draws are thinned, down to MAX_CURVE_DRAWS
SPLIT_SITES = ("split_start", "split_time", "split_end")
DIMENSIONS = (
    dict.fromkeys(SPLIT_SITES, ("split",))
    | {
        "time": ("cell",),
        "branch": ("cell",),
        "correlation": ("gene", "other_gene"),
    }
    | dict.fromkeys(NAMES, ("gene",))
)


def summarize_fit(fit: Fit) -> LatentTimePosterior:
    cells, prepared = fit.problem.cells, fit.problem.prepared
    names = {"cell": cells.cells.to_numpy(dtype=object), "gene": prepared.genes.to_numpy(dtype=object)}
    draws, cell_times = _label_draws(fit.draws, names), fit.draws.get("expressed_time", fit.draws["time"])
    observed = xr.Dataset({"rough_time": ("cell", cells.time), "time_sd": ("cell", _get_time_sd(fit.problem))}, names)
    for name, channel in zip(CHANNELS, prepared.values.swapaxes(0, 1), strict=False):
        observed[name] = ("cell", "gene"), channel.astype(np.float32)
    if cells.embedding is not None:
        observed["embedding"] = ("cell", "axis"), cells.embedding
    observed["curve_time"] = "cell", cell_times.mean((0, 1))
    coordinates = {"chain": draws["chain"], "draw": draws["draw"]}
    log_likelihood = xr.Dataset()
    if "log_likelihood" in fit.draws:
        by_cell = xr.DataArray(fit.draws["log_likelihood"], coordinates | {"cell": names["cell"]}, draws["time"].dims)
        log_likelihood["outputs"] = by_cell.isel(cell=(by_cell != 0).any(("chain", "draw")).values)
    typical_noise = float(np.median(fit.draws["noise_scale"][0, :10])) if "noise_scale" in fit.draws else None
    summary, probabilities = summarize_cells(fit.draws, cells.cells, typical_noise)
    diagnostics = zip(("r_hat", "ess", "ess_tail"), fit.diagnostics.get("time", [np.nan] * 3), strict=True)
    summary = pd.concat([summary.iloc[:, :4].assign(**dict(diagnostics)), summary.iloc[:, 4:]], axis="columns")
    posterior = LatentTimePosterior(
        summary=summary,
        branch_probabilities=probabilities,
        branches=_summarize_branches(fit, summary, probabilities),
        genes=pd.DataFrame(index=prepared.genes.rename("gene")),
        draws=draws,
        sample_stats=xr.Dataset(
            {name: (("chain", "draw"), rows) for name, rows in fit.statistics.items()}, coordinates
        ),
        log_likelihood=log_likelihood,
        observed=observed,
        curve_tables=_tabulate_curves(fit, cell_times, names["gene"]),
        excluded=prepared.excluded,
        notes=(*cells.notes, *prepared.notes, *fit.problem.notes, *_list_notes(fit.problem, summary)),
        problems=tuple(fit.problems),
        settings=_describe_settings(fit.problem) | {"typical_noise": typical_noise},
    )
    return replace(posterior, genes=_summarize_genes(posterior, prepared.uses_velocity))


def _get_time_sd(problem: Problem) -> np.ndarray:
    if problem.cells.time_sd is not None:
        return problem.cells.time_sd
    clock = problem.inputs.path.clock
    slopes = np.gradient(clock.knots[1], clock.knots[0])
    return clock.error_sd * np.interp(problem.cells.time, clock.knots[1], slopes)


def _label_draws(values: dict[str, Any], names: dict[str, np.ndarray]) -> xr.Dataset:
    shape, variables = values["time"].shape[:2], {}
    for name in (name for name in values if name not in (*UNCHECKED, "checked_curves") or name == "branch"):
        value = values[name]
        if name in NAMES and value.size == np.prod(shape):
            value = np.repeat(value.reshape(*shape, 1), len(names["gene"]), axis=2)
        dimensions = name_axes(name, value.shape[2:], {label: len(names[label]) for label in names})
        is_known = len(DIMENSIONS.get(name, ())) == len(dimensions)
        variables[name] = ("chain", "draw", *(DIMENSIONS.get(name, ()) if is_known else dimensions)), value
    others = {"other_gene": names["gene"]} if "correlation" in values else {}
    return xr.Dataset(variables, {"chain": np.arange(shape[0]), "draw": np.arange(shape[1]), **names, **others})


def _tabulate_curves(fit: Fit, cell_times: np.ndarray, genes: np.ndarray) -> xr.Dataset:
    if "curves" not in fit.draws:
        return xr.Dataset()
    curves, times, (chain_count, draw_count, _) = fit.draws["curves"], fit.draws["curve_times"], cell_times.shape
    stride = min(
        -(-(curves.size + cell_times.size) // MAX_TABLE_VALUES), -(-chain_count * draw_count // MAX_CURVE_DRAWS)
    )
    variables: dict[str, Any] = {"curve_times": (("point",), times), "cell_times": (("cell",), cell_times)}
    variables["source_draw"] = (), np.tile(np.arange(draw_count), (chain_count, 1))
    for index, name in enumerate(CHANNELS[: curves.shape[4]]):
        variables[name] = ("branch", "point", "gene"), curves[..., index, :]
    if "branch" in fit.draws:
        variables["cell_branches"] = ("cell",), fit.draws["branch"]
    constants = {}
    if timing := fit.draws.get("timing"):  # what `project` needs
        variables["shares"] = ("branch", "point"), fit.draws["shares"]
        variables |= {
            f"timing_{name}": (("point",) * (value.ndim - 2), value) for name, value in timing._asdict().items()
        }
        path = fit.problem.inputs.path
        constants = {"center": (("channel", "gene"), path.center), "unit": (("channel", "gene"), path.unit)}
    if noise := fit.draws.get("noise"):
        variables["noise_sd"] = ("channel", "gene"), noise.sd
        variables["noise_loadings"] = ("channel", "gene", "factor"), noise.loadings
        variables["degrees_of_freedom"] = (), noise.degrees_of_freedom
    tables = {
        name: (("draw", *dimensions), np.concatenate(value[:, ::stride]))
        for name, (dimensions, value) in variables.items()
        if value is not None
    }
    first, last = min(times.min(), cell_times.min()), max(times.max(), cell_times.max())
    margin = (last - first) / 4 * (fit.problem.discretization is None)  # a Hilbert basis has its own
    coordinates = {"gene": genes, "branch": list_branch_names(curves.shape[2])}
    dataset = xr.Dataset(tables | constants | {"start": first - margin, "stop": last + margin}, coordinates)
    return dataset.squeeze("branch", drop=True) if curves.shape[2] == 1 else dataset


def _summarize_branches(fit: Fit, summary: pd.DataFrame, probabilities: pd.DataFrame) -> pd.DataFrame:
    table = build_branch_table(summary, probabilities)
    if "split_time" in fit.draws:
        start, middle, end = (np.concatenate(fit.draws[name]) for name in SPLIT_SITES)
        children = table.index[1:]
        table.loc[children, "parent"] = table.index[list(fit.problem.inputs.path.tree.parents)]
        table.loc[children, SPLIT_COLUMNS] = np.column_stack(
            [middle.mean(0), np.quantile(start, 0.05, axis=0), np.quantile(end, 0.95, axis=0)]
        )
    return table


def _summarize_genes(posterior: LatentTimePosterior, uses_velocity: np.ndarray) -> pd.DataFrame:
    """Compare each gene's measurements with its mean curves, where the cells lie on them."""
    table = posterior.genes.assign(explained=np.nan, velocity_agreement=np.nan)
    if len(posterior.curve_tables):
        time = posterior.observed["curve_time"].values[None]
        mean = posterior.curve_tables[["curve_times", "expression"]].mean("draw", keepdims=True)
        period, branch = posterior.settings["period"], posterior.branch_probabilities.to_numpy().argmax(1)[None]

        def evaluate_curve(time: np.ndarray) -> np.ndarray:
            return interpolate_at_cells(mean, "expression", time, branch, period)[0]

        expression = pd.DataFrame(posterior.observed["expression"].values)
        table["explained"] = (1 - (expression - evaluate_curve(time)).var() / expression.var()).to_numpy()
        if "velocity" in posterior.observed:
            # A secant, since detail finer than time_sd is mostly the noise of the fitted warp.
            limits = (-np.inf, np.inf) if period else mean["curve_times"].values[0, [0, -1]]
            step = float(posterior.observed["time_sd"].median())
            before, after = ((time.clip(*limits) + sign * step).clip(*limits) for sign in (-1, 1))
            slope = pd.DataFrame((evaluate_curve(after) - evaluate_curve(before)) / (after - before).T)
            velocity = pd.DataFrame(posterior.observed["velocity"].values)
            table["velocity_agreement"] = velocity.corrwith(slope).to_numpy()
            table["velocity_gain"] = table["velocity_agreement"] * (velocity.std() / slope.std()).to_numpy()
    for name in SCALES:
        if name in posterior.draws and posterior.draws[name].dims[2:] == ("gene",):
            table[name] = posterior.draws[name].median(("chain", "draw")).values
    table.loc[~uses_velocity, table.columns.str.contains("derivative")] = np.nan  # only the prior speaks of these
    return table.assign(velocity_used=uses_velocity)


def _describe_settings(problem: Problem) -> dict[str, Any]:
    options, discretization, origin = problem.options, problem.discretization, problem.cells.origin
    priors = {**problem.inputs.priors, **vars(problem.inputs.kernel)}
    return {
        "model": options.model_name,
        "kernel": options.kernel if isinstance(options.kernel, str) else type(options.kernel).__name__,
        "method": options.method,
        "solver": problem.inputs.settings.solver,
        **{name: bool(getattr(options, name)) for name in ("scaled", "varying", "correlated", "latent")},
        "n_waves": discretization.basis_size if discretization else len(problem.inputs.path.tree.trunk.power),
        "n_grid": (discretization.grid_size if discretization else POSITION_COUNT)
        if "time_log_weights" in problem.recorded_sites
        else None,
        "priors": {
            name: describe_prior(prior) for name, prior in priors.items() if name in dict(problem.density.shapes)
        },
        "has_expressed_times": "location" in problem.recorded_sites,
        "transform": problem.prepared.transform._asdict(),
        "clock": describe_clock(problem.inputs.path.clock) if problem.inputs.optional_path else None,
        "root": origin and origin.cell,
        "direction_probability": origin and origin.direction_probability,
        "period": options.period and float(options.period),
        "time_label": problem.cells.time_label,
        "precision": options.dtype,
        "seed": int(options.seed),
        "device": runtime.device_name(),
        "versions": storage.library_versions(),
    }


def _list_notes(problem: Problem, summary: pd.DataFrame) -> list[str]:
    notes, path = [], problem.inputs.optional_path
    if off_path_count := np.sum(summary.get("off_path", 0) > 0.5):
        notes.append(f"{off_path_count:,} cells lie on no branch (off_path in summary), so distrust their times.")
    if origin := problem.cells.origin:
        notes.append(f"Time is the distance in expression from the cell {origin.cell!r}, scaled to end near 1.")
        if (probability := origin.direction_probability) is not None:
            notes.append(f"The velocity chose that cell. Time runs this way with probability {probability:.2f}.")
            notes += ["That direction is not established; give a root."] * (probability < 0.95)
    elif untimed_count := np.isnan(problem.cells.time).sum():
        notes.append(f"{untimed_count:,} cells have no rough time; theirs comes from their genes alone.")
    if path and path.clock.has_stages:
        notes.append(
            "The rough time has few distinct values, so it was read as stages, around which true times scatter."
        )
    if (
        problem.inputs.settings.solver == "spectral"
        and getattr(problem.discretization, "basis_size", 0) == MAX_BASIS_SIZE
    ):
        notes.append(f"The curves use the limit of {MAX_BASIS_SIZE} basis functions; finer detail counts as noise.")
    return notes
