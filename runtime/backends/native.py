"""The native backend: compiles a function to a `Binary`."""

from collections.abc import Callable

from xdsl.dialects import func

from ...dialects.core.sizes import typical
from ...dialects.core.types import Array
from ...lowering.native.binary import Binary, Instructions
from ...lowering.native.codegen.instructions import Constants, assemble
from ...lowering.native.codegen.ir import Module
from ...lowering.native.codegen.module import Modules
from ...lowering.native.object_code import linked
from ...lowering.native.pipeline import plan
from ...lowering.native.planning.cpu import CACHE_LINE, find_cpu
from ...lowering.native.scheduling.plan import Plan
from ...lowering.native.scheduling.scheduler import lanes_in_use
from ..binary.guards import GUARD_BYTES
from ..binary.machine import trim_heap
from ..binary.memory import aligned_empty
from ..binary.program import NativeProgram
from .workers import ObjectCompiler

_MUCH_MEMORY = 16 << 20
_LEAST_WORK_FOR_THREADS = 1 << 22
"""In operations or bytes. Waking a thread takes longer than less work than this does."""
_LONG_TASK = 1 << 24
"""In work for each lane. Such a task may take a good part of a second, and cannot be cut short."""


def compile_function(
    main: func.FuncOp, modules: Modules, winograd: bool, progress: Callable[[int], None]
) -> Binary:
    def planned(share_done: float) -> None:
        progress(15 + int(80 * share_done))

    modules.expect(sum(1 for _ in main.walk()))
    # No variable holds the plan, so that it is garbage by the time that LLVM is awaited.
    program = translate(plan(main, modules.cpu, winograd, modules.function_of, planned), modules)
    binary = finish(*program, modules)
    progress(100)
    return binary


def translate(
    planned: Plan, modules: Modules, guard: bool = False
) -> tuple[Instructions, Constants]:
    functions, kernels, cpu = modules.functions_of(planned), planned.kernels, modules.cpu
    program, constants = assemble(planned, planned.arena(GUARD_BYTES * guard), functions)
    is_small = sum(each.work for each in kernels) < _LEAST_WORK_FOR_THREADS
    distinct = {(each.nest, each.schedule): each for each in kernels}.values()
    program.wants_threads = not is_small or any(each.nest.is_open for each in distinct)
    program.has_long_task = any(
        each.work > _LONG_TASK * each.schedule.tasks * lanes_in_use(each.nest, each.schedule, cpu)
        for each in distinct
    )
    return program, constants


def finish(program: Instructions, constants: Constants, modules: Modules) -> Binary:
    modules.packed(weights := _take_weights(constants))
    binary = Binary(modules.cpu, modules.objects(), program, weights)
    if weights.nbytes > _MUCH_MEMORY:
        trim_heap()
    return binary


def _take_weights(constants: Constants) -> Array:
    """Moves the constants into one block, freeing each once it is there.

    From 4 MB on, NumPy asks Linux for huge pages, which save TLB misses.
    """
    end = max((start + typical(each.nbytes) for start, each in constants), default=0)
    # A kernel may read one element of a constant that is empty.
    block = aligned_empty([stop := end + CACHE_LINE], "uint8")
    while constants:
        start, buffer = constants.pop()
        buffer.write(block[start : (end := start + typical(buffer.nbytes))])
        block[end:stop] = 0
        if start // _MUCH_MEMORY != stop // _MUCH_MEMORY:
            trim_heap()
        stop = start
    block[:stop] = 0
    return block


def prepare(
    main: func.FuncOp,
    threads: int | None = None,
    cpu: str | None = None,
    winograd: bool = True,
    guard: bool = False,
) -> NativeProgram:
    """Compiles and loads a bare function. With `guard`, each run checks around its buffers."""
    with ObjectCompiler(target := find_cpu(cpu)) as modules:
        program = translate(plan(main, target, winograd), modules, guard)
        return NativeProgram(finish(*program, modules), threads, None, guard)


def llvm_ir(main: func.FuncOp, cpu: str | None = None) -> str:
    modules = Modules(target := find_cpu(cpu))
    modules.functions_of(plan(main, target, winograd=True))
    return str(linked([str(Module(target.triple)), *modules.texts], target.machine()))
