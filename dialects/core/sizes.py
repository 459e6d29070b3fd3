"""Sizes that are known only at run time: their names, their arithmetic, and checks on them.

A size that is known is always a plain `int`, and so is a condition that is decided.
"""

from __future__ import annotations

import operator
import textwrap
from collections.abc import Callable, Generator, Hashable, Iterable, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, cast, overload

import numpy as np

from ..errors import Error
from . import polynomials
from .affine import Affine, Atom, Quotient, Remainder, Symbol, once, remembered
from .limits import MAX_OPEN_SIZE
from .polynomials import ONE, ZERO, Applied, is_nonnegative, leaves, operands_of

_TYPICAL = 128


@dataclass(frozen=True)
class Dim:
    """A named size of a function's input. Axes that share a name must have the same size."""

    name: str
    min: int = 0
    max: int | None = None
    multiple_of: int = 1

    def __post_init__(self) -> None:
        name: Any = self.name
        if not isinstance(name, str) or not name:
            raise Error(f"a size's name must be a string that is not empty, but is {name!r}")
        for what, least in (("min", 0), ("max", 0), ("multiple_of", 1)):
            if (number := getattr(self, what)) is None and what == "max":
                continue
            is_integer = isinstance(number, int | np.integer)
            if not is_integer or not least <= cast(int, number) < 1 << 63:
                raise Error(
                    f"size `{name}`: `{what}` must be an integer from {least} up: {number!r}"
                )
            object.__setattr__(self, what, operator.index(cast(int, number)))
        if self.low > self.high:
            raise Error(f"size `{name}` can have no value: it must be {self.rule}")

    @property
    def low(self) -> int:
        return self.min + -self.min % self.multiple_of

    @property
    def high(self) -> int:
        most = MAX_OPEN_SIZE if self.max is None else min(self.max, MAX_OPEN_SIZE)
        return most - most % self.multiple_of

    @property
    def rule(self) -> str:
        """The bounds in words."""
        rules = [f"at least {self.min}"] * bool(self.min)
        rules += [f"at most {self.max}"] * (self.max is not None)
        return " and ".join(rules + [f"a multiple of {self.multiple_of}"] * (self.multiple_of > 1))

    def allows(self, size: SizeLike) -> SizeLike:
        is_below = True if self.max is None else size <= self.max
        return (size >= self.min) & is_below & equal(size % self.multiple_of, 0)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Origin:
    """The key of a size's symbol: the value whose axis it measures, or the index that it is."""

    value: Any
    axis: int | None
    name: str = field(compare=False)
    multiple_of: int = field(default=1, compare=False)

    def __str__(self) -> str:
        return self.name


class Unmeasured:
    """The key of a size that is known only once an op has run. An `Origin` later replaces it."""

    def __str__(self) -> str:
        return "?"


def _operator(function: Callable[[Affine, Affine], Affine], reflected: bool = False):
    @overload
    def method(self: Size, other: SizeLike) -> SizeLike: ...
    @overload
    def method(self: Size, other: float | np.generic) -> Any: ...
    def method(self: Size, other: Any) -> Any:
        if not isinstance(other, Size | int | np.integer):
            return NotImplemented
        a, b = self.affine, affine_of(cast(SizeLike, other))
        return size_of(function(b, a) if reflected else function(a, b))

    return method


def _floor_divide(a: Affine, b: Affine) -> Affine:
    quotient = polynomials.divide(a, b)
    if not b.terms or polynomials.multiply(quotient, b) != a:
        require(size_of(1 - polynomials.zero(b)), f"divides the size {size_of(a)} by zero")
    return polynomials.select(polynomials.nonnegative(b), quotient, polynomials.divide(-a, -b))


def _modulo(a: Affine, b: Affine) -> Affine:
    return a - polynomials.multiply(_floor_divide(a, b), b)


