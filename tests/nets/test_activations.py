import jax
import jax.numpy as jnp
import numpy as np
import pytest

from advbias.nets.activations import has_relu, with_activation

X = np.linspace(-1, 1, 8, dtype=np.float32)
WRAPPERS = {
    "plain": lambda fn: fn,
    "jit": jax.jit,
    "checkpoint": jax.checkpoint,
    "both": lambda fn: jax.checkpoint(jax.jit(jax.checkpoint(fn))),
    "scan": lambda fn: lambda x: jax.lax.scan(lambda x, _: (fn(x), None), x, length=2)[0],
    "cond": lambda fn: lambda x: jax.lax.cond(x[0] < 0, fn, jnp.sin, x),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_swapping_each_relu_gives_the_network_written_with_the_other_activation(name):
    def network(activation):
        return lambda x: activation(WRAPPERS[name](lambda x: activation(2 * x) - X[::-1] / 3)(x)).sum()

    swapped, written = with_activation(network(jax.nn.relu), jax.nn.silu), network(jax.nn.silu)
    for derivative in (lambda fn: fn, jax.grad, jax.hessian):
        np.testing.assert_allclose(derivative(swapped)(X), derivative(written)(X), rtol=1e-5, atol=1e-6)
    assert has_relu(WRAPPERS[name](jax.nn.relu), X) and not has_relu(swapped, X)


def test_a_relu_under_another_derivative_rule_is_refused():
    own = jax.custom_jvp(lambda x: 2 * jax.nn.relu(x))
    own.defjvps(lambda change, _, x: change)
    with pytest.raises(ValueError, match="derivative rule of its own"):
        with_activation(own, jax.nn.silu)(X)
