"""A study's measurements of a model's kernel."""

import math
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from advbias.kernels.metrics import effective_rank, kernel_distance, kernel_specialization, kernel_velocity
from advbias.papers.loo.trained import Trained

if TYPE_CHECKING:
    from advbias.papers.loo.study import Study


def class_kernels(study: "Study", at: Trained) -> np.ndarray:
    """The kernel of each class on `kernel_images`, (C, n, n)."""
    x, _ = study.kernel_images(at.seed)
    kernels = study.store.empirical_ntk(at.frozen, at.anchor, x, outputs="per_class", label=at.name)
    if not np.isfinite(kernels).all():
        raise FloatingPointError("the kernel overflows")
    return kernels


def kernel(study: "Study", at: Trained) -> dict[str, np.ndarray]:
    """The `mean` of the class kernels, (n, n), and their `specialization` matrix, (C, C)."""
    kernels, (_, y) = class_kernels(study, at), study.kernel_images(at.seed)
    return {"mean": kernels.mean(axis=0), "specialization": kernel_specialization(kernels, y)}


def distance(study: "Study", first: Trained, second: Trained) -> dict[str, float]:
    """The `distance` between two models' kernels."""
    return {"distance": kernel_distance(kernel(study, first)["mean"], kernel(study, second)["mean"])}


def evolution(study: "Study", parent: Trained) -> dict[str, Any]:
    """Four measures of a parent's kernel at each `epoch` that it keeps, and the specialization `matrices`.

    `velocity` is that over the interval which ends there, so NaN at first.
    """
    if (run := parent.training) is None or len(run.checkpoints) < 2:
        raise ValueError(f"{parent} kept no checkpoints; pass a model from study.parent")
    epochs = list(run.checkpoints)
    measured = [kernel(study, replace(parent, params=run.checkpoints[t], state=run.states[t])) for t in epochs]
    kernels, matrices = [each["mean"] for each in measured], np.array([each["specialization"] for each in measured])
    return {
        "epoch": epochs,
        "velocity": [math.nan, *kernel_velocity(kernels, epochs)],
        "distance_to_final": [kernel_distance(each, kernels[-1]) for each in kernels],
        "effective_rank": [effective_rank(each) for each in kernels],
        "specialization": np.nanmean(matrices.diagonal(axis1=1, axis2=2), axis=1),
        "matrices": matrices.astype(np.float32),
    }


def eigenvectors(study: "Study", at: Trained, output: int, count: int, steps: int, step_size: float) -> dict[str, Any]:
    """The fields of `advbias.eigenvector_images`, on `kernel_images`."""
    options: dict[str, Any] = {"output": output, "count": count, "steps": steps, "step_size": step_size}
    x, _ = study.kernel_images(at.seed)
    return asdict(study.store.eigenvector_images(at.frozen, at.anchor, x, label=at.name, **options))
