"""The public bulk studies, with their sample tables' columns under common names."""

import pandas as pd

from jaxbasis.datasets import path

STUDIES = {
    "fission": ("counts.csv.gz", {"strain": "condition", "minute": "time"}),
    "liver": ("counts.csv", {"diet": "condition", "hour": "time"}),
    "shock": ("counts.csv.gz", {"group": "condition"}),
    "bcell": ("counts.csv", {"group": "condition", "time_h": "time"}),
}


def read_study(name):
    """Return the counts by gene and sample, and the sample table."""
    file, columns = STUDIES[name]
    samples = pd.read_csv(path(f"{name}/samples.csv"), index_col="sample").rename(columns=columns)
    samples["time"] = samples["time"].astype(str).str.removeprefix("T").astype(float)
    return pd.read_csv(path(f"{name}/{file}"), index_col=0)[samples.index], samples
