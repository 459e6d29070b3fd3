"""Rewrites the float32 products of a formula to multiply narrower numbers.

A *product* is a sum of `a * b`, where each factor is used for several results. Its *channels* are
the loops of the sum that run through both factors by themselves, and a *row* is what one factor
holds for all channels. Any other loop of the sum, such as a convolution's tap, stays a float sum.

Each row is rounded to integers with a scale of its own. An int16 row is scaled to a Euclidean
length below the root of 2**31, so that by Cauchy-Schwarz no int32 sum overflows. An int8 row has a
scale for each block of channels. bfloat16 needs no scale.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from . import functions, reduce
from .arithmetic import cast, if_then_else, maximum, select
from .expr import (
    Call,
    Compute,
    Expr,
    Extent,
    FoldResult,
    Load,
    Tensor,
    Var,
    as_extent,
    call,
    const,
    fold_results,
    unset,
    walk,
)
from .formula import Formula
from .rewrite import substitute
from .simplify import simplify
from .templates import relinked
from .tensor import compute, define, rewrite_nodes

_LARGEST_STEP = {"int16": 32700, "int8": 127}
_LONGEST_ROW = 46200
"""With `_LARGEST_STEP`, this leaves room for the rounding errors of a scale."""
_BLOCK = {"int16": 1 << 16, "int8": 32}
"""The most channels that share a scale. Rounding adds up to half their root to a row's length."""
_ROUNDER = 1.5 * 2**23
"""Adding this leaves a float's nearest integer in its low bits."""
_SMALLEST_NORMAL, _SMALLEST_SUBNORMAL = 2.0**-126, 2.0**-149


@dataclass(frozen=True, eq=False)
class Product:
    total: FoldResult
    factors: tuple[Load, Load]
    channels: Sequence[Var]
    axes: Sequence[Var]
    """The loops of the stage that holds it."""

    @property
    def taps(self) -> list[Var]:
        return [axis for axis in self.total.fold.axes if axis not in set(self.channels)]


def find_products(tensor: Tensor) -> Iterator[Product]:
    if not isinstance(stage := tensor.stage, Compute):
        return
    for node in walk([stage.body]):
        if not isinstance(node, FoldResult) or not node.free <= set(stage.axes):
            continue
        match node.fold.as_reduction():
            case "add", Call(primitive="mul", dtype="float32", operands=(a, b)):
                loops = [*stage.axes, *node.fold.axes]
                factors = _as_load(a, loops), _as_load(b, loops)
                channels = _channels(node.fold.axes, factors)
                if channels and (a.free ^ b.free) & set(stage.axes):
                    yield Product(node, factors, channels, stage.axes)
            case _:
                pass


def _as_load(factor: Expr, loops: Sequence[Var]) -> Load:
    if isinstance(factor, Load):
        return factor
    free = [axis for axis in loops if axis in factor.free]
    own = [Var(axis.name, axis.extent) for axis in free]
    stage = define(own, substitute(factor, dict(zip(free, own))), "factor")
    return Load(stage, tuple(free))


def _channels(loops: Sequence[Var], factors: Sequence[Load]) -> list[Var]:
    found = {axis for axis in loops if all(axis in each.free for each in factors)}
    for _ in loops:
        for index in (index for each in factors for index in each.operands):
            if not index.free <= found:
                found -= index.free
    return [axis for axis in loops if axis in found]


def with_precision(formula: Formula, dtype: str) -> Formula:
    replaced: dict[Tensor, Tensor] = {}
    for tensor in formula.stages:
        stage = relinked(tensor, replaced)
        sums = {each.total: _rounded_sum(each, dtype) for each in find_products(stage)}
        replaced[tensor] = rewrite_nodes(stage, lambda e, sums=sums: sums.get(e, e))  # pyright: ignore
    checks = tuple(replace(each, search=replaced[each.search]) for each in formula.checks)
    outputs = tuple(replaced.get(each, each) for each in formula.outputs)
    return replace(formula, outputs=outputs, checks=checks, given_symbols=formula.symbols)


