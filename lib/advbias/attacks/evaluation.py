"""Which examples a model gets right."""

import jax
import numpy as np

from advbias._engine.compiling import compiled_for_each_shape
from advbias.models import Model, class_logits


def correct(model: Model, x: np.ndarray, y: np.ndarray, batch_size: int = 128) -> np.ndarray:
    """Whether each example is classified correctly, (n,), at the precision that the audit judges in."""
    predict = compiled_for_each_shape(lambda batch: class_logits(model(batch), len(batch)))
    with jax.default_matmul_precision("highest"):
        logits = np.concatenate([predict(x[start : start + batch_size]) for start in range(0, len(x), batch_size)])
    if np.isnan(logits).any():
        raise FloatingPointError("the model's logits are NaN")
    return logits.argmax(axis=1) == y
