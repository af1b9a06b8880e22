"""A tree as a design matrix. A branch's curve is its parent's, plus a deviation that is 0 up to their split."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Float
from scipy import special

from jaxbasis.dgplvm.hilbert import HilbertBasis
from jaxbasis.dgplvm.kernels import Kernel
from jaxbasis.dgplvm.path import FREQUENCY_COUNT, POSITION_COUNT, POSITIONS, PathBasis

MAX_BRANCHES = 8
BRANCH_BASIS_SIZE = 5
SPLIT_LIMITS = (0.0, 0.95)  # positions
WIDTH_LIMITS = (0.02, 0.04)  # positions; a narrower split would fall between two of them
SHARE_SDS = (1.5, 1.5, 0.75)  # of a branch's log odds at its split, and of two terms of their trend

# u · Jacobi(2u - 1) vanish at 0 and are orthonormal on [0, 1]. These are their coefficients of u, u², and so on.
_POLYNOMIALS = np.column_stack(
    [
        np.sqrt(2 * order + 3) * np.pad(special.jacobi(order, 0, 2)(np.poly1d([2, -1])).c[::-1], (0, padding))
        for order, padding in enumerate(reversed(range(BRANCH_BASIS_SIZE)))
    ]
)


def _evaluate_polynomials(progress: Any) -> Float[Any, "position function"]:
    xp = progress.__array_namespace__()
    return xp.stack([progress**power for power in range(1, BRANCH_BASIS_SIZE + 1)], axis=1) @ xp.asarray(
        _POLYNOMIALS.copy()
    )


class Splits(NamedTuple):
    """A split is gradual: the branches part at a logistic distribution of positions."""

    positions: Float[Any, " split"]
    widths: Float[Any, " split"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tree:
    """A line or a circle is a tree of one branch. Every branch spans all positions, and shares the early ones."""

    trunk: PathBasis  # of the first branch
    branch: PathBasis  # of each other one, over its own length: a Gaussian process that is 0 at the split
    parents: tuple[int, ...] = field(metadata={"static": True})  # of the branches after the first

    @classmethod
    def build(cls, basis_size: int, is_periodic: bool, parents: tuple[int, ...]) -> "Tree":
        branch = PathBasis.from_functions(
            _evaluate_polynomials(POSITIONS), HilbertBasis.on_interval(0, 3, FREQUENCY_COUNT)
        )
        return cls(PathBasis.build(basis_size, is_periodic), branch, parents)

    def sample_splits(self) -> Splits:
        if not self.parents:
            return Splits(jnp.zeros(0), jnp.zeros(0))
        shape = [len(self.parents)]
        positions = numpyro.sample("_splits", dist.Uniform(*SPLIT_LIMITS).expand(shape).to_event(1))
        return Splits(positions, numpyro.sample("_split_widths", dist.Uniform(*WIDTH_LIMITS).expand(shape).to_event(1)))

    def build_design(self, splits: Splits) -> Float[Any, "branch position function"]:
        """NumPy splits are computed in NumPy, which compiles nothing."""
        xp, own_size = splits.positions.__array_namespace__(), BRANCH_BASIS_SIZE * len(self.parents)
        rows, positions = [xp.pad(self.trunk.functions, [(0, 0), (0, own_size)])], xp.asarray(POSITIONS.copy())
        for index, (parent, split, width) in enumerate(zip(self.parents, *splits, strict=True)):
            lag = xp.logaddexp(0, (positions - split) / width) * width
            before = self.trunk.functions.shape[1] + BRANCH_BASIS_SIZE * index
            padding = [(0, 0), (before, own_size - BRANCH_BASIS_SIZE * (index + 1))]
            rows.append(rows[parent] + xp.pad(_evaluate_polynomials(lag / (lag[-1] + 0.5 / POSITION_COUNT)), padding))
        return xp.stack(rows)

    def compute_weight_sd(
        self, kernel: Kernel, length_scale: ArrayLike, splits: Splits
    ) -> Float[Array, "function gene"]:
        parts = [self.branch.compute_weight_sd(kernel, length_scale / (1 - split)) for split in splits.positions]
        return jnp.concatenate([self.trunk.compute_weight_sd(kernel, length_scale), *parts])

    def sample_shares(self, design: Float[Array, "branch position function"]) -> Float[Array, "branch position"]:
        """The share of each position's cells that a branch has. It can fall to 0, so branches may differ in length."""
        if not self.parents:
            return jnp.ones((1, POSITION_COUNT))
        prior = dist.Normal(0, jnp.array(SHARE_SDS)).expand([len(self.parents), len(SHARE_SDS)])
        terms = numpyro.sample("_shares", prior.to_event(2))
        trends = jnp.pad(terms[:, 1:], [(0, 0), (0, BRANCH_BASIS_SIZE + 1 - len(SHARE_SDS))]).ravel()
        return jax.nn.softmax(jnp.append(0, terms[:, 0])[:, None] + design[..., -len(trends) :] @ trends, axis=0)
