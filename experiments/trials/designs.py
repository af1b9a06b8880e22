"""Simulated studies with usual designs. Each returns AnnData, and which genes differ between the conditions."""

from itertools import product

import numpy as np
import pandas as pd
from anndata import AnnData

HOURS = (0, 2, 4, 8, 16, 24)
BULK_DESIGNS = (
    "plain",
    "repeated",
    "paired",
    "batch",
    "outlier",
    "lanes",
    "shared start",
    "unreplicated",
    "irregular",
    "unequal",
    "fractional",
)


def build_anndata(counts, obs):
    genes = pd.Index([f"gene_{index}" for index in range(counts.shape[1])])
    return AnnData(
        counts.astype(np.float32),
        obs.set_axis([f"sample_{index}" for index in range(len(obs))]),
        pd.DataFrame(index=genes),
    )


def draw_peaks(rng, position, gene_count):
    """Return natural-log trends by sample and gene: a peak for every third gene, and 0 for the rest."""
    heights = rng.uniform(0.5, 1.5, gene_count) * (np.arange(gene_count) % 3 == 0)
    return heights * np.exp(-0.5 * ((np.asarray(position)[:, None] - rng.random(gene_count)) / 0.2) ** 2)


def draw_effects(rng, labels, gene_count, sd):
    return sd * rng.normal(size=(labels.nunique(), gene_count))[labels.factorize()[0]]


def build_bulk_table(design, rng):
    replicate_count = {"unequal": 5, "lanes": 2, "unreplicated": 1}.get(design, 3)
    rows = product(("control", "treated"), HOURS, range(replicate_count))
    obs = pd.DataFrame(rows, columns=["condition", "time", "replicate"])
    is_treated = obs["condition"] == "treated"
    match design:
        case "repeated":
            return obs.assign(subject=obs["condition"] + obs["replicate"].astype(str))
        case "paired":
            return obs.assign(donor="donor" + obs["replicate"].astype(str))
        case "batch":
            return obs.assign(batch=np.where(obs["replicate"] <= is_treated, "b", "a"))
        case "shared start":
            return obs.assign(condition=obs["condition"].mask(obs["time"] == 0, "untreated"))[
                ~is_treated | (obs["time"] > 0)
            ]
        case "unreplicated":
            return obs[obs["time"].isin([0, 8, 24])]
        case "irregular":
            return pd.DataFrame({"condition": ["control", "treated"] * 29, "time": 24 * rng.random(58)})
        case "unequal":
            return obs[~is_treated | (obs["replicate"] < 2)]
    return obs


def simulate_bulk(design, seed, gene_count=1000):
    """A tenth of the genes respond to treatment by up to 0.6, in noise of SD 0.15, both in natural logs.

    `layers["log_mean"]` holds each sample's true log2 curve, and `var["has_peak"]` marks the genes with a trend.
    """
    rng = np.random.default_rng(seed)
    obs = build_bulk_table(design, rng).reset_index(drop=True)
    is_treated, is_changed = (obs["condition"] == "treated").to_numpy(), np.arange(gene_count) < gene_count // 10
    response = np.outer(is_treated * -np.expm1(-obs["time"] / 4), 0.6 * is_changed * rng.choice([-1, 1], gene_count))
    log_mean = (
        rng.normal(4.5 if design == "fractional" else 6, 1, gene_count)
        + draw_peaks(rng, obs["time"] / 24, gene_count)
        + response
    )
    extra_sd = 1.5 * (obs.index == 28) * (design == "outlier") + 0.3 * is_treated * (design == "unequal")
    logs = rng.normal(log_mean, np.hypot(0.15, extra_sd)[:, None])
    for column, sd in {"subject": 0.3, "donor": 0.7, "batch": 0.5}.items():
        logs += draw_effects(rng, obs[column], gene_count, sd) if column in obs else 0
    counts = rng.poisson(np.exp(logs + (design == "fractional") * rng.normal(0, 0.3, (len(obs), 1))))
    if design == "lanes":
        first = rng.binomial(counts, 0.5)
        obs = obs.assign(library="library" + obs.index.astype(str))
        counts, obs, log_mean = (
            np.vstack([first, counts - first]),
            pd.concat([obs, obs]),
            np.vstack([log_mean, log_mean]),
        )
    data = build_anndata(counts + (design == "fractional") * rng.random(counts.shape), obs)
    data.layers["log_mean"], data.var["has_peak"] = log_mean / np.log(2), np.arange(gene_count) % 3 == 0
    return data, pd.Series(is_changed, data.var_names)


def simulate_null_cells(design, seed, cell_count=2000, gene_count=300):
    """No gene differs between the conditions, which differ in "depth" or in their "donors"."""
    rng = np.random.default_rng(seed)
    obs = pd.DataFrame(
        {"condition": np.repeat(["control", "treated"], cell_count // 2), "time": rng.random(cell_count)}
    )
    logs = rng.normal(rng.normal(size=gene_count) + draw_peaks(rng, obs["time"], gene_count), 0.3)
    if design == "depth":
        logs[cell_count // 2 :] += np.log(0.4)
    if design == "donors":
        obs["donor"] = (8 * obs.index // cell_count).astype(str)
        logs += draw_effects(rng, obs["donor"], gene_count, 0.25)
    data = build_anndata(rng.poisson(np.exp(logs)), obs)
    return data, pd.Series(False, data.var_names)
