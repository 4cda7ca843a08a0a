"""The sidebar, the gallery and the reference."""

import dataclasses
import inspect
from collections.abc import Collection, Iterator
from itertools import groupby
from types import ModuleType

import advbias
import captions
import runs
from advbias import notebook
from advbias.notebook import draw, types
from advbias.papers import li, loo
from advbias.papers.loo.study import Study
from collect import Notebook, Run
from markup import text, toctree


def contents(notebooks: Collection[str], docs: Collection[str], run_names: Collection[str]) -> Iterator[str]:
    """The sidebar."""
    first = [name for name in ("results", "items") if name in docs]
    manual = sorted((name for name in docs if name not in first), key=lambda name: name not in ("glossary", "running"))
    parts = {
        "Results": [*(f"docs/{name}" for name in first), "gallery", "claims", *(f"runs/{name}" for name in run_names)],
        "Notebooks": [f"notebooks/{name}" for name in notebooks],
        "Manual": [*(f"docs/{name}" for name in manual), "reference", "CHANGELOG"],
    }
    for caption, names in parts.items():
        yield toctree(names, ":hidden:", f":caption: {caption}")


def gallery(all_runs: list[Run], notebooks: Collection[Notebook]) -> Iterator[str]:
    yield "# Gallery\n\nClick a figure for its full size, or its name for the tables and claims of its run."
    for run in all_runs:
        yield f"## The {text(run.name)} run\n\n{runs.about(run)}"
        for name, settings in groupby(run.settings, lambda each: each.notebook):
            figures = [
                captions.figure(each, f"#{setting.anchor(each)}")
                for setting in settings
                for each in setting.artifacts
                if each.png
            ]
            yield from _grid(name, figures)
    yield "## Saved in the notebooks"
    yield "As committed, these are of the `quick` profile, where MNIST stands in for CIFAR."
    for saved in notebooks:
        own = (each for each in saved.pictures if not each.data.startswith(captions.PUBLISHED_LEAD))
        yield from _grid(saved.name, [captions.figure(each, f"notebooks/{saved.name}.ipynb") for each in own])


def _grid(name: str, figures: list[str]) -> list[str]:
    return [f"### {text(runs.title(name))}", "::::{container} gallery", *figures, "::::"] * bool(figures)


def reference() -> Iterator[str]:
    """Each public name, and then the types that they return, which are not exported."""
    yield "# API reference\n\nAll that `advbias`, `advbias.notebook` and `advbias.papers` export, from the docstrings."
    returned: dict[str, type] = {"Study": Study}
    for module in (advbias, notebook, draw, li, loo):
        yield f"## {module.__name__}\n\n{module.__doc__}"
        for name in module.__all__:
            member, path = getattr(module, name), f"{module.__name__}.{name}"
            if member is not draw:
                yield from [f"### {path}"] * inspect.ismodule(member) + [_entry(member, path)]
            result = inspect.get_annotations(member).get("return") if inspect.isfunction(member) else None
            if isinstance(result, type) and dataclasses.is_dataclass(result) and not _is_exported(result):
                returned[result.__name__] = result
                yield f"`{name}` returns a {{py:class}}`~{result.__module__}.{result.__name__}`."
    yield "## Results"
    for name, result in returned.items():
        yield _entry(result, f"{result.__module__}.{name}")


def _is_exported(result: type) -> bool:
    return any(getattr(module, result.__name__, None) is result for module in (advbias, notebook, draw, li, loo))


def _entry(member: object, path: str) -> str:
    if isinstance(member, ModuleType):
        directive = f"automodule:: {member.__name__}\n   :members:\n   :undoc-members:"
    elif inspect.isclass(member):
        directive = f"autoclass:: {path}\n   :members:\n   :undoc-members:"
    elif hasattr(types, path.rpartition(".")[2]):
        directive = f"py:data:: {path}\n\n   A type for a parameter. “Running the notebooks” lists what each accepts."
    else:
        directive = f"autofunction:: {path}" if callable(member) else f"py:data:: {path}"
    return f"```{{eval-rst}}\n.. {directive}\n```"
