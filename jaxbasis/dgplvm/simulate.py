"""The paper's five simulation scenarios, and the priors with which it fits them."""

from dataclasses import dataclass

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd

from jaxbasis.dgplvm.kernels import KERNELS, Kernel
from jaxbasis.errors import InputError
from jaxbasis.inference.execution import use_precision

SCENARIOS = (*KERNELS, "periodic", "periodic_trend")
TIME_SD = 0.3
OUTPUT_CORRELATION = 0.5
SCALE_RATIO = 3  # α / α′ and σ / σ′


@dataclass(frozen=True, eq=False)
class Trial:
    """What `simulate_scenario` returns.

    Attributes:
        values: Expression, as cells x genes.
        velocity: Its derivative, of the same shape.
        time: Each cell's rough time.
        time_sd: The SD of the rough time's error.
        true_time: Each cell's true time.
        parameters: Each gene's true hyperparameters, under their priors' names.
        kernel: The kernel with which the paper fits this scenario.
    """

    values: pd.DataFrame
    velocity: pd.DataFrame
    time: pd.Series
    time_sd: float
    true_time: pd.Series
    parameters: pd.DataFrame
    kernel: str


def simulation_priors() -> dict[str, dist.Distribution]:
    """The priors of the paper's simulation study, for `infer_time(..., priors=...)`."""
    moments = {
        "length_scale": (1.0, 0.05),
        "signal_sd": (9.0, 0.75),
        "noise_sd": (3.0, 0.75),
        "derivative_signal_sd": (3.0, 0.25),
        "derivative_noise_sd": (1.0, 0.25),
    }
    return {name: dist.TruncatedNormal(mean, sd, low=0.0) for name, (mean, sd) in moments.items()}


def simulate_scenario(scenario: str = "se", n_cells: int = 20, n_genes: int = 5, seed: int = 0) -> Trial:
    """Draw one trial of the DGP-LVM paper's simulation study.

    Args:
        scenario: "se", "matern32", "matern52", "periodic" or "periodic_trend". As in the paper, the last adds x² / 2 to
            f but x / 4 to f′, which is not that trend's scaled derivative.
        n_cells: The number of cells, whose true times are evenly spaced in [0.5, 9.5].
        n_genes: The number of outputs, the paper's D.
        seed: The random seed.
    """
    if scenario not in SCENARIOS:
        raise InputError(f"There is no scenario {scenario!r}; choose one of {', '.join(SCENARIOS)}.")
    if n_cells < 2 or n_genes < 1:
        raise InputError("A simulation needs at least two cells and one gene.")
    random = np.random.default_rng(seed)
    time = np.linspace(0.5, 9.5, n_cells)
    length_scale, signal_sd, noise_sd = (
        _draw_truncated_normal(random, mean, sd, n_genes) for mean, sd in ((1, 0.05), (3, 0.25), (1, 0.25))
    )
    if scenario in KERNELS:
        unit = np.stack([_draw_gaussian_process(random, KERNELS[scenario], time, rho) for rho in length_scale], axis=-1)
    else:
        angle = time[:, None] / length_scale
        unit = np.stack([np.sin(angle), np.cos(angle) / length_scale])

    by_channel = np.array([SCALE_RATIO, 1])[:, None, None]
    curves = by_channel * signal_sd * unit
    if scenario == "periodic_trend":
        curves += np.stack([time**2 / 2, time / 4])[..., None]
    mixing = np.linalg.cholesky(OUTPUT_CORRELATION + (1 - OUTPUT_CORRELATION) * np.eye(n_genes))
    outputs = curves @ mixing.T + by_channel * noise_sd * random.standard_normal(curves.shape)

    cells = pd.Index([f"cell_{index + 1}" for index in range(n_cells)], name="cell")
    genes = pd.Index([f"gene_{index + 1}" for index in range(n_genes)])
    return Trial(
        values=pd.DataFrame(outputs[0], cells, genes),
        velocity=pd.DataFrame(outputs[1], cells, genes),
        time=pd.Series(random.normal(time, TIME_SD), cells, name="rough_time"),
        time_sd=TIME_SD,
        true_time=pd.Series(time, cells, name="true_time"),
        parameters=pd.DataFrame(
            {
                "length_scale": length_scale,
                "signal_sd": SCALE_RATIO * signal_sd,
                "noise_sd": SCALE_RATIO * noise_sd,
                "derivative_signal_sd": signal_sd,
                "derivative_noise_sd": noise_sd,
            },
            genes,
        ),
        kernel=scenario if scenario in KERNELS else "se",
    )


def _draw_truncated_normal(random: np.random.Generator, mean: float, sd: float, size: int) -> np.ndarray:
    values = random.normal(mean, sd, size)
    while (too_low := values < 0.1).any():
        values[too_low] = random.normal(mean, sd, too_low.sum())
    return values


def _draw_gaussian_process(
    random: np.random.Generator, kernel: Kernel, time: np.ndarray, length_scale: float
) -> np.ndarray:
    """f and f′ of unit variance: exact at up to 400 times, and beyond that interpolated between 400."""
    knots = np.linspace(time[0], time[-1], min(len(time), 400))
    with use_precision(), jax.default_device("cpu"):  # which has float64
        blocks = np.asarray(kernel.blocks(knots[:, None] - knots, length_scale))
    covariance = blocks.transpose(0, 2, 1, 3).reshape(2 * len(knots), -1)
    root = np.linalg.cholesky(covariance + 1e-9 * np.eye(len(covariance)))
    at_knots = (root @ random.standard_normal(len(root))).reshape(2, -1)
    return np.stack([np.interp(time, knots, channel) for channel in at_knots])
