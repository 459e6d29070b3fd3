"""From a function to its plan. `STEPS`, at the end of this file, lists the steps in order."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ...dialects.core.constant import constant_value
from ...dialects.core.sizes import symbols_of
from ...dialects.core.types import Array
from ...dialects.errors import Error
from ...dialects.rules.size_origins import origin_of
from ...dialects.te.expr import Tensor, walk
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
from .planning.index_splitting import cut, make_safe
from .planning.layouts import choose_layouts
from .planning.loops import normalize
from .planning.memory import BufferView, flatten
from .planning.nest import LoopNest, count
from .planning.rewrites.constants import fold_stages
from .planning.rewrites.halves import use_half_dots
from .planning.rewrites.integers import use_dots
from .planning.rewrites.operands import narrow_weights, recomputed, widen_rows
from .planning.rewrites.shifts import narrow_shifts
from .planning.rewrites.stages import merge_equal
from .planning.rewrites.winograd import apply_winograd
from .planning.zeros import is_sparse
from .scheduling.chaining import join
from .scheduling.packing import pack
from .scheduling.plan import Kernel, Plan, Progress, Step
from .scheduling.repeats import Unit, find_units, kernels_of
from .scheduling.requests import ScheduleRequests
from .scheduling.scheduler import choose_schedule
from .scheduling.variants import variants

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
    steps: list[Step] = field(default_factory=list[Step])

    def originals(self) -> list[Unit]:
        """The units that repeat no other."""
        return [each for each in self.units if isinstance(each, Unit) and not each.original]

    def rewrite_stages(self, rewrite: Callable[[list[Tensor]], Sequence[Tensor]]) -> None:
        roots = [tensor for effect in self.effects for tensor in effect.tensors]
        rewritten = dict(zip(roots, rewrite(roots)))
        self.effects = [effect.map(rewritten.__getitem__) for effect in self.effects]


@sharing_work()
def plan(
    main: func.FuncOp,
    cpu: Cpu,
    winograd: bool,
    progress: Progress | None = None,
) -> Plan:
    """Plans a function, and changes its module in doing so. The caller checks the arguments."""
    module = main.parent_op()
    assert isinstance(module, ModuleOp)
    graph = ProgramGraph()
    state = Compilation(module, main, cpu, ScheduleRequests(module), graph)
    for done, (name, step) in enumerate(STEPS.items(), 1):
        if winograd or name != "winograd":
            step(state)
        if progress:
            progress(done, len(STEPS))
    symbols = symbols_of(size for each in main.args for size in graph.analysis.spec(each).sizes)
    origins = {symbol: origin_of(symbol) for symbol in symbols}
    return Plan(
        state.inputs,
        state.effects[-1].tensors,
        state.steps,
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


def _schedule(state: Compilation) -> None:
    for unit in state.originals():
        for group in unit.groups:
            tensor, nests = group.tensor, _normalized(group, unit.chain, state)
            unit.kernels += _kernels(tensor.name, tensor.sources, nests, state.cpu)


def _normalized(group: Group, chain: Chain | None, state: Compilation) -> list[LoopNest]:
    cpu, rows = state.cpu, chain.rows[group.tensor] if chain else None
    views = {each: state.views[group.actual[each]] for n in group.nests for each in n.tensors()}
    nests = [normalize(flatten(make_safe(each), views), cpu, rows) for each in group.nests]
    nodes = (node for nest in nests for node in walk(nest.expressions))
    if not cpu.converts_float16 and any(node.dtype == "float16" for node in nodes):
        raise Error(
            f"{group.tensor.name}: float16 needs the F16C instructions, which {cpu.name} lacks"
        )
    return nests


def _kernels(
    name: str, sources: Sequence[Operation], nests: Sequence[LoopNest], cpu: Cpu
) -> list[Kernel]:
    """Schedules a group's nests. The largest goes first, for helper threads to start on."""
    nests = sorted(nests, key=lambda nest: -count(nest.axes))
    return [Kernel(name, sources, e, choose_schedule(e, cpu), e is nests[-1]) for e in nests]


def _apply_requests(state: Compilation) -> None:
    requests, units = state.requests, state.originals()
    requests.address([kernel for unit in units for kernel in unit.kernels])
    for unit in units:
        unit.kernels = [requests.follow(replace(e, origin=e), state.cpu) for e in unit.kernels]


def _pack(state: Compilation) -> None:
    """Adds the kernels that pack operands, and then joins each chain, which must follow those."""
    for unit in state.originals():
        pending, unit.kernels = [unit.kernels] if unit.chain else [[e] for e in unit.kernels], []
        for members in pending:
            packed = [
                [_packed(each, state) for each in way] for way in variants(members, state.cpu)
            ]
            packers = [each for way in packed for steps in way for each in steps[:-1]]
            ways = [[steps[-1] for steps in way] for way in packed]
            if unit.chain and (joined := join(unit.chain, ways, packers, state.cpu)):
                unit.kernels += [*packers, *joined]
            else:
                unit.kernels += (each for way in packed for steps in way for each in steps)
    state.requests.check_all_met()


def _repeat(state: Compilation) -> None:
    for each in state.units:
        state.steps += kernels_of(each) if isinstance(each, Unit) else [each]


def _packed(kernel: Kernel, state: Compilation) -> list[Kernel]:
    """The kernels that pack an operand at run time, if any, and then the one that reads it."""
    cpu, follow = state.cpu, state.requests.follow
    kernel = follow(kernel, cpu) if kernel.role else kernel
    nest, chosen, packer = pack(kernel.nest, kernel.schedule)
    nests = [normalize(each, cpu) for each in cut(packer)] if packer else []
    packers = _kernels(f"{kernel.name} (packing)", kernel.sources, nests, cpu)
    packers = [
        follow(
            replace(e, condition=kernel.condition, origin=kernel.origin, role=f".packing{n}"), cpu
        )
        for n, e in enumerate(packers)
    ]
    return [*packers, replace(kernel, nest=nest, schedule=chosen)]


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
    "schedule": _schedule,
    "apply-requests": _apply_requests,
    "pack": _pack,
    "repeat": _repeat,
}
