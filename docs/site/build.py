"""`python build.py CHECKOUT FOLDER` builds the book from the checkout's files, into FOLDER. It executes no notebook."""

import re
import shutil
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from sphinx.cmd.build import build_main

import collect
import pages

MATHJAX = Path(str(metadata.distribution("nbclassic").locate_file("nbclassic/static/components/MathJax")))


def gather(root: Path, source: Path) -> None:
    """Lay the pages out as in the checkout, so that their relative links hold."""
    notebooks, docs = sorted(root.glob("notebooks/[0-9]*.ipynb")), sorted(root.glob("docs/*.md"))
    written = [root / "README.md", *notebooks, *docs]
    for path in {*written, *(target for page in written for target in _linked_files(page, root))}:
        _write(source / path.relative_to(root), path.read_bytes())
    runs = [path.parent for path in sorted(root.glob("outputs/*/records"))]
    sources, names = [collect.of_notebooks(notebooks), *map(collect.of_run, runs)], [each.stem for each in notebooks]
    for picture in (picture for each in sources for picture in each.pictures):
        _write(source / pages.picture_path(picture), picture.png)
    readme = (source / "README.md").read_text(encoding="utf-8")
    generated = {
        "index": [readme, *pages.contents(names, [each.stem for each in docs])],
        "README": ["---\norphan: true\n---", readme],  # For the pages that link to it.
        "gallery": pages.gallery(sources, names),
        "claims": pages.claims(sources, names),
        "reference": pages.reference(),
    }
    for name, blocks in generated.items():
        _write(source / f"{name}.md", "\n\n".join(blocks).encode())


def build(root: Path, html: Path) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        source, built = Path(scratch, "source"), Path(scratch, "html")
        gather(root, source)
        if failure := build_main(["--quiet", "--conf-dir", str(Path(__file__).parent), str(source), str(built)]):
            return failure
        for part in ("extensions", "jax/element", "jax/input", "jax/output/SVG"):
            shutil.copytree(MATHJAX / part, built / "_static/mathjax" / part)
        shutil.copy(MATHJAX / "MathJax.js", built / "_static/mathjax")
        # Sphinx's caches are left behind: they are pickles that name this machine's paths.
        shutil.copytree(built, html, ignore=shutil.ignore_patterns(".*"))
    print(f"Open {html / 'index.html'}")
    return 0


def _linked_files(page: Path, root: Path) -> list[Path]:
    """The checkout's files that a page shows or links to."""
    targets = [(page.parent / each).resolve() for each in re.findall(r"\]\(([^)#:\s]+)[)#]", page.read_text("utf-8"))]
    return [each for each in targets if each.is_relative_to(root) and each.is_file()]


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


if __name__ == "__main__":
    sys.exit(build(Path(sys.argv[1]).resolve(), Path(sys.argv[2])))
