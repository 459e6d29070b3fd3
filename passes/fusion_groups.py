"""The attributes that mark fusion groups: as functions, and on the ops once those are inlined."""

from collections.abc import Iterable

from xdsl.dialects.builtin import IntegerAttr, TensorType, i64
from xdsl.ir import Attribute, Operation

FUSED = "relax.fused"
"""On a function: its ops may fuse with each other, and with no op outside it."""
GROUP = "relax.group"
"""On an inlined op: the number of its group. Ops with different numbers never fuse.

An op without one, such as a transform that layout planning adds later, may join any group.
"""
SCHEDULE = "relax.schedule"


def is_fused(function: Operation) -> bool:
    return FUSED in function.attributes


def group_of(op: Operation) -> Attribute | None:
    return op.attributes.get(GROUP)


def mark_group(ops: Iterable[Operation], number: int, function: Operation | None = None) -> None:
    """Gives the tensor ops that have no group yet this one, and the function's schedule."""
    marks: dict[str, Attribute] = {GROUP: IntegerAttr(number, i64)}
    if function and SCHEDULE in function.attributes:
        marks[SCHEDULE] = function.attributes[SCHEDULE]
    for op in (inner for each in ops for inner in each.walk()):
        if group_of(op) is None and any(isinstance(each, TensorType) for each in op.result_types):
            op.attributes = marks | op.attributes
