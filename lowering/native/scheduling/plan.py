"""What the native pipeline gives the code generator: scheduled loop nests and effects, in order."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

from xdsl.ir import Operation

from ....dialects.core.affine import Affine, Symbol
from ....dialects.core.dtypes import is_float
from ....dialects.core.sizes import Origin, SizeLike, size_of, typical
from ....dialects.core.types import Array
from ....dialects.te.expr import Call, FoldResult, Tensor, per_node, walk
from ...stages.effects import Effect, Jump, Label
from ..planning.arena import Arena
from ..planning.dots import DOTS
from ..planning.memory import Buffer, Pointer
from ..planning.nest import LoopNest, extent, extents, itemsize, trips_of
from .schedule import Schedule, Stores

THREADS_SYMBOL = Symbol(Origin(object(), None, "threads"), 1, 1 << 20)
THREADS = size_of(Affine.of(THREADS_SYMBOL))
"""How many threads run the program."""


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    sources: Sequence[Operation]
    """The program's ops that the kernel computes, or computes a part of."""
    nest: LoopNest
    schedule: Schedule
    is_awaited: bool
    """Whether a barrier follows, because the next kernel may read what this one writes."""
    condition: SizeLike = 1
    """The condition on sizes under which the kernel runs. It chooses among variants."""
    inner: Sequence["Kernel"] = ()
    """The earlier stages of the kernel's chain, which each of its tasks runs first."""
    origin: "Kernel | None" = None
    """The kernel that the scheduler made, from which packing, variants and chains derived this."""
    role: str = ""
    """Tells the other kernels of one origin from the main one, as in `.packing0`."""
    asked: Collection[str] = ()
    """The words of the kernel's schedule that a request has given."""
    moves: Mapping[Buffer, tuple[Buffer, int]] = field(default_factory=dict[Buffer, Any])
    """In a repeated kernel, the actual buffer and an added offset for each that the nest names."""

    @property
    def members(self) -> list["Kernel"]:
        return [*self.inner, self]

    @property
    def counts_tasks(self) -> bool:
        """Whether the number of its tasks is known only at run time."""
        return self.nest.is_open or bool(self.schedule.split)

    @property
    def pointers(self) -> list[Pointer]:
        """The pointers of the kernel's own nest, before `moves` is applied."""
        return cast(list[Pointer], self.nest.tensors())

    def place(self, pointer: Pointer) -> tuple[Buffer, int]:
        """The buffer and the offset that one of its pointers stands for."""
        named = pointer.buffer.overwrites or pointer.buffer
        buffer, shift = self.moves.get(named, (named, 0))
        return buffer, pointer.offset + shift

    @property
    def target(self) -> tuple[Buffer, int]:
        return self.place(cast(Pointer, self.nest.target.tensor))

    @cached_property
    def buffers(self) -> list[Buffer]:
        return [each.place(pointer)[0] for each in self.members for pointer in each.pointers]

    def donors(self, member: "Kernel") -> list[Buffer]:
        """The temporaries that a member's result may be written over, as a residual may.

        That spares the processor fetching the result's lines before it stores to them.
        """
        aligned = member.nest.aligned_loads()
        if not aligned or member.schedule.stores is not Stores.CACHED:
            return []
        target, start = member.target
        places = {e: member.place(cast(Pointer, e.tensor)) for e in member.nest.accesses()[1:]}
        busy = {target, *(b for e, (b, at) in places.items() if e not in aligned or at != start)}
        busy.update(e.place(p)[0] for e in self.members if e is not member for p in e.pointers)
        return [each for each, _ in places.values() if each not in busy and each.is_like(target)]

    @property
    def work(self) -> int:
        """A rough measure of the kernel's time: its operations or its bytes, whichever are more."""
        return sum(_work(each.nest) for each in self.members)


Step = Kernel | Effect


