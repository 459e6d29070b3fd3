"""Finds the stages that would get the same kernels, so that only the first of them is scheduled.

A *unit* is what is scheduled together: one stage's nests, or all those of a chain. Two units repeat
one another if they have the same nests, over buffers that differ only in where they are.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from ....dialects.core.sizes import affine_of
from ....dialects.te.expr import Tensor
from ...stages.effects import Effect
from ..planning.buffers import Group
from ..planning.chains import Chain
from ..planning.cpu import CACHE_LINE
from ..planning.memory import Buffer, BufferView
from ..planning.nest import itemsize
from .plan import Kernel


@dataclass(eq=False)
class Unit:
    groups: Sequence[Group]
    chain: Chain | None
    places: Mapping[Buffer, int]
    """The unit's buffers, each with an offset in whole cache lines that changes no kernel."""
    kernels: list[Kernel] = field(default_factory=list[Kernel])
    original: "Unit | None" = None
    """The earlier unit that this one repeats."""


def find_units(
    steps: Sequence[Group | Effect],
    chains: Sequence[Chain],
    views: Mapping[Tensor, BufferView],
    may_share: bool,
) -> list[Unit | Effect]:
    starting = {next(iter(each.rows)): each for each in chains}
    originals, found, pending = dict[Hashable, Unit](), list[Unit | Effect](), iter(steps)
    for step in pending:
        if not isinstance(step, Group):
            found.append(step)
            continue
        chain = starting.get(step.tensor)
        groups: list[Any] = [step, *islice(pending, len(chain.rows) - 1 if chain else 0)]
        seen = [views[each] for group in groups for each in group.accessed]
        found.append(unit := Unit(groups, chain, _places(seen)))
        if may_share and (first := originals.setdefault(tuple(_key(unit, seen)), unit)) is not unit:
            unit.original = first
    return found


def _places(views: Sequence[BufferView]) -> dict[Buffer, int]:
    places: dict[Buffer, int] = {}
    for view in views:
        offset, line = affine_of(view.offset).constant, CACHE_LINE // itemsize(view.buffer.dtype)
        places.setdefault(view.buffer, offset - offset % line)
    return places


def _key(unit: Unit, views: Sequence[BufferView]) -> Iterator[Hashable]:
    numbers = {buffer: number for number, buffer in enumerate(unit.places)}
    for group in unit.groups:
        yield tuple(group.nests), group.tensor.name, tuple(op.name for op in group.tensor.sources)
    yield unit.chain and (*map(id, unit.chain.rows.values()), *unit.chain.scratch)
    for view in views:
        sizes = view.offset - unit.places[view.buffer], *view.strides
        yield numbers[view.buffer], *(n if isinstance(n, int) else n.affine for n in sizes)
    may_skip_zeros = any(each.is_sparse for each in numbers)
    for each in numbers:
        yield each.traits, may_skip_zeros and each.is_finite


def kernels_of(unit: Unit) -> list[Kernel]:
    """The kernels of a unit's original, moved to the unit's own buffers and ops."""
    if (first := unit.original) is None:
        return unit.kernels
    pairs = list(zip(first.places.items(), unit.places.items()))
    moves = {old: (new, there - here) for (old, here), (new, there) in pairs}
    for old, (new, _) in moves.items():
        new.length, new.row_length = old.length, old.row_length  # A chain's scratch has shrunk.
    ops = {
        old: new
        for a, b in zip(first.groups, unit.groups)
        for old, new in zip(a.tensor.sources, b.tensor.sources)
    }
    done: dict[Kernel | None, Any] = {None: None}
    for kernel in dict.fromkeys(_with_parts(first.kernels)):
        for made in (each.buffer for each in kernel.pointers if each.buffer not in moves):
            source = made.packing and moves[made.packing.source][0]
            moves[made] = replace(made, array=source and source.array), 0
        done[kernel] = replace(
            kernel,
            sources=[ops[each] for each in kernel.sources],
            inner=tuple(done[each] for each in kernel.inner),
            origin=done[kernel.origin],
            moves=moves,
        )
    return [done[each] for each in first.kernels]


def _with_parts(kernels: Iterable[Kernel | None]) -> Iterator[Kernel]:
    """Each kernel, after the kernels that it refers to."""
    for each in filter(None, kernels):
        yield from _with_parts([*each.inner, each.origin])
        yield each
