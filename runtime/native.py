"""The native backend: compiles a function's plan, and runs the machine code."""

import ctypes
import gc
import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from typing import Any, cast

import numpy as np
from xdsl.dialects import func

from ..dialects.core.errors import Error
from ..dialects.core.sizes import evaluate, typical, with_values
from ..dialects.core.types import Array, TensorSpec
from ..lowering.native.codegen.driver import (
    FINISHED,
    HAS_HELPERS,
    INSTRUCTION_WORDS,
    NEXT_INSTRUCTION,
    OPCODES,
    Reason,
    shared_words,
)
from ..lowering.native.codegen.instructions import (
    ARENA,
    Allocate,
    Deliver,
    Draw,
    Failed,
    Grow,
    Instructions,
    Invoke,
    Place,
    assemble,
)
from ..lowering.native.codegen.module import (
    LLVMModule,
    MachineCode,
    driver_module,
    emit_module,
    optimize,
)
from ..lowering.native.pipeline import plan
from ..lowering.native.planning.cpu import CACHE_LINE, Cpu, find_cpu, host
from ..lowering.native.planning.memory import address_of, aligned_empty, in_one_block
from ..lowering.native.planning.nest import itemsize
from ..lowering.native.scheduling.plan import Plan, Progress, total
from . import machine
from .admission import memory_limit
from .externs import Extern, Externs
from .guards import GUARD_BYTES, GuardZones
from .results import ResultMemory
from .threads import Helpers, as_daemon

_Lead = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 6)
_Help = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)

