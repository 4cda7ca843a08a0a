"""From a grid's columns to features and labels, and the checks that they must pass."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from advbias.notebook.data.cells import Grid
from advbias.notebook.data.names import folded, listed, matches, tidy

_UNNAMED = re.compile(r"(unnamed: \d+(\.\d+)?|\.\.\.\d+)?")  # As pandas and R name such a column on reading it.
_INDEX_NAME = re.compile(r"(?i:id|idx|index|level_\d|row|#|no\.?|nr\.?|.*[ _.-](id|idx))|.*[a-z]I[Dd]")
_OTHER = {".": ",", ",": "."}
_AMBIGUOUS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # The mark may as well group thousands, as in 1.234.
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,\s'’])\d{3}(\1\d{3})*([.,]\d*)?")


def find(grid: Grid, names: Sequence[str] | None, parameter: str) -> set[int]:
    """The columns with these names, or else with these numbers, from 1. `3-5` is a range of them."""
    columns: set[int] = set()
    for name in map(tidy, [names] if isinstance(names, str) else names or []):
        ends = [int(end) for end in name.split("-")] if re.fullmatch(r"\d+(-\d+)?", name) else [0]
        numbered = range(ends[0] - 1, ends[-1]) if 0 < ends[0] <= ends[-1] <= len(grid.names) else []
        if not (found := matches(name, grid.names) or numbered):
            raise ValueError(f"parameter {parameter}: there is no column {listed(name)}, only {listed(*grid.names)}")
        columns.update(found)
    return columns


def feature_columns(grid: Grid, label: int, ignored: set[int], kept: set[int], notes: list[str]) -> list[int]:
    """Every named column but the label and those ignored."""
    if ignored:
        notes.append(f"Left out {listed(*(grid.names[k] or k + 1 for k in sorted(ignored)))}, as asked.")
    chosen: list[int] = []
    for k, (name, cells) in enumerate(zip(grid.names, grid.columns, strict=True)):
        if k == label or k in ignored:
            continue
        if k in kept or not _UNNAMED.fullmatch(folded(name)):
            chosen.append(k)
        elif (row := next((row for row, cell in enumerate(cells) if tidy(cell)), None)) is None:
            continue
        elif not chosen and k < label and not any(number(cell, mark) % 1 > 0 for cell in cells for mark in ".,"):
            notes.append(f"Left out {grid.column(k)}, which has no name of its own: it is taken for a saved index.")
        else:
            raise ValueError(
                f"{grid.place(row, k)} holds {listed(cells[row])}, but that column has no name. Correct the row or the "
                f"header, which starts with an empty cell if the rows have names; or put {k + 1} in `ignore` or `keep`"
            )
    if not chosen:
        raise ValueError("there is no feature beside the label")
    return chosen


def features(grid: Grid, chosen: list[int], decimal: str | None, point_is_decimal: bool) -> np.ndarray:
    """These columns as an (n, d) float64 matrix of finite numbers. Thousands may be grouped if `decimal` is given."""
    mark = decimal or _decimal_mark(grid, chosen, point_is_decimal)
    X = np.empty((len(grid.rows), len(chosen)))
    for k, values in zip(chosen, X.T, strict=True):
        cells = grid.columns[k]
        is_boolean = all(folded(cell) in ("true", "false") for cell in cells)
        values[:] = [folded(cell) == "true" if is_boolean else number(cell, mark, bool(decimal)) for cell in cells]
        if len(bad := np.flatnonzero(~np.isfinite(values))):
            cell, fix = cells[bad[0]], "correct the cell, delete the row, or name the column in `ignore`"
            if any(math.isfinite(number(cell, each, grouped=True)) for each in ".,"):
                fix = "correct the cell, or set `decimal` to '.' or ',', and the other or a space may group thousands"
            fault = f"holds {listed(cell)}, which is no finite number with the decimal mark '{mark}'"
            raise ValueError(f"{grid.place(bad[0], k)} {fault if tidy(cell) else 'is empty'}; {fix}")
    return X


def number(cell: object, mark: str, grouped: bool = False) -> float:
    """The cell's value under this decimal mark, or NaN."""
    if not isinstance(cell, str):
        return float(cell) if isinstance(cell, int | float) and not isinstance(cell, bool) else math.nan
    text = cell.replace("−", "-")
    if grouped and (groups := _GROUPED.fullmatch(text.strip())) and groups[1] != mark:
        text = text.replace(groups[1], "")
    try:
        return math.nan if _OTHER[mark] in text or "_" in text else float(text.replace(",", "."))  # Python reads 1_2.
    except ValueError:
        return math.nan


