"""The book's sources, and one small book. `make browser-test` opens the real one."""

import csv
import html
import importlib
import json
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
from bs4 import BeautifulSoup
from matplotlib.figure import Figure
from matplotlib.image import imsave
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

import advbias
from advbias import notebook
from advbias.notebook.report.inequality import Inequality
from advbias.notebook.report.records import Record, read_records
from advbias.notebook.report.showing import show_with_caption
from advbias.notebook.report.writer import Report
from advbias.papers import li, loo

ROOT = Path(__file__).parents[1]
NAME = r'<b id="bold">a</b> | *x* $y$ \(z\) `w` [l](m) {doc}`n` &amp; -- "q" ::: _γ_ \|'
PRIVATE = "cholesterol"
DOT = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="


@pytest.fixture
def site(monkeypatch):
    """Imports a module of docs/site."""
    monkeypatch.syspath_prepend(ROOT / "docs/site")
    return importlib.import_module


@pytest.fixture
def collect(site):
    return site("collect")


def printing(text, source=""):
    return new_code_cell(source, outputs=[new_output("stream", name="stdout", text=text)])


def test_printed_verdicts_are_read_back_as_they_were_recorded(collect, tmp_path, capsys):
    report, true, false = Report("01_a", tmp_path), Inequality("1 ≤ 2", 1, 2), Inequality("2 ≤ 1", 2, 1)
    for proof in ("printed", "corrected", "none"):
        report.theorem("Lemma 1: part 2", proof, [true, Inequality("0 ≤ 2", 0, 2)], proof=proof)
    report.theorem("Lemma 2", NAME, [])
    print("something else: 1.5.")
    report.counter_example("", "A claim.", [false])
    report.counter_example("Lemma 3", "A step.", [false], of="proof")
    report.theorem("Lemma 4", "A loose bound.", [Inequality("1 ≤ 9", 1, 9)])
    cells = [printing(capsys.readouterr().out)]
    for paper in ("", "loo"):
        for yes, no in ((True, False), (False, True), (False, False)):
            report.finding("Table 1", f"{paper} {yes} {no}", supported=yes, contradicted=no, evidence=NAME, paper=paper)
        cells.append(printing(capsys.readouterr().out, f'judge(paper="{paper}")'))
    nbformat.write(new_notebook(cells=cells), tmp_path / "01_a.ipynb")
    found, (record,) = collect.of_notebook(tmp_path / "01_a.ipynb").claims, read_records(tmp_path)
    assert found == [collect.Claim(**row, heading="01_a") for row in record.claims]
    assert {each.verdict for each in found} == set(collect.VERDICTS)


def picture():
    return new_output("display_data", {"image/png": DOT})


def test_each_picture_has_its_printed_caption_and_no_more(collect, tmp_path, capsys):
    captions, outputs = [f"{NAME}, " * 3 + "done.", "a" * 100 + " ResNet-eighteen", "b" * 109], []
    for caption, after in zip(captions, ("Something else.", "", "Item: holds.\nA claim."), strict=True):
        show_with_caption(Figure(), caption)
        print(after)
        outputs += [picture(), new_output("stream", name="stdout", text=capsys.readouterr().out)]
    cells = [new_code_cell(outputs=[*outputs, picture()])]
    nbformat.write(new_notebook(cells=cells), tmp_path / "01_a.ipynb")
    assert [each.data for each in collect.of_notebook(tmp_path / "01_a.ipynb").pictures] == [*captions, ""]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_no_notebook_hides_its_verdicts_from_the_book(collect, path):
    source = "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")
    calls = re.findall(r"^report\.(?:theorem|counter_example|finding)\(", source, re.MULTILINE)
    assert len(collect.of_notebook(path).claims) >= len(calls)


def test_the_page_of_items_is_that_of_the_committed_run_and_lacks_none(site):
    page = (ROOT / "docs/items.md").read_text(encoding="utf-8")
    assert page == site("items").page(ROOT / "outputs"), "make results"
    assert "Not run" not in page
    (table_10,) = re.findall(r"^\| Table 10 .*", page, re.MULTILINE)
    assert re.search(
        r"15_fixed.*loo_fixed_kernels_cifar100_eps4of255.csv\), 1 seed \(illustration\).*24.42 ± 0.14.*32.83 ± 1.00",
        table_10,
    )


