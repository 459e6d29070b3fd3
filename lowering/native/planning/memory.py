"""Buffer assignment: each tensor is a view of a buffer."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, reduce
from itertools import starmap
from typing import TypeVar, cast

import numpy as np

from ....dialects.core.affine import Affine
from ....dialects.core.dtypes import DTYPES
from ....dialects.core.polynomials import Applied, multiply
from ....dialects.core.sizes import SizeLike, affine_of, size_of, typical
from ....dialects.core.types import Array
from ....dialects.te.expr import Call, Expr, Load, Tensor, load, per_node
from ....dialects.te.rewrite import Rewriter
from ....dialects.te.simplify import from_affine, is_size, simplify, to_affine
from .cpu import CACHE_LINE
from .dots import WORD
from .nest import LoopNest, Table, extents, itemsize, shape_of, split_factors

_Count = TypeVar("_Count", int, SizeLike)


@dataclass(frozen=True)
class Packing:
    """How a constant is rearranged. That is done once, straight into the program's weights."""

    source: Buffer
    fill: Callable[[Array, Array], None]
    """Takes the flat elements of the source, and the flat array to fill."""


@dataclass(eq=False)
class Buffer:
    dtype: str
    length: SizeLike
    array: Array | None = None
    """The flat elements of a constant, before any `packing`. They may have a stride."""
    packing: Packing | None = None
    is_temporary: bool = False
    is_swapped: bool = False
    """Whether the buffer trades memory with another, as a loop's variable and its next value do."""
    is_exposed: bool = False
    """Whether code besides kernels reads the buffer, so that it must have NumPy's layout."""
    is_sparse: bool = False
    """Whether many of the buffer's elements are likely to be 0."""
    row_length: SizeLike | None = None
    """The length of a row, if this is a chain's scratch, which holds one task for each thread."""
    overwrites: Buffer | None = None
    """The earlier scratch of its chain whose memory this buffer takes over."""

    @property
    def traits(self) -> Hashable:
        """All that a schedule may depend on, apart from `is_finite`."""
        plain = {"length": affine_of(self.length), "array": self.array is None}
        return tuple(plain.get(each.name, getattr(self, each.name)) for each in fields(self))

    def is_like(self, other: Buffer) -> bool:
        """Whether both are plain temporaries, and either would fit in the other's place."""
        if any(e.is_swapped or e.is_scratch or not e.is_temporary for e in (self, other)):
            return False
        return self.dtype == other.dtype and affine_of(self.length) == affine_of(other.length)

    @cached_property
    def is_finite(self) -> bool:
        """Whether it is a float32 constant with no infinity and no NaN."""
        if (array := self.array) is None or self.dtype != "float32":
            return False
        return bool(np.isfinite([array.min(initial=0), array.max(initial=0)]).all())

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

    def write(self, target: Array) -> None:
        """Writes a constant as kernels read it, to its `nbytes` bytes."""
        assert self.array is not None
        elements, count = self.array, self.per_byte
        whole = (
            target.view(self.dtype) if count == 1 else np.empty(typical(self.length), self.dtype)
        )
        if self.packing:
            self.packing.fill(elements, whole)
        else:
            whole[...] = elements
        if count > 1:
            target[...], bits = 0, 8 // count
            for place in range(count):
                part = whole.view(np.uint8)[place::count]
                target[: part.size] |= (part & (1 << bits) - 1) << place * bits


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
        return BufferView(
            Buffer(tensor.dtype, math.prod(shape), array, None, is_temporary), 0, strides
        )

    def position(self, indices: Sequence[Expr]) -> Affine:
        pairs = zip(map(to_affine, indices), map(affine_of, self.strides))
        return _with_joined_digits(sum(starmap(multiply, pairs), affine_of(self.offset)))


def _with_joined_digits(position: Affine) -> Affine:
    """Sums the terms of each open stride, so that a reshape's quotients and remainders cancel."""
    if not any(isinstance(atom, Applied) for atom in position.terms):
        return position
    by_stride = defaultdict[Affine, Affine](Affine)
    for atom, weight in position.terms.items():
        fixed, moving = split_factors(atom)
        by_stride[fixed] += reduce(multiply, moving, Affine(constant=weight))
    return sum(starmap(multiply, by_stride.items()), Affine(constant=position.constant))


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
        # An op such as `max(a, a)` simplifies to its operand, which is already flat.
        if not isinstance(node, Load) or isinstance(node.tensor, Table | Pointer):
            return node
        view = views[node.tensor]
        position = view.position(node.operands)
        start = position.constant - position.constant % view.buffer.per_byte
        pointer = pointers.setdefault((node.tensor, start), Pointer(view.buffer, start))
        return load(pointer, [from_affine(position - start)])

    return nest.rewritten(Rewriter(visit=visit))


@per_node
def _copy_shifts(nest: LoopNest) -> list[Affine] | None:
    """The offset on each axis at which a nest copies a whole tensor, if it does nothing else."""
    source = nest.value
    if not isinstance(source, Load) or nest.is_serial:
        return None
    if shape_of(source.tensor) != extents(nest.axes):
        return None
    if any(to_affine(index) != to_affine(axis) for index, axis in zip(source.operands, nest.axes)):
        return None
    shifts = [to_affine(at) - to_affine(axis) for at, axis in zip(nest.target.operands, nest.axes)]
    return shifts if all(is_size(atom) for shift in shifts for atom in shift.terms) else None


def place_in_target(
    nest: LoopNest, source: Tensor, into: Tensor, views: dict[Tensor, BufferView]
) -> bool:
    """Copy elision: if `nest` only copies all of `source`, places `source` inside `into`.

    Returns whether it did, in which case the nest need not run.
    """
    if source in views or (shifts := _copy_shifts(nest)) is None:
        return False
    target = views[into]
    offset = sum(size_of(shift) * step for shift, step in zip(shifts, target.strides))
    placed = BufferView(target.buffer, target.offset + offset, target.strides)
    if _has_whole_words(BufferView.of_new_buffer(source)) and not _has_whole_words(placed):
        return False
    views[source] = placed
    return True


def _has_whole_words(view: BufferView) -> bool:
    """Whether each row starts at a multiple of 32 bits, as a dot instruction's operands must."""
    return all(n * itemsize(view.buffer.dtype) % 4 == 0 for n in (view.offset, *view.strides[:-1]))


def whole_lines(nbytes: int) -> int:
    return -(-nbytes // CACHE_LINE) * CACHE_LINE
