"""The rewrite patterns that apply layout choices, for the planner or for a user's policy."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from xdsl.builder import Builder
from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint

from ...dialects.core.types import TensorSpec, kind
from ...dialects.errors import located
from ...dialects.indexing.placement import Fill, Move, Placement
from ...dialects.ops import DequantizeOp
from ...dialects.ops.layout import MovingOp
from ...dialects.ops.layout_chains import (
    Route,
    carry_attributes,
    emit_move,
    emit_refill,
    fill_of,
    move_of,
    refill_of,
    shortcut,
    shortest_route,
)
from ...dialects.rules import registry
from ...dialects.rules.builder import Value, building
from ..fusion_groups import group_of
from .choices import LayoutChoice, Rules
from .padding import PaddingAnalysis, pad_each_channel
from .requests import AnyLayout, Candidates, as_request

Policy = Callable[[Operation], LayoutChoice | Sequence[AnyLayout] | AnyLayout | None]
"""Returns an op's choice, or layouts to request for its leading operands, or `None` to skip it."""


_Copy = Sequence[tuple[OpResult, Placement, Placement]]
"""The results of an op's converted copy, each with its layout as written and its new one."""


@dataclass
class Mover:
    """Gets a value into a layout with as few new ops as it can."""

    padding: PaddingAnalysis = field(default_factory=PaddingAnalysis)
    _forms: dict[Hashable, Any] = field(default_factory=dict[Hashable, Any])

    def emit(
        self, value: SSAValue, move: Move, builder: Builder, location: LocationAttr
    ) -> SSAValue:
        with building(builder, location) as site:
            site.forms = self._forms  # Each distinct move is then inferred once.
            return emit_move(Value(value), move).ssa

    def move(
        self, value: SSAValue, move: Move, rewriter: PatternRewriter, location: LocationAttr
    ) -> SSAValue:
        """Applies `move` to `value`, cancelling it against the moves that produced `value`."""
        if move.placement.is_identity:
            return value
        return self.follow(shortest_route(value, move), rewriter, location)

    def follow(self, route: Route, rewriter: PatternRewriter, location: LocationAttr) -> SSAValue:
        """Reuses the route's ops where they exist, and inserts the others after their operands."""
        value = self._transform(route.source, route.move.plainest(), rewriter, location)
        if route.refill and route.refill.pad:
            return self._refill(value, route.refill.placement, route.refill.pad, rewriter, location)
        return value

    def _transform(
        self, value: SSAValue, move: Move, rewriter: PatternRewriter, location: LocationAttr
    ) -> SSAValue:
        if move.placement.is_identity:
            return value
        if shared := _reuse(value, move, move_of):
            return shared
        dtype = TensorSpec.from_type(value.type).dtype
        if move.placement.pads and move.pad is None and not move.restores and kind(dtype) != "?":
            # With zeros as padding, a convolution needs no refill.
            move = replace(move, pad=fill_of(0, dtype))
        return self.emit(value, move, _after(value, rewriter), location)

    def _refill(
        self,
        value: SSAValue,
        placement: Placement,
        pad: Fill,
        rewriter: PatternRewriter,
        location: LocationAttr,
    ) -> SSAValue:
        if not placement.pads or self.padding.holds(value, placement) == pad:
            return value
        if shared := _reuse(value, Move(placement, pad=pad), refill_of):
            return shared
        with building(_after(value, rewriter), location):
            return emit_refill(Value(value), placement, pad).ssa


def _reuse(
    value: SSAValue, move: Move, read: Callable[[Operation], Move | None]
) -> SSAValue | None:
    for use in value.uses:
        op = use.operation
        if len(op.operands) == 1 and (made := read(op)):
            made = made.plainest()
            if replace(made, pad=move.pad and made.pad).key == move.key:
                _hoist(op)
                return op.results[0]
    return None


def _hoist(op: Operation) -> None:
    """Moves an op to just after its operand's definition, so that it dominates any new user."""
    if (point := point_after(op.operands[0])).insert_before is not op:
        op.detach()
        Builder(point).insert(op)


def point_after(value: SSAValue) -> InsertPoint:
    owner = value.owner
    return InsertPoint.after(owner) if isinstance(owner, Operation) else InsertPoint.at_start(owner)


def _after(value: SSAValue, rewriter: PatternRewriter) -> Builder:
    builder = Builder(point_after(value))
    builder.extend_from_listener(rewriter)
    return builder


def restore(
    value: SSAValue, placement: Placement, builder: Builder, location: LocationAttr
) -> SSAValue:
    with building(builder, location):
        return emit_move(Value(value), Move(placement, restores=True)).ssa


