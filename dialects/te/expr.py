"""The nodes of a formula: scalar expressions, and the tensors that they read and define.

Expressions are an immutable graph in which equal structure is one object.

`==` builds a comparison, so ask `a is b` to learn whether two expressions are the same.
Integer expressions know an interval, `low` to `high`, that holds their value.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, wraps
from typing import Any, Protocol, TypeVar, cast
from weakref import WeakValueDictionary, ref

import numpy as np
from xdsl.ir import Operation

from ..core.affine import once
from ..core.dtypes import integer_range, is_float, is_narrow, wide_dtype
from ..core.limits import MAX_EXPRESSION_DEPTH
from ..core.masked_arrays import refuse_masked
from ..core.sizes import Size, SizeLike
from ..core.types import TensorSpec, check_runnable
from ..errors import Error
from . import primitives
from .primitives import COMPARISONS, folding

INDEX = "int64"
_LARGEST_POSITION = 1 << 62
_MOST_POSITIONAL_REACH = 1 << 32
OPERATORS: dict[str, Callable[[Any, Any], Expr]] = {}
"""What Python's operators build, by name. `arithmetic` defines them on top of these nodes."""


def _operator(name: str, reflected: bool = False) -> Callable[[Expr, Scalar], Expr]:
    def method(self: Expr, other: Scalar) -> Expr:
        function = OPERATORS[name]
        return function(other, self) if reflected else function(self, other)

    return method


class Expr:
    """A scalar of some dtype, computed from loop variables and elements of tensors."""

    __array_ufunc__ = None  # makes `np.float32(2) * expr` call `__rmul__`

    def __init__(self, dtype: str, operands: tuple[Expr, ...] = ()) -> None:
        self.dtype = dtype
        self.operands = operands
        self.free: frozenset[Var] = frozenset()
        """The variables that the value depends on."""
        self.is_open = False
        """Whether the value depends on a size or extent that is known only at run time."""
        self.memo: dict[object, Any] = {}
        """The cached results of functions of this node. See `per_node`."""
        self.depth = 1
        for each in operands:
            self.free = self.free | each.free if self.free else each.free
            self.is_open |= each.is_open
            self.depth = max(self.depth, each.depth + 1)
        self.low, self.high = (0, 0) if is_float(dtype) else integer_range(dtype)
        if self.depth > MAX_EXPRESSION_DEPTH:
            raise Error(f"a formula nests deeper than the limit of {MAX_EXPRESSION_DEPTH}")

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("floormod"), _operator("floormod", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", True)
    __lshift__, __rlshift__ = _operator("shift_left"), _operator("shift_left", True)
    __rshift__, __rrshift__ = _operator("shift_right"), _operator("shift_right", True)
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)
    __eq__ = cast(Any, _operator("equal"))
    __ne__ = cast(Any, _operator("not_equal"))
    __hash__ = object.__hash__

    def __neg__(self) -> Expr:
        return call("neg", self) if is_float(self.dtype) else 0 - self

    def __abs__(self) -> Expr:
        if is_float(self.dtype):
            return call("abs", self)
        return self if self.low >= 0 else call("max", self, -self)

    def __invert__(self) -> Expr:
        low, high = (-1, -1) if is_float(self.dtype) else integer_range(self.dtype)
        return self ^ const(-1 if low else high, self.dtype)

    @property
    def reach(self) -> int:
        """How far from 0 an integer can be when every open size is 1."""
        return max(-self.low, self.high)

    def astype(self, dtype: Any) -> Expr:
        return OPERATORS["cast"](self, dtype)

    def __bool__(self) -> bool:
        raise Error(
            "a te expression has no truth value until it runs: write te.if_then_else, `&` and "
            "`|` in place of `if`, `and`, `or` and chained comparisons"
        )


Number = bool | int | float | np.number[Any] | np.bool_
Scalar = Expr | Number | Size
Extent = int | Expr
"""The size of an axis. If it is an expression, its value is known only at run time."""


