import math
from functools import partial

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.tree_util import Partial
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from tests.nets.mlp import init_mlp, mlp

import advbias
from advbias._engine import compiling
from advbias.attacks import audit
from advbias.attacks.audit import clopper_pearson, robust_accuracy
from advbias.attacks.classifier import Classifier
from advbias.attacks.evaluation import correct
from advbias.attacks.masking import GradientMaskingWarning, ranking_signs
from advbias.nets.resnet import ResNet

pytestmark = pytest.mark.filterwarnings("error")  # So each test also shows that ordinary models raise no warning.

KEY, NORMS = jax.random.key(0), [2, math.inf]
RNG = np.random.default_rng(0)
X = np.clip(RNG.uniform(-0.3, 1.3, size=(64, 6)), 0, 1).astype(np.float32)  # Many coordinates lie on the bounds.
W = RNG.normal(size=(6, 4)).astype(np.float32)
WITH_NAN = np.where(W.max() == W, np.nan, W)
EPS = {2: 0.3, math.inf: 0.15}
BOXES = {"no box": None, "unit box": (0, 1), "array box": (-np.arange(6) / 50, 1 + np.arange(6) / 50)}

run = partial(robust_accuracy, key=KEY, steps=20, queries=100, batch_size=64)


def linear(w, x):
    return (x.reshape(len(x), -1) - 0.5) @ w


def labels(w):
    """Mostly the model's own answers, with some clean errors."""
    logits = linear(w, X)
    own, classes = (logits.argmax(axis=1), w.shape[1]) if w.shape[1] > 1 else (logits[:, 0] > 0, 2)
    return (own.astype(int) + (np.arange(len(X)) % 16 == 0)) % classes


def size(delta, norm):
    return np.linalg.norm(np.reshape(delta, (len(delta), -1)), norm, axis=1)


def exactly_robust(w, y, eps, norm, bounds):
    """Maximise each wrong class's lead: by the dual norm without a box, and by CVXPY with one."""
    w = np.hstack([0 * w, w]) if w.shape[1] == 1 else w
    leads = []
    for shift in range(1, w.shape[1]):
        v = (w.T[(y + shift) % w.shape[1]] - w.T[y]).astype(float)
        gain = eps * size(v, 2 if norm == 2 else 1)
        if bounds is not None:
            delta, (low, high) = cp.Variable(X.shape), bounds
            inside = [cp.norm(delta, norm, axis=1) <= eps, delta >= low - X, delta <= high - X]
            cp.Problem(cp.Maximize(cp.vdot(v, delta)), inside).solve(cp.CLARABEL)
            gain = (v * delta.value).sum(axis=1)
        leads.append((v * (X - 0.5)).sum(axis=1) + gain)
    return np.max(leads, axis=0) < 0


def masked(*args, **options):
    with pytest.warns(GradientMaskingWarning) as raised:
        result = run(*args, **options)
    assert [str(each.message) for each in raised] == list(result.warnings)
    return result


@pytest.mark.parametrize("box", BOXES)
@pytest.mark.parametrize("outputs", [1, 2, 3, 4])
@pytest.mark.parametrize("norm", NORMS)
def test_equals_the_exact_robust_accuracy_of_a_linear_model(norm, outputs, box):
    w, eps, bounds = W[:, :outputs], EPS[norm], BOXES[box]
    model, y = Partial(linear, w), labels(w)
    exact = exactly_robust(w, y, eps, norm, bounds)
    result = run(model, X, y, eps=eps, norm=norm, bounds=bounds, surrogates=[model])
    assert 0 < result.worst_case == exact.mean() < result.clean == 60 / 64
    # With two classes the cross-entropy is the margin, so the untargeted attacks are exact too.
    for name in ["apgd-t", "transfer-t:0"] + ["pgd", "apgd-ce", "transfer:0"] * (outputs <= 2):
        np.testing.assert_array_equal(result.survived[name], exact, name)
    np.testing.assert_array_equal(correct(model, result.examples, y), exact)
    assert size(result.examples - X.astype(float), norm).max() <= eps
    assert (result.zero_gradients, result.warnings) == (0, ())


