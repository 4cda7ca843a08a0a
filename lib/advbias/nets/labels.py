"""What `train` makes of `y`: a class for each example, a class for each token, or targets for a loss of one's own."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from advbias import batches, checks
from advbias._engine.program import trace
from advbias.batches import Batch
from advbias.models import check_labels, class_logits
from advbias.nets.loop import IGNORED, Loss, cross_entropy

Kind = Literal["classes", "tokens", "targets"]


def read(y: Any, rows: int, outputs: Any, loss: Loss | None, batch_size: int) -> tuple[Batch, Kind]:
    """`y` as the loss will get it, and its kind, which goes by its type and shape.

    `outputs` has the shapes of the model's, for the first two inputs. `loss` is None if an objective takes its place.
    """
    if isinstance(y, Mapping):
        return _checked_mapping(y, rows, loss), "targets"
    y = np.asarray(checks.dense("y", y))
    if loss is cross_entropy and len(getattr(outputs, "shape", ())) > 2:
        _check_tokens(y, rows, outputs.shape)
        return y.astype(np.int32), "tokens"
    if loss is cross_entropy or (y.ndim <= 1 and not jnp.issubdtype(y.dtype, jnp.inexact)):
        _check_classes(y, rows, outputs, loss, batch_size)
        return y.astype(np.int32), "classes"
    _check_targets(y, rows, outputs, loss, batch_size)
    return y, "targets"


def logits(outputs: Any, rows: int, kind: Kind) -> Any:
    """The outputs for so many inputs, as the loss and the attack get them."""
    if kind == "tokens":
        flat = outputs.reshape(-1, outputs.shape[-1])
        return class_logits(flat, len(flat)).reshape(*outputs.shape[:-1], -1)
    return class_logits(outputs, rows) if kind == "classes" else outputs


def _checked_mapping(y: Mapping, rows: int, loss: Loss | None) -> Batch:
    if loss is cross_entropy:
        raise ValueError(f"y is a {type(y).__name__}, which only a loss(outputs, y) of your own can read")
    y = batches.checked("y", y, lambda _: None)
    if batches.size(y) != rows:
        raise ValueError(f"y must hold one target for each of the {rows} inputs, got {batches.size(y)}")
    return y


def _check_tokens(y: np.ndarray, rows: int, shape: tuple[int, ...]) -> None:
    expected, classes = (rows, *shape[1:-1]), max(shape[-1], 2)
    if shape[0] != min(rows, 2):
        raise ValueError(f"the model must put the examples first, but maps a batch of {min(rows, 2)} to shape {shape}")
    if y.shape != expected:
        raise ValueError(
            f"the model gives logits for each token, of shape {(rows, *shape[1:])}, so y must have shape {expected}, "
            f"got {y.shape}. For other targets, pool the outputs inside f, or pass a loss(outputs, y) of your own"
        )
    if (wrong := ~np.isin(y, [IGNORED, *range(classes)])).any():
        raise ValueError(
            f"y must hold class indices from 0 to {classes - 1}, or {IGNORED} for a token to skip, got {y[wrong][0]}"
        )
    if np.isin(y, IGNORED).all():
        raise ValueError(f"every label in y is {IGNORED}, so there is nothing to train on")


def _check_classes(y: np.ndarray, rows: int, outputs: Any, loss: Loss | None, batch_size: int) -> None:
    advice = "For real-valued targets, pass floats and a loss(outputs, y) of your own"
    logits = jax.eval_shape(partial(class_logits, rows=min(rows, 2)), outputs)
    try:
        check_labels(y, rows, logits.shape[1])
    except ValueError as error:
        raise ValueError(f"{error}. {advice}") from None
    if loss and loss is not cross_entropy and outputs.size < logits.size:
        cause = "y holds integers, so they are classes, and the loss gets a single output s as the two logits (0, s)"
        scores = np.random.default_rng(0).normal(size=(min(rows, batch_size), 2)).astype(logits.dtype) * [0, 1]
        try:
            slopes = jax.grad(lambda scores: jnp.sum(loss(scores, jnp.asarray(y[: len(scores)], int))))(scores)
        except (TypeError, ValueError, AssertionError) as error:
            raise ValueError(f"{cause}. It fails on those. {advice}") from error
        if not slopes[:, 1].any() and slopes[:, 0].any():
            raise ValueError(f"{cause}. It reads only the 0, so nothing would be learnt. {advice}")


def _check_targets(y: np.ndarray, rows: int, outputs: Any, loss: Loss | None, batch_size: int) -> None:
    if y.shape[:1] != (rows,):
        raise ValueError(f"y must hold one target for each of the {rows} inputs, got shape {y.shape}")
    checks.finite("y", y)
    checks.within_jax_range("y", y)
    size = min(rows, batch_size)
    if loss and size > 1 and hasattr(outputs, "shape") and {outputs.shape[1:], y.shape[1:]} == {(), (1,)}:
        program = trace(loss, np.zeros((size, *outputs.shape[1:]), outputs.dtype), y[:size])[0]
        if any(each.shape == (size, size) for each in program.types):
            raise ValueError(
                "the loss pairs each output with every target, as shapes (n, 1) and (n,) broadcast to (n, n); "
                "give y the shape of the outputs"
            )
