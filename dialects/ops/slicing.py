"""Cutting, reversing and repeating along axes."""

import math
import sys
from collections.abc import Mapping, Sequence
from itertools import pairwise, zip_longest
from typing import TypeVar

import numpy as np
from xdsl.dialects.builtin import I64, DenseArrayBase, IntegerAttr, TensorType
from xdsl.irdl import operand_def, prop_def, var_result_def

from .. import te
from ..core.errors import Error
from ..core.limits import MAX_SECTIONS
from ..core.types import Array, TensorSpec, normalize_axes, normalize_axis, product, same_size
from ..layout.axes import Axes, Numbers, PerAxis
from ..rules.attributes import Attrs
from ..rules.builder import Operand, Value, emit, emit_all
from ..rules.properties import bool_prop, int_prop, ints_prop
from ..te.bounds import clamp
from ..te.expr import as_extent
from .base import Arrays, RelaxOp, SingleResultOp, Tensors, Types, relax_op
from .checks import check_at_least
from .positions import FAR, along_axis, shape_along, splice, tensor_along

__all__ = [
    "FlipOp",
    "RepeatOp",
    "SplitOp",
    "StridedSliceOp",
    "TileOp",
    "flip",
    "repeat",
    "split",
    "strided_slice",
    "tile",
]


_Size = TypeVar("_Size")


def _span(size: te.Extent, piece: slice) -> tuple[te.Expr, te.Extent]:
    """The first index and the length of a Python slice."""
    step: int = max(-FAR, min(piece.step, FAR))
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def place(bound: int | te.Expr) -> te.Expr:
        if isinstance(bound, int):
            bound = size + max(bound, -FAR) if bound < 0 else min(bound, FAR)
        return clamp(bound, low, high)

    start, stop = place(piece.start), place(piece.stop)
    distance = te.maximum(stop - start if step > 0 else start - stop, 0)
    return start, as_extent((distance + (abs(step) - 1)) // abs(step))


def _sliced(x: te.Tensor, pieces: Mapping[int, slice]) -> te.Tensor:
    spans = {axis: _span(x.shape[axis], piece) for axis, piece in pieces.items()}

    def element(*indices: te.Expr) -> te.Expr:
        source = list(indices)
        for axis, (start, _) in spans.items():
            source[axis] = start + indices[axis] * pieces[axis].step
        return x[source]

    return te.compute([spans[a][1] if a in spans else n for a, n in enumerate(x.shape)], element)


def _sliced_type(x: TensorSpec, pieces: Mapping[int, slice]) -> TensorSpec:
    shape = [n and len(range(n)[pieces.get(a, slice(None))]) for a, n in enumerate(x.shape)]
    return TensorSpec(shape, x.dtype)


@relax_op
class StridedSliceOp(SingleResultOp):
    """Python's `x[begin:end:stride]` on each of `axes`. Strides are 1 by default, and never 0.

    Negative bounds count from the end. Bounds are clamped, whatever `assume_inbound` says.

    >>> run(ops.strided_slice, [0, 1, 2, 3, 4], [0], [-1], [0], [-2])
    [4, 2]
    """

    name = "relax.strided_slice"
    x = operand_def(TensorType)
    axes = ints_prop()
    begin = ints_prop()
    end = ints_prop()
    strides = ints_prop(None)
    assume_inbound = bool_prop(False)

    @classmethod
    def _pieces(cls, rank: int, attrs: Attrs) -> dict[int, slice]:
        strides = [1] * len(attrs.axes) if attrs.strides is None else list(attrs.strides)
        lists = attrs.axes, attrs.begin, attrs.end, strides
        same_size("the lengths of `axes`, `begin`, `end` and `strides`", *map(len, lists))
        if 0 in strides:
            raise Error(f"a stride must not be 0, but `strides` is {strides}")
        return dict(zip(normalize_axes(attrs.axes, rank), map(slice, *lists[1:])))

    @classmethod
    def infer(cls, types: Types, attrs: Attrs) -> TensorSpec:
        return _sliced_type(types[0], cls._pieces(types[0].ndim, attrs))

    @classmethod
    def formula(cls, tensors: Tensors, attrs: Attrs) -> te.Tensor:
        return _sliced(tensors[0], cls._pieces(tensors[0].ndim, attrs))

    @classmethod
    def match_axes(cls, types: Types, attrs: Attrs) -> Axes:
        labels = range(types[0].ndim)
        return Axes(
            [labels], [labels], normalize_axes(attrs.axes, len(labels)), {"axes": Numbers()}
        )

    @classmethod
    def reference(cls, arrays: Arrays, attrs: Attrs) -> Array:
        (x,) = arrays
        key = [slice(None)] * x.ndim
        strides = attrs.strides or [1] * len(attrs.axes)
        for axis, begin, end, stride in zip(attrs.axes, attrs.begin, attrs.end, strides):
            key[axis] = slice(begin, end, stride)
        return x[tuple(key)]


def strided_slice(
    x: Operand,
    axes: Sequence[int],
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int] | None = None,
    assume_inbound: bool = False,
) -> Value:
    bounds = {"axes": axes, "begin": begin, "end": end, "strides": strides}
    return emit(StridedSliceOp, [x], **bounds, assume_inbound=assume_inbound)


