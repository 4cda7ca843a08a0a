"""Any model in the role of a study's network."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax

from advbias.models import Params


@dataclass(frozen=True, eq=False)
class Network:
    """Your own model as a study's `net`, from two functions, such as a Flax module's `init` and `apply`.

    Attributes:
        initialise: `initialise(key, x) -> params`, a pytree of arrays, for a batch of images `x`.
        apply: `apply(params, x) -> logits`.
        stateful: For running statistics. `initialise` then returns `params, state`, and
            `apply(params, x, state, training)` returns `logits, state`.
        name: What a caption calls it.
    """

    initialise: Callable[..., Any]
    apply: Callable[..., Any]
    stateful: bool = False
    name: str = "your own network"

    def __str__(self) -> str:
        return self.name

    def init(self, key: jax.Array, x: Any) -> tuple[Params, Any]:
        start = self.initialise(key, x)
        if not isinstance(start, tuple) if self.stateful else isinstance(start, Mapping) and "batch_stats" in start:
            raise ValueError(
                "a network with running statistics needs stateful=True, and an initialise that returns the pair "
                "(params, state); docs/ingredients.md has this for Flax's batch norm"
            )
        return start if self.stateful else (start, {})

    def __call__(self, params: Params, x: jax.Array, state: Any, training: bool) -> tuple[jax.Array, Any]:
        return self.apply(params, x, state, training) if self.stateful else (self.apply(params, x), state)
