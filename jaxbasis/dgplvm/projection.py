"""Times and branches for new cells, from a posterior's tables."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import sparse

from jaxbasis.data.cells import Cells
from jaxbasis.data.names import locate_names
from jaxbasis.dgplvm.cell_summary import label_cells, summarize_cells, unwrap_times
from jaxbasis.dgplvm.curves import CHANNELS, split_branches
from jaxbasis.dgplvm.inputs import Patterns
from jaxbasis.dgplvm.location import PathState, locate_cells
from jaxbasis.dgplvm.noise import Noise
from jaxbasis.dgplvm.path import Clock, interpolate
from jaxbasis.dgplvm.prepare import Transform, transform_outputs
from jaxbasis.dgplvm.true_time import Timing
from jaxbasis.errors import InputError, format_names
from jaxbasis.inference.execution import Task, run_tasks, use_precision
from jaxbasis.inference.sampling import draw_key

if TYPE_CHECKING:
    from jaxbasis.dgplvm.result import LatentTimePosterior

DRAW_COUNT = 200
BLOCK_SIZE = 512  # cells; all blocks are padded to it, so one program serves any number
MIN_SHARED_GENES = 0.95  # of those whose total gave the fitted cells' depth


def describe_clock(clock: Clock) -> dict[str, Any]:
    """As JSON values, without the fitted cells' own. Infinite bounds are None."""
    arrays = {name: np.asarray(getattr(clock, name)).tolist() for name in ("error_sd", "stage_shares", "knots")}
    bounds = [float(bound) if np.isfinite(bound) else None for bound in clock.bounds]
    return arrays | {"bounds": bounds, "is_periodic": clock.is_periodic, "is_derived": clock.is_derived}


def project_cells(posterior: "LatentTimePosterior", cells: Cells) -> pd.DataFrame:
    settings, tables = posterior.settings, posterior.curve_tables
    if settings["model"] != "robust":
        raise InputError(f"Only a fit of the robust model can project cells, and this is of {settings['model']}.")
    if "shares" not in tables:
        raise InputError("This fit was saved in format 1, without the noise that projection needs; fit it again.")
    is_timed = ~np.isnan(cells.time)
    if settings["root"] and is_timed.any():
        raise InputError("This fit's time is a distance from its root, which no rough time measures; leave time out.")
    values = (_prepare_values(posterior, cells) - tables["center"].values) / tables["unit"].values
    clock, states = _restore_clock(settings["clock"]), _restore_states(posterior)
    time = cells.time % settings["period"] if settings["period"] else cells.time
    rough, random = (
        np.nan_to_num(interpolate(time, *clock.knots[::-1]), nan=0.5),
        np.random.default_rng(settings["seed"]),
    )

    tasks = []
    for start in range(0, len(values), BLOCK_SIZE):
        rows = np.arange(start, start + BLOCK_SIZE) % len(values)
        block = np.nan_to_num(values[rows]), Patterns.from_values(values[rows]), is_timed[rows]
        tasks.append(Task(None, (*block, replace(clock, rough=rough[rows]), states, draw_key(random))))
    with use_precision(settings["precision"]):
        blocks = run_tasks(_draw_block, tasks)
    draws = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1)[None, :, : len(values)], *blocks)
    summary, probabilities = summarize_cells(
        unwrap_times(draws, settings["period"]), cells.cells, settings["typical_noise"]
    )
    if summary["off_path"].mean() > 0.5:
        warnings.warn(
            "Most of these cells lie on no branch; give their expression as raw as the fit's was.", stacklevel=3
        )
    return summary.assign(branch=label_cells(summary, probabilities)).join(probabilities)


def _draw_block(_: None, constants: tuple[Any, ...], *__: None) -> dict[str, jax.Array]:
    *block, states, key = constants
    return jax.lax.map(
        lambda draw: locate_cells(*block, draw[0]).draw_cells(draw[1]),  # type: ignore[call-arg]
        (states, jax.random.split(key, DRAW_COUNT)),
    )


def _prepare_values(posterior: "LatentTimePosterior", cells: Cells) -> Float[np.ndarray, "cell channel gene"]:
    """Transform the cells as the fitted ones were."""
    transform, columns = Transform(**posterior.settings["transform"]), locate_names(posterior.genes.index, cells.genes)
    is_found, absent = columns >= 0, format_names(posterior.genes.index[columns < 0])
    if is_found.mean() < 0.5:
        raise InputError(
            f"The new cells lack the fitted genes {absent}; give a table or AnnData that names them alike."
        )
    if not is_found.all():
        warnings.warn(f"The new cells lack the fitted genes {absent}, which count as missing values.", stacklevel=4)
    columns = columns[is_found]
    counted = columns
    if transform.typical_total:
        excluded = pd.Index(posterior.excluded["name"]).difference(posterior.summary.index)
        known = locate_names(posterior.genes.index.union(excluded), cells.genes)
        counted = known[known >= 0]
        if len(counted) < MIN_SHARED_GENES * len(known):
            raise InputError(
                f"The fit scaled each cell by its total over {len(known):,} genes, but the new cells have only "
                f"{len(counted):,} of them; give their whole count matrix."
            )
    stored = cells.values[:, columns]
    stored = np.nan_to_num(stored.data if sparse.issparse(stored) else stored)
    if (transform.is_logged and (stored < 0).any()) or (transform.is_counts and (stored % 1 > 0).any()):
        expected = "counts" if transform.is_counts else "unlogged expression"
        raise InputError(
            f"The fit was given {expected}, but the new cells' values are not that; give them untransformed."
        )
    channel_count = posterior.curve_tables.sizes["channel"]
    cells = cells if channel_count == 2 else replace(cells, velocity=None)
    values = np.full((len(cells.cells), channel_count, len(is_found)), np.nan)
    given = transform_outputs(cells, columns, transform.compute_depth(cells.values[:, counted]), [])
    values[:, : given.shape[1], is_found] = given
    values[:, 1:, ~posterior.genes["velocity_used"].to_numpy()] = np.nan
    return values


def _restore_clock(described: dict[str, Any]) -> Clock:
    bounds = [sign * np.inf if end is None else end for sign, end in zip((-1, 1), described["bounds"], strict=True)]
    arrays = {name: np.array(value) for name, value in (described | {"bounds": bounds}).items() if np.ndim(value)}
    return Clock(rough=None, relative_variance=np.ones((1, 1)), guess=None, **described | arrays)


def _restore_states(posterior: "LatentTimePosterior") -> PathState:
    """Stacked over the draws."""
    tables = posterior.curve_tables
    tables = tables.isel(draw=np.arange(DRAW_COUNT) * tables.sizes["draw"] // DRAW_COUNT)
    center, unit, branches = tables["center"].values, tables["unit"].values, split_branches(tables)
    curves = np.stack([np.stack([part[name] for name in CHANNELS[: len(unit)]], axis=2) for part in branches], axis=1)
    loadings = tables["noise_loadings"].values / unit[..., None] if "noise_loadings" in tables else None
    return PathState(
        (curves - center) / unit,
        np.stack([part["shares"] for part in branches], axis=1),
        Noise(tables["noise_sd"].values / unit, loadings, tables["degrees_of_freedom"].values),
        Timing(*(tables[f"timing_{name}"].values for name in Timing._fields)),
    )
