"""A folder of one's own: copies of the notebooks and profiles to edit."""

import os
from collections.abc import Iterator
from pathlib import Path

import nbformat
from jupytext.config import find_jupytext_configuration_file

from advbias.cli.catalogue import _shipped
from advbias.cli.pairs import built_from
from advbias.notebook.files import atomic


def init(folder: Path) -> list[str]:
    """Copy into `folder` what it lacks, and return the lines to print."""
    for path in (folder, folder / "notebooks", folder / "params"):
        if os.path.lexists(path) and not path.is_dir():
            raise NotADirectoryError(f"{path} is not a folder; move it, or give another folder")
    lines = [_place(folder, files) for files in _copies()]
    return [*lines, _pair(folder), f"In {folder}, `advbias run` executes the notebooks, and `jupyter lab` edits them."]


def _copies() -> Iterator[dict[str, bytes]]:
    """The files that go together. Beside a user's `.ipynb`, a new `.py` would replace its cells when it is opened."""
    for script in sorted(_shipped("notebooks").glob("[0-9][0-9]_*.py")):
        notebook = nbformat.writes(built_from(script)).encode()
        # Jupytext expects the .py to be the newer of the two.
        yield {f"notebooks/{script.stem}.ipynb": notebook, f"notebooks/{script.name}": script.read_bytes()}
    for profile in sorted(_shipped("params").glob("*.yaml")):
        yield {f"params/{profile.name}": profile.read_bytes()}


def _pair(folder: Path) -> str:
    """Our settings would take precedence over the folder's own, and so replace them in effect."""
    for place in (folder / "notebooks", folder):
        if settings := find_jupytext_configuration_file(place, search_parent_dirs=False):
            return f"kept     {Path(settings).relative_to(folder.absolute()).as_posix()}, which decides the pairing"
    return _place(folder, {"notebooks/jupytext.toml": (_shipped("notebooks") / "jupytext.toml").read_bytes()})


def _place(folder: Path, files: dict[str, bytes]) -> str:
    """Write all the files, or none if one is there."""
    if present := [name for name in files if os.path.lexists(folder / name)]:
        return f"kept     {', '.join(present)}"
    for name, content in files.items():
        with atomic(folder / name) as scratch:
            scratch.write_bytes(content)
    return f"created  {', '.join(files)}"
