"""Turns a plan into the driver's instructions.

The result refers to no op and no tensor, so the program's IR and its weights can be freed.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate
from typing import Any, cast

import numpy as np

from ....dialects.core.affine import Affine, Symbol
from ....dialects.core.polynomials import compute
from ....dialects.core.sizes import SizeLike, affine_of, size_of, symbols_of, typical
from ....dialects.errors import describe_location
from ...stages.effects import Assign, CallOutside, Count, Entropy, Jump, Label, ReadSize, Require
from ..binary import (
    ARENA,
    COUNTERS,
    FIRST_INPUT,
    HAS_RESULTS,
    INSTRUCTION_WORDS,
    OPCODES,
    THREAD_COUNT,
    WEIGHTS,
    Allocate,
    Cost,
    Deliver,
    Failed,
    Grow,
    Instructions,
    Invoke,
    Place,
    Stop,
)
from ..planning.arena import Arena
from ..planning.cpu import CACHE_LINE
from ..planning.memory import Buffer, whole_lines
from ..planning.nest import LoopNest, shape_of
from ..scheduling.plan import THREADS_SYMBOL, Amount, Kernel, Plan, Step, operations, traffic
from .kernel import scratch, trampoline_name

Constants = list[tuple[int, Buffer]]
"""The constants in the order of the weights, each with the byte at which it starts."""


def assemble(plan: Plan, arena: Arena, functions: Sequence[str]) -> tuple[Instructions, Constants]:
    """`functions` names the code of each kernel. The constants are moved out of the plan."""
    constants = list(plan.constants())
    starts = list(accumulate((whole_lines(typical(e.nbytes)) for e in constants), initial=0))
    names, offsets = dict(zip(plan.kernels, functions)), dict(zip(constants, starts))
    program = _Assembler(plan, arena, names, offsets).assemble()
    moved = [(start, replace(each)) for start, each in zip(starts, constants)]
    for each in (*constants, *plan.buffers.values()):
        each.array = None
    return program, moved


class _Assembler:
    def __init__(
        self, plan: Plan, arena: Arena, functions: dict[Kernel, str], weights: dict[Buffer, int]
    ) -> None:
        self.plan, self.arena, self.functions, self.weights = plan, arena, functions, weights
        self.program = Instructions(registers=[0] * FIRST_INPUT)
        self.rows: list[tuple[Any, ...]] = []
        """The instructions so far. A jump's target is still a label, and arguments are a list."""
        self.named: dict[Hashable, int] = {THREADS_SYMBOL: THREAD_COUNT}
        self.computed: dict[Any, Any] = {}
        """The sizes that every path to this point has computed."""
        self.has_memory: set[Buffer] = set()
        self.results = {plan.buffers[each]: n for n, each in enumerate(plan.outputs)}
        self.unawaited: list[Kernel] = []
        self.waits: dict[int, tuple[str, Sequence[Kernel]]] = {}

    def assemble(self) -> Instructions:
        plan, program, labels = self.plan, self.program, dict[Step, int]()
        for tensor in (*plan.inputs, *plan.outputs):
            self.register(plan.buffers[tensor])
        program.measured = [(self.register(s), *place) for s, place in plan.measured.items()]
        program.outputs = [(np.dtype(each.dtype), each.spec.shape) for each in plan.outputs]
        program.arena_bytes = self.arena.nbytes + CACHE_LINE
        program.temporaries = [(at, typical(b.nbytes)) for b, at in self.arena.offsets.items()]
        first_bin = len(program.registers)
        for number in dict.fromkeys(self.arena.bins.values()):
            self.register(("bin", number))
            self.register()
        program.bins = range(first_bin, len(program.registers), 2)
        for step in plan.steps:
            if isinstance(step, Label):
                labels[step] = len(self.rows)
                self.computed.clear()
            else:
                self.add(step)
        self.provide(list(self.results))
        self.emit("end")
        program.table = _encoded(self.rows, labels)
        self.add_costs()
        return program

    def add_costs(self) -> None:
        self.rows = self.program.cost_sizes
        self.computed.clear()

        @cache
        def registers(measure: Callable[[LoopNest], Amount], nest: LoopNest, runs: Affine) -> Any:
            return [list(map(self.size, (size_of(runs), *each))) for each in measure(nest)]

        for position, (name, kernels) in self.waits.items():
            members = [(each.nest, affine_of(k.condition)) for k in kernels for each in k.members]
            amounts = (
                [product for member in members for product in registers(measure, *member)]
                for measure in (operations, traffic)
            )
            places = (describe_location(op.location) for each in kernels for op in each.sources)
            nodes = [each for each in dict.fromkeys(places) if each]
            self.program.costs[position] = Cost(name, nodes, *amounts)

    def add(self, step: Step) -> None:
        buffers = self.plan.buffers_of(step)
        if isinstance(step, Assign):  # A variable gets its memory from its values.
            self.has_memory.update(buffers[len(step.tensors) :])
        self.provide(buffers[: len(step.tensors)] if isinstance(step, CallOutside) else buffers)
        match step:
            case CallOutside():
                self.call(step, buffers)
            case Kernel():
                self.run(step)
            case Require(check=check):
                sizes = [(str(s.key), self.register(s)) for s in symbols_of([check.condition])]
                failed = Failed(check.message, check.location, sizes)
                self.stop(failed, self.size(check.condition))
            case ReadSize():
                self.emit("load", self.register(step.symbol), *self.place(buffers[0]))
            case Count():
                self.emit("draw", self.register(step.symbol), COUNTERS, 8 * self.program.counters)
                self.program.counters += 1
            case Entropy():
                self.emit("entropy", self.register(step.symbol))
            case Assign():
                bins = [self.place(each)[0] for each in buffers]
                pairs = list(zip(bins, bins[len(step.tensors) :]))
                swaps = [(a + n, b + n) for p in pairs for a, b in (p, p[::-1]) for n in (0, 1)]
                self.move(swaps + [(self.register(s), self.size(n)) for s, n in step.sizes])
                self.computed.clear()
            case Jump():
                self.emit("jump", self.size(step.unless), step.target)
            case _:
                pass

    def run(self, kernel: Kernel) -> None:
        name, arguments = self.functions[kernel], list[int]()
        for member in kernel.members:
            for buffer, offset in map(member.place, member.pointers):
                register, byte = self.place(buffer)
                arguments += register, byte + buffer.bytes_for(offset)
            arguments += map(self.register, member.nest.symbols)
            arguments += (self.size(cast(SizeLike, e.buffer.row_length)) for e in scratch(member))
        if kernel.counts_tasks:
            self.emit("count", tasks := self.register(), self.function(name), arguments)
        else:
            tasks = self.size(kernel.schedule.tasks)
        if kernel.condition != 1:
            tasks = self.apply(
                "mul", _Register(tasks), _Register(self.size(kernel.condition))
            ).number
        self.emit("run", tasks, self.function(name), arguments)
        self.unawaited.append(kernel)
        if kernel.is_awaited:
            self.wait(kernel.name)

    def wait(self, name: str) -> None:
        self.waits[len(self.rows)], self.unawaited = (name, self.unawaited), []
        self.emit("wait")

    def call(self, step: CallOutside, buffers: Sequence[Buffer]) -> None:
        """A C function runs as a kernel of one task. For any other, the driver stops twice."""
        places = [
            Place(*self.place(buffer), tensor.dtype, list(map(self.size, shape_of(tensor))))
            for tensor, buffer in zip((*step.tensors, *step.variables), buffers)
        ]
        inputs, results = places[: len(step.tensors)], places[len(step.tensors) :]
        address = self.program.externs[step.name] = self.register(("extern", step.name))
        measured = list(map(self.register, step.measured))
        self.stop(Invoke(step.name, inputs, results, measured), address)
        self.provide(buffers)
        self.stop(Deliver(results), address)
        arguments = [address, 0, *(word for each in places for word in each[:2])]
        tasks = self.apply("min", _Register(address), 1).number
        self.emit("run", tasks, self.function(trampoline_name(len(places))), arguments)
        self.wait(step.name)

    def provide(self, buffers: Sequence[Buffer]) -> None:
        """Finds memory for the open buffers that are used for the first time."""
        for buffer in (each for each in buffers if each not in self.has_memory):
            self.has_memory.add(buffer)
            if buffer in self.arena.bins and self.arena.owners[buffer] is buffer:
                bin, needed = self.place(buffer)[0], self.size(buffer.nbytes)
                self.program.stops[len(self.rows)] = Grow(bin, needed)
                self.emit("reserve", bin, needed)
            elif (result := self.results.get(buffer)) is not None:
                shape = shape_of(self.plan.outputs[result])
                if symbols := symbols_of(shape):
                    follows = all(each in self.plan.measured for each in symbols)
                    stop = Allocate(result, list(map(self.size, shape)), follows)
                    self.stop(stop, HAS_RESULTS if follows else None)

    def move(self, moves: Sequence[tuple[int, int]]) -> None:
        """Copies registers all at once."""
        held = [self.register() for _ in moves]
        for temporary, (_, source) in zip(held, moves):
            self.emit("move", temporary, source)
        for temporary, (target, _) in zip(held, moves):
            self.emit("move", target, temporary)

    def place(self, buffer: Buffer) -> tuple[int, int]:
        """A register that holds an address, and the bytes from there to the buffer."""
        if buffer in self.arena.offsets:
            return ARENA, self.arena.offsets[buffer]
        if buffer in self.weights:
            return WEIGHTS, self.weights[buffer]
        bin = self.arena.bins.get(buffer)
        return self.register(buffer if bin is None else ("bin", bin)), 0

    def register(self, name: Hashable = None) -> int:
        """The register of a buffer, a symbol or a number; with no name, a new one."""
        if name is None or name not in self.named:
            self.named[name] = len(self.program.registers)
            self.program.registers.append(name if isinstance(name, int) else 0)
        return self.named[name]

    def function(self, name: str) -> int:
        return self.program.functions.setdefault(name, self.register(("function", name)))

    def size(self, size: SizeLike) -> int:
        """The register that holds a size from here on."""

        def leaf(symbol: Symbol) -> _Register:
            return _Register(self.register(symbol))

        return self.operand(compute(affine_of(size), leaf, self.apply, self.computed))

    def operand(self, term: _Register | int) -> int:
        return self.register(term) if isinstance(term, int) else term.number

    def apply(self, function: str, *terms: _Register | int) -> _Register:
        self.emit(function, result := self.register(), *map(self.operand, terms))
        return _Register(result)

    def stop(self, stop: Stop, unless: int | None = None) -> None:
        self.program.stops[len(self.rows)] = stop
        self.emit("stop", self.register(0) if unless is None else unless)

    def emit(self, *row: Any) -> None:
        self.rows.append(row)


def _encoded(rows: Sequence[tuple[Any, ...]], labels: dict[Step, int]) -> list[int]:
    table = [0] * (len(rows) * INSTRUCTION_WORDS)
    for position, (opcode, *operands) in enumerate(rows):
        if opcode == "jump":
            operands[-1] = labels[operands[-1]]
        elif opcode in ("count", "run"):
            arguments, operands[-1] = operands[-1], len(table)
            table += arguments
        start = position * INSTRUCTION_WORDS
        table[start : start + 1 + len(operands)] = OPCODES.index(opcode), *operands
    return table


@dataclass(frozen=True)
class _Register:
    """Marks an operand as a register, and not a number."""

    number: int
