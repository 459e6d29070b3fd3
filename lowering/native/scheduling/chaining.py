"""Makes one kernel of a chain: each task takes a few rows through all its stages.

All members get the same tasks. What they pass on lies in scratch memory, of which each thread has
enough for one task.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from ....dialects.core.sizes import typical
from ....dialects.te.expr import FoldResult, Load, Var, loads, walk
from ..planning.chains import Chain
from ..planning.cpu import CACHE_LINE, Cpu
from ..planning.memory import Buffer, Pointer
from ..planning.nest import itemsize, most
from .plan import THREADS, Kernel
from .schedule import Schedule, Stores, even_share, parts

_FEWEST_ROWS = 24
"""The fewest rows in a task. With fewer, it would wait for the operands that its rows share."""
_LONGEST_TASK = 1 << 40


def join(
    chain: Chain, variants: Sequence[Sequence[Kernel]], packers: Sequence[Kernel], cpu: Cpu
) -> list[Kernel] | None:
    """One kernel for each variant of the members, or `None` if their schedules rule that out.

    The `packers` of their operands run before it, so those may read nothing that it computes.
    """
    computed = {each.target[0] for each in variants[0]}
    if any(not computed.isdisjoint(each.buffers) for each in packers):
        return None
    loops = list(chain.rows.values())
    if not all(all(map(_can_join, members, loops)) for members in variants):
        return None
    lengths = chain.row_lengths
    for position, buffer in chain.scratch.items():
        spent = set[Buffer].intersection(*(_spent(each[position:], chain) for each in variants))
        fitting = (
            b for n, b in chain.scratch.items() if b in spent and lengths[n] == lengths[position]
        )
        if earlier := next(fitting, None):
            buffer.overwrites = earlier.overwrites or earlier
    widths = [typical(n) * itemsize(k.nest.target.dtype) for n, k in zip(lengths, variants[0])]
    overwriting = {n for n, each in chain.scratch.items() if each.overwrites}
    row_bytes = sum(each for n, each in enumerate(widths[:-1]) if n not in overwriting)
    turn = max(cpu.l1_bytes // 4 // max(*widths, 1), 1)
    tiles = (k.schedule.tile_length(a) for members in variants for k, a in zip(members, loops))
    granule = math.lcm(*tiles)
    wanted = parts(max(cpu.l2_bytes // 4 // max(row_bytes, 1), _FEWEST_ROWS), granule)
    if loops[0].is_open:  # Rows may be far longer than is typical.
        wanted = min(wanted, parts(2 * _FEWEST_ROWS, granule))
    block = granule * even_share(parts(most(loops[:1]), granule), wanted)
    stages = (pair for members in variants for pair in zip(members, loops))
    if asked := [k.schedule.block_length(rows) for k, rows in stages if "task" in k.asked]:
        block = granule * parts(min(asked), granule)
    for position, buffer in chain.scratch.items():
        buffer.row_length = lengths[position]
        buffer.length = THREADS * slot_length(block, lengths[position], buffer.dtype)

    def joined(members: Sequence[Kernel]) -> Kernel:
        *inner, last = (
            replace(kernel, schedule=_in_blocks(kernel, rows, block, granule, turn))
            for kernel, rows in zip(members, loops)
        )
        sources = tuple(dict.fromkeys(op for each in members for op in each.sources))
        name = " | ".join(dict.fromkeys(each.name for each in members))
        return replace(last, name=name, sources=sources, inner=tuple(inner))

    return list(map(joined, variants))


def _spent(members: Sequence[Kernel], chain: Chain) -> set[Buffer]:
    """The scratch that the first of these kernels may write over, as nothing reads it afterwards.

    The kernel must read each element just where it stores one, or in a reduction of the whole row.
    """
    (nest, *later), order = (each.nest for each in members), members[0].schedule.order
    last = nest.axes[-1]
    folds = (each for each in walk([nest.value]) if isinstance(each, FoldResult))
    if order[-1] is not last or any(last in each.free for each in folds):
        return set()
    read = [each for each in loads([nest.value]) if _buffer(each) in chain.scratch.values()]
    aligned = nest.aligned_loads().intersection(read)
    needed = [each for each in read if last in each.free and each not in aligned]
    needed += (each for reader in later for each in reader.accesses())
    return {*map(_buffer, aligned)} - {*map(_buffer, needed)}


def _buffer(access: Load) -> Buffer:
    return cast(Pointer, access.tensor).buffer


def slot_length(rows: int, row_length: Any, dtype: str) -> Any:
    """One thread's part of a scratch buffer, in whole cache lines."""
    line = CACHE_LINE // itemsize(dtype)
    return parts(rows * row_length, line) * line


def _outer(kernel: Kernel, rows: Var) -> Sequence[Var]:
    axes = kernel.nest.axes
    return axes[: next(n for n, axis in enumerate(axes) if axis is rows)]


def _can_join(kernel: Kernel, rows: Var) -> bool:
    schedule = kernel.schedule
    is_in_boxes = bool(schedule.fetched) and not kernel.nest.folds()
    is_plain = schedule.stores is Stores.CACHED and not is_in_boxes
    return is_plain and all(schedule.tile_length(each) == 1 for each in _outer(kernel, rows))


def _in_blocks(kernel: Kernel, rows: Var, block: int, granule: int, turn: int) -> Schedule:
    schedule, axes, outer = kernel.schedule, kernel.nest.axes, _outer(kernel, rows)
    lengths = {rows: block}
    for axis in axes[len(outer) + 1 :]:
        tile = schedule.tile_length(axis)
        lengths[axis] = tile * max(parts(min(most([axis]), _LONGEST_TASK), tile), 1)
    fetched = [e for e in schedule.fetched if not _buffer(e).is_scratch]
    split = {rows: granule} if block > granule else {}
    # Stages that share no operand among rows take turns, so that the rows stay in the first cache.
    takes_turns = turn < block and schedule.tile_length(rows) == 1 and schedule.panel is None
    schedule = replace(schedule, fetched=fetched, slab=None, split=split, turn=turn * takes_turns)
    return replace(schedule, block=lengths, task_order=axes, grows=False, rows=(rows, granule))
