"""float32 functions as branch-free vector code, each within a few units in the last place.

The coefficients are minimax fits, lowest power first, on the ranges given beside them.
"""

import math
from collections.abc import Callable, Sequence

from .code import I32, Code, Value, constant, shaped_like

# (exp(r) - 1 - r) / r² for |r| <= ln(2) / 2.
_EXP = (0.500000009, 0.166665196, 0.041666209, 0.00836882044, 0.00139503321)
# erf(x) / x in x², for |x| < 0.92.
_ERF = (1.12837915, -0.376125056, 0.11281926, -0.0267701866, 0.00499793265, -0.000601303674)
# log2(1 - erf(x)) for 0.92 <= x <= 4.
_LOG2_ERFC = (
    -0.000700859593,
    -1.62504835,
    -0.92257361,
    -0.146833974,
    0.030464974,
    -0.00396065961,
    0.000235814479,
)
# (tanh(x) / x - 1) / x² in x², for |x| < 0.625.
_TANH = (-0.333332851, 0.133315152, -0.0537451446, 0.0206552184, -0.00572162989)
# (2 atanh(s) / s - 2) / s² in s², for |s| <= 0.172.
_ATANH = (0.66666776, 0.399775548, 0.298720734)

# ln(2) in two parts, of which the first times an exponent is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23
"""Adding this leaves a float's nearest integer in its low bits."""


class _Floats:
    """Arithmetic in the type of one value, in which numbers may stand for values."""

    def __init__(self, code: Code, like: Value) -> None:
        self.code, self.builder = code, code.builder
        self.type, self.integers = like.type, shaped_like(I32, like)

    def of(self, value: Value | float) -> Value:
        return constant(self.type, value) if isinstance(value, int | float) else value

    def integer(self, number: int) -> Value:
        return constant(self.integers, number)

    def fma(self, a: Value | float, b: Value | float, c: Value | float) -> Value:
        return self.code.intrinsic("fmuladd", self.of(a), self.of(b), self.of(c))

    def polynomial(self, x: Value, coefficients: Sequence[float]) -> Value:
        total = self.of(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            total = self.fma(total, x, coefficient)
        return total

    def choose(self, x: Value, relation: str, bound: float, a: Value | float, b: Value) -> Value:
        """`a` if the relation holds, which it does not for NaN, and else `b`."""
        holds = self.builder.fcmp_ordered(relation, x, self.of(bound))
        return self.builder.select(holds, self.of(a), b)

    def split_exp(self, x: Value) -> tuple[Value, Value]:
        """`(fraction, n)` with `exp(x) == fraction * 2**n`."""
        builder = self.builder
        shifted = self.fma(x, 1 / math.log(2), _ROUNDER)
        n = builder.fsub(shifted, self.of(_ROUNDER))
        rest = self.fma(n, -_LN2_LOW, self.fma(n, -_LN2_HIGH, x))
        bits = builder.bitcast(shifted, self.integers)
        return self.polynomial(rest, (1, 1, *_EXP)), builder.sub(bits, self.integer(0x4B400000))

    def times_power_of_two(self, x: Value, n: Value) -> Value:
        if self.code.has_ldexp:
            return self.code.ldexp(x, n)
        builder = self.builder
        power = builder.shl(builder.add(n, self.integer(127)), self.integer(23))
        return builder.fmul(x, builder.bitcast(power, self.type))


def _exp(code: Code, x: Value) -> Value:
    f, builder = _Floats(code, x), code.builder
    capped = f.choose(x, ">", 89, 89, x)
    fraction, n = f.split_exp(f.choose(capped, "<", -104, -104, capped))
    if code.has_ldexp:
        return code.ldexp(fraction, n)
    # In two steps, each of which is a normal number even where the result is not.
    half = builder.ashr(n, f.integer(1))
    return f.times_power_of_two(f.times_power_of_two(fraction, half), builder.sub(n, half))


def _erf(code: Code, x: Value) -> Value:
    f, builder = _Floats(code, x), code.builder
    magnitude = code.intrinsic("fabs", x)
    near = builder.fmul(x, f.polynomial(builder.fmul(x, x), _ERF))
    capped = f.choose(magnitude, ">", 4, 4, magnitude)
    logarithm = f.polynomial(capped, [each * math.log(2) for each in _LOG2_ERFC])
    far = builder.fsub(f.of(1), f.times_power_of_two(*f.split_exp(logarithm)))
    return f.choose(magnitude, ">=", 0.92, code.intrinsic("copysign", far, x), near)


def _tanh(code: Code, x: Value) -> Value:
    f, builder = _Floats(code, x), code.builder
    magnitude, square = code.intrinsic("fabs", x), builder.fmul(x, x)
    near = f.fma(builder.fmul(magnitude, square), f.polynomial(square, _TANH), magnitude)
    capped = f.choose(magnitude, ">", 10, 10, magnitude)
    growth = f.times_power_of_two(*f.split_exp(builder.fadd(capped, capped)))
    far = builder.fsub(f.of(1), builder.fdiv(f.of(2), builder.fadd(growth, f.of(1))))
    return code.intrinsic("copysign", f.choose(magnitude, ">=", 0.625, far, near), x)


def _log(code: Code, x: Value) -> Value:
    f, builder = _Floats(code, x), code.builder
    normal = f.choose(x, "<", 2**-126, builder.fmul(x, f.of(2**23)), x)
    bits = builder.bitcast(normal, f.integers)
    # x = m * 2**n, with m between the square roots of 1/2 and of 2.
    n = builder.ashr(builder.sub(bits, f.integer(0x3F3504F3)), f.integer(23))
    m = builder.bitcast(builder.sub(bits, builder.shl(n, f.integer(23))), f.type)
    exponent = builder.fsub(builder.sitofp(n, f.type), f.choose(x, "<", 2**-126, 23, f.of(0)))
    s = builder.fdiv(builder.fsub(m, f.of(1)), builder.fadd(m, f.of(1)))
    log_m = builder.fmul(s, f.polynomial(builder.fmul(s, s), (2, *_ATANH)))
    result = f.fma(exponent, _LN2_HIGH, f.fma(exponent, _LN2_LOW, log_m))
    result = f.choose(x, "<", math.inf, result, x)
    return f.choose(x, "<", 0, math.nan, f.choose(x, "==", 0, -math.inf, result))


APPROXIMATIONS: dict[str, Callable[[Code, Value], Value]] = {
    "erf": _erf,
    "exp": _exp,
    "log": _log,
    "tanh": _tanh,
}
