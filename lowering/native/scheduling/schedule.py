"""A schedule: the loop order, vector axis, register tile and tasks of one loop nest.

A *tile* is the block of results that the unrolled loop body computes in registers. A *task* is a
block of tiles, and is the unit of work that is handed to a thread.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import Enum, auto
from itertools import takewhile
from typing import Any, cast

from ....dialects.te.expr import Expr, FoldResult, Load, Var, walk
from ..planning.nest import LoopNest, size, table_axes, trips_of

TASK_STEPS = 1 << 14
"""The vector operations that a task should have, to outweigh the cost of dispatching it."""


class Stores(Enum):
    CACHED = auto()
    STREAMED = auto()
    """Non-temporal stores, which do not read a cache line first. Rows must be whole lines."""
    REALIGNED = auto()
    """Non-temporal stores of rows that are not aligned, after shifting them into whole lines."""


@dataclass(frozen=True, eq=False)
class Schedule:
    order: Sequence[Var]
    """The axes, outermost first."""
    lane_axis: Var | None = None
    lanes: int = 1
    tile: Mapping[Var, int] = field(default_factory=dict[Var, int])
    """The length of a tile along each axis; 1 if not given."""
    block: Mapping[Var, int] = field(default_factory=dict[Var, int])
    """The length of a task along each axis; one tile if not given."""
    panel: Load | None = None
    """The operand of a contraction that is worth packing into one panel for each tile."""
    task_order: Sequence[Var] | None = None
    """The order in which tasks go through the axes, if not `order`."""
    stores: Stores = Stores.CACHED
    fetched: Sequence[Load] = ()
    """The accesses for which each task prefetches the next task's data."""
    grows: bool = False
    """Whether the code works out `grown_tasks` at run time. `block` is then only typical."""
    rows: tuple[Var, int] | None = None
    """In a chain: the innermost loop over rows, and what a task's length is a multiple of."""
    turn: int = 0
    """In a chain: how many rows this stage takes before the next does, or 0 for a whole task."""
    sparse: Load | None = None
    """The operand of a contraction whose zeros are skipped."""
    unrolls: bool = False
    """Whether a contraction takes a few terms in each trip. That gains little on a core of its
    own, but a tenth or more where another thread shares the core, as in a virtual machine."""
    slab: int | None = None
    """If set, a task adds so many of a sum's terms to all its tiles before it takes the next."""
    split: Mapping[Var, int] = field(default_factory=dict[Var, int])
    """The axes along which tasks are cut for many threads, each with a task's least length."""
    most_trips: Mapping[Var, int] = field(default_factory=dict[Var, int])
    """In a variant for small sizes: how long some loops can be. No code is written for more."""

    def tile_length(self, axis: Var) -> int:
        return self.tile.get(axis, 1)

    def granule(self, axis: Var) -> int:
        """What the length of a task must be a multiple of."""
        return self.rows[1] if self.rows and self.rows[0] is axis else self.tile_length(axis)

    def block_length(self, axis: Var) -> int:
        return self.block.get(axis) or self.tile_length(axis)

    def blocks(self, axis: Var) -> int:
        return parts(size(axis), self.block_length(axis))

    def signature(self, nest: LoopNest) -> Hashable:
        """A key that is equal for schedules that differ only in the identity of their nests."""
        places = {id(node): place for place, node in enumerate((*nest.axes, *nest.accesses()))}

        def describe(value: Any) -> Hashable:
            if isinstance(value, Mapping):
                return frozenset(map(describe, cast(Mapping[Any, Any], value).items()))
            if isinstance(value, list | tuple):
                return tuple(map(describe, cast(Sequence[Any], value)))
            return places.get(id(value), object()) if isinstance(value, Expr) else value

        return describe([getattr(self, each.name) for each in fields(self)])

    @property
    def tasks(self) -> int:
        return math.prod(map(self.blocks, self.order))

    @property
    def tiles_per_task(self) -> int:
        return math.prod(self.block_length(a) // self.tile_length(a) for a in self.order)


Length = Callable[[Var], Any]
"""Gives a loop's length as an `int`, or as a run-time value that has the same operators."""


def steps_per_element(nest: LoopNest, length: Length = size) -> Any:
    """Roughly, the operations that one element of the result takes."""
    nest = nest.usual
    tabled = table_axes(nest.value)
    looped = (fold for fold in nest.folds() if tabled.isdisjoint(fold.axes))
    last = nest.axes[-1:]
    inner = sum(
        math.prod(trips_of(f).values() or map(length, f.axes))
        for f in looped
        if any(not s.free.isdisjoint(last) for s in f.steps) or not last
    )
    return inner + sum(
        isinstance(node, Load) or node.dtype != "int64" for node in walk([nest.value])
    )


def with_tasks(nest: LoopNest, schedule: Schedule) -> Schedule:
    return replace(schedule, block=grown_tasks(nest, schedule, size), grows=nest.is_open)


def row_axes(nest: LoopNest) -> set[Var]:
    """The last axes, along which all elements share a reduction, as in a softmax."""
    folds = (node for node in walk([nest.value]) if isinstance(node, FoldResult))
    own = {axis for fold in nest.folds() for axis in (*fold.axes, *fold.accumulators)}
    shared = (
        takewhile(lambda axis, used=each.free: axis not in used, reversed(nest.axes))
        for each in folds
        if each.free.isdisjoint(own)
    )
    return {axis for axes in shared for axis in axes}


def grown_tasks(
    nest: LoopNest, schedule: Schedule, length: Length, steps: int = TASK_STEPS
) -> dict[Var, Any]:
    """Grows tasks from one tile, innermost axis first, until each has enough work."""
    block: dict[Var, Any] = {}
    work = steps_per_element(nest, length) * math.prod(schedule.tile.values())
    whole = row_axes(nest)
    for axis in reversed(schedule.order):
        tiles = parts(length(axis), schedule.tile_length(axis))
        if axis in whole:  # or each task would reduce the row again
            taken = positive(tiles)
        else:
            taken = even_share(tiles, steps * schedule.lanes // positive(work))
        block[axis] = schedule.tile_length(axis) * taken
        work *= taken
    return block


def positive(number: Any) -> Any:
    """1 in place of 0."""
    return max(number, 1) if isinstance(number, int) else number.at_least(1)


def smaller(a: Any, b: Any) -> Any:
    if isinstance(a, int):
        return min(a, b) if isinstance(b, int) else b.at_most(a)
    return a.at_most(b)


def parts(total: Any, length: Any) -> Any:
    """How many parts of that length it takes to cover `total`."""
    return (total + (length - 1)) // length


def even_share(total: Any, most: Any) -> Any:
    """The part size that splits `total` most evenly into the fewest parts of at most `most`."""
    total = positive(total)
    return parts(total, parts(total, positive(most)))


def lanes_for(length: int, most: int) -> int:
    """The narrowest vector that holds `length` elements, up to `most` lanes."""
    return min(most, 1 << (length - 1).bit_length())
