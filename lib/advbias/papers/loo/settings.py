"""From a notebook's parameters and ingredients to its study."""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from advbias.nets.loop import cross_entropy
from advbias.nets.resnet import ResNet
from advbias.notebook.data.splits import Given, Source
from advbias.notebook.parameters import ParameterError
from advbias.notebook.types import store_folder
from advbias.notebook.work.store import Store
from advbias.papers.loo.study import Study, papers_pgd, sgd, usual_radius

_INGREDIENTS = ("net", "optimizer", "second_optimizer", "loss", "attack", "test_attack")
_SIZES = [each.name for each in fields(Study)][10:]
_DEFAULTS: dict[str, Any] = {  # With those of `Study`, they run in seconds.
    **{"dataset": "mnist", "eps": None, "pooling": 1, "data_dir": None, "bundled_digits": True, "complete_data": False},
    **{"width": 8, "stages": 2, "blocks": 1, "attack_steps": 3, "test_attack_steps": 20},
    **{"learning_rate": 0.1, "second_learning_rate": 0.01},
}


def studies(parameters: Mapping[str, Any], ingredients: Callable[..., Mapping[str, Any]] | None = None) -> list[Study]:
    """The `Study` of a notebook's checked parameters, in a list: one for each data set and radius. It loads no data.

    A size that the notebook does not declare is small, as in the project's notebooks, and the caption states it. Of
    your own images it takes all.

    `ingredients(data, eps)` returns a dictionary with any of `data`, `net`, `optimizer`, `second_optimizer`, `loss`,
    `attack` and `test_attack`; the rest are the paper's. Its argument `data` has `.classes` and `.shape`, and
    `Images` of your own may take its place.

    Example:
        >>> from advbias.papers import loo
        >>> (study,) = loo.studies({"eps": 0.2, "epochs": 1})
        >>> study.name, str(study.net)
        ('mnist_eps0.2', 'ResNet-6 of width 8')
    """
    declared = parameters.get("__annotations__", parameters)  # A notebook's other variables may have any name.
    known = (*_DEFAULTS, *_SIZES, "datasets", "seed", "store", "out")
    if not parameters.keys() & {"__name__", "__annotations__"} and (unknown := parameters.keys() - set(known)):
        raise ParameterError(f"unknown parameter {', '.join(sorted(unknown))}; valid: {', '.join(known)}")
    given = {name: parameters[name] for name in known if name in declared}
    p, store = _DEFAULTS | given, Store(store_folder(given.get("store"), given.get("out", "outputs/quick")))
    made = [
        _study(
            p,
            Source(dataset, p["pooling"], p["data_dir"], p["bundled_digits"], p["complete_data"]),
            eps,
            store,
            ingredients,
        )
        for dataset in p.get("datasets", [p["dataset"]])
        for eps in np.ravel(p["eps"] or usual_radius(dataset)).tolist()
    ]
    if len({each.name for each in made}) < len(made):
        raise ParameterError("your own images replace each of `datasets`, so give that parameter one name")
    return made


def _study(p: dict[str, Any], source: Source | Given, eps: float, store: Store, ingredients: Any) -> Study:
    own = dict(ingredients(source, eps)) if ingredients else {}
    if unknown := own.keys() - {"data", *_INGREDIENTS}:
        raise ParameterError(f"unknown ingredient {', '.join(unknown)}; valid: data, {', '.join(_INGREDIENTS)}")
    data = own.pop("data", source)
    source = data if isinstance(data, Source | Given) else Given.of(data)
    rates = p["learning_rate"], p["second_learning_rate"]
    papers: dict[str, Any] = {
        "net": ResNet(source.classes, p["width"], p["stages"], p["blocks"]),
        "optimizer": sgd(rates[0]),
        "second_optimizer": sgd(rates[1]),
        "loss": cross_entropy,
        "attack": papers_pgd(eps, p["attack_steps"]),
        "test_attack": papers_pgd(eps, p["test_attack_steps"]),
        "rates": tuple(f"at rate {rate:g}" for rate in rates),
    }
    sizes: dict[str, Any] = {name: p[name] for name in _SIZES if name in p}
    sizes |= {"seeds": tuple(p.get("seeds", [p.get("seed", 0)]))}
    study = Study(source, eps, store, **papers | own | sizes)
    if isinstance(source, Source):
        return study
    held = {"train_size": len(data.y_train), "test_size": len(data.y_test)}
    capped: dict[str, Any] = {name: min(p.get(name, size), size) for name, size in held.items()}
    return replace(study, kernel_size=min(study.kernel_size, capped["train_size"]), **capped)
