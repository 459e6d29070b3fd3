"""Transpositions, patches and pools, with caches so small that every tensor is large."""

from dataclasses import replace
from functools import partial
from itertools import product

import llvmlite.binding as llvm
import numpy as np
import pytest
from support import main_of, sweep

from xdsl_relax import ops
from xdsl_relax.lowering.native.codegen.module import Modules
from xdsl_relax.lowering.native.pipeline import plan
from xdsl_relax.lowering.native.planning.cpu import find_cpu, host
from xdsl_relax.lowering.native.scheduling.schedule import Stores
from xdsl_relax.runtime.backends import native
from xdsl_relax.runtime.backends.workers import ObjectCompiler
from xdsl_relax.runtime.binary.program import NativeProgram

FAMILIES = [name for name in ("avx512", "avx2", "sse4", "neon") if find_cpu(name).runs_on(host())]


def planned(function, arrays, family, l2_bytes=32 << 10):
    cpu = replace(find_cpu(family), l1_bytes=4 << 10, l2_bytes=l2_bytes)
    return plan(main_of(function, *arrays), cpu, winograd=False), cpu


def run(function, arrays, family, **caches):
    """The result, computed on up to two threads between guard zones, and the schedules taken."""
    steps, cpu = planned(function, arrays, family, **caches)
    with ObjectCompiler(cpu) as modules:
        binary = native.finish(*native.translate(steps, modules, guard=True), modules)
    (result,) = NativeProgram(binary, threads=2, guard=True)(arrays)
    return result, [step.schedule for step in steps.kernels]


def sample(shape, dtype="float32"):
    numbers = np.random.default_rng(shape).integers(0, 2 if dtype == "bool" else 2000, shape)
    return numbers.astype(dtype)


PERMUTATIONS = [
    ((1301, 859), (1, 0), "float32", Stores.REALIGNED),
    ((193, 5, 203), (2, 1, 0), "float32", Stores.REALIGNED),
    ((3, 257, 209), (0, 2, 1), "float64", Stores.REALIGNED),
    ((1025, 533), (1, 0), "uint8", Stores.REALIGNED),
    ((1501, 401), (1, 0), "bool", Stores.REALIGNED),
    ((777, 403), (1, 0), "int16", Stores.REALIGNED),
    ((528, 333), (1, 0), "float32", Stores.STREAMED),
    ((23, 19, 11, 32), (2, 1, 0, 3), "float32", Stores.STREAMED),
    ((23, 29, 21, 11), (2, 1, 0, 3), "float32", Stores.CACHED),
    ((17, 23, 21, 25), (3, 2, 1, 0), "float32", Stores.CACHED),
    ((2, 5, 171, 173), (0, 2, 3, 1), "float32", Stores.CACHED),
]


@pytest.mark.parametrize(
    ("case", "family"), sweep(product(PERMUTATIONS, FAMILIES), max(1, len(FAMILIES) - 1))
)
def test_permutations_move_each_element_and_no_more(case, family):
    shape, order, dtype, stores = case
    x = sample(shape, dtype)
    result, (schedule,) = run(partial(ops.permute_dims, axes=order), [x], family)
    np.testing.assert_array_equal(result, x.transpose(order))
    assert schedule.stores is stores and schedule.fetched and schedule.tasks > 1


def test_a_large_pool_fetches_its_next_rows():
    x = sample((1, 65, 41, 24))
    pool = partial(ops.nn.max_pool2d, pool_size=(3, 3), strides=(2, 2), layout="NHWC")
    result, (schedule,) = run(pool, [x], FAMILIES[0])
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2))[:, ::2, ::2]
    np.testing.assert_array_equal(result, windows.max((-2, -1)))
    assert schedule.fetched


@pytest.mark.parametrize("family", FAMILIES)
def test_realigned_rows_leave_their_neighbours_in_a_concat_alone(family):
    def side_by_side(library, turn, edge, x, y):
        return library([edge, turn(x), edge, turn(y) * 2 + turn(y), edge], 1)

    arrays = [sample((601, 3)), sample((241, 601)), sample((256, 601))]
    result, schedules = run(partial(side_by_side, ops.concat, ops.permute_dims), arrays, family)
    np.testing.assert_array_equal(result, side_by_side(np.concatenate, np.transpose, *arrays))
    assert [each.stores for each in schedules].count(Stores.REALIGNED) == 2


@pytest.mark.parametrize("family", FAMILIES)
def test_a_transposition_with_arithmetic_fetches_each_large_operand(family):
    def is_above(x, y, bias):
        return ops.greater(ops.permute_dims(ops.flip(x, 0)) + bias, y)

    x, y, bias = arrays = [sample((1031, 611)), sample((611, 1031)), sample((1031,))]
    result, (schedule,) = run(is_above, arrays, family)
    np.testing.assert_array_equal(result, x[::-1].T + bias > y)
    assert schedule.stores is Stores.REALIGNED and len(schedule.fetched) == 3


@pytest.mark.parametrize("family", FAMILIES)
def test_rows_that_padding_completes_are_not_streamed(family):
    def blocked(x):
        return ops.layout_transform(x, lambda c, w: (c // 16, w, c % 16), pad_value=-1)

    x = sample((44, 11003))
    result, schedules = run(blocked, [x], family)
    padded = np.pad(x, ((0, 4), (0, 0)), constant_values=-1)
    np.testing.assert_array_equal(result, padded.reshape(3, 16, -1).transpose(0, 2, 1))
    assert [each.stores for each in schedules] == [Stores.STREAMED, Stores.CACHED, Stores.CACHED]


@pytest.mark.parametrize("seed", range(8))
def test_random_permutations(seed):
    random = np.random.default_rng(seed)
    rank = int(random.integers(2, 6))
    shape = tuple(int(n) + 1 for n in 2e5 ** random.dirichlet([1.5] * rank))
    order = [int(each) for each in random.permutation(rank)]
    x = sample(shape, random.choice(["uint8", "int16", "float32", "int64"]))
    family = FAMILIES[seed % len(FAMILIES)]
    result, _ = run(partial(ops.permute_dims, axes=order), [x], family, l2_bytes=8 << 10)
    np.testing.assert_array_equal(result, x.transpose(order))


def test_realigned_rows_compile_for_neon():
    steps, cpu = planned(ops.permute_dims, [sample((401, 403))], "neon")
    (modules := Modules(cpu)).functions_of(steps)
    assembly = "".join(cpu.machine().emit_assembly(llvm.parse_assembly(e)) for e in modules.texts)
    assert "stnp" in assembly and "prfm" in assembly