class Size:
    """An integer expression over open sizes.

    A comparison gives a condition, which is a size that is 0 or 1, and conditions take `&` and `|`.
    Python's `if` takes only `==` and `!=`, and then asks whether two are the same expression.
    """

    __array_ufunc__ = None  # makes `np.int64(2) * size` call `__rmul__`

    def __init__(self, affine: Affine) -> None:
        self.affine = affine

    __add__, __radd__ = _operator(operator.add), _operator(operator.add, True)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, True)
    __mul__, __rmul__ = _operator(polynomials.multiply), _operator(polynomials.multiply, True)
    __floordiv__, __rfloordiv__ = _operator(_floor_divide), _operator(_floor_divide, True)
    __mod__, __rmod__ = _operator(_modulo), _operator(_modulo, True)
    __and__ = __rand__ = _operator(polynomials.minimum)
    __or__ = __ror__ = _operator(polynomials.maximum)
    __ge__ = _operator(lambda a, b: polynomials.nonnegative(a - b))
    __gt__ = _operator(lambda a, b: polynomials.nonnegative(a - b - 1))
    __le__ = _operator(lambda a, b: polynomials.nonnegative(b - a))
    __lt__ = _operator(lambda a, b: polynomials.nonnegative(b - a - 1))

    def __neg__(self) -> SizeLike:
        return size_of(-self.affine)

    def __eq__(self, other: object) -> bool:
        return _compare(equal, self, other)

    def __ne__(self, other: object) -> bool:
        return _compare(differs, self, other)

    def __hash__(self) -> int:
        return hash(self.affine)

    def __bool__(self) -> bool:
        raise Error(f"`{self}` is known only at run time, so it has no truth value yet")

    @once
    def symbols(self) -> tuple[Symbol, ...]:
        return leaves(self.affine)

    @once
    def equalities(self) -> dict[Affine, SizeLike]:
        """What `equal` has answered. Broadcasting asks the same of a size again and again."""
        return {}

    @once
    def typical(self) -> int:
        def guess(symbol: Symbol) -> int:
            return int(min(max(_TYPICAL, symbol.low), symbol.high))

        def apply(function: str, *operands: int) -> int:
            # What is divided by more than the guess, as a sound's length is, must be far longer.
            value = polynomials.ON_INTEGERS[function](*operands)
            is_lost = function == "floordiv" and operands[1] > _TYPICAL and value <= 1
            return _TYPICAL if is_lost else value

        return polynomials.compute(self.affine, guess, apply)

    @once
    def _text(self) -> str:
        return _spell(self.affine)

    def __repr__(self) -> str:
        return self._text


SizeLike = int | Size


class _Equality(Size):
    """The condition `a == b` or `a != b`, for which Python's `if` takes the sizes to differ."""

    def __init__(self, affine: Affine, truth: bool) -> None:
        super().__init__(affine)
        self._truth = truth

    def __bool__(self) -> bool:
        return self._truth


def _compare(relation: Callable[[SizeLike, SizeLike], SizeLike], a: Size, b: object) -> Any:
    if not isinstance(b, Size | int | np.integer):
        return NotImplemented
    if isinstance(b, Size) and a.affine == b.affine:
        return relation is equal
    if isinstance(holds := relation(a, cast(SizeLike, b)), Size):
        return _Equality(holds.affine, truth=relation is differs)
    return bool(holds)


def size_of(affine: Affine) -> SizeLike:
    return Size(affine) if affine.terms else affine.constant


def affine_of(size: SizeLike) -> Affine:
    return size.affine if isinstance(size, Size) else Affine(constant=operator.index(size))


