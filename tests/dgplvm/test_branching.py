"""The choice of a tree and of a root, which need no compilation."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import jaxbasis as jb
from experiments.trials.noisy_cells import add_noise, simulate_stages
from experiments.trials.trees import simulate_tree
from jaxbasis.dgplvm.branching import find_branches
from jaxbasis.dgplvm.options import Options
from jaxbasis.dgplvm.path import POSITIONS
from jaxbasis.dgplvm.root import derive_times
from jaxbasis.dgplvm.tree import BRANCH_BASIS_SIZE, Splits, Tree
from jaxbasis.io.cells import read_cells


def find_tree(values, time, branch_count=None):
    time = np.asarray(time) / np.std(time) / np.sqrt(12)
    return find_branches(stats.zscore(np.asarray(values))[:, None], time, 0.1, branch_count)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("tip_count", [1, 2, 3])
def test_the_number_of_tips_and_their_cells_are_found(tip_count, seed):
    tree = simulate_tree(tip_count, seed, cell_count=1200, gene_count=60)
    found, is_late = find_tree(tree.arguments["values"], tree.arguments["time"]), tree.time > 0.9
    assert len(found.parents) == tip_count - 1
    assert adjusted_rand_score(tree.fate[is_late], found.branches[is_late]) > 0.9


@pytest.mark.parametrize("kind", ["batches", "dropout", "skewed factor", "fan"])
def test_other_structure_is_no_branch(kind):
    tree, random = simulate_tree(1, 0, cell_count=1500), np.random.default_rng(0)
    late, direction = np.maximum(tree.time - 0.4, 0)[:, None], random.normal(0, 1, 30)
    effect = {
        "batches": random.integers(2, size=(1500, 1)) * direction,
        "dropout": random.integers(2, size=(1500, 1)) * 20 * late * np.eye(30)[0],
        "skewed factor": random.exponential(size=(1500, 1)) * direction,
        "fan": random.uniform(-4, 4, (1500, 1)) * late * direction,
    }[kind]
    assert find_tree(tree.arguments["values"] + effect, tree.arguments["time"]).parents == ()


@pytest.mark.parametrize("seed", range(3))
def test_a_batch_neither_hides_nor_doubles_a_split(seed):
    tree, random = simulate_tree(2, seed, cell_count=1500), np.random.default_rng(seed)
    values = tree.arguments["values"] + random.integers(2, size=(1500, 1)) * random.normal(0, 1, 30)
    found, is_late = find_tree(values, tree.arguments["time"]), tree.time > 0.9
    assert len(found.parents) == 1 and adjusted_rand_score(tree.fate[is_late], found.branches[is_late]) > 0.9


def test_stages_that_are_batches_are_one_path_unless_told_otherwise():
    arguments, _ = simulate_stages(0.5, seed=0)
    assert find_tree(arguments["values"], arguments["time"]).parents == ()
    assert len(find_tree(arguments["values"], arguments["time"], 3).parents) == 2


@pytest.mark.parametrize(("name", "expected"), [("guo", 3), ("kouno", 1), ("cell_cycle", 1)])
def test_real_cells_get_their_number_of_branches(real_data, name, expected):
    arguments, time = add_noise(name, 0.1, seed=0)
    assert len(find_tree(arguments["values"], time).parents) + 1 == expected


def test_a_branch_shares_its_parents_curve_up_to_the_split():
    tree = Tree.build(8, False, (0, 1))
    design = tree.build_design(Splits(np.array([0.3, 0.7]), np.full(2, 1e-3)))
    np.testing.assert_allclose(design[1, POSITIONS < 0.29], design[0, POSITIONS < 0.29], atol=1e-6)
    np.testing.assert_allclose(design[2, POSITIONS < 0.69], design[1, POSITIONS < 0.69], atol=1e-6)
    own = design[1, POSITIONS > 0.3, 8 : 8 + BRANCH_BASIS_SIZE]
    np.testing.assert_allclose(own.T @ own / len(own), np.eye(BRANCH_BASIS_SIZE), atol=0.25)


TREE = simulate_tree(2, 0)


def test_distance_from_a_root_follows_time_across_a_gap():
    kept = (TREE.time < 0.4) | (TREE.time > 0.6)
    cells = derive_times(read_cells(TREE.arguments["values"][kept], root=int(TREE.time[kept].argmin())), Options())
    assert stats.spearmanr(cells.time, TREE.time[kept]).statistic > 0.9


@pytest.mark.parametrize("sign", [1, -1])
def test_velocity_gives_the_direction(sign):
    tree = simulate_tree(1, 0)
    cells = derive_times(read_cells(tree.arguments["values"], sign * tree.arguments["velocity"]), Options())
    assert sign * stats.spearmanr(cells.time, tree.time).statistic > 0.9 and cells.origin.direction_probability > 0.99


def test_velocity_that_is_noise_gives_an_unsure_direction():
    values = simulate_tree(1, 0, cell_count=200).arguments["values"]
    noises = np.random.default_rng(0).normal(size=(15, *values.shape))
    sureness = [derive_times(read_cells(values, noise), Options()).origin.direction_probability for noise in noises]
    assert np.median(sureness) < 0.85


@pytest.fixture
def labelled():
    obs = pd.DataFrame(
        {"type": ["Stem", "Stem", "B", "T"], "day": [0.0, 1, 1, 2], "sort": ["B", "x", "x", "x"]}, list("abcd")
    )
    return AnnData(np.arange(8.0).reshape(4, 2), obs)


@pytest.mark.parametrize(
    ("root", "rows"), [("c", [2]), (3, [3]), ("1", [1]), ("stem", [0, 1]), ("type=B", [2]), ("day=1", [1, 2])]
)
def test_a_root_is_a_cell_a_row_or_a_label(labelled, root, rows):
    assert list(np.flatnonzero(read_cells(labelled, root=root).is_root)) == rows


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"root": "B"}, "choose one, as in root='type=B'"),
        ({"root": "type=NK"}, "labels.*Stem"),
        ({"root": 4}, "row below 4"),
        ({"root": "a", "time": "day"}, "give one of them"),
        ({"root": "a", "time_sd": 1}, "give time as well"),
        ({"root": "a", "period": 1}, "need a rough time"),
        ({"root": "a"}, "too few"),
        ({"time": "day", "branches": 9}, "from 1 to 8"),
    ],
)
def test_a_bad_root_or_number_of_branches_is_refused(labelled, arguments, message):
    with pytest.raises(jb.InputError, match=message):
        jb.infer_time(labelled, **arguments)
