"""The native backend: each kind of schedule against NumPy, on each processor that can run here."""

import gc
import multiprocessing
import os
import platform
import subprocess
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise, product
from time import sleep

import llvmlite.binding as llvm
import numpy as np
import onnx.parser
import pytest
from support import assert_same, main_of, sweep
from support.native_programs import (
    CPUS,
    NARROW_ROWS,
    PROGRAMS,
    conv,
    fire,
    fold_narrow_rows,
    narrow_rows,
    normal,
)

import xdsl_relax as rx
from xdsl_relax import ops
from xdsl_relax.lowering.native.pipeline import plan
from xdsl_relax.lowering.native.planning.arena import Arena
from xdsl_relax.lowering.native.planning.cpu import find_cpu, host
from xdsl_relax.lowering.native.planning.memory import Buffer
from xdsl_relax.runtime.backends import native


@pytest.mark.parametrize(("name", "cpu"), sweep(product(PROGRAMS, CPUS), max(1, len(CPUS) - 1)))
def test_schedules_agree_with_numpy_and_stay_in_their_buffers(name, cpu):
    function, *shapes = PROGRAMS[name]
    arrays = [normal(*shape, seed=1) for shape in shapes]
    expected = rx.compile(rx.trace(function, *arrays), backend="numpy")(*arrays)
    program = native.prepare(main_of(function, *arrays), 2, cpu, guard=True)
    assert_same(program(arrays), expected)


@pytest.mark.parametrize("name", ["winograd 2", "depthwise", "attention", "transpose"])
def test_neon_schedules_compile_to_vector_instructions(name):
    function, *shapes = PROGRAMS[name]
    text = native.llvm_ir(main_of(function, *(normal(*shape) for shape in shapes)), "neon")
    assembly = find_cpu("neon").machine().emit_assembly(llvm.parse_assembly(text))
    assert ".4s" in assembly


def test_code_for_another_architecture_is_refused():
    other = "neon" if platform.machine() == "x86_64" else "avx2"
    with pytest.raises(rx.Error, match=f"code for {other} cannot run on this"):
        rx.compile(rx.trace(ops.exp, normal(3)), cpu=other)


def kernel_names(function, *shapes, winograd=True):
    steps = plan(main_of(function, *(normal(*shape) for shape in shapes)), host(), winograd).kernels
    return [step.name.replace("relax.", "") for step in steps if step.is_awaited]


def test_winograd_can_be_switched_off():
    layer = partial(conv, filters=64, side=3)
    assert any("Winograd" in name for name in kernel_names(layer, (1, 64, 28, 28)))
    assert not any(
        "Winograd" in name for name in kernel_names(layer, (1, 64, 28, 28), winograd=False)
    )


def test_epilogues_fuse_and_write_straight_into_a_padded_concat():
    steps = plan(main_of(fire, normal(1, 33, 15, 14)), host(), winograd=False).kernels
    fused = [s for s in steps if s.name == "relax.nn.conv2d + relax.add + relax.nn.relu"]
    (pool,) = (s for s in steps if s.name == "relax.nn.max_pool2d" and s.nest.folds())
    assert [step.pointers[0].buffer for step in fused] == [pool.pointers[1].buffer] * 2


def test_layer_norm_is_one_kernel():
    assert kernel_names(lambda x: ops.nn.layer_norm(x, normal(96), normal(96), -1), (8, 96)) == [
        "nn.layer_norm"
    ]


@pytest.mark.parametrize("exponent", [2, 3, 0.25, 0.5, 0.75, -0.5, -0.75, 1.7])
def test_constant_powers_keep_the_special_values(exponent):
    x = np.array([0, -0.0, np.inf, -np.inf, np.nan, -2, 1e-40, 0.3, 7, 3e38], "float32")
    with np.errstate(all="ignore"):
        expected = np.power(x, np.full_like(x, exponent))
    actual = rx.compile(rx.trace(lambda x: x**exponent, x))(x)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("axis", [0, 1])
