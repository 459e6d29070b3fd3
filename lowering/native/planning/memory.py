"""Buffer assignment: each tensor is a view of a buffer."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import TypeVar, cast

import numpy as np

from ....dialects.core.affine import Affine
from ....dialects.core.dtypes import DTYPES
from ....dialects.core.polynomials import multiply
from ....dialects.core.sizes import SizeLike, affine_of, size_of
from ....dialects.core.types import Array
from ....dialects.te.expr import Call, Expr, Load, Tensor, load
from ....dialects.te.rewrite import Rewriter
from ....dialects.te.simplify import from_affine, is_size, simplify, to_affine
from .cpu import CACHE_LINE
from .dots import WORD
from .nest import LoopNest, Table, extents, itemsize, shape_of

_Count = TypeVar("_Count", int, SizeLike)


@dataclass(eq=False)
class Buffer:
    dtype: str
    length: SizeLike
    array: Array | None = None
    """The elements of a constant."""
    is_temporary: bool = False
    is_swapped: bool = False
    """Whether it trades memory with another buffer, as a loop's variable does with its next."""
    is_exposed: bool = False
    """Whether more than kernels read it, so that it must be laid out as NumPy does it."""
    is_sparse: bool = False
    """Whether many of its elements are likely to be 0."""
    row_length: SizeLike | None = None
    """Set in a chain's scratch, which holds only the rows of each thread's current task."""

    @property
    def is_scratch(self) -> bool:
        """Whether it is a chain's scratch, which stays in one core's cache."""
        return self.row_length is not None

    @property
    def per_byte(self) -> int:
        """How many elements share a byte. In a constant of 2 or 4 bits, the first is the lowest."""
        is_packed = self.array is not None and not self.is_exposed
        return max(8 // DTYPES[self.dtype].bits, 1) if is_packed else 1

    @property
    def nbytes(self) -> SizeLike:
        return self.bytes_for(self.length)

    def bytes_for(self, elements: _Count) -> _Count:
        if self.per_byte == 1:
            return elements * itemsize(self.dtype)
        return (elements + self.per_byte - 1) // self.per_byte

    def contents(self) -> Array:
        """A constant as kernels read it."""
        assert self.array is not None
        if (count := self.per_byte) == 1:
            return self.array
        bits, elements = 8 // count, self.array.reshape(-1).view(np.uint8)
        packed = np.zeros(self.bytes_for(elements.size), np.uint8)
        for place in range(count):
            part = elements[place::count]
            packed[: part.size] |= (part & (1 << bits) - 1) << place * bits
        return packed


@dataclass(frozen=True)
class BufferView:
    """Where a tensor lies in a buffer. The offset and strides count elements."""

    buffer: Buffer
    offset: SizeLike
    strides: tuple[SizeLike, ...]

    @staticmethod
    def of_new_buffer(
        tensor: Tensor, array: Array | None = None, is_temporary: bool = False
    ) -> BufferView:
        shape = shape_of(tensor)
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return BufferView(Buffer(tensor.dtype, math.prod(shape), array, is_temporary), 0, strides)

    def position(self, indices: Sequence[Expr]) -> Affine:
        pairs = zip(map(to_affine, indices), map(affine_of, self.strides))
        return sum(starmap(multiply, pairs), affine_of(self.offset))


class Pointer(Tensor):
    """A flat tensor that starts somewhere in a buffer: an argument of a kernel.

    Its offset counts the buffer's elements, even if it reads them as another dtype.
    """

    def __init__(self, buffer: Buffer, offset: int = 0, dtype: str | None = None) -> None:
        super().__init__([buffer.length - offset], dtype or buffer.dtype, "pointer")
        self.buffer = buffer
        self.offset = offset


def flatten(nest: LoopNest, views: Mapping[Tensor, BufferView]) -> LoopNest:
    """Replaces each tensor access by a linear access through a pointer.

    Constant offsets move into the pointers, so that more nests can share machine code.
    """
    pointers: dict[tuple[Tensor, int], Pointer] = {}

    def visit(node: Expr) -> Expr:
        if isinstance(node, Call) and node.primitive == WORD:
            first = cast(Load, node.operands[0])
            parts, index = (
                cast(Pointer, first.tensor),
                first.operands[0] // (4 // itemsize(first.dtype)),
            )
            words = pointers.setdefault((parts, 0), Pointer(parts.buffer, parts.offset, node.dtype))
            return load(words, [simplify(index)])
        if not isinstance(node, Load) or isinstance(node.tensor, Table):
            return node
        view = views[node.tensor]
        position = view.position(node.operands)
        start = position.constant - position.constant % view.buffer.per_byte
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
    if shape_of(source.tensor) != extents(nest.axes):
        return False
    if any(to_affine(index) != to_affine(axis) for index, axis in zip(source.operands, nest.axes)):
        return False
    shifts = [to_affine(at) - to_affine(axis) for at, axis in zip(nest.target.operands, nest.axes)]
    if not all(is_size(atom) for shift in shifts for atom in shift.terms):
        return False
    target = views[nest.target.tensor]
    offset = sum(size_of(shift) * step for shift, step in zip(shifts, target.strides))
    placed = BufferView(target.buffer, target.offset + offset, target.strides)
    if _has_whole_words(BufferView.of_new_buffer(source.tensor)) and not _has_whole_words(placed):
        return False
    views[source.tensor] = placed
    return True


def _has_whole_words(view: BufferView) -> bool:
    """Whether each row starts at a multiple of 32 bits, as a dot instruction's operands must."""
    return all(n * itemsize(view.buffer.dtype) % 4 == 0 for n in (view.offset, *view.strides[:-1]))


def whole_lines(nbytes: int) -> int:
    return -(-nbytes // CACHE_LINE) * CACHE_LINE
