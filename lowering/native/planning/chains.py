"""Finds the stages that can run a few rows at a time, so that those rows stay in the cache.

In attention, the scores, their exponentials and the weights are each read only by the next stage,
and row by row. Such stages are a *chain*, and its *rows* are the first axes, which all share.
A stage whose tensor is also read later may join a chain too, and is then stored as usual.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ....dialects.core.sizes import SizeLike, ceil_divide, symbols_of, typical
from ....dialects.te.expr import Load, Tensor, Var, loads, per_node
from ....dialects.te.simplify import to_affine
from ...stages.effects import Effect
from .buffers import Group
from .cpu import CACHE_LINE, Cpu
from .memory import Buffer, BufferView
from .nest import LoopNest, count, extents, itemsize, shape_of, size, table_axes

_MOST_MEMBERS = 6
_FEW_BLOCKS = 4
"""An axis this short before the last one holds the blocks of a row, and not rows."""
_MOST_REREAD = 2 << 20
"""The most bytes of an operand that all rows share, since each task of a chain reads it again."""
_LIGHT_WEIGHTS = 128 << 10
_MANY_ROWS = 1024
"""So many rows repay heavier weights, up to about the size of the second cache. A product that
skips zeros takes those in slabs, which a chain does not."""


@dataclass(frozen=True, eq=False)
class Chain:
    rows: Mapping[Tensor, Var]
    """For each stage in order, its innermost loop over rows."""
    scratch: Mapping[int, Buffer]
    """The buffers that only the chain reads, by the position of the stage that writes them."""
    row_lengths: Sequence[SizeLike]
    """For each stage, the elements from one row of its result to the next."""


def find_chains(
    steps: Sequence[Group | Effect], views: dict[Tensor, BufferView], cpu: Cpu
) -> tuple[list[Group | Effect], list[Chain]]:
    """Returns the steps, reordered so that each chain's stages are adjacent, and the chains."""
    readers: defaultdict[Buffer, set[int]] = defaultdict(set)
    writers: defaultdict[Buffer, list[int]] = defaultdict(list)
    for position, step in enumerate(steps):
        if isinstance(step, Group):
            writers[views[step.tensor].buffer].append(position)
        reads = step.tensors if isinstance(step, Effect) else _reads(step)
        for tensor in reads:
            readers[views[tensor].buffer].add(position)

    sole = {n: e for n, e in enumerate(steps) if isinstance(e, Group) and _is_whole(e, views, cpu)}

    def members_up_to(last: int, rank: int) -> dict[int, Group]:
        members, pending = {last: sole[last]}, [sole[last]]
        while pending and len(members) < _MOST_MEMBERS:
            for tensor in dict.fromkeys(_reads(pending.pop())):
                buffer = views[tensor].buffer
                if not buffer.is_temporary or buffer.is_swapped or len(writers[buffer]) != 1:
                    continue
                (position,) = writers[buffer]
                if position in members or position not in sole:
                    continue
                if any(each <= last and each not in members for each in readers[buffer]):
                    continue
                producer = sole[position]
                is_stored = not readers[buffer] <= members.keys()
                if is_stored and _has_weights(producer) and not _is_tall(producer):
                    continue
                if all(_reads_by_row(each, producer, rank) for each in members.values()):
                    members[position] = producer
                    pending.append(producer)
        return dict(sorted(members.items()))

    chains, taken, order = list[Chain](), set[int](), list[int]()
    for last in reversed(range(len(steps))):
        if last in taken:
            continue
        rank = _rank(sole[last]) if last in sole else 0
        members = members_up_to(last, rank) if rank else {}
        if not _saves_traffic(list(members.values()), cpu):
            order.append(last)
            continue
        rows = {each.tensor: each.nests[0].axes[rank - 1] for each in members.values()}
        passed_on = enumerate(views[each].buffer for each in list(rows)[:-1])
        scratch = {n: b for n, b in passed_on if readers[b] <= members.keys()}
        for tensor in (each for n, each in enumerate(rows) if n in scratch):
            views[tensor] = _in_whole_lines(tensor, views[tensor].buffer, rank)
        chains.append(Chain(rows, scratch, [views[each].strides[rank - 1] for each in rows]))
        taken.update(members)
        order += reversed(members)
    return [steps[each] for each in reversed(order)], chains


