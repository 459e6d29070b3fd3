"""Converts between layout ops and `Move`s, and shortens chains of them.

`shortest_route` and `shortcut` decide which moves cancel, both for `canonicalize` and for the
layout pass.
"""

from dataclasses import replace
from typing import NamedTuple

from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import IntegerAttr, NoneAttr, TensorType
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

PINNED = "relax.pinned"
"""The attribute of an op that a pass keeps track of, so that the op is never merged away."""

_MOVES: dict[tuple[int, ...], tuple[object, Move | None]] = {}
"""Caches moves by the ids of an op's types and properties. Equal ones may hold 0.0 and -0.0."""
_MOST_CACHED_MOVES = 4096


def is_plain_tensor(value: SSAValue) -> bool:
    """Whether `value` is a ranked tensor with no encoding, so that its layout may change."""
    return isinstance(type := value.type, TensorType) and isinstance(type.encoding, NoneAttr)


def fill_of(value: float, dtype: str) -> Fill:
    """The pad value that `value` becomes when it is rounded to `dtype`."""
    return Fill(to_python(typed_number(value, dtype)))


def move_of(op: object) -> Move | None:
    """The move that a transform, restore or permutation makes, unless it needs run-time sizes."""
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
    """Builds the simplest op that makes `move`. An identity needs none."""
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
        return emit(PermuteDimsOp, [x], axes=index_map.permutation)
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
    if PINNED in op.attributes or registry.lookup(op.name, registry.STATEFUL):
        return False
    return op.layouts is None and is_plain_tensor(op.x) and is_plain_tensor(op.result)


def _written_move(op: object) -> Move | None:
    if not isinstance(op, MovingOp) or isinstance(op, LayoutRefillOp) or not _is_plain(op):
        return None
    parts = (type(op), op.x.type, op.result.type, *op.properties, *op.properties.values())
    if (known := _MOVES.get(key := tuple(map(id, parts)))) is None:
        if len(_MOVES) >= _MOST_CACHED_MOVES:
            _MOVES.clear()
        known = _MOVES[key] = parts, _read_move(op)  # The parts keep their ids taken.
    return known[1]


def _read_move(op: MovingOp) -> Move | None:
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
    """Traces an axis of open size back through transforms, to its first tensor and axis."""
    while (move := _written_move(op := value.owner)) and not move.restores:
        results = move.placement.index_map.results
        if not 0 <= axis < len(results) or not isinstance(result := results[axis], AffineDimExpr):
            break
        assert isinstance(op, MovingOp)
        value, axis = op.x, result.position
    return value, axis


class Route(NamedTuple):
    """A way to compute a value: apply `move` to `source`, then write the padding of `refill`."""

    source: SSAValue
    move: Move
    refill: Move | None = None


def shortest_route(value: SSAValue, move: Move) -> Route:
    """Composes `move` with as many of the moves that produced `value` as possible."""
    while isinstance(op := value.owner, MovingOp) and (earlier := move_of(op)):
        both = earlier.then(move)
        if both and (not both.restores or both.placement.open_axes is not None):
            value, move = op.x, both
        elif earlier.restores and not move.restores and earlier.placement.agrees(move.placement):
            return Route(op.x, _no_move(op.x), move)
        else:
            break
    return Route(value, move)


def shortcut(op: MovingOp) -> Route | None:
    """A route to the result of `op` that takes fewer moves, if there is one."""
    if (move := move_of(op)) is None:
        producer = op.x.owner
        if isinstance(producer, MovingOp) and _undoes(op, producer):
            return Route(producer.x, _no_move(producer.x))
        return None
    if move.placement.is_identity:
        return Route(op.x, move)
    route = shortest_route(op.x, move)
    return None if route.source is op.x else route


def carry_attributes(op: MovingOp, source: SSAValue, result: SSAValue) -> None:
    """Copies the discardable attributes of the ops from `source` to `op` to their replacement."""
    if result is source or not isinstance(created := result.owner, Operation):
        return
    chain = [op]
    while chain[-1].x is not source and isinstance(producer := chain[-1].x.owner, MovingOp):
        chain.append(producer)
    for each in reversed(chain):
        created.attributes.update(each.attributes)


def _no_move(value: SSAValue) -> Move:
    return Move(Placement.identity(TensorSpec.from_type(value.type).shape))


def _undoes(op: MovingOp, producer: MovingOp) -> bool:
    """Whether `op` undoes `producer` along a split axis of open size, which has no `Move`."""
    first, written = move_of(producer), _written_move(op)
    if not isinstance(op, LayoutRestoreOp) or not first or not written or first.restores:
        return False
    open_axes = {a: a for a, size in enumerate(first.placement.shape) if size is None}
    return written.placement.agrees(first.placement) and _has_sizes_of(op, producer.x, open_axes)


def _reordering(op: MovingOp) -> Route | None:
    """For a restore and then a transform, a route that reorders the tensor with its padding."""
    producer = op.x.owner
    if not isinstance(producer, MovingOp) or not op.x.has_one_use():
        return None
    first, second = move_of(producer), move_of(op)
    if not first or not second or not first.restores or second.restores:
        return None
    across = first.placement.reordered_as(second.placement)
    return across and Route(producer.x, Move(across), second)


def _replace(rewriter: PatternRewriter, op: MovingOp, route: Route) -> None:
    with building(rewriter, op.location):
        result = emit_move(Value(route.source), route.move)
        if route.refill and route.refill.pad:
            result = emit_refill(result, route.refill.placement, route.refill.pad)
    carry_attributes(op, route.source, result.ssa)
    rewriter.replace(op, [], [result.ssa])


class ComposeMoves(RewritePattern):
    """Merges a chain of moves into one, if that keeps the padding, and drops identities."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if isinstance(op, MovingOp) and (route := shortcut(op) or _reordering(op)):
            _replace(rewriter, op, route)


class SimplifyRefills(RewritePattern):
    """Drops a refill whose padding is never read, or merges it into the transform before it."""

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
                _replace(rewriter, op, Route(producer.x, replace(transform, pad=refill.pad)))


CANONICALIZATIONS.extend([ComposeMoves(), SimplifyRefills()])
