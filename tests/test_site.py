"""The book's sources, and one small book. `make browser-test` opens the real one."""

import base64
import csv
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import nbformat
import numpy as np
import pytest
from bs4 import BeautifulSoup
from matplotlib.image import imsave
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

import advbias
from advbias import notebook
from advbias.notebook.report.records import Record
from advbias.papers import li, loo

ROOT = Path(__file__).parents[1]
NAME = r'- <b id="bold">a</b> | *x* $y$ \(z\) `w` [l](m) {doc}`n` &amp; -- "q" ::: _γ_ \|'
PRIVATE = "cholesterol"
RECORD = "outputs/published/a_mine/records/15_fixed_kernel_training-big"


@pytest.fixture
def site(monkeypatch):
    """Imports a module of docs/site."""
    monkeypatch.syspath_prepend(ROOT / "docs/site")
    return importlib.import_module


def test_the_page_of_items_is_that_of_the_committed_runs(site):
    assert (ROOT / "docs/items.md").read_text(encoding="utf-8") == site("items").page(ROOT / "outputs"), "make results"


def test_the_listed_items_are_those_that_the_published_runs_have(site):
    parts = [each for result in site("runs").read(ROOT / "outputs") for each in (*result.artifacts, *result.claims)]
    recorded = {(each.paper, item) for each in parts if each.paper for item in each.items}
    numbered = {each for each in recorded if re.fullmatch(r"\w+ (\w\.)?\d+[ab]?", each[1])}
    assert numbered == {(each["paper"], each["name"]) for each in site("items").ITEMS}


def test_each_statement_has_a_section_in_its_notebook(site):
    for item in (each for each in site("items").ITEMS if not each["name"].startswith(("Figure", "Table"))):
        assert site("build").section(nbformat.read(ROOT / f"notebooks/{item['notebook']}.ipynb", 4), item["name"]), item


def test_files_named_in_any_script_have_their_own_anchors(site):
    artifacts = [site("runs").Artifact(f"a_{name}.png", "", [], "", "", []) for name in ("", "кровь", "血液")]
    assert len({each.anchor for each in artifacts}) == 3


@pytest.mark.parametrize(
    ("example", "own"),
    [("ExistingFile] = None", "ExistingFile] = 'a.csv'"), ("Iris: 100", "a.csv: 9"), ("Data: Iris", "Data: a.csv")],
)
def test_no_book_is_built_from_a_notebook_that_was_saved_with_a_users_table(site, tmp_path, example, own):
    committed, saved = ROOT / "notebooks/22_your_own_data.ipynb", tmp_path / "notebooks/40_mine.ipynb"
    assert not site("build").shows_a_users_table(nbformat.read(committed, 4))
    saved.parent.mkdir()
    saved.write_text(committed.read_text(encoding="utf-8").replace(example, own, 1), encoding="utf-8")
    with pytest.raises(SystemExit, match=r"your own table.*40_mine"):
        site("build").gather(tmp_path, tmp_path / "source")


