import math
import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import advbias
from advbias.papers.li.points import four_points, random_separable_sets
from advbias.papers.li.problem import direction_error

FOUR = four_points()
FIVE = np.array([[-1, 7], [-3, -5], [6, 5], [0, -7], [-1, 3]]) / 8, [1, -1, 1, -1, 1]
INF = math.inf


# From an independent implementation in 80-bit arithmetic, with steps of 0.1 after a first step of 1.
@pytest.mark.parametrize(
    ("data", "q", "c", "sign", "t", "theta", "log_clean", "log_adv"),
    [
        (FOUR, 2, 0.95, 0, 25_000, [1.0185402577602058, 35.29741102662291], -35.632442337054, -2.085944067954),
        (FOUR, INF, 0.5, 0, 500_000, [0.24369460883462873, 18.822084437359546], -18.966517327620, -9.433627804523),
        (FOUR, INF, 0.5, 1, 500_000, [0.24369460883296779, 18.82202118472397], -18.966454074984, -9.433596178205),
        (FOUR, 1000, 0.5, 0, 500_000, [0.24660381084566843, 18.820835064975697], -18.966719423776, -9.433657432275),
        (FIVE, 1, 0.125, 0, 1000, [0.9768363588009643, 6.197854004609576], -3.544824527608, -2.770092777032),
        (FIVE, 1.5, 0.125, 0, 1000, [0.9308945688707254, 6.210737067192341], -3.551053903099, -2.773841373189),
        (FIVE, 3, 0.125, 0, 1000, [0.5904114224178164, 6.302810388233612], -3.591761061673, -2.788922245749),
    ],
)
def test_reference_iterates(data, q, c, sign, t, theta, log_clean, log_adv):
    run = advbias.gdat(*data, c=c, q=q, step_size=0.1, first_step_size=1, steps=t, sign_of_zero=sign)
    assert run.t[-1] == t
    assert np.linalg.norm(run.theta[-1] - theta) <= 1e-11 * np.linalg.norm(theta)
    assert [run.log_clean_loss[-1], run.log_adv_loss[-1]] == pytest.approx([log_clean, log_adv], abs=1e-10, rel=0)


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 1000), st.sampled_from([1.5, 2, 4]), st.floats(0, 1))
def test_equals_perturbing_each_sample_as_algorithm_1_does(seed, q, c):
    y, p = np.array([1, -1, 1, 1, -1, 1]), q / (q - 1)
    X = y[:, None] * random_separable_sets(3, seed)[2]
    theta = 0.1 * (y[:, None] * X).mean(axis=0)
    for _ in range(7):
        delta = -np.sign(theta) * (abs(theta) / np.linalg.norm(theta, p)) ** (p - 1)
        moved = X + c * y[:, None] * delta
        theta = theta + 0.1 * (np.exp(-y * (moved @ theta)) * y) @ moved / len(X)
    np.testing.assert_allclose(advbias.gdat(X, y > 0, c=c, q=q, step_size=0.1, steps=8).theta[-1], theta, atol=1e-12)


@pytest.mark.parametrize("q", [1, 2, 1000, INF])
def test_the_first_step_is_clean(q):
    run = advbias.gdat([[1, 0], [-1, 0]], [1, -1], c=0.5, q=q, step_size=0.1, steps=2, record=[2, 0, 1, 1])
    assert run.t.tolist() == [0, 1, 2]
    np.testing.assert_allclose(run.theta, [[0, 0], [0.1, 0], [0.1 + 0.05 * math.exp(-0.05), 0]], rtol=1e-15)


def test_losses_below_float64s_range_keep_their_logs():
    run = advbias.gdat([[1], [-1]], [1, -1], c=0.999, step_size=1000, first_step_size=2000, steps=2)
    theta = 2000 + math.exp(-2)
    assert run.theta[-1, 0] == pytest.approx(theta, rel=1e-14)
    assert [run.log_clean_loss[-1], run.log_adv_loss[-1]] == pytest.approx([-theta, -theta / 1000], rel=1e-11)


@pytest.mark.parametrize(("q", "p", "intercept"), [(2, 2, False), (3, 1.5, True), (INF, 1, False)])
def test_the_logistic_loss_follows_its_autodiff_gradient(q, p, intercept):
    X, y = FIVE[0], np.array(FIVE[1])

    def mean_loss(w, c):
        penalty = c * jnp.linalg.norm(w[:2], p) if c else 0
        return jnp.log1p(jnp.exp(penalty - y * (X @ w[:2] + intercept * w[2]))).mean()

    run = advbias.gdat(X, y, c=0.125, q=q, step_size=0.5, steps=20, intercept=intercept, loss="logistic")
    with jax.enable_x64(True):
        w, gradient = jnp.zeros(3), jax.jit(jax.grad(mean_loss), static_argnums=1)
        for t in range(20):
            w -= 0.5 * gradient(w, 0.125 if t else 0)
        logs = np.log([mean_loss(w, 0), mean_loss(w, 0.125)])
    np.testing.assert_allclose([*run.theta[-1], run.intercept[-1] if intercept else 0], w, atol=1e-13)
    np.testing.assert_allclose([run.log_clean_loss[-1], run.log_adv_loss[-1]], logs, atol=1e-13)


def test_the_logistic_loss_turns_towards_the_robust_svm():
    # Its direction is (3, 1), 18 degrees or more from both max-margin directions. θ is a multiple of log t along it,
    # plus a bounded offset, which the difference of two late iterates cancels.
    options = {"c": 0.35, "q": INF, "step_size": 1, "steps": 10**6, "record": [10**5, 10**6], "loss": "logistic"}
    early, late = advbias.gdat([[0.5, 0.4], [-0.9, -0.35]], [1, -1], **options).theta
    assert direction_error(late - early, np.array([3.0, 1])) < 1 - math.cos(math.radians(0.5))


