"""Builds IR from Python: values with operators, and `emit`, which every op's builder calls."""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np
from xdsl.builder import Builder
from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import IndexType, IntegerAttr, LocationAttr, TensorType, UnknownLoc, i64
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.rewriter import InsertPoint
from xdsl.traits import is_side_effect_free
from xdsl.utils.exceptions import VerifyException

from ..core.affine import Affine, Symbol
from ..core.constant import ConstantOp
from ..core.dtypes import computable
from ..core.masked_arrays import refuse_masked, unmasked_array
from ..core.polynomials import compute
from ..core.sizes import Check, Dim, Origin, Size, SizeLike, handling_checks, symbols_of
from ..core.types import (
    Array,
    Shape,
    Sizes,
    TensorSpec,
    check_runnable,
    dtype_name,
    kind,
    normalize_axis,
)
from ..errors import Error
from ..te.expr import Tensor
from . import registry
from .attributes import Attrs, typed_number
from .index_ops import IndexWriter, Term
from .inference import (
    Known,
    call_key,
    has_shape_in_result,
    infer,
    map_entries,
    read_properties,
    size_attrs,
    sizes_in,
    to_properties,
    with_marks,
)
from .size_origins import opaque, origin_of, spec_of, with_origins


@dataclass
class Site:
    """Where new ops go, and the location that they are given."""

    builder: Builder
    location: LocationAttr
    parent: Site | None = None
    """The site of the op whose region this is."""
    captured: dict[Size, SSAValue] | None = None
    """In a block that is not yet part of a program, the argument for each size from outside."""
    inserted: dict[Hashable, Operation] | None = None
    """If set, the ops inserted so far. A new op that equals one of them is replaced by that one."""
    known: Callable[[SSAValue], Known] | None = None
    """Gives the sizes of values, in a program that the builders did not make."""
    forms: dict[Hashable, _Form] = field(default_factory=dict[Hashable, "_Form"])
    """The outcome of each distinct call of `emit_all`. Models repeat their layers."""
    checks: list[Check] = field(default_factory=list[Check])
    """What the ops so far require of sizes. The IR omits it, since lowering finds it again."""
    _written: dict[Any, Term] = field(default_factory=dict[Any, Term])

    def __post_init__(self) -> None:
        if self.parent:
            self.forms, self.checks = self.parent.forms, list(self.parent.checks)

    @cached_property
    def _writer(self) -> IndexWriter:
        return IndexWriter(lambda op: self.insert(op).results[0])

    def insert(self, op: Operation) -> Operation:
        key = op.name, tuple(op.operands), op.result_types, *op.properties.items()
        if (inserted := self.share(None if op.attributes else key, lambda: op)) is not op:
            op.erase()
        return inserted

    def share(self, key: Hashable, create: Callable[[], Operation]) -> Operation:
        """Inserts a new op, unless one stands for `key`. No op stands for `None`."""
        shared = None if key is None else self.inserted
        if shared is not None and (earlier := shared.get(key)) is not None:
            return earlier
        op = create()
        if shared is not None and not op.regions and is_side_effect_free(op):
            shared[key] = op
        op.location = self.location
        return self.builder.insert(op)

    def knows_from_outside(self, size: SizeLike) -> bool:
        """Whether a size is known before the expansion that is being built here runs."""
        keys = (each.key for each in symbols_of([size]))
        return all(isinstance(key, Origin) and not self.sees(key.value) for key in keys)

    def sees(self, value: object) -> bool:
        """Whether a value is of this block, or of a region around it."""
        if not isinstance(value, SSAValue):
            return False
        home = value.owner if isinstance(value.owner, Block) else value.owner.parent
        block = self.builder.insertion_point.block
        while block is not None:
            if block is home or (home and block.parent and block.parent is home.parent):
                return True
            block = block.parent_block()
        return self.parent is not None and self.parent.sees(cast(object, value))

    def describe(self, value: SSAValue) -> Known:
        """A tensor's type and sizes, or an index's value."""
        if self.known:
            return self.known(value)
        return self.parent.describe(value) if self.parent else spec_of(value)

    def value(self, ssa: SSAValue) -> Value:
        """An xDSL tensor as a value with sizes and operators."""
        if not isinstance(ssa.type, TensorType):
            raise Error(f"an operand must be a tensor, but is a value of the type {ssa.type}")
        return Value(ssa, cast(TensorSpec, self.describe(ssa)))

    def index(self, size: SizeLike) -> SSAValue:
        """A size as an `index` value, which is computed here if it has not been."""
        return self._writer.index(self._write(size))

    def condition(self, holds: SizeLike) -> SSAValue:
        """A condition on sizes as an `i1`."""
        return self._writer.condition(self._write(holds))

    def _write(self, size: SizeLike) -> Term:
        if not isinstance(size, Size):
            return size
        if not any(self.sees(origin_of(each).value) for each in size.symbols):
            return self._capture(size)
        return compute(size.affine, self._measure, self._writer.apply, self._written)

    def _measure(self, symbol: Symbol) -> SSAValue:
        origin = origin_of(symbol)
        if not self.sees(origin.value):
            return self._capture(Size(Affine({symbol: 1})))
        return self._writer.measure(origin, origin.value)

    def _capture(self, size: Size) -> SSAValue:
        if self.parent:
            return self.parent._capture(size)
        if self.captured is None:
            raise Error(f"the size `{size}` belongs to another trace, or to a branch or loop in it")
        if size not in self.captured:
            block = self.builder.insertion_point.block
            self.captured[size] = block.insert_arg(IndexType(), len(block.args))
        return self.captured[size]


