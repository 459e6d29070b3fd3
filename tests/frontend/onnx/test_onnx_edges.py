"""ONNX models at the ends of their types and sizes, and the advice that a refusal gives."""

from itertools import product

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from support import BACKENDS, assert_same, refused, sweep
from support.onnx_models import image, parse_model, peer_results

import xdsl_relax as rx
from xdsl_relax.frontend.onnx import wire
from xdsl_relax.frontend.onnx.model import load_model

f16, i64 = np.float16, np.int64


def check(model, *calls, backend="numpy"):
    function = rx.compile(rx.from_onnx(model), backend)
    for feeds in calls:
        assert_same(function(**feeds), peer_results(model, feeds))


@pytest.mark.parametrize("block", ["", "<axis=0, block_size=25>"])
def test_float16_is_quantized_in_float32(block):
    scale, zero = (np.full([2] if block else [], n) for n in (f16(0.002), np.uint16(0)))
    text = f"(float16[50] x) => (y) {{ y = QuantizeLinear{block}(x, s, z) }}"
    check(parse_model(text, 21, s=scale, z=zero), {"x": np.linspace(60, 120, 50).astype(f16)})


@pytest.mark.parametrize("backend", sweep(BACKENDS, 2))
def test_float16_is_rounded_for_the_ops_that_show_it(backend):
    text = """(float16[3] x) => (a, b, c) { p = Mul(x, x) a = IsInf(p) b = Sign(p)
        m = Mod<fmod=1>(p, x) c = IsNaN(m) }"""
    results = rx.compile(parse_model(text, 21), backend)(f16([300, 1, 1e-6]))
    assert [each.tolist() for each in results] == [[1, 0, 0], [1, 1, 0], [1, 0, 0]]


@pytest.mark.parametrize("backend", sweep(BACKENDS, 2))
def test_a_range_anywhere_in_int64(backend):
    model = parse_model("(int64 a, int64 b, int64 c) => (y) { y = Range(a, b, c) }")
    function, top = rx.compile(model, backend), 2**63 - 1
    for bounds in (2**62, 2**62 + 9, 4), (-top, top, 2**62), (top, -top, -top - 1), (top, 0, 1):
        assert function(*map(np.array, bounds)).tolist() == list(range(*bounds))
    with refused("`delta` must not be 0"):
        function(*map(np.array, (0, 1, 0)))


def test_fourier_transforms_of_open_lengths():
    signals = [{"x": image(2, n, 1), "n": np.array(m)} for n, m in [(20, 8), (9, 3), (12, 12)]]
    for node in (
        "STFT(x, n, w)",
        'STFT<onesided=0>(x, hop, "", n)',
        "DFT(x)",
        "DFT<onesided=1>(x, n)",
    ):
        text = f"(float[2, length, 1] x, int64 n) => (y) {{ y = {node} }}"
        check(parse_model(text, w=np.hanning(6).astype("float32"), hop=np.array(2)), *signals)


def test_a_loop_that_only_its_body_stops():
    text = """(float[3] x) => (y) {{ y = Loop("", "", x) <body = b(int64 i, bool c, float[3] v)
        => (bool d, float[3] w) {{ d = {} w = Add(v, v) }}> }}"""
    check(parse_model(text.format("Less(i, most)"), most=np.array(3)), {"x": image(3)})
    with refused("its body never stops it"):
        rx.from_onnx(parse_model(text.format("Identity(c)")))


@pytest.mark.parametrize(
    ("backend", "row"), sweep(product(BACKENDS, ["Neg(v)", "Compress(v, keep)"]), 5)
)
def test_a_scan_output_grows_until_the_body_stops_the_loop(backend, row):
    text = f"""(float[n] x, bool[n] keep, int64 m, int64 last) => (w, y) {{
        w, y = Loop(m, go, x) <body = b(int64 i, bool c, float[n] v)
        => (bool d, float[n] u, float[k] z) {{ d = Less(i, last) u = Add(v, x) z = {row} }}> }}"""
    given = {"x": np.float32([1, 2, 3]), "keep": np.array([True, False, True])}
    ends = [(1, 9), (64, 99), (65, 15), (2**62, 16), (2**62, 70), (200, 999)]
    calls = ({**given, "m": np.array(m), "last": np.array(last)} for m, last in ends)
    check(parse_model(text, go=np.array(True)), *calls, backend=backend)


@pytest.mark.parametrize(
    ("nodes", "can_help"),
    [
        ("y = Squeeze(x)", True),
        ("s = Shape(x) y = ReduceSum(x, s)", True),
        ("s = Shape(x) n = NonZero(s) y = Squeeze(n)", True),
        (
            """n = Size(x) c = Cast<to=9>(n) z = If(c) <then_branch = a() => (p) { p = Relu(x) },
            else_branch = b() => (q) { q = Concat<axis=0>(x, x) }> y = Squeeze(z)""",
            True,
        ),
        ("n = NonZero(x) y = Squeeze(n)", False),
        ("n = NonZero(x) c = Concat<axis=1>(n, n) y = Squeeze(c)", False),
        ("a = ArgMax(x) y = ReduceSum(x, a)", False),
    ],
)
def test_shapes_are_asked_for_only_if_they_can_help(nodes, can_help):
    with pytest.raises(rx.Error) as caught:
        rx.from_onnx(parse_model(f"(float[n] x) => (y) {{ {nodes} }}"))
    assert ("shapes" in str(caught.value)) == can_help


def test_a_model_that_is_tuned_to_one_machine():
    with refused("use the original model"):
        rx.compile(parse_model("(float[n] x) => (y) { y = com.microsoft.nchwc.ReorderInput(x) }"))


