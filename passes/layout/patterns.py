"""How a choice is applied: rewrite patterns that any policy can drive."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from xdsl.builder import Builder
from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint

from ...dialects.core.types import TensorSpec, kind
from ...dialects.indexing import Layout
from ...dialects.indexing.placement import Fill, Move, Placement
from ...dialects.ops.layout import MovingOp
from ...dialects.ops.moves import emit_move, emit_refill, fill_of, move_of, refill_of
from ...dialects.rules import registry
from ...dialects.rules.builder import Value, building
from .choices import LayoutChoice, Rules
from .padding import PaddingAnalysis
from .requests import Candidates

Policy = Callable[[Operation], LayoutChoice | Sequence[Layout | str] | None]
"""Gives an op's choice, or layouts for its leading operands to ask its rule for, or nothing."""


@dataclass
class Mover:
    """Gets a value into a layout with as few new ops as it can."""

    padding: PaddingAnalysis = field(default_factory=PaddingAnalysis)

    def move(
        self, value: SSAValue, move: Move, rewriter: PatternRewriter, location: LocationAttr
    ) -> SSAValue:
        """Starts from the earliest value that `value` is a rearrangement of, and shares
        a transform that is there already. New ops come right after their operand."""
        if move.placement.is_identity:
            return value
        while isinstance(op := value.owner, MovingOp) and (earlier := move_of(op)):
            if earlier.restores and move.pad and earlier.placement.agrees(move.placement):
                return self._refill(op.x, move.placement, move.pad, rewriter, location)
            if (both := earlier.then(move)) is None or both.placement.open_axes is None:
                break
            value, move = op.x, both
        move = move.plainest()
        if move.placement.is_identity:
            return value
        if shared := _reuse(value, move, move_of):
            return shared
        dtype = TensorSpec.from_type(value.type).dtype
        if move.pad is None and not move.restores and kind(dtype) != "?":
            move = replace(move, pad=fill_of(0, dtype))  # what a convolution will want
        with building(_after(value, rewriter), location):
            return emit_move(Value(value), move).ssa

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
    """Puts an op right after its one operand, and so before every user that it may gain."""
    if (point := _point_after(op.operands[0])).insert_before is not op:
        op.detach()
        Builder(point).insert(op)


def _point_after(value: SSAValue) -> InsertPoint:
    owner = value.owner
    return InsertPoint.after(owner) if isinstance(owner, Operation) else InsertPoint.at_start(owner)


def _after(value: SSAValue, rewriter: PatternRewriter) -> Builder:
    builder = Builder(_point_after(value))
    builder.extend_from_listener(rewriter)
    return builder


def restore(
    value: SSAValue, placement: Placement, builder: Builder, location: LocationAttr
) -> SSAValue:
    with building(builder, location):
        return emit_move(Value(value), Move(placement, restores=True)).ssa


@dataclass
class ConvertOpLayout(RewritePattern):
    """Runs an op the way that `policy` chooses, between transforms that keep its meaning."""

    policy: Policy
    rules: Rules = field(default_factory=Rules)
    mover: Mover = field(default_factory=Mover)

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if (wish := self.policy(op)) is None or (rule := self.rules.of(op)) is None:
            return
        if isinstance(wish, LayoutChoice):
            choice = wish
        else:
            layouts = [wish] if isinstance(wish, str) else wish
            options = Candidates(rule, [Layout(each) for each in layouts])
            if options.complaint or not options.first:
                return
            choice = options.first[0]
        if rule.is_written(choice):
            return

        count, written, location = len(op.operands), rule.written.placements, op.location
        operands: list[SSAValue] = []
        for value, old, new, pad in zip(op.operands, written, choice.placements, choice.pads):
            value = self.mover.move(value, Move(old, restores=True), rewriter, location)
            operands.append(self.mover.move(value, Move(new, pad=pad), rewriter, location))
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
        results: list[SSAValue] = []
        for before, value, old, new in zip(
            op.results, converted.results, written[count:], choice.placements[count:]
        ):
            value.name_hint = before.name_hint
            plain = restore(value, new, _after(value, rewriter), location)
            zero = fill_of(0, rule.types[count + value.index].dtype) if old.pads else None
            results.append(self.mover.move(plain, Move(old, pad=zero), rewriter, location))
        rewriter.replace(op, [], results)


@dataclass
class CancelTransforms(RewritePattern):
    """Makes each layout change once, from the earliest value that it can, if it is used."""

    mover: Mover = field(default_factory=Mover)

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, MovingOp):
            return
        if op.result.first_use is None:
            _erase_unused(op, rewriter)
        elif move := move_of(op):
            result = self._remake(op, move, rewriter)
            if result is not op.result:
                if isinstance(result.owner, MovingOp):
                    result.owner.attributes.update(op.attributes)
                rewriter.replace_all_uses_with(op.result, result)
                _erase_unused(op, rewriter)

    def _remake(self, op: MovingOp, move: Move, rewriter: PatternRewriter) -> SSAValue:
        if move.placement.is_identity:
            return op.x
        earlier, key = move_of(op.x.owner), move.plainest().key
        if earlier and (earlier.then(move) or earlier.placement.agrees(move.placement)):
            return self.mover.move(op.x, move, rewriter, op.location)
        twins = (use.operation for use in op.x.uses if use.operation is not op)
        for twin in twins:
            if len(twin.operands) == 1 and (made := move_of(twin)) and made.plainest().key == key:
                _hoist(twin)
                return twin.results[0]
        return op.result


def _erase_unused(op: Operation, rewriter: PatternRewriter) -> None:
    """Erases a layout change, and those and the sizes that only it used."""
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
