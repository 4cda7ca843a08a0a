import gc
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import advbias
from advbias._engine import compiling, recycling, threads
from advbias._engine.compiling import compiled
from advbias._engine.program import trace

RNG = np.random.default_rng(0)
PRIOR, *BATCHES = (jnp.asarray(RNG.integers(-2, 3, (2, 6, 6, 4)), "f") for _ in range(4))
FILTERS = [jnp.asarray(RNG.integers(-1, 2, (3, 3, 4, 4)), "f") for _ in range(3)]


def convolve(x, w):
    return jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def loss(filters, x):
    """One activation is also a result, and one comes from the closure alone."""
    hidden = jax.nn.relu(convolve(x, filters[0]) + convolve(jnp.abs(PRIOR), filters[1]))
    return (convolve(hidden, filters[2]) ** 2).sum(), hidden


STEP = jax.grad(loss, has_aux=True)


@pytest.fixture
def everything_is_large(monkeypatch):
    monkeypatch.setattr(recycling, "_WORTHWHILE", 1)
    monkeypatch.setattr(recycling, "_LARGE", 1)
    monkeypatch.setattr(threads, "on_cpu", lambda: True)
    yield
    compiling._executables.cache_clear()


def test_later_steps_leave_inputs_and_earlier_results_whole(everything_is_large):
    assert recycling.spares(trace(STEP, FILTERS, PRIOR)[0])
    step = compiled(STEP, FILTERS, PRIOR, recycle=True)
    for found, x in zip([step(FILTERS, x) for x in BATCHES], BATCHES, strict=True):
        jax.tree.map(np.testing.assert_array_equal, found, STEP(FILTERS, x))  # Small integers add up exactly.


def test_a_step_takes_over_the_arrays_of_the_last_one(everything_is_large):
    program, closure, _ = trace(STEP, FILTERS, PRIOR)
    run = recycling.runner(program, recycling.spares(program), program.run)()
    run(closure, [*FILTERS, PRIOR])
    (kept,) = run.args[0]
    run(closure, [*FILTERS, PRIOR])
    assert kept and all(each.is_deleted() for each in kept) and len(run.args[0]) == 1


def test_values_that_are_never_needed_together_share_a_spare(everything_is_large):
    def chain(x):
        for _ in range(12):
            x = jax.nn.relu(convolve(x, FILTERS[0]))
        return x.sum()

    programs = (trace(f, PRIOR)[0] for f in (chain, jax.grad(chain)))
    forward, both = (sum(each.types[slot].shape == PRIOR.shape for slot in recycling.spares(each)) for each in programs)
    assert forward == 2 and 12 <= both <= 15  # A gradient waits for every layer's result.


def test_a_small_step_keeps_nothing():
    assert recycling.spares(trace(STEP, FILTERS, PRIOR)[0]) == []


def train_against(attack):
    def f(w, x):
        return convolve(jax.nn.relu(convolve(x, w[0])), w[1]).mean(axis=(1, 2))

    x, y, start = np.tile(np.abs(PRIOR) / 2, (3, 1, 1, 1)), np.arange(6) % 4, [w / 4 for w in FILTERS[:2]]
    options = {"optimizer": optax.sgd(0.1), "epochs": 1, "key": jax.random.key(0), "batch_size": 2}
    return advbias.train(f, start, x, y, attack=attack, **options).history["loss"]


PGD = partial(advbias.pgd, eps=0.1, norm=2, steps=2, step_size=0.1)


def test_an_attack_under_vmap_leaves_no_tracer_for_the_next_batch(everything_is_large):
    def last_of_two(model, x, y, key):
        return jax.vmap(lambda key: PGD(model, x, y, key=key))(jnp.stack([jax.random.key(7), key]))[1]

    np.testing.assert_allclose(train_against(last_of_two), train_against(PGD), rtol=1e-5)


def test_training_frees_its_attacks_spares_at_once(everything_is_large):
    train_against(PGD)
    gc.collect()
    gc.disable()
    try:
        before = {id(each) for each in jax.live_arrays()}
        train_against(PGD)
        assert not [each for each in jax.live_arrays() if id(each) not in before and each.shape == PRIOR.shape]
    finally:
        gc.enable()


def test_a_step_is_traced_again_at_another_precision():
    seen = []
    step = compiling.compiled_for_each_shape(lambda x: seen.append(jax.default_matmul_precision.value) or x)
    for precision in (None, "highest", None):
        with jax.default_matmul_precision(precision):
            step(PRIOR)
    assert seen == [None, "highest"]
