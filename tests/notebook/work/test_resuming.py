"""`store.train` against `advbias.train`, through everything that can happen to a run."""

import errno
import inspect
import math
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import advbias
from advbias.notebook.work import entries
from advbias.notebook.work.keys import digest

RNG = np.random.default_rng(0)
X, Y, W = RNG.random((10, 4), np.float32), np.arange(10) % 3, RNG.normal(size=(4, 3)).astype(np.float32)
PGD = partial(advbias.pgd, eps=0.1, norm=math.inf, steps=2, step_size=0.1)


def f(w, x):
    return jnp.tanh(x @ w)


def run(train, **changes):
    usual = {"f": f, "params": W, "x": X, "y": Y, "optimizer": optax.sgd(0.1, 0.9), "key": jax.random.key(0)}
    return train(**usual | {"epochs": 3, "batch_size": 4} | changes)


def whole(result):
    return digest(
        result.params, result.state, result.history, {**result.checkpoints}, {**result.states}, result.diverged
    )


def dropping(w, x, key, training):
    key, used = jax.random.split(key)
    return f(w, x * jax.random.bernoulli(used, 0.8, x.shape) if training else x), key


EDITS = {
    "f": {"f": lambda w, x: jnp.sin(x @ w)},
    "params": {"params": 2 * W},
    "x": {"x": X[::-1]},
    "y": {"y": Y[::-1]},
    "key": {"key": jax.random.key(1)},
    "batch size": {"batch_size": 5},
    "rate": {"optimizer": optax.sgd(0.2, 0.9)},
    "schedule": {"optimizer": optax.sgd(optax.linear_schedule(0.1, 0, 5))},
    "noisy_sgd": {"optimizer": optax.noisy_sgd(0.1, key=0)},
    "dropout": {"f": dropping, "state": jax.random.PRNGKey(0)},
    "dropout by a typed key": {"f": dropping, "state": jax.random.key(0)},
    "loss": {"loss": lambda logits, y: -logits[jnp.arange(len(y)), y].mean()},
    "attack": {"attack": PGD},
    "radius": {"attack": partial(PGD, eps=0.05)},
    "clean update": {"attack": PGD, "clean_update": True},
    "own attack": {"attack": lambda model, x, y, key: PGD(model, x, y, steps=1)},
    "attack's loss": {"attack": partial(PGD, loss=lambda logits, y: logits[:, 0])},
    "objective": {"attack": PGD, "objective": lambda model, x, z, y: jnp.square(model(x) - model(z)).sum()},
    "augment": {"augment": lambda key, x: x * jax.random.uniform(key, x.shape)},
    "monitor": {"monitor": lambda model: {"size": jnp.abs(model(X)).mean()}},
    "half precision": {"params": jnp.asarray(W, jnp.bfloat16)},
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", EDITS)
def test_each_edit_is_trained_anew_resumes_and_is_then_found(store, batches, name):
    run(store.train), run(store.train, attack=partial(PGD, steps=3)), batches.clear()
    shorter = run(store.train, **EDITS[name], epochs=1.5)
    results = [run(store.train, **EDITS[name]) for _ in range(2)]
    assert batches == list(range(1, len(batches) + 1)) and len(batches) == (6 if name == "batch size" else 9)
    assert whole(results[0]) == whole(results[1]) == whole(run(advbias.train, **EDITS[name]))
    assert whole(shorter) == whole(run(advbias.train, **EDITS[name], epochs=1.5))


def test_another_spelling_of_the_same_run_is_found(store, batches):
    run(store.train, label="first")
    same = {"f": lambda p, z: jnp.tanh(jnp.matmul(z, p)), "params": jnp.asarray(W), "clean_update": True}
    run(store.train, **same, label="second")
    assert len(batches) == 9 and store.entries().label.tolist() == ["first"]


def test_a_global_that_changes_inside_checkpoint_is_trained_anew(store):
    scale = 1.0
    inner = jax.checkpoint(lambda x: x * scale)
    for scale in (1.0, 3.0, 1.0):
        inner(X[:4])  # JAX remembers the whole batch's trace, and not the last one's.
        found = run(store.train, f=lambda w, x: f(w, inner(x)))
        np.testing.assert_allclose(found.params, run(advbias.train, x=scale * X).params, rtol=1e-5)


@pytest.mark.parametrize("keep", [None, lambda w: {"sum": w.sum()}])
def test_recorded_epochs_come_back_and_only_the_missing_stretch_is_trained(store, batches, keep):
    run(store.train, record=[0, 1], keep=keep), batches.clear()
    found = run(store.train, record=[0, 1, 1.5, 3], keep=keep)
    assert batches == ([1, 2, 3, 4, 5] if keep else [4, 5])
    assert whole(found) == whole(run(advbias.train, record=[0, 1, 1.5, 3], keep=keep))


def test_stopping_early_is_found_and_another_rule_goes_on_from_there(store, batches):
    for last in (2, 2, 4, 1):
        options = {"epochs": 5, "record": [1, 3], "stop": lambda history, last=last: history["epoch"][-1] >= last}
        found, trained = run(store.train, **options), len(batches)
        assert whole(found) == whole(run(advbias.train, **options)) and len(found.history["loss"]) == last
        del batches[trained:]
    assert batches == list(range(1, 13))


@pytest.mark.parametrize("attack", [None, PGD])
def test_divergence_is_stored_with_what_came_before(store, batches, attack):
    options = {"f": lambda w, x: jnp.exp(x @ w), "optimizer": optax.sgd(1e20), "record": [0, 3], "attack": attack}
    with pytest.warns(UserWarning, match="diverged"):
        first, trained = run(store.train, **options), len(batches)
    with pytest.warns(UserWarning, match="diverged"):
        second = run(store.train, **options)
    assert len(batches) == trained and second.diverged and list(second.checkpoints) == [0]
    assert whole(first) == whole(second)


def test_a_monitor_that_jax_cannot_trace_trains_each_time(store):
    options = {"monitor": lambda model: {"size": float(model(X).sum())}}
    with pytest.warns(UserWarning, match="computed each time"):
        assert whole(run(store.train, **options)) == whole(run(advbias.train, **options))
    assert store.entries().empty


def test_a_run_that_is_killed_resumes_in_another_process_with_the_same_numbers(store, batches):
    """With random keys in the state and in the optimizer, whose traces hold addresses."""
    definitions = "\n".join(map(inspect.getsource, (f, dropping, run, noisy)))
    script = f"""
import os, jax, jax.numpy as jnp, numpy as np, optax, advbias
from functools import partial
from advbias.notebook import Store
jax.config.update("jax_disable_most_optimizations", True)
X, Y, W = np.float32({X.tolist()}), np.array({Y.tolist()}), np.float32({W.tolist()})
{definitions}
stop = lambda history: len(history["loss"]) == 2 and os.kill(os.getpid(), 9)
run(Store({str(store.folder)!r}).train, **noisy(), stop=stop)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -signal.SIGKILL
    found = run(store.train, **noisy())
    assert batches == [7, 8, 9] and whole(found) == whole(run(advbias.train, **noisy()))
    assert store.entries().epoch.tolist() == [3]


def noisy():
    attack = partial(advbias.pgd, eps=0.1, norm=2, steps=1, step_size=0.1)
    return {"f": dropping, "state": jax.random.PRNGKey(0), "optimizer": optax.noisy_sgd(0.1, key=0), "attack": attack}


@pytest.mark.parametrize("writes", range(4))
def test_a_full_disk_at_any_write_loses_nothing(store, monkeypatch, batches, writes):
    sync, left = os.fsync, iter(range(writes))

    def filling(file):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(file)

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space left.*safetensors"):
        patch.setattr(os, "fsync", filling)
        run(store.train, record=[0.5])
    assert all(store.load(key) for key in store.entries().key) and not list(store.folder.rglob("*partial*"))
    found = run(store.train, record=[0.5])
    assert len(batches) <= 9 + 3 and whole(found) == whole(run(advbias.train, record=[0.5]))


def test_damaged_entries_are_reported_and_trained_again(store):
    expected = whole(run(store.train, record=[1]))
    for path in store.folder.rglob("*.safetensors"):
        path.write_bytes(path.read_bytes()[:-1])
    with pytest.warns(UserWarning, match="damaged"):
        assert whole(run(store.train, record=[1])) == expected


def test_two_runs_on_one_store_share_the_work(store, batches):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: whole(run(store.train, epochs=30)), range(2))
    assert first == second and len(batches) == 90


@pytest.fixture
def other_hardware(store):
    """Makes the stored run one that this machine would not train: as if it had rounded otherwise."""

    def alter():
        for path in store.folder.glob("train/*.safetensors"):
            arrays = {k: 1.1 * v if k in ("params", "scores") else v for k, v in entries.read(path).items()}
            entries.write(path, arrays, entries.about(path))

    return alter


def test_a_lost_parent_that_is_trained_again_elsewhere_is_measured_again(store, other_hardware):
    run(store.train), other_hardware()
    measure = partial(store.call, lambda w: f(w, X).sum())
    before = measure(run(store.train).params)
    for path in store.folder.glob("train/*"):
        path.unlink()
    parent = run(store.train).params
    assert measure(parent) == f(parent, X).sum() != before


def test_a_lost_early_checkpoint_is_not_filled_in_from_another_network(store, other_hardware):
    run(store.train), other_hardware()
    with pytest.raises(RuntimeError, match=r"lacks epoch 1 .* another network"):
        run(store.train, record=[1])
    assert store.entries().epoch.tolist() == [3]


def test_entries_tell_a_child_from_its_parent(store):
    parent = run(store.train, label="parent").params
    run(store.train, f=advbias.centered(f, parent), params=parent, attack=PGD, label="child")
    table = store.entries().set_index("label")
    assert table.f.to_dict() == {"parent": "f", "child": "centered"} and "eps=0.1" in table.attack["child"]
    assert table.start["child"] == table.weights["parent"]
    np.testing.assert_array_equal(store.load(table.key["parent"])["params"], parent)


def test_a_stop_that_counts_is_asked_once_for_each_epoch_in_order(store):
    for epochs in (2, 9, 9):
        asked = []
        found = run(
            store.train, epochs=epochs, stop=lambda h, asked=asked: asked.append(len(h["loss"])) or len(asked) == 4
        )
        assert asked == list(range(1, min(epochs, 4) + 1)) == found.history["epoch"].tolist()


@pytest.mark.filterwarnings("ignore::advbias.DivergenceWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"params": W.astype(np.float16), "optimizer": optax.sgd(1e7)},
        {
            "f": lambda w, x: jnp.exp(x @ w),
            "optimizer": optax.sgd(1e4),
            "monitor": lambda model: {"moved": PGD(model, X, Y).sum()},
        },
    ],
    ids=["half precision", "monitor"],
)
def test_divergence_at_the_last_batch_with_finite_weights_ends_and_is_found(store, batches, options):
    options = options | {"epochs": 1, "batch_size": 10, "record": [0, 1]}
    results = [run(store.train, **options) for _ in range(2)]
    assert batches == [1] and results[1].diverged and whole(results[1]) == whole(run(advbias.train, **options))


def test_a_state_that_changes_its_shape_is_returned_whole(store):
    options = {"f": lambda w, x, state, training: (f(w, x), {"mean": x.mean(axis=0)}), "state": {}}
    with pytest.warns(UserWarning, match="state changes its shape"):
        assert whole(run(store.train, **options)) == whole(run(advbias.train, **options))


def test_dictionaries_come_back_in_their_own_order(store):
    options = {"record": [1], "keep": lambda w: {"z": w.max(), "a": w.min()}}
    for _ in range(2):
        found = run(store.train, **options, monitor=lambda model: {"z": model(X).max(), "a": model(X).min()})
        assert list(found.checkpoints[1]) == list(found.history)[3:] == ["z", "a"]
        assert list(store.call(lambda x: {"z": x["b"], "a": next(iter(x.values()))}, {"b": 1.0, "a": 2.0}).items()) == [
            ("z", 1),
            ("a", 1),
        ]
