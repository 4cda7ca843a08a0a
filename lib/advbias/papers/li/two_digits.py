"""The data and the settings of Li et al.'s Figures 2 to 4. Notebook 07 writes the experiment itself out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import numpy as np

from advbias.nets.loop import batches_in
from advbias.notebook.data.images import Images
from advbias.notebook.data.splits import Given, Source
from advbias.notebook.types import store_folder
from advbias.notebook.work.store import Store

_RECORDS = 16


@dataclass(frozen=True)
class TwoDigits:
    """The experiment on MNIST networks, as a study for `grid`. Make it with `of`; vary it with `dataclasses.replace`.

    The numbers and the choices are notebook 07's parameters. A size of None takes all the digits of the two classes.
    """

    source: Source | Given
    store: Store
    classes: Sequence[int] = (2, 9)
    name: str = "as above"
    seeds: Sequence[int] = (0, 1, 2)
    scheduler: str | None = None
    train_size: int | None = 768
    test_size: int | None = None
    epochs: float = 6
    batch_size: int = 128
    learning_rate: float = 1e-5
    attack_steps: int = 20
    attack_step_size: float = 0.01
    loss: Literal["logistic", "exponential"] = "logistic"
    reduction: Literal["sum", "mean"] = "sum"
    activation: Literal["relu", "tanh"] = "relu"
    initialisation: Literal["he", "small", "fixed"] = "he"
    pixels: Literal["unit", "standardised"] = "unit"

    def __post_init__(self) -> None:
        if len(self.classes) != 2:
            raise ValueError(f"two classes are needed, but there are {len(self.classes)}")

    @staticmethod
    def of(parameters: Mapping[str, Any], *, classes: Sequence[int] = (2, 9)) -> "TwoDigits":
        """From notebook 07's checked parameters. It loads no data."""
        p = parameters
        source = Source("mnist", 1, p["data_dir"], p["bundled_digits"], p["complete_data"])
        given = {each.name: p[each.name] for each in fields(TwoDigits)[4:]}
        return TwoDigits(source, Store(store_folder(p["store"], p["out"])), classes, **given)

    def images(self) -> Images:
        """The digits, (n, 28, 28, 1) with pixels in [0, 1], and their classes as 0 and 1."""
        return self.source.images().only(self.classes).subset(self.train_size, self.test_size)

    def moments(self) -> dict[int, float]:
        """Up to 17 evenly spaced counts of updates, from the start to the end, each with its epoch."""
        per_epoch = math.ceil(len(self.images().y_train) / self.batch_size)
        steps = np.linspace(0, batches_in(self.epochs, per_epoch), _RECORDS + 1).round().astype(int)
        return {step: step / per_epoch for step in steps.tolist()}

    def small(self) -> "TwoDigits":
        """For trying one case: the first seed, and at most 768 training digits and 6 epochs."""
        size = self.train_size if len(self.images().y_train) <= 768 else 768
        return replace(self, seeds=self.seeds[:1], scheduler=None, train_size=size, epochs=min(self.epochs, 6))
