"""From a function to the steps that compute it.

1. Fold constants, choose layouts, and read the ops as stages.
2. Rewrite convolutions for Winograd's method, and fuse.
3. Cut each stage into nests, and give each tensor a place.
4. Normalise, schedule and pack each nest.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from ...dialects.core.errors import Error
from ...dialects.core.types import Array
from ...dialects.te.expr import Compute, Tensor, Update, load, walk
from ...dialects.te.tensor import axes_over, compute, schedule
from ...passes.fold_constants import FoldConstantsPass
from ..stages.fusion import fuse
from ..upstream.reader import UpstreamGraph
from .planning.constants import fold_stages
from .planning.cpu import Cpu
from .planning.layouts import choose_layouts
from .planning.loops import normalize
from .planning.memory import BufferView, Pointer, flatten, place_in_target
from .planning.nest import LoopNest, shape_of
from .planning.pieces import cut, make_safe
from .planning.winograd import apply_winograd
from .scheduling.packing import pack
from .scheduling.plan import Kernel, Plan, Progress
from .scheduling.schedule import Schedule
from .scheduling.scheduler import choose_schedule


def plan(main: func.FuncOp, cpu: Cpu, winograd: bool, progress: Progress | None = None) -> Plan:
    """`main` has static types, and a module of its own, which this changes."""
    module = main.parent_op()
    assert isinstance(module, ModuleOp)
    FoldConstantsPass().apply(Context(), module)
    choose_layouts(module)
    graph = UpstreamGraph()
    inputs = [graph.tensor(argument) for argument in main.args]
    *body, terminator = main.body.block.ops
    for op in body:
        graph.add(op)
    outputs = fold_stages(
        [graph.tensor(e) for e in terminator.operands], graph.barriers, graph.constants
    )
    if winograd:
        outputs = apply_winograd(outputs, graph.barriers, graph.constants, cpu)
    outputs = _own_buffers(fuse(outputs, graph.barriers))
    views = {tensor: BufferView.of_new_buffer(tensor) for tensor in (*inputs, *outputs)}
    groups = _place(outputs, views, graph.constants)
    steps: list[Kernel] = []
    for done, (name, nests) in enumerate(groups, 1):
        steps += _steps(name, nests, views, cpu)
        if progress:
            progress(done, len(groups))
    results = [(views[tensor].buffer, shape_of(tensor)) for tensor in outputs]
    return Plan([views[tensor].buffer for tensor in inputs], results, steps)


def _own_buffers(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Copies each result that is an input, a constant, or another result."""
    owned: dict[Tensor, None] = {}
    for tensor in outputs:
        is_shared = tensor.stage is None or tensor in owned
        owned[compute(tensor.shape, tensor, "copy") if is_shared else tensor] = None
    return list(owned)


def _place(
    outputs: Sequence[Tensor], views: dict[Tensor, BufferView], constants: dict[Tensor, Array]
) -> list[tuple[str, list[LoopNest]]]:
    """Groups of nests that may run side by side. Readers go first, to take in what they copy."""
    tensors = schedule(outputs)
    for tensor in tensors:
        if tensor in constants:
            views[tensor] = BufferView.of_new_buffer(
                tensor, np.ascontiguousarray(constants[tensor])
            )
    views.update(
        (t, views.get(t) or BufferView.of_new_buffer(t)) for t in tensors if t.stage is None
    )
    groups: list[tuple[str, list[LoopNest]]] = []
    for tensor in reversed(tensors):
        if tensor not in views:
            views[tensor] = BufferView.of_new_buffer(tensor, is_temporary=True)
        if isinstance(stage := tensor.stage, Compute):
            pieces = cut(LoopNest(stage.axes, load(tensor, stage.axes), stage.body))
            groups.append((tensor.name, [e for e in pieces if not place_in_target(e, views)]))
        elif isinstance(stage, Update) and 0 not in tensor.shape:
            views[stage.current], axes = views[tensor], axes_over(tensor.shape)
            writes = LoopNest(stage.axes, load(tensor, stage.indices), stage.value, is_serial=True)
            groups.append((tensor.name, cut(writes)))
            groups.append(
                (tensor.name, cut(LoopNest(axes, load(tensor, axes), stage.initial[axes])))
            )
    return groups[::-1]


def _steps(
    name: str, nests: Sequence[LoopNest], views: dict[Tensor, BufferView], cpu: Cpu
) -> Iterator[Kernel]:
    for index, piece in enumerate(nests):
        nest = normalize(flatten(make_safe(piece), views), cpu)
        if not cpu.converts_float16 and any(n.dtype == "float16" for n in walk(nest.expressions)):
            raise Error(f"{name}: float16 needs the F16C instructions, which {cpu.name} lacks")
        nest, chosen, packer = pack(nest, choose_schedule(nest, cpu))
        packers = [normalize(each, cpu) for each in cut(packer)] if packer else []
        for each in packers:
            yield _step(f"{name} (packing)", each, choose_schedule(each, cpu), each is packers[-1])
        yield _step(name, nest, chosen, index == len(nests) - 1)


def _step(name: str, nest: LoopNest, chosen: Schedule, is_awaited: bool) -> Kernel:
    pointers = [each for each in nest.tensors() if isinstance(each, Pointer)]
    return Kernel(name, nest, chosen, pointers, is_awaited)
