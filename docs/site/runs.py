"""The figures, tables and claims of the published runs, as their records list them."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

from docutils.nodes import make_id

from advbias.notebook.report.records import Record, read_records

OWNERS = {"li": "Li et al.", "loo": "Loo et al.", "": "Our own"}


@dataclass(frozen=True)
class Artifact:
    """A figure or a table."""

    path: str  # From the checkout's root.
    paper: str
    items: list[str]
    shows: str
    data: str
    rows: list[list[str]]  # A figure has none.

    @property
    def is_figure(self) -> bool:
        return self.path.endswith(".png")

    @property
    def anchor(self) -> str:
        return make_id(ascii(self.path))  # Else names in another script would all be alike.


@dataclass(frozen=True)
class Claim:
    paper: str
    items: list[str]
    text: str
    verdict: str
    evidence: str  # A finding's evidence ends with its scale.


@dataclass(frozen=True)
class Result:
    """What one notebook has recorded for one setting, in one run."""

    run: str
    notebook: str
    setting: str
    path: str  # Of the record, from the checkout's root, without its suffix.
    artifacts: list[Artifact]
    claims: list[Claim]

    @property
    def where(self) -> str:
        """Such as "laptop run, CIFAR-10, ε = 4/255"."""
        setting = re.sub(r"eps(\d+)of255", r"ε = \1/255", re.sub(r"^cifar(?=\d)", "CIFAR-", self.setting))
        return ", ".join(filter(None, (f"{self.run} run", setting.replace("_", ", "))))

    def showing(self, paper: str, items: list[str]) -> list[Artifact]:
        """The figures and then the tables of any of these items. One that is named after an item comes first."""
        names = tuple(re.sub(r"\W", "_", item.lower()) for item in items)
        found = [each for each in self.artifacts if each.paper == paper and set(each.items) & set(items)]
        return sorted(found, key=lambda each: (not each.is_figure, not Path(each.path).stem.endswith(names)))


def read(outputs: Path) -> list[Result]:
    """The run on the paper's network comes first. The rest of `outputs` may hold a user's own data, and is not read."""
    folders = [each.parent for each in outputs.glob("published/*/records")]
    results = [_result(record, out) for out in folders for record in read_records(out)]
    return sorted(results, key=lambda each: (each.run != "full_size", each.run, each.notebook, each.setting.split("_")))


def _result(record: Record, out: Path) -> Result:
    folder, artifacts = f"outputs/published/{out.name}", []
    for file, row in {row["artifact"]: row for row in record.artifacts}.items():
        if re.fullmatch(r"figures/.*\.png|tables/.*\.csv", file):
            items = [each["item"] for each in record.artifacts if each["artifact"] == file and each["item"]]
            rows = _rows(out / file) if file.endswith(".csv") else []
            artifacts.append(Artifact(f"{folder}/{file}", row["paper"], items, row.get("shows", ""), row["data"], rows))
    claims = [
        Claim(row["paper"], row["item"].split(", "), row["claim"], row["verdict"], row["evidence"])
        for row in record.claims
    ]
    return Result(out.name, record.notebook, record.setting, f"{folder}/records/{record.name}", artifacts, claims)


def _rows(path: Path) -> list[list[str]]:
    """The files keep every digit of a float, and a page shows four."""
    with path.open(encoding="utf-8", newline="") as file:
        is_long = re.compile(r"-?\d+\.\d{5,}(e[-+]?\d+)?").fullmatch
        return [[f"{float(cell):.4g}" if is_long(cell) else cell for cell in row] for row in csv.reader(file)]
