"""Stationary kernels with their derivative blocks and spectral densities."""

import copy
import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, ArrayLike, Float
from numpyro.distributions import Distribution

_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(12)
_LAG_STEP = 0.04  # of the numerical Fourier transform, in length scales
_LAGS = _LAG_STEP * np.abs(np.fft.fftfreq(4096, 1 / 4096))
_NEGLIGIBLE_LOG_DENSITY = -60.0


class Kernel:
    """A kernel of unit variance. A subclass needs only `evaluate`; closed forms of the next two methods are faster.

    A kernel is a pytree of its attributes. One that is a NumPyro distribution is a parameter to be learned.
    """

    smooth: ClassVar[bool] = True  # False if k″ has a kink at 0, across which NUTS cannot move two cells' times

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, _flatten_kernel, _unflatten_kernel)

    def evaluate(self, lag: Array) -> Array:
        """The correlation k(lag) at unit length scale, for each element of `lag`.

        Write it with `jax.numpy`. It must be even and twice differentiable, with k(0) = 1. Where a formula takes
        `abs(lag)`, autodiff gives a wrong k″(0); define `derivatives` in place of this method then.
        """
        raise NotImplementedError(f"{type(self).__name__} must define evaluate(lag).")

    def derivatives(self, lag: Array) -> tuple[Array, Array, Array]:
        """k(lag), k′(lag) and k″(lag) at unit length scale, each shaped like `lag`; by autodiff of `evaluate`."""
        ones = (jnp.ones_like(lag),)
        (value, slope), (_, curvature) = jax.jvp(lambda lag: jax.jvp(self.evaluate, (lag,), ones), (lag,), ones)
        return value, slope, curvature

    def unit_log_spectral_density(self, frequency: Array) -> Array:
        """log ∫ k(lag) exp(-i · frequency · lag) dlag at unit length scale, for each angular `frequency`.

        The default is a numerical transform of `derivatives`, which resolves frequencies up to about 78.
        """
        taper = np.exp(-((5 * _LAGS / _LAGS.max()) ** 2))  # or the truncation of a long tail would ring
        density = jnp.fft.rfft(self.derivatives(jnp.asarray(_LAGS))[0] * taper).real * _LAG_STEP
        is_resolved = density > 100 * jnp.finfo(density.dtype).eps
        table = jnp.where(is_resolved, jnp.log(jnp.where(is_resolved, density, 1)), _NEGLIGIBLE_LOG_DENSITY)
        frequencies = 2 * np.pi * np.fft.rfftfreq(len(_LAGS), _LAG_STEP)
        return jnp.interp(jnp.abs(frequency), frequencies, table, right=_NEGLIGIBLE_LOG_DENSITY)

    def sample_parameters(self, sample: Callable[[str, Distribution], Any] = numpyro.sample) -> Self:
        """Return a copy in which each attribute that is a distribution has been replaced by a draw from it.

        Args:
            sample: Called as `sample(name, prior)` for each such attribute. The default adds a site of that name.
        """
        kernel = copy.copy(self)
        priors = {name: value for name, value in vars(self).items() if isinstance(value, Distribution)}
        vars(kernel).update({name: sample(name, prior) for name, prior in priors.items()})
        return kernel

    def blocks(self, lag: ArrayLike, length_scale: ArrayLike) -> Float[Array, "2 2 ..."]:
        """The covariance of (f(a), f′(a)) with (f(b), f′(b)), for a process of unit variance.

        Args:
            lag: a - b, in the units of time.
            length_scale: ρ, in the same units. It is broadcast against `lag`, to the result's trailing axes.
        """
        value, slope, curvature = self.derivatives(jnp.divide(lag, length_scale))
        slope, curvature = slope / length_scale, curvature / length_scale**2
        return jnp.array([[value, -slope], [slope, -curvature]])

    def log_spectral_density(self, frequency: ArrayLike, length_scale: ArrayLike) -> Array:
        """The log spectral density at this `length_scale` and angular `frequency`, which are broadcast together.

        It is in logs because the density underflows, and its square root would then have no gradient.
        """
        return jnp.log(length_scale) + self.unit_log_spectral_density(jnp.multiply(frequency, length_scale))

    def compute_variance_above(self, cutoff: ArrayLike, length_scale: Float[Array, " gene"]) -> Float[Array, "2 gene"]:
        """The variance of f (row 0) and of f′ (row 1) at angular frequencies above `cutoff`, for each `length_scale`.

        f has unit variance in all. This is the part that a Hilbert basis with that cutoff leaves out.
        """
        fraction = (_NODES[:, None] + 1) / 2  # frequency = cutoff / fraction maps the tail onto (0, 1)
        frequency = cutoff / fraction
        density = jnp.exp(self.log_spectral_density(frequency, length_scale))
        mass = density * frequency / fraction * _NODE_WEIGHTS[:, None] / (2 * math.pi)
        return jnp.stack([mass.sum(0), (mass * frequency**2).sum(0)])


def _flatten_kernel(kernel: Kernel) -> tuple[list[Any], Any]:
    """Integers, strings and functions are static, since they may set shapes or branches."""
    leaves, structure = jax.tree.flatten(vars(kernel))
    static = tuple(leaf if isinstance(leaf, int | str) or callable(leaf) else None for leaf in leaves)
    dynamic = [leaf for leaf, fixed in zip(leaves, static, strict=True) if fixed is None]
    return dynamic, (type(kernel), structure, static)


def _unflatten_kernel(description: Any, dynamic: Any) -> Kernel:
    (kind, structure, static), dynamic = description, iter(dynamic)
    kernel = object.__new__(kind)
    vars(kernel).update(structure.unflatten([next(dynamic) if leaf is None else leaf for leaf in static]))
    return kernel


def _compute_distance(lag: Array) -> Array:
    """`abs(lag)`, with a gradient of 0 at 0, where `jnp.abs` takes a side."""
    return lag * jnp.sign(lag)


class SquaredExponential(Kernel):
    """Infinitely smooth curves."""

    def derivatives(self, lag: Array) -> tuple[Array, Array, Array]:
        decay = jnp.exp(-(lag**2) / 2)
        return decay, -lag * decay, (lag**2 - 1) * decay

    def unit_log_spectral_density(self, frequency: Array) -> Array:
        return (math.log(2 * math.pi) - frequency**2) / 2


class Matern32(Kernel):
    """Curves whose derivative is continuous but rough."""

    smooth = False

    def derivatives(self, lag: Array) -> tuple[Array, Array, Array]:
        distance = math.sqrt(3) * _compute_distance(lag)
        decay = jnp.exp(-distance)
        return (1 + distance) * decay, -3 * lag * decay, 3 * (distance - 1) * decay

    def unit_log_spectral_density(self, frequency: Array) -> Array:
        return math.log(4 * 3**1.5) - 2 * jnp.log(3 + frequency**2)


class Matern52(Kernel):
    """Curves with two derivatives."""

    def derivatives(self, lag: Array) -> tuple[Array, Array, Array]:
        distance = math.sqrt(5) * _compute_distance(lag)
        decay = jnp.exp(-distance)
        value = (1 + distance + distance**2 / 3) * decay
        return value, -5 / 3 * lag * (1 + distance) * decay, 5 / 3 * (distance**2 - distance - 1) * decay

    def unit_log_spectral_density(self, frequency: Array) -> Array:
        return math.log(16 / 3 * 5**2.5) - 3 * jnp.log(5 + frequency**2)


KERNELS: dict[str, Kernel] = {"se": SquaredExponential(), "matern32": Matern32(), "matern52": Matern52()}
