"""The book's copies of the README, the docs and the notebooks. A link to a run's file leads to that run's page."""

import os
import re
from pathlib import Path

import nbformat

from collect import PUBLISHED, Setting
from markup import text

# An image, which may stand inside a link, or else the end of a link.
_IMAGE_OR_LINK = re.compile(r"(\[)?!\[(?:[^\]]|\](?!\())*\]\(([^)\s]+)\)|\]\(([^)#:\s]+)(#[^)]*)?\)")

Places = dict[Path, str | Path]


def places(root: Path, settings: list[Setting]) -> Places:
    """Where the book shows each of these files: at an anchor, or as a page of its own."""
    found: Places = {root / "README.md": root / "index.md"}
    for setting in settings:
        out = root / "outputs" / PUBLISHED / setting.run
        found[out / "claims.csv"] = root / "claims.md"
        found[out / setting.file] = setting.anchor("claims" * bool(setting.claims))
        found |= {out / each.file: setting.anchor(each) for each in setting.artifacts}
    return found


def of_page(path: Path, places: Places) -> str:
    return _relinked(path.read_text(encoding="utf-8"), path.parent, places)


def of_notebook(path: Path, places: Places, settings: list[Setting]) -> str:
    """Its title gains its number, by which the prose names it, and links to its runs."""
    notebook = nbformat.read(path, as_version=4)
    prose = [cell for cell in notebook.cells if cell.cell_type == "markdown"]
    pages = {each.run: each.page for each in settings if each.notebook == path.stem}
    links = ", ".join(f"[the {text(run)} run](</{page}.md>)" for run, page in pages.items())
    saved = "This page shows the method at its quick size, with small stand-ins for any networks."
    note = f"\n\n:::{{container}} runs\n{saved} For the results, see {links}.\n:::\n"
    for cell in prose:
        cell.source = _relinked(cell.source, path.parent, places)
    if prose and prose[0].source.startswith("# "):
        title, _, rest = prose[0].source.removeprefix("# ").partition("\n")
        prose[0].source = f"# {path.stem.partition('_')[0]} · {title}{note * bool(pages)}\n{rest}"
    return nbformat.writes(notebook)


def _relinked(markdown: str, folder: Path, places: Places) -> str:
    def replace(found: re.Match[str]) -> str:
        inside_link, image, target, fragment = found.groups("")
        place = places.get(Path(os.path.normpath(folder / (image or target))))
        if place is None or inside_link:
            return found[0]
        if image:
            return f'{found[0]} <span class="about">[Its scale and verdicts](#{place})</span>'
        if isinstance(place, Path):
            return f"]({Path(os.path.relpath(place, folder)).as_posix()}{fragment})"
        return f"](#{place})"

    return _IMAGE_OR_LINK.sub(replace, markdown)
