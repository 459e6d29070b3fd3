"""Random numbers: a pure function of a seed and a count, and the stateful op that counts."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from xdsl.dialects.builtin import IndexType, TensorType
from xdsl.irdl import operand_def, var_operand_def

from .. import te
from ..core.errors import Error
from ..core.sizes import SizeLike
from ..core.types import Array, TensorSpec, check_kind
from ..rules.attributes import Attrs
from ..rules.builder import Operand, Value, emit
from ..rules.expand import OpCall
from ..rules.formula import BlockBuilder
from ..rules.properties import dtype_prop, int_prop
from ..rules.registry import COUNTER, OpPattern
from .base import Arrays, SingleResultOp, Tensors, Types, relax_op
from .positions import ravel

__all__ = ["CounterOp", "RandomUniformOp", "counter", "random_uniform"]

# Those of SplitMix64.
_INCREMENT = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


@relax_op
class CounterOp(SingleResultOp):
    """How often this op has run before, in all calls of a compiled function, as an int64 scalar.

    It is stateful, so it is never merged with another, folded, or moved out of a loop.

    >>> run(ops.counter)
    0
    """

    name = COUNTER

    PATTERN: ClassVar[OpPattern] = OpPattern.OPAQUE
    IS_STATEFUL: ClassVar[bool] = True

    @classmethod
    def infer(cls, types: Types, attrs: Attrs) -> TensorSpec:
        return TensorSpec((), "int64")

    @classmethod
    def legalize(cls, bb: BlockBuilder, call: OpCall) -> Any:
        """Declines, since each backend keeps the count in its own way."""
        return call

    @classmethod
    def match_axes(cls, types: Types, attrs: Attrs) -> str:
        return "it has no axes"

    @classmethod
    def reference(cls, arrays: Arrays, attrs: Attrs) -> Array:
        """The value of its first run."""
        return np.array(0)


def counter() -> Value:
    return emit(CounterOp, [])


@relax_op
class RandomUniformOp(SingleResultOp):
    """Floats from 0 up to, but without, 1. They follow from `seed` and the int64 scalar `draw`.

    By default the builder takes `draw` from a new `counter`, so each run gives other numbers, and
    each compiled function goes through the same series. Every backend gives the same bits. They
    come from SplitMix64, which is not fit for secrets.

    >>> run(ops.random_uniform, [2], seed=7)
    [0.7215, 0.6497]
    """

    name = "relax.random_uniform"

    draw = operand_def(TensorType)
    sizes = var_operand_def(IndexType)
    seed = int_prop(0)
    dtype = dtype_prop("float32")

    SHAPE_IN_RESULT: ClassVar[bool] = True

    @classmethod
    def infer(cls, types: Types, attrs: Attrs) -> TensorSpec:
        if types[0] != TensorSpec((), "int64"):
            raise Error(f"`draw` must be an int64 of rank 0, but is {types[0]}")
        check_kind(result := TensorSpec(attrs.shape, attrs.dtype), "f", "`dtype`")
        return result

    @classmethod
    def formula(cls, tensors: Tensors, attrs: Attrs) -> te.Tensor:
        def number(state: te.Expr, position: te.Expr) -> te.Expr:
            bits = state + (position.astype("uint64") + 1) * te.const(_INCREMENT, "uint64")
            for shift, factor in _ROUNDS:
                bits = (bits ^ (bits >> shift)) * te.const(factor, "uint64")
            return bits

        seed, digits = te.const(attrs.seed % 2**64, "uint64"), np.finfo(attrs.dtype).nmant + 1
        state = te.compute((), lambda: number(seed, tensors[0]()), "random state")

        def element(*i: te.Expr) -> te.Expr:
            whole = (number(state(), ravel(i, attrs.shape)) >> (64 - digits)).astype("int64")
            return whole.astype(attrs.dtype) * 2.0**-digits

        return te.compute(attrs.shape, element, "random")

    @classmethod
    def match_axes(cls, types: Types, attrs: Attrs) -> str:
        return "it draws in row-major order"

    @classmethod
    def reference(cls, arrays: Arrays, attrs: Attrs) -> Array:
        def mixed(bits: Array) -> Array:
            for shift, factor in _ROUNDS:
                bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
            return bits

        start = (attrs.seed + (int(arrays[0]) + 1) * _INCREMENT) % 2**64
        steps = np.full(math.prod(attrs.shape), _INCREMENT, np.uint64).cumsum()
        bits, digits = (
            mixed(mixed(np.array([start], np.uint64)) + steps),
            np.finfo(attrs.dtype).nmant + 1,
        )
        return np.ldexp((bits >> np.uint64(64 - digits)).astype(float), -digits).reshape(
            attrs.shape
        )


def random_uniform(
    shape: Sequence[SizeLike], seed: int = 0, dtype: Any = None, draw: Operand | None = None
) -> Value:
    operand = counter() if draw is None else draw
    return emit(RandomUniformOp, [operand], shape=shape, seed=seed, dtype=dtype)
