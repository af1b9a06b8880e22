"""Other programs, run on the same data. Each needs software that `make setup` does not install."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pandas as pd
from scipy.stats import false_discovery_control

DIRECTORY = Path(__file__).parent


def list_installed(*methods):
    """tradeSeq runs in the Python that TRADESEQ_PYTHON names; the others need R with edgeR and limma."""
    has_r = (
        shutil.which("Rscript")
        and not subprocess.run(["Rscript", "-e", "library(edgeR)"], capture_output=True).returncode
    )
    return [name for name in methods if (os.environ.get("TRADESEQ_PYTHON") if name == "tradeSeq" else has_r)]


def order_cells(method, values):
    """Palantir's or DPT's time from the first cell. They run in the Python that PALANTIR_PYTHON names."""
    with tempfile.TemporaryDirectory() as name:
        values.to_csv(Path(name, "values.csv"))
        command = [os.environ["PALANTIR_PYTHON"], DIRECTORY / "pseudotime.py", method, name]
        subprocess.run(command, check=True, capture_output=True)
        return pd.read_csv(Path(name, "result.csv"), index_col=0)["time"]


def run_peer(method, counts, samples, gene_sets=None):
    """Return which genes, or gene sets, the method calls at a false discovery rate of 5%, and its seconds."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        counts.to_csv(directory / "counts.csv")
        samples.to_csv(directory / "samples.csv")
        (directory / "sets.tsv").write_text(
            "".join("\t".join([name, *genes]) + "\n" for name, genes in (gene_sets or {}).items())
        )
        if method == "tradeSeq":
            command = [os.environ["TRADESEQ_PYTHON"], DIRECTORY / "tradeseq_test.py"]
        else:
            command = ["Rscript", DIRECTORY / "bioconductor.R", method]
        subprocess.run([*command, directory], check=True, capture_output=True)
        result = pd.read_csv(directory / "result.csv")
    calls = false_discovery_control(result["p_value"].fillna(1)) <= 0.05
    return pd.Series(calls, list(gene_sets or counts.index)), result["seconds"].iloc[0]
