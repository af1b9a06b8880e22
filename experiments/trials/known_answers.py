"""The defaults, on data whose modules or changed genes are known. Each trial gives a row for each measure."""

from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import jaxbasis as jb
from experiments.trials import dpgp
from experiments.trials.studies import read_study
from jaxbasis.datasets import path


def _read_bulk(name, matrix, **keys):
    return jb.read(path(f"{name}/{matrix}.csv"), samples=path(f"{name}/samples.csv"), **keys)


def cluster_dpgp_example(seed):
    """DPGP's example data has six clusters, each of 20 consecutive rows."""
    files, truth = [path("dpgp/test.txt"), path("dpgp/test_rep2.txt")], np.arange(120) // 20
    mean = sum(pd.read_csv(file, sep="\t", index_col=0) for file in files) / len(files)
    our_labels = jb.cluster(jb.decompose(files, seed=seed))
    dpgp_labels = dpgp.compute_modal_labels(dpgp.sample_labels(dpgp.standardize_genes(mean), mean.columns, seed))
    return {
        "ARI": adjusted_rand_score(truth, our_labels),
        "modules": our_labels.max(),
        "ARI of our DPGP": adjusted_rand_score(truth, dpgp_labels),
        "modules of our DPGP": len(np.unique(dpgp_labels)),
    }


def cluster_yeast(seed):
    fit = jb.decompose(_read_bulk("yeast", "log_ratios", time="minute", condition="series"), seed=seed)
    five_modules, automatic_modules = jb.cluster(fit, 5), jb.cluster(fit)
    phases = pd.read_csv(path("yeast/phases.csv"), index_col=0)["phase"]
    return {
        "ARI of 5 modules against the authors' phases": adjusted_rand_score(phases[five_modules.index], five_modules),
        "ARI of the automatic number of modules": adjusted_rand_score(
            phases[automatic_modules.index], automatic_modules
        ),
        "automatic number of modules": automatic_modules.max(),
    }


def compare_seeds(study, seed):
    counts, samples = read_study(study)
    fits = (jb.decompose(counts, samples=samples, condition="condition", seed=3 * seed + offset) for offset in range(3))
    pairs = combinations(map(jb.cluster, fits), 2)
    return {"least ARI among three seeds": min(adjusted_rand_score(*pair) for pair in pairs)}


def shift_levels(seed):
    """`fission`'s wild type is both conditions, and in the second 10 well expressed genes are multiplied by 4."""
    counts, samples = read_study("fission")
    samples = samples.loc[samples["condition"] == "wt", ["time"]]
    counts = counts[samples.index]
    is_shifted = counts.index.isin(counts[counts.mean(axis=1) > 100].sample(10, random_state=seed).index)
    both = pd.concat([counts, counts.mul(1 + 3 * is_shifted, axis="index").add_suffix("_shifted")], axis="columns")
    samples = pd.concat([samples.assign(condition="a"), samples.assign(condition="b")]).set_axis(both.columns)
    fit = jb.decompose(both, 3, samples=samples, condition="condition")
    comparison = jb.compare(fit)
    return {
        "genes marked `changed`": comparison["changed"].sum(),
        "changed pairs": len(jb.changed_pairs(fit, comparison)),
    }


def compare_bcell_seeds(seed):
    data = _read_bulk("bcell", "counts", time="time_h", condition="group")
    first, second = (jb.decompose(data, seed=2 * seed + offset) for offset in (0, 1))
    correlations = np.diagonal(np.corrcoef(first.bases(), second.bases()), offset=first.n_bases)
    return {
        "least correlation of a basis between two seeds": correlations.min(),
        "ARI between two seeds": adjusted_rand_score(jb.cluster(first), jb.cluster(second)),
    }


def _compare_random_halves(cells, seed):
    cells = cells.copy()
    cells.obs["half"] = np.random.default_rng(seed).choice(["a", "b"], cells.n_obs)
    return jb.compare(jb.decompose(cells, time="time", condition="half"), "a", "b")["changed"].mean()


def detect_planted_changes(seed):
    truth = jb.simulate_cells(seed=seed)
    cells = truth.to_anndata()
    table = jb.compare(jb.decompose(cells, time="time", condition="condition"), "healthy", "disease")
    kind = truth.kinds[table.index]
    is_planted = kind.isin(["shape", "level", "delay"])
    is_classified = (table["shape"] > table["scale"]) == (kind == "shape")
    healthy = cells[cells.obs["condition"] == "healthy"]
    return {
        "AUROC of `disruption`": roc_auc_score(is_planted, table["disruption"]),
        "share of planted changes marked `changed`": table["changed"][is_planted].mean(),
        "share of other genes marked `changed`": table["changed"][~is_planted].mean(),
        "share of shape and level changes told apart": is_classified[kind.isin(["shape", "level"])].mean(),
        "share `changed` between random halves of one condition": _compare_random_halves(healthy, seed),
    }


def compare_paul15_halves(seed):
    cells = jb.datasets.paul15()
    cells.obs["time"] = np.asarray(cells.obsm["pseudotime"])[:, 1]
    erythroid = cells[np.asarray(cells.obsm["cell_weights"])[:, 1] > 0.5]
    return {"share `changed` between random halves of one lineage": _compare_random_halves(erythroid, seed)}


def measure_known_answers(data, seed):
    trials = {
        "dpgp": cluster_dpgp_example,
        "yeast": cluster_yeast,
        "bcell": compare_bcell_seeds,
        "planted": detect_planted_changes,
        "paul15": compare_paul15_halves,
    }
    trials |= {"level shift": shift_levels} | {study: partial(compare_seeds, study) for study in ("fission", "liver")}
    measures = trials[data](seed)
    return [{"measure": name, "value": value} for name, value in measures.items()]
