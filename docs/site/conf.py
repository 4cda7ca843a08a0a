"""Sphinx's settings for the book. build.py gathers its pages."""

import base64
import hashlib
import re
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote

import nbformat
from docutils import nodes
from sphinx.application import Sphinx
from sphinx.search.en import SearchEnglish

project = html_title = "advbias"
release = metadata.version("advbias")
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
smartquotes = False  # They would turn --out into a dash, and alter names from users' files.
highlight_language = "text"

nb_execution_mode = "off"
# A widget needs a kernel, so the figure under it stands alone.
nb_mime_priority_overrides = [("html", "application/vnd.jupyter.widget-view+json", None)]
myst_enable_extensions = ["amsmath", "attrs_block", "dollarmath"]
myst_dmath_double_inline = True
myst_heading_anchors = 4
myst_update_mathjax = False  # It would replace the settings in static/book.js.

default_role = "code"
autodoc_default_options = {"members": True, "undoc-members": True}
autodoc_typehints = "none"
autodoc_preserve_defaults = True
napoleon_use_param = False
napoleon_use_ivar = True  # Else a field that a docstring describes is listed twice.

html_theme = "furo"
html_show_copyright = html_domain_indices = html_copy_source = False
html_show_search_summary = False  # It fetches each page, which a browser refuses for a book opened from disk.
html_static_path = ["static"]
html_css_files = ["book.css"]
html_js_files = [("book.js", {"priority": 100})]
mathjax_path = "mathjax/MathJax.js"


_ITEM = r"\b(figure|table|theorem|lemma|corollary|proposition|definition|remark) ((?:\w\.)?\d+)[ab]?"


class _WithNumbers(SearchEnglish):
    """76.1 is one word, and so is Table 2. Sphinx's own search cuts a decimal in two, and drops each whole number."""

    js_splitter_code = rf"""var splitQuery = (query) =>
        query.replace(/{_ITEM}/gi, "$1_$2").match(/[\p{{L}}\p{{N}}_]+(?:\.\d+)*/gu) ?? [];"""

    def split(self, input: str) -> list[str]:
        return [*re.findall(r"\w+(?:\.\d+)*", input), *map("_".join, re.findall(_ITEM, input, re.IGNORECASE))]


def _prepare_images(app: Sphinx, doctree: nodes.document) -> None:
    """MyST-NB ignores the alt text in an output's metadata. It names the output's file by its SHA-256."""
    path, alts = Path(app.env.doc2path(app.env.docname)), {}
    cells = nbformat.read(path, 4).cells if path.suffix == ".ipynb" else []
    for output in (each for cell in cells for each in cell.get("outputs", [])):
        if png := output.get("data", {}).get("image/png"):
            alts[hashlib.sha256(base64.b64decode(png)).hexdigest()] = output.metadata.get("image/png", {}).get("alt")
    for image in doctree.findall(nodes.image):
        image.setdefault("alt", alts.get(Path(image["uri"]).stem) or "A figure that the code above has drawn.")
        image["uri"] = unquote(image["uri"])  # MyST would look for a file with %20 in its name.
        image["height"] = "100%"  # Sphinx links an image that has a size to its file. book.css overrides the size.


def _keep_bars(app: Sphinx, what: str, name: str, member: object, options: object, lines: list[str]) -> None:
    """In our docstrings |a| is a size. Sphinx would read it as a substitution, except in backticks."""
    lines[:] = [re.sub(r"(`[^`]*`)|\|", lambda found: found[1] or r"\|", line) for line in lines]


def setup(app: Sphinx) -> None:
    app.add_search_language(_WithNumbers)
    app.connect("doctree-read", _prepare_images, priority=400)  # Before Sphinx collects the files.
    app.connect("autodoc-process-docstring", _keep_bars)
    app.set_html_assets_policy("always")  # Titles with mathematics stand in the sidebar of every page.
