"""Run inference on many problems side by side: a mean-field fit, and from it NUTS where that is asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from jaxbasis.dgplvm.cell_summary import unwrap_times
from jaxbasis.dgplvm.discretization import MAX_GRID_ERROR
from jaxbasis.dgplvm.inputs import ModelInputs
from jaxbasis.dgplvm.path_problem import MAX_TREE_CELLS, select_fitted_cells
from jaxbasis.dgplvm.prediction import predict_draws
from jaxbasis.dgplvm.problem import Problem
from jaxbasis.dgplvm.solvers import resample_times
from jaxbasis.inference.density import Density
from jaxbasis.inference.diagnostics import MAX_R_HAT, Diagnostics, compute_diagnostics, list_problems
from jaxbasis.inference.execution import Task, run_tasks
from jaxbasis.inference.mean_field import MeanField, Start, fit_mean_field
from jaxbasis.inference.nuts import Transition
from jaxbasis.inference.sampling import MAX_RUN_LENGTH, WARM_UP_COUNT, Sampler, draw_key, run_chains, warm_up

MEAN_FIELD_STEP_COUNT = 1500
MAX_GRADIENT_RMS = 0.25  # nats per posterior SD, at the end of a mean-field fit
MAX_REFINEMENTS = 4
PILOT_DRAW_COUNT = 5  # for each chain, by which the discretisation is checked
DRAW_COUNT = 500  # for each chain of NUTS before the first check, or in all for the approximate fit
MAX_DRAW_COUNT = 4000
MAX_KEPT_TIMES = 60_000_000  # by default, many cells get fewer draws, so that these fit in memory
MAX_TRAJECTORY_LENGTH = 2.4  # posterior SDs; the last doubling then ends near π, where a normal posterior turns it back
UNCHECKED = (
    "curves",
    "curve_times",
    "noise",
    "expressed_time",
    "log_likelihood",
    "grid_error",
    "branch",
    "branch_probabilities",
    "noise_scale",
    "shares",
    "timing",
)


@dataclass(eq=False)
class Fit:
    """A problem's inference so far."""

    problem: Problem
    random: np.random.Generator
    mean_field: MeanField = None  # type: ignore[assignment]
    draws: dict[str, Any] = field(default_factory=dict)  # (chain, draw, ...)
    statistics: dict[str, np.ndarray] = field(default_factory=dict)  # of NUTS
    diagnostics: dict[str, Diagnostics] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def draw_from_mean_field(self, count: int) -> np.ndarray:
        mean, sd, _ = self.mean_field
        return mean + sd * self.random.standard_normal((self.problem.options.chains, count, len(mean)))


def fit_problems(problems: Sequence[Problem]) -> list[Fit]:
    fits = [Fit(problem, np.random.default_rng(problem.options.seed)) for problem in problems]
    _fit_mean_fields(fits)
    _draw_approximately([fit for fit in fits if fit.problem.options.method == "approximate"])
    _sample_until_converged([fit for fit in fits if fit.problem.options.method == "nuts"])
    for fit in fits:
        if (error := np.mean(fit.draws.get("grid_error", 0))) > 2.5 * MAX_GRID_ERROR:
            fit.problems.append(f"the grid of times leaves an error of {error:.0%} in the likelihood")
    return fits


def _fit_mean_fields(fits: Sequence[Fit]) -> None:
    """Fit again wherever the draws call for a finer discretisation."""
    pending = fits
    for refinements_left in reversed(range(MAX_REFINEMENTS + 1)):
        tasks = []
        for fit in pending:
            problem, density = fit.problem, fit.problem.density
            values = {name: value for name, value in problem.start_values.items() if name in dict(density.shapes)}
            start = Start(values, density.fill_vector(problem.start_scales, 1.0))
            constants = _select_fitted_inputs(problem), start, draw_key(fit.random)
            tasks.append(Task(density, constants, segments=(MEAN_FIELD_STEP_COUNT,)))
        for fit, mean_field in zip(pending, run_tasks(_run_mean_field, tasks, len(fits)), strict=True):
            fit.mean_field = mean_field
        checked = [
            fit for fit in pending if fit.problem.discretization and fit.problem.inputs.settings.solver == "spectral"
        ]
        pilots = _predict(checked, [fit.draw_from_mean_field(PILOT_DRAW_COUNT) for fit in checked], len(fits))
        pending = []
        for fit, pilot in zip(checked, pilots, strict=True):
            if refinements_left and (finer := fit.problem.discretization.refine(pilot)):  # type: ignore[union-attr]
                fit.problem = fit.problem.discretize(finer)
                pending.append(fit)


def _run_mean_field(density: Density, constants: tuple[Any, ...], _: None, step_count: Any) -> MeanField:
    return fit_mean_field(density, *constants, step_count)  # type: ignore[call-arg]


def _select_fitted_inputs(problem: Problem) -> ModelInputs:
    """The approximate fit learns from a subset of many cells, unless the model has a site for each cell."""
    inputs, cell_count = problem.inputs, len(problem.inputs.time)
    has_local_sites = any(cell_count in shape for _, shape in problem.density.shapes)
    is_tree = bool(inputs.optional_path and inputs.path.tree.parents)
    rows = select_fitted_cells(inputs.is_timed, problem.options.seed, is_tree)
    if problem.options.method == "nuts" or has_local_sites or cell_count <= max(len(rows), MAX_TREE_CELLS):
        return inputs
    return jax.tree.map(lambda leaf: leaf[rows] if np.shape(leaf)[:1] == (cell_count,) else leaf, inputs)


