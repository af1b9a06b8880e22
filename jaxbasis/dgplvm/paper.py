"""DGP-LVM as Mukherjee, Claassen and Bürkner (2025) define it."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Float

from jaxbasis.dgplvm.inputs import ModelInputs, Parameters
from jaxbasis.dgplvm.solvers import SOLVERS

MAX_FULL_RANK_GENES = 16
LOW_RANK = 6


def paper_model(inputs: ModelInputs) -> Parameters:
    """DGP-LVM as published, as a NumPyro function. It takes the numbers as they are.

    Pass it, or a function that wraps it, as `infer_time(model=...)`, which builds `inputs`. Its sites are `time`,
    `length_scale`, `signal_sd`, `noise_sd` and `intercept`, the last three also with the prefix `derivative_` if there
    is velocity, and `correlation` for 2 to 16 correlated genes.

    Args:
        inputs: A frozen dataclass of arrays in the data's units; `dataclasses.replace` makes a changed copy.
            `values` and `is_measured` are shaped (cell, channel, gene), with expression as channel 0, velocity as
            channel 1, and 0 for a missing value. `time`, `time_sd` and `is_timed` give each cell's rough time, and
            `cell_index` its row in the user's data. `priors` maps site names to distributions, and `kernel` is a
            `Kernel`. `settings` has the switches `scaled`, `correlated` and `latent`, and the `solver`. The spectral
            solver also reads the Hilbert `basis`, the `grid` of times, and the `information` that preconditions
            the weights.

    Returns:
        The sampled `kernel`, `length_scale` by gene, `signal_sd`, `noise_sd` and `intercept` by (channel, gene), and
        `mixing`, which is the Cholesky factor of the correlation, or None if the genes are uncorrelated.
    """
    gene_count, settings = inputs.values.shape[2], inputs.settings

    # 1. Each gene has a Gaussian process g with length scale ρ. Then f = α g and f′ = α′ dg/dx.
    kernel = inputs.kernel.sample_parameters()
    length_scale = inputs.sample_by_gene("length_scale")
    signal_sd = inputs.sample_by_channel("signal_sd", is_shared=not settings.scaled)

    # 2. One Cholesky factor L mixes the genes, in both f and f′.
    mixing = sample_mixing(gene_count) if settings.correlated and gene_count > 1 else None

    # 3. y ~ N(intercept + L f(x), σ²), and likewise y′.
    intercept = inputs.sample_by_channel("intercept")
    noise_sd = inputs.sample_by_channel("noise_sd", is_shared=not settings.scaled)

    # 4. The rough time measures x. A solver adds x, f and the outputs, and integrates out what it can.
    parameters = Parameters(kernel, length_scale, signal_sd, noise_sd, intercept, mixing)
    SOLVERS[settings.solver](parameters, inputs)
    return parameters


def sample_mixing(gene_count: int) -> Float[Array, "gene gene"]:
    """L ~ LKJ(1). With many genes, each keeps its own process and shares only the first few genes'."""
    if gene_count <= MAX_FULL_RANK_GENES:
        mixing = numpyro.sample("_mixing", dist.LKJCholesky(gene_count, 1.0))
        numpyro.deterministic("correlation", mixing @ mixing.T)
        return mixing
    shared = numpyro.sample("_mixing_loadings", dist.Normal().expand([gene_count, LOW_RANK]).to_event(2))
    rows = jnp.eye(gene_count).at[:, :LOW_RANK].add(jnp.tril(shared, -1))
    return rows / jnp.linalg.norm(rows, axis=1, keepdims=True)
