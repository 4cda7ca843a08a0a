"""Converting and checking a notebook's parameters, by the annotations in its parameters cell."""

import ast
import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from IPython import get_ipython
from pydantic import TypeAdapter, ValidationError

from advbias.notebook import types
from advbias.notebook.watching import declared_beside, history, is_constant, misspelt_lately, parameters_set, parsed

_CHECKED = "_advbias_checked"  # Kept in the notebook's namespace, so that a reset forgets it too.


class ParameterError(types.InputError):
    """A parameter is unknown, or its value does not fit its type."""


@dataclass(frozen=True)
class Parameter:
    annotation: str
    default: Any
    help: str


@dataclass
class Checked:
    """What a kernel's latest `check_parameters` saw."""

    names: set[str] = field(default_factory=set)
    values: dict[str, str] = field(default_factory=dict)  # As text, so that no cell can change them in place.
    cells_run: int = 0
    records: dict[Any, Any] = field(default_factory=dict)  # What each `Report` has recorded, and with which values.

    def present(self) -> dict[str, str]:
        """The checked values, but for those that a cell of parameters has set since."""
        cells = map(parsed, history()[self.cells_run :] if self.names else [])
        set_since = {
            name for cell in cells for name in parameters_set(cell, self.names) or declared_beside(cell, self.names)
        }
        if not set_since:
            return self.values
        namespace = get_ipython().user_ns
        again = convert(
            {name: namespace[name] for name in set_since & self.values.keys()}, namespace["__annotations__"]
        )
        return self.values | {name: repr(value) for name, value in again.items()}


def latest_check() -> Checked:
    return getattr(get_ipython(), "user_ns", {}).get(_CHECKED) or Checked()


def check_parameters(namespace: dict[str, Any]) -> None:
    """Convert and check a notebook's parameters in place. Call it with `globals()`, just after the parameters cell.

    The notebook must start with `from __future__ import annotations`, which keeps its annotations readable here.
    A misspelt parameter is refused.

    Example:
        >>> from advbias import notebook
        >>> cell = {"__annotations__": {"eps": "Radius"}, "eps": "1/4"}
        >>> notebook.check_parameters(cell)
        >>> cell["eps"]
        0.25
    """
    annotations, checked, sources = namespace.get("__annotations__", {}), Checked(), []
    if namespace is getattr(get_ipython(), "user_ns", None):
        checked, sources = namespace.setdefault(_CHECKED, checked), history()
    names = checked.names or set(annotations)
    refuse_unknown(sorted(misspelt_lately(sources, names)), names)
    latest = next(filter(None, (declared_beside(parsed(each), names) for each in reversed(sources))), set())
    checked.names = names | latest
    values = convert({name: namespace[name] for name in annotations if name in checked.names}, annotations)
    checked.values = {name: repr(value) for name, value in values.items() if name != "store"}
    checked.cells_run = len(sources)
    namespace.update(values)
    if "store" in values:
        namespace["store"] = types.store_folder(values["store"], values["out"])
    if needs_gpu_here(values):
        import jax

        refuse_cpu(jax.default_backend())


def convert(values: Mapping[str, Any], annotations: Mapping[str, str]) -> dict[str, Any]:
    """Each value as its annotated type. One error names every value that does not fit."""
    converted, faults = {}, []
    for name, value in values.items():
        try:
            converted[name] = _as_type(value, annotations[name])
        except NameError as error:
            faults.append(f"parameter {name}: its type {error.name} is not in advbias.notebook.types")
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Value error, ")
            faults.append(f"parameter {name} = {value!r}: {reason[0].lower()}{reason[1:]}")
    if faults:
        raise ParameterError("\n".join(faults))
    return converted


def _as_type(value: Any, annotation: str) -> Any:
    adapter = TypeAdapter(eval(annotation, dict(vars(types))))
    if isinstance(value, str):
        # Text stands for None only where None is allowed, and for a number where a Literal lists numbers.
        with suppress(ValueError, SyntaxError):
            if value.lower() in ("none", "null"):
                return adapter.validate_python(None)
            if "Literal" in annotation:
                return adapter.validate_python(ast.literal_eval(value))
    return adapter.validate_python(value)


def refuse_unknown(names: Collection[str], valid: Collection[str]) -> None:
    unknown = [name for name in names if name not in valid]
    if unknown:
        raise ParameterError(f"unknown parameter {', '.join(map(str, unknown))}; valid: {', '.join(sorted(valid))}")


def declared(cell: str) -> dict[str, Parameter]:
    """The parameters in a cell whose every line reads `name: Type = constant  # help`."""
    lines, parameters = cell.splitlines(), {}
    for node in ast.parse(cell).body:
        line = lines[node.lineno - 1]
        # Papermill overlooks a line with a second "=", and a derived value would ignore what overrides its inputs.
        fault = ParameterError(f"a parameter must read `name: Type = constant`, with one '=': {line}")
        if not isinstance(node, ast.AnnAssign) or node.value is None or not is_constant(node) or line.count("=") != 1:
            raise fault
        try:
            default = eval(ast.unparse(node.value), {"math": math, "Path": Path})
        except (ArithmeticError, TypeError, ValueError, LookupError):
            raise fault from None
        parameters[ast.unparse(node.target)] = Parameter(
            ast.unparse(node.annotation), default, line.partition("  # ")[2]
        )
    return parameters


def needs_gpu_here(parameters: Mapping[str, Any]) -> bool:
    """With a scheduler, the work is done elsewhere."""
    return not parameters.get("allow_cpu", True) and parameters.get("scheduler") is None


def refuse_cpu(backend: str) -> None:
    if backend == "cpu":
        raise ParameterError("these settings need a GPU, and JAX sees none; `-p allow_cpu true` runs them anyway")
