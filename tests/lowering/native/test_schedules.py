"""`relax.schedule`: an accepted one gives the same values, and any other is refused."""

import re

import numpy as np
import pytest
from fuzz.checks import on_native
from support import assert_same, main_of
from support.native_programs import PROGRAMS, conv, normal
from xdsl.dialects.builtin import StringAttr, UnitAttr

import xdsl_relax as rx
from xdsl_relax import ops
from xdsl_relax.lowering.native.codegen.module import Modules
from xdsl_relax.lowering.native.pipeline import plan
from xdsl_relax.lowering.native.planning.cpu import find_cpu
from xdsl_relax.lowering.native.scheduling.report import format_plan


def traced(function, arrays, **schedules):
    """The module, with a schedule on each op of those names."""
    module = rx.trace(function, *arrays)
    for op in module.walk():
        if (text := schedules.get(op.name.rpartition(".")[2])) is not None:
            op.attributes["relax.schedule"] = StringAttr(text) if isinstance(text, str) else text
    return module


def dense(x):
    return ops.nn.relu(x @ normal(21, 70) + normal(70))


@pytest.mark.parametrize(
    "text", ["", "vector=none", "vector=i0", "order=i1,i0 tile=i0:5,i1:48", "tile=i0:40,i1:2"]
)
def test_an_accepted_schedule_gives_the_same_values(text):
    x = normal(37, 21)
    expected = np.maximum(x @ normal(21, 70) + normal(70), 0)
    assert_same(rx.compile(traced(dense, [x], matmul=text, relu=text))(x), expected)


@pytest.mark.parametrize("name", ["winograd, reshaped", "groups of four", "attention", "transpose"])
def test_random_schedules_agree_with_numpy(name):
    function, *shapes = PROGRAMS[name]
    arrays = [normal(*shape, seed=1) for shape in shapes]
    module = rx.trace(function, *arrays)
    expected = rx.compile(module, backend="numpy")(*arrays)
    assert_same(on_native(module, 2, "host", True, schedules=1)(arrays), expected)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (UnitAttr(), "must be a string"),
        ("unrolled=4", "but got `unrolled=4`"),
        ("unroll=4", "in `unroll=4`, the value must be one of yes, no"),
        ("lanes=3", "power of two"),
        ("skip_zeros=yes", "no operand for `skip_zeros=yes`"),
        ("vector=i0 pack=yes", "`pack=yes` needs `vector=i1`"),
        ("slab=7", "`slab=7` needs .*skip_zeros=yes"),
        ("stores=streamed", "needs a large transpose"),
        ("grows=yes", "needs an open size"),
        ("part=1", "no kernel with that `part`"),
        ("part=0.few_rows", "no kernel with that `part`"),
        ("most_trips=i0:1", "expected `WORD=VALUE`"),
        ("vector=i0 vector=i1", "`vector` is given twice"),
        ("vector=i0,i1", "must name one loop"),
        ("vector=i2", r"there is no loop `i2` .* has the loops i0:37,i1:70"),
        ("order=i1", "must name every loop"),
        ("order=i1,i1", "`i1` is named twice"),
        ("tile=i0:0", "positive lengths"),
        ("tile=i0:4", "along the vector axis .* but is i1:1"),
        ("tile=i1:6", "along the vector axis .* but is i1:6"),
        ("tile=i1:4096", "past its loop's end"),
        ("tile=i0:37,i1:64", "a tile may hold 128"),
    ],
)
def test_a_bad_schedule_is_refused(text, reason):
    x = normal(37, 21)
    with pytest.raises(rx.Error, match=f"relax.matmul: .*{reason}"):
        rx.compile(traced(dense, [x], matmul=text))(x)


@pytest.mark.parametrize(
    ("function", "schedules", "reason"),
    [
        (lambda x: ops.exp(x + x), {"add": "tile=i0:4", "exp": "tile=i0:2"}, "fused with asks"),
        (lambda x: x + ops.ones((64, 1, 1), "float32"), {"ones": "vector=none"}, "optimised away"),
        (ops.cumsum, {"cumsum": "tile=i0:4"}, "must keep their order"),
        (lambda x: conv(x, 64, 3), {"relu": "vector=i1"}, "Winograd's coefficients"),
    ],
)
def test_a_schedule_that_its_kernel_cannot_take_is_refused(function, schedules, reason):
    x = normal(1, 64, 28, 28)
    with pytest.raises(rx.Error, match=reason):
        rx.compile(traced(function, [x], **schedules))(x)


def spec(*shape):
    return rx.TensorSpec(shape)


def rectified(x):
    return ops.nn.relu(x) @ normal(2048, 64)


