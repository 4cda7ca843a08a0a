"""Projected gradient descent (PGD) in an l_2 or l_inf ball."""

import warnings
from collections.abc import Callable
from functools import lru_cache, partial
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
from advbias.independence import couples_examples, takes
from advbias.models import (
    Forward,
    Model,
    Remembered,
    attacked_classes,
    class_logits,
    insists_on,
    refusing_hidden_state,
    widened,
)

Loss = Callable[[Any, Any], jax.Array]
_UNTRACEABLE = screening.UNTRACEABLE.format(model="the model", attacks="pgd")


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
    loss: Loss | None = None,
) -> jax.Array:
    """Raise each example's loss within its ball, and return the last iterate.

    Each step has length `step_size` in the given norm, and is projected back into the ball and the bounds.
    No gradient flows through the result, which is float32, for half-precision inputs too, unless JAX's 64-bit mode is
    on. It works under `jit` and `vmap` too, but cannot check traced values there, and on a CPU convolutions are faster
    outside `jit`. It refuses a model that couples examples, and warns of one that ends in a sigmoid or a softmax.

    Args:
        model: `model(x) -> logits`, of shape (n, classes). One output, (n,) or (n, 1), scores class 1 against class 0.
            It must treat each example on its own, so batch norm must use fixed statistics.
        x: Inputs, of shape (n, ...).
        y: Class indices, of shape (n,), or for two classes the labels -1 and 1. With a `loss`, any array with n rows,
            or a dict of such.
        eps: Radius of the ball around each input.
        norm: 2 or inf.
        steps: The number of steps.
        step_size: The length of a step.
        key: Draws a start uniformly from the ball. Without it, the attack starts at x.
        bounds: The lowest and highest valid value, as numbers or arrays that broadcast to one input. None leaves
            one side open, or in place of the pair both.
        loss: `loss(logits, y)`, of shape (n,), which the attack climbs. It gets the model's outputs as they are.
            By default the cross-entropy.

    Example:
        >>> import advbias, numpy as np
        >>> model, x = lambda x: x[:, 0] - x[:, 1], np.array([[0.5, 0.5]])
        >>> print(advbias.pgd(model, x, [0], eps=0.25, norm=np.inf, steps=3, step_size=0.1))  # The best corner.
        [[0.75 0.25]]
    """
    norm, steps = checked_norm(norm), checks.count("steps", steps)
    check_values(x, eps, step_size, bounds)
    if key is not None:
        checks.random_key(key)
    x = _array(x)
    x = _array(x, jnp.result_type(x, float))
    if _is_eager(x) and screening.leaves_jax(model, np.asarray(x)[:2]):
        raise TypeError(_UNTRACEABLE)
    if insists_on(x.dtype, model, x.shape):
        model = partial(_on_rounded_inputs, model, x.dtype)
    x = _array(x, widened(x.dtype))
    radius, length, low, high = (jnp.asarray(value, x.dtype) for value in (eps, step_size, *limits(bounds)))
    notes = model.notes if isinstance(model, Remembered) else {}
    if (job := (x.shape, loss is None)) not in notes:
        notes[job] = _screened(model, x, loss, may_warn=not (loss or notes))
    outputs, size = notes[job]
    y = _checked_targets(y, outputs, len(x), loss)
    z = x if key is None else _starter(x.shape, norm)(key, x, radius, low, high)
    batch, settings = (z, x, y), (length, radius, low, high)
    may_divide = size < len(x) and _is_eager(batch, settings) and low.ndim < x.ndim > high.ndim
    if not may_divide or (loss and _needs_all(loss, outputs, y, size)):
        size = len(x)
    # On a small network, tracing a step for each batch takes several times as long as running the attack.
    # But a user's loss is traced each time, as what it closes over may have changed.
    f, weights = (model.func, model.args) if isinstance(model, Remembered) else (model, ())
    traces = {} if loss else notes.setdefault("steps", {}).setdefault(norm, {})
    z = repeated(partial(_step, f, norm, loss or _log_odds), weights, steps, batch, settings, size, traces)
    if not isinstance(z, Tracer) and not np.isfinite(z).all():
        raise FloatingPointError("the model's gradient is NaN or infinite at some of the inputs")
    return jax.lax.stop_gradient(z)


