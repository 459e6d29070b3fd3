"""Gives a kernel a second schedule for small sizes, where the first would pack an operand in vain.

Packing at run time copies the operand, which pays only if many rows then read it. One step of a
decoder has one row, and must not copy its keys and values again.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from ....dialects.core.sizes import SizeLike, maximum
from ....dialects.te.expr import Var
from ..planning.cpu import Cpu
from ..planning.nest import extent, stride
from .packing import is_fixed
from .plan import Kernel
from .schedule import Schedule, with_tasks
from .scheduler import runs_along
from .tasks import with_split

_FEWEST_ROWS_TO_PACK = 8


def variants(kernels: Sequence[Kernel], cpu: Cpu) -> list[list[Kernel]]:
    """The ways to run some adjacent kernels. At any sizes, the condition of just one holds."""
    others = [_without_packing(each, cpu) for each in kernels]
    changed = [old for old, new in zip(kernels, others) if new is not old]
    packs = maximum(0, *(_rows(each) >= _FEWEST_ROWS_TO_PACK for each in changed))
    if not changed or isinstance(packs, int):
        return [list(kernels)]
    return [
        [replace(each, condition=condition) for each in way]
        for way, condition in ((kernels, packs), (others, 1 - packs))
    ]


def _rows(kernel: Kernel) -> SizeLike:
    """How often each element of the packed operand is read."""
    return math.prod(map(extent, _row_axes(kernel)))


def _row_axes(kernel: Kernel) -> list[Var]:
    free = kernel.schedule.panel.free if kernel.schedule.panel is not None else ()
    return [axis for axis in kernel.nest.axes if axis not in free]


def _without_packing(kernel: Kernel, cpu: Cpu) -> Kernel:
    nest, panel, axis = kernel.nest, kernel.schedule.panel, kernel.schedule.lane_axis
    if panel is None or axis is None or isinstance(_rows(kernel), int):
        return kernel
    if is_fixed(panel):
        return kernel
    if stride(panel, axis) == 1:
        schedule = replace(kernel.schedule, panel=None)
    elif all(runs_along(fold, cpu.lanes([panel.dtype])) for fold in nest.folds()):
        schedule = with_split(nest, with_tasks(nest, Schedule(nest.axes)))
    else:
        return kernel
    schedule = replace(
        schedule, most_trips=dict.fromkeys(_row_axes(kernel), _FEWEST_ROWS_TO_PACK - 1)
    )
    return replace(kernel, schedule=schedule, role=".few_rows", asked=())
