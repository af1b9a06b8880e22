"""What a latent-time model is given. A channel is expression (0) or velocity (1); an output is one channel of one gene.

The arrays are NumPy's when they are built, and JAX's inside a compiled program.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Bool, Float, Int
from numpyro.distributions import Distribution

from jaxbasis.dgplvm.hilbert import HilbertBasis
from jaxbasis.dgplvm.kernels import Kernel
from jaxbasis.dgplvm.path import Clock
from jaxbasis.dgplvm.tree import Tree

CHANNEL_PREFIXES = ("", "derivative_")


class PathRequiredError(Exception):
    """The model reads `inputs.path`, so it needs the inputs that are prepared for real cells."""


class Patterns(NamedTuple):
    """Cells that lack the same outputs share a pattern, and so share most of their algebra."""

    is_measured: Bool[Any, "pattern channel gene"]
    by_cell: Int[Any, " cell"]

    @classmethod
    def from_values(cls, values: Float[np.ndarray, "cell channel gene"]) -> "Patterns":
        is_measured = ~np.isnan(values)
        packed = np.packbits(is_measured.reshape(len(values), -1), axis=1)
        _, first, by_cell = np.unique(packed, axis=0, return_index=True, return_inverse=True)
        # Padding to a power of two lets data with about as many gaps reuse a compiled program.
        return cls(is_measured[np.resize(first, min(1 << (len(first) - 1).bit_length(), len(values)))], by_cell.ravel())

    def expand(self, by_pattern: Any) -> Any:
        """A row for each cell, or one row that broadcasts to all."""
        return by_pattern if len(by_pattern) == 1 else by_pattern[self.by_cell]


class Grid(NamedTuple):
    """Evenly spaced times, each the middle of a bin, over which the cells' times are summed."""

    times: Float[Any, " grid"]
    functions: Float[Any, "2 grid function"]  # the Hilbert basis and its derivative at those times
    log_population: Float[Any, " grid"]  # the prior of a cell without a rough time


class Path(NamedTuple):
    """The robust model works on outputs that are standardised as (value - center) / unit."""

    tree: Tree
    clock: Clock
    center: Float[Any, "channel gene"]
    unit: Float[Any, "channel gene"]
    signal_unit: Float[Any, "channel gene"]  # of α and α′, whose unit is the velocity's times a length scale
    noise_axes: Float[Any, "channel gene axis"]  # orthonormal, the noisiest first
    factor_mask: Float[Any, "axis factor"]  # lower triangular


class WeightInformation(NamedTuple):
    """About what the data say of the Hilbert basis's weights, for a reference gene with typical hyperparameters."""

    precision: Float[Any, "function channel gene"]  # that each output gives a weight
    noise_sd: Float[Any, " gene"]  # the geometric mean over the channels
    reference: Float[Any, " function"]  # each weight's signal-to-noise ratio
    directions: Float[Any, "function direction"]  # the eigenvectors of the white weights' information matrix
    singular_values: Float[Any, " direction"]  # the roots of its eigenvalues


class Settings(NamedTuple):
    """What programs are specialised to."""

    solver: str = "spectral"
    scaled: bool = True  # α′ and σ′ are free, rather than equal to α and σ
    correlated: bool = True
    latent: bool = True  # False takes the rough times as exact
    is_periodic: bool = False
    is_rough: bool = False  # whether the variance above the basis's cutoff matters
    is_prediction: bool = False  # True when the model is run once more for each draw, to record what it summed out


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ModelInputs:
    """Every number that a model reads, in the data's units. New data of the same shape recompiles nothing."""

    values: Float[Any, "cell channel gene"]  # 0 where missing
    patterns: Patterns
    cell_index: Int[Any, " cell"]  # into the user's cells, of which a quick fit may see a subset
    time: Float[Any, " cell"]  # the rough time
    time_sd: Float[Any, " cell"]  # huge where there is no rough time
    is_timed: Bool[Any, " cell"]
    priors: Mapping[str, Distribution]
    kernel: Kernel
    information: Any  # about the precision that the data give the curves' weights; see `weights`
    settings: Settings = field(metadata={"static": True})
    basis: HilbertBasis = None  # type: ignore[assignment]
    grid: Grid = None  # type: ignore[assignment]
    optional_path: Path | None = None

    @property
    def is_measured(self) -> Bool[Any, "cell channel gene"]:
        return self.patterns.is_measured[self.patterns.by_cell]

    @property
    def path(self) -> Path:
        if self.optional_path is None:
            raise PathRequiredError
        return self.optional_path

    def sample_by_gene(self, name: str) -> Float[Array, " gene"]:
        """Sample a site from its entry in `priors`. A prior with a batch of one gives all genes one value."""
        value = numpyro.sample(name, self.priors[name].to_event(1))
        return jnp.broadcast_to(value, self.values.shape[2])

    def sample_by_channel(self, name: str, is_shared: bool = False) -> Float[Array, "channel gene"]:
        """Sample `name` for expression and, if there is velocity, `derivative_name` for that."""
        rows = [self.sample_by_gene(name)]
        if self.values.shape[1] == 2:
            other = CHANNEL_PREFIXES[1] + name
            rows.append(numpyro.deterministic(other, rows[0]) if is_shared else self.sample_by_gene(other))
        return jnp.stack(rows)


class Parameters(NamedTuple):
    """The paper's hyperparameters, spelled out for every gene."""

    kernel: Kernel
    length_scale: Float[Array, " gene"]  # ρ
    signal_sd: Float[Array, "channel gene"]  # α, α′
    noise_sd: Float[Array, "channel gene"]  # σ, σ′
    intercept: Float[Array, "channel gene"]
    mixing: Float[Array, "gene gene"] | None  # L; None if the outputs are uncorrelated
