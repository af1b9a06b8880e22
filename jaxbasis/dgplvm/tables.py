"""The kernel and the priors as tables, by which the host plans a fit without compiling each lookup."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpyro.distributions import Distribution

from jaxbasis.dgplvm.kernels import Kernel
from jaxbasis.errors import InputError

_ARGUMENTS = np.geomspace(1e-2, 1e3, 600)
_LOG_OFFSETS = np.linspace(-14, 14, 4001)[:, None]


class KernelTable(NamedTuple):
    """At unit length scale."""

    correlation: np.ndarray  # the larger of f's and f′'s, at each lag
    log_spectral_density: np.ndarray
    arguments: np.ndarray = _ARGUMENTS  # the lags, and the frequencies

    @property
    def has_heavy_tail(self) -> bool:
        """Whether frequencies ten times its length scale's still matter to f′, as in the Matérns."""
        power = self.look_up_spectrum(np.array([1.0, 10.0]), np.ones(1)) * [1, 10**2]
        return bool(power[1] > 1e-3 * power[0])

    def find_range(self, correlation: float) -> float:
        """The lag, in length scales, beyond which f and f′ are less correlated than this."""
        return float(self.arguments[self.correlation > correlation].max())

    def look_up_spectrum(self, frequency: np.ndarray, length_scale: np.ndarray) -> np.ndarray:
        log_density = np.interp(frequency * length_scale, self.arguments, self.log_spectral_density, right=-np.inf)
        return length_scale * np.exp(log_density)


def build_tables(
    kernel: Kernel, priors: Mapping[str, Distribution], guesses: Mapping[str, np.ndarray]
) -> tuple[KernelTable, dict[str, Float[np.ndarray, "3 #gene"]]]:
    """Also return the 5%, 50% and 95% points of the positive priors, which are searched for around their guesses.

    They come from the density, since not every distribution has a quantile function.
    """
    points = {name: guess * np.exp(_LOG_OFFSETS) for name, guess in guesses.items()}
    (value, _, curvature), log_spectrum, log_densities = jax.device_get(_evaluate_tables(kernel, dict(priors), points))
    quantiles = {}
    for name, log_density in log_densities.items():
        if not np.isfinite(log_density.max(0)).all():
            raise InputError(f"The prior for {name} is far from the scale of the data; give it in the data's units.")
        cumulative = np.cumsum(np.exp(log_density - log_density.max(0)) * points[name], axis=0)
        rows = (cumulative < np.array([0.05, 0.5, 0.95])[:, None, None] * cumulative[-1]).sum(1)
        quantiles[name] = np.take_along_axis(np.broadcast_to(points[name], cumulative.shape), rows, axis=0)
    return KernelTable(np.maximum(np.abs(value), np.abs(curvature / curvature[0])), log_spectrum), quantiles


@jax.jit
def _evaluate_tables(kernel: Kernel, priors: dict[str, Distribution], points: dict[str, Any]) -> tuple[Any, ...]:
    kernel, arguments = kernel.sample_parameters(lambda _, prior: prior.mean), jnp.asarray(_ARGUMENTS.copy())
    log_densities = {
        name: jnp.where(priors[name].support(at), priors[name].log_prob(at), -jnp.inf) for name, at in points.items()
    }
    return kernel.derivatives(arguments), kernel.unit_log_spectral_density(arguments), log_densities
