"""Joins a device's neighbouring ops into groups, wherever that makes no cycle.

Each op starts as a *cluster* of its own, and clusters always have a topological order. Ops are
visited in that order, and each tries to join the clusters that compute its operands. It cannot if
another path leads from there to it. Only clusters that rank between the two can be on such a path.
"""

from __future__ import annotations

from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from itertools import count
from math import inf

from xdsl.dialects import cf
from xdsl.ir import Block, Operation


@dataclass(eq=False)
class _Cluster:
    ops: list[Operation]
    rank: tuple[float, ...]
    """Ends in infinity, so that there is always room just before it."""
    needs: set[_Cluster] = field(default_factory=set["_Cluster"])
    """The clusters that must run before it. They may since have joined others."""
    descendants: set[_Cluster] = field(default_factory=set["_Cluster"])
    """Some that are known to need it, at which a search can stop."""
    joined: _Cluster | None = None

    def find(self) -> _Cluster:
        root = self
        while root.joined:
            root = root.joined
        if root is not self:
            self.joined = root
        return root


def merge(block: Block, device: Set[Operation], effects: Set[Operation]) -> list[list[Operation]]:
    """Reorders a block so that each group's ops are adjacent, and gives the groups.

    The ops in `effects` keep their order, and no op moves above an assertion.
    """
    clusters, numbers = dict[Operation | Block, _Cluster](), count()
    positions = {op: position for position, op in enumerate(block.ops)}
    last_effect: _Cluster | None = None
    last_assertion: _Cluster | None = None
    for op, position in positions.items():
        owners = (value.owner for inner in op.walk() for value in inner.operands)
        sources = {clusters[each] for each in owners if each in clusters}
        own = clusters[op] = _Cluster([op], (position, inf), set(sources))
        own.needs.update(filter(None, [last_assertion, last_effect if op in effects else None]))
        last_effect = own if op in effects else last_effect
        last_assertion = own if isinstance(op, cf.AssertOp) else last_assertion
        if op in device:
            neighbours = {each.find() for each in sources if each.find().ops[0] in device}
            for earlier in sorted(neighbours, key=lambda each: each.rank, reverse=True):
                _join(earlier, own.find(), numbers)
    ordered = sorted({each.find() for each in clusters.values()}, key=lambda each: each.rank)
    groups = [sorted(each.ops, key=positions.__getitem__) for each in ordered]
    block.add_ops([block.detach_op(op) for group in groups for op in group])
    return [group for group in groups if group[0] in device]


def _join(earlier: _Cluster, later: _Cluster, numbers: Iterable[int]) -> None:
    """`later` takes the place of `earlier`, and what it needs from between them moves before."""
    later.needs = {each.find() for each in later.needs} - {later}
    between = {each for each in later.needs if each.rank > earlier.rank}
    pending = sorted(between, key=lambda each: each.rank)
    while pending:
        cluster = pending.pop()
        cluster.needs = {each.find() for each in cluster.needs} - {cluster}
        if cluster in earlier.descendants or earlier in cluster.needs:
            earlier.descendants.add(later)
            return
        found = {each for each in cluster.needs - between if each.rank > earlier.rank}
        between |= found
        pending += sorted(found, key=lambda each: each.rank)
    for cluster, number in zip(sorted(between, key=lambda each: each.rank), numbers):
        cluster.rank = (*earlier.rank[:-1], number, inf)
    earlier.ops += later.ops
    earlier.needs |= later.needs
    later.joined = earlier