_MOST_COMPARED_ELEMENTS = 64
"""Larger constants are not shared, since comparing them would take long."""
_SITE: ContextVar[Site | None] = ContextVar("site")
"""Where the builders insert ops, or `None` while a formula runs."""


@contextmanager
def building(
    where: Block | Builder, location: LocationAttr | None = None, parent: Site | None = None
) -> Generator[Site]:
    """Makes the `ops` builders insert through a builder, or at the end of a block."""
    builder = Builder(InsertPoint.at_end(where)) if isinstance(where, Block) else where
    token = _SITE.set(site := Site(builder, location or UnknownLoc(), parent))
    try:
        yield site
    finally:
        _SITE.reset(token)


@contextmanager
def in_formula() -> Generator[None]:
    """Makes the builders that users call give `te` tensors."""
    token = _SITE.set(None)
    try:
        yield
    finally:
        _SITE.reset(token)


def is_for_formula(arguments: Sequence[Any]) -> bool:
    """Whether a builder is called in a formula, or on `te` tensors outside any program."""
    if (site := _SITE.get(...)) is not ...:
        return site is None
    nested = (cast(Any, each) if isinstance(each, list | tuple) else [each] for each in arguments)
    return any(isinstance(each, Tensor) for items in nested for each in items)


def current_site() -> Site:
    if (site := _SITE.get(None)) is None:
        raise Error("ops can be built only inside rx.trace, rx.building, a rewrite or a legalizer")
    return site


