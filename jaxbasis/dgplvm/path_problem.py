"""The inputs of a model that reads `inputs.path`, and a start from a regression on a pilot estimate of the times."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy import spatial, stats
from scipy.interpolate import make_interp_spline

from jaxbasis.data.cells import Cells
from jaxbasis.dgplvm.branching import find_branches
from jaxbasis.dgplvm.inputs import CHANNEL_PREFIXES, Path
from jaxbasis.dgplvm.observed_times import build_clock, convert_to_derived
from jaxbasis.dgplvm.options import Options
from jaxbasis.dgplvm.path import NOISE_FLOOR, POSITIONS, Clock
from jaxbasis.dgplvm.prepare import Prepared, build_trend_basis
from jaxbasis.dgplvm.priors import TYPICAL_LENGTH, build_default_priors, build_log_normal, compute_moments
from jaxbasis.dgplvm.problem import Problem, build_base_problem
from jaxbasis.dgplvm.tree import SHARE_SDS, WIDTH_LIMITS, Splits, Tree

# Basis functions and noise factors. A curve that turns faster than the times can be resolved winds through clusters of
# cells, in many separate modes; so imprecise times get coarse curves, and more factors to explain the clusters.
PRECISE_SIZES, IMPRECISE_SIZES, STAGE_SIZES = (12, 3), (8, 5), (8, 3)
PRECISE_SD = 0.085  # of the times' range
# Many outputs place each cell so exactly that a curve can visit a few cells in many orders, so it gets fewer functions.
MANY_OUTPUTS, CELLS_PER_FUNCTION = 20, 24
TYPICAL_PRECISION = 2.0  # of a standardised output's noise
PILOT_COMPONENT_COUNT = 3
MAX_FITTED_CELLS = 10_000  # that the approximate fit learns the curves from
MAX_TREE_CELLS = 4000  # likewise for a tree, whose cells each cost more; the pilot estimates use these too
GROUPS_NOTE = (
    "The cells fall into groups that differ from the start, as batches do, or in one gene alone. That was taken as "
    "noise; give a number of branches to fit the groups apart."
)


def build_path_problem(cells: Cells, prepared: Prepared, options: Options) -> Problem:
    time = cells.time % options.period if options.period else cells.time
    clock = build_clock(time, cells.time_sd, options.time_bounds, options.period)
    clock = convert_to_derived(clock, time) if cells.origin else clock
    center, unit = compute_moments(prepared.values)
    defaults = build_default_priors(center, unit, clock.unit, varying=True)
    defaults["length_scale"] = build_log_normal(np.array([TYPICAL_LENGTH * clock.unit]), 0.5)  # one for all genes
    problem, kernel, scales = build_base_problem(cells, prepared, options, defaults)

    rows = select_fitted_cells(~np.isnan(time), options.seed, is_tree=True)
    branch_count = 1 if options.period else None if options.branches == "auto" else int(options.branches)
    outputs = np.nan_to_num((prepared.values[rows] - center) / unit)
    branching = find_branches(outputs, clock.rough[rows], clock.error_sd, branch_count)
    splits, outputs = np.clip(branching.splits, 0.05, 0.85), outputs.reshape(len(rows), -1)
    positions, pilot_sd = _estimate_positions(outputs, clock, rows)
    sizes = PRECISE_SIZES if min(pilot_sd, clock.error_sd) < PRECISE_SD else IMPRECISE_SIZES
    basis_size, max_factor_count = STAGE_SIZES if clock.has_stages or clock.is_derived else sizes
    if outputs.shape[1] > MANY_OUTPUTS:
        basis_size = min(basis_size, max(4, len(rows) // CELLS_PER_FUNCTION))
    tree = Tree.build(basis_size, clock.is_periodic, branching.parents)
    signal_unit = unit * np.array([1, TYPICAL_LENGTH * clock.unit])[: len(unit), None]
    variances = [
        basis.power @ kernel.look_up_spectrum(basis.frequency[:, None], scales.length_scale[1] / clock.unit / length)
        for basis, length in [(tree.trunk, 1), *((tree.branch, 1 - split) for split in splits)]
    ]
    prior_sd = np.sqrt(np.concatenate(variances) + 1e-8)[:, None] * scales.signal_sd / signal_unit

    # From flat curves, inference explains the trend as shared noise and the positions collapse.
    by_branch = make_interp_spline(
        POSITIONS, tree.build_design(Splits(splits, np.full_like(splits, np.mean(WIDTH_LIMITS)))), k=1, axis=1
    )(positions)
    functions = by_branch[branching.branches, np.arange(len(rows))]
    fitted = select_fitted_cells(~np.isnan(time), options.seed, bool(tree.parents))
    information = (
        TYPICAL_PRECISION * (~np.isnan(prepared.values[fitted])).sum(0) * (functions**2).mean(0)[:, None, None]
    )
    design = np.column_stack([np.ones(len(rows)), functions])
    penalty = np.diag(np.append(1, prior_sd.mean((1, 2)) ** -2.0)) / TYPICAL_PRECISION
    coefficients, residuals = _regress_robustly(design, outputs, penalty)
    residual_sd = np.sqrt(residuals.var(0) + 0.01)
    residuals /= residual_sd
    _, variances, axes = np.linalg.svd(residuals.T @ residuals / len(residuals), hermitian=True)
    axes *= np.sign(axes.sum(1, keepdims=True) + 1e-12)
    factor_count = min(max_factor_count, unit.size // 2, len(rows) // 10) * options.correlated
    loadings = np.eye(unit.size, factor_count) * np.sqrt(variances[:factor_count])
    noise_sd = residual_sd.reshape(unit.shape) * unit

    weights = coefficients[1:].reshape(prior_sd.shape)
    start = {"_weights": weights * np.sqrt(prior_sd**-2.0 + information), "_loadings": loadings}
    for prefix, level, sd in zip(
        CHANNEL_PREFIXES, center + unit * coefficients[0].reshape(unit.shape), noise_sd, strict=False
    ):
        start |= {f"{prefix}intercept": level, f"{prefix}noise_sd": sd}
    sizes = np.bincount(branching.branches, minlength=len(splits) + 1) + 1
    start |= {"_freedom": np.array(7.0), "_splits": splits}
    start["_shares"] = np.outer(np.log(sizes[1:] / sizes[0]), np.eye(len(SHARE_SDS))[0])
    path = Path(tree, clock, center, unit, signal_unit, axes.T.reshape(*unit.shape, -1), np.tri(*loadings.shape))
    inputs = replace(problem.inputs, information=information, optional_path=path)
    start = {name: value for name, value in start.items() if name not in options.priors}
    return replace(
        problem,
        inputs=inputs,
        start_values={**problem.start_values, **start},
        notes=(GROUPS_NOTE,) * branching.has_groups,
    )


def select_fitted_cells(is_timed: np.ndarray, seed: int, is_tree: bool) -> np.ndarray:
    return np.random.default_rng(seed).permutation(np.flatnonzero(is_timed))[
        : MAX_TREE_CELLS if is_tree else MAX_FITTED_CELLS
    ]


def _regress_robustly(design: np.ndarray, outputs: np.ndarray, penalty: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Leave out the cells that lie far from the curves, or those and the factors would start bent towards them."""
    is_kept = np.ones(len(outputs), bool)
    for _ in range(4):
        coefficients = np.linalg.solve(
            design[is_kept].T @ design[is_kept] + penalty, design[is_kept].T @ outputs[is_kept]
        )
        residuals = outputs - design @ coefficients
        squared = (residuals**2 / (residuals[is_kept].var(0) + NOISE_FLOOR**2)).sum(1)
        is_kept = squared <= np.median(squared) * stats.f.isf(0.01, outputs.shape[1], 20) / stats.f.median(
            outputs.shape[1], 20
        )
    return coefficients, residuals[is_kept]


def _estimate_positions(
    outputs: Float[np.ndarray, "cell output"], clock: Clock, rows: np.ndarray
) -> tuple[np.ndarray, float]:
    """Shrink each rough time towards those of the cells that express most alike. Also return the latter's error."""
    rough = clock.rough[rows]
    trends = build_trend_basis(stats.rankdata(rough))[:, 1:].T @ outputs
    _, sizes, axes = np.linalg.svd(trends, full_matrices=False)
    scores = (outputs @ axes.T * sizes)[:, :PILOT_COMPONENT_COUNT]
    neighbors = rough[spatial.KDTree(scores).query(scores, 1 + int(np.sqrt(len(rows))))[1]]
    shift = neighbors.mean(1) - rough
    if clock.is_periodic:
        shift = np.angle(np.exp(2j * np.pi * (neighbors - rough[:, None])).mean(1)) / (2 * np.pi)
    shrinkage = min(clock.error_sd**2 / np.mean(shift**2), 0.9)
    pilot = rough + shrinkage * shift
    ranks = stats.rankdata(pilot % 1 if clock.is_periodic else pilot)
    return (ranks - 0.5) / len(rows), np.sqrt(max(np.mean(shift**2) - clock.error_sd**2, 0))
