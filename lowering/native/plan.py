"""From a function to the steps that compute it.

1. Fold constants, choose layouts, and read the ops as stages.
2. Rewrite convolutions for Winograd's method, and fuse.
3. Cut each stage into nests, and give each tensor a place.
4. Normalise, schedule and pack each nest.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from ...dialects.errors import Error
from ...dialects.te.expr import Call, FoldResult, load
from ...dialects.te.primitives import is_float
from ...dialects.te.rewrite import walk
from ...dialects.te.tensor import Compute, Tensor, Update, axes_over, compute, schedule
from ...dialects.types import Array
from ...passes.fold_constants import FoldConstantsPass
from ..fusion import fuse
from ..stages import StageGraph
from .constants import fold_stages
from .cpu import Cpu
from .layouts import choose_layouts
from .loops import normalize
from .memory import Buffer, Pointer, View, flatten, place_in_target
from .nest import Nest, count, itemsize, shape_of
from .packing import pack
from .pieces import cut, make_safe
from .schedule import Schedule
from .scheduler import choose_schedule
from .winograd import apply_winograd

Progress = Callable[[int, int], None]
"""Is told how much of how much is done."""


@dataclass(frozen=True)
class Step:
    name: str
    nest: Nest
    schedule: Schedule
    pointers: Sequence[Pointer]
    is_awaited: bool
    """Whether the next step may read what this one writes."""


@dataclass(frozen=True)
class Plan:
    inputs: Sequence[Buffer]
    outputs: Sequence[tuple[Buffer, tuple[int, ...]]]
    """With their shapes."""
    steps: Sequence[Step]


def plan(main: func.FuncOp, cpu: Cpu, winograd: bool, progress: Progress | None = None) -> Plan:
    """`main` has static types, and a module of its own, which this changes."""
    module = main.parent_op()
    assert isinstance(module, ModuleOp)
    FoldConstantsPass().apply(Context(), module)
    choose_layouts(module)
    graph = StageGraph()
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
    views = {tensor: View.of_new_buffer(tensor) for tensor in (*inputs, *outputs)}
    groups = _place(outputs, views, graph.constants)
    steps: list[Step] = []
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
    outputs: Sequence[Tensor], views: dict[Tensor, View], constants: dict[Tensor, Array]
) -> list[tuple[str, list[Nest]]]:
    """Groups of nests that may run side by side. Readers go first, to take in what they copy."""
    tensors = schedule(outputs)
    for tensor in tensors:
        if tensor in constants:
            views[tensor] = View.of_new_buffer(tensor, np.ascontiguousarray(constants[tensor]))
    views.update((t, views.get(t) or View.of_new_buffer(t)) for t in tensors if t.stage is None)
    groups: list[tuple[str, list[Nest]]] = []
    for tensor in reversed(tensors):
        if tensor not in views:
            views[tensor] = View.of_new_buffer(tensor, is_temporary=True)
        if isinstance(stage := tensor.stage, Compute):
            pieces = cut(Nest(stage.axes, load(tensor, stage.axes), stage.body))
            groups.append((tensor.name, [e for e in pieces if not place_in_target(e, views)]))
        elif isinstance(stage, Update) and 0 not in tensor.shape:
            views[stage.current], axes = views[tensor], axes_over(tensor.shape)
            writes = Nest(stage.axes, load(tensor, stage.indices), stage.value, is_serial=True)
            groups.append((tensor.name, cut(writes)))
            groups.append((tensor.name, cut(Nest(axes, load(tensor, axes), stage.initial[axes]))))
    return groups[::-1]


def _steps(name: str, nests: Sequence[Nest], views: dict[Tensor, View], cpu: Cpu) -> Iterator[Step]:
    for index, piece in enumerate(nests):
        nest = normalize(flatten(make_safe(piece), views), cpu)
        if not cpu.converts_float16 and any(n.dtype == "float16" for n in walk(nest.expressions)):
            raise Error(f"{name}: float16 needs the F16C instructions, which {cpu.name} lacks")
        nest, chosen, packer = pack(nest, choose_schedule(nest, cpu))
        packers = [normalize(each, cpu) for each in cut(packer)] if packer else []
        for each in packers:
            yield _step(f"{name} (packing)", each, choose_schedule(each, cpu), each is packers[-1])
        yield _step(name, nest, chosen, index == len(nests) - 1)


def _step(name: str, nest: Nest, chosen: Schedule, is_awaited: bool) -> Step:
    pointers = [each for each in nest.tensors() if isinstance(each, Pointer)]
    return Step(name, nest, chosen, pointers, is_awaited)


def operations(nest: Nest) -> int:
    """The floating-point operations that a nest carries out."""
    folds = [n for n in walk([nest.value]) if isinstance(n, FoldResult)]
    axes = [*nest.axes, *(axis for each in folds for axis in each.fold.axes)]
    carried = {a: each.free.union(each.fold.axes) for each in folds for a in each.fold.accumulators}
    total = 0
    for node in walk([nest.value]):
        if isinstance(node, Call) and is_float(node.dtype):
            free = node.free.union(*(carried.get(each, ()) for each in node.free))
            total += count({axis for axis in axes if axis in free})
    return total


def traffic(nest: Nest) -> int:
    """The bytes that a nest touches, each counted once."""
    touched: dict[Buffer, int] = {}
    for access in nest.accesses():
        pointer = cast(Pointer, access.tensor)
        loops = [each for each in access.free if each.is_loop]
        length = min(count(loops), pointer.buffer.length) * itemsize(access.dtype)
        touched[pointer.buffer] = max(length, touched.get(pointer.buffer, 0))
    return sum(touched.values())