def test_each_recorded_item_is_listed_and_each_statement_has_its_section(site, collect):
    papers, run = site("papers"), collect.of_run(ROOT / "outputs/published/laptop", {})
    recorded = {(each.paper, item) for setting in run.settings for each in setting.artifacts for item in each.items}
    recorded |= {(each.paper, each.item) for setting in run.settings for each in setting.claims if each.paper}
    assert {each for each in recorded if papers.NUMBERED.fullmatch(each[1])} == set(papers.ITEMS)
    notebooks = {path.name[:2]: collect.of_notebook(path) for path in ROOT.glob("notebooks/0[1-6]*.ipynb")}
    statements = [each for each in papers.ITEMS.values() if each.is_statement]
    assert [each.name for each in statements if not site("runs").section(notebooks[each.notebook], each.name)] == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "figures/li_figure_2",
            r"Li et al., Figure 2\. .*Widths \d.*paper has widths 4,096.*shrinks.*no published value",
        ),
        ("tables/loo_three_dynamics_cifar10_eps4of255", r"Our own\. (?!.*percent)"),  # It has fractions.
        ("figures/wide_hidden_margin", r"Our own\. "),
        ("figures/loo_specialization_cifar10_eps4of255", r"Loo et al., Figure 2 \(recon.*width 64.*no published value"),
        ("tables/loo_fixed_kernels_cifar100_eps4of255", r"Loo et al., Table 10\. .*width 64.*percent.*32.83 ± 1.00%"),
        ("figures/loo_fixed_kernels_cifar10_eps4of255", r"Our addition to Loo et al., Table 2 .*76.1%"),
        ("tables/audit_fixed_kernels_cifar10_eps4of255", r"Our own\. R.*percent"),
    ],
)
def test_a_caption_names_its_paper_once_and_gives_the_papers_scale_and_result(site, collect, name, expected):
    run = collect.of_run(ROOT / "outputs/published/laptop", {})
    artifacts = [each for setting in run.settings for each in setting.artifacts]
    (artifact,) = (each for each in artifacts if each.file.startswith(f"{name}."))
    caption = html.unescape(site("captions").caption(artifact)).replace("**", "").replace("\n\n", " ")
    assert re.match(expected, caption), caption
    assert len(site("papers").NUMBERED.findall(caption)) == len(artifact.items)


def test_settings_named_in_any_script_have_their_own_anchors(collect):
    assert len({collect.Setting("mine", "22_a", name, "", [], []).anchor() for name in ("", "кровь", "血液")}) == 3


def test_a_stand_in_says_so_and_takes_no_published_value(site, collect):
    data = "Stand-in for Table 2 (reconstruction), Table 10. MNIST; 1 seed."
    caption = html.unescape(site("captions").caption(collect.Artifact(data, "loo", ("Table 2", "Table 10"))))
    assert caption.startswith("**Stand-in for Loo et al., Table 2 (reconstruction), Table 10.** Benign and")
    assert caption.endswith("kernels.\n\nMNIST; 1 seed.\n\nWe have no published value.")


@pytest.mark.parametrize(
    ("paper", "words", "expected"),
    [
        ("li", "A step divides A by exp(γ_q), and γ_q > 0.", {"A": "of-li-et-al", "γ": "of-li-et-al"}),
        ("li", "It obeys B1. A verdict needs a seed.", {"B1": "in-the-verdicts"}),
        ("loo", "The parent's α at ε", {"α": "of-loo-et-al", "ε": "of-loo-et-al"}),
    ],
)
def test_a_symbol_links_to_its_own_papers_part_of_the_glossary(site, paper, words, expected):
    symbols = site("symbols")
    shown = BeautifulSoup(symbols.defined(words, paper, symbols.read(ROOT / "docs/glossary.md")), "html.parser")
    assert shown.text == words
    assert [(each.text, each["href"].partition("#symbols-")[2]) for each in shown.select("a")] == [*expected.items()]


