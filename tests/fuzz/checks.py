"""What must hold for every program. Each check raises if it does not."""

from contextlib import redirect_stderr
from functools import partial
from io import StringIO
from unittest.mock import patch

import numpy as np
from support import apply, parse, to_text

import xdsl_relax as rx
from xdsl_relax.dialects.core.dense import keep_constants_exact
from xdsl_relax.lowering.native import pipeline as native_pipeline
from xdsl_relax.lowering.native.planning.cpu import find_cpu, host
from xdsl_relax.runtime import native
from xdsl_relax.runtime.programs import ModuleProgram

from .generator import is_refusal
from .program import mismatches
from .schedules import random_scheduler

LAYOUTS = ["NHWC", "NCHW", "NCHW4c", "NCHW8c", "NCHW16c", "NCHW3c", "NHWC2c", "CHWN"]
CPUS = ["host", "host", *(name for name in ("avx2", "sse4") if find_cpu(name).runs_on(host()))]
TIDYING = "relax-fold-constants,canonicalize,cse"


def choose_checks(g):
    """The checks for the program that `g` made, by name."""
    layout = g.choice(LAYOUTS[:3] if g.is_tiny else LAYOUTS)
    conversion = f"relax-convert-layout{{layout={layout}}}"
    has_half = any(each.dtype == "float16" for each in g.tensors)
    cpus = [name for name in CPUS if find_cpu(name).converts_float16 or not has_half]
    # Winograd's method spreads a NaN or an infinity over its tile.
    on_native = partial(
        run_native, threads=g.randint(1, 3), cpu=g.choice(cpus), winograd=not g.has_extremes
    )
    on_numpy, on_interpreter = (partial(run, backend=each) for each in ("numpy", "interpreter"))
    tidying = g.choice(["canonicalize", "relax-fold-constants", TIDYING])
    plans = {
        "native": ("", on_native),
        "tidy": (tidying, on_numpy),
        "layout": (conversion, on_numpy),
    }
    if g.is_network or g.chance(0.2):
        plans["layout-native"] = f"{conversion},{TIDYING}", on_native
    if g.chance(0.25):
        plans["legalize"] = "relax-legalize", g.choice([on_numpy, on_native])
    if g.chance(0.4):
        fusing = g.choice(["relax-fuse", f"{conversion},relax-fuse", f"relax-fuse,{conversion}"])
        plans["fuse"] = fusing, on_native
    if g.is_tiny:
        lowerings = ["relax-legalize", "relax-to-loops", f"{conversion},{TIDYING},relax-to-loops"]
        lowerings.append("relax-fuse,relax-to-loops")
        plans["interpreter"] = "", on_interpreter
        plans["lowered"] = g.choice(lowerings), on_interpreter
    plans["schedules"] = "", partial(on_native, schedules=g.randint(1, 1 << 30))
    return {name: partial(check, pipeline=p, runner=runner) for name, (p, runner) in plans.items()}


def check(program, pipeline, runner):
    """After the passes, printing and parsing, the program gives what its calls gave one by one."""
    module = program.trace()
    try:
        with redirect_stderr(StringIO()):  # warnings of layouts that an op declines
            text = to_text(apply(module, pipeline))
    except rx.Error as error:
        # Not every op lowers while its sizes are open, but it must say so.
        if is_refusal(error) and "known" in str(error) and any(t.open_axes for t in program.inputs):
            return
        raise
    keep_constants_exact(module := parse(text))
    assert to_text(module) == text, "prints differently once parsed"
    arrays = [each.value.copy() for each in program.inputs]
    for position, (actual, output) in enumerate(
        zip(runner(module, arrays), program.outputs, strict=True)
    ):
        expected = output.value
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), "has another type"
        if (wrong := mismatches(actual, expected)).any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            raise AssertionError(
                f"result {position} is {actual[at]} at {at}, not {expected[at]}; "
                f"{wrong.sum()} of {wrong.size} differ"
            )
    for array, original in zip(arrays, program.inputs):
        assert array.tobytes() == original.value.tobytes(), "writes to an input"


def run(module, arrays, backend):
    answer = rx.compile(module, backend=backend)(*arrays)
    return answer if isinstance(answer, tuple) else [answer]


def run_native(module, arrays, threads, cpu, winograd, schedules=None):
    """`schedules` is a seed, from which every kernel gets a random schedule."""
    function = ModuleProgram(module).specialize([a.shape for a in arrays])
    scheduler = random_scheduler(schedules) if schedules else native_pipeline.choose_schedule
    with (
        patch.object(native, "_LEAST_WORK_FOR_THREADS", 0),
        patch.object(native_pipeline, "choose_schedule", scheduler),
    ):
        return native.prepare(function, threads, cpu, winograd, None, guard=True)(arrays)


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