@dataclass(frozen=True)
class Plan:
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    steps: Sequence[Step]
    buffers: Mapping[Tensor, Buffer]
    """The buffers of the inputs, the outputs and the effects' tensors."""
    measured: Mapping[Symbol, tuple[int, int]]
    """The input and the axis at which each of the inputs' symbols is measured."""

    @cached_property
    def kernels(self) -> list[Kernel]:
        return [each for each in self.steps if isinstance(each, Kernel)]

    def buffers_of(self, step: Step) -> list[Buffer]:
        if isinstance(step, Kernel):
            return step.buffers
        return [self.buffers[each] for each in (*step.tensors, *step.written)]

    def constants(self) -> dict[Buffer, Array]:
        """The constants that are read, in order of first use."""
        buffers = (buffer for step in self.steps for buffer in self.buffers_of(step))
        return {buffer: buffer.array for buffer in buffers if buffer.array is not None}

    def arena(self, guard: int = 0) -> Arena:
        """Places the temporaries. The kernels between two barriers may run at the same time."""
        in_use: list[list[Buffer]] = [[]]
        labels: dict[Step, int] = {}
        donors: dict[Buffer, Sequence[Buffer]] = {}
        for step in self.steps:
            if isinstance(step, Kernel):
                is_alone = step.is_awaited and not in_use[-1]
                for each in step.members:
                    donors.setdefault(each.target[0], step.donors(each) * is_alone)
            in_use[-1] += self.buffers_of(step)
            if isinstance(step, Label):
                labels[step] = len(in_use) - 1
            elif isinstance(step, Jump) and (start := labels.get(step.target)) is not None:
                # What a loop reads from before it must last until its last trip.
                older = {buffer for each in in_use[:start] for buffer in each}
                in_use[-1] += [
                    buffer for each in in_use[start:] for buffer in each if buffer in older
                ]
            if not isinstance(step, Kernel) or step.is_awaited:
                in_use.append([])
        return Arena.plan(in_use, donors, guard)


Amount = list[tuple[SizeLike, ...]]
"""A sum of products of sizes. It is not multiplied out, since only a profile needs open ones."""


def total(amount: Amount, value_of: Callable[[SizeLike], int] = typical) -> int:
    return sum(math.prod(map(value_of, product)) for product in amount)


@per_node
def _work(nest: LoopNest) -> int:
    return max(total(operations(nest, only_floats=False)), total(traffic(nest)))


def operations(nest: LoopNest, only_floats: bool = True) -> Amount:
    """The scalar operations that a nest carries out."""
    nest = nest.usual
    folds = [n for n in walk([nest.value]) if isinstance(n, FoldResult)]
    axes = dict.fromkeys([*nest.axes, *(axis for each in folds for axis in each.fold.axes)])
    carried = {a: each.free.union(each.fold.axes) for each in folds for a in each.fold.accumulators}
    guessed = {axis: n for each in folds for axis, n in trips_of(each.fold).items()}
    amount: Amount = []
    for node in walk([nest.value]):
        if not isinstance(node, Call):
            continue
        dot = DOTS.get(node.primitive)
        if dot or is_float(node.dtype) or not only_floats:
            free = node.free.union(*(carried.get(each, ()) for each in node.free))
            # A dot multiplies and adds each part of a word.
            each_time = [2 * 4 // itemsize(dot.operands[0])] if dot and only_floats else []
            trips = (guessed.get(axis) or extent(axis) for axis in axes if axis in free)
            amount.append((*trips, *each_time))
    return amount


def traffic(nest: LoopNest) -> Amount:
    """The bytes that a nest touches, each counted once."""
    touched: dict[Buffer, Amount] = {}
    for access in nest.usual.accesses():
        buffer, loops = cast(Pointer, access.tensor).buffer, (a for a in access.free if a.is_loop)
        if buffer.is_scratch:
            continue
        amount = min([(*extents(loops), itemsize(access.dtype))], [(buffer.nbytes,)], key=total)
        touched[buffer] = max(amount, touched.get(buffer, []), key=total)
    return [product for amount in touched.values() for product in amount]
