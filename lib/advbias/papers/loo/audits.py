"""A checkpoint under stronger attacks, and a look at why the plain one can fail."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import jax
import numpy as np

from advbias.attacks.audit import Audit, robust_accuracy
from advbias.attacks.classifier import Classifier
from advbias.attacks.evaluation import correct
from advbias.attacks.masking import WHITE_BOX, GradientMaskingWarning
from advbias.models import Model
from advbias.nets.surrogates import centered_surrogate
from advbias.notebook.work.store import Store
from advbias.notebook.work.tasks import Cost, Task
from advbias.papers.loo.attacked import Examples
from advbias.papers.loo.checkpoints import Checkpoint
from advbias.papers.loo.runs import has_relu

_BATCH = 32


@dataclass(frozen=True)
class Surrogates:
    """What a centered model is attacked through: its parent, soft gates, and a central difference for each of `hs`."""

    gate_slope: float
    hs: tuple[float, ...]

    def of(self, target: Checkpoint, store: Store) -> dict[str, Model]:
        if target.run.dynamics != "centered":
            return {}
        weights = target.load(store)
        f, anchor = weights.tangent()
        is_gated = has_relu(target.run.net, target.run.data.source.shape)
        gates = {"gates": weights.model(self.gate_slope)} if is_gated else {}
        differences = {f"difference {h:g}": partial(centered_surrogate(f, anchor, h), weights.params) for h in self.hs}
        return {"parent": partial(f, anchor), **gates, **differences}


@dataclass(frozen=True)
class Audited(Task):
    """For each image, whether it is right when `clean`, under each attack of `robust_accuracy`, and at its `worst`.

    `paper` is the target's own `examples`, which enter the worst case too. With `matched`, only PGD runs, on the model
    and on each surrogate: once, with the number and size of steps that made those examples.
    """

    examples: Examples
    surrogates: Surrogates
    restarts: int = 1
    targets: int = 1
    queries: int = 1
    matched: bool = False

    kind, stored_as = "audit", "Audit"
    revision = 1
    measures: ClassVar[tuple[str, ...]] = ("clean", "paper", "worst", "reach", "masking_signs")

    def needs(self) -> tuple[Task, ...]:
        return self.examples, self.examples.source

    def cost(self) -> Cost:
        """As if no image broke early."""
        run, data = self.examples.source.run, self.examples.data
        guides = 1 + 1.5 * (2 + len(self.surrogates.hs)) * (run.dynamics == "centered")
        runs = guides if self.matched else guides * (self.restarts + self.targets) + 1
        return Cost(run.net, data, data.size * run.networks * (2 * self.examples.attack.steps * runs + self.queries))

    def compute(self, store: Store) -> dict[str, Any]:
        target, (x, y) = self.examples.source, self.examples.data.load()
        model, surrogates = target.load(store).model(), self.surrogates.of(target, store)
        papers = self.examples.use(store)["images"]
        once = {"step_size": self.examples.attack.step_size, "attacks": ["pgd", "transfer"] if surrogates else ["pgd"]}
        audit = self._attack(model, x, y, surrogates=surrogates, **(once if self.matched else {}))
        paper = correct(model, papers, y)
        return {
            **audit.survived,
            "clean": correct(model, x, y),
            "paper": paper,
            "worst": audit.robust & paper,
            "reach": max(np.abs(each - x).max() for each in (papers, audit.examples)),
            "masking_signs": len(audit.warnings),
        }

    def _attack(self, model: Model, x: np.ndarray, y: np.ndarray, **options: Any) -> Audit:
        attack, key = self.examples.attack, jax.random.key(self.examples.source.run.seed)
        options |= {"restarts": self.restarts, "targets": self.targets, "queries": self.queries, "steps": attack.steps}
        with warnings.catch_warnings(action="ignore", category=GradientMaskingWarning):  # The result shows any masking.
            return robust_accuracy(model, x, y, eps=attack.eps, norm=attack.norm, key=key, **options)


@dataclass(frozen=True)
class WorstCase(Audited):
    """An audit in which each attack gets only the images that survived those before it, as in AutoAttack.

    No attack on an image depends on the other images, so `worst` is the full audit's. In place of each attack's own
    result, `after NAME` has the images that were left after it.
    """

    kind, stored_as = "worst_case", "WorstCase"
    revision = 1
    measures = ("clean", "paper", "worst", "reach")

    def compute(self, store: Store) -> dict[str, Any]:
        target, (x, y) = self.examples.source, self.examples.data.load()
        model, guides = target.load(store).model(), self.surrogates.of(target, store)
        papers = self.examples.use(store)["images"]
        found = {"clean": correct(model, x, y), "paper": correct(model, papers, y)}
        left, reach = found["clean"] & found["paper"], np.abs(papers - x).max()
        for name, options in _in_turn(guides).items():
            if left.any():
                audit = self._attack(model, x[left], y[left], **options)
                reach, left = max(reach, np.abs(audit.examples - x[left]).max()), left.copy()
                left[left.copy()] = audit.robust
            found[f"after {name}"] = left
        return found | {"worst": left, "reach": reach}


def _in_turn(guides: dict[str, Model]) -> dict[str, dict[str, Any]]:
    """The attacks that break the most for their cost come first."""
    first = {name: {"attacks": ["transfer"], "surrogates": {name: guide}} for name, guide in guides.items()}
    targeted = {"targeted transfers": {"attacks": ["transfer-t"], "surrogates": guides}} if guides else {}
    return first | targeted | {"white box": {"attacks": WHITE_BOX}, "square": {"attacks": ["square"]}}


@dataclass(frozen=True)
class Line(Task):
    """The true class's margin along the line from one image to its adversarial example, at `points` places.

    The image is the first that the target gets right. `slope:NAME` is the margin's derivative along the line, by
    automatic differentiation of the `model` or of a surrogate.
    """

    target: Checkpoint
    examples: Examples
    surrogates: Surrogates
    points: int

    kind = "line"
    revision = 1

    def cost(self) -> Cost:
        return Cost(self.target.run.net, self.examples.data, 4 * self.points * (3 + len(self.surrogates.hs)))

    def compute(self, store: Store) -> dict[str, Any]:
        model, (x, y) = self.target.load(store).model(), self.examples.data.load()
        image = int(correct(model, x, y).argmax())
        direction = (self.examples.use(store)["images"][image] - x[image]).ravel()
        shares = np.linspace(0, 1, self.points, dtype=np.float32)
        line = x[image].ravel() + shares[:, None] * direction
        guides: dict[str, Model] = {"model": model, **self.surrogates.of(self.target, store)}
        guides.pop("parent", None)  # Its logits are on a scale of their own.
        # As an audit wraps them, so that its compiled programs serve here too.
        wrapped = {name: Classifier(each, x[image], _BATCH) for name, each in guides.items()}
        classes, labels = np.arange(wrapped["model"].classes), np.full(self.points, y[image], np.int32)
        rival = np.where(classes == y[image], -np.inf, wrapped["model"].logits(line[-1:])[0]).argmax()
        rivals = np.tile(classes == rival, (self.points, 1))
        along = {name: each.gradient(line, labels, rivals) for name, each in wrapped.items()}
        slopes = {f"slope:{name}": -gradient @ direction for name, (_, _, gradient) in along.items()}
        return {"image": image, "share": shares, "margin": -along["model"][1], **slopes}
