"""A schedule: the loop order, vector axis, register tile and tasks of one loop nest.

A *tile* is the block of results that the unrolled loop body computes in registers. A *task* is a
block of tiles, and is the unit of work that is handed to a thread.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from ....dialects.te.expr import FoldResult, Load, Var, walk
from ..planning.nest import LoopNest, count, size, table_axes

_TASK_STEPS = 1 << 14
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

    def tile_length(self, axis: Var) -> int:
        return self.tile.get(axis, 1)

    def block_length(self, axis: Var) -> int:
        return self.block.get(axis) or self.tile_length(axis)

    def blocks(self, axis: Var) -> int:
        return -(-size(axis) // self.block_length(axis))

    def signature(self, axes: Sequence[Var]) -> Hashable:
        """A key that is equal for schedules that differ only in the identity of their axes."""
        place = {axis: position for position, axis in enumerate(axes)}
        orders = (tuple(place[a] for a in each) for each in (self.order, self.task_order or ()))
        lengths = tuple(
            (self.tile_length(a), self.block_length(a), a is self.lane_axis) for a in axes
        )
        return *orders, lengths, self.lanes, self.panel is None, self.stores, len(self.fetched)

    @property
    def tasks(self) -> int:
        return math.prod(map(self.blocks, self.order))

    @property
    def tiles_per_task(self) -> int:
        return math.prod(self.block_length(a) // self.tile_length(a) for a in self.order)


def steps_per_element(nest: LoopNest) -> int:
    """Roughly, the operations that one element of the result takes."""
    tabled = table_axes(nest.value)
    looped = (fold for fold in nest.folds() if tabled.isdisjoint(fold.axes))
    last = nest.axes[-1:]
    inner = sum(
        count(f.axes)
        for f in looped
        if any(not s.free.isdisjoint(last) for s in f.steps) or not last
    )
    return inner + sum(
        isinstance(node, Load) or node.dtype != "int64" for node in walk([nest.value])
    )


def with_tasks(nest: LoopNest, schedule: Schedule) -> Schedule:
    """Grows tasks from the innermost axis outward, until each has enough work."""
    block = dict(schedule.block)
    work = (
        steps_per_element(nest) * math.prod(map(schedule.block_length, nest.axes)) / schedule.lanes
    )
    has_rows = any(
        nest.axes[-1] not in n.free for n in walk([nest.value]) if isinstance(n, FoldResult)
    )
    for axis in reversed(schedule.order):
        wanted = max(int(_TASK_STEPS / max(work, 1)), 1)
        if has_rows and axis is nest.axes[-1]:  # or each task would reduce the row again
            wanted = size(axis)
        taken = even_share(schedule.blocks(axis), wanted)
        block[axis] = schedule.block_length(axis) * taken
        work *= taken
    return replace(schedule, block=block)


def even_share(total: int, most: int) -> int:
    """The part size that splits `total` most evenly into the fewest parts of at most `most`."""
    return -(-total // -(-total // max(most, 1)))


def lanes_for(length: int, most: int) -> int:
    """The narrowest vector that holds `length` elements, up to `most` lanes."""
    return min(most, 1 << (length - 1).bit_length())
