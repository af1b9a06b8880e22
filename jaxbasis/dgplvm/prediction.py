"""Complete draws of a model's latent sites with what it recorded or summed out. This is the model contract."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbasis.dgplvm.inputs import ModelInputs
from jaxbasis.dgplvm.times import draw_points, draw_within_bins, estimate_grid_error, normalize_weights
from jaxbasis.errors import InputError
from jaxbasis.inference.density import Density, Site

CHECKED_CURVE_POINTS = (-1.2, -0.6, 0.0, 0.6, 1.2)  # in SDs of the rough times, where the curves are diagnosed


def predict_draws(
    density: Density, constants: tuple[ModelInputs, Float[Array, "draw parameter"], PRNGKeyArray], _: None, count: Array
) -> dict[str, Any]:
    """The first `count` positions are completed, so that one program serves runs of any length."""
    inputs, positions, key = constants
    predict = jax.jit(lambda position, key: _predict_draw(density, inputs, position, key), inline=True)  # traced once

    def add_row(index: Array, rows: dict[str, Any]) -> dict[str, Any]:
        row = predict(positions[index], jax.random.fold_in(key, index))
        return jax.tree.map(lambda buffer, value: buffer.at[index].set(value), rows, row)

    shapes = predict.eval_shape(positions[0], key)
    rows = jax.tree.map(lambda shape: jnp.zeros((len(positions), *shape.shape), shape.dtype), shapes)
    return jax.lax.fori_loop(0, count, add_row, rows)


def _predict_draw(density: Density, inputs: ModelInputs, position: Array, key: PRNGKeyArray) -> dict[str, Any]:
    model_key, point_key, time_key = jax.random.split(key, 3)
    trace = density.trace_model(inputs, position, model_key)
    if not any(site.get("is_observed") and not name.startswith("_") for name, site in trace.items()):
        raise InputError("The model has no observed site or factor, so it ignores the data; see `sum_out_times`.")
    values = {
        name: site["value"]
        for name, site in trace.items()
        if site["type"] in ("sample", "param", "deterministic") and not name.startswith("_")
        if not site.get("is_observed") or name in inputs.priors
    }
    if "log_likelihood" not in values:
        values |= _sum_log_likelihoods(trace, len(inputs.time))
    log_weights, location = values.pop("time_log_weights", None), values.pop("location", None)
    if location is not None:
        values |= location.draw_cells(time_key) | {"shares": location.state.shares, "timing": location.state.timing}
    elif "time" not in values:
        if log_weights.shape != (len(inputs.time), len(inputs.grid.times)):
            raise InputError(
                "time_log_weights must have a row for each cell, and a column for each of inputs.grid.times."
            )
        values["time"] = draw_within_bins(
            time_key, inputs, draw_points(point_key, normalize_weights(log_weights)[1].astype(jnp.float32))
        )
        values["grid_error"] = estimate_grid_error(inputs, log_weights)
    if "curves" in values:
        times = values.setdefault("curve_times", inputs.grid.times if inputs.grid else None)
        branch_count = 1 if location is None else len(location.state.shares)
        curves = values["curves"].reshape(branch_count, len(times), -1, inputs.values.shape[2])
        columns = curves.swapaxes(0, 1).reshape(len(times), -1)
        checked = inputs.time.mean() + inputs.time.std() * jnp.array(CHECKED_CURVE_POINTS)
        values["checked_curves"] = jax.vmap(jnp.interp, (None, None, 1))(checked, times, columns)
        values["curves"] = curves.astype(jnp.float32)
    return values


def _sum_log_likelihoods(trace: Mapping[str, Site], cell_count: int) -> dict[str, Float[Array, " cell"]]:
    """Over the observed sites and factors whose first axis is the cells."""
    terms = [site["fn"].log_prob(site["value"]) for site in trace.values() if site.get("is_observed")]
    by_cell = [term.reshape(cell_count, -1).sum(1) for term in terms if jnp.shape(term)[:1] == (cell_count,)]
    return {"log_likelihood": jnp.stack(by_cell).sum(0).astype(jnp.float32)} if by_cell else {}
