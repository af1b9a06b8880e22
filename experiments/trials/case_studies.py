"""DGP-LVM's case studies. A fit gives a row for each cell's time, and for each gene's hyperparameters."""

import warnings

import numpy as np
import numpyro.distributions as dist
import pandas as pd

import jaxbasis as jb

warnings.simplefilter("ignore", jb.ConvergenceWarning)  # each row says whether its fit converged

CELL_CYCLE_TIME_SD, ERYTHROID_TIME_SD = 0.03, 0.1
LENGTH_SCALES = {"se": 0.4, "matern52": 0.6, "matern32": 0.8}
MAX_CELL_ROWS = 1100  # keeps the committed tables small


def list_complete_cells(cells):
    """Return the cells that the authors sampled from: those with a time and no zero value or velocity."""
    all_columns = pd.concat([cells.values, cells.velocity, cells.time], axis="columns")
    return all_columns.replace(0, np.nan).dropna().index


def sample_two_per_bin(time, seed):
    """Sample from nine equal bins of (0.1, 1]. The authors used R's generator, so their cells differ."""
    bins = pd.cut(time, np.arange(1, 11) / 10).dropna()
    return bins.groupby(bins, observed=True).sample(2, random_state=seed).index


def build_published_priors(values, velocity, kernel):
    ratio = (values.abs() // velocity.abs()).to_numpy().mean()
    moments = {
        "length_scale": (LENGTH_SCALES[kernel], 0.1),
        "signal_sd": (ratio, 0.25 * ratio),
        "noise_sd": (0.5 * ratio, 0.25 * ratio),
        "derivative_signal_sd": (1.0, 0.25),
        "derivative_noise_sd": (0.5, 0.25),
    }
    return {name: dist.TruncatedNormal(mean, sd, low=0.0) for name, (mean, sd) in moments.items()}


def fit_cell_cycle(cells, model, kernel, seed, **sampler):
    """`cells` is "published" for 18 of them, or "all". The priors of the paper are scaled by the 18 in either case."""
    data = jb.datasets.cell_cycle()
    published_cells = sample_two_per_bin(data.time[list_complete_cells(data)], seed)
    priors = (
        build_published_priors(data.values.loc[published_cells], data.velocity.loc[published_cells], kernel)
        if model == "paper"
        else {}
    )
    selected_cells = published_cells if cells == "published" else data.time.dropna().index
    arguments = (
        data.values.loc[selected_cells],
        data.velocity.loc[selected_cells],
        data.time[selected_cells],
        CELL_CYCLE_TIME_SD,
    )
    return _tabulate_posterior(jb.infer_time(*arguments, model, kernel, priors, seed, progress=False, **sampler))


def fit_erythroid(model, kernel, every, seed, **sampler):
    """Fit one cell in `every`. The atlas's cell types are not fitted; they serve to evaluate the times."""
    data = jb.datasets.erythroid()
    arguments = data.values[::every], data.velocity[::every], data.time[::every], ERYTHROID_TIME_SD
    rows = _tabulate_posterior(jb.infer_time(*arguments, model, kernel, seed=seed, progress=False, **sampler))
    types = pd.read_csv(jb.datasets.path("erythroid/obs.csv"), index_col=0)["celltype"]
    return rows.assign(cell_type=rows["name"].map(types))


def _tabulate_posterior(posterior):
    times = posterior.summary.assign(quantity="time", rough=posterior.observed["rough_time"].to_numpy())
    times["range"] = np.ptp(posterior.draws["time"].mean("draw").to_numpy(), axis=0)  # between the chains
    parts = [times.sample(min(len(times), MAX_CELL_ROWS), random_state=0).drop(columns=["r_hat", "ess"])]
    for name in jb.simulation_priors():
        if name in posterior.draws:
            draws = posterior.draws[name].to_series().groupby("gene", sort=False)
            moments = {
                "mean": draws.mean(),
                "sd": draws.std(),
                "q05": draws.quantile(0.05),
                "q95": draws.quantile(0.95),
                "range": np.ptp(posterior.draws[name].mean("draw").to_numpy(), axis=0),
            }
            parts.append(pd.DataFrame(moments).assign(quantity=name))
    diagnostics = {
        "n_cells": len(times),
        "largest_r_hat": times["r_hat"].max(),
        "least_ess": times["ess"].min(),
        "divergences": posterior.divergences,
        "converged": posterior.converged,
    }
    return pd.concat(parts).rename_axis("name").reset_index().assign(**diagnostics)
