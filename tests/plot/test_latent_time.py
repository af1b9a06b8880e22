from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxbasis as jb


@pytest.fixture(scope="module")
def posterior():
    return jb.load(Path(__file__).parents[1] / "saved/latent_time_1.nc")


def test_prior_intervals_of_stages_are_beside_the_cells(posterior):
    stages = np.repeat([0.0, 3, 6, 9], 5)
    staged = replace(posterior, observed=posterior.observed.assign(rough_time=("cell", stages)))
    lines = {line.get_label(): line for line in jb.plot.time_shift(staged, Figure().add_subplot()).lines}
    prior_x, cell_x = lines["prior, 90%"].get_xdata()[::3], lines["posterior mean"].get_xdata()
    assert len(prior_x) == 4 and np.abs(prior_x[:, None] - cell_x).min() > 0.3
    assert len(set(cell_x)) == 20 and np.array_equal(np.round(cell_x / 3) * 3, stages)


def test_a_gene_curve_has_each_cell_and_the_posterior_mean(posterior):
    points, curve = jb.plot.gene_curve(posterior, "gene_2", "velocity", Figure().add_subplot()).lines
    np.testing.assert_array_equal(points.get_ydata(), posterior.observed["velocity"].sel(gene="gene_2"))
    np.testing.assert_allclose(curve.get_ydata(), posterior.curves()["velocity"].mean("draw")[:, 1], rtol=1e-5)


def test_the_report_explains_velocity_agreement_only_if_it_has_that_column(posterior, tmp_path):
    genes = posterior.genes.assign(velocity_agreement=np.nan)
    without_velocity = replace(posterior, observed=posterior.observed.drop_vars("velocity"), genes=genes)
    for result, expected_count in ((posterior, 2), (without_velocity, 0)):
        jb.write_report(result, tmp_path / "page.html")
        assert (tmp_path / "page.html").read_text(encoding="utf-8").count("velocity_agreement") == expected_count
