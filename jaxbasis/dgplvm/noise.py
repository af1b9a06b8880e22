"""How well each point of a curve explains each cell, under correlated noise and with some outputs missing."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, Float

from jaxbasis.dgplvm.inputs import Patterns
from jaxbasis.dgplvm.linalg import cholesky, multiply, solve_lower


class Noise(NamedTuple):
    """Normal, or Student-t if it has degrees of freedom, with the scale matrix diag(sd²) + loadings · loadingsᵀ."""

    sd: Float[Any, "channel gene"]
    loadings: Float[Any, "channel gene factor"] | None = None
    degrees_of_freedom: Any = None


class Distances(NamedTuple):
    """Over each cell's measured outputs. With tangents, a cell also lies at an offset ~ N(0, 1) along each."""

    squared: Float[Array, "cell grid"]  # Mahalanobis
    log_determinant: Float[Array, " #cell"]
    output_count: Float[Array, " #cell"]
    offset: Float[Array, "cell grid"] | float = 0.0  # the posterior mean of that offset
    offset_variance: Float[Array, "#cell grid"] | float = 1.0


def compute_distances(
    values: Float[Array, "cell channel gene"],
    patterns: Patterns,
    curves: Float[Array, "grid channel gene"],
    noise: Noise,
    tangents: Float[Array, "grid channel gene"] | None = None,
    dtype: Any = float,
) -> Distances:
    """Expanding the square leaves one large matrix product, which is taken in `dtype`."""
    sd = noise.sd.ravel()
    is_measured = patterns.is_measured.reshape(-1, len(sd)).astype(sd.dtype)
    log_determinant, shared = 2 * is_measured @ jnp.log(sd), None
    if noise.loadings is not None:  # Woodbury's identity: the precision is diag(diagonal) - sharedᵀ · shared
        factors = is_measured[:, :, None] * noise.loadings.reshape(len(sd), -1) / sd[:, None]
        root = cholesky(jnp.eye(factors.shape[-1]) + factors.mT @ factors)
        shared = (solve_lower(root, factors.mT) / sd).astype(dtype)
        log_determinant += 2 * jnp.log(jnp.diagonal(root, axis1=1, axis2=2)).sum(1)
    diagonal = (is_measured / sd**2).astype(dtype)
    cells = values.reshape(len(values), -1).astype(dtype)
    points = curves.reshape(len(curves), -1).astype(dtype)

    def compute_inner_products(left: Array, right: Array) -> Float[Array, "#cell grid"]:
        products = multiply(diagonal, (left * right).T)
        if shared is not None:
            products -= ((shared @ left.T) * (shared @ right.T)).sum(1)
        return patterns.expand(products)

    def multiply_cells(rows: Array, offsets: Array) -> Float[Array, "cell grid"]:
        """cell · precision · row + offset. With one pattern, the cells enter only a product with constant factors."""
        if len(diagonal) == 1:
            solved = rows * diagonal - (0 if shared is None else rows @ shared[0].T @ shared[0])
            return multiply(jnp.hstack([cells, jnp.ones_like(cells[:, :1])]), jnp.vstack([solved.T, offsets]))
        solved = cells * diagonal[patterns.by_cell]
        if shared is not None and projected is not None:
            solved -= (projected[..., None] * shared[patterns.by_cell]).sum(1)
        return multiply(solved, rows.T) + offsets

    if len(diagonal) == 1:
        norms, projected = cells**2 @ diagonal[0], None if shared is None else multiply(cells, shared[0].T)
    else:
        norms = (cells**2 * diagonal[patterns.by_cell]).sum(1)
        projected = None if shared is None else (shared[patterns.by_cell] * cells[:, None]).sum(2)
    norms -= 0 if projected is None else (projected**2).sum(1)
    sizes, point_norms = (
        (patterns.expand(log_determinant), patterns.expand(is_measured.sum(1))),
        compute_inner_products(points, points),
    )
    if tangents is None:
        return Distances(norms[:, None] + multiply_cells(-2 * points, point_norms), *sizes)
    directions = tangents.reshape(points.shape).astype(dtype)
    # One product for both: XLA gives one of only 32 columns and few cells a kernel that is ten times slower.
    offsets = jnp.hstack([point_norms, -compute_inner_products(points, directions)])
    squared, along = jnp.split(multiply_cells(jnp.vstack([-2 * points, directions]), offsets), 2, axis=1)
    variance = 1 / (1 + compute_inner_products(directions, directions))
    return Distances(norms[:, None] + squared - along**2 * variance, *sizes, along * variance, variance)


def compute_normal_log_density(distances: Distances) -> tuple[Float[Array, "cell grid"], Float[Array, " #cell"]]:
    """The part of the log density that varies along the curve, and the rest."""
    constant = -(distances.log_determinant + distances.output_count * math.log(2 * math.pi)) / 2
    return (jnp.log(distances.offset_variance) - distances.squared) / 2, constant


def compute_student_log_density(
    distances: Distances, degrees_of_freedom: Array
) -> tuple[Float[Array, "cell grid"], Float[Array, " #cell"]]:
    """Likewise for the multivariate Student-t, which multiplies all of a cell's noise by one heavy-tailed factor."""
    power, dtype = (degrees_of_freedom + distances.output_count) / 2, distances.squared.dtype
    constant = gammaln(power) - gammaln(degrees_of_freedom / 2) - distances.log_determinant / 2
    constant -= distances.output_count / 2 * jnp.log(math.pi * degrees_of_freedom)
    varying = power[:, None].astype(dtype) * jnp.log(1 + distances.squared * jnp.asarray(1 / degrees_of_freedom, dtype))
    return jnp.log(distances.offset_variance) / 2 - varying, constant
