"""JAX sorts a dictionary's keys whenever it passes one on. A model that walks through its values needs them back."""

from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any

import jax


@jax.tree_util.register_static
@dataclass(frozen=True)
class KeyOrder:
    """The order of the keys in each mapping of a pytree. `KeyOrder.of(tree)(other)` is `other`, in `tree`'s order."""

    keys: tuple = ()  # Of the top node, if it is a mapping.
    parts: tuple["KeyOrder", ...] = ()  # Empty if nothing at or below this node needs an order.

    @classmethod
    def of(cls, tree: Any) -> "KeyOrder":
        if jax.tree_util.all_leaves([tree]):
            return cls()
        children, outline = _one_level(tree)
        parts = tuple(map(cls.of, children))
        is_sorted = not isinstance(tree, Mapping) or list(tree) == list(outline.unflatten(children))
        return cls(() if is_sorted else tuple(tree), parts) if not is_sorted or set(parts) - {cls()} else cls()

    def __call__(self, tree: Any) -> Any:
        if not self.parts:
            return tree
        children, outline = _one_level(tree)
        node = outline.unflatten([order(child) for order, child in zip(self.parts, children, strict=True)])
        return with_keys(node, self.keys) if self.keys else node


def with_keys(mapping: Any, keys: tuple) -> Any:
    """The mapping with its keys in this order. One that can be changed in place is."""
    if not isinstance(mapping, MutableMapping):
        return type(mapping)({key: mapping[key] for key in keys})
    for key in keys:
        mapping[key] = mapping.pop(key)
    return mapping


def _one_level(tree: Any) -> tuple[list, Any]:
    return jax.tree.flatten(tree, is_leaf=lambda node: node is not tree)
