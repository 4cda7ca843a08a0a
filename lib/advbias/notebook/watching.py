"""In a running kernel, cells run again and in any order. This reads from its history what became of the parameters."""

import ast
import linecache
from collections.abc import Collection
from contextlib import suppress
from difflib import SequenceMatcher

from IPython import get_ipython

_OF_PAPERMILL = {"PAPERMILL_INPUT_PATH", "PAPERMILL_OUTPUT_PATH"}


def history() -> list[str]:
    """The cells that this kernel has run, as Python and in order, the running one last. None without a kernel."""
    if not (shell := get_ipython()):
        return []
    # nbval keeps no history, but it runs each cell once, and the compiler keeps their text.
    compiled = (
        "".join(linecache.getlines(name)) for name in list(linecache.cache) if shell.compile.format_code_name(name)
    )
    return shell.history_manager.input_hist_parsed[1:] or list(compiled)


def parsed(source: str) -> ast.Module:
    """A cell that does not parse has done nothing."""
    with suppress(SyntaxError):
        return ast.parse(source)
    return ast.Module([], [])


def parameters_set(cell: ast.Module, names: Collection[str]) -> set[str]:
    """What a cell sets, if it does nothing but set parameters, as the parameters cell and papermill's do."""
    allowed = {*names, *_OF_PAPERMILL, *declared_beside(cell, names)}
    return _assigned(cell) if all(_target(node) in allowed for node in cell.body) else set()


def declared_beside(cell: ast.Module, names: Collection[str]) -> set[str]:
    """All that the parameters cell annotates. A variable that another cell annotates is no parameter."""
    annotated = {_target(node) for node in cell.body if isinstance(node, ast.AnnAssign)} - {""}
    return annotated if annotated & set(names) else set()


def misspelt_lately(sources: list[str], names: set[str]) -> set[str]:
    """Among the cells run since the parameters cell or the previous check, whichever came later."""
    cells: list[ast.Module] = []
    for source in reversed(sources):
        if cells and "check_parameters(" in source:
            break
        cells.insert(0, cell := parsed(source))
        unknown = _assigned(cell) - names - _OF_PAPERMILL
        if unknown and source.startswith("# Parameters\n"):  # Papermill's own cell. Papermill itself only warns.
            return unknown
        if declared_beside(cell, names):
            break
    return _misspelt(cells, names)


def _misspelt(cells: list[ast.Module], names: set[str]) -> set[str]:
    """Names that were set and not used: any among the parameters, and elsewhere constants that resemble one."""
    unknown: set[str] = set()
    for cell in cells:
        unset = names - _assigned(cell)
        unknown = {name for name in unknown if not _resembles(name, names - unset)}  # The others are corrected.
        for node in (each for each in cell.body if _target(each) not in {"", *names}):
            is_undeclared = isinstance(node, ast.Assign) and declared_beside(cell, names)
            if is_undeclared or (is_constant(node) and _resembles(_target(node), unset)):
                unknown.add(_target(node))
        unknown -= {node.id for node in ast.walk(cell) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    return unknown


def _resembles(name: str, names: Collection[str]) -> bool:
    """Whether it differs from one by a slip of the finger, or by two if they are long, after the first letter."""
    for each in (each for each in names if each[0].lower() == name[0].lower()):
        shared = sum(block.size for block in SequenceMatcher(None, name, each).get_matching_blocks())
        if shared > 1 and max(len(name), len(each)) - shared <= 1 + (shared > 7):
            return True
    return False


def is_constant(node: ast.stmt) -> bool:
    """Whether it reads as `name = 8 / 255`, `name = [2, math.inf]` or `name = Path("data")` do."""
    if not isinstance(node, ast.Assign | ast.AnnAssign) or node.value is None:
        return False
    parts = list(ast.walk(node.value))
    attributes = {ast.unparse(each) for each in parts if isinstance(each, ast.Attribute)}
    used = {each.id for each in parts if isinstance(each, ast.Name)}
    return used <= {"math", "float", "Path"} and attributes <= {"math.inf", "math.pi", "math.e"}


def _target(node: ast.stmt) -> str:
    """The one name that this statement assigns to, or "" if it is of another kind."""
    targets = node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AnnAssign) else []
    return targets[0].id if len(targets) == 1 and isinstance(targets[0], ast.Name) else ""


def _assigned(cell: ast.Module) -> set[str]:
    return set(map(_target, cell.body)) - {""}
