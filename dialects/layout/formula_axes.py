"""Derives a formula's fusion pattern and its `Axes` from the indices that it reads.

In `out[i, j] = sum(x[j, k] * w[i + k])`, the axes indexed by `j` correspond element by element.
Those indexed by `i` correspond too, but the op slides along them, and it reduces along `k`. The
result only guides layout planning: an op that stores its layouts is correct in any of them.
"""

from collections.abc import Sequence
from itertools import product

from ..rules.registry import OpPattern
from ..te.expr import Expr, FoldResult, Tensor, Var, loads, walk
from ..te.tensor import schedule
from .axes import Axes

_Axis = tuple[Tensor, int]


class _Groups:
    """Disjoint sets of corresponding axes. No set holds two axes of one tensor."""

    def __init__(self) -> None:
        self._groups: dict[_Axis, dict[Tensor, int]] = {}

    def _group(self, axis: _Axis) -> dict[Tensor, int]:
        return self._groups.setdefault(axis, dict([axis]))

    def label(self, axis: _Axis) -> int:
        return id(self._group(axis))

    def join(self, a: _Axis, b: _Axis) -> bool:
        kept, merged = self._group(a), self._group(b)
        if kept.keys().isdisjoint(merged):
            kept.update(merged)
            self._groups.update(dict.fromkeys(merged.items(), kept))
        return self._group(a) is self._group(b)


def axes_of(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Axes:
    groups, along = _Groups(), list[_Axis]()
    for tensor in reversed(schedule(outputs)):
        if tensor.stage is None:
            continue
        own: dict[Var, _Axis] = {loop: (tensor, i) for i, loop in enumerate(tensor.stage.axes)}
        reduced: dict[Expr, _Axis] = {}
        for read in loads(tensor.stage.expressions):
            for position, index in enumerate(read.operands):
                axis, partners = (read.tensor, position), [own[v] for v in own if v in index.free]
                is_joined = len(partners) == 1 and groups.join(partners[0], axis)
                if isinstance(index, Var) and not partners:
                    groups.join(reduced.setdefault(index, axis), axis)
                if not (is_joined and isinstance(index, Var)):
                    along += [axis, *partners]

    numbers: dict[int, int] = {}

    def label(axis: _Axis) -> int:
        return numbers.setdefault(groups.label(axis), len(numbers))

    operands, results = (
        [[label((tensor, position)) for position in range(tensor.ndim)] for tensor in tensors]
        for tensors in (inputs, outputs)
    )
    worked_along = {numbers[n] for n in map(groups.label, along) if n in numbers}
    for operand, result in product(operands, results):
        worked_along |= _pair_replaced_axis(operand, result, [*operands, *results])
    return Axes(operands, results, worked_along)


def _pair_replaced_axis(operand: list[int], result: list[int], every: list[list[int]]) -> set[int]:
    """Gives a result axis the label of the operand axis that it replaces, as in a convolution."""
    changed = [(old, new) for old, new in zip(operand, result) if old != new]
    if not len(operand) == len(result) > 2 or len(changed) != 1:
        return set()
    ((old, new),) = changed
    for labels in every:
        if new in labels and old not in labels:
            labels[labels.index(new)] = old
    return {old}


def pattern_of(outputs: Sequence[Tensor]) -> OpPattern:
    """The pattern of the formula's most general stage."""
    return max(map(_stage_pattern, schedule(outputs)), default=OpPattern.ELEMWISE)


def _stage_pattern(tensor: Tensor) -> OpPattern:
    if (stage := tensor.stage) is None:
        return OpPattern.ELEMWISE
    if folds := [node for node in walk(stage.expressions) if isinstance(node, FoldResult)]:
        is_contraction = any(len({read.tensor for read in loads([fold])}) > 1 for fold in folds)
        return OpPattern.OUT_ELEMWISE_FUSABLE if is_contraction else OpPattern.COMM_REDUCE
    positions: dict[Expr, int] = {axis: position for position, axis in enumerate(stage.axes)}
    pattern = OpPattern.ELEMWISE
    for read in loads(stage.expressions):
        order = [positions.get(index, -1) for index in read.operands if index.free]
        if -1 in order or order != sorted(set(order)):
            return OpPattern.INJECTIVE
        if not len(order) == len(read.operands) == tensor.ndim:
            pattern = OpPattern.BROADCAST
    return pattern
