"""Without a clock: a rough time from each cell's distance to a root, which the user names or the velocity finds."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse, spatial
from scipy.sparse import csgraph

from jaxbasis.data.cells import Cells, Origin
from jaxbasis.dgplvm.options import Options
from jaxbasis.dgplvm.prepare import MAX_GENES, compute_principal_axes, prepare_outputs
from jaxbasis.errors import InputError

DERIVED_TIME_SD = 0.4  # of the largest distance. A tighter one passes the distances' noise on to the curves
MAX_GRAPH_CELLS = 4000  # the others get their times from their genes alone
MIN_CELLS = 10
COMPONENT_COUNT = 10
CANDIDATE_COUNT = 30  # of roots, spread over the graph
BOOTSTRAP_COUNT = 2000
NO_DIRECTION = (
    "Nothing says which way time runs. Give time, a rough time with at least two values; or root, a cell or a label "
    "where time starts; or velocity."
)


def derive_times(cells: Cells, options: Options) -> Cells:
    """Distances along a graph of similar cells, scaled to end at 1."""
    if options.period or options.bounds or not options.latent:
        raise InputError("period, bounds and latent=False need a rough time; give time, or leave them out.")
    if len(cells.cells) < MIN_CELLS:
        raise InputError(
            f"{len(cells.cells)} cells are too few to order without a rough time; give {MIN_CELLS} or more."
        )
    random = np.random.default_rng(options.seed)
    rows = random.permutation(len(cells.cells))
    if cells.is_root is not None:  # a single root must be among the rows
        rows = np.roll(rows, -np.argmax(cells.is_root[rows]))
    rows = np.sort(rows[:MAX_GRAPH_CELLS])
    values = prepare_outputs(_select_cells(cells, rows), options.transform, options.genes, MAX_GENES).values
    if cells.is_root is None and values.shape[1] == 1:
        raise InputError(NO_DIRECTION)

    centered = np.nan_to_num(values[:, 0] - np.nanmean(values[:, 0], axis=0))
    axes, neighbor_count = compute_principal_axes(centered, COMPONENT_COUNT), int(np.sqrt(len(rows)))
    scores = centered @ axes
    scores = scores[spatial.KDTree(scores).query(scores, neighbor_count)[1]].mean(1)  # or noise would add to each step
    graph, neighbors = _build_graph(scores, neighbor_count)
    if cells.is_root is None:
        root, probability = _find_root(graph, neighbors, scores, axes, np.nan_to_num(values[:, 1]), random)
    else:
        roots, probability = np.flatnonzero(cells.is_root[rows]), None
        root = roots[np.linalg.norm(scores[roots] - scores[roots].mean(0), axis=1).argmin()]
    distances, time = csgraph.dijkstra(graph, directed=False, indices=root), np.full(len(cells.cells), np.nan)
    time[rows] = distances / np.quantile(distances, 0.995)
    origin, time_sd = Origin(cells.cells[rows[root]], probability), np.full(len(time), DERIVED_TIME_SD)
    return replace(cells, time=time, time_sd=time_sd, time_label="distance from the root", origin=origin)


def _select_cells(cells: Cells, rows: np.ndarray) -> Cells:
    velocity = None if cells.velocity is None else cells.velocity[rows]
    return Cells(cells.values[rows], velocity, cells.time[rows], None, cells.cells[rows], cells.genes)


def _build_graph(scores: np.ndarray, neighbor_count: int) -> tuple[sparse.sparray, Int[np.ndarray, "cell neighbor"]]:
    """The nearest neighbours, and the shortest edges that join their components."""
    distances, neighbors = spatial.KDTree(scores).query(scores, neighbor_count)
    edges = np.repeat(np.arange(len(scores)), neighbor_count), neighbors.ravel()
    graph = sparse.csr_array((distances.ravel() + 1e-9, edges), shape=(len(scores),) * 2)
    while (components := csgraph.connected_components(graph, directed=False))[0] > 1:
        inside, outside = (np.flatnonzero((components[1] == 0) == side) for side in (True, False))
        gaps, nearest = spatial.KDTree(scores[inside]).query(scores[outside])
        edge = [outside[gaps.argmin()]], [inside[nearest[gaps.argmin()]]]
        graph += sparse.csr_array(([gaps.min() + 1e-9], edge), shape=graph.shape)
    return graph, neighbors


def _find_root(
    graph: sparse.sparray,
    neighbors: Int[np.ndarray, "cell neighbor"],
    scores: Float[np.ndarray, "cell component"],
    axes: Float[np.ndarray, "gene component"],
    velocity: Float[np.ndarray, "cell gene"],
    random: np.random.Generator,
) -> tuple[int, float]:
    """The cell from which the genes' slopes agree best with their velocity, and the probability of that direction.

    Velocity errs by whole genes, so the probability is from a Bayesian bootstrap over the genes.
    """
    roots, orders = [int(np.linalg.norm(scores, axis=1).argmax())], []
    for _ in range(CANDIDATE_COUNT):
        orders.append(csgraph.dijkstra(graph, directed=False, indices=roots[-1]))
        roots.append(int(np.min(orders, axis=0).argmax()))
    has_velocity, steps, cosines = velocity.any(0), scores[neighbors] - scores[:, None], []
    directions = velocity[:, has_velocity] / np.linalg.norm(velocity[:, has_velocity], axis=0)
    for order in orders:
        lags = order[neighbors] - order[:, None]
        slopes = np.einsum("cn,cnk->ck", lags / ((lags**2).sum(1, keepdims=True) + 1e-12), steps) @ axes[has_velocity].T
        cosines.append((slopes * directions).sum(0) / (np.linalg.norm(slopes, axis=0) + 1e-12))
    best = int(np.mean(cosines, axis=1).argmax())
    # The prior is one gene for and one against, so that a few genes that agree do not read as certain.
    extended = np.column_stack([cosines, np.outer(np.mean(cosines, axis=1), [1, -1])])
    winners = (extended @ random.exponential(size=(extended.shape[1], BOOTSTRAP_COUNT))).argmax(0)
    return roots[best], float(np.mean(np.corrcoef(orders)[best, winners] > 0))
