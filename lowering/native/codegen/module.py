"""Writes a plan's distinct kernels as LLVM modules, and hands each one over at once."""

import re
from collections.abc import Hashable, Sequence

from ...stages.effects import CallOutside
from ..planning.cpu import Cpu
from ..scheduling.plan import Kernel, Plan, Progress
from .ir import Module
from .kernel import emit_kernel, emit_trampoline

_LEAST_INSTRUCTIONS = 2000
"""Small kernels share a module, since each one costs LLVM as much as 100 instructions do."""


class Modules:
    """Receives a program's LLVM IR, one module at a time. This class only keeps the texts."""

    def __init__(self, cpu: Cpu) -> None:
        self.cpu, self.texts = cpu, list[str]()

    def expect(self, ops: int) -> None:
        """Receives the number of the program's ops, before the program is planned."""

    def add(self, text: str) -> None:
        self.texts.append(text)

    def objects(self) -> Sequence[bytes]:
        """The object code of the modules and of the host runtime, if a subclass compiles."""
        return ()


def emit_kernels(plan: Plan, modules: Modules, progress: Progress | None = None) -> list[str]:
    """Gives the name of each kernel's function. Equal kernels share one."""
    cpu, names, kernels = modules.cpu, dict[Hashable, str](), list[str]()
    module, known = Module(cpu.triple), dict[Hashable, str]()

    def function_of(kernel: Kernel) -> str:
        if (repeated := (kernel.nest, kernel.schedule)) not in known:
            known[repeated] = emitted(kernel)
        return known[repeated]

    def emitted(kernel: Kernel) -> str:
        key = tuple(map(_signature, kernel.members))
        if key not in names:
            # Only letters and digits of a user's names reach a symbol.
            words = re.findall(r"[A-Za-z0-9]+", kernel.name.replace("relax.", ""))
            names[key] = name = "_".join([f"kernel{len(names)}", *words])[:80]
            emit_kernel(module, name, kernel, cpu)
            if sum(each.length for each in module.functions.values()) >= _LEAST_INSTRUCTIONS:
                modules.add(module.take_text())
        return names[key]

    for step in plan.kernels:
        kernels.append(function_of(step))
        if progress:
            progress(len(kernels), len(plan.kernels))
    calls = (each for each in plan.steps if isinstance(each, CallOutside))
    for pointers in sorted({len(plan.buffers_of(each)) for each in calls}):
        emit_trampoline(module, pointers)
    modules.add(module.take_text())
    return kernels


def _signature(kernel: Kernel) -> Hashable:
    in_scratch = tuple(each.buffer.is_scratch for each in kernel.pointers)
    return kernel.nest.signature(), kernel.schedule.signature(kernel.nest), in_scratch
