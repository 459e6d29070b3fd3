"""Winograd's F(mxm, 3x3): a 3x3 convolution in (m + 2)² / 9m² of the multiplications.

A stage of the form `sum(data[y + ky, x + kx, c] * constant[ky, kx, c, o])` becomes three: the
data's transform tile by tile, a batched matrix product, and the transform back. They are ordinary
stages, so epilogues fuse into the last, and the product gets the schedule of any other.

The transforms mix a tile's pixels, and so would spread a NaN, an infinity or the rounding error of
a large value. A tile in which one shows is therefore computed again, by the direct method.

Without a fast dot of bytes, a quantized convolution may as well run on 16-bit halves. The
transforms of F(2x2) fit in those and divide only by 4, so there the method is exact.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from .....dialects import te
from .....dialects.core.types import Array
from .....dialects.te.expr import (
    Call,
    Compute,
    Expr,
    FoldResult,
    Load,
    Tensor,
    Var,
    call,
    const,
    load,
)
from .....dialects.te.rewrite import substitute
from .....dialects.te.simplify import simplify
from .....dialects.te.templates import per_template, rewrite_each, shared
from .....passes.fold_constants.stages import add_constant
from ..cpu import Cpu
from ..dots import DOTS, HALVES, WORD, Dot, dots_of
from ..nest import FINITE_OR, Table, count, extent, extents, itemsize, size
from .constants import read_constant
from .stages import replace_fold, sole_fold
from .winograd_accuracy import are_ordinary, channel_gains, uneven_tiles

# Interpolation at 0, ±1 and infinity, and at 0, ±1, ±2 and infinity: Bᵀ, G and Aᵀ.
_TRANSFORMS: dict[int, tuple[list[list[float]], ...]] = {
    2: (
        [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
        [[1, 0, 0], [1 / 2, 1 / 2, 1 / 2], [1 / 2, -1 / 2, 1 / 2], [0, 0, 1]],
        [[1, 1, 1, 0], [0, 1, -1, -1]],
    ),
    4: (
        [
            [4, 0, -5, 0, 1, 0],
            [0, -4, -4, 1, 1, 0],
            [0, 4, -4, -1, 1, 0],
            [0, -2, -1, 2, 1, 0],
            [0, 2, -1, -2, 1, 0],
            [0, 4, 0, -5, 0, 1],
        ],
        [
            [1 / 4, 0, 0],
            [-1 / 6, -1 / 6, -1 / 6],
            [-1 / 6, 1 / 6, -1 / 6],
            [1 / 24, 1 / 12, 1 / 6],
            [1 / 24, -1 / 12, 1 / 6],
            [0, 0, 1],
        ],
        [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
    ),
}

# The unit of cost is the time of one vector multiply-add.
_WEIGHT_BYTE = 0.25
_TRANSFORMED_VECTOR = 14

_LARGEST_HALF = 1 << 9
"""A bound on the 16-bit data of a dot, which is one byte less another."""


@dataclass(frozen=True, eq=False)
class _Convolution:
    total: FoldResult
    data: Load
    weights: Load
    batch: Sequence[Var]
    y: Var
    x: Var
    o: Var
    ky: Var
    kx: Var
    c: Var
    """The loop over channels. It counts words of 32 bits, in each of which a dot finds several."""
    dot: Dot | None

    @property
    def channels(self) -> int:
        return size(self.c) * 4 // itemsize(self.data.dtype)

    @property
    def terms(self) -> int:
        """The words that the channels take once they are transformed."""
        return self.channels // 2 if self.dot else self.channels


def apply_winograd(
    outputs: Sequence[Tensor], keep: set[Tensor], constants: dict[Tensor, Array], cpu: Cpu
) -> list[Tensor]:
    """Rewrites each convolution that the cost model favours. Extends `keep` and `constants`."""

    def rewrite(tensor: Tensor) -> Tensor:
        if not (m := _best_tile(tensor, cpu)):
            return tensor
        found, actual = shared(_match, tensor)
        assert found is not None
        own = load(actual[found.weights.tensor], found.weights.operands)
        weights = read_constant(own, [found.ky, found.kx, found.c, found.o], constants)
        if weights is None:
            return tensor
        if found.dot:
            weights = _reinterpreted(weights, found.dot.operands[1]).astype(np.int16)
        if not _is_safe(weights := np.ascontiguousarray(weights)):
            return tensor
        arrays = [_transformed_weights(weights, m)]
        arrays += [] if found.dot else [weights, channel_gains(weights)]
        result, *stored = _transformed(tensor, m, *(add_constant(e, constants) for e in arrays))
        keep.update(stored)
        return result

    return rewrite_each(outputs, keep, rewrite)


def _match(tensor: Tensor) -> _Convolution | None:
    stage = tensor.stage
    if not isinstance(stage, Compute) or len(stage.axes) < 3:
        return None
    *batch, y, x, o = stage.axes
    if (total := sole_fold(stage)) is None:
        return None
    match (fold := total.fold).as_reduction():
        case "add", Call(primitive="mul", dtype="float32", operands=(Load() as a, Load() as b)):
            (data, weights), dot = (a, b) if o in b.free else (b, a), None
        case "add", Call(
            primitive=name, operands=(Call(operands=(Load() as data,)), Load() as weights)
        ) if name in DOTS:
            dot = DOTS[name]
        case _:
            return None
    if o in data.free:
        return None
    ky, kx = (next((k for k in fold.axes if _slides(data, at, k)), None) for at in (y, x))
    channels = [k for k in fold.axes if k is not ky and k is not kx]
    if any(axis.is_open for axis in (*fold.axes, o)):
        return None
    if ky is None or kx is None or len(channels) != 1 or not weights.free <= {*fold.axes, o}:
        return None
    return _Convolution(total, data, weights, batch, y, x, o, ky, kx, channels[0], dot)


def _slides(data: Load, position: Var, tap: Var) -> bool:
    """Whether `tap` has 3 values, and `data` depends on it only through `position + tap`."""
    if size(tap) != 3 or position not in data.free:
        return False
    moved = substitute(data, {position: position + tap, tap: const(0)})
    return all(
        simplify(a - b) is const(0) for a, b in zip(moved.operands, data.operands, strict=True)
    )


@per_template
def _best_tile(tensor: Tensor, cpu: Cpu) -> int | None:
    """The side of an output tile, or `None` if the direct method is quickest."""
    if (conv := _match(tensor)) is None or (conv.dot and HALVES not in dots_of(cpu)):
        return None
    lanes = cpu.vector_bytes // 4
    inputs, outputs = -(-conv.channels // lanes), -(-size(conv.o) // lanes)

    def cost(m: int | None) -> float:
        side, points = (m, (m + 2) ** 2) if m else (1, 9)
        # An open batch is often 1.
        images = count(axis for axis in conv.batch if not axis.is_open)
        tiles = images * -(-size(conv.y) // side) * -(-size(conv.x) // side)
        arithmetic = tiles * points * conv.terms * outputs
        traffic = points * (conv.terms if m else size(conv.c)) * size(conv.o) * 4 * _WEIGHT_BYTE
        transforms = tiles * points * (inputs + outputs) * _TRANSFORMED_VECTOR if m else 0
        return max(arithmetic, traffic) + min(arithmetic, traffic) / 8 + transforms

    return min((None, 2) if conv.dot else (None, *_TRANSFORMS), key=cost)


def _is_safe(weights: Array) -> bool:
    """Whether Winograd's method is accurate for float weights, or cannot overflow for integers."""
    if weights.dtype == np.float32:
        return are_ordinary(weights)
    return 4 * _LARGEST_HALF * int(np.abs(weights).sum((0, 1, 2)).max(initial=0)) < 1 << 31