@pytest.mark.parametrize("shape", [(48,), (6, 8), (4, 4, 3), (3, 4, 4), (2, 2, 4, 3)], ids=str)
@pytest.mark.parametrize("norm", NORMS)
def test_square_alone_nears_the_optimum_for_inputs_of_any_shape(norm, shape):
    w = np.random.default_rng(1).normal(size=48).astype(np.float32)
    x = np.full((1, *shape), 0.5, np.float32)
    options = {"eps": 0.1, "norm": norm, "queries": 2000, "attacks": ["square"], "batch_size": 1}
    result = run(lambda x: linear(w, x) - 100, x, [0], **options)
    assert result.examples.shape == x.shape
    assert linear(w, result.examples)[0] >= 0.97 * 0.1 * np.linalg.norm(w, 2 if norm == 2 else 1)


@pytest.mark.parametrize("attack", ["pgd", "apgd-ce", "apgd-t", "square"])
@pytest.mark.parametrize("norm", NORMS)
def test_each_attack_reaches_the_corner_of_ball_and_box(norm, attack):
    w, eps = W[:, 0], 2 * EPS[norm]
    delta = cp.Variable(X.shape)
    inside = [cp.norm(delta, norm, axis=1) <= eps, delta >= -X, delta <= 1 - X]
    cp.Problem(cp.Maximize(cp.sum(delta @ w)), inside).solve(cp.CLARABEL)
    options = {"eps": eps, "norm": norm, "steps": 100, "queries": 2000, "attacks": [attack]}
    result = run(lambda x: linear(w, x) - 10, X, np.zeros(64, int), **options)
    np.testing.assert_allclose((result.examples - X) @ w, delta.value @ w, atol=0.02 if attack == "square" else 1e-4)


@pytest.mark.parametrize("attack", ["apgd-ce", "apgd-t"])
@pytest.mark.parametrize("norm", NORMS)
def test_apgd_shrinks_its_steps_to_find_a_small_pocket_inside_the_ball(norm, attack):
    pocket = np.linspace(-0.2, 0.3, 6, dtype=np.float32)
    options = {"eps": 1, "norm": norm, "bounds": None, "steps": 100}
    attacked = partial(run, lambda x: 0.05 - jnp.linalg.norm(x - pocket, axis=1), np.zeros((1, 6)), [0], **options)
    assert attacked(attacks=["pgd"], step_size=2).worst_case == 1
    assert attacked(attacks=[attack]).worst_case == 0


def test_pgd_keeps_its_best_iterate_and_restarts_elsewhere():
    def spike(x):  # Rises to the right, but is positive only near 0.5.
        return x - 2 + 3 * (abs(x - 0.5) < 0.01)

    def valley(x):  # Rises to the right of -0.1, but is positive only on the far left.
        return jnp.maximum(0.1 * (x + 0.1), -2 * (x + 0.1)) - 1

    attacked = partial(run, x=np.zeros((1, 1)), y=[0], eps=1, norm=math.inf, bounds=None, attacks=["pgd"])
    assert attacked(spike, restarts=1).examples[0, 0] == 0.5
    assert [attacked(valley, restarts=restarts).worst_case for restarts in (1, 30)] == [1, 0]


def test_targets_are_the_likeliest_wrong_classes_first():
    def model(x):  # Class 1 is the likeliest rival, and class 3 the next, but only class 3 can win.
        return jnp.array([0, -1, -9, -2]) + x * jnp.array([0, -0.1, 0, 3])

    attacked = partial(run, model, np.zeros((1, 1)), [0], eps=1, norm=2, bounds=None, attacks=["apgd-t"])
    assert [attacked(targets=targets).worst_case for targets in (1, 2)] == [1, 0]


def test_the_worst_case_is_taken_for_each_example():
    def model(x):  # Four points, told apart by their second input. Left breaks {0, 1}, and right breaks {1, 2}.
        point = jnp.round(x[:, 1] / 10)
        return 1.0 * (((x[:, 0] < -0.5) & (point <= 1)) | ((x[:, 0] > 0.5) & (point >= 1) & (point <= 2))) - 0.5

    x, ways = np.float32([[0, 0], [0, 10], [0, 20], [0, 30]]), {"left": lambda x: -x[:, 0], "right": lambda x: x[:, 0]}
    options = {"eps": 1, "norm": math.inf, "bounds": None, "surrogates": ways, "attacks": ["transfer"], "restarts": 1}
    result = run(model, x, [0, 0, 0, 0], **options)
    assert (result.per_attack, result.worst_case) == ({"transfer:left": 0.5, "transfer:right": 0.5}, 0.25)
    assert result.robust.tolist() == [False, False, False, True]
    wrong = run(model, x, [0, 0, 0, 1], **options)
    assert (wrong.clean, wrong.worst_case, wrong.per_attack["transfer:left"]) == (0.75, 0, 0.25)
    np.testing.assert_array_equal(wrong.examples[3], x[3])


