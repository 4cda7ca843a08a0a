"""Dividing a kernel into pieces that fit the memory budget, for the least arithmetic. All sizes count numbers.

A *block* is some examples and some classes whose factors are held in memory. It is filled in *chunks* of examples, and
each pair of blocks is contracted in *tiles*. Each worker has one chunk or tile in its *scratch* memory at a time.
"""

import math
from dataclasses import dataclass, replace

from advbias._engine.ntk.factors import Tapped
from advbias._engine.ntk.layers import Layer

_TILE = 1024  # Matrix products gain nothing from more rows than this.
_CPU_SCRATCH = 2**26  # Nor, on a CPU, from more working memory than this.
_CPU_CACHE = 2**23  # Work that is bound by memory does best near the cache's size.
_SMALL_JOB = 2**29  # With fewer multiplications, neither threads nor a better plan repay their cost.
_PASS = 32  # An elementwise pass over memory takes about as long as so many multiplications in a matrix product.


@dataclass(frozen=True)
class Request:
    model: Tapped
    rows: int
    columns: int
    symmetric: bool
    outputs: str
    cpu: bool
    one_pass: int  # The memory that one example and one class need on their way through the model.


@dataclass(frozen=True)
class Plan:
    job: Request
    block_classes: int
    workers: int
    scratch: int
    block_rows: int = 0
    formed: tuple[Layer, ...] = ()  # Their weight gradients are smaller than their factors, and are held instead.
    by_gradients: tuple[Layer, ...] = ()
    by_positions: tuple[Layer, ...] = ()

    @property
    def held(self) -> tuple[Layer, ...]:
        """The layers and tables whose factors a block holds."""
        return (*self.by_gradients, *self.by_positions, *self.job.model.tables)

    @property
    def flat_size(self) -> int:
        """The length of the gradient that is held for each example and class."""
        return self.job.model.other_size + sum(layer.weights for layer in self.formed)

    @property
    def class_pairs(self) -> int:
        return {"mean": 1, "per_class": self.block_classes, "full": self.block_classes**2}[self.job.outputs]

    @property
    def chunk(self) -> int:
        """A power of two, or three quarters of one, so that most numbers of inputs share a compilation."""
        job, room = self.job, self.scratch
        if job.cpu:  # Small enough for the cache, unless reading the weights for each chunk would take longer.
            room = min(room, max(_CPU_CACHE, 8 * job.model.weights_read))
        count = max(job.rows, job.columns)
        chunk = 1 << (min(max(1, room // (job.one_pass * self.block_classes)), 2 * count - 1).bit_length() - 1)
        return chunk * 3 // 4 if 4 * count <= 3 * chunk else chunk

    def tile(self, positions: int = 1, per_row: int = 0) -> int:
        """A third of the scratch is for Gram matrices, some waiting to be added, and a third for each side's rows."""
        square = math.isqrt(self.scratch // (3 * (4 * self.class_pairs + 2))) // positions
        return min(_TILE, square, self.scratch // (3 * per_row + 1))

    def gradient_tile(self, layer: Layer) -> tuple[int, int]:
        """The examples in a tile, and the input channels whose gradients are formed at once."""
        window = layer.output.positions * layer.input.channels
        per_channel = layer.output.channels * (self.block_classes if self.job.outputs == "full" else 1)
        rows = max(1, min(self.tile(per_row=window + per_channel), self.block_rows))
        sides = 1 if self.job.symmetric and rows == self.job.rows and self.job.outputs != "full" else 2
        free = self.scratch - (4 * self.class_pairs + 2) * rows**2 - sides * rows * window
        if self.job.cpu:  # A larger piece would come from the system each time, page by page.
            free = min(free, sides * max(_CPU_CACHE, 8 * rows * per_channel))
        return rows, max(1, free // (sides * rows * per_channel))

    def position_tile(self, layer: Layer) -> int:
        """The examples in a tile, or 0 if the pairs of one example's positions do not fit."""
        positions = max(layer.input.positions, layer.output.positions)
        rows = self.tile(positions, layer.input.size + self.block_classes * layer.output.size)
        cached = max(1, math.isqrt(_CPU_CACHE // (self.class_pairs + 2)) // layer.output.positions)
        return min(rows, cached) if self.job.cpu else rows


def make_plan(job: Request, budget: int, cores: int) -> Plan | None:
    """The plan with the least arithmetic, or None if none fits."""
    classes = job.model.classes
    sizes = sorted({math.ceil(classes / groups) for groups in range(1, classes + 1)}, reverse=True)
    plans = (_with_rows(_with_routes(_with_workers(job, size, budget, cores)), budget) for size in sizes)
    fitting = (plan for plan in plans if plan.block_rows >= 1)
    if (first := next(fitting, None)) is None:
        return None
    return replace(first, workers=1) if _arithmetic(first) < _SMALL_JOB else min([first, *fitting], key=_arithmetic)


def _with_workers(job: Request, classes: int, budget: int, cores: int) -> Plan:
    share = min(budget // 8 // cores, _CPU_SCRATCH) if job.cpu else budget // 8
    scratch = max(share, classes * job.one_pass, 18 * classes ** (2 if job.outputs == "full" else 1))
    return Plan(job, classes, max(1, min(cores, budget // 4 // scratch)), scratch)


def _with_routes(plan: Plan) -> Plan:
    formed, by_gradients, by_positions = [], [], []
    tile, classes = min(plan.job.rows, plan.job.columns, _TILE // 2), plan.block_classes
    for layer in plan.job.model.layers:
        if plan.position_tile(layer) and _by_positions(plan, layer) < _by_gradients(plan, layer, tile):
            by_positions.append(layer)
        elif classes * layer.weights <= layer.input.size + classes * layer.output.size:
            formed.append(layer)
        else:
            by_gradients.append(layer)
    return replace(plan, formed=tuple(formed), by_gradients=tuple(by_gradients), by_positions=tuple(by_positions))


def _with_rows(plan: Plan, budget: int) -> Plan:
    job, classes = plan.job, plan.block_classes
    # XLA makes copies that a trace does not show, and the allocator keeps some of what is freed: scratch counts twice.
    room = budget - 2 * plan.workers * plan.scratch
    # On a CPU, each convolution's filter is laid out once more for the backward pass.
    room -= sum(layer.weights for layer in job.model.layers if job.cpu and layer.op.primitive.name.startswith("conv"))
    factors = sum(layer.input.size + classes * layer.output.size for layer in plan.held)
    fitting = room // max(classes * plan.flat_size + factors, 1)
    one_block = job.symmetric and (job.outputs != "full" or classes == job.model.classes)
    if fitting >= (job.rows if one_block else job.rows + job.columns):
        return replace(plan, block_rows=max(job.rows, job.columns))
    fitting = fitting * 3 // 4  # Blocks that come and go leave holes in the heap.
    return replace(plan, block_rows=max(fitting // 2, fitting - min(job.rows, job.columns)))


def _products(plan: Plan) -> int:
    return plan.block_classes ** (2 if plan.job.outputs == "full" else 1)


def _by_positions(plan: Plan, layer: Layer) -> float:
    """Multiplications for one pair of examples and one block of classes."""
    a, d = layer.input, layer.output
    per_pair = _products(plan) * (d.channels + _PASS) + _PASS * len(layer.offsets)
    return a.positions**2 * a.channels + d.positions**2 * per_pair


def _by_gradients(plan: Plan, layer: Layer, tile: int) -> float:
    """The same, with forming each gradient shared by a tile's examples."""
    return layer.weights * (_products(plan) + 2 * plan.block_classes * (layer.output.positions + _PASS) / tile)


def _arithmetic(plan: Plan) -> float:
    job, model, tile = plan.job, plan.job.model, min(plan.block_rows, _TILE)
    groups = math.ceil(model.classes / plan.block_classes)
    full, (left, right) = job.outputs == "full", (math.ceil(n / plan.block_rows) for n in (job.rows, job.columns))
    left, right = (left * groups, right * groups) if full else (left, right)
    passes = job.rows * (left + 1) / 2 if job.symmetric else job.rows + job.columns * (left if right > 1 else 1)
    forward = model.other_size + sum(layer.weights * layer.output.positions for layer in model.layers)
    pair = sum(
        _by_positions(plan, each) if each in plan.by_positions else _by_gradients(plan, each, tile)
        for each in model.layers
    )
    pairs = job.rows * job.columns / (1 + job.symmetric) * (model.classes / plan.block_classes) ** (1 + full)
    return groups * passes * forward * (1 + plan.block_classes) + pairs * pair


def even_slices(count: int, most: int) -> list[slice]:
    """The fewest slices of at most `most` items, as alike in length as can be."""
    parts = math.ceil(count / most)
    return [slice(count * k // parts, count * (k + 1) // parts) for k in range(parts)]
