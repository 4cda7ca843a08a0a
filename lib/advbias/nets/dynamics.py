"""Models whose tangent features are fixed at an anchor. Each is a pytree, and again a function `g(params, x)`.

Their matrix products and convolutions use the highest precision. By default a GPU rounds the factors to TF32's 11
bits, and the terms of J·Δ largely cancel. Each operation records its precision, so its derivatives have it too.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.tree_util import Partial

from advbias import checks
from advbias._engine import derivatives
from advbias.batches import Batch
from advbias.models import Forward, Params, check_reads, refusing_hidden_state, split_trainable
from advbias.ordering import KeyOrder


def linearized(f: Forward, anchor: Params) -> Partial:
    """g(params, x) = f(anchor, x) + J(x)·(params - anchor), with J the Jacobian in the parameters at the anchor.

    `params` is shaped like `anchor`. `g` takes the same `x` as `f`, such as (n, ...), and gives outputs of f's shape.

    Example:
        >>> import advbias, jax.numpy as jnp
        >>> g = advbias.linearized(lambda w, x: w**2 * x, 1.0)
        >>> print(g(2.0, jnp.ones(1)))  # 1 + 2·(2 - 1), where f gives 4.
        [3.]
    """
    return anchored(_linearized, f, anchor)


def centered(f: Forward, anchor: Params) -> Partial:
    """g(params, x) = J(x)·(params - anchor): the linearized model without the anchor's own outputs. It starts at 0.

    The shapes are as for `linearized`. In both, a model with state, `f(params, x, state, training) -> logits, state`,
    gives a `g` of the same form, whose new state is that of the anchor's own pass.

    Example:
        >>> import advbias, jax.numpy as jnp
        >>> g = advbias.centered(lambda w, x: w**2 * x, 1.0)
        >>> print(g(2.0, jnp.ones(1)))  # 2·(2 - 1)
        [2.]
    """
    return anchored(_centered, f, anchor)


def anchored(dynamics: Forward, f: Forward, anchor: Params, *settings: float) -> Partial:
    """`dynamics(f, anchor, *settings, params, x)` as a pytree that is a function of the last two."""
    split_trainable(anchor)  # A bad anchor is refused here, not at the first call.
    f = Partial(_call, Partial(f) if jax.tree_util.all_leaves([f]) else f, KeyOrder.of(anchor))
    return Partial(dynamics, f, anchor, *settings)


def displaced(anchor: Params, params: Params) -> tuple[Params, Params, Callable[[Params], Params]]:
    """The anchor's weights, Δ = params - anchor in those, and the function that makes parameters of such weights."""
    (start, rebuild), (weights, _) = (split_trainable(each, check_values=False) for each in (anchor, params))
    return start, jax.tree.map(lambda new, old: (new - old).astype(old.dtype), weights, start), rebuild


def _call(f: Forward, in_order: KeyOrder, params: Params, x: Batch, *mode: Any) -> Any:
    for leaf in jax.tree.leaves(x):
        checks.dense("x", leaf)
    return f(in_order(params), x, *mode)  # A g that is passed through jit gets its anchor back with the keys sorted.


def _output_and_change(f: Forward, anchor: Params, params: Params, x: Batch, *mode: Any) -> tuple[Any, Any, Any]:
    """f(anchor, x), J(x)·Δ, and the new state, which is None without a `mode`."""
    start, change, rebuild = displaced(anchor, params)

    def outputs(weights: Params) -> tuple[jax.Array, Any]:
        return f(rebuild(weights), x, *mode) if mode else (f(rebuild(weights), x), None)

    with jax.default_matmul_precision("highest"), refusing_hidden_state():
        check_reads(lambda weights: outputs(weights)[0], start)
        _check_linear_rules(lambda weights: outputs(weights)[0], start)
        return derivatives.jvp(outputs, start, change)


def _check_linear_rules(outputs: Callable[[Params], Any], start: Params) -> None:
    """A backward rule defines a Jacobian only if it is linear, and JAX can transpose no other."""

    def transposed(weights: Params) -> Any:
        output, pull_back = jax.vjp(outputs, weights)
        return jax.linear_transpose(pull_back, output)((weights,))

    if derivatives.uses("custom_vjp_call", lambda: outputs(start)) and derivatives.uses(
        "custom_lin", lambda: jax.jvp(outputs, (start,), (start,))
    ):
        try:
            jax.eval_shape(transposed, start)
        except (RuntimeError, AssertionError) as error:
            raise ValueError(
                "f has a custom_vjp whose backward rule JAX cannot transpose. It must be linear in the cotangent, "
                "unlike one that clips gradients; take that rule out, or write it as a custom_jvp"
            ) from error


def _linearized(f: Forward, anchor: Params, params: Params, x: Batch, *mode: Any) -> Any:
    output, change, state = _output_and_change(f, anchor, params, x, *mode)
    return (output + change, state) if mode else output + change


def _centered(f: Forward, anchor: Params, params: Params, x: Batch, *mode: Any) -> Any:
    _, change, state = _output_and_change(f, anchor, params, x, *mode)
    return (change, state) if mode else change
