"""The fit's arrays on the devices, in batches of a fixed shape, so that one compiled program serves many data sets.

A tile holds consecutive genes of one condition, and a batch holds consecutive tiles. Devices share each tile's genes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import batched
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxbasis import runtime, sharding
from jaxbasis.basis.measurements import Pooled

SMALL_TILE_COUNTS, SMALL_TILE_WIDTH = (20, 40, 80, 160), 64
LARGE_TILE_WIDTH = 8192  # of a batch's only tile; it still fits a CPU's cache
MAX_ACCELERATOR_TILE_WIDTH = 262_144
MAX_SMALL_GENE_COUNT = 50_000
TIME_MULTIPLE = 8


class Batch(NamedTuple):
    """Part of `Pooled`, padded with zeros."""

    total: Float[Array, "tile gene time"]
    size: Float[Array, "tile #gene time"]
    is_pattern: Bool[Array, "tile gene"]  # False for the padding, whose weights are kept at 0


class BatchedData:
    """`Pooled` data on the devices, and the conversion of other arrays to and from its layout."""

    def __init__(self, pooled: Pooled) -> None:
        self.time, self.scatter = pooled.time, pooled.scatter
        self.value_count, self.log_size_sum = pooled.value_count, pooled.log_size_sum
        self.condition_count, self.gene_count, time_count = pooled.total.shape
        self.is_small = self.gene_count <= MAX_SMALL_GENE_COUNT and not runtime.on_accelerator()
        width = min(self.gene_count, MAX_ACCELERATOR_TILE_WIDTH) if runtime.on_accelerator() else LARGE_TILE_WIDTH
        self.tile_width = sharding.round_up(SMALL_TILE_WIDTH if self.is_small else width)
        self.tiles_per_condition = -(-self.gene_count // self.tile_width)
        used_count, tile_counts = (
            self.condition_count * self.tiles_per_condition,
            SMALL_TILE_COUNTS if self.is_small else [1],
        )
        self.tile_count = next((count for count in tile_counts if count >= used_count), tile_counts[-1])
        self.padded_time_count = time_count + -time_count % TIME_MULTIPLE

        totals = (sharding.shard(part, axis=1) for part in self._split(pooled.total, self.padded_time_count))
        if pooled.size.shape[1] == 1:
            by_tile = np.broadcast_to(pooled.size, (self.condition_count, self.tiles_per_condition, time_count))
            sizes = (sharding.replicate(part) for part in self._split(by_tile, self.padded_time_count, tile_width=1))
        else:
            sizes = (sharding.shard(part, axis=1) for part in self._split(pooled.size, self.padded_time_count))
        masks = self._split(np.ones((self.condition_count, self.gene_count, 1), dtype=bool), 1)
        self.batches = list(map(Batch, totals, sizes, (sharding.shard(mask[..., 0], axis=1) for mask in masks)))

    def prepare_program(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compile a function that takes NumPy or JAX arrays. For small data, NumPy ends before a compilation would."""
        if self.is_small and len(runtime.devices()) == 1:
            return lambda *arguments: function(*sharding.gather(arguments))
        return compile_program(function)

    def split_weights(self, array: Float[np.ndarray, "basis condition gene"], capacity: int) -> list[Array]:
        """Return an array by (basis, tile, gene) for each batch, padded to `capacity` bases."""
        parts = self._split(np.moveaxis(array, 0, -1), capacity)
        return sharding.shard([np.ascontiguousarray(np.moveaxis(part, -1, 0)) for part in parts], axis=2)

    def merge_weights(self, parts: Sequence[Any], basis_count: int) -> Float[np.ndarray, "basis condition gene"]:
        """The inverse of `split_weights`, in NumPy on every host."""
        tiles = np.concatenate([part[:basis_count] for part in sharding.gather(parts)], axis=1)
        tiles = tiles[:, : self.condition_count * self.tiles_per_condition]
        return tiles.reshape(basis_count, self.condition_count, -1)[..., : self.gene_count]

    def place_bases(self, bases: Float[np.ndarray, "basis time"], capacity: int) -> jax.Array:
        return sharding.replicate(pad_to(bases, (capacity, self.padded_time_count)))

    def _split(self, array: np.ndarray, depth: int, tile_width: int = 0) -> Iterator[np.ndarray]:
        """Cut an array by (condition, gene, any) into batches, with its last axis padded to `depth`."""
        width = tile_width or self.tile_width
        tiles = (part[start : start + width] for part in array for start in range(0, len(part), width))
        for members in batched(tiles, self.tile_count):
            batch = np.zeros((self.tile_count, width, depth), array.dtype)
            for target, tile in zip(batch, members, strict=False):
                target[: len(tile), : tile.shape[1]] = tile
            yield batch


def map_batches(function: Callable[..., Any], *columns: Iterable[Any]) -> list[Any]:
    """Call a function for each batch. XLA runs one thread's programs in turn, so on one CPU each core gets a thread."""
    (device, *others), is_x64 = runtime.devices(), jax.config.values["jax_enable_x64"]
    if others or runtime.on_accelerator():
        return list(map(function, *columns))

    def call_in_thread(arguments: tuple[Any, ...]) -> Any:
        with jax.default_device(device), jax.enable_x64(is_x64):  # which a new thread does not inherit
            return jax.block_until_ready(function(*arguments))

    return list(runtime.map_in_threads(call_in_thread, zip(*columns, strict=True)))


@cache
def compile_program(function: Callable[..., Any], *static_argnames: str) -> Any:
    """XLA's first level of optimization compiles these programs sooner than its default, and they run no slower."""
    exact = jax.default_matmul_precision("highest")(function)
    return jax.jit(exact, static_argnames=static_argnames, compiler_options={"xla_backend_optimization_level": 1})


def pad_to(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Append zeros along each axis."""
    padded = np.zeros(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded
