import jax
import jax.numpy as jnp
import numpy as np
import pytest

from advbias._engine import sums, threads
from advbias._engine.compiling import compiled, compiled_as_written

RNG = np.random.default_rng(0)


@pytest.fixture
def calls(monkeypatch):
    found, summed = [], sums.summed
    monkeypatch.setattr(sums, "summed", lambda x: found.append(x.shape) or summed(x))
    monkeypatch.setattr(threads, "on_cpu", lambda: True)
    return found


def totals(x):
    w = jnp.eye(x.shape[3])[None, None]
    return jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")).sum((0, 1, 2))


@pytest.mark.parametrize("shape", [(128, 8, 8, 8), (7, 61, 53, 3), (6, 11, 13, 100), (1, 1, 1030, 64), (20, 30, 30, 5)])
def test_a_sum_over_positions_is_as_accurate_as_float32_allows(calls, shape):
    x = RNG.normal(3, 1, shape).astype("f")
    np.testing.assert_allclose(compiled(totals, x)(x), x.sum((0, 1, 2), dtype=float), rtol=2e-6)
    assert calls == [shape]


def test_a_sum_stays_xlas_own_before_a_jump_and_in_a_verdict(calls):
    x = RNG.normal(size=(64, 8, 8, 17)).astype("f")
    compiled(lambda x: jnp.sign(totals(x)), x)
    compiled_as_written(totals, x)
    assert not calls
