"""Few channels, short rows and reshapes, with fixed and with open sizes, between guard zones."""

import re
from itertools import product

import numpy as np
import pytest
from fuzz.checks import on_native
from support import assert_same, main_of, sweep
from support.native_programs import CPUS, integers

import xdsl_relax as rx
from xdsl_relax import ops
from xdsl_relax.lowering.native.codegen.module import Modules
from xdsl_relax.lowering.native.pipeline import plan
from xdsl_relax.lowering.native.planning.cpu import find_cpu


def group_norm(x):
    """After a convolution, and spelled with reshapes, as PyTorch exports it."""
    y, ones = ops.nn.conv2d(x, integers(16, 4, 1, 1)), np.ones(8, "float32")
    groups = ops.nn.instance_norm(ops.reshape(y, [1, 8, -1]), ones, ones, 1, [2])
    return ops.reshape(groups, [1, 16, x.size(2), x.size(3)])


def enlarged(x, times, over=1):
    sizes = [x.size(axis) * times // over for axis in (2, 3)]
    return ops.image.resize2d(x, sizes, method="nearest_neighbor")


def in_halves(x):
    weight = integers(40, 4, 3, 3).astype("float16")
    return ops.nn.conv2d(ops.astype(x, "float16"), weight, padding=1)


RESHAPING = {
    "group norm": group_norm,
    "pixel shuffle": lambda x: ops.nn.pixel_shuffle(x, 2),
    "three times as large": lambda x: enlarged(x, 3),
    "colours last": lambda x: ops.permute_dims(x, [0, 2, 3, 1]) > 0,
    "three filters": lambda x: ops.nn.conv2d(x, integers(3, 4, 3, 3), padding=1),
    "transposed, one filter": lambda x: ops.nn.conv2d_transpose(x, integers(4, 1, 4, 4), 2, 1),
}
PROGRAMS = RESHAPING | {
    "half as large again": lambda x: enlarged(x, 3, 2),
    "uneven windows": lambda x: ops.nn.adaptive_avg_pool2d(x, (3, 7)),
    "wide windows": lambda x: ops.nn.max_pool2d(x, 7, 1, 3),
    "float16 filters": in_halves,
}
OPEN = rx.TensorSpec((1, 4, "h", "w"))


@pytest.mark.parametrize(("name", "is_open", "cpu"), sweep(product(PROGRAMS, [1, 0], CPUS[:2]), 5))
def test_values_agree_with_the_reference(name, is_open, cpu):
    images = [integers(1, 4, *each) for each in [(5, 37), (1, 1), (3, 16), (2, 75)]]
    module = rx.trace(PROGRAMS[name], OPEN if is_open else images[0])
    reference, run = rx.compile(module, "numpy"), on_native(module, 2, cpu, True)
    for x in images if is_open else images[:1]:
        assert_same(run([x]), reference(x))


@pytest.mark.parametrize("name", RESHAPING)
def test_open_sizes_make_no_lane_divide(name):
    cpu = find_cpu("avx512")
    (modules := Modules(cpu)).functions_of(plan(main_of(PROGRAMS[name], OPEN), cpu, False))
    text = "".join(modules.texts)
    assert "<16 x float>" in text and not re.search(r"[su](div|rem) <\d+ x i64>", text)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int8"])
def test_vector_division_is_exact_at_the_limits(dtype):
    limits = np.iinfo(dtype)
    edges = [limits.min, limits.min + 1, 1, 2, 3, 7, limits.max // 3, limits.max - 1, limits.max]
    edges = np.array([*edges, *(-each for each in edges[2:] if limits.min)], dtype)
    a, b = (each.ravel() for each in np.meshgrid(edges, edges[edges != 0]))
    module = rx.trace(
        lambda a, b: (ops.floor_divide(a, b), ops.floor_mod(a, b), ops.mod(a, b)), a, b
    )
    with np.errstate(over="ignore"):
        assert_same(rx.compile(module)(a, b), (a // b, a % b, np.fmod(a, b)))
