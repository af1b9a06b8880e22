"""The networks that draw the basis curves, and the prior over their parameters."""

from functools import cache, partial
from math import prod
from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, ArrayLike, Float

from jaxbasis.data.time_axis import INPUT_LIMIT

# By name, such as "hidden_1.kernel"; the first axis of each array runs over the bases.
Parameters = dict[str, Any]
READOUT_KERNEL, READOUT_BIAS = "readout.kernel", "readout.bias"
# The curves are tabulated at these inputs, and interpolated linearly between them.
GRID = np.linspace(-INPUT_LIMIT, INPUT_LIMIT, 1001)


class BasisNetwork(nn.Module):
    """One basis curve: features of time, then a linear readout. Override `features` to try another network."""

    def features(self, time: Float[Array, "time 1"]) -> Float[Array, "time feature"]:
        hidden = nn.tanh(nn.Dense(32, name="hidden_1")(time))
        return nn.tanh(nn.Dense(32, name="hidden_2")(hidden))

    @nn.compact
    def __call__(self, time: Float[Array, " time"]) -> tuple[Float[Array, " time"], Float[Array, "time feature"]]:
        features = self.features(time[:, None])
        return nn.Dense(1, name="readout")(features)[:, 0], features


PAPER_NETWORK = BasisNetwork()


class ParameterPrior(NamedTuple):
    """A centered normal prior over one array of one network."""

    shape: tuple[int, ...]
    sd: float


@cache
def parameter_priors(network: BasisNetwork) -> dict[str, ParameterPrior]:
    """The paper's prior: each parameter's variance is one over the number of inputs to its layer."""
    variables = jax.eval_shape(lambda: network.init(jax.random.key(0), jnp.zeros(1)))
    arrays = flatten_dict(variables["params"])
    return {
        ".".join(path): ParameterPrior(array.shape, arrays.get((*path[:-1], "kernel"), array).shape[0] ** -0.5)
        for path, array in arrays.items()
    }


class FlatParameters(NamedTuple):
    """`Parameters` as two matrices. XLA compiles a kernel for each operation on each array."""

    hidden: Float[Any, "basis parameter"]
    readouts: Float[Any, "basis feature"]  # with the bias last

    @classmethod
    def from_dict(cls, network: BasisNetwork, parameters: Parameters) -> "FlatParameters":
        rows = {name: array.reshape(len(array), -1) for name, array in parameters.items()}
        readouts = np.hstack([rows[READOUT_KERNEL], rows[READOUT_BIAS]])
        return cls(np.hstack([readouts[:, :0], *(rows[name] for name in _get_hidden_priors(network))]), readouts)

    def to_dict(self, network: BasisNetwork) -> Parameters:
        parameters, start = {READOUT_KERNEL: self.readouts[:, :-1, None], READOUT_BIAS: self.readouts[:, -1:]}, 0
        for name, (shape, _) in _get_hidden_priors(network).items():
            parameters[name] = self.hidden[:, start : start + prod(shape)].reshape(len(self.hidden), *shape)
            start += prod(shape)
        return parameters

    @staticmethod
    def list_hidden_sds(network: BasisNetwork) -> list[float]:
        return [sd for shape, sd in _get_hidden_priors(network).values() for _ in range(prod(shape))]


def _get_hidden_priors(network: BasisNetwork) -> dict[str, ParameterPrior]:
    priors = parameter_priors(network)
    return {name: priors[name] for name in priors if name not in (READOUT_KERNEL, READOUT_BIAS)}


def evaluate(
    network: BasisNetwork, parameters: Parameters, time: Float[ArrayLike, " time"]
) -> tuple[Float[Array, "basis time"], Float[Array, "basis time feature"]]:
    """Every basis at the given network inputs, and the features that it was read from."""
    bases, features = jax.vmap(network.apply, in_axes=(0, None))({"params": unflatten_dict(parameters, sep=".")}, time)
    return bases, cast(Array, features)


@partial(jax.jit, static_argnames="network")
@jax.default_matmul_precision("highest")
def compute_curves(
    network: BasisNetwork, parameters: Parameters, time: Float[ArrayLike, " time"]
) -> Float[Array, "basis time"]:
    return evaluate(network, parameters, time)[0]


def tabulate_curves(network: BasisNetwork, parameters: Parameters) -> Float[np.ndarray, "basis grid"]:
    """Return the curves at `GRID`. Networks are evaluated one at a time, so one program serves any number of them."""
    singles = (
        {name: array[[index]] for name, array in parameters.items()} for index in range(len(parameters[READOUT_BIAS]))
    )
    return np.concatenate([compute_curves(network, single, GRID) for single in singles], dtype=float)


def draw_parameters(network: BasisNetwork, n_bases: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Draw from the prior. NumPy does this sooner than JAX can compile its generator."""
    return {
        name: rng.normal(0, prior.sd, (n_bases, *prior.shape)).astype(np.float32)
        for name, prior in parameter_priors(network).items()
    }


def draw_prior_curves(draw_count: int = 5, seed: int = 0, time_count: int = 200) -> Float[np.ndarray, "draw time"]:
    """Return curves from the prior, at even steps from the first time to the last."""
    parameters = draw_parameters(PAPER_NETWORK, draw_count, np.random.default_rng(seed))
    time = np.linspace(-INPUT_LIMIT, INPUT_LIMIT, time_count)
    return np.array([np.interp(time, GRID, curve) for curve in tabulate_curves(PAPER_NETWORK, parameters)])
