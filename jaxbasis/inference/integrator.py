"""A leapfrog step that is subdivided where the curvature is high, as in WALNUTS (Bou-Rabee et al. 2025).

One step size cannot suit both the bulk of a posterior and the neck of a funnel, where a fixed step diverges.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

MAX_STEP_ERROR = 1.0  # of the energy, beyond which a step is subdivided


class Point(NamedTuple):
    """In white coordinates, so the mass matrix is the identity."""

    position: Array
    momentum: Array
    potential: Array
    gradient: Array

    @property
    def energy(self) -> Array:
        return self.potential + (self.momentum**2).sum() / 2


def take_step(
    compute_potential: Callable[[Array], Array], start: Point, step_size: Any, max_level: Any
) -> tuple[Point, Any]:
    """Take 2^level leapfrog steps, at the lowest level that conserves the energy, or else at `max_level`.

    Also return whether the step is reversible: whether the step back would choose the same level. One loop tries the
    levels forwards and then the lower ones backwards, so that the gradient is compiled once.
    """

    def try_level(state: tuple[Any, ...]) -> tuple[Any, ...]:
        origin, level, chosen_level, _, _ = state
        is_forward = chosen_level < 0
        size = jnp.where(is_forward, step_size, -step_size) / 2**level

        def leapfrog(_: Array, point: Point) -> Point:
            momentum = point.momentum - size / 2 * point.gradient
            position = point.position + size * momentum
            potential, gradient = jax.value_and_grad(compute_potential)(position)
            return Point(position, momentum - size / 2 * gradient, potential, gradient)

        end = jax.lax.fori_loop(0, 2**level, leapfrog, origin)
        is_accepted = (jnp.abs(end.energy - origin.energy) <= MAX_STEP_ERROR) | (level == max_level)
        is_chosen = is_forward & is_accepted
        origin = jax.tree.map(lambda new, old: jnp.where(is_chosen, new, old), end, origin)
        level, chosen_level = jnp.where(is_chosen, 0, level + 1), jnp.where(is_chosen, level, chosen_level)
        is_reversible = is_forward | ~is_accepted
        return origin, level, chosen_level, is_reversible, is_reversible & (level != chosen_level)

    end, _, _, is_reversible, _ = jax.lax.while_loop(lambda state: state[-1], try_level, (start, 0, -1, True, True))
    return end, is_reversible
