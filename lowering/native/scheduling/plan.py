"""What the native pipeline gives the code generator: scheduled loop nests, in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

from ....dialects.te.expr import Call, FoldResult, walk
from ....dialects.te.primitives import is_float
from ..planning.memory import Buffer, Pointer
from ..planning.nest import LoopNest, count, itemsize
from .schedule import Schedule

Progress = Callable[[int, int], None]
"""Called with the number of kernels compiled, and their total."""


@dataclass(frozen=True)
class Kernel:
    name: str
    nest: LoopNest
    schedule: Schedule
    pointers: Sequence[Pointer]
    is_awaited: bool
    """Whether a barrier follows, because the next kernel may read what this one writes."""


@dataclass(frozen=True)
class Plan:
    inputs: Sequence[Buffer]
    outputs: Sequence[tuple[Buffer, tuple[int, ...]]]
    """Each result's buffer and shape."""
    kernels: Sequence[Kernel]


def operations(nest: LoopNest) -> int:
    """The floating-point operations that a nest carries out."""
    folds = [n for n in walk([nest.value]) if isinstance(n, FoldResult)]
    axes = [*nest.axes, *(axis for each in folds for axis in each.fold.axes)]
    carried = {a: each.free.union(each.fold.axes) for each in folds for a in each.fold.accumulators}
    total = 0
    for node in walk([nest.value]):
        if isinstance(node, Call) and is_float(node.dtype):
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
