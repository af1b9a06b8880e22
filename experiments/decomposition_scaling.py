"""Table 2 of the basis-decomposition paper, extended: run time and steps a second as genes, times and bases grow.

python -m experiments.decomposition_scaling
"""

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from experiments import harness
from experiments.trials.scaling import time_fits

BASE_SIZES = {"genes": 1050, "times": 100, "bases": 10}
SIZES = {"genes": (100, 1050, 10_000, 50_000), "times": (10, 25, 100, 1000), "bases": (3, 10, 20, 40)}
QUICK_SIZES = {"times": (10,)}
SEEDS = range(3)
LABELS = {"jaxbasis": "jaxbasis", "protocol": "the paper's protocol"}


def list_cases(sizes, seeds):
    shapes = dict.fromkeys(tuple((BASE_SIZES | {name: size}).items()) for name in sizes for size in sizes[name])
    return [dict(shape, seed=seed) for shape in shapes for seed in seeds]


def draw_scaling(table):
    """Each column varies one size, and holds the others at the paper's. Lines join the medians of the seeds."""
    table = table.assign(rate=table["steps"] / table["fit_seconds"])
    figure = Figure((10, 5.5), layout="constrained")
    axes = figure.subplots(
        2, len(BASE_SIZES), sharex="col", sharey="row", subplot_kw={"xscale": "log", "yscale": "log"}
    )
    for (time_ax, rate_ax), name in zip(axes.T, BASE_SIZES, strict=True):
        varied = table.query(" and ".join(f"{other} == {size}" for other, size in BASE_SIZES.items() if other != name))
        for index, (method, fits) in enumerate(varied.groupby("method")):
            panels = {"rate": rate_ax} | ({"fit_seconds": time_ax} if method == "jaxbasis" else {})
            for measure, ax in panels.items():
                ax.plot(fits[name], fits[measure], ".", color=f"C{index}")
                ax.plot(fits.groupby(name)[measure].median(), color=f"C{index}", label=LABELS[method])
        rate_ax.set(xlabel=name, xticks=SIZES[name], xticklabels=[f"{size:,}" for size in SIZES[name]])
        rate_ax.xaxis.set_minor_locator(NullLocator())
    axes[0, 0].set(ylabel="CPU-seconds to converge")
    axes[1, 0].set(ylabel="steps a CPU-second")
    figure.legend(*axes[1, 1].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
    return figure


if __name__ == "__main__":
    with harness.Experiment("decomposition", harness.build_parser(__doc__).parse_args()) as experiment:
        cases = list_cases(QUICK_SIZES, SEEDS[:1]) if experiment.is_quick else list_cases(SIZES, SEEDS)
        experiment.write_figure("scaling", draw_scaling(experiment.run_sweep("scaling", time_fits, cases)))
