"""Scaled dot-product attention."""

from typing import ClassVar

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.irdl import operand_def, opt_operand_def

from ... import te
from ...core.errors import Error
from ...core.sizes import SizeLike, equal, maximum, require
from ...core.types import Array, TensorSpec, check_kind, same_dtype, same_size
from ...rules.attributes import Attrs
from ...rules.builder import Operand, Value, emit
from ...rules.properties import float_prop, int_prop, str_prop
from ...rules.registry import OpPattern
from ...te.expr import as_extent
from ..base import Arrays, SingleResultOp, Tensors, Types, relax_op
from ..broadcasting import broadcast_indices
from ..numerics import working_dtype
from .probabilities import reduce_along, widened

__all__ = ["AttentionOp", "attention"]


@relax_op
class AttentionOp(SingleResultOp):
    """`softmax(query @ key.T * scale + bias) @ value`, for each head.

    The operands are (batch, sequence, heads, features). `key` and `value` may have fewer heads,
    each serving a run of the query's. `bias` broadcasts to (batch, heads, queries, keys), and
    `scale` defaults to `1 / sqrt(features)`.

    With a `causal_mask`, a query sees no key past its own: the first query goes with the first
    key under `TopLeft`, and the last with the last under `BottomRight`. `window_size` narrows
    that to so many keys. A query that sees no key gives zeros.

    >>> values = np.float32([2, 4]).reshape(1, 2, 1, 1)
    >>> run(ops.nn.attention, values * 0, values, values, causal_mask="TopLeft")
    [[[[2.0]], [[3.0]]]]
    """

    name = "relax.nn.attention"
    query = operand_def(TensorType)
    key = operand_def(TensorType)
    value = operand_def(TensorType)
    bias = opt_operand_def(TensorType)
    scale = float_prop(None)
    causal_mask = str_prop(None)
    window_size = int_prop(None)

    PATTERN: ClassVar[OpPattern] = OpPattern.OUT_ELEMWISE_FUSABLE

    @classmethod
    def infer(cls, types: Types, attrs: Attrs) -> TensorSpec:
        if len(types) not in (3, 4):
            raise Error(f"takes 3 or 4 operands, but got {len(types)}")
        if (ranks := [spec.ndim for spec in types[:3]]) != [4] * 3:
            raise Error(f"query, key and value must have rank 4, but have {ranks}")
        check_kind(types[0], "f")
        batch, heads, queries, keys, shared, _ = _sizes(types)
        divides = (shared >= 1) & equal(heads % maximum(shared, 1), 0)
        require(divides, f"the key's {shared} heads do not divide the query's {heads}")
        for bias in types[3:]:
            scores = batch, heads, queries, keys
            problem = f"the bias {bias} does not broadcast to the scores {scores}"
            require(bias.ndim <= 4, problem)
            for own, wanted in zip(bias.sizes[::-1], scores[::-1]):
                require(equal(own, 1) | equal(own, wanted), problem)
        if attrs.causal_mask not in (None, "TopLeft", "BottomRight"):
            raise Error(
                f"`causal_mask` must be TopLeft or BottomRight, but is {attrs.causal_mask!r}"
            )
        if attrs.window_size is not None and (attrs.window_size < 1 or not attrs.causal_mask):
            raise Error(f"`window_size` {attrs.window_size} must be positive, with a `causal_mask`")
        return TensorSpec((batch, queries, heads, types[2].sizes[3]), same_dtype(types))

    @classmethod
    def formula(cls, tensors: Tensors, attrs: Attrs) -> te.Tensor:
        query, key, value = map(widened, tensors[:3])
        sizes = _sizes([tensor.spec for tensor in tensors])
        batch, heads, queries, keys, shared, features = map(as_extent, sizes)
        shape, run = (
            (batch, heads, queries, keys),
            1 if heads is shared else te.floordiv(heads, shared),
        )
        d, j = te.reduce_axis((0, features), "d"), te.reduce_axis((0, keys), "j")
        scale = attrs.scale
        if scale is None:
            scale = te.rsqrt(te.cast(features, working_dtype(tensors[0].dtype)))

        def dot(b: te.Expr, h: te.Expr, q: te.Expr, k: te.Expr) -> te.Expr:
            return te.sum(query([b, q, h, d]) * key([b, k, h // run, d]), d)

        def score(*i: te.Expr) -> te.Expr:
            result = dots[i] * scale
            for bias in tensors[3:]:
                result += widened(bias)(broadcast_indices(bias.shape, shape, i))
            if attrs.causal_mask is None:
                return result
            age = i[2] - i[3] + (keys - queries if attrs.causal_mask == "BottomRight" else 0)
            is_seen = (age >= 0) & (attrs.window_size is None or age < attrs.window_size)
            return te.select(is_seen, result, -np.inf)

        def power(*i: te.Expr) -> te.Expr:
            return te.exp(scores[i] - te.select(peak(i) == -np.inf, 0, peak(i)))

        def mix(b: te.Expr, q: te.Expr, h: te.Expr, f: te.Expr) -> te.Expr:
            mixed = te.sum(powers[b, h, q, j] * value([b, j, h // run, f]), j)
            # The maximum contributes 1, so the total is below 1 only if every key is masked.
            return (mixed / te.maximum(total([b, h, q, 0]), 1)).astype(tensors[0].dtype)

        dots = te.compute(shape, dot, "dots")
        scores = te.compute(shape, score, "scores")
        peak = reduce_along(te.max, scores.__getitem__, shape, [3], "max")
        powers = te.compute(shape, power, "exp")
        total = reduce_along(te.sum, powers.__getitem__, shape, [3], "sum")
        return te.compute((batch, queries, heads, tensors[2].shape[3]), mix, "attention")

    @classmethod
    def match_axes(cls, types: Types, attrs: Attrs) -> str:
        return "its axes are fixed by their position"

    @classmethod
    def reference(cls, arrays: Arrays, attrs: Attrs) -> Array:
        q, k, v = (array.astype(float).swapaxes(1, 2) for array in arrays[:3])
        k, v = (np.repeat(each, q.shape[1] // each.shape[1], axis=1) for each in (k, v))
        scale = 1 / np.sqrt(q.shape[3]) if attrs.scale is None else attrs.scale
        scores = sum(arrays[3:], q @ k.swapaxes(2, 3) * scale)
        if attrs.causal_mask:
            queries, keys = scores.shape[2:]
            diagonal = keys - queries if attrs.causal_mask == "BottomRight" else 0
            seen = np.tri(queries, keys, diagonal, bool)
            if attrs.window_size:
                seen = np.triu(seen, diagonal - attrs.window_size + 1)
            scores = np.where(seen, scores, -np.inf)
        powers = np.exp(scores - scores.max(3, keepdims=True, initial=-np.inf))
        is_blind = np.isneginf(scores).all(3, keepdims=True)
        return (np.where(is_blind, 0, powers / powers.sum(3, keepdims=True)) @ v).swapaxes(1, 2)


def _sizes(types: Types) -> tuple[SizeLike, ...]:
    """The batch, the query's heads, the queries, the keys, the key's heads and the features."""
    q, k, v = (spec.sizes for spec in types[:3])
    return (
        same_size("the batch sizes", q[0], k[0], v[0]),
        q[2],
        q[1],
        same_size("the lengths of key and value", k[1], v[1]),
        same_size("the heads of key and value", k[2], v[2]),
        same_size("the features of query and key", q[3], k[3]),
    )


def attention(
    query: Operand,
    key: Operand,
    value: Operand,
    bias: Operand | None = None,
    scale: float | None = None,
    causal_mask: str | None = None,
    window_size: int | None = None,
) -> Value:
    operands = [query, key, value] if bias is None else [query, key, value, bias]
    return emit(
        AttentionOp, operands, scale=scale, causal_mask=causal_mask, window_size=window_size
    )
