"""Products of narrow integers less their zero points, which run on dot instructions."""

import numpy as np

from xdsl_relax import ops
from xdsl_relax.dialects.core.dtypes import integer_range

from .composites import COMPOSITES
from .recipes import RECIPES


def _add(name, product, recipe):
    def build(x, x_zero, weight, weight_zero, **options):
        pairs = (x, x_zero), (weight, weight_zero)
        centred = (ops.astype(a, "int32") - ops.astype(zero, "int32") for a, zero in pairs)
        return product(*centred, **options)

    def choose(g):
        """The shapes and the options are those of a product of any dtype."""
        (x, weight, *_), options = recipe(g)
        dtypes = g.choice(["int8", "uint8"]), g.choice(["int8", "int8", "uint8", "int4", "uint4"])
        operands = []
        for shape, dtype, constant in zip((x.shape, weight.shape), dtypes, (0, 0.8)):
            low, high = integer_range(dtype)
            values, zero = (g.arrays.integers(low, high + 1, each) for each in (shape, ()))
            operands.append(g.wrap(values.astype(dtype), constant))
            operands.append(g.wrap(np.array(zero * g.chance(0.7)).astype(dtype), 0.7))
        return operands, options

    COMPOSITES[name], RECIPES[name] = build, choose


_add("quantized_matmul", ops.matmul, RECIPES["matmul"])
_add("quantized_conv1d", ops.nn.conv1d, RECIPES["nn.conv1d"])
_add("quantized_conv2d", ops.nn.conv2d, RECIPES["nn.conv2d"])
