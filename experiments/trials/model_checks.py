"""Two solvers, or two models, on the same simulated cells."""

import warnings

import numpy as np

import jaxbasis as jb

warnings.simplefilter("ignore", jb.ConvergenceWarning)  # each row gives its Monte Carlo error, or whether it converged

BATCH_COUNT = 5  # per chain; the variance of the batch means gives the Monte Carlo error


def _estimate_moments(cells, solver, draw_count):
    data = cells.values, cells.velocity, cells.time, cells.time_sd
    posterior = jb.infer_time(
        *data, "paper", cells.kernel, jb.simulation_priors(), solver=solver, draws=draw_count, max_draws=draw_count
    )
    time = posterior.draws["time"].values
    batches = time.reshape(-1, draw_count // BATCH_COUNT, time.shape[2])
    by_batch = np.stack([batches.mean(1), ((batches - time.mean((0, 1))) ** 2).mean(1)])
    return by_batch.mean(1), by_batch.var(1, ddof=1) / len(batches), posterior.settings["n_waves"]


def compare_solvers(kernel, cells, genes, dense_draws, spectral_draws, seed):
    simulated = jb.simulate_scenario(kernel, n_cells=cells, n_genes=genes, seed=seed)
    dense, dense_variance, _ = _estimate_moments(simulated, "dense", dense_draws)
    spectral, spectral_variance, basis_count = _estimate_moments(simulated, "spectral", spectral_draws)
    mean_z_scores, sd_z_scores = (spectral - dense) / np.sqrt(dense_variance + spectral_variance)
    return {
        "waves": basis_count,
        "rms_z_of_means": np.sqrt(np.mean(mean_z_scores**2)),
        "rms_z_of_sds": np.sqrt(np.mean(sd_z_scores**2)),
        "largest_z": np.abs([mean_z_scores, sd_z_scores]).max(),
        "largest_gap_in_sds": np.abs((spectral[0] - dense[0]) / np.sqrt(dense[1])).max(),
        "mean_ratio_of_sds": np.sqrt(spectral[1] / dense[1]).mean(),
    }


def fit_model(model, method, cells, genes, seed):
    trial = jb.simulate_scenario("se", cells, genes, seed)
    priors = jb.simulation_priors() if model == "paper" else {}
    data = trial.values, trial.velocity, trial.time, trial.time_sd
    posterior = jb.infer_time(*data, model, priors=priors, method=method, progress=False)
    summary = posterior.summary
    return {
        "rmse": np.sqrt(np.mean((summary["mean"] - trial.true_time) ** 2)),
        "coverage": trial.true_time.between(summary["q05"], summary["q95"]).mean(),
        "converged": posterior.converged,
    }
