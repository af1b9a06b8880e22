"""All that is settled before inference: a model's inputs, and where inference starts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float
from numpyro.distributions import Distribution

from jaxbasis.data.cells import Cells
from jaxbasis.dgplvm.discretization import Discretization, Scales
from jaxbasis.dgplvm.inputs import CHANNEL_PREFIXES, ModelInputs, Patterns, Settings
from jaxbasis.dgplvm.noise import Noise
from jaxbasis.dgplvm.observed_times import ObservedTimes
from jaxbasis.dgplvm.options import Options
from jaxbasis.dgplvm.path import POSITION_COUNT
from jaxbasis.dgplvm.prepare import Prepared
from jaxbasis.dgplvm.priors import SCALES, build_default_priors, compute_moments, merge_priors
from jaxbasis.dgplvm.tables import KernelTable, build_tables
from jaxbasis.dgplvm.times import REFINEMENT
from jaxbasis.errors import InputError, format_names
from jaxbasis.inference.density import Density, build_density

AUTO_DENSE_SIZE = (50, 500)  # cells and measurements up to which the exact solver beats a rough kernel's large basis
MAX_DENSE_VALUES = 30_000_000  # in the kernel's blocks, which each chain holds about ten times over: 2.4 GB
UNKNOWN_SD = 1e3  # of the rough times' range: the time_sd of a cell without one
LABELS = (
    "chain",
    "draw",
    "cell",
    "gene",
    "other_gene",
    "grid_error",
    "checked_curves",
    "expressed_time",
    "branch",
    "split",
    "branch_probabilities",
    "noise_scale",
    "shares",
    "timing",
)
RECORDED_SITES = ("curves", "curve_times", "log_likelihood", "location")


@dataclass(frozen=True, eq=False)
class Problem:
    cells: Cells
    prepared: Prepared
    options: Options  # with its method decided
    inputs: ModelInputs
    start_values: Mapping[str, np.ndarray]  # of the sites that the built-in models have
    start_scales: Mapping[str, np.ndarray]  # of the sites that are in the data's units
    discretization: Discretization | None = None  # None for a model that reads `inputs.path`
    notes: tuple[str, ...] = ()

    @property
    def density(self) -> Density:
        return self._trace[0]

    @property
    def recorded_sites(self) -> Mapping[str, Any]:
        return self._trace[1]

    @cached_property
    def _trace(self) -> tuple[Density, dict[str, Any]]:
        density, recorded = build_density(self.options.model_function, self.inputs)
        _validate_sites(dict(density.shapes), recorded, self)
        return density, recorded

    @property
    def prediction_inputs(self) -> ModelInputs:
        inputs = replace(self.inputs, settings=self.inputs.settings._replace(is_prediction=True))
        if self.cells.origin and self.discretization is None:  # derived times guide the curves, but are no evidence
            return replace(inputs, is_timed=np.zeros_like(inputs.is_timed))
        if self.discretization is None or "time" in dict(self.density.shapes):
            return inputs
        return replace(inputs, grid=self.discretization.build_grid(REFINEMENT))

    def estimate_cpu_seconds(self) -> float:
        """Roughly, on two cores, of the work over cells and points, which is what an accelerator shortens."""
        inputs = self.inputs
        point_count = (
            POSITION_COUNT * (len(inputs.path.tree.parents) + 1) if inputs.optional_path else len(inputs.grid.times)
        )
        gradient_count = 40_000 if self.options.method == "nuts" else 2000
        return gradient_count * len(inputs.time) * point_count * (6e-9 + 1e-10 * inputs.values[0].size)

    def discretize(self, discretization: Discretization) -> "Problem":
        settings = self.inputs.settings
        inputs = replace(
            self.inputs,
            settings=settings._replace(is_rough=settings.solver == "spectral" and discretization.is_rough),
            information=discretization.information,
            basis=discretization.basis,
            grid=discretization.build_grid(),
        )
        return replace(self, inputs=inputs, discretization=discretization)


def build_problem(cells: Cells, prepared: Prepared, options: Options) -> Problem:
    """For a model that takes the numbers as they are, on a Hilbert basis and a grid of times."""
    assert cells.time_sd is not None
    time = cells.time % options.period if options.period else cells.time
    span = options.period or np.ptp(np.clip(time[~np.isnan(time)], *options.time_bounds))
    defaults = build_default_priors(*compute_moments(prepared.values), span, options.varying)
    problem, kernel, scales = build_base_problem(cells, prepared, options, defaults)
    solver = _choose_solver(cells, prepared.values, options, kernel)
    times = ObservedTimes.from_times(time, cells.time_sd, options.time_bounds, options.period)
    discretization = Discretization(kernel, times, scales).fit_basis()
    inputs = replace(problem.inputs, settings=problem.inputs.settings._replace(solver=solver))
    discretization = discretization.fit_grid() if solver == "spectral" else discretization.widen_for_storage()
    return replace(problem, inputs=inputs).discretize(discretization)


def build_base_problem(
    cells: Cells, prepared: Prepared, options: Options, defaults: Mapping[str, Any]
) -> tuple[Problem, KernelTable, Scales]:
    """The inputs that all models share. Inference starts at the priors' medians and the columns' means."""
    values, is_timed = prepared.values, ~np.isnan(cells.time)
    priors: Mapping[str, Distribution] = merge_priors(options.priors, defaults, values.shape[2], options.varying)
    guesses = {name: np.exp(defaults[name].loc) for name in SCALES if name in defaults}
    kernel, quantiles = build_tables(options.kernel_object, priors, guesses)

    time = np.where(is_timed, cells.time, np.nanmean(cells.time))
    time = time % options.period if options.period else time
    time_sd = np.where(is_timed, np.ptp(time) if cells.time_sd is None else cells.time_sd, UNKNOWN_SD * np.ptp(time))
    inputs = ModelInputs(
        values=np.nan_to_num(values),
        patterns=Patterns.from_values(values),
        cell_index=np.arange(len(values)),
        time=time,
        time_sd=time_sd,
        is_timed=is_timed,
        priors=priors,
        kernel=options.kernel_object,
        information=None,
        settings=Settings("spectral", options.scaled, options.correlated, options.latent, bool(options.period)),
    )
    intercepts = [f"{prefix}intercept" for prefix in CHANNEL_PREFIXES]
    means, sds = (dict(zip(intercepts, moment, strict=False)) for moment in compute_moments(values))
    start_values = {name: points[1] for name, points in quantiles.items()} | means | {"time": time}
    problem = Problem(cells, prepared, options, inputs, start_values, sds | {"time": time_sd})

    by_gene = {name: np.broadcast_to(points, (3, values.shape[2])) for name, points in quantiles.items()}
    prefixes = [prefix if options.scaled else "" for prefix in CHANNEL_PREFIXES[: values.shape[1]]]
    medians = (np.array([by_gene[prefix + name][1] for prefix in prefixes]) for name in ("signal_sd", "noise_sd"))
    return problem, kernel, Scales(by_gene["length_scale"], *medians)


def _validate_sites(latent: Mapping[str, tuple[int, ...]], recorded: Mapping[str, Any], problem: Problem) -> None:
    if not {"time", "time_log_weights"} & {*latent, *recorded}:
        raise InputError("The model must sample a site 'time', or sum the times out and record 'time_log_weights'.")
    if "time" in latent and latent["time"] != problem.inputs.time.shape:
        raise InputError(f"The site 'time' has shape {latent['time']}; it needs one value for each cell.")
    if "time" in latent and problem.options.bounds:
        raise InputError("bounds apply to the grid, but this model samples 'time'; truncate its prior instead.")
    reserved = {*LABELS, *(name for name in RECORDED_SITES if name not in recorded)}
    reserved |= set() if isinstance(recorded.get("noise"), Noise) else {"noise"}
    if clashes := [name for name in (*latent, *recorded) if name in reserved or "/" in name]:
        raise InputError(
            f"Rename the sites {format_names(clashes)}: the result reserves these names, and has none with a slash."
        )


def _choose_solver(
    cells: Cells, values: Float[np.ndarray, "cell channel gene"], options: Options, kernel: KernelTable
) -> str:
    cell_count, channel_count, gene_count = values.shape
    is_untimed = np.isnan(cells.time)
    if is_untimed.any() and (not options.latent or options.solver in ("dense", "reference")):
        remedy = "leave solver out" if options.latent else "use latent=True"
        raise InputError(f"{format_names(cells.cells[is_untimed])} have no time; {remedy}, or drop those cells.")
    row_count = cell_count * channel_count * (gene_count if options.correlated and options.solver != "reference" else 1)
    if options.solver == "auto":
        needs_grid = options.bounds or options.period or options.method == "approximate" or is_untimed.any()
        is_large = cell_count > AUTO_DENSE_SIZE[0] or row_count > AUTO_DENSE_SIZE[1]
        return "spectral" if needs_grid or is_large or (options.latent and not kernel.has_heavy_tail) else "dense"
    size = max(row_count**2, (cell_count * channel_count) ** 2 * gene_count)
    if options.solver != "spectral" and size > MAX_DENSE_VALUES:
        raise InputError(
            f"solver={options.solver!r} would need about {size * 80 / 1e9:,.0f} GB a chain for {cell_count:,} "
            f"cells and {gene_count:,} genes; leave solver out to use the spectral one, whose cost is linear in cells."
        )
    return options.solver
