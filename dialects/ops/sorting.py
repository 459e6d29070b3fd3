"""Sorting, as a stable merge sort that computes each element of a pass independently.

A pass merges neighbouring runs. The element at one position of a merged run follows from how many
of the elements before it come from the left run, which a binary search finds. That is
O(n log² n) work, all of it parallel.
"""

from functools import reduce
from typing import Any, ClassVar, cast

import numpy as np
from xdsl.dialects.builtin import IndexType, TensorType
from xdsl.irdl import operand_def, result_def, var_operand_def, var_result_def

from .. import te
from ..core.sizes import SizeLike, require, select
from ..core.types import Array, TensorSpec, normalize_axis
from ..layout.axes import Axes
from ..rules.attributes import Attrs
from ..rules.builder import Operand, Value, call, emit, size_from
from ..rules.expand import OpCall
from ..rules.formula import BlockBuilder
from ..rules.properties import bool_prop, dtype_prop, int_prop, str_prop
from ..rules.registry import OpPattern
from ..te.bounds import clamp_index
from ..te.expr import as_expr, same_extent
from .base import Arrays, RelaxOp, Tensors, Types, Values, relax_op
from .checks import check_choice, check_holds_index
from .control import while_loop
from .numerics import sorts_before
from .positions import (
    FAR,
    along_axis,
    converted,
    count_leading,
    shape_along,
    splice,
)

__all__ = ["ArgsortOp", "SortOp", "TopKOp", "argsort", "sort", "topk"]


def _order(bb: BlockBuilder, x: Value, axis: int, descending: bool) -> Value:
    """The positions along `axis` that put `x` in order. An open axis has a loop of passes."""

    def positions(x: te.Tensor) -> te.Tensor:
        return te.compute(x.shape, lambda *i: i[axis])

    def merged(x: te.Tensor, order: te.Tensor, width: te.Extent) -> te.Tensor:
        keys = x if same_extent(width, 1) else _permuted(x, order, axis)
        return _merge_runs(keys, order, axis, width, descending)

    def unrolled(x: te.Tensor) -> te.Tensor:
        levels = range(max(cast(int, size) - 1, 0).bit_length())
        return reduce(lambda order, level: merged(x, order, 1 << level), levels, positions(x))

    def go_on(order: Value, width: Value) -> Value:
        return width < size

    def step(order: Value, width: Value) -> tuple[Value, Value]:
        return bb.call_te(merged, x, order, size_from(width, low=1, high=FAR)), width * 2

    if isinstance(size := x.size(axis), int):
        return bb.call_te(unrolled, x)
    return while_loop(go_on, step, (bb.call_te(positions, x), 1))[0]


def _merge_runs(
    keys: te.Tensor, order: te.Tensor, axis: int, width: te.Extent, descending: bool
) -> te.Tensor:
    """`order` after merging each two sorted runs of `width` keys."""
    size = keys.shape[axis]

    def element(*i: te.Expr) -> te.Expr:
        start, rank = i[axis] // (2 * width) * (2 * width), i[axis] % (2 * width)
        middle, end = te.minimum(start + width, size), te.minimum(start + 2 * width, size)

        def is_left_first(left: te.Expr, right: te.Expr) -> te.Expr:
            """Compares the heads of two runs. An exhausted run loses, and the left wins ties."""
            a, b = (keys[splice(i, axis, clamp_index(at, size))] for at in (left, right))
            overtakes = sorts_before(a, b) if descending else sorts_before(b, a)
            return (left < middle) & ((right >= end) | ~overtakes)

        def precedes(k: te.Expr) -> te.Expr:
            return (k < rank) & is_left_first(start + k, middle + rank - 1 - k)

        from_left = count_leading(width, precedes)
        left, right = start + from_left, middle + rank - from_left
        return order[splice(i, axis, te.select(is_left_first(left, right), left, right))]

    return te.compute(keys.shape, element)


def _permuted(x: te.Tensor, order: te.Tensor, axis: int) -> te.Tensor:
    def element(*i: te.Expr) -> te.Expr:
        return x[splice(i, axis, order[i])]

    return te.compute(order.shape, element)


def _numpy_order(x: Array, axis: int, descending: bool) -> Array:
    if not descending:
        return np.argsort(x, axis, stable=True)
    backward = np.argsort(np.flip(x, axis), axis, stable=True)
    return x.shape[axis] - 1 - np.flip(backward, axis)


class OrderingOp(RelaxOp):
    axis = int_prop(-1)

    PATTERN: ClassVar[OpPattern] = OpPattern.OPAQUE

    @classmethod
    def match_axes(cls, types: Types, attrs: Attrs) -> Axes:
        return along_axis(types[0], attrs.axis)

    @classmethod
    def from_order(cls, x: te.Tensor, order: te.Tensor, attrs: Attrs) -> te.Tensor | Tensors:
        raise NotImplementedError

    @classmethod
    def legalize(cls, bb: BlockBuilder, call: OpCall) -> Value | Values:
        (x,), attrs = call.args, call.attrs
        descending = attrs.get("descending", attrs.get("largest"))
        order = _order(bb, x, attrs.axis % x.ndim, descending)
        return bb.call_te(cls.from_order, x, order, attrs)


