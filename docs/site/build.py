"""`python build.py CHECKOUT FOLDER` builds the book from the checkout's files, into FOLDER. It executes no notebook."""

import re
import shutil
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from sphinx.cmd.build import build_main

import captions
import collect
import copies
import ledger
import pages
import runs
import search
import symbols

MATHJAX = Path(str(metadata.distribution("nbclassic").locate_file("nbclassic/static/components/MathJax")))


def gather(root: Path, source: Path) -> str:
    """Lay the pages out as in the checkout, so that their relative links hold. Gives the search's numbered items."""
    paths, docs = sorted(root.glob("notebooks/[0-9]*.ipynb")), sorted(root.glob("docs/*.md"))
    if private := [path.name for path in paths if collect.shows_a_users_table(path)]:
        sys.exit(
            f"The book would show your own table, which is saved in {', '.join(private)}. "
            "Move that pair out of notebooks/, or set path to None, run all its cells and save it."
        )
    notebooks = {path.stem: collect.of_notebook(path) for path in paths}
    all_runs = collect.read_all(root / "outputs", notebooks)
    settings = [setting for run in all_runs for setting in run.settings]
    places, claims = copies.places(root, settings), ledger.entries(all_runs, notebooks.values())
    meanings = symbols.read(root / "docs/glossary.md")
    contents = pages.contents(notebooks, [each.stem for each in docs], [run.name for run in all_runs])
    generated = {
        "index": [copies.of_page(root / "README.md", places), *contents],
        "CHANGELOG": [copies.of_page(root / "CHANGELOG.md", places)],
        **{f"docs/{path.stem}": [copies.of_page(path, places)] for path in docs},
        **{name: blocks for run in all_runs for name, blocks in runs.pages(run, notebooks, meanings)},
        "gallery": pages.gallery(all_runs, notebooks.values()),
        "claims": ledger.page(claims),
        "reference": pages.reference(),
    }
    texts = {f"{name}.md": "\n\n".join(blocks) for name, blocks in generated.items()}
    texts |= {f"notebooks/{path.name}": copies.of_notebook(path, places, settings) for path in paths}
    pictures = [
        *(each for s in settings for each in s.artifacts),
        *(each for n in notebooks.values() for each in n.pictures),
    ]
    files = {
        **{
            each.relative_to(root).as_posix(): each.read_bytes()
            for name, content in texts.items()
            for each in _linked_files(content, (root / name).parent, root)
        },
        **{name: content.encode() for name, content in texts.items()},
        **{captions.picture_path(each): each.png for each in pictures if each.png},
        "claims.csv": ledger.as_csv(claims),
    }
    for name, content in files.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(content)
    return search.numbered(all_runs, notebooks)


def build(root: Path, html: Path) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        source, built = Path(scratch, "source"), Path(scratch, "html")
        numbered = gather(root, source)
        if failure := build_main(["--quiet", "--conf-dir", str(Path(__file__).parent), str(source), str(built)]):
            return failure
        (built / "_static/numbered.js").write_text(numbered, encoding="utf-8")
        for part in ("extensions", "jax/element", "jax/input", "jax/output/SVG"):
            shutil.copytree(MATHJAX / part, built / "_static/mathjax" / part)
        shutil.copy(MATHJAX / "MathJax.js", built / "_static/mathjax")
        # Sphinx's caches are left behind: they are pickles that name this machine's paths.
        shutil.copytree(built, html, ignore=shutil.ignore_patterns(".*"))
    print(f"Open {html / 'index.html'}")
    return 0


def _linked_files(page: str, folder: Path, root: Path) -> list[Path]:
    """The checkout's files that a page in this folder shows or links to."""
    targets = [(folder / each).resolve() for each in re.findall(r"\]\(([^)#:\s]+)[)#]", page)]
    return [each for each in targets if each.is_relative_to(root) and each.is_file()]


if __name__ == "__main__":
    sys.exit(build(Path(sys.argv[1]).resolve(), Path(sys.argv[2])))