@pytest.mark.parametrize("margin", [30, 36.9, 37.1, 100, 2000])
def test_the_logistic_loss_keeps_its_digits_at_large_margins(margin):
    steps = {"first_step_size": 2 * margin, "step_size": 2 * math.exp(min(margin / 2, 700)), "steps": 2}
    run = advbias.gdat([[1], [-1]], [1, -1], c=0.5, loss="logistic", **steps)
    exact = [math.log(math.log1p(math.exp(-m))) if m < 700 else -m for m in (margin, margin / 2)]
    assert [run.log_clean_loss[0], run.log_adv_loss[0]] == pytest.approx(exact, rel=1e-14)
    step = 1 / (1 + math.exp(-margin / 2)) if margin < 700 else 0
    assert run.theta[1, 0] == pytest.approx(margin + step, rel=1e-14)


def test_the_logistic_loss_is_linear_far_on_the_wrong_side():
    run = advbias.gdat([[1], [-1]], [1, -1], c=3, step_size=0.5, first_step_size=2000, steps=2, loss="logistic")
    assert run.theta[:, 0].tolist() == [1000, 999]
    assert np.exp(run.log_adv_loss) == pytest.approx([2000, 1998], rel=1e-14)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("loss", ["logistic", "exponential"])
def test_steps_that_raise_the_loss_are_refused_and_the_advised_one_lowers_it(loss, intercept):
    rng, y = np.random.default_rng(0), np.tile([1, -1], 50)
    X = (rng.normal(size=(100, 2)) + y[:, None] / 2) * [1, 1000]
    run = partial(advbias.gdat, X, y, c=0.1, loss=loss, intercept=intercept)
    with pytest.raises(FloatingPointError, match="GDAT diverged"):
        run(step_size=0.1, steps=1000)
    with pytest.raises(FloatingPointError, match="loss rose") as refusal:
        run(step_size=0.1, steps=1)
    advised = float(re.search(r"step_size to (\S+),", str(refusal.value))[1])
    assert (np.diff(run(step_size=advised, steps=10, record=range(11)).log_adv_loss) < 0).all()


@pytest.mark.parametrize("q", [1, 2, INF])
def test_small_steps_may_chatter_above_the_start_where_zero_is_best(q):
    run = advbias.gdat(*FIVE, c=2, q=q, step_size=0.05, steps=1000)
    assert 0 < run.log_adv_loss[-1] < 0.5


def test_q_near_one_stays_finite_and_near_q_one():
    near, limit = (advbias.gdat(*FIVE, c=0.125, q=q, step_size=0.1, steps=1000).theta[-1] for q in (1.001, 1))
    assert near.max() > 2.04  # Where its 1001st power would overflow.
    np.testing.assert_allclose(near, limit, rtol=1e-6)


def test_results_are_float64_and_jax_stays_in_float32():
    run = advbias.gdat(jax.numpy.asarray(FOUR[0]), FOUR[1], c=0, step_size=1, steps=1e4)
    assert type(run.theta) is np.ndarray
    assert (run.theta.dtype, jax.numpy.ones(1).dtype) == (np.float64, np.float32)
    assert run.t[0] == 1
    assert len(run.t) <= 200


def test_tiny_angles_keep_their_digits():
    assert direction_error(np.array([1e-9, 1.0]), np.array([0.0, 2.0])) == pytest.approx(0.5e-18, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"y": [0, 1, 2, 1]}, "two classes"),
        ({"y": [1, 1, 1, 1]}, "two classes"),
        ({"y": [1, 2, 2, 1]}, "labels -1 and 1 or 0 and 1"),
        ({"y": [1, math.nan, -1, 1]}, "y holds NaN"),
        ({"y": [1, -1]}, "y must have shape"),
        ({"X": [1, 2, 3, 4]}, "X must have shape"),
        ({"X": [[1, 1], [1, math.nan], [2, 2], [3, 3]]}, r"X holds NaN .* index \(1, 1\)"),
        ({"q": 0.5}, "q must be at least 1"),
        ({"c": -0.1}, "radius c must be .* not negative"),
        ({"step_size": 0}, "step_size must be"),
        ({"steps": -1}, "steps must be"),
        ({"record": [11]}, "record must list"),
        ({"loss": "hinge"}, 'loss must be "exponential" or "logistic"'),
        ({"smoothing": 0.1}, "only to q = inf"),
        ({"c": 5, "step_size": 100}, "diverged"),
    ],
)
def test_bad_input_is_named(changes, cause):
    with pytest.raises((ValueError, FloatingPointError), match=cause):
        advbias.gdat(**{"X": FOUR[0], "y": FOUR[1], "c": 0.5, "step_size": 0.1, "steps": 10, **changes})


@pytest.mark.parametrize("loss", ["exponential", "logistic"])
@pytest.mark.parametrize("steps", [1000, 1001])
def test_chatter_at_the_kink_is_no_divergence_even_with_a_long_step(loss, steps):
    X, y = np.random.default_rng(0).normal(size=(100, 2)), np.tile([1, -1], 50)
    run = advbias.gdat(X, y, c=1, step_size=0.2 if loss == "exponential" else 0.8, steps=steps, loss=loss)
    assert np.linalg.norm(run.theta[-1]) < 0.5
