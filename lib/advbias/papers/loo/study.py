"""One data set and radius of Loo et al.'s study: its scale, its ingredients, and what can be asked of it."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd

from advbias.nets.training import Training
from advbias.notebook.data.splits import Given, Source, Split
from advbias.notebook.parameters import ParameterError
from advbias.notebook.report.seeds import beside, spread_note
from advbias.notebook.work.machine import rounding_tag
from advbias.notebook.work.store import Store
from advbias.papers.loo import published
from advbias.papers.loo.attacked import Accuracy, Examples
from advbias.papers.loo.audits import Audited, Line, Surrogates, WorstCase
from advbias.papers.loo.checkpoints import Checkpoint, checkpoint, first_weights
from advbias.papers.loo.kernels import Distance, Eigenvectors, Evolution, Kernel, Sample
from advbias.papers.loo.published import Topic
from advbias.papers.loo.recipe import INGREDIENTS, Recipe
from advbias.papers.loo.runs import PGD, Adversary, Run, has_relu, kept_epochs
from advbias.papers.loo.second_stage import Dynamics

Regime = Literal["benign", "adversarial"]


@dataclass(frozen=True)
class Study:
    """Make these with `studies`. The numbers are named as the notebooks' parameters, and default to the paper's.

    Its ingredients are attributes too: `net`, `optimizer`, `second_optimizer`, `loss`, `attack` and `test_attack`.
    The methods from `parent` to `line` compute nothing: they name a model or a measurement, for `grid`.
    """

    source: Source | Given
    eps: float
    seeds: tuple[int, ...] = (0, 1, 2)
    train_size: int = 50_000
    test_size: int = 10_000
    width: int = 64
    stages: int = 4
    blocks: int = 2
    epochs: float = 100
    batch_size: int = 128
    learning_rate: float = 0.1
    attack_steps: int = 20
    clean_update: bool = True
    second_epochs: float = 100
    second_learning_rate: float = 0.01
    test_attack_steps: int = 100
    kernel_size: int = 500
    kernel_classes: int | None = None
    activation: Literal["relu", "silu"] = "relu"
    store: Path | None = None
    scheduler: str | None = None
    ingredients: Mapping[str, Any] = field(default_factory=dict, hash=False, repr=False)

    def __str__(self) -> str:
        return f"{self.source.title}, ε = {self.radius}"

    def __getattr__(self, name: str) -> Any:
        if name not in INGREDIENTS:
            raise AttributeError(f"a study has no {name}")
        return self.recipe.objects[name]

    @cached_property
    def recipe(self) -> Recipe:
        return Recipe(self)

    @property
    def in_255ths(self) -> int | None:
        """The radius as a whole number of 255ths, where it is one and the data set is CIFAR."""
        whole = round(255 * self.eps)
        return whole if self.source.dataset.startswith("cifar") and math.isclose(255 * self.eps, whole) else None

    @property
    def is_main(self) -> bool:
        """Whether this is the setting of the paper's main text."""
        return (self.source.dataset, self.in_255ths) == ("cifar10", 4)

    @property
    def is_usual(self) -> bool:
        """Whether it has the usual radius and scheme. Benign runs serve them all, so are judged under these alone."""
        usual = isinstance(self.source, Given) or math.isclose(self.eps, _usual_radius(self.source.dataset))
        return self.clean_update and usual

    @property
    def radius(self) -> str:
        return f"{self.in_255ths}/255" if self.in_255ths else f"{self.eps:g}"

    @property
    def name(self) -> str:
        """What file names end in, and what a grid's `study` column holds."""
        return f"{self.source.dataset}_eps{self.radius.replace('/', 'of')}{'' if self.clean_update else '_madry'}"

    @property
    def train_images(self) -> Split:
        """`.load()` gives the images and the labels, here and in `test_images`."""
        return Split(self.source, "train", self.train_size)

    @property
    def test_images(self) -> Split:
        return Split(self.source, "test", self.test_size)

    @property
    def sample(self) -> Sample:
        return Sample(self.kernel_size, min(self.kernel_classes or self.source.classes, self.source.classes))

    def kernel_images(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The training images on which this seed's kernels are measured, and their labels, sorted by class."""
        return self.sample.load(self.parent("benign", seed).run)

    def start(self, seed: int) -> tuple[Any, Any]:
        """The network's initial weights and statistics."""
        return first_weights(self.parent("benign", seed).run)

    def weights(self, model: Checkpoint) -> tuple[Any, Any]:
        """A parent's or a child's weights and statistics, from the store. If that lacks them, it trains here."""
        assert self.store is not None
        loaded = model.load(Store(self.store))
        return loaded.params, loaded.state

    def small(self) -> "Study":
        """For working one case by hand: one seed, 128 test images, and a brief training if this study's is long.

        Its results are stored apart, for this machine and JAX. Those from another would not match the case by hand.
        """
        brief = {"train_size": min(self.train_size, 512), "epochs": 1, "second_epochs": 1}
        is_long = self.train_size * max(self.epochs, self.second_epochs) > 2048 * 5
        sizes: dict[str, Any] = {"test_size": min(self.test_size, 128), **(brief if is_long else {})}
        return replace(
            self,
            seeds=self.seeds[:1],
            scheduler=None,
            store=self.store and self.store / "cases" / rounding_tag(),
            **sizes,
        )

    def usable(self, trained: Training) -> Training:
        """For a case by hand. In place of weights that diverged it has the initial ones, and says so."""
        if not trained.diverged:
            return trained
        print("Training diverged. The steps below go on from UNTRAINED weights; the grid counts the case as diverged.")
        params, state = self.start(self.seeds[0])
        return replace(trained, params=params, state=state, history=dict.fromkeys(trained.history, np.array([np.nan])))

    @property
    def slack(self) -> float:
        """By how many points two computations of one accuracy may differ. A GPU rounds anew each time."""
        return 300 / self.test_size if jax.default_backend() == "cpu" else 15

    @cached_property
    def smooth(self) -> "Study | None":
        """The same study with SiLU for each ReLU, or None if the network has no ReLU."""
        return replace(self, activation="silu") if has_relu(self.net, self.source.shape) else None

    def epoch_at(self, share: float) -> float:
        """The kept epoch that is nearest to this share of the parents' training."""
        return min(kept_epochs(self.epochs), key=lambda epoch: abs(epoch - share * self.epochs))

    def spawns(self, chosen: list[float] | None, shares: tuple[float, ...]) -> list[float]:
        """The chosen spawn epochs in order, or else those at these shares of the parents' training."""
        if chosen and max(chosen) > self.epochs:
            raise ParameterError(
                f"spawn_epochs holds {max(chosen):g}, but the parents train for {self.epochs:g} epochs"
            )
        return sorted(set(chosen or map(self.epoch_at, shares)))

    def adversary(self, training: Regime, gate_slope: float = 0.0) -> Adversary | None:
        if training not in ("benign", "adversarial"):
            raise ValueError(f"training must be 'benign' or 'adversarial', got {training!r}")
        return Adversary(self.recipe.keyed["attack"], self.clean_update, gate_slope) if training != "benign" else None

    def parent(self, training: Regime, seed: int, epoch: float | None = None) -> Checkpoint:
        """A network trained from scratch, by default at the end of its training."""
        run = Run(self.train_images, self.recipe.net(seed), self.learning_rate, self.batch_size, seed)
        own = {name: self.recipe.keyed[name] for name in ("optimizer", "loss")}
        return checkpoint(
            replace(run, adversary=self.adversary(training), **own), self.epochs if epoch is None else epoch
        )

    def anchor(self, kernel: Literal["initial"] | Regime, seed: int) -> Checkpoint:
        """The weights at which one of the paper's three fixed kernels is taken."""
        return self.parent("benign", seed, 0) if kernel == "initial" else self.parent(kernel, seed)

    def control(self, seed: int, epoch: float | None = None) -> Checkpoint:
        """A benign parent with as many updates as the adversarial one, on batches in another order."""
        adversary = Adversary(PGD(0, 1)) if self.clean_update else None
        run = replace(self.parent("benign", seed).run, order=1, adversary=adversary)
        return checkpoint(run, self.epochs if epoch is None else epoch)

    def child(
        self,
        parent: Checkpoint,
        dynamics: Dynamics,
        training: Regime = "benign",
        *,
        batch_norm: Literal["frozen", "standard"] = "frozen",
        learning_rate: float | None = None,
        gate_slope: float = 0.0,
        epoch: float | None = None,
    ) -> Checkpoint:
        """A model trained on from the parent's weights and statistics, by `second_optimizer`.

        `dynamics` is "standard", "linearized", "centered", "centered_sgd", or "probe", which is centered in
        `params["head"]` alone. With a `learning_rate`, the optimizer is the paper's SGD at that rate. With a
        `gate_slope`, the attack in training passes through soft gates. With an `epoch`, it trains for that long in
        place of `second_epochs`, and keeps its progress for a later one.
        """
        run = replace(
            parent.run,
            learning_rate=learning_rate or self.second_learning_rate,
            optimizer=None if learning_rate else self.recipe.keyed["second_optimizer"],
            adversary=self.adversary(training, gate_slope),
            spawn=(parent.run, parent.epoch),
            dynamics=dynamics,
            batch_norm=batch_norm,
        )
        return Checkpoint(run, float(self.second_epochs if epoch is None else epoch), trains_on=epoch is not None)

    def accuracy(self, target: Checkpoint, source: Checkpoint | None = None) -> Accuracy:
        """The target's `clean` and `robust` accuracy under `test_attack`, made against `source` or else itself."""
        return Accuracy(target, Examples(source or target, self.test_images, self.recipe.keyed["test_attack"]))

    def gallery(self, target: Checkpoint, count: int, eps: float) -> Examples:
        """The `images` that the paper's PGD makes, at another radius, of the first `count` in the test file."""
        return Examples(target, Split(self.source, "test", count, first=True), PGD(eps, self.test_attack_steps))

    def kernel(self, at: Checkpoint) -> Kernel:
        """The `mean` of the class kernels on `kernel_images`, and their `specialization` matrix."""
        return Kernel(at, self.sample)

    def distance(self, first: Checkpoint, second: Checkpoint) -> Distance:
        """The `distance` between two models' kernels."""
        return Distance(self.kernel(first), self.kernel(second))

    def evolution(self, parent: Checkpoint) -> Evolution:
        """Four measures of a parent's kernel at each `epoch` that it keeps, and the specialization `matrices`."""
        return Evolution(parent.run, kept_epochs(parent.epoch), self.sample)

    def eigenvectors(self, at: Checkpoint, output: int, count: int, steps: int, step_size: float) -> Eigenvectors:
        """What `advbias.eigenvector_images` returns."""
        return Eigenvectors(at, self.sample, output, count, steps, step_size)

    def audit(self, target: Checkpoint, gate_slope: float, hs: Sequence[float], **budget: Any) -> Audited:
        """`advbias.robust_accuracy`, through the parent, soft gates and a central difference for each of `hs`.

        `budget` is its `restarts`, `targets` and `queries`, or `matched=True` for one run of PGD through each.
        """
        return Audited(self.accuracy(target).examples, Surrogates(gate_slope, tuple(hs)), **budget)

    def worst_case(self, target: Checkpoint, gate_slope: float, hs: Sequence[float], **budget: Any) -> WorstCase:
        """The `clean`, `paper` and `worst` of `audit`, for less: each attack gets only the images that are left."""
        return WorstCase(self.accuracy(target).examples, Surrogates(gate_slope, tuple(hs)), **budget)

    def line(self, child: Checkpoint, gate_slope: float, hs: Sequence[float], points: int) -> Line:
        """The child's `margin`, and each guide's slope, on the way from one image to the one that fools its parent."""
        return Line(child, self.accuracy(child.needs()[0]).examples, Surrogates(gate_slope, tuple(hs)), points)

    def rows(self, runs: pd.DataFrame) -> pd.DataFrame:
        """This study's part of a grid."""
        return runs[runs.study == self.name].drop(columns="study")

    items = published.items

    def published(self, measure: str, *tables: str) -> Mapping[str, float]:
        """The paper's mean for each model, such as "parent" or "benign/adversarial", and NaN where it has none."""
        cells = published.published(self, *tables)[measure]
        return defaultdict(lambda: math.nan, {name: float(cell.split()[0]) for name, cell in cells.items() if cell})

    def beside_published(self, table: pd.DataFrame, models: Sequence[str], *tables: str) -> pd.DataFrame:
        """The table with the paper's columns after its own. `models` has the paper's name for each row."""
        return beside(table, published.published(self, *tables), models)

    def caption(self, *topics: Topic, shows: list[str] | None = None, runs: Any = None) -> str:
        """What made a result, and what the paper has instead. With `runs`, also what the ± means, and any divergence.

        `topics` adds the sizes of the "second stage", the "attack" and the "kernel". `shows` is from `items`.
        """
        spread = "" if runs is None else spread_note(runs, self.test_size if "attack" in topics else None)
        return f"{published.caption(self, *topics, shows=shows)} {spread}".strip()


def _usual_radius(dataset: str) -> float:
    return 0.1 if dataset == "mnist" else 4 / 255


def studies(parameters: Mapping[str, Any], ingredients: Callable[..., Mapping[str, Any]] | None = None) -> list[Study]:
    """A `Study` for each of `datasets` and `eps`, from a notebook's checked parameters. It loads no data.

    `ingredients(data, eps)` returns a dictionary with any of `data`, `net`, `optimizer`, `second_optimizer`, `loss`,
    `attack` and `test_attack`; the rest are the paper's. Its argument `data` has `.classes` and `.shape`, and
    `Images` of your own may take its place.
    """
    scale = {each.name: parameters[each.name] for each in fields(Study)[2:-1] if each.name in parameters}
    scale["seeds"] = tuple(parameters["seeds"])
    where = [parameters[name] for name in ("pooling", "data_dir", "bundled_digits", "complete_data")]
    presets = [
        Study(Source(dataset, *where), radius, **scale)
        for dataset in parameters["datasets"]
        for radius in np.ravel(parameters["eps"] or _usual_radius(dataset)).tolist()
    ]
    made = [s if s.is_main else replace(s, seeds=s.seeds[: parameters.get("seeds_elsewhere")]) for s in presets]
    made = [_made_of(s, **ingredients(s.source, s.eps)) for s in made] if ingredients else made
    if len({s.name for s in made}) < len(made):
        raise ParameterError("your own images replace each of `datasets`, so give that parameter one name")
    return made


def _made_of(study: Study, data: Any = None, **others: Any) -> Study:
    if unknown := others.keys() - INGREDIENTS:
        raise ParameterError(f"unknown ingredient {', '.join(unknown)}; valid: data, {', '.join(INGREDIENTS)}")
    if data is None or isinstance(data, Source):
        return replace(study, source=data or study.source, ingredients=others)
    source = Given.of(data)
    sizes = min(study.train_size, len(data.y_train)), min(study.test_size, len(data.y_test))
    kernel_size = min(study.kernel_size, sizes[0])
    return replace(
        study, source=source, train_size=sizes[0], test_size=sizes[1], kernel_size=kernel_size, ingredients=others
    )


def setting_names(parameters: Mapping[str, Any]) -> tuple[str, ...]:
    """Empty for a notebook of another kind."""
    takes_settings = parameters.keys() >= {"datasets", "eps", "seeds", "pooling"}
    return tuple(each.name for each in studies(parameters)) if takes_settings else ()