@relax_op
class SplitOp(RelaxOp):
    """Cuts `x` along `axis`: at each index of a list, or into a number of sections.

    Indices are read as the bounds of Python slices. Sections have the size of the axis divided
    by their number, rounded up, so the last ones may be shorter.

    >>> run(ops.split, [1, 2, 3, 4, 5], 2)
    ([1, 2, 3], [4, 5])
    >>> run(ops.split, [1, 2, 3, 4, 5], [1, 3])
    ([1], [2, 3], [4, 5])
    """

    name = "relax.split"
    x = operand_def(TensorType)
    parts = var_result_def(TensorType)
    indices_or_sections = prop_def(IntegerAttr[I64] | DenseArrayBase[I64])
    axis = int_prop(0)

    @classmethod
    def _pieces(cls, size: te.Extent, attrs: Attrs) -> list[slice]:
        cuts = attrs.indices_or_sections
        if isinstance(cuts, int):
            cuts = [(size + cuts - 1) // cuts * section for section in range(1, cuts)]
        return [slice(start, stop, 1) for start, stop in pairwise([0, *cuts, sys.maxsize])]

    @classmethod
    def infer(cls, types: Types, attrs: Attrs) -> Types:
        (x,), cuts = types, attrs.indices_or_sections
        axis = normalize_axis(attrs.axis, x.ndim)
        if isinstance(cuts, int) and not 1 <= cuts <= MAX_SECTIONS:
            raise Error(f"the number of sections must be from 1 to {MAX_SECTIONS}, but is {cuts}")
        return [_sliced_type(x, {axis: each}) for each in cls._pieces(x.shape[axis] or 0, attrs)]

    @classmethod
    def formula(cls, tensors: Tensors, attrs: Attrs) -> Tensors:
        (x,) = tensors
        axis = normalize_axis(attrs.axis, x.ndim)
        return [_sliced(x, {axis: piece}) for piece in cls._pieces(x.shape[axis], attrs)]

    @classmethod
    def match_axes(cls, types: Types, attrs: Attrs) -> Axes:
        parts, is_even = len(cls._pieces(0, attrs)), isinstance(attrs.indices_or_sections, int)
        return along_axis(types[0], attrs.axis, results=parts, blockwise=is_even)

    @classmethod
    def reference(cls, arrays: Arrays, attrs: Attrs) -> Arrays:
        (x,), cuts = arrays, attrs.indices_or_sections
        if isinstance(cuts, int):
            cuts = np.arange(1, cuts) * math.ceil(x.shape[attrs.axis] / cuts)
        return np.split(x, cuts, attrs.axis)


def split(x: Operand, indices_or_sections: int | Sequence[int], axis: int = 0) -> tuple[Value, ...]:
    return emit_all(SplitOp, [x], indices_or_sections=indices_or_sections, axis=axis)


@relax_op
class FlipOp(SingleResultOp):
    """Reverses `axis`.

    >>> run(ops.flip, [[1, 2], [3, 4]], 1)
    [[2, 1], [4, 3]]
    """

    name = "relax.flip"
    data = operand_def(TensorType)
    axis = int_prop()

    @classmethod
    def infer(cls, types: Types, attrs: Attrs) -> TensorSpec:
        normalize_axis(attrs.axis, types[0].ndim)
        return types[0]

    @classmethod
    def formula(cls, tensors: Tensors, attrs: Attrs) -> te.Tensor:
        (data,) = tensors
        axis = normalize_axis(attrs.axis, data.ndim)

        def element(*i: te.Expr) -> te.Expr:
            return data[splice(i, axis, data.shape[axis] - 1 - i[axis])]

        return te.compute(data.shape, element)

    @classmethod
    def match_axes(cls, types: Types, attrs: Attrs) -> Axes:
        return along_axis(types[0], attrs.axis)

    @classmethod
    def reference(cls, arrays: Arrays, attrs: Attrs) -> Array:
        return np.flip(arrays[0], attrs.axis)


def flip(data: Operand, axis: int) -> Value:
    return emit(FlipOp, [data], axis=axis)


@relax_op
class RepeatOp(SingleResultOp):
    """Gives each element `repeats` times in a row, along `axis` or in the flattened input.

    >>> run(ops.repeat, [[1, 2]], 2, axis=1)
    [[1, 1, 2, 2]]
    """

    name = "relax.repeat"
    data = operand_def(TensorType)
    repeats = int_prop()
    axis = int_prop(None)

    @classmethod
    def infer(cls, types: Types, attrs: Attrs) -> TensorSpec:
        check_at_least(attrs, "repeats", 0)
        shape, axis = shape_along(types[0], attrs.axis)
        repeated = product([shape[axis], attrs.repeats])
        return TensorSpec(splice(shape, axis, repeated), types[0].dtype)

    @classmethod
    def formula(cls, tensors: Tensors, attrs: Attrs) -> te.Tensor:
        data, axis = tensor_along(tensors[0], attrs.axis)

        def element(*i: te.Expr) -> te.Expr:
            return data[splice(i, axis, i[axis] // attrs.repeats)]

        return te.compute(splice(data.shape, axis, data.shape[axis] * attrs.repeats), element)

    @classmethod
    def match_axes(cls, types: Types, attrs: Attrs) -> Axes | str:
        if attrs.axis is None:
            return "it flattens its input"
        return along_axis(types[0], attrs.axis)

    @classmethod
    def reference(cls, arrays: Arrays, attrs: Attrs) -> Array:
        return np.repeat(arrays[0], attrs.repeats, attrs.axis)


def repeat(data: Operand, repeats: int, axis: int | None = None) -> Value:
    return emit(RepeatOp, [data], repeats=repeats, axis=axis)


@relax_op
class TileOp(SingleResultOp):
    """Lays copies of `data` side by side, `repeats[i]` of them along axis `i`.

    Whichever of the shape and `repeats` is shorter is filled with ones in front.

    >>> run(ops.tile, [1, 2], [2, 2])
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """

    name = "relax.tile"
    data = operand_def(TensorType)
    repeats = ints_prop()

    @classmethod
    def _aligned(cls, shape: Sequence[_Size], attrs: Attrs) -> list[tuple[_Size | int, int]]:
        """Each axis of the result, as the size of one copy and the number of copies."""
        return list(zip_longest(shape[::-1], attrs.repeats[::-1], fillvalue=1))[::-1]

    @classmethod
    def infer(cls, types: Types, attrs: Attrs) -> TensorSpec:
        if any(copies < 0 for copies in attrs.repeats):
            raise Error(f"`repeats` must not be negative, but is {list(attrs.repeats)}")
        return TensorSpec(map(product, cls._aligned(types[0].shape, attrs)), types[0].dtype)

    @classmethod
    def formula(cls, tensors: Tensors, attrs: Attrs) -> te.Tensor:
        (data,) = tensors
        axes = cls._aligned(data.shape, attrs)

        def element(*indices: te.Expr) -> te.Expr:
            source = [i if copies == 1 else i % size for i, (size, copies) in zip(indices, axes)]
            return data[source[len(axes) - data.ndim :]]

        return te.compute([size * copies for size, copies in axes], element)

    @classmethod
    def match_axes(cls, types: Types, attrs: Attrs) -> Axes | str:
        labels = range(types[0].ndim)
        if len(attrs.repeats) != len(labels):
            return "`repeats` does not have one entry for each axis"
        repeated = {label for label in labels if attrs.repeats[label] != 1}
        return Axes([labels], [labels], repeated, {"repeats": PerAxis()})

    @classmethod
    def reference(cls, arrays: Arrays, attrs: Attrs) -> Array:
        return np.tile(arrays[0], attrs.repeats)


def tile(data: Operand, repeats: int | Sequence[int]) -> Value:
    return emit(TileOp, [data], repeats=repeats)
