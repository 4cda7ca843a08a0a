"""A GPU rounds a matrix product's factors to TF32 unless the traced operation asks for more."""

import jax
import numpy as np
import pytest

import advbias
from advbias._engine import compiling

W, X = np.ones((2, 1), np.float32), np.float32([[1, 0], [-1, 1]])


def linear(w, x):
    return x @ w


JOBS = {
    "empirical_ntk": lambda: advbias.empirical_ntk(linear, W, X),
    "eigenvector_images": lambda: advbias.eigenvector_images(linear, W, X, output=0, count=1, steps=1),
}


@pytest.mark.parametrize("job", JOBS)
def test_every_compiled_product_asks_for_the_highest_precision(monkeypatch, job):
    ops, executables = [], compiling._executables
    monkeypatch.setattr(
        compiling,
        "_executables",
        lambda key, *rest, **options: ops.extend(key.program.ops) or executables(key, *rest, **options),
    )
    JOBS[job]()
    asked = {op.params["precision"] for op in ops if op.primitive.name == "dot_general"}
    assert asked == {(jax.lax.Precision.HIGHEST,) * 2}
    assert jax.default_matmul_precision.value is None
