"""Writes a plan's distinct kernels as LLVM modules, and hands each one over at once."""

import re
from collections.abc import Hashable, Sequence

from ....dialects.core.types import Array
from ...stages.effects import CallOutside
from ..planning.cpu import Cpu
from ..scheduling.plan import Kernel, Plan
from .ir import Module
from .kernel import emit_kernel, emit_trampoline

_LEAST_INSTRUCTIONS = 2000
"""Small kernels share a module, since each one costs LLVM as much as 100 instructions do."""


class Modules:
    """Gathers a program's kernels into modules. This class only keeps the texts of those."""

    def __init__(self, cpu: Cpu) -> None:
        self.cpu, self.texts = cpu, list[str]()
        self._unfinished = Module(cpu.triple)
        self._by_nest, self._by_signature = dict[Hashable, str](), dict[Hashable, str]()

    def function_of(self, kernel: Kernel) -> str:
        """Writes a kernel's function, unless an equal kernel has one, and gives its name."""
        if (repeated := (kernel.nest, kernel.schedule)) not in self._by_nest:
            if (key := tuple(map(_signature, kernel.members))) not in self._by_signature:
                self._by_signature[key] = self._write(kernel)
            self._by_nest[repeated] = self._by_signature[key]
        return self._by_nest[repeated]

    def functions_of(self, plan: Plan) -> list[str]:
        """Writes all that a plan still needs, and gives the name of each kernel's function."""
        names = list(map(self.function_of, plan.kernels))
        calls = (each for each in plan.steps if isinstance(each, CallOutside))
        for pointers in sorted({len(plan.buffers_of(each)) for each in calls}):
            emit_trampoline(self._unfinished, pointers)
        self.add(self._unfinished.take_text())
        self._by_nest.clear()  # The nests hold the weights.
        return names

    def _write(self, kernel: Kernel) -> str:
        # Only letters and digits of a user's names reach a symbol.
        words = re.findall(r"[A-Za-z0-9]+", kernel.name.replace("relax.", ""))
        name = "_".join([f"kernel{len(self._by_signature)}", *words])[:80]
        emit_kernel(module := self._unfinished, name, kernel, self.cpu)
        if sum(each.length for each in module.functions.values()) >= _LEAST_INSTRUCTIONS:
            self.add(module.take_text())
        return name

    def expect(self, ops: int) -> None:
        """Receives the number of the program's ops, before the program is planned."""

    def add(self, text: str) -> None:
        self.texts.append(text)

    def packed(self, weights: Array) -> None:
        """Receives the program's weights, before its objects are asked for."""

    def objects(self) -> Sequence[bytes]:
        """The object code of the modules and of the host runtime, if a subclass compiles."""
        return ()


def _signature(kernel: Kernel) -> Hashable:
    in_scratch = tuple(each.buffer.is_scratch for each in kernel.pointers)
    return kernel.nest.signature(), kernel.schedule.signature(kernel.nest), in_scratch
