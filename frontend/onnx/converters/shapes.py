"""Ops that read shapes, or move elements without looking at them."""

import math
from itertools import accumulate

from ....dialects import ops
from ....dialects.core.errors import Error
from ....dialects.core.sizes import left_over, minimum
from ....dialects.core.types import normalize_axes, normalize_axis
from ....dialects.rules.builder import Size, Value, as_value
from ..partial import Extent
from .common import as_scalar, count_up, cut, join, reshape
from .node import Node, converts, static_shape, static_size


@converts("Shape")
def shape_of(node: Node, x: Value) -> Value:
    return node.evaluator.to_tensor(node.sizes(x)[node["start"] : node["end"]])


@converts("Size")
def size_of(node: Node, x: Value) -> Value:
    return as_scalar(node.evaluator.to_tensor([math.prod(node.sizes(x))]))


@converts("Reshape")
def reshape_to(node: Node, x: Value, shape: Value) -> Value:
    old, new = node.sizes(x), node.extents(shape, "the shape")
    if not node["allowzero"]:
        if 0 in new[x.ndim :]:
            raise Error(f"the shape {new} copies an axis that {x.spec} does not have")
        new = [old[axis] if size == 0 else size for axis, size in enumerate(new)]
    if new.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in new):
        raise Error(f"a shape may hold one -1 and no other negative size, but is {new}")
    if -1 in new:
        others: list[Extent] = []
        for size in new:
            if isinstance(size, Size) and size in old:
                old.remove(size)
            elif size != -1:
                others.append(size)
        if 0 in others:
            raise Error(f"the -1 in {new} could be any size")
        new[new.index(-1)] = left_over(math.prod(old), math.prod(others))
    return reshape(x, new)


@converts("Flatten")
def flatten(node: Node, x: Value) -> Value:
    sizes, axis = node.sizes(x), node["axis"]
    axis = axis if axis == x.ndim else normalize_axis(axis, x.ndim)
    return reshape(x, [math.prod(sizes[:axis]), math.prod(sizes[axis:])])


@converts("Squeeze")
def squeeze(node: Node, x: Value, axes: Value | None = None) -> Value:
    if (chosen := node.ints(axes, "axes")) is None:
        chosen = [axis for axis, size in enumerate(static_shape(x)) if size == 1]
    for axis in normalize_axes(chosen, x.ndim):
        if x.shape[axis] not in (1, None):
            raise Error(f"axis {axis} of {x.spec} must have size 1")
    return ops.squeeze(x, chosen) if chosen else x


@converts("Unsqueeze")
def unsqueeze(node: Node, x: Value, axes: Value | None = None) -> Value:
    chosen = node.ints(axes, "axes")
    return ops.expand_dims(x, sorted(normalize_axes(chosen, x.ndim + len(chosen))))


@converts("Transpose")
def transpose(node: Node, x: Value) -> Value:
    return ops.permute_dims(x, node.get("perm", list(reversed(range(x.ndim)))))


@converts("Concat")
def concat(node: Node, *parts: Value) -> Value:
    return join(parts, node["axis"])


