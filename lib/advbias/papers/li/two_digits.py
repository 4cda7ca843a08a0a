"""The study behind Figures 2 to 4 of Li et al.: which trials it has, and their keys in the store.

Notebook 07 writes the ingredients out. One that computes what its preset does keeps the preset's store key.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from advbias.notebook.data.images import Images
from advbias.notebook.data.splits import Given, Source, Split
from advbias.notebook.work.ingredients import Network, Own, fingerprint, of_attack, of_loss, of_optimizer
from advbias.notebook.work.machine import rounding_tag
from advbias.notebook.work.store import Arrays, Store, digest
from advbias.notebook.work.tasks import Cost, Task
from advbias.papers.li.trials import MEASURES, RECORDS, Ascent, Trial, presets, scaled_inputs, train_curves


@dataclass(frozen=True)
class Digits:
    """Two classes of a source, by description, so that a dry run loads none. A size of None takes all."""

    source: Source | Given
    classes: tuple[int, ...]
    sizes: tuple[int | None, int | None] = (None, None)

    def __post_init__(self) -> None:
        if len(self.classes) != 2:
            raise ValueError(f"two classes are needed, but there are {len(self.classes)}")


@dataclass(frozen=True)
class Curves(Task):
    """`step` counts updates, and each of `MEASURES` is a mean over the clean images after so many.

    `reach` is the mean length of the attack on one batch at the end, in its own norm. Unlike other results, one that
    `diverged` keeps its curves, with NaN for what it did not reach.
    """

    trial: Trial
    digits: Digits
    own: tuple[tuple[str, Own], ...] = ()

    kind, revision, measures = "two_digits", 1, ("step", *MEASURES, "reach")

    def __str__(self) -> str:
        choices = [f"{name} {value}" for name, value in vars(self.trial).items() if name != "attack"]
        changed = [each for each in choices if each not in (f"{f.name} {f.default}" for f in fields(Trial))]
        changed += [f"{name}: {each}" for name, each in self.own]
        return f"{self.digits.source.dataset}, {', '.join(changed)}: {self.trial.attack or 'benign'}"

    def spec(self) -> dict[str, Any]:
        own = {f"own {name}": each.digest for name, each in self.own}
        return {**asdict(self.trial), "data": _load(self.digits)[1], "revision": self.revision, **own}

    def chain(self) -> Any:
        return self.trial, self.own

    def compute(self, store: Store) -> dict[str, Any]:
        return train_curves(self.trial, _load(self.digits)[0], self._parts())

    def _outcome(self, store: Store) -> dict[str, Any]:
        return self.compute(store)

    def cost(self) -> Cost:
        source, attack = self.digits.source, self.trial.attack
        usual = (800, 200) if isinstance(source, Source) and source.bundled and not source.data_dir else (12_000, 2000)
        n, tested = (size or whole for size, whole in zip(self.digits.sizes, usual, strict=True))
        passes = self.trial.epochs * n * (3 + (2 * attack.steps if attack else 0)) + (RECORDS + 1) * (n + tested)
        return Cost(self._parts()["net"], Split(source, "train", n), passes, 1500)

    def _parts(self) -> dict[str, Any]:
        return presets(self.trial) | dict(self.own)


@dataclass(frozen=True, eq=False)
class TwoDigits:
    """Li et al.'s experiment on networks, as a study for `grid`. Make it with `TwoDigits.of`.

    Attributes:
        attacks: For each method, None or its `norm`, `radius`, `steps`, `step_size` and perhaps `raw`.
        choices: `epochs`, `learning_rate`, `batch_size`, `loss`, `reduction`, `activation`, `initialisation`, `pixels`.
        ingredients: `ingredients(**choices)` returns a dictionary with `net(width)`, which makes a `Network` with one
            output and no state, an `optimizer`, `loss(logits, y)` and `attack(model, x, y, key, bounds, **settings)`.
            JAX must be able to trace each.
    """

    name: str
    digits: Digits
    widths: Sequence[int]
    attacks: Mapping[str, Mapping[str, Any] | None]
    choices: Mapping[str, Any]
    ingredients: Callable[..., Mapping[str, Any]]
    seeds: Sequence[int]
    store: Path | None
    scheduler: str | None

    @staticmethod
    def of(parameters: Mapping[str, Any], attacks: Any, ingredients: Any, classes: Sequence[int]) -> "TwoDigits":
        """From a notebook's checked parameters. It loads no data."""
        p = parameters
        source = Source("mnist", 1, p["data_dir"], p["bundled_digits"], p["complete_data"])
        digits = Digits(source, tuple(classes), (p["train_size"], p["test_size"]))
        choices = {each.name: p[each.name] for each in fields(Trial) if each.name not in ("width", "seed", "attack")}
        where = p["seeds"], p["store"], p["scheduler"]
        return TwoDigits("as above", digits, sorted(p["widths"]), attacks, choices, ingredients, *where)

    def curves(self, width: int, method: str, seed: int) -> Curves:
        """Names one training run, for `grid`."""
        settings = self.attacks[method]
        trial = Trial(width, seed, attack=Ascent(**settings) if settings else None, **self.choices)
        return Curves(trial, self.digits, (*self._own(width), *self._own(method)))

    def images(self) -> Images:
        return _load(self.digits)[0]

    def inputs(self) -> tuple[np.ndarray, np.ndarray, tuple[float, float]]:
        """The training digits as the network sees them, their classes 0 and 1, and the values of black and white."""
        x, _, bounds = scaled_inputs(self.images(), self.choices["pixels"])
        return x, self.images().y_train, bounds

    def small(self) -> "TwoDigits":
        """For working one case by hand: one seed, and at most 64 units, 768 digits and 6 epochs."""
        digits = replace(self.digits, sizes=(min(len(self.images().y_train), 768), self.digits.sizes[1]))
        choices = {**self.choices, "epochs": min(self.choices["epochs"], 6.0)}
        widths = [min(self.widths[0], 64)]
        where: dict[str, Any] = {"scheduler": None, "store": self.store and self.store / "cases" / rounding_tag()}
        return replace(self, digits=digits, widths=widths, choices=choices, seeds=self.seeds[:1], **where)

    def edited(self) -> list[str]:
        """Those of the data and the ingredients that are not the presets."""
        names = {name for own in (*map(self._own, self.widths), *map(self._own, self.attacks)) for name, _ in own}
        return sorted(names | ({"data"} if self.digits.classes != (2, 9) else set()))

    @cached_property
    def _own(self) -> Callable[[int | str], tuple[tuple[str, Own], ...]]:
        """What is edited, at a width or in a method. Each digest is taken once, and `grid` works on a fresh copy."""
        parts, shape = dict(self.ingredients(**self.choices)), self.digits.source.shape
        if parts.keys() != {"net", "optimizer", "loss", "attack"}:
            raise ValueError(f"the ingredients must be net, optimizer, loss and attack, got {', '.join(parts)}")

        def own(which: int | str) -> tuple[tuple[str, Own], ...]:
            if not isinstance(which, str):
                trial, made = Trial(which, 0, **self.choices), parts | {"net": parts["net"](which)}
            elif settings := self.attacks[which]:
                trial = Trial(1, 0, attack=Ascent(**settings), **self.choices)
                made = {"attack": partial(_with_settings, parts["attack"], settings)}
            else:
                return ()
            found, usual = _digests(made, trial, shape), _preset_digests(trial, shape)
            if found.get("net") != usual.get("net"):  # Two optimizers must be compared on the same weights.
                usual = _digests(presets(trial) | {"net": made["net"]}, trial, shape) | {"net": usual["net"]}
            return tuple((name, Own(each, made[name])) for name, each in found.items() if each != usual[name])

        return cache(own)


