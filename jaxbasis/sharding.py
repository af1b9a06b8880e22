"""Arrays spread over all of JAX's devices, on one host or many, and brought back.

Every host runs the same program on the same input, so each can cut its own devices' pieces from its own copy.
With one device, all of this is a plain transfer.
"""

from math import gcd
from typing import TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxbasis import runtime

Tree = TypeVar("Tree")
AXIS = "pieces"


def mesh(length: int | None = None) -> Mesh:
    """The devices along `AXIS`. If they do not divide `length`, some repeat the work of others, along a second axis."""
    devices = runtime.devices()
    return Mesh(np.reshape(np.array(devices), (gcd(len(devices), length or 0), -1)), (AXIS, "copies"))


def round_up(length: int) -> int:
    """The least length, from this one on, that all devices can share equally."""
    return length + -length % len(runtime.devices())


def shard[Tree](tree: Tree, axis: int = 0) -> Tree:
    """Cut each of the host's arrays along one axis into a piece for each device."""
    return jax.tree.map(lambda array: _place(array, array.shape[axis], (*[None] * axis, AXIS)), tree)


def replicate[Tree](tree: Tree) -> Tree:
    """Give each device the whole of each of the host's arrays."""
    return jax.tree.map(lambda array: _place(np.asarray(array), None, ()), tree)


def gather[Tree](tree: Tree) -> Tree:
    """Each array whole, in NumPy, on every host. All hosts must call this together."""

    def whole(array: jax.Array) -> np.ndarray:
        if isinstance(array, jax.Array) and not array.is_fully_addressable:
            array = jax.device_put(array, NamedSharding(mesh(), PartitionSpec()))
        return np.asarray(array)

    return jax.tree.map(whole, tree)


def _place(array: np.ndarray, length: int | None, axes: tuple[str | None, ...]) -> jax.Array:
    if len(runtime.devices()) == 1:
        return jax.device_put(array)
    sharding = NamedSharding(mesh(length), PartitionSpec(*axes))
    return jax.make_array_from_callback(array.shape, sharding, lambda piece: np.asarray(array)[piece])
