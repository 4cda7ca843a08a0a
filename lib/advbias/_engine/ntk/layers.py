"""The shape of a dense layer, a plain convolution or a table of embeddings.

For the weight of one, an example's gradient is Σ_p a[p + k] ⊗ d[p]: inputs a times output cotangents d, summed over the
positions p, for each offset k of the filter. A dense layer is a convolution with one offset, and a table is a dense
layer whose inputs are one-hot.
"""

import math
from dataclasses import dataclass

from advbias._engine.program import Op, Program, Slot
from advbias._engine.taps import Geometry, overlaps

Region = tuple[slice, ...]
_ONE_OFFSET: list[tuple[Region, Region]] = [((slice(None),), (slice(None),))]


@dataclass(frozen=True)
class Side:
    """A layer's input or output for one example. Transposed by `order`, it reshapes to (*grid, channels)."""

    order: tuple[int, ...]
    grid: tuple[int, ...]
    channels: int

    @property
    def positions(self) -> int:
        return math.prod(self.grid)

    @property
    def size(self) -> int:
        return self.positions * self.channels


@dataclass(frozen=True, eq=False)
class Layer:
    op: Op
    operand: int  # Which of the operation's two operands is the input.
    input: Side
    output: Side
    offsets: list[tuple[Region, Region]]  # For each offset, the input positions and the output positions they feed.
    axes: tuple[tuple[int, ...], tuple[int, ...]]  # The weight's axes for the input channels, and for the output's.

    @property
    def is_table(self) -> bool:
        """Its input then holds a row's number at each position."""
        return self.op.primitive.name == "gather"

    @property
    def form(self) -> tuple[Side, Side, str]:
        """Equal for layers whose factors are contracted alike."""
        return self.input, self.output, str(self.offsets)

    @property
    def weights(self) -> int:
        return len(self.offsets) * self.input.channels * self.output.channels


def layer_at(program: Program, op: Op, slot: Slot) -> Layer | None:
    """The layer whose weight the operation reads from this slot, if it is one."""
    if op.primitive.name == "dot_general":
        return _dense(program, op, operand=1 - op.inputs.index(slot))
    if op.primitive.name == "conv_general_dilated" and op.inputs[1] == slot:
        return _convolution(program, op)
    return _table(program, op) if op.primitive.name == "gather" else None


def _dense(program: Program, op: Op, operand: int) -> Layer | None:
    contracted, batched = op.params["dimension_numbers"]
    if batched[0] or program.types[op.inputs[operand]].dtype.kind == "c":
        return None
    shape, out_shape = program.types[op.inputs[operand]].shape, program.types[op.outputs[0]].shape
    free = [axis for axis in range(len(shape)) if axis not in contracted[operand]]
    grid = (math.prod(shape[axis] for axis in free),)
    # The result has the left operand's free axes first.
    first = 0 if operand == 0 else len(out_shape) - len(free)
    out_free = list(range(first, first + len(free)))
    out_rest = [axis for axis in range(len(out_shape)) if axis not in out_free]
    inputs = Side((*free, *contracted[operand]), grid, math.prod(shape[axis] for axis in contracted[operand]))
    outputs = Side((*out_free, *out_rest), grid, math.prod(out_shape[axis] for axis in out_rest))
    kept = [axis for axis in range(program.types[op.inputs[1 - operand]].ndim) if axis not in contracted[1 - operand]]
    return Layer(op, operand, inputs, outputs, _ONE_OFFSET, (tuple(contracted[1 - operand]), tuple(kept)))


def _table(program: Program, op: Op) -> Layer | None:
    """A lookup of whole rows."""
    numbers, shape = op.params["dimension_numbers"], program.types[op.inputs[0]].shape
    cut = [axis for axis, size in enumerate(op.params["slice_sizes"]) if size != shape[axis]]
    if len(cut) != 1 or op.params["slice_sizes"][cut[0]] != 1 or cut[0] not in numbers.start_index_map:
        return None
    *grid, index_size = program.types[op.inputs[1]].shape
    positions, out_shape = math.prod(grid), program.types[op.outputs[0]].shape
    if numbers.operand_batching_dims or positions >= shape[cut[0]]:  # The whole gradient is then no larger.
        return None
    looked_up = [axis for axis in range(len(out_shape)) if axis not in numbers.offset_dims]
    inputs = Side(tuple(range(len(grid) + 1)), (positions,), index_size)
    outputs = Side((*looked_up, *numbers.offset_dims), (positions,), math.prod(op.params["slice_sizes"]))
    return Layer(op, 1, inputs, outputs, _ONE_OFFSET, (tuple(cut), tuple(k for k in range(len(shape)) if k not in cut)))


def _convolution(program: Program, op: Op) -> Layer | None:
    params = op.params
    if {params["feature_group_count"], params["batch_group_count"], *params["lhs_dilation"]} != {1}:
        return None

    def side(slot: Slot, axes: tuple[int, ...]) -> Side:
        batch, channel, *space = axes
        shape = program.types[slot].shape
        return Side((batch, *space, channel), tuple(shape[axis] for axis in (batch, *space)), shape[channel])

    input_axes, filter_axes, output_axes = params["dimension_numbers"]
    inputs, outputs = side(op.inputs[0], input_axes), side(op.outputs[0], output_axes)
    taps = [program.types[op.inputs[1]].shape[axis] for axis in filter_axes[2:]]
    geometry = Geometry(params["window_strides"], params["padding"], dilation=params["rhs_dilation"])
    offsets = [
        ((slice(None), *(axis.read for axis in tap)), (slice(None), *(axis.fed for axis in tap)))
        for tap in overlaps(inputs.grid[1:], tuple(taps), outputs.grid[1:], geometry)
    ]
    return Layer(op, 0, inputs, outputs, offsets, ((filter_axes[1],), (filter_axes[0],)))
