"""The disk cache: what must hit, what must miss, and faults that may cost only a compile."""

import ctypes
import errno
import mmap
import multiprocessing
import os
import pickle
import resource
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from support import assert_same, define_scaling, refused

import xdsl_relax as rx
from xdsl_relax import ops, registry
from xdsl_relax.dialects.core.registrations import built_in_only
from xdsl_relax.frontend.onnx_import import register_converter
from xdsl_relax.lowering.native import object_code
from xdsl_relax.lowering.native.planning import cpu
from xdsl_relax.runtime import compiled, spill_file
from xdsl_relax.runtime.backends import native
from xdsl_relax.runtime.binary import cache, machine
from xdsl_relax.runtime.sources import fingerprints
from xdsl_relax.tools import relax_run

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
X = np.arange(8, dtype="float32").reshape(2, 4)
FORK = multiprocessing.get_context("fork")


def model(weight=2, op="Mul"):
    made = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 18]>'
        f"g (float[n, 4] x) => (float[n, 4] y) {{ y = {op}(x, w) }}"
    )
    made.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([weight] * 4), "w"))
    return made


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Turns the cache on. What other tests have registered for good is hidden."""
    monkeypatch.setenv("XDSL_RELAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("XDSL_RELAX_CACHE_GB")
    with built_in_only():
        yield tmp_path / "cache"


@pytest.fixture
def compiles(folder, monkeypatch):
    """Checks a function's answer, and tells whether it had to be compiled."""
    calls, prepare = [], native.compile_function
    monkeypatch.setattr(native, "compile_function", lambda *args: calls.append(1) or prepare(*args))

    def check(source=None, expected=X * 2, **options):
        calls.clear()
        function = source if callable(source) else rx.compile(source or model(), **options)
        assert_same(function(X), expected)
        return bool(calls)

    return check


def largest(folder):
    return max(folder.iterdir(), key=lambda each: each.stat().st_size)


def in_children(function, count=1):
    children = [FORK.Process(target=function) for _ in range(count)]
    for each in children:
        each.start()
    for each in children:
        each.join(60)
    return [each.exitcode for each in children]


def test_a_new_process_needs_no_compiler_until_our_code_changes(folder, tmp_path):
    package = tmp_path / "xdsl_relax"
    root, ignore = Path(rx.__file__).parent, shutil.ignore_patterns(".*", "tests", "docs", "build")
    shutil.copytree(root, package, ignore=ignore)
    onnx.save(model(), tmp_path / "m.onnx")
    script = (
        "import sys, numpy, xdsl_relax as rx; f = rx.compile('m.onnx', shapes={0: ['k', 4]});"
        "print(f(**dict.fromkeys(f.inputs, numpy.ones((1, 4), 'f4'))).sum(),"
        "{'xdsl.ir', 'onnx', 'ml_dtypes'}.isdisjoint(sys.modules))"
    )

    def run():
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)

    assert [run(), run()] == ["8.0 False\n", "8.0 True\n"]
    with (package / "frontend/onnx/converters/__init__.py").open("a") as file:
        file.write("CONVERTERS.built_in['', 'Mul'] = lambda node, x, w: x + w\n")
    assert run() == "12.0 False\n"


def test_code_that_changes_under_a_process_turns_the_cache_off(compiles, folder, monkeypatch):
    monkeypatch.setattr(fingerprints, "IMPORTED_AT", Path(rx.__file__).stat().st_ctime_ns)
    assert compiles() and not folder.exists()


