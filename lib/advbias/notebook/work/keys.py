"""A call's key: a digest of the arrays that go in, of the programs that run, and of the library that runs them."""

import ast
import hashlib
from collections.abc import Callable
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from advbias import batches
from advbias._engine.program import ByContent, trace
from advbias._engine.retracing import retraced
from advbias.attacks import screening
from advbias.attacks.projected_gradient import pgd
from advbias.models import Forward, Model, Params, split_trainable
from advbias.nets.loop import is_key
from advbias.ordering import KeyOrder

_LIBRARY = Path(__file__).resolve().parents[2]


class Opaque(Exception):
    """JAX cannot see all that a function does, so an edit to it could go unnoticed."""


def key_of(*parts: Any) -> str:
    settings = jax.__version__, jax.enable_x64.value, jax.threefry_partitionable.value
    return digest(_library(), settings, *parts)[:24]


def digest(*parts: Any) -> str:
    """A SHA-256 of pytrees of arrays, numbers and text: of each leaf's place, type, shape and content."""
    state = hashlib.sha256()
    for path, leaf in jax.tree.leaves_with_path(parts, is_leaf=lambda node: node is None):
        if isinstance(leaf, jax.core.Tracer):
            raise Opaque("it is called under jit, grad or vmap")
        array = np.asarray(jax.random.key_data(leaf) if is_key(leaf) else b"" if leaf is None else leaf, order="C")
        if array.dtype.hasobject:
            raise Opaque(f"a {type(leaf).__name__} is no array")
        state.update(f"{jax.tree_util.keystr(path)}{leaf.dtype if is_key(leaf) else array.dtype}{array.shape}".encode())
        state.update(array.reshape(-1).view(np.uint8).data)
    return state.hexdigest()


def traced(fn: Callable[..., Any], *args: Any) -> tuple[str, Any]:
    """A digest of the program of `fn(*args)` and of what it closes over, and the shapes of its result."""
    orders = []

    def watched(*values: Any) -> Any:
        orders.append(KeyOrder.of(result := fn(*values)))
        return result

    try:
        program, closure, shapes = trace(watched, *args)
        text = _lowered(ByContent(program.signature(), program))
    except Exception as error:  # A fault of the function itself shows again when it runs.
        raise Opaque(f"{type(error).__name__} in a trace") from error
    return digest(text, closure), orders[0](shapes)


def of_derivative(fn: Callable[..., Any], *args: Any) -> str:
    """Of `fn` and of its gradient in its first argument, which may follow a rule of its own."""

    def both(first: Any, *rest: Any) -> Any:
        outputs, pull_back = jax.vjp(lambda first: fn(first, *rest), first)
        return outputs, pull_back(jax.tree.map(jnp.ones_like, outputs))

    return traced(both, *args)[0]


def of_model(model: Model, x: np.ndarray, needs_gradient: bool) -> str:
    """It is traced only where the audit would trace it, as that can destroy a model of another library."""
    if not (screening.is_jax(model) or (needs_gradient and not screening.leaves_jax(model, x))):
        raise Opaque("the model is a black box; wrap one that is in JAX in jax.tree_util.Partial")
    return of_derivative(model, x)


def of_gradients(f: Forward, params: Params, x: Any, wrt: Any, *, in_the_input: bool) -> Any:
    """The weights, and the program of one example's gradient in them, or of that gradient's own in the input."""
    in_float64 = any(getattr(leaf, "dtype", None) in (np.float64, np.complex128) for leaf in jax.tree.leaves(params))
    with jax.enable_x64(in_float64 or jax.enable_x64.value):
        (weights, rebuild), one = split_trainable(params, wrt), batches.rows(x, slice(1))
        if not in_the_input:
            return weights, of_derivative(lambda w, z: f(rebuild(w), KeyOrder.of(x)(z)), weights, one)
        gradient = jax.grad(lambda w, z: f(rebuild(w), z).sum())
        return weights, of_derivative(lambda z, w: gradient(w, z), one.astype(float), weights)


def of_attack(attack: Callable[..., Any], model: Callable[..., Any], weights: Any, x: Any, y: Any) -> str:
    """Of an attack on `model(weights, x)`, for a batch like this one.

    Plain PGD is known by its settings and the model's gradient, which saves tracing its steps and its guards.
    """
    if is_plain_pgd(attack):
        inputs = np.zeros(np.shape(x), jnp.result_type(x, float))
        return digest(getattr(attack, "keywords", {}), of_derivative(lambda x, w: model(w, x), inputs, weights))
    in_order, key = KeyOrder.of((x, y)), jax.random.key(0)
    return traced(lambda w, batch, key: attack(partial(model, w), *in_order(batch), key=key), weights, (x, y), key)[0]


def is_plain_pgd(attack: Any) -> bool:
    return type(attack) is partial and attack.func is pgd and not attack.args and not attack.keywords.get("loss")


def retraced_attack(attack: Callable[..., Any]) -> Callable[..., Any]:
    """A partial of `pgd` stays one, as `train` checks what it is given."""
    if is_plain_pgd(attack):
        return attack
    if type(attack) is partial and attack.func is pgd:
        return partial(attack, loss=retraced(attack.keywords["loss"])) if not attack.args else retraced(attack)
    return retraced(attack)


@lru_cache(maxsize=256)
def _lowered(key: ByContent) -> str:
    """Unlike a program's signature, JAX's lowered text is the same in every process."""
    text = jax.jit(key.program.run, keep_unused=True).lower(*key.program.inputs).as_text()
    if "callback" in text:
        raise Opaque("it calls back into Python")
    return digest(np.frombuffer(text.encode(), np.uint8))


@cache
def _library() -> str:
    """The code that no trace shows, such as the order of the batches and the audit's search, without its prose."""
    folders = (_LIBRARY / name for name in ("_engine", "attacks", "kernels", "nets"))
    files = sorted([*_LIBRARY.glob("[!_]*.py"), *(path for folder in folders for path in folder.rglob("*.py"))])
    trees = [ast.parse(path.read_bytes()) for path in files]
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return hashlib.sha256("".join(map(ast.unparse, trees)).encode()).hexdigest()
