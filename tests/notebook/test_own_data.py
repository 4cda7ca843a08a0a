"""Notebook 22 on a file beside it, with its cells run again."""

from pathlib import Path

import jupytext
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from advbias.notebook import Report

SCRIPT = Path(__file__).parents[2] / "notebooks/22_your_own_data.py"


def test_running_again_from_the_standardising_cell_saves_the_same_classifiers(tmp_path, monkeypatch):
    X, y = np.array([[12.5, 201], [10, 202], [17, 208], [14, 206.5]]), np.array([-1, -1, 1, 1])
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y}).to_csv("my.csv", index=False)
    saved = []  # Drawing the figures would take most of the time.
    monkeypatch.setattr(Report, "figure", lambda self, fig, name, numbers, shows, caption: saved.append(numbers))
    imports, parameters, *cells = (cell.source for cell in jupytext.read(SCRIPT).cells if cell.cell_type == "code")
    edits = "path, label, standardize, steps, qs = 'my.csv', 'y', True, 100, [1, 1.001]"
    again = next(k for k, cell in enumerate(cells) if "centre, unit =" in cell)
    namespace = {}
    with matplotlib.rc_context():
        for cell in (f"{imports}\n{parameters}\n{edits}", *cells, *cells[again:]):
            exec(cell, namespace)
    plt.close("all")
    for first, second in zip(saved[:3], saved[3:], strict=True):
        pd.testing.assert_frame_equal(first, second)
    weights = saved[-1].iloc[:2]
    scores = (X - weights.centre.to_numpy()) / weights.unit.to_numpy() @ weights.iloc[:, 3:].to_numpy()
    assert scores.shape == (4, 8) and (y[:, None] * scores > 0).all()
