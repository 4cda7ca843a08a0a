"""A notebook's two files: comparing them, and rebuilding the executed `.ipynb` from the `.py`."""

import hashlib
import json
import re
from base64 import b64decode, b64encode
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import click
import jupytext
import nbformat
from jupytext.config import load_jupytext_config
from nbclient import NotebookClient
from nbformat import NotebookNode

from advbias.cli.catalogue import all_notebooks
from advbias.cli.runner import PATIENCE, ThisInterpreter
from advbias.notebook.edits import bless
from advbias.notebook.files import atomic
from advbias.notebook.report.palette import with_palette
from advbias.notebook.work.machine import git

_MARK = "advbias_cells"  # In an .ipynb's metadata, the digest of the cells with which we built it.


def _cells(notebook: NotebookNode) -> list[str]:
    """The kind, text and tags of each cell. JupyterLab adds empty ones unasked, so those are left out."""
    filled = (cell for cell in notebook.cells if cell.source.strip())
    return [json.dumps([cell.cell_type, cell.source.strip(), cell.metadata.get("tags", [])]) for cell in filled]


def _digest(notebook: NotebookNode) -> str:
    return hashlib.sha256("".join(_cells(notebook)).encode()).hexdigest()[:16]


def built_from(script: Path) -> NotebookNode:
    """The script as a notebook, marked so that a later edit to its cells shows."""
    notebook = jupytext.read(script)
    notebook.metadata[_MARK] = _digest(notebook)
    return notebook


def differing_cells(script: Path) -> list[int]:
    """The cells of the `.ipynb`, counted from 1, at which the pair differs. Timestamps play no part."""
    ours, theirs = (_cells(jupytext.read(path)) for path in (script.with_suffix(".ipynb"), script))
    changes = SequenceMatcher(None, ours, theirs, autojunk=False).get_opcodes()
    return [k + 1 for kind, start, end, *_ in changes if kind != "equal" for k in range(start, max(end, start + 1))]


def _is_as_committed(notebook: NotebookNode, path: Path, commit: str) -> bool:
    text = commit and git(path.parent, "show", f"{commit}:./{path.name}")
    return bool(text) and _cells(jupytext.reads(text, path.suffix[1:])) == _cells(notebook)


def refuse_edits(script: Path, *, even_stale: bool = False) -> None:
    """Raise if the `.ipynb` may hold edits that the `.py` lacks.

    One that is merely stale has the cells that we built it with, or those of the `.py` when it was last committed.
    """
    path = script.with_suffix(".ipynb")
    if not path.exists() or not (cells := differing_cells(script)):
        return
    notebook, commit = jupytext.read(path), git(path.parent, "log", "-1", "--format=%H", "--", path.name)
    is_stale = notebook.metadata.get(_MARK) == _digest(notebook) or _is_as_committed(notebook, script, commit)
    if even_stale or not is_stale:
        raise ValueError(
            f"{path} differs from {script.name} in cell {', '.join(map(str, cells))}. Choose the one to keep:\n"
            f'  the .ipynb:  jupytext --to py:percent "{path}"\n'
            f'  the .py:     jupytext --to ipynb --update "{script}"'
        )


def rebuild(script: Path) -> None:
    """Execute the script into its `.ipynb`, with no timings or random cell names, so that diffs show only substance."""
    notebook = built_from(script)
    if settings := load_jupytext_config(str(script)):  # As JupyterLab would save it.
        filters = ("cell_metadata_filter", "notebook_metadata_filter")
        notebook.metadata.jupytext = {name: getattr(settings, name) for name in filters}
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"
    NotebookClient(notebook, kernel_manager_class=ThisInterpreter, record_timing=False, **PATIENCE).execute()
    for cell in (each for each in notebook.cells if each.cell_type == "code"):
        cell.outputs = _joined(cell.outputs)
    for shown in (output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())):
        if "image/png" in shown:
            shown["image/png"] = b64encode(with_palette(b64decode(shown["image/png"]))).decode()
    with atomic(script.with_suffix(".ipynb")) as scratch:
        nbformat.write(notebook, scratch)


def _joined(outputs: list[NotebookNode]) -> list[NotebookNode]:
    """Text arrives in pieces, by chance. Join it, but never across a figure, whose caption must stay below it."""
    joined: list[NotebookNode] = []
    for output in (each for each in outputs if each.get("name") != "stderr"):
        if joined and output.get("name") == joined[-1].get("name") == "stdout":
            joined[-1].text += output.text
        else:
            joined.append(output)
    # On a slow machine a progress bar appears, and then erases itself. A nested one also moves the cursor up.
    stderr = "".join(each.text for each in outputs if each.get("name") == "stderr")
    errors = re.sub(r".*\r(?!\n)", "", re.sub(r"\n+\r.*?(\x1b\[A)+", "", stderr))
    return joined + [nbformat.v4.new_output("stream", name="stderr", text=errors)] * bool(errors.strip())


def keep_python_version(model: dict[str, Any], path: str, contents_manager: Any, **_: object) -> None:
    """Jupyter's hook before a save. Merely opening a notebook notes the reader's Python in it, which is no edit."""
    if model["type"] == "notebook":
        with suppress(OSError, ValueError, KeyError):  # A new or damaged file has nothing to keep.
            saved = json.loads(Path(contents_manager.root_dir, path).with_suffix(".ipynb").read_bytes())
            model["content"]["metadata"]["language_info"] = saved["metadata"]["language_info"]


@click.command()
@click.argument("scripts", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Overwrite edits that were made only in the .ipynb.")
@click.option("--bless", "as_shipped", is_flag=True, help="For maintainers: first declare all notebooks unedited.")
def main(scripts: tuple[Path, ...], force: bool, as_shipped: bool) -> None:
    """Rebuild the executed .ipynb of each .py."""
    if as_shipped:
        bless([each.path for each in all_notebooks()])
    for script in scripts:
        if script.suffix != ".py":
            raise click.UsageError(f"give the .py file, not {script}")
        path = script.with_suffix(".ipynb")
        try:
            if not force and path.exists() and not _is_as_committed(jupytext.read(path), path, "HEAD"):
                refuse_edits(script)
        except ValueError as error:
            raise click.ClickException(str(error)) from None
        click.echo(script)
        rebuild(script)


if __name__ == "__main__":
    main()
