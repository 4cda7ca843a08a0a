"""The pretrained network of notebooks 24 and 25. Notebook 24's meets PyTorch's in tests/test_pytorch.py."""

import ast
from pathlib import Path

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

SCRIPT = Path(__file__).parents[2] / "notebooks/24_pretrained_model.py"
WEIGHTS = {name: np.ones(2, np.float16) for name in ("conv1.weight", "bn1.running_var", "layer1.0.conv2.weight")}


def definitions(script):
    """A notebook's imports and functions, with nothing run."""
    body = ast.parse(script.read_bytes()).body
    names, kept = {}, [node for node in body if isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef)]
    exec(compile(ast.Module(kept, []), script, "exec"), names)
    return names


@pytest.fixture(scope="module")
def page():
    return definitions(SCRIPT)


def test_notebook_25_has_the_same_network_and_in_training_the_statistics_of_its_batch(page):
    rng, tuning = np.random.default_rng(0), definitions(SCRIPT.with_name("25_pretrained_audit.py"))
    saved = {
        name: a if a.ndim == 4 else np.float32(rng.uniform(0.5, 1.5, a.shape)) for name, a in page["stand_in"]().items()
    }
    w, state = tuning["start_from"](saved | {"fc.weight": np.ones((5, 32)), "bn1.num_batches_tracked": np.array(7)}, 3)
    assert w["head"].shape == (32, 3) and len(w) + len(state) == len(saved) + 1
    x, net = rng.random((4, 14, 14, 3), np.float32), jax.jit(tuning["resnet"], static_argnums=3)
    w["head"], standardised = np.eye(32), np.float32((x - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])
    with jax.default_matmul_precision("highest"):
        expected = jax.jit(page["features"])(saved, standardised)
        np.testing.assert_allclose(net(w, x, state, False)[0], expected, rtol=1e-4, atol=1e-5)
        in_training, averaged = net(w, x, state, True)
        seen = {name: (averaged[name] - 0.9 * state[name]) / 0.1 for name in state}
        np.testing.assert_allclose(net(w, x, seen, False)[0], in_training, rtol=1e-3, atol=1e-4)
        np.testing.assert_allclose(net(w, x, averaged, True)[0], in_training, rtol=1e-6)


def test_loading_drops_the_old_head_and_the_counters(page, tmp_path):
    save_file(WEIGHTS | {"fc.weight": np.ones((3, 2)), "bn1.num_batches_tracked": np.array(7)}, tmp_path / "net")
    loaded, _ = page["load"](tmp_path / "net", "net")
    assert {name: a.dtype for name, a in loaded.items()} == dict.fromkeys(WEIGHTS, np.float32)


@pytest.mark.parametrize("other", ["layer1.0.conv3.weight", "layer1.0.se.fc1.weight", "conv1.0.weight"])
def test_a_network_with_layers_that_would_be_skipped_is_refused(page, tmp_path, other):
    save_file(WEIGHTS | {other: np.ones(2)}, tmp_path / "net")
    with pytest.raises(ValueError, match="net is no ResNet-18"):
        page["load"](tmp_path / "net", "net")


def test_the_left_out_error_is_that_of_fitting_again_without_each_image(page):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(9, 4)), rng.normal(size=(9, 3))

    def error(i):
        rest, labels = np.delete(x, i, axis=0), np.delete(y, i, axis=0)
        return x[i] @ np.linalg.solve(rest.T @ rest + 0.3 * np.eye(4), rest.T @ labels) - y[i]

    expected = np.square([error(i) for i in range(9)]).mean()
    assert page["left_out_error"](x @ x.T, y, 0.3) == pytest.approx(expected, rel=1e-10)
