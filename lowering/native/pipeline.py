"""From a function to its plan. `STEPS`, at the end of this file, lists the steps in order."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from ...dialects.core.errors import Error
from ...dialects.te.expr import Compute, Tensor, Update, load, walk
from ...dialects.te.tensor import axes_over, compute, schedule
from ...passes.fold_constants import FoldConstantsPass
from ..stages.fusion import fuse
from ..upstream.reader import UpstreamGraph
from .planning.constants import fold_stages
from .planning.cpu import Cpu
from .planning.layouts import choose_layouts
from .planning.loops import normalize
from .planning.memory import BufferView, flatten, place_in_target
from .planning.nest import LoopNest, shape_of
from .planning.pieces import cut, make_safe
from .planning.winograd import apply_winograd
from .scheduling.packing import pack
from .scheduling.plan import Kernel, Plan, Progress
from .scheduling.requests import ScheduleRequests
from .scheduling.scheduler import choose_schedule


@dataclass
class Compilation:
    """What the steps hand to one another. They fill the fields from top to bottom."""

    module: ModuleOp
    main: func.FuncOp
    cpu: Cpu
    requests: ScheduleRequests
    graph: UpstreamGraph = field(default_factory=UpstreamGraph)
    inputs: list[Tensor] = field(default_factory=list[Tensor])
    outputs: list[Tensor] = field(default_factory=list[Tensor])
    views: dict[Tensor, BufferView] = field(default_factory=dict[Tensor, BufferView])
    groups: list[tuple[Tensor, list[LoopNest]]] = field(
        default_factory=list[tuple[Tensor, list[LoopNest]]]
    )
    """Nests that write disjoint parts of a tensor, and so need no barrier between them."""
    kernels: list[Kernel] = field(default_factory=list[Kernel])


def plan(main: func.FuncOp, cpu: Cpu, winograd: bool, progress: Progress | None = None) -> Plan:
    """`main` has static types, and a module of its own, which this changes."""
    module = main.parent_op()
    assert isinstance(module, ModuleOp)
    state = Compilation(module, main, cpu, ScheduleRequests(main))
    for done, (name, step) in enumerate(STEPS.items(), 1):
        if winograd or name != "winograd":
            step(state)
        if progress:
            progress(done, len(STEPS))
    results = [(state.views[tensor].buffer, shape_of(tensor)) for tensor in state.outputs]
    return Plan([state.views[tensor].buffer for tensor in state.inputs], results, state.kernels)


def _fold_constants(state: Compilation) -> None:
    FoldConstantsPass().apply(Context(), state.module)


def _choose_layouts(state: Compilation) -> None:
    choose_layouts(state.module)


def _read_stages(state: Compilation) -> None:
    state.inputs = [state.graph.tensor(argument) for argument in state.main.args]
    *body, terminator = state.main.body.block.ops
    for op in body:
        state.graph.add(op)
    state.outputs = [state.graph.tensor(each) for each in terminator.operands]


def _fold_stages(state: Compilation) -> None:
    state.outputs = fold_stages(state.outputs, state.graph.barriers, state.graph.constants)


def _winograd(state: Compilation) -> None:
    graph = state.graph
    state.outputs = apply_winograd(state.outputs, graph.barriers, graph.constants, state.cpu)


def _fuse(state: Compilation) -> None:
    state.outputs = fuse(state.outputs, state.graph.barriers)


def _copy_results(state: Compilation) -> None:
    """Copies each result that is an input, a constant, or another result."""
    owned: dict[Tensor, None] = {}
    for tensor in state.outputs:
        is_shared = tensor.stage is None or tensor in owned
        owned[compute(tensor.shape, tensor, "copy") if is_shared else tensor] = None
    state.outputs = list(owned)


def _assign_buffers(state: Compilation) -> None:
    """Cuts each stage into nests. Readers go first, to take in the tensors that they only copy."""
    views, tensors, new = state.views, schedule(state.outputs), BufferView.of_new_buffer
    views.update((tensor, new(tensor)) for tensor in (*state.inputs, *state.outputs))
    for tensor in tensors:
        if tensor in state.graph.constants:
            views[tensor] = new(tensor, np.ascontiguousarray(state.graph.constants[tensor]))
        elif tensor.stage is None and tensor not in views:
            views[tensor] = new(tensor)
    for tensor in reversed(tensors):
        if tensor not in views:
            views[tensor] = new(tensor, is_temporary=True)
        if isinstance(stage := tensor.stage, Compute):
            pieces = cut(LoopNest(stage.axes, load(tensor, stage.axes), stage.body))
            state.groups.append((tensor, [e for e in pieces if not place_in_target(e, views)]))
        elif isinstance(stage, Update) and 0 not in tensor.shape:
            views[stage.current], axes = views[tensor], axes_over(tensor.shape)
            writes = LoopNest(stage.axes, load(tensor, stage.indices), stage.value, is_serial=True)
            initial = LoopNest(axes, load(tensor, axes), stage.initial[axes])
            state.groups += [(tensor, cut(writes)), (tensor, cut(initial))]
    state.groups.reverse()


def _normalize_loops(state: Compilation) -> None:
    cpu = state.cpu
    for tensor, nests in state.groups:
        nests[:] = [normalize(flatten(make_safe(each), state.views), cpu) for each in nests]
        nodes = (node for nest in nests for node in walk(nest.expressions))
        if not cpu.converts_float16 and any(node.dtype == "float16" for node in nodes):
            raise Error(
                f"{tensor.name}: float16 needs the F16C instructions, which {cpu.name} lacks"
            )


def _schedule(state: Compilation) -> None:
    state.kernels = [
        Kernel(tensor.name, tensor.sources, e, choose_schedule(e, state.cpu), e is nests[-1])
        for tensor, nests in state.groups
        for e in nests
    ]


def _apply_requests(state: Compilation) -> None:
    state.kernels = state.requests.apply(state.kernels, state.cpu)


def _pack(state: Compilation) -> None:
    state.kernels = [each for kernel in state.kernels for each in _packed(kernel, state.cpu)]


def _packed(kernel: Kernel, cpu: Cpu) -> Iterator[Kernel]:
    """The kernels that pack an operand at run time, if any, and then the one that reads it."""
    nest, chosen, packer = pack(kernel.nest, kernel.schedule)
    packers = [normalize(each, cpu) for each in cut(packer)] if packer else []
    for each in packers:
        name = f"{kernel.name} (packing)"
        yield Kernel(name, kernel.sources, each, choose_schedule(each, cpu), each is packers[-1])
    yield replace(kernel, nest=nest, schedule=chosen)


STEPS: Mapping[str, Callable[[Compilation], None]] = {
    "fold-constants": _fold_constants,
    "choose-layouts": _choose_layouts,
    "read-stages": _read_stages,
    "fold-stages": _fold_stages,
    "winograd": _winograd,
    "fuse": _fuse,
    "copy-results": _copy_results,
    "assign-buffers": _assign_buffers,
    "normalize-loops": _normalize_loops,
    "schedule": _schedule,
    "apply-requests": _apply_requests,
    "pack": _pack,
}
