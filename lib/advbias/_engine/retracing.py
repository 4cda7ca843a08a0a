"""JAX remembers the trace of an inner `jit`, `checkpoint` or `scan` by the function's identity.

After an edit to a global that such a function reads, it runs the old code at the shapes that it has met, and the new
code at others. JAX files its traces under the value of this context too, so a new value makes it look again.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import count
from typing import Any

import jax

_era, _eras = jax.make_user_context(None), count()


def retraced(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, free of the traces that were made before now."""
    era = next(_eras)

    def call(*args: Any, **options: Any) -> Any:
        with _era(era):
            return fn(*args, **options)

    return call


def remembering() -> AbstractContextManager:
    """Around code of our own, which reads nothing that a user edits."""
    return _era(None)
