"""Compiling a function once for each computation, whichever Python object spells it out.

`jax.jit` remembers a function by its identity. A closure whose weights were rebound would silently run with the old
ones, and a new lambda around the same model would compile again. Here a function is traced every time, which is
cheap, and the executable is looked up by what the trace computes. Arrays that it closes over become arguments.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import jax

from advbias._engine import jumps, pooling, recycling, sums, threads, xla
from advbias._engine.convolutions import with_fast_convolutions
from advbias._engine.padding import with_safe_padding
from advbias._engine.program import ByContent, Op, Program, trace
from advbias._engine.retracing import remembering


@lru_cache(maxsize=64)  # Each holds megabytes of machine code, and each batch size has its own.
def _executables(
    key: ByContent, cpu: bool, exact: bool = False, recycle: bool = False, hasty: bool = False, donate: bool = False
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """One to prepare the closure, and a maker of one to run. What the weights alone determine is not repeated."""
    program, flags = key.program, xla.HASTY if cpu and hasty else {}
    if not (cpu and (program.convolves or any(op.primitive.name in pooling.PRIMITIVES for op in program.ops))):
        whole = xla.jit(program.run, flags, donate_argnums=[1] * donate)
        return lambda closure, _: jax.device_put(closure), lambda: whole
    early, late = _rewritten(program, exact).split()
    kept, plain = recycling.spares(late) if recycle else [], xla.jit(late.run, flags)
    return xla.jit(early.run, flags), recycling.runner(late, kept, plain) if kept else lambda: plain


def _rewritten(program: Program, exact: bool) -> Program:
    chosen = program.downstream(program.arguments[-1]) if exact else set(program.ops)
    chosen -= jumps.before_jumps(program)

    def apply(op: Op, *values: Any) -> list[Any]:
        if pooling.is_small_pool(op, values):
            return [pooling.pooled(op, *values)]
        if op in chosen and sums.is_over_positions(op, program):
            return [sums.summed(*values)]
        return with_fast_convolutions(op, *values, direct=exact) if op in chosen else with_safe_padding(op, *values)

    new, constants, _ = trace(lambda closure, arguments: program.run(closure, arguments, apply), *program.inputs)
    return replace(
        new,
        literals=new.literals | dict(zip(new.closure, constants, strict=True)),
        closure=new.arguments[: len(program.closure)],
        arguments=new.arguments[len(program.closure) :],
    )


def compiled(fn: Callable[..., Any], *args: Any, **options: bool) -> Callable[..., Any]:
    """`fn` compiled for arguments shaped like `args`, with its closure as it is now. Do not differentiate it.

    A convolution stays XLA's own if it feeds a jump, such as a sign or a comparison other than a ReLU's gate.
    With `exact`, the last argument is a cotangent, and only convolutions that depend on it take faster forms, but never
    Winograd's, which alone is less accurate than XLA's. The forward pass then rounds as the model's own does, so each
    gate and each maximum falls the same way. Only a filter that is larger than its map is added up in another order.
    With `recycle`, the result holds on to a step's large temporaries, and each call writes over them. A `hasty` one
    compiles fast and runs slowly.
    """
    return staged(lambda _, *values: fn(*values), (), *args, **options)(())


def compiled_as_written(fn: Callable[..., Any], *args: Any, hasty: bool = False) -> Callable[..., Any]:
    """The same with no convolution in a faster form. Unless it is hasty, it rounds as `jax.jit(fn)` does."""
    run = compiled(lambda values, _: fn(*values), args, 0, exact=True, hasty=hasty)
    return lambda *values: run(values, 0)


def staged(
    fn: Callable[..., Any], weights: Any, *args: Any, lasting: bool = False, **options: bool
) -> Callable[[Any], Callable[..., Any]]:
    """The same for `fn(weights, *args)`, in two stages: the result takes any such weights, and gives the function.

    A `lasting` one copies its closure, which the caller may later change in place or donate. With `donate`, a
    function without convolutions may write its results over `args`.
    """
    program, closure, shapes = trace(fn, weights, *args)
    closure = [value.copy() for value in closure] if lasting else closure
    count, structure = len(jax.tree.leaves(weights)), jax.tree.structure(shapes)
    program = replace(program, closure=program.closure + program.arguments[:count], arguments=program.arguments[count:])
    prepare, runner = _executables(ByContent(program.signature(), program), threads.on_cpu(), **options)
    run = runner()

    def given(weights: Any) -> Callable[..., Any]:
        with remembering():
            prepared = prepare([*closure, *jax.tree.leaves(weights)], [])

        def call(*values: Any) -> Any:
            with remembering():
                return jax.tree.unflatten(structure, run(prepared, jax.tree.leaves(values)))

        return call

    return given


def notes_on(fn: Callable[..., Any], *args: Any) -> tuple[dict[Any, Any], Any]:
    """One dictionary for all functions that compute what `fn` does, with equal closures, and its result's shapes.

    A large closure gets a new one each time: tracing is then the lesser cost, and the notes would keep it alive.
    """
    program, closure, shapes = trace(fn, *args)
    is_small = sum(program.types[slot].size for slot in program.closure) <= 2**18
    return _notes(program.signature(closure), threads.on_cpu()) if is_small else {}, shapes


@lru_cache(maxsize=32)
def _notes(*key: Any) -> dict[Any, Any]:
    return {"lasting": True}


def compiled_for_each_shape(fn: Callable[..., Any], **options: bool) -> Callable[..., Any]:
    """`fn`, compiled when it first meets a shape. For one job, during which its closure does not change."""
    versions: dict[Any, Callable[..., Any]] = {}

    def call(*args: Any) -> Any:
        if (key := occasion(args)) not in versions:
            versions[key] = compiled(fn, *args, **options)
        return versions[key](*args)

    return call


def occasion(args: Any) -> Hashable:
    """What a trace depends on, besides the function and its closure."""
    leaves, structure = jax.tree.flatten(args)
    return structure, *map(jax.typeof, leaves), *(setting.value for setting in threads.SETTINGS)