def test_a_changed_file_misses_though_its_size_and_time_are_the_same(compiles, tmp_path):
    onnx.save(model(), path := tmp_path / "m.onnx")
    assert compiles(path) and not compiles(path) and not compiles(path.read_bytes())
    before = path.stat()
    onnx.save(model(3), path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert compiles(path, X * 3)


def test_changed_external_weights_miss(compiles, tmp_path):
    path, data = tmp_path / "m.onnx", tmp_path / "weights"
    onnx.save(model(), path, save_as_external_data=True, location="weights", size_threshold=0)
    with refused("is in an external file"):
        rx.compile(path.read_bytes())(X)
    assert compiles(path) and not compiles(path)
    data.write_bytes(np.float32([3] * 4).tobytes())
    assert compiles(path, X * 3)
    data.unlink()
    with refused("weights"):
        rx.compile(path)


def test_a_module_is_known_by_every_bit(compiles):
    def filled(zero):
        return rx.trace(lambda x: 1 / (x * 0 + 1) / np.float32([0, 0, 0, zero]), X)

    expected = np.full((2, 4), np.inf, "float32")
    assert compiles(filled(0.0), expected) and not compiles(filled(0.0), expected)
    assert compiles(filled(-0.0), expected * np.float32([1, 1, 1, -1]))


def test_text_and_its_entry(compiles, tmp_path, capsys):
    functions = [("a", lambda x: x * 2), ("b", lambda x: -x)]
    texts = (str(rx.trace(f, X, name=name).body.block.first_op) for name, f in functions)
    (path := tmp_path / "m.mlir").write_text("\n".join(texts))
    assert compiles(path, entry="a") and compiles(path, -X, entry="b")
    assert not compiles(path, entry="a")
    assert relax_run.main([str(path), "--entry", "b", "--random", "--profile"]) == 0
    assert "relax.negative" in capsys.readouterr().out


def test_options_that_change_the_code_miss(compiles):
    assert compiles() and not compiles(threads=1)
    assert compiles(winograd=False) and compiles(shapes={"x": (rx.Dim("n", max=2), 4)})
    assert compiles(shapes={"x": (rx.Dim("n", max=3), 4)})
    assert compiles(specialize=True) and not compiles(specialize=True)


def test_another_version_of_a_library_changes_the_key(tmp_path, monkeypatch):
    def versions():
        return fingerprints.versions.__wrapped__("numpy", "ml_dtypes")

    installed = versions()
    monkeypatch.syspath_prepend(tmp_path)
    (folder := tmp_path / "ml_dtypes-9.0.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: ml_dtypes\nVersion: 9.0\n")
    assert len(installed) >= 2 and versions()[1:] == installed


def test_another_processor_misses(compiles, monkeypatch):
    assert compiles()
    host = cpu.host()
    monkeypatch.setattr(cpu, "host", lambda: replace(host, features=host.features - {"aes"}))
    assert compiles() or "aes" not in host.features


def test_a_registration_that_a_program_does_not_use_changes_nothing(compiles):
    def register_much():
        define_scaling("my.double", 2)
        registry.register_legalize("relax.tanh", lambda bb, call: call.args[0])
        registry.register_op_attr("relax.multiply", "target.npu", True)
        register_converter("Tanh")(lambda node, x: x)
        registry.register_backend("npu", {})

    for program, is_filled_first in ((model(), True), (rx.trace(lambda x: x * 2, X), False)):
        assert not is_filled_first or compiles(program)
        with registry.scope():
            register_much()
            assert compiles(program) != is_filled_first
        assert not compiles(program)


def test_a_rule_that_is_reached_only_through_another_op_misses(compiles):
    module = rx.trace(ops.nn.log_softmax, X)
    with registry.scope():
        registry.register_legalize("relax.nn.log_softmax", lambda bb, c: ops.negative(*c.args))
        assert compiles(module, -X)
        registry.register_legalize("relax.negative", lambda bb, call: call.args[0])
        assert compiles(module, X)


def test_a_second_compile_in_a_process_reads_the_same_registrations():
    """A memo that outlived a compile would hide a dependency, and an import must not add any."""
    script = (
        "import sys, xdsl_relax as rx; model = sys.stdin.buffer.read();"
        "a, b = (rx.compile(model)._source.registrations.used for _ in 'ab');"
        "print(a - b, ('relax.nn.softmax', '.FLegalize') in b)"
    )
    layers = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 20]>'
        "g (float[n, 4, 6, 6] x, float[4, 4, 3, 3] w) => (y) { a = Conv(x, w) b = Gelu(a) "
        "c = MatMul(b, b) d = MeanVarianceNormalization(c) y = Softmax(d) }"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=layers.SerializeToString()
    )
    assert output == b"set() True\n"


