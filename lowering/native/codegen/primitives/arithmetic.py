"""The primitives of `te` in LLVM, on scalars and vectors alike."""

import math
from collections.abc import Sequence
from functools import reduce
from keyword import iskeyword

from .....dialects.core.dtypes import DTYPES, bit_pattern, is_float, is_narrow
from .....dialects.te.expr import Call, Const, Expr, FoldResult
from ...planning.nest import LONGEST_FLOAT32_SUM
from ...scheduling.math_functions import INTRINSICS, has_approximation, plain_exponent
from ..code import Code, element_of, lanes_of, scalar_type
from ..ir import I32, IrValue, shaped_like
from .approximations import approximate, call_library
from .narrow import decode, encode

_FLOAT_INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}


def _plain_power(code: Code, x: IrValue, exponent: float) -> IrValue:
    builder = code.builder
    if exponent > 1:
        return reduce(builder.fmul, [x] * int(exponent))
    # Unlike `sqrt`, `pow` treats -inf as +inf and -0 as +0.
    is_lowest = builder.fcmp_ordered("==", x, x.type(-math.inf))
    x = builder.select(is_lowest, builder.fneg(x), builder.fadd(x, x.type(0)))
    half = code.intrinsic("sqrt", x)
    quarter = code.intrinsic("sqrt", half)
    root = {0.25: quarter, 0.5: half, 0.75: builder.fmul(half, quarter)}[abs(exponent)]
    return root if exponent > 0 else builder.fdiv(x.type(1), root)


def emit_constant(node: Const) -> IrValue:
    is_pattern = is_narrow(node.dtype)
    number = bit_pattern(node.value, DTYPES[node.dtype]) if is_pattern else node.value
    return scalar_type(node.dtype)(number)


def emit_call(code: Code, node: Call, values: Sequence[IrValue]) -> IrValue:
    primitive, (*_, last) = node.primitive, node.operands
    if primitive == "cast":
        return convert(code, values[0], last.dtype, node.dtype)
    if primitive == "bits":
        return code.builder.bitcast(values[0], shaped_like(scalar_type(node.dtype), values[0]))
    if primitive in ("max", "min") and is_float(node.dtype):
        # Against a constant that is not NaN, one compare and select propagates NaN.
        for (bound, value), operand in zip((values, values[::-1]), node.operands):
            if isinstance(operand, Const) and operand.value == operand.value:
                beyond = code.builder.fcmp_ordered(">" if primitive == "max" else "<", bound, value)
                return code.builder.select(beyond, bound, value)
    is_rounding = primitive in ("ceil", "floor", "round", "trunc")
    if is_rounding and node.dtype == "float32" and any(e.dtype == "float16" for e in last.operands):
        # Without a fence, LLVM would round in float16, which it does lane by lane.
        values = [code.intrinsic("arithmetic.fence", *values)]
    if (exponent := plain_exponent(node)) is not None:
        return _plain_power(code, values[0], exponent)
    if primitive in ("div", "rem", "floordiv", "mod") and not is_float(node.dtype):
        return _divide(code, node, *values)
    return apply(code, primitive, last.dtype, values)


def apply(code: Code, primitive: str, dtype: str, values: Sequence[IrValue]) -> IrValue:
    builder = code.builder
    if primitive == "select":
        return builder.select(*values)
    if is_float(dtype):
        return _float(code, primitive, dtype, values)
    is_signed = dtype.startswith("int")
    if primitive in _COMPARISONS:
        compare = builder.icmp_signed if is_signed else builder.icmp_unsigned
        return compare(_COMPARISONS[primitive], *values)
    if primitive in ("max", "min"):
        return code.intrinsic(f"{'s' if is_signed else 'u'}{primitive}", *values)
    if primitive == "shr":
        return (builder.ashr if is_signed else builder.lshr)(*values)
    return getattr(builder, primitive + "_" * iskeyword(primitive))(*values)


def accumulator_dtype(primitive: str, term: Expr, terms: int) -> str:
    is_long = primitive == "add" and terms > LONGEST_FLOAT32_SUM
    return "float64" if is_long and term.dtype == "float32" else term.dtype


def beats(code: Code, dtype: str, largest: bool, x: IrValue, y: IrValue) -> IrValue:
    """Whether `x` is the more extreme. NaN beats all but NaN."""
    is_no_better = apply(code, "le", dtype, [x, y] if largest else [y, x])
    return code.builder.and_(code.builder.not_(is_no_better), apply(code, "eq", dtype, [y, y]))


def pick_extreme(
    code: Code, dtype: str, largest: bool, a: Sequence[IrValue], b: Sequence[IrValue]
) -> list[IrValue]:
    """The more extreme of two `(value, position)` pairs. The earlier position wins a tie."""
    builder, is_no_worse = code.builder, code.builder.not_(beats(code, dtype, largest, a[0], b[0]))
    is_earlier = builder.and_(builder.icmp_signed("<", b[1], a[1]), is_no_worse)
    wins = builder.or_(beats(code, dtype, largest, b[0], a[0]), is_earlier)
    return [builder.select(wins, *pair) for pair in zip(b, a)]


