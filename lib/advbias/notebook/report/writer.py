"""A notebook's one way to its output folder."""

import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from advbias.notebook.edits import EDITED, unedited
from advbias.notebook.files import atomic
from advbias.notebook.parameters import latest_check
from advbias.notebook.report import claims, rules
from advbias.notebook.report.claims import Paper
from advbias.notebook.report.inequality import Inequality
from advbias.notebook.report.latex import tabular
from advbias.notebook.report.palette import with_palette
from advbias.notebook.report.records import Record, staged
from advbias.notebook.report.showing import laid_out, show_with_caption, use_style
from advbias.notebook.types import output_folder
from advbias.notebook.watching import history
from advbias.notebook.work import tables
from advbias.notebook.work.grid import Stored, grid

Items = str | Sequence[str]  # An artifact that shows several items is listed once for each.


class Report:
    """Saves a notebook's figures, tables and verdicts under `out`, and keeps its record of them.

    `caption` always says what made the numbers: the data, the model's size and the seeds. Runs with another `setting`,
    such as another data set, keep their own files and rows. A second call with the same name replaces the first.

    `paper` says whose the claims and figures are: "li", "loo", or "" for our own. A call's `paper` overrides it, so
    a notebook with hypotheses of its own leaves it empty, and names a paper at each claim that the paper makes.

    One of the project's notebooks speaks for a paper only while it is `unedited`. Else all that it records is our own,
    has no item of a paper, and says why.

    Made again in a running kernel, it keeps its rows, unless a parameter has changed or the notebook was run again
    from its first cell.
    """

    def __init__(self, notebook: str, out: Path, *, paper: Paper = "", setting: str = "") -> None:
        use_style()
        self._out, self._paper = staged(output_folder(out)), paper
        self._checked, self._record = latest_check(), Record(notebook, setting)
        self._run = sum("from __future__ import" in source for source in history())  # The first cell begins a run.
        self._resume().write(self._out)

    @property
    def unedited(self) -> bool:
        """False once one of the project's notebooks has run a cell that the project's copy lacks."""
        return unedited(self._record.notebook)

    def grid(self, name: str, cell: Callable[..., Any], studies: Sequence[Any], /, **axes: Any) -> pd.DataFrame:
        """`grid(cell, studies, **axes)`, saved under this name. Under `advbias redraw` it is the published table."""
        if folder := tables.redrawing():
            return tables.read_table(folder / f"{name}.npz")
        table, source = grid(cell, studies, **axes), getattr(studies[0], "source", None)
        tables.write_table(self._record.grids(self._out) / f"{name}.npz", table, source and source.provenance())
        return table

    def figure(
        self,
        fig: Figure,
        name: str,
        numbers: pd.DataFrame,
        *,
        caption: str,
        shows: str = "",
        item: Items = "",
        paper: Paper | None = None,
    ) -> None:
        """Show the figure with its caption, and save it as PNG and PDF, with the plotted numbers as CSV.

        `shows` is one plain sentence on what the figure shows. It comes before `caption`, and is the alt text.
        """
        caption = self._captioned(caption)
        described = f"{shows} {caption}".strip()
        png, pdf, csv = (self._path("figures", name, suffix) for suffix in ("png", "pdf", "csv"))
        with laid_out(fig) as box:
            with atomic(png) as scratch:
                fig.savefig(scratch, bbox_inches=box, metadata={"Description": described})
                scratch.write_bytes(with_palette(scratch.read_bytes()))
            with atomic(pdf) as scratch:
                fig.savefig(scratch, bbox_inches=box, metadata={"CreationDate": None, "Subject": described})
            with atomic(csv) as scratch:
                _without_formulas(_flat(numbers)).to_csv(scratch, index=False)
            self._list([png, pdf, csv], paper, item, caption, shows)
            show_with_caption(fig, shows, caption)

    def table(self, table: pd.DataFrame, name: str, *, caption: str, item: Items = "") -> pd.DataFrame:
        """Save the table as CSV and as a LaTeX `tabular`, and return it to be shown. Only a named index is saved."""
        caption = self._captioned(caption)
        csv, tex = (self._path("tables", name, suffix) for suffix in ("csv", "tex"))
        with atomic(csv) as scratch:
            _without_formulas(_flat(table)).to_csv(scratch, index=False)
        with atomic(tex) as scratch:
            scratch.write_text(tabular(_flat(table), caption), encoding="utf-8")
        self._list([csv, tex], None, item, caption)
        return table

    def theorem(
        self,
        item: str,
        claim: str,
        checks: Iterable[Inequality],
        *,
        proof: claims.Proof = "printed",
        paper: Paper | None = None,
    ) -> None:
        """Record a statement whose checks all hold, or stop. Pass checks only from runs inside its hypotheses.

        `proof` says which form has a valid proof: the printed one, a corrected one, or none. One check at least must
        be sharp, or the verdict is that they are too loose to tell.
        """
        self._withdraw(item, claim)
        self._conclude(item, claim, *claims.judge_theorem(item, checks, proof), paper=paper)

    def counter_example(
        self, item: str, claim: str, checks: Iterable[Inequality], *, of: claims.Target = "statement"
    ) -> None:
        """Record a printed statement that each of the checks violates inside its hypotheses, or stop.

        With `of="proof"` they violate only a step of its proof, which says nothing against the statement.
        """
        self._withdraw(item, claim)
        self._conclude(item, claim, *claims.judge_counter_example(item, checks, of))

    def finding(
        self,
        item: str,
        claim: str,
        *,
        supported: Any,
        contradicted: Any,
        evidence: str,
        caption: str = "",
        paper: Paper | None = None,
        seeds: int | None = None,
    ) -> None:
        """Record a measured finding, by a rule that was fixed before the run. Neither flag, or both: inconclusive.

        `caption` ends the recorded evidence. It is printed once, above the findings that share it. A finding about
        training gives the number of `seeds` that did not diverge, and needs three. Each flag may then be an array, such
        as one for each seed, and counts if all of it holds.
        """
        if seeds is not None:
            return self.finding(
                item, claim, paper=paper, **rules.over_seeds(seeds, supported, contradicted, evidence, caption)
            )
        self._withdraw(item, claim)
        verdict = claims.judge_finding(supported, contradicted, self._owner(paper))
        self._conclude(item, claim, verdict, [evidence], caption, paper)

    def comparison(
        self,
        item: str,
        claim: str,
        leads: Mapping[str, rules.Contrast],
        *,
        caption: str,
        note: str = "",
        paper: Paper | None = None,
    ) -> None:
        """Record the finding that each of these contrasts is positive, by the rule on intervals. `note` is evidence."""
        self.finding(item, claim, paper=paper, **rules.all_positive(leads, caption, note))

    sanity_check = staticmethod(rules.sanity_check)

    def _owner(self, paper: Paper | None) -> Paper:
        return "" if not self.unedited else self._paper if paper is None else paper

    def _captioned(self, caption: str) -> str:
        return caption if self.unedited or EDITED in caption else f"{EDITED} {caption}".strip()

    def _resume(self) -> Record:
        """This run's record for the present parameters. Rows from other values would pass for theirs."""
        key, self._values = (self._record.path(self._out), self._run), self._checked.present()
        values, record = self._checked.records.get(key, (None, None))
        self._record = record if values == self._values else Record(self._record.notebook, self._record.setting)
        self._checked.records[key] = self._values, self._record
        return self._record

    def _refresh(self) -> None:
        if self._values != self._checked.present() and self._record.claims != self._resume().claims:
            print("The parameters have changed, so the earlier verdicts are withdrawn. Run all cells.", file=sys.stderr)

    def _path(self, folder: str, name: str, suffix: str) -> Path:
        return self._out / folder / f"{'_'.join(filter(None, (name, self._record.setting)))}.{suffix}"

    def _list(self, paths: list[Path], paper: Paper | None, item: Items, caption: str, shows: str = "") -> None:
        self._refresh()
        names = [path.relative_to(self._out).as_posix() for path in paths]
        items = [""] if not item or not self.unedited else [item] if isinstance(item, str) else item
        about = {"paper": self._owner(paper), "data": caption} | ({"shows": shows} if shows else {})
        kept = [row for row in self._record.artifacts if row["artifact"] not in names]
        self._record.artifacts = kept + [{"artifact": name, "item": each, **about} for name in names for each in items]
        self._record.write(self._out)

    def _withdraw(self, item: str, claim: str) -> None:
        """A cell that is run again and then fails must not leave its earlier verdict standing."""
        self._refresh()
        same = {(item, claim), (item if self.unedited else "", claim)}
        self._record.claims = [old for old in self._record.claims if (old["item"], old["claim"]) not in same]
        self._record.write(self._out)

    def _conclude(
        self, item: str, claim: str, verdict: str, evidence: list[str], caption: str = "", paper: Paper | None = None
    ) -> None:
        paper, item, caption = self._owner(paper), item if self.unedited else "", self._captioned(caption)
        row = {"paper": paper, "item": item, "claim": claim, "verdict": verdict, "evidence": "; ".join(evidence)}
        if caption:
            row |= {"evidence": f"{row['evidence']} {caption}", "data": caption}
            if caption not in [earlier.get("data") for earlier in self._record.claims[-1:]]:
                print(textwrap.fill(caption, 110), end="\n\n")
        self._record.claims.append(row)
        self._record.write(self._out)
        print(f"{item or 'Our own'}: {verdict}.", claim, *(f"  {line}" for line in evidence), sep="\n")


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    """A named index, as `groupby` and `pivot` leave, says what each row is, so it becomes columns."""
    table = table.drop(
        columns=[name for name, cells in table.items() if len(cells) and isinstance(cells.iloc[0], Stored)]
    )
    return table.reset_index(drop=not any(table.index.names), allow_duplicates=True)


def _without_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """The table for a CSV file, whose headings and cells may hold a user's text."""
    table = table.rename(columns=_inert)
    for k, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            table.isetitem(k, pd.Series([_inert(cell) for cell in table.iloc[:, k]], table.index, dtype=object))
    return table


def _inert(value: object) -> object:
    """A spreadsheet runs text that starts with = + - or @, unless an apostrophe comes first. Numbers are safe."""
    runs = isinstance(value, str) and re.match(r"\s*[-+=@].", value, re.DOTALL)
    return f"'{value}" if runs and not re.fullmatch(r"[-+][\d.]+(e[-+]?\d+)?%?", str(value)) else value
