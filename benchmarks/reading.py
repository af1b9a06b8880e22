"""Read a table of 20,000 genes x 250 samples, saved with each spelling of numbers."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import jaxbasis as jb
from benchmarks.harness import save_rows, time_call

DIALECTS = {"plain": {}, "decimal commas": {"sep": ";", "decimal": ","}, "quoted decimal commas": {"decimal": ","}}

if __name__ == "__main__":
    table = pd.DataFrame(np.random.default_rng(0).lognormal(3, 2, (20_000, 250)).round(3))
    table = table.add_prefix("gene_", axis="index").rename_axis("gene")
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        for name, options in DIALECTS.items():
            table.to_csv(path := Path(directory, "table.csv"), **options)
            seconds, course = time_call(partial(jb.read, path), 5)
            np.testing.assert_array_equal(course.values, table)
            rows.append({"case": name, "seconds": seconds})
    save_rows("reading", [row | {"ratio_to_plain": row["seconds"] / rows[0]["seconds"]} for row in rows])
