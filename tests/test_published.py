"""The committed store still gives the published tables and verdicts, with no training and no data files."""

import shutil
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import jupytext
import matplotlib.pyplot as plt
import pandas as pd
import pytest
from advbias.notebook.work.tasks import Task
from matplotlib.figure import Figure
from PIL import Image

from advbias.cli import catalogue
from advbias.cli.plan import plan
from advbias.cli.summary import read_runs, read_settings
from advbias.notebook.data import splits
from advbias.notebook.report import writer
from advbias.notebook.report.records import read_records
from advbias.papers.li import two_digits

ROOT = Path(__file__).parents[1]
LAPTOP = ROOT / "outputs/published/laptop"
# All that keys and captions take from the images.
SOURCES = {"cifar10": ("CIFAR-10 (subset)", 15_000), "cifar100": ("CIFAR-100 (subset)", 10_000)}
DIGESTS = {  # By data set, pooling, part and size.
    ("cifar10", 2, "train", 5120): "7bb84b75fa53442549262964d54725857df14524f6353001f0401589ffc1d751",
    ("cifar10", 2, "test", 1024): "d7fcda6d44e0b190509934dab3aa045a35050088b34e5e5508ccedb198abe5d5",
    ("cifar10", 2, "test", 512): "fae246a35fe0d9195c46dbf6334485fa0cd79cf9579eeb2e6156fa30a34abb3b",
    ("cifar10", 1, "train", 5120): "e4564b27a6b6e3a3bcf18d9aea8d960b7554043f9bdf2e835960e6c2da4c1c57",
    ("cifar10", 1, "test", 512): "f913a3206e321f11bb021f7a9b7d672594273326b08335e941fcba781da82408",
    ("cifar10", 1, "test", 256): "d39543e276174518ab7e70bea7779c6251b8562f52b46d540cd11bae5f87b65b",
    ("cifar100", 1, "train", 5120): "3891137b08a2a970c440d1a996b14a3b944b915c3330647b064901b37e654321",
    ("cifar100", 1, "test", 512): "22798083a7d519c630d69436b066f1cc650e2735e2c0bace309268921135ff02",
}
DIGITS = (
    "MNIST, classes 2 and 9, 11,907 training and 2,041 test images",
    "ac706cc7c39ecffb8d97b0c5286a57e60641656e7ad7762efc1573f5c93c6354",
)
STORED = [
    ("07", {}),
    ("11", {"datasets": "cifar10"}),
    ("12", {"datasets": "cifar10", "seeds_elsewhere": "3"}),
    ("12", {"datasets": "cifar100"}),
    *((number, {}) for number in ("13", "14", "15", "20", "27")),
]


def in_order(path):
    table = pd.read_csv(path)
    return table.sort_values(list(table.columns), ignore_index=True)


@pytest.fixture
def from_the_store_alone(monkeypatch):
    def images(source):
        origin, size = SOURCES[source.dataset]
        return SimpleNamespace(origin=origin, y_train=range(size))

    def content(split):
        return DIGESTS[split.source.dataset, split.source.pooling, split.part, split.size]

    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(splits.Source, "images", images)
    monkeypatch.setattr(splits.Split, "content", content)
    monkeypatch.setattr(two_digits, "_load", lambda digits: DIGITS)
    monkeypatch.setattr(two_digits, "train_curves", lambda *arguments: pytest.fail("the store lacks a learning curve"))
    monkeypatch.setattr(Task, "_outcome", lambda task, store: pytest.fail(f"the store lacks a {task.kind}"))
    # Only the figures' numbers are compared, and rendering would take most of the time.
    monkeypatch.setattr(Figure, "savefig", lambda figure, path, **options: path.touch())
    monkeypatch.setattr(writer, "laid_out", lambda figure: nullcontext())
    monkeypatch.setattr(writer, "with_palette", lambda png: png)
    with plt.rc_context():
        yield
    plt.close("all")


@pytest.mark.parametrize(("number", "part"), STORED)
def test_a_notebook_gives_its_published_numbers_and_verdicts(number, part, from_the_store_alone, tmp_path):
    notebooks, (_, profile) = catalogue.all_notebooks(), catalogue.read_profile("laptop")
    shutil.copytree(LAPTOP / "store", tmp_path / "store")
    given = {"out": str(tmp_path), **part}
    (job,) = plan(notebooks, catalogue.select(notebooks, [number]), profile, given)
    namespace = {}
    for cell in (each for each in jupytext.read(job.notebook.path).cells if each.cell_type == "code"):
        if "case" in cell.metadata.get("tags", []):  # The worked case trains, on the images themselves.
            continue
        exec(compile(f"from __future__ import annotations\n{cell.source}", job.notebook.path, "exec"), namespace)
        if "parameters" in cell.metadata.get("tags", []):
            namespace |= job.parameters

    records, published = read_records(tmp_path), read_records(LAPTOP)
    assert len(records) == max(len(namespace.get("studies", ())), 1)
    for record in records:
        assert record.claims and [record] == [each for each in published if each.path(LAPTOP) == record.path(LAPTOP)]
        for name in (row["artifact"] for row in record.artifacts if row["artifact"].endswith(".csv")):
            pd.testing.assert_frame_equal(in_order(tmp_path / name), in_order(LAPTOP / name), rtol=1e-9)


@pytest.mark.parametrize("run", ["laptop", "longer", "benchmark", "benchmark/audit"])
def test_every_published_run_finished(run):
    out = ROOT / "outputs/published" / run
    runs = [*read_runs(out).values(), *(each for of_one in read_settings(out).values() for each in of_one.values())]
    assert {each["status"] for each in runs} == {"ok"}


@pytest.mark.parametrize("run", ["laptop", "longer"])
def test_no_finding_is_counted_twice_or_decided_by_one_seed(run):
    claims = pd.read_csv(ROOT / "outputs/published" / run / "claims.csv")
    firm = claims[claims.verdict.str.contains("reproduced|supported") & (claims.notebook >= "07")]
    ours = firm.evidence.str.partition("The paper has 50,000")[0]
    assert len(firm) and ours.str.contains(r"; [3-9] seeds\b|seeds \[0, 1, 2\]").all()
    assert not ours.str.partition(". CIFAR")[0].duplicated().any()


def test_no_paper_is_credited_with_a_hypothesis_of_ours():
    claims = pd.read_csv(LAPTOP / "claims.csv", keep_default_na=False)
    ours = claims.paper == ""
    assert not claims.verdict[ours].str.contains("reproduced").any()
    assert not claims.verdict[~ours].str.contains("supported").any()
    # Loo et al. claim nothing beyond PGD, so the audits judge only their headline.
    (headline,) = claims.claim[(claims.paper == "loo") & (claims.notebook >= "20")]
    assert "beats the ordinary network under PGD" in headline


@pytest.mark.parametrize("run", ["laptop", "longer"])
def test_each_published_picture_has_its_caption_in_its_metadata(run):
    out = ROOT / "outputs/published" / run
    rows = (row for record in read_records(out) for row in record.artifacts if row["artifact"].endswith(".png"))
    captions = {out / row["artifact"]: row["data"] for row in rows}
    assert captions and set(captions) == set(out.glob("figures/*.png"))
    for path, caption in captions.items():
        with Image.open(path) as picture:
            assert picture.text.get("Description") == caption, path.name
