"""`jb.decompose`."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
from tqdm import tqdm

from jaxbasis.basis import pipeline
from jaxbasis.basis.networks import PAPER_NETWORK, BasisNetwork
from jaxbasis.basis.options import NetworkPosterior, Options, WeightPosterior
from jaxbasis.basis.result import Decomposition
from jaxbasis.data.headings import split_keys
from jaxbasis.data.observations import Transform
from jaxbasis.io.study import read_study_options
from jaxbasis.io.timecourse import read
from jaxbasis.runtime import one_blas_thread


def decompose(
    data: Any,
    n_bases: int | None = None,
    transform: Transform = "auto",
    seed: int = 0,
    *,
    samples: Any = None,
    time: Any = None,
    condition: str | Sequence[str] | None = None,
    lineages: str | None = None,
    layer: str | None = None,
    time_order: str | Sequence[str] = (),
    gene_names: Any = None,
    subject: str | Sequence[str] | Literal[False] | None = None,
    covariates: str | Sequence[str] | None = None,
    period: float | None = None,
    control_genes: Any = None,
    size_factors: Any = None,
    network_posterior: NetworkPosterior = Options.network_posterior,
    weight_posterior: WeightPosterior = Options.weight_posterior,
    noise_sd: float | None = None,
    max_steps: int = Options.max_steps,
    tolerance: float = Options.tolerance,
    network: BasisNetwork = PAPER_NETWORK,
    model: Callable[..., None] | None = None,
    progress: bool = True,
) -> Decomposition:
    """Fit each gene's curve in each condition, and write it as a non-negative mix of a few shared curves.

    Args:
        data: What `jb.read` returns, or anything that it takes, such as a genes x times DataFrame or AnnData.
            `samples`, `time`, `condition`, `lineages`, `layer`, `time_order` and `gene_names` go to `jb.read` with it.
        n_bases: How many curves. By default, the fewest that predict held-out values as well as any number does.
        transform: "counts" normalises, logs and drops barely expressed genes; "scale" takes out each gene's baseline
            and level; "none" fits the values as they are; "auto" picks one. The result's `notes` say what was done.
        seed: Draws the networks' first parameters. A seed repeats exactly on one CPU, with the same cores.
        subject: The column that names each sample's donor or animal. None finds it by its name, and False makes the
            results speak of these samples only.
        covariates: Columns whose effects are removed, such as batch and age. None uses a column called `batch`.
        period: Makes the genes' curves periodic, as with 24 for a daily rhythm in hours.
        control_genes: Genes that are constant, such as spike-ins, to set the depth by: names, their file, or a Boolean
            column of `var`.
        size_factors: Each sample's depth, as a column's name or a Series.
        network_posterior: "gaussian" also gives the bases a spread, by stock SVI after the fast path.
        weight_posterior: "point" gives the paper's MAP estimate, with exact zeros and no spread.
        noise_sd: Fixes the noise, in the units of the transformed data. By default it is learned.
        max_steps: Where a fit gives up, with a `ConvergenceWarning`.
        tolerance: The fit has converged once the ELBO gains less than this, in nats per value and step.
        network: A subclass of `BasisNetwork` with other `features`.
        model: A fork of `basis_model`, which SVI fits from the fast path's estimate. See `fit.sites`.
        progress: Whether a fit that lasts over 5 s shows a progress bar.
    """
    options = Options(n_bases, transform, seed, network_posterior, weight_posterior, noise_sd, max_steps, tolerance)
    course = read(
        data,
        samples=samples,
        time=time,
        condition=condition,
        lineages=lineages,
        layer=layer,
        time_order=time_order,
        gene_names=gene_names,
        columns=[*split_keys(subject), *split_keys(covariates), *split_keys(size_factors)],
        backed=True,
    )
    study = read_study_options(course, subject, covariates, period, control_genes, size_factors)
    if model is not None:
        from jaxbasis.basis.model import basis_model  # here, since the fast path needs no NumPyro

        model = None if model is basis_model else model
    with (
        tqdm(
            unit=" steps", delay=5, mininterval=0.2 if sys.stderr.isatty() else 10, leave=False, disable=not progress
        ) as bar,
        one_blas_thread(),
        jax.enable_x64(False),
    ):
        return pipeline.decompose(course, study, options, network, model, bar)
