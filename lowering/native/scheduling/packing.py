"""Packing: copies a contraction's operand into panels, in the order in which tiles read it."""

import math
from dataclasses import replace

import numpy as np

from ....dialects.core.sizes import typical
from ....dialects.core.types import Array
from ....dialects.te.expr import Expr, Load, Var, load
from ....dialects.te.rewrite import Rewriter
from ....dialects.te.simplify import simplify
from ..planning.constants import strided
from ..planning.memory import Buffer, Pointer
from ..planning.nest import LoopNest, address, extent, extents
from .schedule import Schedule, parts


def pack(nest: LoopNest, schedule: Schedule) -> tuple[LoopNest, Schedule, LoopNest | None]:
    """Returns the nest and schedule that read the packed operand, and the nest that packs it.

    A constant is packed now, and needs no such nest.
    The layout is `[other axes, tile, reduced axes, position in the tile]`.
    """
    source, axis = schedule.panel, schedule.lane_axis
    if source is None or axis is None or not isinstance(pointer := source.tensor, Pointer):
        return nest, schedule, None
    outer = [each for each in nest.axes if each in source.free and each is not axis]
    reduced = [each for fold in nest.folds() for each in fold.axes if each in source.free]
    width = schedule.tile_length(axis)
    shape = [*extents(outer), parts(extent(axis), width), *extents(reduced), width]
    indices: list[Expr] = [*outer, axis // width, *reduced, axis % width]
    terms = [index * math.prod(shape[place + 1 :]) for place, index in enumerate(indices)]
    is_late = pointer.buffer.array is None or source.is_open
    buffer = Buffer(source.dtype, math.prod(shape), is_temporary=is_late)
    packed = load(Pointer(buffer), [simplify(sum(terms[1:], terms[0]))])
    nest = nest.rewritten(Rewriter(visit=lambda node: packed if node is source else node))
    schedule = replace(schedule, panel=packed)
    if buffer.is_temporary:
        return nest, schedule, LoopNest((*outer, *reduced, axis), packed, source)
    buffer.array = np.empty(list(map(typical, shape)), source.dtype)
    _fill(np.moveaxis(buffer.array, len(outer), -2), source, [*outer, *reduced, axis])
    return nest, schedule, None


def _fill(panels: Array, source: Load, axes: list[Var]) -> None:
    pointer = source.tensor
    assert isinstance(pointer, Pointer) and pointer.buffer.array is not None
    values = strided(pointer.buffer.array.reshape(-1), address(source) + pointer.offset, axes)
    assert values is not None
    width = panels.shape[-1]
    for tile in range(panels.shape[-2]):
        part = values[..., tile * width : (tile + 1) * width]
        panels[..., tile, : part.shape[-1]] = part
        panels[..., tile, part.shape[-1] :] = 0
