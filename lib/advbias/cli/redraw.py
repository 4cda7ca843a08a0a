"""Drawing a published run again from its grids: with which parameters, and which of a notebook's cells."""

import ast
import dis
import re
from dataclasses import replace
from pathlib import Path
from types import CodeType

from IPython.core.inputtransformer2 import TransformerManager
from nbformat import NotebookNode

from advbias.cli.catalogue import Notebook
from advbias.cli.plan import Job, jobs_of
from advbias.cli.summary import made_by
from advbias.notebook.report.records import read_records
from advbias.notebook.watching import parsed

_MUTATORS = {"append", "extend", "insert", "update", "add", "setdefault", "pop", "remove", "sort"}


def redrawing(notebooks: list[Notebook], published: Path, out: str) -> list[Job]:
    """A job for each of these notebooks' published records that has grids."""
    jobs = []
    for record in (each for each in read_records(published) if each.grids(published).is_dir()):
        for notebook in (each for each in notebooks if each.name == record.notebook):
            if not (run := made_by(published, record)):
                raise ValueError(f"{published / 'run.json'} does not say what made {record.name}")
            given = {"out": out, "allow_cpu": True}
            # One run may have made several settings, and then only their names tell them apart.
            if "datasets" in run["parameters"] and (named := re.match(r"(\w+)_eps([\d.of]+)", record.setting)):
                given |= {"datasets": named[1], "dataset": named[1], "eps": named[2].replace("of", "/")}
            (job,) = jobs_of(notebook, run["parameters"], given)
            jobs.append(replace(job, name=record.name, redraws=record.grids(published), made_by=run))
    if not jobs:
        raise ValueError(f"{published} holds no grids of {', '.join(each.name for each in notebooks)}")
    return jobs


def reporting_cells(cells: list[NotebookNode]) -> list[NotebookNode]:
    """The code cells that use `report`, or a function that does, and the earlier ones that those need."""
    code = [cell for cell in cells if cell.cell_type == "code"]
    trees = [parsed(TransformerManager().transform_cell(cell.source)) for cell in code]
    reporters = {"report", "Report", "check_parameters"}
    for node in (node for tree in trees for node in tree.body if _mentions(node) & reporters):
        if isinstance(node, ast.FunctionDef):
            reporters.add(node.name)
        elif isinstance(node, ast.Assign) and not re.match(r"report\.\w+\(", ast.unparse(node.value)):
            reporters |= _mentions(node.targets[0])  # Such as a partial of one of its methods.
    reads, binds = zip(*map(_reads_and_binds, trees), strict=True)
    kept = {k for k, cell in enumerate(code) if reads[k] & reporters or "parameters" in cell.metadata.get("tags", [])}
    while True:
        # A function may use a name that only a later cell binds.
        binders = ((k, [j for j in range(len(code)) if name in binds[j]]) for k in kept for name in reads[k])
        needed = {j for k, found in binders for j in [j for j in found if j < k] or found[:1]}
        if needed <= kept:
            return [cell for k, cell in enumerate(code) if k in kept]
        kept |= needed


def _mentions(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _reads_and_binds(tree: ast.Module) -> tuple[set[str], set[str]]:
    """The global names that a cell takes from others, and those that it binds or changes in place."""
    reads, binds = set(), set()
    blocks = [compile(tree, "cell", "exec", dont_inherit=True)]
    for step in (step for block in blocks for step in dis.get_instructions(block)):
        if isinstance(step.argval, CodeType):
            blocks.append(step.argval)
        elif step.opname in ("STORE_NAME", "STORE_GLOBAL"):
            binds.add(step.argval)
        elif step.opname in ("LOAD_NAME", "LOAD_GLOBAL") and step.argval not in binds:
            reads.add(step.argval)
    for node in (each for each in ast.walk(tree) if isinstance(each, ast.Subscript | ast.Attribute)):
        if isinstance(node.ctx, ast.Store | ast.Del) or getattr(node, "attr", "") in _MUTATORS:
            binds |= _mentions(node.value) & reads
    return reads, binds
