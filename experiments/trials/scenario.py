"""A batch of fits of DGP-LVM's simulation study."""

import warnings

import numpy as np

import jaxbasis as jb

warnings.simplefilter("ignore", jb.ConvergenceWarning)  # each row says whether its fit converged


def measure_recovery(mean, sd, truth):
    """The authors' RMSE is over the draws of each point, and so includes their spread; the other is of their mean."""
    error = np.asarray(mean - truth)
    return {"rmse": np.hypot(error, np.asarray(sd)).mean(), "rmse_of_mean": np.sqrt(np.mean(error**2))}


def measure_time_recovery(draws, truth):
    """`draws` is shaped (draw, cell)."""
    mean, sd, (low, high) = draws.mean(0), draws.std(0, ddof=1), np.quantile(draws, [0.05, 0.95], axis=0)
    is_covered = (low <= truth) & (truth <= high)
    return measure_recovery(mean, sd, truth) | {
        "abs_bias": abs(mean - truth).mean(),
        "sd": sd.mean(),
        "coverage": is_covered.mean(),
    }


def add_prefix(prefix, measures):
    return {f"{prefix}_{name}": value for name, value in measures.items()}


def fit_scenario(scenario, genes, derivative, scaled, varying, correlated, seed, trial_count, **sampler):
    """Return a row for each of `trial_count` seeds from `seed`. All variants get the same data from one seed."""
    trials = {
        seed: jb.simulate_scenario(scenario, n_genes=genes, seed=seed) for seed in range(seed, seed + trial_count)
    }
    arguments = [
        {"values": trial.values, "velocity": trial.velocity if derivative else None, "time": trial.time, "seed": seed}
        for seed, trial in trials.items()
    ]
    priors, switches = jb.simulation_priors(), {"scaled": scaled, "varying": varying, "correlated": correlated}
    shared = {"model": "paper", "kernel": trials[seed].kernel, "time_sd": trials[seed].time_sd, "priors": priors}
    posteriors = jb.infer_times(arguments, progress=False, **shared, **switches, **sampler)
    return [
        _measure_fit(posterior, trial, priors) for posterior, trial in zip(posteriors, trials.values(), strict=True)
    ]


def _measure_fit(posterior, trial, priors):
    times = posterior.summary
    row = measure_time_recovery(np.concatenate(posterior.draws["time"].to_numpy()), trial.true_time.to_numpy()) | {
        "mean_r_hat": times["r_hat"].mean(),
        "largest_r_hat": times["r_hat"].max(),
        "mean_ess": times["ess"].mean(),
        "least_ess": times["ess"].min(),
        "divergences": posterior.divergences,
        "converged": posterior.converged,
        "problems": "; ".join(posterior.problems),
        "draws_made": posterior.draws.sizes["draw"],
    }
    row |= add_prefix("prior", measure_recovery(trial.time, trial.time_sd, trial.true_time))
    for name, truth in trial.parameters.items():
        if name in posterior.draws:
            draws, prior = posterior.draws[name].to_numpy(), priors[name].base_dist  # truncated 4 SDs out, or more
            row |= add_prefix(name, measure_recovery(draws.mean((0, 1)), draws.std((0, 1)), truth))
            row |= add_prefix(f"prior_{name}", measure_recovery(float(prior.loc), float(prior.scale), truth))
    return row
