"""The experiments' shared command-line options, sweeps and output files."""

import argparse
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import jaxbasis as jb
from experiments.provenance import RESULTS, ROOT, write_results

WORK_DIRECTORY = ROOT / "out"


def build_parser(description: str) -> argparse.ArgumentParser:
    """Return a parser of the options that all experiments share."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="run at a small size, into out/quick")
    parser.add_argument("--out", type=Path, help="write to this directory instead of results/")
    parser.add_argument("--workers", type=int, help="local processes; by default, one for each core")
    parser.add_argument("--scheduler", help="the address of a Dask scheduler to run the trials on")
    parser.add_argument("--redraw", action="store_true", help="fit nothing: summarise the existing tables")
    parser.add_argument("--only", nargs="+", metavar="TABLE", help="fit only for these tables; redraw from the rest")
    return parser


class Experiment:
    """One run of a script, as a `with` block. If any trial failed, the script fails once it has written the rest."""

    def __init__(self, topic: str, options: argparse.Namespace) -> None:
        self.options, self.is_quick = options, options.quick
        self.root_directory = options.out or (WORK_DIRECTORY / "quick" if options.quick else RESULTS)
        self.output_directory = self.root_directory / topic
        self.work_directory = WORK_DIRECTORY if self.root_directory == RESULTS else self.root_directory
        self.failures: list[str] = []
        self.table_names: list[str] = []

    def __enter__(self) -> "Experiment":
        self.output_directory.mkdir(parents=True, exist_ok=True)
        # Workers inherit these, and so load the programs that another has compiled.
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(self.work_directory.absolute() / "compiled"))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        if not error_type and (unknown := set(self.options.only or ()) - set(self.table_names)):
            self.failures.append(f"--only names no table {unknown.pop()}; this run has {', '.join(self.table_names)}.")
        if self.failures:
            sys.exit("\n".join(self.failures))

    def run_sweep(self, name: str, function: Callable, cases: list[dict]) -> pd.DataFrame:
        """Write NAME.csv and NAME.json, and return the rows that did not fail."""
        path = self.output_directory / f"{name}.csv"
        self.table_names.append(name)
        if not self.options.redraw and name in (self.options.only or [name]):
            execution = {"workers": self.options.workers, "scheduler": self.options.scheduler}
            table = jb.sweep(function, cases, self.work_directory / "trials" / name, timings=True, **execution)
            trials = table[~table[list(cases[0])].astype(str).duplicated()]
            totals = {f"trials_{column}": round(trials[column].sum(), 1) for column in ("cpu_seconds", "wall_seconds")}
            seeds = sorted({case["seed"] for case in cases})
            write_results(path, table, seeds, trials=len(trials), failed=int(trials["error"].count()), **totals)
        elif not path.exists():
            sys.exit(f"There is no {path} to redraw from; run without --redraw and --only first.")
        return self._read_successful_rows(name)

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        """Write NAME.csv and NAME.json for a table that was computed without a sweep."""
        write_results(self.output_directory / f"{name}.csv", table)

    def _read_successful_rows(self, name: str) -> pd.DataFrame:
        table = pd.read_csv(self.output_directory / f"{name}.csv")
        if len(errors := table["error"].dropna()):
            self.failures.append(f"{name}.csv: {len(errors)} trials failed. The first: {errors.iloc[0]}")
        return table[table.pop("error").isna()].infer_objects()

    def write_summary(self, name: str, table: pd.DataFrame) -> None:
        """Write `table` between a README's `<!-- NAME -->` and `<!-- end -->`, or to NAME.md if no README has them."""
        text = table.to_markdown(index=False, disable_numparse=True)
        text = re.sub(r"-{4,}", "---", re.sub(" +", " ", text))
        print(f"\n{name}\n{table.to_string(index=False)}")
        section = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
        for readme in (self.output_directory / "README.md", self.root_directory / "README.md"):
            if readme.exists() and section.search(page := readme.read_text()):
                readme.write_text(section.sub(lambda _: f"\n{text}\n\n", page, count=1))
                return
        (self.output_directory / f"{name}.md").write_text(f"{text}\n")

    def write_figure(self, name: str, figure: Figure) -> None:
        figure.savefig(self.output_directory / f"{name}.png", dpi=110)
