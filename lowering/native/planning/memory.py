"""Buffer assignment: each tensor is a view of a buffer, and temporaries share one arena."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from ....dialects.core.affine import Affine
from ....dialects.core.types import Array
from ....dialects.te.expr import Expr, Load, Tensor, load
from ....dialects.te.rewrite import Rewriter
from ....dialects.te.simplify import from_affine, to_affine
from .cpu import CACHE_LINE
from .nest import LoopNest, Table, itemsize, shape_of, sizes


@dataclass(eq=False)
class Buffer:
    dtype: str
    length: int
    array: Array | None = None
    """The elements of a constant."""
    is_temporary: bool = False

    @property
    def nbytes(self) -> int:
        return self.length * itemsize(self.dtype)


@dataclass(frozen=True)
class BufferView:
    """Where a tensor lies in a buffer. The offset and strides count elements."""

    buffer: Buffer
    offset: int
    strides: tuple[int, ...]

    @staticmethod
    def of_new_buffer(
        tensor: Tensor, array: Array | None = None, is_temporary: bool = False
    ) -> BufferView:
        shape = shape_of(tensor)
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return BufferView(Buffer(tensor.dtype, math.prod(shape), array, is_temporary), 0, strides)

    def position(self, indices: Sequence[Expr]) -> Affine:
        terms = (to_affine(index) * step for index, step in zip(indices, self.strides))
        return sum(terms, Affine(constant=self.offset))


class Pointer(Tensor):
    """A flat tensor that starts somewhere in a buffer: an argument of a kernel."""

    def __init__(self, buffer: Buffer, offset: int = 0) -> None:
        super().__init__([buffer.length - offset], buffer.dtype, "pointer")
        self.buffer = buffer
        self.offset = offset


def flatten(nest: LoopNest, views: Mapping[Tensor, BufferView]) -> LoopNest:
    """Replaces each tensor access by a linear access through a pointer.

    Constant offsets move into the pointers, so that more nests can share machine code.
    """
    pointers: dict[tuple[Tensor, int], Pointer] = {}

    def visit(node: Expr) -> Expr:
        if not isinstance(node, Load) or isinstance(node.tensor, Table):
            return node
        view = views[node.tensor]
        position = view.position(node.operands)
        start = position.constant
        pointer = pointers.setdefault((node.tensor, start), Pointer(view.buffer, start))
        return load(pointer, [from_affine(position - start)])

    return nest.rewritten(Rewriter(visit=visit))


def place_in_target(nest: LoopNest, views: dict[Tensor, BufferView]) -> bool:
    """Copy elision: if `nest` only copies a whole tensor, puts that tensor in the copy's target.

    Returns whether it did, in which case the nest need not run.
    """
    source = nest.value
    if not isinstance(source, Load) or source.tensor in views or nest.is_serial:
        return False
    if shape_of(source.tensor) != sizes(nest.axes):
        return False
    if any(to_affine(index) != to_affine(axis) for index, axis in zip(source.operands, nest.axes)):
        return False
    shifts = [to_affine(at) - to_affine(axis) for at, axis in zip(nest.target.operands, nest.axes)]
    if any(shift.terms for shift in shifts):
        return False
    target = views[nest.target.tensor]
    offset = sum(shift.constant * step for shift, step in zip(shifts, target.strides))
    views[source.tensor] = BufferView(target.buffer, target.offset + offset, target.strides)
    return True


_NO_BYTES = ctypes.c_char * 0


def address_of(array: Array) -> int:
    """Where a contiguous array starts. `array.ctypes` is slow, but alone takes a read-only one."""
    view = array.data
    return array.ctypes.data if view.readonly else ctypes.addressof(_NO_BYTES.from_buffer(view))


def aligned_empty(shape: Sequence[int], dtype: str) -> Array:
    """An array that starts on a cache line, which NumPy's own need not."""
    nbytes = math.prod(shape) * itemsize(dtype)
    raw = np.empty(nbytes + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -address_of(raw) % CACHE_LINE)


def in_one_block(arrays: Sequence[Array]) -> list[Array]:
    """Copies the arrays into one allocation.

    From 4 MB on, NumPy asks Linux for huge pages, which save TLB misses when weights are streamed.
    """
    *starts, total = accumulate((_whole_lines(each.nbytes) for each in arrays), initial=0)
    block = aligned_empty([total], "uint8")
    copies = [np.ndarray(each.shape, each.dtype, block, at) for each, at in zip(arrays, starts)]
    for copy, each in zip(copies, arrays):
        np.copyto(copy, each)
    return copies


def _whole_lines(nbytes: int) -> int:
    return -(-nbytes // CACHE_LINE) * CACHE_LINE


@dataclass
class Arena:
    """One allocation for all temporaries. Buffers with disjoint live ranges may share bytes."""

    offsets: dict[Buffer, int] = field(default_factory=dict[Buffer, int])
    nbytes: int = 0

    @staticmethod
    def plan(steps: Sequence[Iterable[Buffer]], guard: int = 0) -> Arena:
        """Assigns offsets by first fit. `steps` lists the buffers in use at each point in time.

        With a `guard`, that many bytes are left free around each buffer, and nothing is reused.
        """
        last = {buffer: time for time, buffers in enumerate(steps) for buffer in buffers}
        arena, live = Arena(nbytes=guard), list[tuple[int, int, Buffer]]()
        for time, buffers in enumerate(steps):
            live = [each for each in live if guard or last[each[2]] >= time]
            for buffer in buffers:
                if not buffer.is_temporary or buffer in arena.offsets:
                    continue
                needed, start = _whole_lines(buffer.nbytes) + guard, guard
                for taken, end, _ in sorted(live, key=lambda each: each[0]):
                    if taken - start >= needed:
                        break
                    start = end
                live.append((start, start + needed, buffer))
                arena.offsets[buffer] = start
                arena.nbytes = max(arena.nbytes, start + needed)
        return arena
