"""Public data sets: read from the directory in `JAXBASIS_DATA`, or else downloaded once and verified."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

import pandas as pd

from jaxbasis.basis.simulate_bulk import simulate_patients as simulate_patients
from jaxbasis.errors import InputError

if TYPE_CHECKING:
    from anndata import AnnData

DEFAULT_HOST = "https://raw.githubusercontent.com"


class Source(NamedTuple):
    """A file's directory on GitHub, and its expected checksum."""

    directory: str  # owner/repository/commit/path
    sha256: str


_DPGP = "PrincetonUniversity/DP_GP_cluster/eec12e74219f916aa86e253783905f7b5e30f6f4/test"
_TRADESEQ = "Bio-Babel/tradeSeq-python/671060e658feb998f21e9d08ab4e832c496f3c17/tradeseq/resources"
_CELLRANK = "theislab/cellrank/286ebcf575e9dd1a548bdfeaf994a16067691f40/tests/_ground_truth_adatas"
_DGPLVM = "Soham6298/DGP-LVM/da6c3fbca593acea41d67c53484105315c82d2c8/case study data"
_HSGP = "Soham6298/Latent-Composite-HSGPs/c33a504c563720e4a19c3736272156df30666755/casestudydata"
_GSEAPY = "zqfang/GSEApy/08cb2b689def365f7dee1f5da50c49d3a149cf5a/tests/extdata"
_SCENIC = "aertslab/pySCENIC/06bafba412792f6efa5a552a23bb221cc3bdea1b/resources"
DOWNLOADABLE_FILES = {
    "dpgp/test.txt": Source(_DPGP, "fb6b8d2f4f256d1f00fb7eaade5a30479d8344437dbf9957bdc8c22f3eb59dd0"),
    "dpgp/test_rep2.txt": Source(_DPGP, "556e8e8407809b0cd6fefde46fdd53660872eb49db3c4bb57915927992cf49cc"),
    "paul15/paul15_tradeseq.h5ad": Source(
        _TRADESEQ, "bf11293b3c0a6f5e4100d08aa7ffb07cf48e76541fca03c45b8f8b756967a5fd"
    ),
    "dentate_gyrus/adata_100.h5ad": Source(
        _CELLRANK, "4fd000861ed6c09ec0f70bdc7cd445988b1ede6ea53f6cf4ff6bf1817687787e"
    ),
    "cell_cycle/DGPLVMcasestudydata.RData": Source(
        _DGPLVM, "2219d3ba73fac03b994e0101c6a925345d02b77a3324e200adb3d7cd757977df"
    ),
    "erythroid/obs.csv": Source(_HSGP, "78b38f2bb4456c6c15adc2aded68b8a6560569a2a12b76006194350afcdca345"),
    "erythroid/spliced_layer.csv": Source(_HSGP, "41a970b4e064ca07db10d1b85957762f43b23fbf405a2485f324e3c9bd490acf"),
    "erythroid/velocity_layer.csv": Source(_HSGP, "27a2f20de575902f2afb9f5219cbe293ed06aa9d1cc8747a5e9861944cdb2174"),
    "gene_sets/h.all.v7.0.symbols.gmt": Source(
        _GSEAPY, "4803c09aae50bbd96d53fc681bd5545a4c89278993c15145dd7b7c994f893516"
    ),
    "gene_sets/lambert2018.txt": Source(_SCENIC, "373b64d3dbc058a7388b795b396cd28dddbf79480ad1cb21ec9fa7a8fc93c27d"),
    "gene_sets/mm_mgi_tfs.txt": Source(_SCENIC, "69a5e70c0fcf16443e2c6dc77735c5b5118964f3caa6e03eead2b6e9cfce1870"),
}
# Converted from R data files, so there is nothing to download.
CONVERTED_FILES = (
    *(f"{name}/{table}.csv" for name in ("bcell", "liver") for table in ("counts", "samples")),
    *(f"{name}/{table}" for name in ("fission", "shock") for table in ("counts.csv.gz", "samples.csv")),
    *(f"{name}/{name}.h5ad" for name in ("fucci_ipsc", "guo", "kouno")),
    *(f"yeast/{table}.csv" for table in ("log_ratios", "phases", "samples")),
    *(f"cell_cycle/{table}.csv" for table in ("cells", "expression", "velocity")),
)


