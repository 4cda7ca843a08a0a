"""The user's own attacks in an audit. They only propose points, which are checked here and then scored like any."""

import inspect
import reprlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import numpy as np

from advbias import checks, norms
from advbias.attacks.region import Region
from advbias.models import Model

ExtraAttacks = Mapping[str, Callable[..., Any]]


def checked(attacks: ExtraAttacks | None, built_in: Sequence[str], eps: float) -> ExtraAttacks:
    attacks = {} if attacks is None else attacks
    if not (
        isinstance(attacks, Mapping) and all(isinstance(name, str) and callable(attacks[name]) for name in attacks)
    ):
        raise TypeError(f"extra_attacks must map names to functions (model, x, y, key), got {reprlib.repr(attacks)}")
    for name in attacks:
        if name.partition(":")[0] in built_in:
            raise ValueError(f"the extra attack {name!r} has the name of a built-in one; give it another")
        if not np.array_equal(bound := _bound(attacks[name]).get("eps", eps), eps):
            raise ValueError(f"the extra attack {name!r} binds eps={bound}, but the audit's is {eps}; leave it unbound")
    return attacks


def at_radius(attacks: Any, eps: float) -> Any:
    """The attacks with this radius in place of one that they bind. `checked` refuses what is no mapping."""
    if not isinstance(attacks, Mapping):
        return attacks
    return {name: partial(each, eps=eps) if "eps" in _bound(each) else each for name, each in attacks.items()}


def _bound(attack: Any) -> dict[str, Any]:
    return attack.keywords if isinstance(attack, partial) else {}


def proposed(
    name: str, attack: Callable[..., Any], model: Model, x: np.ndarray, y: np.ndarray, key: jax.Array, eps: float
) -> np.ndarray:
    """The attack's points, as rows. It gets copies, which it may write into."""
    call = _call(name, inspect.signature(attack), (model, x.copy(), y.copy()), key, eps)
    points = attack(*call.args, **call.kwargs) if eps else x
    if getattr(points, "shape", None) != x.shape or np.iscomplexobj(points):
        got = f"{points.dtype} of shape {points.shape}" if hasattr(points, "dtype") else f"a {type(points).__name__}"
        raise ValueError(f"the extra attack {name!r} must return one real array of x's shape {x.shape}, got {got}")
    points = np.asarray(points, x.dtype)
    checks.finite(f"what the extra attack {name!r} returned", points)
    return points.reshape(len(x), -1)


def _call(name: str, signature: inspect.Signature, given: tuple, key: jax.Array, eps: float) -> inspect.BoundArguments:
    """The key goes by name, as `train` passes it and `pgd` needs it, unless the attack calls it something else."""
    radius = {"eps": eps} if "eps" in signature.parameters else {}
    with suppress(TypeError):
        return signature.bind(*given, key=key, **radius)
    with suppress(TypeError):
        return signature.bind(*given, key, **radius)
    raise TypeError(
        f"the extra attack {name!r} must take (model, x, y, key), and may take eps, but its parameters are "
        f"({', '.join(signature.parameters)}); bind any others with functools.partial"
    )


def inside(name: str, points: np.ndarray, region: Region) -> np.ndarray:
    """Points that float32's rounding carried just outside the region are moved into it. Others are refused."""
    slack = 1e-5 * region.eps + 8 * np.finfo(np.float32).eps * norms.norm(region.x, region.norm)
    distances, nearest = norms.norm(np.subtract(points, region.x, dtype=float), region.norm), region.project(points)
    if (distances > region.eps + slack).any():
        raise ValueError(
            f"the extra attack {name!r} left the ball: it moved an input by {distances.max():.6g} in the "
            f"l_{region.norm} norm, but eps is {region.eps:.6g}. To be told the radius, give it a parameter eps"
        )
    if (norms.norm(points - nearest, region.norm) > 2 * slack).any():
        where = np.unravel_index(np.abs(points - nearest).argmax(), points.shape)
        raise ValueError(
            f"the extra attack {name!r} left the bounds: it returned {points[where]:.6g} for a value of "
            f"{region.x[where]:.6g}. Clip its points, or pass the bounds that you mean"
        )
    return nearest
