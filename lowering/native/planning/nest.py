"""A loop nest with one store: the unit that is scheduled and compiled."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, reduce
from typing import Any, cast

import numpy as np

from ....dialects.core.affine import Affine, Atom, Quotient, Remainder, Symbol
from ....dialects.core.dtypes import is_float
from ....dialects.core.polynomials import ONE, compute, factors, multiply
from ....dialects.core.sizes import SizeLike, affine_of, size_of, symbols_of, typical
from ....dialects.core.types import Array
from ....dialects.te.expr import (
    Call,
    Const,
    Expr,
    Fold,
    FoldResult,
    Load,
    OpenSize,
    Tensor,
    Var,
    as_expr,
    exact_size,
    fold_results,
    loads,
    per_node,
    walk,
)
from ....dialects.te.ranges import range_of
from ....dialects.te.rewrite import Rewriter
from ....dialects.te.simplify import is_size, node_of, simplify_node, to_affine

FINITE_OR = "finite_or"
"""A primitive of this backend, for two ways to compute a float: a quick one that may spread NaNs
and infinities, and one that is taken only where the first has given such a value."""

LONGEST_FLOAT32_SUM = 1 << 13
"""Past this many terms for one accumulator, rounding errors would add up to 1e-4."""

_TYPICAL_RANGE = 16
_SHORTEST_OPEN_LOOP = 16
"""The least typical length of an open loop. A difference of typical sizes may be 0 by chance."""


class Table(Tensor):
    """A small matrix of coefficients that is compiled into the code, as for Winograd.

    The loops that index it are fully unrolled, and terms with a coefficient of 0 are dropped.
    """

    def __init__(self, values: Array, dtype: str) -> None:
        super().__init__(values.shape, dtype, "table")
        self.values = values
        self.key = dtype, values.shape, values.tobytes()


@dataclass(frozen=True, eq=False)
class LoopNest:
    """Stores `value` to `target` at each point of `axes`. Parallel, unless `is_serial`."""

    axes: tuple[Var, ...]
    target: Load
    value: Expr
    is_serial: bool = False
    independent: frozenset[Var] = frozenset()
    """The first and the last loops of a serial nest whose trips may run at the same time."""
    memo: dict[object, Any] = field(default_factory=dict[object, Any], init=False, repr=False)
    """The cached results of functions of this nest. See `per_node`."""

    @property
    def expressions(self) -> tuple[Expr, Expr]:
        return self.target, self.value

    @cached_property
    def usual(self) -> LoopNest:
        """The nest without the rare side of each `FINITE_OR`, for estimates of cost."""

        def visit(node: Expr) -> Expr:
            is_choice = isinstance(node, Call) and node.primitive == FINITE_OR
            return node.operands[0] if is_choice else node

        return self.rewritten(Rewriter(visit=visit)) if table_axes(self.value) else self

    @per_node
    def folds(self) -> list[Fold]:
        found = (node.fold for node in walk(self.expressions) if isinstance(node, FoldResult))
        return list(dict.fromkeys(found))

    @per_node
    def ragged_axes(self) -> set[Var]:
        """The loops along which a fold's range differs. No tile may span one."""
        bounds = (trips.free for fold in self.folds() if (trips := range_of(fold)))
        free = frozenset[Var]().union(*bounds)
        return {*self.axes} if any(not each.is_loop for each in free) else {*self.axes} & free

    @per_node
    def accesses(self) -> list[Load]:
        """The memory accesses: first the store, then the loads."""
        return [each for each in loads(self.expressions) if not isinstance(each.tensor, Table)]

    @per_node
    def aligned_loads(self) -> set[Load]:
        """The loads of a flat, parallel nest that read just where the result is stored."""
        loaded, target = () if self.is_serial else self.accesses()[1:], self.target
        return {e for e in loaded if e.dtype == target.dtype and address(e) == address(target)}

    @per_node
    def tensors(self) -> list[Tensor]:
        return list(dict.fromkeys(each.tensor for each in self.accesses()))

    def rewritten(self, rewriter: Rewriter, axes: Iterable[Var] | None = None) -> LoopNest:
        return replace(
            self,
            axes=self.axes if axes is None else tuple(axes),
            target=cast(Load, rewriter(self.target)),
            value=rewriter(self.value),
        )

    def reindexed(
        self, old: Sequence[Var], new: Sequence[Var], values: Mapping[Var, Expr]
    ) -> LoopNest:
        """Replaces the adjacent loops `old` by `new`. `values` gives each old index in the new."""

        def swap(axes: Sequence[Var]) -> list[Var]:
            groups = (new if a is old[0] else () if a in values else (a,) for a in axes)
            return [axis for group in groups for axis in group]

        def visit(node: Expr) -> Expr:
            if isinstance(node, FoldResult) and old[0] in set((fold := node.fold).axes):
                steps = [Rewriter(values, simplify_node)(step) for step in fold.steps]
                renewed = fold_results(swap(fold.axes), fold.accumulators, fold.inits, steps)
                return renewed[node.index]
            return simplify_node(node)

        nest = self.rewritten(Rewriter(values, visit), swap(self.axes))
        stay = self.independent.issuperset(old)
        return replace(nest, independent=self.independent.union(new)) if stay else nest

    @cached_property
    def is_open(self) -> bool:
        return any(each.is_open for each in (*self.axes, *self.expressions))

    def open_sizes(self) -> list[SizeLike]:
        """The sizes of an open nest: the loops' extents, and then the sizes in its expressions."""
        if not self.is_open:
            return []
        loops = [*self.axes, *(axis for fold in self.folds() for axis in fold.axes)]
        inside = (node.size for node in walk(self.expressions) if isinstance(node, OpenSize))
        return [*extents(loops), *inside]

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        """The sizes that the nest's code takes as arguments."""
        return symbols_of(self.open_sizes())

    def signature(self) -> Hashable:
        """A key that is equal for nests that differ only in their tensors and their symbols."""
        numbers: dict[int, int] = {}
        arithmetic: dict[Hashable, tuple[int]] = {}

        def number(*things: object) -> tuple[int, ...]:
            return tuple(numbers.setdefault(id(each), len(numbers)) for each in things)

        def step(*key: Hashable) -> tuple[int]:
            return arithmetic.setdefault(key, (len(arithmetic),))

        def leaf(symbol: Symbol) -> tuple[int]:
            return step(self.symbols.index(symbol), symbol.low, symbol.high)

        def describe(node: Expr) -> Hashable:
            match node:
                case Load(tensor=Table() as table):
                    return table.values.tobytes(), table.shape
                case Load():
                    return number(node.tensor), per_byte(node), is_byte_lookup(node)
                case FoldResult(fold=fold):
                    return node.index, number(*fold.axes, *fold.accumulators), sizes(fold.axes)
                case Call():
                    return node.primitive
                case _:
                    return repr(node.value) if isinstance(node, Const) else type(node)

        known: dict[Any, Any] = {}
        opened = tuple(compute(affine_of(each), leaf, step, known) for each in self.open_sizes())
        head = number(*self.axes), sizes(self.axes), self.is_serial, opened, tuple(arithmetic)
        body = [(describe(n), n.dtype, number(n, *n.operands)) for n in walk(self.expressions)]
        return head, *body, number(self.value)