_NANOSECONDS_IN_A_TURN = 10**8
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
    externs: Externs | None = None,
) -> "NativeProgram":
    """With `guard`, each run checks the bytes around its buffers."""
    target = find_cpu(cpu)
    if not target.runs_on(host()):
        raise Error(f"code for {cpu} cannot run on this {host().name}")
    cores = machine.cores()
    threads = min(threads or cores, _MOST_THREADS_PER_CORE * cores)

    def phase(start: int, length: int) -> Progress:
        return lambda done, total: progress and progress(start + length * done // total, 100)

    planned = plan(main, target, winograd, phase(15, 35), memory_limit())
    module = emit_module(planned, target, phase(50, 25))
    program = NativeProgram(planned, module, target, threads, guard, externs or Externs())
    if program.constant_bytes > _MUCH_MEMORY:  # reference cycles hold earlier forms of the weights
        del planned
        gc.collect()
    phase(75, 25)(1, 1)
    return program


def llvm_ir(main: func.FuncOp, cpu: str | None = None) -> str:
    target = find_cpu(cpu)
    text = emit_module(plan(main, target, winograd=True), target).text
    return str(optimize(text, target.machine()))


@cache
def _driver() -> MachineCode:
    return MachineCode(driver_module(host()), host())


class _Workspace:
    """What one call needs to itself. The next call takes it over, with the memory of its bins."""

    def __init__(self, program: Instructions, arena: Array, threads: int) -> None:
        self.arena = arena
        self.registers = (ctypes.c_int64 * len(program.registers))(*program.registers)
        for register in (ARENA, *program.bins):
            self.registers[register] = address_of(arena)
        self.shared = (ctypes.c_int64 * shared_words(threads)).from_buffer(
            aligned_empty([shared_words(threads)], "int64").data
        )
        self.shared[:] = [0] * len(self.shared)
        self.addresses = ctypes.addressof(self.registers), ctypes.addressof(self.shared)
        self.blocks: dict[int, Array] = {}
        """The memory of the bins, by address, since bins trade it."""
        self.returned: list[Array] = []
        """What an outside function has given, until there is memory for it."""

    def view(self, place: Place) -> Array:
        shape = [self.registers[each] for each in place.shape]
        memory: Any = ctypes.c_char * (math.prod(shape) * itemsize(place.dtype))
        start = self.registers[place.register] + place.byte
        return np.ndarray(shape, place.dtype, memory.from_address(start))

    def invoke(self, stop: Invoke, extern: Extern) -> None:
        """The function gets copies, since it may keep them for longer than the arena lasts."""
        specs = [
            TensorSpec(
                [None if n in stop.measured else self.registers[n] for n in e.shape], e.dtype
            )
            for e in stop.results
        ]
        self.returned = extern([self.view(each).copy() for each in stop.inputs], specs)
        for place, array in zip(stop.results, self.returned):
            for register, size in zip(place.shape, array.shape):
                self.registers[register] = size


class NativeProgram:
    """Takes contiguous arrays that suit its inputs. Several threads may call it at once."""

    def __init__(
        self, plan: Plan, module: LLVMModule, cpu: Cpu, threads: int, guard: bool, externs: Externs
    ) -> None:
        self._externs = externs
        self._code = MachineCode(module, cpu)
        driver = _driver()
        self._lead, self._help = _Lead(driver.address("lead")), _Help(driver.address("help"))
        kernels = plan.kernels
        is_small = sum(each.work for each in kernels) < _LEAST_WORK_FOR_THREADS
        self._threads = 1 if is_small and not any(e.nest.is_open for e in kernels) else threads
        self._helpers = Helpers(self._threads - 1)
        self._has_long_task = any(
            each.work > _LONG_TASK * each.schedule.tasks * each.schedule.lanes for each in kernels
        )
        self._is_guarded, self._memory_limit = guard, memory_limit()
        self._outputs = [(t.dtype, t.spec.shape, ResultMemory(t.dtype)) for t in plan.outputs]
        arena = plan.arena(GUARD_BYTES * guard)
        self._arena_bytes = arena.nbytes + CACHE_LINE
        self._temporaries = [(at, typical(each.nbytes)) for each, at in arena.offsets.items()]
        self._program = assemble(plan, arena, module.kernels)
        self._link(self._program)
        self._draws: defaultdict[Draw, Iterator[int]] = defaultdict(count)
        self._idle: list[_Workspace] = []

    def _link(self, program: Instructions) -> None:
        """Puts addresses in place of the constants, the functions and their arguments."""
        self._constants = in_one_block(list(program.constants.values()))
        self.constant_bytes = sum(array.nbytes for array in self._constants)
        for register, array in zip(program.constants, self._constants):
            program.registers[register] = address_of(array)
        program.constants.clear()
        for name, register in program.externs.items():
            program.registers[register] = self._externs[name].address
        self._arguments: list[Array] = []

        def word(operand: int | str | list[int]) -> int:
            if isinstance(operand, list):
                self._arguments.append(np.array(operand, np.int64))
                return address_of(self._arguments[-1])
            return self._code.address(operand) if isinstance(operand, str) else operand

        self._table = np.zeros((len(program.rows), INSTRUCTION_WORDS), np.int64)
        for row, (opcode, *operands) in zip(self._table, program.rows):
            row[: 1 + len(operands)] = OPCODES.index(opcode), *map(word, operands)
        self._table_address = address_of(self._table)

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        return self._execute(arrays, 0)

    def profile(self, arrays: Sequence[Array], runs: int = 10) -> list[KernelProfile]:
        """The time of each kernel in the median run. The pieces of one stage count as one.

        A kernel in a loop has the time of all its trips, and is costed by the sizes of the last.
        """
        clocks = np.zeros((runs, 1 + 2 * len(self._table)), np.int64)
        for clock in clocks:
            clock[0] = time.monotonic_ns()
            self._execute(arrays, address_of(clock[1:]))
        waits = sorted(clocks[:, 1:], key=np.sum)[runs // 2].reshape(-1, 2).tolist()
        value_of = partial(evaluate, value_of=self._idle[-1].registers.__getitem__)
        return [
            KernelProfile(
                cost.name,
                waits[position][0] / 1e9,
                *(waits[position][1] * total(e, value_of) for e in (cost.operations, cost.traffic)),
            )
            for position, cost in self._program.costs.items()
        ]

    def _execute(self, arrays: Sequence[Array], clock: int) -> list[Array]:
        zones = GuardZones(arrays) if self._is_guarded else None
        workspace = self._workspace(zones)
        registers, shared = workspace.registers, workspace.shared
        arrays = zones.inputs if zones else arrays
        for register, array in enumerate(arrays, 1):
            registers[register] = address_of(array) if array.size else registers[ARENA]
        for register, input, axis in self._program.measured:
            registers[register] = arrays[input].shape[axis]
        results: list[Any] = [None] * len(self._outputs)
        helpers: list[Future[None] | None] = []
        in_use = [self, workspace, arrays, results]

        def allocate(result: int, shape: Sequence[int]) -> None:
            dtype, _, memory = self._outputs[result]
            results[result] = array = zones.empty(shape, dtype) if zones else memory.take(shape)
            registers[1 + len(arrays) + result] = address_of(array)

        def help(thread: int, _: object = in_use) -> None:
            """Holds on to what the code uses, should the caller be interrupted."""
            self._help(*workspace.addresses, thread, self._threads)

        def lead(_: object = in_use) -> None:
            arguments = (
                *workspace.addresses,
                self._threads,
                self._table_address,
                _NANOSECONDS_IN_A_TURN,
                clock,
            )
            while not shared[FINISHED]:
                if (reason := self._lead(*arguments)) == Reason.NEEDS_HELPERS:
                    shared[HAS_HELPERS] = 1
                    daemons = (as_daemon(help, thread) for thread in range(1, self._threads))
                    helpers.extend(daemons if as_daemons else self._helpers.start(help))
                elif reason == Reason.OVERFLOW:
                    raise self._overflow(workspace)
                elif reason == Reason.STOP:
                    stop = self._program.stops[shared[NEXT_INSTRUCTION] - 1]
                    if stop is None:
                        return
                    if isinstance(stop, Allocate):
                        allocate(stop.result, [registers[each] for each in stop.shape])
                    elif isinstance(stop, Invoke):
                        workspace.invoke(stop, self._externs[stop.name])
                    elif isinstance(stop, Deliver):
                        for place in stop.results:
                            workspace.view(place)[...] = workspace.returned.pop(0)
                    else:
                        self._serve(stop, workspace, zones)

        for result, (_, shape, _) in enumerate(self._outputs):
            if None not in shape:
                allocate(result, cast(Any, shape))
        shared[NEXT_INSTRUCTION] = shared[FINISHED] = 0
        shared[HAS_HELPERS] = self._threads == 1
        as_daemons = self._has_long_task and threading.current_thread() is threading.main_thread()
        try:
            if as_daemons and (leader := as_daemon(lead)):
                leader.result()
            else:
                lead()
        finally:  # After an error the workspace is not used again, so nobody waits for the threads.
            shared[FINISHED] = 1
        for helper in helpers:
            if helper and not helper.cancel():
                helper.result()
        in_use.clear()  # the pool keeps `help` until its thread next wakes
        if zones:
            zones.check(workspace.arena, self._temporaries)
        self._idle.append(workspace)
        return results

    def _workspace(self, zones: GuardZones | None) -> _Workspace:
        if zones:
            self._idle.clear()
        try:
            return self._idle.pop()
        except IndexError:
            arena = (zones.empty if zones else aligned_empty)([self._arena_bytes], "uint8")
            return _Workspace(self._program, arena, self._threads)

    def _serve(
        self, stop: Failed | Grow | Draw, workspace: _Workspace, zones: GuardZones | None
    ) -> None:
        registers, blocks = workspace.registers, workspace.blocks
        if isinstance(stop, Failed):
            values = {name: registers[register] for name, register in stop.sizes}
            raise Error(with_values(stop.message, values), stop.location)
        if isinstance(stop, Draw):
            registers[stop.register] = next(self._draws[stop])
            return
        needed, had = registers[stop.needed], registers[stop.bin + 1]
        blocks.pop(registers[stop.bin], None)
        limit = self._memory_limit
        room = limit - self._arena_bytes - sum(each.nbytes for each in blocks.values())
        if needed > room:
            raise Error(
                f"for these sizes the program needs {(limit - room + needed) / 1e9:,.1f} "
                f"GB of memory, past the limit of {limit / 1e9:,.1f} GB"
            )
        if zones:  # With room for no bytes, the bin gets new zones for each buffer.
            block, capacity = zones.empty([needed], "uint8"), 0
        else:  # A size that creeps up must not make the bin grow every time.
            capacity = min(max(needed, had + had // 2), room)
            block = aligned_empty([capacity], "uint8")
        blocks[address := address_of(block)] = block
        registers[stop.bin : stop.bin + 2] = [address, capacity]

    def _overflow(self, workspace: _Workspace) -> Error:
        checks = self._program.stops.items()
        position = workspace.shared[NEXT_INSTRUCTION]
        check = next(stop for at, stop in checks if at >= position)
        if not isinstance(check, Failed):
            return Error("a size overflows 64 bits")
        values = {name: workspace.registers[register] for name, register in check.sizes}
        return Error(with_values(f"{check.message}: a size overflows", values), check.location)
