"""From a text, xlsx or NPZ file to its cells, as they were saved. No reader here drops or converts one."""

import csv
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from statistics import median_high
from typing import Any

import numpy as np

from advbias.notebook.data.names import folded, listed, matches, tidy

MAX_CELLS, MAX_COLUMNS = 12_000_000, 50_000
HEAD = 100  # The separator and the header are looked for in this many rows.
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*(e[-+]?\d+)?|true|false")

Rows = dict[int, list[Any]]  # Those that are not empty, by their number in the file, from 1.


@dataclass(frozen=True)
class Grid:
    names: list[str]
    columns: list[Sequence[Any]]
    rows: Sequence[int]
    has_header: bool = True

    def column(self, k: int) -> str:
        return f"column {k + 1}" + f" ({listed(self.names[k])})" * bool(self.has_header and self.names[k])

    def place(self, row: int, k: int) -> str:
        return f"row {self.rows[row]}, {self.column(k)}"


def find_separator(path: Path, encoding: str) -> str:
    """The first that most lines hold outside quotation marks. Commas and spaces also stand in numbers and names."""
    with path.open(encoding=encoding) as lines:
        head = [re.sub('"[^"]*"', "x", line).strip(" \n") for line in islice(filter(str.strip, lines), HEAD)]
    commas_in_numbers = not any(re.search(r"(?<!\d),|,(?!\d)", line) for line in head)
    order = "\t;| ," if commas_in_numbers else "\t;|, "
    return next((each for each in order if 2 * sum(each in line for line in head) > len(head)), ",")


