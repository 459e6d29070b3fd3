import copy
import ctypes
import functools
import gc
import itertools
import multiprocessing
import os
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnx.parser
import pytest
from support import BACKENDS, apply, assert_same, define_scaling, parse, refused, to_text
from xdsl.ir import Operation

import xdsl_relax as rx
from xdsl_relax import ops, registry, te
from xdsl_relax.frontend import onnx_backend
from xdsl_relax.frontend.onnx_import import register_converter
from xdsl_relax.runtime import progress
from xdsl_relax.runtime.backends import memory_check, reference

on_all_backends = pytest.mark.parametrize("backend", BACKENDS)
X = np.arange(12, dtype="float32").reshape(3, 4)
OPEN = rx.TensorSpec((None, 4), "float32")


def unaligned(array):
    moved = np.empty(array.nbytes + 1, "uint8")[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    assert not moved.flags.aligned
    return moved


@on_all_backends
def test_arrays_as_users_have_them(backend):
    function = rx.compile(rx.trace(lambda x: x * 2 + 1, X), backend=backend)
    forms = [
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X[::-1, ::-1],
        np.broadcast_to(X[0], X.shape),
        np.frombuffer(X.tobytes(), X.dtype).reshape(X.shape),
        X.astype(X.dtype.newbyteorder()),
        np.asfortranarray(X).astype(X.dtype.newbyteorder()),
        unaligned(X),
        memoryview(X),
    ]
    for form in forms:
        before = np.array(form, "float32")
        assert_same(function(form), before * 2 + 1)
        np.testing.assert_array_equal(form, before)


@on_all_backends
def test_results_share_memory_with_nothing(backend):
    def body(x):
        y = x + 1
        return x, ops.reshape(x, [12]), y, y, X

    function, x = rx.compile(rx.trace(body, X), backend=backend), X.copy()
    expected = X, X.ravel(), X + 1, X + 1, X
    first, second = function(x), function(x)
    arrays = [x, *first, *second]
    assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])
    for result in first:
        result[...] = -1
    function(-x)
    assert_same(second, expected)
    assert_same(function(x), expected)


@on_all_backends
def test_a_scalar_is_a_rank_0_array(backend):
    function = rx.compile(rx.trace(lambda x: x + 1, rx.TensorSpec((), "int32")), backend=backend)
    result = function(np.int32(2))
    assert isinstance(result, np.ndarray)
    assert_same(result, np.array(3, "int32"))


SUBTRACT = """
func.func @main(%a: tensor<?x4xf32>, %b: tensor<3x4xf32>) -> tensor<3x4xf32> {
  %c = relax.subtract(%a, %b) : (tensor<?x4xf32>, tensor<3x4xf32>) -> tensor<3x4xf32>
  return %c : tensor<3x4xf32>
}"""


@pytest.mark.parametrize(
    ("args", "named", "message"),
    [
        ([X], {}, "missing input `b`: the program takes 2, but got 1"),
        ([X, X, X], {}, "the program takes 2 inputs, but got 3"),
        ([X, X], {"a": X}, "input `a` is given twice"),
        ([X], {"c": X}, "no input named `c`, only ['a', 'b']"),
        ([X, X.astype(float)], {}, "input `b` must be float32, but is float64"),
        ([X, None], {}, "input `b` must be float32, but is object"),
        ([[[1], []], X], {}, "input `a` must be an array"),
        ([X.T, X], {}, "input `a` must have shape (?, 4), but has (4, 3)"),
        ([X, X[None]], {}, "input `b` must have shape (3, 4), but has (1, 3, 4)"),
        ([X[:2], X], {}, "and (3, 4) do not broadcast, where a.shape[0] is 2"),
    ],
)
def test_a_wrong_call_is_explained(args, named, message):
    function = rx.compile(parse(SUBTRACT), backend="numpy")
    assert_same(function(b=X, a=X[:1]), X[:1] - X)
    with refused(message):
        function(*args, **named)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (SUBTRACT, {"backend": "gpu"}, "backend must be one of native, numpy, interpreter"),
        (SUBTRACT, {"threads": 0}, "threads must be a positive integer, but is 0"),
        (SUBTRACT.replace("f32", "tf32"), {}, "input `a`: tf32 cannot be computed with"),
        ("func.func @f() {return} func.func @g() {return}", {}, "but has @f, @g"),
        (
            "func.func @f(%a: tensor<*xf32>) {return}",
            {},
            "ranked tensors and scalars, not tensor<*",
        ),
        ("func.func @f() {func.call @f() : () -> ()\n return}", {}, "not recurse"),
    ],
)
def test_what_cannot_run_is_refused_at_once(source, options, message):
    with refused(message):
        rx.compile(parse(source), **options)


