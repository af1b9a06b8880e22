"""The generative model of a gene's curve. The other modules compute its posterior in closed form."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Float

from jaxbasis.curves.inputs import CurveInputs
from jaxbasis.curves.noise import LOG_RATIOS, NoisePrior
from jaxbasis.curves.signal import AMPLITUDES, SignalPrior

FLAT_SD = 1e4  # stands for the flat prior of the closed form


def curve_model(inputs: CurveInputs, noise: NoisePrior, signal: SignalPrior, gene: int) -> Float[Array, " knot"]:
    """One gene. `noise` and `signal` are learned from all genes, by maximizing the marginal likelihood."""
    # 1. The gene's noise scale, and how much its subjects vary relative to that.
    prior_scale = noise.predict_scale(inputs.features[gene])
    scale = numpyro.sample("scale", dist.InverseGamma(noise.dof / 2, noise.dof / 2 * prior_scale))
    ratio_index = numpyro.sample(
        "ratio_index", dist.Categorical(noise.compute_ratio_probabilities(inputs.features[gene]))
    )

    # 2. Its curves at the knots of all conditions: one of a few shared covariances, times an amplitude.
    component = numpyro.sample(
        "component", dist.Categorical(signal.get_weights(prior_scale * inputs.units[gene] ** 2).ravel())
    )
    root = jnp.asarray(signal.roots)[component // len(AMPLITUDES)]
    amplitude = jnp.asarray(AMPLITUDES)[component % len(AMPLITUDES)]
    curves = (
        jnp.sqrt(scale * amplitude) * root @ numpyro.sample("curves", dist.Normal().expand(root.shape[1:]).to_event())
    )

    # 3. Its level, the covariates' effects, and each subject's own smooth deviation.
    effects = numpyro.sample("effects", dist.Normal(0, FLAT_SD).expand(inputs.covariates.shape[1:]).to_event())
    shape = (inputs.subjects.max() + 1, noise.loadings.shape[1])
    deviations = numpyro.sample("subjects", dist.Normal().expand(shape).to_event())[inputs.subjects]
    subject_sd = jnp.sqrt(scale * jnp.exp(jnp.asarray(LOG_RATIOS)[ratio_index]))
    mean = (
        inputs.design @ curves + inputs.covariates @ effects + subject_sd * jnp.sum(noise.loadings * deviations, axis=1)
    )

    # 4. Each column's noise: its sampling variance, times a factor that is large for an outlying sample.
    precision = inputs.precisions[inputs.profiles[gene]] / noise.column_factors
    sd = jnp.sqrt(scale / jnp.where(precision > 0, precision, 1))
    numpyro.sample("values", dist.Normal(mean, sd).mask(precision > 0).to_event(), obs=inputs.get_values(gene))
    return curves + effects[0]
