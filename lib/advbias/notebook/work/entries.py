"""A store's files. Each holds named arrays, their checksum, and for people a label and the call's plain arguments."""

import hashlib
import json
import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from advbias.nets.loop import is_key
from advbias.notebook.files import atomic, locked
from advbias.notebook.work.tables import redrawing
from advbias.ordering import KeyOrder

FORMAT = 2
Arrays = dict[str, np.ndarray]


def path_of(folder: Path, kind: str, key: str) -> Path:
    return folder / kind / f"{key}.safetensors"


def lock(folder: Path, key: str) -> AbstractContextManager[None]:
    """If another process is computing the same, wait, and take its result."""
    if redrawing():
        raise RuntimeError("a redrawing computes nothing; keep this call out of the cells that the report's cells need")
    return locked(folder / "locks" / f"{key}.lock")


def write(path: Path, arrays: Arrays, about: Mapping[str, Any]) -> None:
    arrays = dict(sorted(arrays.items()))
    header = {"format": str(FORMAT), "spec": json.dumps(about), "sha256": _checksum(arrays)}
    with atomic(path) as scratch:
        scratch.write_bytes(save(arrays, header))  # safetensors' save_file would let only the owner read it.


def read(path: Path) -> Arrays:
    with safe_open(path, "numpy") as file:
        checksum = _header(file, path)["sha256"]
        arrays = {name: file.get_tensor(name) for name in sorted(file.keys())}
    if checksum != _checksum(arrays):
        raise SafetensorError(f"the content of {path.name} does not match its checksum")
    return arrays


def found(path: Path) -> Arrays | None:
    """None if the entry is absent, or damaged. A damaged one is reported and removed."""
    try:
        return read(path)
    except FileNotFoundError:
        return None
    except SafetensorError as error:
        warnings.warn(f"{path} is damaged ({error}); computing it again", stacklevel=2)
        path.unlink(missing_ok=True)
        return None


def about(path: Path) -> dict[str, Any]:
    """What the header says of an entry, read without its arrays."""
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
        version, spec = int(header["format"]), json.loads(header["spec"])
    except (SafetensorError, FileNotFoundError, KeyError, ValueError):
        return {"label": "damaged"}
    return {"format": version, **(_from_format_1(spec) if version == 1 else spec)}


def named(tree: Any) -> Arrays:
    """A pytree's leaves by their paths, such as `params/head/w`."""
    leaves = (jax.random.key_data(leaf) if is_key(leaf) else leaf for leaf in jax.tree.leaves(tree))
    return {name: np.asarray(leaf, order="C") for name, leaf in zip(_names(tree), leaves, strict=True)}


def unnamed(arrays: Arrays, like: Any) -> Any:
    """The pytree that is shaped `like` this one, and holds those arrays. JAX's would round 64 bits to 32."""

    def leaf(name: str, old: Any) -> Any:
        dtype = getattr(old, "dtype", np.dtype(float))
        if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
            return jax.random.wrap_key_data(jnp.asarray(arrays[name]), impl=jax.random.key_impl(jnp.zeros((), dtype)))
        if name not in arrays or arrays[name].shape != np.shape(old):
            raise ValueError(f"the entry has no array {name} of shape {np.shape(old)}, so it is another model's")
        fits = jax.dtypes.canonicalize_dtype(arrays[name].dtype) == arrays[name].dtype
        return jax.device_put(arrays[name]) if fits else arrays[name]

    leaves = list(map(leaf, _names(like), jax.tree.leaves(like)))
    return KeyOrder.of(like)(jax.tree.unflatten(jax.tree.structure(like), leaves))


def plain(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a call's arguments that a person can read: numbers, text, and the names of functions."""
    shown = {name: _name_of(value) if callable(value) else value for name, value in arguments.items()}
    return {name: value for name, value in shown.items() if isinstance(value, str | int | float)}


def _name_of(fn: Any) -> str:
    if isinstance(fn, partial):
        settings = ", ".join(f"{name}={value}" for name, value in plain(fn.keywords).items())
        return _name_of(fn.func) + (f"({settings})" if settings else "")
    has_text = type(fn).__str__ is not object.__str__
    return str(fn) if has_text else getattr(fn, "__name__", type(fn).__name__).strip("_")


def _names(tree: Any) -> list[str]:
    names = [jax.tree_util.keystr(path, simple=True, separator="/") for path, _ in jax.tree.leaves_with_path(tree)]
    return names if len(set(names)) == len(names) else [f"{name}#{k}" for k, name in enumerate(names)]


def _from_format_1(spec: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has no label, but all that decided the result. A checkpoint's `run` tells a parent from a child."""
    run = spec.get("run", spec)
    known = {name: value for name, value in plain(run | spec).items() if name != "type"}
    if "adversary" in run:
        role = f"{run['dynamics']} child" if run["spawn"] else "parent"
        return {"label": f"{'adversarial' if run['adversary'] else 'benign'} {role}", **known, "spec": spec}
    return {"label": spec.get("type", ""), **known, "spec": spec}


def _header(file: Any, path: Path) -> dict[str, str]:
    header = {"format": "", "sha256": ""} | (file.metadata() or {})
    if header["format"].isdigit() and int(header["format"]) > FORMAT:
        raise ValueError(f"{path} has format {header['format']}, from a newer advbias; upgrade, or use another store")
    return header


def _checksum(arrays: Arrays) -> str:
    state = hashlib.sha256()
    for array in (np.frombuffer(json.dumps(list(arrays)).encode(), np.uint8), *arrays.values()):
        state.update(f"{array.dtype}{array.shape}".encode())
        state.update(array.tobytes())
    return state.hexdigest()