def _rounded_sum(product: Product, dtype: str) -> Expr:
    count = as_extent(math.prod((axis.extent for axis in product.channels), start=const(1)))
    if isinstance(count, int):
        length = min(count, _BLOCK.get(dtype, count))  # So a layout's padding moves no block.
        blocks = -(-count // max(length, 1))
    elif dtype == "int8":
        blocks, length = as_extent((count + _BLOCK[dtype] - 1) // _BLOCK[dtype]), _BLOCK[dtype]
    else:
        blocks, length = 1, count
    filled, length = (
        length,
        as_extent((length + 1) // 2 * 2),
    )  # A dot instruction takes whole pairs.
    block, term = Var("block", blocks), Var("k", length)
    steps, scales = list[Expr](), list[Expr]()
    for factor in product.factors:
        kept = [n for n, e in enumerate(factor.operands) if e.free.isdisjoint(product.channels)]
        shape = [*(factor.tensor.shape[n] for n in kept), blocks, length]
        element = partial(_in_rows, factor, kept, product.channels, count, length)
        narrow, scale = _rounded_rows(element, shape, filled, dtype, pads=bool(steps))
        at = [factor.operands[n] for n in kept]
        steps.append(cast(narrow[*at, block, term], "int32" if scale else "float32"))
        scales += [scale[*at, block]] if scale else []
    total = cast(_sum([term], steps[0] * steps[1]), "float32")
    if scales:  # The weights' scale comes first, since the data's is more often extreme.
        total = total * scales[1] * scales[0]
    outer = [*product.taps, block]
    once = {axis: const(0) for axis in outer if isinstance(axis.extent, int) and axis.extent == 1}
    total = _sum([axis for axis in outer if axis not in once], simplify(substitute(total, once)))
    init = product.total.fold.inits[0]
    return total if init is const(0, "float32") else init + total


def _sum(axes: Sequence[Var], term: Expr) -> Expr:
    total = Var("carried", dtype=term.dtype)
    return fold_results(axes, [total], [const(0, term.dtype)], [total + term])[0] if axes else term


def _in_rows(
    factor: Load,
    kept: Sequence[int],
    channels: Sequence[Var],
    count: Extent,
    length: Extent,
    *at: Expr,
) -> Expr:
    """An element of a factor, by its `kept` indices, its block, and its channel in the block."""
    position = rest = at[-2] * length + at[-1]
    values: dict[Var, Expr] = {}
    for axis in reversed(channels[1:]):
        values[axis], rest = rest % axis.extent, rest // axis.extent
    indices = [substitute(each, values | {channels[0]: rest}) for each in factor.operands]
    for place, index in zip(kept, at):
        indices[place] = index
    return simplify(if_then_else(position < count, factor.tensor[indices], 0))


def _rounded_rows(
    element: Callable[..., Expr], shape: Sequence[Extent], filled: Extent, dtype: str, pads: bool
) -> tuple[Tensor, Tensor | None]:
    """The narrow numbers, and the scales of integers. A scale is NaN unless its row is finite.

    Only the first `filled` elements of a block count. Integers after those are 0 with `pads`, and
    else may be anything, since they meet the other factor's zeros.
    """
    if dtype == "bfloat16":
        return compute(shape, lambda *at: cast(element(*at), dtype), "rounded"), None

    def scale_of(*at: Expr) -> Expr:
        k = reduce.reduce_axis((0, filled))
        # Magnitudes are ordered as their bits are, with NaN last.
        highest = maximum(reduce.max(_bits(element(*at, k)) & 0x7FFFFFFF, k), 0)
        peak = call("bits", highest, dtype="float32")
        # The elements are taken relative to the largest, whose square could overflow.
        unit = maximum(peak, _SMALLEST_NORMAL)
        inverse = 1 / unit
        needed = peak * inverse * (1 / _LARGEST_STEP[dtype])
        if dtype == "int16":
            relative = element(*at, k) * inverse
            count = maximum(cast(filled, "float32"), _BLOCK[dtype])
            room = maximum(_LONGEST_ROW - functions.sqrt(count) / 2, 1)
            length = functions.sqrt(reduce.sum(relative * relative, k))
            needed = maximum(needed, length * (1 / room))
        return select(peak <= 0, 1, needed * unit + _SMALLEST_SUBNORMAL)

    def step(*at: Expr) -> Expr:
        # A subnormal scale has no inverse, so it is divided out in two parts.
        normal = maximum(scale := scales[at[:-1]], _SMALLEST_NORMAL)
        value = cast(_bits(element(*at) * (1 / normal) * (normal / scale) + _ROUNDER), dtype)
        return value if pads else if_then_else(at[-1] < filled, value, unset(dtype))

    scales = compute(shape[:-1], scale_of, "scales")
    return compute(shape, step, "rounded"), scales


def _bits(x: Expr) -> Expr:
    return call("bits", x, dtype="int32")