def test_a_program_with_a_users_op_reuses_its_machine_code(compiles, monkeypatch):
    texts, compile_text = [], object_code.object_code
    monkeypatch.setattr(object_code, "object_code", lambda *a: texts.append(a) or compile_text(*a))

    @registry.scope()
    def runs_llvm(factor):
        texts.clear()
        compiles(rx.trace(define_scaling("my.scale", factor), X), X * factor)
        return bool(texts)

    assert [runs_llvm(each) for each in (3, 3, 4)] == [True, False, True]


def test_all_programs_share_the_object_of_the_host_runtime(compiles, monkeypatch):
    assert compiles()
    monkeypatch.delattr("xdsl_relax.runtime.backends.workers._host_runtime")
    assert compiles(model(3), X * 3)


def test_what_users_register_never_gives_a_stale_answer(compiles):
    assert compiles()
    for factor in (3, 4):
        with registry.scope():
            register_converter("Mul")(lambda node, x, w, n=factor: x * n)
            assert compiles(expected=X * factor)
    with registry.scope():
        registry.register_legalize("relax.multiply", lambda bb, call: -call.args[0])
        assert compiles(expected=-X)
    with registry.TempOpAttr("relax.multiply", "FLegalize", lambda bb, call: -call.args[0]):
        assert compiles(expected=-X)
    assert not compiles()


def test_outside_functions_are_linked_anew(compiles):
    module = rx.trace(lambda x: ops.call_extern("f", [x], rx.TensorSpec(X.shape)), X)
    assert compiles(module, -X, externs={"f": np.negative})
    assert not compiles(module, X * X, externs={"f": np.square})
    with refused("@f is only declared"):
        rx.compile(module)
    with refused("but takes (c_int)"):
        rx.compile(module, externs={"f": ctypes.CFUNCTYPE(None, ctypes.c_int)(print)})


def test_it_can_be_turned_off(compiles, folder, tmp_path, monkeypatch):
    onnx.save(model(), path := tmp_path / "m.onnx")
    assert relax_run.main([str(path), "--random", "--no-cache"]) == 0
    assert compiles(cache=False) and not folder.exists()
    assert compiles() and compiles(cache=False)
    monkeypatch.setenv("XDSL_RELAX_CACHE_GB", "lots")
    with refused("XDSL_RELAX_CACHE_GB must be a number"):
        compiles()


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: flipped(data, 66),
        lambda data: flipped(data, len(data) - 80),
    ],
)
def test_a_damaged_entry_is_replaced(compiles, folder, damage):
    assert compiles()
    for each in folder.iterdir():
        each.write_bytes(damage(each.read_bytes()))
    assert compiles() and not compiles()


def test_an_entry_under_another_name_is_not_loaded(compiles, folder):
    assert compiles(model(3), X * 3)
    other = largest(folder).rename(folder.parent / "other")
    assert compiles()
    other.rename(largest(folder))
    assert compiles()


