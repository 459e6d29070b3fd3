"""From a function to its plan. `STEPS`, at the end of this file, lists the steps in order."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from ...dialects.core.constant import constant_value
from ...dialects.core.sizes import symbols_of
from ...dialects.core.types import Array
from ...dialects.rules.size_origins import origin_of
from ...dialects.te.expr import Tensor
from ...dialects.te.templates import sharing_work
from ...dialects.te.tensor import placeholder
from ...passes.fold_constants import FoldConstantsPass
from ..stages.effects import Effect, Jump
from ..stages.fusion import fuse
from .planning.buffers import Group, assign_buffers, with_copies
from .planning.chains import Chain, find_chains
from .planning.cpu import Cpu
from .planning.equal_sizes import with_equal_sizes
from .planning.function_graph import ProgramGraph
from .planning.layouts import choose_layouts
from .planning.memory import BufferView
from .planning.rewrites.constants import fold_stages
from .planning.rewrites.halves import use_half_dots
from .planning.rewrites.integers import use_dots
from .planning.rewrites.operands import narrow_weights, recomputed, widen_rows
from .planning.rewrites.shifts import narrow_shifts
from .planning.rewrites.stages import merge_equal
from .planning.rewrites.winograd import apply_winograd
from .planning.zeros import is_sparse
from .scheduling.plan import Kernel, Plan
from .scheduling.repeats import Unit, find_units, kernels_of
from .scheduling.requests import ScheduleRequests
from .scheduling.units import schedule_each

_StageRewrite = Callable[[Sequence[Tensor], set[Tensor], dict[Tensor, Array], Cpu], list[Tensor]]


@dataclass
class Compilation:
    """What the steps hand to one another. They fill the fields from top to bottom."""

    module: ModuleOp
    main: func.FuncOp
    cpu: Cpu
    requests: ScheduleRequests
    graph: ProgramGraph
    inputs: list[Tensor] = field(default_factory=list[Tensor])
    effects: list[Effect] = field(default_factory=list[Effect])
    """The program's effects. The last one only has the function's results computed."""
    views: dict[Tensor, BufferView] = field(default_factory=dict[Tensor, BufferView])
    groups: list[Group | Effect] = field(default_factory=list[Group | Effect])
    chains: list[Chain] = field(default_factory=list[Chain])
    units: list[Unit | Effect] = field(default_factory=list[Unit | Effect])

    def rewrite_stages(self, rewrite: Callable[[list[Tensor]], Sequence[Tensor]]) -> None:
        roots = [tensor for effect in self.effects for tensor in effect.tensors]
        rewritten = dict(zip(roots, rewrite(roots)))
        self.effects = [effect.map(rewritten.__getitem__) for effect in self.effects]


@sharing_work()
def plan(
    main: func.FuncOp,
    cpu: Cpu,
    winograd: bool,
    emit: Callable[[Kernel], object] = lambda kernel: None,
    progress: Callable[[float], None] = lambda share_done: None,
) -> Plan:
    """Plans a function, and changes its module in doing so. The caller checks the arguments.

    `emit` gets each distinct kernel once it is final, so that LLVM need not wait for the others.
    """
    module = main.parent_op()
    assert isinstance(module, ModuleOp)
    graph = ProgramGraph()
    state = Compilation(module, main, cpu, ScheduleRequests(module), graph)
    for done, (name, step) in enumerate(STEPS.items(), 1):
        if winograd or name != "winograd":
            step(state)
        progress(done / len(STEPS) / 2)
    originals = [each for each in state.units if isinstance(each, Unit) and not each.original]
    for done, unit in enumerate(schedule_each(originals, state.views, state.requests, cpu), 1):
        for kernel in unit.kernels:
            emit(kernel)
        progress((1 + done / len(originals)) / 2)
    symbols = symbols_of(size for each in main.args for size in graph.analysis.spec(each).sizes)
    origins = {symbol: origin_of(symbol) for symbol in symbols}
    return Plan(
        state.inputs,
        state.effects[-1].tensors,
        [step for e in state.units for step in (kernels_of(e) if isinstance(e, Unit) else [e])],
        {tensor: view.buffer for tensor, view in state.views.items()},
        {symbol: (at.value.index, at.axis or 0) for symbol, at in origins.items()},
    )


def _fold_constants(state: Compilation) -> None:
    FoldConstantsPass().apply(Context(), state.module)


def _choose_layouts(state: Compilation) -> None:
    choose_layouts(state.module, state.cpu)


def _read_stages(state: Compilation) -> None:
    specs, checks = with_equal_sizes(state.main.body.block, state.graph.analysis)
    state.inputs = list(map(placeholder, specs))
    state.graph.bind(state.main.args, state.inputs)
    state.graph.require(checks)
    *body, terminator = state.main.body.block.ops
    for op in body:
        state.graph.add(op)
    results = Effect(tuple(map(state.graph.tensor, terminator.operands)))
    state.effects = [*state.graph.effects, results]


def _fold_stages(state: Compilation) -> None:
    graph = state.graph
    state.rewrite_stages(lambda roots: fold_stages(roots, graph.barriers, graph.constants))


def _on_stages(rewrite: _StageRewrite) -> Callable[[Compilation], None]:
    def step(state: Compilation) -> None:
        keep, constants = state.graph.barriers, state.graph.constants
        state.rewrite_stages(lambda roots: rewrite(roots, keep, constants, state.cpu))

    return step


def _fuse(state: Compilation) -> None:
    keep, constants = state.graph.barriers, state.graph.constants
    state.rewrite_stages(lambda roots: fuse(roots, keep, recomputed(roots, constants)))


def _merge_equal(state: Compilation) -> None:
    # A stage in a branch may not have run, and a request may ask for another schedule.
    if not state.requests and not any(isinstance(each, Jump) for each in state.effects):
        state.rewrite_stages(lambda roots: merge_equal(roots, state.graph.barriers))


def _copy_results(state: Compilation) -> None:
    state.effects = with_copies(state.effects)


def _assign_buffers(state: Compilation) -> None:
    state.views, state.groups = assign_buffers(state.inputs, state.effects, state.graph.constants)
    # From here on only its buffer holds a constant, so that it is freed once it is packed.
    state.graph.constants.clear()
    for op in state.module.walk():
        if op.results and constant_value(op.results[0]) is not None:
            op.properties.clear()


def _find_zeros(state: Compilation) -> None:
    sparse = set[Tensor]()
    for tensor in (each.tensor for each in state.groups if isinstance(each, Group)):
        if is_sparse(tensor, sparse):
            sparse.add(tensor)
            state.views[tensor].buffer.is_sparse = True


def _find_chains(state: Compilation) -> None:
    state.groups, state.chains = find_chains(state.groups, state.views, state.cpu)


def _find_repeats(state: Compilation) -> None:
    state.units = find_units(state.groups, state.chains, state.views, may_share=not state.requests)


STEPS: Mapping[str, Callable[[Compilation], None]] = {
    "fold-constants": _fold_constants,
    "choose-layouts": _choose_layouts,
    "read-stages": _read_stages,
    "fold-stages": _fold_stages,
    "use-dots": _on_stages(use_dots),
    "use-half-dots": _on_stages(use_half_dots),
    "winograd": _on_stages(apply_winograd),
    "narrow-weights": _on_stages(narrow_weights),
    "widen-rows": _on_stages(widen_rows),
    "fuse": _fuse,
    "merge-equal": _merge_equal,
    "narrow-shifts": _on_stages(narrow_shifts),
    "copy-results": _copy_results,
    "assign-buffers": _assign_buffers,
    "find-zeros": _find_zeros,
    "find-chains": _find_chains,
    "find-repeats": _find_repeats,
}
