"""How a study relates to the paper of Loo et al.: which items it shows, what was published, and how scales differ."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any, Literal

import pandas as pd

from advbias.nets.loop import cross_entropy
from advbias.notebook.edits import EDITED, is_as_shipped, reporting, unedited
from advbias.notebook.report.seeds import beside, spread_note
from advbias.notebook.work.keys import is_plain_pgd

Topic = Literal["second stage", "attack", "kernel"]

# The data sets and the radius, in 255ths, of each item. Those of the main text are inferred.
_TEN, _HUNDRED, _BOTH = ("cifar10",), ("cifar100",), ("cifar10", "cifar100")
_ITEMS = {
    **{f"Figure {k}": (_BOTH, 4) for k in (1, 2, 3, 4, 5, 8)},
    **{f"Figure {k}": (_BOTH, 8) for k in (6, 7)},
    **{f"Figure {k}": (_TEN, 4) for k in range(9, 17)},
    **{f"Table {k}": (_TEN, 4) for k in (1, 2, 3)},
    **{f"Table {k}": (_HUNDRED, 4) for k in (4, 5, 10)},
    **{f"Table {k}": (_TEN, 8) for k in (6, 7, 11)},
    **{f"Table {k}": (_HUNDRED, 8) for k in (8, 9, 12)},
}
_RECONSTRUCTED = {*(f"Figure {k}" for k in range(1, 6)), "Table 1", "Table 2"}
_PAPERS_SCALE = {
    "images": "50,000 training images of 32×32 pixels",
    "net": "ResNet-18 of width 64",
    "first stage": "100 epochs at rate 0.1 in batches of 128",
    "training": "PGD-20 in training, with two updates a batch",
    "second stage": "100 second-stage epochs at rate 0.01",
    "attack": "PGD-100 on 10,000 test images",
    "kernel": "kernels on 500 images",
    "seeds": "3 seeds",
}


def items(study: Any, *candidates: str, stand_in: bool = True) -> list[str]:
    """Those of the paper's figures and tables, such as "Table 10", that have this study's data set and radius.

    MNIST stands in for all. A verdict on MNIST judges none of them, so a finding passes `stand_in=False`. A study
    stands for none unless one of the project's notebooks runs it, unedited, on the official images and with the
    authors' two updates a batch.
    """
    dataset = study.source.dataset

    def matches(datasets: tuple[str, ...], radius: int) -> bool:
        return stand_in if dataset == "mnist" else dataset in datasets and study.in_255ths == radius

    as_published = is_as_shipped() and study.clean_update and study.source.provenance()["official"]
    return [item for item in candidates if as_published and matches(*_ITEMS[item])]


def published(study: Any, measure: str, *tables: str) -> Mapping[str, float]:
    """The paper's mean for each model, such as "parent" or "benign/adversarial", and NaN where it has none."""
    cells = _printed(study, *tables)[measure]
    return defaultdict(lambda: math.nan, {name: float(cell.split()[0]) for name, cell in cells.items() if cell})


def beside_published(study: Any, table: pd.DataFrame, models: Sequence[str], *tables: str) -> pd.DataFrame:
    """The table with the paper's columns after its own. `models` has the paper's name for each row."""
    return beside(table, _printed(study, *tables), models)


def caption(study: Any, *topics: Topic, shows: list[str] | None = None, runs: Any = None, attacked: bool = True) -> str:
    """The study's settings, and what the paper has instead. With `runs`, also what the ± means, and any divergence.

    `topics` adds the sizes of the "second stage", the "attack" and the "kernel". `shows` is from `items`.
    `attacked=False` says that no model trained against the attack, so the caption does not name it.
    """
    scale, images = _scale(study), study.source.provenance()
    parts = ["images", "net", "first stage", *["training"] * attacked, *topics, "seeds"]
    origin = images["origin"] + " (subset)" * ("(subset" not in images["origin"] and study.train_size < images["size"])
    differences = ["CIFAR"] * (not study.source.dataset.startswith("cifar"))
    differences += [_PAPERS_SCALE[part] for part in parts if scale[part] != _PAPERS_SCALE[part]]
    named = ", ".join(f"{item} (reconstruction)" if item in _RECONSTRUCTED else item for item in shows or ())
    lead = f"{'Stand-in for ' * (study.source.dataset == 'mnist')}{named}. " if named else ""
    lead = lead if unedited(reporting()) else f"{EDITED} "
    paper = f"The paper has {'; '.join(differences)}." if differences else "This is the paper's scale."
    spread = "" if runs is None else spread_note(runs, study.test_size if "attack" in topics else None)
    return f"{lead}{origin}, ε = {study.radius}; {'; '.join(scale[part] for part in parts)}. {paper} {spread}".strip()


def _printed(study: Any, *candidates: str) -> pd.DataFrame:
    """The printed `clean`, `robust` and `distance` of each model, as text. Empty outside the paper's own study."""
    with resources.files("advbias.papers.loo").joinpath("published.csv").open(encoding="utf-8") as file:
        table = pd.read_csv(file, comment="#", dtype=str, keep_default_na=False)
    own = items(study, *candidates, stand_in=False)
    return table[("Table " + table.table).isin(own)].drop(columns="table").set_index("model")


def _scale(s: Any) -> dict[str, str]:
    """An optimizer does not tell its rate, so the parameters speak for it only in a notebook that is unedited."""
    (height, width, _), updates = s.source.shape, "two updates" if s.clean_update else "one update"
    rate, second_rate = s.rates if is_as_shipped() else 2 * ["with the notebook's optimizer"]
    loss = "" if s.loss is cross_entropy else ", on your own loss"
    classes = f" of the first {s.kernel_classes} classes" if s.kernel_classes else ""
    listed = "" if s.seeds == (0, 1, 2) else f" ({', '.join(map(str, s.seeds))})"
    return {
        "images": f"{s.train_size:,} training images of {height}×{width} pixels",
        "net": str(s.net),
        "first stage": f"{s.epochs:g} epochs {rate} in batches of {s.batch_size}{loss}",
        "training": f"{_name(s.attack, s.eps)} in training, with {updates} a batch",
        "second stage": f"{s.second_epochs:g} second-stage epochs {second_rate}",
        "attack": f"{_name(s.test_attack, s.eps)} on {s.test_size:,} test images",
        "kernel": f"kernels on {s.kernel_size} images{classes}",
        "seeds": f"seed {s.seeds[0]}" if len(s.seeds) == 1 else f"{len(s.seeds)} seeds{listed}",
    }


def _name(attack: Any, eps: float) -> str:
    stated = getattr(attack, "keywords", {})
    name = f"PGD-{stated.get('steps')}" if is_plain_pgd(attack) else "your own attack"
    if not stated.keys() >= {"eps", "norm"}:
        return f"{name} (in a ball that it does not state)"
    ball = f" (not at ε, but in the ℓ{stated['norm']:g} ball of radius {stated['eps']:g})".replace("inf", "∞")
    return name + ball * ((stated["eps"], stated["norm"]) != (eps, math.inf))
