"""Error rates and power in the designs that people run."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

from experiments.trials.cohort import simulate_cohort
from experiments.trials.designs import BULK_DESIGNS, build_anndata, simulate_bulk, simulate_null_cells
from jaxbasis import InputError
from jaxbasis.curves.testing import adjust_p_values


def call_differences(curves):
    weights = np.full(len(curves.knots.times), 1 / len(curves.knots.times))
    return pd.Series(adjust_p_values(curves.test_difference([0, 1], weights)) <= 0.05, curves.arrays["gene"].values)


def count_calls(calls, truth):
    return (calls & truth[calls.index]).sum(), (calls & ~truth[calls.index]).sum()


@pytest.mark.parametrize("design", BULK_DESIGNS)
def test_bulk_designs_have_power_and_few_false_calls(design, fit_curves):
    studies = [simulate_bulk(design, seed) for seed in (11, 12, 13)]
    true_count, false_count = np.sum(
        [count_calls(call_differences(fit_curves(data)), truth) for data, truth in studies], axis=0
    )
    assert true_count >= 300 * (0.1 if design == "unreplicated" else 0.7)
    assert false_count <= 0.1 * (true_count + false_count)


def test_an_outlying_sample_is_named(fit_curves):
    assert fit_curves(simulate_bulk("outlier", 0)[0]).find_outliers() == {"samples": ["sample_28"], "subjects": []}


def test_a_cohort_is_tested_across_its_donors(fit_curves):
    data, truth = simulate_cohort(3, 11)
    true_count, false_count = count_calls(call_differences(fit_curves(data)), truth)
    assert true_count >= 43 and false_count <= 7


@pytest.mark.parametrize(("design", "hides_donors"), [("depth", False), ("donors", False), ("donors", True)])
def test_depth_and_donors_make_no_difference(design, hides_donors, fit_curves):
    data, _ = simulate_null_cells(design, 0)
    if hides_donors:
        del data.obs["donor"]
        assert call_differences(fit_curves(data, subject=False)).sum() > 50
    assert call_differences(fit_curves(data, subject=False if design == "depth" else None)).sum() <= 1


@pytest.mark.parametrize("is_logged", [False, True])
def test_depth_makes_no_trend(is_logged, fit_curves):
    rng = np.random.default_rng(0)
    time = rng.random(2000)
    counts = rng.poisson(rng.lognormal(rng.normal(size=300), 0.3, (2000, 300)) * 0.25 ** time[:, None])
    values = np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True)) if is_logged else counts
    curves = fit_curves(build_anndata(values, pd.DataFrame({"time": time})))
    assert np.sum(adjust_p_values(curves.test_trend([0])) <= 0.05) <= 1
    assert abs(np.median(np.diff(curves.predict([0, 1])))) < 0.02


def test_imputed_values_are_not_independent_evidence(fit_curves):
    data, _ = simulate_null_cells("plain", 0)
    logs = np.log1p(data.X)
    components = np.linalg.svd(logs - logs.mean(axis=0), full_matrices=False)[0][:, :10]
    halves = [
        (part, KDTree(points).query(points, 25)[1])
        for part, points in zip(np.split(logs, 2), np.split(components, 2), strict=True)
    ]
    data.layers["imputed"] = np.vstack([part[neighbors].mean(axis=1) for part, neighbors in halves])
    with pytest.warns(UserWarning, match="smoothed or imputed"):
        assert call_differences(fit_curves(data, "imputed", subject=False)).sum() <= 3


def test_bands_hold_the_true_curves(fit_curves):
    data, _ = simulate_bulk("plain", 11)
    curves = fit_curves(data, size_factors=np.ones(36))
    lower, upper = curves.predict_interval(np.unique(data.obs["time"]), np.arange(1000), 0.9).reshape(2, 1000, -1)
    truth = np.log2(2 ** data.layers["log_mean"][::3].T + 5)
    assert 0.85 <= np.mean((lower < truth) & (truth < upper)) <= 0.96


def test_a_period_joins_the_ends_of_a_curve(fit_curves):
    rng, times = np.random.default_rng(0), np.repeat(np.arange(0, 44, 4), 2)
    phases = rng.uniform(0, 24, 200)
    values = np.cos(2 * np.pi * (times[:, None] - phases) / 24) + rng.normal(0, 0.2, (22, 200))
    curves = fit_curves(build_anndata(values, pd.DataFrame({"time": times})), period=24)
    grid = np.arange(0, 24, 0.25)
    np.testing.assert_allclose(curves.predict(grid), curves.predict(grid + 48), atol=1e-6)
    assert np.median(np.abs((grid[curves.predict(grid)[:, 0].argmax(axis=1)] - phases + 12) % 24 - 12)) < 0.5


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"covariates": "run"}, "'run' cannot be separated from the condition \\('condition'\\)"),
        ({"covariates": "day"}, "'day' cannot be separated from the time"),
        ({"covariates": "replicate,copy"}, "'copy' cannot be separated from the design and 'replicate'"),
        ({"subject": "run"}, "subject 'run' cannot be separated from the condition"),
        ({"subject": "absent"}, "no 'absent'"),
    ],
)
def test_inseparable_designs_name_their_columns(study, message, fit_curves):
    data, _ = simulate_bulk("plain", 0, gene_count=60)
    data.obs = data.obs.assign(run=data.obs["condition"], day=data.obs["time"] > 4, copy=data.obs["replicate"])
    with pytest.raises(InputError, match=message):
        fit_curves(data, **study)


def simulate_cell_counts(obs, log_effects=0.0, animal_sd=0.1, gene_count=400, depths=1.0):
    rng, animals = np.random.default_rng(0), pd.factorize(obs.pop("source"))[0]
    logs = rng.normal(0, 1.4, gene_count) + rng.normal(0, animal_sd, (animals.max() + 1, gene_count))[animals]
    rates = np.exp(logs + log_effects) * rng.lognormal(0, 0.4, (len(obs), 1)) * depths
    return build_anndata(rng.poisson(rates * rng.gamma(2, 0.5, rates.shape)), obs)


@pytest.mark.parametrize(("counts", "skew"), [((3000, 150), 1.5), ((1500, 1500), 5)])
def test_uneven_numbers_of_cells_make_no_difference(counts, skew, fit_curves):
    rng = np.random.default_rng(0)
    time = np.r_[rng.beta(1.5, skew, counts[0]), rng.beta(skew, 1.5, counts[1])]
    obs = pd.DataFrame({"time": time, "condition": np.repeat(["A", "B"], counts)})
    obs["donor"] = obs["source"] = obs["condition"] + rng.integers(0, 3, len(obs)).astype(str)
    assert call_differences(fit_curves(simulate_cell_counts(obs))).sum() <= 2


@pytest.mark.parametrize("names_samples", [True, False])
def test_cells_from_one_animal_at_each_stage_are_unreplicated(names_samples, fit_curves):
    obs = pd.DataFrame({"time": np.tile([0.0, 1, 3, 7], 600), "condition": np.repeat(["A", "B"], 1200)})
    obs["sample" if names_samples else "other"] = obs["source"] = obs["condition"] + obs["time"].astype(str)
    signs = np.resize([-1, 1], 400) * (np.arange(400) < 40)
    curves = fit_curves(simulate_cell_counts(obs, np.outer((obs["condition"] == "B") * obs["time"] / 3.5, signs), 0.2))
    calls = call_differences(curves).to_numpy()
    assert calls[40:].sum() <= 4
    if names_samples:
        assert calls[:40].sum() >= 25 and np.sum(adjust_p_values(curves.test_trend([0])) <= 0.05) <= 2


def test_rounded_logs_of_cells_are_corrected_for_depth(fit_curves):
    obs = pd.DataFrame({"time": np.linspace(0, 1, 2000), "condition": ["A", "B"] * 1000, "source": 0})
    data = simulate_cell_counts(obs, depths=np.resize([[0.5], [0.8]], (2000, 1)))
    data.X = np.log1p(1e4 * data.X / data.X.sum(axis=1, keepdims=True)).round(2)
    assert call_differences(fit_curves(data, subject=False)).sum() <= 1


def test_many_genes_that_rise_do_not_make_the_others_fall(fit_curves):
    data, truth = simulate_bulk("plain", 11)
    rises = np.arange(1000) % 10 < 3
    data.X = data.X * np.where(np.outer(data.obs["condition"] == data.obs["condition"].iloc[-1], rises), 4, 1)
    true_count, false_count = count_calls(call_differences(fit_curves(data)), truth | rises)
    assert true_count >= 300 and false_count <= 0.08 * true_count


def test_a_library_is_merged_across_batches(fit_curves):
    data, truth = simulate_bulk("plain", 11)
    half, obs = np.random.default_rng(0).binomial(data.X.astype(int), 0.5), data.obs.assign(library=data.obs_names)
    lanes = pd.concat([obs.assign(batch="a"), obs.assign(batch="b")], ignore_index=True)
    true_count, false_count = count_calls(
        call_differences(fit_curves(build_anndata(np.vstack([half, data.X - half]), lanes))), truth
    )
    assert true_count >= 90 and false_count <= 10


def test_one_subject_in_each_condition_is_not_evidence_of_a_difference(fit_curves):
    data, _ = simulate_bulk("plain", 11)
    is_second = (data.obs["condition"] == data.obs["condition"].iloc[-1]).to_numpy()
    data.obs["subject"] = np.where(is_second, "s2", "s1")
    data.X = np.round(data.X * np.random.default_rng(0).lognormal(0, 0.5, 1000) ** is_second[:, None])
    assert call_differences(fit_curves(data)).sum() <= 10


def test_noise_that_genes_share_makes_no_trends(fit_curves):
    """With two shared factors, some replicates agree by chance in all genes. Weighting those up makes false trends."""
    samples, rejection_rates = pd.DataFrame({"time": np.repeat(range(8), 3)}), []
    for rng in map(np.random.default_rng, range(40)):
        values = rng.normal(size=(24, 2)) @ rng.normal(size=(2, 300)) + rng.normal(0, 0.3, (24, 300))
        rejection_rates.append(np.mean(fit_curves(build_anndata(values, samples)).test_trend([0]) < 0.05))
    standard_error = np.std(rejection_rates) / np.sqrt(len(rejection_rates))
    assert np.mean(rejection_rates) < 0.05 + 3 * standard_error