def _operator(name: str, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    return lambda a, b: emit(f"relax.{name}", [b, a] if reflected else [a, b])


class Value:
    """A tensor in a program that is being built."""

    __array_ufunc__ = None  # makes `array + value` call `__radd__`

    def __init__(self, ssa: SSAValue, spec: TensorSpec | None = None) -> None:
        """`spec` relates the open sizes to those of other values."""
        self.ssa = ssa
        self.spec = spec or spec_of(ssa)

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> str:
        return self.spec.dtype

    @property
    def ndim(self) -> int:
        return self.spec.ndim

    @property
    def struct_info(self) -> TensorSpec:
        """TVM's name for `spec`, which its legalizers use."""
        return self.spec

    def size(self, axis: int) -> SizeLike:
        """The size of an axis, as an expression if it is open."""
        return self.spec.sizes[normalize_axis(axis, self.ndim)]

    @property
    def sizes(self) -> list[SizeLike]:
        return list(self.spec.sizes)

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
    __hash__ = object.__hash__

    def __eq__(self, other: Any) -> Value:  # pyright: ignore[reportIncompatibleMethodOverride]
        return emit("relax.equal", [self, other])

    def __ne__(self, other: Any) -> Value:  # pyright: ignore[reportIncompatibleMethodOverride]
        return emit("relax.not_equal", [self, other])

    def __neg__(self) -> Value:
        return emit("relax.negative", [self])

    def __pos__(self) -> Value:
        return self

    def __abs__(self) -> Value:
        return emit("relax.abs", [self])

    def __invert__(self) -> Value:
        return emit("relax.bitwise_not", [self])

    def __bool__(self) -> bool:
        raise Error(
            f"a traced {self.spec} has no truth value until it runs: use ops.where or ops.cond"
        )

    def __repr__(self) -> str:
        return f"Value({self.spec})"


Operand = Value | SSAValue | Array | np.generic | float | Size | Sequence[Any]
"""A value, an array or number that becomes a constant, or a size that becomes a scalar."""

_FAR = 1 << 60
"""Exporters write the largest int64 for "to the end", to which nothing could be added."""

_DEFAULT_DTYPES = {"f": "float32", "i": "int64", "u": "uint64", "b": "bool"}


def as_value(operand: Operand, dtype: str | None = None) -> Value:
    """An operand as a value. Numbers and lists take `dtype`; values and arrays keep their own."""
    if isinstance(operand, SSAValue):
        operand = current_site().value(operand)
    if isinstance(operand, Value):
        if not current_site().sees(operand.ssa):
            raise Error(f"{operand} belongs to another trace, or to a branch or loop in it")
        return operand
    if isinstance(operand, Size):
        value = tensor_of_sizes([operand], ())
        return value if dtype in (None, value.dtype) else value.astype(dtype)
    array = operand if isinstance(operand, np.ndarray) else _literal(operand, dtype)
    is_small = type(array) is np.ndarray and array.size <= _MOST_COMPARED_ELEMENTS
    key = (array.dtype, array.shape, array.tobytes()) if is_small else None
    constant = current_site().share(key, lambda: ConstantOp.of(array)).results[0]
    return Value(constant, TensorSpec.from_type(constant.type))


def tensor_of_sizes(sizes: Sequence[SizeLike], shape: Sequence[int]) -> Value:
    """An int64 tensor of `shape` whose elements, in row-major order, are `sizes`."""
    site = current_site()
    elements = [site.insert(arith.IndexCastOp(site.index(each), i64)).results[0] for each in sizes]
    op = tensor.FromElementsOp.create(operands=elements, result_types=[TensorType(i64, shape)])
    return Value(site.insert(op).results[0])


def size_from(
    value: Value, *position: SizeLike, name: str | None = None, low: int = -_FAR, high: int = _FAR
) -> SizeLike:
    """An element of an integer tensor, clamped, as a size that depends on the data."""
    site = current_site()
    wide = value if value.dtype == "int64" else value.astype("int64")
    element = site.insert(tensor.ExtractOp(wide.ssa, [site.index(i) for i in position], i64))
    for clamp, bound in ((arith.MinSIOp, high), (arith.MaxSIOp, low)):
        element = site.insert(
            clamp(element, site.insert(arith.ConstantOp(IntegerAttr(bound, i64))))
        )
    size = site.insert(arith.IndexCastOp(element, IndexType())).results[0]
    size.name_hint = name
    return opaque(size)


def _literal(operand: Any, dtype: str | None) -> Array:
    refuse_masked(operand, "a constant")
    try:
        array = np.asanyarray(operand)
    except (ValueError, Error):
        array = np.array(None)
    array = unmasked_array(array, "a constant")
    if computable(array).dtype.kind not in _DEFAULT_DTYPES:
        raise Error(f"an operand must be one tensor or number, but got {operand!r:.80}")
    if dtype is None and isinstance(operand, np.generic):
        return array
    array = computable(array)
    target = check_runnable(dtype or _DEFAULT_DTYPES[array.dtype.kind])
    if kind(target) != "f":
        for number in np.unique(array):
            typed_number(number, target)
    with np.errstate(all="ignore"):
        return array.astype(target)


def as_values(*operands: Operand) -> list[Value]:
    """Operands as values, among which numbers take the dtype of the first tensor."""
    operands = tuple(as_value(each) if isinstance(each, SSAValue) else each for each in operands)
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
        values, site = as_values(*operands), current_site()
        types = [value.spec for value in values]
        key = op_class, entry.type_relation, call_key(types, attrs)
        if (form := site.forms.get(key)) is None:
            with handling_checks(site.checks.append):
                form = site.forms[key] = _Form.resolve(entry.name, op_class, types, attrs)
        given = (*(value.ssa for value in values), *map(site.index, form.sizes))
        made = site.share((form, given), lambda: form.create(given))
        return values_of(made, form.results)


@dataclass(frozen=True, eq=False)
class _Form:
    """All of an op but its operands. The calls with equal types and attributes share one."""

    op_class: type[IRDLOperation]
    properties: dict[str, Attribute]
    sizes: Sequence[Size]
    """The open sizes in its attributes, which become its last operands."""
    results: Sequence[TensorSpec]

    @staticmethod
    def resolve(
        name: str, op_class: type[IRDLOperation], types: list[TensorSpec], attrs: dict[str, Any]
    ) -> _Form:
        properties = to_properties(op_class, with_marks(op_class, attrs))
        stored = read_properties(op_class, properties)
        if has_shape_in_result(op_class):
            stored = Attrs(stored, shape=_checked_shape(attrs.get("shape")))
        elif sizes_in(op_class, attrs):
            given = {name: attrs.get(name, stored[name]) for name in size_attrs(op_class)}
            stored = Attrs(stored, **{name: map_entries(v, _plain) for name, v in given.items()})
        results = infer(name, types, stored)
        return _Form(op_class, properties, sizes_in(op_class, stored), results)

    def create(self, operands: Sequence[SSAValue]) -> Operation:
        types = [spec.to_type() for spec in self.results]
        op = self.op_class.create(operands=operands, result_types=types, properties=self.properties)
        if not op.name.startswith("relax."):
            try:
                op.verify_()
            except VerifyException as error:
                op.erase()
                raise Error(str(error)) from error
        return op


def _plain(entry: Any) -> Any:
    return int(cast(int, entry)) if isinstance(entry, np.integer) else entry


def values_of(op: Operation, specs: Sequence[TensorSpec]) -> tuple[Value, ...]:
    return tuple(map(Value, op.results, with_origins(op.results, specs)))


def emit(op: str | type[Operation], operands: Sequence[Operand], /, **attrs: Any) -> Value:
    """Adds an op that has one result."""
    (result,) = emit_all(op, operands, **attrs)
    return result


def call(name: str, /, *args: Operand, **attrs: Any) -> Any:
    """Emits any registered op, and gives its result, or a tuple if it has several."""
    results = emit_all(name, args, **attrs)
    return results[0] if len(results) == 1 else results


def _checked_shape(shape: Any) -> Sizes:
    refuse_masked(shape, "`shape`")
    if not isinstance(shape, list | tuple | np.ndarray):
        raise Error(f"`shape` must be a list of sizes, but is {shape!r}")
    sizes = list(cast(Sequence[Any], shape))
    if any(size is None or isinstance(size, str | Dim) for size in sizes):
        raise Error(f"`shape` needs `value.size(axis)` for each `?`, but is {shape!r}")
    return TensorSpec(sizes).sizes
