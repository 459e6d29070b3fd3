"""Reads layout ops as moves, writes moves as ops, and shortens chains of them."""

from dataclasses import replace

from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr, NoneAttr, TensorType, i64
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import AffineDimExpr
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.utils.hints import isa

from ..core.types import TensorSpec
from ..indexing import IndexMap
from ..indexing.placement import Fill, Move, Placement, fits
from ..rules import registry
from ..rules.attributes import to_python, typed_number
from ..rules.builder import Value, building, emit
from ..rules.inference import attrs_of
from .layout import (
    CANONICALIZATIONS,
    LayoutRefillOp,
    LayoutRestoreOp,
    LayoutTransformOp,
    MovingOp,
    PermuteDimsOp,
    layout_refill,
    layout_restore,
)


def is_plain_tensor(value: SSAValue) -> bool:
    """Whether its layout may change: a tensor that has an encoding keeps it."""
    return isa(value.type, TensorType) and isinstance(value.type.encoding, NoneAttr)


def fill_of(value: float, dtype: str) -> Fill:
    """A number, rounded to a dtype."""
    return Fill(to_python(typed_number(value, dtype)))


def move_of(op: object) -> Move | None:
    """What a transform, a restore or a permutation does, if its operand's type says it all."""
    move = _written_move(op)
    if move and isinstance(op, LayoutRestoreOp) and None in move.placement.shape:
        moved = move.placement.open_axes
        if moved is None or not _has_sizes_of(op, op.x, moved):
            return None
    return move


def refill_of(op: object) -> Move | None:
    """The transform whose padding a `layout_refill` writes."""
    if not isinstance(op, LayoutRefillOp) or not _is_plain(op) or op.x.type != op.result.type:
        return None
    attrs, x = attrs_of(op), TensorSpec.from_type(op.x.type)
    return Move(op.placement(x, attrs), pad=fill_of(attrs.pad_value, x.dtype))


def emit_move(x: Value, move: Move) -> Value:
    """Builds the plainest op that makes a move, or none."""
    move = move.plainest()
    placement, index_map = move.placement, move.placement.index_map
    if placement.is_identity:
        return x
    if move.restores:
        moved, sizes = placement.open_axes or {}, enumerate(placement.shape)
        return layout_restore(
            x, index_map, [x.size(moved[a]) if n is None else n for a, n in sizes]
        )
    if index_map.permutation is not None and not placement.pads:
        return emit(PermuteDimsOp, [x], axes=DenseArrayBase.from_list(i64, index_map.permutation))
    is_widened = placement.extents != index_map.map_shape(placement.shape)
    return emit(
        LayoutTransformOp,
        [x],
        index_map=index_map,
        pad_value=move.pad and typed_number(move.pad.value, x.dtype),
        shape=[-1 if n is None else n for n in placement.extents] if is_widened else None,
    )


def emit_refill(x: Value, placement: Placement, pad: Fill) -> Value:
    return layout_refill(x, placement.index_map, placement.shape, pad.value)


def _is_plain(op: MovingOp) -> bool:
    if registry.lookup(op.name, registry.STATEFUL):
        return False
    return op.layouts is None and is_plain_tensor(op.x) and is_plain_tensor(op.result)


def _written_move(op: object) -> Move | None:
    if not isinstance(op, MovingOp) or isinstance(op, LayoutRefillOp) or not _is_plain(op):
        return None
    x, result = TensorSpec.from_type(op.x.type), TensorSpec.from_type(op.result.type)
    attrs = attrs_of(op)
    if isinstance(op, PermuteDimsOp):
        move = Move(
            Placement.of(IndexMap.from_axes(op.order(x.ndim, attrs)), x.shape, result.shape)
        )
    elif isinstance(op, LayoutRestoreOp):
        move = Move(Placement.of(attrs.index_map, result.shape, x.shape), restores=True)
    else:
        pad = None if attrs.pad_value is None else fill_of(attrs.pad_value, x.dtype)
        move = Move(Placement.of(attrs.index_map, x.shape, result.shape), pad=pad)
    # An op whose types know different sizes is also a cast.
    placement = move.placement
    return move if fits(placement.index_map.map_shape(placement.shape), placement.extents) else None


