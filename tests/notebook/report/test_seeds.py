import math

import pandas as pd

from advbias.notebook.report.seeds import beside, spread_note, summarise

LOST = (True, math.nan, math.nan)
RUNS = pd.DataFrame(
    [
        ("a", 0, False, 100.0, 75.0),
        ("b", 0, False, 100.0, 25.0),
        ("c", 0, *LOST),
        ("a", 1, False, 100.0, 25.0),
        ("b", 1, *LOST),
        ("c", 1, *LOST),
    ],
    columns=["model", "seed", "diverged", "clean", "robust"],
)


def test_a_diverged_run_is_shown_and_enters_no_mean():
    table = summarise(RUNS, ["model"], {"robust": ".1f"})
    assert table.to_numpy().tolist() == [
        ["50.0 ± 35.4", "2"],
        ["25.0", "1 (1 diverged)"],
        ["diverged", "0 (2 diverged)"],
    ]
    assert "3 of 6" in spread_note(RUNS) and "at most 5.0 points" in spread_note(RUNS, 100)


def test_published_values_stand_beside_their_own_rows_and_columns():
    ours = summarise(RUNS, ["model"], {"clean": ".0f", "robust": ".0f"})
    printed = ours[["robust"]].iloc[:2].assign(robust=["first", "second"]).set_axis(["x", "y"])
    table = beside(ours, printed, ["y", "unknown", "x"])
    assert list(table.columns) == ["clean", "robust", "published robust", "runs"]
    assert table["published robust"].tolist() == ["second", "", "first"]
    assert beside(ours, printed.iloc[:0], ["y", "unknown", "x"]).equals(ours)