@dataclass
class ConvertOpLayout(RewritePattern):
    """Rewrites an op to the layouts that `policy` chooses, with transforms around it."""

    policy: Policy
    rules: Rules = field(default_factory=Rules)
    mover: Mover = field(default_factory=Mover)
    _copies: dict[Operation, _Copy] = field(default_factory=dict[Operation, _Copy], init=False)

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        self._add_copy(op, rewriter)
        self._replace(op, rewriter)

    def rewrite_all(self, ops: Sequence[Operation]) -> None:
        """Rewrites ops that are in order. No transforms are made between those of one layout."""
        for op in ops:
            with located(op):
                self._add_copy(op, PatternRewriter(op))
        for op in reversed(list(self._copies)):
            with located(op):
                self._replace(op, PatternRewriter(op))

    def _add_copy(self, op: Operation, rewriter: PatternRewriter) -> None:
        """Inserts the op in its new layouts. The old one stays until `_replace`."""
        if (wish := self.policy(op)) is None or (rule := self.rules.of(op)) is None:
            return
        if isinstance(wish, LayoutChoice):
            choice = wish
        else:
            options = Candidates(rule, as_request(wish))
            if options.complaint or not options.first:
                return
            choice = options.first[0]
        if rule.is_written(choice):
            return

        count, written, location = len(op.operands), rule.written.placements, op.location
        ports = zip(range(count), written, choice.placements, choice.pads)
        operands = [self._operand(op, *each, rewriter) for each in ports]
        leaves_zeros = choice.fill(count) and not choice.is_stored
        if isinstance(op, DequantizeOp) and leaves_zeros and not choice.pad(0):
            with building(rewriter, location):
                operands[0] = pad_each_channel(Value(operands[0]), Value(operands[2]), choice).ssa
        types = zip(choice.placements[count:], rule.types[count:])
        properties = op.properties | dict(choice.changes)
        converted = type(op).create(
            operands=operands,
            result_types=[TensorSpec(new.extents, spec.dtype).to_type() for new, spec in types],
            properties={name: value for name, value in properties.items() if value is not None},
            attributes=dict(op.attributes),
            location=location,
        )
        rewriter.insert(converted, InsertPoint.before(op))
        for before, value, new in zip(op.results, converted.results, choice.placements[count:]):
            value.name_hint = before.name_hint
            if fill := choice.fill(count + value.index):
                self.mover.padding.assume(value, new, fill)
        self._copies[op] = list(zip(converted.results, written[count:], choice.placements[count:]))

    def _operand(
        self,
        op: Operation,
        position: int,
        old: Placement,
        new: Placement,
        pad: Fill | None,
        rewriter: PatternRewriter,
    ) -> SSAValue:
        if isinstance(value := op.operands[position], OpResult) and value.op in self._copies:
            copied, written, held = self._copies[value.op][value.index]
            if old.is_identity and written.is_identity and held == new and not new.pads:
                return copied
            self._replace(value.op, rewriter)
        plain = self.mover.move(
            op.operands[position], Move(old, restores=True), rewriter, op.location
        )
        return self.mover.move(plain, Move(new, pad=pad), rewriter, op.location)

    def _replace(self, op: Operation, rewriter: PatternRewriter) -> None:
        """Erases an op that has a copy, whose results are moved back for the users that remain."""
        if (copy := self._copies.pop(op, None)) is None:
            return
        results: list[SSAValue | None] = [None] * len(copy)
        for value, old, new in (e for e, result in zip(copy, op.results) if result.first_use):
            restoring, dtype = Move(new, restores=True), TensorSpec.from_type(value.type).dtype
            plain = self.mover.emit(value, restoring, _after(value, rewriter), op.location)
            back = Move(old, pad=fill_of(0, dtype) if old.pads else None)
            results[value.index] = self.mover.move(plain, back, rewriter, op.location)
        rewriter.replace(op, [], results)


@dataclass
class CancelTransforms(RewritePattern):
    """Shortens chains of layout changes, merges duplicates, and erases those that are unused."""

    mover: Mover = field(default_factory=Mover)

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, MovingOp):
            return
        if op.result.first_use is not None:
            if route := shortcut(op):
                source, result = route.source, self.mover.follow(route, rewriter, op.location)
            elif twin := _twin(op):
                _hoist(twin)
                source, result = op.x, twin.results[0]
            else:
                return
            carry_attributes(op, source, result)
            rewriter.replace_all_uses_with(op.result, result)
        _erase_unused(op, rewriter)


def _twin(op: MovingOp) -> Operation | None:
    """Another op that makes the same move of the same value, in the same fusion group."""
    if move := move_of(op):
        key = move.plainest().key
        others = (use.operation for use in op.x.uses if use.operation is not op)
        for other in (each for each in others if group_of(each) == group_of(op)):
            if len(other.operands) == 1 and (made := move_of(other)) and made.plainest().key == key:
                return other
    return None


def _erase_unused(op: Operation, rewriter: PatternRewriter) -> None:
    """Erases an unused layout change, then the layout changes and sizes that only it used."""
    pending = [op]
    while pending:
        op = pending.pop()
        is_unused = op.parent and all(result.first_use is None for result in op.results)
        if is_unused and not registry.lookup(op.name, registry.STATEFUL):
            sources = [value.op for value in op.operands if isinstance(value, OpResult)]
            rewriter.erase(op)
            kinds = arith.ConstantOp if isinstance(op, tensor.DimOp) else ()
            pending += [
                each for each in sources if isinstance(each, (MovingOp, tensor.DimOp, kinds))
            ]