def test_transfer_scores_every_iterate_on_the_true_model():
    options = {"eps": 1, "norm": 2, "bounds": None, "attacks": ["transfer"], "restarts": 1}
    attacked = partial(run, x=np.zeros((1, 1)), y=[0], surrogates=[lambda x: x + 5], **options)
    assert attacked(lambda x: 0.01 - abs(x - 0.5)).worst_case == 0
    assert attacked(lambda x: x - 2).worst_case == 1


@pytest.mark.parametrize("norm", NORMS)
def test_zero_gradients_are_counted_and_warned_of(norm):
    params = init_mlp(KEY, [6, 8, 3])
    for model in (lambda x: jnp.ones((len(x), 3)), Partial(advbias.centered(mlp, params), params)):
        result = masked(model, X, np.zeros(64, int), eps=0.5, norm=norm)
        assert (result.zero_gradients, result.worst_case) == (64, 1)
        assert "zero at 64 of the 64" in result.warnings[0]
        assert size(result.examples - X, norm).max() <= 0.5


@pytest.mark.parametrize("norm", NORMS)
def test_square_and_transfer_see_through_rounded_inputs(norm):
    model, y = Partial(linear, W), labels(W)
    options = {"eps": EPS[norm], "norm": norm, "surrogates": {"smooth": model}, "queries": 500}
    result = masked(lambda x: model(jnp.round(255 * x) / 255), X, y, **options)
    assert result.worst_case == pytest.approx(exactly_robust(W, y, EPS[norm], norm, (0, 1)).mean(), abs=1 / 64)
    assert [each.split()[0] for each in result.warnings] == ["The", "square", "transfer:smooth", "transfer-t:smooth"]


def test_a_models_own_derivative_rule_is_followed():
    @jax.custom_jvp
    def misleading(x):
        return x

    misleading.defjvp(lambda primals, tangents: (primals[0], -tangents[0]))
    w = W[:, :1]
    result = masked(lambda x: linear(w, misleading(x)), X, labels(w), eps=0.15, norm=math.inf, restarts=1)
    assert result.per_attack["pgd"] == result.clean > result.per_attack["square"]
    assert result.zero_gradients == 0 and result.warnings[0].startswith("square breaks")


@pytest.mark.parametrize("norm", NORMS)
def test_an_ordinary_network_raises_no_warning_and_each_attack_stands_alone(norm):
    model, other = (Partial(mlp, init_mlp(jax.random.key(seed), [6, 32, 4])) for seed in (0, 1))
    y, options = np.asarray(model(X)).argmax(axis=1), {"eps": EPS[norm], "norm": norm}
    result = run(model, X, y, surrogates=[other], **options)
    assert result.warnings == () and 0 < result.worst_case < 1
    for name in ("pgd", "apgd-t", "square"):
        np.testing.assert_array_equal(run(model, X, y, attacks=[name], **options).robust, result.survived[name])


def test_only_a_clear_lead_over_all_white_box_attacks_is_a_sign():
    def signs(**broken):
        return len(ranking_signs({name.replace("_", "-"): ~np.isin(range(100), rows) for name, rows in broken.items()}))

    assert signs(pgd=range(50), square=range(51)) == 0
    assert signs(pgd=range(50), square=range(52)) == 1
    assert signs(pgd=range(20), apgd_t=range(20, 50), square=range(40)) == 0
    assert signs(pgd=range(50), square=range(40, 55)) == 0
    assert signs(pgd=range(50), square=range(40, 56)) == 1
    assert signs(square=range(50)) == 0


def test_nan_logits_are_never_robust():
    def model(x):  # Right, with no way to be wrong, until x passes 1.
        return jnp.concatenate([jnp.where(x > 1, jnp.nan, 9 - x), 0 * x], axis=1)

    result = run(model, np.float32([[0], [0.9]]), [0, 0], eps=0.5, norm=2, bounds=None)
    assert [each.tolist() for each in result.survived.values()] == [[True, False]] * 4


def test_nan_gradients_are_warned_of_and_stop_nothing():
    result = masked(lambda x: jnp.sqrt(x).sum(axis=1) - 9, X, np.zeros(64, int), eps=0.1, norm=2)
    assert f"NaN or infinite at {(X == 0).any(axis=1).sum()} of the 64" in result.warnings[0]
    assert np.isfinite(result.examples).all()


