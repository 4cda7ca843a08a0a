"""The library's costly calls, looked up first by what they compute."""

import inspect
import json
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import advbias
from advbias import batches, checks
from advbias._engine.compiling import compiled
from advbias._engine.retracing import retraced
from advbias.attacks import screening
from advbias.attacks.audit import Audit
from advbias.attacks.masking import WHITE_BOX
from advbias.kernels.eigenvectors import EigenvectorImages
from advbias.models import Forward, Model, Params
from advbias.nets.job import Job, Training
from advbias.nets.loop import cross_entropy
from advbias.notebook.work import entries, keys
from advbias.notebook.work.entries import Arrays
from advbias.notebook.work.machine import kernel_memory_gb
from advbias.notebook.work.resuming import StoredRun
from advbias.ordering import KeyOrder

_NO_EFFECT = ("memory_gb", "progress")  # On the result, but for rounding.


class Store:
    """A folder that remembers costly calls. Each method takes the library's own arguments, and gives its result.

    A result is found by the arrays that go in and by the program that JAX traces, never by a name. So an edit is
    computed anew, and a call that is only spelt otherwise is found. What JAX cannot trace is computed each time, with
    a warning. A `label` is for people, and is no part of the key.

    Example:
        >>> import tempfile, jax.numpy as jnp, numpy as np
        >>> from advbias import notebook
        >>> store = notebook.Store(tempfile.mkdtemp())
        >>> print(store.call(jnp.sum, np.ones(3), label="three"), store.entries().label.tolist())
        3.0 ['three']
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser().absolute()

    def __repr__(self) -> str:
        return f"Store({str(self.folder)!r})"

    def train(self, f: Forward, params: Params, x: Any, y: Any, *, label: str = "", **options: Any) -> Training:
        """`advbias.train`. It resumes from its last whole epoch, and a longer run goes on from a shorter one."""
        given = _arguments(advbias.train, f, params, x, y, **options)
        own = ("f", "loss", "objective", "augment", "monitor", "keep")
        fresh: dict[str, Any] = {name: retraced(given[name]) for name in own if callable(given[name])}
        fresh |= {"loss": cross_entropy} if given["loss"] is cross_entropy else {}
        fresh |= {"attack": keys.retraced_attack(given["attack"])} if callable(given["attack"]) else {}
        if hasattr(optimizer := given["optimizer"], "init") and hasattr(optimizer, "update"):
            fresh["optimizer"] = SimpleNamespace(
                init=partial(_first_memory, optimizer), update=retraced(optimizer.update)
            )
        given["record"] = list(given["record"]) if np.iterable(given["record"]) else given["record"]
        about = _about(label, {name: value for name, value in given.items() if name != "epochs"})
        try:
            run = StoredRun(Job(**given | fresh), self.folder, about)
        except keys.Opaque as cause:
            _note("train", cause)
            return advbias.train(**given | fresh)
        return run.training()

    def pgd(self, model: Model, x: Any, y: Any, *, key: Any = None, label: str = "", **options: Any) -> jax.Array:
        """`advbias.pgd`."""
        return jnp.asarray(self.attack(partial(advbias.pgd, **options), model, x, y, key=key, label=label))

    def attack(
        self,
        attack: Callable[..., Any],
        model: Model,
        x: Any,
        y: Any,
        *,
        key: Any,
        batch_size: int | None = None,
        label: str = "",
    ) -> np.ndarray:
        """The points, shaped like `x`, from any `attack(model, x, y, key=key)`.

        With a `batch_size` it attacks so many at a time, with the batch's first index folded into the key.
        """
        about = _about(label, {"attack": attack, "model": model, "batch_size": batch_size})
        attack, model, y = keys.retraced_attack(attack), retraced(model), np.asarray(y)
        x = x if isinstance(x, Mapping) else np.asarray(x)  # The attack refuses a mapping by name.
        parts = [slice(k, k + batch_size) for k in range(0, len(x), batch_size)] if batch_size else []

        def program() -> Any:
            nonlocal model
            each_size = {len(x[rows]): rows for rows in parts or [slice(None)]}.values()
            traces = [keys.of_attack(attack, lambda _, z: model(z), (), x[rows], y[rows]) for rows in each_size]
            model = jax.tree_util.Partial(model)  # It has been traced, so no attack need try it op by op first.
            return traces, x, y, key, batch_size

        def compute() -> Arrays:
            if not parts:
                return {"points": np.asarray(attack(model, x, y, key=key))}
            found = [attack(model, x[rows], y[rows], key=jax.random.fold_in(key, rows.start)) for rows in parts]
            return {"points": np.concatenate(found)}

        return self._fetch("attack", program, compute, about)["points"]

    def robust_accuracy(self, model: Model, x: Any, y: Any, *, label: str = "", **options: Any) -> Audit:
        """`advbias.robust_accuracy`. A result that is found warns of masking as it did at first."""
        given = _arguments(advbias.robust_accuracy, model, x, y, **options)
        about, guides = _about(label, given), given["surrogates"]
        names = list(guides) if isinstance(guides, Mapping) else ()
        fresh = {"model": _retraced_model(model), "surrogates": _each(_retraced_model, guides)}

        def program() -> Any:
            batch = np.zeros((given["batch_size"] or 32, *np.shape(x)[1:]), jnp.result_type(np.asarray(x), float))
            if given["extra_attacks"]:
                raise keys.Opaque("extra_attacks run on NumPy arrays")
            chosen = given["attacks"] if isinstance(given["attacks"], list | tuple) else WHITE_BOX
            programs = [keys.of_model(fresh["model"], batch, needs_gradient=any(name in WHITE_BOX for name in chosen))]
            programs += [_each(partial(keys.of_model, x=batch, needs_gradient=True), fresh["surrogates"])]
            return programs, names, _keyed(given | dict.fromkeys(fresh))

        def compute() -> Arrays:
            with warnings.catch_warnings(action="ignore", category=advbias.GradientMaskingWarning):
                found = asdict(advbias.robust_accuracy(**given | fresh))
            arrays = entries.named({name: found.pop(name) for name in ("robust", "survived", "examples")})
            return arrays | {"summary": np.frombuffer(json.dumps(found).encode(), np.uint8)}

        arrays = self._fetch("audit", program, compute, about)
        summary = json.loads(arrays["summary"].tobytes())
        for message in summary["warnings"]:
            warnings.warn(message, advbias.GradientMaskingWarning, stacklevel=2)
        survived = {name: arrays[f"survived/{name}"] for name in summary["per_attack"]}
        summary |= {name: tuple(summary[name]) for name in ("interval", "warnings")}
        return Audit(**summary, robust=arrays["robust"], survived=survived, examples=arrays["examples"])

    def empirical_ntk(
        self, f: Forward, params: Params, x1: Any, x2: Any = None, *, label: str = "", **options: Any
    ) -> np.ndarray:
        """`advbias.empirical_ntk`."""
        given = _arguments(advbias.empirical_ntk, f, params, x1, x2, **options)
        about, given["f"] = _about(label, given), retraced(f)

        def program() -> Any:
            named = {name: given[name] for name in ("x1", "x2") if given[name] is not None}
            inputs = {name: batches.checked(name, each, partial(given["f"], params)) for name, each in named.items()}
            model = keys.of_gradients(given["f"], params, inputs["x1"], given["wrt"], in_the_input=False)
            return model, inputs, given["outputs"], given["diagonal"]

        return self._fetch("kernel", program, lambda: {"kernel": advbias.empirical_ntk(**given)}, about)["kernel"]

    def eigenvector_images(
        self, f: Forward, params: Params, x: Any, *, label: str = "", **options: Any
    ) -> EigenvectorImages:
        """`advbias.eigenvector_images`."""
        given = _arguments(advbias.eigenvector_images, f, params, x, **options)
        about, f = _about(label, given), retraced(given.pop("f"))
        del given["params"]

        def program() -> Any:
            return keys.of_gradients(f, params, np.asarray(x), None, in_the_input=True), _keyed(given)

        def compute() -> Arrays:
            return asdict(advbias.eigenvector_images(f, params, **given))

        return EigenvectorImages(**self._fetch("eigenvectors", program, compute, about))

    def call(self, fn: Callable[..., Any], *arrays: Any, label: str = "") -> Any:
        """`fn(*arrays)`, for any JAX function from pytrees of arrays to a pytree of arrays, in JAX's types."""
        about, fn = _about(label, {"fn": fn}), retraced(fn)
        try:
            text, shapes = keys.traced(lambda *values: fn(*KeyOrder.of(arrays)(values)), *arrays)
            parts = text, list(entries.named(jax.tree.map(lambda _: 0, shapes))), keys.digest(arrays)
        except keys.Opaque as cause:
            _note("call", cause)
            return fn(*arrays)

        def compute() -> Arrays:
            """In JAX's types, as it was traced. In NumPy's float64 it would heed digits that the key lacks."""
            jax.tree.map(partial(checks.within_jax_range, "an argument"), arrays)
            result = fn(*KeyOrder.of(arrays)(jax.tree.map(jnp.asarray, arrays)))
            return entries.named({"result": jax.tree.map(jnp.asarray, result)})

        found = self._fetch("call", lambda: parts, compute, about)
        return entries.unnamed(found, {"result": shapes})["result"]

    def entries(self) -> pd.DataFrame:
        """A row for each entry of any format: its `key`, `kind`, `label`, `bytes`, and what is known of its call."""
        rows = [
            {"key": key, "kind": path.parent.name, "bytes": path.stat().st_size, **entries.about(path)}
            for key, path in self._paths().items()
        ]
        first = ["key", "kind", "label"]
        return pd.DataFrame(rows, columns=list(dict.fromkeys([*first, *(name for row in rows for name in row)])))

    def load(self, key: str, like: Any = None, *, child: bool = False) -> Any:
        """An entry's arrays by name, or as a pytree `like` this one, such as `{"params": params, "state": state}`.

        In the plain network, the weights of a centered or linearized child give plausible but wrong answers. So they
        take the network's shape only with `child=True`.
        """
        if key not in (paths := self._paths()):
            raise KeyError(f"{self.folder} has no entry {key!r}; store.entries() lists those that it has")
        arrays, about = entries.read(paths[key]), entries.about(paths[key])
        dynamics = re.search("centered(_sgd)?|linearized|probe", f"{about.get('f')} {about['label']}")
        if dynamics and like is not None and not child and any(name.startswith("params") for name in arrays):
            raise ValueError(
                f"entry {key} holds a {dynamics[0]} child, whose weights give its answers only under those dynamics, "
                "about its parent's weights; to use them so, pass child=True"
            )
        return arrays if like is None else entries.unnamed(arrays, like)

    def _paths(self) -> dict[str, Path]:
        """A store may hold another in a subfolder, whose keys start with that folder."""
        paths = sorted(self.folder.glob("**/*/[!.]*.safetensors"))
        return {(path.parents[1] / path.stem).relative_to(self.folder).as_posix(): path for path in paths}

    def _fetch(
        self, kind: str, program: Callable[[], Any], compute: Callable[[], Arrays], about: dict[str, Any]
    ) -> Arrays:
        try:
            key = keys.key_of(kind, program())
        except keys.Opaque as cause:
            _note(kind, cause)
            return compute()
        path = entries.path_of(self.folder, kind, key)
        if (arrays := entries.found(path)) is None:
            with entries.lock(self.folder, key):
                if (arrays := entries.found(path)) is None:
                    arrays = {name: np.asarray(each, order="C") for name, each in compute().items()}
                    entries.write(path, arrays, about)
        return arrays


