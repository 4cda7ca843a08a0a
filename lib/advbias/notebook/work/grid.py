"""Every case of an experiment in one call, as a tidy table."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from advbias.nets.job import DivergenceWarning
from advbias.notebook.work.cluster import on_workers

Outcome = dict[str, np.ndarray] | None


@dataclass(frozen=True, eq=False, repr=False)
class Stored:
    """A case's arrays, by name. It is no dictionary, so that pandas shows it in a few characters."""

    by_name: dict[str, np.ndarray]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.by_name[name]

    def __repr__(self) -> str:
        return f"{len(self.by_name)} arrays"


def grid(cell: Callable[..., Any], studies: Sequence[Any], /, **axes: Iterable[Any]) -> pd.DataFrame:
    """Call `cell(study, seed, **labels)` for each study, each of its seeds, and each combination of the axes.

    `cell` is a plain function. It returns a dictionary of numbers and arrays, or a tuple of such, or None to leave the
    case out. It runs on Dask's workers if the study has a scheduler. A case has diverged if its training does, or if it
    raises `FloatingPointError`.

    Returns:
        A row for each case, with `study` (its name), the labels, `seed`, `diverged` and the measures. One that is true
        or false for each image is a percentage, and a curve takes a row for each point. `arrays["name"]` is the array
        itself. A case that diverged has NaN for its measures.
    """
    axes = {name: _labels(name, labels) for name, labels in axes.items()}
    combinations = [dict(zip(axes, labels, strict=True)) for labels in product(*axes.values())]
    rows = []
    for study in studies:
        cases = [{**labels, "seed": seed} for seed in study.seeds for labels in combinations]
        work = (
            on_workers(_outcome, cell, study, cases) if study.scheduler else (_outcome(cell, study, c) for c in cases)
        )
        for case, arrays in zip(cases, tqdm(work, "Cases", len(cases), leave=False, delay=30), strict=True):
            rows += rows_of({"study": study.name, **case}, arrays) if arrays is not None else []
    if rows and all(row["diverged"] and len(row["arrays"].by_name) == 1 for row in rows):
        raise FloatingPointError("every case of this grid diverged; lower the learning rate")
    return as_table(rows) if rows else pd.DataFrame(columns=["study", *axes, "seed", "diverged", "arrays"])


def rows_of(labels: dict[str, Any], arrays: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    if taken := labels.keys() & arrays.keys():
        raise ValueError(f"the cell returns {', '.join(taken)}, which is a column of the grid already; rename it")
    row = labels | {"diverged": False} | {name: array.item() for name, array in arrays.items() if array.ndim == 0}
    vectors = {name: array for name, array in arrays.items() if array.ndim == 1}
    row |= {name: 100 * array.mean() for name, array in vectors.items() if array.dtype == bool}
    curves = {name: array for name, array in vectors.items() if array.dtype != bool}
    if len({len(each) for each in curves.values()}) > 1:
        raise ValueError(f"a case's curves must be equally long, got { ({k: len(v) for k, v in curves.items()}) }")
    row["arrays"] = Stored(arrays)
    return [row | dict(zip(curves, point, strict=True)) for point in zip(*curves.values(), strict=True)] or [row]


def as_table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    return table[[*table.columns.drop("arrays"), "arrays"]]


def _labels(name: str, labels: Any) -> list[Any]:
    if isinstance(labels, str) or not np.iterable(labels) or name in ("study", "seed"):
        raise ValueError(f"an axis is a list of labels, with another name than study or seed; got {name}={labels!r}")
    return list(labels)


def _outcome(cell: Callable[..., Any], study: Any, case: dict[str, Any]) -> Outcome:
    try:
        with warnings.catch_warnings(action="error", category=DivergenceWarning):
            found = cell(study, **case)
    except (DivergenceWarning, FloatingPointError):
        return {"diverged": np.array(True)}
    if found is None:
        return None
    parts = found if isinstance(found, tuple) else (found,)
    if not all(isinstance(part, Mapping) for part in parts):
        raise TypeError(f"a cell must return a dictionary of measures, as study.accuracy does, got {found!r:.80}")
    arrays = {name: np.asarray(value) for part in parts for name, value in part.items()}
    if len(arrays) < sum(map(len, parts)):
        raise ValueError(f"the cell returns a measure twice, among {[list(part) for part in parts]}; rename one")
    if wrong := [name for name, array in arrays.items() if array.dtype.hasobject]:
        raise TypeError(f"a cell's measures must be numbers, text or arrays, but {wrong[0]} is none of them")
    return arrays


def scores(runs: pd.DataFrame, measure: str, **labels: Any) -> pd.DataFrame:
    """One model's score on each test image, 100 or 0, with a row for each seed that did not diverge.

    `labels` pick the model among the `runs` of a grid. Subtract two such tables, and `contrast` judges the difference.

    Example:
        >>> import numpy as np, pandas as pd
        >>> from advbias import notebook
        >>> row = {"model": "parent", "seed": 0, "diverged": False, "arrays": {"clean": np.array([True, False])}}
        >>> print(notebook.scores(pd.DataFrame([row]), "clean", model="parent").to_numpy())
        [[100.   0.]]
    """
    chosen = runs[(runs[list(labels)] == pd.Series(labels, dtype=object)).all(axis=1)]
    if chosen.empty or chosen.seed.duplicated().any():
        raise ValueError(f"{labels} must pick one row of one study for each seed, but picks {len(chosen)} in all")
    sound = chosen[~chosen.diverged]
    return pd.DataFrame([100.0 * arrays[measure] for arrays in sound.arrays], index=sound.seed)
