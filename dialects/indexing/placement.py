"""`Placement` is an index map applied to a shape. `Move` is a copy into or out of one."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from xdsl.ir.affine import AffineDimExpr

from ..core.affine import Affine
from ..errors import Error
from .index_map import IndexMap, Shape, closed
from .search import maximize


@dataclass(frozen=True)
class Placement:
    """An injective index map from a tensor of `shape` into a tensor of `extents`."""

    index_map: IndexMap
    shape: Shape
    extents: Shape

    @staticmethod
    def of(index_map: IndexMap, shape: Shape, extents: Shape | None = None) -> Placement:
        """A cached placement, whose derived facts are shared. `extents` defaults to the map's."""
        return _shared(index_map, shape, extents)

    @staticmethod
    def identity(shape: Sequence[int | None]) -> Placement:
        return _identity(tuple(shape))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.index_map, self.shape, self.extents))

    @cached_property
    def _values(self) -> tuple[Affine, ...]:
        sizes = enumerate(closed(self.shape))
        indices = [Affine.symbol(axis, 0, max(size - 1, 0)) for axis, size in sizes]
        return tuple(Affine() + value for value in self.index_map.map_indices(indices))

    @cached_property
    def key(self) -> Hashable:
        """A value that is equal for placements which give the same tensor, however spelled."""
        if self.is_identity:
            return (self.shape, self.extents)
        return (self.shape, self.extents, self._values)

    @cached_property
    def pads(self) -> bool:
        """Whether there is padding. An empty axis counts as `?`, so that it hides no padding."""
        shape, extents = ([size or None for size in sizes] for sizes in (self.shape, self.extents))
        return self.index_map.pads(shape, extents)

    @cached_property
    def is_identity(self) -> bool:
        return self.shape == self.extents and self.agrees(Placement.identity(self.shape))

    @cached_property
    def open_axes(self) -> dict[int, int] | None:
        """The new position of each `?` axis, or `None` if one is split, fused or shifted."""
        moved: dict[int, int] = {}
        for position, (result, extent) in enumerate(zip(self.index_map.results, self.extents)):
            if extent is None:
                if not isinstance(result, AffineDimExpr):
                    return None
                moved[result.position] = position
        return moved if len(moved) == self.shape.count(None) else None

    def agrees(self, other: Placement) -> bool:
        """Whether the two are proven to put every element in the same position."""
        if (self.shape, self.extents) != (other.shape, other.extents):
            return False
        if self._values == other._values:
            return True
        if self.open_axes != other.open_axes:  # Open axes matter even if the tensor has no element.
            return False
        gaps = [ours - theirs for ours, theirs in zip(self._values, other._values)]
        return all(self._stays(gap, 0, 0) for gap in gaps)

    def then(self, other: Placement) -> Placement | None:
        """This placement followed by `other`, or `None` if no single map expresses that."""
        return _compose(self, other)

    @cached_property
    def inverse(self) -> Placement | None:
        """The inverse, if there is no padding and the map is not irregular."""
        if self.pads or not self.index_map.has_inverse(self.shape):
            return None
        return _fitted(self.index_map.inverse(self.shape), self.extents, self.shape)

    def inside(self, other: Placement) -> Placement | None:
        """This placement as a map from `other`'s logical shape, or `None`.

        That exists only if every position of an element here holds an element under `other` too.
        """
        if self.agrees(other):
            return Placement.identity(self.shape)
        if not other.index_map.has_inverse(other.shape) or self.open_axes is None:
            return None
        back, _ = other.index_map.non_surjective_inverse(other.shape)
        inner = self.then(Placement(back, self.extents, other.shape))
        if inner is None or not all(self._stays(v, 0, 1 << 63) for v in inner._values):
            return None
        forth = inner.then(other)
        return inner if forth and forth.agrees(self) else None

    def reordered_as(self, other: Placement) -> Placement | None:
        """The reordering that turns this placement's tensor into `other`'s, if there is one."""
        if self.open_axes is None or not self.index_map.has_inverse(self.shape):
            return None
        back, _ = self.index_map.non_surjective_inverse(self.shape)
        with suppress(Error):  # This tensor's padding may have no place in the other.
            across = _tidy(back.compose(other.index_map), self.extents)
            across.check(self.extents)
            found = _fitted(across, self.extents, other.extents)
            if found and not found.pads and found.open_axes is not None:
                both = self.then(found)
                return found if both and both.agrees(other) else None
        return None

    def _stays(self, value: Affine, low: int, high: int) -> bool:
        if 0 in self.shape or (low <= value.low and value.high <= high):
            return True
        with suppress(Error):  # The map may be too irregular to tell.
            sizes = closed(self.shape)
            return -maximize(-value, sizes)[0] >= low and maximize(value, sizes)[0] <= high
        return False


