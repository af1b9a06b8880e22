"""The scale on which curves are modelled. For cells' counts it is nearer to a true log than log(1 + count) is."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from jaxtyping import Float

from jaxbasis.curves.smoothing import Smoother

POOL_PSEUDOCOUNT = 3  # counts added to a shallow pool of cells; with fewer, the log's bias would depend on the depth


class Link(NamedTuple):
    """Subjects and conditions multiply a rate. log(1 + rate) would bend their effects by the gene's own curve."""

    baselines: Float[np.ndarray, " gene"]
    scales: Float[np.ndarray, " gene"]
    log_base: float | None  # of expression; None if the model takes expression as it is
    pseudocount: float  # of the model's log; 0 if the data are not counts

    @classmethod
    def from_arrays(cls, arrays: xr.Dataset) -> "Link":
        link = cls(
            arrays["baseline"].to_numpy(),
            arrays["scale"].to_numpy(),
            arrays.attrs.get("log_base"),
            arrays.attrs.get("pseudocount", 0),
        )
        if link.log_base is None:
            return link
        shallow = np.quantile(
            _compute_depths(arrays), 0.1, weights=arrays["column_size"].to_numpy(), method="inverted_cdf"
        )
        return link._replace(pseudocount=POOL_PSEUDOCOUNT / shallow)

    def transform(
        self, arrays: xr.Dataset, smoother: Smoother
    ) -> tuple[Float[np.ndarray, "gene column"], Float[np.ndarray, "gene column"] | None]:
        """Return the observations on the model's scale, and their variances if those were measured."""
        values, scales = arrays["values"].to_numpy(), self.scales[:, None]
        if (self.scales != 1).any() or self.baselines.any():
            values = self.baselines[:, None] + scales * values
        variances = arrays["variance"].to_numpy() * scales**2 if "variance" in arrays else None
        if self.log_base is None or variances is None:
            return values, variances
        rates = np.maximum(np.expm1(values * np.log(self.log_base)), 0)
        variances *= ((rates + 1) * np.log(self.log_base)) ** 2
        # The log of a noisy rate is too low on average. The second term removes that bias from deep pools.
        logs = np.log(rates + self.pseudocount) + variances / (2 * (rates + self.pseudocount) ** 2)
        # For the shallowest it is not enough. They get the log's tangent at a local mean, as a GLM's working response.
        depths, limit = _compute_depths(arrays), POOL_PSEUDOCOUNT / self.pseudocount
        is_shallow = depths < limit
        local = (
            smoother.smooth_values(rates, arrays["column_depth"].to_numpy(), limit)[:, is_shallow] + self.pseudocount
        )
        logs[:, is_shallow] = np.log(local) + (rates[:, is_shallow] + self.pseudocount) / local - 1
        return logs, variances

    def to_expression(self, modelled: np.ndarray) -> np.ndarray:
        if self.log_base is None:
            return modelled
        return np.log1p(np.maximum(np.exp(modelled) - self.pseudocount, 0)) / np.log(self.log_base)

    def compute_slope(self, modelled: np.ndarray) -> Any:
        """Return the derivative of `to_expression`."""
        if self.log_base is None:
            return 1.0
        return np.exp(modelled) / np.maximum(np.exp(modelled) - self.pseudocount + 1, 1) / np.log(self.log_base)

    def to_log_rate(self, modelled: np.ndarray) -> np.ndarray:
        """Return the log of the rate without most of the pseudocount, on which a fold change is a shift."""
        if not self.pseudocount:
            return modelled
        unit = 1 if self.log_base else np.log(2)
        return np.log(np.maximum(np.exp(modelled * unit) - self.pseudocount, 0) + self.pseudocount / 10) / unit

    def predict_fold_changes(self, curves: Float[np.ndarray, "gene condition knot"], weights: np.ndarray) -> np.ndarray:
        """Return how the curves would differ if they were multiples of one: the pseudocount bends such a difference."""
        unit = 1 if self.log_base else np.log(2)
        rates = np.maximum(np.exp(curves * unit) - self.pseudocount, 1e-3 * self.pseudocount)
        levels = (rates @ weights)[..., None]
        fitted = (
            np.log(levels * rates.sum(axis=1, keepdims=True) / levels.sum(axis=1, keepdims=True) + self.pseudocount)
            / unit
        )
        return fitted - fitted.mean(axis=1, keepdims=True)


def _compute_depths(arrays: xr.Dataset) -> Float[np.ndarray, " column"]:
    """Return the depth of unweighted cells that would be as precise as each pool."""
    return arrays["column_depth"].to_numpy() / arrays["column_share"].to_numpy()