def test_long_sums_do_not_drift(axis):
    x = np.moveaxis(np.full((1 << 20, 4), 0.1, "float32"), 0, axis).copy()
    total = rx.compile(rx.trace(partial(ops.sum, axis=axis), x))(x)
    np.testing.assert_allclose(total, x.sum(axis, dtype="float64"), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_max_and_min_keep_a_nan_from_any_place(dtype):
    x = np.random.default_rng(0).normal(size=(151, 151)).astype(dtype)
    x[range(150), range(150)] = np.nan

    def extremes(library, x):
        return tuple(each(x, axis) for each in (library.max, library.min) for axis in (0, 1))

    assert_same(rx.compile(rx.trace(partial(extremes, ops), x))(x), extremes(np, x))


def test_argmax_along_a_row_takes_nan_and_then_the_first():
    x = np.random.default_rng(0).integers(0, 3, (200, 150)).astype("float32")
    x[::3] = np.where(np.random.default_rng(1).random((67, 150)) < 0.02, np.nan, x[::3])
    x[1] = -np.inf
    both = rx.compile(rx.trace(lambda x: (ops.argmax(x, 1), ops.argmin(x, 1)), x))(x)
    assert_same(both, (x.argmax(1), x.argmin(1)))


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float64"])
def test_rows_of_a_tensor_past_the_caches_reduce_as_in_numpy(dtype):
    x = np.random.default_rng(0).integers(0, 250, (1500, 3001)).astype(dtype)
    picks = np.array([1499, 0, 7] * 500)

    def reduce(x, picks):
        return ops.argmax(x), ops.argmin(x, 1), ops.max(ops.take(x, picks, 0), 1)

    found = rx.compile(rx.trace(reduce, x, picks))(x, picks)
    assert_same(found, (np.asarray(x.argmax()), x.argmin(1), x[picks].max(1)))


@pytest.mark.parametrize(("case", "cpu"), sweep(product(NARROW_ROWS, CPUS), 14, 9))
def test_narrow_integers_reduce_along_rows_as_in_numpy(case, cpu):
    dtype, length = case
    module = rx.trace(fold_narrow_rows, rx.TensorSpec([60, length], dtype))
    expected = rx.compile(module, backend="numpy")
    program = native.prepare(module.clone().body.block.first_op, 1, cpu, guard=True)
    for x in (narrow_rows(n, dtype) for n in ([length] if length else [1, 63, 256, 257, 1000])):
        assert_same(program([x]), expected(x))


def test_float64_rounds_once_to_float16():
    halfway = 1 + 2.0**-11
    x = np.array([halfway, halfway + 1e-12, halfway - 1e-12, -65519.999999, 1e-300, 1e300, np.nan])
    with np.errstate(all="ignore"):
        expected = x.astype("float16")
    np.testing.assert_array_equal(
        rx.compile(rx.trace(lambda x: x.astype("float16"), x))(x), expected
    )


def test_constants_in_one_block_keep_their_values_and_start_on_lines():
    arrays = [np.arange(n).astype(t) for n, t in [(3, "int8"), (17, "float32")]]
    program = native.prepare(main_of(lambda a, b: (a + arrays[0], b + arrays[1]), *arrays))
    weights = program.binary.weights
    assert (weights[:3].tobytes(), weights[64:132].tobytes()) == tuple(e.tobytes() for e in arrays)
    assert weights.ctypes.data % 64 == 0


def test_arena_reuses_only_what_is_dead():
    random = np.random.default_rng(0)
    buffers = [Buffer("float32", int(n), is_temporary=True) for n in random.integers(1, 999, 60)]
    steps = [
        [b, *(buffers[j] for j in random.integers(max(i - 4, 0), i + 1, 2))]
        for i, b in enumerate(buffers)
    ]
    arena = Arena.plan(steps, {})
    for time in range(len(steps)):
        live = {b for s in steps[: time + 1] for b in s} & {b for s in steps[time:] for b in s}
        spans = sorted((arena.offsets[b], arena.offsets[b] + b.nbytes) for b in live)
        assert all(a[1] <= b[0] for a, b in pairwise(spans))
    assert arena.nbytes < sum(b.nbytes for b in buffers) / 3


def threaded_network(threads):
    x = normal(1, 64, 20, 20)
    module = rx.trace(lambda x: conv(conv(conv(x, 96, 1), 96, 3), 64, 1) + x, x)
    return rx.compile(module, threads=threads), x


def test_any_number_of_threads_and_callers_gives_the_same_bits():
    alone, x = threaded_network(1)
    crowded, _ = threaded_network(16)
    inputs = [x * scale for scale in range(24)]
    with ThreadPoolExecutor(6) as callers:
        for each, result in zip(inputs, callers.map(crowded, inputs)):
            np.testing.assert_array_equal(result, alone(each))


@pytest.mark.parametrize("view", [lambda y: y, lambda y: y.T[5:].T[:, ::2], memoryview])
def test_a_large_result_is_never_reused_while_any_view_of_it_lives(view):
    x = np.ones((1024, 1024), "float32")
    negate = rx.compile(rx.trace(ops.negative, x))
    kept = view(negate(x))
    for _ in range(3):
        assert (negate(x * 2) == -2).all()
    assert (np.asarray(kept) == -1).all()


def test_a_dropped_result_serves_again_and_is_freed_with_the_function():
    x = np.ones((1024, 1024), "float32")
    negate = rx.compile(rx.trace(ops.negative, x))
    tracemalloc.start()
    try:
        kept, _ = negate(x), negate(x).shape
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.reset_peak()
        negate(x)
        assert tracemalloc.get_traced_memory()[1] - held < x.nbytes / 2
        del negate
        gc.collect()
        assert round(tracemalloc.get_traced_memory()[0] / kept.nbytes) == 1
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("form", ["module", "bytes"])
def test_a_function_holds_its_weights_only_once(form):
    def source():
        weights = onnx.numpy_helper.from_array(normal(2048, 2100), "w")
        model = onnx.parser.parse_model(
            '<ir_version: 9, opset_import: ["" : 18]>'
            "g (float[8, 2048] x) => (float[8, 2100] y) { y = MatMul(x, w) }"
        )
        model.graph.initializer.append(weights)
        return rx.from_onnx(model) if form == "module" else model.SerializeToString()

    rx.compile(source())  # so that no import is traced
    tracemalloc.start()
    try:
        function = rx.compile(source())
        gc.collect()
        assert round(tracemalloc.get_traced_memory()[0] / (2048 * 2100 * 4)) == 1
    finally:
        tracemalloc.stop()
    x = normal(8, 2048)
    np.testing.assert_allclose(function(x), x @ normal(2048, 2100), atol=1e-3)


def thread_ids():
    return set(os.listdir("/proc/self/task"))


needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="lists the threads in /proc")


