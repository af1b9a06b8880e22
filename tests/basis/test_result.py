import numpy as np
import pytest
import xarray as xr
from scipy import stats

import jaxbasis as jb


def test_the_reconstruction_is_weights_times_bases_at_any_time(bumps_fit):
    times = [-3, 0, 0.123, 47, 48, 60]
    predicted = bumps_fit.reconstruct(times)
    assert predicted.dims == ("gene", "condition", "time")
    np.testing.assert_allclose(predicted, bumps_fit.weights.values @ bumps_fit.bases(times).values)
    np.testing.assert_allclose(predicted[..., [0, -1]], predicted[..., [1, -2]])
    with pytest.raises(jb.InputError, match="no gene 'Fos'"):
        bumps_fit.predict(genes="Fos")


def test_spread_matches_the_exact_posterior_given_the_bases(bumps, bumps_fit):
    """With an exponential prior, that posterior is a Gaussian cut off at 0, which rejection sampling draws from."""
    bases = bumps_fit.bases(bumps.times).values / bumps_fit.noise_sd
    covariance = np.linalg.inv(bases @ bases.T)
    drive = bumps.table.values[:100] / bumps_fit.noise_sd @ bases.T - 1 / bumps_fit.arrays["weight_unit"].values
    draws = drive @ covariance + stats.multivariate_normal(cov=covariance, seed=0).rvs((20_000, 1))[:, None]
    draws = np.where((draws > 0).all(axis=-1, keepdims=True), draws, np.nan)
    exact_mean, exact_sd = np.nanmean(draws, axis=0), np.nanstd(draws, axis=0)

    assert np.max(np.abs(bumps_fit.weights[:100, 0] - exact_mean) / exact_sd) < 0.3
    ratio = bumps_fit.weights_sd.values[:100, 0] / exact_sd
    assert np.median(ratio) == pytest.approx(1, abs=0.02)
    assert 0.9 < ratio.min() < ratio.max() < 1.5


def test_measurements_are_the_transformed_data_as_the_model_takes_it(bumps):
    fit = jb.decompose(bumps.table, 3, "scale")
    data = fit.measurements()
    restored = fit.arrays["baseline"].values[:, None] + fit.arrays["scale"].values[:, None] * data.values
    np.testing.assert_allclose(restored, bumps.table, atol=1e-5)
    np.testing.assert_allclose(data.time, np.linspace(-5, 5, 20), atol=1e-4)
    assert (data.condition.tolist(), data.size.tolist(), data.n_conditions) == ([0] * 20, [1] * 20, 1)


def test_projection_finds_new_genes_weights_at_other_times(bumps, bumps_fit):
    np.testing.assert_allclose(bumps_fit.project(bumps.table), bumps_fit.weights, atol=0.01)
    new = bumps.table.iloc[:2, 1::2].copy()
    new.iloc[0], new.iloc[1] = np.array([2, 0.5, 1]) @ bumps.bases(new.columns), np.nan
    weights = bumps_fit.project(new)
    np.testing.assert_allclose(weights[0, 0], [2, 0.5, 1], atol=0.1)
    assert weights[1].isnull().all()


def test_projection_refuses_times_beyond_the_bases(bumps, bumps_fit):
    with pytest.raises(jb.InputError, match="cover only times 0 to 48"):
        bumps_fit.project(bumps.table.set_axis(2 * bumps.times, axis=1))


def test_a_saved_fit_comes_back_whole(bumps, tmp_path):
    table = bumps.table.rename(index={"g0": "β/=1+1", "g1": "007"})
    table.loc["empty"] = np.nan
    fit = jb.decompose(table, 3, seed=np.int64(4))
    fit.save(tmp_path / "fit.nc")
    loaded = jb.load(tmp_path / "fit.nc")

    assert loaded.arrays.identical(fit.arrays)
    assert loaded.excluded.equals(fit.excluded)
    assert all(
        vars(loaded)[name] == value
        for name, value in vars(fit).items()
        if name not in ("arrays", "excluded", "gene_curves")
    )
    assert loaded.predict_interval().equals(fit.predict_interval())
    assert loaded.options.seed == 4
    assert "jax" in loaded.versions
    assert loaded.project(table).equals(fit.project(table))


def test_a_failed_save_leaves_the_earlier_file(bumps_fit, tmp_path, monkeypatch):
    path = tmp_path / "fit.nc"
    bumps_fit.save(path)

    def fail_midway(_, scratch, engine):
        scratch.write_bytes(b"half")
        raise OSError("disk full")

    monkeypatch.setattr(xr.DataTree, "to_netcdf", fail_midway)
    with pytest.raises(OSError, match="disk full"):
        bumps_fit.save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert jb.load(path).weights.equals(bumps_fit.weights)


def test_other_files_are_refused(bumps_fit, tmp_path, monkeypatch):
    (tmp_path / "text.nc").write_text("gene,1,2")
    xr.Dataset({"x": 1}).to_netcdf(tmp_path / "foreign.nc", engine="h5netcdf")
    with monkeypatch.context() as patch:
        patch.setattr("jaxbasis.storage.FORMAT_VERSION", 99)
        bumps_fit.save(tmp_path / "future.nc")
    for name, message in {
        "text": "damaged",
        "foreign": "not saved by",
        "future": "newer",
        "absent": "not a file",
    }.items():
        with pytest.raises(jb.InputError, match=message):
            jb.load(tmp_path / f"{name}.nc")
