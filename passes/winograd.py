"""`relax-winograd`: writes a 3x3 convolution as a batched matmul with 4/9 of its multiplications.

This is Winograd's F(2x2, 3x3). Its transforms only add and subtract, and each result takes in only
the pixels of its own window. So a NaN spreads no further than it did, and the matmul can be given
a precision like any other.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter

from ..dialects import ops
from ..dialects.core.sizes import SizeLike, ceil_divide
from ..dialects.core.types import Array
from ..dialects.indexing import Layout
from ..dialects.ops.nn.convolution import Conv2DOp
from ..dialects.ops.nn.named_axes import to_plain
from ..dialects.ops.nn.windows import both_sides
from ..dialects.rules.builder import Value
from ..dialects.rules.expand import PRECISION
from ..dialects.xdsl_compat.exact_dense import keep_constants_exact
from .dataflow.patterns import Match, wildcard
from .dataflow.rewrite import rewrite
from .simplify.common import float_constant, is_op, is_rewritable, reshaped

_SHRINK = 1 / 4
"""The data's transform sums four pixels, which must not overflow. The weights make up for this."""
_OF_WEIGHTS = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], np.float32) / 2

_data, _weight = wildcard(), float_constant()
_convolution = is_op("nn.conv2d")(_data, _weight).has_attr({"groups": 1})


@dataclass(frozen=True)
class WinogradPass(ModulePass):
    """Writes each float32 3x3 convolution of stride 1 as sums, differences and one matmul."""

    name = "relax-winograd"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        use_winograd(op, lambda _: True)
        keep_constants_exact(op)


def use_winograd(module: ModuleOp, is_wanted: Callable[[Conv2DOp], bool]) -> None:
    """Leaves alone a convolution that already has a precision, since that defines its values."""
    for op in [each for each in module.walk() if isinstance(each, Conv2DOp)]:
        if PRECISION not in op.attributes and is_wanted(op):
            _as_matmul.apply(op, PatternRewriter(op), is_rewritable)


@rewrite(_convolution)
def _as_matmul(match: Match) -> Value | None:
    x, attrs = match.value(_data), match.attrs(_convolution)
    layout, kernel_layout, out_layout = Conv2DOp.named_layouts(attrs)
    weights = to_plain(match.array(_weight), kernel_layout, "HWIO")
    is_plain = len(layout) == len(out_layout) == 4 and {*attrs.strides, *attrs.dilation} == {1}
    dtypes = {x.dtype, weights.dtype.name, attrs.out_dtype or x.dtype}
    if not is_plain or weights.shape[:2] != (3, 3) or not weights.size or dtypes != {"float32"}:
        return None
    stretched = np.kron(_OF_WEIGHTS, _OF_WEIGHTS) / _SHRINK @ weights.reshape(9, -1)
    if not np.isfinite(stretched).all():
        return None
    x, (top, left, bottom, right) = _moved(x, layout, Layout("NHWC")), both_sides(attrs.padding, 2)
    batch, height, width, channels = x.sizes
    height, width = height + top + bottom - 2, width + left + right - 2
    rows, columns = ceil_divide(height, 2), ceil_divide(width, 2)
    widths = [0, 0, top, bottom + height % 2, left, right + width % 2, 0, 0]
    # The rows' points stay the first axis, so that each thread keeps to its own half of them.
    tiles = _spread(_spread(ops.nn.pad(x * _SHRINK, widths), 1, rows, 0), 3, columns, 1)
    tiles = reshaped(tiles, [16, batch * rows * columns, channels])
    sums = tiles @ stretched.reshape(16, *weights.shape[2:])
    y = reshaped(sums, [4, 4, batch, rows, columns, sums.size(2)])
    y = ops.permute_dims(_gathered(_gathered(y, 1), 0), [2, 3, 0, 4, 1, 5])
    y = reshaped(y, [batch, 2 * rows, 2 * columns, sums.size(2)])
    return _moved(ops.strided_slice(y, [1, 2], [0, 0], [height, width]), Layout("NHWC"), out_layout)


def _moved(x: Value, old: Layout, new: Layout) -> Value:
    return x if old == new else ops.permute_dims(x, [old.index(axis.name) for axis in new.axes])


def _spread(x: Value, axis: int, tiles: SizeLike, at: int) -> Value:
    """Turns each window of 4 along `axis`, at a stride of 2, into 4 points along a new axis."""
    a, b, c, d = (ops.strided_slice(x, [axis], [n], [n + 2 * tiles - 1], [2]) for n in range(4))
    first, second = ops.stack([a, b, c, b], at), ops.stack([c, c, b, d], at)
    return first + _along([-1, 1, -1, -1], at, first) * second


def _gathered(sums: Value, axis: int) -> Value:
    """Turns the products at the 4 points along `axis` into 2 results."""
    a, b, c = (ops.strided_slice(sums, [axis], [n], [n + 2]) for n in range(3))
    return a + _along([1, -1], axis, a) * (b + c)


def _along(signs: Sequence[int], axis: int, like: Value) -> Array:
    return np.array(signs, np.float32).reshape(-1, *[1] * (like.ndim - axis - 1))
