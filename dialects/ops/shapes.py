"""Ops that give the same elements another shape."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import ClassVar, TypeVar, cast

import numpy as np
from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import IndexType, TensorType
from xdsl.irdl import operand_def, var_operand_def

from .. import te
from ..core.errors import Error
from ..core.types import Array, TensorSpec, as_shape, normalize_axes
from ..layout.axes import Axes, Numbers, PerAxis
from ..rules.attributes import Attrs
from ..rules.builder import Operand, Size, Value, as_value, combine_sizes, emit
from ..rules.properties import ints_prop
from ..rules.registry import OpPattern, blame
from .base import Arrays, SingleResultOp, Tensors, Types, relax_op
from .broadcasting import broadcast_indices
from .checks import normalize_new_axis
from .positions import flattened, reshaped, without

__all__ = [
    "BroadcastToOp",
    "ExpandDimsOp",
    "FlattenOp",
    "ReshapeOp",
    "SqueezeOp",
    "broadcast_to",
    "expand_dims",
    "flatten",
    "reshape",
    "squeeze",
]


_Item = TypeVar("_Item")


@relax_op
class ReshapeOp(SingleResultOp):
    """The same elements, in row-major order, with another shape.

    In the builder's `shape`, one -1 stands for the size that is left over, and 0 for the input's
    size at that position. In IR, the result type holds the shape.

    >>> run(ops.reshape, [[1, 2, 3], [4, 5, 6]], [-1, 2])
    [[1, 2], [3, 4], [5, 6]]
    """

    name = "relax.reshape"
    x = operand_def(TensorType)
    sizes = var_operand_def(IndexType)

    SHAPE_IN_RESULT: ClassVar[bool] = True

    @classmethod
    def infer(cls, types: Types, attrs: Attrs) -> TensorSpec:
        (x,) = types
        result = TensorSpec(attrs.shape, x.dtype)
        if not (_can_hold(result, x.size) and _can_hold(x, result.size)):
            raise Error(f"{x} and {result} differ in their number of elements")
        return result

    @classmethod
    def formula(cls, tensors: Tensors, attrs: Attrs) -> te.Tensor:
        return reshaped(tensors[0], attrs.shape)

    @classmethod
    def match_axes(cls, types: Types, attrs: Attrs) -> str:
        return "it depends on the row-major order of the elements"

    @classmethod
    def reference(cls, arrays: Arrays, attrs: Attrs) -> Array:
        return arrays[0].reshape(attrs.shape)


def _can_hold(spec: TensorSpec, elements: int | None) -> bool:
    if elements is None or spec.size is not None:
        return elements in (None, spec.size)
    return elements % math.prod(size or 1 for size in spec.shape) == 0


def reshape(x: Operand, shape: Sequence[int | Size]) -> Value:
    with blame(ReshapeOp.name, "builder", reshape):
        x = as_value(x)
        if isinstance(cast(object, shape), list | tuple | np.ndarray):
            shape = _spell_out(x, list(shape))
    return emit(ReshapeOp, [x], shape=shape)


def _spell_out(x: Value, shape: list[int | Size]) -> list[int | Size]:
    """Replaces each 0 and -1 in `shape` with the size that it stands for."""
    if None in as_shape([1 if isinstance(size, Size) or size == -1 else size for size in shape]):
        return shape  # for `emit` to refuse
    copied = [axis for axis, size in enumerate(shape[: x.ndim]) if size == 0]
    is_unambiguous = len(copied) == 1 or all(x.shape[axis] for axis in copied)
    if x.spec.size == 0 and -1 not in shape and is_unambiguous:
        return shape  # only a real 0 leaves the result empty
    sizes = [x.size(axis) if axis in copied else size for axis, size in enumerate(shape)]
    if shape.count(-1) > 1:
        raise Error(f"`shape` may hold only one -1, but is {shape}")
    if -1 in shape:
        have = [x.size(axis) for axis in range(x.ndim) if axis not in copied]
        taken = [size for axis, size in enumerate(shape) if axis not in copied and size != -1]
        if (left := _quotient(have, taken)) is None:
            raise Error(f"no size in place of the -1 in {shape} fits the elements of {x.spec}")
        sizes[shape.index(-1)] = left
    return sizes


def _quotient(above: list[int | Size], below: list[int | Size]) -> int | Size | None:
    """The product of `above` over that of `below`, or `None` if that cannot be whole."""
    top, bottom = (math.prod(n for n in ns if not isinstance(n, Size)) for ns in (above, below))
    factors, divisors = ([n for n in ns if isinstance(n, Size)] for ns in (above, below))
    for each in list(divisors):
        if same := [factor for factor in factors if _axis_of(factor) == _axis_of(each)]:
            factors.remove(same[0])
            divisors.remove(each)
    if not bottom or (not factors and top % bottom):
        return None
    if not top or not (factors or divisors):
        return int(top // bottom)

    def times(number: int, sizes: list[Size]) -> int | Size:
        terms: list[int | Size] = [*sizes] if number == 1 and sizes else [*sizes, number]
        return reduce(partial(combine_sizes, arith.MuliOp), terms)

    common = math.gcd(top, bottom)
    total = times(int(top // common), factors)
    if not divisors and bottom == common:
        return total
    divisor = times(int(bottom // common), divisors)
    if divisors:  # one of which may be 0
        divisor = combine_sizes(arith.MaxSIOp, divisor, 1)
    return combine_sizes(arith.DivSIOp, total, divisor)


def _axis_of(size: Size) -> object:
    """A key that is equal for sizes read from the same axis of the same tensor."""
    if isinstance(dim := size.ssa.owner, tensor.DimOp) and isinstance(
        dim.index.owner, arith.ConstantOp
    ):
        return dim.source, dim.index.owner.value
    return size.ssa


@relax_op
class FlattenOp(SingleResultOp):
    """All the elements along one axis, in row-major order.

    >>> run(ops.flatten, [[1, 2], [3, 4]])
    [1, 2, 3, 4]
    """

    name = "relax.flatten"
    x = operand_def(TensorType)

    @classmethod
    def infer(cls, types: Types, attrs: Attrs) -> TensorSpec:
        return TensorSpec([types[0].size], types[0].dtype)

    @classmethod
    def formula(cls, tensors: Tensors, attrs: Attrs) -> te.Tensor:
        return flattened(tensors[0])

    @classmethod
    def match_axes(cls, types: Types, attrs: Attrs) -> str:
        return "it depends on the row-major order of the elements"

    @classmethod
    def reference(cls, arrays: Arrays, attrs: Attrs) -> Array:
        return arrays[0].ravel()


def flatten(x: Operand) -> Value:
    return emit(FlattenOp, [x])


@relax_op
class ExpandDimsOp(SingleResultOp):
    """Adds axes of size 1. `axis` gives their positions in the result.

    >>> run(ops.expand_dims, [1, 2], [0, -1])
    [[[1], [2]]]
    """

    name = "relax.expand_dims"
    x = operand_def(TensorType)
    axis = ints_prop()

    @classmethod
    def _added(cls, rank: int, attrs: Attrs) -> list[int]:
        rank += len(attrs.axis)
        return sorted(normalize_axes([normalize_new_axis(a, rank) for a in attrs.axis], rank))

    @classmethod
    def infer(cls, types: Types, attrs: Attrs) -> TensorSpec:
        (x,) = types
        return TensorSpec(_inserted(x.shape, cls._added(x.ndim, attrs), 1), x.dtype)

    @classmethod
    def formula(cls, tensors: Tensors, attrs: Attrs) -> te.Tensor:
        (x,) = tensors
        added = cls._added(x.ndim, attrs)

        def element(*indices: te.Expr) -> te.Expr:
            return x[without(indices, added)]

        return te.compute(_inserted(x.shape, added, 1), element)

    @classmethod
    def match_axes(cls, types: Types, attrs: Attrs) -> Axes:
        added = cls._added(types[0].ndim, attrs)
        labels = range(types[0].ndim + len(added))
        return Axes([without(labels, added)], [labels], added, {"axis": Numbers(1)})

    @classmethod
    def reference(cls, arrays: Arrays, attrs: Attrs) -> Array:
        return np.expand_dims(arrays[0], attrs.axis)


def _inserted(items: Sequence[_Item], axes: Sequence[int], filler: int) -> list[_Item | int]:
    result: list[_Item | int] = list(items)
    for axis in sorted(axes):
        result.insert(axis, filler)
    return result


def expand_dims(x: Operand, axis: int | Sequence[int]) -> Value:
    return emit(ExpandDimsOp, [x], axis=axis)


@relax_op
class SqueezeOp(SingleResultOp):
    """Drops the axes in `axis`, which must have size 1; by default, all that have.

    The default needs known sizes, since they decide the rank.

    >>> run(ops.squeeze, [[[1], [2]]])
    [1, 2]
    """

    name = "relax.squeeze"
    x = operand_def(TensorType)
    axis = ints_prop(None)

    @classmethod
    def _dropped(cls, x: TensorSpec, attrs: Attrs) -> Sequence[int]:
        if attrs.axis is not None:
            return normalize_axes(attrs.axis, x.ndim)
        if None in x.shape:
            raise Error(f"needs `axis`, since a `?` of {x} may or may not be 1")
        return [axis for axis, size in enumerate(x.shape) if size == 1]

    @classmethod
    def infer(cls, types: Types, attrs: Attrs) -> TensorSpec:
        (x,) = types
        for axis in (dropped := cls._dropped(x, attrs)):
            if x.shape[axis] not in (1, None):
                raise Error(f"axis {axis} must have size 1, but has {x.shape[axis]}")
        return TensorSpec(without(x.shape, dropped), x.dtype)

    @classmethod
    def formula(cls, tensors: Tensors, attrs: Attrs) -> te.Tensor:
        (x,) = tensors
        dropped = cls._dropped(x.spec, attrs)

        def element(*indices: te.Expr) -> te.Expr:
            return x[_inserted(indices, dropped, 0)]

        return te.compute(without(x.shape, dropped), element)

    @classmethod
    def match_axes(cls, types: Types, attrs: Attrs) -> Axes:
        labels, dropped = range(types[0].ndim), cls._dropped(types[0], attrs)
        return Axes([labels], [without(labels, dropped)], dropped, {"axis": Numbers()})

    @classmethod
    def reference(cls, arrays: Arrays, attrs: Attrs) -> Array:
        return np.squeeze(arrays[0], attrs.axis)


def squeeze(x: Operand, axis: int | Sequence[int] | None = None) -> Value:
    return emit(SqueezeOp, [x], axis=axis)


@relax_op
class BroadcastToOp(SingleResultOp):
    """Repeats `x` along new first axes, and along its axes of size 1, to fill `shape`.

    >>> run(ops.broadcast_to, [1, 2], [2, 2])
    [[1, 2], [1, 2]]
    """

    name = "relax.broadcast_to"
    x = operand_def(TensorType)
    sizes = var_operand_def(IndexType)

    PATTERN: ClassVar[OpPattern] = OpPattern.BROADCAST
    SHAPE_IN_RESULT: ClassVar[bool] = True

    @classmethod
    def infer(cls, types: Types, attrs: Attrs) -> TensorSpec:
        (x,) = types
        result = TensorSpec(attrs.shape, x.dtype)
        pairs = zip(x.shape[::-1], result.shape[::-1])
        if x.ndim > result.ndim or any(a not in (1, b) and None not in (a, b) for a, b in pairs):
            raise Error(f"{x} does not broadcast to {result}")
        return result

    @classmethod
    def formula(cls, tensors: Tensors, attrs: Attrs) -> te.Tensor:
        def element(*indices: te.Expr) -> te.Expr:
            return tensors[0][broadcast_indices(tensors[0].shape, attrs.shape, indices)]

        return te.compute(tuple(attrs.shape), element)

    @classmethod
    def match_axes(cls, types: Types, attrs: Attrs) -> Axes:
        labels = range(len(attrs.shape))
        own = labels[len(labels) - types[0].ndim :]
        return Axes([own], [labels], attrs={"shape": PerAxis(1)}, broadcasts=True)

    @classmethod
    def reference(cls, arrays: Arrays, attrs: Attrs) -> Array:
        return np.broadcast_to(arrays[0], attrs.shape)


def broadcast_to(x: Operand, shape: Sequence[int | Size]) -> Value:
    return emit(BroadcastToOp, [x], shape=shape)
