"""Results over seeds: tables and spreads. A run that diverged is counted, and enters no mean."""

from collections.abc import Mapping, Sequence

import pandas as pd


def summarise(runs: pd.DataFrame, labels: Sequence[str], formats: Mapping[str, str]) -> pd.DataFrame:
    """Each measure as the text `mean ± std` over seeds, with n - 1 in the variance, and the number of `runs`.

    Example:
        >>> import pandas as pd
        >>> from advbias import notebook
        >>> runs = pd.DataFrame({"model": "parent", "diverged": False, "clean": [70, 80, 90]})
        >>> notebook.summarise(runs, ["model"], {"clean": ".0f"}).loc["parent"].to_dict()
        {'clean': '80 ± 10', 'runs': '3'}
    """

    def row(group: pd.DataFrame) -> pd.Series:
        sound, lost = group[~group.diverged], group.diverged.sum()
        cells = {name: _mean_and_std(sound[name], spec) if len(sound) else "diverged" for name, spec in formats.items()}
        return pd.Series({**cells, "runs": f"{len(sound)} ({lost} diverged)" if lost else str(len(sound))})

    return runs.groupby(list(labels), sort=False)[["diverged", *formats]].apply(row)


def _mean_and_std(values: pd.Series, spec: str) -> str:
    if values.isna().all():
        return ""
    return f"{values.mean():{spec}}" + (f" ± {values.std():{spec}}" if len(values) > 1 else "")


def beside(ours: pd.DataFrame, printed: pd.DataFrame, models: Sequence[str]) -> pd.DataFrame:
    """Our table, with each published column after its own. `models` names each of our rows in `printed`."""
    table = ours.copy()
    for name in [] if printed.empty else ours.columns.intersection(printed.columns):
        values = printed[name].reindex(models, fill_value="").to_numpy()
        table.insert(list(table.columns).index(name) + 1, f"published {name}", values)
    return table


def spread_note(runs: pd.DataFrame, test_size: int | None = None) -> str:
    """For a caption: what the ± and the bars mean, the sampling error, and any divergence."""
    several = runs.seed.nunique() > 1
    notes = ["We show mean ± standard deviation over seeds." if several else "We ran one seed, so show no spread."]
    if test_size:
        notes.append(f"An accuracy's standard error from the test images is at most {50 / test_size**0.5:.1f} points.")
    if runs.diverged.any():
        notes.append(f"Diverged, and left out of all means: {runs.diverged.sum()} of {len(runs)} rows of results.")
    return " ".join(notes)
