"""Margins from kernels, against cone programs on the explicit features."""

import numpy as np
import pytest

import advbias
from advbias.kernels.margins import kernel_margin


def separable(seed, n, d, gap=0.3):
    rng = np.random.default_rng(seed)
    X, normal = rng.normal(size=(n, d)), rng.normal(size=d)
    y = np.sign(X @ normal)
    return X + gap * y[:, None] * normal / np.linalg.norm(normal), y


@pytest.mark.parametrize(("n", "d"), [(6, 2), (20, 60), (700, 12)])
@pytest.mark.parametrize("seed", range(3))
def test_the_margin_and_direction_are_those_of_the_cone_program(seed, n, d):
    X, y = separable(seed, n, d)
    found, expected = kernel_margin(X @ X.T, y), advbias.max_margin(X, y)
    assert found.margin == pytest.approx(expected.margin, abs=1e-6)
    np.testing.assert_allclose(found.coefficients @ X, expected.direction, atol=1e-4)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_margin_scales_with_the_features_and_ignores_copies(scale):
    X, y = np.array([[3.0, 1.0], [3.0, -1.0]] * 3), np.array([1, -1] * 3)
    assert kernel_margin(scale**2 * X @ X.T, y).margin / scale == pytest.approx(1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_does_not_separate_what_is_not_separable(dtype):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 5)).astype(dtype), rng.choice([-1, 1], 300)
    for k in (X @ X.T, np.zeros((300, 300), dtype)):
        found = kernel_margin(k, y)
        assert found.margin == 0 and not found.coefficients.any()


@pytest.mark.parametrize(
    ("k", "y", "cause"),
    [
        (np.ones((2, 3)), [1, -1], "square"),
        (np.diag([1.0, np.nan]), [1, -1], "NaN"),
        (np.diag([1.0, -1.0]), [1, -1], "positive semi-definite"),
        (np.array([[1.0, 0.5], [0.0, 1.0]]), [1, -1], "symmetric"),
        (np.eye(2), [0, 1], "-1 or 1"),
        (np.eye(2), [1, -1, 1], "each of the 2 samples"),
    ],
)
def test_bad_input_is_named(k, y, cause):
    with pytest.raises(ValueError, match=cause):
        kernel_margin(k, y)