def test_other_sources_are_refused(tmp_path):
    with refused("but got a list"):
        rx.compile([])
    with refused("not a readable ONNX model"):
        rx.compile(b"module")
    for name in ("absent.mlir", "absent.onnx"):
        with pytest.raises(rx.Error, match=f"{name}: cannot .*: No such file"):
            rx.compile(tmp_path / name)


@on_all_backends
def test_a_dtype_that_cannot_run_is_refused_inside_too(backend):
    module = rx.trace(lambda x: x.astype("tf32").astype("float32"), X)
    with refused("relax.astype: tf32 cannot be computed with"):
        rx.compile(module, backend=backend)


@on_all_backends
def test_16_terabytes_verify_and_are_refused(backend):
    shape = (2_000_000, 2_000_000)
    module = rx.trace(lambda: ops.sum(ops.ones(shape)))
    module.verify()
    with refused("relax.ones: with tensor<2000000x2000000xf32>, the program needs 16,000.0 GB"):
        rx.compile(module, backend=backend)
    function = rx.compile(rx.trace(ops.negative, rx.TensorSpec((None, None))), backend=backend)
    with refused("needs 16,000.0 GB"):
        function(np.broadcast_to(np.float32(1), shape))


CALLS = """
func.func private @grow(%x: tensor<?xf32>) -> tensor<?xf32> {
  %zero = arith.constant 0 : index
  %two = arith.constant 2 : index
  %n = tensor.dim %x, %zero : tensor<?xf32>
  %m = arith.muli %n, %two : index
  %ones = relax.ones(%m) : (index) -> tensor<?xf32>
  %y = relax.concat(%x, %ones) : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}
func.func @twice(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = func.call @grow(%x) : (tensor<?xf32>) -> tensor<?xf32>
  %z = func.call @grow(%y) : (tensor<?xf32>) -> tensor<?xf32>
  return %z : tensor<?xf32>
}"""


@on_all_backends
def test_calls_and_sizes_are_specialised(backend):
    function = rx.compile(parse(CALLS), backend=backend)
    for n in (2, 0, 1):
        assert_same(function(X[0, :n]), np.pad(X[0, :n], (0, 8 * n), constant_values=1))


def test_a_cast_is_checked_against_the_real_shape():
    text = """
    func.func @main(%x: tensor<?xf32>) -> tensor<3xf32> {
      %y = tensor.cast %x : tensor<?xf32> to tensor<3xf32>
      return %y : tensor<3xf32>
    }"""
    with refused("gives tensor<4xf32> for these inputs, but is declared tensor<3xf32>"):
        rx.compile(parse(text), backend="numpy", specialize=True)(X[0])
    for backend in BACKENDS:
        with pytest.raises(rx.Error, match=r"tensor.cast: .*3.* is 4"):
            rx.compile(parse(text), backend=backend)(X[0])


AFTER_UPSTREAM = """
func.func @main(%x: tensor<?xf32>, %y: tensor<3xf32>) -> tensor<?xf32> {
  %zero = arith.constant 0 : index
  %twice = arith.addf %x, %x : tensor<?xf32>
  %n = tensor.dim %twice, %zero : tensor<?xf32>
  %ones = relax.ones(%n) : (index) -> tensor<?xf32>
  %sum = relax.add(%ones, %y) : (tensor<?xf32>, tensor<3xf32>) -> tensor<?xf32>
  return %sum : tensor<?xf32>
}"""


