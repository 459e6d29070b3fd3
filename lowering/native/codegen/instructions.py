"""Turns a plan into the driver's instructions.

The result refers to no op and no tensor, so the program's IR and its weights can be freed.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from ....dialects.core.affine import Affine, Symbol
from ....dialects.core.polynomials import compute, substitute
from ....dialects.core.sizes import SizeLike, affine_of, size_of, symbols_of
from ....dialects.core.types import Array
from ...stages.effects import Assign, CallOutside, Count, Jump, Label, ReadSize, Require
from ..planning.arena import Arena
from ..planning.memory import Buffer
from ..planning.nest import itemsize, shape_of
from ..scheduling.plan import Amount, Kernel, Plan, Step, operations, traffic
from .kernel import trampoline_name

ARENA = 0
"""The register of the arena's address. Those of the inputs follow, and then of the outputs."""


@dataclass(frozen=True)
class Failed:
    """A check has failed. `sizes` names the registers that its message should quote."""

    message: str
    location: str | None
    sizes: Sequence[tuple[str, int]]


@dataclass(frozen=True)
class Grow:
    """A bin is too small. Its address is in the register `bin`, and its bytes in the next."""

    bin: int
    needed: int


@dataclass(frozen=True)
class Allocate:
    """The shape of an open result is now in registers."""

    result: int
    shape: Sequence[int]


@dataclass(frozen=True, eq=False)
class Draw:
    """A register is to get the number of times that this stop has been reached."""

    register: int


class Place(NamedTuple):
    """A tensor at some bytes past the address in a register. Its sizes are in registers too."""

    register: int
    byte: int
    dtype: str
    shape: Sequence[int]


@dataclass(frozen=True)
class Invoke:
    """An outside function of Python's is to be called. It sets the registers in `measured`."""

    name: str
    inputs: Sequence[Place]
    results: Sequence[Place]
    measured: Sequence[int]


@dataclass(frozen=True)
class Deliver:
    """There is now memory for the results of the last `Invoke`."""

    results: Sequence[Place]


Stop = Failed | Grow | Allocate | Draw | Invoke | Deliver | None
"""What a `stop` asks of the caller. `None` is the end of the program."""


@dataclass
class Cost:
    """What the kernels before a `wait` do. A symbol's key in these is its register."""

    name: str = ""
    operations: Amount = field(default_factory=Amount)
    traffic: Amount = field(default_factory=Amount)


@dataclass
class Instructions:
    rows: list[tuple[Any, ...]] = field(default_factory=list[tuple[Any, ...]])
    """A function is given by its name, and its arguments as a list."""
    registers: list[int] = field(default_factory=list[int])
    """Their first values."""
    constants: dict[int, Array] = field(default_factory=dict[int, Array])
    """The arrays whose addresses registers must hold."""
    externs: dict[str, int] = field(default_factory=dict[str, int])
    """The register of each outside function. It must hold the address of one that is C's."""
    bins: list[int] = field(default_factory=list[int])
    measured: list[tuple[int, int, int]] = field(default_factory=list[tuple[int, int, int]])
    """A register, and the input and the axis whose size it must hold."""
    stops: dict[int, Stop] = field(default_factory=dict[int, Stop])
    """By position, as are `costs`."""
    costs: dict[int, Cost] = field(default_factory=dict[int, Cost])


def assemble(plan: Plan, arena: Arena, functions: Sequence[str]) -> Instructions:
    """`functions` names the code of each kernel."""
    return _Assembler(plan, arena, dict(zip(plan.kernels, functions))).assemble()


