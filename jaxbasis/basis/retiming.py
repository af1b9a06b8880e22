"""The fitted genes under other plausible times, from which the spread of the results learns of uncertain ones."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from jaxbasis.basis.measurements import Measurements
from jaxbasis.data.observations import Transform
from jaxbasis.data.pooling import assign_pools, pool_means
from jaxbasis.data.scales import recover_counts
from jaxbasis.data.time_axis import TimeAxis
from jaxbasis.data.timecourse import TimeCourse

TIME_DRAW_COUNT = 12


def iterate_retimed(
    data: TimeCourse, arrays: xr.Dataset, transform: Transform, axis: TimeAxis, order: xr.Dataset
) -> Iterator[Measurements]:
    """Pool the cells again for some posterior draws of their times. `order` gives the genes and conditions."""
    if data.time_draws is None:
        return
    arrays = arrays.sel(gene=order["gene"])
    genes, conditions = (getattr(data, f"{name}s").get_indexer(order.indexes[name]) for name in ("gene", "condition"))
    baseline, scale = (arrays[name].to_numpy()[:, None] for name in ("baseline", "scale"))
    depths = arrays["size_factor"].to_numpy() if "size_factor" in arrays else np.ones(len(data.samples))
    counts = recover_counts(data.blocks, transform == "scale") if "log_base" in arrays.attrs else None
    membership, groups = data.membership[:, conditions], np.zeros(len(depths), dtype=int)
    poolings = [
        assign_pools(np.broadcast_to(draw[:, None], membership.shape), membership, groups)
        for draw in data.time_draws[:: -(-len(data.time_draws) // TIME_DRAW_COUNT)]
    ]
    all_means = pool_means(data.blocks if counts is None else counts.values, poolings, depths)
    for pools, means in zip(poolings, (each[genes] for each in all_means), strict=True):
        if transform == "counts" or counts is not None:
            means = np.log(means + arrays.attrs.get("pseudocount", 1)) / np.log(arrays.attrs.get("log_base", 2))
        time, condition, size = (pools.columns[name].to_numpy() for name in ("time", "condition", "size"))
        yield Measurements((means - baseline) / scale, axis.to_input(time), condition, size, len(conditions))