@on_all_backends
def test_sizes_are_checked_behind_an_upstream_op(backend):
    function, y = rx.compile(parse(AFTER_UPSTREAM), backend=backend), X[0, :3]
    assert_same(function(y, y), y + 1)
    with refused("and (3,) do not broadcast"):
        function(y[:2], y)


def test_each_specialisation_is_kept(monkeypatch):
    prepared, prepare = [], reference.prepare
    monkeypatch.setattr(reference, "prepare", lambda f, e: prepared.append(f) or prepare(f, e))
    function = rx.compile(rx.trace(ops.negative, OPEN), backend="numpy", specialize=True)
    for x in (X, X[:1], X, X[1:2], X.astype(">f4")):
        assert_same(function(x), -x.astype("float32"))
    assert [f.args[0].type.get_shape() for f in prepared] == [(3, 4), (1, 4)]


@on_all_backends
@pytest.mark.parametrize("spec", [X, OPEN])
def test_legalized_programs_run(backend, spec):
    module = apply(rx.trace(lambda x: ops.sum(x + 1, 1), spec), "relax-legalize")
    assert_same(rx.compile(module, backend=backend)(X), (X + 1).sum(1))


def test_only_the_interpreter_runs_loops():
    module = apply(rx.trace(ops.negative, X), "relax-to-loops")
    assert_same(rx.compile(module, backend="interpreter")(X), -X)
    with refused("only the interpreter backend runs it"):
        rx.compile(module)


@on_all_backends
def test_the_module_and_the_function_are_independent(backend):
    module = rx.trace(lambda x: x + (ops.ones([4]) + X[0]), OPEN)
    text = to_text(module)
    function = rx.compile(module, backend=backend)
    function(X[:1])
    assert to_text(module) == text
    module.body.block.first_op.detach()
    assert_same(function(X), X + X[0] + 1)


@on_all_backends
def test_a_function_keeps_the_rules_that_it_was_compiled_with(backend):
    with registry.scope():
        registry.register_legalize("relax.negative", lambda bb, call: call.args[0] * 2)
        function = rx.compile(rx.trace(ops.negative, X), backend=backend)
    assert_same(function(X), X * 2)


@on_all_backends
@pytest.mark.parametrize("specialize", [False, True])
def test_later_registrations_never_change_a_function(backend, specialize):
    def program(x):
        return ops.cond(ops.sum(x) > -1, lambda: ops.negative(ops.abs(x)), lambda: x)

    with registry.scope():
        registry.register_legalize("relax.negative", lambda bb, call: call.args[0] * 2)
        scale = define_scaling("my.scale", 3)
        module = rx.trace(lambda x: scale(program(x)), OPEN)
        function = rx.compile(module, backend, specialize=specialize)
    assert_same(function(X), X * 6)
    with registry.scope():
        registry.register_legalize("relax.abs", lambda bb, call: call.args[0] * 0)
        define_scaling("my.scale", 5)
        assert_same(function(X[:2]), X[:2] * 6)
        assert_same(pickle.loads(pickle.dumps(function))(X[:2]), X[:2] * 6)
    with refused("no op named"):
        registry.get("my.scale")


def test_a_model_keeps_the_converters_that_it_was_compiled_with():
    model = onnx.parser.parse_model(MODEL)
    plain = rx.compile(model, "numpy", specialize=True)
    with registry.scope():
        register_converter("Sub")(lambda node, a, b: a + b)
        adding, prepared = rx.compile(model, "numpy", specialize=True), onnx_backend.prepare(model)
        assert_same(plain(X, X), X * 0)
    assert_same([adding(X, X), prepared.run([X, X])[0]], [X * 2, X * 2])


@registry.scope()
def test_an_op_that_a_rule_defines_when_it_first_runs_stays_registered():
    helper = functools.cache(lambda: define_scaling("my.helper", 2))
    registry.register_legalize("relax.negative", lambda bb, call: helper()(*call.args))
    functions = [rx.compile(rx.trace(ops.negative, OPEN), "numpy", specialize=True) for _ in "ab"]
    assert_same([each(X) for each in functions], [X * 2, X * 2])
    assert registry.get("my.helper").num_inputs == 1


