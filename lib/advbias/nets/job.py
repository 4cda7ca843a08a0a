"""One call of `train`, with its arguments checked. A store runs the same job, and takes it up where it stopped."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from advbias import batches, checks
from advbias._engine import derivatives, xla
from advbias._engine.program import trace
from advbias.attacks import screening
from advbias.attacks.projected_gradient import pgd
from advbias.batches import Batch
from advbias.models import (
    Forward,
    Model,
    Params,
    Remembered,
    check_reads,
    insists_on,
    refusing_hidden_state,
    split_trainable,
)
from advbias.nets import half_precision, labels
from advbias.nets.loop import (
    Loop,
    Loss,
    Objective,
    Score,
    Snapshot,
    batches_in,
    cross_entropy,
    is_finite,
    token_cross_entropy,
)
from advbias.ordering import KeyOrder

History = dict[str, np.ndarray]
_STEPS_BETWEEN_CHECKS = 100  # Looking at the weights makes a GPU wait.


class DivergenceWarning(UserWarning):
    """Training stopped early, at values that were not finite."""


@dataclass(frozen=True)
class Training:
    """`checkpoints` and `states` map each recorded epoch to the parameters and the state after it.

    `history` has arrays `epoch`, `loss` and `accuracy`, with an entry for each epoch: means over the batches as they
    were trained on, so adversarial ones under an attack. With real-valued targets `accuracy` is NaN. It also has the
    names of any `monitor`. `diverged` says that training stopped early at values that were not finite.
    """

    params: Params
    checkpoints: Mapping[float, Any]
    history: History
    state: Any
    states: Mapping[float, Any]
    diverged: bool


@dataclass(frozen=True)
class Stage:
    """Training after `done` batches, with all that it needs to go on, and all that its history is made from.

    `scores` has each batch's count of labels, loss and accuracy. `monitored` has a number for each whole epoch.
    """

    done: int
    weights: Params
    state: Any
    memory: Any
    scores: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    monitored: History = field(default_factory=dict)
    diverged: bool = False


@dataclass(eq=False)
class Job:
    """The fields are the arguments of `train`."""

    f: Forward
    params: Params
    x: Any
    y: Any
    optimizer: Any
    epochs: float
    key: jax.Array
    batch_size: int
    attack: Callable[..., Batch] | None
    record: Iterable[float] | None
    keep: Callable[[Params], Any] | None
    loss: Loss
    state: Any
    clean_update: bool
    objective: Objective | None
    augment: Callable[[jax.Array, Batch], Batch] | None
    monitor: Callable[[Model], Mapping[str, Any]] | None
    stop: Callable[[History], bool] | None
    progress: bool

    def __post_init__(self) -> None:
        self._check_types()
        self._first, self._with_weights = split_trainable(self.params)
        weights = half_precision.widen(self._first)
        self._read_data(weights)
        self.per_epoch = math.ceil(batches.size(self.x) / self.batch_size)
        self.total, self.due = _schedule(self.epochs, self.record, self.per_epoch)
        self._infer = xla.jit(lambda *args: self._forward(*args)[0])  # An attack then traces the model only once.
        self._notes: dict[str, Any] = {}
        self.loop = Loop(
            self._forward,
            self.optimizer,
            self.batch_size,
            token_cross_entropy if self._kind == "tokens" else self.loss,
            self.objective,
            self.augment,
            self._perturb if self.attack else None,
            self.clean_update,
            KeyOrder.of((self.x, self.y)),
        )
        self.start = Stage(0, weights, self.state, self.loop.start(weights, self.state).memory)

    def model(self, weights: Params, state: Any) -> Model:
        """What an attack and the monitor see: the logits in inference mode."""
        model = Remembered(self._infer, weights, state)
        model.notes = self._notes
        return model

    def parameters(self, weights: Params) -> Params:
        """From the float32 arrays that are trained, to a pytree like `params`."""
        return self._with_weights(half_precision.round_like(self._first, weights))

    def kept(self, weights: Params) -> Any:
        return self.keep(self.parameters(weights)) if self.keep else self.parameters(weights)

    def run(self, stage: Stage) -> Iterator[Stage]:
        """This stage, then one at each whole epoch, each recorded one and the end. One that diverged is the last."""
        yield stage
        now, scores = Snapshot(stage.done, stage.weights, stage.state, stage.memory), list[Score]()
        snapshots = self.loop.run(now, self.x, self.y, self.key, self.total)
        checks_state = is_finite(self.state)  # A running minimum, for one, starts at infinity.
        look: dict[str, Any] = {"unit": "batch", "delay": 10, "mininterval": 1, "leave": False}
        look |= {} if self.progress else {"disable": True}
        try:
            for now in tqdm(snapshots, "Training", self.total, initial=stage.done, **look):
                scores.append(now.score)  # type: ignore[arg-type]
                ends_epoch = now.done % self.per_epoch == 0
                is_stage = ends_epoch or now.done in self.due or now.done == self.total
                if not (is_stage or now.done % _STEPS_BETWEEN_CHECKS == 0):
                    continue
                if not is_finite(
                    (half_precision.round_like(self._first, now.weights), now.state if checks_state else ())
                ):
                    break
                if is_stage:
                    stage, scores = _advanced(stage, now, scores), []
                    yield (stage := self._monitored(stage) if ends_epoch else stage)
                    if ends_epoch and self.stop and self.stop(self.history(stage)):
                        return
            else:
                return
        except FloatingPointError:  # An attack met a gradient that is not finite.
            pass
        finally:
            self._notes.pop("steps", None)  # They hold large arrays, and only the cycle collector frees a job.
        yield replace(_advanced(stage, now, scores), diverged=True)

    def history(self, stage: Stage) -> History:
        parts = [stage.scores[start : start + self.per_epoch] for start in range(0, stage.done, self.per_epoch)]

        def means(column: int) -> np.ndarray:
            return np.array([np.average(p[:, column], weights=p[:, 0]) if p[:, 0].any() else np.nan for p in parts])

        epochs = np.cumsum([len(part) for part in parts]) / self.per_epoch
        padded = {name: np.append(each, np.nan)[: len(parts)] for name, each in stage.monitored.items()}
        return {"epoch": epochs, "loss": means(1), "accuracy": means(2), **padded}

    def result(self, last: Stage, checkpoints: Mapping[float, Any], states: Mapping[float, Any]) -> Training:
        if last.diverged:
            message = f"training diverged within {last.done / self.per_epoch:.3g} epochs, to NaN or infinite values"
            warnings.warn(message, DivergenceWarning, stacklevel=3)
        elif half_precision.loses_progress(self._first, last.weights):
            warnings.warn(
                "half-precision weights are too coarse to hold what training changed: over half of it is rounded "
                "away; cast params to float32",
                stacklevel=3,
            )
        if last.done % self.per_epoch and not last.diverged:
            last = self._monitored(last)
            self._notes.pop("steps", None)
        return Training(
            self.parameters(last.weights),
            checkpoints,
            self.history(last),
            self._state_order(last.state),
            states,
            last.diverged,
        )

    def _check_types(self) -> None:
        if self.attack is not None and not callable(self.attack):
            raise TypeError(
                "attack must be a function (model, x, y, key=key), such as functools.partial(pgd, eps=..., ...)"
            )
        for name in ("keep", "objective", "augment", "monitor", "stop"):
            if not (getattr(self, name) is None or callable(getattr(self, name))):
                raise TypeError(f"{name} must be a function, got {getattr(self, name)!r}")
        if not (hasattr(self.optimizer, "init") and hasattr(self.optimizer, "update")):
            raise TypeError(f"optimizer must be an Optax optimizer, such as optax.sgd(0.1), got {self.optimizer!r}")
        if self.objective and self.loss is not cross_entropy:
            raise ValueError("objective takes the place of loss, so pass only one of them")
        checks.random_key(self.key)
        self.batch_size = checks.count("batch_size", self.batch_size, least=1)

    def _read_data(self, weights: Params) -> None:
        call = partial(self._call, weights, self.state)
        self._x_order, self._state_order = KeyOrder(), KeyOrder.of(self.state)
        self.x = batches.checked("x", self.x, call)
        self._x_order = KeyOrder.of(self.x)
        few, loss = batches.rows(self.x, slice(2)), None if self.objective else self.loss
        self._must_round = isinstance(self.x, np.ndarray) and insists_on(self.x.dtype, call, few.shape)
        program, _, outputs = trace(lambda *args: self._call(*args)[0], weights, self.state, few)
        check_reads(lambda w: self._call(w, self.state, jax.tree.map(jnp.asarray, few))[0], weights)
        self.y, self._kind = labels.read(self.y, batches.size(self.x), outputs, loss, self.batch_size)
        if loss is cross_entropy and screening.ends_in_probabilities(program):
            warnings.warn(screening.NOT_LOGITS, stacklevel=5)
        if getattr(self.attack, "func", None) is pgd:
            _check_for_pgd(lambda x: call(x)[0], few, self._kind)

    def _call(self, weights: Params, state: Any, x: Batch, training: bool = False) -> tuple[jax.Array, Any]:
        x, state = self._x_order(x), self._state_order(state)
        with refusing_hidden_state():
            if self.state is None:
                return self.f(self.parameters(weights), x), None
            outputs, state = self.f(self.parameters(weights), x, state, training)
        return outputs, state

    def _forward(self, weights: Params, state: Any, x: Batch, training: bool = False) -> tuple[jax.Array, Any]:
        x = x.astype(self.x.dtype) if self._must_round else x  # An attack returns float32.
        outputs, state = self._call(weights, state, x, training)
        return labels.logits(outputs, batches.size(x), self._kind), state

    def _perturb(self, weights: Params, state: Any, x: Batch, y: Batch, key: jax.Array) -> Batch:
        return self.attack and self.attack(self.model(weights, state), x, y, key=key)

    def _monitored(self, stage: Stage) -> Stage:
        if self.monitor is None:
            return stage
        found = self.monitor(self.model(stage.weights, stage.state))
        if not isinstance(found, Mapping) or found.keys() & {"epoch", "loss", "accuracy"}:
            raise ValueError(
                f"monitor must return a dict of numbers, with other names than epoch, loss and accuracy; got {found!r}"
            )
        if stage.monitored and found.keys() != stage.monitored.keys():
            raise ValueError(f"monitor must return the same names each time, got {[*stage.monitored]}, then {[*found]}")
        numbers = {name: checks.number(f"monitor's {name}", value) for name, value in found.items()}
        return replace(stage, monitored={k: np.append(stage.monitored.get(k, []), numbers[k]) for k in numbers})


def _advanced(stage: Stage, now: Snapshot, scores: list[Score]) -> Stage:
    table = np.vstack([stage.scores, np.array(jax.device_get(scores), dtype=float).reshape(-1, 3)])
    return replace(stage, done=now.done, weights=now.weights, state=now.state, memory=now.memory, scores=table)


def _check_for_pgd(model: Model, x: Batch, kind: labels.Kind) -> None:
    """Integers may be pixels, which it can move as real numbers, or tokens, which it cannot."""
    advice = "pass an attack(model, x, y, key) of your own"
    if kind == "tokens":
        raise ValueError(f"pgd takes one class for each input, but y has one for each token; {advice}")
    if not isinstance(x, np.ndarray):
        raise ValueError(f"pgd moves one array of real numbers, but x is a {type(x).__name__} of arrays; {advice}")
    if jnp.issubdtype(x.dtype, jnp.inexact):
        return
    try:
        program, *_ = trace(lambda x, change: derivatives.jvp(lambda x: (model(x), None), x, change)[1], *2 * [x / 1.0])
    except (TypeError, ValueError, IndexError) as error:
        raise ValueError(
            f"pgd moves real numbers, but the model needs x as {x.dtype}; train on the tokens' embeddings, or {advice}"
        ) from error
    if not any(program.outputs[0] in op.outputs for op in program.downstream(program.arguments[1])):
        warnings.warn(
            f"the model has no gradient in its {x.dtype} inputs, so pgd finds nothing; {advice}", stacklevel=6
        )


def _schedule(epochs: float, record: Iterable[float] | None, per_epoch: int) -> tuple[int, dict[int, list[float]]]:
    """The number of batches, and the recorded epochs that fall due after each count of batches."""
    total, due = batches_in(checks.non_negative("epochs", epochs), per_epoch), dict[int, list[float]]()
    if not (record is None or np.iterable(record)):
        raise ValueError(f"record must list epochs, as [{record}] does, got {record}")
    for epoch in sorted(set(np.asarray([] if record is None else list(record)).tolist())):
        if not 0 <= checks.number("each epoch in record", epoch) <= epochs:
            raise ValueError(f"record must list epochs from 0 to {epochs}, got {epoch}")
        due.setdefault(batches_in(epoch, per_epoch), []).append(epoch)
    return total, due