def learning_curves(run: Trial, images: Images, store: Store) -> Arrays:
    """For the notebook of an earlier release."""
    return Curves(run, Digits(Given.of(images), tuple(range(images.classes)))).get(store)


@lru_cache(maxsize=4)
def _load(digits: Digits) -> tuple[Images, str]:
    images = digits.source.images().only(digits.classes).subset(*digits.sizes)
    return images, digest(images.x_train, images.y_train, images.x_test, images.y_test)


def _with_settings(attack: Any, settings: Any, *batch: Any, key: jax.Array, bounds: Any, **traced: Any) -> Any:
    """A user's attack gets plain numbers, so that it may branch on them."""
    return attack(*batch, key=key, bounds=bounds, **settings)


def _digests(parts: Mapping[str, Any], trial: Trial, shape: tuple[int, ...]) -> dict[str, str]:
    """Of the attack if the trial has one, and else of the others. No weights are drawn, as they may be many."""
    x, key = np.zeros((trial.batch_size, *shape), np.float32), jax.random.key(0)
    if trial.attack:  # Unusual bounds show up an attack that ignores them.
        return {"attack": of_attack(partial(parts["attack"], bounds=(-0.25, 1.5), **asdict(trial.attack)), x, 2)}
    if not isinstance(net := parts["net"], Network) or net.stateful:
        raise TypeError(f"net(width) must return a Network(initialise, apply) with no state, got {net!r}")
    weights = jax.eval_shape(partial(net.initialise), key, x)
    both = jax.value_and_grad(lambda weights, x: net.apply(weights, x).sum(), argnums=(0, 1))
    return {
        "net": fingerprint(lambda w, x, key: (net.initialise(key, x), net.apply(w, x), both(w, x)), weights, x, key),
        "optimizer": of_optimizer(parts["optimizer"], weights),
        "loss": of_loss(parts["loss"], trial.batch_size, 2),
    }


@cache
def _preset_digests(trial: Trial, shape: tuple[int, ...]) -> dict[str, str]:
    return _digests(presets(trial), trial, shape)