def test_a_call_keeps_nothing_alive():
    x = np.ones((1024, 1024), "float32")
    program = native.prepare(main_of(ops.negative, x), threads=2)
    (result,) = program([x])
    assert (result == -1).all()
    references = [weakref.ref(each) for each in (x, result, program)]
    del x, result, program
    gc.collect()
    assert [each() is None for each in references] == [True] * 3


@needs_proc
def test_threads_last_until_the_function_is_dropped():
    function, x = threaded_network(3)
    before = thread_ids()
    function(x)
    helpers = thread_ids() - before
    function(x)
    assert len(helpers) == 2 and thread_ids() - before == helpers
    del function
    gc.collect()
    # A thread stays in /proc for a moment after it is joined.
    assert any(not helpers & thread_ids() or sleep(0.01) for _ in range(3000))


@needs_proc
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_runs_on_threads_of_its_own():
    function, x = threaded_network(2)
    expected = function(x)

    def child():
        assert np.array_equal(function(x), expected) and len(thread_ids()) == 2

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_a_thread_that_outlives_the_main_one_can_still_call():
    script = """
import threading, numpy as np, xdsl_relax as rx
x = np.ones((256, 256), "float32")
square = rx.compile(rx.trace(lambda x: x @ x, x), threads=2)
threading.Thread(target=lambda: (threading.main_thread().join(), print(square(x).min()))).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "256.0\n"


def test_profile_counts_the_work_of_each_kernel():
    a, b = normal(32, 40), normal(40, 16)
    (kernel,) = native.prepare(main_of(ops.matmul, a, b)).profile([a, b])
    assert (kernel.name, kernel.flops) == ("relax.matmul", 2 * 32 * 40 * 16)
    assert kernel.bytes == a.nbytes + b.nbytes + 32 * 16 * 4


def test_an_input_may_be_read_only():
    x = np.frombuffer(np.arange(9, dtype="float32").tobytes(), "float32")[1:]
    assert_same(rx.compile(rx.trace(lambda x: x + x, x))(x), x + x)