def _in_whole_lines(tensor: Tensor, buffer: Buffer, rank: int) -> BufferView:
    """Starts each row of a scratch at a cache line, so that no vector of it spans two."""
    shape, line = shape_of(tensor), CACHE_LINE // itemsize(tensor.dtype)
    row = math.prod(shape[rank:])
    row = row if typical(row) < line else ceil_divide(row, line) * line
    outer = [math.prod(shape[n + 1 : rank]) * row for n in range(rank)]
    buffer.length = shape[0] * outer[0]
    return BufferView(buffer, 0, (*outer, *BufferView.of_new_buffer(tensor).strides[rank:]))


def _rank(last: Group) -> int:
    """The number of a chain's axes of rows. A row that is cut into blocks counts as one."""
    rank, shape = last.tensor.ndim - 1, shape_of(last.tensor)
    if rank < 2 or last.nests[0].folds():
        return max(rank, 0)
    has_few_blocks = isinstance(shape[-2], int) and shape[-2] <= _FEW_BLOCKS
    splits_a_row = any(shape_of(each)[:-1] == shape[:-2] for each in _reads(last))
    return rank - (has_few_blocks or splits_a_row)


def _saves_traffic(members: Sequence[Group], cpu: Cpu) -> bool:
    """Whether a stage reads a large tensor that an earlier one has written or read."""
    touched = [t for each in members for t in {each.tensor, *_reads(each)}]
    return any(n > 1 and _is_large(each, cpu) for each, n in Counter(touched).items())


def _reads(group: Group) -> list[Tensor]:
    return [group.actual[each.tensor] for nest in group.nests for each in nest.accesses()[1:]]


def _is_whole(group: Group, views: Mapping[Tensor, BufferView], cpu: Cpu) -> bool:
    """Whether one nest computes all of a stage, and has little to read for each task."""
    if len(group.nests) != 1 or (reread := _bytes_reread(group.nests[0])) is None:
        return False
    buffers = [views[each].buffer for each in _reads(group)]
    is_tall = _is_tall(group) and not any(each.is_sparse for each in buffers)
    for_weights = cpu.l2_bytes * 5 // 4 if is_tall else _LIGHT_WEIGHTS
    # A chain would not prefetch the weights of its next batch, so those of all batches count.
    return all(
        for_one <= _MOST_REREAD if each.array is None else for_all <= for_weights
        for each, (for_one, for_all) in zip(buffers, reread)
    )


def _has_weights(group: Group) -> bool:
    """Whether a sum of the stage reads an operand that its rows share."""
    (nest,) = group.nests
    summed = (each for fold in nest.folds() for each in loads(fold.steps))
    return any(each.free.isdisjoint(nest.axes[-2:-1]) for each in summed)


def _is_tall(group: Group) -> bool:
    return any(not rows.is_open and size(rows) >= _MANY_ROWS for rows in group.nests[0].axes[-2:-1])


@per_node
def _bytes_reread(nest: LoopNest) -> list[tuple[int, int]] | None:
    """What each load reads for one row, and for a row of each batch if all rows share it.

    It is `None` if the nest does not fill its tensor by rows.
    """
    if nest.is_serial or table_axes(nest.value):  # A table's tile spans several rows.
        return None
    shape = shape_of(nest.target.tensor)  # The ends of its rows may be unset.
    if extents(nest.axes[:-1]) != shape[:-1] or not _is_at(nest.target, nest.axes):
        return None

    def amounts(access: Load) -> tuple[int, int]:
        loops, rows = {each for each in access.free if each.is_loop}, {*nest.axes[:-1]}
        one = count(loops - rows) * itemsize(access.dtype)
        return one, one * (count(loops & rows) if loops.isdisjoint(nest.axes[-2:-1]) else 1)

    return list(map(amounts, nest.accesses()[1:]))


def _reads_by_row(reader: Group, producer: Group, rank: int) -> bool:
    (nest,), shape = reader.nests, shape_of(producer.tensor)
    if len(shape) < rank or extents(nest.axes[:rank]) != shape[:rank]:
        return False
    reads = (e for e in nest.accesses()[1:] if reader.actual[e.tensor] is producer.tensor)
    return all(_is_at(each, nest.axes[:rank]) for each in reads)


def _is_at(access: Load, axes: Sequence[Var]) -> bool:
    return all(to_affine(index) == to_affine(axis) for index, axis in zip(access.operands, axes))


def _is_large(tensor: Tensor, cpu: Cpu) -> bool:
    """Whether a tensor may overflow the cache. Any whose rows have an open length may."""
    nbytes = typical(tensor.spec.count) * itemsize(tensor.dtype)
    return nbytes > cpu.l2_bytes // 2 or bool(symbols_of(shape_of(tensor)[-1:]))
