"""Software prefetching: each task prefetches the next task's data, spread over its own work."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, cast

import numpy as np

from ....dialects.te.expr import Fold, Load, Var
from ..planning.cpu import CACHE_LINE
from ..planning.memory import Pointer
from ..planning.nest import LoopNest, count, itemsize, size, stride
from ..scheduling.schedule import Schedule, Stores, parts
from .code import Code
from .emitter import Emitter
from .ir import I64, POINTER, IrValue
from .sizes import Integer, value_of
from .tile import Span, TileScope

_SHORTEST_FOLD = 16


def fetch_next_panel(
    emitter: Emitter,
    nest: LoopNest,
    schedule: Schedule,
    lengths: Mapping[Var, Any],
    corner: TileScope,
) -> None:
    """Prefetches the packed panel that follows this task's. This task starts at `corner`."""
    code, memory, panel = emitter.code, emitter.memory, schedule.panel
    assert panel is not None
    folds = [each for each in nest.folds() if not panel.free.isdisjoint(each.axes)]
    reduced = [axis for each in folds for axis in each.axes]
    if not folds or panel.is_open or not count(reduced):
        return
    start = memory.start(corner.inside(dict.fromkeys(reduced, Span())), panel, {})
    depth = count(axis for axis in reduced if axis in panel.free)
    length = depth * math.prod(lengths[a] for a in schedule.order if a in panel.free)
    nbytes = length * itemsize(panel.dtype)
    ahead = nbytes // depth * schedule.slab if schedule.slab else nbytes
    cursor = code.variable(code.offset(start, value_of(ahead)))
    tiles = math.prod(lengths[a] // schedule.tile_length(a) for a in schedule.order)
    advance = parts(nbytes, tiles * count(reduced))
    if isinstance(advance, int):
        reach = advance
    else:
        nbytes_per_step = math.prod(map(schedule.tile_length, panel.free)) * itemsize(panel.dtype)
        # Enough for a task of two tiles. More prefetches would slow the many-row tasks.
        reach = max(nbytes_per_step // 2, 1)
        advance = Integer(code, code.intrinsic("smin", advance.value, I64(max(reach, CACHE_LINE))))

    def on_terms(current: Fold, terms: int | Integer) -> None:
        if current is not folds[0]:
            return
        position = code.builder.load(cursor, POINTER)
        distance = value_of(terms * advance)

        def fetch(byte: IrValue | int) -> None:
            code.prefetch(code.offset(position, byte))

        if isinstance(terms, int):
            for byte in range(0, reach * terms, CACHE_LINE):
                fetch(byte)
        else:
            code.repeat(I64(0), distance, CACHE_LINE, fetch)
        code.builder.store(code.offset(position, distance), cursor)

    emitter.tiles.on_terms = on_terms


def fetch_epilogue(emitter: Emitter, nest: LoopNest, schedule: Schedule, scope: TileScope) -> None:
    """Prefetches what a tile loads and stores after its folds, to arrive while those run.

    The arena is reused, so another core may hold the lines that are to be stored. Taking them over
    can last longer than a tile, so the next tile's are asked for too.
    """
    reduced, target = [axis for fold in nest.folds() for axis in fold.axes], nest.target
    if not reduced or scope.is_rest or schedule.stores is not Stores.CACHED:
        return
    if cast(Pointer, target.tensor).buffer.is_scratch:
        return
    if count(reduced) >= _SHORTEST_FOLD:
        for access in (each for each in nest.accesses() if each.free == target.free):
            _fetch_tile(emitter, scope, access, access is target)
    loops = [each for each in schedule.order if size(each) > 2 * schedule.tile_length(each)]
    if loops and scope.spans[loops[-1]].length == schedule.tile_length(loops[-1]):
        step = (stride(target, loops[-1]) or 0) * schedule.tile_length(loops[-1])
        _fetch_tile(emitter, scope, target, True, step * itemsize(target.dtype))


def _fetch_tile(
    emitter: Emitter, scope: TileScope, access: Load, write: bool, bytes_ahead: int = 0
) -> None:
    if (axis := scope.lane_axis) is None:
        return
    code, memory = emitter.code, emitter.memory
    step = max(CACHE_LINE // itemsize(access.dtype), scope.lanes)
    for point in (each for each in scope.points(access.free, {}) if each.get(axis, 0) % step == 0):
        if (place := memory.locate(scope, access, point)) and place.is_run(axis, scope.lanes):
            code.prefetch(code.offset(memory.pointer(access, place), bytes_ahead), write)


class Fetcher:
    """Prefetches a table of offsets from `origin`, spread evenly over `tiles` tiles."""

    def __init__(
        self, code: Code, origin: IrValue, offsets: Sequence[int], tiles: int, write: bool
    ) -> None:
        self.code, self.origin, self.write = code, origin, write
        self.share = -(-len(offsets) // tiles)
        padding = [offsets[-1]] * (self.share * tiles - len(offsets))
        self.cursor = code.variable(code.table([*offsets, *padding]))

    def fetch(self, part: int, parts: int) -> None:
        """Emits one of the `parts` of a tile's prefetches."""
        code, builder = self.code, self.code.builder
        taken = self.share * (part + 1) // parts - self.share * part // parts
        position = builder.load(self.cursor, POINTER)
        for index in range(taken):
            offset = builder.load(code.offset(position, index, I64), I64)
            code.prefetch(code.offset(self.origin, offset), self.write)
        builder.store(code.offset(position, taken, I64), self.cursor)


def next_block_fetchers(
    emitter: Emitter, nest: LoopNest, schedule: Schedule, corner: TileScope
) -> list[Fetcher]:
    """The prefetchers for the next task, which starts at `corner`.

    A prefetch past a buffer's end does no harm.
    """
    fetchers: list[Fetcher] = []
    corner = corner.inside({axis: Span() for fold in nest.folds() for axis in fold.axes})
    for access in schedule.fetched:
        is_target = access is nest.target
        lines = _ends if is_target and schedule.stores is Stores.REALIGNED else _lines
        offsets = [each for run in _runs(access, schedule) for each in lines(*run)]
        if len(offsets) * CACHE_LINE <= emitter.cpu.l2_bytes // 2:  # more would be evicted
            origin = emitter.memory.start(corner, access, {})
            fetchers.append(
                Fetcher(emitter.code, origin, offsets, schedule.tiles_per_task, is_target)
            )
    return fetchers


def _runs(access: Load, schedule: Schedule) -> list[tuple[int, int]]:
    """The first and last byte of each contiguous run that a task touches, from its start."""
    width = itemsize(access.dtype)
    box = {axis: min(schedule.block_length(axis), size(axis)) for axis in schedule.order}
    steps = (np.arange(box.get(a, size(a))) * (stride(access, a) or 0) * width for a in access.free)
    touched = np.sort(reduce(np.add.outer, steps), axis=None)
    runs = np.split(touched, np.flatnonzero(np.diff(touched) > CACHE_LINE) + 1)
    return [(int(run[0]), int(run[-1]) + width - 1) for run in runs]


def _lines(first: int, last: int) -> list[int]:
    """An offset in each cache line of a run, whatever its alignment."""
    return [*range(first, last, CACHE_LINE), last]


def _ends(first: int, last: int) -> list[int]:
    """An offset in each cache line at the ends of a realigned run, which use ordinary stores."""
    return [first, last - CACHE_LINE, last]
