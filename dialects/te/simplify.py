"""Index arithmetic in its simplest form, by way of the quasi-affine algebra."""

from collections.abc import Iterable
from functools import reduce
from math import gcd

from ..core import polynomials
from ..core.affine import Affine, Atom, Quotient, Symbol, remembered
from ..core.polynomials import ONE, ZERO, Applied, is_nonnegative, leaves, operands_of
from ..core.sizes import size_of
from .arithmetic import maximum, multiply
from .expr import INDEX, Call, Const, Expr, OpenSize, Var, as_expr, call, const, per_node, walk
from .primitives import COMPARISONS
from .rewrite import Rewriter

_AFFINE_PRIMITIVES = ("add", "sub", "mul", "floordiv", "mod", "div", "rem")


class _Opaque:
    """Wraps an expression as a symbol's key, so that `==` compares and builds no comparison."""

    def __init__(self, node: Expr) -> None:
        self.node = node

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Opaque) and self.node is other.node

    def __hash__(self) -> int:
        return id(self.node)


def node_of(symbol: Symbol) -> Expr:
    """The variable, or the expression that is not affine, which a symbol stands for."""
    if isinstance(symbol.key, _Opaque):
        return symbol.key.node
    return _arithmetic_node(Affine.of(symbol))


@remembered
def _arithmetic_node(alone: Affine) -> Expr:
    if not isinstance(symbol := alone.atom, Applied) or is_size(symbol):
        return as_expr(size_of(alone))
    operands = [from_affine(each) for each in symbol.operands]
    if symbol.function == "mul":
        return reduce(multiply, sorted(operands, key=lambda each: bool(each.free)))
    return operands[0] // maximum(operands[1], 1)


def is_size(atom: Atom) -> bool:
    """Whether an atom depends on nothing but open sizes."""
    if isinstance(atom, Symbol) and not isinstance(atom, Applied):
        return not isinstance(atom.key, _Opaque)
    return all(map(is_size, atom.leaves if isinstance(atom, Applied) else leaves(atom.operand)))


def symbol_of(node: Expr) -> Affine:
    extent = node.extent if isinstance(node, Var) and node.is_loop else None
    limit = extent.size.affine if isinstance(extent, OpenSize) else None
    return Affine.symbol(_Opaque(node), node.low, node.high, limit)


@per_node
def to_affine(node: Expr) -> Affine:
    """An int64 expression as a quasi-affine one, whose symbols hold whatever else it contains.

    Products and quotients with open sizes are symbols that `polynomials` can look into.
    """
    if isinstance(node, Const):
        return Affine(constant=node.value)
    if isinstance(node, OpenSize):
        return node.size.affine
    affine = _combine(node) if isinstance(node, Call) and node.dtype == INDEX else None
    return symbol_of(node) if affine is None else affine


def _combine(node: Call) -> Affine | None:
    if node.primitive not in _AFFINE_PRIMITIVES:
        return None
    if node.may_wrap:  # The algebra has no wrapping.
        return None
    a, b = (to_affine(each) for each in node.operands)
    is_fixed = [isinstance(each, Const | OpenSize) for each in node.operands]
    match node.primitive:
        case "add":
            return a + b
        case "sub":
            return a - b
        case "mul":
            return (
                polynomials.multiply(a, b) if any(is_fixed) or not (a.terms and b.terms) else None
            )
        case _ if b.low <= 0 or (b.terms and not is_fixed[1]):
            return None
        case "div" | "rem" if a.low < 0:
            return None
        case "floordiv" | "div":
            return polynomials.divide(a, _unguarded(b, a))
        case _:
            return polynomials.remainder(a, _unguarded(b, a))


def _unguarded(divisor: Affine, dividend: Affine) -> Affine:
    """Turns the divisor `max(n, 1)` into `n`, if the dividend's loops cannot run at `n == 0`."""
    parts = operands_of("max", divisor)
    if len(parts) == 2 and ONE in parts:
        size = parts[parts[0] == ONE]
        limits = [e.limit for e in leaves(dividend) if isinstance(e.key, _Opaque) and e.limit]
        scale = Affine(constant=gcd(size.constant, *size.terms.values()))
        trips = (*([each] for each in limits), limits)
        products = (reduce(polynomials.multiply, each, scale) for each in trips if each)
        if any(polynomials.long_division(each, size)[1] == ZERO for each in products):
            return size
    return divisor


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
    fixed = {atom: weight for atom, weight in affine.terms.items() if is_size(atom)}
    total = const(0)
    for atom, weight in affine.terms.items():
        if atom not in fixed:
            total = call("add", total, call("mul", _atom_node(atom), const(weight)))
    return call("add", total, as_expr(size_of(Affine(fixed, affine.constant))))


def _atom_node(atom: Atom) -> Expr:
    if isinstance(atom, Symbol):
        return node_of(atom)
    operand = from_affine(atom.operand)
    return operand // atom.divisor if isinstance(atom, Quotient) else operand % atom.divisor


@per_node
def simplify_node(node: Expr) -> Expr:
    """`node`, whose operands are simple already, in its simplest form."""
    if not isinstance(node, Call) or node.operands[0].dtype != INDEX:
        return node
    if node.primitive in COMPARISONS or node.primitive in ("max", "min"):
        a, b = node.operands
        gap = to_affine(b) - to_affine(a)

        def holds(margin: Affine) -> bool:
            return is_nonnegative(margin) if node.is_open else margin.low >= 0

        match node.primitive:
            case "lt" if holds(gap - 1) or holds(-gap):
                return const(holds(gap - 1))
            case "le" if holds(gap) or holds(-gap - 1):
                return const(holds(gap))
            case "eq" | "ne" if holds(gap - 1) or holds(-gap - 1) or gap.low == gap.high:
                return const((gap.low == gap.high == 0) == (node.primitive == "eq"))
            case "max" | "min" if holds(gap) or holds(-gap):
                return b if holds(gap) == (node.primitive == "max") else a
            case _:
                return node
    is_affine = node.dtype == INDEX and node.primitive in _AFFINE_PRIMITIVES
    return from_affine(to_affine(node)) if is_affine else node


def simplify(node: Expr) -> Expr:
    return Rewriter(visit=simplify_node)(node)
