"""The number of bases, by the error on values that the fit has not seen."""

import numpy as np
import pandas as pd
from tqdm import tqdm

from jaxbasis.basis.batches import BatchedData
from jaxbasis.basis.fit import Estimate, initialize_estimate, run_ascent, select_device
from jaxbasis.basis.measurements import Measurements, Pooled
from jaxbasis.basis.networks import BasisNetwork
from jaxbasis.basis.options import Options

MAX_BASIS_COUNT = 24
MAX_PATTERN_COUNT = 4000
MIN_PATTERN_COUNT = 1000
FOLD_COUNT = 10
MIN_COLUMN_COUNT = 6  # with fewer in every condition, the loss of one says little of what all of them support
MIN_BIN_COUNT = 15
CAPACITY_MULTIPLE = 8  # one compiled program serves this many numbers of bases
EARLY_STOPPING_ROUNDS = 3
MAX_ERROR_RATIO = 1.02  # to the lowest, at which errors tie


def can_hold_out(data: Measurements) -> bool:
    return bool(np.bincount(data.condition).max() >= MIN_COLUMN_COUNT)


def get_capacity(basis_count: int) -> int:
    return basis_count + -basis_count % CAPACITY_MULTIPLE


def compute_held_out_errors(
    data: Measurements, max_count: int, network: BasisNetwork, options: Options, progress: tqdm
) -> pd.Series:
    """Return the root mean squared error with 1, 2, ... bases, until several more bring no gain."""
    is_binned = np.mean(data.size) > 2 and len(np.unique(data.time)) >= MIN_BIN_COUNT
    data, errors = data.subsample_genes(MAX_PATTERN_COUNT), pd.Series(dtype=float).rename_axis("n_bases")
    training, held_out = (_split_times if is_binned else _split_values)(data)
    with select_device(data):
        batched = BatchedData(training)
        for count in range(1, min(max_count, MAX_BASIS_COUNT) + 1):
            progress.set_description_str(f"Trying {count} bases", refresh=False)
            start = initialize_estimate(training, count, network, options)
            result = run_ascent(batched, start, network, options, progress, get_capacity(count))
            errors[count] = _compute_rmse(held_out, result.estimate)
            if count >= select_basis_count(errors) + EARLY_STOPPING_ROUNDS:
                break
    return errors


def _compute_rmse(data: Pooled, estimate: Estimate) -> float:
    residuals = data.total - data.size * np.tensordot(estimate.weights.mean, estimate.bases, (0, 0))
    squares = np.sum(residuals**2 / np.where(data.size > 0, data.size, 1), dtype=float)
    return float(np.sqrt((data.scatter + squares) / data.value_count))


def select_basis_count(errors: pd.Series) -> int:
    """Return the fewest bases whose error ties with the lowest."""
    return int((errors <= MAX_ERROR_RATIO * errors.min()).idxmax())


def _split_times(data: Measurements) -> tuple[Pooled, Pooled]:
    """Hold out every fourth bin of cells for all genes.

    Genes share their cells' chance states. Were a bin seen for some genes, a basis that follows those would seem good.
    """
    held_out = np.unique(data.time, return_inverse=True)[1] % 4 == 2
    return data.pool_columns(~held_out), data.pool_columns(held_out)


def _split_values(data: Measurements) -> tuple[Pooled, Pooled]:
    """Partition the genes into folds that each lose other columns, and treat the folds as further conditions.

    Within a fold the genes still share their times, which keeps the fit as fast as one without missing values.
    """
    fold_count = min(FOLD_COUNT, int(np.bincount(data.condition).max()))
    order = np.lexsort((data.time, data.condition))
    fold_of_column = np.argsort(order) % fold_count
    # A small table's genes go into several folds, so that enough of its values are held out.
    gene_count = len(data.values)
    fold_size = min(gene_count, max(gene_count // fold_count, MIN_PATTERN_COUNT // fold_count // data.n_conditions, 1))
    genes = np.resize(np.random.default_rng(0).permutation(gene_count), (fold_count, fold_size)).T

    def pool_part(held_out: bool) -> Pooled:
        fold, column = np.nonzero((fold_of_column == np.arange(fold_count)[:, None]) == held_out)
        values = data.values[genes[:, fold], column]
        condition = fold * data.n_conditions + data.condition[column]
        stacked = Measurements(values, data.time[column], condition, data.size[column], fold_count * data.n_conditions)
        return stacked.pool_columns()

    return pool_part(held_out=False), pool_part(held_out=True)