KINDS = {
    "variants": ("matmul", lambda a, b: a @ ops.permute_dims(b), spec("n", 64), spec(96, 64)),
    "slabs": ("matmul", rectified, spec(60, 2048)),
    "realigned": ("permute_dims", ops.permute_dims, spec(3001, 3001)),
    "windows": ("max_pool2d", lambda x: ops.nn.max_pool2d(x, (3, 3)), spec(1, 32, 112, 112)),
    "chain": ("attention", lambda x: ops.nn.attention(x, x, x), spec(1, "n", 2, 32)),
    "winograd": ("conv2d", lambda x: conv(x, 64, 3), spec(1, 64, 28, 28)),
    "serial": ("cumsum", ops.cumsum, spec(100)),
}


def planned(kind, text=None):
    """The plan, with `text` as the request of the op that `kind` is about."""
    name, function, *specs = KINDS[kind]
    main = main_of(function, *specs)
    for op in main.walk():
        if text and op.name.endswith(name):
            op.attributes["relax.schedule"] = StringAttr(text)
    return plan(main, find_cpu("avx2"), winograd=True)


def schedules(kind, text=None):
    """The words of each schedule that the plan prints for that op."""
    pattern = rf"ops: .*{KINDS[kind][0]}.*\n(?:.*\n){{1,2}}? *schedule: (.*)"
    lines = re.findall(pattern, format_plan(planned(kind, text)))
    return [dict(word.split("=") for word in line.split()) for line in lines]


def llvm_ir(steps):
    (modules := Modules(find_cpu("avx2"))).functions_of(steps)
    return modules.texts


def as_text(words):
    return " ".join(map("=".join, words.items()))


@pytest.mark.parametrize("kind", KINDS)
def test_the_printed_schedules_give_the_same_plan_and_code(kind):
    lines = list(dict.fromkeys(map(as_text, schedules(kind))))
    before, after = planned(kind), planned(kind, ";".join(lines))
    plans = [after, *(planned(kind, each) for each in lines)]
    assert lines and set(map(format_plan, plans)) == {format_plan(before)}
    assert llvm_ir(after) == llvm_ir(before)


@pytest.mark.parametrize(
    ("kind", "text", "kept"),
    [
        ("slabs", "tile=i0:2,i1:16", "slab skip_zeros pack unroll task_order"),
        ("realigned", "tile=i0:16,i1:16", "stores prefetch task_order"),
        ("variants", "tile=i0:3,i1:16", "pack"),
    ],
)
def test_what_a_request_leaves_out_is_kept(kind, text, kept):
    before, after = schedules(kind), schedules(kind, text)
    (position,) = [n for n, each in enumerate(before) if "part" not in each]
    assert len(after) == len(before) and f"tile={after[position]['tile']}" == text
    for word in kept.split():
        assert after[position][word] == before[position][word] not in ("no", "none", "cached")


def test_a_request_reaches_the_part_that_it_names():
    text = "part=0.few_rows unroll=yes; part=0.packing0 vector=none"
    packing, main, few_rows = schedules("variants", text)
    assert (packing["vector"], few_rows["unroll"]) == ("none", "yes")
    assert main == schedules("variants")[1]


def test_a_stage_sets_the_rows_in_the_tasks_of_its_chain():
    (main,) = {as_text(each) for each in schedules("chain") if "part" not in each}
    rows = re.search(r"task=i0:1,i1:(\d+)", main)
    changed = schedules("chain", main.replace(rows[0], f"task=i0:1,i1:{2 * int(rows[1])}"))
    stages = [each for each in changed if each["task_order"] == "i0,i1,i2"]
    assert {each["task"].split(",")[1] for each in stages} == {f"i1:{2 * int(rows[1])}"}


@pytest.mark.parametrize("multiple", [1, 4, 16, 48])
@pytest.mark.parametrize("text", ["vector=i1 tile=i0:6,i1:16", "vector=i0 lanes=4 tile=i0:12"])
def test_an_open_loop_runs_each_rest_that_its_length_can_leave(text, multiple):
    def function(x):
        return dense(ops.reshape(x, (-1, 21)))

    module = traced(function, [rx.TensorSpec([None, multiple, 21])], matmul=text)
    compiled = rx.compile(module)
    for batch in range(13):
        x = normal(batch, multiple, 21)
        expected = np.maximum(x.reshape(-1, 21) @ normal(21, 70) + normal(70), 0)
        assert_same(compiled(x), expected)


@pytest.mark.parametrize("lanes", [4, 8])
def test_an_unrolled_window_reads_past_the_run_that_a_tile_transposes(lanes):
    x = normal(64, 1, 17, 2)
    schedule = f"vector=i0 lanes={lanes} tile=i0:{lanes},i1:1,i2:2"
    module = traced(lambda x: ops.nn.max_pool2d(x, (3, 1), (2, 1)), [x], max_pool2d=schedule)
    windows = np.lib.stride_tricks.sliding_window_view(x, 3, axis=2)
    assert_same(rx.compile(module)(x), windows.max(-1)[:, :, ::2])