@converts("Split")
def split(node: Node, x: Value, lengths: Value | None = None) -> tuple[Value, ...]:
    axis, count = node["axis"], len(node.wanted)
    if node.get("num_outputs", count) != count:
        raise Error(f"`num_outputs` is {node['num_outputs']}, but there are {count} outputs")
    if not (sizes := node.ints(lengths, "split")):
        total = static_size(x, axis)
        if total % count and node.opset < 18:
            raise Error(f"a size of {total} does not split into {count} equal parts")
        chunk = -(-total // count)
        sizes = [min(chunk, max(0, total - chunk * part)) for part in range(count)]
    if len(sizes) != count:
        raise Error(f"`split` is {sizes}, but there are {count} outputs")
    return tuple(split_into(x, sizes, axis))


def split_into(x: Value, sizes: list[int], axis: int) -> list[Value]:
    axis = normalize_axis(axis, x.ndim)
    if min(sizes, default=0) < 0 or x.shape[axis] not in (sum(sizes), None):
        raise Error(f"axis {axis} of {x.spec} does not split into {sizes}")
    if len(sizes) < 2:
        return [x] * len(sizes)
    return list(ops.split(x, list(accumulate(sizes[:-1])), axis))


@converts("Slice")
def slice_(
    node: Node,
    x: Value,
    starts: Value | None = None,
    ends: Value | None = None,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    begin = node.ints(starts, "starts")
    end = node["ends"] if ends is None else node.extents(ends, "`ends`")
    chosen = normalize_axes(node.ints(axes, "axes") or range(len(begin)), x.ndim)
    strides = node.ints(steps, "steps") or [1] * len(begin)
    if not len(begin) == len(end) == len(chosen) == len(strides) or 0 in strides:
        raise Error("needs one start, one end and one step other than 0 for each axis")
    slices: list[tuple[int, int, int, int]] = []
    for axis, start, stop, step in zip(chosen, begin, end, strides):
        size = x.shape[axis]
        if isinstance(stop, Size):
            if (start, step) != (0, 1):
                raise Error("a slice up to a `?` size must start at 0 with step 1: give `shapes`")
            x = ops.take(x, count_up(minimum(stop, x.size(axis))), axis)
        elif size is None and step > 0:
            slices.append((axis, start, stop, step))
        else:
            size = static_size(x, axis)
            # Unlike Python, ONNX starts a backward slice at 0 if it is asked to start before it.
            taken = range(size)[max(start, -size) : stop : step]
            if not taken:
                slices.append((axis, 0, 0, 1))
            elif taken != range(size):
                stop = taken[-1] + 1 if step > 0 else taken[-1] - 1 - size
                slices.append((axis, taken[0], stop, step))
    if not slices:
        return x
    chosen, begin, end, strides = zip(*slices)
    return ops.strided_slice(x, chosen, begin, end, strides)


@converts("Expand")
def expand(node: Node, x: Value, shape: Value) -> Value:
    old, new = node.sizes(x), node.extents(shape, "the shape")
    rank = max(len(old), len(new))
    pairs = list(zip([1] * (rank - len(old)) + old, [1] * (rank - len(new)) + new))
    if any(isinstance(a, Size) and isinstance(b, Size) and a != b for a, b in pairs):
        # Either may turn out to be 1, so the choice is left to an op that broadcasts.
        return ops.where(ops.ones(new, "bool"), x, x)
    sizes = [a if b == 1 or (isinstance(b, Size) and a != 1) else b for a, b in pairs]
    return x if sizes == old else ops.broadcast_to(x, sizes)


@converts("Tile")
def tile(node: Node, x: Value, repeats: Value) -> Value:
    if len(counts := node.ints(repeats, "repeats")) != x.ndim:
        raise Error(f"`repeats` is {counts}, but the input has rank {x.ndim}")
    return ops.tile(x, counts)


@converts("Pad")
def pad(
    node: Node,
    x: Value,
    pads: Value | None = None,
    fill: Value | None = None,
    axes: Value | None = None,
) -> Value:
    mode = node.one_of("mode", "constant", "edge", "reflect", "wrap")
    amounts, chosen = node.ints(pads, "pads"), normalize_axes(node.ints(axes, "axes"), x.ndim)
    if len(amounts) != 2 * len(chosen):
        raise Error(f"`pads` needs {2 * len(chosen)} numbers, but is {amounts}")
    fill = as_value(node.get("value", 0), x.dtype) if fill is None else as_scalar(fill)
    widths = [0] * 2 * x.ndim
    for axis, before, after in zip(chosen, amounts, amounts[len(chosen) :]):
        if min(before, after) < 0:
            size = static_size(x, axis)
            if (total := before + size + after) < 0:
                raise Error(f"`pads` removes more than the {size} elements of axis {axis}")
            x = cut(x, axis, max(-before, 0), max(size + min(after, 0), 0))
            before = min(max(before, 0), total)
            after = total - before - static_size(x, axis)
        widths[2 * axis : 2 * axis + 2] = before, after
    if not any(widths):
        return x
    if mode != "constant":
        return ops.nn.pad(x, widths, {"edge": "replicate", "wrap": "circular"}.get(mode, mode))
    if (known := node.known(fill)) is not None:
        return ops.nn.pad(x, widths, "constant", known.item())
    return ops.where(ops.nn.pad(ops.ones_like(x, "bool"), widths), ops.nn.pad(x, widths), fill)


@converts("DepthToSpace")
def depth_to_space(node: Node, x: Value) -> Value:
    block, (channels, height, width) = node["blocksize"], static_shape(x, 1)
    depth, batch = channels // block**2, x.size(0)
    split, order = node.choose(
        "mode",
        {
            "DCR": ([block, block, depth], [0, 3, 4, 1, 5, 2]),
            "CRD": ([depth, block, block], [0, 1, 4, 2, 5, 3]),
        },
        "DCR",
    )
    moved = ops.permute_dims(reshape(x, [batch, *split, height, width]), order)
    return reshape(moved, [batch, depth, height * block, width * block])


@converts("SpaceToDepth")
def space_to_depth(node: Node, x: Value) -> Value:
    block, (channels, height, width) = node["blocksize"], static_shape(x, 1)
    batch, rows, columns = x.size(0), height // block, width // block
    order = node.choose("mode", {"DCR": [0, 3, 5, 1, 2, 4], "CRD": [0, 1, 3, 5, 2, 4]}, "DCR")
    moved = ops.permute_dims(reshape(x, [batch, channels, rows, block, columns, block]), order)
    return reshape(moved, [batch, channels * block**2, rows, columns])