def test_square_alone_needs_no_derivative():
    def opaque(x):
        return jax.pure_callback(lambda x: linear(W, np.asarray(x)), jax.ShapeDtypeStruct((len(x), 4), x.dtype), x)

    result = run(opaque, X, labels(W), eps=0.15, norm=math.inf, attacks=["square"])
    assert result.zero_gradients is None and result.worst_case < result.clean


@pytest.mark.parametrize("scale", [1e-25, 1.0, 1e25])
@pytest.mark.parametrize("attack", ["pgd", "apgd-ce", "apgd-t"])
def test_the_result_does_not_depend_on_the_scores_scale(attack, scale):
    model = Partial(lambda w, x: x @ w, scale * jnp.array([3.0, 4.0]))
    result = run(model, [[1.0, 1.0]], [1], eps=0.5, norm=2, bounds=None, attacks=[attack])
    np.testing.assert_allclose(result.examples - 1, [[-0.3, -0.4]], atol=1e-3)


def test_a_saturated_softmax_hides_nothing():
    result = run(lambda x: 1000 * x, [[0.6, 0.4]], [0], eps=0.15, norm=math.inf)
    assert set(result.per_attack.values()) == {0}


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(NORMS), st.sampled_from([0, 1e-4, 0.4, 3]), st.sampled_from([0, 1000]), st.integers(1, 10))
def test_examples_lie_in_ball_and_box_with_no_allowance_for_rounding(norm, eps, offset, steps):
    x, bounds = np.float32([[0, 1], [0.3, 0.7], [1, 1]]) + offset, (offset, offset + 1)
    options = {"eps": eps, "norm": norm, "bounds": bounds, "steps": steps, "queries": steps}
    result = run(lambda x: x[:, 1] - x[:, 0] - 9, x, [0, 0, 0], key=jax.random.key(steps), **options)
    assert bounds[0] <= result.examples.min() <= result.examples.max() <= bounds[1]
    assert size(result.examples - x.astype(float), norm).max() <= eps


def test_normalised_data_is_refused_not_clipped():
    attacked = partial(run, lambda x: x, [[-1.7, 2.4]], [1], eps=0.1, norm=math.inf)
    with pytest.raises(ValueError, match=r"from -1.7 to 2.4, outside bounds \(0, 1\)"):
        attacked()
    np.testing.assert_allclose(attacked(bounds=None).examples, [[-1.6, 2.3]], atol=1e-6)


@pytest.mark.parametrize("norm", NORMS)
def test_float64_is_kept(norm):
    with jax.enable_x64():
        result = run(Partial(linear, W.astype(float)), X.astype(float), labels(W), eps=EPS[norm], norm=norm)
    assert result.examples.dtype == np.float64
    np.testing.assert_array_equal(result.robust, exactly_robust(W, labels(W), EPS[norm], norm, (0, 1)))


@pytest.mark.parametrize(("dtype", "norm"), [(jnp.bfloat16, math.inf), (jnp.float16, 2)])
def test_every_attack_moves_half_precision_inputs_by_the_radius_in_float32(dtype, norm):
    """Of two examples, the ball reaches the boundary of one and misses the other's, by less than their rounding."""
    eps, x = 4 / 255, jnp.array([[0.75, 0], [0.75, 1]], dtype)

    def model(x):
        return x[:, 0] - 0.75 + eps + 1e-5 * jnp.sign(x[:, 1] - 0.5)

    box = (np.array([[0, 0], [0, 1]]), np.array([[1, 0], [1, 1]]))
    result = run(model, x, [1, 1], eps=eps, norm=norm, bounds=box, surrogates=[model])
    assert [each.tolist() for each in result.survived.values()] == [[False, True]] * 6
    assert result.examples.dtype == np.float32
    assert size(result.examples - np.asarray(x, float), norm).max() <= eps


def test_none_leaves_a_side_of_the_bounds_open():
    result = run(lambda x: x[:, 1] - x[:, 0] - 9, [[0.2, 0.8]], [0], eps=0.5, norm=math.inf, bounds=(0, None))
    np.testing.assert_allclose(result.examples, [[0, 1.3]], atol=1e-6)


