"""What must hold for every program. Each check raises if it does not."""

import shutil
from contextlib import redirect_stderr, suppress
from dataclasses import replace
from functools import partial
from io import StringIO
from unittest.mock import patch

import numpy as np
from support import apply, parse, to_text
from support.c_source import SANITIZERS

import xdsl_relax as rx
from xdsl_relax import registry
from xdsl_relax.dialects.xdsl_compat.exact_dense import keep_constants_exact
from xdsl_relax.lowering.native.planning.cpu import find_cpu, host
from xdsl_relax.lowering.native.scheduling import units
from xdsl_relax.runtime.backends import native
from xdsl_relax.runtime.sources.modules import ModuleProgram

from .backends import register_random_backend
from .program import mismatches
from .schedules import random_scheduler
from .static import as_c, bound_sizes, is_unbounded, planned

LAYOUTS = ["NHWC", "NCHW", "NCHW4c", "NCHW8c", "NCHW16c", "NCHW3c", "NHWC2c", "CHWN"]
TILES = ["AB", "AB", "AB4a4b,AB4a4b", "AB2a3b,BA8b3a", "BA,AB16b", "ACB2a"]
CPUS = [
    "host",
    "host",
    *(name for name in ("avx512", "avx2", "sse4") if find_cpu(name).runs_on(host())),
]
NAMED = "relax-legalize{named=true}"
TIDYING = "relax-fold-constants,canonicalize,cse"


def choose_checks(g):
    """The checks for the program that `g` made, by name."""
    layout = g.choice(LAYOUTS[:3] if g.is_tiny else LAYOUTS)
    tiles = g.choice(TILES)
    conversion = f'relax-convert-layout{{layout={layout} desired="relax.matmul={tiles}"}}'
    has_half = any(each.dtype == "float16" for each in g.tensors)
    cpus = [name for name in CPUS if find_cpu(name).converts_float16 or not has_half]
    native_code = partial(on_native, threads=g.randint(1, 3), cpu=g.choice(cpus), winograd=True)
    on_numpy, on_interpreter = (partial(on_backend, backend=b) for b in ("numpy", "interpreter"))
    tidying = g.choice(["canonicalize", "relax-fold-constants", TIDYING])
    plans = {"native": ("", native_code), "tidy": (tidying, on_numpy)}
    others = {"layout": (conversion, on_numpy)}
    if g.is_network or g.chance(0.2):
        others["layout-native"] = f"{conversion},{TIDYING}", native_code
    if g.chance(0.25):
        others["legalize"] = g.choice(["relax-legalize", NAMED]), g.choice([on_numpy, native_code])
    if g.chance(0.4):
        fusing = g.choice(["relax-fuse", f"{conversion},relax-fuse", f"relax-fuse,{conversion}"])
        others["fuse"] = fusing, native_code
    if g.is_tiny:
        lowerings = ["relax-legalize", "relax-to-loops", f"{conversion},{TIDYING},relax-to-loops"]
        lowerings += [
            "relax-fuse,relax-to-loops",
            f"{NAMED},relax-bufferize,convert-linalg-to-loops",
        ]
        plans["interpreter"] = "", on_interpreter
        others["lowered"] = g.choice(lowerings), on_interpreter
    others["schedules"] = "", partial(native_code, schedules=g.randint(1, 1 << 30))
    others["specialized"] = "", partial(on_backend, backend="native", specialize=True)
    # A program with open sizes is called several times, so it gets one of the other checks.
    plans |= [g.choice(list(others.items()))] if g.is_open else list(others.items())[:-1]
    checks = {name: partial(check, pipeline=p, runner=run) for name, (p, run) in plans.items()}
    partition = f"relax-partition{{backend=fuzz merge={g.choice(['true', 'true', 'false'])}}}"
    checks["partition"] = partial(
        check_with_backend,
        pipeline=partition + g.choice(["", "", f",{TIDYING}", f",{conversion}", ",relax-fuse"]),
        runner=g.choice([on_numpy, native_code, on_interpreter if g.is_tiny else on_numpy]),
        layout=layout,
        seed=g.randint(1, 1 << 30),
    )
    if g.is_tiny:
        lowering = g.choice(["relax-to-loops", f"{NAMED},relax-bufferize,convert-linalg-to-loops"])
        runner = partial(planned, lowering=lowering)
        checks["planned"] = partial(check_within_bounds, pipeline="", runner=runner)
    if shutil.which("cc"):
        runner = partial(as_c, flags=g.choice([["-O3"], ["-O1", *SANITIZERS]]))
        checks["c"] = partial(check_within_bounds, pipeline="", runner=runner)
    return checks


