"""Tables 1 and 2 of the basis-decomposition paper: how well each method finds simulated modules, and how quickly.

    python -m experiments.decomposition_tables

Table 1 is made twice: with 10, 25 and 100 even times, and with 10 and 25 uneven times and 30% of the values missing.
"""

from itertools import product

import pandas as pd
from matplotlib.figure import Figure

from experiments import harness, published
from experiments.trials.modules import find_modules

REGIMES, TIME_COUNTS, SEEDS = ("easy", "hard"), (10, 25, 100), range(20)
TITLES = {
    "protocol": "The paper's protocol",
    "default": "jaxbasis, default",
    "ten_bases": "jaxbasis, 10 bases",
    "kmeans": "k-means on the data",
    "mixture": "Gaussian mixture on the data",
    "dpgp": "DPGP (ours), genes standardised",
    "dpgp_unscaled": "DPGP (ours), unscaled",
    "oracle": "Oracle",
}
DPGP = ["dpgp", "dpgp_unscaled"]
JAXBASIS = ["default", "ten_bases"]  # in tables of their own, so that --only can refit them without the baselines
TABLES = {
    "table_1": ([method for method in TITLES if method not in DPGP + JAXBASIS], TIME_COUNTS, False, SEEDS),
    "table_1_jaxbasis": (JAXBASIS, TIME_COUNTS, False, SEEDS),
    "table_1_dpgp": (DPGP, TIME_COUNTS, False, SEEDS),
    "table_1_gaps": ([method for method in TITLES if method not in JAXBASIS], (25,), True, SEEDS),
    "table_1_gaps_jaxbasis": (JAXBASIS, (25,), True, SEEDS),
    "table_1_gaps_10": (list(TITLES), (10,), True, SEEDS[:10]),
}
PUBLISHED_TITLES = {"paper's model": "*Published: the paper's model*", "DPGP": "*Published: DPGP*"}


def list_cases(methods, sizes, gaps, seeds, is_quick):
    settings = product([10], methods, ["easy"], seeds[:2]) if is_quick else product(sizes, methods, REGIMES, seeds)
    return [
        {"method": method, "regime": regime, "n_times": time_count, "gaps": gaps, "seed": seed}
        for time_count, method, regime, seed in settings
    ]


def pivot_by_setting(table, column, format_values):
    """Return a row for each method that has `column`, and a column for each regime and number of times."""
    cells = table.dropna(subset=column).groupby(["method", "regime", "n_times"])[column].agg(format_values)
    wide = cells.unstack(["regime", "n_times"])
    wide.columns = [f"{regime}, T = {time_count}" for regime, time_count in wide.columns]
    return wide.loc[[method for method in TITLES if method in wide.index]].rename(TITLES)


def format_mean_and_sd(values):
    return f"{values.mean():.2f} ± {values.std():.2f}"


def format_median(values):
    return f"{values.median():.3g}" if values.median() < 1000 else f"{values.median():,.0f}"


def concat_summaries(*parts):
    return pd.concat(parts).fillna("").rename_axis("Method").reset_index()


def format_published_rows(published_values, format_spec):
    rows = {
        PUBLISHED_TITLES[method]: {
            f"easy, T = {time_count}": f"{value:{format_spec}}" for time_count, value in values.items()
        }
        for method, values in published_values.items()
    }
    return pd.DataFrame.from_dict(rows, "index")


def summarize_accuracy(table, *extra_rows):
    known_k_rows = pivot_by_setting(table, "ari_told_five", format_mean_and_sd).rename("{}, told k = 5".format)
    return concat_summaries(pivot_by_setting(table, "ari", format_mean_and_sd), known_k_rows, *extra_rows)


def summarize_speed(table):
    """Return medians over the seeds, which excludes the one fit that includes compilation."""
    easy = table[table["regime"] == "easy"].assign(rate=lambda fits: fits.steps / fits.fit_seconds)
    measures = {"fit_seconds": "seconds", "steps": "steps", "rate": "steps a second"}
    fixed_basis_fits = easy[easy["method"] != "default"]  # the default's time is mostly model selection
    our_rows = [
        pivot_by_setting(easy if column == "fit_seconds" else fixed_basis_fits, column, format_median).rename(
            f"{{}}: {unit}".format
        )
        for column, unit in measures.items()
    ]
    seconds = format_published_rows(published.SECONDS, ",").rename("{}: seconds".format)
    rate = format_published_rows({"paper's model": published.STEPS_PER_SECOND}, "d").rename("{}: steps a second".format)
    return concat_summaries(our_rows[0], seconds, our_rows[1], our_rows[2], rate)


def draw_ari_by_seed(table):
    """Draw a point for each data set."""
    groups = table.groupby(["regime", "n_times"])
    figure = Figure((3 + 1.7 * len(groups), 3.4), layout="constrained")
    axes = figure.subplots(1, len(groups), sharex=True, sharey=True, squeeze=False)[0]
    for ax, ((regime, time_count), fits) in zip(axes, groups, strict=True):
        y_position = fits["method"].map(list(TITLES).index)
        ax.plot(fits["ari"], y_position + 0.02 * (fits["seed"] - fits["seed"].mean()), ".", markersize=4, alpha=0.6)
        ax.plot(fits["ari"].groupby(y_position).mean(), sorted(y_position.unique()), "k|", markersize=14)
        ax.set(title=f"{regime}, T = {time_count}", xlabel="ARI")
    axes[0].set(yticks=range(len(TITLES)), yticklabels=TITLES.values(), ylim=(len(TITLES) - 0.5, -0.5))
    return figure


if __name__ == "__main__":
    with harness.Experiment("decomposition", harness.build_parser(__doc__).parse_args()) as experiment:
        table = pd.concat(
            [
                experiment.run_sweep(name, find_modules, list_cases(*design, experiment.is_quick))
                for name, design in TABLES.items()
            ],
            ignore_index=True,
        )
        even, uneven = table[~table["gaps"]], table[table["gaps"]]
        experiment.write_summary("table_1", summarize_accuracy(even, format_published_rows(published.ARI, ".2f")))
        experiment.write_summary(
            "table_1_modules", concat_summaries(pivot_by_setting(even, "n_modules", format_median))
        )
        experiment.write_summary("table_2", summarize_speed(even))
        experiment.write_figure("table_1", draw_ari_by_seed(even))
        experiment.write_summary("table_1_gaps", summarize_accuracy(uneven))
        experiment.write_figure("table_1_gaps", draw_ari_by_seed(uneven))
