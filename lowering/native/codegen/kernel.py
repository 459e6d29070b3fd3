"""Writes a scheduled nest as the function `kernel(bases, arguments, task)`.

`arguments` holds two integers for each pointer: which of `bases` it is in, and at which byte.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ....dialects.te.expr import Call, Expr, FoldResult, Var, walk
from ..planning.cpu import Cpu
from ..planning.nest import LoopNest, size
from ..scheduling.functions import is_approximated
from ..scheduling.schedule import Schedule, Stores
from .code import I64, POINTER, Code, Type, Value
from .emitter import Emitter
from .prefetch import Fetcher, fetch_next_panel, next_block_fetchers
from .realigner import Realigner
from .tile import Point, Span, TileScope

_MOST_UNROLLED_EPILOGUES = 8


def emit_kernel(module: Any, name: str, nest: LoopNest, schedule: Schedule, cpu: Cpu) -> None:
    code = Code(module, name, [POINTER, POINTER, I64], cpu.vector_bytes == 64)
    _KernelWriter(code, nest, schedule, cpu).emit()


class _KernelWriter:
    def __init__(self, code: Code, nest: LoopNest, schedule: Schedule, cpu: Cpu) -> None:
        self.code, self.builder = code, code.builder
        self.nest, self.schedule = nest, schedule
        pointers = {each: self._pointer(index) for index, each in enumerate(nest.tensors())}
        self.emitter = Emitter(code, pointers, cpu)
        self.task = code.function.args[2]
        self.starts = self._task_starts(self.task)
        self.fetchers: Sequence[Fetcher] = ()
        self.realigner = None
        if schedule.stores is Stores.REALIGNED:
            axis = nest.axes[-1]
            run = self.starts[axis], self._stop(axis)
            self.realigner = Realigner(self.emitter.memory, nest.target, schedule, *run)

    def _pointer(self, index: int) -> Value:
        code, (bases, arguments, _) = self.code, self.code.function.args
        which, byte = (
            self.builder.load(code.offset(arguments, 2 * index + n, I64), typ=I64) for n in (0, 1)
        )
        return code.offset(self.builder.load(code.offset(bases, which, I64), typ=POINTER), byte)

    def _task_starts(self, task: Value) -> Mapping[Var, Value]:
        builder, schedule = self.builder, self.schedule
        starts: dict[Var, Value] = dict.fromkeys(schedule.order, I64(0))
        for axis in reversed(schedule.task_order or schedule.order):
            if (blocks := schedule.blocks(axis)) > 1:
                block = builder.urem(task, I64(blocks))
                starts[axis] = builder.mul(block, I64(schedule.block_length(axis)))
                task = builder.udiv(task, I64(blocks))
        return starts

    def _stop(self, axis: Var) -> Value:
        """Where this task ends along `axis`."""
        end = self.builder.add(self.starts[axis], I64(self.schedule.block_length(axis)))
        return self.code.intrinsic("smin", end, I64(size(axis)))

    def emit(self) -> None:
        schedule, panel = self.schedule, self.schedule.panel
        scope = TileScope(lane_axis=schedule.lane_axis, lanes=schedule.lanes)
        # Prefetch only if the next task reads another panel: of another tile, or batch.
        if panel is not None and (schedule.task_order or len(panel.free & {*self.nest.axes}) > 1):
            fetch_next_panel(self.emitter, self.nest, schedule, self._corner(scope, self.starts))
        if schedule.fetched:
            following = self._task_starts(self.builder.add(self.task, I64(1)))
            corner = self._corner(scope, following)
            self.fetchers = next_block_fetchers(self.emitter, self.nest, schedule, corner)
        self._loops(scope, schedule.order)
        if schedule.stores is not Stores.CACHED:
            self.builder.fence("seq_cst")  # non-temporal stores are weakly ordered
        self.builder.ret_void()

    def _corner(self, scope: TileScope, starts: Mapping[Var, Value]) -> TileScope:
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
        builder, (axis, *inner) = self.builder, axes
        tile, block = self.schedule.tile_length(axis), self.schedule.block_length(axis)
        start, whole = self.starts[axis], size(axis) // tile * tile

        def enter(position: Value, length: int) -> None:
            self._loops(scope.inside({axis: Span(position, length, tile)}), inner)

        def body(position: Value) -> None:
            if whole in (0, size(axis)):
                enter(position, min(tile, size(axis)))
                return
            with builder.if_else(builder.icmp_signed("<", position, I64(whole))) as (full, last):
                with full:
                    enter(position, tile)
                with last:
                    enter(position, size(axis) - whole)

        if min(block, size(axis)) <= tile:
            body(start)
        else:
            self.code.repeat(start, self._stop(axis), tile, body)

    def _tile(self, scope: TileScope) -> None:
        rows = [
            a for a, span in scope.spans.items() if span.length > 1 and a is not scope.lane_axis
        ]
        calls = (node for node in walk([self.nest.value]) if isinstance(node, Call))
        is_large = len(scope.points(set(self.nest.axes), {})) > _MOST_UNROLLED_EPILOGUES
        if len(rows) == 1 and is_large and self.nest.folds() and any(map(is_approximated, calls)):
            self._row_by_row(scope, rows[0])
        else:
            self._finish(scope)

    def _finish(self, scope: TileScope) -> None:
        nest, points = self.nest, scope.points(set(self.nest.axes), {})
        values = [self.emitter.value(scope, nest.value, point) for point in points]
        if self.realigner is None:
            store, streams = self.emitter.memory.store, self.schedule.stores is Stores.STREAMED
            stores = [partial(store, scope, nest.target, *e, streams) for e in zip(points, values)]
        else:
            stores = self.realigner.take(scope, points, values)
        for index, each in enumerate(stores):
            each()
            for fetcher in self.fetchers:  # a few at a time, as a burst would stall the loads
                fetcher.fetch(index, len(stores))

    def _row_by_row(self, scope: TileScope, row: Var) -> None:
        """Spills the accumulators and loops over the rows, as a long epilogue needs registers."""
        code, builder, span = self.code, self.builder, scope.spans[row]
        parked: list[tuple[Expr, Point, Value, Type]] = []
        for node in walk([self.nest.value]):
            if isinstance(node, FoldResult) and node.free <= scope.spans.keys():
                for point in scope.points(node.free - {row}, {}):
                    column = [
                        self.emitter.value(scope, node, {**point, row: n})
                        for n in range(span.length)
                    ]
                    parked.append((node, point, code.array(column), column[0].type))

        def finish_row(index: Value) -> None:
            spans = {**scope.spans, row: Span(builder.add(span.start, index))}
            inside = TileScope(spans, scope.lane_axis, scope.lanes)
            for node, point, array, type in parked:
                value = builder.load(code.offset(array, index, type), typ=type)
                inside.known[inside.key(node, point)] = value
            self._finish(inside)

        code.repeat(I64(0), I64(span.length), 1, finish_row)