def _draw_approximately(fits: Sequence[Fit]) -> None:
    positions = [fit.draw_from_mean_field(_get_run_length(fit.problem)) for fit in fits]
    for fit, draws in zip(fits, _predict(fits, positions, len(fits)), strict=True):
        rows = slice(_count_approximate_draws(fit.problem))
        pooled = jax.tree.map(lambda leaf, rows=rows: np.concatenate(leaf)[None, rows], draws)
        fit.draws = unwrap_times(pooled, fit.problem.options.period)
        if not fit.mean_field.gradient_rms < MAX_GRADIENT_RMS:
            fit.problems.append(f"the ELBO still rises by {fit.mean_field.gradient_rms:.2f} nats per posterior SD")


def _sample_until_converged(fits: Sequence[Fit]) -> None:
    if not fits:
        return
    samplers, shown = {fit: _build_sampler(fit) for fit in fits}, fits[0].problem.options.progress
    chain_count = sum(fit.problem.options.chains for fit in fits)
    counts = {fit: _count_next_draws(fit) for fit in fits}
    with tqdm(
        total=chain_count * WARM_UP_COUNT, desc="Sampling", disable=None if shown is None else not shown, leave=False
    ) as progress:
        warm_up(list(samplers.values()), progress)
        while counts:
            progress.total += sum(fit.problem.options.chains * count for fit, count in counts.items())
            run_chains([samplers[fit] for fit in counts], list(counts.values()), progress, chain_count)
            positions = [samplers[fit].collect("positions", 0, count) for fit, count in counts.items()]
            for (fit, count), draws in zip(counts.items(), _predict(list(counts), positions, len(fits)), strict=True):
                statistics = samplers[fit].collect("statistics", 0, count)._asdict()
                if fit.draws:
                    previous = fit.draws, fit.statistics
                    draws, statistics = jax.tree.map(
                        lambda *parts: np.concatenate(parts, 1), previous, (draws, statistics)
                    )
                fit.draws, fit.statistics = unwrap_times(draws, fit.problem.options.period), statistics
            last_counts, counts = counts, {fit: count for fit in counts if (count := _count_next_draws(fit))}
            for fit in counts:
                samplers[fit].retune(last_counts[fit])


def _build_sampler(fit: Fit) -> Sampler:
    """The dense solver's times take a Gibbs step, and with a rough kernel only that."""
    problem, inputs = fit.problem, fit.problem.inputs
    uses_gibbs = "_parameters" in problem.recorded_sites and "time" in dict(problem.density.shapes)
    is_free = problem.density.fill_vector({"time": not uses_gibbs or inputs.kernel.smooth}, 1.0)
    is_far_from_normal = inputs.settings.solver == "reference" or inputs.settings.is_rough
    transition = Transition(problem.density, resample_times if uses_gibbs else None)
    length = math.inf if is_far_from_normal else MAX_TRAJECTORY_LENGTH
    return Sampler(transition, inputs, fit.mean_field, is_free, length, problem.options.chains, fit.random)


def _count_next_draws(fit: Fit) -> int:
    """Diagnose the draws so far, and return how many more each chain takes."""
    options, done = fit.problem.options, len(fit.statistics["lp"][0]) if fit.draws else 0
    affordable = max(DRAW_COUNT, MAX_KEPT_TIMES // (options.chains * len(fit.problem.inputs.time)))
    limit = options.max_draws or max(min(MAX_DRAW_COUNT, affordable), options.draws or 0)
    if done < (first_check := min(options.draws or DRAW_COUNT, limit)):
        return min(first_check - done, MAX_RUN_LENGTH)
    sites = {name.removeprefix("checked_"): draws for name, draws in fit.draws.items() if name not in UNCHECKED}
    fit.diagnostics = {
        name: compute_diagnostics(draws.astype(np.result_type(draws, np.float32))) for name, draws in sites.items()
    }
    fit.problems = list_problems(fit.diagnostics, fit.statistics["diverging"].sum())
    r_hat = np.fmax.reduce(np.concatenate([site.r_hat for site in fit.diagnostics.values()]))
    # R-hat - 1 falls in proportion to the draws, if the chains mix at all.
    is_futile = not options.max_draws and (r_hat - 1) / (MAX_R_HAT - 1) * done > 2 * MAX_DRAW_COUNT
    if is_futile or not list_problems(fit.diagnostics, 0):
        return 0
    return min(MAX_RUN_LENGTH, math.ceil(done / 2), limit - done)


def _get_run_length(problem: Problem) -> int:
    options = problem.options
    return MAX_RUN_LENGTH if options.method == "nuts" else math.ceil(_count_approximate_draws(problem) / options.chains)


def _count_approximate_draws(problem: Problem) -> int:
    affordable = MAX_KEPT_TIMES // 3 // len(problem.inputs.time)
    return problem.options.draws or int(np.clip(affordable, DRAW_COUNT // 5, DRAW_COUNT))


def _predict(fits: Sequence[Fit], positions: Sequence[np.ndarray], fit_count: int) -> list[dict[str, Any]]:
    """Complete each fit's positions, shaped (chain, draw, parameter)."""
    tasks = []
    for fit, chains in zip(fits, positions, strict=True):
        density, inputs, shape = fit.problem.density, fit.problem.prediction_inputs, chains.shape[2:]
        padded = [np.resize(chain, (max(_get_run_length(fit.problem), len(chain)), *shape)) for chain in chains]
        tasks += [Task(density, (inputs, chain, draw_key(fit.random)), segments=(chains.shape[1],)) for chain in padded]
    results = iter(run_tasks(predict_draws, tasks, fit_count * len(tasks) // max(len(fits), 1)))
    return [
        jax.tree.map(
            lambda *rows, count=chains.shape[1]: np.stack([row[:count] for row in rows]), *islice(results, len(chains))
        )
        for chains in positions
    ]
