"""A DGP-LVM for real cells."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Float

from jaxbasis.dgplvm.inputs import ModelInputs, Path
from jaxbasis.dgplvm.location import PathState, locate_cells
from jaxbasis.dgplvm.noise import Noise
from jaxbasis.dgplvm.path import NOISE_FLOOR, POSITIONS
from jaxbasis.dgplvm.true_time import sample_timing
from jaxbasis.dgplvm.weights import sample_weights

RANK_TERM_COUNT, RANK_PRECISION = 8, 30.0  # the precision is relative to that of independent, uniform positions
LOG_ODDS_95 = 2.944


def robust_model(inputs: ModelInputs) -> None:
    """Each cell has a point on a path, which its genes show, and a true time, which its rough time measures.

    Args:
        inputs: The data, priors and discretisation that `infer_time` builds; see the manual's page on forking.
    """
    path = inputs.path

    # 1. The path is a line, a circle or a tree, whose branches share out the cells of each position.
    splits = path.tree.sample_splits()
    design = path.tree.build_design(splits)
    shares = path.tree.sample_shares(design)

    # 2. Each gene's expression and velocity are Gaussian processes along it.
    kernel = inputs.kernel.sample_parameters()
    length_scale = inputs.sample_by_gene("length_scale") / path.clock.unit
    signal_sd = inputs.sample_by_channel("signal_sd") / path.signal_unit
    intercept = (inputs.sample_by_channel("intercept") - path.center) / path.unit
    prior_sd = path.tree.compute_weight_sd(kernel, length_scale, splits)[:, None] * signal_sd
    curves = intercept + jnp.tensordot(design, sample_weights("_weights", prior_sd, inputs.information), 1)

    # 3. A cell's noise has heavy tails, and a few factors that its outputs share.
    own_sd, loadings = _split_noise(inputs.sample_by_channel("noise_sd") / path.unit, path)
    freedom = numpyro.deterministic("degrees_of_freedom", 2 + numpyro.sample("_freedom", dist.LogNormal(2, 1)))
    noise = Noise(jnp.hypot(own_sd, NOISE_FLOOR), loadings, freedom)

    # 4. A cell's true time lies near its position's time, and the rough time near that. Both are summed out.
    timing = sample_timing(path.clock)
    state, values = PathState(curves, shares, noise, timing), (inputs.values - path.center) / path.unit
    location = numpyro.deterministic(
        "location", locate_cells(values, inputs.patterns, inputs.is_timed, path.clock, state)
    )
    numpyro.deterministic("time_log_weights", jnp.log(location.weights))
    numpyro.factor("outputs", jnp.where(inputs.is_timed, location.log_likelihood, 0))

    # 5. Positions are ranks, so the cells fill them evenly. Otherwise the curves could slide along themselves.
    imbalance = location.occupancy @ path.tree.trunk.functions[:, :RANK_TERM_COUNT]
    numpyro.factor("_ranks", -RANK_PRECISION / 2 * (imbalance**2).sum() / (1 + inputs.is_timed.sum()))

    times = numpyro.deterministic("curve_times", path.clock.convert_to_time(timing.times))
    numpyro.deterministic("curves", path.center + path.unit * curves)
    loadings = None if loadings is None else path.unit[..., None] * loadings
    numpyro.deterministic("noise", Noise(path.unit * noise.sd, loadings, freedom))
    if path.tree.parents:
        for name, log_odds in {"split_start": -LOG_ODDS_95, "split_time": 0, "split_end": LOG_ODDS_95}.items():
            numpyro.deterministic(
                name, jnp.interp(splits.positions + log_odds * splits.widths, jnp.asarray(POSITIONS.copy()), times)
            )


def _split_noise(sd: Float[Array, "channel gene"], path: Path) -> tuple[Array, Array | None]:
    """Into each output's own SD and its loadings. The data determine the whole far better than either part."""
    if path.factor_mask.size == 0:
        return sd, None
    # Triangular in the noise's principal axes, which fixes the factors' rotation and rules out no covariance.
    triangle = numpyro.sample("_loadings", dist.Normal().expand(path.factor_mask.shape).to_event(2)) * path.factor_mask
    ratios = path.noise_axes @ triangle
    own_sd = sd / jnp.sqrt(1 + (ratios**2).sum(-1))
    return own_sd, own_sd[..., None] * ratios
