"""Partial evaluation of a block while it is being built.

Converters emit ordinary ops, even for shape arithmetic. This follows behind them and works out
the elements of every tensor that does not depend on an input's elements. Where those depend on a
`?` size, they are held in an object array of `int` and `Size`. A `Size` is never negative.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, cast

import numpy as np
from xdsl.dialects import arith, func
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from ...dialects import ops
from ...dialects.core.constant import ConstantOp
from ...dialects.core.types import Array
from ...dialects.rules import registry
from ...dialects.rules.builder import Size, Value, as_value, combine_sizes
from ...dialects.rules.evaluate import evaluate
from ...dialects.rules.inference import specs_of

Extent = int | Size

_SMALL = 1 << 16
"""Elements up to which a result is computed even if it is larger than its operands."""


class _Unknown(Exception):
    """A `Size` cannot express the result."""


def _combine(
    fold: Callable[[int, int], int], op: type[arith.SignlessIntegerBinaryOperation]
) -> Callable[[Extent, Extent], Extent]:
    def combine(a: Extent, b: Extent) -> Extent:
        if isinstance(a, int) and isinstance(b, int):
            return fold(a, b)
        if any(isinstance(each, int) and each < 0 for each in (a, b)):
            raise _Unknown
        return combine_sizes(op, a, b)

    return combine


add_sizes = _combine(operator.add, arith.AddiOp)
multiply_sizes = _combine(operator.mul, arith.MuliOp)
divide_sizes = _combine(lambda a, b: a // b, arith.DivSIOp)
smaller_size = _combine(min, arith.MinSIOp)


def size_product(sizes: Iterable[Extent]) -> Extent:
    sizes = list(sizes)
    known = reduce(multiply_sizes, [each for each in sizes if isinstance(each, int)], 1)
    factors = [each for each in sizes if isinstance(each, Size)]
    return reduce(multiply_sizes, factors if factors and known == 1 else [*factors, known])


def _divide(a: Extent, b: Extent) -> Extent:
    if isinstance(b, Size) or b <= 0 or (isinstance(a, int) and a < 0):
        raise _Unknown
    return divide_sizes(a, b)


def _equal(a: Extent, b: Extent) -> bool:
    numbers = [each for each in (a, b) if isinstance(each, int)]
    if a == b or len(numbers) == 2 or min(numbers, default=0) < 0:
        return a == b
    raise _Unknown


def _choose(condition: bool, a: Extent, b: Extent) -> Extent:
    return a if condition else b


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "relax.add": add_sizes,
    "relax.multiply": multiply_sizes,
    "relax.divide": _divide,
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
        self._sizes: dict[tuple[SSAValue, int], Extent] = {}

    def size(self, value: Value, axis: int) -> Extent:
        """Like `value.size`, but the same `Size` each time, so that equal ones can cancel."""
        if (key := (value.ssa, axis)) not in self._sizes:
            self._sizes[key] = value.size(axis)
        return self._sizes[key]

    def to_tensor(self, sizes: Sequence[Extent]) -> Value:
        """Sizes as an int64 vector."""

        def scalar(size: Extent) -> Value | Array:
            if isinstance(size, int):
                return np.array(size, np.int64)
            count = ops.sum(ops.ones([size], "int64"))
            self._known[count.ssa] = np.array(size, object)
            return count

        if all(isinstance(size, int) for size in sizes):
            return as_value(np.array(sizes, np.int64))
        return ops.stack([scalar(size) for size in sizes])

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
        return [np.full(cast(Any, spec.shape), size_product(arrays[0].flat), object)]
    moved = arrays[: len(arrays) if op.name in _JOINS else 1 if op.name in _MOVES else 0]
    if any(array.dtype == object for array in arrays[len(moved) :]):
        raise _Unknown
    # An op that only moves elements is run on their positions in one table.
    table = np.concatenate([array.astype(object).ravel() for array in moved])
    starts = np.cumsum([0, *(array.size for array in moved)])
    positions = [start + np.arange(a.size).reshape(a.shape) for start, a in zip(starts, moved)]
    return [table[each] for each in evaluate(op, [*positions, *arrays[len(moved) :]])]