def test_it_is_private_and_loads_nothing_that_others_could_write(compiles, folder, monkeypatch):
    assert compiles()
    assert {each.stat().st_mode & 0o77 for each in (folder, *folder.iterdir())} == {0}
    largest(folder).chmod(0o620)
    assert compiles() and not compiles()
    entry = largest(folder)
    entry.symlink_to(entry.rename(folder.parent / "elsewhere"))
    assert compiles()
    folder.chmod(0o777)
    assert compiles()
    folder.chmod(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.warns(match="nothing is cached, because someone else could write to"):
        assert compiles()


def test_a_folder_that_the_group_may_write_to_gets_a_private_one(compiles, folder):
    folder.mkdir()
    folder.chmod(0o775)
    assert compiles() and not compiles()
    assert [each.stat().st_mode & 0o777 for each in folder.iterdir()] == [0o700]


def test_the_folder_may_start_with_a_tilde(compiles, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDSL_RELAX_CACHE", "~/kept")
    assert compiles() and not compiles() and largest(tmp_path / "kept")


@pytest.mark.parametrize("given", ["", "~/kept"])
def test_a_user_without_a_home_only_misses(compiles, given, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDSL_RELAX_CACHE", given)
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert compiles() and compiles() and not list(tmp_path.iterdir())


def test_less_memory_hits_as_long_as_the_program_fits(compiles, monkeypatch):
    assert compiles()
    monkeypatch.setattr(machine, "memory_bytes", lambda: 10**6)
    assert not compiles()
    with refused("past the limit of 0.0 GB"):
        rx.compile(model())(np.ones((10**5, 4), "float32"))
    assert compiles(shapes={"x": X.shape})
    monkeypatch.setattr(machine, "memory_bytes", lambda: 40)
    with refused("past the limit of 0.0 GB"):
        rx.compile(model(), shapes={"x": X.shape})


def test_several_processes_fill_it_at_once(compiles, folder):
    assert compiles(cache=False)
    assert in_children(compiles, 3) == [0] * 3
    assert not compiles() and len(list(folder.iterdir())) == 3


def test_a_writer_that_is_killed_leaves_only_a_draft_which_is_swept_up(compiles, folder):
    def die_while_writing():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))
        compiles()

    assert in_children(die_while_writing) == [-signal.SIGXFSZ]
    (draft,) = folder.glob("*.draft")
    os.utime(draft, (0, 0))
    assert compiles() and not compiles() and not draft.exists()


@pytest.mark.parametrize("least_for_a_thread", [0, 1 << 20])
def test_a_full_disk(compiles, folder, least_for_a_thread, monkeypatch):
    monkeypatch.setattr(cache, "_LEAST_TO_MAP", least_for_a_thread)

    def with_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))
        assert compiles()

    assert in_children(with_little_room) == [0]
    assert not list(folder.glob("*.draft")) and compiles()