@pytest.mark.parametrize(
    ("example", "own"),
    [("ExistingFile] = None", "ExistingFile] = 'a.csv'"), ("Iris: 100", "a.csv: 9"), ("Data: Iris", "Data: a.csv")],
)
def test_no_book_is_built_from_a_notebook_that_was_saved_with_a_users_table(site, collect, tmp_path, example, own):
    committed, saved = ROOT / "notebooks/22_your_own_data.ipynb", tmp_path / "notebooks/40_mine.ipynb"
    assert not collect.shows_a_users_table(committed)
    saved.parent.mkdir()
    saved.write_text(committed.read_text(encoding="utf-8").replace(example, own, 1), encoding="utf-8")
    with pytest.raises(SystemExit, match=r"your own table.*40_mine"):
        site("build").gather(tmp_path, tmp_path / "source")


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    """The book of a checkout whose results are full of markup."""
    root = tmp_path_factory.mktemp("checkout")
    out = root / "outputs/published/a_mine"
    for folder in (root / "notebooks", root / "docs", out / "figures", out / "tables"):
        folder.mkdir(parents=True)
    mine = out.relative_to(root).as_posix()
    links = f"[File]({mine}/run.json) [Figure]({mine}/figures/b.png) ![B]({mine}/figures/b.png)"
    links += " [Ledger](outputs/published/laptop/claims.csv)"
    (root / "CHANGELOG.md").write_text("# Changelog")
    (root / "README.md").write_text(f"# Home\n\n{links} [Run](outputs/published/laptop/records/88_absent.json)")
    for name in ("glossary", "verdicts", "results", "new"):
        (root / f"docs/{name}.md").write_text(f"# {name}\n\n[Essay](../notebooks/77_new.ipynb), [home](../README.md)")
    cells = [new_markdown_cell("# An $x^2$ essay"), printing(f"Item: holds.\n{NAME}\n  seen\n", "raise SystemExit")]
    shown = [[picture(), *printing(f"{caption}\n").outputs] for caption in (NAME, "Published run. Data.")]
    cells.append(new_code_cell("show()", outputs=shown[0] + shown[1]))
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(new_notebook(cells=cells, metadata=kernel), root / "notebooks/77_new.ipynb")
    for size, name in enumerate(("a b", "b"), 2):
        imsave(out / f"figures/{name}.png", np.eye(size))
    with (out / "tables/t.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([[NAME, "x"], [f"{NAME}\n\n# two", 1 / 3]])
    files = ["figures/a b.png", "figures/b.png", "figures/gone.png", "tables/t.csv"]
    claim = {"item": NAME, "claim": f"{NAME}\n\n# two", "verdict": "holds", "evidence": NAME}
    Record("77_new", "big", [{"artifact": each, "item": NAME, "data": NAME} for each in files], [claim]).write(out)
    formula = {"paper": "li", "item": "=1+1", "claim": "@a", "verdict": "not reproduced", "evidence": " -b"}
    Record("88_absent", claims=[formula]).write(root / "outputs/published/laptop")
    runs = {"notebooks": {"77_new": {"status": "failed"}}, "settings": {"77_new": {"big": {"status": "unfinished"}}}}
    (out / "run.json").write_text(json.dumps({"format": 1, **runs}))
    private = root / "outputs/quick"
    (private / "tables").mkdir(parents=True)
    (private / "tables/own.csv").write_text(f"{PRIVATE}\n0.5")
    rows = [{"artifact": "tables/own.csv", "item": "", "data": PRIVATE}], [claim | {"claim": PRIVATE}]
    Record("77_new", PRIVATE, *rows).write(private)
    command = [sys.executable, ROOT / "docs/site/build.py", root, root / "html"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return root / "html"


def read(book, name):
    return BeautifulSoup((book / f"{name}.html").read_bytes(), "html.parser")


def follow(book, href):
    name, _, anchor = href.partition(".html#")
    return read(book, name).find(id=anchor)


# One test, since each worker that needed the book would build its own.
def test_a_small_book(book):
    check_the_sidebar_and_the_reference(book)
    check_that_users_text_stays_text(book)
    check_that_results_link_to_their_own_run(book)
    assert [path for path in book.rglob("*") if path.is_file() and PRIVATE.encode() in path.read_bytes()] == []
    for path in book.rglob("*.html"):
        page = BeautifulSoup(path.read_bytes(), "html.parser")
        assert not page.select("#bold")
        for tag in page.select("script[src], img, link[href], article a[href]"):
            assert (path.parent / re.split("[?#]", tag.get("src") or tag["href"])[0]).exists(), tag


def check_the_sidebar_and_the_reference(book):
    sidebar = {link["href"][:-5]: link.text for link in read(book, "index").select(".sidebar-tree .toctree-l1 > a")}
    results = ["docs/results", "gallery", "claims", "runs/a_mine", "runs/laptop"]
    manual = ["docs/glossary", "docs/new", "docs/verdicts", "reference", "CHANGELOG"]
    assert [*sidebar] == [*results, "notebooks/77_new", *manual]
    assert sidebar["notebooks/77_new"].startswith("77 · An ")
    assert not (book / "README.html").exists() and read(book, "docs/new").select("article a[href='../index.html']")
    entries = read(book, "reference").select("dt.sig[id], h2, h3")
    documented = {each.get("id") or each.text.rstrip("¶") for each in entries}
    exported = {f"{each.__name__}.{name}" for each in (advbias, notebook, li, loo) for name in each.__all__}
    assert documented >= {*exported, "advbias.notebook.Report.figure", "advbias.papers.loo.study.Study.child"}
    assert read(book, "reference").select_one("dl:has(> #advbias\\.kernel_distance) pre").text.startswith(">>> ")


def check_that_users_text_stays_text(book):
    claims, gallery, run = (read(book, name) for name in ("claims", "gallery", "runs/a_mine/77_new"))
    essay = read(book, "notebooks/77_new")
    assert NAME in essay.select_one(".cell_output").text and "An x^2 essay" in essay.select_one("article img")["alt"]
    assert [each.find_next("pre").text.strip() for each in essay.select("article img")] == [
        NAME,
        "Published run. Data.",
    ]
    assert [[cell.text.strip() for cell in row.select("td")[2:]] for row in claims.select("tbody tr")] == [
        [f"Our own {NAME}", f"{NAME} # two Evidence{NAME}", "holds"],
        ["Li et al. =1+1", "@a Evidence-b", "not reproduced"],
        ["Our own Item", f"{NAME} Evidenceseen", "holds"],
    ]
    with (book / claims.select_one("a.download")["href"]).open(encoding="utf-8-sig", newline="") as file:
        mine, formula, saved = csv.DictReader(file)
    assert [formula[each] for each in ("run", "item", "claim", "evidence")] == ["laptop", "'=1+1", "'@a", "'-b"]
    assert (mine["setting"], mine["item"], saved["claim"]) == ("big", NAME, NAME)
    in_run, _, in_notebook = gallery.select(".plate")  # A notebook's copy of a published figure is left out.
    assert " ".join(in_run.text.split()) == f"{NAME}. A b. {NAME}"
    assert in_run.img["alt"].startswith(f"{NAME}. A b. <b")
    assert in_notebook.text.strip().endswith(f"essay.\n{NAME}")
    assert [cell.text for cell in run.select("th, td")] == [NAME, "x", f"{NAME} # two", "0.3333"]
    assert re.search(r"published/a_mine.*77_new did not finish.*77_new on big did.*missing: figures/gone", gallery.text)


def check_that_results_link_to_their_own_run(book):
    links = {link.text: link["href"] for link in read(book, "index").select("article p a")}
    assert links["File"].startswith("_downloads/") and links["Figure"] == links["Its scale and verdicts"]
    assert follow(book, links["Figure"]).img["alt"].startswith(f"{NAME}. B.")
    assert links[""] == read(book, "index").select_one("article img")["src"]
    assert links["Ledger"] == "claims.html"
    assert follow(book, links["Run"]) and links["Run"].startswith("runs/laptop/88_absent.html#")
    href = read(book, "claims").select("tbody a")[0]["href"]
    figure, rule, *_ = (link["href"] for link in follow(book, href).select("p:last-child a"))
    assert follow(book, f"runs/a_mine/77_new.html{figure}").img and rule == "../../notebooks/77_new.html"
