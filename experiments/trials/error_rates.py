"""False calls, power and coverage of the genes' tests, beside other programs on the same data."""

import time
from itertools import combinations

import numpy as np
import pandas as pd
from anndata import AnnData, read_h5ad

import jaxbasis as jb
from experiments.peers import run_peer
from experiments.trials.cohort import simulate_cohort
from experiments.trials.designs import simulate_bulk
from experiments.trials.studies import read_study

BASIS_COUNT = 2  # no test depends on it
PSEUDOBULK_BIN_COUNT = 4


def build_null_split(name, seed):
    """Return real data in which `condition` is a random split, so that no gene should be called."""
    rng = np.random.default_rng(seed)
    if name == "fucci_ipsc":
        cells = read_h5ad(jb.datasets.path("fucci_ipsc/fucci_ipsc.h5ad"))
        first, *other_chips = sorted(set(cells.obs["chip_id"]))
        is_second = cells.obs["chip_id"].isin([first, *list(combinations(other_chips, 2))[seed % 10]])
        obs = pd.DataFrame({"time": cells.obs["theta"], "subject": cells.obs["chip_id"]})
        return AnnData(cells.X, obs.assign(condition=np.where(is_second, "b", "a")), cells.var[[]])
    if name.startswith("paul15"):
        cells = jb.datasets.paul15()
        cells = cells[np.asarray(cells.obsm["cell_weights"])[:, 1] > 0.5]
        obs = pd.DataFrame({"time": np.asarray(cells.obsm["pseudotime"])[:, 1]}, cells.obs_names)
        obs["condition"] = rng.choice(["a", "b"], len(obs))
        depths = np.where(obs["condition"] == "b", 0.25, 1)
        if name == "paul15 trend":
            obs["time"] = rng.permutation(obs["time"])
            obs, depths = obs[["time"]], 0.25 ** obs["time"].rank(pct=True).to_numpy()
        return AnnData(rng.binomial(cells.X.toarray(), depths[:, None]), obs, cells.var[[]])
    counts, samples = read_study(name)
    if name == "shock":
        is_second = samples["patient"].isin(rng.permutation(samples["patient"].unique())[:5])
        samples = samples[["time"]].assign(subject=samples["patient"])
    else:  # one arm's three replicates, of which one at each time goes to the second group
        samples = samples[samples["condition"] == samples["condition"].unique()[seed % 2]][["time"]]
        is_second = samples.groupby("time")["time"].transform(lambda times: rng.permutation(len(times))) == 0
    counts = counts[samples.index][(counts[samples.index] >= 10).mean(axis=1) >= 0.5]
    return AnnData(counts.T, samples.assign(condition=np.where(is_second, "b", "a")))


def sum_for_peer(data):
    """Return counts and samples for edgeR and limma: lanes summed, and cells summed by donor and bin of time."""
    obs = data.obs.astype({"condition": str})
    if len(obs) > 200:
        obs = obs.rename(columns={"donor": "subject"}).assign(
            time=pd.qcut(obs["time"], PSEUDOBULK_BIN_COUNT, labels=False)
        )
        obs["library"] = obs["subject"].astype(str) + "_" + obs["time"].astype(str)
    groups = obs["library"].to_numpy() if "library" in obs else obs.index
    samples = obs.groupby(groups).first()
    return data.to_df().groupby(groups).sum().T, samples.assign(
        condition=samples["condition"].replace("untreated", "control")
    )


def call_genes(method, data):
    """Return each gene's call, and the seconds taken without start-up or compilation."""
    if method == "tradeSeq":
        return run_peer(method, data.to_df().T.astype(int), data.obs)
    if method != "jaxbasis":
        return run_peer(method, *sum_for_peer(data))
    for _ in range(2):
        start = time.perf_counter()
        fit = jb.decompose(data, BASIS_COUNT, time="time", condition="condition" if "condition" in data.obs else None)
        table = jb.compare(fit) if "condition" in data.obs else jb.detect_trends(fit)
    return table["changed"], time.perf_counter() - start


def count_calls(design, method, seed):
    kind, _, name = design.partition(": ")
    if kind == "null":
        data, truth = build_null_split(name, seed), pd.Series(dtype=bool)
    elif kind == "cohort":
        data, truth = simulate_cohort(int(name[0]), seed, has_changes="unnamed" not in name)
        data.obs = data.obs.drop(columns=["donor"] * ("unnamed" in name))
    else:
        data, truth = simulate_bulk(name, seed)
    calls, seconds = call_genes(method, data)
    is_true = truth.reindex(calls.index, fill_value=False)
    counts = {"true_calls": (calls & is_true).sum(), "false_calls": (calls & ~is_true).sum()}
    return counts | {"changed_genes": truth.sum(), "genes": len(calls), "seconds": seconds}


def measure_coverage(design, seed):
    """Return the coverage of the 90% bands, and the power and false discovery proportion of `detect_trends`."""
    data, is_changed = simulate_bulk(design, seed)
    truth = data.var["has_peak"] | is_changed
    calls = jb.detect_trends(jb.decompose(data, BASIS_COUNT, time="time", condition="condition"))["changed"]
    # Known depths put the curves on the scale of the truth.
    fit = jb.decompose(data, BASIS_COUNT, time="time", condition="condition", size_factors=np.ones(len(data)))
    is_inside = []
    for condition, rows in data.obs.groupby("condition", observed=True):
        lower, upper = fit.predict_interval(rows["time"]).sel(condition=condition)
        expected = np.log2(2 ** data[rows.index, fit.weights.indexes["gene"]].layers["log_mean"].T + 5)
        is_inside.append((lower.to_numpy() < expected) & (expected < upper.to_numpy()))
    is_true = truth[calls.index]
    return {
        "coverage": np.hstack(is_inside).mean(),
        "power": calls[is_true].mean(),
        "false_share": (~is_true[calls]).mean(),
    }