def table_axes(value: Expr) -> set[Var]:
    return {v for each in loads([value]) if isinstance(each.tensor, Table) for v in each.free}


def extent(axis: Var) -> SizeLike:
    return exact_size(axis.extent)


def extents(axes: Iterable[Var]) -> tuple[SizeLike, ...]:
    return tuple(map(extent, axes))


def size(axis: Var) -> int:
    """The length of a loop. For an open loop it is a guess, which may only guide choices."""
    if isinstance(axis.extent, int):
        return axis.extent
    return max(typical(extent(axis)), min(axis.high + 1, _SHORTEST_OPEN_LOOP))


def sizes(axes: Iterable[Var]) -> tuple[int, ...]:
    return tuple(map(size, axes))


def trips_of(fold: Fold) -> dict[Var, int]:
    """A guess at the trips along a fold's axis if it has a range, for estimates of cost."""
    return {axis: min(size(axis), _TYPICAL_RANGE) for axis in fold.axes if range_of(fold)}


def count(axes: Iterable[Var]) -> int:
    return math.prod(sizes(axes))


def most(axes: Iterable[Var]) -> int:
    """The largest number of points that the loops can have."""
    return math.prod(as_expr(axis.extent).high for axis in axes)


def shape_of(tensor: Tensor) -> tuple[SizeLike, ...]:
    return tuple(map(exact_size, tensor.shape))


