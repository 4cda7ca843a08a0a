"""Each stored call against the library's own, and what may and may not change its key."""

import json
import math
import shutil
from dataclasses import asdict
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

import advbias
from advbias.notebook import Store
from advbias.notebook.work.keys import digest
from advbias.papers import loo

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X, W = RNG.random((12, 4), np.float32), RNG.normal(size=(4, 3)).astype(np.float32)
Y = np.tanh(X @ W).argmax(axis=1)
BALL = {"eps": 0.1, "norm": math.inf, "key": KEY, "steps": 3}


def f(w, x):
    return jnp.tanh(x @ w)


CALLS = {
    "pgd": lambda w, x=X: ((partial(f, w), x, Y), {**BALL, "step_size": 0.05}),
    "robust_accuracy": lambda w, x=X: (
        (partial(f, w), x, Y),
        {**BALL, "queries": 5, "surrogates": {"a": partial(f, W)}},
    ),
    "empirical_ntk": lambda w, x=X: ((f, w, x, x[:5]), {"outputs": "per_class"}),
    "eigenvector_images": lambda w, x=X: ((f, w, x), {"output": 1, "count": 2, "steps": 3}),
}


def as_tree(result):
    return asdict(result) if hasattr(result, "__dataclass_fields__") else np.asarray(result)


@pytest.mark.filterwarnings("error", "ignore::advbias.GradientMaskingWarning")
@pytest.mark.parametrize("name", CALLS)
def test_a_call_gives_the_librarys_result_and_is_found_until_an_array_changes(store, name):
    args, options = CALLS[name](W)
    expected = as_tree(getattr(advbias, name)(*args, **options))
    np.testing.assert_equal(as_tree(getattr(store, name)(*args, **options, label="first")), expected)
    (path,) = store.folder.rglob("*.safetensors")
    written = path.stat().st_mtime_ns
    np.testing.assert_equal(as_tree(getattr(store, name)(*CALLS[name](jnp.asarray(W))[0], **options)), expected)
    assert path.stat().st_mtime_ns == written and store.entries().label.tolist() == ["first"]
    for changed in (CALLS[name](2 * W), CALLS[name](W, X[::-1])):
        getattr(store, name)(*changed[0], **options)
    assert len(store.entries()) == 3


@pytest.mark.filterwarnings("ignore::advbias.GradientMaskingWarning")
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("pgd", {"eps": 0.2}),
        ("pgd", {"key": None}),
        ("pgd", {"bounds": None}),
        ("pgd", {"loss": lambda logits, y: logits[:, 0]}),
        ("robust_accuracy", {"steps": 4}),
        ("robust_accuracy", {"surrogates": {"a": partial(f, -W)}}),
        ("robust_accuracy", {"surrogates": {"b": partial(f, W)}}),
        ("empirical_ntk", {"outputs": "full"}),
        ("eigenvector_images", {"output": 0}),
    ],
)
def test_another_option_is_another_result(store, name, change):
    args, options = CALLS[name](W)
    getattr(store, name)(*args, **options)
    found = getattr(store, name)(*args, **options | change)
    np.testing.assert_equal(as_tree(found), as_tree(getattr(advbias, name)(*args, **options | change)))
    assert len(store.entries()) == 2


def test_two_models_with_equal_outputs_and_other_derivatives_are_told_apart(store):
    def model(slope):
        return partial(advbias.centered(lambda w, x: advbias.soft_gate_relu(x @ w, slope), W), 2 * W + 1)

    found = [store.pgd(model(slope), X, Y, eps=0.1, norm=2, steps=1, step_size=0.1) for slope in (1.0, 9.0)]
    assert np.abs(found[0] - found[1]).max() > 1e-3


def test_which_of_two_equal_shapes_is_read_is_part_of_the_key(store):
    assert [store.call(fn, 1.0, 2.0) for fn in (lambda a, b: -a, lambda a, b: -b)] == [-1, -2]


@pytest.mark.parametrize("value", [3.0, np.full(2000, 3, np.float32)], ids=["number", "array"])
@pytest.mark.parametrize(
    "remembering",
    [jax.checkpoint, jax.jit, lambda fn: lambda x: jax.lax.map(jitted(fn), x[None])[0]],
    ids=["checkpoint", "jit", "scan"],
)
def test_a_global_that_changes_inside_a_remembered_trace_changes_the_key_and_the_value(store, remembering, value):
    scale = value
    inner = remembering(lambda x: x * jnp.mean(scale))
    for scale in (value, 2 * value, value):
        inner(X), inner(X[:1])  # JAX has now met some shapes, and not others.
        factor = np.mean(scale)
        np.testing.assert_allclose(store.call(inner, X), factor * X, rtol=1e-6)
        kernel = store.empirical_ntk(lambda w, x: inner(x) @ w, W, X)
        np.testing.assert_allclose(kernel, factor**2 * X @ X.T, rtol=1e-5)
    assert len(store.entries()) == 4


