"""DGP-LVM on real cells: the cell cycle as published (18 cells), on all its timed cells, and the erythroid lineage.

python -m experiments.latent_time_case_studies [STUDY...]
"""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments import harness
from experiments.simulation_figures import SYMBOLS
from experiments.trials.case_studies import CELL_CYCLE_TIME_SD, fit_cell_cycle, fit_erythroid

PAPER_FITS = [{"model": "paper", "kernel": kernel} for kernel in ("se", "matern52")]
ROBUST_FIT = {"model": "robust", "kernel": "se"}
STUDIES = {
    # These posteriors are multimodal, and longer chains do not mix between the modes.
    "published": [
        {"cells": "published", "draws": draws, "max_draws": draws} | fit
        for fit, draws in zip(PAPER_FITS, (1000, 150), strict=True)
    ],
    "all_cells": [{"cells": "all", "method": "approximate"} | fit for fit in PAPER_FITS]
    + [{"cells": "all"} | ROBUST_FIT],
    "erythroid": [ROBUST_FIT | {"every": 1}],
}
QUICK_STUDIES = {
    "published": [STUDIES["published"][0] | {"chains": 2, "draws": 50, "max_draws": 50}],
    "all_cells": [STUDIES["all_cells"][-1] | {"method": "approximate"}],
    "erythroid": [ROBUST_FIT | {"every": 20, "method": "approximate"}],
}
CELL_TYPES = [
    "Blood progenitors 1",
    "Blood progenitors 2",
    "Erythroid1",
    "Erythroid2",
    "Erythroid3",
]  # least mature first
NORMAL_95TH_PERCENTILE = 1.645


def split_by_fit(table):
    return {f"{model}, {kernel}": rows for (model, kernel), rows in table.groupby(["model", "kernel"], sort=False)}


def summarize_fits(table):
    for name, rows in split_by_fit(table).items():
        times, fit = rows[rows["quantity"] == "time"], rows.iloc[0]
        row = {
            "Model": name,
            "Cells": fit["n_cells"],
            "RMS shift from the rough time": f"{np.sqrt(np.mean((times['mean'] - times['rough']) ** 2)):.3f}",
            "Mean posterior SD": f"{times['sd'].mean():.3f}",
            "Converged": "yes" if fit["converged"] else "no",
            "CPU-seconds": f"{fit['cpu_seconds']:.0f}",
        }
        if pd.notna(fit["largest_r_hat"]):
            row["Largest R-hat, least ESS"] = f"{fit['largest_r_hat']:.3f}, {fit['least_ess']:.0f}"
            row["Widest gap between two chains' means"] = f"{times['range'].max():.3f}"
        if "cell_type" in times:
            maturity = times["cell_type"].map(CELL_TYPES.index)
            before, after = (times[column].corr(maturity, "spearman") for column in ("rough", "mean"))
            row["Rank correlation with cell type: stage, posterior"] = f"{before:.2f}, {after:.2f}"
        yield row


def draw_time_shifts(table):
    """Draw the published figure: each cell's latent time minus its measured time."""
    fits = split_by_fit(table[table["quantity"] == "time"])
    figure = Figure((1 + 3.6 * len(fits), 3.8), layout="constrained")
    axes = figure.subplots(1, len(fits), sharey=True, squeeze=False)[0]
    for ax, (name, cells) in zip(axes, fits.items(), strict=True):
        rough_time, prior_half_width, is_sparse = (
            cells["rough"],
            NORMAL_95TH_PERCENTILE * CELL_CYCLE_TIME_SD,
            len(cells) < 100,
        )
        ax.axhspan(-prior_half_width, prior_half_width, color="0.9", label="prior, 90%")
        ax.vlines(
            rough_time,
            cells["q05"] - rough_time,
            cells["q95"] - rough_time,
            lw=1.5 if is_sparse else 0.2,
            label="posterior, 90%",
        )
        ax.plot(
            rough_time,
            cells["mean"] - rough_time,
            "o",
            color="k",
            markersize=4 if is_sparse else 1,
            label="posterior mean",
        )
        ax.set(title=name, xlabel="measured time, in cycles")
    axes[0].set(ylabel="latent time less measured time")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def draw_hyperparameters(table):
    """Draw each gene's posterior mean and 90% interval."""
    figure = Figure((12, 3.8), layout="constrained")
    axes = figure.subplots(1, len(SYMBOLS), sharey=True)
    for ax, (quantity, symbol) in zip(axes, SYMBOLS.items(), strict=True):
        for index, (name, genes) in enumerate(split_by_fit(table[table["quantity"] == quantity]).items()):
            y_position = np.arange(len(genes)) + 0.25 * index
            ax.hlines(y_position, genes["q05"], genes["q95"], f"C{index}")
            ax.plot(genes["mean"], y_position, "o", markersize=3, label=name)
            ax.set(xlabel=symbol, yticks=range(len(genes)), yticklabels=genes["name"])
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False)
    return figure


def draw_stages(table):
    """Draw latent time against embryonic stage, coloured by the atlas's cell type."""
    figure = Figure((7.5, 4.2), layout="constrained")
    ax, rng = figure.subplots(), np.random.default_rng(0)
    for cell_type in CELL_TYPES:
        cells = table[table["cell_type"] == cell_type]
        ax.plot(cells["rough"] + rng.uniform(-0.05, 0.05, len(cells)), cells["mean"], ".", ms=3, label=cell_type)
    ax.axline((0, 0), slope=1, color="0.6", linewidth=0.8, linestyle="--")
    ax.set(xlabel="stage, jittered", ylabel="posterior mean of the latent time")
    ax.legend(frameon=False, markerscale=3)
    return figure


if __name__ == "__main__":
    parser = harness.build_parser(__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=f"any of {', '.join(STUDIES)}; all if none")
    options = parser.parse_args()
    if unknown := set(options.studies) - set(STUDIES):
        parser.error(f"there is no study {unknown.pop()}; choose from {', '.join(STUDIES)}")

    with harness.Experiment("latent_time", options) as experiment:
        for study in options.studies or STUDIES:
            name, cases = f"case_{study}", (QUICK_STUDIES if options.quick else STUDIES)[study]
            function, draw_figure = (
                (fit_erythroid, draw_stages) if study == "erythroid" else (fit_cell_cycle, draw_time_shifts)
            )
            table = experiment.run_sweep(name, function, [case | {"seed": 0} for case in cases])
            experiment.write_summary(name, pd.DataFrame(summarize_fits(table)).fillna(""))
            experiment.write_figure(name, draw_figure(table))
            if study == "published":
                experiment.write_figure(f"{name}_hyperparameters", draw_hyperparameters(table))