def exact_attack(w, norm):
    """For one output, with no box."""
    direction = np.sign(w[:, 0]) if norm == math.inf else w[:, 0] / np.linalg.norm(w)

    def attack(model, x, y, key, eps):
        x += np.float32(eps) * np.outer(1 - 2 * y, direction)  # In place, and rounded to either side of the sphere.
        return x

    return attack


@pytest.mark.parametrize("norm", NORMS)
def test_extra_attacks_reach_the_closed_form_alone_or_beside_the_others(norm):
    w, eps, x = W[:, :1], EPS[norm], X.copy()
    attacked = partial(run, Partial(linear, w), x, labels(w), eps=eps, norm=norm, bounds=None)
    exact = exactly_robust(w, labels(w), eps, norm, None)
    extras = {
        "exact": exact_attack(w, norm),
        "own pgd": partial(advbias.pgd, norm=norm, steps=1, step_size=1000, bounds=None),
        "idle": lambda model, x, y, rng: x,
    }
    alone = attacked(attacks=[], extra_attacks=extras)
    assert alone.per_attack == {"exact": exact.mean(), "own pgd": exact.mean(), "idle": alone.clean}
    np.testing.assert_array_equal(alone.robust, exact)
    assert size(alone.examples - X.astype(float), norm).max() <= eps and np.array_equal(x, X)
    weak = {"attacks": ["square"], "queries": 1}
    square, both = attacked(**weak), attacked(extra_attacks=extras, **weak)
    assert both.per_attack == square.per_attack | alone.per_attack
    assert both.worst_case == exact.mean() < square.worst_case


def test_an_extra_attack_gets_all_inputs_and_the_key_in_one_call(monkeypatch):
    monkeypatch.setattr(audit, "_GROUP", 1)
    w, calls = W[:, :1], []
    points = exact_attack(w, 2)(None, X.copy(), labels(w), KEY, 0.3)
    extras = {"saved": lambda model, x, y, key: calls.append((len(x), key is KEY)) or points}
    options = {"eps": 0.3, "norm": 2, "bounds": None, "batch_size": 3, "attacks": []}
    result = run(Partial(linear, w), X, labels(w), extra_attacks=extras, **options)
    assert calls == [(64, True)]
    np.testing.assert_array_equal(result.robust, exactly_robust(w, labels(w), 0.3, 2, None))


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(
    ("attack", "cause"),
    [
        (lambda model, x, y, key: x + 0.1001 * np.eye(6)[0] * np.sign(0.5 - x), "left the ball.* 0.1001 .* eps is 0.1"),
        (lambda model, x, y, key: x - 0.001, "left the bounds.* -0.001"),
        (lambda model, x, y, key: x[0], r"shape \(64, 6\), got float32 of shape \(6,\)"),
        (lambda model, x, y, key: (x, y), "got a tuple"),
        (lambda model, x, y, key: x + 0j, "real array"),
        (lambda model, x, y, key: x * np.nan, "holds NaN"),
        (lambda model, x, y: x, r"must take \(model, x, y, key\)"),
    ],
)
def test_a_faulty_extra_attack_is_named(attack, cause, norm):
    with pytest.raises((ValueError, TypeError), match=f"extra attack 'mine'.*{cause}"):
        run(Partial(linear, W), X, labels(W), eps=0.1, norm=norm, attacks=[], extra_attacks={"mine": attack})


def in_numpy(w):
    def model(x):
        assert type(x) is np.ndarray
        x -= 0.5  # The audit's own points must not change with it.
        return x @ w

    return model


@pytest.mark.parametrize("outputs", [1, 4])
def test_a_model_that_jax_cannot_trace_meets_square_transfer_and_extra_attacks(outputs):
    w = W[:, :outputs]
    attacked = partial(run, x=X, y=labels(w), eps=0.15, norm=math.inf, bounds=None, surrogates=[Partial(linear, w)])
    options = {"attacks": ["square", "transfer-t"], "extra_attacks": {"idle": lambda model, x, y, key: x}}
    opaque, traced = (attacked(model, **options) for model in (in_numpy(w), Partial(linear, w)))
    np.testing.assert_array_equal(opaque.survived["transfer-t:0"], exactly_robust(w, labels(w), 0.15, math.inf, None))
    assert opaque.per_attack == traced.per_attack and opaque.zero_gradients is None


