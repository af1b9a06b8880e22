"""Estimate a posterior's shape, so that NUTS sees something close to a standard normal."""

from typing import Any

import numpy as np
from jaxtyping import Float

from jaxbasis.inference.density import Vector

MAX_DENSE_SIZE = 3000  # parameters; beyond that, applying a full matrix costs more than it saves
MIN_CURVATURE = 0.003  # of the curvature along the axes
MIN_PRIOR_DRAW_COUNT = 20

type Metric = Float[Any, "parameter white"] | Vector  # turns a white step into the parameters'; a diagonal if 1-D


def invert_hessian(hessian: Float[np.ndarray, "parameter parameter"], scale: Vector) -> Metric:
    """The metric of a Laplace approximation. It never moves a parameter whose `scale` is 0."""
    scaled = np.nan_to_num(scale[:, None] * (hessian + hessian.T) / 2 * scale)
    curvatures, directions = np.linalg.eigh(scaled)
    # The symmetric root does not depend on how rounding turns the directions of equal curvature.
    root = directions / np.sqrt(np.maximum(np.abs(curvatures), MIN_CURVATURE)) @ directions.T
    return scale[:, None] * root * (scale > 0)


def update_metric(
    metric: Metric, positions: Float[np.ndarray, "draw parameter"], white_gradients: Float[np.ndarray, "draw white"]
) -> Metric:
    """Fit the geometric mean of the draws' covariance and the inverse covariance of their gradients.

    For a Gaussian the two estimates' errors cancel, so this needs far fewer draws than parameters.
    """
    positions, gradients = positions - positions.mean(0), (white_gradients - white_gradients.mean(0)).T
    if metric.ndim == 1:
        squares = np.divide((positions**2).sum(0), metric**2, out=np.zeros_like(metric), where=metric > 0)
        return metric * ((squares + MIN_PRIOR_DRAW_COUNT) / ((gradients**2).sum(1) + MIN_PRIOR_DRAW_COUNT)) ** 0.25
    is_free = metric.any(1)
    free, gradients = np.ix_(is_free, is_free), gradients[is_free]
    white = np.linalg.solve(metric[free], positions.T[is_free])
    span = np.linalg.qr(np.hstack([white, gradients]))[0]  # the draws say nothing about other directions
    prior = max(MIN_PRIOR_DRAW_COUNT, len(white)) * np.eye(span.shape[1])  # the metric counts as this many draws
    of_draws, of_gradients = (part @ part.T + prior for part in (span.T @ white, span.T @ gradients))
    root = np.linalg.cholesky(of_gradients)
    inverse_root = np.linalg.inv(root)
    covariance = inverse_root.T @ _compute_square_root(root.T @ of_draws @ root) @ inverse_root
    updated = metric.copy()
    updated[free] += metric[free] @ span @ (_compute_square_root(covariance) - np.eye(len(root))) @ span.T
    return updated


def _compute_square_root(matrix: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.abs(values)) @ vectors.T
