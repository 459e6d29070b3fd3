"""The host's features, and code for processors that lack the usual ones."""

import ctypes
import platform
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support import assert_same, main_of
from support.dot_programs import integers

from xdsl_relax import ops
from xdsl_relax.lowering.native.codegen.module import Modules
from xdsl_relax.lowering.native.object_code import linked
from xdsl_relax.lowering.native.pipeline import plan
from xdsl_relax.lowering.native.planning import cpu as cpus
from xdsl_relax.runtime.backends import native

X, W = integers("uint8", 9, 64), integers("int8", 64, 48, most=60)


def product(x):
    return ops.matmul(ops.astype(x, "int32"), ops.astype(W, "int32"))


def assembly(function, array, cpu):
    (modules := Modules(cpu)).functions_of(plan(main_of(function, array), cpu, winograd=True))
    return cpu.machine().emit_assembly(linked(modules.texts, cpu.machine()))


@pytest.mark.parametrize("system", ["linux", "darwin"])
@pytest.mark.parametrize("has_it", [False, True])
def test_an_aarch64_host_uses_sdot_if_the_system_reports_it(monkeypatch, system, has_it):
    def sysctlbyname(name, answer, *_):
        answer._obj.value = has_it and name == b"hw.optional.arm.FEAT_DotProd"

    libc = SimpleNamespace(
        getauxval=lambda entry: 0xFF | (has_it and entry.value == 16) << 20,
        sysctlbyname=sysctlbyname,
    )
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        patch.setattr(ctypes, "CDLL", lambda _: libc)
        patch.setattr(cpus.llvm, "get_process_triple", lambda: "aarch64-unknown-linux-gnu")
        patch.setattr(cpus.llvm, "get_host_cpu_name", lambda: "generic")
        patch.setattr(cpus.llvm, "get_host_cpu_features", lambda: {"neon": True})
        host = cpus.host.__wrapped__()
    assert ("sdot" in assembly(product, X, host)) == has_it


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86-64 code")
@pytest.mark.parametrize(
    "features", [(), ("avx2",), ("avx2", "avx512f", "avx512vl", "avx512vnni"), ("avxvnni",)]
)
def test_any_x86_processor_multiplies_bytes_and_rounds(monkeypatch, features):
    monkeypatch.setitem(cpus._FAMILIES, "odd", ("x86_64", "x86-64", frozenset(features)))

    def function(x):
        y = ops.astype(product(x), "float32") / 4096
        return ops.floor(y) + ops.round(y)

    cpu = cpus.find_cpu("odd")
    assert "kernel0" in assembly(function, X, cpu)
    if cpu.runs_on(cpus.host()):
        y = (X.astype("int32") @ W).astype("float32") / 4096
        assert_same(native.prepare(main_of(function, X), 1, "odd")([X])[0], np.floor(y) + y.round())


@pytest.mark.parametrize("function", [ops.ceil, ops.floor, ops.round, ops.trunc])
def test_float16_is_rounded_in_vectors(function):
    code = assembly(function, np.ones(4096, "float16"), cpus.find_cpu("avx2"))
    assert "vroundps" in code and "vroundss" not in code
