"""Emits an expression for each point of a tile, computing common subexpressions once."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import product
from typing import Any, cast

from ....dialects import te
from ....dialects.core.dtypes import is_float
from ....dialects.te.expr import (
    Call,
    Const,
    Expr,
    Fold,
    FoldResult,
    Load,
    OpenSize,
    Tensor,
    Var,
    fold_results,
    loads,
    walk,
)
from ....dialects.te.reduce import as_arg_reduction
from ....dialects.te.simplify import node_of, to_affine
from ..planning.cpu import CACHE_LINE, PAGE, Cpu
from ..planning.nest import Table, count, extent, itemsize, most, size, sizes, stride
from ..scheduling.functions import is_approximated
from ..scheduling.scheduler import LONGEST_UNROLLED_FOLD, runs_along
from .access import Memory
from .arithmetic import apply, beats, convert, emit_call, emit_constant, pick_extreme
from .code import I32, I64, Code, Value, constant, lanes_of, scalar_type, vector_constant
from .sizes import Sizes, value_of
from .tile import Point, Span, TileScope, masked_span

_VECTORS_ALONG_A_ROW = 4
_LONGEST_FLOAT32_SUM = 1 << 13
"""Past this many terms for one accumulator, rounding errors would add up to 1e-4."""
_RUN = 1 << 9
_LONGEST_STEP = 100

_FoldStep = Callable[[TileScope, Sequence[Value]], Sequence[Value]]


class Emitter:
    def __init__(
        self, code: Code, pointers: Mapping[Tensor, Value], sizes: Sizes, cpu: Cpu
    ) -> None:
        self.code, self.builder, self.cpu = code, code.builder, cpu
        self.sizes, self.memory = sizes, Memory(code, pointers, sizes, self.value)
        self.on_step: Callable[[Fold], None] = lambda fold: None
        """Called in the innermost loop of each fold."""

    def value(self, scope: TileScope, node: Expr, point: Point) -> Value:
        """A vector if `node` depends on the lane axis, and else a scalar."""
        if isinstance(node, Const):
            return emit_constant(node)
        key = scope.key(node, point)
        if (value := scope.known.get(key)) is None:
            value = scope.known[key] = self._compute(scope, node, point)
        return value

    def _operand(self, scope: TileScope, node: Expr, point: Point, as_vector: bool) -> Value:
        value = self.value(scope, node, point)
        if not as_vector or lanes_of(value):
            return value
        if (key := ("splat", scope.lanes, scope.key(node, point))) not in scope.known:
            scope.known[key] = self.code.splat(value, scope.lanes)
        return scope.known[key]

    def _compute(self, scope: TileScope, node: Expr, point: Point) -> Value:
        is_vector = scope.is_vector(node)
        match node:
            case Var():
                first = self.builder.add(scope.spans[node].start, I64(point.get(node, 0)))
                if not is_vector:
                    return first
                ramp = vector_constant(I64, range(scope.lanes))
                return self.builder.add(self.code.splat(first, scope.lanes), ramp)
            case OpenSize():
                return self.builder.trunc(self.sizes.value(node.size), scalar_type(node.dtype))
            case Load():
                return self.memory.load(scope, node, point)
            case Call() if is_vector and is_approximated(node):
                return self._interleaved(scope, node, point)
            case Call():
                values = [self._operand(scope, each, point, is_vector) for each in node.operands]
                return emit_call(self.code, node, values)
            case _:
                assert isinstance(node, FoldResult)
                return self._fold(scope, node, point)

    def _interleaved(self, scope: TileScope, node: Call, point: Point) -> Value:
        """Evaluates a polynomial for several points at once, as one wide vector.

        LLVM splits it into interleaved dependency chains, which hides their latency.
        """
        waiting = [
            p
            for p in scope.points(scope.free(node), point)
            if scope.key(node, p) not in scope.known
        ]
        others = [p for p in waiting if scope.key(node, p) != scope.key(node, point)]
        count = min(1 << (len(others) + 1).bit_length() - 1, self.cpu.registers // 8)
        points, lanes = [point, *others[: count - 1]], scope.lanes
        parts = [self._operand(scope, node.operands[0], each, True) for each in points]
        while len(parts) > 1:
            both = range(2 * parts[0].type.count)
            parts = [self.code.shuffle(a, b, both) for a, b in zip(parts[::2], parts[1::2])]
        wide = emit_call(self.code, node, parts)
        for start, each in zip(range(0, count * lanes, lanes), points):
            scope.known[scope.key(node, each)] = self.code.shuffle(
                wide, wide, range(start, start + lanes)
            )
        return scope.known[scope.key(node, point)]

    def hoist(self, scope: TileScope, roots: Iterable[Expr], point: Point) -> None:
        """Loop-invariant code motion: emits the folds that depend on no loop further in."""
        bound = {*scope.spans, *scope.carried}
        for node in walk(roots):
            if isinstance(node, FoldResult) and node.free <= bound:
                for each in scope.points(scope.free(node), point):
                    self.value(scope, node, each)

    def _fold(self, scope: TileScope, node: FoldResult, point: Point) -> Value:
        fold = node.fold
        if not count(fold.axes):
            return self._operand(scope, fold.inits[node.index], point, scope.is_vector(node))
        reduction = fold.as_reduction()
        is_open = any(axis.is_open for axis in fold.axes)
        if reduction and not is_open and count(fold.axes) <= LONGEST_UNROLLED_FOLD:
            return self._unrolled(scope, node, *reduction, point)
        self.hoist(scope, fold.steps, point)
        lanes = self.cpu.lanes([node.dtype])
        points = scope.points(scope.free(node), point)
        if not scope.is_vector(node) and runs_along(fold, lanes):
            results = [self._along_row(scope, node, at, lanes) for at in points]
        elif reduction:
            results = [[each] for each in self._reduced(scope, node, *reduction, points)]
        else:
            results = self._carried(scope, node, points)
        siblings = fold_results(fold.axes, fold.accumulators, fold.inits, fold.steps)
        for at, values in zip(points, results):
            scope.known.update((scope.key(e, at), v) for e, v in zip(siblings, values))
        return scope.known[scope.key(node, point)]

    def _combine(
        self, scope: TileScope, primitive: str, total: Value, term: Expr, point: Point, dtype: str
    ) -> Value:
        """Accumulates `term` into `total`, whose type is `dtype`."""
        as_vector = lanes_of(total) is not None
        is_product = isinstance(term, Call) and term.primitive == "mul" and is_float(dtype)
        if primitive == "add" and is_product and dtype == term.dtype != "float16":
            factors = [self._operand(scope, each, point, as_vector) for each in term.operands]
            return self.code.intrinsic("fmuladd", *factors, total)
        value = convert(self.code, self._operand(scope, term, point, as_vector), term.dtype, dtype)
        return apply(self.code, primitive, dtype, [total, value])

    def _unrolled(
        self, scope: TileScope, node: FoldResult, primitive: str, term: Expr, point: Point
    ) -> Value:
        fold, is_vector = node.fold, scope.is_vector(node)
        inside = replace(scope, spans={**scope.spans, **dict.fromkeys(fold.axes, _UNROLLED)})
        points = [
            {**point, **dict(zip(fold.axes, at))} for at in product(*map(range, sizes(fold.axes)))
        ]
        match term:
            case Call(primitive="mul", operands=(Load(tensor=Table()) as factor, other)):
                return self._weighted_sum(inside, factor, other, points, is_vector)
            case _:
                total = self._operand(scope, fold.inits[0], point, is_vector)
                for at in points:
                    total = self._combine(inside, primitive, total, term, at, node.dtype)
                return total

    def _weighted_sum(
        self, scope: TileScope, factor: Load, term: Expr, points: Sequence[Point], is_vector: bool
    ) -> Value:
        table = cast(Table, factor.tensor)
        weighted: list[tuple[float, Value]] = []
        for point in points:
            at = [
                to_affine(i).evaluate(lambda s, p=point: p.get(cast(Var, node_of(s)), 0))
                for i in factor.operands
            ]
            if weight := float(table.values[tuple(at)]):
                weighted.append((weight, self._operand(scope, term, point, is_vector)))
        (weight, total), *others = sorted(weighted, key=lambda each: each[0] != 1)
        if weight != 1:
            total = self.builder.fmul(total, constant(total.type, weight))
        for weight, value in others:
            if abs(weight) == 1:
                total = (self.builder.fadd if weight > 0 else self.builder.fsub)(total, value)
            else:
                total = self.code.intrinsic("fmuladd", value, constant(value.type, weight), total)
        return total

    def _loops(
        self, scope: TileScope, axes: Sequence[Var], values: Sequence[Value], step: _FoldStep
    ) -> Sequence[Value]:
        if not axes:
            return step(scope.inside(), values)

        def body(position: Value, carried: Sequence[Value]) -> Sequence[Value]:
            return self._loops(scope.inside({axes[0]: Span(position)}), axes[1:], carried, step)

        return self.code.carry_if_any(I64(0), self._end(axes[0]), 1, values, body)

    def _end(self, axis: Var) -> Value:
        return self.sizes.value(extent(axis))

    def _reduced(
        self,
        scope: TileScope,
        node: FoldResult,
        primitive: str,
        term: Expr,
        points: Sequence[Point],
    ) -> Sequence[Value]:
        """Emits one reduction loop, with an accumulator for each point of the tile."""
        fold, is_vector = node.fold, scope.is_vector(node)
        # Unrolled, the taps along a row share their loads with the neighbouring points.
        *looped, last = fold.axes
        is_short = size(last) <= LONGEST_UNROLLED_FOLD and size(last) * len(points) <= _LONGEST_STEP
        is_short &= not last.is_open
        axes, taps = (looped, range(size(last))) if is_short else (fold.axes, [0])

        def step(inside: TileScope, totals: Sequence[Value]) -> Sequence[Value]:
            inside = inside.inside({last: _UNROLLED} if is_short else {})
            for tap in taps:
                self.on_step(fold)
                totals = [
                    self._combine(inside, primitive, total, term, {**at, last: tap}, node.dtype)
                    for total, at in zip(totals, points)
                ]
            return totals

        inits = [self._operand(scope, fold.inits[0], at, is_vector) for at in points]
        if _accumulator_dtype(primitive, term, most(fold.axes)) == node.dtype:
            return self._loops(scope, axes, inits, step)
        in_runs = partial(self._summed_in_runs, scope, axes, inits, step)
        terms: Any = math.prod(map(self.sizes.length, fold.axes))
        if isinstance(terms, int):
            return in_runs()
        is_long = self.builder.icmp_unsigned(">", value_of(terms), I64(_LONGEST_FLOAT32_SUM))
        return self.code.either(is_long, in_runs, partial(self._loops, scope, axes, inits, step))

    def _summed_in_runs(
        self, scope: TileScope, axes: Sequence[Var], inits: Sequence[Value], step: _FoldStep
    ) -> list[Value]:
        """Splits a long float32 sum into short partial sums, and adds those in float64."""
        code, zeros = self.code, [constant(each.type, 0) for each in inits]
        cut = max(n for n in range(len(axes)) if most(axes[n:]) > _RUN)
        axis, inner, run = axes[cut], axes[cut + 1 :], _RUN // most(axes[cut + 1 :])

        def add_run(inside: TileScope, start: Value, totals: Sequence[Value]) -> list[Value]:
            def body(position: Value, sums: Sequence[Value]) -> Sequence[Value]:
                return self._loops(inside.inside({axis: Span(position)}), inner, sums, step)

            stop = code.intrinsic("smin", self.builder.add(start, I64(run)), self._end(axis))
            sums = [
                convert(code, e, "float32", "float64")
                for e in code.carry(start, stop, 1, zeros, body)
            ]
            return [self.builder.fadd(*pair) for pair in zip(totals, sums)]

        def add_runs(inside: TileScope, totals: Sequence[Value]) -> Sequence[Value]:
            return code.carry_if_any(I64(0), self._end(axis), run, totals, partial(add_run, inside))

        wide = [convert(code, each, "float32", "float64") for each in inits]
        return [
            convert(code, e, "float64", "float32")
            for e in self._loops(scope, axes[:cut], wide, add_runs)
        ]

    def _carried(
        self, scope: TileScope, node: FoldResult, points: Sequence[Point]
    ) -> list[Sequence[Value]]:
        """Emits a general fold as a sequential loop that carries its accumulators."""
        fold, is_vector = node.fold, scope.is_vector(node)
        carried = {**scope.carried, **dict.fromkeys(fold.accumulators, scope.free(node))}

        def step(inside: TileScope, values: Sequence[Value]) -> list[Value]:
            inside, slots = replace(inside, carried=carried), product(points, fold.accumulators)
            inside.known.update((inside.key(e, at), v) for (at, e), v in zip(slots, values))
            return [self._operand(inside, e, at, is_vector) for at in points for e in fold.steps]

        inits = [self._operand(scope, e, at, is_vector) for at in points for e in fold.inits]
        return _in_groups(self._loops(scope, fold.axes, inits, step), len(fold.inits))

    def _along_row(
        self, scope: TileScope, node: FoldResult, point: Point, lanes: int
    ) -> Sequence[Value]:
        """Vectorises a fold along its own last axis, and then reduces across the lanes."""
        fold, axis = node.fold, node.fold.axes[-1]
        across = replace(scope, lane_axis=axis, lanes=lanes)
        if (reduction := fold.as_reduction()) is None:
            return self._extreme_of_row(across, fold, point)
        primitive, term = reduction
        dtype = _accumulator_dtype(
            primitive, term, most(fold.axes) // (lanes * _VECTORS_ALONG_A_ROW)
        )
        neutral = constant(scalar_type(dtype), _neutral(primitive, dtype))
        (total,) = self._sweep(
            across,
            fold,
            point,
            [self.code.splat(neutral, lanes)],
            lambda inside, at, values: [
                self._combine(inside, primitive, values[0], term, at, dtype)
            ],
            lambda a, b: [apply(self.code, primitive, dtype, [*a, *b])],
        )
        init = convert(self.code, self.value(scope, fold.inits[0], point), node.dtype, dtype)
        return [
            convert(self.code, apply(self.code, primitive, dtype, [init, total]), dtype, node.dtype)
        ]

    def _extreme_of_row(self, scope: TileScope, fold: Fold, point: Point) -> list[Value]:
        """A vectorised argmax or argmin. Indices are 32-bit if they fit, to save registers."""
        code, builder, (axis,) = self.code, self.builder, fold.axes
        term, largest = cast(tuple[Expr, bool], as_arg_reduction(fold))
        index = I32 if most([axis]) < 1 << 31 else I64

        def advance(inside: TileScope, at: Point, best: Sequence[Value]) -> list[Value]:
            value = self._operand(inside, term, at, True)
            start = code.splat(builder.trunc(inside.spans[axis].start, index), scope.lanes)
            ramp = vector_constant(index, range(at[axis], at[axis] + scope.lanes))
            wins = beats(code, term.dtype, largest, value, best[0])
            return [builder.select(wins, *e) for e in zip((value, builder.add(start, ramp)), best)]

        worst = self._operand(scope, fold.inits[0], point, True)
        neutral = [worst, code.splat(index(0), scope.lanes)]
        merge = partial(pick_extreme, code, term.dtype, largest)
        value, position = self._sweep(scope, fold, point, neutral, advance, merge)
        return [value, builder.zext(position, I64)]

    def _sweep(
        self,
        scope: TileScope,
        fold: Fold,
        point: Point,
        neutral: Sequence[Value],
        advance: Callable[[TileScope, Point, Sequence[Value]], Sequence[Value]],
        merge: Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]],
    ) -> list[Value]:
        """Reduces a row with several independent vector accumulators, to hide latency."""
        code, lanes, width, (*outer, axis) = self.code, scope.lanes, len(neutral), fold.axes
        vectors = min(_VECTORS_ALONG_A_ROW, -(-size(axis) // lanes))
        length = vectors * lanes
        whole = value_of(self.sizes.length(axis) // length * length)

        def run(inside: TileScope, span: Span, values: Sequence[Value]) -> list[Value]:
            inside, groups = inside.inside({axis: span}), _in_groups(values, width)
            self._prefetch_next_page(inside, fold, point)
            for index, offset in enumerate(range(0, span.length, lanes)):
                at, before = {**point, axis: offset}, groups[index]
                groups[index] = advance(inside, at, before)
                if (active := inside.active_lanes(at)) != lanes:
                    mask = code.first_lanes(active, lanes)
                    groups[index] = [
                        self.builder.select(mask, *e) for e in zip(groups[index], before)
                    ]
            return [value for group in groups for value in group]

        def row(inside: TileScope, values: Sequence[Value]) -> Sequence[Value]:
            def last(at: Value, values: Sequence[Value]) -> list[Value]:
                return run(inside, masked_span(code, at, self._end(axis), lanes), values)

            values = code.carry_if_any(
                I64(0), whole, length, values, lambda at, v: run(inside, Span(at, length), v)
            )
            if axis.is_open:
                return code.carry_if_any(whole, self._end(axis), lanes, values, last)
            return run(inside, Span(whole, size(axis) % length), values)

        totals = reduce(
            merge, _in_groups(self._loops(scope, outer, [*neutral] * vectors, row), width)
        )
        while (half := totals[0].type.count // 2) > 0:
            totals = merge(
                *([code.shuffle(e, e, range(n, n + half)) for e in totals] for n in (0, half))
            )
        return [self.builder.extract_element(each, I32(0)) for each in totals]

    def _prefetch_next_page(self, scope: TileScope, fold: Fold, point: Point) -> None:
        """Prefetches a page ahead in a long read, as hardware prefetchers stop at page ends."""
        axis = fold.axes[-1]
        for access in (each for each in loads(fold.steps) if stride(each, axis) == 1):
            width = itemsize(access.dtype)
            fixed = count(each for each in access.free if each.is_loop and not each.is_open)
            if access.free - scope.spans.keys() or fixed * width <= self.cpu.l2_bytes:
                continue
            if (place := self.memory.locate(scope, access, {**point, axis: 0})) is not None:
                for offset in range(0, scope.spans[axis].length, CACHE_LINE // width):
                    self.code.prefetch(self.memory.pointer(access, place, PAGE // width + offset))


def _in_groups(values: Sequence[Value], width: int) -> list[Sequence[Value]]:
    return [values[start : start + width] for start in range(0, len(values), width)]


_UNROLLED = Span()


def _accumulator_dtype(primitive: str, term: Expr, terms: int) -> str:
    is_long = primitive == "add" and terms > _LONGEST_FLOAT32_SUM
    return "float64" if is_long and term.dtype == "float32" else term.dtype


def _neutral(primitive: str, dtype: str) -> float:
    if primitive in ("max", "min"):
        return (te.min_value if primitive == "max" else te.max_value)(dtype).value
    return {"mul": 1, "and": 1 if dtype == "bool" else -1}.get(primitive, 0)
