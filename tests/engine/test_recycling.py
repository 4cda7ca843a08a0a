import jax
import jax.numpy as jnp
import numpy as np
import pytest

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
    run = recycling.runner(program, recycling.spares(program))()
    run(closure, [*FILTERS, PRIOR])
    (kept,) = run.args[0]
    run(closure, [*FILTERS, PRIOR])
    assert kept and all(each.is_deleted() for each in kept) and len(run.args[0]) == 1


def test_values_that_are_never_needed_together_share_a_spare(everything_is_large):
    def chain(x):
        for _ in range(12):
            x = jax.nn.relu(convolve(x, FILTERS[0]))
        return x.sum()

    forward, both = (len(recycling.spares(trace(f, PRIOR)[0])) for f in (chain, jax.grad(chain)))
    assert forward == 2 and 12 <= both <= 15  # A gradient waits for every layer's result.


def test_a_small_step_keeps_nothing():
    assert recycling.spares(trace(STEP, FILTERS, PRIOR)[0]) == []
