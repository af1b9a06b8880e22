"""Matrix products, Cholesky factors and triangular solves, arranged for XLA on a CPU.

On a CPU, jaxlib hands a large stack to XLA's threads and waits for them. When chains hold all those threads, that is a
deadlock, so there a stack is taken in pieces that are too small to be handed over.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from jaxbasis import runtime

MAX_WORK = 199_000  # multiplications in one piece; jaxlib shares out from 200,000


def cholesky(matrix: Float[Array, "*stack row row"]) -> Float[Array, "*stack row row"]:
    """LAPACK reads by columns, so transposing the symmetric matrix saves a copy."""
    return _map_in_pieces(lambda one: jnp.linalg.cholesky(one.mT, symmetrize_input=False), matrix)


def solve_lower(
    root: Float[Array, "*stack row row"], right: Float[Array, "*stack row column"], transposed: bool = False
) -> Float[Array, "*stack row column"]:
    """root⁻¹ · right, or root⁻ᵀ · right."""
    return _map_in_pieces(partial(solve_triangular, lower=True, trans=int(transposed)), root, right)


def solve(root: Float[Array, "*stack row row"], right: Float[Array, "*stack row column"]) -> Array:
    """(root · rootᵀ)⁻¹ · right."""
    return solve_lower(root, solve_lower(root, right), transposed=True)


def _map_in_pieces(function: Callable[..., Array], *arrays: Array) -> Array:
    *stack, row_count, column_count = shape = arrays[-1].shape
    piece = max(1, MAX_WORK // (row_count**2 * column_count))
    if runtime.on_accelerator() or piece >= math.prod(stack):
        return function(*arrays)
    flat = [array.reshape(-1, *array.shape[-2:]) for array in arrays]
    return jax.lax.map(lambda each: function(*each), flat, batch_size=piece).reshape(shape)


@jax.custom_vjp
def multiply(left: Float[Array, "row inner"], right: Float[Array, "inner column"]) -> Float[Array, "row column"]:
    """`left @ right`, with a gradient that avoids the transposed product, which XLA runs five times slower on CPUs."""
    return left @ right


def _multiply_forward(left: Array, right: Array) -> tuple[Array, tuple[Array, Array]]:
    return left @ right, (left, right)


def _multiply_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    left, right = saved
    barrier = jax.lax.optimization_barrier  # stops XLA from folding a transpose back into the product
    return cotangent @ right.T, barrier(barrier(left.T) @ cotangent)


multiply.defvjp(_multiply_forward, _multiply_backward)
