"""A folder of one's own: copies of the notebooks and profiles to edit, and the version of advbias that they need."""

import os
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import nbformat
from jupytext.config import find_jupytext_configuration_file
from packaging.version import Version

from advbias.cli.catalogue import _shipped
from advbias.cli.pairs import built_from
from advbias.notebook.files import atomic, read_versioned, write_json

FORMAT = 1
RECORD = "advbias.json"


def init(folder: Path) -> list[str]:
    """Copy into `folder` what it lacks, and return the lines to print. Only the record of the version may change."""
    installed, needed = metadata.version("advbias"), _needed(folder)
    if _is_newer(needed, installed):
        raise ValueError(f"{folder} holds notebooks from advbias {needed}, and this is {installed}; upgrade advbias")
    for path in (folder, folder / "notebooks", folder / "params"):
        if os.path.lexists(path) and not path.is_dir():
            raise NotADirectoryError(f"{path} is not a folder; move it, or give another folder")
    if needed != installed:
        write_json(folder / RECORD, {"format": FORMAT, "version": installed})
    lines = [_place(folder, files) for files in _copies()]
    return [
        *lines,
        _pair(folder),
        f"The notebooks in {folder} need advbias {installed} or later, as {RECORD} records.",
        "From there, `advbias run` executes their .py files, and `jupyter lab` edits them (the lab extra).",
    ]


def version_warning(folder: Path) -> str | None:
    """Why the notebooks copied into `folder` may not run, if so. Those of an earlier release run in every later one."""
    try:
        installed, needed = metadata.version("advbias"), _needed(folder)
        if not _is_newer(needed, installed):
            return None
    except (ValueError, OSError) as error:
        return f"the version of advbias that these notebooks need is unknown: {error}"
    return f"these notebooks need advbias {needed} or later, and {installed} is installed; upgrade advbias"


def _is_newer(needed: str | None, installed: str) -> bool:
    return needed is not None and Version(needed) > Version(installed)


def _needed(folder: Path) -> str | None:
    record = folder / RECORD
    return str(read_versioned(record, FORMAT, "version")["version"]) if record.exists() else None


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
