"""All genes' curves: their means and variances at any time, and tests of trends and differences."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from hashlib import sha256
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from scipy.special import ndtri

from jaxbasis.curves import noise, signal
from jaxbasis.curves.inputs import CurveInputs, add_subjects, build_inputs
from jaxbasis.curves.knots import Knots, compute_root
from jaxbasis.curves.noise import NoisePosterior, NoisePrior
from jaxbasis.curves.signal import SignalPrior
from jaxbasis.curves.testing import Hypothesis, compute_p_values
from jaxbasis.data.blocks import split_genes
from jaxbasis.data.time_axis import TimeAxis

ANIMAL_RATIO_SD = 1.0  # of genes' log variances between animals, where no replicate animals can tell it
ANIMAL_CHANGED_FRACTION = 0.2
OUTLIER_FACTOR = 4
NUISANCE_MARGIN = 10  # a curve that the null hypothesis allows may have this many times the largest genes' variance


@dataclass(frozen=True, eq=False)
class GeneCurves:
    """Each stage of the fit runs when it is first needed. Curves are on the scale of `inputs.link`."""

    arrays: xr.Dataset
    time_axis: TimeAxis
    _p_values: dict[Hashable, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def inputs(self) -> CurveInputs:
        return build_inputs(self.arrays, self.time_axis)

    @property
    def knots(self) -> Knots:
        return self.inputs.knots

    @cached_property
    def noise_prior(self) -> NoisePrior:
        return noise.fit_noise_prior(self.inputs)

    @cached_property
    def noise_posterior(self) -> NoisePosterior:
        return _infer_noise(self.inputs, self.noise_prior)

    @cached_property
    def signal_prior(self) -> SignalPrior:
        inputs, genes = self.inputs.merge_profiles(), self.inputs.select_genes(noise.MAX_LEARNING_GENE_COUNT)
        return signal.fit_signal_prior(inputs, self.noise_prior, genes, self.noise_posterior.ratio_indices[genes])

    @cached_property
    def means(self) -> Float[np.ndarray, "gene condition knot"]:
        """The posterior means at the knots."""
        means, _ = self._compute_moments(np.arange(len(self.inputs.values)), None)
        return means.reshape(len(means), self.inputs.condition_count, -1)

    @cached_property
    def is_observed(self) -> Bool[np.ndarray, "gene condition"]:
        inputs = self.inputs
        return ((inputs.precisions > 0) @ np.eye(inputs.condition_count, dtype=bool)[inputs.conditions])[
            inputs.profiles
        ]

    @cached_property
    def adjusted_values(self) -> Float[np.ndarray, "gene column"]:
        """`arrays["values"]` without the covariates' effects and the subjects' levels."""
        inputs, values = self.inputs, self.arrays["values"].to_numpy()
        nuisance = np.hstack([inputs.covariates[:, 1:], np.eye(inputs.subjects.max() + 1)[inputs.subjects]])
        if nuisance.shape[1] == 1:
            return values
        root_weights = np.sqrt(self.arrays["column_size"].to_numpy() / self.noise_prior.column_factors)
        estimator = root_weights[:, None] * np.linalg.pinv(nuisance * root_weights[:, None]).T
        adjusted, baselines, scales = np.empty_like(values), inputs.link.baselines, inputs.link.scales
        for genes in split_genes(*values.shape):
            fitted = (self.predict_columns(genes) - baselines[genes, None]) / scales[genes, None]
            adjusted[genes] = values[genes] - np.nan_to_num(values[genes] - fitted) @ estimator @ nuisance.T
        return adjusted

    def predict_columns(self, genes: Any, columns: Any = slice(None)) -> Float[np.ndarray, "gene column"]:
        """Return expression at the columns' times and conditions."""
        first, index = self.inputs.distinct_columns
        means = self.means[genes].reshape(-1, self.inputs.design.shape[1])
        return self.inputs.link.to_expression(means @ self.inputs.design[first].T).take(index[columns], axis=1)

    def find_outliers(self) -> dict[str, list[str]]:
        """Return the samples and the subjects whose variance is several times that of others in their condition."""
        prior, names = self.noise_prior, {}
        for kind, column, factors in (
            ("samples", "name", prior.column_factors),
            ("subjects", "subject", prior.subject_factors[self.inputs.subjects]),
        ):
            typical = pd.Series(factors).groupby(self.inputs.conditions).transform("median").to_numpy()
            names[kind] = list(
                np.unique(self.arrays[f"column_{column}"].to_numpy()[factors > OUTLIER_FACTOR * typical])
            )
        return names

    def predict(
        self, times: ArrayLike, genes: Any = slice(None), conditions: Any = slice(None)
    ) -> Float[np.ndarray, "gene condition time"]:
        """Return expression; NaN in a condition in which the gene has no value."""
        values = self.inputs.link.to_expression(self._interpolate(times, genes, conditions))
        return np.where(self.is_observed[genes][:, conditions, None], values, np.nan)

    def predict_interval(
        self, times: ArrayLike, genes: np.ndarray, level: float
    ) -> Float[np.ndarray, "2 gene condition time"]:
        """Between the knots, a curve is as uncertain as its roughness at the knots implies."""
        interpolator, count = self.knots.build_interpolator(times), self.inputs.condition_count
        variances = self._compute_moments(genes, np.kron(np.eye(count), interpolator)[None])[1].reshape(
            len(genes), count, -1
        )
        precision = np.linalg.inv(self.knots.compute_kernel() + 1e3)
        centered = self.means[genes] - self.means[genes].mean(axis=-1, keepdims=True)
        roughness = np.vecdot(centered @ precision, centered) / max(len(precision) - 1, 1)
        sds = np.sqrt(variances + roughness[..., None] * self.knots.compute_interpolation_variance(times))
        bounds = self._interpolate(times, genes, slice(None)) + np.multiply.outer([-1, 1], ndtri(0.5 + level / 2) * sds)
        return np.where(self.is_observed[genes, :, None], self.inputs.link.to_expression(bounds), np.nan)

    def compute_variances(
        self, times: ArrayLike, conditions: Sequence[int], gradients: Float[np.ndarray, "gene output condition time"]
    ) -> Float[np.ndarray, "gene output"]:
        """Return the posterior variance of functions of the predictions, to first order."""
        slopes = self.inputs.link.compute_slope(self._interpolate(times, slice(None), conditions)[:, None])
        readout = np.zeros((*gradients.shape[:2], *self.means.shape[1:]))
        readout[:, :, conditions] = gradients * slopes @ self.knots.build_interpolator(times)
        return self._compute_moments(np.arange(len(readout)), readout.reshape(*readout.shape[:2], -1))[1]

    def compute_difference_variances(
        self, readout: Float[np.ndarray, "output knot"], pair: Sequence[int], genes: np.ndarray
    ) -> Float[np.ndarray, "gene output"]:
        """Return the posterior variance of linear functions of two conditions' difference, on the model's scale."""
        signs = np.diff(np.eye(self.inputs.condition_count)[list(pair)], axis=0)
        return self._compute_moments(genes, np.kron(signs, readout)[None])[1]

    def compute_difference_sds(
        self, times: ArrayLike, pair: Sequence[int], genes: np.ndarray
    ) -> Float[np.ndarray, "gene time"]:
        """Return the posterior SD of the difference between two conditions' predictions."""
        variances = self.compute_difference_variances(self.knots.build_interpolator(times), pair, genes)
        modelled = self._interpolate(times, genes, pair)
        low, high = (self.inputs.link.to_expression(modelled[:, index]) for index in (0, 1))
        with np.errstate(invalid="ignore"):
            return np.sqrt(variances) * np.nan_to_num((high - low) / np.diff(modelled, axis=1)[:, 0], nan=1).clip(1e-9)

    def test_variation(self) -> Float[np.ndarray, " gene"]:
        """Return p-values against the hypothesis that a gene has one value at all times and in all conditions."""
        effect = np.kron(
            compute_root(1 + np.eye(self.inputs.condition_count)), compute_root(0.3 + self.knots.compute_trend_kernel())
        )
        return self._test_hypothesis(
            Hypothesis(effect[:, :0], effect[:, :0], effect), self.inputs, self.noise_prior, self.noise_posterior
        )

    def test_trend(self, conditions: Sequence[int]) -> Float[np.ndarray, " gene"]:
        """Return p-values against the hypothesis that a gene is constant in each of these conditions."""
        identity = np.eye(self.inputs.condition_count)
        chosen, others = identity[:, conditions], np.delete(identity, conditions, axis=1)
        coupled = chosen @ compute_root(1 + np.eye(len(conditions)))
        patterns = Hypothesis(
            flat=np.kron(identity, np.ones((len(self.knots.times), 1))),
            nuisance=np.kron(others, self._nuisance_root),
            effect=np.kron(coupled, compute_root(self.knots.compute_trend_kernel())),
        )
        return self._test_hypothesis(patterns, self.inputs, self.noise_prior, self.noise_posterior)

    def test_difference(
        self,
        conditions: Sequence[int],
        knot_weights: Float[np.ndarray, " knot"],
        part: Literal["all", "level", "shape"] = "all",
    ) -> Float[np.ndarray, " gene"]:
        """Return p-values against the hypothesis that the conditions have one curve, or one mean level, or one shape.

        Args:
            knot_weights: Of the mean that defines the level. The curves may differ at knots without weight.
        """
        identity, inside = np.eye(self.inputs.condition_count), (knot_weights > 0)[:, None]
        chosen, others = identity[:, conditions], np.delete(identity, conditions, axis=1)
        contrasts = chosen @ np.linalg.svd(np.ones((1, len(conditions))))[2][1:].T
        shared = np.column_stack([chosen.sum(axis=1), others])
        flat = [np.kron(shared, np.ones_like(inside))]
        nuisance = [np.kron(shared, self._nuisance_root), np.kron(contrasts, np.diag(~inside[:, 0]) * 1e4)]
        effect = np.kron(contrasts, inside * compute_root(1 + self.knots.compute_prior_kernel()))
        if part == "level":
            nuisance.append(np.kron(contrasts, inside * (self._nuisance_root - knot_weights @ self._nuisance_root)))
            effect = np.kron(contrasts, inside)
        elif part == "shape":
            flat.append(np.kron(contrasts, inside))
        # Lineages share their animals, whereas conditions without subjects have animals of their own.
        arms = self.arrays["condition_arm"].to_numpy()[conditions]
        has_animals = self.arrays.attrs.get("unknown_animals") and len(set(arms)) > 1
        inputs, prior, posterior = (
            self._animal_noise if has_animals else (self.inputs, self.noise_prior, self.noise_posterior)
        )
        if part == "shape" and inputs.link.pseudocount:
            fitted = np.zeros_like(self.means)
            fitted[:, conditions] = inputs.link.predict_fold_changes(self.means[:, conditions], knot_weights)
            inputs = replace(inputs, values=inputs.values - fitted.reshape(len(fitted), -1) @ inputs.design.T)
        return self._test_hypothesis(Hypothesis(np.hstack(flat), np.hstack(nuisance), effect), inputs, prior, posterior)

    def to_dataset(self) -> xr.Dataset:
        """Return the learned priors and the means, which `from_dataset` restores without fitting."""
        named = {
            f"{stage}.{each.name}": getattr(getattr(self, stage), each.name)
            for stage in ("noise_prior", "signal_prior")
            for each in fields(getattr(self, stage))
        }
        named |= {"means": self.means}
        return xr.Dataset(
            {name: ([f"{name}_{axis}" for axis in range(np.ndim(value))], value) for name, value in named.items()}
        )

    @classmethod
    def from_dataset(cls, arrays: xr.Dataset, time_axis: TimeAxis, saved: xr.Dataset | None) -> "GeneCurves":
        curves = cls(arrays, time_axis)
        if saved is None:
            return curves
        for stage, kind in (("noise_prior", NoisePrior), ("signal_prior", SignalPrior)):
            vars(curves)[stage] = kind(*(saved[f"{stage}.{each.name}"].to_numpy()[()] for each in fields(kind)))
        vars(curves)["means"] = saved["means"].to_numpy()
        return curves

    def _interpolate(self, times: ArrayLike, genes: Any, conditions: Any) -> Float[np.ndarray, "gene condition time"]:
        return self.means[genes][:, conditions] @ self.knots.build_interpolator(times).T

    def _compute_moments(self, genes: np.ndarray, readout: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        ratio_indices = self.noise_posterior.ratio_indices[genes]
        return signal.compute_moments(self.inputs, self.noise_prior, self.signal_prior, genes, ratio_indices, readout)

    @cached_property
    def _nuisance_root(self) -> Float[np.ndarray, "knot knot"]:
        genes = self.inputs.select_genes(noise.ROUND_GENE_COUNT)
        variances = np.nanvar(self.inputs.values[genes], axis=1) / self.inputs.units[genes] ** 2
        largest = np.quantile(variances / self.noise_posterior.scales[genes].min(axis=1), 0.99)
        return np.sqrt(NUISANCE_MARGIN * np.clip(largest, 1, 1e7)) * compute_root(self.knots.compute_kernel())

    @cached_property
    def _animal_noise(self) -> tuple[CurveInputs, NoisePrior, NoisePosterior]:
        """Treat each arm as one animal, and learn how animals vary from the majority of genes, which do not change."""
        inputs = self.inputs
        arms = np.unique(self.arrays["condition_arm"], return_inverse=True)[1][inputs.conditions]
        lineages = np.unique(self.arrays["condition_lineage"], return_inverse=True)[1]
        inputs = add_subjects(inputs, arms, has_free_shape=bool(inputs.cell_dof))  # stages may be separate captures
        shared = inputs.design @ np.kron(np.eye(lineages.max() + 1)[lineages], np.eye(len(self.knots.times)))
        null_inputs = replace(inputs, signal_basis=np.hstack([inputs.covariates, shared]))
        learned = noise.fit_noise_prior(null_inputs, (ANIMAL_RATIO_SD,), ANIMAL_CHANGED_FRACTION, self.noise_prior)
        prior = replace(learned, outlier_probability=0.0)
        posterior = self.noise_posterior
        probabilities = prior.compute_ratio_probabilities(inputs.features)
        return (
            inputs,
            prior,
            NoisePosterior(
                probabilities, np.broadcast_to(posterior.scales[:, :1], probabilities.shape), posterior.dofs
            ),
        )

    def _test_hypothesis(
        self, patterns: Hypothesis, inputs: CurveInputs, prior: NoisePrior, posterior: NoisePosterior
    ) -> np.ndarray:
        """Results are cached by their patterns, since tables, modules and reports ask for the same tests."""
        hypothesis = Hypothesis(*(inputs.design @ each[:, each.any(axis=0)] for each in patterns))
        if inputs.values is not self.inputs.values:
            return compute_p_values(inputs, prior, posterior, hypothesis)
        key = prior is self.noise_prior, *((each.shape, sha256(each.tobytes()).digest()) for each in patterns)
        if key not in self._p_values:
            self._p_values[key] = compute_p_values(inputs, prior, posterior, hypothesis)
        return self._p_values[key].copy()


def _infer_noise(inputs: CurveInputs, prior: NoisePrior) -> NoisePosterior:
    residuals = noise.compute_residuals(inputs, prior, np.arange(len(inputs.values)))
    return noise.compute_posterior(residuals, prior, inputs.features)
