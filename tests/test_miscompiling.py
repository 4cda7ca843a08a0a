"""Plain jax.jit miscompiles a mapped product in JAX 0.10. XLA's flags are a process's, so each test starts one."""

import subprocess
import sys

MODEL = """
import advbias, jax, numpy as np
rng = np.random.default_rng(0)
w, x = rng.normal(size=(3, 3)).astype("f"), rng.normal(size=(64, 1250, 3)).astype("f")
model = lambda x: jax.vmap(lambda p: jax.numpy.tanh(w @ p).sum())(x.reshape(-1, 3)).reshape(len(x), -1).mean(axis=1)
truth = np.tanh(x @ w.T).sum(axis=2).mean(axis=1)
"""


def value_of(expression, first=""):
    return float(subprocess.check_output([sys.executable, "-c", f"{first}{MODEL}print({expression})"], text=True))


def test_the_audit_judges_clouds_of_points_rightly():
    audit = "advbias.robust_accuracy(model, x, truth > 0, eps=0, norm=2, key=jax.random.key(0), bounds=None)"
    assert value_of(f"{audit}.clean") == 1


def test_a_notebooks_own_jit_is_right_and_its_environment_unchanged():
    first = "import os; flags = os.getenv('XLA_FLAGS'); import advbias.notebook; assert os.getenv('XLA_FLAGS') == flags"
    assert value_of("abs(jax.jit(model)(x) - truth).max()", first) < 1e-6
