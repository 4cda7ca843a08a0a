"""A model with another function in place of each `jax.nn.relu`, at any depth of `jit`, `checkpoint`, loop or branch."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

Activation = Callable[[jax.Array], jax.Array]


def with_activation(fn: Callable[..., Any], activation: Activation) -> Callable[..., Any]:
    """`fn`, which takes and returns pytrees of arrays, with `activation` for each ReLU."""

    def swapped(*args: Any) -> Any:
        jaxpr, shapes = jax.make_jaxpr(lambda *inner: fn(*inner), return_shape=True)(*args)
        outputs = core.jaxpr_as_fun(_swapped(jaxpr, activation))(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    return swapped


def has_relu(fn: Callable[..., Any], *args: Any) -> bool:
    return any(map(_holds_relu, jax.make_jaxpr(lambda *inner: fn(*inner))(*args).eqns))


def _swapped(value: Any, activation: Activation) -> Any:
    """A program, or a parameter of an operation that may hold some."""
    if isinstance(value, core.Jaxpr):
        return value.replace(eqns=[_in(eqn, activation) if _holds_relu(eqn) else eqn for eqn in value.eqns])
    if isinstance(value, core.ClosedJaxpr):
        return value.replace(jaxpr=_swapped(value.jaxpr, activation))
    return tuple(_swapped(each, activation) for each in value) if type(value) is tuple else value


def _in(eqn: Any, activation: Activation) -> Any:
    if _is_relu(eqn):  # One call of a jitted function has the ReLU's own input and output.
        (call,) = jax.make_jaxpr(jax.jit(lambda x: activation(x)))(eqn.invars[0].aval).eqns
        return eqn.replace(primitive=call.primitive, params=call.params)
    if eqn.primitive.name.startswith("custom_"):
        raise ValueError(
            "the network has a ReLU inside a function with a derivative rule of its own, which would not follow "
            "another activation; move the ReLU out of that function"
        )
    return eqn.replace(params={name: _swapped(each, activation) for name, each in eqn.params.items()})


def _holds_relu(eqn: Any) -> bool:
    inner = (each for jaxpr in core.jaxprs_in_params(eqn.params) for each in jaxpr.eqns)
    return _is_relu(eqn) or any(map(_holds_relu, inner))


def _is_relu(eqn: Any) -> bool:
    body = eqn.params.get("call_jaxpr")
    return eqn.primitive.name == "custom_jvp_call" and getattr(body, "jaxpr", body).debug_info.func_name == "relu"