def test_it_warns_once_when_it_starts_compiling_for_each_set_of_shapes():
    model = onnx.parser.parse_model(MODEL)
    model.graph.input[1].type.tensor_type.ClearField("shape")
    function = rx.compile(model, "numpy")
    with pytest.warns(match="for each set of shapes: input `b` has no rank") as caught:
        assert_same([function(X, X), function(X, X[0])], [X * 0, X - X[0]])
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize("seconds", [0, 5])
def test_only_a_long_compile_shows_progress(seconds, capsys, monkeypatch):
    clock = itertools.chain([0], itertools.repeat(seconds))
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=clock.__next__))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    rx.compile(rx.trace(ops.negative, X))
    shown = capsys.readouterr().err
    assert shown.endswith("compiling: 100%\r\x1b[K") if seconds else not shown


MODEL = """
<ir_version: 9, opset_import: ["" : 18]>
g (float[batch, 4] self, float[batch, 4] b) => (float[batch, 4] y) { y = Sub(self, b) }"""


def test_onnx_inputs_have_names_and_symbolic_sizes():
    model = onnx.parser.parse_model(MODEL)
    function = rx.compile(model, backend="numpy")
    model.graph.node[0].op_type = "Add"
    assert_same(function(b=X, self=2 * X), X)
    assert_same(rx.compile(rx.from_onnx(model), backend="numpy")(b=X, self=X), 2 * X)
    assert_same(function(X, X[:1]), X - X[:1])
    assert_same(pickle.loads(pickle.dumps(function))(X[:2], b=X[1:]), X[:2] - X[1:])


@on_all_backends
def test_threads_share_a_function(backend):
    function = rx.compile(rx.trace(lambda x: ops.sum(x * x, 1) + 1, OPEN), backend=backend)
    inputs = [X[: 1 + n % 3] + n for n in range(24)]
    with ThreadPoolExecutor(6) as pool:
        assert_same(list(pool.map(function, inputs)), [(x * x).sum(1) + 1 for x in inputs])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_compiles_though_another_thread_was_compiling_at_the_fork(monkeypatch):
    function = rx.compile(rx.trace(ops.negative, OPEN), backend="numpy", specialize=True)
    context, check_memory, parent = (
        multiprocessing.get_context("fork"),
        memory_check.check_memory,
        os.getpid(),
    )
    started, forked = context.Event(), context.Event()

    def slowly(main):
        if os.getpid() == parent:
            started.set()
            forked.wait(0.5)
        check_memory(main)

    monkeypatch.setattr(memory_check, "check_memory", slowly)
    child = context.Process(target=lambda: assert_same(function(X[:1]), -X[:1]), daemon=True)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(function, X)
        started.wait()
        child.start()
        forked.set()
    child.join(60)
    assert child.exitcode == 0
    assert_same(result.result(), -X)


@on_all_backends
def test_pickling_keeps_every_bit(backend):
    odd = np.array([np.nan, -np.inf, -0.0, 1e38], "float32")
    function = rx.compile(rx.trace(lambda x: (-x, odd), OPEN), backend=backend)
    for twin in (pickle.loads(pickle.dumps(function)), copy.deepcopy(function)):
        negated, constant = pickle.loads(pickle.dumps(twin))(X)
        assert_same(negated, -X)
        assert constant.tobytes() == odd.tobytes()


def test_names_beyond_ascii_survive_pickling(tmp_path):
    (path := tmp_path / "größe.mlir").write_text(SUBTRACT)
    function = pickle.loads(pickle.dumps(rx.compile(path, backend="numpy")))
    with refused("größe.mlir:3:3: relax.subtract"):
        function(X[:2], X)


def test_a_long_program_pickles():
    def chain(x):
        for _ in range(1201):
            x = -x
        return x

    function = rx.compile(rx.trace(chain, X), backend="numpy")
    assert_same(pickle.loads(pickle.dumps(function))(X), -X)


