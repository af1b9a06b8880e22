"""Add noise to the measured time of real cells, and measure how much of it a fit removes."""

import warnings
from functools import cache

import numpy as np
from numpyro import handlers

import jaxbasis as jb

warnings.simplefilter("ignore", jb.ConvergenceWarning)  # each row says whether its fit converged

# A term of the robust model is removed by fixing its sites.
ABLATIONS = {
    "heavy tails": {"_freedom": 1000.0},
    "warp": {"_warp": np.zeros(16)},
    "trend of the gap": {"_scatter_trend": np.zeros(2)},
    "outliers": {"stray_share": 1e-9},
}


def read_timed_cells(name):
    """Return the arguments of `infer_time` except `time`, and the measured time scaled to about [0, 1]."""
    if name == "cell_cycle":
        cells = jb.datasets.cell_cycle()
        truth = cells.time.dropna()
        return {"values": cells.values.loc[truth.index], "velocity": cells.velocity.loc[truth.index]}, truth
    if name == "erythroid":
        cells = jb.datasets.erythroid()
        return {"values": cells.values[::6], "velocity": cells.velocity[::6]}, cells.time[::6]
    from anndata import read_h5ad

    cells = read_h5ad(jb.datasets.path(f"{name}/{name}.h5ad"))
    if name == "fucci_ipsc":
        return {"values": cells.to_df(), "period": 1}, cells.obs["theta"] / (2 * np.pi)
    stages = cells.obs["obstime"].rank(method="dense") - 1
    return {"values": cells.to_df()}, stages / stages.max()


def add_noise(name, noise, seed):
    arguments, truth = read_timed_cells(name)
    rough_time = truth + noise * np.random.default_rng(seed).standard_normal(len(truth))
    return arguments | {"time": rough_time, "time_sd": noise}, truth


def simulate_stages(batch_sd, seed):
    """Three stages of 100 cells, whose true times scatter by half a stage. Each stage may be a batch of its own."""
    rng, stages = np.random.default_rng(seed), np.repeat(np.arange(3), 100)
    truth, frequency = rng.normal(stages, 0.5), rng.uniform(0.6, 1.5, 30)
    angle = np.outer(truth, frequency) + rng.uniform(0, 2 * np.pi, 30)
    values = rng.normal(np.sin(angle), 0.4) + rng.normal(0, batch_sd, (3, 30))[stages]
    return {"values": values, "velocity": rng.normal(frequency * np.cos(angle), 0.5), "time": stages}, truth


def compute_error(estimate, truth, period):
    error = np.asarray(estimate - truth)
    return error - period * np.round(error / period) if period else error


def score_times(estimate, arguments, truth):
    errors = (compute_error(time, truth, arguments.get("period")) for time in (estimate, arguments["time"]))
    return {"ratio": np.divide(*map(np.linalg.norm, errors))}


def score_posterior(posterior, arguments, truth):
    summary = posterior.summary
    nearest_truth = summary["mean"] - compute_error(summary["mean"], np.asarray(truth), arguments.get("period"))
    coverage = nearest_truth.between(summary["q05"], summary["q95"]).mean()
    return score_times(summary["mean"].values, arguments, truth) | {
        "coverage": coverage,
        "converged": posterior.converged,
    }


def regress_times(arguments):
    """Extra trees predict the rough time out of five folds, and are averaged with it by their variances."""
    from sklearn.ensemble import ExtraTreesRegressor
    from sklearn.model_selection import KFold, cross_val_predict

    features = np.nan_to_num(np.hstack([arguments[name] for name in ("values", "velocity") if name in arguments]))
    rough_time, trees = (
        arguments["time"].to_numpy(),
        ExtraTreesRegressor(100, min_samples_leaf=5, max_features=0.5, random_state=0),
    )
    prediction = cross_val_predict(trees, features, rough_time, cv=KFold(5, shuffle=True, random_state=0))
    prediction_variance = max(np.mean((prediction - rough_time) ** 2) - arguments["time_sd"] ** 2, 0)
    return prediction + prediction_variance / (prediction_variance + arguments["time_sd"] ** 2) * (
        rough_time - prediction
    )


@cache
def build_ablated_model(term):
    return handlers.condition(jb.robust_model, ABLATIONS[term])


def denoise_cells(data, variant, noise, seed):
    arguments, truth = add_noise(data, noise, seed)
    kind, _, detail = variant.partition(" ")
    if variant == "regression":
        return score_times(regress_times(arguments), arguments, truth)
    if variant == "nuts":
        default, posterior = jb.infer_time(**arguments), jb.infer_time(**arguments, method="nuts", progress=False)
        shifts = (default.summary["mean"] - posterior.summary["mean"]) / posterior.summary["sd"]
        return score_posterior(posterior, arguments, truth) | {"default_shift": np.sqrt(np.mean(shifts**2))}
    if kind == "velocity":
        velocity = arguments["velocity"]
        shuffled = velocity.sample(frac=1, random_state=seed).set_axis(velocity.index)
        arguments["velocity"] = {"absent": None, "shuffled": shuffled, "negated": -velocity}[detail]
    elif kind == "time_sd":
        arguments["time_sd"] *= float(detail.removeprefix("x "))
    elif kind == "without":
        arguments |= {"correlated": False} if detail == "factors" else {"model": build_ablated_model(detail)}
    return score_posterior(jb.infer_time(**arguments), arguments, truth)


def order_stages(batch_sd, seed):
    arguments, truth = simulate_stages(batch_sd, seed)
    return score_posterior(jb.infer_time(**arguments), arguments, truth)
