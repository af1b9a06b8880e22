"""A NumPyro function of one argument, as a density over one flat, unconstrained vector."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from numpyro import handlers
from numpyro.distributions import biject_to, constraints
from numpyro.distributions.transforms import Transform
from numpyro.infer.util import log_density

from jaxbasis.errors import InputError
from jaxbasis.inference.execution import compile_program

type Model = Callable[[Any], Any]
type Site = dict[str, Any]
type Vector = Float[Any, " parameter"]


class Density(NamedTuple):
    """It is hashable, so programs are specialised to it. A `numpyro.param` is a latent site with a flat prior."""

    model: Model
    shapes: tuple[tuple[str, tuple[int, ...]], ...]  # of the latent sites, in unconstrained space

    def unflatten(self, position: Vector) -> dict[str, Array]:
        ends = np.cumsum([math.prod(shape) for _, shape in self.shapes])
        parts = jnp.split(position, ends[:-1])
        return {name: part.reshape(shape) for (name, shape), part in zip(self.shapes, parts, strict=True)}

    def fill_vector(self, values: Mapping[str, ArrayLike], default: float) -> Vector:
        """Broadcast each site's value over its part of the vector, on the host."""
        parts = [np.broadcast_to(values.get(name, default), shape).ravel() for name, shape in self.shapes]
        return np.concatenate(parts, dtype=float)

    def unconstrain(self, inputs: Any, values: Mapping[str, Array]) -> Vector:
        """A site that has no value in its support is at 0."""
        unconstrained = _unconstrain_sites(self.model, inputs, values)[0]
        return jnp.concatenate([unconstrained[name].ravel() for name, _ in self.shapes])

    def compute_potential(self, inputs: Any, position: Vector) -> Array:
        """The negative log density, with the Jacobians of the constraints."""
        model, jacobians = self._substitute(position)
        return -log_density(model, (inputs,), {}, {})[0] - sum(jacobians)

    def trace_model(self, inputs: Any, position: Vector, key: PRNGKeyArray) -> dict[str, Site]:
        return handlers.trace(handlers.seed(self._substitute(position)[0], key)).get_trace(inputs)

    def _substitute(self, position: Vector) -> tuple[Model, list[Array]]:
        """The model at this position, and a list that it fills with its log Jacobians as it runs."""
        values, jacobians = self.unflatten(position), []

        def constrain(site: Site) -> Any:
            if (transform := _find_transform(site)) is None:
                return None
            value = transform(values[site["name"]])
            jacobians.append(jnp.sum(transform.log_abs_det_jacobian(values[site["name"]], value)))
            return value

        return handlers.substitute(self.model, substitute_fn=constrain), jacobians


def build_density(model: Model, inputs: Any) -> tuple[Density, dict[str, Any]]:
    """Trace the model without compiling it. Also return the shapes of its deterministic sites."""
    latent, deterministic = compile_program(_unconstrain_sites).eval_shape(model, inputs, {})
    return Density(model, tuple((name, value.shape) for name, value in latent.items())), deterministic


def _unconstrain_sites(model: Model, inputs: Any, values: Mapping[str, Array]) -> tuple[dict[str, Array], dict]:
    unconstrained: dict[str, Array] = {}

    def initialize(site: Site) -> Any:
        if (transform := _find_transform(site)) is None:
            return None
        name, is_parameter = site["name"], site["type"] == "param"
        shape = jnp.shape(site["args"][0]) if is_parameter else site["fn"].shape(site["kwargs"]["sample_shape"])
        value = values.get(name, site["args"][0] if is_parameter else None)
        if value is None:
            unconstrained[name] = jnp.zeros(transform.inverse_shape(shape))
        else:
            inverse = transform.inv(jnp.broadcast_to(jnp.asarray(value, float), shape))
            unconstrained[name] = jnp.nan_to_num(inverse, posinf=0, neginf=0)
        return transform(unconstrained[name])

    trace = handlers.trace(handlers.seed(handlers.substitute(model, substitute_fn=initialize), 0)).get_trace(inputs)
    return unconstrained, {name: site["value"] for name, site in trace.items() if site["type"] == "deterministic"}


def _find_transform(site: Site) -> Transform | None:
    """None unless the site is latent. One that an inner handler has given a value is not."""
    if site["type"] not in ("sample", "param") or site["value"] is not None:
        return None
    if site["type"] == "param":
        return biject_to(site["kwargs"].get("constraint", constraints.real))
    if site["fn"].support.is_discrete:
        raise InputError(f"The site {site['name']!r} is discrete, so it has no gradient; sum it out in the model.")
    return biject_to(site["fn"].support)