def test_a_fresh_process_runs_ops_that_it_never_registered():
    with registry.scope():

        @rx.define_op("demo.triple")
        def triple(x):
            return te.compute(x.shape, lambda *i: x[i] * 3)

        function = rx.compile(rx.trace(lambda x: triple(x) + 1, OPEN), threads=1)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            assert_same(pool.submit(function, X).result(), X * 3 + 1)


def test_a_model_may_be_bytes():
    data = onnx.parser.parse_model(MODEL).SerializeToString()
    for source in (data, bytearray(data), memoryview(data), rx.from_onnx(data)):
        assert_same(rx.compile(source, backend="numpy")(2 * X, X), X)


def test_a_function_tells_its_inputs_and_outputs():
    n = rx.Dim("n", max=9)
    module = rx.trace(
        lambda x, y: (x + y, ops.reshape(x, [-1]), ops.unique(y)), rx.TensorSpec((n, 4)), X[0]
    )
    function = rx.compile(module, backend="numpy")
    assert dict(function.inputs) == {"input0": rx.TensorSpec((n, 4)), "input1": rx.TensorSpec([4])}
    assert function.outputs["result0"].sizes == function.inputs["input0"].sizes
    assert [repr(each) for each in function.outputs.values()] == [
        f"TensorSpec({shape}, 'float32')" for shape in ("(n, 4)", "(n * 4,)", "(None,)")
    ]
    assert_same(function(input1=X[0], input0=X)[0], X + X[0])
    model = onnx.parser.parse_model(MODEL)
    model.graph.output.append(model.graph.output[0])
    function = rx.compile(model, backend="numpy", shapes={"b": (1, 4), "self": (5, 4)})
    assert list(function.inputs) == ["self", "b"]
    assert dict(function.outputs) == dict.fromkeys(["y", "y_1"], rx.TensorSpec((5, 4)))


class Exported:
    """Has DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_an_input_with_dlpack_is_not_copied():
    function = rx.compile(rx.trace(ops.negative, X), backend="numpy")
    assert np.shares_memory(function.bind([Exported(X)], {})[1][0], X)
    assert_same(function(Exported(X[::-1])), -X[::-1])
    with refused("input 0 must be an array"):
        function(Exported(X.astype(">f4")))


class Bfloat16Tensor:
    """NumPy's own export of the bits, relabelled. It refuses the old form for a read-only array."""

    def __init__(self, array):
        self.bits = array.view("uint16")

    def __dlpack__(self, **options):
        capsule = self.bits.__dlpack__(**options)
        get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        start = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
        ctypes.c_uint8.from_address(start + 52).value = 4  # kDLBfloat
        return capsule


def test_a_read_only_bfloat16_tensor_is_read_in_place():
    (x := X.astype("bfloat16")).flags.writeable = False
    function = rx.compile(rx.trace(ops.negative, x), backend="numpy")
    assert np.shares_memory(function.bind([Bfloat16Tensor(x)], {})[1][0], x)
    assert_same(function(Bfloat16Tensor(x)), -x)


def test_repeated_calls_get_results_of_their_own_sizes():
    """A call with the last one's shapes skips the checks, and has its results' memory at once."""
    module = rx.trace(lambda x: (x + 1, ops.nonzero(x)), rx.TensorSpec(["n"], "int32"))
    function = rx.compile(module)
    calls = [[], [], [1, 0], [1, 1], [0, 0], [0, 2, 3], [4, 0], [5, 6]]
    for x in (*map(np.int32, calls), np.int32([7, 0, 0, 8])[::2], np.array([0, 9], ">i4")):
        total, (positions,) = function(x)
        assert total.tolist() == (x + 1).tolist()
        assert positions.tolist() == np.flatnonzero(x).tolist()


@on_all_backends
def test_a_program_of_open_sizes_is_freed_with_its_function(backend):
    def live_ops():
        gc.collect()
        return sum(Operation in type(each).__mro__ for each in gc.get_objects())

    def use():
        module = rx.trace(lambda x: ops.reshape(ops.concat([x, x]) @ X.T, (-1, 2, 3)), OPEN)
        assert_same(rx.compile(module, backend)(X), (np.vstack([X, X]) @ X.T).reshape(-1, 2, 3))

    use()
    before = live_ops()
    use()
    assert live_ops() == before
