"""Every claim in one table, which static/ledger.js sorts and filters, and the same as a CSV file."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from collect import Claim, Notebook, Run
from markup import badge, escape, link, tag
from papers import AUTHORS
from runs import in_notebook, setting_title, title

SAVED = "saved in the notebook"
_LEAD = """# Claims

Every verdict is computed by its notebook. A theorem is checked as an inequality, and a finding by
[a rule](docs/verdicts.md). A paper's finding can be *reproduced*, and a hypothesis of our own
*supported*. A finding speaks only of the scale of its run. Click a claim for its figure and its rule,
and see [the glossary](docs/glossary.md) for its symbols.

The published runs come first. What is saved in the notebooks comes last: it is the `quick` profile, where MNIST stands
in for CIFAR. [Download all of it as CSV](claims.csv)."""


@dataclass(frozen=True)
class Entry:
    run: str
    notebook: str
    setting: str
    claim: Claim
    href: str

    @property
    def fields(self) -> dict[str, str]:
        claim = self.claim
        where = {"run": self.run, "notebook": self.notebook, "setting": self.setting}
        what = {"paper": AUTHORS.get(claim.paper, claim.paper or "Our own"), "item": claim.item, "claim": claim.claim}
        return where | what | {"verdict": claim.verdict, "evidence": claim.evidence, "scale": claim.data}


def entries(runs: list[Run], notebooks: Iterable[Notebook]) -> list[Entry]:
    recorded = [
        Entry(run.name, setting.notebook, setting.name, claim, f"{setting.page}.html#{setting.anchor(claim)}")
        for run in runs
        for setting in run.settings
        for claim in setting.claims
    ]
    return recorded + [
        Entry(SAVED, notebook.name, "", claim, in_notebook(notebook.name, claim.heading))
        for notebook in notebooks
        for claim in notebook.claims
    ]


def page(rows: list[Entry]) -> Iterator[str]:
    yield "---\nhide-toc: true\n---"
    yield _LEAD
    menus = (_menu(name, rows) for name in ("run", "paper", "notebook", "verdict"))
    words = tag("label", "Words", '<input type="search" name="words">')
    yield tag("form", *menus, words, tag("output", f"{len(rows)} claims"), id="filters")
    buttons = (
        tag("th", tag("button", each, type="button")) for each in ("Run", "Notebook", "Item", "Claim", "Verdict")
    )
    yield tag("table", tag("thead", tag("tr", *buttons)), tag("tbody", *map(_row, rows)), id="ledger")


def as_csv(rows: list[Entry]) -> bytes:
    """The byte-order mark tells a spreadsheet that it is UTF-8."""
    file = io.StringIO()
    csv.writer(file).writerows([*(row.fields for row in rows[:1]), *(map(_inert, row.fields.values()) for row in rows)])
    return file.getvalue().encode("utf-8-sig")


def _inert(cell: str) -> str:
    """A spreadsheet runs text that starts with = + - or @, unless an apostrophe comes first."""
    return f"'{cell}" if re.match(r"\s*[-+=@]", cell) else cell


def _menu(name: str, rows: list[Entry]) -> str:
    values = list(dict.fromkeys(row.fields[name] for row in rows))
    shown = {each: title(each) for each in sorted(values)} if name == "notebook" else {each: each for each in values}
    options = (tag("option", escape(words), value=value) for value, words in {"": "All", **shown}.items())
    return tag("label", name.capitalize(), tag("select", *options, name=name))


def _row(entry: Entry) -> str:
    fields, claim = entry.fields, entry.claim
    evidence = tag("details", tag("summary", "Evidence"), escape(f"{claim.evidence} {claim.data}"))
    cells = (
        escape(entry.run),
        f"{escape(title(entry.notebook))} {tag('small', escape(setting_title(entry.setting)))}",
        f"{tag('small', escape(fields['paper']))} {escape(claim.item)}",
        f"{link(claim.claim, entry.href)} {evidence}",
        badge(claim.verdict),
    )
    keys = {f"data_{name}": fields[name] for name in ("run", "paper", "notebook", "verdict")}
    return tag("tr", *(tag("td", each) for each in cells), **keys)
