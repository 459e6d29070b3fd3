"""Native sums that take several terms at once, where `//` and `%` move an index unevenly."""

from itertools import product

import numpy as np
import pytest
from fuzz.checks import on_native
from support import sweep
from test_native import CPUS
from test_zeros import integers

import xdsl_relax as rx
from xdsl_relax import ops, registry, te

INDICES = {"quotient": lambda k: k // 3, "remainder": lambda k: k % 3}
SUMS = {"all of it": (1, 5), "its last loop": (16, 5), "a few terms": (1, 67)}
"""The two loops of a sum, by what is unrolled."""


@pytest.mark.parametrize(
    ("index", "unrolled", "rectified", "cpu"),
    sweep(product(INDICES, SUMS, [False, True], CPUS[:2]), 3),
)
def test_each_unrolled_term_has_its_own_index(index, unrolled, rectified, cpu):
    at, (outer, inner) = INDICES[index], SUMS[unrolled]

    def shared_weights(x, w):
        c, k = te.reduce_axis((0, outer)), te.reduce_axis((0, inner))
        return te.compute(
            (x.shape[0], w.shape[2]), lambda i, j: te.sum(x[i, c, k] * w[c, at(k), j], [c, k])
        )

    x, w = integers(90, outer, inner), integers(outer, inner, 64)
    with registry.scope():
        op = rx.define_op("demo.shared_weights")(shared_weights)
        module = rx.trace(lambda x: op(ops.nn.relu(x) if rectified else x, w), x)
        (result,) = on_native(module, 2, cpu, True)([x])
    data = np.maximum(x, 0) if rectified else x
    np.testing.assert_array_equal(result, np.tensordot(data, w[:, at(np.arange(inner))]))
