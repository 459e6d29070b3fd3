"""Index arithmetic in its simplest form, by way of the quasi-affine algebra."""

from collections.abc import Iterable
from typing import cast

from ..indexing.affine import Affine, Symbol
from .expr import INDEX, Call, Const, Expr, as_expr, const, walk
from .primitives import COMPARISONS, integer_range
from .rewrite import Rewriter

_AFFINE_PRIMITIVES = ("add", "sub", "mul", "floordiv", "mod", "div", "rem")


class _Opaque:
    """An expression as a symbol's key, which `==` must compare and not build upon."""

    def __init__(self, node: Expr) -> None:
        self.node = node

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Opaque) and self.node is other.node

    def __hash__(self) -> int:
        return id(self.node)


def node_of(symbol: Symbol) -> Expr:
    """The variable, or the expression that is not affine, which a symbol stands for."""
    return cast(_Opaque, symbol.key).node


def symbol_of(node: Expr) -> Affine:
    return Affine.symbol(_Opaque(node), node.low, node.high)


def to_affine(node: Expr) -> Affine:
    """An int64 expression as a quasi-affine one, whose symbols hold whatever else it contains."""
    if isinstance(node, Const):
        return Affine(constant=node.value)
    affine = _combine(node) if isinstance(node, Call) and node.dtype == INDEX else None
    return symbol_of(node) if affine is None else affine


def _combine(node: Call) -> Affine | None:
    if node.primitive not in _AFFINE_PRIMITIVES:
        return None
    if (node.low, node.high) == integer_range(INDEX):  # it may wrap, which the algebra does not
        return None
    a, b = (to_affine(each) for each in node.operands)
    match node.primitive:
        case "add":
            return a + b
        case "sub":
            return a - b
        case "mul" if not a.terms or not b.terms:
            return a * b.constant if a.terms else b * a.constant
        case _ if node.primitive == "mul" or b.terms or b.constant <= 0:
            return None
        case "div" | "rem" if a.low < 0:
            return None
        case "floordiv" | "div":
            return a // b.constant
        case _:
            return a % b.constant


def affine_size(roots: Iterable[Expr]) -> int:
    """The size of the largest piece of index arithmetic, counted as a tree.

    The algebra shares no subexpressions, so its time grows with this and not with the node count.
    """
    sizes: dict[Expr, int] = {}
    for node in walk(roots):
        if isinstance(node, Call) and node.dtype == INDEX and node.primitive in _AFFINE_PRIMITIVES:
            sizes[node] = 1 + sum(sizes.get(each, 1) for each in node.operands)
    return max(sizes.values(), default=1)


def from_affine(affine: Affine) -> Expr:
    return as_expr(affine.evaluate(node_of))


def simplify_node(node: Expr) -> Expr:
    """`node`, whose operands are simple already, in its simplest form."""
    if not isinstance(node, Call) or node.operands[0].dtype != INDEX:
        return node
    if node.primitive in COMPARISONS or node.primitive in ("max", "min"):
        a, b = node.operands
        gap = to_affine(b) - to_affine(a)
        match node.primitive:
            case "lt" if gap.low > 0 or gap.high <= 0:
                return const(gap.low > 0)
            case "le" if gap.low >= 0 or gap.high < 0:
                return const(gap.low >= 0)
            case "eq" | "ne" if gap.low > 0 or gap.high < 0 or gap.low == gap.high:
                return const((gap.low == gap.high == 0) == (node.primitive == "eq"))
            case "max" | "min" if gap.low >= 0 or gap.high <= 0:
                return b if (gap.low >= 0) == (node.primitive == "max") else a
            case _:
                return node
    affine = _combine(node) if node.dtype == INDEX else None
    return node if affine is None else from_affine(affine)


def simplify(node: Expr) -> Expr:
    return Rewriter(visit=simplify_node)(node)
