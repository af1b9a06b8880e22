"""Decompositions that were saved in earlier formats."""

import re

import numpy as np

from jaxbasis.storage import Stored


def migrate_format_1(stored: Stored) -> Stored:
    """Format 1 has no subjects or covariates. Its `predict` was the reconstruction from the bases, and stays so."""
    arrays = stored.groups["fit"]
    blank = ("column", np.full(arrays.sizes["column"], ""))
    arrays = arrays.assign(
        column_name=blank,
        column_subject=blank,
        column_share=("column", np.ones(arrays.sizes["column"])),
        column_depth=arrays["column_size"],
        column_covariates=(("column", "covariate"), np.zeros((arrays.sizes["column"], 0))),
        condition_arm=("condition", arrays["condition"].to_numpy()),
        condition_lineage=("condition", np.full(arrays.sizes["condition"], "")),
    )
    logged = re.search(r"log2\(count \+ ([\d.]+)\)", " ".join(stored.metadata["notes"]))
    if logged and not stored.metadata["single_cells"]:
        arrays.attrs["pseudocount"] = float(logged[1])
    metadata = {**stored.metadata, "stage_times": {}, "predicts_reconstruction": True}
    return stored._replace(groups={**stored.groups, "fit": arrays}, metadata=metadata)
