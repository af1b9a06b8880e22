"""Pathways and pairs on data with real genes' levels and correlation, where nothing changes or changes are planted."""

import numpy as np
import pandas as pd

import jaxbasis as jb
from experiments.peers import list_installed, run_peer
from experiments.trials.studies import read_study

SET_SIZE, PLANTED_SET_COUNT, PLANTED_PAIR_COUNT = 50, 5, 10


def read_expressed(study):
    counts, samples = read_study(study)
    return counts[(counts >= 10).mean(axis=1) >= 0.5], samples


def remove_time_course(study, rng):
    """Return counts whose real replicates' deviations are kept, but assigned to random times, and the sample table."""
    counts, samples = read_expressed(study)
    logs = np.log(counts / counts.sum() * counts.sum().mean() + 1)
    groups = logs.T.groupby([samples["condition"], samples["time"]])
    deviations = logs - groups.transform("mean").T
    deviations = deviations.iloc[:, rng.permutation(len(samples))].set_axis(samples.index, axis="columns")
    return np.expm1(deviations.add(logs.mean(axis=1), axis="index")).clip(0).round(), samples


def build_null(kind, rng):
    """Return counts in which neither time nor condition matters, and the sample table."""
    if kind == "constant bcell":
        counts, samples = read_expressed("bcell")
        means = np.tile(counts.mean(axis=1).to_numpy()[:, None], len(samples))
        return pd.DataFrame(rng.negative_binomial(50, 50 / (50 + means)), counts.index, counts.columns), samples
    if kind.startswith("permuted"):
        counts, samples = read_expressed(kind.split()[1])
        samples = samples[["condition", "time"]].assign(condition=np.resize(["a", "b"], len(samples)))
        return counts, samples.iloc[rng.permutation(len(samples))].set_axis(samples.index)
    return remove_time_course(kind.split()[1], rng)


def build_coexpressed_sets(counts, rng, set_count=50):
    """Each set is drawn from the genes that correlate most with a random one, as real pathways partly are."""
    logs = np.log1p(counts / counts.sum() * 1e7).to_numpy()
    logs = logs - logs.mean(axis=1, keepdims=True)
    logs /= np.linalg.norm(logs, axis=1, keepdims=True) + 1e-12
    nearest = np.argsort(-logs[rng.choice(len(logs), set_count)] @ logs.T, axis=1)[:, : len(logs) // 5]
    return {
        f"set_{index}": list(counts.index[rng.choice(rows, SET_SIZE, replace=False)])
        for index, rows in enumerate(nearest)
    }


def plant_changes(counts, samples, sets, rng):
    """The first sets rise by up to 1.5-fold. Each planted pair shares a peak, which one gene moves in one condition."""
    position = samples["time"].rank(method="dense").to_numpy()
    position, factors = (position - 1) / (position.max() - 1), pd.DataFrame(1.0, counts.index, counts.columns)
    for genes in list(sets.values())[:PLANTED_SET_COUNT]:
        factors.loc[genes] = 1.5 ** np.outer(rng.random(len(genes)), position - 0.5)
    is_second = (samples["condition"] == sorted(set(samples["condition"]))[1]).to_numpy()
    candidates = counts.index[counts.mean(axis=1) > 100].difference(np.concatenate(list(sets.values())))
    pairs = rng.choice(candidates, (PLANTED_PAIR_COUNT, 2), replace=False)
    for (stable, moving), center in zip(pairs, rng.uniform(0.1, 0.4, len(pairs)), strict=True):
        factors.loc[stable] = 4 ** np.exp(-0.5 * ((position - center) / 0.2) ** 2)
        factors.loc[moving] = 4 ** np.exp(-0.5 * ((position - center - 0.5 * is_second) / 0.2) ** 2)
    return (counts * factors).round(), pairs


def count_findings(data, seed):
    """Return the false and the planted findings of each method."""
    rng = np.random.default_rng(seed)
    counts, samples = build_null(data.removesuffix(", planted"), rng)
    sets, planted_sets, planted_pairs = build_coexpressed_sets(counts, rng), [], []
    if "bcell" in data:
        sets = jb.datasets.path("gene_sets/h.all.v7.0.symbols.gmt")
    if data.endswith("planted"):
        counts, planted_pairs = plant_changes(counts, samples, sets, rng)
        planted_sets = list(sets)[:PLANTED_SET_COUNT]
    fit = jb.decompose(counts, 3, samples=samples, condition="condition")
    comparison = jb.compare(fit)
    results = {
        "jaxbasis": jb.enrich(fit, sets, comparison),
        "jaxbasis, modules": jb.enrich(fit, sets, modules=jb.cluster(fit)),
        "preranked GSEA": jb.enrich(fit, sets, comparison, method="gsea"),
    }
    calls_by_method = {method: set(result.table.query("fdr <= 0.05")["gene_set"]) for method, result in results.items()}
    for method in list_installed("camera"):
        calls, _ = run_peer(method, counts, samples, results["jaxbasis"].genes)
        calls_by_method[method] = set(calls.index[calls])
    rows = [
        {
            "method": method,
            "false": len(names - set(planted_sets)),
            "power": np.mean([name in names for name in planted_sets] or np.nan),
        }
        for method, names in calls_by_method.items()
    ]
    pairs = set(map(frozenset, jb.changed_pairs(fit, comparison)[["gene_a", "gene_b"]].to_numpy()))
    moved = {moving for _, moving in planted_pairs}
    power = np.mean([frozenset(pair) in pairs for pair in planted_pairs] or np.nan)
    return [*rows, {"method": "changed pairs", "false": sum(not pair & moved for pair in pairs), "power": power}]