def test_square_equals_the_closed_form_for_a_scikit_learn_model():
    y = labels(W[:, :1])
    fitted = LogisticRegression().fit(X, y)
    exact = (2 * y - 1) * fitted.decision_function(X) > 0.1 * np.abs(fitted.coef_).sum()
    options = {"eps": 0.1, "norm": math.inf, "bounds": None, "attacks": ["square"], "queries": 300}
    np.testing.assert_array_equal(run(fitted.decision_function, X, y, **options).robust, exact)
    assert 0 < exact.mean() < fitted.score(X, y)
    assert "not logits" in masked(fitted.predict_proba, X, y, **options).warnings[0]
    with pytest.raises(TypeError, match=r"cannot trace the model.* for pgd to follow"):
        advbias.pgd(fitted.decision_function, X, y, eps=0.1, norm=2, steps=1, step_size=0.1)


@pytest.mark.parametrize("dtype", [float, int, bool, str])
@pytest.mark.parametrize("low", [-1, 0])
def test_a_black_box_that_returns_labels_is_refused(dtype, low):
    """Each input is within reach of the boundary, but only in one corner of 200 dimensions."""
    rng = np.random.default_rng(0)
    w, y = rng.choice([-1.0, 1.0], 200), np.arange(8) % 2
    x = 0.5 + 0.09 * np.outer(2 * y - 1, w)
    attacked = partial(run, x=x, y=y, eps=0.1, norm=math.inf)
    with pytest.raises(ValueError, match="returns labels"):
        attacked(lambda x: np.where((x - 0.5) @ w > 0, 1, low).astype(dtype), attacks=["square"])
    if dtype is float:
        with pytest.raises(ValueError, match="returns labels"):
            attacked(lambda x: jnp.where((x - 0.5) @ w > 0, 1.0, low))


class Lending:
    """As Keras's `predict`, it gives its weights away during a call, and an error loses them."""

    def __init__(self):
        self.w = W

    def predict(self, x):
        w, self.w = self.w, None
        outputs, self.w = np.asarray(linear(w, x)), w
        return outputs


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_model_that_a_trace_would_destroy_is_only_called(dtype):
    net, x, options = Lending(), X.astype(dtype), {"eps": 0.15, "norm": math.inf}
    found, expected = (run(f, x, labels(W), attacks=["square"], **options) for f in (net.predict, Partial(linear, W)))
    assert found.per_attack == expected.per_attack
    for attack in (run, partial(advbias.pgd, steps=1, step_size=0.1)):
        with pytest.raises(TypeError, match="cannot trace the model"):
            attack(net.predict, x, labels(W), **options)
    assert net.w is W


def test_square_compiles_a_jitted_model():
    assert not Classifier(partial(jax.jit(linear), W), X[0], 8, needs_gradient=False).is_black_box


curve = partial(advbias.robustness_curve, key=KEY, steps=20, queries=20, batch_size=64)


@pytest.mark.parametrize(("norm", "bounds"), [(2, None), (math.inf, (X - 0.1, None))], ids=["l2", "own boxes"])
def test_the_curve_is_the_closed_form_at_each_radius_in_order(norm, bounds):
    model, y, box = Partial(linear, W), labels(W), bounds and (bounds[0], 9)
    result = curve(model, X, y, radii=[0.3, 0, 0.05, 0.3, 0.15], norm=norm, bounds=bounds)
    assert result.radii.tolist() == [0, 0.05, 0.15, 0.3]
    exact = [exactly_robust(W, y, radius, norm, box) for radius in result.radii]
    np.testing.assert_array_equal(result.broken_at > result.radii[:, None], exact)
    np.testing.assert_array_equal(result.worst_case, np.mean(exact, axis=1))
    assert result.clean == result.worst_case[0] == 60 / 64 and (np.diff(result.worst_case) < 0).all()
    np.testing.assert_array_equal(correct(model, result.examples, y), exact[-1])
    assert (size(result.examples - X.astype(float), norm) <= np.minimum(result.broken_at, 0.3)).all()


@pytest.mark.parametrize(
    "wrap", [lambda attack: attack, lambda attack: partial(attack, eps=0.2)], ids=["default", "bound"]
)
def test_the_curve_tells_an_extra_attack_the_radius_and_gives_it_only_the_survivors(wrap):
    w, seen = W[:, :1], {}

    def spy(model, x, y, key, eps=0.01):
        seen[eps] = x.copy()
        return exact_attack(w, 2)(model, x, y, key, eps)

    options = {"norm": 2, "bounds": None, "attacks": [], "extra_attacks": {"spy": wrap(spy)}}
    result = curve(in_numpy(w), X, labels(w), radii=[0, 0.1, 0.3, 9, 10], **options)
    assert list(seen) == [0.1, 0.3, 9] and result.worst_case[-2:].tolist() == [0, 0]
    for before, radius in [(0, 0.1), (0.1, 0.3), (0.3, 9)]:
        np.testing.assert_array_equal(seen[radius], X[exactly_robust(w, labels(w), before, 2, None)])


