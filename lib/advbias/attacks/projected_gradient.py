"""Projected gradient descent (PGD) in an l_2 or l_inf ball."""

import warnings
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from advbias import checks, norms
from advbias._engine.parts import part_size, repeated
from advbias._engine.program import trace
from advbias.attacks import screening
from advbias.attacks.arguments import Bounds, check_values, checked_norm, limits
from advbias.attacks.masking import GradientMaskingWarning
from advbias.independence import couples_examples
from advbias.models import (
    Model,
    Pure,
    Remembered,
    check_labels,
    class_logits,
    insists_on,
    refusing_hidden_state,
    widened,
)


def pgd(
    model: Model,
    x: Any,
    y: Any,
    *,
    eps: float,
    norm: float,
    steps: int,
    step_size: float,
    key: jax.Array | None = None,
    bounds: Bounds = (0, 1),
) -> jax.Array:
    """Raise each example's cross-entropy within its ball, and return the last iterate.

    Each step has length `step_size` in the given norm, and is projected back into the ball and the bounds.
    No gradient flows through the result, which is float32, for half-precision inputs too, unless JAX's 64-bit mode is
    on. It works under `jit` and `vmap` too, but cannot check traced values there, and on a CPU convolutions are faster
    outside `jit`. It warns of a model that couples examples, or that ends in a sigmoid or a softmax.

    Args:
        model: `model(x) -> logits`, of shape (n, classes). One output, (n,) or (n, 1), scores class 1 against class 0.
            It must treat each example on its own, so batch norm must use fixed statistics.
        x: Inputs, of shape (n, ...).
        y: Class indices, of shape (n,).
        eps: Radius of the ball around each input.
        norm: 2 or inf.
        steps: The number of steps.
        step_size: The length of a step.
        key: Draws a start uniformly from the ball. Without it, the attack starts at x.
        bounds: The lowest and highest valid value, as numbers or arrays that broadcast to one input. None leaves
            one side open, or in place of the pair both.

    Example:
        >>> model, x = lambda x: x[:, 0] - x[:, 1], np.array([[0.5, 0.5]])
        >>> print(advbias.pgd(model, x, [0], eps=0.25, norm=np.inf, steps=3, step_size=0.1))  # The best corner.
        [[0.75 0.25]]
    """
    norm, steps = checked_norm(norm), checks.count("steps", steps)
    check_values(x, eps, step_size, bounds)
    if key is not None:
        checks.random_key(key)
    x = jnp.asarray(x, jnp.result_type(jnp.asarray(x), float))
    if insists_on(x.dtype, model, x.shape):
        model = partial(_on_rounded_inputs, model, x.dtype)
    x = x.astype(widened(x.dtype))
    radius, length, low, high = (jnp.asarray(value, x.dtype) for value in (eps, step_size, *limits(bounds)))
    notes = model.notes if isinstance(model, Remembered) else {}
    if not notes:
        notes |= _screened(model, x)
    check_labels(y, len(x), notes["classes"])
    z = x if key is None else _random_start(key, x, radius, low, high, norm=norm)
    step = _step_of(model, norm)
    batch, settings = (z, x, jnp.asarray(y)), (length, radius, low, high)
    if isinstance(jnp.zeros(()), Tracer):  # Under jit, a Python loop would be compiled step by step.
        return jax.lax.stop_gradient(jax.lax.fori_loop(0, steps, lambda _, z: step(z, *batch[1:], *settings), z))
    traced = notes["traced"] or any(isinstance(each, Tracer) for each in (*batch, *settings))
    divide = notes["convolves"] and not traced and low.ndim < x.ndim > high.ndim
    if divide and x.shape not in notes:  # On a large network the probe takes as long as several steps.
        notes[x.shape] = part_size(x, lambda x: not isinstance(model, Pure) and couples_examples(model, x))
    z = repeated(step, steps, batch, settings, notes[x.shape] if divide else len(x))
    if not isinstance(z, Tracer) and not np.isfinite(z).all():
        raise FloatingPointError("the model's gradient is NaN or infinite at some of the inputs")
    return jax.lax.stop_gradient(z)


def _screened(model: Model, x: jax.Array) -> dict[str, Any]:
    """What the attack needs to know of the model, after warning of one that it would misjudge."""
    try:
        with refusing_hidden_state():
            program, closure, logits = trace(lambda x: class_logits(model(x), len(x)), x)
    except jax.errors.TracerArrayConversionError as error:
        raise TypeError(screening.UNTRACEABLE.format(model="the model", attacks="pgd")) from error
    if screening.ends_in_probabilities(program):
        warnings.warn(screening.NOT_LOGITS, GradientMaskingWarning, stacklevel=3)
    if not isinstance(model, Pure) and screening.is_newly_coupled(model, x, program, closure):
        warnings.warn(screening.COUPLED, stacklevel=3)
    traced = any(isinstance(each, Tracer) for each in closure)
    return {"classes": logits.shape[1], "convolves": program.convolves, "traced": traced}


def _on_rounded_inputs(model: Model, dtype: Any, x: jax.Array) -> jax.Array:
    return model(x.astype(dtype))


def _step(model: Model, norm: float, z: jax.Array, x: jax.Array, y: jax.Array, length: jax.Array, *region: Any) -> Any:
    """Clipping comes last. It moves z towards x in every coordinate, so z stays in the ball."""
    eps, low, high = region
    z = z + length * _rowwise(norms.steepest, input_gradient(model, z, y), norm)
    return jnp.clip(x + _rowwise(norms.project, z - x, norm, eps), low, high)


_pure_step = jax.jit(_step, static_argnums=1)


def _step_of(model: Model, norm: float) -> partial:
    """On a small network, tracing a step for each batch takes several times as long as running the attack."""
    if not isinstance(model, Remembered):
        return partial(_pure_step if isinstance(model, Pure) else _step, model, norm)
    # JAX keeps traces as long as their function lives, so a new function for each job lets go of its model.
    step = model.notes.setdefault("step", jax.jit(partial(_step), static_argnums=1))
    return partial(step, jax.tree_util.Partial(model.func, *model.args), norm)


def input_gradient(model: Model, x: jax.Array, y: jax.Array) -> jax.Array:
    """For each example, a positive multiple of its cross-entropy's gradient that does not vanish with confidence.

    The cross-entropy is softplus(r), with r = log Σ_{k≠y} exp(f_k) - f_y. This is the gradient of r.
    """

    def log_odds(x: jax.Array) -> jax.Array:
        logits = class_logits(model(x), len(x))
        is_true = y[:, None] == jnp.arange(logits.shape[1])
        return (jax.nn.logsumexp(logits, axis=1, where=~is_true) - logits.sum(axis=1, where=is_true)).sum()

    return jax.grad(log_odds)(x)


def _rowwise(operation: Any, x: jax.Array, *args: Any) -> jax.Array:
    return operation(x.reshape(len(x), -1), *args).reshape(x.shape)


@partial(jax.jit, static_argnames="norm")
def _random_start(
    key: jax.Array, x: jax.Array, eps: jax.Array, low: jax.Array, high: jax.Array, *, norm: float
) -> jax.Array:
    noise = norms.sample_ball(key, (len(x), x[0].size), norm, x.dtype)
    return jnp.clip(x + eps * noise.reshape(x.shape), low, high)
