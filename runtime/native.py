"""The native backend: compiles a function's plan, and runs the machine code."""

import ctypes
import gc
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from xdsl.dialects import func

from ..dialects.core.errors import Error
from ..dialects.core.types import Array
from ..lowering.native.codegen.driver import COUNTER_STRIDE, FINISHED, cancel
from ..lowering.native.codegen.module import LLVMModule, MachineCode, emit_module, optimize
from ..lowering.native.pipeline import plan
from ..lowering.native.planning.cpu import Cpu, find_cpu, host
from ..lowering.native.planning.memory import address_of, aligned_empty, in_one_block
from ..lowering.native.planning.nest import itemsize
from ..lowering.native.scheduling.plan import Plan, Progress, operations, traffic
from . import machine
from .guards import GUARD_BYTES, guarded
from .results import ResultMemory

_Run = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 7)

_MUCH_MEMORY = 32 << 20
_MOST_THREADS_PER_CORE = 8
_LEAST_WORK_FOR_THREADS = 1 << 22
"""In operations or bytes. Waking a thread takes longer than less work than this does."""
_LONG_TASK = 1 << 24
"""In work for each lane. Such a task may take a good part of a second, and cannot be cut short."""


@dataclass(frozen=True)
class KernelProfile:
    name: str
    seconds: float
    flops: int
    bytes: int


