"""Tensor types as Python values, and the checks that type relations share."""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from xdsl.context import Context
from xdsl.dialects.builtin import DYNAMIC_INDEX, NoneAttr, TensorType
from xdsl.ir import Attribute
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError

from ..errors import Error
from .affine import once
from .dtypes import DTYPES, known_to_numpy
from .limits import MAX_RANK
from .sizes import (
    Check,
    Dim,
    Size,
    SizeLike,
    broadcast,
    equal,
    is_proven,
    is_unknown,
    maximum,
    minimum,
    named,
    require,
    unknown,
)

Array = NDArray[Any]
Shape = tuple[int | None, ...]
Sizes = tuple[SizeLike, ...]

_NAMES = {each.type: name for name, each in DTYPES.items()}


def dtype_name(dtype: Any) -> str:
    """The NumPy name of a dtype or element type, or its MLIR spelling if NumPy has none."""
    if isinstance(dtype, str) and dtype in DTYPES:
        return known_to_numpy(dtype)
    if isinstance(dtype, Attribute):
        return known_to_numpy(_NAMES.get(dtype) or str(dtype))
    if isinstance(dtype, str) and (type := _parse_type(dtype)) is not None:
        return dtype_name(type)
    try:
        if dtype is not None and (name := np.dtype(dtype).name) in DTYPES:
            return name
    except (TypeError, ValueError, SyntaxError):
        pass
    raise Error(f"{dtype!r} is not a supported dtype")


def _parse_type(text: str) -> Attribute | None:
    try:
        type = Parser(Context(), text).parse_optional_type()
    except ParseError:
        return None
    return type if str(type) == text else None


def element_type(dtype: Any) -> Attribute:
    name = dtype_name(dtype)
    type = DTYPES[name].type if name in DTYPES else _parse_type(name)
    assert type is not None
    return type


def encoding_of(type: Attribute) -> Attribute:
    """A tensor type's encoding, which names its memory space. Any other type has none."""
    return (
        cast(TensorType[Attribute], type).encoding if isinstance(type, TensorType) else NoneAttr()
    )


def with_encoding(type: Attribute, encoding: Attribute) -> Attribute:
    """A tensor type with another encoding. Any other type is returned as it is."""
    if not isinstance(type, TensorType) or encoding == encoding_of(tensor := cast(Any, type)):
        return cast(Attribute, type)
    return TensorType(tensor.element_type, tensor.shape, encoding)


def is_runnable(dtype: str) -> bool:
    return dtype in DTYPES


def check_runnable(dtype: Any) -> str:
    """The name of a dtype that programs can compute with."""
    if (name := dtype_name(dtype)) not in DTYPES:
        raise Error(f"{name} cannot be computed with: only {', '.join(DTYPES)}")
    return name


def kind(dtype: str) -> str:
    """NumPy's letter for a dtype: `b`, `i`, `u` or `f`; or `?`."""
    if dtype.startswith(("f", "bf", "tf")):
        return "f"
    if dtype.startswith(("i", "si")):
        return "i"
    return "u" if dtype.startswith("u") else "b" if dtype == "bool" else "?"


