"""The base of elementwise ops, and broadcasting for formulas."""

from collections.abc import Sequence
from typing import Any, ClassVar

from xdsl.dialects.builtin import TensorType
from xdsl.irdl import operand_def

from .. import te
from ..core.sizes import collecting_checks
from ..core.types import TensorSpec, broadcast_shapes, check_kind, same_dtype
from ..layout.axes import Axes, elementwise
from ..rules.attributes import Attrs
from ..rules.builder import Operand, Value, emit
from ..rules.registry import OpPattern
from ..te.expr import as_extent, as_size, same_extent
from .base import Arrays, SingleResultOp, Tensors, Types
from .numerics import widen, widen_array


def broadcast_extents(*shapes: Sequence[te.Extent]) -> list[te.Extent]:
    """The broadcast of `shapes`, which the op's type relation has checked."""
    with collecting_checks():
        return list(map(as_extent, broadcast_shapes(*(list(map(as_size, s)) for s in shapes))))


def broadcast_indices(
    shape: Sequence[te.Extent], extents: Sequence[te.Extent], indices: Sequence[te.Expr]
) -> list[te.Scalar]:
    """Where a tensor of `shape` holds the element at `indices` of its broadcast to `extents`."""
    skipped = len(indices) - len(shape)
    return [
        # A stride of 0 or 1 that is chosen at run time keeps the index affine.
        index if same_extent(size, extent) else index * te.cast(size != 1, "int64")
        for size, extent, index in zip(shape, extents[skipped:], indices[skipped:])
    ]


class ElementwiseOp(SingleResultOp):
    """An op whose operands broadcast, and whose formula is one of scalars.

    A subclass gives that function twice: as `element`, on `te` scalars, and as `numpy`, on arrays.
    Both take the operands, in their wide dtypes, and then the properties by name.
    """

    PATTERN: ClassVar[OpPattern] = OpPattern.BROADCAST
    KINDS: ClassVar[str] = "biuf"
    """The dtype kinds that the op accepts, as NumPy's letters."""

    @staticmethod
    def element(*values: Any, **attrs: Any) -> te.Scalar:
        raise NotImplementedError

    @staticmethod
    def numpy(*arrays: Any, **attrs: Any) -> Any:
        raise NotImplementedError

    @classmethod
    def scalar(cls, values: Sequence[te.Expr], attrs: Attrs) -> te.Scalar:
        """One element of the result, from one of each operand."""
        return cls.element(*map(widen, values), **attrs)

    @classmethod
    def result_dtype(cls, types: Types, attrs: Attrs) -> str:
        """Checks the operands' dtypes, and gives the result's."""
        check_kind(types[0], cls.KINDS)
        return same_dtype(types)

    @classmethod
    def infer(cls, types: Types, attrs: Attrs) -> TensorSpec:
        dtype = cls.result_dtype(types, attrs)
        return TensorSpec(broadcast_shapes(*(spec.sizes for spec in types)), dtype)

    @classmethod
    def formula(cls, tensors: Tensors, attrs: Attrs) -> te.Tensor:
        extents = broadcast_extents(*(tensor.shape for tensor in tensors))
        dtype = cls.result_dtype([tensor.spec for tensor in tensors], attrs)

        def element(*indices: te.Expr) -> te.Scalar:
            values = [each[broadcast_indices(each.shape, extents, indices)] for each in tensors]
            return te.cast(cls.scalar(values, attrs), dtype)

        return te.compute(extents, element)

    @classmethod
    def match_axes(cls, types: Types, attrs: Attrs) -> Axes | str:
        return elementwise(types)

    @classmethod
    def reference(cls, arrays: Arrays, attrs: Attrs) -> Any:
        return cls.numpy(*map(widen_array, arrays), **attrs)


class UnaryOp(ElementwiseOp):
    x = operand_def(TensorType)

    PATTERN: ClassVar[OpPattern] = OpPattern.ELEMWISE

    @classmethod
    def emit(cls, x: Operand) -> Value:
        return emit(cls, [x])


class FloatUnaryOp(UnaryOp):
    KINDS: ClassVar[str] = "f"


class BinaryOp(ElementwiseOp):
    x1 = operand_def(TensorType)
    x2 = operand_def(TensorType)

    @classmethod
    def emit(cls, x1: Operand, x2: Operand) -> Value:
        return emit(cls, [x1, x2])


class PredicateOp(ElementwiseOp):
    """An elementwise op whose result is bool."""

    @classmethod
    def result_dtype(cls, types: Types, attrs: Attrs) -> str:
        same_dtype(types)
        return "bool"