def text_rows(path: Path, separator: str, encoding: str, notes: list[str]) -> Rows:
    with path.open(encoding=encoding, newline="") as lines:
        unmarked = (line.removeprefix("\ufeff") for line in lines)
        reader = csv.reader(unmarked, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            rows = _filled(reader)
        except csv.Error as error:
            raise ValueError(
                f"by line {reader.line_num}, a quotation mark is not closed or is out of place, or else `separator` "
                f"must be set ({error})"
            ) from error
    # Two stray quotation marks would hide the rows between them.
    if broken := [k for k, row in rows.items() if re.search("[\r\n]", "".join(row))]:
        notes.append(f"{len(broken):,} row(s), from row {broken[0]}, have line breaks inside quotation marks.")
    return rows


def sheet_rows(path: Path, label: str, sheet: str | None, notes: list[str]) -> Rows:
    """Of that sheet, or else of the one that holds the label's name, or else of the one that holds a table."""
    from openpyxl import load_workbook

    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:  # It warns of styles that it cannot save.
        sheets = load_workbook(file, read_only=True, data_only=True).worksheets
        titles, named, tables = [each.title for each in sheets], [], []
        for k, each in enumerate(sheets):
            each.reset_dimensions()  # Or rows are cut or padded to the size that the file declares.
            head = [row for row in _filled(islice(each.values, HEAD)).values() if len(row) > 1]
            tables += [k] * bool(head)
            named += [k] * (not label.isdecimal() and any(matches(label, row) for row in head))
        chosen = matches(sheet, titles) if sheet else named or tables or range(len(sheets))
        if len(chosen) != 1:
            raise ValueError(f"set `sheet` to the one that holds the table: {listed(*titles)}")
        if len(sheets) > 1:
            notes.append(f"Read the sheet {listed(titles[chosen[0]])}, of {listed(*titles)}.")
        return _filled(sheets[chosen[0]].values)


def _filled(rows: Iterable[Sequence[Any]]) -> Rows:
    """Without the empty cells at their ends. Reading stops as soon as the table is too large."""
    filled, width = {}, 1
    for k, row in enumerate(rows, 1):
        _check_shape(k, width := max(width, len(row)))
        cells = ["" if cell is None else cell for cell in row]
        while cells and not tidy(cells[-1]):
            cells.pop()
        if cells:
            filled[k] = cells
    return filled


def _check_shape(rows: int, columns: int) -> None:
    if rows * columns > MAX_CELLS or columns > MAX_COLUMNS:
        raise ValueError(
            f"it reaches {rows:,} rows by {columns:,} columns, past the limit of {MAX_CELLS:,} cells and "
            f"{MAX_COLUMNS:,} columns; delete stray cells, or save a part of the table"
        )


def under_header(rows: Rows, label: str, header_row: int | None, no_header: bool, notes: list[str]) -> Grid:
    """The rows under the header, or under the title if there is no header."""
    width = median_high(map(len, rows.values())) if rows else 0
    if width < 2:
        raise ValueError("it holds no table of two columns or more; if it is text, set `separator`")
    if header_row and header_row not in rows:
        raise ValueError(f"row {header_row}, which `header_row` names, is empty")
    top = header_row or _first_row(rows, label, width)
    has_header = bool(header_row) or (not no_header and _is_header(rows, top, label))
    above, samples = [k for k in rows if k < top], [k for k in rows if k >= top + has_header]
    if not samples:
        raise ValueError(f"there is no data under the header in row {top}")
    if label.isdecimal() and not header_row:
        notes.append(f"Took row {top} for the {'header' if has_header else 'first sample'}.")
    if above:
        notes.append(f"Skipped {len(above)} row(s) above row {top}, from {listed(*filter(tidy, rows[above[0]]))}.")
    if empty := samples[-1] - samples[0] + 1 - len(samples):
        notes.append(f"Skipped {empty:,} empty row(s) between the samples.")
    header = rows[top] if has_header else [f"column {k + 1}" for k in range(width)]
    columns = list(zip_longest(header, *(rows[k] for k in samples), fillvalue=""))
    names = [tidy(column[0]) if has_header or any(map(tidy, column[1:])) else "" for column in columns]
    return Grid(names, [column[1:] for column in columns], samples, has_header)


def _first_row(rows: Rows, label: str, width: int) -> int:
    """The first that is no title. A title holds no number, and lacks the label's name or the table's width."""
    head = dict(islice(rows.items(), HEAD))
    numeric = [k for k, row in head.items() if any(map(_is_number, row))]
    if label.isdecimal():
        return min((k for k, row in head.items() if len(row) == width or k in numeric), default=min(head))
    holders = [k for k, row in head.items() if len(row) > 1 and matches(label, row)]
    if not holders:
        k = next((k for k, row in head.items() if len(row) >= width), min(head))
        raise ValueError(
            f"no column is named {listed(label)}; row {k} has {listed(*rows[k])}. Set `label` to the name of the "
            "column with the classes, or to its number, from 1. If the cells are split wrongly, set `separator`"
        )
    top = max(holders, key=lambda k: sum(not _is_number(cell) for cell in rows[k] if cell != ""))
    if numeric and numeric[0] < top:
        raise ValueError(
            f"row {numeric[0]} holds a number, but lies above row {top}, which holds {listed(label)}. If that is the "
            f"header, set `header_row` to {top}. If there is none, set `label` to a column's number, from 1"
        )
    return top


def _is_header(rows: Rows, top: int, label: str) -> bool:
    """Refuses a row that could be the header as well as a sample."""
    row, named = rows[top], matches(label, rows[top])
    k = named[0] if named else int(label) - 1
    is_class = 0 <= k < len(row) and any(matches(row[k], each[k : k + 1]) for at, each in rows.items() if at > top)
    has_numbers = any(_is_number(cell) for at, cell in enumerate(row) if at != k)
    counts = any(list(map(tidy, row)) == [str(at + start) for at in range(len(row))] for start in (0, 1))  # As pandas.
    if not label.isdecimal():
        header, sample = True, is_class and has_numbers
    elif named:
        header, sample = True, is_class or (has_numbers and not counts and int(label) <= len(row))
    else:
        header, sample = counts or not has_numbers, is_class or has_numbers
    if header and sample:
        raise ValueError(
            f"row {top} may be the header or a sample. If it is the header, set `header_row` to {top}. "
            "If it is a sample, set `no_header`, and set `label` to a column's number, from 1"
        )
    return header


def _is_number(cell: object) -> bool:
    return _NUMBER.fullmatch(folded(cell)) is not None


def array_grid(path: Path, label: str, ignore: Sequence[str], notes: list[str]) -> Grid:
    """The features are the one matrix, with columns X_1, X_2, ... if it is called X. With none, each vector is one."""
    with np.load(path, allow_pickle=False) as archive:
        every = archive.files
        if len(found := matches(label, every)) != 1:
            raise ValueError(f"no single array is named {listed(label)}, so set `label`; there are {listed(*every)}")
        label = every[found[0]]
        ignored = [every[k] for name in ignore for k in matches(name, every) if every[k] != label]
        arrays = {name: _array(archive, name) for name in every if name not in ignored}
    labels = np.atleast_1d(arrays.pop(label).squeeze())
    used = [name for name in arrays if arrays[name].ndim > 1]
    if len(used) > 1:
        raise ValueError(f"{listed(*used)} could each be the features; name all but one in `ignore`")
    used = used or [name for name in arrays if arrays[name].ndim == 1]
    if unused := [name for name in arrays if name not in used]:
        notes.append(f"Left out the arrays {listed(*unused)}.")
    _check_shape(len(labels), 1 + sum(arrays[name][:1].size for name in used))
    names, columns = [], []
    for name, array in ((name, arrays[name]) for name in used):
        if labels.ndim != 1 or array.ndim > 2 or not 0 < len(array) == len(labels):
            raise ValueError(
                f"{listed(name)} has shape {array.shape} and {listed(label)} has shape {labels.shape}; "
                "features need (samples, features), and labels (samples,)"
            )
        names += [name] if array.ndim == 1 else [f"{name}_{k + 1}" for k in range(array.shape[1])]
        columns += np.atleast_2d(array.T).tolist()
    # Ignored arrays stay as empty columns, so that the table finds their names and says that it left them out.
    return Grid([*names, label, *ignored], [*columns, labels.tolist(), *[[]] * len(ignored)], range(1, len(labels) + 1))


def _array(archive: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(archive[name])
    except ValueError as error:
        raise ValueError(
            f"the array {listed(name)} is damaged, or holds Python objects, which are pickles and never loaded; "
            "save it after .astype(float) or .astype(str), or, unless it is the label, name it in `ignore`"
        ) from error
    return np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array
