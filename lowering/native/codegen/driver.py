"""The function that takes a thread through a whole program, with no return to Python.

`run(steps, count, bases, counters, thread, threads, clock)`

A step runs one kernel. Its tasks are divided equally among the threads, and a thread that finishes
early steals from the others. The barrier after a step counts finished tasks, not threads, so a
descheduled thread that holds no task delays nobody.
"""

import time
from typing import Any

from ..planning.cpu import CACHE_LINE, Cpu
from .code import I32, I64, POINTER, VOID, Code, Value, ir

STEP_FIELDS = ("kernel", "arguments", "tasks", "awaited")
"""The table of steps has these 64-bit columns. A thread goes on from a step once `awaited` tasks
are done, counted from the start of the program."""

COUNTER_STRIDE = 2 * CACHE_LINE // 8
"""Counter 0 is of tasks done, and counter `1 + step * threads + thread` of tasks taken."""

_SPINS_BEFORE_YIELDING = 1 << 10
_SPINS_BEFORE_SLEEPING = _SPINS_BEFORE_YIELDING + 200
_CLOCK_MONOTONIC = getattr(time, "CLOCK_MONOTONIC", 1)


def emit_driver(module: Any, cpu: Cpu) -> None:
    code = Code(module, "run", [POINTER, I64, POINTER, POINTER, I64, I64, POINTER])
    builder, (steps, count, bases, counters, thread, threads, clock) = (
        code.builder,
        code.function.args,
    )
    kernel_type = ir.FunctionType(VOID, [POINTER, POINTER, I64]).as_pointer()

    def run_step(step: Value) -> None:
        row = code.offset(steps, builder.mul(step, I64(len(STEP_FIELDS))), I64)
        kernel, arguments, tasks, awaited = (
            builder.load(code.offset(row, column, I64), typ=type)
            for column, type in enumerate((kernel_type, POINTER, I64, I64))
        )

        def run_task(task: Value) -> None:
            builder.call(kernel, [bases, arguments, task])

        def take_from(turn: Value) -> None:
            owner = builder.urem(builder.add(thread, turn), threads)
            first, stop = (
                builder.udiv(builder.mul(tasks, each), threads)
                for each in (owner, builder.add(owner, I64(1)))
            )
            number = builder.add(builder.add(builder.mul(step, threads), owner), I64(1))
            taken = code.offset(counters, builder.mul(number, I64(COUNTER_STRIDE)), I64)
            with code.forever() as leave_if:
                task = builder.add(first, builder.atomic_rmw("add", taken, I64(1), "monotonic"))
                leave_if(builder.icmp_signed(">=", task, stop))
                run_task(task)
                builder.store(builder.add(builder.load(done, typ=I64), I64(1)), done)

        _stamp(code, clock, step)
        with builder.if_else(builder.icmp_signed("==", threads, I64(1))) as (alone, together):
            with alone:
                code.repeat(I64(0), tasks, 1, run_task)
            with together:
                code.repeat(I64(0), threads, 1, take_from)
                with builder.if_then(builder.icmp_signed(">", awaited, I64(0))):
                    builder.atomic_rmw("add", counters, builder.load(done, typ=I64), "release")
                    builder.store(I64(0), done)
                    _wait(code, counters, awaited, cpu)

    done = code.variable(I64(0))
    code.repeat(I64(0), count, 1, run_step)
    _stamp(code, clock, count)
    builder.ret_void()


def _stamp(code: Code, clock: Value, step: Value) -> None:
    """Writes the time, as seconds and nanoseconds, if the run is profiled and no thread has."""
    with code.builder.if_then(code.builder.icmp_unsigned("!=", clock, POINTER(None))):
        slot = code.offset(clock, code.builder.mul(step, I64(2)), I64)
        seconds = code.builder.load_atomic(slot, "monotonic", 8, typ=I64)
        with code.builder.if_then(code.builder.icmp_signed("==", seconds, I64(0))):
            code.call("clock_gettime", I32, I32(_CLOCK_MONOTONIC), slot)


def _wait(code: Code, counter: Value, awaited: Value, cpu: Cpu) -> None:
    """Waits until `counter` reaches `awaited`: first spins, then yields, then sleeps."""
    builder, spins = code.builder, code.variable(I64(0))
    with code.forever() as leave_if:
        done = builder.load_atomic(counter, "acquire", 8, typ=I64)
        leave_if(builder.icmp_signed(">=", done, awaited))
        so_far = builder.add(builder.load(spins, typ=I64), I64(1))
        builder.store(so_far, spins)
        if cpu.is_x86:
            code.call("llvm.x86.sse2.pause", VOID)
        with builder.if_then(builder.icmp_signed(">", so_far, I64(_SPINS_BEFORE_YIELDING))):
            code.call("sched_yield", I32)
        with builder.if_then(builder.icmp_signed(">", so_far, I64(_SPINS_BEFORE_SLEEPING))):
            code.call("usleep", I32, I32(20))
