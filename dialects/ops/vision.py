"""Ops of object detectors."""

from functools import partial
from typing import ClassVar

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.irdl import operand_def, result_def

from ..core.sizes import equal, require, unknown
from ..core.types import TensorSpec, check_kind, same_size
from ..rules.attributes import Attrs
from ..rules.builder import Operand, Value, emit, emit_all, tensor_of_sizes
from ..rules.expand import OpCall
from ..rules.formula import BlockBuilder
from ..rules.properties import str_prop
from ..rules.registry import OpPattern
from . import binary, reductions
from .base import Arrays, RelaxOp, Types, Values, relax_op
from .checks import check_choice, operand_of
from .control import while_loop
from .creation import arange, full, full_like, ones_like
from .gathers import gather_nd, take
from .joining import stack
from .layout import permute_dims
from .numerics import widen_array, working_dtype
from .positions import FAR
from .scans import cumsum
from .scatters import scatter_elements
from .search import where
from .sets import nonzero, packed
from .shapes import ReshapeOp

__all__ = ["AllClassNonMaxSuppressionOp", "all_class_non_max_suppression"]


@relax_op
class AllClassNonMaxSuppressionOp(RelaxOp):
    """For each batch and class, the best boxes that no better one overlaps too much, as in ONNX.

    `boxes` is (batch, boxes, 4), with two opposite corners for each. `scores` is (batch, classes,
    boxes), and the other operands have one element. A box is dropped if its score is NaN or at
    most `score_threshold`, or if its intersection over union with a chosen box is above
    `iou_threshold`. The first of a tie is chosen first.

    The first result has an int64 row (batch, class, box) for each choice. The second holds the
    number of rows. `output_format` must be `onnx`.

    >>> boxes = np.float32([[[0, 0, 2, 2], [0, 0, 2, 3], [5, 5, 6, 6]]])
    >>> run(ops.vision.all_class_non_max_suppression, boxes, [[[0.8, 0.9, 0.7]]], 9, 0.5, 0.0)
    ([[0, 0, 1], [0, 0, 2]], [2])
    """

    name = "relax.vision.all_class_non_max_suppression"

    boxes = operand_def(TensorType)
    scores = operand_def(TensorType)
    max_output_boxes_per_class = operand_def(TensorType)
    iou_threshold = operand_def(TensorType)
    score_threshold = operand_def(TensorType)
    selected_indices = result_def(TensorType)
    num_total_detections = result_def(TensorType)
    output_format = str_prop("onnx")

    PATTERN: ClassVar[OpPattern] = OpPattern.OPAQUE

    @classmethod
    def infer(cls, types: Types, attrs: Attrs) -> Types:
        boxes, scores, *limits = types
        check_choice(attrs, "output_format", ["onnx"])
        names = "`boxes`", "`scores`", "the most boxes", "`iou_threshold`", "`score_threshold`"
        for spec, kinds, name in zip(types, "ffiff", names):
            check_kind(spec, kinds, name)
        for spec, name in zip(limits, names[2:]):
            require(equal(spec.count, 1), f"{name} must have one element, but is {spec}")
        problem = f"`boxes` must be (batch, boxes, 4) and `scores` of rank 3, not {boxes}, {scores}"
        require((boxes.ndim, scores.ndim) == (3, 3) and equal(boxes.sizes[2], 4), problem)
        same_size("the batch sizes", boxes.sizes[0], scores.sizes[0])
        same_size("the numbers of boxes and of scores", boxes.sizes[1], scores.sizes[2])
        return TensorSpec([unknown(0, scores.count), 3], "int64"), TensorSpec([1], "int64")

    @classmethod
    def legalize(cls, bb: BlockBuilder, call: OpCall) -> Values:
        """Each trip of a loop chooses one box for every batch and class that has any left."""
        boxes, scores = call.args[:2]
        most, iou, least = (emit(ReshapeOp, [each], shape=[]) for each in call.args[2:])
        is_low = scores.astype("float64") <= least.astype("float64")
        found = permute_dims(nonzero(~is_low & (scores == scores)))
        batch, kind, box = (take(found, np.int64(column), 1) for column in range(3))
        score, corners = gather_nd(scores, found), gather_nd(boxes, stack([batch, box], 1))
        corners = corners.astype(working_dtype(boxes.dtype))
        groups, group = scores.size(0) * scores.size(1), batch * scores.size(1) + kind
        every = arange(found.size(0))

        def over_groups(values: Value, start: float, reduction: str) -> Value:
            neutral = full([groups], start, values.dtype)
            return scatter_elements(neutral, group, values, reduction=reduction)

        def choose(trip: Value, is_left: Value, rank: Value) -> tuple[Value, ...]:
            top = over_groups(where(is_left, score, -np.inf), -np.inf, "max")
            is_top = is_left & (score == take(top, group, 0))
            best = take(over_groups(where(is_top, every, FAR), FAR, "min"), group, 0)
            is_close = _overlap(corners, take(corners, best, 0)) > iou.astype(corners.dtype)
            return trip + 1, is_left & (best != every) & ~is_close, where(best == every, trip, rank)

        def go_on(trip: Value, is_left: Value, rank: Value) -> Value:
            return (trip < most.astype("int64")) & (reductions.sum(is_left.astype("int64")) > 0)

        rank = while_loop(go_on, choose, (0, ones_like(every, "bool"), full_like(every, -1)))[2]
        starts = cumsum(over_groups((rank >= 0).astype("int64"), 0, "add"), exclusive=True)
        chosen = packed(every, rank >= 0, take(starts, group, 0) + rank)
        return take(found, chosen, 0), tensor_of_sizes(chosen.sizes, [1])

    @classmethod
    def match_axes(cls, types: Types, attrs: Attrs) -> str:
        return "its axes are fixed by their position"

    @classmethod
    def reference(cls, arrays: Arrays, attrs: Attrs) -> Arrays:
        boxes, scores = widen_array(arrays[0]), arrays[1]
        most, iou, least = (each.item() for each in arrays[2:])
        low, high = (f(boxes[..., :2], boxes[..., 2:]) for f in (np.minimum, np.maximum))
        rows: list[tuple[int, ...]] = []
        for batch, kind in np.ndindex(scores.shape[:2]):
            own, start, stop = scores[batch, kind].astype(float), low[batch], high[batch]
            areas, kept = np.prod(stop - start, 1), list[int]()
            for box in np.argsort(-own, stable=True):
                if len(kept) >= most or np.isnan(own[box]) or own[box] <= least:
                    break
                sides = np.minimum(stop[kept], stop[box]) - np.maximum(start[kept], start[box])
                shared = np.prod(np.maximum(sides, 0), 1)
                if not np.any(shared / (areas[kept] + areas[box] - shared) > boxes.dtype.type(iou)):
                    kept.append(box)
            rows += [(batch, kind, box) for box in kept]
        return np.array(rows).reshape(-1, 3), np.array([len(rows)])


