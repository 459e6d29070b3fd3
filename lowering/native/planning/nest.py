"""A loop nest with one store: the unit that is scheduled and compiled."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from ....dialects.core.affine import Affine, Quotient, Remainder, Symbol
from ....dialects.core.types import Array
from ....dialects.te.expr import (
    Call,
    Const,
    Expr,
    Fold,
    FoldResult,
    Load,
    Tensor,
    Var,
    fold_results,
    loads,
    walk,
)
from ....dialects.te.rewrite import Rewriter
from ....dialects.te.simplify import node_of, simplify_node, to_affine


class Table(Tensor):
    """A small matrix of coefficients that is compiled into the code, as for Winograd.

    The loops that index it are fully unrolled, and terms with a coefficient of 0 are dropped.
    """

    def __init__(self, values: Array, dtype: str) -> None:
        super().__init__(values.shape, dtype, "table")
        self.values = values


@dataclass(frozen=True, eq=False)
class LoopNest:
    """Stores `value` to `target` at each point of `axes`. Parallel, unless `is_serial`."""

    axes: tuple[Var, ...]
    target: Load
    value: Expr
    is_serial: bool = False

    @property
    def expressions(self) -> tuple[Expr, Expr]:
        return self.target, self.value

    def folds(self) -> list[Fold]:
        found = (node.fold for node in walk(self.expressions) if isinstance(node, FoldResult))
        return list(dict.fromkeys(found))

    def accesses(self) -> list[Load]:
        """The memory accesses: first the store, then the loads."""
        return [each for each in loads(self.expressions) if not isinstance(each.tensor, Table)]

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

        return self.rewritten(Rewriter(values, visit), swap(self.axes))

    def signature(self) -> Hashable:
        """A key that is equal for nests that differ only in which tensors they access."""
        numbers: dict[int, int] = {}

        def number(*things: object) -> tuple[int, ...]:
            return tuple(numbers.setdefault(id(each), len(numbers)) for each in things)

        def describe(node: Expr) -> Hashable:
            match node:
                case Load(tensor=Table() as table):
                    return table.values.tobytes(), table.shape
                case Load():
                    return number(node.tensor)
                case FoldResult(fold=fold):
                    return node.index, number(*fold.axes, *fold.accumulators), sizes(fold.axes)
                case Call():
                    return node.primitive
                case _:
                    return repr(node.value) if isinstance(node, Const) else None

        head = number(*self.axes), sizes(self.axes), self.is_serial
        body = [(describe(n), n.dtype, number(n, *n.operands)) for n in walk(self.expressions)]
        return head, *body, number(self.value)


def table_axes(value: Expr) -> set[Var]:
    return {v for each in loads([value]) if isinstance(each.tensor, Table) for v in each.free}


def size(axis: Var) -> int:
    return cast(int, axis.extent)


def sizes(axes: Iterable[Var]) -> tuple[int, ...]:
    return tuple(map(size, axes))


def count(axes: Iterable[Var]) -> int:
    return math.prod(sizes(axes))


def shape_of(tensor: Tensor) -> tuple[int, ...]:
    return cast(tuple[int, ...], tensor.shape)


def itemsize(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def address(access: Load) -> Affine:
    """The linear index of an access to a flat tensor."""
    return to_affine(access.operands[0])


def stride(access: Load, axis: Var) -> int | None:
    """The stride of a flat access along `axis`, in elements, or `None` if it is not constant."""
    step = 0
    for atom, coefficient in address(access).terms.items():
        if isinstance(atom, Symbol) and node_of(atom) is axis:
            step = coefficient
        elif any(axis in node_of(each).free for each in Affine({atom: 1}).symbols()):
            return None
    return step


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
