"""The reports in headless Chromium."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import jaxbasis as jb
from jaxbasis.curves.posterior import GeneCurves
from jaxbasis.report import comparison as comparison_report
from jaxbasis.report import decomposition, latent_time
from jaxbasis.report.page import Section, write_page
from jaxbasis.report.search import TITLE

SAVED = Path(__file__).parents[1] / "saved"
MARKUP = '</script><img src=x onerror="window.injected=1">'
TAGS = "<b>&amp;%{x}$a$"  # Plotly's own markup, short enough for a tick label
CONDITIONS = [f"{MARKUP}a", TAGS]
# The page coordinates of a point of the first trace that has markers.
LOCATE_POINT = """(plot, index) => {
    const box = plot.querySelectorAll(".scatterlayer .point")[index].getBoundingClientRect();
    return [box.x + box.width / 2, box.y + box.height / 2];
}"""


@pytest.fixture(scope="module")
def fit():
    saved = jb.load(SAVED / "decomposition_1.nc")
    genes = [TAGS, MARKUP, *saved.arrays.indexes["gene"][2:]]
    arrays = saved.arrays.assign_coords(gene=genes, condition=CONDITIONS)
    curves = GeneCurves(arrays, saved.time_axis)
    return replace(saved, arrays=arrays, gene_curves=curves, time_label=MARKUP, predicts_reconstruction=False)


@pytest.fixture(scope="module")
def comparison(fit):
    return jb.compare(fit, *CONDITIONS)


@pytest.fixture(scope="module")
def sections(fit, comparison):
    """Those of all three reports, with one search box."""
    gene_sets = {TAGS: comparison.index[:7], MARKUP: comparison.index[7:]}
    pairs, enrichment = jb.changed_pairs(fit, comparison), jb.enrich(fit, gene_sets, comparison)
    tables = decomposition.compute_gene_tables(fit, jb.cluster(fit))
    return [
        *comparison_report.build_sections(fit, comparison, pairs, enrichment=enrichment),
        *(section for section in decomposition.build_sections(fit, tables) if section.title != TITLE),
        *latent_time.build_sections(jb.load(SAVED / "latent_time_1.nc")),
    ]


@pytest.fixture(scope="module")
def events():
    return {"request": [], "pageerror": [], "console": []}


@pytest.fixture(scope="module")
def page(sections, events, tmp_path_factory):
    """Galleries are cut to two panels, which halves the time of drawing."""
    path = tmp_path_factory.mktemp("report") / "report.html"
    shortened = [Section(title, [truncate_gallery(block) for block in blocks]) for title, blocks in sections]
    write_page(path, MARKUP, shortened)
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        page = browser.new_page(offline=True)
        for name, received in events.items():
            page.on(name, lambda event, received=received: received.append(event))
        page.goto(path.as_uri(), timeout=120_000)
        page.wait_for_selector("body:not([aria-busy])", timeout=120_000)
        yield page
        browser.close()


def truncate_gallery(block):
    return block._replace(charts=block.charts[:2]) if getattr(block, "is_gallery", False) else block


def hover_point(page, selector, index):
    plot = page.locator(f"{selector} .plot").first
    plot.scroll_into_view_if_needed()
    page.mouse.move(*plot.evaluate(LOCATE_POINT, index))
    return page.get_by_role("tooltip")


def test_every_panel_is_drawn_without_a_request_or_an_error(page, events):
    assert page.locator("figure[id]").count() == 6 + 9 + 5
    assert page.locator(".plot").evaluate_all("plots => plots.every(plot => plot.querySelector('.trace, .hm image'))")
    assert [request.url for request in events["request"] if not request.url.startswith("data:")] == [page.url]
    assert not events["pageerror"] and not [message.text for message in events["console"] if message.type == "error"]


def test_names_stay_text(page):
    assert page.title() == MARKUP
    assert page.evaluate("window.injected") is None and page.locator("img, b, svg a").count() == 0
    assert page.locator("#comparison_genes .legend span").all_text_contents() == CONDITIONS
    assert page.locator("#bases .xtitle").text_content() == MARKUP
    assert TAGS in page.locator("#comparison_disruption .annotation-text").all_text_contents()
    assert TAGS in page.locator("#trend_heatmap .ytick").all_text_contents()
    assert MARKUP in page.locator("td").all_text_contents()


def test_a_tooltip_has_the_name_and_values_of_its_point(page, comparison):
    index = (~comparison["changed"]).sum() + comparison[comparison["changed"]].index.get_loc(MARKUP)
    scale, shape = comparison.loc[MARKUP, ["scale", "shape"]]
    expected = f"{MARKUP} changed change of level (scale): {scale:.4g} change of shape: {shape:.4g}"
    expect(hover_point(page, "#comparison_disruption", int(index))).to_have_text(expected)
    page.mouse.move(0, 0)
    expect(page.get_by_role("tooltip")).to_be_hidden()


@pytest.mark.parametrize(("name", "expected"), [("similarity", "similarity: "), ("comparison_pathways", TAGS)])
def test_heatmaps_and_bars_have_tooltips(page, name, expected):
    page.locator(f"#{name} :is(.hm image, .bars .point)").last.hover(force=True)
    expect(page.get_by_role("tooltip")).to_contain_text(expected)


def test_the_search_box_draws_any_gene_as_the_plot_function_does(page, fit):
    for query, gene in (("NOISY_24", "noisy_24"), (MARKUP, MARKUP)):
        page.get_by_label("Gene").fill(query)
        expect(page.locator(".search .panel-title")).to_have_text(gene)
        traces = page.locator(".search .plot").evaluate("plot => plot.data.map(({x, y}) => [[...x], [...y]])")
        points = jb.plot.gene_fit_table(fit, gene).query("kind == 'observed'")
        tolerance = np.ptp(points["expression"]) / 100
        drawn = pd.DataFrame(np.hstack(traces[:-2]).T, columns=["time", "expression"])
        np.testing.assert_allclose(drawn, points[["time", "expression"]], atol=tolerance)
        for (times, values), condition in zip(traces[-2:], CONDITIONS, strict=True):
            np.testing.assert_allclose(values, fit.predict(times).loc[gene, condition], atol=tolerance)
    expect(page.get_by_role("status")).to_contain_text("Higher in")
    expect(hover_point(page, ".search", 0)).to_contain_text(f"{MARKUP}: ")


@pytest.mark.parametrize(("query", "expected"), [("Silent", "Left out ("), ("absent", "No gene has this name.")])
def test_the_search_box_explains_an_absent_gene(page, query, expected):
    page.get_by_label("Gene").fill(query)
    expect(page.get_by_role("status")).to_contain_text(expected)
    expect(page.locator(".search .plot")).to_have_count(0)