def test_weights_that_were_written_ahead_go_if_compiling_fails(compiles, folder, monkeypatch):
    def interrupt(compiler):
        deadline = time.monotonic() + 60
        while not list(folder.glob("*.draft")):
            assert time.monotonic() < deadline
        raise KeyboardInterrupt

    monkeypatch.setattr(cache, "_LEAST_TO_MAP", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(native.ObjectCompiler, "objects", interrupt)
        compiles()
    assert not list(folder.glob("*.draft")) and compiles() and not compiles()


def test_a_draft_that_is_evicted_early_leaves_no_entry(folder, monkeypatch):
    monkeypatch.setattr(cache, "_LEAST_TO_MAP", 0)
    with cache.CacheDraft(cache.Cache()) as draft:
        draft.write_ahead(weights := np.ones(100, "uint8"))
        draft._begun().unlink()
        draft.store("1" * 64, weights)
    assert not list(folder.iterdir())


def test_weights_that_have_no_place_are_not_written_ahead(compiles, monkeypatch):
    written = []
    monkeypatch.setattr(cache.CacheDraft, "write_ahead", lambda _, array: written.append(array))
    assert compiles() and len(written) == 1
    with registry.scope():
        register_converter("Mul")(lambda node, x, w: x + w)
        assert compiles(expected=X + 2) and len(written) == 1


def test_a_read_only_disk_still_serves_what_it_has(compiles, folder, monkeypatch):
    def refuse(*args):
        raise OSError(errno.EROFS, "Read-only file system")

    assert compiles()
    monkeypatch.setattr(cache.tempfile, "mkstemp", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    assert not compiles() and compiles(model(3), X * 3)
    monkeypatch.setenv("XDSL_RELAX_CACHE", str(largest(folder) / "not a folder"))
    assert compiles()


def test_the_least_recently_used_go_first_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setenv("XDSL_RELAX_CACHE_GB", "0.00035")
    keys = [str(n) * 64 for n in range(5)]

    def store(key, value):
        with cache.CacheDraft(cache.Cache()) as draft:
            draft.store(key, value)

    for used, key in enumerate(keys[:3]):
        store(key, (key, np.zeros(100_000, "uint8")))
        os.utime(folder / f"{key}.relax", (used, used))
    (folder / "notes").write_bytes(bytes(400_000))
    assert cache.Cache().load(keys[0])[0] == keys[0]
    store(keys[3], np.zeros(100_000, "uint8"))
    store(keys[4], np.zeros(400_000, "uint8"))
    assert sorted(each.name[0] for each in folder.iterdir()) == ["0", "2", "3", "n"]
    monkeypatch.setattr(cache, "_MOST_FILES", 3)
    store(keys[4], None)
    assert sorted(each.name[0] for each in folder.iterdir()) == ["0", "3", "4", "n"]


def test_a_narrow_dtype_loads_in_a_process_that_has_never_seen_one():
    function = rx.compile(rx.trace(lambda x: x.astype("bfloat16"), X))
    script = (
        "import sys, pickle; f, x = pickle.load(sys.stdin.buffer); y = f(x);"
        "print(y.dtype, y.sum(), 'xdsl.ir' in sys.modules)"
    )
    data = pickle.dumps((function, X))
    assert (
        subprocess.check_output([sys.executable, "-c", script], input=data)
        == b"bfloat16 28 False\n"
    )


def test_mapped_weights_outlast_their_entry(compiles, folder, monkeypatch):
    monkeypatch.setattr(cache, "_LEAST_TO_MAP", 0)
    assert compiles()
    assert not compiles()
    function = rx.compile(model())
    assert isinstance(next(iter(function._binaries.values())).code.weights.base.base.obj, mmap.mmap)
    shutil.rmtree(folder)
    assert not compiles(function) and not compiles(pickle.loads(pickle.dumps(function)))


@pytest.mark.parametrize("kind", ["file", "bytes", "module"])
def test_a_pickle_compiles_only_on_an_unlike_machine(compiles, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(spill_file, "LARGE", 1)
    monkeypatch.setattr("xdsl_relax.runtime.sources.modules._FEW_BYTES", 1)
    onnx.save(model(), path := tmp_path / "m.onnx")
    source = {"file": path, "bytes": path.read_bytes(), "module": rx.from_onnx(path.read_bytes())}
    function = rx.compile(source[kind], cache=False)
    path.unlink()
    data = pickle.dumps(pickle.loads(pickle.dumps(function)))
    assert not compiles(pickle.loads(data))
    with monkeypatch.context() as patch:
        patch.setattr(cpu.Cpu, "runs_on", lambda self, other: self is other)
        assert compiles(pickle.loads(data))
    monkeypatch.setattr(compiled, "compiler_digest", lambda: "another version")
    assert compiles(pickle.loads(data))


def test_a_file_that_is_overwritten_never_gives_a_pickle_another_model(
    compiles, tmp_path, monkeypatch
):
    monkeypatch.setattr(spill_file, "LARGE", 1)
    onnx.save(model(), path := tmp_path / "m.onnx")
    function, late = (rx.compile(path, cache=False, specialize=each) for each in (False, True))
    onnx.save(model(3), path)
    data = pickle.dumps(function)
    assert compiles(late) and not compiles(pickle.loads(data))
    assert not compiles(pickle.loads(pickle.dumps(late)))
    monkeypatch.setattr(cpu.Cpu, "runs_on", lambda self, other: self is other)
    with refused("its model was gone"):
        pickle.loads(data)(X)
