from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tests.nets.mlp import init_mlp, mlp

import advbias

ANCHOR, PARAMS = (init_mlp(jax.random.key(seed), [4, 16, 16, 3]) for seed in (0, 1))
X = jax.random.uniform(jax.random.key(2), (8, 4))


def test_the_central_difference_has_its_closed_form():
    g = advbias.centered_surrogate(lambda theta, x: theta**3 * x, 1.0, 0.5)
    assert g(3.0, 1.0) == pytest.approx((2**3 - 0**3) / 1)


def test_the_central_difference_tends_to_the_centered_model_at_second_order():
    f = partial(mlp, activation=jnp.tanh)
    exact = advbias.centered(f, ANCHOR)(PARAMS, X)
    errors = [np.abs(advbias.centered_surrogate(f, ANCHOR, h)(PARAMS, X) - exact).max() for h in (0.02, 0.01)]
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.05)


def test_the_central_difference_turns_a_jump_into_a_slope():
    def f(bias, x):
        return jax.nn.relu(x + bias)

    x = jnp.linspace(-0.2, 0.2, 8)
    np.testing.assert_array_equal(advbias.centered(f, 0.0)(1.0, x), x > 0)
    np.testing.assert_allclose(advbias.centered_surrogate(f, 0.0, 0.1)(1.0, x), np.clip(0.5 + 5 * x, 0, 1), atol=1e-6)


@pytest.mark.parametrize("h", [0, -1, np.nan])
def test_a_step_that_is_not_positive_is_refused(h):
    with pytest.raises(ValueError, match="h must be"):
        advbias.centered_surrogate(mlp, ANCHOR, h)


@pytest.mark.parametrize("dynamics", [lambda f, _: f, advbias.linearized, advbias.centered])
def test_soft_gates_change_no_output_and_no_training(dynamics):
    hard, soft = (dynamics(partial(mlp, activation=each), ANCHOR) for each in (jax.nn.relu, advbias.soft_gate_relu))
    both = [jax.value_and_grad(lambda params, g=g: (g(params, X) ** 2).sum())(PARAMS) for g in (hard, soft)]
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-6), *both)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_soft_gates_give_a_jump_the_derivative_of_a_sigmoid(wrap):
    g = advbias.centered(wrap(lambda bias, x: advbias.soft_gate_relu(x + bias, slope=3)), 0.0)
    x = np.linspace(-1, 1, 8)
    np.testing.assert_allclose(jax.grad(lambda x: g(2.0, x).sum())(x), 2 * 3 / (4 * np.cosh(1.5 * x) ** 2), rtol=1e-5)


def test_only_the_surrogates_lead_an_attack_over_a_jump():
    """The model is 1 - 2·[x > 0.55]: flat, and wrong just beyond each input."""

    def f(bias, x, activation=jax.nn.relu):
        return bias[0] + activation(x - 0.55 + bias[1])

    anchor, params, x, y = jnp.zeros(2), jnp.array([1.0, -2.0]), np.full((2, 1), 0.5), np.ones(2, int)
    model = partial(advbias.centered(f, anchor), params)
    gates = advbias.centered(partial(f, activation=advbias.soft_gate_relu), anchor)
    attack = partial(advbias.pgd, x=x, y=y, eps=0.1, norm=np.inf, steps=5, step_size=0.04)
    assert (model(attack(model)) > 0).all()
    for surrogate in (gates, advbias.centered_surrogate(f, anchor, 0.1)):
        assert (model(attack(partial(surrogate, params))) < 0).all()