def _divide(code: Code, node: Call, a: IrValue, b: IrValue) -> IrValue:
    builder, divisor = code.builder, node.operands[1]
    zero, one = a.type(0), a.type(1)
    is_quotient, is_signed = node.primitive in ("div", "floordiv"), node.dtype.startswith("int")
    if not isinstance(divisor, Const) or divisor.value in (0, -1):
        # Idle lanes, and the side of an `if` that is not taken, must not trap.
        traps = builder.icmp_signed("==", b, zero)
        if is_signed:
            lowest = builder.icmp_signed("==", a, a.type(1 << element_of(a.type).width - 1))
            by_minus_one = builder.icmp_signed("==", b, a.type(-1))
            traps = builder.or_(traps, builder.and_(lowest, by_minus_one))
        b = builder.select(traps, one, b)
    is_natural = not is_signed or min(each.low for each in node.operands) >= 0
    is_narrow_pair = element_of(a.type).width <= 32 and not isinstance(divisor, Const)
    if lanes_of(a) and (is_narrow_pair or _is_exact_as_float(node.operands[0])):
        # Vectors have no integer division, and float64 has the bits for an exact one.
        floats = [convert(code, each, node.dtype, "float64") for each in (a, b)]
        quotient = convert(code, builder.fdiv(*floats), "float64", node.dtype)
        rest = builder.sub(a, builder.mul(quotient, b))
    elif is_natural:
        return (builder.udiv if is_quotient else builder.urem)(a, b)
    else:
        quotient, rest = builder.sdiv(a, b), builder.srem(a, b)
    if is_natural or node.primitive in ("div", "rem"):
        return quotient if is_quotient else rest
    signs_differ = builder.icmp_signed("<", builder.xor(rest, b), zero)
    is_off = builder.and_(builder.icmp_signed("!=", rest, zero), signs_differ)
    if is_quotient:
        return builder.select(is_off, builder.sub(quotient, one), quotient)
    return builder.select(is_off, builder.add(rest, b), rest)


def _is_exact_as_float(total: Expr) -> bool:
    """Whether `total` is a 64-bit sum so small that float64 rounds none of its quotients up."""
    if not isinstance(total, FoldResult) or not (reduction := total.fold.as_reduction()):
        return False
    first, term = (max(-each.low, each.high) for each in (total.fold.inits[0], reduction[1]))
    terms = math.prod(axis.high + 1 for axis in total.fold.axes)
    return (reduction[0], total.dtype) == ("add", "int64") and first + terms * term < 1 << 52


def _float(code: Code, primitive: str, dtype: str, values: Sequence[IrValue]) -> IrValue:
    builder = code.builder
    if primitive in _FLOAT_INSTRUCTIONS:
        return getattr(builder, _FLOAT_INSTRUCTIONS[primitive])(*values)
    if primitive in _COMPARISONS:
        compare = builder.fcmp_unordered if primitive == "ne" else builder.fcmp_ordered
        return compare(_COMPARISONS[primitive], *values)
    if primitive in ("max", "min"):
        a, b = values
        picked = builder.select(
            builder.fcmp_ordered(">" if primitive == "max" else "<", a, b), a, b
        )
        # Given `a` for its NaN, LLVM would merge the selects, and miss its max instruction.
        is_nan = builder.fcmp_unordered("uno", a, a)
        return builder.select(is_nan, a.type(math.nan), picked)
    if dtype == "float16":
        widened = [convert(code, each, dtype, "float32") for each in values]
        return convert(code, _float(code, primitive, "float32", widened), "float32", dtype)
    if primitive in INTRINSICS:
        return code.intrinsic(INTRINSICS[primitive], *values)
    emit = approximate if has_approximation(primitive, dtype) else call_library
    return emit(code, "fmod" if primitive == "rem" else primitive, values)


def convert(code: Code, value: IrValue, source: str, target: str) -> IrValue:
    builder, type = code.builder, shaped_like(scalar_type(target), value)
    if is_narrow(source):
        return convert(code, decode(code, value, DTYPES[source]), DTYPES[source].wide, target)
    if is_narrow(target):
        if source == "float64" and is_float(target):
            value, source = _round_to_odd(code, value), "float32"
        return encode(code, convert(code, value, source, DTYPES[target].wide), DTYPES[target])
    if value.type == type:
        return value
    if not is_float(source):
        is_signed = source.startswith("int")
        if target == "float16":
            return builder.fptrunc(convert(code, value, source, "float32"), type)
        if is_float(target):
            return (builder.sitofp if is_signed else builder.uitofp)(value, type)
        if element_of(type).width < element_of(value.type).width:
            return builder.trunc(value, type)
        return (builder.sext if is_signed else builder.zext)(value, type)
    if not is_float(target):
        return (builder.fptosi if target.startswith("int") else builder.fptoui)(value, type)
    if (source, target) == ("float64", "float16"):
        value = _round_to_odd(code, value)
    return (builder.fptrunc if target < source else builder.fpext)(value, type)


def _round_to_odd(code: Code, value: IrValue) -> IrValue:
    """Narrows to float32 by rounding to odd, so that a further narrowing rounds as if once."""
    builder = code.builder
    narrow = convert(code, value, "float64", "float32")
    back, bits = builder.fpext(narrow, value.type), builder.bitcast(narrow, shaped_like(I32, value))
    grew = builder.fcmp_ordered(">", code.intrinsic("fabs", back), code.intrinsic("fabs", value))
    toward_zero = builder.sub(bits, builder.zext(grew, bits.type))
    is_inexact = builder.zext(builder.fcmp_ordered("!=", back, value), bits.type)
    return builder.bitcast(builder.or_(toward_zero, is_inexact), narrow.type)
