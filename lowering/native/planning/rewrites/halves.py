"""Runs products of 16-bit numbers on dot instructions, and chooses the ops that gain from that."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Operation, SSAValue

from .....dialects.core.constant import constant_value
from .....dialects.core.dense import to_array
from .....dialects.core.sizes import symbols_of
from .....dialects.core.types import Array, TensorSpec
from .....dialects.ops.nn.convolution import Conv2DOp
from .....dialects.ops.nn.named_axes import sizes_in, to_plain
from .....dialects.rules.inference import attrs_of
from .....dialects.te.expr import (
    Call,
    Expr,
    FoldResult,
    Load,
    Tensor,
    Var,
    as_extent,
    call,
    fold_results,
    load,
)
from .....dialects.te.precision import Product
from .....dialects.te.simplify import to_affine
from .....dialects.te.templates import rewrite_each
from .....dialects.te.tensor import rewrite_nodes
from .....passes.fold_constants.stages import add_constant
from .....passes.weights import VIEWS, widens_weight
from ..cpu import Cpu
from ..dots import WORD, half_dots
from ..nest import count, extent, extents
from .stages import has_primitive
from .winograd_accuracy import are_ordinary

_FEWEST_CHANNELS = 32
_FEWEST_USES = 64
"""Rounding an element at run time costs about as much as this many products save."""
_PIXELS_FOR_A_PRODUCT = 4
"""Winograd's method needs this many pixels for each 16-bit product that the processor does in a
cycle. On a smaller image, it waits for its transformed weights."""
_PIXELS_FOR_SMALL_TILES = range(36, 256)
"""A smaller image waits for its weights, and a larger one gains more from 4x4 tiles in float32."""
_CHANNELS_FOR_SMALL_TILES = 128


def gains_from_precision(
    op: Operation, products: list[Product], dtype: str, cpu: Cpu, winograd: bool
) -> bool:
    """Whether rounding makes an op faster. In float32, Winograd's method saves more."""
    if dtype != "int8" and dtype not in half_dots(cpu):
        return False
    if any(map(_is_narrow_already, op.operands)):
        return False
    fixed = sum(constant_value(each) is not None for each in op.operands)

    def gains(product: Product) -> bool:
        uses = sorted(count(set(product.axes) - each.free) for each in product.factors)
        is_open = dtype == "int8" and any(each.is_open for each in product.channels)
        is_long = count(product.channels) >= _FEWEST_CHANNELS and not is_open
        is_winograd = winograd and fixed and dtype != "int8" and _suits_winograd(product, cpu)
        is_reused = uses[min(fixed, 1)] >= _FEWEST_USES and (fixed or not _is_decoding(product))
        return bool(is_long and is_reused and not is_winograd)

    return any(map(gains, products))


def gains_from_winograd(op: Conv2DOp, cpu: Cpu) -> bool:
    """Whether a convolution is quickest as `relax-winograd` writes it, with its matmul in int16."""
    if "int16" not in half_dots(cpu) or (dense := constant_value(op.weight)) is None:
        return False
    _, kernel_layout, layout = op.named_layouts(attrs_of(op))
    sizes = sizes_in(layout, TensorSpec.from_type(op.result.type).sizes)
    weights, pixels = to_plain(to_array(dense), kernel_layout, "HWIO"), sizes["H"] * sizes["W"]
    is_small = isinstance(pixels, int) and pixels in _PIXELS_FOR_SMALL_TILES
    is_wide = weights.shape[:2] == (3, 3) and min(weights.shape[2:]) >= _CHANNELS_FOR_SMALL_TILES
    return is_small and is_wide and weights.dtype == np.float32 and are_ordinary(weights)


def _is_decoding(product: Product) -> bool:
    """Whether a factor may grow while one row uses it, as a decoder's keys and values do."""
    a, b = (each.free for each in product.factors)
    batch = a & b & set(product.axes)
    for own, users in (a - batch, b - a), (b - batch, a - b):
        grows, used = (set(symbols_of(extents(each))) for each in (own, users))
        if grows - used and count(each for each in users if not each.is_open) < _FEWEST_USES:
            return True
    return False


def _suits_winograd(product: Product, cpu: Cpu) -> bool:
    indices = (to_affine(index) for each in product.factors for index in each.operands)
    is_dense = count(product.taps) == 9 and all({*each.terms.values()} <= {1} for each in indices)
    slides = (i for e in product.factors for i in e.operands if not i.free.isdisjoint(product.taps))
    pixels = count({axis for index in slides for axis in index.free} - {*product.taps})
    return is_dense and pixels >= _PIXELS_FOR_A_PRODUCT * cpu.halves_per_cycle


def _is_narrow_already(value: SSAValue) -> bool:
    while isinstance(op := value.owner, Operation) and op.name in VIEWS:
        value = op.operands[0]
    return isinstance(op, Operation) and widens_weight(op)


def use_half_dots(
    outputs: Sequence[Tensor], keep: set[Tensor], constants: dict[Tensor, Array], cpu: Cpu
) -> list[Tensor]:
    """Rewrites each sum that runs along the last axis of two 16-bit tensors, if that is even."""

    def word(access: Load, pair: Var) -> Expr:
        *row, _ = access.operands
        if (array := constants.get(access.tensor)) is not None:
            return add_constant(np.ascontiguousarray(array).view(np.int32), constants)[*row, pair]
        keep.add(access.tensor)
        return call(WORD, load(access.tensor, [*row, pair * 2]), dtype="int32")

    def visit(node: Expr) -> Expr:
        if not isinstance(node, FoldResult) or (factors := _factors(node)) is None:
            return node
        if (dot := half_dots(cpu).get(factors[0].dtype)) is None or dot.total != node.dtype:
            return node
        fold, pair = node.fold, Var("k", as_extent(extent(node.fold.axes[0]) // 2))
        term = call(dot.primitive, *(word(each, pair) for each in factors), dtype=node.dtype)
        return fold_results([pair], fold.accumulators, fold.inits, [fold.accumulators[0] + term])[0]

    def rewrite(tensor: Tensor) -> Tensor:
        is_narrow = any(each.dtype in half_dots(cpu) for each in tensor.reads)
        is_product = is_narrow and has_primitive(tensor, "mul", True)
        return rewrite_nodes(tensor, visit) if is_product else tensor

    return rewrite_each(outputs, keep, rewrite)


def _factors(node: FoldResult) -> tuple[Load, Load] | None:
    match node.fold.as_reduction(), node.fold.axes:
        case (
            "add",
            Call(
                primitive="mul",
                operands=(
                    Call(primitive="cast", operands=(Load() as a,)),
                    Call(primitive="cast", operands=(Load() as b,)),
                ),
            ),
        ), (k,) if a.dtype == b.dtype and _is_along_rows(a, k) and _is_along_rows(b, k):
            return a, b
        case _:
            return None


def _is_along_rows(access: Load, k: Var) -> bool:
    if not access.operands or access.operands[-1] is not k:
        return False
    is_whole = access.tensor.spec.sizes[-1] == extent(k) and extent(k) % 2 == 0
    return bool(is_whole) and not any(k in each.free for each in access.operands[:-1])