def _arguments(fn: Callable[..., Any], *args: Any, **options: Any) -> dict[str, Any]:
    """With the defaults, so that writing one out changes no key. A kernel's memory follows the accelerator's."""
    bound = inspect.signature(fn).bind(*args, **options)
    bound.apply_defaults()
    if "memory_gb" in bound.arguments and "memory_gb" not in options:
        bound.arguments["memory_gb"] = kernel_memory_gb(on_cpu=bound.arguments["memory_gb"])
    return dict(bound.arguments)


def _first_memory(optimizer: Any, weights: Params) -> Any:
    """Retraced and op by op, it would compile for each shape in each run."""
    try:
        return compiled(retraced(optimizer.init), weights)(weights)
    except Exception:  # It may look at the weights' values or device. A fault of its own shows again.
        return retraced(optimizer.init)(weights)


def _keyed(given: dict[str, Any]) -> dict[str, Any]:
    arrays = {name: np.asarray(given[name]) for name in ("x", "y") if name in given}
    return {name: value for name, value in given.items() if name not in _NO_EFFECT} | arrays


def _about(label: str, given: Mapping[str, Any]) -> dict[str, Any]:
    shown = {name: value for name, value in given.items() if name not in (*_NO_EFFECT, "params")}
    return {"label": label, **entries.plain(shown)}


def _each(fn: Callable[[Any], Any], models: Any) -> Any:
    """What is neither a sequence nor a mapping stays, for the audit to refuse."""
    if isinstance(models, Mapping):
        return {name: fn(model) for name, model in models.items()}
    return [fn(model) for model in models] if np.iterable(models) else models


def _retraced_model(model: Model) -> Model:
    """Its type still shows whether it may be traced."""
    return jax.tree_util.Partial(retraced(model)) if screening.is_jax(model) else retraced(model)


def _note(kind: str, cause: keys.Opaque) -> None:
    warnings.warn(
        f"this {kind} is computed each time and not stored, as it has no safe key ({cause}). JAX must trace its "
        "functions, so they may hold no NumPy calls, float(), callbacks or branches on values",
        stacklevel=3,
    )
