"""Branches, roots and projection, on real cells with known fates or times and on simulated trees."""

import warnings

import numpy as np
import pandas as pd
from anndata import AnnData, read_h5ad
from scipy import optimize, stats
from sklearn.metrics import adjusted_rand_score

import jaxbasis as jb
from experiments import peers
from experiments.trials.noisy_cells import add_noise
from experiments.trials.trees import simulate_tree

warnings.simplefilter("ignore", jb.ConvergenceWarning)  # each row says whether its fit converged


def read_anndata(name):
    return read_h5ad(jb.datasets.path(f"{name}/{name}.h5ad"))


def read_fates(name, seed):
    """The arguments of `infer_time`, and the authors' fates where they give one."""
    if name in ("guo", "guo, from a root", "kouno"):
        cells = read_anndata(name.split(",")[0])
        fates = cells.obs["cell.type"][cells.obs["capture"] == "64C"] if "cell.type" in cells.obs else None
        return {"values": cells} | ({"root": "1C"} if "root" in name else {"time": "obstime"}), fates
    if name.startswith("paul15"):
        cells = jb.datasets.paul15()
        weights, times = (np.asarray(cells.obsm[key]) for key in ("cell_weights", "pseudotime"))
        time = (weights * times).sum(1) / weights.sum(1)
        start = {"root": "Multipotent progenitors"} if "root" in name else {"time": time, "time_sd": time.max() / 10}
        return {"values": cells} | start, pd.Series(weights.argmax(1), cells.obs_names)[weights.min(1) == 0]
    if name == "simulate_cells":
        return {"values": jb.simulate_cells(seed=seed).to_anndata(), "time": "rough_time", "time_sd": 0.1}, None
    return add_noise(name, 0.1, seed)[0], None


def recover_fates(data, seed):
    arguments, fates = read_fates(data, seed)
    posterior = jb.infer_time(**arguments, seed=seed)
    labels = posterior.branch_probabilities.idxmax(axis="columns")
    score = np.nan if fates is None else adjusted_rand_score(fates, labels[fates.index])
    return {"branches": len(posterior.branches), "ari": score, "converged": posterior.converged}


def calibrate_tree(tip_count, seed):
    """A row for each decile of the branch probabilities, each with the scores of the whole fit."""
    tree = simulate_tree(tip_count, seed, cell_count=1000)
    posterior = jb.infer_time(**tree.arguments, seed=seed)
    summary, probabilities = posterior.summary, posterior.branch_probabilities.to_numpy()
    scores = {
        "branches": len(posterior.branches),
        "coverage": ((summary["q05"] < tree.time) & (tree.time < summary["q95"])).mean(),
        "ratio": np.linalg.norm(summary["mean"] - tree.time) / np.linalg.norm(tree.arguments["time"] - tree.time),
    }
    # A tip that was not found counts as the branch that took most of its cells.
    is_fate = np.eye(tip_count)[tree.fate]
    overlaps = (is_fate / is_fate.sum(0) * (tree.time > 0.8)[:, None]).T @ probabilities
    branch_by_tip = overlaps.argmax(1)
    tips, branches = optimize.linear_sum_assignment(overlaps, maximize=True)
    branch_by_tip[tips] = branches
    is_true = branch_by_tip[tree.fate][:, None] == np.arange(probabilities.shape[1])
    if len(posterior.branches) == tip_count > 1:
        splits = posterior.branches.dropna().sort_values("split_time")
        scores["split_error"] = (splits["split_time"] - tree.splits[1:]).mean()
        scores["split_coverage"] = (
            (splits["split_start"] < tree.splits[1:]) & (tree.splits[1:] < splits["split_end"])
        ).mean()
    pairs = pd.DataFrame({"predicted": probabilities.ravel(), "observed": is_true.ravel(), "pair_count": 1})
    deciles = pairs.groupby(np.minimum(pairs["predicted"] * 10, 9).astype(int).rename("decile")).sum()
    return deciles.reset_index().assign(**scores)


def read_known_times(name):
    """Logged expression, any velocity, and the known time. The peers get the same expression."""
    if name == "erythroid":
        cells = jb.datasets.erythroid()
        return np.log1p(cells.values), cells.velocity / (1 + cells.values), cells.time
    if name == "shock":
        counts = pd.read_csv(jb.datasets.path("shock/counts.csv.gz"), index_col=0).T
        time = pd.read_csv(jb.datasets.path("shock/samples.csv"), index_col=0)["time"].str[1:].astype(int)
        return np.log1p(counts.div(counts.sum(axis=1) / 1e6, axis=0)), None, time[counts.index]
    cells = read_anndata(name)
    return cells.to_df(), None, cells.obs["obstime"]


def order_from_root(data, method, seed):
    """The root is a random cell of the first time. "projected" fits half of the cells, and scores both halves."""
    values, velocity, time = read_known_times(data)
    random = np.random.default_rng(seed)
    root = random.choice(time.index[time == time.min()])
    order = [root, *random.permutation(values.index.drop(root))]
    if method in ("Palantir", "DPT"):
        return {"spearman": stats.spearmanr(peers.order_cells(method, values.loc[order]), time[order]).statistic}

    def select_cells(cells):
        return values.loc[cells], None if velocity is None else velocity.loc[cells]

    fitted = order[::2] if method == "projected" else order
    posterior = jb.infer_time(*select_cells(fitted), root=root, seed=seed)
    scores = {"spearman": stats.spearmanr(posterior.summary["mean"], time[fitted]).statistic}
    if method == "projected":
        projected = posterior.project(*select_cells(order[1::2]))
        scores["projected"] = stats.spearmanr(projected["mean"], time[order[1::2]]).statistic
    return scores


def count_false_trends(tip_count, start, seed):
    """10 genes that change and 50 of noise, which share factors. All of them give the times."""
    arguments = simulate_tree(tip_count, seed, 1000, gene_count=10, noise_gene_count=50, has_velocity=False).arguments
    values = arguments["values"]
    posterior = jb.infer_time(
        **arguments if start == "time" else {"values": values, "root": arguments["time"].idxmin()}
    )
    scores = {}
    for name, time in {"posterior": posterior, "means": posterior.summary["mean"]}.items():
        trends = jb.detect_trends(jb.decompose(AnnData(values), n_bases=3, transform="none", time=time, progress=False))
        called = trends.index[trends["changed"]]
        scores |= {f"{name}_calls": len(called), f"{name}_false": called.str.startswith("noise").sum()}
    return scores


def sample_by_nuts(data, seed):
    if data == "dentate_gyrus":
        arguments = {"values": jb.datasets.dentate_gyrus(), "time": "latent_time"}
    else:
        arguments = {"values": jb.simulate_cells(int(data.split()[-1]), seed=seed).to_anndata(), "time": "rough_time"}
    posterior = jb.infer_time(**arguments, time_sd=0.1, method="nuts", seed=seed, progress=False)
    return {
        "converged": posterior.converged,
        "draws": posterior.draws.sizes["draw"],
        "problems": "; ".join(posterior.problems),
    }
