"""Tables by cell and by branch, for fitted and projected cells alike."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

NO_BRANCH = "none"
OFF_PATH_RATIO = 2.0  # a cell that lies this many times as far from the path as the median cell is on no branch
SPLIT_COLUMNS = ["split_time", "split_start", "split_end"]


def list_branch_names(count: int) -> list[str]:
    return [f"branch_{number}" for number in range(1, count + 1)]


def summarize_cells(
    draws: Mapping[str, Any], cells: pd.Index, typical_noise: float | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """From draws shaped (chain, draw, cell, ...), return the summary and the branches' probabilities."""
    pooled, index = np.concatenate(draws["time"]), cells.rename("cell")
    low, high = np.quantile(pooled, [0.05, 0.95], axis=0)
    summary = pd.DataFrame({"mean": pooled.mean(0), "sd": pooled.std(0, ddof=1), "q05": low, "q95": high}, index)
    if typical_noise:
        summary["off_path"] = (draws["noise_scale"] > OFF_PATH_RATIO * typical_noise).mean((0, 1))
    weights = draws.get("branch_probabilities", np.ones((1, 1, len(index), 1))).sum((0, 1), dtype=float)
    probabilities = pd.DataFrame(weights / weights.sum(1, keepdims=True), index, list_branch_names(weights.shape[1]))
    if weights.shape[1] > 1:
        summary["branch"] = label_cells(summary, probabilities)
    return summary, probabilities


def label_cells(summary: pd.DataFrame, probabilities: pd.DataFrame) -> pd.Series:
    """Each cell's likeliest branch."""
    return probabilities.idxmax(axis="columns").mask(summary["off_path"] > 0.5, NO_BRANCH)


def build_branch_table(summary: pd.DataFrame, probabilities: pd.DataFrame) -> pd.DataFrame:
    """Without the splits."""
    weights = probabilities.mul(1 - summary.get("off_path", 0), axis="index")
    ends = [
        float(np.quantile(summary["mean"], 0.99, weights=weights[name] + 1e-12, method="inverted_cdf"))
        for name in weights
    ]
    columns = {"parent": ""} | dict.fromkeys(SPLIT_COLUMNS, np.nan) | {"end_time": ends, "cell_count": weights.sum()}
    return pd.DataFrame(columns).rename_axis("branch")


def unwrap_times(draws: dict[str, Any], period: float | None) -> dict[str, Any]:
    """On a circle, give each cell's draws as the turn around their circular mean, so that they summarise as usual."""
    if period:
        for name in {"time", "expressed_time"} & set(draws):
            center = np.angle(np.exp(2j * np.pi * draws[name] / period).mean((0, 1))) * period / (2 * np.pi)
            turn = center + (draws[name] - center + period / 2) % period - period / 2
            draws[name] = turn - period * np.floor(turn.mean((0, 1)) / period)
    return draws
