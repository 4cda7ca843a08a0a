"""The functions that a notebook defines, so that tests try the very code that its reader sees."""

import ast
from functools import cache
from pathlib import Path
from types import ModuleType

NOTEBOOKS = Path(__file__).parents[3] / "notebooks"


@cache
def page(number):
    """A module with the notebook's imports, default parameters, functions and named tuples. Nothing else is run."""
    (script,) = NOTEBOOKS.glob(f"{number}_*.py")
    kinds = (ast.Import, ast.ImportFrom, ast.AnnAssign, ast.FunctionDef)
    tree, module = ast.parse(script.read_bytes()), ModuleType(script.stem)
    tree.body = [node for node in tree.body if isinstance(node, kinds) or "= namedtuple(" in ast.unparse(node)]
    exec(compile(tree, script, "exec"), vars(module))
    return module


def held(checks):
    """Whether each check holds, by its name."""
    return {check.name: check.holds for check in checks}
