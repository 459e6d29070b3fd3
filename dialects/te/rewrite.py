"""Walking and rebuilding expressions."""

from collections.abc import Callable, Iterable, Mapping
from operator import is_

from .expr import Call, Const, Expr, FoldResult, Load, Var, as_extent, call, fold_results, load

Visit = Callable[[Expr], Expr]
"""Gives the replacement for a node whose operands have been replaced already."""


class Rewriter:
    """Replaces variables, and passes each rebuilt node through `visit`."""

    def __init__(self, values: Mapping[Var, Expr] | None = None, visit: Visit | None = None):
        self._values = dict(values or {})
        self._visit = visit
        self._done: dict[Expr, Expr] = {}

    def __call__(self, node: Expr) -> Expr:
        if self._visit is None and node.free.isdisjoint(self._values):
            return node
        if isinstance(node, Var):
            return self._values.get(node, node)
        if node not in self._done:
            rebuilt = self._rebuild(node)
            self._done[node] = self._visit(rebuilt) if self._visit else rebuilt
        return self._done[node]

    def entering(
        self, axes: Iterable[Var], bound: Iterable[Var] = ()
    ) -> tuple["Rewriter", list[Var]]:
        """The rewriter for the inside of a loop, and its axes, renewed if their sizes change."""
        values = dict(self._values)
        for variable in bound:
            values.pop(variable, None)
        renewed: list[Var] = []
        for axis in axes:
            values.pop(axis, None)
            if isinstance(axis.extent, Expr) and (size := self(axis.extent)) is not axis.extent:
                # A size may be negative in a branch that is not taken.
                renewed.append(Var(axis.name, 0 if size.high < 0 else as_extent(size)))
                values[axis] = renewed[-1]
            else:
                renewed.append(axis)
        same = len(values) == len(self._values) and all(
            value is self._values.get(key) for key, value in values.items()
        )
        return self if same else Rewriter(values, self._visit), renewed

    def _rebuild(self, node: Expr) -> Expr:
        is_if = isinstance(node, Call) and node.primitive == "if"
        if is_if and isinstance(test := self(node.operands[0]), Const):
            return self(node.operands[1 if test.value else 2])  # without the dead branch
        if isinstance(node, Load | Call):
            operands = list(map(self, node.operands))
            if all(map(is_, operands, node.operands)):
                return node
            if isinstance(node, Load):
                return load(node.tensor, operands)
            return call(node.primitive, *operands, dtype=node.dtype)
        if isinstance(node, FoldResult):
            fold = node.fold
            inside, axes = self.entering(fold.axes, fold.accumulators)
            inits, steps = [self(e) for e in fold.inits], [inside(e) for e in fold.steps]
            return fold_results(axes, fold.accumulators, inits, steps)[node.index]
        return node


def substitute(node: Expr, values: Mapping[Var, Expr]) -> Expr:
    return Rewriter(values)(node)
