"""Writing at indices that are known only at run time."""

from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.irdl import operand_def

from .. import te
from ..core.sizes import require
from ..core.types import Array, Sizes, TensorSpec, normalize_axis
from ..layout.axes import Axes
from ..rules.attributes import Attrs
from ..rules.builder import Operand, Value, as_values, emit
from ..rules.properties import int_prop, str_prop
from ..rules.registry import OpPattern, blame
from ..te import arithmetic
from ..te.bounds import clamp_index
from .base import Arrays, SingleResultOp, Tensors, Types, relax_op
from .checks import check_choice
from .index_tensors import (
    array_from_end,
    check_element_indices,
    check_index_tuples,
    element_axes,
    from_end,
    index_operand,
)
from .positions import count, splice

__all__ = ["ScatterElementsOp", "ScatterNDOp", "scatter_elements", "scatter_nd"]


_REDUCTIONS: dict[str, tuple[Callable[[te.Expr, te.Expr], te.Expr], np.ufunc]] = {
    "add": (arithmetic.add, np.add),
    "mul": (arithmetic.multiply, np.multiply),
    "max": (te.maximum, np.maximum),
    "min": (te.minimum, np.minimum),
}


class ScatterOp(SingleResultOp):
    """A copy of `data`, into which each element of `updates` is written in row-major order."""

    data = operand_def(TensorType)
    indices = operand_def(TensorType)
    updates = operand_def(TensorType)
    reduction = str_prop("update")

    PATTERN: ClassVar[OpPattern] = OpPattern.OPAQUE

    @classmethod
    def updates_shape(cls, data: TensorSpec, indices: TensorSpec, attrs: Attrs) -> Sizes:
        """Checks the indices, and gives the shape that the updates must have."""
        raise NotImplementedError

    @classmethod
    def target(cls, tensors: Tensors, attrs: Attrs, i: Sequence[te.Expr]) -> list[te.Expr]:
        """Where `updates[i]` goes, which may be out of range."""
        raise NotImplementedError

    @classmethod
    def numpy_targets(cls, arrays: Arrays, attrs: Attrs) -> Arrays:
        """For each axis of the data, indices that broadcast to the shape of the updates."""
        raise NotImplementedError

    @classmethod
    def infer(cls, types: Types, attrs: Attrs) -> TensorSpec:
        data, indices, updates = types
        check_choice(attrs, "reduction", ["update", *_REDUCTIONS])
        needed = TensorSpec(cls.updates_shape(data, indices, attrs), data.dtype)
        require(needed.is_equal(updates), f"the updates should be {needed}, but are {updates}")
        return data

    @classmethod
    def formula(cls, tensors: Tensors, attrs: Attrs) -> te.Tensor:
        data, _, updates = tensors

        def write(current: te.Tensor, *point: te.Expr) -> tuple[list[te.Expr], te.Expr]:
            bounded = list(zip(cls.target(tensors, attrs, point[1:]), data.shape))
            is_inside = te.all(*((index >= 0) & (index < size) for index, size in bounded))
            at = [clamp_index(index, size) for index, size in bounded]
            value = updates[point[1:]]
            if attrs.reduction != "update":
                value = _REDUCTIONS[attrs.reduction][0](current[at], value)
            return at, te.select(is_inside, value, current[at])

        # A skipped write still reads and stores an element, so empty data must run no steps.
        return te.update(data, [te.minimum(count(data.shape), 1), *updates.shape], write)

    @classmethod
    def reference(cls, arrays: Arrays, attrs: Attrs) -> Array:
        data, _, updates = arrays
        targets = [
            np.broadcast_to(each, updates.shape) for each in cls.numpy_targets(arrays, attrs)
        ]
        is_inside = np.ones(updates.shape, bool)
        for index, size in zip(targets, data.shape):
            is_inside &= (index >= 0) & (index < size)
        result, values = data.flatten(), updates[is_inside]
        positions = np.arange(data.size).reshape(data.shape)[tuple(t[is_inside] for t in targets)]
        positions = np.broadcast_to(positions, values.shape)
        if attrs.reduction == "update":
            np.put(result, positions, values)
        else:
            _REDUCTIONS[attrs.reduction][1].at(result, positions, values)
        return result.reshape(data.shape)


