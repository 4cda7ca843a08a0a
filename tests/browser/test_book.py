"""The whole book, opened from its files as `make site` leaves them."""

import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote, unquote

import pytest
from bs4 import BeautifulSoup, SoupStrainer
from playwright.sync_api import expect

import advbias

ROOT = Path(__file__).parents[2]
WRITTEN = [*sorted(ROOT.glob("notebooks/[0-9]*.ipynb")), *sorted(ROOT.glob("docs/*.md"))]
RUN = "outputs/published/laptop/records/15_fixed_kernel_training-cifar10_eps4of255"
PAGES = ["index", "runs", "claims", "reference", RUN, *(f"{each.parent.name}/{each.stem}" for each in WRITTEN)]
# The text outside code, outputs, results and typeset mathematics.
PROSE = """() => {
    const article = document.querySelector("article").cloneNode(true);
    article.querySelectorAll("pre, code, script, .cell").forEach(each => each.remove());
    return article.textContent;
}"""
BROKEN_WORDS = """() => {
    const texts = document.createTreeWalker(document.querySelector("article"), NodeFilter.SHOW_TEXT);
    const range = new Range(), broken = [];
    while (texts.nextNode()) {
        if (!texts.currentNode.parentElement.checkVisibility()) continue;
        for (const word of texts.currentNode.data.matchAll(/[a-z]{4,}/gi)) {
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            if (range.getClientRects().length > 1) broken.push(word[0]);
        }
    }
    return broken;
}"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    html = tmp_path_factory.mktemp("book") / "html"
    command = [sys.executable, ROOT / "docs/site/build.py", ROOT, html]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return html, done.stderr


def settle(page):
    """Leaving a page while MathJax still loads would count as a failed request."""
    page.wait_for_load_state()
    page.evaluate("new Promise(done => MathJax.Hub.Register.StartupHook('End', () => done()))")


def click_through(page, link):
    target = link.evaluate("link => link.href")
    link.click()
    page.wait_for_url(target)
    settle(page)


@pytest.fixture
def visit(built, page):
    faults = []
    page.on("pageerror", note := lambda fault: faults.append(fault))
    page.on("requestfailed", note)

    def open_page(name, query=""):
        page.goto((built[0] / f"{name}.html").as_uri() + query)
        settle(page)

    yield open_page
    page.remove_listener("pageerror", note)
    page.remove_listener("requestfailed", note)
    page.evaluate("localStorage.clear()")  # It has the words of the last search.
    assert faults == []


def test_it_builds_without_a_warning(built):
    assert built[1] == ""


def test_every_link_has_its_anchor_and_every_picture_has_alt_text_and_can_be_enlarged(built):
    articles = {
        path: BeautifulSoup(path.read_bytes(), "html.parser", parse_only=SoupStrainer("article"))
        for path in built[0].rglob("*.html")
    }
    anchors = {path: {"", *(each["id"] for each in page.find_all(id=True))} for path, page in articles.items()}
    for path, page in articles.items():
        for href in {each["href"] for each in page.find_all("a", href=re.compile("^(?!https?:)"))}:
            file, _, anchor = unquote(href).partition("#")
            target = (path.parent / file).resolve() if file else path
            assert target.is_file() and anchor in anchors.get(target, {""}), (path.name, href)
            assert not re.fullmatch(r".*_downloads/.*\.png", href), (path.name, href)
        for image in page.find_all("img"):
            assert len(image["alt"].split()) > 4 and image.parent.get("href") == image["src"], (path.name, image)


@pytest.mark.parametrize("name", PAGES)
def test_every_formula_is_typeset_and_every_picture_loads(name, visit, page, screenshot):
    visit(name)
    screenshot(name.replace("/", "_"))
    assert page.locator(".math:not(:has(.MathJax_SVG svg))").all_text_contents() == []
    assert page.locator(".MathJax_SVG .merror, .MathJax_Error, .problematic").all_text_contents() == []
    assert [line for line in page.evaluate(PROSE).splitlines() if "$" in line or "\\" in line] == []
    assert page.evaluate("[...document.images].filter(each => !each.naturalWidth).map(each => each.src)") == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_search_leads_to_the_notebook_and_the_function(visit, page, screenshot):
    visit("index")
    page.get_by_placeholder("Search").fill("robust_svm")
    page.keyboard.press("Enter")
    page.wait_for_url("**/search.html?*")
    settle(page)
    expect(page.locator("#search-results a[href^='notebooks/04_robust_svm.html']").first).to_be_visible()
    expect(page.locator(".search-summary")).to_contain_text("Search finished")
    screenshot("search")
    click_through(page, page.locator("#search-results a[href='reference.html#advbias.robust_svm']"))
    expect(page.locator("dt:target")).to_contain_text("robust_svm")
    assert set(page.locator("dt .sig-name").all_text_contents()) >= set(advbias.__all__)


@pytest.mark.parametrize(
    ("query", "title"),
    [
        ("Theorem 3.4", "Li et al., Theorem 3.4"),
        ("lemma c.1", "Li et al., Lemma C.1"),
        ("Table 1", "Loo et al., Table 1"),
        ("Table 2", "Loo et al., Table 2"),
        ("Li Figure 2", "Li et al., Figure 2"),
        ("Loo Figure 2", "Loo et al., Figure 2"),
    ],
)
def test_search_opens_at_a_numbered_item(query, title, visit, page, screenshot):
    visit("search", f"?q={quote(query)}")
    expect(page.locator(".search-summary")).to_contain_text("Search finished")
    screenshot(f"search_{query}")
    assert page.locator("#search-results a").first.text_content() == title
    click_through(page, page.locator("#search-results a").first)
    assert page.locator("article :is(img, table)").count() > 0


def test_search_keeps_decimals(visit, page):
    visit("search", "?q=76.1")
    expect(page.locator(f"#search-results a[href='{RUN}.html']")).to_be_visible()


def test_marking_the_searched_words_spares_icons_and_formulas(visit, page):
    # "li" is in the title of the icon for light mode, and "theta" in the source of formulas.
    visit("notebooks/01_loss_landscape", "?highlight=li+theta")
    expect(page.locator("article .highlighted").first).to_be_attached()
    assert page.locator(".math .highlighted, .math:not(:has(svg))").count() == 0


def test_a_claim_shows_its_evidence_and_leads_to_its_own_figure(visit, page, screenshot):
    visit("claims")
    row = page.locator("tr", has_text="much larger norm")
    row.get_by_text("Evidence and scale").click()
    expect(row.locator("details")).to_have_attribute("open", "")
    screenshot("claim")
    click_through(page, row.get_by_role("link", name="figure", exact=True))
    expect(page.locator(":target img")).to_have_attribute("src", re.compile(r"/li_figure_1a\.png$"))
    expect(page.locator(":target img")).to_be_in_viewport()


@pytest.mark.parametrize("name", ["claims", RUN, "docs/items"])
def test_on_a_phone_a_page_fits_and_breaks_no_word(name, visit, page, screenshot):
    page.set_viewport_size({"width": 360, "height": 740})
    visit(name)
    screenshot(f"phone_{name.replace('/', '_')}")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate(BROKEN_WORDS) == []
    assert page.locator("table.cards").evaluate_all("all => all.every(each => each.offsetWidth <= innerWidth)")
