"""A user's own table: features, and a label with two classes. No row or column is left out without a note."""

import hashlib
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from advbias.notebook.data import cells, columns
from advbias.notebook.data.names import listed, tidy
from advbias.notebook.parameters import convert

_CLASSIC = (".data", ".dat", ".all-data", ".data-numeric", ".train", ".test")  # Text, as the UCI repository names it.
SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".npz", *_CLASSIC)
MAX_MB = 300
MAX_XLSX_MB = 100  # Its cells are read some twenty times more slowly than those of a CSV file.


@dataclass(frozen=True)
class Table:
    X: np.ndarray  # (n, d), float64, in the file's units.
    y: np.ndarray  # (n,), ±1.
    features: list[str]
    classes: tuple[str, str]  # The names of -1 and +1.
    source: str  # The file's name, without its folder.
    notes: list[str]

    @property
    def tag(self) -> str:
        """For the names of output files. It differs between two tables, even those from files of one name."""
        digest = hashlib.sha256(np.ascontiguousarray(self.X).data)
        digest.update(self.y.astype(np.int8).tobytes())
        stem = "-".join(re.findall(r"[a-z0-9]+", Path(self.source).stem.lower()))[:40]
        return f"{stem or 'table'}-{digest.hexdigest()[:8]}"


def iris() -> Table:
    """Edgar Anderson's measurements of two species of iris, in centimetres, as Fisher (1936) printed them.

    Example:
        >>> from advbias import notebook
        >>> notebook.iris().X.shape
        (100, 4)
    """
    from mlxtend.data import iris_data

    X, species = iris_data(version="corrected")
    features = [f"{part} {measure} (cm)" for part in ("sepal", "petal") for measure in ("length", "width")]
    return Table(X[species < 2], 2 * species[species < 2] - 1, features, ("setosa", "versicolor"), "Iris", [])


def read_table(
    path: Path | str,
    label: str | None,
    *,
    ignore: Sequence[str] | None = None,
    keep: Sequence[str] | None = None,
    decimal: str | None = None,
    header_row: int | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8",
    no_header: bool = False,
    separator: str | None = None,
) -> Table:
    """Read a text, xlsx or NPZ file. Any fault is a ValueError that names the file, but not its folder.

    Args:
        path: The file.
        label: The column with the two classes: its name, or else its number, from 1. A table with no header needs
            the number. In an NPZ file it is an array, by default `y`.
        ignore: Columns or arrays that are not features. Like `keep`, it takes names, numbers and ranges such as 3-5.
        keep: Columns that are features although they look like an index. A table with no header is read only if
            `ignore` names a column, or `keep` lists every feature.
        decimal: "." or ",". The other may then group thousands.
        header_row: The header's row, from 1. By default it is the row of names that holds `label`.
        sheet: The workbook's sheet. By default it is the one that holds `label`.
        encoding: That of a text file.
        no_header: The first row is a sample, even if it could be a header.
        separator: The character between the cells of a text file, or "tab" or "space".

    Example:
        >>> import pandas as pd
        >>> from advbias import notebook
        >>> pd.DataFrame({"mass": [2.5, 0.5], "kind": ["dog", "cat"]}).to_csv("pets.csv", index=False)
        >>> table = notebook.read_table("pets.csv", "kind")
        >>> table.X.tolist(), table.y.tolist(), table.classes
        ([[2.5], [0.5]], [1, -1], ('cat', 'dog'))
    """
    path, notes = Path(path), list[str]()
    kind, label = path.suffix.lower(), tidy(label if label is not None else "y" * (path.suffix.lower() == ".npz"))
    convert({"decimal": decimal, "encoding": encoding}, {"decimal": "DecimalMark | None", "encoding": "Encoding"})
    separator = separator and {"tab": "\t", "space": " "}.get(separator, separator)
    with _naming_faults(path, encoding):
        _check_file(path, kind)
        if not label:
            raise ValueError("set `label` to the name of the column with the classes, or to its number, from 1")
        if no_header and (header_row or not label.isdecimal()):
            raise ValueError("with `no_header`, set `label` to a column's number, and leave `header_row` unset")
        if separator and len(separator) != 1:
            raise ValueError(f"`separator` must be one character, 'tab' or 'space', not {separator!r}")
        if kind == ".npz":
            grid = cells.array_grid(path, label, ignore or [], notes)
        elif kind == ".xlsx":
            grid = cells.under_header(cells.sheet_rows(path, label, sheet, notes), label, header_row, no_header, notes)
        else:
            separator = separator or cells.find_separator(path, encoding)
            rows = cells.text_rows(path, separator, encoding, notes)
            grid = cells.under_header(rows, label, header_row, no_header, notes)
        column, *others = sorted(columns.find(grid, [label], "label"))
        if others:
            raise ValueError(f"columns {column + 1} and {others[0] + 1} are both named {listed(label)}; rename one")
        ignored, kept = columns.find(grid, ignore, "ignore") - {column}, columns.find(grid, keep, "keep")
        chosen = columns.feature_columns(grid, column, ignored, kept, notes)
        y, classes = columns.two_classes(grid, column, notes)
        # Where the decimal mark is a comma, people save workbooks, or text with semicolons or tabs.
        X = columns.features(grid, chosen, decimal, point_is_decimal=kind != ".xlsx" and separator not in (";", "\t"))
        for k, values in zip(chosen, X.T, strict=True):
            if k not in kept:
                columns.refuse_an_identifier(grid, k, values, y)
        if not (grid.has_header or ignored or kept.issuperset(chosen)):
            raise ValueError(
                f"it has no header to say what its {len(grid.names):,} columns are, and one may be an identifier. "
                "List those that are no features in `ignore`, or all the features in `keep`, in the form 1-4,7"
            )
    return Table(X, y, _feature_names(grid, chosen), classes, tidy(path.name), notes)


def _check_file(path: Path, kind: str) -> None:
    """An xlsx or NPZ file is a zip archive, and counts as its contents."""
    if kind not in SUFFIXES:
        raise ValueError(f"the name must end in one of {', '.join(SUFFIXES)}; save the table in such a format")
    size = path.stat().st_size
    if kind in (".xlsx", ".npz"):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    limit, advice = (MAX_XLSX_MB, "save it as CSV") if kind == ".xlsx" else (MAX_MB, "save a part of the table")
    if size > limit * 1e6:
        raise ValueError(f"its contents take {size / 1e6:,.0f} MB, past the limit of {limit} MB; {advice}")


@contextmanager
def _naming_faults(path: Path, encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        cause = (
            f"it is not {encoding} text; save it as UTF-8, or set `encoding`: Excel writes cp1252 in Western "
            "languages, and utf-16 as Unicode Text"
        )
    except (zipfile.BadZipFile, zlib.error, SyntaxError, KeyError, EOFError):  # Bad XML is a SyntaxError.
        cause = f"it is damaged, locked with a password, or not an {path.suffix.lower()} file; save it again"
    except OSError as error:
        cause = f"it cannot be read: {error.strerror or 'it is damaged'}"
    except ValueError as error:
        cause = str(error)
    else:
        return
    raise ValueError(f"{tidy(path.name)}: {cause}") from None


def _feature_names(grid: cells.Grid, chosen: list[int]) -> list[str]:
    """A column's number stands in for a missing name, and tells equal names apart."""
    uses = Counter(grid.names[k] for k in chosen)
    named = ((grid.names[k], f"column {k + 1}") for k in chosen)
    return [place if not name else name if uses[name] == 1 else f"{name} ({place})" for name, place in named]