def jitted(fn, made={}):  # noqa: B006
    return made.setdefault(fn, jax.jit(fn))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: np.asarray(x) * 2,
        lambda x: jax.pure_callback(lambda x: 2 * x, jax.ShapeDtypeStruct(x.shape, x.dtype), x),
    ],
)
def test_what_jax_cannot_see_is_computed_each_time(store, fn):
    with pytest.warns(UserWarning, match="computed each time"):
        np.testing.assert_array_equal(store.call(fn, X), 2 * X)
    with pytest.warns(UserWarning, match="computed each time"):
        np.testing.assert_array_equal(store.attack(lambda model, x, y, key: fn(x), None, X, Y, key=KEY), 2 * X)
    assert store.entries().empty


def test_a_black_box_is_audited_and_never_traced(store):
    def model(x):
        assert isinstance(x, np.ndarray)
        return np.tanh(x @ W)

    with pytest.warns(UserWarning, match="computed each time"):
        assert store.robust_accuracy(lambda x: seen.append(type(x)) or model(x), X, Y, **BALL, **SQUARE).clean == 1
    assert set(seen) == {np.ndarray}


seen, SQUARE = [], {"attacks": ["square"], "queries": 3}


def test_a_pytree_comes_back_with_its_types(store):
    def fn(x):
        return {"half": x.astype(jnp.bfloat16), "a/b": (x > 0.5, None), "a": {"b": [jax.random.split(KEY)]}}

    assert digest(store.call(fn, X)) == digest(store.call(fn, X)) == digest(fn(jnp.asarray(X)))


@pytest.fixture
def entry(store):
    store.call(jnp.sin, X)
    (path,) = store.folder.rglob("*.safetensors")
    return path


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-3],
        lambda content: content[:-10] + bytes([content[-10] ^ 1]) + content[-9:],
        lambda content: content.replace(b"result", b"resalt"),
    ],
)
def test_a_damaged_entry_is_computed_again_and_mended(store, entry, damage):
    entry.write_bytes(damage(entry.read_bytes()))
    with pytest.warns(UserWarning, match="damaged"):
        np.testing.assert_array_equal(store.call(jnp.sin, X), jnp.sin(X))
    np.testing.assert_array_equal(store.load(entry.stem)["result"], jnp.sin(X))


def test_a_newer_format_is_refused_and_kept(store, entry):
    save_file({"x": np.ones(1)}, entry, {"format": "3"})
    before = entry.read_bytes()
    with pytest.raises(ValueError, match="format 3, from a newer advbias"):
        store.call(jnp.sin, X)
    assert entry.read_bytes() == before


def test_an_entry_is_as_readable_to_colleagues_as_any_other_file(tmp_path, entry):
    (tmp_path / "plain").touch()
    assert entry.stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_digest_tells_content_shape_and_type_apart():
    x = np.zeros(4, np.float32)
    assert len({digest(x), digest(x + 1), digest(x.reshape(2, 2)), digest(x.view(np.int32)), digest(x[:2], x[2:])}) == 5


def test_a_format_1_store_is_listed_and_its_parent_carries_over(tmp_path):
    """The release wrote these entries, and `logits.json` from its own loaded parent and child."""
    store = Store(shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "old"))
    table = store.entries()
    assert set(table.format) == {1} and len(table) == len(list(store.folder.rglob("*.safetensors")))
    assert all(store.load(key) for key in table.key)
    np.testing.assert_array_equal(
        store.load(table[table.kind == "task"].key.item())["kernel"], [[0, 3], [1, 4], [2, 5]]
    )

    (study,) = loo.studies({"pooling": 4, "width": 2, "stages": 1, "store": tmp_path / "new"})
    like, (x, _) = dict(zip(("params", "state"), study.start(0), strict=True)), study.test_images.load()
    keys = table[(table.kind == "checkpoint") & (table.epoch == 0.125)].set_index("label").key
    parent = loo.Trained(study.net, **store.load(keys["benign parent"], like))
    child = loo.Trained(
        study.net, **store.load(keys["benign centered child"], like, child=True), dynamics="centered", parent=parent
    )
    for model, logits in zip((parent, child), json.loads((store.folder / "logits.json").read_text()), strict=True):
        np.testing.assert_allclose(model(x[:2]), logits, rtol=1e-4, atol=1e-7)
    with pytest.raises(ValueError, match="holds a centered child"):
        store.load(keys["benign centered child"], like)
    with pytest.raises(ValueError, match="another model's"):
        store.load(keys["benign parent"], {"params": {"head": {"w": np.zeros((1, 1))}}})


def test_a_call_heeds_no_digits_that_its_key_lacks(store, tmp_path):
    x = np.array([1e9 + 1, 1e9 + 2])
    store.call(lambda a: a - 1e9, x)
    found, afresh = (each.call(lambda a: a - (1e9 + 1), x) for each in (store, Store(tmp_path / "new")))
    np.testing.assert_array_equal(found, afresh)
