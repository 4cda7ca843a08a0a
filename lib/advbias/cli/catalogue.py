"""The notebooks and profiles at hand: those of the current folder, or else the copies that the wheel ships."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import jupytext
import yaml

from advbias.cli.migration import has_moved
from advbias.notebook.parameters import Parameter, ParameterError, declared

_PACKAGE = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Notebook:
    path: Path
    title: str
    parameters: dict[str, Parameter]

    @property
    def name(self) -> str:
        return self.path.stem


def _shipped(folder: str) -> Path:
    """An editable install has no copies, and uses its checkout."""
    copies = _PACKAGE / "shipped"
    return (copies if copies.is_dir() else _PACKAGE.parents[1]) / folder


def is_shipped(name: str) -> bool:
    """Whether one of the project's notebooks has this name."""
    return (_shipped("notebooks") / f"{name}.py").is_file()


def read_notebook(path: Path) -> Notebook:
    cells = jupytext.read(path).cells
    tagged = [cell.source for cell in cells if "parameters" in cell.metadata.get("tags", [])]
    if len(tagged) != 1:
        raise ParameterError(f"{path} must have one cell tagged 'parameters'; it has {len(tagged)}")
    try:
        return Notebook(path, cells[0].source.partition("\n")[0].lstrip("# "), declared(tagged[0]))
    except (ParameterError, SyntaxError) as error:
        raise ParameterError(f"{path}: {error}") from error


def all_notebooks() -> list[Notebook]:
    folder = Path("notebooks") if Path("notebooks").is_dir() else _shipped("notebooks")
    paths = sorted(folder.glob("[0-9][0-9]_*.py"))
    if not paths:
        raise ParameterError(f"{folder.resolve()} holds no notebook named NN_name.py")
    return [read_notebook(path) for path in paths]


def select(notebooks: list[Notebook], wanted: list[str]) -> list[Notebook]:
    """The wanted notebooks, each given by its name, its number or its file. None wanted means all."""
    chosen = {}
    for text in wanted:
        given = Path(text)
        matches = [each for each in notebooks if given.stem in (each.name, each.name[:2])]
        if given.suffix and (files := [each for each in (given.with_suffix(".py"), given) if each.is_file()]):
            matches = [read_notebook(files[0])]
        elif given.name != text:  # A path that leads nowhere must not run a namesake.
            matches = []
        if not matches:
            raise ParameterError(f"there is no notebook {text}; there are: {', '.join(n.name for n in notebooks)}")
        chosen.update({each.name: each for each in matches})
    return list(chosen.values()) or notebooks


class _NoRepeats(yaml.SafeLoader):
    """PyYAML would silently keep the last of two equal keys, and read 010 as 8. Scalars stay text, as from `-p`."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def peek(self, index: int = 0) -> str:
        """Text pasted from a web page has no-break spaces, which look like spaces and are none to YAML."""
        return super().peek(index).replace("\xa0", " ")

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        repeated = [key for key in keys if keys.count(key) > 1]
        if repeated:
            raise yaml.constructor.ConstructorError(None, None, f"{repeated[0]} is set twice", node.start_mark)
        return super().construct_mapping(node, deep)


def absent(section: str, notebooks: list[Notebook]) -> bool:
    """Whether a profile's section is for a notebook that is not at hand, rather than misspelt."""
    wanted, names = section.partition("/")[0], [each.name for each in notebooks]
    if wanted in names or has_moved(section, names) or not re.fullmatch(r"\d\d_\w+", wanted):
        return False
    is_near = get_close_matches(wanted, names, cutoff=0.8) or any(name.startswith(wanted) for name in names)
    return is_shipped(wanted) or not is_near


def _profile_path(name_or_file: str) -> Path:
    folders = [Path("params"), _shipped("params")]
    candidates = [Path(name_or_file), *(folder / f"{name_or_file}.yaml" for folder in folders)]
    path = next((each for each in candidates if each.is_file()), None)
    if path is None:
        names = sorted({each.stem for folder in folders for each in folder.glob("*.yaml")})
        raise ParameterError(f"there is no profile {name_or_file}; give a YAML file or one of: {', '.join(names)}")
    return path


def read_profile(name_or_file: str) -> tuple[str, dict[str, dict[str, Any]]]:
    """The profile's name, and its overrides under `all`, a notebook's name, or NOTEBOOK/RUN_NAME."""
    path = _profile_path(name_or_file)
    try:
        sections = yaml.load(path.read_bytes(), _NoRepeats) or {}
    except yaml.YAMLError as error:
        raise ParameterError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(sections, dict) or not all(isinstance(each or {}, dict) for each in sections.values()):
        raise ParameterError(f"{path} must hold `name: value` lines, indented under `all:` or a notebook's name")
    return path.stem, {str(section): values or {} for section, values in sections.items()}