def prepare(
    main: func.FuncOp,
    threads: int | None = None,
    cpu: str | None = None,
    winograd: bool = True,
    progress: Progress | None = None,
    guard: bool = False,
) -> "NativeProgram":
    """Compiles a static function. With `guard`, each run checks the bytes around its buffers."""
    if any("?" in str(each.type) for each in main.args):
        raise Error("native code needs known sizes")
    target = find_cpu(cpu)
    if not target.runs_on(host()):
        raise Error(f"code for {cpu} cannot run on this {host().name}")
    cores = machine.cores()
    threads = min(threads or cores, _MOST_THREADS_PER_CORE * cores)

    def phase(start: int, length: int) -> Progress:
        return lambda done, total: progress and progress(start + length * done // total, 100)

    planned = plan(main, target, winograd, phase(15, 35))
    module = emit_module(planned, target, phase(50, 25))
    program = NativeProgram(planned, module, target, threads, guard)
    if program.constant_bytes > _MUCH_MEMORY:  # reference cycles hold earlier forms of the weights
        del planned
        gc.collect()
    phase(75, 25)(1, 1)
    return program


def llvm_ir(main: func.FuncOp, cpu: str | None = None) -> str:
    target = find_cpu(cpu)
    text = emit_module(plan(main, target, winograd=True), target).text
    return str(optimize(text, target.machine()))


class _Workspace:
    """What one call needs to itself."""

    def __init__(self, arena: int, bases: Sequence[int], counters: int) -> None:
        self.arena = aligned_empty([arena], "uint8")
        self.bases = (ctypes.c_int64 * (1 + len(bases)))(self.arena.ctypes.data, *bases)
        self.counters = aligned_empty([counters * COUNTER_STRIDE], "int64")
        self.addresses = ctypes.addressof(self.bases), self.counters.ctypes.data


class NativeProgram:
    """Takes contiguous arrays of the right types. It may be called from several threads at once."""

    def __init__(self, plan: Plan, module: LLVMModule, cpu: Cpu, threads: int, guard: bool) -> None:
        self._code = MachineCode(module, cpu)
        self._run = _Run(self._code.address("run"))
        self._costs = [(s.name, operations(s.nest), traffic(s.nest)) for s in plan.kernels]
        is_small = sum(each.work for each in plan.kernels) < _LEAST_WORK_FOR_THREADS
        self._threads = 1 if is_small else threads
        self._has_long_task = any(
            each.work > _LONG_TASK * each.schedule.tasks * each.schedule.lanes
            for each in plan.kernels
        )
        self._is_guarded = guard
        self._outputs = [ResultMemory(shape, buffer.dtype) for buffer, shape in plan.outputs]
        self._link(plan, module.kernels)
        self._idle: list[_Workspace] = []
        self._pool: tuple[int, ThreadPoolExecutor] | None = None

    def _link(self, plan: Plan, kernels: Sequence[str]) -> None:
        """Makes the driver's tables. Base 0 is the arena; inputs, outputs and constants follow."""
        arena = plan.arena(GUARD_BYTES * self._is_guarded)
        self._arena_bytes = arena.nbytes
        self._temporaries = [(start, each.nbytes) for each, start in arena.offsets.items()]
        given = [*plan.inputs, *(buffer for buffer, _ in plan.outputs)]
        constants = plan.constants()
        self._constants = in_one_block(list(constants.values()))
        self.constant_bytes = sum(array.nbytes for array in self._constants)
        self._bases = [0] * len(given) + [array.ctypes.data for array in self._constants]
        base = {buffer: 1 + index for index, buffer in enumerate([*given, *constants])}
        self._arguments = [
            np.array(
                [
                    (
                        base.get(p.buffer, 0),
                        arena.offsets.get(p.buffer, 0) + p.offset * itemsize(p.dtype),
                    )
                    for p in step.pointers
                ],
                np.int64,
            )
            for step in plan.kernels
        ]
        totals = accumulate(step.schedule.tasks for step in plan.kernels)
        rows = [
            (
                self._code.address(kernel),
                arguments.ctypes.data,
                step.schedule.tasks,
                total * step.is_awaited,
            )
            for step, kernel, arguments, total in zip(
                plan.kernels, kernels, self._arguments, totals
            )
        ]
        self._steps = np.array(rows, np.int64)
        self._table = self._steps.ctypes.data, len(rows)

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        return self._execute(arrays, 0)

    def profile(self, arrays: Sequence[Array], runs: int = 10) -> list[KernelProfile]:
        """The time of each kernel in the median run. The pieces of one stage count as one."""
        stamps = np.zeros((runs, len(self._costs) + 1), np.int64)
        for clock in stamps:
            self._execute(arrays, clock.ctypes.data)
        times = sorted(np.diff(stamps) / 1e9, key=np.sum)[runs // 2]
        profiles: list[KernelProfile] = []
        seconds, flops, moved = 0.0, 0, 0
        for (name, step_flops, step_bytes), time, row in zip(self._costs, times, self._steps):
            seconds, flops, moved = seconds + float(time), flops + step_flops, moved + step_bytes
            if row[-1]:
                profiles.append(KernelProfile(name, seconds, flops, moved))
                seconds, flops, moved = 0.0, 0, 0
        return profiles

    def _execute(self, arrays: Sequence[Array], clock: int) -> list[Array]:
        results = [each.take() for each in self._outputs]
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._new_workspace()
        if self._is_guarded:
            with guarded(arrays, results, workspace.arena, self._temporaries) as fenced:
                self._launch(workspace, fenced, clock)
        else:
            self._launch(workspace, [*arrays, *results], clock)
        self._idle.append(workspace)
        return results

    def _new_workspace(self) -> _Workspace:
        return _Workspace(self._arena_bytes, self._bases, 1 + len(self._costs) * self._threads)

    def _launch(self, workspace: _Workspace, arrays: Sequence[Array], clock: int) -> None:
        if not self._costs:
            return
        for index, array in enumerate(arrays, 1):
            workspace.bases[index] = address_of(array)
        counters, shared = workspace.counters, (*self._table, *workspace.addresses)
        counters.fill(0)
        run, threads, in_use = self._run, self._threads, [self, workspace, arrays]

        def take_part(thread: int, _: object = in_use) -> None:
            """Holds on to what the code uses, should the caller be interrupted."""
            while not counters[FINISHED]:
                run(*shared, thread, threads, clock)

        try:
            if self._has_long_task and threading.current_thread() is threading.main_thread():
                _wait_for_daemons(take_part, threads)
            elif threads > 1:
                self._run_with_helpers(take_part)
            else:
                take_part(0)
        except BaseException:
            cancel(counters)  # The workspace is not used again, so nobody waits for the threads.
            raise
        in_use.clear()  # the pool keeps `take_part` until its thread next wakes

    def _run_with_helpers(self, take_part: Callable[[int], None]) -> None:
        pool, helpers = self._own_pool(), list[Future[None]]()
        try:
            helpers += (pool.submit(take_part, thread) for thread in range(1, self._threads))
        except RuntimeError:  # Python is exiting, or has no thread to give. One can do it all.
            self._pool = None
            pool.shutdown(cancel_futures=True)
        take_part(0)
        for helper in helpers:
            if not helper.cancel():
                helper.result()

    def _own_pool(self) -> ThreadPoolExecutor:
        """Threads do not survive a fork. They end when the pool is dropped."""
        if (pool := self._pool) is None or pool[0] != os.getpid():
            pool = self._pool = os.getpid(), ThreadPoolExecutor(self._threads - 1, "relax")
        return pool[1]


def _wait_for_daemons(take_part: Callable[[int], None], threads: int) -> None:
    """Runs on other threads, so that Ctrl-C can leave them in the middle of a task, and exit."""
    daemons: list[threading.Thread] = []
    try:
        for thread in range(threads):
            daemon = threading.Thread(None, take_part, "relax", [thread], daemon=True)
            daemon.start()
            daemons.append(daemon)
    except RuntimeError:  # Python is exiting, or has no thread to give.
        take_part(len(daemons))
    for daemon in daemons:
        daemon.join()
