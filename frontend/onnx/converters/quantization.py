"""Quantized tensors, and the integer products on them."""

import numpy as np

from ....dialects import ops
from ....dialects.core.errors import Error
from ....dialects.core.types import kind, normalize_axis
from ....dialects.rules.builder import Value, as_value
from ..model import read_dtype
from .common import along, as_scalar, cast, cut, widen
from .node import Node, converts, static_size
from .windows import conv


def _spread(parameter: Value, axis: int, rank: int) -> Value:
    """A scale or zero point for the whole tensor or for each index of `axis`, to broadcast."""
    if parameter.spec.size == 1:
        return as_scalar(parameter)
    return along(parameter, axis, rank) if parameter.ndim == 1 else parameter


def _is_per_axis(node: Node, scale: Value, zero: Value | None) -> bool:
    return not node["block_size"] and scale.ndim <= 1 and (zero is None or zero.ndim <= 1)


def _per_element(node: Node, parameter: Value, x: Value) -> Value:
    axis, block = node.get("axis", 1), node["block_size"]
    if not block:
        return _spread(parameter, axis, x.ndim)
    axis, size = normalize_axis(axis, x.ndim), static_size(x, axis)
    if static_size(parameter, axis) != -(-size // block):
        raise Error(f"{parameter.spec} does not give one value to each {block} of {x.spec}")
    return cut(ops.repeat(parameter, block, axis), axis, 0, size)


def _saturate(x: Value, zero: Value | None, dtype: str) -> Value:
    """Rounds to the nearest integer of a dtype, with ties to even."""
    if kind(dtype) not in "iu":
        raise Error(f"cannot quantize to {dtype}")
    rounded, bounds = ops.round(widen(x)), np.iinfo(dtype)
    shifted = rounded if zero is None else rounded + cast(zero, rounded.dtype)
    return cast(ops.clip(shifted, bounds.min, bounds.max), dtype)


def _centre(x: Value, zero: Value | None, axis: int) -> Value:
    wide = cast(x, "int32")
    return wide if zero is None else wide - cast(_spread(zero, axis, x.ndim), "int32")


@converts("QuantizeLinear")
def quantize(node: Node, x: Value, scale: Value, zero: Value | None = None) -> Value:
    node.ignore("saturate")  # It concerns only 8-bit floats.
    dtype = "uint8" if zero is None else zero.dtype
    dtype = read_dtype(node["output_dtype"]) if node["output_dtype"] else dtype
    precision = scale.dtype if kind(scale.dtype) == "f" else "float32"
    precision = read_dtype(node["precision"]) if node["precision"] else precision
    if _is_per_axis(node, scale, zero) and precision == scale.dtype == x.dtype != "float16":
        zero = as_value(0, dtype) if zero is None else zero
        return ops.quantize(x, scale, zero, node.get("axis", 1), dtype)
    scaled = cast(x, precision) / cast(_per_element(node, scale, x), precision)
    return _saturate(scaled, None if zero is None else _per_element(node, zero, x), dtype)


@converts("DequantizeLinear")
def dequantize(node: Node, x: Value, scale: Value, zero: Value | None = None) -> Value:
    dtype = read_dtype(node["output_dtype"]) if node["output_dtype"] else scale.dtype
    if _is_per_axis(node, scale, zero):
        zero = as_value(0, x.dtype) if zero is None else zero
        return ops.dequantize(x, scale, zero, node.get("axis", 1), dtype)
    centred = _centre(x, None if zero is None else _per_element(node, zero, x), 0)
    return cast(cast(centred, "float32") * cast(_per_element(node, scale, x), "float32"), dtype)


@converts("MatMulInteger")
def matmul_integer(
    node: Node, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return _centre(a, a_zero, -2) @ _centre(b, b_zero, -1)


@converts("ConvInteger")
def conv_integer(
    node: Node, x: Value, weight: Value, x_zero: Value | None = None, w_zero: Value | None = None
) -> Value:
    return conv(node, _centre(x, x_zero, 1), _centre(weight, w_zero, 0))


def _requantize(total: Value, first: Value, second: Value, scale: Value, zero: Value) -> Value:
    factor = widen(first) * widen(second) / widen(as_scalar(scale))
    return _saturate(cast(total, "float32") * factor, as_scalar(zero), zero.dtype)


@converts("QLinearMatMul")
def qlinear_matmul(node: Node, *inputs: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, *output = inputs
    total = matmul_integer(node, a, b, a_zero, b_zero)
    scales = _spread(a_scale, -2, total.ndim), _spread(b_scale, -1, total.ndim)
    return _requantize(total, *scales, *output)


@converts("QLinearConv")
def qlinear_conv(node: Node, *inputs: Value) -> Value:
    x, x_scale, x_zero, weight, w_scale, w_zero, scale, zero, *bias = inputs
    total = conv(node, _centre(x, x_zero, 1), _centre(weight, w_zero, 0), *bias)
    return _requantize(total, as_scalar(x_scale), _spread(w_scale, 1, x.ndim), scale, zero)
