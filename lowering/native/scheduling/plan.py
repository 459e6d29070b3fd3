"""What the native pipeline gives the code generator: scheduled loop nests, in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

from xdsl.ir import Operation

from ....dialects.core.types import Array
from ....dialects.te.expr import Call, FoldResult, walk
from ....dialects.te.primitives import is_float
from ..planning.memory import Arena, Buffer, Pointer
from ..planning.nest import LoopNest, count, itemsize
from .schedule import Schedule

Progress = Callable[[int, int], None]
"""Called with the number of parts of a job that are done, and their total."""


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    sources: Sequence[Operation]
    """The program's ops that it computes, or computes a part of."""
    nest: LoopNest
    schedule: Schedule
    is_awaited: bool
    """Whether a barrier follows, because the next kernel may read what this one writes."""

    @cached_property
    def pointers(self) -> list[Pointer]:
        """The kernel's arguments."""
        return [each for each in self.nest.tensors() if isinstance(each, Pointer)]

    @cached_property
    def work(self) -> int:
        """Its operations or its bytes, whichever are more: a rough measure of its time."""
        return max(operations(self.nest, only_floats=False), traffic(self.nest))


@dataclass(frozen=True)
class Plan:
    inputs: Sequence[Buffer]
    outputs: Sequence[tuple[Buffer, tuple[int, ...]]]
    """Each result's buffer and shape."""
    kernels: Sequence[Kernel]

    def constants(self) -> dict[Buffer, Array]:
        """The constants that kernels read, in order of first use."""
        buffers = (pointer.buffer for kernel in self.kernels for pointer in kernel.pointers)
        return {buffer: buffer.array for buffer in buffers if buffer.array is not None}

    def arena(self, guard: int = 0) -> Arena:
        """Places the temporaries. The kernels between two barriers may run at the same time."""
        in_use: list[list[Buffer]] = [[]]
        for kernel in self.kernels:
            in_use[-1] += [pointer.buffer for pointer in kernel.pointers]
            if kernel.is_awaited:
                in_use.append([])
        return Arena.plan(in_use, guard)


def operations(nest: LoopNest, only_floats: bool = True) -> int:
    """The scalar operations that a nest carries out."""
    folds = [n for n in walk([nest.value]) if isinstance(n, FoldResult)]
    axes = [*nest.axes, *(axis for each in folds for axis in each.fold.axes)]
    carried = {a: each.free.union(each.fold.axes) for each in folds for a in each.fold.accumulators}
    total = 0
    for node in walk([nest.value]):
        if isinstance(node, Call) and (is_float(node.dtype) or not only_floats):
            free = node.free.union(*(carried.get(each, ()) for each in node.free))
            total += count({axis for axis in axes if axis in free})
    return total


def traffic(nest: LoopNest) -> int:
    """The bytes that a nest touches, each counted once."""
    touched: dict[Buffer, int] = {}
    for access in nest.accesses():
        pointer = cast(Pointer, access.tensor)
        loops = [each for each in access.free if each.is_loop]
        length = min(count(loops), pointer.buffer.length) * itemsize(access.dtype)
        touched[pointer.buffer] = max(length, touched.get(pointer.buffer, 0))
    return sum(touched.values())
