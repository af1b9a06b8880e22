"""A Gaussian process as a weighted sum of sinusoids. f′ uses the same weights on their derivatives."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxbasis.dgplvm.kernels import Kernel


class HilbertBasis(NamedTuple):
    """The functions sin(frequency · (time - start) + phase), which hold from `start` to `start + width`."""

    frequency: Float[np.ndarray, " function"]
    phase: Float[np.ndarray, " function"]
    start: float
    width: float
    cutoff: float  # the frequency above which the spectrum is left out

    @classmethod
    def on_interval(cls, start: float, stop: float, size: int) -> "HilbertBasis":
        """The functions vanish at both ends, so those must lie well outside the data."""
        step = np.pi / (stop - start)
        return cls(step * np.arange(1, size + 1), np.zeros(size), start, stop - start, step * (size + 0.5))

    @classmethod
    def on_circle(cls, start: float, period: float, size: int) -> "HilbertBasis":
        """Pairs of a sine and a cosine, which give the kernel wrapped around the period."""
        step, index = 2 * np.pi / period, np.arange(size)
        return cls(step * (index // 2 + 1), np.pi / 2 * (index % 2), start, period, step * (size + 1) / 2)

    def evaluate(self, time: Float[Any, " time"]) -> Float[Any, "2 time function"]:
        """The functions and their derivatives. NumPy times are computed in NumPy, which compiles nothing."""
        angle = self.frequency * (time[:, None] - self.start) + self.phase
        xp = angle.__array_namespace__()
        return xp.stack([xp.sin(angle), self.frequency * xp.cos(angle)])

    def compute_weight_sd(self, kernel: Kernel, length_scale: ArrayLike) -> Float[Array, "function gene"]:
        """The prior SD of each function's weight, for a process of unit variance."""
        log_density = kernel.log_spectral_density(self.frequency[:, None], length_scale)
        return jnp.exp((log_density + jnp.log(2 / self.width)) / 2)