def _screened(model: Model, x: jax.Array, loss: Loss | None, may_warn: bool) -> tuple[Any, int]:
    """The shape of what the loss gets, and how many examples to take at a time, for a model that can be attacked."""
    try:
        with refusing_hidden_state():
            program, closure, outputs = trace(model if loss else lambda x: class_logits(model(x), len(x)), x)
    except jax.errors.TracerArrayConversionError as error:
        raise TypeError(_UNTRACEABLE) from error
    if may_warn and screening.ends_in_probabilities(program):
        warnings.warn(screening.NOT_LOGITS, GradientMaskingWarning, stacklevel=3)
    size = part_size(len(x)) if program.convolves else len(x)
    size = size if size == len(x) or takes(model, x, size) else len(x)
    screening.refuse_coupling(model, x, size, program, closure)
    return outputs, size if _is_eager(closure) else len(x)


def _array(values: Any, dtype: Any = None) -> jax.Array:
    """`jnp.asarray`, which would compile a program for each shape, and keep it."""
    if checks.is_traced(values):
        return jnp.asarray(values, dtype)
    if isinstance(values, jax.Array) and (dtype is None or values.dtype == dtype):
        return values
    return jax.device_put(np.asarray(values, dtype))


def _is_eager(*values: Any) -> bool:
    """Whether nothing is being traced: neither these values, nor, as under `jit`, every new array."""
    return not checks.is_traced(values, jnp.zeros(()))


def _checked_targets(y: Any, outputs: Any, rows: int, loss: Loss | None) -> Any:
    if loss is None:
        return _array(attacked_classes(y, rows, outputs.shape[1]))
    if not callable(loss):
        raise TypeError(f"loss must be a function (logits, y) that gives a number for each input, got {loss!r}")
    y = jax.tree.map(_array, y, is_leaf=lambda node: isinstance(node, list))
    if {leaf.shape[:1] for leaf in jax.tree.leaves(y)} != {(rows,)}:
        raise ValueError(f"y must have a row for each of the {rows} inputs, got shape {jax.tree.map(jnp.shape, y)}")
    if (shape := getattr(trace(loss, outputs, y)[2], "shape", None)) != (rows,):
        raise ValueError(f"loss must give one number for each input, of shape ({rows},), got shape {shape}")
    return y


def _needs_all(loss: Loss, outputs: Any, y: Any, size: int) -> bool:
    """A loss may close over an array with a row for each example, or compare the examples with each other."""
    rng = np.random.default_rng(0)
    made_up = jax.tree.map(lambda each: rng.uniform(0.1, 0.9, each.shape).astype(each.dtype), outputs)
    pairs = made_up, jax.tree.map(np.asarray, y)
    try:
        if not _is_eager(trace(loss, *pairs)[1]):
            return True
        return couples_examples(lambda pair: loss(*pair), pairs) or not takes(lambda pair: loss(*pair), pairs, size)
    except (TypeError, ValueError):  # The whole batch is always right.
        return True


def _on_rounded_inputs(model: Model, dtype: Any, x: jax.Array) -> jax.Array:
    return model(x.astype(dtype))


def _step(f: Forward, norm: float, loss: Loss, weights: Any, z: jax.Array, x: jax.Array, y: Any, *settings: Any) -> Any:
    """The next z, and the total loss. Clipping moves z towards x in every coordinate, so z stays in the ball."""
    length, eps, low, high = settings
    total, gradient = jax.value_and_grad(lambda z: loss(f(*weights, z), y).sum())(z)
    z = z + length * _rowwise(norms.steepest, gradient, norm)
    return jnp.clip(x + _rowwise(norms.project, z - x, norm, eps), low, high), total


def _log_odds(outputs: jax.Array, y: jax.Array) -> jax.Array:
    """r = log Σ_{k≠y} exp(f_k) - f_y. The cross-entropy is softplus(r), whose gradient vanishes with confidence."""
    logits = class_logits(outputs, len(y))
    is_true = y[:, None] == jnp.arange(logits.shape[1])
    return jax.nn.logsumexp(logits, axis=1, where=~is_true) - logits.sum(axis=1, where=is_true)


def _rowwise(operation: Any, x: jax.Array, *args: Any) -> jax.Array:
    return operation(x.reshape(len(x), -1), *args).reshape(x.shape)


@lru_cache(maxsize=8)
def _starter(shape: tuple[int, ...], norm: float) -> Callable[..., jax.Array]:
    """A function for each shape, as a single one would keep megabytes of machine code for every batch size."""
    return jax.jit(partial(_random_start, norm=norm))


def _random_start(
    key: jax.Array, x: jax.Array, eps: jax.Array, low: jax.Array, high: jax.Array, *, norm: float
) -> jax.Array:
    noise = norms.sample_ball(key, (len(x), x[0].size), norm, x.dtype)
    return jnp.clip(x + eps * noise.reshape(x.shape), low, high)
