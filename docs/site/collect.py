"""The figures, tables and verdicts that the book collects, from the published runs and from the notebooks."""

import base64
import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path, PurePosixPath

import nbformat
from docutils.nodes import make_id

from advbias.cli.summary import read_runs, read_settings
from advbias.notebook.report.claims import VERDICTS
from advbias.notebook.report.records import Record, read_records
from papers import ITEMS, NUMBERED

PUBLISHED = "published"  # The one folder of outputs/ that is read. The others may hold a user's own data.
# As a Report prints it: the item and the verdict, the claim, and indented lines of evidence.
_PRINTED_CLAIM = re.compile(rf"^(.*): ({'|'.join(VERDICTS)})\.\n(.*)\n((?:  .*\n)*)", re.MULTILINE)
_CAPTION_WIDTH = 110


@dataclass(frozen=True)
class Artifact:
    """A figure, which has a PNG, or a table, which has rows."""

    data: str
    paper: str = ""
    items: tuple[str, ...] = ()
    png: bytes = b""
    rows: list[list[str]] = field(default_factory=list)
    file: str = ""  # In its run's folder. A notebook's saved output has none.
    name: str = ""  # As the notebook gave it, without the setting.
    heading: str = ""  # Above it in the notebook. The only field that is Markdown.


@dataclass(frozen=True)
class Claim:
    paper: str
    item: str
    claim: str
    verdict: str
    evidence: str
    data: str = ""
    heading: str = ""


@dataclass(frozen=True)
class Notebook:
    """What a notebook has saved in itself. `cells` has the source of each code cell, after the heading above it."""

    name: str
    headings: list[str]
    cells: list[tuple[str, str]]
    pictures: list[Artifact]
    claims: list[Claim]


@dataclass(frozen=True)
class Setting:
    """What one notebook has recorded for one setting, in one run's folder."""

    run: str
    notebook: str
    name: str
    file: str
    artifacts: list[Artifact]
    claims: list[Claim]

    @property
    def page(self) -> str:
        return f"runs/{self.run}/{self.notebook}"

    def anchor(self, part: Artifact | Claim | str = "") -> str:
        """Unique in the book. A claim's comes from its place, as its words may hold nothing that an anchor can."""
        if isinstance(part, Artifact):
            words = part.file.rpartition(".")[0]
        else:
            own = f"claim {self.claims.index(part) + 1}" if isinstance(part, Claim) else part
            words = f"{self.notebook} {self.name} {own}"
        return make_id(ascii(f"run {self.run} {words}"))  # Else names in another script would all be alike.


@dataclass(frozen=True)
class Run:
    name: str
    settings: list[Setting]
    faults: list[tuple[str, str]]  # A notebook, and what went wrong in it.


def read_all(outputs: Path, notebooks: dict[str, Notebook]) -> list[Run]:
    return [of_run(path.parent, notebooks) for path in sorted(outputs.glob(f"{PUBLISHED}/*/records"))]


def of_run(out: Path, notebooks: dict[str, Notebook]) -> Run:
    """What the notebooks have recorded in this folder, whether `advbias run` or an editor ran them."""
    records = sorted(read_records(out), key=lambda each: (each.notebook, each.setting.split("_")))
    settings = [
        Setting(
            out.name,
            record.notebook,
            record.setting,
            record.path(out).relative_to(out).as_posix(),
            list(_artifacts(record, out, notebooks.get(record.notebook))),
            [_recorded_claim(row) for row in record.claims],
        )
        for record in records
    ]
    missing = [(each.notebook, file) for each in records for file in _shown_files(each) if not (out / file).is_file()]
    faults = [*_unfinished(out), *((name, f"Recorded, but missing: {file}.") for name, file in missing)]
    return Run(out.name, settings, faults)


