"""Ops on images."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any, ClassVar, cast

import numpy as np
from xdsl.dialects.builtin import IndexType, TensorType
from xdsl.irdl import operand_def, var_operand_def

from .. import te
from ..core.errors import Error
from ..core.sizes import SizeLike, maximum, require, symbols_of
from ..core.types import Array, TensorSpec, check_kind, kind
from ..indexing import Layout
from ..layout.axes import Axes, Named
from ..rules.attributes import Attrs, typed_number
from ..rules.builder import Operand, Value, emit
from ..rules.properties import dtype_prop, float_prop, floats_prop, int_prop, ints_prop, str_prop
from ..rules.registry import blame
from ..te.bounds import clamp_index
from .base import Arrays, SingleResultOp, Tensors, Types, relax_op
from .checks import check_choice
from .nn.images import (
    Image,
    Point,
    from_plain,
    labels_along,
    labels_in,
    layout_of,
    sizes_in,
    spec_in,
    to_plain,
)
from .nn.windows import per_axis
from .numerics import round_array, working_dtype

__all__ = ["Resize2DOp", "resize2d"]

_NEAREST, _CROP = "nearest_neighbor", "tf_crop_and_resize"
_CHOICES = {
    "method": (_NEAREST, "linear", "cubic"),
    "coordinate_transformation_mode": (
        "half_pixel",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        _CROP,
    ),
    "rounding_method": ("round", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
}


class _Source:
    """Where a position of the result lies in the input: `whole + part / unit`.

    Every mode but the crop uses integers, so that rounding cannot move a sample to another pixel.
    """

    def __init__(
        self, index: te.Scalar, old: SizeLike, new: SizeLike, axis: str, attrs: Attrs
    ) -> None:
        i, self.size = te.cast(index, "int64"), old
        self.is_inside = te.const(True)
        match attrs.coordinate_transformation_mode:
            case "tf_crop_and_resize":
                start, stop = attrs.roi["HW".index(axis) :: 2]
                last, self.unit = te.cast(old - 1, "float64"), 1
                offset = (
                    i.astype("float64")
                    * (stop - start)
                    * last
                    / te.cast(maximum(new - 1, 1), "float64")
                )
                position = te.if_then_else(
                    new > 1, start * last + offset, (start + stop) / 2 * last
                )
                self.is_inside = (position >= 0) & (position <= last)
                position = te.select(self.is_inside, position, 0)
                self.whole, self.part = position.astype("int64"), position - te.floor(position)
                return
            case "pytorch_half_pixel":
                position, self.unit = ((2 * i + 1) * old - new) * (new > 1), 2 * new
            case "align_corners":
                position, self.unit = i * (old - 1), maximum(new - 1, 1)
            case "asymmetric":
                position, self.unit = i * old, new
            case "tf_half_pixel_for_nn":
                position, self.unit = (2 * i + 1) * old, 2 * new
            case _:
                position, self.unit = (2 * i + 1) * old - new, 2 * new
        self.whole, self.part = position // self.unit, position % self.unit

    def nearest(self, rounding: str) -> te.Expr:
        beyond, halfway = 2 * self.part > self.unit, 2 * self.part == self.unit
        goes_up = {
            "floor": te.const(False),
            "ceil": self.part > 0,
            "round_prefer_floor": beyond,
            "round_prefer_ceil": beyond | halfway,
            "round": beyond | (halfway & (self.whole % 2 == 1)),
        }[rounding]
        return clamp_index(self.whole + goes_up.astype("int64"), self.size)

    def weight(self, offset: te.Expr, dtype: str, attrs: Attrs) -> te.Expr:
        """The weight of the pixel at `whole + offset`."""
        distance = abs(self.part.astype(dtype) / te.cast(self.unit, dtype) - offset.astype(dtype))
        if attrs.method == "linear":
            return 1 - distance
        a = attrs.cubic_alpha
        # Both pieces are factored, so that they are exactly 0 at distances of 1 and 2.
        near = (distance - 1) * (((a + 2) * distance - 1) * distance - 1)
        weight = te.select(distance <= 1, near, a * (distance - 1) * (distance - 2) ** 2)
        is_pixel = (self.whole + offset >= 0) & (self.whole + offset < self.size)
        return te.select(is_pixel, weight, 0) if attrs.cubic_exclude else weight


def _interpolate(image: Image, axis: str, new: SizeLike, dtype: str, attrs: Attrs) -> Image:
    """Resizes one axis, from small tables of the pixels that each position reads."""
    offsets = range(2) if attrs.method == "linear" else range(-1, 3)
    # A crop's positions are float64. Narrowing them first could round a small weight to 0.
    precise = "float64" if attrs.coordinate_transformation_mode == _CROP else dtype

    def tap(i: te.Expr, k: te.Expr) -> tuple[te.Expr, te.Expr]:
        source, offset = _Source(i, image.sizes[axis], new, axis, attrs), k + offsets.start
        weight = source.weight(offset, precise, attrs)
        if attrs.method == "cubic" and attrs.cubic_exclude:
            weight /= sum(source.weight(te.const(each), precise, attrs) for each in offsets)
        return clamp_index(source.whole + offset, source.size), weight.astype(dtype)

    pixels, weights = te.compute((new, len(offsets)), tap, "taps")

    def term(point: Point, k: int) -> te.Expr:
        pixel, weight = image[{**point, axis: pixels[point[axis], k]}], weights[point[axis], k]
        return te.select(weight == 0, 0, pixel.astype(dtype)) * weight  # 0 * inf would be NaN

    def element(point: Point) -> te.Expr:
        return reduce(lambda a, b: a + b, (term(point, k) for k in range(len(offsets))))

    return Image.compute(image.layout, image.sizes | {axis: new}, element, "resize")


def _new_sizes(size: Any) -> tuple[Any, ...]:
    """The height and the width, from one size or two."""
    listed = list(cast(Any, size)) if isinstance(size, list | tuple) else [size]
    if not symbols_of(listed):
        return per_axis("size", size, 2)
    require(len(listed) <= 2, f"`size` must have 1 or 2 values, but is {listed}")
    for each in listed:
        require(each >= 1, f"`size` must hold integers of at least 1, but is {listed}")
    return listed[0], listed[-1]


def _rounded(value: te.Expr, dtype: str) -> te.Expr:
    return (te.round(value) if kind(dtype) in "iu" else value).astype(dtype)


def _coordinates(old: int, new: int, axis: str, attrs: Attrs) -> list[Any]:
    """For the reference: where each position of the result lies in the input."""
    half, scale = Fraction(1, 2), Fraction(old, new)
    start, stop = (attrs.roi or [0] * 4)["HW".index(axis) :: 2]
    rules: dict[str, Callable[[int], Any]] = {
        "half_pixel": lambda i: (i + half) * scale - half,
        "pytorch_half_pixel": lambda i: (i + half) * scale - half if new > 1 else 0,
        "align_corners": lambda i: Fraction(i * (old - 1), new - 1) if new > 1 else 0,
        "asymmetric": lambda i: i * scale,
        "tf_half_pixel_for_nn": lambda i: (i + half) * scale,
        _CROP: lambda i: (
            start * (old - 1) + i * (stop - start) * (old - 1) / (new - 1)
            if new > 1
            else (start + stop) / 2 * (old - 1)
        ),
    }
    return [rules[attrs.coordinate_transformation_mode](i) for i in range(new)]


def _sample_last_axis(array: Array, coordinates: Array, attrs: Attrs) -> Array:
    last = array.shape[-1] - 1
    if attrs.method == _NEAREST:
        rounded = {
            "round": np.rint(coordinates),
            "round_prefer_floor": np.ceil(coordinates - 0.5),
            "round_prefer_ceil": np.floor(coordinates + 0.5),
            "floor": np.floor(coordinates),
            "ceil": np.ceil(coordinates),
        }[attrs.rounding_method]
        return array[..., rounded.clip(0, last).astype(int)]
    t, a = coordinates % 1, attrs.cubic_alpha
    if attrs.method == "linear":
        weights, offsets = np.stack([1 - t, t], 1), np.arange(2)
    else:
        basis = [
            [0, 1, 0, 0],
            [a, 0, -a, 0],
            [-2 * a, -a - 3, 2 * a + 3, a],
            [a, a + 2, -a - 2, -a],
        ]
        weights, offsets = np.vander(t, 4, increasing=True) @ np.array(basis), np.arange(-1, 3)
    pixels = np.floor(coordinates)[:, None] + offsets
    if attrs.method == "cubic" and attrs.cubic_exclude:
        weights = weights * ((pixels >= 0) & (pixels <= last))
        weights /= weights.sum(1, keepdims=True)
    samples = array[..., pixels.clip(0, last).astype(int)]
    return (np.where(weights == 0, 0, samples) * weights).sum(-1)


@relax_op
class Resize2DOp(SingleResultOp):
    """Resamples the `H` and `W` axes to `size`, with the conventions of ONNX's `Resize`.

    `method` is `nearest_neighbor`, `linear` or `cubic`. Pixels past the border repeat it, unless
    `cubic_exclude` drops them and rescales the other weights. A pixel whose weight is 0 is
    ignored, even if it is infinite or NaN.

    `coordinate_transformation_mode` places position `i` of `m` in an input of `n`:

    - `half_pixel`: `(i + 0.5) * n / m - 0.5`; `pytorch_half_pixel` likewise, but 0 if `m` is 1
    - `align_corners`: `i * (n - 1) / (m - 1)`
    - `asymmetric`: `i * n / m`
    - `tf_half_pixel_for_nn`: `(i + 0.5) * n / m`
    - `tf_crop_and_resize`: evenly across `roi` (top, left, bottom, right, as fractions of the
      input), and whatever falls outside the input is `extrapolation_value`

    `rounding_method` picks the nearest pixel: `round` (a tie goes to the even one),
    `round_prefer_floor`, `round_prefer_ceil`, `floor` or `ceil`. A float becomes an integer
    by rounding to the nearest one in range.

    >>> run(ops.image.resize2d, [[[[0.0, 4.0]]]], size=(1, 4))
    [[[[0.0, 1.0, 3.0, 4.0]]]]
    """

    name = "relax.image.resize2d"
    data = operand_def(TensorType)
    sizes = var_operand_def(IndexType)
    size = ints_prop()
    roi = floats_prop(None)
    layout = str_prop("NCHW")
    method = str_prop("linear")
    coordinate_transformation_mode = str_prop("half_pixel")
    rounding_method = str_prop("round")
    cubic_alpha = float_prop(-0.75)
    cubic_exclude = int_prop(0)
    extrapolation_value = float_prop(0.0)
    out_dtype = dtype_prop(None)

    SIZE_ATTRS: ClassVar[tuple[str, ...]] = ("size",)

    @classmethod
    def infer(cls, types: Types, attrs: Attrs) -> TensorSpec:
        layout, dtype = layout_of(attrs, "layout", "NCHW"), attrs.out_dtype or types[0].dtype
        sizes = sizes_in(layout, types[0].sizes)
        for name, choices in _CHOICES.items():
            check_choice(attrs, name, choices)
        if attrs.method != _NEAREST:
            check_kind(types[0], "iuf")
        for axis in "HW":
            require(sizes[axis] > 0, f"an empty image, {types[0]}, has no pixel to sample")
        if attrs.coordinate_transformation_mode == _CROP:
            if len(attrs.roi or ()) != 4 or not np.isfinite(attrs.roi).all():
                raise Error(f"{_CROP} needs 4 finite values in `roi`, but got {attrs.roi}")
            typed_number(attrs.extrapolation_value, dtype)
        elif attrs.roi and len(attrs.roi) != 4:
            raise Error(f"`roi` must have 4 values, but is {list(attrs.roi)}")
        return spec_in(layout, sizes | dict(zip("HW", _new_sizes(attrs.size))), dtype)

    @classmethod
    def formula(cls, tensors: Tensors, attrs: Attrs) -> te.Tensor:
        image, dtype = Image(tensors[0], Layout(attrs.layout)), attrs.out_dtype or tensors[0].dtype
        old, new = image.sizes, dict(zip("HW", _new_sizes(attrs.size)))
        if attrs.method != _NEAREST:
            exact = kind(dtype) != "f" or kind(tensors[0].dtype) != "f"
            wide = "float64" if exact else working_dtype(dtype, tensors[0].dtype)
            for axis in "WH":
                image = _interpolate(image, axis, new[axis], wide, attrs)

        def element(point: Point) -> te.Expr:
            sources = {a: _Source(point[a], old[a], new[a], a, attrs) for a in "HW"}
            if attrs.method == _NEAREST:
                point = {
                    **point,
                    **{a: s.nearest(attrs.rounding_method) for a, s in sources.items()},
                }
            is_inside = te.all(*(source.is_inside for source in sources.values()))
            outside = te.cast(attrs.extrapolation_value, dtype)
            return te.select(is_inside, _rounded(image[point], dtype), outside)

        return Image.compute(Layout(attrs.layout), old | new, element, "resize").tensor

    @classmethod
    def match_axes(cls, types: Types, attrs: Attrs) -> Axes:
        labels = labels_in(Layout(attrs.layout))
        return Axes([labels], [labels], labels_along(["H", "W"], labels), {"layout": Named(0)})

    @classmethod
    def reference(cls, arrays: Arrays, attrs: Attrs) -> Array:
        layout, dtype = Layout(attrs.layout), attrs.out_dtype or arrays[0].dtype.name
        image, outside = to_plain(arrays[0], layout, "NCHW"), list[Array]()
        for axis, new in zip("WH", _new_sizes(attrs.size)[::-1]):
            coordinates = np.array(_coordinates(image.shape[-1], new, axis, attrs), float)
            outside.append((coordinates < 0) | (coordinates > image.shape[-1] - 1))
            image = _sample_last_axis(image, coordinates, attrs).swapaxes(2, 3)
        image = round_array(image, dtype)
        if attrs.coordinate_transformation_mode == _CROP:
            image[..., outside[1][:, None] | outside[0]] = attrs.extrapolation_value
        return from_plain(image, "NCHW", layout)


def resize2d(
    data: Operand,
    size: SizeLike | Sequence[SizeLike],
    roi: float | Sequence[float] | None = None,
    layout: Layout | str = "NCHW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "round",
    cubic_alpha: float = -0.75,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: Any = None,
) -> Value:
    with blame(Resize2DOp.name, "builder", resize2d):
        size = _new_sizes(size)
    return emit(
        Resize2DOp,
        [data],
        size=size,
        roi=[roi] * 4 if isinstance(roi, int | float) else roi,
        layout=layout,
        method=method,
        coordinate_transformation_mode=coordinate_transformation_mode,
        rounding_method=rounding_method,
        cubic_alpha=cubic_alpha,
        cubic_exclude=cubic_exclude,
        extrapolation_value=extrapolation_value,
        out_dtype=out_dtype,
    )
