"""The files that commands write."""

import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from jaxbasis.analysis.clusters import compute_module_probabilities
from jaxbasis.analysis.enrichment import COLUMNS, Enrichment
from jaxbasis.basis.result import Decomposition
from jaxbasis.cli._output import stage_output
from jaxbasis.plot.decomposition import bases_table
from jaxbasis.report.decomposition import GeneTables
from jaxbasis.storage import write_csv

REPORT = "report.html"
DERIVED_FILES = ("disruption.csv", "pairs.csv", "enrichment.csv", "module_enrichment.csv", "report-comparison.html")
DERIVED_FIGURES = [
    f"figures/{stem}*" for stem in ("bas", "comparison_", "largest_", "method", "module", "s[ai]m", "trend_")
]


@contextmanager
def stage_results(path: str, names: Collection[str], inputs: Collection[object] = ()) -> Iterator[Path]:
    """Stage output so that another analysis's report is kept, and a replaced fit's comparison is set aside."""
    directory = Path(path).expanduser()
    replaces_fit = "fit.nc" in names and (directory / "fit.nc").exists()
    superseded = [*DERIVED_FILES, *DERIVED_FIGURES] if replaces_fit else []
    with stage_output(path, names, inputs, superseded) as staging:
        yield staging
        earlier = directory / REPORT
        if earlier.is_file() and (analysis := _read_analysis_name(earlier)) != _read_analysis_name(staging / REPORT):
            shutil.copy2(earlier, staging / f"report-{analysis}.html")
            print(f"The earlier report is kept as report-{analysis}.html.")
    print(f"Open {earlier}")


def _read_analysis_name(report: Path) -> str:
    """The start of a report's title, as part of a file's name."""
    title = re.search(rb"<title>([A-Za-z][A-Za-z ]{0,40})", report.read_bytes())
    return "-".join(title[1].decode().lower().split()) if title else "earlier"


def write_decomposition(fit: Decomposition, tables: GeneTables, directory: Path) -> None:
    clusters, modules, trends = tables
    weights = fit.weights.stack(row=("gene", "condition")).T.to_pandas()
    write_csv(weights.rename_axis(columns=None).reset_index(), directory / "weights.csv")
    write_csv(bases_table(fit), directory / "bases.csv")
    write_csv(trends.reset_index(), directory / "trends.csv")
    probabilities = compute_module_probabilities(fit, clusters)
    assigned = probabilities.to_numpy()[range(len(clusters)), probabilities.columns.get_indexer(clusters)]
    write_csv(clusters.reset_index().assign(probability=assigned), directory / "clusters.csv")
    write_csv(modules.reset_index(), directory / "modules.csv")
    write_csv(fit.excluded, directory / "excluded.csv")
    fit.save(directory / "fit.nc")


def write_comparison(
    comparison: pd.DataFrame, pairs: pd.DataFrame, enrichment: Enrichment | None, directory: Path
) -> None:
    """With no gene sets, enrichment.csv holds just its header, so that an earlier run's cannot pass for this one's."""
    write_csv(comparison.rename_axis("gene").reset_index(), directory / "disruption.csv")
    write_csv(pairs, directory / "pairs.csv")
    write_csv(enrichment.table if enrichment else pd.DataFrame(columns=COLUMNS), directory / "enrichment.csv")
