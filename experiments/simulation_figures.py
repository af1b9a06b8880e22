"""Figures of one scenario of DGP-LVM's simulation study: a line for each variant, and a colour for each size."""

import numpy as np
from matplotlib.figure import Figure

SWITCHES = ["derivative", "scaled", "varying", "correlated"]
SYMBOLS = {
    "length_scale": "ρ",
    "signal_sd": "α",
    "noise_sd": "σ",
    "derivative_signal_sd": "α′",
    "derivative_noise_sd": "σ′",
}
MEASURES = {"rmse": "RMSE over draws", "rmse_of_mean": "RMSE of the mean"}


def get_pooling_function(measure):
    """An RMSE of means is pooled as a root mean square, since its arithmetic mean would be biased low."""
    return (lambda values: np.sqrt(np.mean(values**2))) if measure.endswith("of_mean") else "mean"


def draw_time_recovery(fits, published=None):
    figure, (axes,) = _create_axes_grid(fits, 1, 3)
    for ax, (measure, label) in zip(axes, MEASURES.items(), strict=False):
        _draw_means(ax, fits, measure, f"{label} of the times")
    _draw_means(axes[2], fits, "coverage", "90% intervals that hold the truth")
    axes[2].axvline(0.9, color="0.4", linewidth=1)
    if published is not None:
        published_rows = published.merge(fits[["genes", "variant"]].drop_duplicates())
        axes[0].plot(
            published_rows["rmse"],
            _compute_y_positions(fits, published_rows),
            "x",
            color="k",
            markersize=4,
            label="published",
        )
    return _add_legend(figure)


def draw_hyperparameter_recovery(fits):
    figure, axes = _create_axes_grid(fits, 2, len(SYMBOLS))
    for row, (measure, label) in zip(axes, MEASURES.items(), strict=True):
        for ax, (name, symbol) in zip(row, SYMBOLS.items(), strict=True):
            _draw_means(ax, fits, f"{name}_{measure}", f"{symbol}: {label}")
    return _add_legend(figure)


def draw_diagnostics(fits):
    """Draw a point for each fit."""
    labels = {
        "mean_r_hat": "mean R-hat",
        "largest_r_hat": "largest R-hat",
        "mean_ess": "mean ESS",
        "least_ess": "least ESS",
        "cpu_seconds": "CPU-seconds, with compiling",
    }
    figure, (axes,) = _create_axes_grid(fits, 1, len(labels))
    for ax, (column, label) in zip(axes, labels.items(), strict=True):
        for genes, size_fits in fits.groupby("genes"):
            ax.plot(
                size_fits[column],
                _compute_y_positions(fits, size_fits),
                ".",
                markersize=3,
                alpha=0.5,
                label=f"D = {genes}",
            )
        ax.set(xlabel=label)
    axes[-1].set(xscale="log")
    return _add_legend(figure)


def _create_axes_grid(fits, row_count, column_count):
    variants = fits["variant"].unique()
    figure = Figure((3 + 2.5 * column_count, row_count * (1.3 + 0.33 * len(variants))), layout="constrained")
    axes = figure.subplots(row_count, column_count, sharey=True, squeeze=False)
    axes[0, 0].set_yticks(range(len(variants)), variants)
    axes[0, 0].set_ylim(len(variants) - 0.5, -0.5)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.hlines(np.arange(1, len(variants)) - 0.5, 0, 1, "0.92", transform=ax.get_yaxis_transform())
    return figure, axes


def _compute_y_positions(fits, rows):
    variants, sizes = list(fits["variant"].unique()), list(fits["genes"].unique())
    return rows["variant"].map(variants.index) + 0.25 * (rows["genes"].map(sizes.index) - (len(sizes) - 1) / 2)


def _draw_means(ax, fits, measure, label):
    """Draw means over the trials ± 2 standard errors, and the prior's value if `fits` has one."""
    for genes, size_fits in fits.groupby("genes"):
        points = (
            size_fits.groupby(["variant", "genes"])[measure]
            .agg(mean=get_pooling_function(measure), sem="sem")
            .reset_index()
        )
        style = {"fmt": "o", "markersize": 3, "linewidth": 1, "label": f"D = {genes}"}
        ax.errorbar(points["mean"], _compute_y_positions(fits, points), xerr=2 * points["sem"], **style)
    if (prior := f"prior_{measure}") in fits:
        prior_value = fits.groupby("scenario")[prior].agg(get_pooling_function(measure)).item()
        ax.axvline(prior_value, color="0.4", linewidth=1, linestyle="--", label="the prior")
    ax.set(xlabel=label)


def _add_legend(figure):
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=5, frameon=False)
    return figure
