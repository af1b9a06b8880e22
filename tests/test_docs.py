"""The manual's code runs, its commands parse, and its links resolve."""

import re
import shlex
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxbasis as jb
from experiments.trials.designs import simulate_bulk
from jaxbasis.cli import build_parser

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# A block is skipped if the line above it is `<!-- not run: why -->`.
PYTHON_BLOCK = re.compile(r"(<!-- not run: .*? -->\s*)?```python\n((?s:.*?))```")


def extract_code(page):
    return [code for skip_marker, code in PYTHON_BLOCK.findall(page.read_text(encoding="utf-8")) if not skip_marker]


@pytest.fixture(scope="module")
def user_directory(tmp_path_factory, quick_compilation):
    """The files that the manual names. All hold the same cells, so that their fits share a compiled program."""
    directory, simulated = tmp_path_factory.mktemp("manual"), jb.simulate_cells()
    cells = simulated.to_anndata()
    cells.var_names = pd.Index(["Fos", "Egr1", "Aicda", *cells.var_names[3:]], dtype=object)
    obs = cells.obs
    obs["pseudotime"] = obs["dpt_pseudotime"] = obs["decipher_time"] = obs["time"]
    obs["stage"], obs["genotype"] = 5 * obs["rough_time"], obs["condition"].cat.rename_categories(["WT", "KO"])
    cells.obsm["cell_weights"] = np.eye(2)[obs["condition"].cat.codes]
    for name, part in {"cells": cells, "healthy": cells[::2], "aml": cells[1::2]}.items():
        part.copy().write_h5ad(directory / f"{name}.h5ad")

    bulk, _ = simulate_bulk("repeated", 0, gene_count=300)
    bulk.to_df().T.set_axis(cells.var_names).to_csv(directory / "counts.csv")
    groups = bulk.obs["condition"].str.title()
    bulk.obs.assign(group=groups).rename(columns={"time": "time_h", "subject": "patient"}).drop(
        columns="condition"
    ).to_csv(directory / "samples.csv")
    (directory / "hallmark.gmt").write_text("\t".join(["MOVED", "", *cells.var_names[:30]]))
    (directory / "transcription_factors.txt").write_text("\n".join(cells.var_names[::3]))
    (directory / "out").mkdir()
    jb.decompose(cells, n_bases=5, time="time", condition="condition").save(directory / "out/fit.nc")
    return directory


def shorten_sampling(infer_time, *data, **options):
    """NUTS is tested elsewhere, so here it gets few draws."""
    if options.get("model") == "paper":
        options |= {"chains": 2, "max_draws": 60}
    return infer_time(*data, **options)


@pytest.mark.filterwarnings("ignore::jaxbasis.ConvergenceWarning")
@pytest.mark.parametrize(
    "page", [page for page in MANUAL if extract_code(page) and page.name != "fork.md"], ids=lambda page: page.name
)
def test_python_runs_and_its_fits_follow_their_data(page, user_directory, monkeypatch, request):
    """tests/test_forks.py runs the forking page."""
    if re.search(r"(dentate_gyrus|paul15)\(\)", "".join(extract_code(page))):
        monkeypatch.setenv("JAXBASIS_DATA", str(request.getfixturevalue("real_data")))  # absolute, before chdir
    monkeypatch.chdir(user_directory)
    monkeypatch.setattr(jb, "infer_time", partial(shorten_sampling, jb.infer_time))
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **__: None)  # it would look for a cluster
    namespace = {"__name__": "manual"}
    for code in extract_code(page):
        exec(compile(code, page.name, "exec"), namespace)
    for result in namespace.values():
        if isinstance(result, jb.LatentTimePosterior):
            assert np.corrcoef(result.summary["mean"], result.observed["rough_time"])[0, 1] > 0.8
            assert result.summary["sd"].median() < result.observed["time_sd"].median()
        elif isinstance(result, jb.Decomposition):
            assert result.converged and 0 < result.noise_sd < np.inf and (result.weights >= 0).all()


def test_commands_parse():
    text = "\n".join(page.read_text(encoding="utf-8") for page in MANUAL)
    blocks = "".join(re.findall(r"^```(?:sh)?\n(.*?)```", re.sub(PYTHON_BLOCK, "", text), re.DOTALL | re.MULTILINE))
    commands = re.findall(r"^jaxbasis (.*)", blocks, re.MULTILINE)
    assert len(commands) > 10
    for command in commands:
        build_parser().parse_args(shlex.split(command, comments=True))


def test_links_resolve_to_files_and_headings():
    for page in [*MANUAL, *ROOT.glob("results/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{page.name} links to {path}#{anchor}"


def test_the_api_page_has_every_public_name():
    assert set(jb.__all__) <= set(re.findall(r"^\| `(\w+)", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE))


def test_every_public_name_has_a_docstring():
    for module in (jb, jb.plot):
        assert not [name for name in module.__all__ if not getattr(module, name).__doc__]