class Const(Expr):
    def __init__(self, value: Any, dtype: str) -> None:
        super().__init__(dtype)
        self.value = value
        if not is_float(dtype):
            self.low = self.high = int(value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __repr__(self) -> str:
        return repr(self.value)


class Unset(Const):
    """An element on which no result depends. It is 0, unless a backend skips it."""


class Var(Expr):
    """A loop variable from 0 up to `extent`, or with no extent, any value of its dtype."""

    def __init__(self, name: str, extent: Extent | None = None, dtype: str = INDEX) -> None:
        super().__init__(dtype)
        self.name = name
        self._extent = extent
        self.free = frozenset((self,))
        if extent is not None:
            self.is_open = as_expr(extent).is_open
            # An open loop keeps two values, or its variable would fold to 0 and be hoisted.
            self.low, self.high = 0, max(as_expr(extent).high - 1, int(self.is_open))

    @property
    def reach(self) -> int:
        return as_expr(self.extent).reach if self.is_open and self.is_loop else super().reach

    @property
    def is_loop(self) -> bool:
        return self._extent is not None

    @property
    def extent(self) -> Extent:
        assert self._extent is not None, f"{self.name} is no loop variable"
        return self._extent

    def __repr__(self) -> str:
        return self.name


class OpenSize(Expr):
    """A size that is known only at run time, or as a bool, a condition on such sizes.

    Arithmetic on these and on constants gives another one, so no loop ever computes a size.
    """

    def __init__(self, size: Size, dtype: str) -> None:
        super().__init__(dtype)
        self.size = size
        self.is_open = True
        self.low = int(max(size.affine.low, -_LARGEST_POSITION, self.low))
        self.high = int(min(size.affine.high, _LARGEST_POSITION, self.high))

    @property
    def reach(self) -> int:
        return sum(map(abs, self.size.affine.terms.values())) + abs(self.size.affine.constant)

    def __repr__(self) -> str:
        return str(self.size)


class Load(Expr):
    """One element of a tensor; the operands are its indices."""

    def __init__(self, tensor: Tensor, indices: tuple[Expr, ...]) -> None:
        super().__init__(tensor.dtype, indices)
        self.tensor = tensor

    def __repr__(self) -> str:
        return f"{self.tensor.name}{list(self.operands)}"


class Call(Expr):
    """One of the `primitives`, on operands of one dtype (after the condition, if it has one)."""

    def __init__(self, primitive: str, operands: tuple[Expr, ...], dtype: str) -> None:
        super().__init__(dtype, operands)
        self.primitive = primitive
        bounds = None if is_float(dtype) else folding.bounds_of(primitive, operands)
        # Otherwise the result may wrap.
        if bounds and self.low <= bounds[0] and bounds[1] <= self.high:
            self.low, self.high = bounds
        elif bounds and self.is_open and dtype == INDEX and self.reach < _MOST_POSITIONAL_REACH:
            # Open sizes are never all at their limit, so a position in a tensor does not wrap.
            self.low = max(bounds[0], -_LARGEST_POSITION)
            self.high = min(bounds[1], _LARGEST_POSITION)

    @cached_property
    def reach(self) -> int:  # pyright: ignore[reportIncompatibleMethodOverride]
        reaches = [each.reach for each in self.operands] if self.is_open else []
        match self.primitive if reaches else None:
            case "max" if isinstance(top := self.operands[0], Call) and top.primitive == "min":
                found = max(min(each.reach for each in top.operands), reaches[1])  # a clamp
            case "add" | "sub" | "max" | "min" | "select" | "if":
                found = sum(reaches)
            case "mul":
                found = math.prod(reaches)
            case "floordiv" | "div" | "mod" | "rem":
                found = reaches[self.primitive in ("mod", "rem")]
            case _:
                return super().reach
        return min(found, super().reach)

    @property
    def may_wrap(self) -> bool:
        return (self.low, self.high) == integer_range(self.dtype)

    def __repr__(self) -> str:
        return f"{self.primitive}({', '.join(map(repr, self.operands))})"


class Fold:
    """A loop that carries scalars.

    The accumulators start as `inits`. For each point of `axes`, last axis fastest, they all
    become `steps` at once.
    """

    def __init__(
        self,
        axes: tuple[Var, ...],
        accumulators: tuple[Var, ...],
        inits: tuple[Expr, ...],
        steps: tuple[Expr, ...],
    ) -> None:
        self.axes = axes
        self.accumulators = accumulators
        self.inits = inits
        self.steps = steps
        self.memo: dict[object, Any] = {}
        """The cached results of functions of this fold. See `per_node`."""

    def as_reduction(self) -> tuple[str, Expr] | None:
        """`(primitive, term)` if the loop only combines terms, whose order is then free."""
        step, accumulator = self.steps[0], self.accumulators[0]
        if len(self.steps) > 1 or not isinstance(step, Call):
            return None
        if step.primitive not in ("add", "mul", "max", "min", "and", "or"):
            return None
        for own, term in (step.operands, step.operands[::-1]):
            if own is accumulator and accumulator not in term.free:
                return step.primitive, term
        return None


class FoldResult(Expr):
    """The last value of one accumulator."""

    def __init__(self, fold: Fold, index: int) -> None:
        super().__init__(fold.inits[index].dtype, fold.inits + fold.steps)
        self.fold = fold
        self.index = index
        self.is_open |= any(axis.is_open for axis in fold.axes)
        inside = frozenset[Var]().union(*(step.free for step in fold.steps))
        self.free = inside.difference(fold.axes, fold.accumulators).union(
            *(init.free for init in fold.inits), *(as_expr(axis.extent).free for axis in fold.axes)
        )

    def __repr__(self) -> str:
        return f"fold{list(self.fold.axes)}{self.fold.inits}{self.fold.steps}.{self.index}"


class Tensor:
    """A tensor in a formula: an input, or with a `stage`, the result of one."""

    def __init__(
        self,
        shape: Iterable[Extent | Size],
        dtype: str,
        name: str = "input",
        stage: Stage | None = None,
    ) -> None:
        self.shape = tuple(as_extent(n) if isinstance(n, Size) else n for n in shape)
        self.dtype = check_runnable(dtype)
        self.name = name
        self.stage, self.has_stage = stage, stage is not None
        self.sources: tuple[Operation, ...] = ()
        """The program's ops that the stage computes, producers first."""
        self.is_in_bounds = False
        """Whether the stage comes from an op whose own formula keeps its indices in range."""

    @once
    def reads(self) -> list[Tensor]:
        """The tensors that its stage reads, each once."""
        return self.stage.reads() if self.stage else []

    @once
    def key(self) -> Hashable:
        """Equal for two tensors if a stage that reads one of them could as well read the other."""
        return self.dtype, *(n if isinstance(n, int) else (id(n),) for n in self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @once
    def spec(self) -> TensorSpec:
        return TensorSpec(map(as_size, self.shape), self.dtype)

    def __getitem__(self, indices: Scalar | Sequence[Scalar]) -> Expr:
        return self(*indices) if isinstance(indices, Sequence) else self(indices)

    def __call__(self, *indices: Scalar) -> Expr:
        if len(indices) != self.ndim:
            raise Error(f"{self.spec} takes {self.ndim} indices, but got {len(indices)}")
        if any(is_float(as_expr(index).dtype) for index in indices):
            raise Error(f"the indices of {self.spec} must be integers, but got {list(indices)}")
        return load(self, [as_expr(index).astype(INDEX) for index in indices])

    def __iter__(self) -> Iterator[Expr]:
        raise Error("a te tensor cannot be iterated over: index it")

    def __repr__(self) -> str:
        return f"{self.name}: {self.spec}"


@dataclass(frozen=True, eq=False)
class Compute:
    """A stage that computes each element independently: `result[axes] = body`."""

    axes: tuple[Var, ...]
    body: Expr

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.body,)

    def reads(self) -> list[Tensor]:
        return list(dict.fromkeys(each.tensor for each in loads([self.body])))


@dataclass(frozen=True, eq=False)
class Update:
    """A copy of `initial`, then `result[indices] = value` for each point of `axes` in order.

    The expressions read the result so far as `current`. Scans and scatters are of this kind.
    """

    initial: Tensor
    current: Tensor
    axes: tuple[Var, ...]
    indices: tuple[Expr, ...]
    value: Expr

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (*self.indices, self.value)

    def reads(self) -> list[Tensor]:
        read = [each.tensor for each in loads(self.expressions) if each.tensor is not self.current]
        return list(dict.fromkeys([self.initial, *read]))


Stage = Compute | Update


class _HasMemo(Protocol):
    @property
    def memo(self) -> dict[object, Any]: ...


_Expr = TypeVar("_Expr", bound=_HasMemo)
_Result = TypeVar("_Result")


def per_node(function: Callable[[_Expr], _Result]) -> Callable[[_Expr], _Result]:
    """Caches a function of one expression for as long as that expression lives."""

    @wraps(function)
    def cached(node: _Expr) -> _Result:
        if function not in node.memo:
            node.memo[function] = function(node)
        return node.memo[function]

    return cached


def walk(roots: Iterable[Expr]) -> Iterator[Expr]:
    """Yields each distinct node once, operands first."""
    seen: dict[Expr, None] = {}
    for root in roots:
        _visit(root, seen)
    return iter(seen)


def _visit(node: Expr, seen: dict[Expr, None]) -> None:
    """As a closure, this would leave a reference cycle behind at each walk."""
    for operand in node.operands:
        if operand not in seen:
            _visit(operand, seen)
    seen[node] = None


def loads(roots: Iterable[Expr]) -> list[Load]:
    return [node for node in walk(roots) if isinstance(node, Load)]


_Node = TypeVar("_Node", bound=Expr | Fold)
_NODES: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()


def _interned(key: Hashable, make: Callable[[], _Node]) -> _Node:
    # Keys hold ids, which stay taken for as long as the node holds their objects.
    node = _NODES.get(key)
    return _NODES.setdefault(key, make()) if node is None else node


@lru_cache(maxsize=4096)
def _index_constant(number: int) -> Const:
    return _interned((INDEX, repr(number)), lambda: Const(number, INDEX))


def const(value: Number, dtype: Any = None) -> Const:
    """A constant. With no dtype, a float is float32 and an integer int64."""
    if type(value) is int and (dtype is None or dtype == INDEX) and abs(value) < _LARGEST_POSITION:
        return _index_constant(value)
    if isinstance(value, np.ndarray):
        refuse_masked(value, "a constant")
    if dtype is None:
        dtype = "float32" if type(value) is float else np.asarray(value).dtype
    name = check_runnable(dtype)
    number: Any = value.item() if isinstance(value, np.generic) else value
    if is_float(name):
        with np.errstate(all="ignore"):
            number = np.array(number, name).item()
    else:
        low, high = integer_range(name)
        if not low <= number <= high or number != math.floor(number):
            raise Error(f"{value} is not a value of {name}")
        number = bool(number) if name == "bool" else int(number)
    return _interned((name, repr(number)), lambda: Const(number, name))


def unset(dtype: str) -> Unset:
    return _interned((Unset, dtype), lambda: Unset(np.zeros((), dtype).item(), dtype))


def as_expr(value: Scalar) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, Size):
        return from_size(value)
    if not isinstance(cast(object, value), int | float | np.number | np.bool_):
        raise Error(f"a formula works on scalars, but got a {type(value).__name__}")
    return const(value)