@dataclass(frozen=True, init=False, repr=False)
class TensorSpec:
    """The type of a tensor. A size that is known only at run time is a name, a `Dim` or `None`."""

    shape: Shape
    """The sizes, with `None` for each that is open."""
    dtype: str
    sizes: Sizes = field(compare=False)
    """The sizes, with an expression for each that is open."""

    def __init__(self, shape: Iterable[Any], dtype: Any = "float32") -> None:
        is_listed = isinstance(cast(object, shape), Iterable) and not isinstance(shape, str)
        given: list[Any] | None = list(shape) if is_listed and getattr(shape, "ndim", 1) else None
        if given is None:
            raise Error(f"a shape must be a sequence of integers, but got {shape!r}")
        known = as_shape([None if isinstance(n, Size | Dim | str) else n for n in given])
        sizes = tuple(map(_open_size, known, given)) if None in known else known
        object.__setattr__(self, "shape", known)
        object.__setattr__(self, "dtype", dtype_name(dtype))
        object.__setattr__(self, "sizes", sizes)

    @staticmethod
    def from_type(type: Attribute) -> TensorSpec:
        if not isinstance(type, TensorType):
            raise Error(f"expected a ranked tensor, but got {type}")
        type = cast(TensorType[Attribute], type)
        shape = type.get_shape()
        # Each `?` is a new unknown, so only static types can share their spec.
        make = _tensor_spec.__wrapped__ if DYNAMIC_INDEX in shape else _tensor_spec
        return make(shape, type.element_type)

    @once
    def key(self) -> Hashable:
        """Unlike the spec itself, it tells open sizes apart."""
        return self.dtype, tuple(n.affine if isinstance(n, Size) else n for n in self.sizes)

    @once
    def has_unknowns(self) -> bool:
        """Whether a size is one that only running the op that gives the tensor tells."""
        return any(map(is_unknown, self.sizes))

    def to_type(self) -> TensorType[Attribute]:
        return _tensor_type(self.shape, self.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int | None:
        """The number of elements, if it is known."""
        return product(self.shape)

    @property
    def count(self) -> SizeLike:
        """The number of elements, as an expression if it is open."""
        return math.prod(self.sizes)

    def agrees_with(self, other: TensorSpec) -> bool:
        """Whether one tensor could have both types."""
        return (self.dtype, self.ndim) == (other.dtype, other.ndim) and all(
            a == b or a is None or b is None for a, b in zip(self.shape, other.shape)
        )

    def is_equal(self, other: TensorSpec) -> SizeLike:
        """The condition on open sizes under which the two are one type."""
        return self.agrees_with(other) and minimum(1, *map(equal, self.sizes, other.sizes))

    def __str__(self) -> str:
        return _spelled(self.shape, self.dtype)

    def __repr__(self) -> str:
        shown = tuple(None if is_unknown(size) else size for size in self.sizes)
        return f"TensorSpec({shown}, {self.dtype!r})"


def _open_size(known: int | None, given: Size | Dim | str | None) -> SizeLike:
    if known is not None or given is None:
        return unknown() if known is None else known
    if isinstance(given, Size):
        return given
    return named(Dim(given) if isinstance(given, str) else given)


@lru_cache(maxsize=4096)
def _tensor_type(shape: Shape, dtype: str) -> TensorType[Attribute]:
    """Builds a tensor type. It is cached, because xDSL verifies several objects for each size."""
    return TensorType(element_type(dtype), [DYNAMIC_INDEX if n is None else n for n in shape])


@lru_cache(maxsize=4096)
def _spelled(shape: Shape, dtype: str) -> str:
    """Kept, because each `require` words its message even if its condition holds."""
    return str(_tensor_type(shape, dtype))


@lru_cache(maxsize=4096)
def _tensor_spec(sizes: tuple[int, ...], element: Attribute) -> TensorSpec:
    return TensorSpec([None if n == DYNAMIC_INDEX else n for n in sizes], element)


def as_shape(sizes: Iterable[Any]) -> Shape:
    try:
        shape = tuple(None if size is None else operator.index(size) for size in sizes)
    except TypeError:
        raise Error(f"a shape must be a sequence of integers, but got {sizes!r}") from None
    if len(shape) > MAX_RANK:
        raise Error(f"rank {len(shape)} is past the limit of {MAX_RANK}")
    if any(size is not None and not 0 <= size < 1 << 63 for size in shape):
        raise Error(f"sizes must be non-negative and below 2**63, but got {shape}")
    return shape


def product(sizes: Iterable[int | None]) -> int | None:
    sizes = list(sizes)
    known = math.prod(size for size in sizes if size is not None)
    return None if None in sizes and known else known


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Error(f"axis {axis} is outside a rank-{rank} input")
    return axis % rank


def normalize_axes(axes: Iterable[int] | None, rank: int) -> tuple[int, ...]:
    """Distinct non-negative axes, in the order given; all of them for `None`."""
    if axes is None:
        return tuple(range(rank))
    given = list(axes)
    normalized = tuple(normalize_axis(axis, rank) for axis in given)
    if len(set(normalized)) < len(normalized):
        raise Error(f"axes {given} name an axis twice")
    return normalized


def same_size(what: str, *sizes: SizeLike | None) -> SizeLike:
    """The one value of sizes that must be equal."""
    distinct = list(dict.fromkeys(size for size in sizes if size is not None)) or [unknown()]
    for other in distinct[1:]:
        require(
            equal(distinct[0], other), f"{what} must be equal, but are {distinct[0]} and {other}"
        )
    return next((size for size in distinct if not isinstance(size, Size)), distinct[0])


def same_dtype(specs: Sequence[TensorSpec]) -> str:
    for spec in specs:
        if spec.dtype != specs[0].dtype:
            raise Error(f"operands must have one dtype, but have {specs[0].dtype} and {spec.dtype}")
    return specs[0].dtype


_KIND_NAMES = {"b": "bool", "i": "integer", "u": "integer", "f": "floating-point"}


def check_kind(spec: TensorSpec, kinds: str, what: str = "the input") -> None:
    """Refuses a dtype whose `kind` is not among `kinds`."""
    if kind(spec.dtype) not in kinds:
        allowed = " or ".join(dict.fromkeys(_KIND_NAMES[each] for each in kinds if each != "?"))
        raise Error(f"{what} must be {allowed}, but is {spec.dtype}")


def broadcast_shapes(*shapes: Sequence[SizeLike | None]) -> Sizes:
    """The broadcast of shapes, by NumPy's rule. An open size may turn out to be 1."""
    result: list[SizeLike] = []
    for position in range(-max(map(len, shapes), default=0), 0):
        given = (shape[position] for shape in shapes if len(shape) >= -position)
        sizes = list(dict.fromkeys(unknown() if size is None else size for size in given))
        sizes = [size for size in sizes if isinstance(size, Size) or size != 1] or [1]
        if len(sizes) > 1 and all(map(is_unknown, sizes)):  # Nothing could be proven of these.
            sizes = [unknown()]
        result.append(whole := broadcast(*sizes) if len(sizes) > 1 else sizes[0])
        for size in () if is_unknown(whole) else sizes:  # No check can name an unknown size.
            if size not in (whole, 1):
                listed = " and ".join(str(tuple(each)).replace("None", "?") for each in shapes)
                require(equal(size, 1) | equal(size, whole), f"shapes {listed} do not broadcast")
    return tuple(result)


def fits_in_memory(spec: TensorSpec, limit: int) -> Check | None:
    """The check that a tensor fits in `limit` bytes, unless proven. An empty axis counts as 1."""
    size = math.prod(maximum(n, 1) for n in spec.sizes) * np.dtype(spec.dtype).itemsize
    problem = f"a tensor of shape {spec.sizes} is past the limit of {limit / 1e9:,.1f} GB of memory"
    return None if is_proven(fits := size <= limit) else Check(fits, problem)


GivenShape = Sequence[int | str | Dim | None]


def narrowed(declared: GivenShape | None, given: GivenShape, dtype: str) -> GivenShape:
    """An input's shape, after `given` has fixed or named its open sizes. `None` changes nothing."""
    spec = TensorSpec(given, dtype)
    if declared is None:
        return tuple(given)
    if not spec.agrees_with(expected := TensorSpec(declared, dtype)):
        raise Error(f"must be {expected}, but is {spec}")
    for dim, size in (*zip(given, expected.shape), *zip(declared, spec.shape)):
        if isinstance(dim, Dim) and size is not None and not dim.allows(size):
            raise Error(f"its size `{dim}` must be {dim.rule}, but is {size}")
    axes = zip(given, declared, spec.shape, expected.shape)
    return tuple(
        old if new is None or b is not None else new if a is None else a for new, old, a, b in axes
    )
