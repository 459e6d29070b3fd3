"""Ops that make a tensor from a few numbers."""

import math

import numpy as np

from ....dialects import ops
from ....dialects.core.errors import Error
from ....dialects.core.types import Array, kind, normalize_axis
from ....dialects.rules.builder import Size, Value
from ..model import read_dtype
from .common import as_scalar, cast, count_up, pick, positions
from .node import Node, converts

_CONSTANT_FORMS = {
    "value": None,
    "sparse_value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


@converts("Constant")
def constant(node: Node) -> Array:
    for name, dtype in _CONSTANT_FORMS.items():
        if (value := node[name]) is not None:
            return np.asarray(value, dtype)
    raise Error("needs a value that is a number or a tensor of numbers")


@converts("ConstantOfShape")
def constant_of_shape(node: Node, shape: Value) -> Value:
    value = node.get("value", np.zeros((), np.float32))
    return ops.full(node.extents(shape, "the shape"), value.reshape(()), value.dtype.name)


@converts("Range")
def range_(node: Node, start: Value, limit: Value, delta: Value) -> Value:
    node.ignore("stash_type")  # Floats are counted in float64.
    first, step = node.scalar(start, "`start`"), node.scalar(delta, "`delta`")
    (end,) = node.extents(limit, "`limit`")
    if isinstance(end, Size) and (first, step) == (0, 1):
        return cast(count_up(end), start.dtype)
    span = node.scalar(limit, "`limit`") - first
    if step == 0:
        raise Error("`delta` must not be 0")
    is_float = kind(start.dtype) == "f"
    count = max(0, math.ceil(span / step) if is_float else -(-span // step))
    return cast(
        cast(count_up(count), "float64" if is_float else "int64") * step + first, start.dtype
    )


@converts("EyeLike")
def eye_like(node: Node, x: Value) -> Value:
    return ops.eye_like(x, node["k"], read_dtype(node["dtype"]) if node["dtype"] else x.dtype)


@converts("Trilu")
def trilu(node: Node, x: Value, k: Value | None = None) -> Value:
    if k is None or node.known(k) is not None:
        offset = 0 if k is None else node.scalar(k, "`k`")
        return ops.triu(x, offset) if node["upper"] else ops.tril(x, offset)
    diagonal = positions(x.size(-1), 1, 2) - positions(x.size(-2), 0, 2)
    kept = diagonal >= as_scalar(k) if node["upper"] else diagonal <= as_scalar(k)
    return ops.where(kept, x, np.zeros((), x.dtype))


@converts("OneHot")
def one_hot(node: Node, indices: Value, depth: Value, values: Value) -> Value:
    classes, rank = int(node.scalar(depth, "`depth`")), indices.ndim + 1
    axis = normalize_axis(node["axis"], rank)
    hot = ops.expand_dims(cast(indices, "int64"), [axis])
    if node.opset >= 11:
        hot = ops.where(hot < 0, hot + classes, hot)
    is_hot = ops.equal(hot, positions(classes, axis, rank))
    return ops.where(is_hot, pick(values, 0, 1), pick(values, 0, 0))