def _reinterpreted(weights: Array, dtype: DTypeLike) -> Array:
    """The same bytes along the channels, which are the last axis but one, as another dtype."""
    return np.ascontiguousarray(weights.swapaxes(-1, -2)).view(dtype).swapaxes(-1, -2)


def _transformed_weights(weights: Array, m: int) -> Array:
    """The weights' transform. Integers are scaled by 4 to stay whole, and packed two to a word."""
    stretch = np.array(_TRANSFORMS[m][1])
    both_ways = np.kron(stretch, stretch).astype(np.float32)
    stretched = (both_ways @ weights.reshape(9, -1)).reshape(m + 2, m + 2, *weights.shape[2:])
    if weights.dtype == np.float32:
        return stretched
    return np.ascontiguousarray(_reinterpreted((4 * stretched).astype(np.int16), np.int32))


@per_template
def _transformed(tensor: Tensor, m: int, kernel: Tensor, *for_floats: Tensor) -> list[Tensor]:
    """The stage that replaces a convolution, and then the stages of it that must be stored.

    `for_floats` are the weights as they were, and their `channel_gains`.
    """
    conv = cast(_Convolution, _match(tensor))
    spread, _, gather = (np.array(each) for each in _TRANSFORMS[m])
    side, batch, channels, filters = m + 2, extents(conv.batch), conv.channels, size(conv.o)
    rows, columns = ((extent(axis) + m - 1) // m for axis in (conv.y, conv.x))

    def pad(*at: Expr) -> Expr:
        *n, y, x, c = at
        values = {conv.y: y, conv.x: x, conv.c: c, conv.ky: const(0), conv.kx: const(0)}
        element = substitute(conv.data, values | dict(zip(conv.batch, n)))
        if conv.dot:
            element = te.cast(load(conv.data.tensor, [*element.operands[:-1], c]), "int16")
        return te.if_then_else((y < extent(conv.y) + 2) & (x < extent(conv.x) + 2), element, 0)

    def transform(table: Table, a: Expr, b: Expr, element: Callable[[Expr, Expr], Expr]) -> Expr:
        i, j = te.reduce_axis((0, side)), te.reduce_axis((0, side))
        return te.sum(table[b, j] * te.sum(table[a, i] * element(i, j), i), j)

    def forth(*at: Expr) -> Expr:
        a, b, *n, y, x, c = at
        return transform(forth_table, a, b, lambda i, j: padded[*n, y * m + i, x * m + j, c])

    def multiply(*at: Expr) -> Expr:
        c = te.reduce_axis((0, conv.terms))
        factor = kernel[at[0], at[1], c, at[-1]]
        if conv.dot:
            word = call(WORD, tiles[*at[:-1], c * 2], dtype="int32")
            return te.sum(call(HALVES.primitive, word, factor), c)
        return te.sum(tiles[*at[:-1], c] * factor, c)

    def back(*at: Expr) -> Expr:
        *n, y, x, o = at
        quick = transform(back_table, y % m, x % m, lambda i, j: sums[i, j, *n, y // m, x // m, o])
        if conv.dot:
            return call("shr", quick, const(2, "int32"))
        ky, kx, c = loops = [te.reduce_axis((0, each)) for each in (3, 3, channels)]
        original, gains = for_floats
        direct = te.sum(padded[*n, y + ky, x + kx, c] * original[ky, kx, c, o], loops)
        stored.append(marks := uneven_tiles(padded, gains, m, [conv.y.extent, conv.x.extent]))
        return call(FINITE_OR, quick + marks[*n, y // m, x // m], direct)

    name = tensor.name
    forth_table, back_table = (
        Table(spread, "int16" if conv.dot else "float32"),
        Table(gather, conv.total.dtype),
    )
    padded = te.compute([*batch, rows * m + 2, columns * m + 2, channels], pad, name)
    padded.sources = tensor.sources
    tiles = te.compute(
        [side, side, *batch, rows, columns, channels], forth, f"{name} (Winograd in)"
    )
    stored = [tiles]  # A dot takes its words from memory.
    sums = te.compute([side, side, *batch, rows, columns, filters], multiply, f"{name} (Winograd)")
    # A part of a tile is unrolled for its length, so open sizes store whole tiles.
    is_open = conv.y.is_open or conv.x.is_open
    shape = [*batch, rows * m, columns * m, filters] if is_open else tensor.shape
    result = te.compute(shape, back, f"{name} (Winograd out)")
    tiles.sources = sums.sources = result.sources = tensor.sources
    total, init = result[*conv.batch, conv.y, conv.x, conv.o], conv.total.fold.inits[0]
    total = total if init is const(0, init.dtype) else init + total
    return [replace_fold(tensor, conv.total, total), *stored, *[result] * is_open]
