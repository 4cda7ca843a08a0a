"""A model as a few compiled programs of one fixed shape, whatever the attack and however many examples are left."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from advbias import independence
from advbias._engine import threads
from advbias._engine.compiling import compiled, compiled_as_written
from advbias._engine.program import trace
from advbias.attacks import screening
from advbias.models import HiddenState, Model, class_logits, refusing_hidden_state

_LABELS = "the model returns labels, of type {}, which guide no attack; return its logits"


class Classifier:
    """Takes flattened inputs, and answers in NumPy. For one job, during which the model's weights do not change.

    A black box is called on NumPy arrays, and has no gradient. That is any model that JAX cannot trace, and one whose
    gradient is not needed, unless its type shows that a trace does no harm.
    """

    def __init__(self, model: Model, example: np.ndarray, batch_size: int, needs_gradient: bool) -> None:
        self.shape, self.batch_size = example.shape, batch_size
        self._logits = partial(_logits, model, self.shape)
        self._blank = np.tile(example.ravel(), (batch_size, 1))
        self.trace_error: Exception | None = None
        program, batch = None, self._blank.reshape(batch_size, *self.shape)
        if screening.is_jax(model) or (needs_gradient and not screening.leaves_jax(model, batch)):
            try:
                with refusing_hidden_state():
                    program, _, logits = trace(self._logits, self._blank)
            except HiddenState:
                raise
            except Exception as error:  # Each library refuses a tracer in its own way. A model's fault shows again.
                self.trace_error = error
        if program is None:
            self._logits = partial(_logits, partial(_in_numpy, model), self.shape)
            logits = screening.called(self._logits, self._blank)
        self.is_black_box, self._convolves = program is None, program is not None and program.convolves
        self.classes: int = logits.shape[1]
        self.ends_in_probabilities = program is not None and screening.ends_in_probabilities(program)
        self._workers = threads.cores() if self._convolves and threads.on_cpu() else 1
        self._pool = ThreadPoolExecutor(self._workers)  # Its threads start at first use, and end with this object.
        if self.ends_in_probabilities and trace(model, batch)[2].size == batch_size:
            raise ValueError(screening.ONE_CLASS)

    def logits(self, z: np.ndarray) -> np.ndarray:
        """To steer a search by. Convolutions may take a faster form, which rounds differently."""
        return self._in_batches(self._forward, z)[0]

    def own_logits(self, z: np.ndarray) -> np.ndarray:
        """To make a verdict on: those of the model as it is written."""
        return self._in_batches(self._as_written if self._convolves else self._forward, z)[0]

    def gradient(self, z: np.ndarray, y: np.ndarray, rivals: np.ndarray) -> list[np.ndarray]:
        """The logits, the loss log Σ exp(f_k) - f_y over the classes k that `rivals` marks, and its input gradient.

        With one rival this is the targeted margin. With all other classes it is an increasing function of the
        cross-entropy, whose gradient does not vanish with confidence.
        """
        return self._in_batches(self._backward, z, y, rivals)

    def couples_examples(self, z: np.ndarray) -> bool:
        """The probe of `independence`, on a batch of the size that the model really gets."""
        probe = independence.black_box_couples_examples if self.is_black_box else independence.couples_examples
        return probe(self._logits, z[np.linspace(0, len(z) - 1, self.batch_size).astype(int)])

    def _listed(self, z: jax.Array) -> list[jax.Array]:
        return [self._logits(z)]

    @cached_property
    def _forward(self) -> Callable[..., Any]:
        return self._listed if self.is_black_box else compiled(self._listed, self._blank)

    @cached_property
    def _as_written(self) -> Callable[..., Any]:
        return compiled_as_written(self._listed, self._blank)

    @cached_property
    def _backward(self) -> Callable[..., Any]:
        y, rivals = np.zeros(self.batch_size, np.int32), np.zeros((self.batch_size, self.classes), bool)
        return compiled(partial(_loss_and_gradient, self._logits), self._blank, y, rivals)

    def _in_batches(self, program: Callable[..., Any], *arrays: np.ndarray) -> list[np.ndarray]:
        count, size = len(arrays[0]), self.batch_size

        def run(start: int) -> list[np.ndarray]:
            # The last batch repeats its last example, so that all have one shape.
            rows: Any = slice(start, start + size)
            rows = rows if start + size <= count else np.arange(start, start + size).clip(max=count - 1)
            return [np.asarray(each) for each in program(*(array[rows] for array in arrays))]

        starts = range(0, count, size)
        results = threads.map_in_threads(run, starts, min(self._workers, len(starts)), self._pool)
        return [np.concatenate(each)[:count] for each in zip(*results, strict=True)]


def _in_numpy(model: Callable[..., Any], x: np.ndarray) -> Any:
    outputs = model(x.copy())  # It may write into its input.
    if not hasattr(outputs, "shape"):
        return outputs
    if (outputs := np.asarray(outputs)).dtype.kind in "OSU":
        raise ValueError(_LABELS.format(outputs.dtype))
    return outputs


def _logits(model: Model, shape: tuple[int, ...], z: Any) -> jax.Array:
    # A GPU's default, TF32, rounds an input by up to 5e-4 of its size: the model would be judged at another point.
    with jax.default_matmul_precision("highest"):
        outputs = model(z.reshape(len(z), *shape))
    logits = class_logits(outputs, len(z))
    if outputs.size == len(z) and not jnp.issubdtype(outputs.dtype, jnp.floating):
        raise ValueError(_LABELS.format(outputs.dtype))
    return logits.astype(jnp.promote_types(logits.dtype, jnp.float32))


def _loss_and_gradient(logits_of: Model, z: jax.Array, y: jax.Array, rivals: jax.Array) -> list[jax.Array]:
    def total(z: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
        logits = logits_of(z)
        own = logits.sum(axis=1, where=y[:, None] == jnp.arange(logits.shape[1]))
        losses = jax.nn.logsumexp(jnp.where(rivals, logits, -jnp.inf), axis=1) - own
        return losses.sum(), [logits, losses]

    gradient, values = jax.grad(total, has_aux=True)(z)
    return [*values, gradient]
