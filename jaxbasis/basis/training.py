"""The data that the bases are fitted to: without subjects' and covariates' effects, and in a canonical order."""

import numpy as np
import xarray as xr
from jaxtyping import Int

from jaxbasis.curves.posterior import GeneCurves
from jaxbasis.curves.testing import FDR, adjust_p_values
from jaxbasis.curves.variance import quantize_points

MIN_GENE_COUNT, MAX_GENE_COUNT = 50, 2000


def arrange_observations(curves: GeneCurves, keeps_order: bool) -> tuple[xr.Dataset, Int[np.ndarray, " gene"]]:
    """Return a copy of the observations, in an order that the input's does not affect, and the genes' indices.

    A user's model may index genes and conditions by position, so it needs `keeps_order`.
    """
    arrays = curves.arrays[["values", "column_time", "column_condition", "column_size", "column_name", "condition"]]
    sizes = arrays["column_size"] / curves.noise_prior.column_factors
    arrays = arrays.assign(values=(("gene", "column"), curves.adjusted_values), column_size=sizes)
    if keeps_order:
        return arrays.copy(deep=True), np.arange(arrays.sizes["gene"])
    genes, conditions = curves.inputs.gene_order, np.argsort(arrays["condition"].to_numpy().astype(str))
    arrays = arrays.assign(column_condition=("column", np.argsort(conditions)[arrays["column_condition"]]))
    columns = np.lexsort([arrays[f"column_{name}"].to_numpy() for name in ("name", "time", "condition")])
    # Indexing one axis at a time is several times faster than both at once.
    is_sorted = np.array_equal(columns, np.arange(len(columns)))
    return arrays.isel(gene=genes, condition=conditions).isel(column=slice(None) if is_sorted else columns), genes


def select_training_genes(curves: GeneCurves) -> Int[np.ndarray, " gene"]:
    """Return genes that change, taken in turn from each group of similar shapes, strongest first.

    The model charges every gene for every basis, so flat genes or a common pattern would crowd out a rare one.
    """
    p_values = np.nan_to_num(curves.test_variation(), nan=1)
    count = max(np.sum(adjust_p_values(p_values) <= FDR), MIN_GENE_COUNT)
    genes = np.lexsort((curves.inputs.level_ranks, p_values))[:count]
    if len(genes) <= MAX_GENE_COUNT:
        return genes
    shapes = curves.means[genes].reshape(len(genes), -1)
    shapes = shapes - shapes.mean(axis=1, keepdims=True)
    amplitudes = np.linalg.norm(shapes, axis=1)
    groups = quantize_points(shapes / amplitudes[:, None])
    order = np.lexsort((-amplitudes, groups))
    rank_in_group = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return genes[order[np.lexsort((-amplitudes[order], rank_in_group))[:MAX_GENE_COUNT]]]
