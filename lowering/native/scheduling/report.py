"""A plan as the text that `relax-plan` prints."""

from collections.abc import Iterator, Mapping
from typing import cast

from ....dialects.te.expr import Load
from ..planning.memory import Buffer, Pointer
from ..planning.nest import address, size, sizes
from .notation import format_lengths, format_schedule
from .plan import Kernel, Plan
from .schedule import Stores


def format_plan(plan: Plan) -> str:
    arena = plan.arena()
    kinds = {
        "input": plan.inputs,
        "output": [buffer for buffer, _ in plan.outputs],
        "constant": plan.constants(),
        "temporary": arena.offsets,
    }
    names = {b: f"{kind}{n}" for kind, buffers in kinds.items() for n, b in enumerate(buffers)}
    lines: list[str] = []
    for number, kernel in enumerate(plan.kernels):
        lines.append(f"kernel {number}: {kernel.name}")
        lines += (f"  {key}: {value}" for key, value in _facts(kernel, names) if value)
    lines.append("buffers:")
    for buffer, name in names.items():
        place = f" at offset {arena.offsets[buffer]}" if buffer.is_temporary else ""
        lines.append(f"  {name}: {buffer.length} x {buffer.dtype}, {buffer.nbytes} bytes{place}")
    lines.append(f"arena: {arena.nbytes} bytes")
    return "".join(f"{line}\n" for line in lines)


def _facts(kernel: Kernel, names: Mapping[Buffer, str]) -> Iterator[tuple[str, str]]:
    nest, schedule = kernel.nest, kernel.schedule

    def describe(access: Load) -> str:
        pointer = cast(Pointer, access.tensor)
        offset = pointer.offset + address(access).constant
        name = f"{names[pointer.buffer]}[{offset}:]" if offset else names[pointer.buffer]
        if access is nest.target and schedule.stores is not Stores.CACHED:
            return f"{name} ({schedule.stores.name.lower()})"
        return f"{name} (packed)" if access is schedule.panel else name

    target, *loads = map(describe, nest.accesses())
    task = format_lengths(nest, lambda axis: min(schedule.block_length(axis), size(axis)))
    yield "ops", ", ".join(op.name for op in kernel.sources)
    yield "loops", format_lengths(nest, size) + " (serial)" * nest.is_serial
    yield "reductions", ", ".join("x".join(map(str, sizes(f.axes))) or "1" for f in nest.folds())
    yield "schedule", format_schedule(nest, schedule)
    yield "tasks", f"{schedule.tasks} of {task}" if nest.axes else "1"
    yield "reads", ", ".join(dict.fromkeys(loads))
    yield "writes", target
