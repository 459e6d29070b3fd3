"""Index-set splitting: cuts a nest into pieces in which each condition on indices is constant.

A concatenation becomes a copy for each operand, and a pad becomes a copy and its borders.
"""

from collections.abc import Iterator
from itertools import pairwise

from ....dialects.core.affine import Affine, Symbol
from ....dialects.te.bounds import clamp_index
from ....dialects.te.expr import INDEX, Call, Expr, Load, Var, call, const, load, walk
from ....dialects.te.rewrite import Rewriter
from ....dialects.te.simplify import node_of, simplify_node, to_affine
from .nest import LoopNest, Table, count, divisions, shape_of, size, sole_variable

_MOST_PIECES = 512
_MANY_CUTS = 32


def cut(nest: LoopNest) -> list[LoopNest]:
    """Splits `nest` into nests over disjoint parts of its iteration space."""
    done: list[LoopNest] = []
    pending = [nest.rewritten(Rewriter(visit=simplify_node))] if count(nest.axes) else []
    while pending:
        piece = pending.pop()
        has_room = not piece.is_serial and len(done) + len(pending) < _MOST_PIECES
        cuts = list(_cuts(piece)) if has_room else []
        if not cuts:
            done.append(piece)
            continue
        position, points = min(cuts, key=lambda each: each[0])
        # One cut may decide other conditions, but each cut rewrites all that remain.
        if len(along := [p for at, each in cuts if at == position for p in each]) > _MANY_CUTS:
            points = along
        axis = piece.axes[position]
        for start, stop in pairwise(sorted({0, *points, size(axis)})):
            part = Var(axis.name, stop - start)
            pending.append(piece.reindexed([axis], [part], {axis: part + start}))
    return done[::-1]


def _cuts(nest: LoopNest) -> Iterator[tuple[int, list[int]]]:
    """The possible splits, each as an axis's position and the indices at which to split it."""
    positions = {axis: position for position, axis in enumerate(nest.axes)}
    for node in walk(nest.expressions):
        if not isinstance(node, Call) or node.operands[0].dtype != INDEX:
            continue
        if node.primitive in ("lt", "le"):
            gap = to_affine(node.operands[1]) - to_affine(node.operands[0])
            found = _sign_change(gap - 1 if node.primitive == "lt" else gap)
        elif node.primitive in ("floordiv", "mod"):
            found = _ragged_end(to_affine(node))
        else:
            continue
        if found is None:
            continue
        axis, points = found
        if axis in positions and (inside := [each for each in points if 0 < each < size(axis)]):
            yield positions[axis], inside


def _sign_change(gap: Affine) -> tuple[Var, list[int]] | None:
    """The axis and indices at which `gap >= 0` flips, if at most one index is left undecided."""
    if not gap.terms:
        return None
    atom, weight = max(gap.terms.items(), key=lambda term: abs(term[1]))
    if not isinstance(atom, Symbol) or not isinstance(axis := node_of(atom), Var):
        return None
    if weight < 0:
        gap, weight = -gap - 1, -weight
    rest = gap - Affine({atom: weight})
    first_possible, first_certain = (-(int(bound) // weight) for bound in (rest.high, rest.low))
    return (axis, [first_possible, first_certain]) if first_certain - first_possible <= 1 else None


def _ragged_end(index: Affine) -> tuple[Var, list[int]] | None:
    """Loop peeling for `axis // k`: the index at which the last whole block of `k` ends."""
    for division in divisions(index):
        if (axis := sole_variable(division.operand)) is not None:
            return axis, [(axis.high + 1) // division.divisor * division.divisor]
    return None


def make_safe(nest: LoopNest) -> LoopNest:
    """If-conversion: turns each `if` into a select, and clamps indices that may be out of range."""

    def visit(node: Expr) -> Expr:
        if isinstance(node, Call) and node.primitive == "if":
            return call("select", *node.operands)
        if not isinstance(node, Load) or isinstance(node.tensor, Table):
            return node
        if 0 in (shape := shape_of(node.tensor)):
            return const(0, node.dtype)
        return load(node.tensor, list(map(clamp_index, node.operands, shape)))

    return nest.rewritten(Rewriter(visit=visit))
