"""Writes a scheduled nest as the function `kernel(registers, arguments, task, thread)`.

`arguments` holds two integers for each pointer: a register that holds an address, and the bytes
past that. The register of each of the nest's symbols follows, and then that of the row length of
each pointer into scratch. A chain has the arguments of each of its stages in turn.

Given the task -1, a kernel that `counts_tasks` only puts their number in the register `thread`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from ....dialects.core.sizes import affine_of
from ....dialects.te.expr import Call, Expr, FoldResult, Load, Var, const, walk
from ....dialects.te.rewrite import Rewriter
from ....dialects.te.simplify import simplify_node
from ..binary import THREAD_COUNT
from ..planning.cpu import Cpu
from ..planning.memory import Pointer
from ..planning.nest import extent, itemsize, most, size
from ..scheduling.chaining import slot_length
from ..scheduling.math_functions import is_approximated
from ..scheduling.plan import Kernel
from ..scheduling.reordering import are_interleaved
from ..scheduling.schedule import Stores, parts, positive
from ..scheduling.scheduler import is_gathered
from ..scheduling.tasks import FEW_THREADS, split_lengths, task_count, usual_lengths
from . import ir
from .code import Code
from .emitter import Emitter
from .ir import I64, POINTER, VOID, IrValue, Type
from .prefetch import Fetcher, fetch_epilogue, fetch_next_panel, next_block_fetchers
from .realigner import Realigner
from .serial import has_cases, has_own_columns, last_written
from .sizes import Integer, Sizes, value_of
from .slabs import Slabs
from .tile import Point, Span, TileScope, masked_span

_MOST_UNROLLED_EPILOGUES = 8
_MOST_CARRIED_VECTORS = 4
_KERNEL_ARGUMENTS = (POINTER, POINTER, I64, I64)


def emit_kernel(module: ir.Module, name: str, kernel: Kernel, cpu: Cpu) -> None:
    code = Code(module, name, _KERNEL_ARGUMENTS, cpu)
    writers, arguments = list[_KernelWriter](), code.arguments[1]
    for each in kernel.members:
        writers.append(_KernelWriter(code, each, arguments, cpu))
        words = 2 * len(each.pointers) + len(each.nest.symbols) + len(scratch(each))
        with code.builder.hoisted():
            arguments = code.offset(arguments, words, I64)
    if kernel.counts_tasks:
        writers[-1].emit_count()
    for turn, stages in groupby(writers, lambda each: each.schedule.turn):
        _emit_in_turns(code, list(stages), turn)
    if kernel.schedule.stores is not Stores.CACHED:
        code.builder.instruction(VOID, "fence seq_cst")  # streams are weakly ordered
    code.builder.ret()


def _emit_in_turns(code: Code, stages: Sequence[_KernelWriter], turn: int) -> None:
    """Each stage takes `turn` rows before the next one does. A turn of 0 is the whole task."""

    def take_turns(start: IrValue) -> None:
        end = code.intrinsic("smin", code.builder.add(start, I64(turn)), stop)
        for each in stages:
            each.starts[each.rows], each.stops[each.rows] = start, end
            each.emit_loops()

    for each in stages:
        each.emit_prefetchers()
        if not turn:
            each.emit_loops()
    if turn:
        start, stop = stages[0].starts[stages[0].rows], stages[0].stop(stages[0].rows)
        code.repeat_if_any(start, stop, turn, take_turns)


def scratch(kernel: Kernel) -> list[Pointer]:
    return [each for each in kernel.pointers if each.buffer.is_scratch]


def trampoline_name(pointers: int) -> str:
    return f"call_with_{pointers}"


def emit_trampoline(module: ir.Module, pointers: int) -> None:
    """A kernel that calls its first pointer, as a C function, on this many others."""
    code = Code(module, trampoline_name(pointers), _KERNEL_ARGUMENTS)
    function, *places = (_pointer(code, code.arguments[1], n) for n in range(1 + pointers))
    code.builder.call(function, VOID, places)
    code.builder.ret()


def _pointer(code: Code, arguments: IrValue, index: int) -> IrValue:
    start = _register(code, arguments, 2 * index, POINTER)
    return code.offset(start, _argument(code, arguments, 2 * index + 1))


def _argument(code: Code, arguments: IrValue, index: int) -> IrValue:
    return code.builder.load(code.offset(arguments, index, I64), I64)


def _register(code: Code, arguments: IrValue, index: int, type: Type = I64) -> IrValue:
    place = code.offset(code.arguments[0], _argument(code, arguments, index), I64)
    return code.builder.load(place, type)


class _KernelWriter:
    def __init__(self, code: Code, kernel: Kernel, arguments: IrValue, cpu: Cpu) -> None:
        self.code, self.builder, nest, schedule = code, code.builder, kernel.nest, kernel.schedule
        with code.builder.hoisted():
            pointers = {each: _pointer(code, arguments, n) for n, each in enumerate(nest.tensors())}
            numbered = enumerate(nest.symbols, 2 * len(pointers))
            self.sizes = Sizes(code, {each: _register(code, arguments, n) for n, each in numbered})
        self.nest, self.schedule = nest, schedule
        self.emitter = Emitter(code, pointers, self.sizes, schedule, cpu)
        self.slabs = Slabs(self.emitter, nest, schedule) if schedule.slab else None
        self.task = Integer(code, code.arguments[2])
        self.usual = usual_lengths(nest, schedule, self.sizes.length)
        self.lengths = self._split(self.usual) if schedule.split else self.usual
        self.starts, self.stops = self._task_starts(self.task), dict[Var, IrValue]()
        first = 2 * len(pointers) + len(nest.symbols)
        for index, each in enumerate(scratch(kernel), first):
            row_length = _register(code, arguments, index)
            pointers[each] = self._in_scratch(pointers[each], each, row_length)
        self.fetchers: Sequence[Fetcher] = ()
        self.realigner = None
        if schedule.stores is Stores.REALIGNED:
            axis = nest.axes[-1]
            run = self.starts[axis], self.stop(axis)
            self.realigner = Realigner(self.emitter.memory, nest.target, schedule, *run)

    @property
    def rows(self) -> Var:
        """The innermost loop over rows, in a stage of a chain."""
        assert self.schedule.rows is not None
        return self.schedule.rows[0]

    def _split(self, usual: Mapping[Var, Any]) -> dict[Var, Any]:
        """The lengths for this run's threads. Few threads skip the divisions that this takes."""
        code, schedule = self.code, self.schedule
        threads = self.builder.load(code.offset(code.arguments[0], THREAD_COUNT, I64), I64)

        def for_many() -> list[IrValue]:
            lengths = split_lengths(schedule, usual, self.sizes.length, Integer(code, threads))
            return [value_of(lengths[axis]) for axis in schedule.split]

        are_many = self.builder.icmp_signed(">", threads, I64(FEW_THREADS))
        chosen = code.either(
            are_many, for_many, lambda: [value_of(usual[a]) for a in schedule.split]
        )
        return {**usual, **{a: Integer(code, each) for a, each in zip(schedule.split, chosen)}}

    def _in_scratch(self, start: IrValue, pointer: Pointer, row_length: IrValue) -> IrValue:
        """The base address of a scratch tensor, moved so that this task's rows are in its slot."""
        rows, code, first_row = self.rows, self.code, Integer(self.code, I64(0))
        for axis in self.nest.axes:
            first_row = first_row * self.sizes.length(axis) + Integer(code, self.starts[axis])
            if axis is rows:
                break
        length, thread = Integer(code, row_length), Integer(code, code.arguments[3])
        slot = slot_length(self.schedule.block_length(rows), length, dtype := pointer.buffer.dtype)
        return code.offset(start, value_of((thread * slot - first_row * length) * itemsize(dtype)))

    def _task_starts(self, task: Integer) -> dict[Var, IrValue]:
        starts: dict[Var, IrValue] = dict.fromkeys(self.schedule.order, I64(0))
        for axis in reversed(self.schedule.task_order or self.schedule.order):
            # A stage of a chain has its tasks even if it is empty.
            if (blocks := positive(parts(self.sizes.length(axis), self.lengths[axis]))) != 1:
                starts[axis] = value_of(task % blocks * self.lengths[axis])
                task //= blocks
        return starts

    def stop(self, axis: Var) -> IrValue:
        """Where this task, or this turn, ends along `axis`."""
        if axis in self.stops:
            return self.stops[axis]
        end = self.builder.add(self.starts[axis], value_of(self.lengths[axis]))
        return self.code.intrinsic("smin", end, value_of(self.sizes.length(axis)))

    def emit_count(self) -> None:
        registers, _, task, register = self.code.arguments

        def answer() -> None:
            count = task_count(self.lengths, self.sizes.length)
            self.builder.store(value_of(count), self.code.offset(registers, register, I64))
            self.builder.ret()

        self.code.either(self.builder.icmp_signed("<", task, I64(0)), answer, is_rare=True)

    def emit_prefetchers(self) -> None:
        schedule = self.schedule
        panel = None if schedule.rows else schedule.panel  # A chain's tasks each read all panels.
        scope = TileScope(lane_axis=schedule.lane_axis, lanes=schedule.lanes)
        # Prefetch only if the next task reads another panel: of another tile, or batch.
        if panel is not None and (schedule.task_order or len(panel.free & {*self.nest.axes}) > 1):
            corner = self._corner(scope, self.starts)
            fetch_next_panel(self.emitter, self.nest, schedule, self.usual, corner)
        if schedule.fetched:
            following = self._task_starts(self.task + 1)
            corner = self._corner(scope, following)
            self.fetchers = next_block_fetchers(self.emitter, self.nest, schedule, corner)

    def emit_loops(self) -> None:
        schedule = self.schedule
        scope = TileScope(lane_axis=schedule.lane_axis, lanes=schedule.lanes)
        if self.slabs:
            self.slabs.repeat(scope, partial(self._loops, axes=schedule.order))
        else:
            self._loops(scope, schedule.order)

    def _corner(self, scope: TileScope, starts: Mapping[Var, IrValue]) -> TileScope:
        """The scope of a task's first element."""
        return scope.inside(
            {a: Span(at, 1, self.schedule.tile_length(a)) for a, at in starts.items()}
        )

    def _loops(self, scope: TileScope, axes: Sequence[Var]) -> None:
        if not axes:
            self._tile(scope)
            return
        if not self.nest.is_serial:
            self.emitter.hoist(scope, self.nest.expressions, {})
        axis, *inner = axes
        (self._serial_loop if self.nest.is_serial else self._loop)(scope, axis, inner)

    def _loop(self, scope: TileScope, axis: Var, inner: Sequence[Var]) -> None:
        if axis.is_open:
            self._open_loop(scope, axis, inner)
            return
        tile, block = self.schedule.tile_length(axis), self.lengths[axis]
        start, whole = self.starts[axis], size(axis) // tile * tile

        def enter(position: IrValue, length: int) -> None:
            self._loops(scope.inside({axis: Span(position, length, tile)}), inner)

        def body(position: IrValue) -> None:
            if whole in (0, size(axis)):
                enter(position, min(tile, size(axis)))
                return
            self.code.either(
                self.builder.icmp_signed("<", position, I64(whole)),
                lambda: enter(position, tile),
                lambda: enter(position, size(axis) - whole),
            )

        if size(axis) <= tile or block == tile:
            body(start)
        else:
            self.code.repeat(start, self.stop(axis), tile, body)

    def _serial_loop(self, scope: TileScope, axis: Var, inner: Sequence[Var]) -> None:
        """Emits a loop unrolled, or with its last value in a register, if either helps."""
        nest, plainly = self.nest, partial(self._loop, scope, axis, inner)
        if axis is scope.lane_axis or self.schedule.block_length(axis) < most([axis]):
            plainly()
        elif has_cases(nest, axis):
            for case in range(size(axis)):
                self.nest = nest.rewritten(Rewriter({axis: const(case)}, simplify_node))
                self._loops(scope.inside({axis: Span(I64(case))}), inner)
            self.nest = nest
        elif not inner and scope.lane_axis is None and last_written(nest, axis) is not None:
            self._carrying_loop(scope, axis)
        elif len(inner) == 1 and inner[0] is scope.lane_axis and has_own_columns(nest, axis):
            # In short rows, a load would wait long for the store before it.
            width, lanes = self.sizes.value(extent(inner[0])), scope.lanes

            def column(at: IrValue) -> None:
                span = masked_span(self.code, at, width, lanes)
                self._carrying_loop(scope.inside({inner[0]: span}), axis)

            is_short = self.builder.icmp_signed("<=", width, I64(_MOST_CARRIED_VECTORS * lanes))
            by_columns = partial(self.code.repeat_if_any, I64(0), width, lanes, column)
            self.code.either(is_short, by_columns, plainly)
        else:
            plainly()

    def _carrying_loop(self, scope: TileScope, axis: Var) -> None:
        value, last = self.emitter.value, last_written(self.nest, axis)
        assert last is not None

        def trip(position: IrValue, carried: Sequence[IrValue]) -> list[IrValue]:
            inside = scope.inside({axis: Span(position)})
            inside.known[inside.key(last, {})] = carried[0]
            self._finish(inside)
            return [value(inside, self.nest.value, {})]

        def trips() -> None:
            self.code.carry(I64(0), end, 1, [value(scope.inside({axis: Span()}), last, {})], trip)

        end = self.sizes.value(extent(axis))
        self.code.either(self.builder.icmp_signed("<", I64(0), end), trips)

    def _open_loop(self, scope: TileScope, axis: Var, inner: Sequence[Var]) -> None:
        """Runs whole tiles, and then the rest in single vectors, or in tiles of a power of two.

        Code is written only for the rests that the loop's length allows.
        """
        code, builder, lanes = self.code, self.builder, scope.lanes
        tile, length = self.schedule.tile_length(axis), affine_of(extent(axis))
        unit = math.gcd(tile, length.constant, *length.terms.values())
        start, stop = self.starts[axis], self.stop(axis)
        rest = I64(0) if unit == tile else builder.urem(builder.sub(stop, start), I64(tile))

        def enter(span: Span) -> None:
            is_rest = scope.is_rest or span.length < tile
            self._loops(replace(scope.inside({axis: span}), is_rest=is_rest), inner)

        def vector(at: IrValue) -> None:
            enter(masked_span(code, at, stop, lanes) if unit % lanes else Span(at, lanes, lanes))

        def smaller(length: int) -> None:
            enter(Span(builder.sub(stop, builder.and_(rest, I64(2 * length - 1))), length))

        end, longest = builder.sub(stop, rest), self.schedule.most_trips.get(axis, tile)
        if longest >= tile:
            code.repeat_if_any(start, end, tile, lambda at: enter(Span(at, tile, tile)))
        if axis is not scope.lane_axis:
            for bit in (1 << n for n in reversed(range(tile.bit_length()))):
                if any(each & bit for each in range(0, min(tile, longest + 1), unit)):
                    is_set = builder.icmp_unsigned("!=", builder.and_(rest, I64(bit)), I64(0))
                    code.either(is_set, partial(smaller, bit))
        elif unit != tile:
            code.repeat_if_any(end, stop, lanes, vector)

    def _tile(self, scope: TileScope) -> None:
        fetch = partial(fetch_epilogue, self.emitter, self.nest, self.schedule)
        if self.slabs:
            self.slabs.tile(scope, fetch, self._epilogue)
        else:
            fetch(scope)
            self._epilogue(scope)

    def _epilogue(self, scope: TileScope) -> None:
        rows = [
            a for a, span in scope.spans.items() if span.length > 1 and a is not scope.lane_axis
        ]
        is_large = len(scope.points(set(self.nest.axes), {})) > _MOST_UNROLLED_EPILOGUES
        if len(rows) == 1 and is_large and self.nest.folds() and self._has_long_epilogue():
            for fetcher in self.fetchers:
                fetcher.fetch(0, 1)
            self._row_by_row(scope, rows[0])
        else:
            self._finish(scope, self.fetchers)

    def _has_long_epilogue(self) -> bool:
        """Whether it has a polynomial, or a load that takes an instruction for each lane."""
        lane_axis, loops = self.schedule.lane_axis, {*self.nest.axes}

        def is_long(node: Expr) -> bool:
            if isinstance(node, Load) and lane_axis is not None:
                is_own = all(each in loops or not each.is_loop for each in node.free)
                return is_own and is_gathered(node, lane_axis)
            return isinstance(node, Call) and is_approximated(node)

        return any(map(is_long, walk([self.nest.value])))

    def _finish(self, scope: TileScope, fetchers: Sequence[Fetcher] = ()) -> None:
        nest, points = self.nest, scope.points(set(self.nest.axes), {})
        values = [self.emitter.value(scope, nest.value, point) for point in points]
        if (short := self._interleaved_axis(scope)) is not None:
            store, taps = self.emitter.memory.store_interleaved, range(size(short))
            value = partial(self.emitter.value, scope, nest.value)
            stores = [
                partial(store, scope, nest.target, at, [value({**at, short: n}) for n in taps])
                for at in points
                if not at[short]
            ]
        elif self.realigner is None:
            store, streams = self.emitter.memory.store, self.schedule.stores is Stores.STREAMED
            stores = [partial(store, scope, nest.target, *e, streams) for e in zip(points, values)]
        else:
            stores = self.realigner.take(scope, points, values)
        for index, each in enumerate(stores):
            each()
            for fetcher in fetchers:  # a few at a time, as a burst would stall the loads
                fetcher.fetch(index, len(stores))

    def _interleaved_axis(self, scope: TileScope) -> Var | None:
        """The last axis, if the tile has all of it, and it fills the gaps between the lanes."""
        if scope.lane_axis is None or (last := self.nest.axes[-1]) is scope.lane_axis:
            return None
        is_whole = not last.is_open and 1 < scope.spans[last].length == size(last)
        return last if is_whole and are_interleaved(self.nest, scope.lane_axis, last) else None

    def _row_by_row(self, scope: TileScope, row: Var) -> None:
        """Spills the accumulators and loops over the rows, as a long epilogue needs registers."""
        code, builder, span = self.code, self.builder, scope.spans[row]
        parked: list[tuple[Expr, Point, IrValue, Type]] = []
        for node in walk([self.nest.value]):
            if isinstance(node, FoldResult) and node.free <= scope.spans.keys():
                for point in scope.points(node.free - {row}, {}):
                    column = [
                        self.emitter.value(scope, node, {**point, row: n})
                        for n in range(span.length)
                    ]
                    parked.append((node, point, code.array(column), column[0].type))

        def finish_row(index: IrValue) -> None:
            spans = {**scope.spans, row: Span(builder.add(span.start, index))}
            inside = TileScope(spans, scope.lane_axis, scope.lanes)
            for node, point, array, type in parked:
                value = builder.load(code.offset(array, index, type), type)
                inside.known[inside.key(node, point)] = value
            self._finish(inside)

        code.repeat(I64(0), I64(span.length), 1, finish_row)
