"""Does a model's output for one example depend on the rest of its batch, on its place there, or on the batch's size?"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from advbias import batches
from advbias._engine.compiling import compiled_as_written
from advbias._engine.program import trace
from advbias.batches import Batch
from advbias.models import Forward, Model, Params

_FEW = 3
_MANY, _MANY_BYTES = 1024, 2**24  # A large batch, as far as a pass over it stays this small.
# Rounding can flip a ReLU's gate, and a centered model's output then jumps, but seldom far or for several examples.
# So a gap counts if it exceeds the first of these shares for one example, the second for two, or the third for three.
_GAPS = (0.25, 0.02, 0.0001)

Outputs = Callable[[Batch], np.ndarray]  # A row for each example of a batch.


class NoOutputs(ValueError, FloatingPointError):
    """The model gives NaN, so nothing can be compared. A grid counts such a case as diverged."""


def couples_examples(model: Model, x: Batch, *, places_count: bool = True) -> bool:
    """Try the model on batches as large as `x`, and on a small one unless it is tied to that size.

    Without `places_count`, each place in the batch may have a function of its own.
    """
    sizes = _sizes(x, partial(takes, model, x))
    outputs = partial(_compiled(lambda _, batch: model(batch)), None)
    return _couples(outputs, x, sizes, cache(lambda: _coarsest(model, x)), places_count=places_count)


def black_box_couples_examples(model: Callable[[np.ndarray], Any], x: np.ndarray) -> bool:
    """The same for a model that is only called. It may refuse NaN, so it gets none."""

    def outputs(batch: np.ndarray) -> np.ndarray:
        return np.asarray(model(batch), complex)

    sizes = _sizes(x, lambda size: _succeeds(outputs, _resized(x, size)))
    return _couples(outputs, x, sizes, lambda: float(np.finfo(np.float32).eps), with_blanks=False)


def couples_examples_near(f: Forward, weights: Params, x: Batch) -> bool:
    """The same for weights near these too, and from a large batch down to one, as each example's own gradient needs.

    A centered model at its anchor, or a head that starts at zero, gives 0 whatever it does to its batch.
    """
    few, outputs = _resized(x, _FEW), _compiled(f, is_small=True)
    if not np.isfinite(outputs(weights, _distinct(few))[0]).all():
        raise NoOutputs("the model's output for the first input is NaN or infinite")
    many = min(_MANY, _MANY_BYTES * _FEW // max(trace(partial(f, weights), few)[0].peak_bytes(), 1))
    sizes, coarsest = [_FEW, 1, *[many] * (many > _FEW)], cache(lambda: _coarsest(partial(f, weights), few))
    near = jax.tree.map(partial(_moved, np.random.default_rng(0)), weights)
    versions = [weights, near] if np.isfinite(outputs(near, _distinct(few))).any() else [weights]
    return any(_couples(partial(outputs, version), few, sizes, coarsest) for version in versions)


def takes(model: Model, x: Batch, size: int) -> bool:
    """Whether a model that runs on `x` also runs on a batch of this size, or is tied to its own."""
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((size, *leaf.shape[1:]), leaf.dtype), x)
    return _succeeds(trace, model, shapes)


def _succeeds(fn: Callable[..., Any], *args: Any) -> bool:
    try:
        fn(*args)
    except Exception:  # Each library refuses a shape in its own way.
        return False
    return True


def _sizes(x: Batch, is_taken: Callable[[int], bool]) -> list[int]:
    """The batch's own size, and a small one if the model takes it. The largest comes first."""
    own = batches.size(x)
    other = _FEW - (own == _FEW)
    return sorted([own, other], reverse=True) if is_taken(other) else [own]


def _compiled(f: Forward, is_small: bool = False) -> Callable[[Params, Batch], np.ndarray]:
    programs: dict[int, Callable[..., Any]] = {}

    def outputs(weights: Params, batch: Batch) -> np.ndarray:
        size = batches.size(batch)
        with jax.debug_nans(False):
            if size not in programs:
                programs[size] = compiled_as_written(f, weights, batch, hasty=is_small or size <= _FEW)
            results = jax.tree.leaves(programs[size](weights, batch))
        # A model may squeeze a batch of one away.
        return np.hstack([np.asarray(each).astype(complex).reshape(size, -1) for each in results])

    return outputs


def _couples(
    outputs: Outputs,
    x: Batch,
    sizes: Sequence[int],
    coarsest: Callable[[], float],
    *,
    places_count: bool = True,
    with_blanks: bool = True,
) -> bool:
    """Strangers are tried at the first of the sizes, and copies of an example at all of them."""
    x = _distinct(_resized(x, sizes[0]))
    with np.errstate(invalid="ignore"):
        if _heeds_strangers(outputs, x, with_blanks):
            return True
        if not places_count:
            return False
        gaps = sorted((_gap(outputs, batches.rows(x, [k]), sizes, coarsest) for k in _spread(x)), reverse=True)
    return any(np.greater(gaps, _GAPS[: len(gaps)]))


