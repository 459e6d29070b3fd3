"""Takes one unit after another from its loop nests to its final kernels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from xdsl.ir import Operation

from ....dialects.errors import Error
from ....dialects.te.expr import Tensor, walk
from ..planning.buffers import Group
from ..planning.chains import Chain
from ..planning.cpu import Cpu
from ..planning.index_splitting import cut, make_safe
from ..planning.loops import normalize
from ..planning.memory import BufferView, flatten
from ..planning.nest import LoopNest, count
from .chaining import join
from .packing import pack
from .plan import Kernel
from .repeats import Unit
from .requests import ScheduleRequests
from .scheduler import choose_schedule
from .variants import variants

_Views = Mapping[Tensor, BufferView]


def schedule_each(
    units: Sequence[Unit], views: _Views, requests: ScheduleRequests, cpu: Cpu
) -> Iterator[Unit]:
    """Yields each unit as soon as it has its kernels."""
    scheduled = (_scheduled(each, views, cpu) for each in units)
    if requests:  # A request names a kernel by its rank among those of an op, in any unit.
        scheduled = list(scheduled)
        requests.address([kernel for kernels in scheduled for kernel in kernels])
    for unit, kernels in zip(units, scheduled):
        kernels = [requests.follow(replace(each, origin=each), cpu) for each in kernels]
        for members in [kernels] if unit.chain else [[each] for each in kernels]:
            unit.kernels += _joined(members, unit.chain, requests, cpu)
        yield unit
    requests.check_all_met()


def _scheduled(unit: Unit, views: _Views, cpu: Cpu) -> list[Kernel]:
    kernels: list[Kernel] = []
    for group in unit.groups:
        nests = _normalized(group, unit.chain, views, cpu)
        kernels += _kernels(group.tensor.name, group.tensor.sources, nests, cpu)
    return kernels


def _normalized(group: Group, chain: Chain | None, views: _Views, cpu: Cpu) -> list[LoopNest]:
    rows = chain.rows[group.tensor] if chain else None
    actual = {each: views[group.actual[each]] for nest in group.nests for each in nest.tensors()}
    nests = [normalize(flatten(make_safe(each), actual), cpu, rows) for each in group.nests]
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


def _joined(
    members: Sequence[Kernel], chain: Chain | None, requests: ScheduleRequests, cpu: Cpu
) -> list[Kernel]:
    """Adds the kernels that pack operands, and then joins the chain, which must follow those."""
    packed = [[_packed(each, requests, cpu) for each in way] for way in variants(members, cpu)]
    packers = [each for way in packed for steps in way for each in steps[:-1]]
    ways = [[steps[-1] for steps in way] for way in packed]
    if chain and (joined := join(chain, ways, packers, cpu)):
        return [*packers, *joined]
    return [each for way in packed for steps in way for each in steps]


def _packed(kernel: Kernel, requests: ScheduleRequests, cpu: Cpu) -> list[Kernel]:
    """The kernels that pack an operand at run time, if any, and then the one that reads it."""
    kernel = requests.follow(kernel, cpu) if kernel.role else kernel
    nest, chosen, packer = pack(kernel.nest, kernel.schedule)
    nests = [normalize(each, cpu) for each in cut(packer)] if packer else []
    packers = [
        replace(each, condition=kernel.condition, origin=kernel.origin, role=f".packing{n}")
        for n, each in enumerate(_kernels(f"{kernel.name} (packing)", kernel.sources, nests, cpu))
    ]
    followed = [requests.follow(each, cpu) for each in packers]
    return [*followed, replace(kernel, nest=nest, schedule=chosen)]
