"""A trained model: a network's weights and statistics, under one of the dynamics of Loo et al."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal

import jax

from advbias.models import Forward, Params
from advbias.nets.activations import with_activation
from advbias.nets.dynamics import centered, linearized
from advbias.nets.job import Training
from advbias.nets.resnet import ResNet
from advbias.nets.surrogates import soft_gate_relu
from advbias.notebook.network import Network

Dynamics = Literal["standard", "linearized", "centered", "centered_sgd", "probe"]


def centered_sgd(f: Forward, anchor: Params) -> Forward:
    """f(params) - f(anchor). As in the authors' code, both networks feed one set of running averages, if any."""

    @jax.default_matmul_precision("highest")  # A GPU's default, TF32, is too coarse for this difference.
    def g(params: Params, x: jax.Array, *mode: Any) -> Any:
        if not mode:
            before = f(anchor, x)
            return f(params, x) - before
        before, state = f(anchor, x, *mode)
        after, state = f(params, x, state, mode[1])
        return after - before, state

    return g


def probe(f: Forward, anchor: Params) -> Forward:
    """The centered model in `params["head"]` alone. If that is the last layer, it is a linear probe from zero."""
    if not (isinstance(anchor, Mapping) and "head" in anchor):
        raise ValueError('a probe trains the last layer alone, so the parameters must be a dict with it under "head"')
    g = centered(lambda head, *args: f({**anchor, "head": head}, *args), anchor["head"])
    return lambda params, *args: g(params["head"], *args)


DYNAMICS: dict[str, Callable[[Forward, Params], Forward]] = {
    "standard": lambda f, anchor: f,
    **{each.__name__: each for each in (linearized, centered, centered_sgd, probe)},
}


@dataclass(frozen=True, eq=False, repr=False)
class Trained:
    """Call it on images, (n, height, width, channels), for their logits, (n, classes), with the statistics fixed.

    Attributes:
        net: The network, `net(params, x, state, training) -> logits, state`.
        params: The weights. A child's mean something only under its `dynamics`, about its `parent`.
        state: The running statistics.
        seed: Draws the random starts of the attacks on it.
        name: What a store's entries call it.
    """

    net: Any
    params: Params
    state: Any
    seed: int = 0
    name: str = "trained model"
    dynamics: Dynamics = "standard"
    parent: "Trained | None" = None
    training: Training | None = None

    def __repr__(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.name

    def __call__(self, x: jax.Array) -> jax.Array:
        return self._g(self.params, x)

    @cached_property
    def _g(self) -> Forward:
        return DYNAMICS[self.dynamics](self.frozen, self.parent and self.parent.params)

    def frozen(self, params: Params, x: jax.Array) -> jax.Array:
        """The plain network's logits at any weights, with this model's statistics."""
        return self.net(params, x, self.state, False)[0]

    @property
    def anchor(self) -> Params:
        """The weights at which `frozen` has this model's tangent features."""
        return self.parent.params if self.parent and self.dynamics in ("linearized", "centered") else self.params

    def with_soft_gates(self, slope: float) -> "Trained":
        """The same function, whose gradient in the image sees through the gates."""
        return replace(self, net=with_soft_gates(self.net, slope))


def with_soft_gates(net: Any, slope: float) -> Any:
    if type(net) is ResNet:
        return replace(net, gate_slope=slope)
    return _swapped(net, partial(soft_gate_relu, slope=slope), str(net)) if slope else net


def with_silu(net: Any) -> Any:
    return replace(net, activation="silu") if type(net) is ResNet else _swapped(net, jax.nn.silu, f"{net} with SiLU")


def _swapped(net: Any, activation: Callable[[jax.Array], jax.Array], name: str) -> Network:
    def apply(params: Params, x: jax.Array, state: Any, training: bool) -> Any:
        return with_activation(lambda *args: net(*args, training), activation)(params, x, state)

    return Network(net.init, apply, stateful=True, name=name)