def of_notebook(path: Path) -> Notebook:
    headings, cells, pictures, claims = [], [], [], []
    notebook = nbformat.read(path, as_version=4)
    made_for = re.search(r'\bReport\(.*"(li|loo)"', "\n".join(cell.source for cell in notebook.cells))
    paper = made_for[1] if made_for else ""
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            headings += re.findall(r"^#+ (.*)", cell.source, re.MULTILINE)
        heading, outputs = headings[-1] if headings else path.stem, cell.get("outputs", [])
        cells += [(heading, cell.source)] * (cell.cell_type == "code")
        # A cell that names an owner has that owner's claims and figures alone.
        owner = next(iter(re.findall(r'\bpaper="(\w*)"', cell.source)), paper)
        named = tuple(each for each in NUMBERED.findall(heading) if (owner, each) in ITEMS)
        pictures += [Artifact(data, owner, named, png, heading=heading) for png, data in _shown_pictures(outputs)]
        printed = "".join(output.text for output in outputs if output.get("name") == "stdout")
        for item, verdict, claim, lines in _PRINTED_CLAIM.findall(printed):
            evidence = "; ".join(line.strip() for line in lines.splitlines())
            claims.append(Claim(owner, item.removeprefix("Our own"), claim, verdict, evidence, heading=heading))
    return Notebook(path.stem, headings, cells, pictures, claims)


def shows_a_users_table(path: Path) -> bool:
    """Whether a notebook that reads tables was saved with any but the example. Jupyter saves each run in the file."""
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    code = "\n".join(cell.source for cell in cells)
    if "read_table(" not in code:
        return False
    printed = [output.text for cell in cells for output in cell.outputs if output.get("name") == "stdout"]
    # A run that stopped half-way leaves the figures of the one before.
    named = [*printed[:1], *(each.data.removeprefix("Data: ") for each in of_notebook(path).pictures)]
    return not re.search(r"^path\b.*= None", code, re.MULTILINE) or not all(re.match("Iris[:,]", n) for n in named)


def _unfinished(out: Path) -> Iterator[tuple[str, str]]:
    settings = read_settings(out)
    for name, latest in read_runs(out).items():
        own = {f"{name} on {setting}": run for setting, run in settings.get(name, {}).items() if run != latest}
        for which, run in {name: latest, **own}.items():
            if run["status"] != "ok":
                yield name, f"The latest run of {which} did not finish ({run['status']})."


def _recorded_claim(row: dict[str, str]) -> Claim:
    data = row.get("data", "")
    evidence = row["evidence"].removesuffix(data).strip()
    return Claim(row.get("paper", ""), row["item"], row["claim"], row["verdict"], evidence, data)


def _shown_files(record: Record) -> dict[str, dict[str, str]]:
    return {
        row["artifact"]: row for row in record.artifacts if re.fullmatch(r".*\.png|tables/.*\.csv", row["artifact"])
    }


def _artifacts(record: Record, out: Path, notebook: Notebook | None) -> Iterator[Artifact]:
    for file, row in _shown_files(record).items():
        if not (path := out / file).is_file():
            continue
        name = path.stem.removesuffix(f"_{record.setting}")
        # A figure of a table's numbers has that table's name, and is about its item.
        namesakes = (each["item"] for each in record.artifacts if PurePosixPath(each["artifact"]).stem == path.stem)
        items = tuple(dict.fromkeys(filter(None, namesakes)))
        heading = next((above for above, code in notebook.cells if f'"{name}"' in code), "") if notebook else ""
        png, rows = (path.read_bytes(), []) if path.suffix == ".png" else (b"", _rows(path))
        widths = _widths(_rows(path.with_suffix(".csv"))) if png and name.startswith("li_figure") else ""
        yield Artifact(widths + row["data"], row.get("paper", ""), items, png, rows, file, name, heading)


def _rows(path: Path) -> list[list[str]]:
    if not path.is_file():
        return []
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def _widths(rows: list[list[str]]) -> str:
    """The networks' widths are in the panels' titles. The caption needs them, to set them beside the paper's."""
    if not rows or rows[0][:1] != ["width"]:
        return ""
    return f"Widths {', '.join(f'{each:,}' for each in sorted({int(row[0]) for row in rows[1:]}))}. "


def _shown_pictures(outputs: list[dict]) -> Iterator[tuple[bytes, str]]:
    for output, following in pairwise([*outputs, {}]):
        if png := output.get("data", {}).get("image/png"):
            yield base64.b64decode(png), _caption(following["text"] if following.get("name") == "stdout" else "")


def _caption(printed: str) -> str:
    """The wrapped paragraph that this text starts with. It ends at a line that had room for the next word."""
    caption = ""
    for line, following in pairwise([*_PRINTED_CLAIM.split(printed)[0].splitlines(), ""]):
        caption += line if re.search(r"\w-$", line) else f"{line} "
        if not following or len(f"{line} {following.split(' ')[0]}") <= _CAPTION_WIDTH:
            break
    return caption.strip()