@pytest.mark.parametrize(("owner", "step"), [(wire, "merge"), (onnx.numpy_helper, "to_array")])
def test_running_out_of_memory_is_not_the_fault_of_the_model(owner, step, tmp_path, monkeypatch):
    def fail(*_):
        raise MemoryError

    model = parse_model("(float[2] x) => (y) { y = Add(x, w) }", w=image(2))
    onnx.save(model, path := tmp_path / "model.onnx")
    monkeypatch.setattr(owner, step, fail)
    with refused("ran out of memory"):
        rx.from_onnx(path)


@pytest.mark.parametrize("backend", sweep(BACKENDS, 2))
def test_one_name_for_sizes_that_differ(backend):
    text = "(float[n, len] a, float[n, len] b) => (y) { y = Concat<axis=1>(a, b) }"
    function = rx.compile(model := parse_model(text), backend)
    for lengths in (3, 5), (2, 2), (4, 1):
        a, b = (image(2, each) for each in lengths)
        assert_same(function(a, b), np.hstack([a, b]))
    assert not function.why_specialized
    with refused("relax.concat: "):
        function(image(1, 2), image(3, 2))
    with refused("size `len` is 1 in input `b`, but 4 in input `a`"):
        rx.compile(model, "numpy", shapes=dict.fromkeys("ab", (None, "len")))(a, b)


def weighty_model():
    dtypes = "float32", "bool", "int4", "bfloat16"
    weights = {f"w{n}": image(90, 100).astype(each) for n, each in enumerate(dtypes)}
    nodes = " ".join(f"y{n} = Identity(w{n})" for n in range(4))
    model = parse_model(f"() => (y0, y1, y2, y3) {{ {nodes} }}", 21, small=i64([1]), **weights)
    return model, list(weights.values())


@pytest.mark.parametrize("is_external", [False, True])
def test_large_weights_are_read_once(is_external, tmp_path):
    model, weights = weighty_model()
    onnx.save(model, path := tmp_path / "model.onnx", save_as_external_data=is_external)
    module = rx.from_onnx(loaded := load_model(path))
    assert_same(rx.compile(module, "numpy")(), weights)
    first = next(op for op in module.walk() if op.name == "relax.constant")
    assert first.value.data.data is loaded.raw_data[1]


def test_a_damaged_file_is_read_as_protobuf_reads_it():
    def by_us(data):
        spans = wire.split(lambda start, stop: data[start:stop], wire.Excerpt(0, 0, len(data)))
        raw_data = wire.merge(
            model := onnx.ModelProto(), ((e, data[e.start : e.stop]) for e in spans)
        )
        for position, each in raw_data.items():
            if not (tensor := model.graph.initializer[position]).HasField("raw_data"):
                tensor.raw_data = each
        return model

    def outcome(parse, data):
        try:
            return parse(data).SerializeToString()
        except (DecodeError, ValueError):
            return None

    whole = weighty_model()[0].SerializeToString()
    cases = [whole * 2, *(whole[:end] for end in (1, 5, 200, 5000, -3))]
    cases += [whole[:at] + bytes([n]) + whole[at + 1 :] for at in range(200) for n in (1, 75, 200)]
    for data in cases:
        assert outcome(by_us, data) == outcome(onnx.ModelProto.FromString, data)


def test_equal_nodes_share_their_ops_unless_they_draw_numbers():
    nodes = "a = {0}(x) b = {0}(x) y = Sub(a, b)"
    for op, is_shared in ("Exp", True), ("RandomUniformLike", False):
        module = rx.from_onnx(parse_model(f"(float[8] x) => (y) {{ {nodes.format(op)} }}"))
        assert rx.compile(module, "numpy")(image(8)).any() != is_shared
        difference = module.body.block.first_op.body.block.last_op.prev_op
        assert (difference.operands[0] is difference.operands[1]) == is_shared


STRAY = {
    "Gather(w, i)": (3, -4),
    "GatherElements(v, i)": (3, -4),
    "GatherND(w, i)": (3, -4),
    "ScatterElements(v, i, one)": (3, -4),
    "ScatterND(w, i, v)": (3, -4),
    "NegativeLogLikelihoodLoss(row, i)": (3, -4),
    "ReverseSequence(column, i)": (4, -1),
    "TensorScatter(cube, point, i)": (3, -1),
    "RoiAlign(picture, box, i)": (1, -1),
}
"""Nodes, with indices that are just outside their range."""


@pytest.mark.parametrize("node", STRAY)
def test_an_index_is_refused_where_onnx_runtime_refuses_it(node):
    shapes = {"w": (3, 3), "v": (3,), "one": (1,), "row": (1, 3), "column": (3, 1), "box": (1, 4)}
    shapes |= {"cube": (1, 3, 1), "point": (1, 1, 1), "picture": (1, 1, 3, 3)}
    weights = {name: abs(image(*shape)) for name, shape in shapes.items()}
    opset = 24 if "TensorScatter" in node else 17
    model = parse_model(f"(int64[1] i) => (y) {{ y = {node} }}", opset, **weights)
    check(model, {"i": i64([0])})
    for index in STRAY[node]:
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            peer_results(model, {"i": i64([index])})
        with refused(str(index)):
            rx.compile(model, "numpy")(i64([index]))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_constant_index_is_refused_only_if_its_branch_is_taken(backend):
    text = """(bool c) => (y) { y = If(c) <then_branch = a() => (p) { g = Gather(w, i) p = Neg(g) },
        else_branch = b() => (q) { q = Abs(w) }> }"""
    function = rx.compile(parse_model(text, w=np.float32([-2]), i=i64([7])), backend)
    assert function(np.array(False)).tolist() == [2]
    with refused("7"):
        function(np.array(True))
