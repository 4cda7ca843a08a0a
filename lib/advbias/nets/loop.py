"""The one training loop, as a stream of snapshots. It can be taken up again from any of them, with the same result."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from advbias import batches
from advbias._engine.compiling import compiled_for_each_shape
from advbias.batches import Batch
from advbias.models import Forward, Params

Loss = Callable[[jax.Array, jax.Array], jax.Array]
Objective = Callable[..., jax.Array]  # objective(model, x, attacked, y)
Score = tuple[int, jax.Array, jax.Array]  # A batch's count of labels, its loss and its accuracy.
IGNORED = -100  # The label of a token that does not count, as in PyTorch.


@dataclass(frozen=True)
class Snapshot:
    """Training after `done` batches. `memory` is the optimizer's, and `score` that of the batch just done."""

    done: int
    weights: Params
    state: Any
    memory: Any
    score: Score | None = None


def cross_entropy(logits: jax.Array, y: jax.Array) -> jax.Array:
    """The mean over a batch, for logits of shape (n, classes) and class indices.

    Example:
        >>> import jax.numpy as jnp
        >>> from advbias.papers import loo
        >>> print(f"{loo.cross_entropy(jnp.zeros((1, 2)), jnp.array([0])):.3f}")  # log 2
        0.693
    """
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], axis=1).mean()


def token_cross_entropy(logits: jax.Array, y: jax.Array) -> jax.Array:
    """For logits of shape (*y.shape, classes): the mean over the labels that count."""
    counted = y != IGNORED
    # A padded token's logits may all be -inf, which would reach the gradient as NaN.
    logs = jax.nn.log_softmax(jnp.where(counted[..., None], logits, 0))
    return _token_mean(-jnp.take_along_axis(logs, jnp.where(counted, y, 0)[..., None], axis=-1)[..., 0], y)


