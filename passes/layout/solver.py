"""Minimises a sum of small cost tables by eliminating one variable at a time.

Eliminating a variable replaces the tables that mention it by one table over its neighbours. A
network is little more than a chain, so those tables stay small and the result is exact.

Costs are complex, because NumPy orders complex numbers lexicographically: the real part is the
cost proper, and the imaginary part breaks ties.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from math import inf, prod
from string import ascii_letters

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...dialects.core.limits import MAX_PLANNING_TABLE

Costs = NDArray[np.complex128]


@dataclass(frozen=True, eq=False)
class _CostTable:
    scope: tuple[int, ...]
    """The variable of each axis, in increasing order."""
    costs: Costs

    def given(self, variable: int, value: int) -> _CostTable:
        rest = tuple(v for v in self.scope if v != variable)
        return _CostTable(rest, np.asarray(self.costs.take(value, self.scope.index(variable))))


@dataclass
class Problem:
    """Variables are numbered from 0, and so are the values of each."""

    sizes: list[int] = field(default_factory=list[int])
    _tables: list[_CostTable] = field(default_factory=list[_CostTable])

    def add_variable(self, size: int) -> int:
        self.sizes.append(size)
        return len(self.sizes) - 1

    def add_costs(self, scope: Sequence[int], costs: ArrayLike) -> None:
        """Adds a table with one axis for each entry of `scope`, in which a variable may repeat."""
        order = sorted(set(scope))
        if free := tuple(each for each in order if self.sizes[each] > 1):
            axes = "".join(ascii_letters[order.index(each)] for each in scope)
            table: Costs = np.einsum(
                f"{axes}->{ascii_letters[: len(order)]}", np.asarray(costs, np.complex128)
            )
            self._tables.append(_CostTable(free, table.reshape([self.sizes[v] for v in free])))

    def rank(self, values: Sequence[int]) -> tuple[float, float]:
        """Orders assignments by their cost."""
        total = sum(complex(t.costs[tuple(values[v] for v in t.scope)]) for t in self._tables)
        return total.real, total.imag

    def minimize(
        self, guesses: Iterable[Sequence[int]], limit: int | None = None
    ) -> tuple[list[int], bool]:
        """Returns the best value of each variable, and whether the result is proven optimal.

        If every elimination would need a table larger than `limit`, a variable with many neighbours
        is fixed at its value in the best of the `guesses`. The others are still solved exactly, so
        the result is never worse than a guess.
        """
        if limit is None:  # A small graph can afford larger tables.
            share = MAX_PLANNING_TABLE * 16 // max(len(self.sizes), 16)
            limit = max(share, MAX_PLANNING_TABLE // 64)
        guess = cache(lambda: min(guesses, key=self.rank))
        attempts: list[list[int]] = []
        for small_first in False, True:
            values, is_exact = self._solve(
                _Elimination(self.sizes, self._tables, limit, small_first), guess
            )
            if is_exact:
                return values, True
            attempts.append(values)
        return min(attempts, key=self.rank), False

    def _solve(
        self, graph: _Elimination, guess: Callable[[], Sequence[int]]
    ) -> tuple[list[int], bool]:
        values, is_exact = [0] * len(self.sizes), True
        decisions: list[tuple[int, tuple[int, ...], NDArray[np.intp]]] = []
        while (variable := graph.cheapest()) is not None:
            if graph.table_size(variable) <= graph.limit:
                decisions.append((variable, *graph.eliminate(variable)))
                continue
            crowded = max(graph.neighbours[variable] | {variable}, key=graph.degree)
            values[crowded], is_exact = guess()[crowded], False
            graph.fix(crowded, values[crowded])
        for variable, scope, best in reversed(decisions):
            values[variable] = int(best[tuple(values[v] for v in scope)])
        return values, is_exact


class _Elimination:
    """The variables not yet eliminated, and the cost tables that connect them.

    The next to be eliminated is the one with the smallest table or, with `small_first`, the fewest
    values. Neither order suits every graph.
    """

    def __init__(
        self, sizes: Sequence[int], tables: Sequence[_CostTable], limit: int, small_first: bool
    ) -> None:
        self.sizes, self.limit, self.small_first = sizes, limit, small_first
        self.tables: dict[int, dict[_CostTable, None]] = {v: {} for v in range(len(sizes))}
        self.neighbours: dict[int, set[int]] = {v: set() for v in range(len(sizes))}
        for table in tables:
            self._add(table)
        self.queue = [(self._priority(v), v) for v, found in self.tables.items() if found]
        heapq.heapify(self.queue)

    def degree(self, variable: int) -> int:
        return len(self.neighbours[variable])

    def table_size(self, variable: int) -> float:
        if self.degree(variable) > self.limit.bit_length():
            return inf
        return self.sizes[variable] * prod(self.sizes[v] for v in self.neighbours[variable])

    def cheapest(self) -> int | None:
        while self.queue:
            priority, variable = self.queue[0]
            if variable in self.tables and priority == self._priority(variable):
                return variable
            heapq.heappop(self.queue)
        return None

    def eliminate(self, variable: int) -> tuple[tuple[int, ...], NDArray[np.intp]]:
        """Returns the variable's neighbours, and its best value for each of theirs."""
        rest = tuple(sorted(self.neighbours[variable]))
        scope = sorted([*rest, variable])
        total: Costs = np.zeros([self.sizes[v] for v in scope], np.complex128)
        for table in self._remove(variable):
            total += table.costs.reshape([self.sizes[v] if v in table.scope else 1 for v in scope])
        axis = scope.index(variable)
        self._add(_CostTable(rest, total.min(axis)))
        self._requeue(rest)
        return rest, total.argmin(axis)

    def fix(self, variable: int, value: int) -> None:
        rest = sorted(self.neighbours[variable])
        for table in self._remove(variable):
            self._add(table.given(variable, value))
        self._requeue(rest)

    def _priority(self, variable: int) -> tuple[bool, int, float]:
        size = self.table_size(variable)
        return size > self.limit, self.sizes[variable] * self.small_first, size

    def _add(self, table: _CostTable) -> None:
        for variable in table.scope:
            self.tables[variable][table] = None
            self.neighbours[variable].update(v for v in table.scope if v != variable)

    def _remove(self, variable: int) -> list[_CostTable]:
        tables = list(self.tables.pop(variable))
        for table in tables:
            for other in table.scope:
                if other != variable:
                    del self.tables[other][table]
        for other in self.neighbours.pop(variable):
            self.neighbours[other].remove(variable)
        return tables

    def _requeue(self, variables: Sequence[int]) -> None:
        for variable in variables:
            heapq.heappush(self.queue, (self._priority(variable), variable))
