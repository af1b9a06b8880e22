"""The report of a latent-time posterior."""

from functools import partial

import pandas as pd

from jaxbasis.dgplvm.result import LatentTimePosterior
from jaxbasis.plot.latent_time import (
    MAX_POINT_COUNT,
    describe_gene_curves,
    describe_time_convergence,
    describe_time_shift,
    describe_tree,
    tree_table,
)
from jaxbasis.report.figure import Figure, build_gallery
from jaxbasis.report.page import Block, Section, render_list, render_table, render_warning

MAX_GALLERY_GENE_COUNT = 12
MAX_GALLERY_POINT_COUNT = 1500  # in each panel
APPROXIMATE_NOTE = (
    "This quick fit leaves out the correlations between the curves' parameters, so their bands are too narrow."
)
EXPRESSED_TIME_NOTE = "Cells are placed at their expressed time: the time that their genes show, near their true time."
GENE_COLUMNS = ["gene", "explained", "velocity_agreement", "length_scale"]
COLUMN_NOTES = {
    "explained": "explained is the share of a gene's variance that its curve accounts for.",
    "velocity_agreement": "velocity_agreement is the correlation of its velocity with its expression's slope: near 0 "
    "the velocity is noise, and below 0 reversed.",
}


def build_sections(posterior: LatentTimePosterior) -> list[Section]:
    return [
        Section("Latent time", _present_summary(posterior)),
        Section("Branches", _present_branches(posterior)),
        Section("Prior and posterior times", _present_times(posterior)),
        Section("Genes", _present_genes(posterior)),
        Section("Convergence", _present_convergence(posterior)),
    ]


def _present_summary(posterior: LatentTimePosterior) -> list[Block]:
    settings = posterior.settings
    channels = "expression and velocity" if "velocity" in posterior.observed else "expression"
    blocks: list[Block] = [
        f"The times of {len(posterior.summary):,} cells were inferred from the {channels} of {len(posterior.genes):,} "
        f"genes, with the {settings['model']} model and the {settings['kernel']} kernel."
    ]
    if not posterior.converged:
        blocks.append(render_warning(f"The fit has not converged: {'; '.join(posterior.problems)}."))
    if posterior.notes:
        blocks.append(render_list(posterior.notes))
    if len(posterior.excluded):
        reasons = posterior.excluded["reason"].value_counts().rename("names").reset_index()
        blocks.append(render_table(reasons, "What was left out; excluded.csv has the names."))
    return blocks


def _present_branches(posterior: LatentTimePosterior) -> list[Block]:
    caption = "The cells by time and by their likeliest branch. The lines follow each branch's cells from the start."
    charts = [describe_tree(posterior, is_by_time=True), describe_tree(posterior)]
    caption += _describe_sampling(posterior, MAX_POINT_COUNT)
    figure = Figure("tree", caption, charts, lambda: tree_table(posterior).reset_index(), 2, row_height=4.2)
    if len(posterior.branches) == 1:
        return ["The cells were fitted as one path.", figure]
    caption = (
        "Each branch leaves its parent around split_time, and 90% of that happens between split_start and "
        "split_end. Earlier cells are shared by their fates."
    )
    return [figure, render_table(posterior.branches.reset_index(), caption)]


def _present_times(posterior: LatentTimePosterior) -> list[Block]:
    before, after = float(posterior.observed.time_sd.median()), posterior.summary["sd"].median()
    caption = "Each cell's time before and after the fit. Cells off the dashed line were moved by their genes."
    caption += _describe_sampling(posterior, MAX_POINT_COUNT)
    charts, change = (
        [describe_time_shift(posterior)],
        "is" if posterior.settings.get("root") else f"went from {before:.3g} to",
    )
    return [
        f"The typical uncertainty (SD) of a cell's time {change} {after:.3g}.",
        *[APPROXIMATE_NOTE] * (posterior.settings["method"] == "approximate"),
        Figure("time_shift", caption, charts, posterior.summary.reset_index, width=7, row_height=4.5),
    ]


def _present_genes(posterior: LatentTimePosterior) -> list[Block]:
    genes = posterior.genes.sort_values("explained", ascending=False)
    shown = genes.index[:MAX_GALLERY_GENE_COUNT]
    galleries = [
        build_gallery(
            f"time_{channel}",
            f"The {channel} of the {len(shown)} genes that time explains best: cells and fitted curve, with its "
            f"90% band.{_describe_sampling(posterior, MAX_GALLERY_POINT_COUNT)}",
            describe_gene_curves(posterior, shown, channel, MAX_GALLERY_POINT_COUNT),
            partial(_tabulate_curves, posterior, shown, channel),
        )
        for channel in ("expression", "velocity")
        if channel in posterior.observed and channel in posterior.curve_tables
    ]
    table = genes.reset_index().filter(GENE_COLUMNS).dropna(axis="columns", how="all")
    caption = " ".join(note for column, note in COLUMN_NOTES.items() if column in table)
    notes = [EXPRESSED_TIME_NOTE] if posterior.settings["has_expressed_times"] else []
    return [*notes, *galleries, render_table(table, caption, max_rows=30)]


def _tabulate_curves(posterior: LatentTimePosterior, genes: pd.Index, channel: str) -> pd.DataFrame:
    return posterior.curves(genes=genes)[channel].mean("draw").to_dataframe().reset_index()


def _describe_sampling(posterior: LatentTimePosterior, max_count: int) -> str:
    return f" A random {max_count:,} of the cells are drawn." * (len(posterior.summary) > max_count)


def _present_convergence(posterior: LatentTimePosterior) -> list[Block]:
    if posterior.summary["r_hat"].isna().all():
        return [posterior.verdict]
    caption = "One point for each cell's time. Good ones lie below and to the right of the dashed lines."
    caption += f" The worst {MAX_POINT_COUNT:,} are drawn." * (len(posterior.summary) > MAX_POINT_COUNT)
    charts = [describe_time_convergence(posterior)]
    return [
        posterior.verdict,
        Figure("time_convergence", caption, charts, posterior.summary.reset_index, width=6, row_height=3),
    ]