def _has_sizes_of(restore: LayoutRestoreOp, value: SSAValue, axes: dict[int, int]) -> bool:
    """Whether each `?` of the result is known to be the size of `value` along `axes`."""
    return all(
        _measured(size) == _origin(value, axes[axis])
        for axis, size in zip(sorted(axes), restore.sizes)
    )


def _measured(size: SSAValue) -> tuple[SSAValue, int] | None:
    dim = size.owner
    if isinstance(dim, tensor.DimOp) and isinstance(axis := dim.index.owner, arith.ConstantOp):
        assert isa(axis.value, IntegerAttr)
        return _origin(dim.source, axis.value.value.data)
    return None


def _origin(value: SSAValue, axis: int) -> tuple[SSAValue, int]:
    """The earliest tensor that an axis of open size was merely moved from."""
    while (move := _written_move(op := value.owner)) and not move.restores:
        results = move.placement.index_map.results
        if not 0 <= axis < len(results) or not isinstance(result := results[axis], AffineDimExpr):
            break
        assert isinstance(op, MovingOp)
        value, axis = op.x, result.position
    return value, axis


def _replace(rewriter: PatternRewriter, op: MovingOp, source: SSAValue, move: Move) -> None:
    with building(rewriter, op.location):
        result = emit_move(Value(source), move).ssa
    _hand_over(rewriter, op, source, result)


def _hand_over(rewriter: PatternRewriter, op: MovingOp, source: SSAValue, result: SSAValue) -> None:
    if result is not source and isinstance(created := result.owner, Operation):
        inner = op.x.owner.attributes if isinstance(op.x.owner, MovingOp) else {}
        created.attributes.update(inner | op.attributes)
    rewriter.replace(op, [], [result])


class ComposeMoves(RewritePattern):
    """Makes one move of two, where that gives the same padding too, and drops identities."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, MovingOp):
            return
        producer, second = op.x.owner, move_of(op)
        if second and second.placement.is_identity:
            rewriter.replace(op, [], [op.x])
        elif not isinstance(producer, MovingOp) or not (first := move_of(producer)):
            return
        elif second is None:
            if self._undoes(op, producer, first):
                rewriter.replace(op, [], [producer.x])
        elif (both := first.then(second)) and _can_emit(both):
            _replace(rewriter, op, producer.x, both)
        elif first.restores and not second.restores:
            old, new = first.placement, second.placement
            if old.agrees(new):
                across = Placement.identity(old.extents)
            elif not op.x.has_one_use() or (across := old.reordered_as(new)) is None:
                return
            with building(rewriter, op.location):
                moved = emit_move(Value(producer.x), Move(across))
                if second.pad:
                    moved = emit_refill(moved, new, second.pad)
            _hand_over(rewriter, op, producer.x, moved.ssa)

    @staticmethod
    def _undoes(op: MovingOp, producer: MovingOp, first: Move) -> bool:
        """For a restore along a split axis of open size, which no `Move` describes."""
        written = _written_move(op)
        open_axes = {a: a for a, size in enumerate(first.placement.shape) if size is None}
        return (
            isinstance(op, LayoutRestoreOp)
            and written is not None
            and not first.restores
            and written.placement.agrees(first.placement)
            and _has_sizes_of(op, producer.x, open_axes)
        )


def _can_emit(move: Move) -> bool:
    return not move.restores or move.placement.open_axes is not None


class SimplifyRefills(RewritePattern):
    """Drops a refill that nothing can see, or lets the transform before it do the work."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, MovingOp):
            return
        producer, refill, move = op.x.owner, refill_of(op), move_of(op)
        if refill and not refill.placement.pads:
            rewriter.replace(op, [], [op.x])
        elif not isinstance(producer, MovingOp):
            return
        elif earlier := refill_of(producer):
            reads = refill or (move if move and move.restores else None)
            if reads and reads.placement.inside(earlier.placement):
                op.operands[0] = producer.x
                rewriter.notify_op_modified(op)
        elif (
            refill
            and (transform := move_of(producer))
            and not transform.restores
            and transform.placement.agrees(refill.placement)
            and (transform.pad == refill.pad or op.x.has_one_use())
        ):
            if transform.pad == refill.pad:
                rewriter.replace(op, [], [op.x])
            else:
                _replace(rewriter, op, producer.x, replace(transform, pad=refill.pad))


CANONICALIZATIONS.extend([ComposeMoves(), SimplifyRefills()])
