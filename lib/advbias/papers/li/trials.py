"""One training run of a network with one hidden layer on two classes: its settings, its presets and its curves."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cache, partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from advbias import norms
from advbias.attacks.projected_gradient import pgd
from advbias.models import Params, class_logits
from advbias.nets.loop import batches_in
from advbias.nets.training import train
from advbias.notebook.data.images import Images
from advbias.notebook.work.ingredients import Network

RECORDS = 16  # The curves have this many points after the start, evenly spaced.
MEASURES = ("train_loss", "train_accuracy", "test_loss", "test_accuracy")

_LOSSES = {"logistic": lambda margins: jax.nn.softplus(-margins), "exponential": lambda margins: jnp.exp(-margins)}


@dataclass(frozen=True)
class Ascent:
    """Projected gradient ascent from the clean image. A step has length `step_size` in the attack's norm.

    With `raw`, a step is instead `step_size` times the gradient of the image's own loss.
    """

    norm: float
    radius: float
    steps: int
    step_size: float
    raw: bool = False


@dataclass(frozen=True)
class Trial:
    """The settings of one training run. Those with one seed share their start and their batches."""

    width: int
    seed: int
    epochs: float
    attack: Ascent | None = None
    learning_rate: float = 1e-5
    batch_size: int = 128
    loss: Literal["logistic", "exponential"] = "logistic"
    reduction: Literal["sum", "mean"] = "sum"
    activation: Literal["relu", "tanh"] = "relu"
    initialisation: Literal["he", "small", "fixed"] = "he"
    pixels: Literal["unit", "standardised"] = "unit"


def presets(trial: Trial) -> dict[str, Any]:
    import optax  # Not above, where it would slow the start of each notebook on linear classifiers.

    net = _network(trial.width, trial.activation, trial.initialisation)
    return {"net": net, "optimizer": optax.sgd(trial.learning_rate), **_objectives(trial.loss, trial.reduction)}


@cache
def _network(width: int, activation: str, initialisation: str) -> Network:
    sigma: Any = {"relu": jax.nn.relu, "tanh": jnp.tanh}[activation]

    def layer(key: jax.Array, n: int, units: int) -> tuple[jax.Array, jax.Array]:
        gain = {"he": 2, "small": 1 / 3, "fixed": 0.01 * n}[initialisation]
        return jax.random.normal(key, (n, units)) * n**-0.5 * gain**0.5, jnp.zeros(units)

    def initialise(key: jax.Array, x: jax.Array) -> Params:
        first, second = jax.random.split(key)
        return layer(first, x[0].size, width), layer(second, width, 1)

    def apply(weights: Params, x: jax.Array) -> jax.Array:
        (W, b), (v, a) = weights
        return sigma(x.reshape(len(x), -1) @ W + b) @ v + a

    return Network(initialise, apply)


@cache
def _objectives(loss: str, reduction: str) -> dict[str, Any]:
    def losses(logits: jax.Array, y: jax.Array) -> jax.Array:
        return _LOSSES[loss](_margins(logits, y))

    def attack(model: Any, x: jax.Array, y: jax.Array, key: jax.Array, bounds: Any, **settings: Any) -> jax.Array:
        norm, radius, steps, step_size, raw = vars(Ascent(**settings)).values()
        if not raw:  # Either loss falls with the margin, so a normalised step is the same for both.
            return pgd(model, x, y, eps=radius, norm=norm, steps=steps, step_size=step_size, bounds=bounds)
        if norm != 2:
            raise ValueError(f"raw steps need the norm 2, got {norm}")

        def step(_: int, z: jax.Array) -> jax.Array:
            delta = z + step_size * jax.grad(lambda z: losses(model(z), y).sum())(z) - x
            size = jnp.linalg.vector_norm(delta, axis=(1, 2, 3), keepdims=True)
            return jnp.clip(x + delta * jnp.where(size > radius, radius / size, 1), *bounds)

        return jax.lax.fori_loop(0, steps, step, x)

    total: Any = {"sum": jnp.sum, "mean": jnp.mean}[reduction]
    return {"loss": lambda logits, y: total(losses(logits, y)), "attack": attack}


def train_curves(trial: Trial, images: Images, parts: Mapping[str, Any]) -> dict[str, Any]:
    (x, x_test, bounds), y, net, loss = scaled_inputs(images, trial.pixels), images.y_train, parts["net"], parts["loss"]
    splits = [(jnp.asarray(x), y), (jnp.asarray(x_test), images.y_test)]
    init_key, order_key = jax.random.split(jax.random.key(trial.seed))
    per_epoch = math.ceil(len(x) / trial.batch_size)
    total = batches_in(trial.epochs, per_epoch)
    steps = np.unique(np.linspace(0, total, RECORDS + 1).round().astype(int))
    settings = asdict(trial.attack) if trial.attack else {}
    perturb = partial(_perturb, net=net, attack=parts["attack"], bounds=bounds, **settings)

    def attack(model: Any, x: np.ndarray, y: np.ndarray, key: jax.Array) -> jax.Array:
        # `train` binds the weights first. As an argument they spare tracing the attack for each batch, which takes
        # longer than running it on a narrow network.
        return perturb(model.args[0], x, y, key)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "training diverged")  # Here that is a result, and is returned.
        training = train(
            partial(_logits, net),
            net.init(init_key, x[: trial.batch_size])[0],
            x,
            y,
            optimizer=getattr(parts["optimizer"], "value", parts["optimizer"]),
            epochs=total / per_epoch,
            key=order_key,
            batch_size=trial.batch_size,
            attack=attack if trial.attack else None,
            record=steps / per_epoch,
            keep=lambda weights: np.ravel([_scores(weights, *split, net, loss) for split in splits]),
            loss=loss,
        )
    curves = np.full((len(steps), len(MEASURES)), np.nan)
    curves[: len(training.checkpoints)] = list(training.checkpoints.values())
    overflowed = ~np.isfinite(curves).all(axis=1)
    curves[overflowed] = np.nan
    diverged = training.diverged or overflowed.any()
    reach, x, y = math.nan if diverged else 0.0, x[: trial.batch_size], y[: trial.batch_size]
    if trial.attack and not diverged:
        moves = np.asarray(perturb(training.params, x, y, order_key)) - x
        reach = float(norms.norm(moves.reshape(len(x), -1), trial.attack.norm).mean())
    return {"step": steps, **dict(zip(MEASURES, curves.T, strict=True)), "reach": reach, "diverged": diverged}


def scaled_inputs(images: Images, pixels: str) -> tuple[np.ndarray, np.ndarray, tuple[float, float]]:
    """Both splits, and the values of black and white."""
    x, x_test = images.x_train, images.x_test
    shift, scale = {"unit": lambda: (0, 1), "standardised": lambda: (x.mean(), x.std())}[pixels]()
    x, x_test, (black, white) = ((values - shift) / scale for values in (x, x_test, np.array([0, 1], x.dtype)))
    return x, x_test, (float(black), float(white))


def _logits(net: Any, weights: Params, x: jax.Array) -> jax.Array:
    return class_logits(net(weights, x, {}, False)[0], len(x))


def _margins(logits: jax.Array, y: jax.Array) -> jax.Array:
    return (2 * y - 1) * (logits[:, 1] - logits[:, 0])


@partial(jax.jit, static_argnames=("net", "attack", "norm", "steps", "raw"))
def _perturb(weights: Params, x: Any, y: Any, key: jax.Array, *, net: Any, attack: Any, **settings: Any) -> jax.Array:
    return attack(partial(_logits, net, weights), x, y, key=key, **settings)


@partial(jax.jit, static_argnames=("net", "loss"))
def _scores(weights: Params, x: jax.Array, y: jax.Array, net: Any, loss: Any) -> jax.Array:
    """The mean loss and the accuracy. In pieces, as the widest hidden layer takes 3 GB on all the digits."""
    logits = jax.lax.map(lambda image: _logits(net, weights, image[None])[0], x, batch_size=1024)
    return jnp.stack([jax.vmap(loss)(logits[:, None], y[:, None]).mean(), (_margins(logits, y) > 0).mean()])
