import json
import os

import pandas as pd
import pytest

from experiments import harness, latent_time_simulation, published


def test_a_failed_trial_is_kept_in_the_table_and_fails_the_script(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    (tmp_path / "inverse.py").write_text("def invert(seed):\n    return {'value': 1 / seed}\n")
    suffix = "<!-- end -->\nwords\n<!-- another -->\n<!-- end -->\n"
    (tmp_path / "README.md").write_text(f"<!-- inverses -->\n{suffix}")
    monkeypatch.syspath_prepend(tmp_path)
    from inverse import invert

    options = harness.build_parser("").parse_args(["--out", str(tmp_path), "--workers", "1"])
    with pytest.raises(SystemExit, match="1 trials failed"), harness.Experiment("topic", options) as experiment:
        with pytest.warns(UserWarning, match="ZeroDivisionError"):
            table = experiment.run_sweep("inverses", invert, [{"seed": 0}, {"seed": 2}])
        experiment.write_summary("inverses", table[["seed"]])
        experiment.write_summary("inverses", table[["value"]])

    assert len(pd.read_csv(tmp_path / "topic/inverses.csv")) == 2
    provenance = json.loads((tmp_path / "topic/inverses.json").read_text())
    assert (provenance["seeds"], provenance["failed"]) == ([0, 2], 1)
    page = (tmp_path / "README.md").read_text()
    assert page == f"<!-- inverses -->\n\n| value |\n|:---|\n| 0.5 |\n\n{suffix}"


@pytest.mark.filterwarnings("ignore:divide by zero")  # the other switches do nothing here
def test_switch_effect_is_paired_by_data_set():
    reference = published.SE_STUDY
    offsets = {0: 0.05, 1: -0.02, 2: 0.09}
    fits = pd.concat(
        reference.assign(seed=seed, rmse=0.3 + shift - (0.1 + seed / 100) * reference["scaled"])
        for seed, shift in offsets.items()
    )
    effects = (
        latent_time_simulation.summarize_switch_effects(fits, reference).set_index(["Switch", "D"]).loc["scaled", 2]
    )
    assert effects.tolist() == ["-0.0742", "-0.1100 ± 0.0058", "-6.0"]


def test_a_misspelt_table_fails_the_script(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    options = harness.build_parser("").parse_args(["--out", str(tmp_path), "--only", "invrses"])
    with (
        pytest.raises(SystemExit, match=r"no table invrses.*has inverses"),
        harness.Experiment("", options) as experiment,
    ):
        (tmp_path / "inverses.csv").write_text("seed,error\n1,\n")
        experiment.run_sweep("inverses", abs, [{"seed": 1}])