def _operands(
    op: type[ScatterOp], data: Operand, indices: Operand, updates: Operand
) -> list[Value]:
    with blame(op.name, "builder", _operands):
        data, updates = as_values(data, updates)
    return [data, index_operand(op, indices), updates]


@relax_op
class ScatterElementsOp(ScatterOp):
    """A copy of `data` with each of `updates` written where `gather_elements` would read it.

    `updates` has the shape of `indices`. `reduction` is `update`, where the last write wins, or
    `add`, `mul`, `max` or `min`. A negative index counts from the end, and a write that is still
    out of range is skipped.

    >>> run(ops.scatter_elements, [0, 0, 0], [2, 2, 9], [5, 6, 7], reduction="add")
    [0, 0, 11]
    """

    name = "relax.scatter_elements"
    axis = int_prop(0)

    @classmethod
    def updates_shape(cls, data: TensorSpec, indices: TensorSpec, attrs: Attrs) -> Sizes:
        check_element_indices(data, indices, attrs.axis)
        return indices.sizes

    @classmethod
    def target(cls, tensors: Tensors, attrs: Attrs, i: Sequence[te.Expr]) -> list[te.Expr]:
        data, indices, _ = tensors
        axis = normalize_axis(attrs.axis, data.ndim)
        return splice(i, axis, from_end(indices[i], data.shape[axis]))

    @classmethod
    def match_axes(cls, types: Types, attrs: Attrs) -> Axes:
        return element_axes(types, attrs.axis)

    @classmethod
    def numpy_targets(cls, arrays: Arrays, attrs: Attrs) -> Arrays:
        data, indices, _ = arrays
        targets: list[Array] = list(np.indices(indices.shape, sparse=True))
        targets[attrs.axis] = array_from_end(indices, data.shape[attrs.axis])
        return targets


def scatter_elements(
    data: Operand, indices: Operand, updates: Operand, axis: int = 0, reduction: str = "update"
) -> Value:
    operands = _operands(ScatterElementsOp, data, indices, updates)
    return emit(ScatterElementsOp, operands, axis=axis, reduction=reduction)


@relax_op
class ScatterNDOp(ScatterOp):
    """A copy of `data` with each slice of `updates` written where `gather_nd` would read it.

    `reduction` is `update`, where the last write wins, or `add`, `mul`, `max` or `min`. A negative
    index counts from the end, and a write that is still out of range is skipped.

    >>> run(ops.scatter_nd, [[1, 2], [3, 4]], [[-1]], [[8, 9]])
    [[1, 2], [8, 9]]
    """

    name = "relax.scatter_nd"

    @classmethod
    def updates_shape(cls, data: TensorSpec, indices: TensorSpec, attrs: Attrs) -> Sizes:
        return indices.sizes[:-1] + data.sizes[check_index_tuples(data, indices) :]

    @classmethod
    def target(cls, tensors: Tensors, attrs: Attrs, i: Sequence[te.Expr]) -> list[te.Expr]:
        data, indices, _ = tensors
        outer, sizes = indices.ndim - 1, data.shape[: indices.spec.shape[-1]]
        return [*(from_end(indices(*i[:outer], k), n) for k, n in enumerate(sizes)), *i[outer:]]

    @classmethod
    def match_axes(cls, types: Types, attrs: Attrs) -> str:
        return "its index tuples name axes by their position"

    @classmethod
    def numpy_targets(cls, arrays: Arrays, attrs: Attrs) -> Arrays:
        data, indices, updates = arrays
        outer, length = indices.ndim - 1, indices.shape[-1]
        tuples = indices.reshape(*indices.shape[:-1], *[1] * (data.ndim - length), length)
        chosen = [array_from_end(tuples[..., k], data.shape[k]) for k in range(length)]
        return [*chosen, *np.indices(updates.shape, sparse=True)[outer:]]


def scatter_nd(
    data: Operand, indices: Operand, updates: Operand, reduction: str = "update"
) -> Value:
    return emit(ScatterNDOp, _operands(ScatterNDOp, data, indices, updates), reduction=reduction)