def _decimal_mark(grid: Grid, chosen: list[int], point_is_decimal: bool) -> str:
    """A comma if some numeral has one, or else a point. Refused if it could group thousands wherever it stands."""
    for mark in "," if point_is_decimal else ",.":
        doubt = ""
        for k in chosen:
            for row, cell in enumerate(grid.columns[k]):
                if isinstance(cell, str) and mark in cell and math.isfinite(number(cell, mark)):
                    if not _AMBIGUOUS.fullmatch(cell.strip()):
                        return mark
                    doubt = doubt or f"{grid.place(row, k)} holds {listed(cell)}"
        if doubt:
            raise ValueError(f"{doubt}, where '{mark}' may mark decimals or thousands; set `decimal` to '.' or ','")
    return "."


def two_classes(grid: Grid, column: int, notes: list[str]) -> tuple[np.ndarray, tuple[str, str]]:
    """The labels ±1, and the names of -1 and +1. The later name in numerical or alphabetical order is +1."""
    cells = list(map(tidy, grid.columns[column]))
    counts, groups = Counter(cells), dict[tuple, list[str]]()
    only_case_differs = len(set(map(folded, counts))) == 1  # As with the alleles A and a.
    for cell, _ in counts.most_common():
        if re.fullmatch(r"|nan|<na>|#n/a|#name\?|#.+!", folded(cell)):
            raise ValueError(f"{grid.place(cells.index(cell), column)} has no label; fill it in or delete the row")
        numeral = cell.replace(",", ".").replace("−", "-")  # 1, +1, 1.0 and 1,0 are one class.
        is_numeral = math.isfinite(number(numeral, "."))
        meaning = (0, Decimal(numeral)) if is_numeral else (1, cell if only_case_differs else folded(cell))
        groups.setdefault(meaning, []).append(cell)
    if len(groups) != 2:
        rarest = [group[0] for group in groups.values()][::-1][:6]
        shown = ", ".join(f"{listed(cell)} (first in row {grid.rows[cells.index(cell)]})" for cell in rarest)
        hint = "" if grid.has_header else f"; if row {grid.rows[0]} is a header, set `header_row`"
        raise ValueError(f"{grid.column(column)} must hold two classes, and holds {len(groups):,}: {shown}{hint}")
    low, high = (groups[meaning] for meaning in sorted(groups))
    for group in (low, high):
        if len(group) > 1:
            notes.append(f"Took {listed(*group)} for one class.")
        if folded(group[0]) in ("na", "n/a", "null", "?"):
            notes.append(f"Took {listed(group[0])} for a class. If it marks a missing label, there is only one.")
    return np.where(np.isin(cells, high), 1, -1), (low[0], high[0])


def refuse_an_identifier(grid: Grid, k: int, values: np.ndarray, y: np.ndarray) -> None:
    """Whole numbers that name the rows can separate the classes, and say nothing of a new sample."""
    if np.modf(values)[0].any():
        return
    n, distinct = len(values), len(np.unique(values))
    counts = distinct == n >= 5 and np.ptp(values) == n - 1
    in_order = distinct == n >= 10 and len(np.unique(np.sign(np.diff(values)))) == 1
    apart = any(values[y == sign].max() < values[y != sign].min() for sign in (-1, 1))
    if counts or in_order or (apart and distinct >= max(10, n / 4)) or _INDEX_NAME.fullmatch(grid.names[k]):
        raise ValueError(
            f"{grid.column(k)} looks like an index or an identifier{', and separates the classes by itself' * apart}; "
            "name it in `ignore` to leave it out, or in `keep` if it is a feature"
        )