@dataclass(frozen=True, eq=False)
class TimedCells:
    """Arguments for `infer_time`, all with the same cells in the same order.

    Attributes:
        values: Expression, as cells x genes.
        velocity: RNA velocity, of the same shape.
        time: Each cell's observed time.
    """

    values: pd.DataFrame
    velocity: pd.DataFrame
    time: pd.Series


def path(name: str) -> Path:
    """Return the local path of a public file such as `dpgp/test.txt`, and download it first if necessary.

    Raises:
        InputError: If `name` is unknown, `JAXBASIS_DATA` is set and lacks it, or its download fails.
    """
    known_names = (*DOWNLOADABLE_FILES, *CONVERTED_FILES)
    if name not in known_names:
        raise InputError(f"There is no public file {name!r}; choose one of {', '.join(known_names)}.")
    if data_directory := os.environ.get("JAXBASIS_DATA"):
        file = Path(data_directory, name).expanduser().absolute()
        if not file.is_file():
            download_hint = ", or unset JAXBASIS_DATA to download it" * (name in DOWNLOADABLE_FILES)
            raise InputError(f"JAXBASIS_DATA has no {name}; put it at {file}{download_hint}.")
        return file
    if name in CONVERTED_FILES:
        raise InputError(f"{name} has no download; set JAXBASIS_DATA to a directory that contains it.")
    return _download_file(name)


def _download_file(name: str) -> Path:
    import pooch

    source, file = DOWNLOADABLE_FILES[name], Path(name)
    url = f"{os.environ.get('JAXBASIS_MIRROR') or DEFAULT_HOST}/{quote(source.directory)}/{file.name}"
    manual_steps = f"download it manually to DIRECTORY/{name} and set JAXBASIS_DATA=DIRECTORY"
    try:
        return Path(pooch.retrieve(url, source.sha256, file.name, pooch.os_cache("jaxbasis-data") / file.parent))
    except OSError as error:
        raise InputError(f"Could not download {url} ({type(error).__name__}); try again, or {manual_steps}.") from error
    except ValueError as error:
        raise InputError(f"{url} does not have the expected SHA-256; if you trust it, {manual_steps}.") from error


def paul15() -> "AnnData":
    """Load 2,660 mouse blood cells, for `time="pseudotime", lineages="cell_weights"`: 0 is myeloid, 1 erythroid."""
    from anndata import read_h5ad

    return read_h5ad(path("paul15/paul15_tradeseq.h5ad"))


def dentate_gyrus() -> "AnnData":
    """Load 100 mouse hippocampal cells, with the layers and latent time that scVelo computed."""
    from anndata import OldFormatWarning, read_h5ad

    with warnings.catch_warnings(action="ignore", category=OldFormatWarning):  # one for each of the file's elements
        return read_h5ad(path("dentate_gyrus/adata_100.h5ad"))


def cell_cycle() -> TimedCells:
    """Load 1,067 human cells and 12 genes. Time is the measured phase of the cycle, in [0, 1]; 107 cells have none."""
    from rdata import read_rds

    table = read_rds(path("cell_cycle/DGPLVMcasestudydata.RData")).rename(columns=str)
    table.index = pd.Index(table.pop("names").tolist(), name="cell")
    genes = [name for name in table if f"{name}_velo" in table]
    velocity = table[[f"{gene}_velo" for gene in genes]].set_axis(genes, axis="columns")
    return TimedCells(table[genes], velocity, table["cell_cycle_hrs"])


def erythroid() -> TimedCells:
    """Load 9,815 mouse embryo cells and 14 genes, not logged. Time is one of 7 stages, from 0 to 1."""
    values, velocity, cells = (
        pd.read_csv(path(f"erythroid/{name}.csv"), index_col=0).rename_axis("cell")
        for name in ("spliced_layer", "velocity_layer", "obs")
    )
    return TimedCells(values, velocity.loc[values.index], cells.loc[values.index, "numerical_prior"])
