"""Softmax and the normalizations."""

import math

import numpy as np
from xdsl.ir import Operation, SSAValue

from ....dialects import ops
from ....dialects.core.errors import Error
from ....dialects.core.types import normalize_axis
from ....dialects.rules.builder import Value
from ....dialects.rules.inference import attrs_of
from ..partial import size_product
from .common import cast, positions, reshape, widen
from .node import Node, UseDefinition, converts


def _hardmax(x: Value, axis: int) -> Value:
    return cast(
        ops.equal(ops.argmax(x, axis, True), positions(x.size(axis), axis, x.ndim)), x.dtype
    )


@converts("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: Node, x: Value) -> Value:
    functions = {"Softmax": ops.nn.softmax, "LogSoftmax": ops.nn.log_softmax, "Hardmax": _hardmax}
    function, axis = functions[node.op_type], normalize_axis(node["axis"], x.ndim)
    is_half = function is ops.nn.softmax and x.dtype == "float16" and node.opset >= 13
    if is_half and (x.shape[axis] or math.inf) <= np.finfo(np.float16).max:
        # ONNX's definition rounds at each step. It is followed unless its sum could overflow.
        raise UseDefinition
    if node.opset >= 13 or all(size == 1 for size in x.shape[axis + 1 :]):
        return function(x, axis)
    # Older opsets work on all axes from `axis` on as one.
    sizes = node.sizes(x)
    return reshape(function(reshape(x, [*sizes[:axis], size_product(sizes[axis:])]), axis), sizes)


def _producer(value: SSAValue, *path: type[Operation]) -> Operation | None:
    """Follows first operands up through ops of these classes, and gives the last."""
    if not isinstance(op := value.owner, path[0]):
        return None
    return _producer(op.operands[0], *path[1:]) if path[1:] else op


@converts("Sub")
def subtract(node: Node, a: Value, b: Value) -> Value:
    """LogSoftmax, written out as ONNX defines it, becomes one op again: that keeps more digits."""
    shift, total = _producer(a.ssa, ops.SubtractOp), _producer(b.ssa, ops.LogOp, ops.SumOp)
    powers = total and _producer(total.operands[0], ops.ExpOp)
    peak = shift and _producer(shift.operands[1], ops.MaxOp)
    if shift and total and powers and peak:
        x, attrs = shift.operands[0], attrs_of(total)
        is_chained = (powers.operands[0], peak.operands[0]) == (a.ssa, x)
        is_one_axis = attrs.keepdims and len(attrs.axis or ()) == 1
        if is_chained and is_one_axis and peak.properties == total.properties:
            return ops.nn.log_softmax(Value(x), attrs.axis[0])
    return a - b


@converts("BatchNormalization")
def batch_norm(node: Node, x: Value, *parameters: Value) -> Value | tuple[Value, ...]:
    momentum, epsilon = node["momentum"], node["epsilon"]
    dtype = x.dtype if all(each.dtype == x.dtype for each in parameters) else widen(x).dtype
    data = cast(x if x.ndim > 1 else ops.expand_dims(x, [1]), dtype)
    scale, bias, mean, variance = (cast(each, dtype) for each in parameters)
    running: list[Value] = []
    if node["training_mode"]:
        axes = [0, *range(2, data.ndim)]
        current = ops.mean(data, axes), ops.variance(data, axes)
        for old, new, given in zip((mean, variance), current, parameters[2:]):
            running.append(cast(old * momentum + new * (1 - momentum), given.dtype))
        mean, variance = current
    y = ops.nn.batch_norm(data, scale, bias, mean, variance, 1, epsilon, training=False)[0]
    return cast(y if x.ndim > 1 else ops.squeeze(y, [1]), x.dtype), *running


@converts("InstanceNormalization")
def instance_norm(node: Node, x: Value, scale: Value, bias: Value) -> Value:
    return ops.nn.instance_norm(x, scale, bias, 1, list(range(2, x.ndim)), node["epsilon"])


@converts("GroupNormalization")
def group_norm(node: Node, x: Value, scale: Value, bias: Value) -> Value:
    if scale.shape != x.shape[1:2] or node.get("stash_type", 1) != 1 or x.ndim < 3:
        raise UseDefinition
    axes = list(range(2, x.ndim))
    return ops.nn.group_norm(x, scale, bias, node["num_groups"], 1, axes, node["epsilon"])


def _trailing_axes(node: Node, x: Value, *weights: Value) -> list[int]:
    """The axes to normalize, if a relax op can do so with these weights."""
    axis = normalize_axis(node["axis"], x.ndim)
    fits = all((each.shape, each.dtype) == (x.shape[axis:], x.dtype) for each in weights)
    if not fits or node["stash_type"] != 1 or any(node.wanted[1:]):
        raise UseDefinition
    return list(range(axis, x.ndim))


@converts("LayerNormalization")
def layer_norm(node: Node, x: Value, scale: Value, bias: Value | None = None) -> Value:
    bias = ops.zeros_like(scale) if bias is None else bias
    return ops.nn.layer_norm(x, scale, bias, _trailing_axes(node, x, scale, bias), node["epsilon"])


@converts("RMSNormalization")
def rms_norm(node: Node, x: Value, scale: Value) -> Value:
    return ops.nn.rms_norm(x, scale, _trailing_axes(node, x, scale), node["epsilon"])


@converts("LpNormalization")
def lp_normalization(node: Node, x: Value) -> Value:
    wide, axes = widen(x), [node["axis"]]
    if node.choose("p", {1: False, 2: True}):
        norm = ops.sqrt(ops.sum(wide * wide, axes, True))
    else:
        norm = ops.sum(abs(wide), axes, True)
    return cast(ops.where(ops.equal(norm, 0), 0, wide / norm), x.dtype)


@converts("LRN")
def local_response_norm(node: Node, x: Value) -> Value:
    size, wide = node["size"], widen(x)
    if size < 1 or x.ndim < 2:
        raise Error(f"needs a positive `size` and a channel axis, but got {size} and {x.spec}")
    batch, channels, *image = sizes = node.sizes(x)
    squares = reshape(wide * wide, [batch, 1, channels, size_product(image)])
    padding = [(size - 1) // 2, 0, size // 2, 0]
    mean = ops.nn.avg_pool2d(squares, (size, 1), padding=padding, count_include_pad=True)
    scale = ops.power(node["bias"] + node["alpha"] * reshape(mean, sizes), node["beta"])
    return cast(wide / scale, x.dtype)
