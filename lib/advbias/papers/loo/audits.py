"""A study's model under stronger attacks, and a look at why the plain one can fail."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.tree_util import Partial

from advbias import norms
from advbias._engine.retracing import retraced
from advbias.attacks.audit import Audit
from advbias.attacks.classifier import Classifier
from advbias.attacks.masking import WHITE_BOX, GradientMaskingWarning
from advbias.models import Model
from advbias.nets.activations import has_relu
from advbias.nets.surrogates import centered_surrogate
from advbias.papers.loo.trained import Trained

if TYPE_CHECKING:
    from advbias.papers.loo.study import Study

_LEAST = {"restarts": 1, "targets": 1, "queries": 1}


def surrogates(study: "Study", model: Trained, gate_slope: float, hs: Sequence[float]) -> dict[str, Model]:
    """What a centered model is attacked through: its parent, soft gates, and a central difference for each of `hs`."""
    if model.dynamics != "centered":
        return {}
    parent = Partial(model.frozen, model.anchor)
    is_gated = has_relu(parent, np.zeros((2, *study.source.shape), np.float32))
    gates = {"gates": Partial(model.with_soft_gates(gate_slope))} if is_gated else {}
    differences = {f"difference {h:g}": centered_surrogate(model.frozen, model.anchor, h) for h in hs}
    return {"parent": parent, **gates, **{name: Partial(each, model.params) for name, each in differences.items()}}


def audit(
    study: "Study", model: Trained, gate_slope: float, hs: Sequence[float], *, matched: bool = False, **budget: int
) -> dict[str, Any]:
    """For each test image: `clean`, `robust` under `test_attack`, each attack of `robust_accuracy`, and `worst`.

    `budget` is the audit's `restarts`, `targets` and `queries`, each 1 by default. With `matched`, only PGD runs, on
    the model and on each surrogate, with `test_attack`'s number and size of steps.
    """
    found, guides = _under_the_test_attack(study, model), surrogates(study, model, gate_slope, hs)
    once = {"step_size": study.effort["step_size"], "attacks": ["pgd", "transfer"] if guides else ["pgd"]}
    options = ({"restarts": 1, **once} if matched else _LEAST) | budget
    result = _audit(study, model, slice(None), surrogates=guides, **options)
    return {**found, **result.survived, "worst": result.robust & found["robust"], "masking_signs": len(result.warnings)}


def worst_case(
    study: "Study", model: Trained, gate_slope: float, hs: Sequence[float], rival: Trained | None = None, **budget: Any
) -> dict[str, Any]:
    """The `clean`, `robust` and `worst` of `audit`, for less: each attack gets only the images that are left.

    No attack on an image depends on the other images, so `worst` is the full audit's. `after NAME` has the images that
    were left after that attack. Those that break the most for their cost come first. Last, the model faces the
    gradients of any `rival` and of the rival's surrogates, so that the two can be compared under the same attacks.
    """
    found, guides = _under_the_test_attack(study, model), surrogates(study, model, gate_slope, hs)
    in_order = sorted(guides, key=lambda name: name == "parent")
    turns: dict[str, Any] = {name: {"attacks": ["transfer"], "surrogates": {name: guides[name]}} for name in in_order}
    turns |= {"targeted transfers": {"attacks": ["transfer-t"], "surrogates": guides}} if guides else {}
    turns |= {"white box": {"attacks": WHITE_BOX}, "square": {"attacks": ["square"]}}
    if rival is not None:
        borrowed = {"rival": Partial(rival), **surrogates(study, rival, gate_slope, hs)}
        turns["the rival's attacks"] = {"attacks": ["transfer", "transfer-t"], "surrogates": borrowed}
    left = found["clean"] & found["robust"]
    for name, options in turns.items():
        if left.any():
            rows, left = np.flatnonzero(left), left.copy()
            left[rows] = _audit(study, model, rows, **options, **_LEAST | budget).robust
        found[f"after {name}"] = left
    return found | {"worst": left}


def line(
    study: "Study", child: Trained, gate_slope: float, hs: Sequence[float], points: int, guides: Any = None
) -> dict[str, Any]:
    """The true class's `margin`, at so many places on the way from one image to the one that fools the child's parent.

    The image is the first that the child gets right. `slope:NAME` is the margin's derivative along the line, by
    automatic differentiation of the `model` or of a surrogate. Each has shape (points,), as has `share`, of the way.
    `guides` are surrogates of your own, by name, in place of the study's.
    """
    if child.parent is None:
        raise ValueError(f"{child} has no parent; pass a model from study.child")
    x, y = study.test_images.load()
    image = int(study.is_right(child, x).argmax())
    direction = (study.attacked(child.parent)[image] - x[image]).ravel()
    shares, labels = np.linspace(0, 1, points, dtype=np.float32), np.full(points, y[image], np.int32)
    places = x[image].ravel() + shares[:, None] * direction
    guides = {"model": child, **(surrogates(study, child, gate_slope, hs) if guides is None else guides)}
    guides.pop("parent", None)  # Its logits have another scale.
    # As an audit on a CPU wraps them, so that its compiled programs serve here too.
    wrapped = {name: Classifier(Partial(retraced(each)), x[image], 32, True) for name, each in guides.items()}
    (at_the_end,), classes = wrapped["model"].logits(places[-1:]), np.arange(wrapped["model"].classes)
    rivals = np.tile(classes == np.where(classes == y[image], -np.inf, at_the_end).argmax(), (points, 1))
    along = {name: each.gradient(places, labels, rivals) for name, each in wrapped.items()}
    slopes = {f"slope:{name}": -gradient @ direction for name, (_, _, gradient) in along.items()}
    return {"image": image, "share": shares, "margin": -along["model"][1], **slopes}


def _under_the_test_attack(study: "Study", model: Trained) -> dict[str, Any]:
    """These images enter the worst case, so they must lie in the audit's ball."""
    eps, norm, (x, _) = study.effort["eps"], study.effort["norm"], study.test_images.load()
    attacked = study.attacked(model)
    reach = norms.norm((attacked - x).reshape(len(x), -1), norm).max()
    if reach > eps * (1 + 1e-4) + 1e-6:
        raise ValueError(f"test_attack left its ball: it moved an image by {reach:.6g}, but its eps is {eps:.6g}")
    return {"clean": study.is_right(model, x), "robust": study.is_right(model, attacked)}


def _audit(study: "Study", model: Trained, rows: Any, **options: Any) -> Audit:
    (x, y), effort = study.test_images.load(), {name: study.effort[name] for name in ("eps", "norm", "steps")}
    options = {"key": jax.random.key(model.seed), **effort, **options}
    with warnings.catch_warnings(action="ignore", category=GradientMaskingWarning):  # The result shows any masking.
        return study.store.robust_accuracy(Partial(model), x[rows], y[rows], label=model.name, **options)
