"""Checks that a function's dtypes are runnable and that it fits in memory, before it compiles."""

import math
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import IndexType, MemRefType, TensorType
from xdsl.ir import Block, Operation, SSAValue

from ...dialects.core.sizes import Check, symbols_of
from ...dialects.core.types import check_runnable, fits_in_memory
from ...dialects.errors import Error, describe_location, located
from ...dialects.rules.analysis import SizeAnalysis
from ..binary.machine import memory_limit


def check_memory(function: func.FuncOp) -> int:
    """The most bytes that are live at once. Refuses more than the limit, and unrunnable dtypes."""
    limit, live, peak = memory_limit(), 0, 0
    steps = [(function, function.args, ())] + [
        (op, op.results, dying)
        for block in function.body.blocks
        for op, dying in with_last_uses(block)
    ]
    for op, born, dying in steps:
        with located(op):
            name = f"@{function.sym_name.data}" if op is function else op.name
            try:
                live += sum(map(_bytes, born))
            except Error as error:
                raise Error(f"{name}: {error}") from None
            if live > limit:
                raise Error(
                    f"{name}: with {max(born, key=_bytes).type}, the program needs "
                    f"{live / 1e9:,.1f} GB of memory, past the limit of {limit / 1e9:,.1f} GB"
                )
            live, peak = live - sum(map(_bytes, dying)), max(peak, live)
    return peak


def result_checks(op: Operation, analysis: SizeAnalysis, limit: int) -> Iterator[Check]:
    """That no open result is too large, as far as its size is known before the op runs."""
    for result in op.results:
        spec = analysis.spec(result)
        is_known = all(cast(Any, s.key).value not in op.results for s in symbols_of(spec.sizes))
        if spec.size is None and is_known and (check := fits_in_memory(spec, limit)):
            yield check.by(op.name, describe_location(op.location))


def with_last_uses(block: Block) -> Iterator[tuple[Operation, list[SSAValue]]]:
    """Yields each op of a block, with the op results whose lifetime ends at it."""
    ops = list(block.ops)
    dying: dict[Operation, list[SSAValue]] = {op: [] for op in ops}
    last_user: dict[SSAValue, Operation] = {}
    for op in ops:
        used = (each for inner in op.walk() for each in inner.operands if each in last_user)
        last_user.update(dict.fromkeys([*used, *op.results], op))
    for value, op in last_user.items():
        dying[op].append(value)
    return iter(dying.items())


def _bytes(value: SSAValue) -> int:
    """The size of a value in bytes. An axis that is still `?` counts as 1."""
    if not isinstance(type := value.type, TensorType | MemRefType):
        return 0
    type = cast(TensorType[Any], type)
    count = math.prod(size if size >= 0 else 1 for size in type.get_shape())
    dtype = "int64" if isinstance(type.element_type, IndexType) else type.element_type
    return count * np.dtype(check_runnable(dtype)).itemsize
