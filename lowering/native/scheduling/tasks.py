"""Divides a kernel into tasks, for the sizes and the number of threads of one run.

A schedule's own tasks suit one or two threads. For more, they are cut shorter along the loops of
its `split`. A task is always whole tiles, so no value depends on the number of threads.

The arithmetic here takes `int`s, or run-time values that have the same operators.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ....dialects.te.expr import Var
from ..planning.nest import LoopNest, most, size
from .schedule import Length, Schedule, even_share, grown_tasks, parts, positive, row_axes, smaller

FEW_THREADS = 2
"""With up to this many threads, the schedule's own tasks are used."""
_LEAST_TASK_STEPS = 1 << 11
"""The vector operations below which a task is not cut, even for idle threads."""
_TASKS_PER_THREAD = 4
"""With several tasks each, the threads finish at about the same time."""


def with_split(nest: LoopNest, schedule: Schedule) -> Schedule:
    """Lets tasks be cut wherever the parts still have enough work."""
    least = grown_tasks(nest, schedule, size, _LEAST_TASK_STEPS)
    for axis in row_axes(nest):
        del least[axis]

    def longest(axis: Var) -> int:
        return most([axis]) if schedule.grows else schedule.block_length(axis)

    return replace(schedule, split={a: n for a, n in least.items() if 2 * n <= longest(a)})


def usual_lengths(nest: LoopNest, schedule: Schedule, length: Length) -> dict[Var, Any]:
    """A task's length along each loop, on one or two threads."""
    if schedule.grows:
        return grown_tasks(nest, schedule, length)
    lengths: dict[Var, Any] = {axis: schedule.block_length(axis) for axis in nest.axes}
    for axis in (each for each in nest.axes if each.is_open):
        step = schedule.granule(axis)
        lengths[axis] = step * even_share(parts(length(axis), step), lengths[axis] // step)
    return lengths


def split_lengths(
    schedule: Schedule, usual: Mapping[Var, Any], length: Length, threads: Any
) -> dict[Var, Any]:
    """Cuts the usual lengths, outermost loop first, until there are enough for many threads."""
    lengths, wanted = dict(usual), _TASKS_PER_THREAD * threads
    for axis in (each for each in schedule.order if each in schedule.split):
        # The stages of a chain must agree, even if one of them is empty.
        tasks = math.prod(positive(parts(length(a), n)) for a, n in lengths.items())
        needed, possible = parts(wanted, tasks), lengths[axis] // schedule.split[axis]
        cuts, step = positive(smaller(needed, possible)), schedule.granule(axis)
        lengths[axis] = step * parts(lengths[axis] // step, cuts)
    return lengths


def task_count(lengths: Mapping[Var, Any], length: Length) -> Any:
    return math.prod(parts(length(axis), each) for axis, each in lengths.items())