class _Assembler:
    def __init__(self, plan: Plan, arena: Arena, functions: dict[Kernel, str]) -> None:
        self.plan, self.arena, self.functions = plan, arena, functions
        self.program = Instructions(registers=[0])
        self.named: dict[Hashable, int] = {}
        self.computed: dict[Any, Any] = {}
        """The sizes that every path to this point has computed."""
        self.has_memory: set[Buffer] = set()
        self.results = {plan.buffers[each]: n for n, each in enumerate(plan.outputs)}
        self.cost = Cost()
        self.detached = cache(self._detached)

    def assemble(self) -> Instructions:
        plan, program, labels = self.plan, self.program, dict[Step, int]()
        for tensor in (*plan.inputs, *plan.outputs):
            self.register(plan.buffers[tensor])
        program.constants = {self.register(b): array for b, array in plan.constants().items()}
        program.measured = [(self.register(s), *place) for s, place in plan.measured.items()]
        for number in dict.fromkeys(self.arena.bins.values()):
            program.bins.append(self.register(("bin", number)))
            self.register()
        for step in plan.steps:
            if isinstance(step, Label):
                labels[step] = len(program.rows)
                self.computed.clear()
            else:
                self.add(step)
        self.provide(list(self.results))
        self.stop(None)
        program.rows = [
            (*row[:2], labels[row[2]]) if row[0] == "jump" else row for row in program.rows
        ]
        return program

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
                self.stop(Draw(self.register(step.symbol)))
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
        nest, name, arguments = kernel.nest, self.functions[kernel], list[int]()
        for pointer in kernel.pointers:
            register, byte = self.place(pointer.buffer)
            arguments += register, byte + pointer.offset * itemsize(pointer.dtype)
        arguments += map(self.register, nest.symbols)
        if nest.is_open:
            self.emit("count", tasks := self.register(), f"{name}.tasks", arguments)
        else:
            tasks = self.size(kernel.schedule.tasks)
        self.emit("run", tasks, name, arguments)
        self.cost.operations += (tuple(map(self.detached, each)) for each in operations(nest))
        self.cost.traffic += (tuple(map(self.detached, each)) for each in traffic(nest))
        if kernel.is_awaited:
            self.cost.name = kernel.name
            self.program.costs[len(self.program.rows)], self.cost = self.cost, Cost()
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
        self.emit("run", tasks, trampoline_name(len(places)), arguments)
        self.program.costs[len(self.program.rows)] = Cost(step.name)
        self.emit("wait")

    def provide(self, buffers: Sequence[Buffer]) -> None:
        """Finds memory for the open buffers that are used for the first time."""
        for buffer in (each for each in buffers if each not in self.has_memory):
            self.has_memory.add(buffer)
            if buffer in self.arena.bins:
                bin, needed = self.place(buffer)[0], self.size(buffer.nbytes)
                room = self.apply(
                    "add", _Register(bin + 1), self.apply("mul", _Register(needed), -1)
                )
                self.stop(Grow(bin, needed), self.apply("nonnegative", room).number)
            elif (result := self.results.get(buffer)) is not None:
                shape = shape_of(self.plan.outputs[result])
                if symbols_of(shape):
                    self.stop(Allocate(result, list(map(self.size, shape))))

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
        bin = self.arena.bins.get(buffer)
        return self.register(buffer if bin is None else ("bin", bin)), 0

    def register(self, name: Hashable = None) -> int:
        """The register of a buffer, a symbol or a number; with no name, a new one."""
        if name is None or name not in self.named:
            self.named[name] = len(self.program.registers)
            self.program.registers.append(name if isinstance(name, int) else 0)
        return self.named[name]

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
        self.program.stops[len(self.program.rows)] = stop
        self.emit("stop", self.register(0) if unless is None else unless)

    def emit(self, *row: Any) -> None:
        self.program.rows.append(row)

    def _detached(self, size: SizeLike) -> SizeLike:
        def leaf(symbol: Symbol) -> Affine:
            return Affine.symbol(self.register(symbol), symbol.low, symbol.high)

        return size if isinstance(size, int) else size_of(substitute(size.affine, leaf))


@dataclass(frozen=True)
class _Register:
    """Tells a register from a number."""

    number: int
