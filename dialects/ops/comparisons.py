"""Comparisons, and tests of a number's class. Their results are bool."""

import operator

import numpy as np

from .. import te
from ..rules.builder import Operand, Value, emit
from .base import relax_op
from .broadcasting import BinaryOp, PredicateOp, UnaryOp

__all__ = [
    "EqualOp",
    "GreaterEqualOp",
    "GreaterOp",
    "IsFiniteOp",
    "IsInfOp",
    "IsNanOp",
    "LessEqualOp",
    "LessOp",
    "NotEqualOp",
    "equal",
    "greater",
    "greater_equal",
    "isfinite",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "not_equal",
]


@relax_op
class EqualOp(BinaryOp, PredicateOp):
    """`x1 == x2`. It is false if either is NaN.

    >>> run(ops.equal, [1, 2, 3], 2)
    [False, True, False]
    """

    name = "relax.equal"
    element = staticmethod(operator.eq)
    numpy = staticmethod(np.equal)


def equal(x1: Operand, x2: Operand) -> Value:
    return emit(EqualOp, [x1, x2])


@relax_op
class NotEqualOp(BinaryOp, PredicateOp):
    """`x1 != x2`. It is true if either is NaN.

    >>> run(ops.not_equal, [1, 2, 3], 2)
    [True, False, True]
    """

    name = "relax.not_equal"
    element = staticmethod(operator.ne)
    numpy = staticmethod(np.not_equal)


def not_equal(x1: Operand, x2: Operand) -> Value:
    return emit(NotEqualOp, [x1, x2])


@relax_op
class LessOp(BinaryOp, PredicateOp):
    """`x1 < x2`. It is false if either is NaN.

    >>> run(ops.less, [1, 2, 3], 2)
    [True, False, False]
    """

    name = "relax.less"
    element = staticmethod(operator.lt)
    numpy = staticmethod(np.less)


def less(x1: Operand, x2: Operand) -> Value:
    return emit(LessOp, [x1, x2])


@relax_op
class LessEqualOp(BinaryOp, PredicateOp):
    """`x1 <= x2`. It is false if either is NaN.

    >>> run(ops.less_equal, [1, 2, 3], 2)
    [True, True, False]
    """

    name = "relax.less_equal"
    element = staticmethod(operator.le)
    numpy = staticmethod(np.less_equal)


def less_equal(x1: Operand, x2: Operand) -> Value:
    return emit(LessEqualOp, [x1, x2])


@relax_op
class GreaterOp(BinaryOp, PredicateOp):
    """`x1 > x2`. It is false if either is NaN.

    >>> run(ops.greater, [1, 2, 3], 2)
    [False, False, True]
    """

    name = "relax.greater"
    element = staticmethod(operator.gt)
    numpy = staticmethod(np.greater)


def greater(x1: Operand, x2: Operand) -> Value:
    return emit(GreaterOp, [x1, x2])


@relax_op
class GreaterEqualOp(BinaryOp, PredicateOp):
    """`x1 >= x2`. It is false if either is NaN.

    >>> run(ops.greater_equal, [1, 2, 3], 2)
    [False, True, True]
    """

    name = "relax.greater_equal"
    element = staticmethod(operator.ge)
    numpy = staticmethod(np.greater_equal)


def greater_equal(x1: Operand, x2: Operand) -> Value:
    return emit(GreaterEqualOp, [x1, x2])


@relax_op
class IsFiniteOp(UnaryOp, PredicateOp):
    """Whether a number is neither infinite nor NaN.

    >>> run(ops.isfinite, [1.0, np.inf, np.nan])
    [True, False, False]
    """

    name = "relax.isfinite"
    element = staticmethod(te.isfinite)
    numpy = staticmethod(np.isfinite)


def isfinite(x: Operand) -> Value:
    return emit(IsFiniteOp, [x])


@relax_op
class IsInfOp(UnaryOp, PredicateOp):
    """Whether a number is infinite.

    >>> run(ops.isinf, [1.0, np.inf, np.nan])
    [False, True, False]
    """

    name = "relax.isinf"
    element = staticmethod(te.isinf)
    numpy = staticmethod(np.isinf)


def isinf(x: Operand) -> Value:
    return emit(IsInfOp, [x])


@relax_op
class IsNanOp(UnaryOp, PredicateOp):
    """Whether a number is NaN.

    >>> run(ops.isnan, [1.0, np.inf, np.nan])
    [False, False, True]
    """

    name = "relax.isnan"
    element = staticmethod(te.isnan)
    numpy = staticmethod(np.isnan)


def isnan(x: Operand) -> Value:
    return emit(IsNanOp, [x])
