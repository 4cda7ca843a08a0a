"""`python findings.py outputs` prints docs/results.md: the text of account.md, with the published runs' numbers."""

import math
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, StrictUndefined
from PIL import Image

from advbias.cli.summary import read_runs
from advbias.notebook import interval
from advbias.notebook.report.records import read_records
from advbias.notebook.work.tables import read_table

MAIN = "cifar10_eps4of255"


@dataclass(frozen=True)
class Finding:
    verdict: str
    evidence: str

    def after(self, words: str) -> str:
        """The number that follows these words in the evidence, with its interval or range if it has one."""
        number = r"[-+]?\d+(?:\.\d+)?(?:e\+\d+)?"
        (found,) = re.findall(rf"{re.escape(words)} ({number}(?: ± {number}| \[.*?\]|(?:, {number})*))", self.evidence)
        return re.sub(r"-(?=\d)", "−", found)


@dataclass(frozen=True)
class Run:
    """Each lookup must match exactly one entry, so a text that outlives its result stops the build."""

    out: Path

    def finding(self, words: str, setting: str = MAIN) -> Finding:
        rows = [row for each in read_records(self.out) if each.setting == setting for row in each.claims]
        (row,) = (each for each in rows if words in each["claim"])
        return Finding(row["verdict"], row["evidence"])

    def table(self, name: str, labels: int = 2) -> pd.DataFrame:
        """Indexed by its first `labels` columns."""
        path = self.out / "tables" / f"{name}.csv"
        return pd.read_csv(path, index_col=list(range(labels)), keep_default_na=False).sort_index()

    def outcomes(self, notebook: str, grid: str, **labels: Any) -> pd.DataFrame:
        """Of the case with these labels: a row for each test image, and a column for each attack."""
        table = read_table(self.out / "grids" / f"{notebook}-{MAIN}" / f"{grid}.npz")
        chosen = table.arrays[table[list(labels)].eq(list(labels.values())).all(axis="columns")]
        (arrays,) = (each.by_name for each in chosen[~chosen.map(id).duplicated()])  # A case can fill several rows.
        return pd.DataFrame({name: each for name, each in arrays.items() if each.ndim == 1})

    def verdicts(self, paper: str) -> pd.Series:
        claims = pd.read_csv(self.out / "claims.csv")
        return claims.verdict[claims.paper == paper].value_counts()

    def parameters(self, notebook: str) -> dict[str, Any]:
        return read_runs(self.out)[notebook]["parameters"]

    def figure(self, name: str) -> str:
        """As Markdown, with the sentence that its notebook gave it."""
        index, path = pd.read_csv(self.out / "index.csv"), f"figures/{name}.png"
        (shows,) = set(index.shows[index.artifact == path])
        return f"![{shows}](../outputs/published/{self.out.name}/{path})\n\n*{shows}*"


def percent_lower(gain: str) -> float:
    """A gain is the logarithm of a ratio of losses, followed by its range."""
    return 100 * (1 - math.exp(-float(gain.split()[0])))


def degrees(error: float) -> float:
    """The angle of an error in direction, which is 1 - cos."""
    return math.degrees(math.acos(1 - error))


def accuracy(is_right: pd.Series) -> str:
    """With its 95% interval over the test images."""
    percent = 100 * is_right.mean()
    return "{:.1f}% ({:.1f} to {:.1f})".format(percent, *interval(percent, len(is_right)))


def page(outputs: Path) -> str:
    text = Path(__file__).with_name("account.md").read_text(encoding="utf-8")
    template = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True).from_string(text)
    runs = {name: Run(outputs / "published" / name) for name in ("laptop", "full_size")}
    with Image.open(Path(__file__).parents[1] / "masking.png") as picture:
        helpers = {"degrees": degrees, "accuracy": accuracy, "percent_lower": percent_lower}
        return template.render(**runs, **helpers, main=MAIN, picture=picture.info["Description"])


if __name__ == "__main__":
    sys.stdout.buffer.write(page(Path(sys.argv[1])).encode())