@relax_op
class SortOp(OrderingOp):
    """The elements in order along `axis`. NaN is above every number.

    >>> run(ops.sort, [2.0, np.nan, 1.0])
    [1.0, 2.0, nan]
    """

    name = "relax.sort"
    x = operand_def(TensorType)
    result = result_def(TensorType)
    descending = bool_prop(False)

    @classmethod
    def infer(cls, types: Types, attrs: Attrs) -> TensorSpec:
        normalize_axis(attrs.axis, types[0].ndim)
        return types[0]

    @classmethod
    def from_order(cls, x: te.Tensor, order: te.Tensor, attrs: Attrs) -> te.Tensor:
        return _permuted(x, order, attrs.axis % x.ndim)

    @classmethod
    def reference(cls, arrays: Arrays, attrs: Attrs) -> Array:
        (x,) = arrays
        return np.take_along_axis(x, _numpy_order(x, attrs.axis, attrs.descending), attrs.axis)


def sort(x: Operand, axis: int = -1, descending: bool = False) -> Value:
    return emit(SortOp, [x], axis=axis, descending=descending)


@relax_op
class ArgsortOp(OrderingOp):
    """The positions of the elements that `sort` gives. Equal elements keep their order.

    >>> run(ops.argsort, [5, 9, 5], descending=True)
    [1, 0, 2]
    """

    name = "relax.argsort"
    data = operand_def(TensorType)
    result = result_def(TensorType)
    descending = bool_prop(False)
    dtype = dtype_prop("int32")

    @classmethod
    def infer(cls, types: Types, attrs: Attrs) -> TensorSpec:
        shape, axis = shape_along(types[0], attrs.axis)
        check_holds_index(attrs.dtype, shape[axis] - 1)
        return TensorSpec(shape, attrs.dtype)

    @classmethod
    def from_order(cls, x: te.Tensor, order: te.Tensor, attrs: Attrs) -> te.Tensor:
        return converted(order, attrs.dtype)

    @classmethod
    def reference(cls, arrays: Arrays, attrs: Attrs) -> Array:
        return _numpy_order(arrays[0], attrs.axis, attrs.descending)


def argsort(data: Operand, axis: int = -1, descending: bool = False, dtype: Any = "int32") -> Value:
    return emit(ArgsortOp, [data], axis=axis, descending=descending, dtype=dtype)


_RETURNED = {"both": slice(0, 2), "values": slice(0, 1), "indices": slice(1, 2)}


@relax_op
class TopKOp(OrderingOp):
    """The `k` largest elements along `axis`, or the smallest, in order, and their positions.

    `ret_type` is `both`, `values` or `indices`. A `k` below 1 stands for the whole axis. NaN is
    above every number, and the first of a tie comes first.

    >>> run(ops.topk, [3, 9, 1, 9], 3)
    ([9, 9, 3], [1, 3, 0])
    """

    name = "relax.topk"
    data = operand_def(TensorType)
    sizes = var_operand_def(IndexType)
    outputs = var_result_def(TensorType)
    k = int_prop(1)
    ret_type = str_prop("both")
    largest = bool_prop(True)
    dtype = dtype_prop("int32")

    SIZE_ATTRS: ClassVar[tuple[str, ...]] = ("k",)

    @classmethod
    def infer(cls, types: Types, attrs: Attrs) -> Types:
        shape, axis = shape_along(types[0], attrs.axis)
        check_choice(attrs, "ret_type", list(_RETURNED))
        size = shape[axis]
        check_holds_index(attrs.dtype, 0 if attrs.ret_type == "values" else size - 1)
        require(attrs.k <= size, f"`k` is {attrs.k}, but axis {axis} has only {size} elements")
        shape = splice(shape, axis, select(attrs.k > 0, attrs.k, size))
        both = TensorSpec(shape, types[0].dtype), TensorSpec(shape, attrs.dtype)
        return both[_RETURNED[attrs.ret_type]]

    @classmethod
    def from_order(cls, x: te.Tensor, order: te.Tensor, attrs: Attrs) -> Tensors:
        axis: int = attrs.axis % x.ndim
        size: te.Expr = te.select(as_expr(attrs.k) > 0, attrs.k, x.shape[axis])
        order = te.compute(splice(x.shape, axis, size), order)
        both = _permuted(x, order, axis), converted(order, attrs.dtype)
        return both[_RETURNED[attrs.ret_type]]

    @classmethod
    def match_axes(cls, types: Types, attrs: Attrs) -> Axes:
        return along_axis(types[0], attrs.axis, results=len(cls.infer(types, attrs)))

    @classmethod
    def reference(cls, arrays: Arrays, attrs: Attrs) -> Arrays:
        (data,) = arrays
        order = _numpy_order(data, attrs.axis, attrs.largest)
        if attrs.k > 0:
            order = np.take(order, range(attrs.k), attrs.axis)
        return (np.take_along_axis(data, order, attrs.axis), order)[_RETURNED[attrs.ret_type]]


def topk(
    data: Operand,
    k: SizeLike = 1,
    axis: int = -1,
    ret_type: str = "both",
    largest: bool = True,
    dtype: Any = "int32",
) -> Any:
    return call(TopKOp.name, data, k=k, axis=axis, ret_type=ret_type, largest=largest, dtype=dtype)
