import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import jaxbasis as jb


def test_bcell_has_its_burst_and_induction_whatever_the_seed(real_data):
    folder = real_data / "bcell"
    data = jb.read(folder / "counts.csv", samples=folder / "samples.csv", time="time_h", condition="group")
    fit, other = jb.decompose(data), jb.decompose(data, seed=1)

    assert len(fit.weights) + len(fit.excluded) == 41_115
    treated = fit.predict([0.5, 24]).sel(condition="Treated")
    late_minus_early = treated.diff("time").squeeze().to_series()
    assert late_minus_early[["Fos", "Egr1"]].max() < -3
    assert late_minus_early["Aicda"] > 2
    assert fit.predict([0, 1], "Myc").sel(condition="Treated").diff("time").item() > 0.9
    assert not jb.compare(fit).loc["Myc", "crosses"]
    assert min(np.corrcoef(a, b)[0, 1] for a, b in zip(fit.bases(), other.bases(), strict=True)) > 0.95
    assert adjusted_rand_score(jb.cluster(fit), jb.cluster(other)) == 1

    mixed = np.linalg.norm(fit.weights.values @ fit.bases().values, axis=-1)
    apart = fit.weights.values @ np.linalg.norm(fit.bases(), axis=1)
    assert np.median(mixed / apart) > 0.5  # the bases do not cancel each other


def test_yeast_modules_are_the_phases(real_data):
    folder = real_data / "yeast"
    fit = jb.decompose(folder / "log_ratios.csv", samples=folder / "samples.csv", time="minute", condition="series")
    modules = jb.cluster(fit, 5)
    assert adjusted_rand_score(modules, pd.read_csv(folder / "phases.csv", index_col=0).phase[modules.index]) > 0.6


def test_dpgp_has_six_clusters(real_data):
    modules = jb.cluster(jb.decompose([real_data / "dpgp/test.txt", real_data / "dpgp/test_rep2.txt"]))
    assert adjusted_rand_score(modules, np.arange(120) // 20) == 1


def test_paul15_markers_are_higher_in_their_lineage(real_data):
    fit = jb.decompose(real_data / "paul15/paul15_tradeseq.h5ad", time="pseudotime", lineages="cell_weights")
    higher = jb.compare(fit, "0", "1")["higher"]
    assert set(higher[["Klf1", "Car1", "Car2", "Ermap"]]) == {"1"}
    assert set(higher[["Mpo", "Elane", "Ctsg", "Irf8"]]) == {"0"}


def test_shocks_falling_genes_fall(real_data):
    fit = jb.decompose(real_data / "shock/counts.csv.gz", samples=real_data / "shock/samples.csv")
    falling = jb.detect_trends(fit).query("direction == 'down'").index
    assert len(falling) > 700 and any("'patient' was used as the subject" in note for note in fit.notes)
    for predict in (fit.predict, fit.reconstruct):
        assert (predict([1, 3], falling).diff("time") < 0).mean() > 0.95
