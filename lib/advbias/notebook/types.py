"""The types with which a notebook annotates its parameters.

Each converts what YAML and `-p` deliver as text (`1e-5`, `inf`, `8/255`, `false`, `0,1,2`) and refuses the rest.
"""

import csv
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

PUBLISHED = "outputs/published"


class InputError(ValueError):
    """What a notebook was given is wrong, and the message says why."""

    def _render_traceback_(self) -> list[str]:
        """Jupyter shows this in place of the frames, which are ours and would bury the message."""
        return [f"{type(self).__name__}: {self}"]


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    if isinstance(value, str):
        top, slash, bottom = value.lower().replace(".inf", "inf").partition("/")  # YAML spells it .inf.
        with suppress(ValueError, ZeroDivisionError):  # Text that is left as it is gets the field's own error.
            return float(top) / float(bottom) if slash else float(top)
    return value


def _within_pixel_range(radius: float) -> float:
    if radius > 1:
        raise ValueError("pixels lie in [0, 1], so write a radius as 8/255 rather than 8")
    return radius


def _items(value: Any) -> Any:
    if isinstance(value, str):
        inside = value.strip().removeprefix("[").removesuffix("]")
        return [item.strip(" '\"") for item in inside.split(",") if item.strip()]
    return value if isinstance(value, list | tuple) else [value]


def _distinct(values: list) -> list:
    if len(set(values)) < len(values):
        raise ValueError("an item is repeated")
    return values


def project_path(path: Path | str) -> Path:
    """Jupyter and nbval start in `notebooks/`, the command line above it. A relative path means the same to all."""
    here = Path.cwd()
    return (here.parent if here.name == "notebooks" else here) / Path(path).expanduser()


def _found(path: Path, kind: str) -> Path:
    """In the project's folder, or else beside the notebooks, where JupyterLab puts an upload."""
    places = [project_path(start / path.expanduser()) for start in (Path(), Path("notebooks"))]
    found = [each for each in places if (each.is_file() if kind == "file" else each.is_dir())]
    if not found and kind == "file" and any(each.is_dir() for each in places):
        raise ValueError("that is a folder, not a file")
    if not found:
        raise ValueError(f"there is no such {kind} as {' or '.join(map(str, dict.fromkeys(places)))}")
    if path.name and not found[0].samefile(found[-1]):
        print(f"Both {found[0]} and {found[1]} exist. Using the first; the other is notebooks/{path}", file=sys.stderr)
    return found[0]


def output_folder(path: Path | str) -> Path:
    """A folder to write in, as the `Folder` type gives it, whether or not `check_parameters` has run since."""
    folder = project_path(path)
    if any(each.is_file() for each in (folder, *folder.parents)):
        raise ValueError("a file is in the way of this folder")
    if any(each.match(PUBLISHED) for each in (folder.resolve(), *folder.resolve().parents)):
        raise ValueError(f"no run writes in {PUBLISHED}; write elsewhere, and then use `advbias publish`")
    return folder


def store_folder(store: Path | str | None, out: Path | str) -> Path:
    """Where costly results are kept, from a notebook's `store` and `out`."""
    return output_folder(Path(out, "store") if store is None else store)


def _text(value: Any) -> Any:
    """Papermill reads a folder named 2024 as a number. Python would read empty text as the current folder."""
    if value == "":
        raise ValueError("expected a path")
    return str(value) if isinstance(value, int) and not isinstance(value, bool) else value


def _name(value: Any) -> Any:
    """Papermill reads a column named 1 or True as a number or a bool."""
    if isinstance(value, str) and not value.strip():
        raise ValueError("expected a name")
    return str(value) if isinstance(value, int | float) else value


def _names(value: Any) -> Any:
    """As `_items`, but a name may end in a bracket, as `mass [kg]` does, and hold a comma if in double quotes."""
    if not isinstance(value, str):
        return _items(value)
    text = " ".join(value.split())
    if text.startswith("[") and text.endswith("]"):
        return _items(text)
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True)) if name.strip()]


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError("there is no such text encoding; try utf-8, cp1252 or utf-16") from None
    return name


def _fit_for_a_file_name(name: str) -> str:
    if not re.fullmatch(r"[\w-]{1,60}", name):
        raise ValueError("it goes into file names, so use at most 60 letters, digits, hyphens and underscores")
    return name


Item = TypeVar("Item")

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_number)]
Radius = Annotated[Positive, AfterValidator(_within_pixel_range)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_number)]
Exponent = Annotated[float, Field(ge=1), BeforeValidator(_number)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_number)]
Seed = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_number)]
Several = Annotated[list[Item], Field(min_length=1), BeforeValidator(_items), AfterValidator(_distinct)]
# Papermill cannot parse the `|` in a parameters cell, and warns that the parameter is unknown.
Maybe: TypeAlias = Item | None
Dataset = Literal["mnist", "cifar10", "cifar100"]
_Path = Annotated[Path, BeforeValidator(_text)]
Folder = Annotated[_Path, AfterValidator(output_folder)]
ExistingFolder = Annotated[_Path, AfterValidator(lambda path: _found(path, "folder"))]
ExistingFile = Annotated[_Path, AfterValidator(lambda path: _found(path, "file"))]
Name = Annotated[str, BeforeValidator(_name)]
Names = Annotated[list[Name], BeforeValidator(_names)]
DecimalMark = Literal[".", ","]
Encoding = Annotated[Name, AfterValidator(_known_encoding)]
Tag = Annotated[Name, AfterValidator(_fit_for_a_file_name)]
