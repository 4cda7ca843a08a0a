"""`python items.py outputs` prints docs/items.md: each numbered item of the two papers, beside our version of it."""

import csv
import re
import sys
from pathlib import Path
from urllib.parse import quote

from docutils.nodes import make_id
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

import runs

HERE = Path(__file__).parent
ITEMS = list(csv.DictReader((HERE / "items.csv").read_text(encoding="utf-8").splitlines()))


def _as_text(value: object) -> str:
    """Markdown that shows just these words, unless they are marked safe. Results hold names from users' files."""
    return (
        value if isinstance(value, Markup) else re.sub(r"([\\`*_\[\]{}<>|$&#])", r"\\\1", " ".join(str(value).split()))
    )


_TEMPLATES = Environment(
    loader=FileSystemLoader(HERE / "templates"),
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters.update(url=lambda path: Markup(quote(path)), slug=make_id)
_TEMPLATES.tests.update(about=lambda claim, item: claim.paper == item["paper"] and item["name"] in claim.items)
_TEMPLATES.globals.update(owners=runs.OWNERS)


def render(template: str, results: list[runs.Result], **values: object) -> str:
    every_claim = [(result, claim) for result in results for claim in result.claims]
    return _TEMPLATES.get_template(f"{template}.md.jinja").render(results=results, every_claim=every_claim, **values)


def page(outputs: Path) -> str:
    return render("items", runs.read(outputs), items=ITEMS, in_book=False)


if __name__ == "__main__":
    sys.stdout.buffer.write(page(Path(sys.argv[1])).encode())
