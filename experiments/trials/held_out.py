"""The error of the genes' curves on a replicate that the fit has not seen, beside simpler estimates."""

import numpy as np
import pandas as pd

import jaxbasis as jb
from experiments.trials.studies import read_study

VARIABLE_GENE_COUNT = 500


def fit_gaussian_processes(positions, values, test_positions):
    """Give each gene the squared-exponential length scale and signal-to-noise ratio of highest marginal likelihood."""
    means = values.mean(axis=1, keepdims=True)
    best_scores, predictions = np.full(len(values), -np.inf), np.zeros((len(values), len(test_positions)))
    for length_scale in np.geomspace(0.05, 2, 10):
        kernel, cross = (
            np.exp(-0.5 * ((points[:, None] - positions) / length_scale) ** 2) for points in (positions, test_positions)
        )
        for ratio in np.geomspace(1e-2, 1e4, 19):
            covariance = ratio * kernel + np.eye(len(positions))
            weights = np.linalg.solve(covariance, (values - means).T).T
            scores = (
                -len(positions) * np.log(np.vecdot(weights, values - means) + 1e-12) - np.linalg.slogdet(covariance)[1]
            )
            is_better = scores > best_scores
            best_scores[is_better], predictions[is_better] = scores[is_better], ratio * weights[is_better] @ cross.T
    return means + predictions


def measure_held_out_error(study, seed):
    """`seed` is the index of the held-out replicate. All methods see the same log2 normalised counts."""
    counts, samples = read_study(study)
    counts = counts[(counts >= 10).mean(axis=1) >= 0.5]
    logs = np.log(counts[(counts > 0).all(axis=1)])
    depths = np.exp(logs.sub(logs.mean(axis=1), axis="index").median())
    logs = np.log2(counts / depths + 5)
    is_held_out = samples.groupby(["condition", "time"]).cumcount() == seed
    training, test = samples[~is_held_out], samples[is_held_out]

    # Scaled to a geometric mean of 1, the size factors keep the curves in the units of `logs`.
    mean_depth = np.exp(np.log(depths[training.index]).mean())
    fit = jb.decompose(
        counts[training.index], samples=training, condition="condition", size_factors=depths[training.index]
    )
    predictions = {
        name: pd.DataFrame(0.0, fit.weights.indexes["gene"], test.index)
        for name in ("jaxbasis", "bases", "Gaussian process", "mean")
    }
    logs, times = logs.loc[fit.weights.indexes["gene"]], np.unique(samples["time"])
    for condition, rows in test.groupby("condition"):
        training_rows = training[training["condition"] == condition]
        for name, predict in {"jaxbasis": fit.predict, "bases": fit.reconstruct}.items():
            predictions[name][rows.index] = np.log2(
                np.maximum(2 ** predict(rows["time"]).sel(condition=condition).to_numpy() - 5, 0) / mean_depth + 5
            )
        positions, test_positions = (
            np.searchsorted(times, part["time"]) / (len(times) - 1) for part in (training_rows, rows)
        )
        predictions["Gaussian process"][rows.index] = fit_gaussian_processes(
            positions, logs[training_rows.index].to_numpy(), test_positions
        )
        predictions["mean"][rows.index] = (
            logs[training_rows.index].T.groupby(training_rows["time"]).mean().T[rows["time"]].to_numpy()
        )
    variable_genes = (
        logs[training.index]
        .T.groupby([training["condition"], training["time"]])
        .mean()
        .var()
        .nlargest(VARIABLE_GENE_COUNT)
        .index
    )
    errors = {name: ((predicted - logs[test.index]) ** 2).mean(axis=1) for name, predicted in predictions.items()}
    return [
        {"method": name, "all_genes": error.mean(), "moving_genes": error[variable_genes].mean()}
        for name, error in errors.items()
    ]
