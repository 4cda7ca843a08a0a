"""Training any model, benignly or adversarially."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax

from advbias.batches import Batch
from advbias.models import Forward, Model, Params
from advbias.nets.job import History, Job, Training
from advbias.nets.loop import Loss, Objective, cross_entropy


def train(
    f: Forward,
    params: Params,
    x: Any,
    y: Any,
    *,
    optimizer: Any,
    epochs: float,
    key: jax.Array,
    batch_size: int = 128,
    attack: Callable[..., Batch] | None = None,
    record: Iterable[float] | None = None,
    keep: Callable[[Params], Any] | None = None,
    loss: Loss = cross_entropy,
    state: Any = None,
    clean_update: bool = False,
    objective: Objective | None = None,
    augment: Callable[[jax.Array, Batch], Batch] | None = None,
    monitor: Callable[[Model], Mapping[str, Any]] | None = None,
    stop: Callable[[History], bool] | None = None,
    progress: bool = True,
) -> Training:
    """Train by minibatches. They are shuffled anew in each epoch, and the last, smaller one is kept.

    Args:
        f: `f(params, x) -> logits`, a `linearized` or `centered` model included.
        params: Where training starts. Half-precision weights gather their updates in float32, but reach `f` and are
            returned in their own type. A complex weight trains as two real ones.
        x: Inputs: an array of shape (n, ...), or a pytree of such arrays, as a dict of tokens and their mask.
        y: Class indices, of shape (n,); or (n, T, ...) for logits of shape (n, T, ..., classes), where -100 marks a
            token that does not count. With your own `loss` or `objective`, a vector of integers or booleans holds
            classes, and anything else is targets: floats, an array of shape (n, ...), or a dict of such.
        optimizer: An Optax optimizer. One that needs `value`, `grad` or `value_fn` gets those of the batch. So give
            L-BFGS all the data as one batch, and a plateau schedule an epoch's batches as its `accumulation_size`.
        epochs: Passes over the data. A fraction is rounded up to whole batches, here and in `record`.
        key: Draws the order and the attack's keys. The order does not depend on the attack.
        batch_size: Examples in a batch.
        attack: `attack(model, x, y, key=key)` gives the batch to train on, as
            `functools.partial(pgd, eps=0.1, norm=math.inf, steps=10, step_size=0.02)` does. That one needs one array
            of real inputs and one class for each; your own gets `x` and `y` in whatever form they have.
        record: The epochs after which to keep a checkpoint; 0 is the start. By default, none.
        keep: `keep(params)` is what a checkpoint holds, if not the parameters: a test loss, for instance.
        loss: `loss(logits, y)` of a batch, by default the mean cross-entropy. With class indices, a single output s
            arrives as (0, s). With real-valued targets, the loss and the attack get the outputs as `f` returns them.
        state: Running statistics or random keys. The model is then `f(params, x, state, training) -> (logits, state)`.
            Updates call it with `training=True`, attacks with False.
        clean_update: Update on the clean batch before attacking it, as Loo et al. do.
        objective: `objective(model, x, attacked, y) -> number`, in place of `loss`. `model(x)` gives the logits at the
            current weights, in training mode, and each call advances the state. `attacked` is the attack's result,
            or `x` without one.
        augment: `augment(key, x) -> x`, on each batch, before the attack.
        monitor: `monitor(model) -> {name: number}`, after each epoch, in inference mode. Its names join `history`.
        stop: `stop(history) -> bool`, after each epoch. Training ends when it is true, with the last weights.
        progress: Show a bar with the time left, once training has taken ten seconds.

    Example:
        >>> import advbias, jax, numpy as np, optax
        >>> f, loss = lambda w, x: w * x, lambda outputs, y: ((outputs - y) ** 2).mean()
        >>> options = {"optimizer": optax.sgd(0.25), "epochs": 2, "key": jax.random.key(0)}
        >>> print(advbias.train(f, 0.0, np.ones(1), np.array([0.5]), loss=loss, **options).params)  # Halfway, twice.
        0.375
    """
    job = Job(**locals())
    checkpoints, states, now = {}, {}, job.start
    for now in job.run(job.start):
        for epoch in () if now.diverged else job.due.get(now.done, ()):
            checkpoints[epoch], states[epoch] = job.kept(now.weights), now.state
    return job.result(now, checkpoints, states)
