"""Layers that repeat are planned once, and each still computes with its own data."""

import numpy as np
import pytest
from support import assert_same, main_of

import xdsl_relax as rx
from xdsl_relax import ops
from xdsl_relax.lowering.native.pipeline import plan
from xdsl_relax.lowering.native.planning.cpu import host

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, "float32")


def check(program, *arrays, specs=None):
    module = rx.trace(program, *(specs or arrays))
    assert_same(rx.compile(module)(*arrays), rx.compile(module, "numpy")(*arrays))


def attention(x):
    q, k, v = (x @ (normal(16, 16) / 4) for _ in range(3))
    return ops.nn.layer_norm(
        x + ops.nn.softmax(q @ ops.permute_dims(k)) @ v, normal(16), normal(16), -1
    )


def convolution(x):
    return ops.nn.relu(ops.nn.conv2d(x, normal(32, 32, 3, 3) / 16, padding=1)) + x


@pytest.mark.parametrize(
    ("layer", "shape", "declared"),
    [(attention, (50, 16), ("n", 16)), (convolution, (1, 32, 14, 14), (1, 32, 14, 14))],
)
def test_more_layers_make_no_more_nests(layer, shape, declared):
    def stack(depth):
        return lambda x: [x := layer(x) for _ in range(depth)][-1]

    spec = rx.TensorSpec(declared)
    plans = (plan(main_of(stack(depth), spec), host(), True) for depth in (4, 9))
    shallow, deep = ({each.nest for each in planned.kernels} for planned in plans)
    assert len(shallow) == len(deep)
    check(stack(4), normal(*shape), specs=[spec])


def decoder(depth):
    """Each layer's values have their own name for their length, which must be the keys'."""

    def program(x, keys, *values):
        return [x := ops.nn.softmax(x @ ops.permute_dims(keys)) @ each for each in values][-1]

    names = ["keys", *(f"values{n}" for n in range(depth))]
    return program, [rx.TensorSpec([3, 16]), *(rx.TensorSpec([each, 16]) for each in names)]


def test_sizes_that_must_be_equal_make_layers_repeat():
    plans = (plan(main_of(f, *specs), host(), True) for f, specs in map(decoder, (9, 14)))
    shallow, deep = ({each.nest for each in planned.kernels} for planned in plans)
    assert len(shallow) == len(deep)
    program, specs = decoder(3)
    check(program, normal(3, 16), *(normal(20, 16) for _ in range(4)), specs=specs)


@pytest.mark.parametrize("odd", range(4))
def test_sizes_that_must_be_equal_are_still_checked(odd):
    program, specs = decoder(3)
    with pytest.raises(rx.Error, match=r"matmul: the inner sizes must be equal.* is 19"):
        arrays = [normal(20 - (n == odd), 16) for n in range(4)]
        rx.compile(rx.trace(program, *specs))(normal(3, 16), *arrays)


def test_sizes_that_need_only_broadcast_stay_apart():
    specs = [rx.TensorSpec([each, 4]) for each in "ab"]
    check(ops.add, normal(5, 4), normal(1, 4), specs=specs)


def test_stages_that_differ_only_a_little_are_kept_apart():
    def program(x, y):
        signs = [1 / (x * each) for each in (0.0, -0.0)]
        nested = ops.sum(x - ops.sum(x, 1, keepdims=True), 1, keepdims=True) * x
        return x - y, y - x, x - x, x * x, x * y, *signs, nested

    check(program, normal(3, 40), normal(3, 40))


def test_a_repeat_with_an_infinite_weight_skips_no_zeros():
    finite, infinite = normal(64, 64), normal(64, 64)
    infinite[3, 5] = np.inf

    def program(x):
        positive = ops.nn.relu(x)
        return positive @ finite, positive @ infinite

    check(program, -abs(normal(64, 64)))


def test_columns_with_scales_of_their_own_share_kernels():
    def program(x):
        return ops.concat([ops.take(x, [n], 1) * np.float32(n + 2) for n in range(100)], 1)

    check(program, x := normal(7, 100))
    assert len({each.nest for each in plan(main_of(program, x), host(), True).kernels}) <= 16


def test_an_error_in_a_repeated_op_has_its_own_location(tmp_path):
    take = "relax.take(%x, {}) : (tensor<3xf32>, tensor<1xi64>) -> tensor<1xf32>"
    (file := tmp_path / "two.mlir").write_text(f"""
        func.func @main(%x: tensor<3xf32>, %i: tensor<1xi64>, %j: tensor<1xi64>)
            -> (tensor<1xf32>, tensor<1xf32>) {{
          %a = {take.format("%i")}
          %b = {take.format("%j")}
          return %a, %b : tensor<1xf32>, tensor<1xf32> }}""")
    with pytest.raises(rx.Error, match=r"two.mlir:5"):
        rx.compile(file)(normal(3), np.array([0]), np.array([3]))
