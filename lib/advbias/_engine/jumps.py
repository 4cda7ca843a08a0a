"""Which convolutions must round as the model's own do, because a jump would turn their last digit into another answer.

With whole numbers for weights and activations, a sum is often exactly 0, and its sign then hangs on how it was added.
"""

from collections.abc import Iterable

import jax.numpy as jnp
from jax.extend import core

from advbias._engine.program import Op, Program, Slot, flatten
from advbias._engine.sums import is_over_positions

_STEPS = {"sign", "round", "floor", "ceil", "rem", "reduce_precision", "pure_callback", "io_callback"}
_PRODUCTS = {"conv_general_dilated", "dot_general"}


def before_jumps(program: Program) -> set[Op]:
    """The convolutions and large sums of the forward pass that feed a jump on which a result depends."""
    faster = {op for op in program.ops if op.primitive.name == "conv_general_dilated" or is_over_positions(op, program)}
    jumps = _jumps(program, [op.outputs[0] for op in faster])
    return faster & _upstream(program, (slot for op in jumps for slot in op.inputs))


def _jumps(program: Program, sources: list[Slot]) -> list[Op]:
    moving = {*sources, *(slot for op in program.downstream(*sources) for slot in op.outputs)}
    answering = _upstream(program, program.outputs) - _gates(program, moving)
    # An argmax that nothing is computed from is the verdict itself, as in a training step's accuracy.
    computing = (op for op in program.ops if op.backward or op.primitive.name in _PRODUCTS)
    used = _upstream(program, (slot for op in computing for slot in op.inputs))
    return [
        op
        for op in answering
        if not moving.isdisjoint(op.inputs) and (op in used if op.primitive.name == "argmax" else _is_jump(program, op))
    ]


def _is_jump(program: Program, op: Op) -> bool:
    """Whether it rounds, or makes truth values or integers of real numbers, or holds an operation that does."""
    if inner := [flatten(jaxpr, keep_rules=False)[0] for jaxpr in core.jaxprs_in_params(op.params)]:
        return any(_jumps(each, each.arguments) for each in inner)
    name = op.primitive.name
    given, made = ([_digits(program, slot) for slot in slots] for slots in (op.inputs, op.outputs))
    if not any(given) or name == "is_finite" or (name == "ne" and len(set(op.inputs)) == 1):  # The test for NaN.
        return False
    return name in _STEPS or not all(made) or (name == "convert_element_type" and made < given)


def _digits(program: Program, slot: Slot) -> int:
    """The bits after the point of a floating-point type, and 0 for any other."""
    dtype = getattr(program.types[slot], "dtype", bool)
    return jnp.finfo(dtype).nmant if jnp.issubdtype(dtype, jnp.inexact) else 0


def _gates(program: Program, moving: set[Slot]) -> set[Op]:
    """The comparisons that are the derivative of a maximum, as a ReLU's gates are in a linearized network."""
    users: dict[Slot, list[Op]] = {}
    for op in program.ops:
        for slot in () if op.backward else op.inputs:
            users.setdefault(slot, []).append(op)

    def with_zero(op: Op, name: str) -> bool:
        return op.primitive.name == name and program.literals.get(op.inputs[1]) == 0

    def only_gates(slot: Slot) -> bool:
        return all(
            only_gates(op.outputs[0])
            if op.primitive.name == "convert_element_type"
            else op.primitive.name in ("mul", "select_n") and not moving.isdisjoint(set(op.inputs) - {slot})
            for op in users.get(slot, ())
        )

    gates: set[Op] = set()
    for op in (op for op in program.ops if op.primitive.name in ("max", "min")):
        ties = [each for each in users.get(op.outputs[0], ()) if each.primitive.name == "eq"]
        if any(tie.inputs[0] in moving.intersection(op.inputs) for tie in ties):
            gates.update(ties)
        if with_zero(op, "max"):
            signs = (each for each in users.get(op.inputs[0], ()) if with_zero(each, "gt"))
            gates.update(each for each in signs if only_gates(each.outputs[0]))
    return gates


def _upstream(program: Program, slots: Iterable[Slot]) -> set[Op]:
    """The operations that these slots depend on, other than through a backward pass."""
    needed, ops = set(slots), set()
    for op in reversed(program.ops):
        if not (op.backward or needed.isdisjoint(op.outputs)):
            needed.update(op.inputs)
            ops.add(op)
    return ops
