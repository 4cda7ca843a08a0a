"""What each notebook has written and concluded. One file a notebook, so that no run touches another's rows."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from advbias.notebook.files import read_versioned, write_json

FORMAT = 1
STAGE = "ADVBIAS_STAGE"  # Names a folder inside `out`, where a run's results wait until it has finished.
INDEX_COLUMNS = ["artifact", "paper", "item", "notebook", "data", "shows"]
CLAIM_COLUMNS = ["paper", "item", "claim", "verdict", "evidence", "notebook"]


@dataclass
class Record:
    notebook: str
    setting: str = ""
    artifacts: list[dict[str, str]] = field(default_factory=list)
    claims: list[dict[str, str]] = field(default_factory=list)

    @property
    def name(self) -> str:
        return "-".join(filter(None, (self.notebook, self.setting)))

    def path(self, out: Path) -> Path:
        return out / "records" / f"{self.name}.json"

    def grids(self, out: Path) -> Path:
        """The folder of its grids' tables."""
        return out / "grids" / self.name

    def write(self, out: Path) -> None:
        write_json(self.path(out), {"format": FORMAT, **asdict(self)})


def staged(out: Path) -> Path:
    """Where to write what is meant for `out`."""
    stage = os.environ.get(STAGE)
    return Path(stage) if stage and Path(stage).parent.resolve() == out.resolve() else out


def read_record(path: Path) -> Record:
    return Record(**read_versioned(path, FORMAT, "notebook", "setting", "artifacts", "claims"))


def read_records(out: Path) -> list[Record]:
    return [read_record(path) for path in sorted((out / "records").glob("[!.]*.json"))]