def named(dim: Dim, key: Hashable | None = None) -> SizeLike:
    """The size that `dim` names. As `k * (n // k)`, it is known to be a multiple of `k`."""
    size = Affine.symbol(key or dim, dim.low, max(dim.high, dim.low + 1))
    return size_of(size // dim.multiple_of * dim.multiple_of)


def unknown(low: int = 0, high: SizeLike = MAX_OPEN_SIZE) -> SizeLike:
    """A new size between two bounds, for a result whose size depends on the data."""
    most = affine_of(high)
    limit = most + 1 if most.terms else None
    return size_of(Affine.symbol(Unmeasured(), low, max(min(most.high, MAX_OPEN_SIZE), low), limit))


def is_unknown(size: SizeLike) -> bool:
    return any(isinstance(each.key, Unmeasured) for each in symbols_of([size]))


def _apply(function: str, *sizes: SizeLike) -> SizeLike:
    if len(sizes) > 1 and all(type(each) is int for each in sizes):
        return polynomials.ON_INTEGERS[function](*sizes)
    return size_of(polynomials.FUNCTIONS[function](*map(affine_of, sizes)))


def maximum(*sizes: SizeLike) -> SizeLike:
    return _apply("max", *sizes)


def minimum(*sizes: SizeLike) -> SizeLike:
    return _apply("min", *sizes)


def select(condition: SizeLike, a: SizeLike, b: SizeLike) -> SizeLike:
    return _apply("select", condition, a, b)


def equal(a: SizeLike, b: SizeLike) -> SizeLike:
    """The condition that two sizes have the same value."""
    if isinstance(a, Size):
        if (known := a.equalities.get(other := affine_of(b))) is None:
            known = a.equalities[other] = size_of(polynomials.zero(a.affine - other))
        return known
    if isinstance(b, Size):
        return equal(b, a)
    return int(a == b)


def differs(a: SizeLike, b: SizeLike) -> SizeLike:
    return 1 - equal(a, b)


def ceil_divide(a: SizeLike, b: SizeLike) -> SizeLike:
    return -(-a // b)


def truncating_divide(a: SizeLike, b: SizeLike) -> SizeLike:
    """The quotient rounded toward zero."""
    return select(equal(a >= 0, b >= 0), a // b, -(-a // b))


def truncating_remainder(a: SizeLike, b: SizeLike) -> SizeLike:
    return a - truncating_divide(a, b) * b


def left_over(count: SizeLike, taken: SizeLike) -> SizeLike:
    """The size that multiplies `taken` to give `count`. Factors cancel even if they may be 0."""
    quotient = size_of(polynomials.divide(affine_of(count), affine_of(taken)))
    return quotient if quotient * taken == count else count // maximum(taken, 1)


def is_proven(condition: SizeLike) -> bool:
    return not isinstance(condition, Size) and bool(condition)


def broadcast(*sizes: SizeLike) -> SizeLike:
    """The size that `sizes` broadcast to, given that they do. Any may turn out to be 1."""
    parts = [affine_of(each) for each in dict.fromkeys(sizes) if each != 1]
    if len(parts) <= 1:
        return size_of(parts[0]) if parts else 1
    parts = list(dict.fromkeys(part for each in parts for part in _broadcast_parts(each)))
    # No size is negative, so a slice's `max(n, 0)` is the size `n` beside it.
    clamped = {polynomials.maximum(each, ZERO) for each in parts if not is_nonnegative(each)}
    parts = [each for each in parts if each not in clamped]
    for part in sorted(parts, key=lambda part: len(part.terms)):
        if polynomials.zero(part - 1) == ZERO or all(_is_one_if(each, part) for each in parts):
            return size_of(part)
    return size_of(_broadcast(parts))


def _broadcast(parts: Iterable[Affine]) -> Affine:
    listed = list(parts)
    is_empty = polynomials.maximum(*map(polynomials.zero, listed))
    return polynomials.select(is_empty, ZERO, polynomials.maximum(*listed))


def _broadcast_parts(size: Affine) -> tuple[Affine, ...]:
    """The sizes that `size` is the broadcast of."""
    *test, largest = operands_of("select", size)
    parts = operands_of("max", largest)
    is_alike = len(parts) > 1 and test[1:] in ([], [ZERO])
    return parts if is_alike and _broadcast(parts) == size else (size,)


def _is_one_if(size: Affine, other: Affine) -> bool:
    """Whether `size` is 1 wherever `other` is, as `min(n, 512)` is for `n`."""
    ones = [part.atom for part in operands_of("mul", other) if part.low >= 0]
    return (
        size == other
        or polynomials.substitute(size, lambda symbol: 1 if symbol in ones else Affine.of(symbol))
        == ONE
    )


def symbols_of(sizes: Iterable[SizeLike]) -> tuple[Symbol, ...]:
    return tuple(dict.fromkeys(s for each in sizes if isinstance(each, Size) for s in each.symbols))


def substitute(size: SizeLike, values: Mapping[Any, SizeLike]) -> SizeLike:
    """`size` with other sizes in place of the symbols whose keys are in `values`."""
    if not isinstance(size, Size) or not any(each.key in values for each in size.symbols):
        return size

    def leaf(symbol: Symbol) -> Affine:
        return affine_of(values[symbol.key]) if symbol.key in values else Affine.of(symbol)

    return size_of(polynomials.substitute(size.affine, leaf))


def evaluate(size: SizeLike, value_of: Callable[[Any], int]) -> int:
    """The value of `size`, given that of each symbol's key."""
    return polynomials.evaluate(affine_of(size), lambda each: int(value_of(each.key)))


def typical(size: SizeLike) -> int:
    """A guess at a size, for planning. It may affect the speed of code, but never its results."""
    return size.typical if isinstance(size, Size) else size


@dataclass(frozen=True)
class Check:
    """A condition that could not be proven, and the error for when it turns out false."""

    condition: SizeLike
    message: str
    location: str | None = None

    def by(self, op_name: str, location: str | None = None) -> Check:
        message = f"{op_name}: {self.message.removeprefix(f'{op_name}: ')}"
        return replace(self, message=message, location=self.location or location)

    def failure(self, value_of: Callable[[Any], int]) -> Error:
        values = {each.key: value_of(each.key) for each in symbols_of([self.condition])}
        return Error(with_values(self.message, values), self.location)

    def enforce(self, value_of: Callable[[Any], int]) -> None:
        if not evaluate(self.condition, value_of):
            raise self.failure(value_of)


def with_values(message: str, sizes: Mapping[Any, int]) -> str:
    values = " and ".join(f"{name} is {value}" for name, value in sizes.items())
    return f"{message}, where {values}" if values else message


class SizeError(Error):
    """The error for sizes that can never fit. A branch or a loop raises it only once entered."""


_CHECKS: ContextVar[Callable[[Check], None] | None] = ContextVar("checks", default=None)


def require(condition: SizeLike, message: str) -> None:
    """Refuses a condition that is false, and leaves one that is undecided as a run-time check."""
    if not isinstance(condition, Size):
        if not condition:
            raise SizeError(message)
    elif (handle := _CHECKS.get()) is not None and not is_unknown(condition):
        handle(Check(condition, message))


@contextmanager
def handling_checks(handle: Callable[[Check], None]) -> Generator[None]:
    """Calls `handle` on each run-time check that `require` makes inside the block."""
    token = _CHECKS.set(handle)
    try:
        yield
    finally:
        _CHECKS.reset(token)


@contextmanager
def collecting_checks() -> Generator[list[Check]]:
    """Gathers the run-time checks that `require` makes inside the block."""
    with handling_checks((checks := list[Check]()).append):
        yield checks


@remembered
def _spell(value: Affine) -> str:
    """The expression in Python's syntax."""
    if operands_of("select", value)[1:] and len(parts := _broadcast_parts(value)) > 1:
        return f"broadcast({', '.join(_shortened(_spell(each)) for each in parts)})"
    text = ""
    for atom, coefficient in sorted(value.terms.items(), key=lambda term: term[1] < 0):
        term, count = _spell_term(atom, abs(coefficient))
        term = term if count == 1 else f"{term} * {count}"
        is_bare = "//" not in term and "%" not in term
        negated = f" - {term}" if text else f"-{term}" if is_bare else f"-({term})"
        text += negated if coefficient < 0 else f" + {term}" if text else term
    if value.constant > 0 and text.startswith("-"):
        return f"{value.constant} - {text[1:]}"
    if value.constant and text:
        text += f" {'+' if value.constant > 0 else '-'} {abs(value.constant)}"
    return text or str(value.constant)


def _spell_term(atom: Atom, count: int) -> tuple[str, int]:
    """Spells `count * atom` as a text, and the factor that is still to be written after it."""
    if isinstance(atom, Quotient) and count % atom.divisor == 0:
        key = getattr(atom.operand.atom, "key", None)
        if getattr(key, "multiple_of", 1) == atom.divisor:
            return str(key), count // atom.divisor
    if isinstance(atom, Applied) and atom.function == "mul":
        texts: list[str] = []
        for each in atom.operands:
            text, count = _spell_term(each.atom, count) if each.atom else (None, count)
            texts.append(_enclosed(text or _spell(each)))
        return " * ".join(texts), count
    return _shortened(_spell_atom(atom)), count


def _spell_atom(atom: Atom) -> str:
    if isinstance(atom, Quotient | Remainder):
        sign = "//" if isinstance(atom, Quotient) else "%"
        return f"{_enclosed(_spell(atom.operand))} {sign} {atom.divisor}"
    if not isinstance(atom, Applied):
        return str(atom.key)
    operands = list(map(_spell, atom.operands))
    match atom.function:
        case "floordiv":
            return " // ".join(map(_enclosed, operands))
        case "nonnegative" | "zero":
            return f"({operands[0]} {'==' if atom.function == 'zero' else '>='} 0)"
        case "select":
            return f"({operands[1]} if {operands[0]} else {operands[2]})"
        case _:
            return f"{atom.function}({', '.join(operands)})"


def _enclosed(text: str) -> str:
    is_compound = any(sign in text for sign in (" + ", " - ", " * ", " // ", " % "))
    return f"({text})" if is_compound else text


def _shortened(text: str) -> str:
    return text if len(text) <= 200 else textwrap.shorten(text, 200, placeholder=" ...")
