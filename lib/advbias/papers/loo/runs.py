"""The training runs of Loo et al., as specifications: parents from scratch, and children from a parent's checkpoint."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import jax
import numpy as np
import optax

from advbias.attacks.projected_gradient import pgd
from advbias.models import Model
from advbias.nets.resnet import ResNet
from advbias.nets.surrogates import soft_gate_relu
from advbias.notebook.data.splits import Split
from advbias.notebook.work import ingredients
from advbias.notebook.work.ingredients import Own, with_activation
from advbias.papers.loo.second_stage import Dynamics

_EARLY_EPOCHS = (0.125, 0.25, 0.375, 0.5, 0.75, 1.5, 2.5)


def sgd(rate: float) -> optax.GradientTransformation:
    return optax.sgd(rate, momentum=0.9)


def has_relu(net: Any, image: tuple[int, ...]) -> bool:
    if type(net) is ResNet:
        return net.activation == "relu"
    return ingredients.has_relu(net, np.zeros((2, *image), np.float32))


def with_silu(net: Any) -> Any:
    return replace(net, activation="silu") if type(net) is ResNet else with_activation(net, jax.nn.silu)


def with_soft_gates(net: ResNet | Own, slope: float) -> ResNet | Own:
    if isinstance(net, ResNet):
        return replace(net, gate_slope=slope)
    return Own(f"{net.digest} {slope}", with_activation(net, partial(soft_gate_relu, slope=slope))) if slope else net


def kept_epochs(last: float) -> tuple[float, ...]:
    """Where a parent leaves checkpoints: at each whole epoch, at seven early moments, and at the end."""
    return tuple(sorted({float(t) for t in (*range(math.ceil(last)), *_EARLY_EPOCHS, last) if t <= last}))


@dataclass(frozen=True)
class PGD:
    """l_inf PGD from a random start, whose steps add up to the ball's diameter. It returns the last iterate."""

    eps: float
    steps: int

    stored_as, norm = "Attack", math.inf

    def __call__(self, model: Model, x: Any, y: Any, key: jax.Array) -> Any:
        if self.eps == 0:
            return x
        return pgd(model, x, y, eps=self.eps, norm=math.inf, steps=self.steps, step_size=self.step_size, key=key)

    @property
    def step_size(self) -> float:
        return 2 * self.eps / self.steps


@dataclass(frozen=True)
class OwnAttack(Own):
    """With the ball and the effort that an audit should match: the keywords of a `partial`, or else the study's."""

    eps: float
    norm: float
    steps: int
    step_size: float


@dataclass(frozen=True)
class Adversary:
    """How a run trains adversarially. With `clean_update`, as the authors do, a batch gets a clean update first.

    With a `gate_slope`, the attack's gradient passes through soft gates.
    """

    attack: PGD | OwnAttack
    clean_update: bool = True
    gate_slope: float = 0.0

    def __str__(self) -> str:
        extras = ("" if self.clean_update else ", one update") + (", soft gates" if self.gate_slope else "")
        return f"adversarial (radius {self.attack.eps:.3g}{extras})"


@dataclass(frozen=True)
class Run:
    """SGD with momentum at a constant rate. Its length is no part of it: a longer run passes the same checkpoints.

    Runs with one `seed` start from the same weights and see the same batches, unless their `order` differs.
    """

    data: Split
    net: ResNet | Own
    learning_rate: float
    batch_size: int
    seed: int
    order: int = 0
    adversary: Adversary | None = None
    spawn: "tuple[Run, float] | None" = None  # A child's parent, and the epoch at which it leaves that parent.
    dynamics: Dynamics = "standard"
    batch_norm: Literal["frozen", "standard"] = "standard"
    optimizer: Own | None = field(default=None, kw_only=True)  # In place of the SGD.
    loss: Own | None = field(default=None, kw_only=True)  # In place of the cross-entropy.

    def __str__(self) -> str:
        training = self.adversary or "benign"
        if self.spawn is None:
            order = f", batch order {self.order}" if self.order else ""
            return f"{self.data.source.dataset}, {self.net}, seed {self.seed}{order}: {training} parent"
        child = f"{training} {self.dynamics}, {self.batch_norm} batch norm, rate {self.learning_rate:g}"
        return f"{self.spawn[0]} at epoch {self.spawn[1]:g} → {child}"

    @property
    def per_epoch(self) -> int:
        return math.ceil(self.data.size / self.batch_size)

    @property
    def networks(self) -> int:
        """The cost of its logits, in forward passes."""
        return 1 if self.dynamics in ("standard", "probe") else 2

    def passes_per_epoch(self) -> float:
        """An update costs about three forward passes, and a gradient in the input two."""
        attack = 3 * self.adversary.clean_update + 2 * self.adversary.attack.steps if self.adversary else 0
        return self.data.size * self.networks * (3 + attack)

    def untrained(self) -> "Run":
        """Parents that differ only in their training have one start, and so the same children from it."""
        return replace(self, adversary=None, order=0)
