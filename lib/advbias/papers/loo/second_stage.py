"""The four ways in which Loo et al. train on from an anchor, and a linear probe, for a network with statistics."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

import jax

from advbias.models import Forward, Params
from advbias.nets.dynamics import centered, linearized

Dynamics = Literal["standard", "linearized", "centered", "centered_sgd", "probe"]


def centered_sgd(net: Forward, anchor: Params) -> Forward:
    """f(params) - f(anchor). As in the authors' code, both networks feed one set of running averages."""

    def g(params: Params, x: jax.Array, state: Any, training: bool) -> tuple[jax.Array, Any]:
        with jax.default_matmul_precision("highest"):  # A GPU's default, TF32, is too coarse for this difference.
            before, state = net(anchor, x, state, training)
            after, state = net(params, x, state, training)
        return after - before, state

    return g


def probe(net: Forward, anchor: Params) -> Forward:
    """The centered model in `params["head"]` alone. If that is the last layer, it is a linear probe from zero."""
    if not (isinstance(anchor, Mapping) and "head" in anchor):
        raise ValueError('a probe trains the last layer alone, so the parameters must be a dict with it under "head"')
    g = centered(lambda head, *args: net({**anchor, "head": head}, *args), anchor["head"])
    return lambda params, *args: g(params["head"], *args)


_MODELS = {"standard": lambda net, _: net, **{f.__name__: f for f in (linearized, centered, centered_sgd, probe)}}


@partial(jax.jit, static_argnums=(0, 1, 6))
def forward(
    net: Any, dynamics: Dynamics, anchor: Params, params: Params, state: Any, x: jax.Array, training: bool
) -> tuple[jax.Array, Any]:
    """The logits and the new statistics. `net` is a preset or an `Own`, so it compares by what it computes."""
    with jax.default_matmul_precision("highest"):  # They are compared, so they take the same precision.
        return _MODELS[dynamics](net, anchor)(params, x, state, training)  # type: ignore[operator]


def logits(net: Any, dynamics: Dynamics, anchor: Params, params: Params, state: Any, x: jax.Array) -> jax.Array:
    """With the statistics fixed, as in every attack and test."""
    return forward(net, dynamics, anchor, params, state, x, False)[0]
