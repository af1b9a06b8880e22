"""Choose the Hilbert basis and the grid, and check that they are fine enough for the posterior at hand."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxbasis.dgplvm.hilbert import HilbertBasis
from jaxbasis.dgplvm.inputs import CHANNEL_PREFIXES, Grid, WeightInformation
from jaxbasis.dgplvm.observed_times import ObservedTimes
from jaxbasis.dgplvm.tables import KernelTable

SIZES = (24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024)  # few, so that similar data share a program
MAX_BASIS_SIZE = 256
MAX_MIRROR_CORRELATION = 0.01  # between the data and their mirror image in the boundary
MAX_OMITTED_SIGNAL_TO_NOISE = 0.1  # of the first weight that is left out
MAX_GRID_ERROR = 0.02  # the mean relative error of a cell's likelihood
MAX_NOISE_RATIO = 3.0  # between a drawn noise_sd and the one behind `information`, which is then rebuilt
SLACK = 1.2  # by how much a need must exceed what is in use before the discretisation changes


class Scales(NamedTuple):
    """What is known of the hyperparameters: from the prior at first, then from draws."""

    length_scale: Float[np.ndarray, "3 gene"]  # low, middle and high
    signal_sd: Float[np.ndarray, "channel gene"]
    noise_sd: Float[np.ndarray, "channel gene"]

    def update(self, draws: Mapping[str, Float[np.ndarray, "chain draw #gene"]]) -> "Scales":
        """A forked model may lack some of the sites, which then keep their values."""
        scales = Scales(*map(np.array, self))
        if "length_scale" in draws:
            scales.length_scale[:] = np.quantile(draws["length_scale"], [0.1, 0.5, 0.9], axis=(0, 1)).reshape(3, -1)
        for name in ("signal_sd", "noise_sd"):
            for prefix, row in zip(CHANNEL_PREFIXES, getattr(scales, name), strict=False):
                row[:] = np.median(draws[prefix + name], (0, 1)) if prefix + name in draws else row
        return scales

    def compute_gain(self, frequency: np.ndarray) -> np.ndarray:
        """The signal-to-noise ratio, over both channels, of a sinusoid with unit weight in one cell."""
        ratios = (self.signal_sd / self.noise_sd) ** 2
        return ratios[0] + ratios[1:].sum(0) * frequency**2


@dataclass(frozen=True, eq=False)
class Discretization:
    """The first sizes are generous and fixed, so that most data of one shape share a compiled program."""

    kernel: KernelTable
    times: ObservedTimes
    scales: Scales
    basis_size: int = 24
    grid_size: int = 128
    margin: float = 0.0  # from the bulk of the cells to where the functions vanish

    @property
    def basis(self) -> HilbertBasis:
        start, stop, (first, last) = self.times.start, self.times.stop, self.times.bulk
        if self.times.is_periodic:
            return HilbertBasis.on_circle(start, stop - start, self.basis_size)
        clearance = 0.05 * (stop - start)
        ends = min(first - self.margin, start - clearance), max(last + self.margin, stop + clearance)
        return HilbertBasis.on_interval(*ends, self.basis_size)

    @property
    def information(self) -> WeightInformation:
        grid, frequency, cell_count = self.build_grid(), self.basis.frequency[:, None], len(self.times.centers)
        length_scale, signal_sd, noise_sd = self.scales
        prior_sd = np.sqrt(self.kernel.look_up_spectrum(frequency, length_scale[1]) * 2 / self.basis.width)
        gains = prior_sd * (signal_sd / noise_sd)[:, None]
        functions = grid.functions[: len(gains)] * np.exp(grid.log_population[:, None] / 2)
        matrix = cell_count * (functions.mT @ functions * (gains @ gains.mT)).sum(0) / gains.shape[2]
        eigenvalues, directions = np.linalg.eigh(matrix)
        precision = cell_count / 2 * (frequency ** (2 * np.arange(len(gains))))[..., None] / noise_sd**2
        reference = (prior_sd**2 * (precision * signal_sd**2).sum(1)).mean(1)
        typical_noise_sd = np.exp(np.log(noise_sd).mean(0))
        return WeightInformation(precision, typical_noise_sd, reference, directions, np.sqrt(eigenvalues.clip(0)))

    @property
    def is_rough(self) -> bool:
        """Whether the variance that the basis cuts off is a noticeable part of the noise."""
        frequency = self.basis.cutoff * np.geomspace(1, 1e3, 100)[:, None]
        cut_off = self._compute_signal_to_noise(frequency, self.scales.length_scale[0]) / np.pi
        return bool(np.trapezoid(cut_off, frequency, axis=0).max() > 0.02)

    def build_grid(self, refinement: int = 1) -> Grid:
        size = self.grid_size * refinement
        times = self.times.start + self.times.span * (np.arange(size) + 0.5) / size
        return Grid(times, self.basis.evaluate(times), self.times.compute_log_population(times))

    def widen_for_storage(self) -> "Discretization":
        """Wide and fine enough to hold the curves of an exact solver, which uses the basis for nothing else."""
        return replace(self, margin=max(self.margin, self.times.span / 2), basis_size=MAX_BASIS_SIZE)

    def fit_basis(self, slack: float = 1.0) -> "Discretization":
        """Widen the boundary and add functions as the scales require."""
        length_scale, density = self.scales.length_scale, len(self.times.centers) / np.ptp(self.times.bulk)
        margin = self.kernel.find_range(MAX_MIRROR_CORRELATION) * length_scale[2].max() / 2
        margin = min(margin, 2 * self.times.span)
        wider = replace(self, margin=margin) if margin > slack * self.margin and not self.times.is_periodic else self
        frequency = self.kernel.arguments[:, None] / length_scale[0]
        is_visible = density * self._compute_signal_to_noise(frequency, length_scale[0]) > MAX_OMITTED_SIGNAL_TO_NOISE
        needed = np.where(is_visible, frequency, 0).max() * wider.basis.width / np.pi
        if needed <= SLACK * self.basis_size or self.basis_size == MAX_BASIS_SIZE:
            return wider
        return replace(wider, basis_size=min(_round_up(needed), MAX_BASIS_SIZE))

    def fit_grid(self) -> "Discretization":
        """A first guess at the grid, from how steeply curves with these scales change."""
        frequency = self.basis.frequency[:, None]
        power = self._compute_signal_to_noise(frequency, self.scales.length_scale[1]) / self.basis.width
        information = (power * frequency**2).sum()
        posterior_sd = (information + np.quantile(self.times.widths, 0.1) ** -2) ** -0.5
        step = max(1.5 * posterior_sd, 0.4 / math.sqrt(information))
        return replace(self, grid_size=max(self.grid_size, _round_up(self.times.span / step)))

    def refine(self, draws: Mapping[str, np.ndarray]) -> "Discretization | None":
        """What these draws call for, or None if this one is fine enough or can be no finer."""
        updated = replace(self, scales=self.scales.update(draws))
        finer = updated.fit_basis(SLACK)
        if self.grid_size < SIZES[-1] and np.mean(draws.get("grid_error", 0)) > MAX_GRID_ERROR:
            return replace(finer, grid_size=max(finer.fit_grid().grid_size, _round_up(1.4 * self.grid_size)))
        noise_ratio = np.exp(np.abs(np.log(updated.scales.noise_sd / self.scales.noise_sd)).max())
        return None if finer is updated and noise_ratio <= MAX_NOISE_RATIO else finer

    def _compute_signal_to_noise(self, frequency: np.ndarray, length_scale: np.ndarray) -> np.ndarray:
        return self.kernel.look_up_spectrum(frequency, length_scale) * self.scales.compute_gain(frequency)


def _round_up(size: float) -> int:
    return next((allowed for allowed in SIZES if allowed >= size), SIZES[-1])
