"""The emitter's scope: the current tile's loop ranges, and the values already computed."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from ....dialects.te.expr import Expr, Var
from .code import Code
from .ir import I64, IrValue

Point = Mapping[Var, int]
"""A point of a tile: for each unrolled variable, a constant offset from its start."""


def offsets_along(axes: Set[Var], point: Point) -> Hashable:
    """A key that is equal for points that agree on these variables."""
    return frozenset([(id(axis), at) for axis, at in point.items() if at and axis in axes])


@dataclass(frozen=True, eq=False)
class Span:
    """The values that a loop variable has in the current tile."""

    start: IrValue = field(default_factory=lambda: I64(0))
    length: int = 1
    alignment: int = 1
    """`start` is a multiple of this, and `length` is at most this."""
    active: IrValue | None = None
    """In the last vectors of an open loop: how many lanes are before its end."""


def masked_span(code: Code, start: IrValue, stop: IrValue, lanes: int) -> Span:
    """One vector from `start`, of which only the lanes before `stop` count."""
    active = code.intrinsic("smin", code.builder.sub(stop, start), I64(lanes))
    return Span(start, lanes, lanes, active)


@dataclass(frozen=True, eq=False)
class TileScope:
    spans: Mapping[Var, Span] = field(default_factory=dict[Var, Span])
    lane_axis: Var | None = None
    """Whatever depends on this variable is a vector, with one of its values in each lane."""
    lanes: int = 1
    carried: Mapping[Var, frozenset[Var]] = field(default_factory=dict[Var, frozenset[Var]])
    """What each accumulator depends on."""
    known: dict[Hashable, Any] = field(default_factory=dict[Hashable, Any])
    """The values and addresses that have been computed here, or in a scope around this one."""
    slab: Mapping[Var, Span] = field(default_factory=dict[Var, Span])
    """The part of each loop of a sum that is added now, if the sum is taken in slabs."""
    is_rest: bool = False
    """Whether the tile takes what whole tiles have left of an open loop. That is a small part of
    any long run, so its code is kept short."""

    def inside(self, spans: Mapping[Var, Span] | None = None) -> TileScope:
        """The scope of a loop's body, whose values are forgotten after it."""
        return replace(self, spans={**self.spans, **(spans or {})}, known=self.known.copy())

    def free(self, node: Expr) -> frozenset[Var]:
        if not self.carried:
            return node.free
        return node.free.union(*(self.carried[each] for each in node.free if each in self.carried))

    def is_vector(self, node: Expr) -> bool:
        return self.lane_axis in self.free(node)

    def key(self, node: Expr, point: Point) -> Hashable:
        return node, offsets_along(self.free(node), point)

    def active_lanes(self, point: Point) -> int | IrValue:
        assert self.lane_axis is not None
        if (active := self.spans[self.lane_axis].active) is not None:
            return active
        return min(self.lanes, self.spans[self.lane_axis].length - point.get(self.lane_axis, 0))

    def points(self, free: Set[Var], point: Point) -> Sequence[Point]:
        """The tile's points that differ from `point` only in the variables `free`."""
        axes = [axis for axis, span in self.spans.items() if axis in free and span.length > 1]
        axes.sort(key=lambda axis: axis is self.lane_axis)
        offsets = [
            range(0, self.spans[axis].length, self.lanes if axis is self.lane_axis else 1)
            for axis in axes
        ]
        return [{**point, **dict(zip(axes, each))} for each in product(*offsets)]
