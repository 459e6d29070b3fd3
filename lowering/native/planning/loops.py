"""Loop normalisation: splits loops to remove `//` and `%`, drops unit loops, and collapses
adjacent loops that are contiguous in every access."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from ....dialects.core.affine import Quotient, Symbol
from ....dialects.te.expr import Call, Var, const, walk
from ....dialects.te.simplify import from_affine, node_of, to_affine
from .cpu import Cpu
from .nest import LoopNest, address, divisions, size, sole_variable, stride, table_axes


def normalize(nest: LoopNest, cpu: Cpu) -> LoopNest:
    while (split := _split(nest, _shuffled_axis(nest, cpu))) is not None:
        nest = split
    for axis in [axis for loops in _loop_lists(nest) for axis in loops if size(axis) == 1]:
        nest = nest.reindexed([axis], [], {axis: const(0)})
    while (merged := next(_merges(nest), None)) is not None:
        nest = merged
    return nest


def _loop_lists(nest: LoopNest) -> list[Sequence[Var]]:
    return [nest.axes, *(fold.axes for fold in nest.folds())]


def _divisions(nest: LoopNest) -> list[Call]:
    calls = (node for node in walk(nest.expressions) if isinstance(node, Call))
    return [node for node in calls if node.primitive in ("floordiv", "mod")]


def _shuffled_axis(nest: LoopNest, cpu: Cpu) -> Var | None:
    """The innermost axis, if it should not be split although it is divided.

    With `i // k` for a small `k`, splitting would leave a loop shorter than a vector. It is better
    to load the few distinct elements once, and to spread them over the lanes with a shuffle.
    """
    if not nest.axes or nest.is_serial or stride(nest.target, axis := nest.axes[-1]) != 1:
        return None
    if table_axes(nest.value):
        return None
    terms = (term for each in nest.accesses() for term in address(each).terms.items())
    divided = [
        (a, n)
        for a, n in terms
        if not isinstance(a, Symbol) and axis in from_affine(a.operand).free
    ]
    lanes = cpu.lanes(each.dtype for each in nest.accesses())
    fits = (
        isinstance(atom, Quotient)
        and sole_variable(atom.operand) is axis
        and lanes % (2 * atom.divisor) == 0
        and 0 < jump <= atom.divisor
        for atom, jump in divided
    )
    return axis if divided and all(fits) else None


def _split(nest: LoopNest, kept: Var | None) -> LoopNest | None:
    """Splits one loop whose variable is divided, other than `kept`, into an outer and inner."""
    loops = {axis for each in _loop_lists(nest) for axis in each if axis is not kept}
    for node in _divisions(nest):
        for division in divisions(to_affine(node)) if node.dtype == "int64" else ():
            for atom, weight in division.operand.terms.items():
                axis = node_of(atom) if isinstance(atom, Symbol) else None
                if not isinstance(axis, Var) or axis not in loops or division.divisor % weight:
                    continue
                block = division.divisor // abs(weight)
                if 1 < block < size(axis) and size(axis) % block == 0:
                    outer, inner = Var(axis.name, size(axis) // block), Var(axis.name, block)
                    return nest.reindexed([axis], [outer, inner], {axis: outer * block + inner})
    return None


def _merges(nest: LoopNest) -> Iterator[LoopNest]:
    """Each way to collapse two adjacent loops that are contiguous in every access."""
    accesses = nest.accesses()
    for loops in _loop_lists(nest):
        for outer, inner in pairwise(loops):
            block = size(inner)
            steps = ((stride(each, outer), stride(each, inner)) for each in accesses)
            if block and all(b is not None and a == b * block for a, b in steps):
                both = Var(inner.name, size(outer) * block)
                values = {outer: both // block, inner: both % block}
                merged = nest.reindexed([outer, inner], [both], values)
                if not any(both in node.free for node in _divisions(merged)):
                    yield merged
