"""`python build.py CHECKOUT FOLDER` builds the book from the checkout's files, into FOLDER. It executes no notebook."""

import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from importlib import metadata
from itertools import pairwise
from pathlib import Path

import nbformat
from docutils.nodes import make_id
from myst_parser.mdit_to_docutils.base import default_slugify
from sphinx.cmd.build import build_main

import runs
from advbias.notebook.report.claims import VERDICTS
from items import HERE, ITEMS, render

MATHJAX = Path(str(metadata.distribution("nbclassic").locate_file("nbclassic/static/components/MathJax")))


def shows_a_users_table(notebook: nbformat.NotebookNode) -> bool:
    """Whether a notebook that reads tables was saved with any but the example. Jupyter saves each run in the file."""
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    code = "\n".join(cell.source for cell in cells)
    outputs: list[nbformat.NotebookNode] = [each for cell in cells for each in cell.outputs]
    if "read_table(" not in code:
        return False
    printed = [each.text for each in outputs if each.get("name") == "stdout"]
    # A run that stopped half-way leaves the figures of the one before.
    captions = [
        after.get("text", "") for each, after in pairwise([*outputs, {}]) if "image/png" in each.get("data", {})
    ]
    is_iris = all(re.search("^(Data: )?Iris[:,]", each, re.MULTILINE) for each in [*printed[:1], *captions])
    return not (is_iris and re.search(r"^path\b.*= None", code, re.MULTILINE))


def section(notebook: nbformat.NotebookNode, item: str) -> str:
    """The anchor of the first heading that names this item, if one does. MyST leaves formulas out of an anchor."""
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    heading = re.search(rf"^##+ (.*{re.escape(item)}\b.*)", prose, re.MULTILINE)
    return "#" + default_slugify(re.sub(r"\$.*?\$", "", heading[1])) if heading else ""


def relinked(markdown: str, results: list[runs.Result]) -> str:
    """A link to a published file leads to the place where the book shows that file, beside its caption."""
    places = {"README.md": "/index.md"}
    for result in results:
        places[f"outputs/published/{result.run}/claims.csv"] = "/claims.md"
        places[f"{result.path}.json"] = f"/{result.path}.md"
        places |= {each.path: f"#{each.anchor}" for each in result.artifacts}
    link = r"(?<!!)(\[[^\[\]]*\]\()(?:\.\./)*([^)#]+)"
    return re.sub(link, lambda found: found[1] + places[found[2]] if found[2] in places else found[0], markdown)


def pages(root: Path) -> Iterator[tuple[str, str]]:
    """Each page's path and text. The paths are those of the checkout, so that relative links hold."""
    notebooks = {path.stem: nbformat.read(path, 4) for path in sorted(root.glob("notebooks/[0-9]*.ipynb"))}
    if private := [f"{name}.ipynb" for name, notebook in notebooks.items() if shows_a_users_table(notebook)]:
        sys.exit(
            f"The book would show your own table, which is saved in {', '.join(private)}. "
            "Move that pair out of notebooks/, or set path to None, run all its cells and save it."
        )
    results, items = runs.read(root / "outputs"), [each for each in ITEMS if each["notebook"] in notebooks]
    written = [*sorted(root.glob("docs/*.md")), root / "CHANGELOG.md", *sorted(root.glob("outputs/published/**/*.md"))]
    texts = {path.relative_to(root).as_posix(): path.read_text(encoding="utf-8") for path in written}
    texts["docs/items.md"] = render("items", results, items=items, in_book=True)
    texts["index.md"] = render(
        "index", results, readme=(root / "README.md").read_text(encoding="utf-8"), written=list(texts)
    )
    yield from ((path, relinked(text, results)) for path, text in texts.items())
    yield "reference.rst", (HERE / "reference.rst").read_text(encoding="utf-8")
    yield "claims.md", render("claims", results, verdicts=VERDICTS)
    yield "runs.md", render("runs", results, written=list(texts))
    for result in results:
        yield f"{result.path}.md", render("result", results, result=result, notebooks=notebooks)
    for item in items:
        name, anchor = make_id(f"{item['paper']} {item['name']}"), section(notebooks[item["notebook"]], item["name"])
        yield f"items/{name}.md", render("item", results, item=item, section=anchor)
    for name, notebook in notebooks.items():
        for cell in (each for each in notebook.cells if each.cell_type == "markdown"):
            cell.source = relinked(cell.source, results)
            if cell is notebook.cells[0] and cell.source.startswith("# "):
                title, _, rest = cell.source.removeprefix("# ").partition("\n")
                cell.source = render("notebook", results, name=name, title=title) + rest
        yield f"notebooks/{name}.ipynb", nbformat.writes(notebook)


def gather(root: Path, source: Path) -> None:
    """Write the pages, with the checkout's files that they show or link to."""
    texts = dict(pages(root))
    shutil.copytree(root / "outputs/published", source / "outputs/published")
    for name, text in texts.items():
        for target in re.findall(r"\]\(([^)#:\s]+)[)#]", text):
            file = (root / name).parent.joinpath(target).resolve()
            if file.is_relative_to(root) and not file.is_relative_to(root / "outputs") and file.is_file():
                _write(source / file.relative_to(root), file.read_bytes())
    for name, text in texts.items():
        _write(source / name, text.encode())


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def build(root: Path, html: Path) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        source, built = Path(scratch, "source"), Path(scratch, "html")
        gather(root, source)
        if failure := build_main(["--quiet", "--conf-dir", str(HERE), str(source), str(built)]):
            return failure
        for part in ("extensions", "jax/element", "jax/input", "jax/output/SVG"):
            shutil.copytree(MATHJAX / part, built / "_static/mathjax" / part)
        shutil.copy(MATHJAX / "MathJax.js", built / "_static/mathjax")
        # Sphinx's caches are left behind: they are pickles that name this machine's paths.
        shutil.copytree(built, html, ignore=shutil.ignore_patterns(".*"))
    print(f"Open {html / 'index.html'}")
    return 0


if __name__ == "__main__":
    sys.exit(build(Path(sys.argv[1]).resolve(), Path(sys.argv[2])))
