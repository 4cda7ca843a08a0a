"""Whether the running notebook is unedited outside its parameters. Only then does it speak for a paper."""

import ast
import hashlib
import inspect
import re
from functools import cache
from pathlib import Path
from typing import Any

from IPython import get_ipython
from IPython.core.inputtransformer2 import TransformerManager

from advbias.notebook.files import read_json, write_json
from advbias.notebook.parameters import declared
from advbias.notebook.watching import history, parameters_set, parsed

DIGESTS = Path(__file__).with_name("digests")
EDITED = "The notebook was edited, so this stands for no item of a paper."
# A cell of expressions that call nothing else only looks at values. Any other call might change one, or record it.
_LOOKING = {"print", "display", "help", "len", "type", "dir", "repr", "list", "sorted", "round", "float"}
_LOOKING |= {"head", "tail", "describe", "info", "keys", "groupby", "unique", "mean", "std", "sum", "min", "max"}
_LOOKING_MAGICS = re.compile(r"get_ipython\(\)\.run_line_magic\('(pinfo2?|whos?|pwd|matplotlib)',")


def unedited(notebook: str) -> bool:
    """Whether each cell run so far is one of the project's notebook of that name, or only sets or shows values.

    Under a name of your own it is always true.
    """
    if not (path := DIGESTS / f"{notebook}.json").is_file():
        return True
    shipped, sources = read_json(path), _cells_run()
    others = (parsed(source) for source in set(sources) if _digest(source) not in shipped["cells"])
    return bool(sources) and all(parameters_set(cell, shipped["parameters"]) or _only_looks(cell) for cell in others)


def is_as_shipped() -> bool:
    """Whether the cells run so far give their `Report` the name of one of the project's notebooks, and are unedited."""
    return (DIGESTS / f"{reporting()}.json").is_file() and unedited(reporting())


def reporting() -> str:
    """The name that the cells run so far last gave to a `Report`, if any."""
    return ["", *re.findall(r"\bReport\(\s*[\"']([\w-]+)[\"']", "\n".join(_cells_run()))][-1]


def digests(script: Path) -> dict[str, list[str]]:
    """What `unedited` compares with: the names of a notebook's parameters, and a digest of each other code cell."""
    cells = _code_cells(script)
    return {
        "parameters": [name for source, tags in cells if "parameters" in tags for name in declared(source)],
        "cells": [_digest(source) for source, tags in cells if "parameters" not in tags],
    }


def bless(scripts: list[Path]) -> None:
    """Make these the project's notebooks, as they stand."""
    for script in scripts:
        write_json(DIGESTS / f"{script.stem}.json", digests(script))
    for path in list(DIGESTS.glob("*.json")):
        if path.stem not in {script.stem for script in scripts}:
            path.unlink()


def _code_cells(script: Path) -> list[tuple[str, list[str]]]:
    import jupytext

    cells = (cell for cell in jupytext.read(script).cells if cell.cell_type == "code")
    return [(TransformerManager().transform_cell(cell.source), cell.metadata.get("tags", [])) for cell in cells]


def _cells_run() -> list[str]:
    """Without a kernel, those of the running script."""
    if get_ipython():
        return history()
    files = (Path(each.filename) for each in inspect.stack(0) if each.function == "<module>")
    script = next(files, Path())
    return [source for source, _ in _code_cells(script)] if script.suffix == ".py" and script.is_file() else []


@cache
def _digest(source: str) -> str:
    return hashlib.sha256(ascii(_plain(parsed(source))).encode()).hexdigest()[:16]


def _plain(node: Any) -> Any:
    """The tree without its empty fields and empty text, in which alone Python's versions differ."""
    if isinstance(node, ast.JoinedStr):
        return ("JoinedStr", [_plain(each) for each in node.values if getattr(each, "value", None) != ""])
    if isinstance(node, ast.AST):
        fields = {name: _plain(each) for name, each in ast.iter_fields(node) if each is not None and each != []}
        return type(node).__name__, sorted(fields.items())
    return [_plain(each) for each in node] if isinstance(node, list) else node


def _only_looks(cell: ast.Module) -> bool:
    statements = [each for each in cell.body if not _LOOKING_MAGICS.match(ast.unparse(each))]
    nodes = [node for each in statements for node in ast.walk(each)]
    called = {ast.unparse(node.func).rpartition(".")[2] for node in nodes if isinstance(node, ast.Call)}
    binds = any(isinstance(node, ast.NamedExpr) for node in nodes)
    return all(isinstance(each, ast.Expr) for each in statements) and called <= _LOOKING and not binds
