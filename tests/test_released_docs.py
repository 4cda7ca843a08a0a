"""A program that follows the latest release's docs still runs, after the upgrade steps that the changelog gives."""

import re
from pathlib import Path

import numpy as np
import pytest

from advbias.notebook import grid, scores, summarise
from advbias.notebook.report.records import read_records
from advbias.papers import loo

ROOT = Path(__file__).parents[1]
TEXT = (ROOT / "tests/released_programs.txt").read_text(encoding="utf-8")
PROGRAMS = dict(re.findall(r"^## (.*?)\n\n```python\n(.*?)```", TEXT, re.DOTALL | re.MULTILINE))
SKELETON, INGREDIENTS = PROGRAMS.pop("notebooks.md 1"), PROGRAMS.pop("ingredients.md 1")


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_runs_and_its_assertions_hold(name):
    exec(PROGRAMS[name], {})


def test_the_skeleton_runs_once_its_caption_is_called_so(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(SKELETON.replace("data=", "caption="), {})
    (record,) = read_records(tmp_path / "outputs/quick")
    assert record.claims[0]["verdict"] == "holds" and record.artifacts


def test_the_ingredients_are_those_that_the_notebooks_are_tested_on():
    assert INGREDIENTS in (ROOT / "docs/ingredients.md").read_text(encoding="utf-8")


def test_a_grid_over_a_studys_methods_and_several_radii_runs_as_the_toolkit_described(tmp_path):
    def cell(study, seed, dynamics):
        parent = study.anchor("benign", seed)
        child = study.child(parent, dynamics, batch_norm="frozen")
        return study.accuracy(child, source=parent), study.distance(parent, child)

    sizes = {"pooling": 4, "width": 4, "stages": 1, "train_size": 64, "test_size": 16, "epochs": 1, "kernel_size": 10}
    studies = loo.studies({"datasets": ["mnist"], "eps": [0.1, 0.2], "seeds": [0], "store": tmp_path, **sizes})
    runs = grid(cell, studies, dynamics=["centered", "standard"])
    for study in studies:
        own = study.rows(runs)
        assert own.distance.tolist()[0] == 0 < own.distance.tolist()[1]
        assert scores(own, "robust", dynamics="centered").shape == (1, 16)
        assert len(summarise(own, ["dynamics"], {"clean": ".1f", "robust": ".1f"})) == 2
    params, state = study.weights(study.parent("benign", 0))
    x, _ = study.test_images.load()
    np.testing.assert_array_equal(study.net(params, x, state, False)[0], study.parent("benign", 0)(x))
