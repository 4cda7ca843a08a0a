"""A traced function as a flat list of operations on numbered slots."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jax.extend import core

Slot = int
_RULE_CALLS = ("custom_jvp_call", "custom_vjp_call")


@dataclass(frozen=True, eq=False)
class Op:
    primitive: core.Primitive
    params: dict[str, Any]
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    context: Any  # The settings under which it was traced. They decide, for one, what a random key draws.
    backward: bool = False  # Whether reverse-mode differentiation wrote it.

    def __call__(self, *values: Any) -> list[Any]:
        result = self.primitive.bind(*values, **self.primitive.get_bind_params(self.params))
        return list(result) if self.primitive.multiple_results else [result]


@dataclass(eq=False)
class Program:
    """Its inputs are the arrays that the function closed over, then the leaves of its arguments."""

    ops: list[Op] = field(default_factory=list)
    types: list[Any] = field(default_factory=list)  # Each slot's shape and dtype.
    literals: dict[Slot, Any] = field(default_factory=dict)
    closure: list[Slot] = field(default_factory=list)
    arguments: list[Slot] = field(default_factory=list)
    outputs: list[Slot] = field(default_factory=list)

    def run(
        self, closure: Sequence[Any], arguments: Sequence[Any], apply: Callable[..., list[Any]] = Op.__call__
    ) -> list[Any]:
        """The outputs. `apply(op, *values)` performs each operation, so a caller can watch or replace some."""
        values = dict(self.literals)
        values.update(zip([*self.closure, *self.arguments], [*closure, *arguments], strict=True))
        for op in self.ops:
            with op.context.manager:
                values.update(zip(op.outputs, apply(op, *(values[slot] for slot in op.inputs)), strict=True))
        return [values[slot] for slot in self.outputs]

    @property
    def inputs(self) -> list[list[jax.ShapeDtypeStruct]]:
        """Stand-ins for the closure and the arguments, to trace `run` with."""
        types = [[self.types[slot] for slot in slots] for slots in (self.closure, self.arguments)]
        return jax.tree.map(lambda each: jax.ShapeDtypeStruct(each.shape, each.dtype, weak_type=each.weak_type), types)

    @property
    def convolves(self) -> bool:
        return any(map(convolves, self.ops))

    def downstream(self, *slots: Slot) -> set[Op]:
        """The operations whose results depend on these slots."""
        reached, ops = set(slots), set()
        for op in self.ops:
            if not reached.isdisjoint(op.inputs):
                reached.update(op.outputs)
                ops.add(op)
        return ops

    def split(self) -> tuple["Program", "Program"]:
        """The work that needs only the closure, and the rest, whose closure is the first one's outputs."""
        known, early, late = {*self.closure}, list[Op](), list[Op]()
        for op in self.ops:
            inputs = [slot for slot in op.inputs if slot not in self.literals]
            # A broadcast costs nothing where it is used, and much if it is written out.
            stays = self._grows(op) or "callback" in op.primitive.name
            stays = stays or any(_is_too_wide(self.types[slot]) for slot in op.outputs)
            if inputs and known.issuperset(inputs) and not stays:
                early.append(op)
                known.update(op.outputs)
            else:
                late.append(op)
        passed = sorted(known.intersection([*self.outputs, *(slot for op in late for slot in op.inputs)]))
        return replace(self, ops=early, arguments=[], outputs=passed), replace(self, ops=late, closure=passed)

    def _grows(self, op: Op) -> bool:
        broadcast = op.primitive.name == "broadcast_in_dim"
        return broadcast and self.types[op.outputs[0]].size > self.types[op.inputs[0]].size

    def peak_bytes(self) -> int:
        """The most memory in use at once, inputs aside, if the operations ran in order and none were fused.

        What depends on no argument is left out: it is the same small work on the weights for any batch.
        """
        last_use = {slot: k for k, op in enumerate(self.ops) for slot in (*op.outputs, *op.inputs)}
        last_use |= dict.fromkeys(self.outputs, len(self.ops))
        live, peak = dict.fromkeys(self.arguments, 0), 0
        for k, op in enumerate(self.ops):
            if any(slot in live for slot in op.inputs):
                live |= {slot: self.types[slot].size * self.types[slot].dtype.itemsize for slot in op.outputs}
            inner = (flatten(jaxpr, keep_rules=False)[0].peak_bytes() for jaxpr in core.jaxprs_in_params(op.params))
            peak = max(peak, sum(live.values()) + max(inner, default=0))
            live = {slot: size for slot, size in live.items() if last_use.get(slot, 0) > k}
        return peak

    def signature(self, closure: Sequence[Any] = ()) -> Hashable:
        """Equal for two programs only if they compute the same function of their inputs, derivative rules aside.

        With a `closure`, its values count too.
        """
        ops = tuple((op.primitive, _comparable(op.params), op.inputs, op.context, op.backward) for op in self.ops)
        literals = _comparable(self.literals), _comparable(closure)
        return ops, tuple(self.types), literals, tuple(self.closure), tuple(self.arguments), tuple(self.outputs)


