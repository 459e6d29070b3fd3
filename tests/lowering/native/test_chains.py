"""Stages that run a few rows at a time, kernels with variants, and weights that stay small."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from fuzz.checks import on_native
from support import apply, assert_same, main_of
from support.native_programs import normal

import xdsl_relax as rx
from xdsl_relax import ops
from xdsl_relax.lowering.native.codegen.ir import Module
from xdsl_relax.lowering.native.codegen.kernel import emit_kernel
from xdsl_relax.lowering.native.pipeline import plan
from xdsl_relax.lowering.native.planning import chains
from xdsl_relax.lowering.native.planning.cpu import find_cpu, host
from xdsl_relax.runtime.backends import native
from xdsl_relax.runtime.sources.modules import ModuleProgram


def plan_of(function, *inputs):
    return plan(main_of(function, *inputs), host(), winograd=True)


def spelled_out(q, k, v):
    scores = ops.exp(ops.einsum([q, k], "hqd,hkd->hqk") / 4)
    return ops.einsum([scores / ops.sum(scores, -1, keepdims=True), v], "hqk,hkd->hqd")


def with_softmax(q, k, v):
    return ops.nn.softmax((q * 0.5) @ ops.permute_dims(k * 0.5, (0, 2, 1))) @ v


def as_one_op(*inputs):
    by_position = (ops.expand_dims(ops.permute_dims(each, (1, 0, 2)), 0) for each in inputs)
    return ops.nn.attention(*by_position, causal_mask="BottomRight")


@pytest.mark.parametrize("attention", [spelled_out, with_softmax, as_one_op])
def test_attention_never_stores_its_scores(attention):
    x = rx.TensorSpec((3, 2048, 16))
    planned = plan_of(attention, x, x, x)
    assert sum(bool(each.inner) for each in planned.kernels) == 1
    assert planned.arena().nbytes < 2048 * 2048


@pytest.mark.parametrize("attention", [with_softmax, as_one_op])
def test_attention_is_right_at_every_size(attention):
    keys = rx.TensorSpec((3, "keys", 16))
    module = rx.trace(attention, rx.TensorSpec((3, "queries", 16)), keys, keys)
    run, reference = on_native(module, 3, "host", True), rx.compile(module, "numpy")
    for queries, keys in [(1, 70), (4, 5), (7, 7), (8, 9), (131, 150), (0, 3), (5, 0)]:
        arrays = [normal(3, n, 16, seed=seed) for seed, n in enumerate((queries, keys, keys))]
        assert_same(run(arrays)[0], reference(*arrays))


@pytest.mark.parametrize("keys", [1001, "keys"])
def test_rounded_attention_is_one_chain_at_any_length(keys):
    queries, spec = rx.TensorSpec((2, 300, 16)), rx.TensorSpec((2, keys, 16))
    module = apply(rx.trace(with_softmax, queries, spec, spec), "relax-set-precision")
    planned = plan(module.clone().body.block.first_op, host(), winograd=True)
    members = max((each.members for each in planned.kernels), key=len)
    assert members[-1].target[0] is planned.buffers[planned.outputs[0]]
    assert any("softmax" in each.name for each in members[:-1])
    arrays = [normal(2, n, 16, seed=seed) for seed, n in enumerate((300, 1001, 1001))]
    expected = rx.compile(module, "numpy")(*arrays)
    assert np.linalg.norm(rx.compile(module)(*arrays) - expected) < 1e-4 * np.linalg.norm(expected)


def test_a_chain_of_fixed_size_is_right_in_its_last_rows():
    q, k = normal(2, 203, 16), normal(2, 1100, 16, seed=1)
    module = rx.trace(spelled_out, q, k, k)
    assert any(each.inner for each in plan_of(spelled_out, q, k, k).kernels)
    assert_same(
        on_native(module, 3, "host", True)([q, k, k])[0], rx.compile(module, "numpy")(q, k, k)
    )


@pytest.mark.parametrize(
    ("other", "overwritten"),
    [(lambda y: y, 1), (lambda y: ops.flip(y, 1), 0)],
    ids=["same", "flip"],
)
def test_a_stage_overwrites_only_what_it_has_finished_reading(other, overwritten):
    def program(x):
        y = x @ normal(8, 700)
        return ops.tanh(other(y) - ops.max(y, 1, keepdims=True) + y) @ normal(700, 16)

    x = normal(1000, 8) / 8
    (kernel,) = [each for each in plan_of(program, x).kernels if each.inner]
    assert len({each for each in kernel.buffers if each.is_scratch}) == 2 - overwritten
    module = rx.trace(program, x)
    assert_same(rx.compile(module, threads=2)(x), rx.compile(module, "numpy")(x))


def check_on_native(program, *arrays):
    module = rx.trace(program, *arrays)
    got, expected = on_native(module, 3, "host", True)(arrays), rx.compile(module, "numpy")(*arrays)
    for pair in zip(got, expected if isinstance(expected, tuple) else [expected], strict=True):
        assert_same(*pair)


def test_a_chain_stores_what_is_read_after_it():
    def program(x):
        y = ops.tanh(x @ normal(8, 200) / 4)
        z = ops.nn.softmax(y) @ normal(200, 200, seed=1)
        return ops.flip(z, 0) + y

    x = normal(2051, 8)
    (kernel,) = [each for each in plan_of(program, x).kernels if each.inner]
    stored = [not each.target[0].is_scratch for each in kernel.members]
    assert stored == [True, False, False, True]
    assert [bool(each.schedule.turn) for each in kernel.members] == [False, True, True, False]
    check_on_native(program, x)


@pytest.mark.parametrize("is_read_later", [False, True])
def test_an_operand_is_packed_only_once_it_is_computed(is_read_later):
    def program(a, x):
        keys = ops.nn.softmax(x)
        best = ops.max(a @ ops.permute_dims(keys, (0, 2, 1)), 1)
        return ops.flip(best, 0) + ops.max(keys, 2) if is_read_later else best

    check_on_native(program, normal(40, 24, 64), normal(40, 128, 64, seed=1))


@pytest.mark.parametrize("rows", [40, "rows"])
@pytest.mark.parametrize(
    ("residual", "is_shared"),
    [
        (lambda y, z: z + y, True),
        (lambda y, z: z + ops.flip(y, 0), False),
        (lambda y, z: z + y - ops.max(y, 1, keepdims=True), False),
        (lambda y, z: ops.nn.softmax(z + y) @ normal(48, 48) + ops.flip(y, 1), False),
    ],
    ids=["aligned", "flipped", "reduced", "needed later"],
)
def test_a_result_takes_the_place_of_a_spent_residual(residual, is_shared, rows):
    def program(x):
        y = x @ normal(8, 48)
        z = ops.tanh(y @ normal(48, 16) / 8) @ normal(16, 48)
        return residual(y, z) @ normal(48, 8) / 8

    planned, x = plan_of(program, spec := rx.TensorSpec((rows, 8))), normal(40, 8)
    arena = planned.arena(guard=64)
    places = [*(arena.offsets | arena.bins).values()]
    assert (places.count(places[0]) > 1) == is_shared
    module = rx.trace(program, spec)
    assert_same(on_native(module, 3, "host", True)([x])[0], rx.compile(module, "numpy")(x))


ROW_OPS = [
    lambda x, y, w: x @ w,
    lambda x, y, w: ops.tanh(x @ w) + y,
    lambda x, y, w: ops.nn.softmax(x * 3) * 9,
    lambda x, y, w: ops.nn.layer_norm(x + y, w[0], w[1], [-1]),
    lambda x, y, w: x - ops.max(y, -1, keepdims=True),
    lambda x, y, w: ops.sin(x) * ops.mean(x, -2, keepdims=True),
    lambda x, y, w: ops.nn.relu(x @ w + ops.flip(y, -2)),
    lambda x, y, w: ops.nn.softmax(x @ ops.permute_dims(y, (0, 2, 1)) / 9) @ y,
    lambda x, y, w: ops.cumsum(x, -1) / 9 + ops.flip(x, -1),
]


@pytest.mark.parametrize("seed", range(12))
def test_random_stages_on_rows_are_right_in_tiny_caches(seed, monkeypatch):
    random = np.random.default_rng(seed)
    rows, width = int(random.integers(1, 90)), int(random.choice([5, 16, 35, 70]))
    picks = random.integers(0, 1000, (random.integers(3, 9), 3))
    cpu = replace(host(), l1_bytes=int(random.choice([1024, 4096])), l2_bytes=64)
    monkeypatch.setattr(native, "find_cpu", lambda _: cpu)
    monkeypatch.setattr(native, "_LEAST_WORK_FOR_THREADS", 0)
    monkeypatch.setattr(chains, "_MANY_ROWS", 1)

    def program(x):
        values = [x]
        for op, other, weights in picks:
            w = normal(width, width, seed=weights) / np.float32(width**0.5)
            values.append(ROW_OPS[op % len(ROW_OPS)](values[-1], values[other % len(values)], w))
        return values[-1]

    x, spec = normal(2, rows, width), rx.TensorSpec((2, [rows, rows, "rows"][seed % 3], width))
    pipeline = "relax-set-precision" if seed % 4 == 3 else "canonicalize"
    module = apply(rx.trace(program, spec), pipeline)
    expected = rx.compile(module, "numpy")(x)
    function = ModuleProgram(module).specialize([spec.shape])
    (got,) = native.prepare(function, int(random.integers(1, 6)), guard=True)([x])
    assert np.linalg.norm(got - expected) < 1e-3 * np.linalg.norm(expected)


def test_equal_stages_are_computed_once():
    def program(x):
        return ops.exp(x) @ normal(8, 64), ops.exp(x) @ normal(8, 64, seed=1), ops.exp(x)

    x = normal(16, 8)
    assert sum("exp" in each.name for each in plan_of(program, x).kernels) == 1
    module = rx.trace(program, x)
    for pair in zip(rx.compile(module)(x), rx.compile(module, "numpy")(x), strict=True):
        assert_same(*pair)


def test_attention_over_a_few_of_many_samples_is_planned_as_over_any_length():
    def schedules(step):
        def program(x):
            x = ops.strided_slice(x, [1], [0], [x.size(1)], [step]) + 1
            return with_softmax(x, x, x)

        kernels = plan_of(program, rx.TensorSpec((3, "samples", 64))).kernels
        chain = next(each for each in kernels if each.inner)
        return [sorted(each.schedule.tile.values()) for each in chain.members]

    assert schedules(320) == schedules(1)


def test_one_query_does_not_copy_the_keys():
    keys = rx.TensorSpec((3, "keys", 16))
    function = rx.compile(rx.trace(with_softmax, rx.TensorSpec((3, "queries", 16)), keys, keys))
    for queries, copies in [(1, False), (20, True)]:
        program, arrays = function.bind([normal(3, queries, 16), *[normal(3, 500, 16)] * 2], {})
        others = [each for each in program.profile(arrays, 1) if "|" not in each.name]
        assert (sum(each.bytes for each in others) > arrays[1].nbytes) == copies


def test_the_variant_for_few_rows_has_no_code_for_many():
    x, y = rx.TensorSpec(("rows", 64)), rx.TensorSpec((64, 960))
    *_, many, few = plan(main_of(ops.matmul, x, y), cpu := find_cpu("avx512"), False).kernels
    products = []
    for kernel in many, few:
        emit_kernel(module := Module(cpu.triple), "product", kernel, cpu)
        products.append(str(module).count("fmuladd"))
    assert few.role == ".few_rows" and products[1] < products[0] / 2


@pytest.mark.parametrize(
    ("dtype", "width"), [("float16", 2), (ml_dtypes.bfloat16, 2), ("float32", 4)]
)
def test_weights_are_stored_in_16_bits_if_that_is_exact(dtype, width):
    x, weights = normal(2, 256), normal(256, 256).astype(dtype).astype("float32")
    constants = plan_of(lambda x: x @ weights, x).constants()
    assert [each.nbytes // each.length for each in constants] == [width]
    assert_same(rx.compile(rx.trace(lambda x: x @ weights, x))(x), x @ weights)


@pytest.mark.parametrize("value", [np.nan, np.inf, 3e37])
def test_winograd_spreads_no_nan_or_infinity(value):
    x, weights = normal(1, 64, 27, 30), normal(64, 64, 3, 3) / 24
    x[0, 3, 5, 6] = x[0, 9, 26, 29] = value

    def convolve(x):
        return ops.nn.conv2d(x, weights, padding=1)

    assert any("Winograd" in each.name for each in plan_of(convolve, x).kernels)
    module = rx.trace(convolve, x)
    result, expected = rx.compile(module)(x), rx.compile(module, "numpy")(x)
    largest = abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-4 * largest)
