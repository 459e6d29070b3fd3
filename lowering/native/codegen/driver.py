"""The function that takes a thread through a whole program.

`run(steps, count, bases, counters, thread, threads, clock)`

A step runs one kernel. Its tasks are divided equally among the threads, and a thread that finishes
early steals from the others. The barrier after a step counts finished tasks, not threads, so a
descheduled thread that holds no task delays nobody.

The counters hold all the progress of a run, so a thread may leave between two tasks and enter
again. Thread 0 does so ten times a second, which lets Python handle a signal.
"""

import time
from typing import Any

from ....dialects.core.types import Array
from ..planning.cpu import CACHE_LINE, Cpu
from .code import I32, I64, POINTER, VOID, Code, Value, ir

STEP_FIELDS = ("kernel", "arguments", "tasks", "awaited")
"""The table of steps has these 64-bit columns. A thread goes on from a step once `awaited` tasks
are done, counted from the start of the program."""

COUNTER_STRIDE = 2 * CACHE_LINE // 8
"""Counter 0 is of tasks done, and counter `1 + step * threads + thread` of tasks taken."""

FINISHED = 1
"""The word beside counter 0, which is set once a thread has passed the last step."""

_MORE_THAN_ALL_TASKS = 1 << 62
_NANOSECONDS_IN_A_TURN = 10**8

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
                builder.call(kernel, [bases, arguments, task])
                builder.store(builder.add(builder.load(done, typ=I64), I64(1)), done)
                with (
                    builder.if_then(builder.icmp_signed("==", thread, I64(0))),
                    builder.if_then(builder.icmp_signed(">", _now(code), end_of_turn), False),
                ):
                    publish_done()
                    builder.ret_void()

        _stamp(code, clock, step)
        code.repeat(I64(0), threads, 1, take_from)
        with builder.if_then(builder.icmp_signed(">", awaited, I64(0))):
            publish_done()
            _wait(code, counters, awaited, cpu)

    def publish_done() -> None:
        builder.atomic_rmw("add", counters, builder.load(done, typ=I64), "release")
        builder.store(I64(0), done)

    done = code.variable(I64(0))
    end_of_turn = builder.add(_now(code), I64(_NANOSECONDS_IN_A_TURN))
    code.repeat(I64(0), count, 1, run_step)
    _stamp(code, clock, count)
    builder.atomic_rmw("or", code.offset(counters, FINISHED, I64), I64(1), "release")
    builder.ret_void()


def cancel(counters: Array) -> None:
    """Makes every thread of a run return, as soon as it has finished the task that it holds."""
    # The barriers open last, so that no thread can start a task whose input is incomplete.
    counters[COUNTER_STRIDE:] = _MORE_THAN_ALL_TASKS
    counters[0] = _MORE_THAN_ALL_TASKS


def _now(code: Code) -> Value:
    """The time, in nanoseconds."""
    builder, slot = code.builder, code.array([I64(0), I64(0)])
    code.call("clock_gettime", I32, I32(_CLOCK_MONOTONIC), slot)
    seconds, nanoseconds = (builder.load(code.offset(slot, each, I64), typ=I64) for each in (0, 1))
    return builder.add(builder.mul(seconds, I64(10**9)), nanoseconds)


def _stamp(code: Code, clock: Value, step: Value) -> None:
    """Writes the time, if the run is profiled and no thread has written it yet."""
    with code.builder.if_then(code.builder.icmp_unsigned("!=", clock, POINTER(None))):
        code.builder.cmpxchg(code.offset(clock, step, I64), I64(0), _now(code), "monotonic")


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