def _heeds_strangers(outputs: Outputs, x: Batch, with_blanks: bool) -> bool:
    """In one place of one program the rounding is the same, unless a GPU adds in another order."""
    own, again = outputs(x), outputs(x)
    if np.isnan(own).any(axis=1).all():
        raise NoOutputs("the model's output is NaN for every input that was tried; look for NaN in its weights")
    noise = np.nan_to_num(np.abs(again - own)).max()

    def differs(found: np.ndarray, expected: np.ndarray) -> bool:
        distances, scale = _distances(found, expected)
        return distances.max(initial=0) > np.clip(16 * noise, 1e-5 * scale, 1e-3 * scale)

    def among(strangers: Batch, kept: np.ndarray) -> np.ndarray:
        mixed = jax.tree.map(lambda mine, other: np.where(kept, mine.T, other.T).T.copy(), x, strangers)
        return outputs(mixed)[kept]

    trials = _trials(x, with_blanks)
    return differs(again, own) or any(differs(among(others, kept), own[kept]) for others, kept in trials)


def _trials(x: Batch, with_blanks: bool) -> Iterator[tuple[Batch, np.ndarray]]:
    """A batch of strangers, and the places that keep their own example.

    Any two places differ in some binary digit, so each is kept once while the other changes. NaN shows even behind a
    layer whose weights are still zero, but integers have none, and a comparison hides it.
    """

    def blank(whole: int, leaf: np.ndarray) -> np.ndarray:
        return np.full_like(leaf, np.nan if jnp.issubdtype(leaf.dtype, jnp.inexact) else whole)

    places = np.arange(batches.size(x))
    for k in _spread(x):
        yield batches.rows(x, np.full_like(places, k)), places == k
    for whole in (0, 1) if with_blanks else ():
        yield jax.tree.map(partial(blank, whole), x), places == whole * places[-1]
    for digit, value in np.ndindex(int(places[-1]).bit_length(), 2):
        yield batches.rows(x, places - 1), (places >> digit) % 2 == value


def _distances(found: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, float]:
    """Those of the entries that changed, and the largest output in their columns. A mask of -1e9 would dwarf them."""
    changed = (found != expected) & ~(np.isnan(found) & np.isnan(expected))
    sizes = np.abs(expected[:, changed.any(axis=0)])
    distances = np.abs(found - expected)[changed]
    return np.where(np.isnan(distances), np.inf, distances), sizes.max(initial=0, where=np.isfinite(sizes))


def _gap(outputs: Outputs, example: Batch, sizes: Sequence[int], coarsest: Callable[[], float]) -> float:
    """How far the outputs for copies of an example differ beyond their rounding, as a share of the largest."""
    parts = [outputs(_resized(example, size)) for size in sizes]
    if len({part.shape[1] for part in parts}) > 1:
        return np.inf
    distances, scale = _distances(np.vstack(parts), parts[0][:1])
    gap = distances.max(initial=0)
    if gap <= _GAPS[-1] * scale:
        return 0
    # Another place or size rounds differently, and that shows in half precision or where terms cancel.
    jittered = jax.tree.map(partial(_jittered, np.random.default_rng(0)), _resized(example, sizes[0]))
    jitter = np.nan_to_num(np.abs(outputs(jittered) - parts[0])).max()
    return (gap - 16 * jitter) / max(scale, gap) - 4 * coarsest() if np.isfinite(gap) else np.inf


def _spread(x: Batch) -> list[int]:
    return sorted({0, batches.size(x) // 2, batches.size(x) - 1})


def _resized(x: Batch, size: int) -> Batch:
    return batches.rows(x, np.arange(size) % batches.size(x))


def _distinct(x: Batch) -> Batch:
    """The batch with a made-up input in place of each repeat."""
    rng, seen, examples = np.random.default_rng(0), set(), []
    for example in (batches.rows(x, k) for k in range(batches.size(x))):
        content = b"".join(leaf.tobytes() for leaf in jax.tree.leaves(example))
        examples.append(jax.tree.map(partial(_moved, rng), example) if content in seen else example)
        seen.add(content)
    return batches.stacked(examples)


def _moved(rng: np.random.Generator, leaf: Any) -> np.ndarray:
    """Shrinking keeps a variance positive, a probability below 1, a token in its table, and an iteration convergent."""
    old = np.asarray(leaf)
    if jnp.issubdtype(old.dtype, jnp.inexact):
        return (old - np.where(old == 0, -0.1, old) * rng.random(old.shape, np.float32) / 4).astype(old.dtype)
    return np.ceil(old * rng.random(old.shape)).astype(old.dtype)


def _jittered(rng: np.random.Generator, leaf: np.ndarray) -> np.ndarray:
    """A copy in which each number has moved in its last digits."""
    if not jnp.issubdtype(leaf.dtype, jnp.floating):
        return leaf
    return (leaf * (1 + rng.choice([-1, 1], leaf.shape) * np.finfo(np.float32).eps)).astype(leaf.dtype)


def _coarsest(model: Model, batch: Batch) -> float:
    """The largest relative rounding error among the model's number types."""
    dtypes = {getattr(each, "dtype", bool) for each in trace(model, batch)[0].types}
    return max((float(jnp.finfo(dtype).eps) for dtype in dtypes if jnp.issubdtype(dtype, jnp.floating)), default=0)