def is_byte_lookup(access: Load) -> bool:
    """Whether an access picks one of 256 bytes by a byte, so that its table fits in registers."""
    match access.operands:
        case (Call(primitive="cast", operands=(Expr(dtype="uint8"),)),):
            return access.dtype in ("int8", "uint8") and access.tensor.spec.shape == (256,)
        case _:
            return False


@cache
def itemsize(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def widest(terms: Iterable[Expr], axis: Var) -> int:
    """The bytes in a lane of the widest vector that computes `terms`. Addresses are scalars."""

    @cache
    def visit(node: Expr) -> int:
        moving = [] if isinstance(node, Load) else [e for e in node.operands if axis in e.free]
        return max(itemsize(node.dtype), 4 * is_float(node.dtype), *map(visit, moving))

    return max(map(visit, terms))


def per_byte(access: Load) -> int:
    """How many of the elements that an access reads share a byte. Only a pointer's may."""
    buffer = getattr(access.tensor, "buffer", None)
    return buffer.per_byte if buffer else 1


def address(access: Load) -> Affine:
    """The linear index of an access to a flat tensor."""
    return to_affine(access.operands[0])


def split_factors(atom: Atom) -> tuple[Affine, list[Affine]]:
    """The product of the sizes among an atom's factors, and the factors that move."""
    fixed = [each for each in factors(atom) if all(map(is_size, each.terms))]
    return reduce(multiply, fixed, ONE), [each for each in factors(atom) if each not in fixed]


@per_node
def address_terms(access: Load) -> tuple[dict[Atom, SizeLike], SizeLike]:
    """The address as a stride for each atom that moves, and an offset. Both may be open."""
    position = address(access)
    if not access.is_open:
        return dict(position.terms), position.constant
    strides: dict[Atom, Affine] = {}
    offset = Affine(constant=position.constant)
    for atom, coefficient in position.terms.items():
        fixed, others = split_factors(atom)
        weight = fixed * coefficient
        match [each.atom for each in others]:
            case []:
                offset += weight
            case [moving] if moving is not None:
                strides[moving] = weight + strides.get(moving, 0)
            case _:
                strides[atom] = Affine(constant=coefficient)
    return {atom: size_of(each) for atom, each in strides.items()}, size_of(offset)


def exact_stride(access: Load, axis: Var) -> SizeLike | None:
    """The stride of a flat access along `axis`, in elements, or `None` if it has none."""
    if axis not in access.free:
        return 0
    step = 0
    for atom, weight in address_terms(access)[0].items():
        if isinstance(atom, Symbol) and node_of(atom) is axis:
            step = weight
        elif any(axis in node_of(each).free for each in Affine({atom: 1}).symbols()):
            return None
    return step


def stride(access: Load, axis: Var) -> int | None:
    """As `exact_stride`, with a typical value for one that is open."""
    step = exact_stride(access, axis)
    return None if step is None else typical(step)


def sole_variable(affine: Affine) -> Var | None:
    """The variable, if the expression is a bare variable."""
    match list(affine.terms.items()):
        case [(Symbol() as symbol, 1)] if not affine.constant:
            return node if isinstance(node := node_of(symbol), Var) else None
        case _:
            return None


def divisions(affine: Affine) -> Iterator[Quotient | Remainder]:
    """Each `//` and `%`, innermost first."""
    for atom in affine.terms:
        if not isinstance(atom, Symbol):
            yield from divisions(atom.operand)
            yield atom
