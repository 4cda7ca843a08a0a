"""What counts as a batch of examples, and what a list means."""

from collections import OrderedDict, UserDict, namedtuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from advbias import batches

pytestmark = pytest.mark.filterwarnings("error")
TOKENS, MASK = np.arange(12).reshape(4, 3), np.tri(4, 3, dtype=bool)
Text = namedtuple("Text", "tokens mask")


def of_one_array(x):
    return jnp.asarray(x).sum(axis=-1)


def of_a_pair(x):
    tokens, mask = x
    return (tokens * mask).sum(axis=1)


def by_index(x):
    return (x[0] * x[1]).sum(axis=-1)


def assert_same(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for ours, theirs in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        assert type(ours) is np.ndarray
        np.testing.assert_array_equal(ours, theirs)
        assert ours.shape == theirs.shape and ours.dtype.kind == theirs.dtype.kind


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (jnp.array(TOKENS), TOKENS),
        (TOKENS.astype(jnp.bfloat16), TOKENS.astype(jnp.bfloat16)),
        (TOKENS.tolist(), TOKENS),
        (tuple(map(tuple, TOKENS)), TOKENS),
        (list(jnp.arange(3)), np.arange(3)),
        (range(3), np.arange(3)),
        (pd.DataFrame(TOKENS), TOKENS),
        ({"tokens": TOKENS.tolist(), "mask": MASK, "types": None}, {"tokens": TOKENS, "mask": MASK, "types": None}),
        (OrderedDict(b=TOKENS, a=[1.0] * 4), OrderedDict(b=TOKENS, a=np.ones(4))),
        (UserDict(tokens=TOKENS), {"tokens": TOKENS}),
        ((UserDict(tokens=TOKENS), UserDict(mask=MASK)), ({"tokens": TOKENS}, {"mask": MASK})),
        (Text(TOKENS.tolist(), MASK), Text(TOKENS, MASK)),
        ((TOKENS, MASK[:, 0]), (TOKENS, MASK[:, 0])),
    ],
)
def test_a_batch_keeps_its_structure_and_its_kinds_of_number(given, expected):
    assert_same(batches.checked("x", given, lambda x: jax.tree.leaves(x)[0]), expected)


@pytest.mark.parametrize("kind", [list, tuple])
@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_a_list_of_arrays_is_several_inputs_or_refused(kind, count):
    tokens, mask = TOKENS[:count], MASK[:count]
    with pytest.raises(ValueError, match=r"pass np\.stack\(x\)"):
        batches.checked("x", kind(tokens), of_one_array)
    for model in (of_a_pair, by_index, jax.vmap(lambda pair: pair[0] * pair[1])):
        assert_same(batches.checked("x", kind([tokens, mask]), model), kind([tokens, mask]))


def test_keys_keep_their_order():
    x = batches.checked("x", {"b": UserDict(z=TOKENS, y=MASK), "a": {"d": MASK, "c": MASK}}, of_one_array)
    assert [[*x], [*x["b"]], [*x["a"]]] == [["b", "a"], ["z", "y"], ["d", "c"]]


def test_rows_can_be_taken_and_stacked_again():
    x = {"text": (TOKENS, MASK), "weight": np.arange(4.0)}
    picked = batches.rows(x, [3, 1])
    assert_same(picked, {"text": (TOKENS[[3, 1]], MASK[[3, 1]]), "weight": np.array([3.0, 1])})
    assert_same(batches.stacked([batches.rows(x, 3), batches.rows(x, 1)]), picked)
    assert (batches.size(x), batches.size(picked)) == (4, 2)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        *((empty, "x must be a batch of at least one input") for empty in (None, {}, [], (), 3.0, TOKENS[:0])),
        ({"tokens": TOKENS, "scale": 2.0}, r"x\['scale'\] must be a batch"),
        ({"tokens": TOKENS, "mask": MASK[:3]}, r"a row for every example.*'mask'.*3"),
        ([[1, 2], [3]], "x has rows of different lengths; pad"),
        ({"tokens": [[1, 2], [3]]}, r"x\['tokens'\] has rows of different lengths"),
        ([np.ones(k) for k in range(1, 300)], r"^.{0,300}pad them"),
        ([{"tokens": row} for row in TOKENS], "one mapping of arrays"),
        (["a text", "another"], "x must hold numbers"),
        ({"day": np.zeros(4, "datetime64[D]")}, r"x\['day'\] must hold numbers"),
        ({"a": (TOKENS, np.full(4, np.inf))}, r"x\['a'\]\[1\] holds NaN or infinite"),
        *((np.array([5, large]), "JAX's .* cannot") for large in (2**31, -(2**31) - 1, 1e39, 1e39j)),
        ({"ids": np.array([2**32], np.uint64)}, r"x\['ids'\] holds 4294967296, which JAX's uint32 cannot"),
        ({"keys": jax.random.split(jax.random.key(0))}, "key_data"),
    ],
)
def test_what_is_no_batch_is_named(given, message):
    with pytest.raises(ValueError, match=message):
        batches.checked("x", given, of_one_array)