@dataclass(frozen=True)
class ByContent:
    """A program as the key of a cache."""

    signature: Hashable
    program: Program = field(compare=False)


def convolves(op: Any) -> bool:
    """Whether an operation, or one of JAX's equations, is a convolution or holds one."""
    inner = (eqn for jaxpr in core.jaxprs_in_params(op.params) for eqn in jaxpr.eqns)
    return op.primitive.name == "conv_general_dilated" or any(map(convolves, inner))


def trace(
    fn: Callable[..., Any], *args: Any, keep_rules: bool = False, calls: tuple[str, ...] = ("jit",)
) -> tuple[Program, list[Any], Any]:
    """The program of `fn(*args)`, the arrays that it closed over, and the shapes of its result.

    The primitives named in `calls` are inlined. So are functions with a derivative rule of their own, unless
    `keep_rules`, which a program needs if it will be differentiated.
    """
    # JAX remembers traces by function. A new lambda makes it look at today's closure.
    jaxpr, shapes = jax.make_jaxpr(lambda *inner: fn(*inner), return_shape=True)(*args)
    return *flatten(jaxpr, keep_rules, calls), shapes


def flatten(top: Any, keep_rules: bool, calls: tuple[str, ...] = ("jit",)) -> tuple[Program, list[Any]]:
    program, closure = Program(), []

    def new_slot(variable: Any) -> Slot:
        program.types.append(variable.aval)
        return len(program.types) - 1

    def inline(closed: Any, arguments: list[Slot], in_backward: bool = False) -> list[Slot]:
        jaxpr = getattr(closed, "jaxpr", closed)  # Before JAX 0.12, a wrapper holds the constants.
        slots = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            slots[variable] = new_slot(variable)
            if _is_too_wide(variable.aval) and not isinstance(value, jax.core.Tracer):
                program.literals[slots[variable]] = value
            else:
                program.closure.append(slots[variable])
                closure.append(value)

        def read(atom: Any, user: str = "") -> Slot:
            if not isinstance(atom, core.Literal):
                return slots[atom]
            slot = new_slot(atom)
            # A known exponent compiles to something much cheaper.
            if _is_setting(atom) and user != "pow" and not _is_too_wide(atom.aval):
                program.closure.append(slot)
                closure.append(np.asarray(atom.val, program.types[slot].dtype))
            else:
                program.literals[slot] = atom.val
            return slot

        for eqn in jaxpr.eqns:
            name, backward = eqn.primitive.name, in_backward or "transpose(" in str(eqn.source_info.name_stack)
            inputs = [read(atom, name) for atom in eqn.invars]
            if name in calls or (name in _RULE_CALLS and not keep_rules):
                outputs = inline(eqn.params["jaxpr" if name in calls else "call_jaxpr"], inputs, backward)
            else:
                outputs = [new_slot(variable) for variable in eqn.outvars]
                program.ops.append(Op(eqn.primitive, eqn.params, tuple(inputs), tuple(outputs), eqn.ctx, backward))
            slots.update(zip(eqn.outvars, outputs, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    program.arguments = [new_slot(variable) for variable in getattr(top, "jaxpr", top).invars]
    program.outputs = inline(top, program.arguments)
    return program, closure


def _is_setting(literal: Any) -> bool:
    """Whether a number may be a learning rate or the like. It becomes an input, so that a new one compiles nothing."""
    return literal.aval.dtype.kind == "f" and abs(float(np.max(literal.val))) not in (0, 1, np.inf)


def _is_too_wide(aval: Any) -> bool:
    """Whether it comes from a model's own `jax.enable_x64` block. As an input it would be rounded to 32 bits."""
    return not jax.enable_x64.value and getattr(aval, "dtype", None) in (np.float64, np.complex128, np.int64)


def _comparable(value: Any) -> Hashable:
    """Jaxprs and arrays compare by identity or not at all; this compares them by content."""
    if value is None or isinstance(value, int):  # Most are, and each call of a kernel comes here.
        return value
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        program, closure = flatten(value, keep_rules=False)
        return program.signature(closure)
    if isinstance(value, dict):
        return tuple((key, _comparable(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(_comparable(item) for item in value)
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return _comparable(jax.random.key_data(value))
    if isinstance(value, float) or (hasattr(value, "__array__") and not isinstance(value, type)):
        return np.asarray(value).tobytes()
    return value