def _token_mean(values: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.where(y != IGNORED, values, 0).sum() / jnp.maximum((y != IGNORED).sum(), 1)


@dataclass(frozen=True)
class Loop:
    """`forward(weights, state, x, training) -> logits, state`, and `perturb(weights, state, x, y, key) -> x`.

    With `clean_update`, an attacked batch is first trained on as it is. JAX sorts a dictionary's keys, and `in_order`
    gives those of a batch `(x, y)` the user's order again.
    """

    forward: Forward
    optimizer: Any
    batch_size: int
    loss: Loss = cross_entropy
    objective: Objective | None = None
    augment: Callable[[jax.Array, Batch], Batch] | None = None
    perturb: Callable[..., Batch] | None = None
    clean_update: bool = False
    in_order: Callable[[tuple[Batch, Batch]], tuple[Batch, Batch]] = lambda batch: batch

    def start(self, weights: Params, state: Any) -> Snapshot:
        memory = self.optimizer.init(weights)
        if type(memory).__name__ == "ReduceLROnPlateauState":  # Alone, it would climb the loss.
            raise ValueError(
                "reduce_on_plateau only scales the steps of another optimizer: "
                "pass optax.chain(optax.sgd(...), optax.contrib.reduce_on_plateau())"
            )
        return Snapshot(0, weights, state, memory)

    def run(self, start: Snapshot, x: Batch, y: Batch, key: jax.Array, total: int) -> Iterator[Snapshot]:
        """A snapshot after each batch, from `start` until `total` are done."""
        update = compiled_for_each_shape(self.update, recycle=True)
        (order_key, attack_key), augment_key = jax.random.split(key), jax.random.fold_in(key, 2)
        weights, state, memory = start.weights, start.state, start.memory
        order = _batches(order_key, batches.size(x), self.batch_size)
        for k, rows in itertools.islice(enumerate(order), start.done, total):
            clean, labels = self.in_order(batches.rows((x, y), rows))
            if self.augment is not None:
                clean = self.augment(jax.random.fold_in(augment_key, k), clean)
            attacked = clean
            if self.perturb is not None:
                if self.clean_update:
                    weights, state, memory, *_ = update(weights, state, memory, clean, clean, labels)
                attacked = self.perturb(weights, state, clean, labels, jax.random.fold_in(attack_key, k))
            weights, state, memory, value, accuracy = update(weights, state, memory, clean, attacked, labels)
            count = int((labels != IGNORED).sum()) if self.loss is token_cross_entropy else len(rows)
            yield Snapshot(k + 1, weights, state, memory, (count, value, accuracy))

    def update(
        self, weights: Params, state: Any, memory: Any, x: Batch, attacked: Batch, y: Batch
    ) -> tuple[Params, Any, Any, jax.Array, jax.Array]:
        """The new weights, state and memory, and the batch's loss and accuracy."""
        (x, y), (attacked, _) = self.in_order((x, y)), self.in_order((attacked, y))
        evaluate = partial(self._evaluate, state=state, x=x, attacked=attacked, y=y)
        (value, (logits, state)), gradient = jax.value_and_grad(evaluate, has_aux=True)(weights)
        changes, memory = optimizer_step(self.optimizer, gradient, memory, weights, value, lambda w: evaluate(w)[0])
        weights = jax.tree.map(lambda old, change: (old + change).astype(old.dtype), weights, changes)
        return weights, state, memory, value, self._accuracy(logits, y)

    def _evaluate(self, weights: Params, state: Any, x: Batch, attacked: Batch, y: Batch) -> tuple[jax.Array, Any]:
        """What is descended, and beside it the logits of `attacked` and the new state."""
        level, seen = get_opaque_trace_state(), []

        def model(inputs: Batch) -> jax.Array:
            nonlocal state
            logits, new_state = self.forward(weights, state, inputs, True)
            if get_opaque_trace_state() == level:  # No value may leave a `grad` or a loop of the objective's own.
                state = new_state
                seen.extend([logits] if inputs is attacked else [])
            return logits

        value = self.objective(model, x, attacked, y) if self.objective else self.loss(model(attacked), y)
        if jnp.shape(value):
            name = "objective" if self.objective else "loss"
            raise ValueError(f"the {name} must give one number for a batch, got shape {value.shape}; take its mean")
        return value, (seen[0] if seen else self.forward(weights, state, attacked, True)[0], state)

    def _accuracy(self, logits: jax.Array, y: Batch) -> jax.Array:
        if self.loss is token_cross_entropy:
            return _token_mean(logits.argmax(axis=-1) == y, y)
        has_classes = getattr(y, "ndim", 0) == 1 and not jnp.issubdtype(y.dtype, jnp.inexact)
        return (logits.argmax(axis=1) == y).mean() if has_classes else jnp.array(jnp.nan)


def optimizer_step(
    optimizer: Any, gradient: Params, memory: Any, weights: Params, value: jax.Array, value_fn: Callable[..., jax.Array]
) -> tuple[Params, Any]:
    """Line searches and plateau schedules need the batch's loss. Others may refuse it, so only those are given it."""
    update = partial(optimizer.update, gradient, memory, weights)
    try:
        return update()
    except TypeError as error:
        if "missing" not in str(error):
            raise
    try:
        return update(value=value, grad=gradient, value_fn=value_fn)
    except TypeError as error:
        raise TypeError(
            "the optimizer cannot step with what train gives it, which is the gradient, its state, the parameters, "
            f"and value, grad and value_fn by name; choose another, or wrap its update to supply the rest ({error})"
        ) from error


def batches_in(epochs: float, per_epoch: int) -> int:
    return math.ceil(round(epochs * per_epoch, 6))  # Rounded first, as 0.1 * 30 is just above 3.


def is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def is_finite(tree: Any) -> bool:
    return all(is_key(leaf) or np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


def _batches(key: jax.Array, examples: int, batch_size: int) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    while True:
        yield from np.split(rng.permutation(examples), range(batch_size, examples, batch_size))
