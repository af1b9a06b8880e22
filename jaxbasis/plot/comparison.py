"""Charts of a comparison between two conditions, and the tables that they draw."""

from collections import Counter

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.spatial.distance import cdist

from jaxbasis.analysis.enrichment import Enrichment
from jaxbasis.analysis.network import get_weight_shares
from jaxbasis.basis.result import Decomposition
from jaxbasis.errors import InputError, format_names
from jaxbasis.io.gene_sets import GeneList
from jaxbasis.plot import chart
from jaxbasis.plot.chart import Axis, Bars, Chart, ColorScale, Labels, Layer, Line, Points, truncate_name

MAX_HEATMAP_GENE_COUNT = 200
MAX_DEGREE = 8
CHANGE_COLORS = {"no clear change": chart.LIGHT_GRAY, "changed": "#cc3311"}
EDGE_COLORS = {"gained": "#228833", "lost": "#aa3377"}
FDR_SCALE = ColorScale("FDR", chart.REDS[::-1], -3, 0, [(-3, "0.001"), (-2, "0.01"), (-1, "0.1"), (0, "1")])


def describe_disruption(comparison: pd.DataFrame, label_count: int = 6) -> Chart:
    """The labels form a column to the right of the points, in the order of their y values, so that none overlap."""
    genes = comparison.assign(kind=np.where(comparison["changed"], "changed", "no clear change"))
    points = chart.build_grouped_points(genes, "scale", "shape", "kind", CHANGE_COLORS, size=3.5, opacity=0.6)
    named = comparison[comparison["changed"]].head(label_count).sort_values("shape")
    (left, bottom), (right, top) = comparison[["scale", "shape"]].agg(["min", "max"]).to_numpy()
    x = np.full(len(named), right + 0.06 * (right - left))
    y = bottom + (top - bottom) * (np.arange(len(named)) + 0.5) / len(named)
    leaders = chart.build_segments((named["scale"], named["shape"]), (x, y), width=0.5)
    labels = Labels(x, y, list(map(truncate_name, named.index)), np.zeros(len(named)))
    return Chart([leaders, *points, labels], Axis("change of level (scale)"), Axis("change of shape"), legend="top")


def weight_shares_table(
    fit: Decomposition, between: tuple[str, str], condition: str, genes: GeneList | None = None
) -> pd.DataFrame:
    """Genes x bases: the normalized weights in one of two conditions, of up to 200 genes that are flat in neither.

    The genes' order is the same for both conditions, and is found from both, so that it favors neither.
    """
    if condition not in between:
        raise InputError(f"The condition must be one of {format_names(between)}, not {condition!r}.")
    return order_genes(get_weight_shares(fit, *between, genes)).sel(condition=condition).to_pandas()


