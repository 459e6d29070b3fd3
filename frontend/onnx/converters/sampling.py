"""Ops that read an image at positions that are computed at run time."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import product

import numpy as np

from ....dialects import ops
from ....dialects.core.errors import Error
from ....dialects.core.limits import MAX_RESIZED_AXIS
from ....dialects.core.sizes import maximum
from ....dialects.core.types import TensorSpec
from ....dialects.rules.builder import Operand, Value, as_value
from .common import along, cast, cubic_weight, pick, positions, reshape, weighted, widen
from .node import Node, converts, static_shape, static_size
from .windows import KernelGeometry, add_bias

Tap = tuple[Value, Value]
"""Whole-numbered positions along one axis, and their weights."""

_MODES = {
    **{name: name for name in ("nearest", "linear", "cubic")},
    "bilinear": "linear",
    "bicubic": "cubic",
}


def _taps(at: Value, mode: str) -> list[Tap]:
    if mode == "nearest":
        return [(ops.round(at), ops.ones_like(at))]
    low = ops.floor(at)
    past = at - low
    if mode == "linear":
        return [(low, 1 - past), (low + 1, past)]
    distances = {-1: past + 1, 0: past, 1: 1 - past, 2: 2 - past}
    return [(low + k, cubic_weight(d, -0.75)[k in (-1, 2)]) for k, d in distances.items()]


def _sample(image: Value, taps: Sequence[Sequence[Tap]]) -> Value:
    """Reads (N, C, *sizes) at taps of shape (N, P), giving (N, C, P). Outside it, all is 0."""
    sizes, (batch, channels) = image.sizes[2:], (image.size(0), image.size(1))
    flat = reshape(image, [batch, channels, math.prod(sizes)])
    terms: list[Value] = []
    for corner in product(*taps):
        inside = [(at >= 0) & (at < size) for (at, _), size in zip(corner, sizes, strict=True)]
        offsets = [
            cast(ops.where(ok, at, 0), "int64") * math.prod(sizes[axis + 1 :])
            for axis, ((at, _), ok) in enumerate(zip(corner, inside))
        ]
        index, weight, is_inside = (
            ops.expand_dims(reduce(combine, parts), [1])
            for combine, parts in (
                (ops.add, offsets),
                (ops.multiply, [weight for _, weight in corner]),
                (ops.logical_and, inside),
            )
        )
        index = ops.broadcast_to(index, [batch, channels, index.size(2)])
        terms.append(weighted(ops.where(is_inside, ops.gather_elements(flat, index, 2), 0), weight))
    return reduce(ops.add, terms)


def _clip(at: Value, last: Operand) -> Value:
    return ops.minimum(ops.maximum(at, 0), last)


def _reflect(at: Value, low: float, high: Value) -> Value:
    span = high - low
    return ops.where(span == 0, 0, high - abs((at - low) % (2 * span) - span))


@converts("GridSample")
def grid_sample(node: Node, x: Value, grid: Value) -> Value:
    mode, aligned = node.choose("mode", _MODES), node["align_corners"]
    padding = node.one_of("padding_mode", "zeros", "border", "reflection")
    image, counts, rank = widen(x), grid.sizes[1:-1], static_size(grid, -1)
    if not rank == len(counts) == x.ndim - 2 or rank > 3:
        raise Error(f"a grid of {grid.spec} does not suit {x.spec}, or has over 3 spatial axes")
    points = reshape(cast(grid, image.dtype), [grid.size(0), math.prod(counts), rank])

    def fold(at: Value, size: Value) -> Value:
        if padding == "reflection":
            at = _reflect(at, *((0, size - 1) if aligned else (-0.5, size - 0.5)))
        return at if padding == "zeros" else _clip(at, size - 1)

    taps: list[list[Tap]] = []
    for axis, size in enumerate(as_value(each, image.dtype) for each in x.sizes[2:]):
        unit = pick(points, 2, rank - 1 - axis) + 1
        at = unit / 2 * (size - 1) if aligned else (unit * size - 1) / 2
        if mode == "cubic":
            taps.append([(fold(each, size), weight) for each, weight in _taps(at, mode)])
        else:
            taps.append(_taps(fold(at, size), mode))
    return cast(reshape(_sample(image, taps), [x.size(0), x.size(1), *counts]), x.dtype)


@converts("AffineGrid")
def affine_grid(node: Node, theta: Value, size: Value) -> Value:
    aligned, extents = node["align_corners"], node.extents(size, "`size`")
    counts, rank = [each for each in extents[2:] if isinstance(each, int)], len(extents) - 2
    if max(counts, default=0) > MAX_RESIZED_AXIS:
        raise Error(f"the sizes {counts} are past the limit of {MAX_RESIZED_AXIS}")
    if len(counts) < rank:
        raise Error("needs the spatial sizes of the grid: give `shapes`")
    batch = extents[0] if rank > 0 and isinstance(extents[0], int) else None
    if rank not in (2, 3) or not theta.spec.agrees_with(
        TensorSpec([batch, rank, rank + 1], theta.dtype)
    ):
        raise Error(f"`theta` is {theta.spec}, which does not suit the size {[batch, *counts]}")
    # Each column of `theta` is shaped to broadcast to the result, (N, *counts, rank).
    shape = [theta.size(0), *[1] * rank, rank]
    *slopes, grid = (reshape(pick(widen(theta), 2, each), shape) for each in range(rank + 1))
    for axis, (count, slope) in enumerate(zip(counts, reversed(slopes)), 1):
        # As in ONNX Runtime, an aligned axis of size 1 lies at +1.
        places = np.linspace(1, -1, count)[::-1] * (1 if aligned else 1 - 1 / max(count, 1))
        grid += slope * along(as_value(places.astype(grid.dtype)), axis, rank + 2)
    return cast(grid, theta.dtype)


@converts("DeformConv")
def deform_conv(
    node: Node,
    x: Value,
    weight: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
) -> Value:
    filters, _, *kernel = static_shape(weight)
    window, (batch, channels, *image) = KernelGeometry.over(node, x, kernel), static_shape(x)
    groups, sets, counts = node["group"], node["offset_group"], static_shape(offsets, 2)
    rank, area, pixels = len(kernel), math.prod(kernel), math.prod(counts)
    shifts = reshape(widen(offsets), [batch * sets, area, rank, pixels])
    taps: list[list[Tap]] = []
    for axis, grid in enumerate(window.grids(counts)):
        regular = grid.reshape(area, pixels).astype(shifts.dtype)
        at = reshape(pick(shifts, 2, axis) + regular, [batch * sets, area * pixels])
        taps.append(_taps(at, "linear"))
    seen = _sample(reshape(widen(x), [batch * sets, channels // sets, *image]), taps)
    if mask is not None:
        seen *= reshape(widen(mask), [batch * sets, 1, area * pixels])
    depth = channels // groups * area
    columns = reshape(seen, [batch, groups, depth, pixels])
    y = reshape(widen(weight), [groups, filters // groups, depth]) @ columns
    return add_bias(cast(reshape(y, [batch, filters, *counts]), x.dtype), bias)


@converts("RoiAlign")
def roi_align(node: Node, x: Value, boxes: Value, batch_indices: Value) -> Value:
    node.one_of("mode", "avg")
    shift = node.choose(
        "coordinate_transformation_mode",
        {"half_pixel": 0.5, "output_half_pixel": 0},
        "output_half_pixel",
    )
    corners, (batch, channels, *sizes) = widen(boxes) * node["spatial_scale"] - shift, x.sizes
    # The axes of the samples are the box, the bin's row and column, and those within the bin.
    taps: list[list[Tap]] = []
    counts: list[Operand] = []
    for axis, (size, bins) in enumerate(zip(sizes, (node["output_height"], node["output_width"]))):
        start, end = (along(pick(corners, 1, each - axis), 0, 5) for each in (1, 3))
        width = (end - start if shift else ops.maximum(end - start, 1)) / bins
        if (most := node["sampling_ratio"]) > 0:
            samples = ops.full([1] * 5, most, width.dtype)
        else:  # Each box has its own number. All take the most, and weigh the surplus with 0.
            samples = ops.maximum(ops.ceil(width), 0)
            longest = ops.max(ops.nn.pad(cast(ops.flatten(samples), "int64"), [0, 1]))
            most = maximum(node.extent(longest, "samples"), 0)
        counts.append(ops.maximum(samples, 1))
        bin, within = (
            cast(positions(n, a + axis, 5), width.dtype) for n, a in ((bins, 1), (most, 3))
        )
        at = start + width * bin + width * (within + 0.5) / counts[-1]
        # A sample up to one pixel outside reads the edge. One further out counts as zero.
        counts_in = (at >= -1) & (at <= size) & (within < samples)
        near = _taps(_clip(at, size - 1), "linear")
        taps.append(
            [(cast(_clip(i, size - 1), "int64"), ops.where(counts_in, w, 0)) for i, w in near]
        )
    pixels = reshape(ops.permute_dims(widen(x), [0, 2, 3, 1]), [batch * math.prod(sizes), channels])
    top = along(cast(batch_indices, "int64"), 0, 5) * sizes[0]
    terms = (
        weighted(ops.take(pixels, (top + row) * sizes[1] + column, 0), ops.expand_dims(a * b, [5]))
        for (row, a), (column, b) in product(*taps)
    )
    total = ops.sum(reduce(ops.add, terms), [3, 4], True) / ops.expand_dims(
        ops.multiply(*counts), [5]
    )
    return cast(ops.permute_dims(ops.squeeze(total, [3, 4]), [0, 3, 1, 2]), x.dtype)
