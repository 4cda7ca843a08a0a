"""Robust accuracy under several attacks, each example counted by its worst case."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import betaincinv
from tqdm import tqdm

from advbias import checks
from advbias._engine import threads
from advbias.attacks import extra, screening
from advbias.attacks.arguments import Bounds, check_values, checked_norm, limits
from advbias.attacks.ascent import apgd, restarted_pgd, targeted_apgd
from advbias.attacks.classifier import Classifier
from advbias.attacks.masking import WHITE_BOX, GradientMaskingWarning, gradient_signs, ranking_signs
from advbias.attacks.region import Region
from advbias.attacks.search import Search, margins
from advbias.attacks.square import square
from advbias.independence import NoOutputs
from advbias.models import Model, attacked_classes, insists_on, widened

Attack = Callable[[Search, np.random.Generator], None]
Guides = dict[Any, Classifier]
Surrogates = Sequence[Model] | Mapping[str, Model]

_DIRECT, _TRANSFER = (*WHITE_BOX, "square"), ("transfer", "transfer-t")
_GROUP = 2**22  # Numbers in the inputs that are attacked together. An attack keeps about ten arrays of this size.


@dataclass(frozen=True)
class Audit:
    """Accuracies are fractions of all the examples, and a clean error counts as broken.

    Attributes:
        clean: The accuracy with no attack.
        per_attack: Each attack's own accuracy, which does not depend on which others ran.
        worst_case: The share that survives every attack. It is an upper bound on the true robust accuracy.
        interval: The 95% Clopper-Pearson interval of `worst_case`, for the sampling of the examples.
        zero_gradients: How many inputs have a gradient of exactly zero. None if no white-box attack ran.
        warnings: The signs of gradient masking, or of outputs that are no logits, that were seen.
        robust: Whether each example survives every attack.
        survived: For each attack, whether each example survives it.
        examples: The worst point found for each input: misclassified exactly where `robust` is false.
    """

    clean: float
    per_attack: dict[str, float]
    worst_case: float
    interval: tuple[float, float]
    zero_gradients: int | None
    warnings: tuple[str, ...]
    robust: np.ndarray = field(repr=False)
    survived: dict[str, np.ndarray] = field(repr=False)
    examples: np.ndarray = field(repr=False)


def robust_accuracy(
    model: Model,
    x: Any,
    y: Any,
    *,
    eps: float,
    norm: float,
    key: jax.Array,
    bounds: Bounds = (0, 1),
    surrogates: Surrogates = (),
    steps: int = 100,
    step_size: float | None = None,
    restarts: int = 2,
    queries: int = 5000,
    targets: int = 9,
    batch_size: int | None = None,
    attacks: Sequence[str] | None = None,
    extra_attacks: extra.ExtraAttacks | None = None,
    progress: bool = True,
) -> Audit:
    """Attack every correctly classified example with each attack, and report each one and the worst case.

    Every point that an attack tries is scored on `model`, where NaN logits count as an error. Signs of gradient
    masking are returned, and raised as a `GradientMaskingWarning`. It does not work under `jit`. Matrix products use
    the highest precision, and half-precision inputs become float32.

    Args:
        model: `model(x) -> logits`, of shape (n, classes). One output, (n,) or (n, 1), scores class 1 against class 0.
            It must treat each example on its own, so batch norm must use fixed statistics. If no attack needs
            its gradient, it is only called, on NumPy arrays, and may be of any library; `jax.jit` makes that fast.
        x: Inputs, of shape (n, ...).
        y: Class indices, of shape (n,), or for two classes the labels -1 and 1.
        eps: Radius of the ball around each input.
        norm: 2 or inf.
        key: Draws the random starts and Square's windows. All examples share the draws.
        bounds: The lowest and highest valid value, as numbers or arrays that broadcast to `x`. None leaves one side
            open, or in place of the pair both.
        surrogates: Models whose gradients guide the transfer attacks: a sequence, or a mapping from names.
        steps: The steps in one run of a gradient attack.
        step_size: The length of a step of "pgd" and "transfer". By default eps/4, or 2.5·eps/steps if that is more.
        restarts: The runs of "pgd" and "transfer". The first starts at x, and the others at random.
        queries: The points that "square" tries for each example.
        targets: The wrong classes that "apgd-t" and "transfer-t" aim at, the likeliest first, with one run each.
        batch_size: The inputs in every call of a model. By default 32 on a CPU, and 256 elsewhere.
        attacks: The names to run, by default all: "pgd", "apgd-ce", "apgd-t" and "square" on the model, and "transfer"
            (PGD) and "transfer-t" (targeted APGD) on each surrogate, reported as "transfer:NAME" and "transfer-t:NAME".
        extra_attacks: Your own, by name. With `attacks=[]` they run alone. Each is called once, as
            `attack(model, x, y, key)` on all the inputs in NumPy, and returns a point for each, which must lie in the
            ball and the bounds. One that has a parameter `eps` is given the radius too.
        progress: Show a progress bar once a minute has passed.

    Example:
        >>> import advbias, jax, numpy as np
        >>> model, x = lambda x: x[:, 0] - 0.5, np.array([[0.1], [0.55]])  # 0.4 and 0.05 from the boundary.
        >>> audit = advbias.robust_accuracy(model, x, [0, 1], eps=0.1, norm=2, key=jax.random.key(0), queries=10)
        >>> audit.clean, audit.worst_case
        (1.0, 0.5)
    """
    norm = checked_norm(norm)
    checks.random_key(key)
    check_values(x, eps, 0 if step_size is None else step_size, bounds)
    usual_size = 32 if threads.on_cpu() else 256
    batch_size = usual_size if batch_size is None else checks.count("batch_size", batch_size, least=1)
    surrogates, extras = _named(surrogates), extra.checked(extra_attacks, (*_DIRECT, *_TRANSFER), float(eps))
    chosen, x = _chosen(attacks, bool(surrogates), bool(extras)), np.asarray(x)
    needs_gradient, eps = not set(chosen).isdisjoint(WHITE_BOX), float(eps)
    x = _in_full_precision(x, model, batch_size, needs_gradient)
    wrap = partial(Classifier, example=x[0, ...], batch_size=batch_size)
    classifier = wrap(model, needs_gradient=needs_gradient)
    guides = {name: wrap(each, needs_gradient=True) for name, each in surrogates.items()}
    y, as_given = np.asarray(attacked_classes(y, len(x), classifier.classes), np.int32), np.asarray(y, np.int32)
    every = _plan(classifier, guides, eps, step_size, steps=steps, restarts=restarts, targets=targets, queries=queries)
    plan = {name: attack for name, attack in every.items() if name.partition(":")[0] in chosen}
    seed = np.asarray(jax.random.key_data(key)).ravel().tolist()
    _check_models(classifier, guides, chosen, x.reshape(len(x), -1))
    if classifier.couples_examples(x.reshape(len(x), -1)):
        raise ValueError(screening.COUPLED)
    points = {name: extra.proposed(name, attack, model, x, as_given, key, eps) for name, attack in extras.items()}
    names, groups = [*plan, *extras], []
    with tqdm(desc="Audit", total=len(x) * len(names), delay=60, leave=False, disable=not progress) as bar:
        for region, rows in _groups(x, eps, norm, bounds, batch_size):
            offers = {name: partial(Search.offer, z=extra.inside(name, z[rows], region)) for name, z in points.items()}
            groups.append(_attack_group(classifier, region, y[rows], plan | offers, seed, bar.update))
    found = jax.tree.map(lambda *parts: np.concatenate(parts), *groups)
    signs = [screening.NOT_LOGITS] if classifier.ends_in_probabilities else screening.output_signs(found["logits"], y)
    audit = _summary(found, names, x.shape, signs)
    if eps and audit.worst_case and not (guides or extras) and _was_blind(found):
        raise ValueError(screening.LABELS)
    for message in audit.warnings:
        warnings.warn(message, GradientMaskingWarning, stacklevel=2)
    return audit


def clopper_pearson(successes: int, trials: int) -> tuple[float, float]:
    """The exact two-sided 95% interval of a binomial proportion."""
    low = betaincinv(successes, trials - successes + 1, 0.025) if successes else 0
    high = betaincinv(successes + 1, trials - successes, 0.975) if successes < trials else 1
    return float(low), float(high)


def _in_full_precision(x: np.ndarray, model: Model, batch_size: int, needs_gradient: bool) -> np.ndarray:
    is_narrow = widened(x.dtype) != x.dtype
    may_trace = is_narrow and (screening.is_jax(model) or (needs_gradient and not screening.leaves_jax(model, x[:2])))
    if may_trace and insists_on(x.dtype, model, (batch_size, *x.shape[1:])):
        raise TypeError(
            f"the model takes only {x.dtype}, but the attacks' points are float32, as rounding would move them out of "
            "the ball; cast its weights to float32, or audit it with its rounding, as lambda x: model(x.astype(...))"
        )
    x = x.astype(widened(x.dtype), copy=False)
    return np.asarray(x, jnp.result_type(x, float, jnp.float32))


def _named(surrogates: Surrogates) -> dict[Any, Model]:
    if callable(surrogates):
        raise TypeError("surrogates must be a sequence or a mapping of models; for one, pass [surrogate]")
    return dict(surrogates if isinstance(surrogates, Mapping) else enumerate(surrogates))


def _chosen(attacks: Sequence[str] | None, has_surrogates: bool, has_extras: bool) -> Sequence[str]:
    known = (*_DIRECT, *_TRANSFER)
    if attacks is None:
        return known
    names: list[Any] = (
        list(attacks) if isinstance(attacks, Iterable) and not isinstance(attacks, Mapping) else [attacks]
    )
    if not (names or has_extras) or any(name not in known for name in names):
        raise ValueError(
            f"attacks must be a list of one or more of {', '.join(known)}; got {attacks!r}. "
            "Attacks of your own go in extra_attacks"
        )
    if has_surrogates == set(names).isdisjoint(_TRANSFER):
        raise ValueError(
            f"the attacks {attacks!r} would leave the surrogates unused; add 'transfer' or 'transfer-t'"
            if has_surrogates
            else f"the attacks {attacks!r} include a transfer, which needs surrogates"
        )
    return names


def _plan(model: Classifier, guides: Guides, eps: float, step_size: float | None, **budget: int) -> dict[str, Attack]:
    """Each built-in attack, under the name that it is reported by."""
    counts = {name: checks.count(name, value, least=1) for name, value in budget.items()}
    steps = counts["steps"]
    step_size = eps * max(1 / 4, 2.5 / steps) if step_size is None else float(step_size)
    plain = partial(restarted_pgd, steps=steps, step_size=step_size, restarts=counts["restarts"])
    targeted = partial(targeted_apgd, steps=steps, targets=counts["targets"])
    plan: dict[str, Attack] = {
        "pgd": partial(plain, guide=model),
        "apgd-ce": partial(apgd, guide=model, steps=steps),
        "apgd-t": partial(targeted, guide=model),
        "square": partial(square, queries=counts["queries"]),
    }
    for name, guide in guides.items():
        plan |= {f"transfer:{name}": partial(plain, guide=guide), f"transfer-t:{name}": partial(targeted, guide=guide)}
    return plan


def _check_models(model: Classifier, guides: Guides, chosen: Sequence[str], z: np.ndarray) -> None:
    for title, guide in {"the model": model, **{f"surrogate {name!r}": each for name, each in guides.items()}}.items():
        followers = [name for name in (WHITE_BOX if guide is model else _TRANSFER) if name in chosen]
        if guide.is_black_box and followers:
            message = screening.UNTRACEABLE.format(model=title, attacks=", ".join(followers))
            raise TypeError(message) from guide.trace_error
        if guide.classes != model.classes:
            raise ValueError(f"{title} has {guide.classes} classes, but the model has {model.classes}")
        if (wrong := ~(guide.own_logits(z) < np.inf).all(axis=1)).any():  # A class may be masked with -inf.
            raise NoOutputs(
                f"{title} gives NaN or infinity for {wrong.sum()} of the {len(z)} inputs, before any attack; "
                "look for them in its weights"
            )


def _groups(x: np.ndarray, eps: float, norm: float, bounds: Bounds, batch_size: int) -> Iterator[tuple[Region, slice]]:
    low, high = (np.broadcast_to(np.asarray(each, float), x.shape) for each in limits(bounds))
    size = batch_size * max(_GROUP // (x[0].size * batch_size), threads.cores())
    for rows in (slice(start, start + size) for start in range(0, len(x), size)):
        yield Region.around(x[rows], low[rows], high[rows], eps, norm), rows


def _attack_group(
    model: Classifier, region: Region, y: np.ndarray, plan: dict[str, Attack], seed: list[int], advance: Callable
) -> dict[str, Any]:
    """Arrays with a row for each example. An attack only proposes points: the verdict on them is made here."""
    logits = model.own_logits(region.x)
    worst, examples = margins(logits, y), region.x.copy()
    found: dict[str, Any] = {"correct": worst <= 0, "survived": {}, "examples": examples}
    if not set(plan).isdisjoint(WHITE_BOX):
        gradient = model.gradient(region.x, y, np.arange(model.classes) != y[:, None])[2]
        found |= {"zero": ~gradient.any(axis=1), "finite": np.isfinite(gradient).all(axis=1)}
    for name, attack in plan.items():
        search = Search(model, region, y, logits)
        attack(search, np.random.default_rng([*seed, *name.partition(":")[0].encode()]))
        if not region.contains(search.points).all():
            raise RuntimeError(f"{name} left the ball or the bounds, which is a fault in advbias")
        reached = margins(model.own_logits(search.points), y)
        found["survived"][name] = found["correct"] & (reached <= 0)
        examples[reached > worst] = search.points[reached > worst]
        worst = np.maximum(worst, reached)
        if name == "square":
            found["flat"] = np.full(len(y), not search.felt_a_slope)
        advance(len(y))
    # The corner tells probabilities from logits that sum to 1 only because the inputs do.
    return found | {"logits": np.stack([logits, model.own_logits(examples), model.own_logits(region.high)], axis=1)}


def _was_blind(found: dict[str, Any]) -> bool:
    """Whether neither Square nor a gradient saw any slope. A model that gives one output everywhere is truly robust."""
    if "flat" not in found or not found["flat"].all():
        return False
    return "zero" not in found or bool(found["zero"].all() and (found["logits"] != found["logits"][0, 0]).any())


def _summary(found: dict[str, Any], names: list[str], shape: tuple[int, ...], output_signs: list[str]) -> Audit:
    survived, has_gradients = {name: found["survived"][name] for name in names}, "zero" in found
    robust = np.all(list(survived.values()), axis=0)
    signs = gradient_signs(found["zero"], found["finite"], found["correct"]) if has_gradients else []
    return Audit(
        clean=float(found["correct"].mean()),
        per_attack={name: float(each.mean()) for name, each in survived.items()},
        worst_case=float(robust.mean()),
        interval=clopper_pearson(int(robust.sum()), len(robust)),
        zero_gradients=int(found["zero"].sum()) if has_gradients else None,
        warnings=(*output_signs, *signs, *ranking_signs(survived)),
        robust=robust,
        survived=survived,
        examples=found["examples"].reshape(shape),
    )