def order_genes(shares: xr.DataArray) -> xr.DataArray:
    """Return up to MAX_HEATMAP_GENE_COUNT rows of `shares`, in the order of a hierarchical clustering."""
    if shares.sizes["gene"] < 2:
        raise InputError("Fewer than two of the genes change over time in both conditions, so there is no pair.")
    subset = shares[:: -(-shares.sizes["gene"] // MAX_HEATMAP_GENE_COUNT)]
    return subset[leaves_list(linkage(subset.to_numpy().reshape(len(subset), -1), "average", optimal_ordering=True))]


def describe_weight_shares(shares: pd.DataFrame, condition: str) -> Chart:
    scale = ColorScale("share of weight", chart.PURPLES, high=shares.max(axis=None))
    return chart.describe_heatmap(shares, scale, f"weights in '{condition}'")


def distances_table(
    fit: Decomposition, between: tuple[str, str], condition: str, genes: GeneList | None = None
) -> pd.DataFrame:
    """Genes x genes: the distances between the rows of `weight_shares_table`."""
    return compute_distances(weight_shares_table(fit, between, condition, genes))


def compute_distances(shares: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(cdist(shares, shares), shares.index, shares.index)


def describe_distances(shares: pd.DataFrame, condition: str) -> Chart:
    scale = ColorScale("distance", chart.BLUES[::-1])
    return chart.describe_heatmap(compute_distances(shares), scale, f"distances in '{condition}'")


def network_table(pairs: pd.DataFrame, n_edges: int = 40) -> pd.DataFrame:
    """The rows of `jb.changed_pairs` that are drawn: half gained and half lost, with no gene in more than 8."""
    degrees, kinds, drawn = Counter[str](), Counter[str](), []
    for pair in pairs.itertuples():
        if kinds[pair.coregulation] < n_edges / 2 and max(degrees[pair.gene_a], degrees[pair.gene_b]) < MAX_DEGREE:
            degrees.update([pair.gene_a, pair.gene_b])
            kinds[pair.coregulation] += 1
            drawn.append(pair.Index)
    return pairs.loc[drawn]


def describe_network(pairs: pd.DataFrame, comparison: pd.DataFrame, edge_count: int = 40) -> Chart:
    edges = network_table(pairs, edge_count)
    if edges.empty:
        raise InputError("There are no pairs to draw.")
    ends, genes = pd.factorize(edges[["gene_a", "gene_b"]].to_numpy().ravel())
    # A circular layout keeps every name legible; this order puts linked genes near each other.
    links = sparse.csr_array((np.ones(len(edges)), (ends[::2], ends[1::2])), (len(genes), len(genes)))
    angles = np.argsort(reverse_cuthill_mckee(links + links.T)) * 2 * np.pi / len(genes)
    x, y = np.cos(angles), np.sin(angles)

    # Quadratic Bézier curves with the center as control point, so that edges between neighbors are visible too.
    steps = np.append(np.linspace(0, 1, 20), np.nan)
    weights, layers = np.array([(1 - steps) ** 2, steps**2]), list[Layer]()
    for kind, color in EDGE_COLORS.items():
        if len(nodes := ends.reshape(-1, 2)[edges["coregulation"] == kind]):
            arc_x, arc_y, label = (x[nodes] @ weights).ravel(), (y[nodes] @ weights).ravel(), f"co-regulation {kind}"
            layers.append(Line(arc_x, arc_y, color, label, width=1, opacity=0.7, is_dashed=kind == "lost"))
    scores = comparison["disruption"][genes].to_numpy()
    layers.append(Points(x, y, names=list(genes), values=scores, size=np.sqrt(10 + 8 * np.bincount(ends))))
    layers.append(Labels(x, y, list(map(truncate_name, genes)), angles, size=6.5))
    return Chart(layers, legend="top", scale=ColorScale("disruption", chart.REDS, high=scores.max()), is_diagram=True)


def pathways_table(enrichment: Enrichment, ranking: str, n_sets: int = 6) -> pd.DataFrame:
    """The most enriched gene sets of one ranking, such as `basis_2` or `disruption`."""
    table = enrichment.table
    if ranking not in set(table["ranking"]):
        raise InputError(f"There is no ranking {ranking!r}; there are {format_names(table['ranking'].unique(), 20)}.")
    return table[table["ranking"] == ranking].head(n_sets)


def describe_pathways(enrichment: Enrichment, ranking: str, set_count: int = 6) -> Chart:
    table = pathways_table(enrichment, ranking, set_count)[::-1]
    labels = list(map(chart.format_gene_set, table["gene_set"]))
    if table["condition"].all() and enrichment.table["condition"].replace("", None).nunique() > 1:
        labels = [f"{label} (in {truncate_name(name)})" for label, name in zip(labels, table["condition"], strict=True)]
    names = [f"{name}, FDR {fdr:.2g}" for name, fdr in zip(table["gene_set"], table["fdr"], strict=True)]
    bars = Bars(table["nes"].to_numpy(), np.log10(table["fdr"].clip(1e-3).to_numpy()), names)
    return Chart([bars], Axis("enrichment score"), Axis(ticks=list(enumerate(labels))), ranking, scale=FDR_SCALE)
