"""A grid's table as a file, with each case's arrays. A published figure is drawn again from these alone."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from advbias.notebook.files import atomic
from advbias.notebook.work.grid import Stored, as_table, rows_of

FORMAT = 1
REDRAW = "ADVBIAS_REDRAW"  # Names the folder whose tables stand in for a notebook's grids.


def write_table(path: Path, table: pd.DataFrame, images: dict[str, Any] | None) -> None:
    """`cases` lists each case's labels, and `K/NAME` is an array of the K-th. `images` says what they were."""
    first_rows = table[~table.arrays.map(id).duplicated()]
    labels = first_rows.loc[:, :"seed"].to_dict("records")
    header = json.dumps({"format": FORMAT, "images": images, "cases": labels}, default=_plain)
    arrays = {f"{k}/{name}": array for k, each in enumerate(first_rows.arrays) for name, array in each.by_name.items()}
    with atomic(path) as scratch:
        np.savez_compressed(scratch, header=header, **arrays)  # type: ignore[arg-type]


def read_table(path: Path) -> pd.DataFrame:
    cases = [{name: _hashable(label) for name, label in each.items()} for each in _header(path)["cases"]]
    arrays: list[dict[str, np.ndarray]] = [{} for _ in cases]
    with np.load(path) as file:
        for k, _, name in (each.partition("/") for each in file if each != "header"):
            arrays[int(k)][name] = file[f"{k}/{name}"]
    rows = [row for labels, each in zip(cases, arrays, strict=True) for row in rows_of(labels, each)]
    return as_table(rows or [{"arrays": Stored({})}])[: len(rows)]


def redrawing() -> Path | None:
    return Path(folder) if (folder := os.environ.get(REDRAW)) else None


def redrawn_images() -> dict[str, Any] | None:
    """What the published tables say of their images, which a caption then needs no data for."""
    folder = redrawing()
    return folder and _header(min(folder.glob("*.npz")))["images"]  # type: ignore[return-value]


def _header(path: Path) -> dict[str, Any]:
    with np.load(path) as file:
        header = json.loads(file["header"].item())
    if header["format"] > FORMAT:
        raise ValueError(f"{path} has format {header['format']}, from a newer advbias; upgrade")
    return header


def _hashable(label: Any) -> Any:
    return tuple(map(_hashable, label)) if isinstance(label, list) else label


def _plain(label: Any) -> Any:
    """A label that is an object, such as a network, is saved as its name."""
    return label.item() if isinstance(label, np.generic) else str(label)
