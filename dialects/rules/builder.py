"""Builds IR from Python: values with operators, and `emit`, which every op's builder calls."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from xdsl.builder import Builder
from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import IndexType, IntegerAttr, LocationAttr, UnknownLoc
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint
from xdsl.utils.exceptions import VerifyException

from ..core.constant import ConstantOp
from ..core.errors import Error
from ..core.masks import refuse_masked, unmasked_array
from ..core.types import (
    Array,
    Shape,
    TensorSpec,
    as_shape,
    check_runnable,
    dtype_name,
    kind,
    normalize_axis,
)
from . import registry
from .attributes import Attrs, typed_number
from .inference import has_shape_in_result, infer, read_properties, to_properties


@dataclass
class Site:
    """Where new ops go, and the location that they are given."""

    builder: Builder
    location: LocationAttr

    def insert(self, op: Operation) -> Operation:
        op.location = self.location
        return self.builder.insert(op)


_SITE: ContextVar[Site] = ContextVar("site")


@contextmanager
def building(where: Block | Builder, location: LocationAttr | None = None) -> Generator[Site]:
    """Makes the `ops` builders insert through a builder, or at the end of a block."""
    builder = Builder(InsertPoint.at_end(where)) if isinstance(where, Block) else where
    token = _SITE.set(Site(builder, location or UnknownLoc()))
    try:
        yield _SITE.get()
    finally:
        _SITE.reset(token)


def current_site() -> Site:
    if (site := _SITE.get(None)) is None:
        raise Error("ops can be built only inside rx.trace or a legalizer")
    return site


def _operator(name: str, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    return lambda a, b: emit(f"relax.{name}", [b, a] if reflected else [a, b])


class Value:
    """A tensor in a program that is being built."""

    __array_ufunc__ = None  # makes `array + value` call `__radd__`

    def __init__(self, ssa: SSAValue) -> None:
        self.ssa = ssa
        self.spec = TensorSpec.from_type(ssa.type)

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> str:
        return self.spec.dtype

    @property
    def ndim(self) -> int:
        return self.spec.ndim

    def size(self, axis: int) -> int | Size:
        """The size of an axis, for the `shape` of another op, even if it is `?`."""
        axis = normalize_axis(axis, self.ndim)
        if (known := self.shape[axis]) is not None:
            return known
        site = current_site()
        position = site.insert(arith.ConstantOp(IntegerAttr(axis, IndexType())))
        return Size(site.insert(tensor.DimOp(self.ssa, position)).results[0])

    @property
    def sizes(self) -> list[int | Size]:
        return [self.size(axis) for axis in range(self.ndim)]

    def astype(self, dtype: Any) -> Value:
        return emit("relax.astype", [self], dtype=dtype)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("floor_mod"), _operator("floor_mod", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", True)
    __lshift__, __rshift__ = _operator("left_shift"), _operator("right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__ = cast(Any, _operator("equal"))
    __ne__ = cast(Any, _operator("not_equal"))
    __hash__ = object.__hash__

    def __neg__(self) -> Value:
        return emit("relax.negative", [self])

    def __pos__(self) -> Value:
        return self

    def __abs__(self) -> Value:
        return emit("relax.abs", [self])

    def __invert__(self) -> Value:
        return emit("relax.bitwise_not", [self])

    def __bool__(self) -> bool:
        raise Error(f"a traced {self.spec} has no truth value until it runs: use ops.where")

    def __repr__(self) -> str:
        return f"Value({self.spec})"


@dataclass(frozen=True)
class Size:
    """A size that is known at run time: an `index` value."""

    ssa: SSAValue


Operand = Value | Array | np.generic | float | Sequence[Any]
"""A value, or an array or number that becomes a constant."""

_DEFAULT_DTYPES = {"f": "float32", "i": "int64", "u": "uint64", "b": "bool"}


def as_value(operand: Operand, dtype: str | None = None) -> Value:
    """An operand as a value. Numbers and lists take `dtype`; values and arrays keep their own."""
    if isinstance(operand, Value):
        home, here = operand.ssa.owner, current_site().builder.insertion_point.block
        if home.get_toplevel_object() is not here.get_toplevel_object():
            raise Error(f"{operand} belongs to another trace")
        return operand
    if dtype == "bfloat16" and not isinstance(operand, np.ndarray):  # which NumPy lacks
        return emit("relax.astype", [as_value(operand, "float32")], dtype=dtype)
    array = operand if isinstance(operand, np.ndarray) else _literal(operand, dtype)
    return Value(current_site().insert(ConstantOp.of(array)).results[0])


def _literal(operand: Any, dtype: str | None) -> Array:
    refuse_masked(operand, "a constant")
    try:
        array = np.asanyarray(operand)
    except (ValueError, Error):
        array = np.array(None)
    array = unmasked_array(array, "a constant")
    if array.dtype.kind not in _DEFAULT_DTYPES:
        raise Error(f"an operand must be one tensor or number, but got {operand!r:.80}")
    if dtype is None and isinstance(operand, np.generic):
        return array
    target = check_runnable(dtype or _DEFAULT_DTYPES[array.dtype.kind])
    if kind(target) != "f":
        for number in np.unique(array):
            typed_number(number, target)
    with np.errstate(over="ignore"):
        return array.astype(target)


def as_values(*operands: Operand) -> list[Value]:
    """Operands as values, among which numbers take the dtype of the first tensor."""
    typed: list[Any] = [each for each in operands if isinstance(each, Value | np.ndarray)]
    typed += [each for each in operands if isinstance(each, np.generic)]
    typed += [np.float32(0) for each in operands if isinstance(each, float)]
    dtype = dtype_name(typed[0].dtype) if typed else None
    return [as_value(each, dtype) for each in operands]


def emit_all(
    op: str | type[Operation], operands: Sequence[Operand], /, **attrs: Any
) -> tuple[Value, ...]:
    """Adds an op, whose type relation gives the types of its results."""
    entry = registry.get(op if isinstance(op, str) else op.name)
    with registry.blame(entry.name, "builder", emit_all):
        if (op_class := entry.op_class) is None:
            raise Error("has rules, but was never registered or attached")
        values, sizes = as_values(*operands), list[SSAValue]()
        properties = to_properties(op_class, attrs)
        stored = read_properties(op_class, properties)
        if has_shape_in_result(op_class):
            shape, sizes = _split_shape(attrs.get("shape"))
            stored = Attrs(stored, shape=shape)
        results = infer(entry.name, [value.spec for value in values], stored)
        created = op_class.create(
            operands=[value.ssa for value in values] + sizes,
            result_types=[spec.to_type() for spec in results],
            properties=properties,
        )
        if not entry.name.startswith("relax."):
            try:
                created.verify_()
            except VerifyException as error:
                created.erase()
                raise Error(str(error)) from error
        return tuple(Value(result) for result in current_site().insert(created).results)


def emit(op: str | type[Operation], operands: Sequence[Operand], /, **attrs: Any) -> Value:
    """Adds an op that has one result."""
    (result,) = emit_all(op, operands, **attrs)
    return result


def call(name: str, /, *args: Operand, **attrs: Any) -> Any:
    """Emits any registered op, and gives its result, or a tuple if it has several."""
    results = emit_all(name, args, **attrs)
    return results[0] if len(results) == 1 else results


def _split_shape(shape: Any) -> tuple[Shape, list[SSAValue]]:
    refuse_masked(shape, "`shape`")
    if not isinstance(shape, list | tuple | np.ndarray):
        raise Error(f"`shape` must be a list of sizes, but is {shape!r}")
    sizes = list(cast(Sequence[Any], shape))
    if any(size is None for size in sizes):
        raise Error(f"`shape` needs `value.size(axis)` for each `?`, but is {shape!r}")
    static = as_shape([None if isinstance(size, Size) else size for size in sizes])
    return static, [size.ssa for size in sizes if isinstance(size, Size)]


def combine_sizes(
    op: type[arith.SignlessIntegerBinaryOperation], a: int | Size, b: int | Size
) -> Size:
    """Emits index arithmetic on two sizes."""

    def index(size: int | Size) -> SSAValue:
        if isinstance(size, Size):
            return size.ssa
        constant = arith.ConstantOp.from_int_and_width(int(size), IndexType())
        return current_site().insert(constant).results[0]

    return Size(current_site().insert(op(index(a), index(b))).results[0])
