"""Open sizes in generated code."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ....dialects.core.affine import Affine, Symbol
from ....dialects.core.polynomials import compute
from ....dialects.core.sizes import SizeLike, affine_of
from ....dialects.te.expr import Var
from ..planning.nest import extent
from .code import Code
from .ir import I64, IrValue


def _instruction(name: str, reflected: bool = False) -> Callable[[Integer, Integer | int], Integer]:
    def method(self: Integer, other: Integer | int) -> Integer:
        operands = [self.value, value_of(other)]
        emit = getattr(self.code.builder, name)
        return Integer(self.code, emit(*operands[:: -1 if reflected else 1]))

    return method


class Integer:
    """An integer that is not negative, with Python's operators.

    A formula that is written with those gives a number for fixed sizes, and code for open ones.
    """

    def __init__(self, code: Code, value: IrValue) -> None:
        self.code, self.value = code, value

    __add__ = __radd__ = _instruction("add")
    __mul__ = __rmul__ = _instruction("mul")
    __sub__, __rsub__ = _instruction("sub"), _instruction("sub", True)
    __floordiv__, __rfloordiv__ = _instruction("udiv"), _instruction("udiv", True)
    __mod__ = _instruction("urem")

    def at_least(self, least: int) -> Integer:
        return Integer(self.code, emit_function(self.code, "max", self.value, least))

    def at_most(self, most: Integer | int) -> Integer:
        return Integer(self.code, emit_function(self.code, "min", self.value, value_of(most)))

    def __bool__(self) -> bool:
        raise TypeError("an Integer is known only at run time")


def value_of(number: Integer | int | IrValue) -> IrValue:
    if isinstance(number, int):
        return I64(number)
    return number.value if isinstance(number, Integer) else number


def emit_function(code: Code, function: str, *operands: IrValue | int) -> IrValue:
    """One of `polynomials.FUNCTIONS`."""
    builder, (a, *others) = code.builder, map(value_of, operands)
    match function:
        case "add" | "mul":
            return getattr(builder, function)(a, *others)
        case "max" | "min":
            return code.intrinsic(f"s{function}", a, *others)
        case "nonnegative" | "zero":
            relation = "==" if function == "zero" else ">="
            return builder.zext(builder.icmp_signed(relation, a, I64(0)), I64)
        case "select":
            return builder.select(builder.icmp_signed("!=", a, I64(0)), *others)
        case _:
            # For a negative number, the floor is the complement of its complement's quotient.
            divisor, sign = code.intrinsic("smax", *others, I64(1)), builder.ashr(a, I64(63))
            quotient = builder.xor(builder.udiv(builder.xor(a, sign), divisor), sign)
            return builder.sub(a, builder.mul(quotient, divisor)) if function == "mod" else quotient


class Sizes:
    """Computes sizes from a kernel's arguments, each once, at the start of its function."""

    def __init__(self, code: Code, symbols: Mapping[Symbol, IrValue]) -> None:
        self._code, self._symbols = code, symbols
        self._known, self._values = dict[Any, IrValue](), dict[Affine, IrValue]()

    def value(self, size: SizeLike) -> IrValue:
        if isinstance(size, int):
            return I64(size)
        if (affine := affine_of(size)) not in self._values:
            apply = partial(emit_function, self._code)
            with self._code.builder.hoisted():
                value = compute(affine, self._symbols.__getitem__, apply, self._known)
            self._values[affine] = value_of(value)
        return self._values[affine]

    def bind(self, size: SizeLike, value: IrValue) -> None:
        """Gives a value to a size that is no argument, as the length of a fold's range."""
        self._values[affine_of(size)] = value

    def length(self, axis: Var) -> Any:
        """The length of a loop, as an `int` or an `Integer`."""
        size = extent(axis)
        return size if isinstance(size, int) else Integer(self._code, self.value(size))
