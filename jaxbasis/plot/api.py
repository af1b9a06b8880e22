"""The public plotting functions: each draws one chart with Matplotlib. Figure numbers are those of the paper."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes

from jaxbasis.analysis.enrichment import Enrichment
from jaxbasis.basis.result import Decomposition
from jaxbasis.dgplvm.result import LatentTimePosterior
from jaxbasis.io.gene_sets import GeneList
from jaxbasis.plot import comparison as comparison_charts
from jaxbasis.plot import decomposition, latent_time
from jaxbasis.plot import trends as trend_charts
from jaxbasis.plot.drawing import draw_chart


def bases(fit: Decomposition, names: Sequence[str] | None = None, ax: Axes | None = None) -> Axes:
    """The basis curves, or the named ones (Figure 3D)."""
    return draw_chart(decomposition.describe_bases(fit, names), ax)


def gene_fit(fit: Decomposition, gene: str, conditions: Sequence[str] | None = None, ax: Axes | None = None) -> Axes:
    """A gene's data, and its curve with a 90% band, in each condition (Figure 1).

    Each subject has a marker of its own. Cells show as pools in bins of time.
    """
    return draw_chart(trend_charts.describe_gene_fits(fit, [gene], conditions)[0], ax)


def trend_heatmap(
    fit: Decomposition, condition: object = None, trends: pd.DataFrame | None = None, ax: Axes | None = None
) -> Axes:
    """The genes that change in a condition, sorted by their peak. A column is a sampled time, or a step of a grid."""
    table = trend_charts.trend_heatmap_table(fit, condition, trends)
    return draw_chart(trend_charts.describe_trend_heatmap(fit, table), ax)


def samples(fit: Decomposition, ax: Axes | None = None) -> Axes:
    """The samples without the effects of time and condition. A batch shows as a cluster.

    Outliers are named, and so is the furthest sample along each component.
    """
    return draw_chart(trend_charts.describe_samples(fit), ax)


def module(fit: Decomposition, clusters: pd.Series, module: object, ax: Axes | None = None) -> Axes:
    """A module's mean curve in each condition, in a band that holds 80% of its genes."""
    return draw_chart(decomposition.describe_module(fit, clusters, module), ax)


def similarity(fit: Decomposition, clusters: pd.Series, ax: Axes | None = None) -> Axes:
    """The similarity of each pair of genes, with the modules marked (Figure 4)."""
    return draw_chart(decomposition.describe_similarity(fit, clusters), ax)


def prior_draws(n_draws: int = 5, seed: int = 0, ax: Axes | None = None) -> Axes:
    """Curves drawn from the networks' prior (Figure 6)."""
    return draw_chart(decomposition.describe_prior_draws(n_draws, seed), ax)


def held_out_error(fit: Decomposition, ax: Axes | None = None) -> Axes:
    """The error for each number of bases, with the chosen one marked. Its table is `fit.held_out_error`."""
    return draw_chart(decomposition.describe_held_out_error(fit), ax)


def disruption(comparison: pd.DataFrame, n_labels: int = 6, ax: Axes | None = None) -> Axes:
    """Each gene's change of shape against its change of level, with the most disrupted named."""
    return draw_chart(comparison_charts.describe_disruption(comparison, n_labels), ax)


def weight_shares(
    fit: Decomposition, between: tuple[str, str], condition: str, genes: GeneList | None = None, ax: Axes | None = None
) -> Axes:
    """Which bases each gene follows (Figure 3C)."""
    shares = comparison_charts.weight_shares_table(fit, between, condition, genes)
    return draw_chart(comparison_charts.describe_weight_shares(shares, condition), ax)


def distances(
    fit: Decomposition, between: tuple[str, str], condition: str, genes: GeneList | None = None, ax: Axes | None = None
) -> Axes:
    """The distance between each pair of genes in one condition (Figures 3A and 3B)."""
    shares = comparison_charts.weight_shares_table(fit, between, condition, genes)
    return draw_chart(comparison_charts.describe_distances(shares, condition), ax)


def network(pairs: pd.DataFrame, comparison: pd.DataFrame, n_edges: int = 40, ax: Axes | None = None) -> Axes:
    """Pairs that gain or lose co-regulation, with genes colored by disruption (Figure 5)."""
    return draw_chart(comparison_charts.describe_network(pairs, comparison, n_edges), ax)


def pathways(enrichment: Enrichment, ranking: str, n_sets: int = 6, ax: Axes | None = None) -> Axes:
    """Enrichment scores as bars, colored by false discovery rate (Figure 8)."""
    return draw_chart(comparison_charts.describe_pathways(enrichment, ranking, n_sets), ax)


def pathway_curve(fit: Decomposition, enrichment: Enrichment, gene_set: str, ax: Axes | None = None) -> Axes:
    """A gene set's mean curve in each condition, with its 90% band."""
    return draw_chart(trend_charts.describe_pathway_curve(fit, enrichment, gene_set), ax)


def time_shift(posterior: LatentTimePosterior, ax: Axes | None = None) -> Axes:
    """Each cell's posterior time against its rough time. Some cells show their 90% prior and posterior intervals."""
    return draw_chart(latent_time.describe_time_shift(posterior), ax)


def gene_curve(posterior: LatentTimePosterior, gene: str, channel: str = "expression", ax: Axes | None = None) -> Axes:
    """A gene's `expression` or `velocity` in each cell, with the fitted curve and its 90% band."""
    return draw_chart(latent_time.describe_gene_curves(posterior, [gene], channel)[0], ax)


def tree(posterior: LatentTimePosterior, ax: Axes | None = None) -> Axes:
    """The cells by branch, with the tree through them, on the file's embedding or else on two principal components."""
    return draw_chart(latent_time.describe_tree(posterior), ax)


def time_convergence(posterior: LatentTimePosterior, ax: Axes | None = None) -> Axes:
    """Each latent time's R-hat against its effective sample size. Good ones lie below and right of the lines."""
    return draw_chart(latent_time.describe_time_convergence(posterior), ax)