def from_size(size: SizeLike, dtype: str = INDEX) -> Expr:
    if not isinstance(size, Size):
        return const(size, dtype)
    # The key must be weak, since a size leads to its program, and from there back to this node.
    return _interned((OpenSize, dtype, ref(size.affine)), lambda: OpenSize(size, dtype))


def as_size(value: Scalar) -> SizeLike | None:
    """The size, or condition on sizes, that an expression is; `None` if it is anything else."""
    if isinstance(value, int | Size):
        return value
    if isinstance(value, Const) and value.dtype in (INDEX, "bool"):
        return int(value.value)
    return value.size if isinstance(value, OpenSize) else None


def exact_size(extent: Extent) -> SizeLike:
    """The size of an axis, in the algebra of sizes."""
    if (size := as_size(extent)) is None:
        raise Error(f"the size {extent} must be made of integer arithmetic on sizes")
    return size


def same_extent(a: Extent, b: Extent) -> bool:
    """Whether two sizes are known to be equal. `==` on expressions would build a comparison."""
    return a == b if isinstance(a, int) and isinstance(b, int) else a is b


def as_extent(value: Scalar) -> Extent:
    """A size, as an `int` if it is a constant."""
    size = as_expr(value)
    if is_float(size.dtype) or (isinstance(size, Const) and size.value < 0):
        raise Error(f"a size must be a non-negative integer, but got {value}")
    return int(size.value) if isinstance(size, Const) else size


