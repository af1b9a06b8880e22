"""The robust model's discretisation: evenly spaced positions along the cells' path, and the clock that times them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxbasis.dgplvm.hilbert import HilbertBasis
from jaxbasis.dgplvm.kernels import Kernel

POSITION_COUNT = 32
# Models take copies of such constants: JAX remembers the dtype that an array had when first traced, in any precision.
POSITIONS = (np.arange(POSITION_COUNT) + 0.5) / POSITION_COUNT
FREQUENCY_COUNT = 48
NOISE_FLOOR = 0.25  # of an output's SD; without it the likelihood has no bound where values repeat exactly
DEFAULT_STAGE_SD = 0.5  # of the distance between two stages


class PathBasis(NamedTuple):
    """Orthonormal functions of the position, each with its share of every frequency of a stationary process."""

    functions: Float[Any, "position function"]
    frequency: Float[Any, " frequency"]
    power: Float[Any, "function frequency"]

    @classmethod
    def build(cls, size: int, is_periodic: bool) -> "PathBasis":
        """Legendre polynomials on a line: unlike a Hilbert basis they need no margin, and do not overlap."""
        if is_periodic:
            circle = HilbertBasis.on_circle(0, 1, size)
            return cls(np.sqrt(2) * circle.evaluate(POSITIONS)[0], circle.frequency, np.eye(size))
        legendre = np.polynomial.legendre.legvander(2 * POSITIONS - 1, size) * np.sqrt(2 * np.arange(size + 1) + 1)
        return cls.from_functions(legendre[:, 1:], HilbertBasis.on_interval(-1, 2, FREQUENCY_COUNT))

    @classmethod
    def from_functions(cls, functions: Float[np.ndarray, "position function"], process: HilbertBasis) -> "PathBasis":
        overlaps = functions.T @ process.evaluate(POSITIONS)[0] / POSITION_COUNT
        return cls(functions, process.frequency, overlaps**2 * 2 / process.width)

    def compute_weight_sd(self, kernel: Kernel, length_scale: ArrayLike) -> Float[Array, "function gene"]:
        return jnp.sqrt(self.power @ jnp.exp(kernel.log_spectral_density(self.frequency[:, None], length_scale)) + 1e-8)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Clock:
    """The rough times on an axis from about 0 to 1, on which stages are evenly spaced."""

    rough: Float[Any, " cell"]
    error_sd: Float[Any, ""]  # the typical stated time_sd
    relative_variance: Float[Any, "#cell 1"]  # of each cell's stated error, to the typical one
    guess: Float[Any, " position"]  # each position's time, going by the rough times alone
    stage_shares: Any  # of the cells, by knot; None unless the rough times are stages
    bounds: Float[Any, " 2"]
    knots: Float[Any, "2 knot"]  # points of this axis, and their times in the user's units
    is_periodic: bool = field(metadata={"static": True})
    is_derived: bool = field(default=False, metadata={"static": True})  # from the genes, and so no measurement

    @property
    def has_stages(self) -> bool:
        return self.stage_shares is not None

    @property
    def unit(self) -> Any:
        return self.knots[1, -1] - self.knots[1, 0]

    def convert_to_time(self, reading: Array) -> Array:
        return interpolate(reading, *self.knots)


def interpolate(points: Any, knots: Any, values: Any) -> Any:
    """Piecewise linear, and extended beyond the ends."""
    xp = points.__array_namespace__()
    slopes = xp.diff(values) / xp.diff(knots)
    beyond = slopes[0] * xp.minimum(points - knots[0], 0) + slopes[-1] * xp.maximum(points - knots[-1], 0)
    return xp.interp(points, knots, values) + beyond
