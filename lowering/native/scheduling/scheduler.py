"""Chooses a loop nest's schedule, from its access patterns and the target processor."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import cast

from ....dialects.core.affine import Quotient, Symbol
from ....dialects.core.sizes import typical
from ....dialects.te.expr import INDEX, Call, Expr, Fold, FoldResult, Load, Var, loads, walk
from ....dialects.te.ranges import range_of
from ....dialects.te.reduce import as_arg_reduction
from ..planning.cpu import PAGE, Cpu
from ..planning.dots import has_dot
from ..planning.memory import Pointer
from ..planning.nest import (
    LoopNest,
    Table,
    address,
    count,
    itemsize,
    most,
    size,
    sole_variable,
    stride,
    table_axes,
    widest,
)
from ..planning.zeros import density
from .math_functions import is_library_call
from .packing import can_pack, is_fixed
from .reordering import are_interleaved, in_patches, transposition, with_windows_fetched
from .schedule import (
    TASK_STEPS,
    Schedule,
    even_share,
    lanes_for,
    parts,
    steps_per_element,
    with_tasks,
)
from .sparse import slab_length, sparse_operand
from .tasks import with_split

_LONGEST_REPEATED_CODE = 40
LONGEST_UNROLLED_FOLD = 9
LONGEST_SHUFFLED_STRIDE = 4
"""Up to this stride, a vector is picked out of a contiguous run. Past it, lanes load one by one."""
_TALLEST_TILE = 14
_MANY_PRODUCTS = 1 << 18
"""Past this many products, unrolling a sum repays its time to compile, unless it is of dots."""
_LONG_SUM = 32
# These costs are in the time of one vector multiply-add.
_BYTES_FROM_L2 = 11
_FINDING_A_TERM = 4


@dataclass(frozen=True, eq=False)
class _Contraction:
    """`sum(scalar * vector)`, where only `vector` depends on the vector axis."""

    folds: Sequence[Fold]
    """The sum itself, and then any that add up its results, as over blocks with a scale each."""
    scalar: Expr
    vector: Expr

    @property
    def axes(self) -> list[Var]:
        return [axis for fold in self.folds for axis in fold.axes]


def choose_schedule(nest: LoopNest, cpu: Cpu) -> Schedule:
    if nest.is_serial or not nest.axes:
        return _serial(nest, cpu)
    return with_split(nest, _parallel(nest, cpu))


def _parallel(nest: LoopNest, cpu: Cpu) -> Schedule:
    axis = nest.axes[-1]
    # An index that all lanes share stays a scalar.
    vectors = (e for e in nest.accesses()[1:] if e.dtype != INDEX or axis in e.free)
    lanes = cpu.lanes(each.dtype for each in (nest.target, *vectors))
    if table_axes(nest.value):
        return _transform(nest, lanes)
    if stride(nest.target, axis) is None:
        return with_tasks(nest, Schedule(nest.axes))
    if any(map(range_of, nest.folds())):
        return with_tasks(nest, _along_last_axis(nest, cpu))
    folds = [fold for fold in nest.folds() if any(axis in step.free for step in fold.steps)]
    contraction = _find_contraction(folds, axis)
    if contraction and (schedule := _contraction(nest, contraction, lanes, cpu)):
        return schedule
    steps = [stride(e, axis) for fold in folds for e in loads(fold.steps) if _is_across(e, axis)]
    is_near = all(step and abs(step) <= LONGEST_SHUFFLED_STRIDE for step in steps)
    has_short_rows = is_near and all(count(fold.axes[-1:]) < lanes for fold in folds)
    is_poor = (steps and not has_short_rows) or size(axis) * 4 <= lanes
    if folds and is_poor and all(runs_along(fold, lanes) for fold in folds):
        return with_tasks(nest, Schedule(nest.axes))
    if not folds and (schedule := _interleaving(nest, lanes) or transposition(nest, lanes, cpu)):
        return schedule
    return _plain(nest, folds, lanes, cpu)


def _interleaving(nest: LoopNest, lanes: int) -> Schedule | None:
    """Unrolls a very short last loop, and takes vectors of the one before it."""
    if len(nest.axes) < 2 or nest.folds():
        return None
    *_, long, short = nest.axes
    if short.is_open or size(short) > min(LONGEST_SHUFFLED_STRIDE, lanes - 1):
        return None
    steps = (stride(each, long) for each in nest.accesses())
    if not all(step is not None and abs(step) <= LONGEST_SHUFFLED_STRIDE for step in steps):
        return None
    if size(long) * 2 < lanes or not are_interleaved(nest, long, short):
        return None
    return with_tasks(nest, Schedule(nest.axes, long, lanes, {long: lanes, short: size(short)}))


def _along_last_axis(nest: LoopNest, cpu: Cpu) -> Schedule:
    """A few vectors of the last loop, unless its folds do better with one element at a time."""
    axis, lanes = nest.axes[-1], cpu.lanes(each.dtype for each in nest.accesses())
    folds = [fold for fold in nest.folds() if any(axis in step.free for step in fold.steps)]
    is_across = any(stride(e, axis) not in (0, 1) for fold in folds for e in loads(fold.steps))
    if is_across or axis in nest.ragged_axes() or stride(nest.target, axis) is None:
        return Schedule(nest.axes)
    lanes = lanes_for(size(axis), lanes)
    vectors = even_share(parts(size(axis), lanes), 4) if folds else 1
    return Schedule(nest.axes, axis, lanes, {axis: lanes * vectors})


def _serial(nest: LoopNest, cpu: Cpu) -> Schedule:
    """Only the first loops of a serial nest are cut into tasks, and only if they are independent.

    The last loop is vectorised if it is independent, or reads no result but the one that it writes.
    """
    schedule, target = Schedule(nest.axes), nest.target
    pointers = ((cast(Pointer, each.tensor), address(each)) for each in nest.accesses())
    buffer = cast(Pointer, target.tensor).buffer
    places = {at + pointer.offset for pointer, at in pointers if pointer.buffer is buffer}
    if nest.axes and stride(target, last := nest.axes[-1]) == 1:
        is_free = last in nest.independent or (len(places) == 1 and not nest.folds())
        schedule = _along_last_axis(nest, cpu) if is_free else schedule
    steps = map(schedule.tile_length, nest.axes)
    block = {axis: parts(most([axis]), n) * n for axis, n in zip(nest.axes, steps)}
    if rows := list(takewhile(nest.independent.__contains__, nest.axes[:-1])):
        work = count(nest.axes[len(rows) :]) * steps_per_element(nest) // schedule.lanes
        block |= dict.fromkeys(rows, 1) | {rows[-1]: parts(TASK_STEPS, max(work, 1))}
    return replace(schedule, block=block)


def _transform(nest: LoopNest, lanes: int) -> Schedule:
    """Fully unrolls each axis that indexes a table, so that the coefficients are constants."""
    tabled = table_axes(nest.value)
    unrolled, others = ([a for a in nest.axes if (a in tabled) == side] for side in (True, False))
    axis = next((each for each in others[-1:] if stride(nest.target, each) is not None), None)
    tile = {each: size(each) for each in unrolled} | ({} if axis is None else {axis: lanes})
    return with_tasks(nest, Schedule([*unrolled, *others], axis, lanes, tile))


def _is_across(access: Load, axis: Var) -> bool:
    """Whether a vector along `axis` would need a strided load, as packing will not help."""
    if isinstance(access.tensor, Table) or _panel(access, axis, reuse=0) is not None:
        return False
    atoms = [atom for atom in address(access).terms if not isinstance(atom, Symbol)]
    is_repeated = any(isinstance(a, Quotient) and sole_variable(a.operand) is axis for a in atoms)
    return stride(access, axis) not in (0, 1) and not is_repeated


def is_gathered(access: Load, axis: Var) -> bool:
    """Whether each lane of a vector along `axis` needs an address of its own."""
    return stride(access, axis) is None and _is_across(access, axis)


def runs_along(fold: Fold, lanes: int) -> bool:
    """Whether a fold can be vectorised along its own last axis."""
    if not fold.axes or size(axis := fold.axes[-1]) * 2 < lanes:
        return False
    if not fold.as_reduction() and not as_arg_reduction(fold):
        return False
    inside = [node for node in walk(fold.steps) if axis in node.free]
    return not any(
        isinstance(node, FoldResult)
        or (isinstance(node, Load) and stride(node, axis) not in (0, 1))
        for node in inside
    )


def lanes_in_use(nest: LoopNest, schedule: Schedule, cpu: Cpu) -> int:
    """Roughly, how many elements an instruction takes. Folds along rows need no vector axis."""
    folds, lanes = nest.folds(), cpu.lanes(each.dtype for each in nest.accesses())
    is_along = schedule.lane_axis is None and folds and all(runs_along(e, lanes) for e in folds)
    return lanes if is_along else schedule.lanes


def _plain(nest: LoopNest, folds: Sequence[Fold], lanes: int, cpu: Cpu) -> Schedule:
    axis = nest.axes[-1]
    if not folds and all(stride(each, axis) in (0, 1) for each in nest.accesses()):
        lanes = max(lanes, cpu.vector_bytes // widest(nest.expressions, axis))
    lanes = lanes_for(size(axis), lanes)
    vectors = -(-size(axis) // lanes)
    rows = nest.axes[-2] if len(nest.axes) > 1 else None
    is_window = rows is not None and _overlap(folds, rows)
    if rows is not None and is_window:
        tile = {axis: lanes, rows: even_share(size(rows), 8)}
    elif _length(nest.value) > _LONGEST_REPEATED_CODE:
        tile = {axis: lanes}
    elif rows is not None and not folds and _gathers_alike(nest, rows):
        tile = {axis: lanes, rows: even_share(size(rows), 8)}
    else:
        # An open row that is shorter than a tile would go in single vectors.
        longest = min(8 // len(folds[0].inits), 4 if axis.is_open else 8) if folds else 4
        tile = {axis: lanes * even_share(vectors, longest)}
    across = (e for fold in folds for e in loads(fold.steps) if stride(e, axis) not in (0, 1))
    panel = next((each for each in across if _panel(each, axis, reuse=0) is not None), None)
    schedule = Schedule(nest.axes, axis, lanes, tile, panel=panel)
    if is_window and panel is None:
        schedule = with_windows_fetched(nest, schedule, cpu)
    patches = None if folds else in_patches(nest, schedule, cpu)
    return patches or with_tasks(nest, schedule)


def _gathers_alike(nest: LoopNest, rows: Var) -> bool:
    """Whether all rows pick the same columns from a table, as in a resize."""
    axis = nest.axes[-1]
    tables = (e for each in nest.accesses() for e in loads(each.operands) if axis in e.free)
    return {rows in each.free for each in tables} == {False}


def _length(value: Expr) -> int:
    """Roughly, the instructions for one vector. The C library is called once for each lane."""
    calls = (node for node in walk([value]) if isinstance(node, Call))
    return sum(40 if is_library_call(each) else 1 for each in calls)


def _overlap(folds: Sequence[Fold], rows: Var) -> bool:
    """Whether neighbours along `rows` share loads, as in a depthwise convolution or a pool."""
    return any(
        rows not in each.free
        or any(stride(each, k) == step or stride(each, k) == step // 2 for k in fold.axes)
        for fold in folds
        for each in loads(fold.steps)
        if not each.free.isdisjoint(fold.axes) and (step := stride(each, rows)) is not None
    )


def _find_contraction(folds: Sequence[Fold], axis: Var) -> _Contraction | None:
    inside = (
        node.fold
        for each in folds[1:2]
        for node in walk(each.steps)
        if isinstance(node, FoldResult)
    )
    is_nested = len(folds) == 1 or (len(folds) == 2 and folds[0] in inside)
    match [fold.as_reduction() for fold in folds]:
        case [(_, Call(operands=(a, b))), *_] if is_nested and (axis in a.free) != (axis in b.free):
            return _Contraction(folds, *((a, b) if axis in b.free else (b, a)))
        case _:
            return None


def _contraction(nest: LoopNest, found: _Contraction, lanes: int, cpu: Cpu) -> Schedule | None:
    *others, axis = nest.axes
    vector, depth = found.vector, count(found.axes)
    reusing = [each for each in others if each not in vector.free]
    panel = _panel(vector, axis, count(reusing))
    is_across = any(stride(each, axis) not in (0, 1) for each in loads([vector]))
    if panel is None and is_across and all(runs_along(e, lanes) for e in found.folds):
        return None
    if panel is None and not reusing and others and _overlap(found.folds, others[-1]):
        return None
    lanes = lanes_for(size(axis), lanes)
    sparse = None
    if reusing and size(axis) > lanes and len(found.folds) == 1 and panel is vector:
        sparse = sparse_operand(found.folds[0], found.scalar, cast(Load, panel))
    # An open axis further out is a batch, which is too often 1 to fill a tile.
    candidates = [each for each in reusing if not each.is_open or each is reusing[-1]]
    register_tile = partial(_register_tile, axis, lanes, found, sparse is not None, cpu)
    tiles = ((rows, *register_tile(rows)) for rows in candidates[::-1])
    alone = None, 1, even_share(-(-size(axis) // lanes), 8), 0.0
    rows, height, vectors, _ = min(tiles, key=lambda each: each[-1], default=alone)
    tile = {axis: vectors * lanes} | ({} if rows is None else {rows: height})
    if height < count(reusing) <= _TALLEST_TILE and not any(each.is_open for each in reusing):
        # Short loops, such as a transposed convolution's phases, fill a tile only together.
        widest_fit = (cpu.registers - 1) // (count(reusing) * len(found.folds) + 1)
        if len(reusing) > 1 and sparse is None and widest_fit:
            tile = {each: size(each) for each in reusing}
            tile[axis] = lanes * even_share(parts(size(axis), lanes), min(widest_fit, vectors))
    batch = [each for each in others if each in vector.free]
    width = itemsize(found.scalar.dtype)
    order = [*batch, *reusing, axis]
    if depth * size(axis) * width <= cpu.l1_bytes or not reusing:
        schedule = with_tasks(nest, Schedule(order, axis, lanes, tile, {}, panel))
    else:
        block = _row_blocks(reusing, tile, cpu.l2_bytes * 3 // 4 // (_row_length(found) * width))
        schedule = Schedule([*batch, axis, *reusing], axis, lanes, tile, block, panel, order)
    unrolls = count(nest.axes) * depth > _MANY_PRODUCTS and not has_dot(found.folds[0].steps[0])
    schedule = replace(schedule, sparse=sparse, unrolls=unrolls)
    is_light = depth * size(axis) < count(reusing) * (_row_length(found) + size(axis))
    if rows is not None and panel is not None and is_fixed(panel) and is_light:
        schedule = _shared_by_rows(schedule, reusing)
    return replace(schedule, slab=slab_length(nest, schedule, cpu))


def _row_blocks(loops: Sequence[Var], tile: Mapping[Var, int], room: int) -> dict[Var, int]:
    """A task takes one panel through as many rows as there is `room` for in the cache."""
    block: dict[Var, int] = {}
    for each in reversed(loops):
        step = tile.get(each, 1)
        block[each] = step * even_share(parts(most([each]), step), room // step)
        room //= min(block[each], step * parts(size(each), step))
    return block


def _shared_by_rows(schedule: Schedule, rows: Sequence[Var]) -> Schedule:
    """Has the threads divide the rows and not the weights, as they do in neighbouring kernels.

    Each thread then reads mostly what it wrote itself, which is far quicker than from another core.
    """
    order = schedule.task_order or schedule.order
    block = dict(schedule.block)
    for axis in [each for each in rows if not each.is_open][:1]:
        step, halves = schedule.tile_length(axis), 2 * parts(schedule.blocks(axis), 2)
        block[axis] = step * parts(parts(size(axis), step), halves)
    return replace(schedule, block=block, task_order=sorted(order, key=lambda a: a not in {*rows}))


def _row_length(found: _Contraction) -> int:
    """How many new elements of the scalar operand each row reads. Windows overlap in the rest."""
    lengths = [1]
    for each in (e for e in loads([found.scalar]) if isinstance(e.tensor, Pointer)):
        rows = count(axis for axis in each.free - {*found.axes} if axis.is_loop)
        held = typical(cast(Pointer, each.tensor).buffer.nbytes) // itemsize(each.dtype)
        lengths.append(min(count(found.axes), held // max(rows, 1)))
    return max(lengths)


def _panel(vector: Expr, axis: Var, reuse: int) -> Load | None:
    """The load to pack, if any: always a constant, else only if it is strided and much reused."""
    moving = (each for each in loads([vector]) if axis in each.free)
    largest = max(moving, key=lambda each: count(a for a in each.free if a.is_loop), default=None)
    if largest is None or not can_pack(largest):
        return None
    if is_fixed(largest):
        return largest
    is_strided = stride(largest, axis) != 1
    is_scattered = is_strided or count(largest.free) * itemsize(largest.dtype) > 1 << 16
    return largest if is_scattered and reuse >= (4 if is_strided else 32) else None


def _register_tile(
    axis: Var, lanes: int, found: _Contraction, is_sparse: bool, cpu: Cpu, rows: Var
) -> tuple[int, int, float]:
    """The rows and vectors of the cheapest tile that fits in registers, and its cost."""
    total = -(-size(axis) // lanes)
    gaps = [(stride(each, rows) or 0) * itemsize(each.dtype) for each in loads([found.scalar])]
    # Rows that lie a multiple of a page apart compete for the ways of one cache set.
    sets = min((PAGE // math.gcd(gap, PAGE) for gap in gaps if gap), default=64)

    # A narrow operand takes instructions to widen, of which only some compete with the products.
    calls = (n for n in walk([found.vector]) if isinstance(n, Call) and n.dtype != INDEX)
    unpacking = sum(axis in each.free for each in calls) / 2
    spare = 1 + bool(unpacking) + 2 * (has_dot(found.folds[0].steps[0]) and cpu.registers < 32)

    # An outer sum may wait on the stack while a long inner one runs.
    sums = len(found.folds) if count(found.folds[0].axes) < _LONG_SUM else 1

    def step_cost(height: int, vectors: int) -> float:
        crowded = 2 if height > 7 * sets else 1
        arithmetic = max((height + unpacking) * vectors, 8)
        loading = (crowded * height + 2 * vectors + 2) / 4
        if not is_sparse:
            return arithmetic + loading
        waiting = vectors * cpu.vector_bytes / _BYTES_FROM_L2
        return density(height) * (max(arithmetic, waiting) + loading + _FINDING_A_TERM)

    def registers(height: int, vectors: int) -> int:
        # In a loop that skips, LLVM loads all scalars first, and with 32 registers all vectors too.
        held = height + (vectors - 1) * (cpu.registers > 16) if is_sparse else vectors
        return height * vectors * sums + held + spare

    def cost(height: int, vectors: int) -> float:
        # What is left of an open axis is not known, so it counts as a part of a tile.
        down, across = (
            [(length / step, step)]
            if each.is_open
            else [(length // step, step), (1, length % step)]
            for each, length, step in ((rows, size(rows), height), (axis, total, vectors))
        )
        if axis.is_open and not rows.is_open and size(rows) < 8:
            # The end of the row goes in single vectors, too few to hide the latency.
            across = [(total / vectors - 0.5, vectors), (vectors / 2, 1)]
        return sum(m * n * step_cost(h, v) for m, h in down for n, v in across if h and v)

    options = [
        (height, vectors, cost(height, vectors) / size(rows))
        for vectors in range(1, min(total, 6) + 1)
        for height in range(1, min(size(rows), _TALLEST_TILE) + 1)
        if registers(height, vectors) <= cpu.registers
    ]
    return min(options, key=lambda each: each[-1])
