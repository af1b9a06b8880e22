"""One chain of NUTS as a pure function, on NumPyro's tree."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.infer import hmc_util

from jaxbasis.inference.density import Density, Vector
from jaxbasis.inference.integrator import Point, take_step
from jaxbasis.inference.metric import Metric

MAX_TREE_DEPTH = 10
MAX_ENERGY_ERROR = 1000.0  # beyond which a trajectory has diverged
TARGET_ACCEPTANCE = 0.9

type GibbsStep = Callable[[Density, Any, Vector, PRNGKeyArray], Vector]


class Transition(NamedTuple):
    """Follows NUTS by the Gibbs step, if there is one."""

    density: Density
    gibbs_step: GibbsStep | None = None


class Tuning(NamedTuple):
    metric: Metric
    is_free: Vector  # 0 for the parameters that only the Gibbs step moves
    max_depth: int
    max_trajectory_length: float  # in posterior SDs; a trajectory stops doubling once it is this long
    max_level: int  # how many times a step may be halved
    adaptation_rate: float  # of the log step size; 0 while sampling


class Statistics(NamedTuple):
    """What the transitions did, under ArviZ's names."""

    acceptance_rate: Any
    diverging: Any
    energy: Any
    lp: Any
    n_steps: Any
    tree_depth: Any
    step_size: Any


class Chain(NamedTuple):
    """The current point, and buffers with a row for each transition."""

    position: Vector
    potential: Any
    gradient: Vector
    step_size: Any
    hessian: Float[Any, "column parameter"]  # at the current point; one column if the metric is diagonal
    positions: Float[Any, "draw parameter"]
    white_gradients: Float[Any, "draw parameter"]
    statistics: Statistics

    def allocate_buffers(self, draw_count: int) -> "Chain":
        rows = np.zeros((draw_count, len(self.position)))
        statistics = Statistics(*(np.zeros(draw_count, kind) for kind in (float, bool, float, float, int, int, float)))
        return self._replace(positions=rows, white_gradients=rows, statistics=statistics)


class Segment(NamedTuple):
    """The transitions from `start` to `stop`, followed by some columns of the Hessian."""

    start: int
    stop: int
    column_count: int = 1  # at least 1, since the gradient comes with the first


def advance_chain(
    transition: Transition, constants: tuple[Any, Tuning, Array], chain: Chain, segment: Segment
) -> Chain:
    """NUTS runs in white coordinates around the current point, so a dense metric costs two products a gradient."""
    (density, gibbs_step), (inputs, tuning, key) = transition, constants
    metric, kinetic_energy = tuning.metric, hmc_util.euclidean_kinetic_energy

    def move(position: Array, white: Array) -> Array:
        # On a CPU, XLA runs this reduction and its transpose ten times faster than `metric @ white`.
        return position + ((metric * white.astype(metric.dtype)).sum(1) if metric.ndim == 2 else metric * white)

    def run_transition(index: Array, chain: Chain) -> Chain:
        momentum_key, tree_key, gibbs_key = jax.random.split(jax.random.fold_in(key, index), 3)
        origin, step_size = jnp.zeros_like(chain.position), chain.step_size

        def compute_potential(white: Array, position: Array = chain.position) -> Array:
            return density.compute_potential(inputs, move(position, white))

        def integrate(step_size: Array, _: Array, state: Any) -> Any:
            """The tree passes on only the gradient, so that slot also holds the potential and the reversibility."""
            white, momentum, _, (gradient, potential, _) = state
            start = Point(white, momentum, potential, gradient)
            end, is_reversible = take_step(compute_potential, start, step_size, tuning.max_level)
            potential = jnp.where(is_reversible, end.potential, jnp.inf)  # which ends the trajectory
            return end.position, end.momentum, potential, (end.gradient, end.potential, is_reversible)

        momentum = jax.random.normal(momentum_key, origin.shape) * tuning.is_free
        state = origin, momentum, chain.potential, (chain.gradient, chain.potential, jnp.array(True))
        depth = jnp.clip(jnp.ceil(jnp.log2(tuning.max_trajectory_length / step_size)), 1, tuning.max_depth)
        tree = hmc_util.build_tree(
            integrate, kinetic_energy, state, origin + 1, step_size, tree_key, MAX_ENERGY_ERROR, (depth, MAX_TREE_DEPTH)
        )
        position, potential = move(chain.position, tree.z_proposal), tree.z_proposal_pe
        gradient, is_divergent = tree.z_proposal_grad[0], tree.diverging & tree.z_left_grad[2] & tree.z_right_grad[2]
        if gibbs_step is not None:
            position = gibbs_step(density, inputs, position, gibbs_key)
            potential, gradient = jax.value_and_grad(compute_potential)(origin, position)

        acceptance = tree.sum_accept_probs / tree.num_proposals
        statistics = Statistics(
            acceptance, is_divergent, tree.z_proposal_energy, -potential, tree.num_proposals, tree.depth, step_size
        )
        buffers = jax.tree.map(lambda rows, row: rows.at[index].set(row), chain[5:], (position, gradient, statistics))
        step_size *= jnp.exp(tuning.adaptation_rate / jnp.sqrt(1.0 + index) * (acceptance - TARGET_ACCEPTANCE))
        return Chain(position, potential, gradient, step_size, chain.hessian, *buffers)

    def add_hessian_column(index: Array, chain: Chain) -> Chain:
        differentiate = jax.value_and_grad(lambda position: density.compute_potential(inputs, position))
        direction = jax.nn.one_hot(index, len(chain.position), dtype=chain.position.dtype)
        (potential, gradient), (_, column) = jax.jvp(differentiate, (chain.position,), (direction,))
        return chain._replace(potential=potential, gradient=gradient, hessian=chain.hessian.at[index].set(column))

    white_gradient = chain.gradient @ metric if metric.ndim == 2 else chain.gradient * metric
    chain = jax.lax.fori_loop(segment.start, segment.stop, run_transition, chain._replace(gradient=white_gradient))
    return jax.lax.fori_loop(0, segment.column_count, add_hessian_column, chain)
