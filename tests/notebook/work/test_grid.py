import math
from types import SimpleNamespace

import jax
import numpy as np
import optax
import pandas as pd
import pytest

import advbias
from advbias.notebook import Report, grid, scores
from advbias.notebook.work import tables

STUDY = SimpleNamespace(name="toy", seeds=(0, 1), scheduler=None)
RIGHT = np.array([True, False, True, True])


def cell(study, seed, rate):
    if rate is None:
        return None
    options = {"optimizer": optax.sgd(rate), "epochs": 3, "key": jax.random.key(seed)}
    advbias.train(lambda w, x: w * x, 1.0, np.ones(1), np.zeros(1), loss=lambda o, y: (o**2).sum(), **options)
    return {"clean": np.roll(RIGHT, seed), "size": 1 / 3}, {"matrix": np.eye(2), "curve": [1.0, math.inf]}


def test_a_grid_has_a_row_for_each_point_and_keeps_a_case_that_diverged():
    runs = grid(cell, [STUDY], rate=[0.1, 1e30, None])
    assert list(runs.columns) == ["study", "rate", "seed", "diverged", "size", "clean", "curve", "arrays"]
    assert runs.diverged.tolist() == runs.clean.isna().tolist() == [False, False, True] * 2
    assert runs.clean[0] == 75 and runs.curve[1] == math.inf and runs.arrays[0]["matrix"].shape == (2, 2)
    assert scores(runs, "clean", curve=1).to_numpy().tolist() == [[100, 0, 100, 100], [100, 100, 0, 100]]


@pytest.mark.parametrize(
    ("result", "axes", "cause"),
    [
        (3, {}, "dictionary of measures"),
        ({"model": len}, {}, "numbers, text or arrays"),
        ({"seed": 1}, {}, "column of the grid already"),
        ({"a": [1], "b": [1, 2]}, {}, "equally long"),
        (({"clean": 1}, {"clean": 2}), {}, "a measure twice"),
        ({}, {"kind": "benign"}, "an axis is a list"),
    ],
)
def test_a_wrong_cell_or_axis_is_named(result, axes, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        grid(lambda study, seed, **_: result, [STUDY], **axes)


def test_a_grid_in_which_all_diverged_says_so():
    with pytest.raises(FloatingPointError, match="every case"):
        grid(cell, [STUDY], rate=[1e30])


def test_a_reports_grid_is_drawn_again_from_its_file_alone(tmp_path, monkeypatch):
    runs = Report("mine", tmp_path).grid(
        "runs", lambda s, seed, rate: cell(s, seed, *rate), [STUDY], rate=[(0.1,), (1e30,)]
    )
    monkeypatch.setenv(tables.REDRAW, str(tmp_path / "grids/mine"))
    again = Report("mine", tmp_path / "again").grid("runs", None, [STUDY])
    pd.testing.assert_frame_equal(again.drop(columns="arrays"), runs.drop(columns="arrays"), check_like=True)
    np.testing.assert_equal([each.by_name for each in again.arrays], [each.by_name for each in runs.arrays])
