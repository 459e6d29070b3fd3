"""Winograd's F(mxm, 3x3): a 3x3 convolution in (m + 2)² / 9m² of the multiplications.

A stage of the form `sum(data[y + ky, x + kx, c] * constant[ky, kx, c, o])` becomes three: the
data's transform tile by tile, a batched matrix product, and the transform back. They are ordinary
stages, so epilogues fuse into the last, and the product gets the schedule of any other.

The transforms mix a tile's pixels, and so would spread a NaN or an infinity. A tile in which one
shows is therefore computed again, by the direct method.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .....dialects import te
from .....dialects.core.types import Array
from .....dialects.te.expr import Call, Compute, Expr, FoldResult, Load, Tensor, Var, call, const
from .....dialects.te.rewrite import substitute
from .....dialects.te.simplify import simplify
from ..cpu import Cpu
from ..nest import FINITE_OR, Table, count, extent, extents, size
from .constants import read_constant
from .stages import rewrite_each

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


@dataclass(frozen=True, eq=False)
class _Convolution:
    data: Load
    weights: Load
    batch: Sequence[Var]
    y: Var
    x: Var
    o: Var
    ky: Var
    kx: Var
    c: Var


def apply_winograd(
    outputs: Sequence[Tensor], keep: set[Tensor], constants: dict[Tensor, Array], cpu: Cpu
) -> list[Tensor]:
    """Rewrites each convolution that the cost model favours. Extends `keep` and `constants`."""

    def rewrite(tensor: Tensor) -> Tensor:
        if not (found := _match(tensor)) or not (m := _best_tile(found, cpu)):
            return tensor
        weights = read_constant(found.weights, [found.ky, found.kx, found.c, found.o], constants)
        if weights is None or not np.isfinite(weights).all():
            return tensor
        return _rewrite(tensor, found, weights, m, constants, keep)

    return rewrite_each(outputs, keep, rewrite)


def _match(tensor: Tensor) -> _Convolution | None:
    stage = tensor.stage
    if not isinstance(stage, Compute) or not isinstance(stage.body, FoldResult):
        return None
    fold, (primitive, term) = stage.body.fold, stage.body.fold.as_reduction() or ("", None)
    if primitive != "add" or not isinstance(term, Call) or term.primitive != "mul":
        return None
    if tensor.dtype != "float32" or fold.inits[0] is not const(0.0) or len(stage.axes) < 3:
        return None
    *batch, y, x, o = stage.axes
    data, weights = term.operands if o in term.operands[1].free else term.operands[::-1]
    if not isinstance(data, Load) or not isinstance(weights, Load) or o in data.free:
        return None
    ky, kx = (next((k for k in fold.axes if _slides(data, at, k)), None) for at in (y, x))
    channels = [k for k in fold.axes if k is not ky and k is not kx]
    if any(axis.is_open for axis in (*fold.axes, o)):
        return None
    if ky is None or kx is None or len(channels) != 1 or not weights.free <= {*fold.axes, o}:
        return None
    return _Convolution(data, weights, batch, y, x, o, ky, kx, channels[0])


def _slides(data: Load, position: Var, tap: Var) -> bool:
    """Whether `tap` has 3 values, and `data` depends on it only through `position + tap`."""
    if size(tap) != 3 or position not in data.free:
        return False
    moved = substitute(data, {position: position + tap, tap: const(0)})
    return all(
        simplify(a - b) is const(0) for a, b in zip(moved.operands, data.operands, strict=True)
    )


def _best_tile(conv: _Convolution, cpu: Cpu) -> int | None:
    """The side of an output tile, or `None` if the direct method is quickest."""
    lanes = cpu.vector_bytes // 4
    inputs, outputs = -(-size(conv.c) // lanes), -(-size(conv.o) // lanes)

    def cost(m: int | None) -> float:
        side, points = (m, (m + 2) ** 2) if m else (1, 9)
        # An open batch is often 1.
        images = count(axis for axis in conv.batch if not axis.is_open)
        tiles = images * -(-size(conv.y) // side) * -(-size(conv.x) // side)
        arithmetic = tiles * points * size(conv.c) * outputs
        traffic = points * size(conv.c) * size(conv.o) * 4 * _WEIGHT_BYTE
        transforms = tiles * points * (inputs + outputs) * _TRANSFORMED_VECTOR if m else 0
        return max(arithmetic, traffic) + min(arithmetic, traffic) / 8 + transforms

    return min((None, *_TRANSFORMS), key=cost)


def _rewrite(
    tensor: Tensor,
    conv: _Convolution,
    weights: Array,
    m: int,
    constants: dict[Tensor, Array],
    keep: set[Tensor],
) -> Tensor:
    spread, stretch, gather = (np.array(each) for each in _TRANSFORMS[m])
    side, batch = m + 2, extents(conv.batch)
    rows, columns = ((extent(axis) + m - 1) // m for axis in (conv.y, conv.x))
    channels, filters = size(conv.c), size(conv.o)

    both_ways = np.kron(stretch, stretch).astype(np.float32)
    kernel = Tensor([side, side, channels, filters], "float32", "constant")
    constants[kernel] = (both_ways @ weights.reshape(9, -1)).reshape(side, side, channels, filters)

    constants[original := Tensor(weights.shape, "float32", "constant")] = weights

    def pad(*at: Expr) -> Expr:
        *n, y, x, c = at
        values = {conv.y: y, conv.x: x, conv.c: c, conv.ky: const(0), conv.kx: const(0)}
        element = substitute(conv.data, values | dict(zip(conv.batch, n)))
        return te.if_then_else((y < extent(conv.y) + 2) & (x < extent(conv.x) + 2), element, 0)

    def transform(table: Table, a: Expr, b: Expr, element: Callable[[Expr, Expr], Expr]) -> Expr:
        i, j = te.reduce_axis((0, side)), te.reduce_axis((0, side))
        return te.sum(table[b, j] * te.sum(table[a, i] * element(i, j), i), j)

    def forth(*at: Expr) -> Expr:
        a, b, *n, y, x, c = at
        return transform(forth_table, a, b, lambda i, j: padded[*n, y * m + i, x * m + j, c])

    def multiply(*at: Expr) -> Expr:
        c = te.reduce_axis((0, channels))
        return te.sum(tiles[*at[:-1], c] * kernel[at[0], at[1], c, at[-1]], c)

    def back(*at: Expr) -> Expr:
        *n, y, x, o = at
        quick = transform(back_table, y % m, x % m, lambda i, j: sums[i, j, *n, y // m, x // m, o])
        ky, kx, c = loops = [te.reduce_axis((0, each)) for each in (3, 3, channels)]
        direct = te.sum(padded[*n, y + ky, x + kx, c] * original[ky, kx, c, o], loops)
        return call(FINITE_OR, quick, direct)

    name = tensor.name
    forth_table, back_table = Table(spread, "float32"), Table(gather, "float32")
    padded = te.compute([*batch, rows * m + 2, columns * m + 2, channels], pad, name)
    tiles = te.compute(
        [side, side, *batch, rows, columns, channels], forth, f"{name} (Winograd in)"
    )
    sums = te.compute([side, side, *batch, rows, columns, filters], multiply, f"{name} (Winograd)")
    if conv.y.is_open or conv.x.is_open:
        # A part of a tile is unrolled for its length, so open sizes store whole tiles.
        whole = te.compute([*batch, rows * m, columns * m, filters], back, f"{name} (Winograd out)")
        whole.sources, result = tensor.sources, te.compute(tensor.shape, whole, name)
        keep.add(whole)
    else:
        result = te.compute(tensor.shape, back, f"{name} (Winograd out)")
    padded.sources = tiles.sources = sums.sources = result.sources = tensor.sources
    return result