def write_the_runs(outputs):
    """Two published runs whose results are full of markup, and a private one."""
    out = outputs / "published/a_mine"
    for folder in (out / "figures", out / "tables", outputs / "quick/tables"):
        folder.mkdir(parents=True)
    for size, name in enumerate(("a b", "b"), 2):
        imsave(out / f"figures/{name}.png", np.eye(size))
    with (out / "tables/t.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([[NAME, "x"], [f"{NAME}\n\n# two", 1 / 3]])
    artifacts = [
        {"artifact": "figures/a b.png", "paper": "", "item": "", "data": NAME},
        *(
            {"artifact": "figures/b.png", "paper": "loo", "item": item, "data": "3 seeds.", "shows": f"{NAME}!"}
            for item in ("Table 10", "Table 11")
        ),
        {"artifact": "tables/t.csv", "paper": "", "item": NAME, "data": NAME},
    ]
    claim = {"paper": "loo", "item": "Table 2, Table 10", "claim": "Two.", "verdict": "reproduced", "evidence": "+5"}
    own = {"paper": "", "item": NAME, "claim": f"{NAME}\n\n# two", "verdict": "supported", "evidence": NAME}
    claims = [own, claim | {"item": "Table 12", "claim": "Three.", "verdict": "inconclusive"}, claim]
    Record("15_fixed_kernel_training", "big", artifacts, claims).write(out)
    Record("88_absent", claims=[claim | {"item": "Table 2", "claim": "One."}]).write(outputs / "published/full_size")
    (outputs / "published/README.md").write_text("# Where the runs came from")
    (outputs / "quick/tables/own.csv").write_text(f"{PRIVATE}\n0.5")
    Record("77_new", PRIVATE, claims=[own | {"claim": PRIVATE}]).write(outputs / "quick")


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkout")
    write_the_runs(root / "outputs")
    for folder in ("notebooks", "docs"):
        (root / folder).mkdir()
    figure = "outputs/published/a_mine/figures/b.png"
    links = f"[Figure]({figure}) ![B]({figure}) [Record]({RECORD}.json) [Claims](outputs/published/a_mine/claims.csv)"
    (root / "README.md").write_text(f"# Home\n\n{links} [File](LICENSE) [Private](outputs/quick/tables/own.csv)")
    for name in ("LICENSE", "CHANGELOG.md", *(f"docs/{each}.md" for each in ("errata", "glossary", "results"))):
        (root / name).write_text(f"# {name}")
    (root / "docs/verdicts.md").write_text("# Verdicts\n\n[Home](../README.md)")
    pngs = [base64.b64encode(path.read_bytes()).decode() for path in sorted(root.rglob("*.png"))]
    shown = [
        new_output("display_data", {"image/png": pngs[0]}, metadata={"image/png": {"alt": NAME}}),
        new_output("stream", name="stdout", text=NAME),
        new_output("display_data", {"image/png": pngs[1]}),
    ]
    cells = [new_markdown_cell("# An essay\n\n## Table 2: $x^2$"), new_code_cell("raise SystemExit", outputs=shown)]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(new_notebook(cells=cells, metadata=kernel), root / "notebooks/15_fixed_kernel_training.ipynb")
    command = [sys.executable, ROOT / "docs/site/build.py", root, root / "html"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    (warning,) = done.stderr.splitlines()
    assert "outputs/quick/tables/own.csv" in warning
    return root / "html"


def read(book, name):
    return BeautifulSoup((book / f"{name}.html").read_bytes(), "html.parser")


def follow(book, href):
    name, _, anchor = href.partition(".html#")
    return read(book, name).find(id=anchor)


def cells(page):
    return [[" ".join(cell.text.split()) for cell in row.select("td")] for row in page.select("tbody tr")]


# One test, since each worker that needed the book would build its own.
def test_a_small_book(book):
    check_the_sidebar_and_the_reference(book)
    check_the_claims(book)
    check_the_figures_and_tables(book)
    check_the_links(book)
    for secret in (PRIVATE, str(ROOT), str(book.parent)):
        assert [path for path in book.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()] == []
    for path in book.rglob("*.html"):
        page = BeautifulSoup(path.read_bytes(), "html.parser")
        assert not page.select("#bold")
        for tag in page.select("script[src], img, link[href], article a.internal"):
            assert (path.parent / unquote(re.split("[?#]", tag.get("src") or tag["href"])[0])).exists(), tag


def check_the_sidebar_and_the_reference(book):
    sidebar = {link["href"][:-5]: link.text for link in read(book, "index").select(".sidebar-tree .toctree-l1 > a")}
    results, essay = ["docs/results", "docs/items", "claims", "runs"], "notebooks/15_fixed_kernel_training"
    assert [*sidebar] == [*results, essay, "docs/errata", "docs/glossary", "docs/verdicts", "reference", "CHANGELOG"]
    assert sidebar[essay] == "15 · An essay"
    reference = read(book, "reference")
    documented = {each["id"].removeprefix("module-") for each in reference.select("[id]")}
    for module in (advbias, notebook, notebook.draw, li, loo):
        for name in module.__all__:
            member = getattr(module, name)
            assert (member.__name__ if inspect.ismodule(member) else f"{module.__name__}.{name}") in documented
    assert documented >= {"advbias.notebook.Report.figure", "advbias.papers.loo.study.Study.child"}
    assert reference.select_one("dl:has(> #advbias\\.kernel_distance) pre").text.startswith(">>> import advbias")


def check_the_claims(book):
    page, evidence = read(book, "claims"), "Evidence and scale"
    headings = ["Li et al.", "Loo et al.", "Reproduced (2)", "Inconclusive (1)", "Our own", "Supported (1)"]
    assert [each.text.rstrip("¶") for each in page.select("article h2, article h3")] == headings
    assert cells(page) == [
        ["Table 2", f"One. Reproduced. {evidence}+5", "full_size run", ""],
        ["Table 2, Table 10", f"Two. Reproduced. {evidence}+5", "a_mine run, big", "figure"],
        ["Table 12", f"Three. Inconclusive. {evidence}+5", "a_mine run, big", "figures"],
        [NAME, f"{NAME} # two Supported. {evidence}{NAME}", "a_mine run, big", "figures table"],
    ]
    own, others, *_ = (follow(book, each["href"]) for each in page.select("td:last-child a"))
    assert [each["alt"] for each in own.select("img")] == [f"{NAME}!"] and len(others.select("img")) == 2
    assert [row[1].partition(".")[0] for row in cells(read(book, "items/loo-table-2"))] == ["One", "Two"]


def check_the_figures_and_tables(book):
    run, essay = read(book, RECORD), read(book, "notebooks/15_fixed_kernel_training")
    assert [each["alt"] for each in run.select("article img")] == [NAME, f"{NAME}!"]
    captions = [" ".join(each.text.split()) for each in run.select("#figures p:has(small)")]
    assert captions == [f"Our own. {NAME}", f"{NAME}! For Loo et al., Table 10, Table 11. 3 seeds."]
    assert [each.text for each in run.select("#tables :is(th, td)")] == [NAME, "x", f"{NAME} # two", "0.3333"]
    assert [each["alt"] for each in essay.select("article img")] == [NAME, "A figure that the code above has drawn."]
    assert NAME in essay.select_one(".cell_output").text
    assert read(book, "items/loo-table-11").select_one("article img")["alt"] == f"{NAME}!"


def check_the_links(book):
    links = {link.text: link["href"] for link in read(book, "index").select("article p a")}
    assert follow(book, links["Figure"]).img["alt"] == f"{NAME}!"
    assert links[""] == read(book, "index").select_one("article img")["src"]
    assert (links["Record"], links["Claims"]) == (f"{RECORD}.html", "claims.html")
    assert links["File"].startswith("_downloads/")
    assert read(book, "docs/verdicts").select("article a[href='../index.html']")
    assert read(book, "notebooks/15_fixed_kernel_training").select(f"article a[href='../{RECORD}.html']")
    assert read(book, "items/loo-table-2").select("article a[href*='15_fixed_kernel_training.html#table-2']")
