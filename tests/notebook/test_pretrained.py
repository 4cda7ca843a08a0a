"""The pretrained network of notebooks 24 and 25. Notebook 24's meets PyTorch's in tests/test_pytorch.py."""

import ast
import hashlib
from pathlib import Path

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

import advbias
from advbias.notebook import Images, Network
from advbias.papers import loo

SCRIPT = Path(__file__).parents[2] / "notebooks/24_pretrained_model.py"
WEIGHTS = {name: np.ones(2, np.float16) for name in ("conv1.weight", "bn1.running_var", "layer1.0.conv2.weight")}


def definitions(script, **names):
    """A notebook's imports and functions, with nothing run. `names` stand for its other globals."""
    body = ast.parse(script.read_bytes()).body
    kept = [node for node in body if isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef)]
    exec(compile(ast.Module(kept, []), script, "exec"), names)
    return names


@pytest.fixture(scope="module")
def page():
    return definitions(SCRIPT)


def test_notebook_25_has_the_same_network_and_in_training_the_statistics_of_its_batch(page, scale):
    rng = np.random.default_rng(0)
    saved = {
        name: a if a.ndim == 4 else np.float32(rng.uniform(0.5, 1.5, a.shape)) for name, a in page["stand_in"]().items()
    }
    w, state = scale["start_from"](saved | {"fc.weight": np.ones((5, 32)), "bn1.num_batches_tracked": np.array(7)}, 3)
    assert w["head"].shape == (32, 3) and len(w) + len(state) == len(saved) + 1
    x, net = rng.random((4, 14, 14, 3), np.float32), jax.jit(scale["resnet"], static_argnums=3)
    w["head"], standardised = np.eye(32), np.float32((x - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])
    with jax.default_matmul_precision("highest"):
        expected = jax.jit(page["features"])(saved, standardised)
        np.testing.assert_allclose(net(w, x, state, False)[0], expected, rtol=1e-4, atol=1e-5)
        in_training, averaged = net(w, x, state, True)
        seen = {name: (averaged[name] - 0.9 * state[name]) / 0.1 for name in state}
        np.testing.assert_allclose(net(w, x, seen, False)[0], in_training, rtol=1e-3, atol=1e-4)
        np.testing.assert_allclose(net(w, x, averaged, True)[0], in_training, rtol=1e-6)


@pytest.fixture
def scale():
    hub = {"REPOSITORY": "some/net", "REVISION": "abc", "DIGEST": "0" * 8}
    return definitions(SCRIPT.with_name("25_scale.py"), **hub, fine_tuning_rate=0.005, NETWORK=None, longer=None)


@pytest.mark.parametrize("clean_update", [True, False])
def test_each_parents_rate_reaches_zero_at_its_last_update(scale, clean_update, tmp_path):
    (study,) = loo.studies({"clean_update": clean_update, "train_size": 320, "epochs": 4, "out": tmp_path})

    # Under a constant gradient Adam steps by its rate, whose mean over the whole schedule is half of its peak.
    x, y = np.ones((320, 1), np.float32), np.zeros(320, int)
    for kernel, updates in (("benign", 40), ("adversarial", 80 if clean_update else 40)):
        options = {"loss": lambda outputs, y: -outputs.mean(), "epochs": 4, "batch_size": 32, "key": jax.random.key(0)}
        if kernel == "adversarial":
            options |= {"attack": lambda model, x, y, key: x, "clean_update": clean_update}
        optimizer = scale["with_network"](study, "pretrained", kernel).optimizer
        run = advbias.train(lambda w, x: x @ w, np.zeros((1, 2), np.float32), x, y, optimizer=optimizer, **options)
        np.testing.assert_allclose(run.params, scale["fine_tuning_rate"] * updates / 2, rtol=1e-3)


def test_the_weights_are_fetched_only_to_start_and_must_be_those_that_the_caption_names(scale, tmp_path, monkeypatch):
    save_file({"conv1.weight": np.ones((4, 3, 7, 7)), "fc.weight": np.ones((5, 4))}, tmp_path / "net")
    asked, (study,) = [], loo.studies({"out": tmp_path})

    def hub(repository, name, revision):
        asked.append((repository, revision))
        return tmp_path / "net"

    monkeypatch.setattr("huggingface_hub.hf_hub_download", hub)
    net = scale["with_network"](study, "pretrained").net
    assert str(net) == "some/net (SHA-256 00000000)" and not asked
    with pytest.raises(ValueError, match="would name the weights 00000000"):
        net.init(jax.random.key(0), None)
    scale["DIGEST"] = hashlib.sha256((tmp_path / "net").read_bytes()).hexdigest()[:8]
    assert net.init(jax.random.key(0), None)[0]["head"].shape == (4, 10) and set(asked) == {("some/net", "abc")}


def test_the_probe_is_the_centered_child_of_the_last_layer_alone(scale, tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.random((32, 2, 2, 1), np.float32), np.arange(32) % 2
    start = {"body": np.float32(rng.normal(size=(4, 6))), "head": np.float32(rng.normal(size=(6, 2)))}
    net = Network(lambda key, x: start, lambda w, x: jax.nn.relu(x.reshape(-1, 4) @ w["body"]) @ w["head"])
    own = {"data": Images("Noise", 2, x, y, x, y), "net": net}
    (study,) = loo.studies({"batch_size": 8, "out": tmp_path}, lambda data, eps: own)
    parent = study.parent("benign", 0, epoch=0)
    g = advbias.centered(lambda head, x: parent.frozen({**start, "head": head}, x), start["head"])
    schedule = {"optimizer": study.second_optimizer, "epochs": 2, "key": study.key(0, "child")}
    expected = g(advbias.train(g, start["head"], **study.training("benign"), **schedule).params, x)
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(scale["probe"](study, parent, "benign", 2)(x), expected, atol=1e-5)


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