@lru_cache(maxsize=4096)
def _shared(index_map: IndexMap, shape: Shape, extents: Shape | None) -> Placement:
    if extents is None:
        return _shared(index_map, shape, index_map.map_shape(shape))
    return Placement(index_map, shape, extents)


@lru_cache(maxsize=4096)
def _identity(shape: Shape) -> Placement:
    return Placement(IndexMap.from_axes(range(len(shape))), shape, shape)


@lru_cache(maxsize=16384)
def _compose(first: Placement, second: Placement) -> Placement | None:
    assert first.extents == second.shape
    if first.index_map.is_identity and first.shape == first.extents:
        return second
    reorders = any(p.index_map.permutation is not None and not p.pads for p in (first, second))
    if not reorders and (first.open_axes is None or second.open_axes is None):
        return None  # The extents at run time could shrink.
    with suppress(Error):  # The composition is past a limit.
        both = first.index_map.compose(second.index_map)
        return _fitted(_tidy(both, first.shape), first.shape, second.extents) or _fitted(
            both, first.shape, second.extents
        )
    return None


def _tidy(index_map: IndexMap, shape: Shape) -> IndexMap:
    """Simplifies a map by the sizes of fused axes only, so that a lone block stays `c // 4`."""
    tied = {axis for r in index_map.results if len(r.used_dims()) > 1 for axis in r.used_dims()}
    sizes = [max(n, 2) if a in tied and n is not None else None for a, n in enumerate(shape)]
    return index_map.simplify(sizes)


def _fitted(index_map: IndexMap, shape: Shape, extents: Shape) -> Placement | None:
    needs = index_map.map_shape(shape)
    return Placement.of(index_map, shape, extents) if fits(needs, extents) else None


def fits(needed: Shape, extents: Shape) -> bool:
    """Whether `extents` is `needed`, with known sizes perhaps widened."""
    return len(needed) == len(extents) and all(
        need == extent if need is None or extent is None else need <= extent
        for need, extent in zip(needed, extents)
    )


@dataclass(frozen=True, eq=False)
class Fill:
    """A number for padding. NaN equals itself, and -0.0 differs from 0.0."""

    value: float

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fill) and repr(self.value) == repr(other.value)

    def __hash__(self) -> int:
        return hash(repr(self.value))


@dataclass(frozen=True)
class Move:
    """A copy of a tensor into a placement or, with `restores`, back out of it."""

    placement: Placement
    restores: bool = False
    pad: Fill | None = None
    """The value that a transform writes to the padding. `None` leaves it unspecified."""

    @property
    def result_shape(self) -> Shape:
        return self.placement.shape if self.restores else self.placement.extents

    @property
    def key(self) -> Hashable:
        return (self.placement.key, self.restores, self.pad if self.placement.pads else None)

    def plainest(self) -> Move:
        """The canonical form: a restore that drops no padding becomes a transform."""
        if self.placement.pads:
            return self
        if self.restores and (inverse := self.placement.inverse):
            return Move(inverse)
        return self if self.pad is None else replace(self, pad=None)

    def then(self, other: Move) -> Move | None:
        """The one move that gives the same tensor as these two, padding included."""
        first, second = self.plainest(), other.plainest()
        a, b = first.placement, second.placement
        if not first.restores and not second.restores:
            pads = {first.pad, second.pad} - {None}
            both = a.then(b) if len(pads) < 2 else None
            return both and Move(both, pad=next(iter(pads), None))
        if first.restores and second.restores:
            both = b.then(a)
        elif second.restores:
            if (both := b.inside(a)) is None and (inner := a.inside(b)):
                return Move(inner, pad=first.pad).plainest()
        elif second.pad is None and a.agrees(b):
            both = Placement.identity(a.extents)
        else:
            both = b.inverse and b.inverse.then(a)
        return both and Move(both, restores=True).plainest()
