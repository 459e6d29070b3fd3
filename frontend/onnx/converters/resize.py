"""Resize: `image.resize2d` where that means the same, and else weighted gathers axis by axis."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ....dialects import ops
from ....dialects.core.errors import Error
from ....dialects.core.limits import MAX_RESIZED_AXIS
from ....dialects.core.types import Array, kind, normalize_axes
from ....dialects.rules.builder import Size, Value
from .common import cast, cubic_weight, weighted, widen
from .node import Node, converts, static_size

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_TRANSFORMS = (
    "asymmetric",
    "align_corners",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_crop_and_resize",
    "tf_half_pixel_for_nn",
)


@dataclass
class Stretch:
    """What becomes of one axis."""

    axis: int
    old: int
    new: int
    scale: float
    region: tuple[float, float] = (0.0, 1.0)

    def sources(self, transform: str) -> Array:
        """Where in the input each index of the result lies."""
        index, last = np.arange(self.new, dtype=np.float64), self.old - 1
        centred = (index + 0.5) / self.scale
        match transform:
            case "asymmetric":
                return index / self.scale
            case "align_corners":
                return index * last / max(self.new - 1, 1)
            case "tf_crop_and_resize":
                start, end = self.region
                share = index / (self.new - 1) if self.new > 1 else index + 0.5
                return (start + share * (end - start)) * last
            case "tf_half_pixel_for_nn":
                return centred
            case "half_pixel_symmetric":
                return (self.old - self.new / self.scale) / 2 + centred - 0.5
            case "pytorch_half_pixel" if self.new == 1:
                return index
            case _:
                return centred - 0.5


def _stretches(
    node: Node, x: Value, roi: Value | None, scales: Value | None, sizes: Value | None
) -> list[Stretch]:
    axes = normalize_axes(node["axes"], x.ndim)
    scales, sizes = (None if v is None or v.spec.size == 0 else v for v in (scales, sizes))
    policy = node.choose(
        "keep_aspect_ratio_policy",
        {"stretch": None, "not_larger": min, "not_smaller": max},
        "stretch",
    )
    given = node.ints(scales, "scales") if sizes is None else node.extents(sizes, "`sizes`")
    if given is None or len(given) != len(axes) or (scales is not None and sizes is not None):
        raise Error(
            f"needs either `scales` or `sizes`, with one number for each of {len(axes)} axes"
        )
    stretches: list[Stretch] = []
    for axis, amount in zip(axes, given):
        is_kept = amount == (1 if sizes is None else node.sizes(x)[axis])
        if is_kept and x.shape[axis] is None and policy is None and roi is None:
            continue
        if isinstance(amount, Size):
            raise Error(f"needs the new size of axis {axis}: give `shapes`")
        old = static_size(x, axis)
        # Runtimes multiply in float32, where 0.7 * 10 is 7.
        new = amount if sizes is not None else int(np.float32(amount) * np.float32(old))
        if not 0 <= new <= MAX_RESIZED_AXIS or (new and not old):
            raise Error(f"cannot resize axis {axis} from {old} to {new}")
        stretches.append(Stretch(axis, old, new, amount if sizes is None else new / max(old, 1)))
    if policy is not None and sizes is not None:
        scale = policy(each.scale for each in stretches)
        stretches = [Stretch(s.axis, s.old, int(scale * s.old + 0.5), scale) for s in stretches]
    if roi is not None:
        bounds = node.ints(roi, "roi")
        for each, start, end in zip(stretches, bounds, bounds[len(axes) :]):
            each.region = start, end
    return [s for s in stretches if (s.new, s.scale, s.region) != (s.old, 1, (0, 1))]


def _taps(node: Node, stretch: Stretch, at: Array, mode: str) -> tuple[Array, Array]:
    """The indices that each result (column) is made of, and their weights."""
    squeeze = min(stretch.scale, 1) if node["antialias"] and stretch.new else 1
    reach = math.ceil((1 if mode == "linear" else 2) / squeeze)
    indices = np.arange(1 - reach, reach + 1)[:, None] + np.floor(at).astype(np.int64)
    distance = np.abs(indices - at) * squeeze
    if mode == "linear":
        weights = np.maximum(1 - distance, 0)
    else:
        near, far = cubic_weight(distance, node["cubic_coeff_a"])
        weights = np.select([distance <= 1, distance < 2], [near, far])
    if node["exclude_outside"]:
        weights = weights * ((indices >= 0) & (indices < stretch.old))
    total = weights.sum(0)
    return indices.clip(0, stretch.old - 1), weights / np.where(total == 0, 1, total)


def _nearest(node: Node, stretch: Stretch, at: Array) -> Array:
    if node.opset < 11:
        rounding = np.floor if stretch.scale >= 1 else np.ceil
    else:
        rounding = node.choose("nearest_mode", _ROUNDINGS)
    # A tie must not be decided by the rounding of a scale such as 1/3.
    ties = np.round(at * 2) / 2
    at = np.where(np.abs(at - ties) <= 1e-7 * np.maximum(np.abs(at), 1), ties, at)
    return rounding(at).astype(np.int64).clip(0, stretch.old - 1)


def _as_image_op(
    node: Node, x: Value, stretches: list[Stretch], mode: str, transform: str
) -> Value | None:
    """The resize as one op, which layout planning sees through, if one does just the same."""
    axes = {each.axis for each in stretches}
    is_plain = x.ndim == 4 and kind(x.dtype) == "f" and transform != "tf_crop_and_resize"
    if (
        not is_plain
        or not axes <= {2, 3}
        or None in x.shape[2:]
        or not all(s.new for s in stretches)
    ):
        return None
    new = {each.axis: each.new for each in stretches}
    size = [new.get(axis, static_size(x, axis)) for axis in (2, 3)]
    if mode == "nearest" and all(
        s.new % s.old == 0
        and np.array_equal(
            _nearest(node, s, s.sources(transform)), np.arange(s.new) * s.old // s.new
        )
        for s in stretches
    ):
        return ops.image.resize2d(x, size, None, "NCHW", "nearest_neighbor", "asymmetric", "floor")
    if mode == "linear" and not node["antialias"]:
        for known in ("half_pixel", "align_corners", "asymmetric"):
            exact = [Stretch(s.axis, s.old, s.new, s.new / s.old).sources(known) for s in stretches]
            if all(np.array_equal(a, s.sources(transform)) for a, s in zip(exact, stretches)):
                return ops.image.resize2d(x, size, None, "NCHW", "linear", known)
    return None


@converts("Resize", "Upsample")
def resize(node: Node, x: Value, *rest: Value | None) -> Value:
    roi, scales, sizes = (*([None] if node.opset < 11 else []), *rest, None, None, None)[:3]
    mode = node.one_of("mode", "nearest", "linear", *(["cubic"] if node.opset >= 11 else []))
    transform = node.one_of("coordinate_transformation_mode", *_TRANSFORMS)
    # Each of these concerns only some modes, and is read there.
    node.ignore("nearest_mode", "cubic_coeff_a", "exclude_outside", "antialias")
    outside, is_crop = node["extrapolation_value"], transform == "tf_crop_and_resize"
    stretches = _stretches(node, x, roi if is_crop else None, scales, sizes)
    if not stretches:
        return x
    if (y := _as_image_op(node, x, stretches, mode, transform)) is not None:
        return y
    if mode != "nearest" and kind(x.dtype) != "f":
        raise Error(f"runtimes round a {mode} resize of {x.dtype} differently, so it is refused")
    y, is_outside = x if mode == "nearest" else widen(x), np.zeros([1] * x.ndim, bool)
    for stretch in stretches:
        at, axis = stretch.sources(transform), stretch.axis
        shape = [stretch.new if each == axis else 1 for each in range(x.ndim)]
        if is_crop:
            is_outside = is_outside | ((at < -1e-9) | (at > stretch.old - 1 + 1e-9)).reshape(shape)
        if mode == "nearest":
            y = ops.take(y, _nearest(node, stretch, at), axis)
        else:
            indices, weights = _taps(node, stretch, at, mode)
            weights = weights.reshape(len(weights), *shape[axis:]).astype(y.dtype)
            y = ops.sum(weighted(ops.take(y, indices, axis), weights), [axis])
    return cast(ops.where(is_outside, outside, y) if is_outside.any() else y, x.dtype)