def check_within_bounds(program, pipeline, runner):
    def bounded(module):
        bound_sizes(module, program)
        return runner(module)

    try:
        check(program, pipeline, bounded)
    except rx.Error as error:
        if not is_unbounded(error):
            raise


def check_with_backend(program, pipeline, runner, layout, seed):
    with registry.scope():
        register_random_backend(program.trace(), layout, seed)
        check(program, pipeline, runner)


def check(program, pipeline, runner):
    """After the passes, printing and parsing, the program gives what its calls gave one by one.

    It is compiled once, and called at each of its sizes. Where a call was refused, so must it be.
    """
    with redirect_stderr(StringIO()):  # warnings of layouts that an op declines
        text = to_text(apply(program.trace(), pipeline))
    keep_constants_exact(module := parse(text))
    assert to_text(module) == text, "prints differently once parsed"
    run = runner(module)
    for values in (*program.resized, {}):
        inputs, outputs = (
            [values.get(each, each) for each in tensors]
            for tensors in (program.inputs, program.outputs)
        )
        arrays = [each.value.copy() for each in inputs]
        shapes = [each.shape for each in arrays]
        if None in outputs:
            with suppress(rx.Error):
                run(arrays)
                assert pipeline, f"accepts the shapes {shapes}"  # A pass may drop the op.
            continue
        for position, (actual, output) in enumerate(zip(run(arrays), outputs, strict=True)):
            expected, which = output.value, f"for {shapes}, result {position}"
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), (
                f"{which} has another type"
            )
            if (wrong := mismatches(actual, expected)).any():
                at = tuple(np.argwhere(wrong)[0].tolist())
                raise AssertionError(
                    f"{which} is {actual[at]} at {at}, not {expected[at]}; "
                    f"{wrong.sum()} of {wrong.size} differ"
                )
        for array, original in zip(arrays, inputs):
            assert array.tobytes() == original.value.tobytes(), "writes to an input"


def on_backend(module, backend, specialize=False):
    function = rx.compile(module, backend=backend, specialize=specialize)
    assert specialize or not function.why_specialized, function.why_specialized
    return lambda arrays: answer if isinstance(answer := function(*arrays), tuple) else [answer]


def on_native(module, threads, cpu, winograd, schedules=None):
    """`schedules` is a seed, from which every kernel gets a random schedule.

    An odd one also shrinks the caches, so that small programs form chains.
    """
    program = ModuleProgram(module)
    function = program.specialize([each.shape for each in program.inputs])
    scheduler = random_scheduler(schedules) if schedules else units.choose_schedule
    caches = {"l1_bytes": 1024, "l2_bytes": 64} if schedules and schedules % 2 else {}
    with (
        patch.object(native, "find_cpu", lambda name: replace(find_cpu(name), **caches)),
        patch.object(native, "_LEAST_WORK_FOR_THREADS", 0),
        patch.object(units, "choose_schedule", scheduler),
    ):
        return native.prepare(function, threads, cpu, winograd, guard=True)


def failure(check, program):
    try:
        check(program)
    except Exception as error:
        return error
    return None


def shrink(check, program):
    """A program that still fails, from which no call or output can be dropped."""
    while smaller := next((each for each in program.smaller() if failure(check, each)), None):
        program = smaller
    return program
