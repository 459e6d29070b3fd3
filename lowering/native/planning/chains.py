"""Finds the stages that can run a few rows at a time, so that their tensors are never stored whole.

In attention, the scores, their exponentials and the weights are each read only by the next stage,
and row by row. Such stages are a *chain*. Its last stage's *rows* are all its axes but the last.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ....dialects.core.sizes import symbols_of, typical
from ....dialects.te.expr import Load, Tensor, Var
from ....dialects.te.simplify import to_affine
from ...stages.effects import Effect
from .buffers import Group
from .cpu import Cpu
from .memory import Buffer, BufferView
from .nest import LoopNest, count, extents, itemsize, shape_of, table_axes

_MOST_MEMBERS = 6
_MOST_REREAD_WEIGHTS = 128 << 10
_MOST_REREAD_DATA = 2 << 20
"""In bytes. An operand that all rows share is read again for each few of them."""


@dataclass(frozen=True, eq=False)
class Chain:
    rows: Mapping[Tensor, Var]
    """For each stage in order, its innermost loop over rows."""
    scratch: Sequence[Buffer]
    """The buffers of all stages but the last."""


def find_chains(
    steps: Sequence[Group | Effect], views: Mapping[Tensor, BufferView], cpu: Cpu
) -> tuple[list[Group | Effect], list[Chain]]:
    """Also gives the steps in an order in which each chain's stages are adjacent."""
    readers: defaultdict[Buffer, set[int]] = defaultdict(set)
    writers: defaultdict[Buffer, list[int]] = defaultdict(list)
    for position, step in enumerate(steps):
        if isinstance(step, Group):
            writers[views[step.tensor].buffer].append(position)
        reads = step.tensors if isinstance(step, Effect) else _reads(step)
        for tensor in reads:
            readers[views[tensor].buffer].add(position)

    def members_up_to(last: int) -> dict[int, LoopNest]:
        members = {last: nest} if (nest := _sole_nest(steps[last], views)) else {}
        pending = [nest] if nest and len(nest.axes) > 1 else []
        while pending and len(members) < _MOST_MEMBERS:
            rank = len(members[last].axes) - 1
            for tensor in dict.fromkeys(each.tensor for each in pending.pop().accesses()[1:]):
                buffer = views[tensor].buffer
                if not buffer.is_temporary or buffer.is_swapped or len(writers[buffer]) != 1:
                    continue
                (position,) = writers[buffer]
                if position in members or not readers[buffer] <= members.keys():
                    continue
                producer = _sole_nest(steps[position], views)
                if producer and all(_reads_by_row(e, producer, rank) for e in members.values()):
                    members[position] = producer
                    pending.append(producer)
        return members

    chains, taken, order = list[Chain](), set[int](), list[int]()
    for last in reversed(range(len(steps))):
        if last in taken:
            continue
        members = dict(sorted(members_up_to(last).items()))
        *producers, _ = list(members.values()) or [None]
        if not any(each and _is_large(each.target.tensor, cpu) for each in producers):
            order.append(last)
            continue
        rank = len(members[last].axes) - 1
        rows = {each.target.tensor: each.axes[rank - 1] for each in members.values()}
        chains.append(Chain(rows, [views[each].buffer for each in list(rows)[:-1]]))
        taken.update(members)
        order += reversed(members)
    return [steps[each] for each in reversed(order)], chains


def _reads(group: Group) -> list[Tensor]:
    return [access.tensor for nest in group.nests for access in nest.accesses()[1:]]


def _sole_nest(step: Group | Effect, views: Mapping[Tensor, BufferView]) -> LoopNest | None:
    """A stage's nest, if one computes all of it, and if that has little to read for each task."""
    if not isinstance(step, Group) or len(step.nests) != 1 or (nest := step.nests[0]).is_serial:
        return None
    if extents(nest.axes) != shape_of(step.tensor) or not _is_at(nest.target, nest.axes):
        return None
    if table_axes(nest.value):  # Its tile spans several rows.
        return None
    for access in nest.accesses()[1:]:
        is_weight = views[access.tensor].buffer.array is not None
        shared = (each for each in access.free - {*nest.axes[:-1]} if each.is_loop)
        most = _MOST_REREAD_WEIGHTS if is_weight else _MOST_REREAD_DATA
        if count(shared) * itemsize(access.dtype) > most:
            return None
    return nest


def _reads_by_row(reader: LoopNest, producer: LoopNest, rank: int) -> bool:
    if len(producer.axes) < rank or extents(reader.axes[:rank]) != extents(producer.axes[:rank]):
        return False
    reads = (each for each in reader.accesses()[1:] if each.tensor is producer.target.tensor)
    return all(_is_at(each, reader.axes[:rank]) for each in reads)


def _is_at(access: Load, axes: Sequence[Var]) -> bool:
    return all(to_affine(index) == to_affine(axis) for index, axis in zip(access.operands, axes))


def _is_large(tensor: Tensor, cpu: Cpu) -> bool:
    """Rows of open length may be very long."""
    nbytes = typical(tensor.spec.count) * itemsize(tensor.dtype)
    return nbytes > cpu.l2_bytes // 2 or bool(symbols_of(shape_of(tensor)[-1:]))
