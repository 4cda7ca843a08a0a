import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from tests.nets.mlp import init_mlp, mlp

import advbias

X = np.random.default_rng(0).normal(size=(70, 2, 2)).astype(np.float32) * np.float32([[4, 2], [1, 0.5]])


def linear(w, x):
    return x.reshape(len(x), -1) @ w


def test_a_linear_models_images_point_along_the_datas_singular_vectors():
    options = {"count": 2, "steps": 400, "step_size": 0.002, "bounds": (-1, 1.2)}
    result = advbias.eigenvector_images(linear, jnp.ones((4, 3)), X, output=1, **options)
    _, singular, directions = np.linalg.svd(X.reshape(70, 4), full_matrices=False)
    np.testing.assert_allclose(result.eigenvalues, singular[:2] ** 2, rtol=1e-5)
    flat = result.images.reshape(2, 2, 4)
    cosines = np.einsum("ksd,kd->ks", flat / np.linalg.norm(flat, axis=2, keepdims=True), directions[:2])
    np.testing.assert_allclose(np.abs(cosines), 1, atol=0.02)
    np.testing.assert_allclose(result.cosines, np.abs(cosines) * [1, -1], atol=1e-5)


def test_the_cosines_are_those_of_explicit_gradients_and_the_images_stay_in_bounds():
    theta, unflatten = ravel_pytree(init_mlp(jax.random.key(0), [4, 8, 3]))
    jacobian = jax.jit(jax.jacobian(lambda theta, x: mlp(unflatten(theta), x)[:, 2]))
    result = advbias.eigenvector_images(mlp, unflatten(theta), X, output=2, count=1, steps=30, step_size=0.05)
    w = np.linalg.svd(np.asarray(jacobian(theta, X)))[2][0]
    features = np.asarray(jacobian(theta, result.images[0]))
    expected = features @ w / np.linalg.norm(features, axis=1)
    np.testing.assert_allclose(result.cosines[0], expected * np.sign(expected[0] - expected[1]), atol=1e-4)
    assert result.images.min() >= 0 and result.images.max() <= 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"output": 3}, "from 0 to 2"),
        ({"output": -1}, "from 0 to 2"),
        ({"count": 71}, "number of inputs"),
        ({"count": 5}, "rank is 4"),
        ({"bounds": None}, "bounds"),
        ({"bounds": (0, np.inf)}, "bounds"),
        ({"steps": -1}, "steps"),
        ({"x": {"a": X, "b": X}, "count": 1}, "x must be one array"),
    ],
)
def test_bad_input_is_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        advbias.eigenvector_images(linear, jnp.ones((4, 3)), **{"x": X, "output": 0, **options})


def test_half_precision_weights_whose_gradients_squares_overflow():
    x, options = np.float32([[300, 400]]), {"output": 0, "count": 1, "steps": 0}
    result = advbias.eigenvector_images(linear, jnp.ones((2, 1), jnp.float16), x, **options)
    np.testing.assert_allclose(result.eigenvalues, 500**2)
    np.testing.assert_allclose(result.cosines, 1.4 / 2**0.5, rtol=1e-6)
