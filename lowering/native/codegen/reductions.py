"""Emits a reduction for a whole tile: one loop, with an accumulator for each point."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any, cast

from ....dialects.te.expr import Expr, Fold, FoldResult, Load, Var
from ..planning.nest import LONGEST_FLOAT32_SUM, extent, most, size
from ..scheduling.schedule import Schedule
from ..scheduling.scheduler import LONGEST_UNROLLED_FOLD
from .access import Memory
from .ir import I64, IrValue
from .primitives.arithmetic import accumulator_dtype, convert
from .row_folds import RUN, Combine, FoldStep, Loops, Operand
from .sizes import Integer, value_of
from .tile import Point, Span, TileScope
from .zero_skipping import nonzero_loop

_LONGEST_STEP = 100
_POINTS_TO_UNROLL = range(10, 25)
"""The sizes of the tiles whose sums are unrolled.

A smaller tile is mostly the end of a loop. For a larger one, LLVM runs out of registers.
"""
_UNROLLED_STEP = 48

_AddTerms = Callable[[int, TileScope, Sequence[IrValue]], Sequence[IrValue]]


class TileFolds:
    def __init__(
        self, memory: Memory, schedule: Schedule, operand: Operand, combine: Combine, loops: Loops
    ) -> None:
        """`operand`, `combine` and `loops` are methods of the emitter."""
        self.code, self.builder, self.sizes = memory.code, memory.builder, memory.sizes
        self.memory, self.schedule = memory, schedule
        self._operand, self._combine, self._loops = operand, combine, loops
        self.on_terms: Callable[[Fold, int | Integer], None] = lambda fold, terms: None
        """Called in a fold's innermost loop, with the number of terms that it takes or skips."""

    def reduce(
        self, scope: TileScope, node: FoldResult, points: Sequence[Point]
    ) -> Sequence[IrValue]:
        fold, is_vector, sparse = node.fold, scope.is_vector(node), self.schedule.sparse
        (primitive, term), (*outer, last) = cast(tuple[str, Expr], fold.as_reduction()), fold.axes
        skips, order = is_vector and any(e is sparse for e in term.operands), [*range(len(points))]
        if skips:  # Vector by vector, so that registers hold the scalars and just one vector.
            order.sort(key=lambda n: points[n].get(cast(Var, scope.lane_axis), 0))

        def add(terms: int, inside: TileScope, totals: Sequence[IrValue]) -> Sequence[IrValue]:
            self.on_terms(fold, terms)
            totals = list(totals)
            for tap, n in product(range(terms), order):
                at = {**points[n], last: tap}
                totals[n] = self._combine(inside, primitive, totals[n], term, at, node.dtype)
            return totals

        def add_all(inside: TileScope, totals: Sequence[IrValue]) -> Sequence[IrValue]:
            return add(size(last), inside.inside({last: Span()}), totals)

        # Unrolled, the taps along a row share their loads with the neighbouring points.
        longest = min(LONGEST_UNROLLED_FOLD, _LONGEST_STEP // len(points))
        is_short = not last.is_open and size(last) <= longest
        axes, step = (outer, add_all) if is_short else (fold.axes, partial(add, 1))
        inits = [self._operand(scope, fold.inits[0], at, is_vector) for at in points]
        row = None
        may_unroll = self.schedule.unrolls and not is_short and not scope.is_rest
        if may_unroll and len(points) in _POINTS_TO_UNROLL:
            row = partial(self._unrolled, last, _UNROLLED_STEP // len(points), add)
        if skips:
            skip = partial(self.on_terms, fold)
            row = partial(nonzero_loop, self.memory, cast(Load, sparse), last, skip, step, row)
        plainly = partial(self._loops, scope, outer if row else axes, inits, row or step)
        if accumulator_dtype(primitive, term, most(fold.axes)) == node.dtype:
            return plainly()
        in_runs = partial(self._summed_in_runs, scope, axes, inits, step)
        terms: Any = math.prod(map(self.sizes.length, fold.axes))
        if isinstance(terms, int):
            return in_runs()
        is_long = self.builder.icmp_unsigned(">", value_of(terms), I64(LONGEST_FLOAT32_SUM))
        return self.code.either(is_long, in_runs, plainly)

    def _unrolled(
        self, axis: Var, most: int, add: _AddTerms, scope: TileScope, totals: Sequence[IrValue]
    ) -> Sequence[IrValue]:
        """Takes up to `most` terms in each trip, and then the rest one by one."""
        part = scope.slab.get(axis)
        start, length = (part.start, part.length) if part else (I64(0), self.sizes.length(axis))
        evenly = (n for n in range(most, 2, -1) if isinstance(length, int) and length % n == 0)
        terms = next(evenly, most)

        def trip(terms: int, offset: IrValue, totals: Sequence[IrValue]) -> Sequence[IrValue]:
            return add(terms, scope.inside({axis: Span(self.builder.add(start, offset))}), totals)

        whole = value_of(length // terms * terms)
        totals = self.code.carry_if_any(I64(0), whole, terms, totals, partial(trip, terms))
        return self.code.carry_if_any(whole, value_of(length), 1, totals, partial(trip, 1))

    def _summed_in_runs(
        self, scope: TileScope, axes: Sequence[Var], inits: Sequence[IrValue], step: FoldStep
    ) -> list[IrValue]:
        """Splits a long float32 sum into short partial sums, and adds those in float64."""
        code, zeros = self.code, [each.type(0) for each in inits]
        cut = max(n for n in range(len(axes)) if most(axes[n:]) > RUN)
        axis, inner, run = axes[cut], axes[cut + 1 :], RUN // most(axes[cut + 1 :])
        end = self.sizes.value(extent(axis))

        def add_run(inside: TileScope, start: IrValue, totals: Sequence[IrValue]) -> list[IrValue]:
            def body(position: IrValue, sums: Sequence[IrValue]) -> Sequence[IrValue]:
                return self._loops(inside.inside({axis: Span(position)}), inner, sums, step)

            stop = code.intrinsic("smin", self.builder.add(start, I64(run)), end)
            sums = [
                convert(code, e, "float32", "float64")
                for e in code.carry(start, stop, 1, zeros, body)
            ]
            return [self.builder.fadd(*pair) for pair in zip(totals, sums)]

        def add_runs(inside: TileScope, totals: Sequence[IrValue]) -> Sequence[IrValue]:
            return code.carry_if_any(I64(0), end, run, totals, partial(add_run, inside))

        wide = [convert(code, each, "float32", "float64") for each in inits]
        return [
            convert(code, e, "float64", "float32")
            for e in self._loops(scope, axes[:cut], wide, add_runs)
        ]
