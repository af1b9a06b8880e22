"""Initialization. The first curves depend on the data alone, so that all seeds converge to the same optimum."""

import numpy as np
from jaxtyping import Float

from jaxbasis.basis.measurements import Pooled
from jaxbasis.basis.networks import BasisNetwork, draw_parameters
from jaxbasis.data.time_axis import INPUT_LIMIT

MAX_PATTERN_COUNT = 2000
Curves = Float[np.ndarray, "curve time"]


def initialize_parameters(network: BasisNetwork, basis_count: int, seed: int) -> dict[str, np.ndarray]:
    """Return a prior draw, with the first layer's units moved to turn at even steps along the time axis."""
    parameters = draw_parameters(network, basis_count, np.random.default_rng(seed))
    for name, kernel in parameters.items():
        bias = name.replace("kernel", "bias")
        if name.endswith("kernel") and kernel.shape[1] == 1 and bias in parameters:
            parameters[bias] = -kernel[:, 0] * np.linspace(-INPUT_LIMIT, INPUT_LIMIT, kernel.shape[2], dtype=np.float32)
    return parameters


def sample_filled_patterns(data: Pooled) -> Curves:
    """Return some patterns, with missing values filled from the nearest times, to make conditions comparable."""
    step = -(-data.total[..., 0].size // MAX_PATTERN_COUNT)
    total, size = data.total[:, ::step], data.size[:, ::step]
    proximity = (np.abs(data.time[:, None] - data.time) + np.float32(0.05)) ** -4
    return ((total @ proximity) / np.maximum(size @ proximity, 1e-12)).reshape(-1, len(data.time))


def find_typical_shapes(patterns: Curves, shape_count: int) -> Curves:
    """Spherical k-means, grown by halving the worst-fitted group along its main direction. Rows have unit length."""
    groups = np.zeros(len(patterns), dtype=int)
    shapes = _compute_group_directions(patterns, groups, 1)
    for new_group in range(1, shape_count):
        lengths = np.maximum(np.einsum("pt,pt->p", patterns, shapes[groups]), 0)
        errors = np.maximum(np.einsum("pt,pt->p", patterns, patterns) - lengths**2, 1e-12)
        members = np.flatnonzero(groups == np.bincount(groups, errors).argmax())
        residuals = patterns[members] - lengths[members, None] * shapes[groups[members]]
        scores = residuals @ residuals[errors[members].argmax()]
        for _ in range(4):  # power iteration
            scores = residuals @ _normalize_rows(scores @ residuals)
        groups[members[scores > np.median(scores)]] = new_group
        for _ in range(2):
            shapes = _compute_group_directions(patterns, groups, new_group + 1)
            groups = np.argmax(patterns @ shapes.T, axis=1)
    return shapes


def _compute_group_directions(patterns: Curves, groups: np.ndarray, group_count: int) -> Curves:
    return _normalize_rows((groups == np.arange(group_count)[:, None]).astype(np.float32) @ patterns)


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-20)