def test_the_curve_warns_once_and_ranks_attacks_by_shares_of_all_examples():
    def model(x):  # No gradient. Of 200 inputs, 190 are clean errors, and one more is within reach at radius 0.2.
        return 1.0 * (x > 0.5) - 0.5

    x, extras = np.float32([0.9] * 190 + [0.35] + [0] * 9)[:, None], {"up": lambda model, x, y, key, eps: x + eps}
    options = {"norm": 2, "bounds": None, "attacks": ["pgd"], "restarts": 1, "extra_attacks": extras}
    with pytest.warns(GradientMaskingWarning, match="At radius 0.1: The gradient is zero") as raised:
        result = curve(model, x, np.zeros(200), radii=[0.1, 0.2], **options)
    assert len(raised) == len(result.warnings) == 1 and result.worst_case.tolist() == [10 / 200, 9 / 200]


@pytest.mark.parametrize("changes", [{"radii": each} for each in ([], 0.1, [-1], [math.nan], [[0, 1]])] + [{"eps": 1}])
def test_bad_radii_are_named(changes):
    with pytest.raises(ValueError, match="radii must"):
        curve(Partial(linear, W), X, labels(W), norm=2, **{"radii": [0.1], **changes})


def test_verdicts_are_made_at_the_highest_precision():
    seen = set()

    def model(x):
        seen.add(jax.make_jaxpr(jax.lax.dot)(W.T, W).eqns[0].params["precision"])
        return linear(W, x)

    run(model, X, labels(W), eps=0.15, norm=math.inf, steps=1, queries=1, attacks=["pgd"])
    correct(model, X, labels(W))
    assert seen == {(jax.lax.Precision.HIGHEST,) * 2}


def test_an_example_fares_alike_alone_and_in_a_batch_and_batch_statistics_are_refused():
    x = np.random.default_rng(2).uniform(size=(8, 6, 6, 1)).astype(np.float32)
    net = ResNet(classes=3, width=4, stages=1, blocks=1)
    params, state = net.init(KEY, x)
    params["head"]["w"] = jax.random.normal(KEY, (4, 3))
    model, before = Partial(net.frozen(state), params), jax.tree.map(np.array, state)
    y, options = np.asarray(jax.jit(model)(x)).argmax(axis=1), {"eps": 0.1, "norm": 2, "steps": 5, "batch_size": 3}
    together = run(model, x, y, **options)
    for k in (0, 7):
        np.testing.assert_allclose(run(model, x[[k]], y[[k]], **options).examples[0], together.examples[k], atol=1e-5)
    jax.tree.map(np.testing.assert_array_equal, state, before)
    with pytest.raises(ValueError, match="depends on the rest of its batch"):
        run(lambda x: net(params, x, state, True)[0], x, y, **options)


def test_groups_change_nothing(monkeypatch):
    attacked = partial(run, Partial(linear, W), X, labels(W), eps=0.15, norm=math.inf, batch_size=3, steps=5)
    whole = attacked(bounds=(X - 0.1, X + 0.2))
    monkeypatch.setattr(audit, "_GROUP", 1)
    parts = attacked(bounds=(X - 0.1, X + 0.2))
    assert parts.per_attack == whole.per_attack
    np.testing.assert_array_equal(parts.examples, whole.examples)


def test_rebound_weights_are_used_and_nothing_compiles_again():
    w = W[:, 0]
    attacked = partial(run, lambda x: x @ w - 20, y=np.zeros(64, int), x=X, eps=0.1, norm=math.inf, bounds=None)
    first, programs = attacked().examples - X, compiling._executables.cache_info().misses
    w = -w
    second = attacked(x=X[:9], y=np.zeros(9, int), eps=0.2, key=jax.random.PRNGKey(1)).examples - X[:9]
    np.testing.assert_allclose(second, -2 * first[:9], atol=1e-6)
    assert compiling._executables.cache_info().misses == programs


