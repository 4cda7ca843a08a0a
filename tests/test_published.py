"""The published grids still give the published figures' numbers, tables and verdicts, with no training and no data."""

from pathlib import Path

import jupytext
import pandas as pd
import pytest
from PIL import Image

from advbias.cli import catalogue
from advbias.cli.redraw import redrawing, reporting_cells
from advbias.cli.summary import read_runs, read_settings
from advbias.notebook.data import splits
from advbias.notebook.report.records import read_record, read_records
from advbias.notebook.work.tables import REDRAW

ROOT = Path(__file__).parents[1]
PUBLISHED = ROOT / "outputs/published"
LAPTOP = PUBLISHED / "laptop"
RUNS = sorted(path.parent.name for path in PUBLISHED.glob("*/records"))


@pytest.mark.parametrize("grids", sorted(PUBLISHED.glob("*/grids/*")), ids=lambda path: path.name)
def test_a_notebook_draws_its_published_numbers_and_verdicts_again(grids, tmp_path, monkeypatch, without_rendering):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv(REDRAW, str(grids))
    monkeypatch.setattr(splits.Source, "images", lambda source: pytest.fail("it loaded images"))
    run, notebook = grids.parents[1], catalogue.read_notebook(ROOT / f"notebooks/{grids.name.partition('-')[0]}.py")
    (job,), namespace = (each for each in redrawing([notebook], run, str(tmp_path)) if each.redraws == grids), {}
    for cell in reporting_cells(jupytext.read(notebook.path).cells):
        exec(compile(f"from __future__ import annotations\n{cell.source}", notebook.path, "exec"), namespace)
        if "parameters" in cell.metadata.get("tags", []):
            namespace |= job.parameters

    (record,) = read_records(tmp_path)
    assert record.artifacts and record == read_record(record.path(run))
    for name in (row["artifact"] for row in record.artifacts if row["artifact"].endswith(".csv")):
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / name), pd.read_csv(run / name), rtol=1e-9)


@pytest.mark.parametrize("run", [*RUNS, "benchmark", "benchmark/audit", "benchmark/gradient", "benchmark/layers"])
def test_every_published_run_finished(run):
    out = ROOT / "outputs/published" / run
    runs = [*read_runs(out).values(), *(each for of_one in read_settings(out).values() for each in of_one.values())]
    assert {each["status"] for each in runs} == {"ok"}


@pytest.mark.parametrize("run", RUNS)
def test_no_finding_is_counted_twice_or_decided_by_one_seed(run):
    claims = pd.read_csv(ROOT / "outputs/published" / run / "claims.csv")
    firm = claims[claims.verdict.str.contains("reproduced|supported") & (claims.notebook >= "07")]
    ours = firm.evidence.str.partition("The paper has 50,000")[0]
    is_within = ours.str.startswith("Within each model") & firm.paper.isna()  # Those compare no two trainings.
    assert len(firm) and (is_within | ours.str.contains(r"; (?:[3-9]|\d\d+) seeds\b|seeds \[0, 1, 2\]")).all()
    assert not ours.str.partition(". CIFAR")[0].duplicated().any()


def test_a_finding_at_one_stop_names_that_length_of_training_in_its_caption():
    claims = pd.concat([pd.read_csv(PUBLISHED / run / "claims.csv") for run in RUNS], ignore_index=True)
    stop = claims.claim.str.extract(r"^At epoch ([\d.]+), the headline child")[0].dropna()
    trained = claims.evidence.str.extract(r"([\d.]+) second-stage epoch")[0]
    assert len(stop) and stop.tolist() == trained[stop.index].tolist()


def test_no_paper_is_credited_with_a_hypothesis_of_ours():
    claims = pd.read_csv(LAPTOP / "claims.csv", keep_default_na=False)
    ours = claims.paper == ""
    assert not claims.verdict[ours].str.contains("reproduced").any()
    assert not claims.verdict[~ours].str.contains("supported").any()
    # Loo et al. claim nothing beyond PGD, so the audits judge only their headline.
    (headline,) = claims.claim[(claims.paper == "loo") & (claims.notebook >= "20")]
    assert "beats the adversarial parent under PGD" in headline


@pytest.mark.parametrize("run", RUNS)
def test_each_published_picture_has_its_sentence_and_its_scale_in_its_metadata(run):
    out = ROOT / "outputs/published" / run
    rows = (row for record in read_records(out) for row in record.artifacts if row["artifact"].endswith(".png"))
    captions = {out / row["artifact"]: f"{row['shows']} {row['data']}" for row in rows}
    assert captions and set(captions) == set(out.glob("figures/*.png"))
    for path, caption in captions.items():
        with Image.open(path) as picture:
            assert picture.text.get("Description") == caption, path.name
