"""Beyond the paper: pathways and changed pairs on null and planted data, beside camera and preranked GSEA.

    python -m experiments.decomposition_pathways

It needs JAXBASIS_DATA. camera is run if R has limma and edgeR.
"""

import os
import sys

from experiments import harness
from experiments.trials.null_pathways import count_findings

DATASETS = [
    "constant bcell",
    "permuted fission",
    "permuted liver",
    "permuted shock",
    "residuals fission, planted",
    "residuals liver, planted",
]
SEEDS = range(3000, 3010)


def describe_method(rows):
    false_counts = f"{rows['false'].median():g}, {rows['false'].max()}"
    return false_counts if rows["power"].isna().all() else f"{false_counts}; power {rows['power'].mean():.2f}"


if __name__ == "__main__":
    if not os.environ.get("JAXBASIS_DATA"):
        sys.exit(print("Skipped: JAXBASIS_DATA is not set."))
    with harness.Experiment("decomposition", harness.build_parser(__doc__).parse_args()) as experiment:
        cases = [{"data": data, "seed": seed} for data in DATASETS for seed in SEEDS]
        table = experiment.run_sweep("pathways", count_findings, cases[10:11] if experiment.is_quick else cases)
        cells = table.groupby(["data", "method"], sort=False).apply(describe_method).unstack(sort=False)
        experiment.write_summary("pathways", cells.rename_axis(index="Data", columns=None).reset_index())