def test_an_attack_that_leaves_the_ball_is_caught(monkeypatch):
    monkeypatch.setattr(audit, "square", lambda search, rng, queries: search.score(search.region.x + 0.11))
    with pytest.raises(RuntimeError, match="square left the ball"):
        run(Partial(linear, W), X, labels(W), eps=0.1, norm=math.inf, bounds=None)


@pytest.mark.parametrize(("successes", "trials"), [(0, 1), (0, 20), (7, 20), (20, 20), (4321, 10_000)])
def test_the_interval_is_clopper_pearsons(successes, trials):
    assert clopper_pearson(successes, trials) == pytest.approx(binomtest(successes, trials).proportion_ci(0.95))


def test_the_interval_is_that_of_the_worst_case():
    result = run(Partial(linear, W), X, labels(W), eps=0.15, norm=math.inf)
    assert result.interval == pytest.approx(binomtest(result.robust.sum(), 64).proportion_ci(0.95))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"eps": -0.1}, "eps must be .* not negative"),
        ({"step_size": math.nan}, "step_size must be"),
        ({"norm": 1}, "norm must be 2 or inf"),
        *[({name: 0}, f"{name} must be a whole") for name in ("steps", "restarts", "queries", "targets", "batch_size")],
        ({"x": np.full((64, 6), np.nan)}, "x holds NaN"),
        ({"x": X[:0]}, "at least one input"),
        ({"y": np.zeros(63, int)}, "y must have shape"),
        ({"y": np.full(64, 4)}, "class indices from 0 to 3, got 4"),
        ({"model": lambda x: x.sum()}, "one array"),
        ({"model": lambda x: (linear(W, x), {})}, "one array.* got a tuple"),
        ({"attacks": ["fab"]}, "one or more of pgd, apgd-ce"),
        ({"attacks": {"pgd": pytest.fail}}, "must be a list.* extra_attacks"),
        ({"extra_attacks": {"weak": partial(advbias.pgd, eps=0.02)}}, "'weak' binds eps=0.02, but the audit's is 0.1"),
        ({"model": Partial(linear, WITH_NAN)}, "the model gives NaN or infinity for 64 of the 64 inputs.* weights"),
        ({"model": in_numpy(WITH_NAN), "attacks": ["square"]}, "the model gives NaN"),
        ({"surrogates": [Partial(linear, WITH_NAN)]}, "surrogate 0 gives NaN"),
        ({"model": lambda x: x @ W + np.array([0, np.inf, 0, 0], np.float32)}, "the model gives NaN or infinity"),
        ({"attacks": "pgd"}, "must be a list"),
        ({"attacks": []}, "one or more"),
        ({"attacks": advbias.pgd}, "must be a list"),
        ({"attacks": [advbias.pgd]}, "must be a list"),
        *[({name: [1, 2]}, f"{name} must be a single") for name in ("eps", "step_size", "queries", "batch_size")],
        *[({"extra_attacks": {name: pytest.fail}}, "name of a built-in") for name in ("square", "transfer:0")],
        *[({"extra_attacks": each}, "must map names") for each in ([len], len, {"a": 1}, {0: len})],
        ({"model": in_numpy(W)}, r"cannot trace the model.* pgd, apgd-ce, apgd-t to follow.*attacks=\['square'\]"),
        ({"surrogates": {"old": in_numpy(W)}}, "cannot trace surrogate 'old'.* transfer, transfer-t to follow"),
        ({"model": lambda x: (x - np.asarray(x).mean(axis=0)) @ W, "attacks": ["square"]}, "couples examples"),
        ({"key": 0}, "key must be one JAX random key"),
        ({"x": X.astype(np.float16), "model": lambda x: jax.lax.mul(x, np.float16(1))}, "takes only float16"),
        ({"attacks": ["transfer"]}, "needs surrogates"),
        ({"attacks": ["pgd"], "surrogates": [Partial(linear, W)]}, "surrogates unused"),
        ({"surrogates": Partial(linear, W)}, r"pass \[surrogate\]"),
        ({"surrogates": {"parent": Partial(linear, W[:, :3])}}, "'parent' has 3 classes, but the model has 4"),
    ],
)
def test_bad_input_is_named(changes, cause):
    arguments = {"model": Partial(linear, W), "x": X, "y": labels(W), "eps": 0.1, "norm": 2}
    with pytest.raises((ValueError, TypeError), match=cause):
        run(**{**arguments, **changes})
