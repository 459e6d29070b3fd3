"""The largest value, or the mean, of each window."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, ClassVar

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.irdl import operand_def, result_def

from ... import te
from ...core.types import Array, TensorSpec, check_kind, kind
from ...indexing import Layout
from ...layout.axes import Axes, Named
from ...rules.attributes import Attrs
from ...rules.builder import Operand, Value, emit
from ...rules.properties import bool_prop, ints_prop, str_prop
from ...rules.registry import OpPattern
from ..base import Arrays, RelaxOp, Tensors, Types, relax_op
from ..numerics import working_dtype
from .images import (
    Image,
    Point,
    Sizes,
    from_plain,
    labels_along,
    labels_in,
    layout_of,
    sizes_in,
    spec_in,
    to_plain,
)
from .windows import (
    Ints,
    Loops,
    Window,
    pad_array,
    padded,
    per_axis,
    slid_sizes,
    spelled_out,
    tap_point,
    tap_slices,
    windows_of,
)

__all__ = [
    "AvgPool1DOp",
    "AvgPool2DOp",
    "AvgPool3DOp",
    "MaxPool1DOp",
    "MaxPool2DOp",
    "MaxPool3DOp",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
]


class PoolOp(RelaxOp):
    """An op that shrinks the spatial axes of each channel by itself."""

    data = operand_def(TensorType)
    result = result_def(TensorType)
    out_layout = str_prop(None)

    PATTERN: ClassVar[OpPattern] = OpPattern.OUT_ELEMWISE_FUSABLE
    SPATIAL: ClassVar[str]
    KINDS: ClassVar[str] = "iuf"

    @classmethod
    def named_layouts(cls, attrs: Attrs) -> tuple[Layout, Layout]:
        """The layouts of the data and the result."""
        names = "layout", "layout" if attrs.out_layout is None else "out_layout"
        data, result = (layout_of(attrs, name, "NC" + cls.SPATIAL) for name in names)
        return data, result

    @classmethod
    def result_sizes(cls, sizes: Sizes, attrs: Attrs) -> Sizes:
        raise NotImplementedError

    @classmethod
    def pool(cls, array: Array, attrs: Attrs) -> Array:
        """The reference, on an array whose spatial axes come last."""
        raise NotImplementedError

    @classmethod
    def infer(cls, types: Types, attrs: Attrs) -> TensorSpec:
        layout, out_layout = cls.named_layouts(attrs)
        check_kind(types[0], cls.KINDS)
        sizes = cls.result_sizes(sizes_in(layout, types[0].shape), attrs)
        return spec_in(out_layout, sizes, types[0].dtype)

    @classmethod
    def match_axes(cls, types: Types, attrs: Attrs) -> Axes:
        data, result = map(labels_in, cls.named_layouts(attrs))
        along = labels_along(list(cls.SPATIAL), data, result)
        return Axes([data], [result], along, {"layout": Named(0), "out_layout": Named(1)})

    @classmethod
    def reference(cls, arrays: Arrays, attrs: Attrs) -> Array:
        (layout, out_layout), letters = cls.named_layouts(attrs), "NC" + cls.SPATIAL
        return from_plain(
            cls.pool(to_plain(arrays[0], layout, letters), attrs), letters, out_layout
        )


def summing_dtype(dtype: str) -> str:
    return {"i": "int64", "u": "uint64"}.get(kind(dtype)) or working_dtype(dtype)


def summand_array(array: Array) -> Array:
    return array.astype({"i": "int64", "u": "uint64", "f": "float64"}[array.dtype.kind])


def mean_of(total: te.Expr, count: te.Scalar, dtype: str) -> te.Expr:
    """A mean of integers is rounded toward zero, and that of nothing is 0."""
    divisor = te.maximum(count, 1).astype(total.dtype)
    return (total / divisor if kind(dtype) == "f" else te.truncdiv(total, divisor)).astype(dtype)


def mean_array(total: Array, count: Any) -> Array:
    divisor = np.maximum(count, 1).astype(total.dtype)
    return total / divisor if total.dtype.kind == "f" else np.sign(total) * (abs(total) // divisor)


class SlidingPoolOp(PoolOp):
    ceil_mode = bool_prop(False)

    @classmethod
    def windows(cls, attrs: Attrs) -> list[Window]:
        sizes = per_axis("pool_size", attrs.pool_size, len(cls.SPATIAL))
        return windows_of(cls.SPATIAL, sizes, attrs)

    @classmethod
    def result_sizes(cls, sizes: Sizes, attrs: Attrs) -> Sizes:
        return slid_sizes(sizes, cls.windows(attrs))

    @classmethod
    def tap_arrays(cls, array: Array, attrs: Attrs, fill: Any, overhang: Any) -> list[Array]:
        """What each tap meets: the array, its padding, or what `ceil_mode` adds past that."""
        windows = cls.windows(attrs)
        counts = [w.positions(length) for w, length in zip(windows, array.shape[2:])]
        past = [replace(w, before=0, after=w.stride * w.ceil_mode) for w in windows]
        whole = pad_array(pad_array(array, windows, fill), past, overhang)
        return [whole[cut] for _, cut in tap_slices(windows, counts)]


class MaxPoolOp(SlidingPoolOp):
    KINDS: ClassVar[str] = "biuf"

    @classmethod
    def formula(cls, tensors: Tensors, attrs: Attrs) -> te.Tensor:
        (layout, out_layout), windows = cls.named_layouts(attrs), cls.windows(attrs)
        data = Image(tensors[0], layout)
        source = padded(data, windows, te.min_value(tensors[0].dtype))

        def element(point: Point) -> te.Expr:
            loops = Loops()
            taps = {w.axis: loops.over(w.size, "k" + w.axis.lower()) for w in windows}
            value = source[tap_point(point, windows, taps)]
            return te.max(value, loops) if loops else value

        return Image.compute(out_layout, slid_sizes(data.sizes, windows), element, "pool").tensor

    @classmethod
    def pool(cls, array: Array, attrs: Attrs) -> Array:
        lowest = {"f": -np.inf, "b": False}.get(array.dtype.kind)
        fill = np.array(np.iinfo(array.dtype).min if lowest is None else lowest, array.dtype)
        return reduce(np.maximum, cls.tap_arrays(array, attrs, fill, fill))


class AvgPoolOp(SlidingPoolOp):
    @classmethod
    def formula(cls, tensors: Tensors, attrs: Attrs) -> te.Tensor:
        (layout, out_layout), windows = cls.named_layouts(attrs), cls.windows(attrs)
        data, dtype = Image(tensors[0], layout), tensors[0].dtype
        source, sizes = padded(data, windows, 0), data.sizes

        def taps_counted(w: Window, position: te.Scalar) -> te.Expr:
            start, stop = w.before, w.before + sizes[w.axis]
            if attrs.count_include_pad:
                start, stop = 0, stop + w.after
            first = te.maximum(-te.floordiv(position * w.stride - start, w.dilation), 0)
            end = te.minimum(-te.floordiv(position * w.stride - stop, w.dilation), w.size)
            return te.maximum(end - first, 0)

        def element(point: Point) -> te.Expr:
            loops, count = Loops(), te.const(1)
            taps = {w.axis: loops.over(w.size, "k" + w.axis.lower()) for w in windows}
            for w in windows:
                count *= taps_counted(w, point[w.axis])
            value = source[tap_point(point, windows, taps)].astype(summing_dtype(dtype))
            return mean_of(loops.sum(value), count, dtype)

        return Image.compute(out_layout, slid_sizes(sizes, windows), element, "pool").tensor

    @classmethod
    def pool(cls, array: Array, attrs: Attrs) -> Array:
        values = cls.tap_arrays(summand_array(array), attrs, 0, 0)
        ones = np.ones((1, 1, *array.shape[2:]), int)
        counted = cls.tap_arrays(ones, attrs, attrs.count_include_pad, 0)
        return mean_array(reduce(np.add, values), reduce(np.add, counted))


@relax_op
class MaxPool1DOp(MaxPoolOp):
    """The largest value of each window along one axis, as in `nn.max_pool2d`.

    >>> run(ops.nn.max_pool1d, [[[1, 3, 2, 0, 5]]], 2, strides=2, ceil_mode=True)
    [[[3, 2, 5]]]
    """

    name = "relax.nn.max_pool1d"
    pool_size = ints_prop((1,))
    strides = ints_prop((1,))
    padding = ints_prop((0, 0))
    dilation = ints_prop((1,))
    count_include_pad = bool_prop(False)
    layout = str_prop("NCW")

    SPATIAL: ClassVar[str] = "W"


@relax_op
class MaxPool2DOp(MaxPoolOp):
    """The largest value of each window, or NaN if it holds one. Padding never wins.

    `padding` and the layouts are as for `nn.conv2d`. With `ceil_mode`, a last window may hang
    over the padding's end, provided that it starts within the input or before it.
    `count_include_pad` makes no difference to a maximum.

    >>> run(ops.nn.max_pool2d, [[[[1, 2, 3], [6, 5, 4]]]], pool_size=2)
    [[[[6, 5]]]]
    """

    name = "relax.nn.max_pool2d"
    pool_size = ints_prop((1, 1))
    strides = ints_prop((1, 1))
    padding = ints_prop((0, 0, 0, 0))
    dilation = ints_prop((1, 1))
    count_include_pad = bool_prop(False)
    layout = str_prop("NCHW")

    SPATIAL: ClassVar[str] = "HW"


@relax_op
class MaxPool3DOp(MaxPoolOp):
    """The largest value of each window along three axes, as in `nn.max_pool2d`.

    >>> run(ops.nn.max_pool3d, [[[[[1, 4]], [[3, 2]]]]], pool_size=(2, 1, 1))
    [[[[[3, 4]]]]]
    """

    name = "relax.nn.max_pool3d"
    pool_size = ints_prop((1, 1, 1))
    strides = ints_prop((1, 1, 1))
    padding = ints_prop((0, 0, 0, 0, 0, 0))
    dilation = ints_prop((1, 1, 1))
    count_include_pad = bool_prop(False)
    layout = str_prop("NCDHW")

    SPATIAL: ClassVar[str] = "DHW"


@relax_op
class AvgPool1DOp(AvgPoolOp):
    """The mean of each window along one axis, as in `nn.avg_pool2d`.

    As in TVM, `count_include_pad` is true by default here.

    >>> run(ops.nn.avg_pool1d, [[[2.0, 4.0]]], 2, padding=1)
    [[[1.0, 3.0, 2.0]]]
    """

    name = "relax.nn.avg_pool1d"
    pool_size = ints_prop((1,))
    strides = ints_prop((1,))
    padding = ints_prop((0, 0))
    dilation = ints_prop((1,))
    count_include_pad = bool_prop(True)
    layout = str_prop("NCW")

    SPATIAL: ClassVar[str] = "W"


@relax_op
class AvgPool2DOp(AvgPoolOp):
    """The mean of each window. Windows are placed as in `nn.max_pool2d`.

    Padding counts as zeros if `count_include_pad` is set; what `ceil_mode` adds never counts.
    A mean of integers is rounded toward zero, and that of no element is 0.

    >>> run(ops.nn.avg_pool2d, [[[[2.0, 4.0]]]], (1, 2), padding=(0, 1))
    [[[[2.0, 3.0, 4.0]]]]
    """

    name = "relax.nn.avg_pool2d"
    pool_size = ints_prop((1, 1))
    strides = ints_prop((1, 1))
    padding = ints_prop((0, 0, 0, 0))
    dilation = ints_prop((1, 1))
    count_include_pad = bool_prop(False)
    layout = str_prop("NCHW")

    SPATIAL: ClassVar[str] = "HW"


@relax_op
class AvgPool3DOp(AvgPoolOp):
    """The mean of each window along three axes, as in `nn.avg_pool2d`.

    As in TVM, `count_include_pad` is true by default here.

    >>> run(ops.nn.avg_pool3d, [[[[[1.0, 4.0]], [[3.0, 2.0]]]]], pool_size=(2, 1, 1))
    [[[[[2.0, 3.0]]]]]
    """

    name = "relax.nn.avg_pool3d"
    pool_size = ints_prop((1, 1, 1))
    strides = ints_prop((1, 1, 1))
    padding = ints_prop((0, 0, 0, 0, 0, 0))
    dilation = ints_prop((1, 1, 1))
    count_include_pad = bool_prop(True)
    layout = str_prop("NCDHW")

    SPATIAL: ClassVar[str] = "DHW"


def _emit(
    op: type[SlidingPoolOp],
    data: Operand,
    lists: Sequence[Ints],
    ceil_mode: bool,
    count_include_pad: bool,
    layout: Layout | str,
    out_layout: Layout | str | None,
) -> Value:
    named = dict(zip(("pool_size", "strides", "padding", "dilation"), lists))
    flags = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    spelled = spelled_out(op.name, len(op.SPATIAL), **named)
    return emit(op, [data], layout=layout, out_layout=out_layout, **flags, **spelled)


def max_pool1d(
    data: Operand,
    pool_size: Ints = (1,),
    strides: Ints = (1,),
    padding: Ints = (0, 0),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: Layout | str = "NCW",
    out_layout: Layout | str | None = None,
) -> Value:
    lists = pool_size, strides, padding, dilation
    return _emit(MaxPool1DOp, data, lists, ceil_mode, count_include_pad, layout, out_layout)


def max_pool2d(
    data: Operand,
    pool_size: Ints = (1, 1),
    strides: Ints = (1, 1),
    padding: Ints = (0, 0),
    dilation: Ints = (1, 1),
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: Layout | str = "NCHW",
    out_layout: Layout | str | None = None,
) -> Value:
    lists = pool_size, strides, padding, dilation
    return _emit(MaxPool2DOp, data, lists, ceil_mode, count_include_pad, layout, out_layout)


def max_pool3d(
    data: Operand,
    pool_size: Ints = (1, 1, 1),
    strides: Ints = (1, 1, 1),
    padding: Ints = (0, 0, 0),
    dilation: Ints = (1, 1, 1),
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: Layout | str = "NCDHW",
    out_layout: Layout | str | None = None,
) -> Value:
    lists = pool_size, strides, padding, dilation
    return _emit(MaxPool3DOp, data, lists, ceil_mode, count_include_pad, layout, out_layout)


def avg_pool1d(
    data: Operand,
    pool_size: Ints = (1,),
    strides: Ints = (1,),
    padding: Ints = (0, 0),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: Layout | str = "NCW",
    out_layout: Layout | str | None = None,
) -> Value:
    lists = pool_size, strides, padding, dilation
    return _emit(AvgPool1DOp, data, lists, ceil_mode, count_include_pad, layout, out_layout)


def avg_pool2d(
    data: Operand,
    pool_size: Ints = (1, 1),
    strides: Ints = (1, 1),
    padding: Ints = (0, 0),
    dilation: Ints = (1, 1),
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: Layout | str = "NCHW",
    out_layout: Layout | str | None = None,
) -> Value:
    lists = pool_size, strides, padding, dilation
    return _emit(AvgPool2DOp, data, lists, ceil_mode, count_include_pad, layout, out_layout)


def avg_pool3d(
    data: Operand,
    pool_size: Ints = (1, 1, 1),
    strides: Ints = (1, 1, 1),
    padding: Ints = (0, 0, 0),
    dilation: Ints = (1, 1, 1),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: Layout | str = "NCDHW",
    out_layout: Layout | str | None = None,
) -> Value:
    lists = pool_size, strides, padding, dilation
    return _emit(AvgPool3DOp, data, lists, ceil_mode, count_include_pad, layout, out_layout)