def _overlap(a: Value, b: Value) -> Value:
    """The intersection over the union of each two boxes. It is NaN if neither has an area."""

    def ends(boxes: Value, axis: int) -> tuple[Value, Value]:
        one, other = (take(boxes, np.int64(column), 1) for column in (axis, axis + 2))
        return binary.minimum(one, other), binary.maximum(one, other)

    lengths: list[list[Value]] = []
    for axis in range(2):
        (a_low, a_high), (b_low, b_high) = ends(a, axis), ends(b, axis)
        both = binary.minimum(a_high, b_high) - binary.maximum(a_low, b_low)
        lengths.append([a_high - a_low, b_high - b_low, binary.maximum(both, 0)])
    first, second, shared = (height * width for height, width in zip(*lengths))
    return shared / (first + second - shared)


def all_class_non_max_suppression(
    boxes: Operand,
    scores: Operand,
    max_output_boxes_per_class: Operand,
    iou_threshold: Operand,
    score_threshold: Operand,
    output_format: str = "onnx",
) -> tuple[Value, ...]:
    op = AllClassNonMaxSuppressionOp
    tensors = [operand_of(op, each) for each in (boxes, scores, max_output_boxes_per_class)]
    limits = map(
        partial(operand_of, op), (iou_threshold, score_threshold), (t.dtype for t in tensors)
    )
    return emit_all(op, [*tensors, *limits], output_format=output_format)
