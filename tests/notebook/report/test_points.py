import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from advbias.notebook.draw import points


def drawn(runs):
    ax = Figure().subplots()
    points(ax, runs, "epoch", "score", "model", {"centered": "the child"})
    return ax, [label.get_text() for label in ax.get_xticklabels()]


def table(epochs):
    cases = [(model, t, seed) for model in ("centered", "mine") for t in epochs for seed in (0, 1, 2)]
    return pd.DataFrame(cases, columns=["model", "epoch", "seed"]).eval("score = epoch + seed").assign(diverged=False)


def test_each_mean_stands_alone_at_a_tick_that_was_measured():
    ax, ticks = drawn(table([10, 0, 0.25]))
    assert ticks == ["0", "0.25", "10"] and ax.get_legend_handles_labels()[1] == ["the child", "mine"]
    for line, _, (whiskers,) in ax.containers:
        assert line.get_linestyle() == "None"
        np.testing.assert_array_equal(np.round(line.get_xdata().astype(float)), ax.get_xticks())
        np.testing.assert_allclose(line.get_ydata().astype(float), [1, 1.25, 11])
        np.testing.assert_allclose([np.ptp(each[:, 1]) for each in whiskers.get_segments()], 2)


def test_many_epochs_get_few_ticks_and_each_still_names_its_place():
    ax, ticks = drawn(table(range(0, 200, 2)))
    assert len(ticks) == 10 and ticks == [f"{2 * place:g}" for place in ax.get_xticks()]


def test_a_divergence_keeps_its_place_and_gets_a_cross():
    runs = table([0, 1, 10])
    runs.loc[(runs.epoch == 1) & (runs.model == "mine"), ["score", "diverged"]] = np.nan, True
    ax, ticks = drawn(runs)
    assert ticks == ["0", "1", "10"]
    assert [round(line.get_xdata()[0]) for line in ax.lines if line.get_marker() == "x"] == [1]