def load(tensor: Tensor, indices: Sequence[Expr]) -> Load:
    key = (Load, id(tensor), *map(id, indices))
    return _interned(key, lambda: Load(tensor, tuple(indices)))


def fold_results(
    axes: Sequence[Var], accumulators: Sequence[Var], inits: Sequence[Expr], steps: Sequence[Expr]
) -> tuple[Expr, ...]:
    key = (Fold, len(axes), *map(id, (*axes, *accumulators, *inits, *steps)))
    fold = _interned(
        key, lambda: Fold(tuple(axes), tuple(accumulators), tuple(inits), tuple(steps))
    )
    return tuple(
        _interned((FoldResult, id(fold), index), lambda index=index: FoldResult(fold, index))
        for index in range(len(inits))
    )


def call(primitive: str, *operands: Expr, dtype: str | None = None) -> Expr:
    """Builds a primitive with no guards and no conversions, and folds it where that is exact."""
    result = dtype or ("bool" if primitive in COMPARISONS else operands[-1].dtype)
    moves = primitive in ("bits", "cast", "select", "if")
    if primitive in primitives.PRIMITIVES and not moves and is_narrow(operands[-1].dtype):
        return call("cast", call(primitive, *map(widen, operands)), dtype=result)
    if primitive == "cast" and result == operands[0].dtype:
        return operands[0]
    if all(isinstance(each, Const) for each in operands):
        values = [np.array(cast(Const, each).value, each.dtype) for each in operands]
        return const(primitives.apply(primitive, result, *values).item(), result)
    if (simpler := folding.by_identity(primitive, operands, result)) is not None:
        return const(simpler, result) if isinstance(simpler, int) else simpler
    key = (Call, primitive, result, *map(id, operands))
    node = _interned(key, lambda: Call(primitive, operands, result))
    if not node.is_open or node.free or (primitive in ("add", "sub", "mul") and node.may_wrap):
        return node
    size = folding.on_sizes(primitive, [as_size(each) for each in operands], result)
    return node if size is None else from_size(size, result)


def widen(value: Expr) -> Expr:
    """The same value, in the dtype that ops compute in."""
    return call("cast", value, dtype=wide_dtype(value.dtype))
