"""Partial evaluation of a block while it is being built.

Converters emit ordinary ops, even for shape arithmetic. This follows behind them and works out
the elements of every tensor that does not depend on an input's elements. Where those depend on a
`?` size, they are held in an object array of `int` and `Size`.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from ...dialects.core import sizes
from ...dialects.core.constant import ConstantOp
from ...dialects.core.sizes import Size
from ...dialects.core.types import Array
from ...dialects.rules import registry
from ...dialects.rules.builder import Value, as_value, tensor_of_sizes
from ...dialects.rules.evaluate import evaluate
from ...dialects.rules.inference import specs_of

Extent = int | Size

_SMALL = 1 << 16
"""Elements up to which a result is computed even if it is larger than its operands."""


class _Unknown(Exception):
    """A `Size` cannot express the result."""


def _equal(a: Extent, b: Extent) -> bool:
    if isinstance(answer := sizes.equal(a, b), Size):
        raise _Unknown
    return bool(answer)


def _choose(condition: bool, a: Extent, b: Extent) -> Extent:
    return a if condition else b


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "relax.add": operator.add,
    "relax.subtract": operator.sub,
    "relax.multiply": operator.mul,
    "relax.divide": sizes.truncating_divide,
    "relax.equal": _equal,
    "relax.where": _choose,
}
_JOINS = {"relax.concat", "relax.stack"}
_MOVES = {
    f"relax.{name}"
    for name in (
        "broadcast_to",
        "expand_dims",
        "reshape",
        "split",
        "squeeze",
        "strided_slice",
        "take",
    )
}


class PartialEvaluator:
    def __init__(self, block: Block) -> None:
        self._block = block
        self._last: Operation | None = None
        self._known: dict[SSAValue, Array] = {}

    def to_tensor(self, elements: Sequence[Extent]) -> Value:
        """Sizes as an int64 vector."""
        if all(isinstance(size, int) for size in elements):
            return as_value(np.array(elements, np.int64))
        vector = tensor_of_sizes(elements, [len(elements)])
        self._known[vector.ssa] = np.array(elements, object)
        return vector

    def elements(self, value: Value) -> Array | None:
        """The elements of a value, if they are known."""
        self._catch_up()
        return self._known.get(value.ssa)

    def finish(self, results: Sequence[SSAValue]) -> None:
        """Returns `results`, replaces what is known by constants, and drops what is then unused."""
        self._catch_up()
        self._block.add_op(func.ReturnOp(*results))
        for op in reversed(list(self._block.ops)):
            for result in () if isinstance(op, ConstantOp) else op.results:
                array = self._known.pop(result, None)
                if result.first_use and array is not None and array.dtype != object:
                    constant = ConstantOp.of(array)
                    constant.location = op.location
                    Rewriter.insert_op(constant, InsertPoint.before(op))
                    result.replace_all_uses_with(constant.result)
            if is_trivially_dead(op):
                Rewriter.erase_op(op)
        self._known.clear()

    def _catch_up(self) -> None:
        while op := self._last.next_op if self._last else self._block.first_op:
            self._last = op
            if op.name.startswith("relax.") and all(each in self._known for each in op.operands):
                arrays = [self._known[each] for each in op.operands]
                self._known.update(zip(op.results, _compute(op, arrays)))


def _compute(op: Operation, arrays: Sequence[Array]) -> list[Array]:
    """The results of an op, or none if they are better left to run time."""
    if isinstance(op, ConstantOp):
        return evaluate(op, [])
    specs = specs_of(op.results)
    budget = max(_SMALL, sum(array.size for array in arrays))
    if registry.lookup(op.name, registry.STATEFUL) or any((s.size or 0) > budget for s in specs):
        return []
    if all(array.dtype != object for array in arrays):
        return evaluate(op, arrays)
    try:
        results = [np.asarray(each, object) for each in _compute_sizes(op, arrays)]
    except _Unknown:
        return []
    return [
        each if any(isinstance(size, Size) for size in each.flat) else each.astype(spec.dtype)
        for each, spec in zip(results, specs)
    ]


def _compute_sizes(op: Operation, arrays: Sequence[Array]) -> list[Any]:
    if op.name in _ARITHMETIC:
        elementwise = np.frompyfunc(_ARITHMETIC[op.name], len(arrays), 1)
        return [elementwise(*(array.astype(object) for array in arrays))]
    spec = specs_of(op.results)[0]
    if op.name == "relax.astype" and spec.dtype in ("int32", "int64"):
        return list(arrays)
    if op.name == "relax.prod" and spec.size == 1:
        return [np.full(cast(Any, spec.shape), math.prod(arrays[0].flat), object)]
    moved = arrays[: len(arrays) if op.name in _JOINS else 1 if op.name in _MOVES else 0]
    if any(array.dtype == object for array in arrays[len(moved) :]):
        raise _Unknown
    # An op that only moves elements is run on their positions in one table.
    table = np.concatenate([array.astype(object).ravel() for array in moved])
    starts = np.cumsum([0, *(array.size for array in moved)])
    positions = [start + np.arange(a.size).reshape(a.shape) for start, a in zip(starts, moved)]
    return [table[each] for each in evaluate(op, [*positions, *arrays[len(moved) :]])]
