"""Emits a tile's loads and stores: contiguous vectors if possible, else shuffles or gathers."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from ....dialects.core.affine import Affine, Atom, Quotient, Remainder, Symbol
from ....dialects.core.sizes import SizeLike, affine_of
from ....dialects.te.expr import Expr, Load, Tensor, Var, per_node
from ....dialects.te.simplify import from_affine
from ..planning.nest import address, address_terms, itemsize, per_byte, sole_variable
from ..scheduling.schedule import lanes_for
from ..scheduling.scheduler import LONGEST_SHUFFLED_STRIDE
from . import ir
from .code import Code, stored_type, vector_constant
from .ir import BYTE, I32, I64, IrValue, Type, shaped_like
from .primitives.narrow import unpack
from .sizes import Sizes
from .tile import Point, Span, TileScope, offsets_along

_ONE = I64(1)


class Address(NamedTuple):
    """The address of a vector's first lane, as a pointer and a constant number of elements."""

    base: IrValue
    offset: int
    steps: Mapping[Var, int]
    """The stride within the tile, for each variable whose stride is constant."""
    jumps: tuple[tuple[int, int], ...] = ()
    """Pairs `(run, jump)`: after every `run` lanes, the address also moves by `jump`."""
    open_step: SizeLike | None = None
    """The stride from lane to lane, if that is open."""
    is_exact: bool = True
    """False if `base` may have been rounded to a byte, in a tensor whose elements share bytes."""

    def lane_offsets(self, axis: Var, lanes: int) -> tuple[int, ...]:
        return _lane_offsets(self.steps.get(axis, 0), self.jumps, lanes)

    def is_run(self, axis: Var | None, lanes: int) -> bool:
        """Whether the lanes are adjacent elements, from exactly this address on."""
        is_known = self.is_exact and self.open_step is None
        return is_known and axis is not None and self.lane_offsets(axis, lanes) == (*range(lanes),)


@lru_cache(maxsize=256)
def _lane_offsets(step: int, jumps: tuple[tuple[int, int], ...], lanes: int) -> tuple[int, ...]:
    return tuple(n * step + sum(n // run * jump for run, jump in jumps) for n in range(lanes))


@per_node
def _atoms(access: Load) -> list[tuple[Atom, SizeLike, Var | None, Expr]]:
    """For each term of an address: the atom, its stride, its sole variable, and its formula."""

    def describe(atom: Atom, stride: SizeLike):
        alone = Affine({atom: 1})
        axis = sole_variable(alone if isinstance(atom, Symbol) else atom.operand)
        return atom, stride, axis, from_affine(alone)

    return [describe(*each) for each in address_terms(access)[0].items()]


@per_node
def _uneven_axes(access: Load) -> set[Var]:
    """The variables that move an address other than by a constant stride."""
    axes = set[Var]()
    for atom, stride, axis, node in _atoms(access):
        if axis is None:
            axes |= node.free
        elif not (isinstance(atom, Symbol) and isinstance(stride, int)):
            axes.add(axis)
    return axes


class Memory:
    def __init__(
        self,
        code: Code,
        pointers: Mapping[Tensor, IrValue],
        sizes: Sizes,
        evaluate: Callable[[TileScope, Expr, Point], IrValue],
    ) -> None:
        self.code, self.builder = code, code.builder
        self.pointers, self.sizes, self.evaluate = pointers, sizes, evaluate

    def locate(self, scope: TileScope, access: Load, point: Point) -> Address | None:
        """The access's address, or `None` if its lanes are not at regular offsets from it."""
        uneven = scope.free(access) if scope.carried else _uneven_axes(access)
        spans = id(scope.lane_axis), scope.lanes, *map(scope.spans.get, access.free)
        key = access, offsets_along(uneven, point), spans
        if key not in scope.known:
            scope.known[key] = self._origin(scope, access, point)
        if (origin := scope.known[key]) is None:
            return None
        base, offset, steps, *rest = origin
        for axis, step in steps.items():
            offset += step * point.get(axis, 0)
        return Address(base, offset, steps, *rest)

    def _origin(self, scope: TileScope, access: Load, point: Point) -> Address | None:
        """The address before the constant strides are added, which many points of a tile share."""
        start = address_terms(access)[1]
        offset = affine_of(start).constant
        terms: list[tuple[IrValue, SizeLike]] = [] if start == offset else [(_ONE, start - offset)]
        steps: dict[Var, SizeLike] = {}
        jumps: list[tuple[int, int]] = []
        for atom, weight, axis, node in _atoms(access):
            if axis is not None and (span := scope.spans.get(axis)):
                run, is_lanes = getattr(atom, "divisor", 0), axis is scope.lane_axis
                # The terms of an unrolled sum are points past the end of its span.
                reach = max(span.length, point.get(axis, 0) + 1)
                is_in_one_run = reach <= span.alignment and run % span.alignment == 0
                if isinstance(atom, Symbol) or is_in_one_run:
                    if isinstance(atom, Symbol):
                        terms.append((span.start, weight))
                    elif isinstance(atom, Quotient) or span.alignment != run:
                        terms.append((self._divided(span, atom), weight))
                    if not isinstance(atom, Quotient):
                        steps[axis] = steps.get(axis, 0) + weight
                    continue
                if isinstance(atom, Quotient) and span.alignment % run == 0:
                    if is_lanes and scope.lanes % run and run % scope.lanes:
                        return None
                    if isinstance(weight, int):
                        terms.append((self._divided(span, atom), weight))
                        offset += point.get(axis, 0) // run * weight
                        jumps += [(run, weight)] * (is_lanes and run < scope.lanes)
                        continue
            if scope.is_vector(node):
                return None
            terms.append((self.evaluate(scope, node, point), weight))
        fixed = {axis: step for axis, step in steps.items() if isinstance(step, int)}
        opened = {axis: step for axis, step in steps.items() if axis not in fixed}
        terms += [(_ONE, n * point[axis]) for axis, n in opened.items() if point.get(axis)]
        open_step = None if scope.lane_axis is None else opened.get(scope.lane_axis)
        if jumps and open_step is not None:
            return None
        if (key := (id(access.tensor), *terms)) not in scope.known:
            scope.known[key] = self._base(access, terms)
        is_exact = _in_whole_bytes(scope, access, terms)
        return Address(scope.known[key], offset, fixed, tuple(jumps), open_step, is_exact)

    def _divided(self, span: Span, atom: Quotient | Remainder) -> IrValue:
        """The quotient or the remainder at the start of a span."""
        builder, divisor = self.builder, I64(atom.divisor)
        with builder.hoisted(span.start):
            if isinstance(atom, Remainder):
                return builder.urem(span.start, divisor)
            divide = builder.udiv if span.alignment % atom.divisor else builder.udiv_exact
            return divide(span.start, divisor)

    def _base(self, access: Load, terms: list[tuple[IrValue, SizeLike]]) -> IrValue:
        """Adds the terms outermost first, so that each loop adds only its own."""
        pointer, element = self.pointers[access.tensor], stored_type(access.dtype)
        for value, weight in sorted(terms, key=lambda term: term[0].depth):
            if value.constant != 0:
                stride = self.sizes.value(weight)
                with self.builder.hoisted(pointer, value):
                    distance = self._byte_of(access, self.builder.mul(value, stride))
                    pointer = self.code.offset(pointer, distance, element)
        return pointer

    def pointer(self, access: Load, place: Address, further: int = 0) -> IrValue:
        distance = (place.offset + further) // per_byte(access)
        return self.code.offset(place.base, distance, stored_type(access.dtype))

    def _byte_of(self, access: Load, index: IrValue) -> IrValue:
        """The index of the byte that holds an element, if elements share bytes."""
        shift = per_byte(access).bit_length() - 1
        return self.builder.ashr(index, index.type(shift)) if shift else index

    def start(self, scope: TileScope, access: Load, point: Point) -> IrValue:
        """The address of the first lane, for an access that needs no gather."""
        place = self.locate(scope, access, point)
        assert place is not None
        return self.pointer(access, place)

    def load(self, scope: TileScope, access: Load, point: Point) -> IrValue:
        element = stored_type(access.dtype)
        place = self.locate(scope, access, point)
        if per_byte(access) > 1:
            return self._load_packed(scope, access, place, point)
        if place is None:
            row, indices = (self.evaluate(scope, e, point) for e in _row_and_lanes(scope, access))
            base = self.code.offset(self.pointers[access.tensor], row, element)
            value = self.code.gather(base, indices, element, scope.active_lanes(point))
        else:
            value = self._load_once(scope, access, place, point)
        if access.dtype == "bool":
            return self.builder.icmp_unsigned("!=", value, value.type(0))
        return value

    def _load_packed(
        self, scope: TileScope, access: Load, place: Address | None, point: Point
    ) -> IrValue:
        """Loads elements that share bytes, and gives each a byte of its own."""
        code, builder, axis = self.code, self.builder, scope.lane_axis
        count, is_vector = per_byte(access), scope.is_vector(access)
        active = scope.active_lanes(point) if is_vector else 1
        if is_vector and place and isinstance(active, int) and place.is_run(axis, active):
            first = place.offset % count
            room, needed = (-(-(first + each) // count) for each in (scope.lanes, active))
            run = unpack(
                code, code.load(self.pointer(access, place), BYTE, room, needed), 8 // count
            )
            return code.shuffle(run, run, range(first, first + scope.lanes))
        index, base = self.evaluate(scope, access.operands[0], point), self.pointers[access.tensor]
        if is_vector:
            held = code.gather(base, self._byte_of(access, index), BYTE, active)
        else:
            held = builder.load(code.offset(base, self._byte_of(access, index)), BYTE, align=1)
        within = builder.and_(builder.trunc(index, held.type), held.type(count - 1))
        moved = builder.lshr(held, builder.mul(within, held.type(8 // count)))
        return builder.and_(moved, held.type((1 << 8 // count) - 1))

    def _load_once(self, scope: TileScope, access: Load, place: Address, point: Point) -> IrValue:
        """Loads each address once, although overlapping windows reach it by different indices."""
        code, element, axis = self.code, stored_type(access.dtype), scope.lane_axis
        offsets: tuple[int, ...] = ()
        active = lanes = 0
        if axis is not None and scope.is_vector(access):
            active, lanes = scope.active_lanes(point), scope.lanes
            offsets = place.lane_offsets(axis, active if isinstance(active, int) else lanes)
        open_step = place.open_step

        def key(further: int = 0) -> Hashable:
            return id(place.base), place.offset + further, offsets, lanes, open_step, active

        if key() in scope.known:
            return scope.known[key()]
        start = partial(self.pointer, access, place)
        is_far = open_step is not None or (
            offsets and abs(offsets[-1]) >= LONGEST_SHUFFLED_STRIDE * len(offsets)
        )
        if not offsets:
            value = self.builder.load(start(), element, align=1)
        elif open_step is None and offsets == tuple(range(len(offsets))):
            value = code.load(start(), element, lanes, active)
        elif is_far and (run := _run_across(scope, place, point)):
            first, length = run
            starts = [start(first + each) for each in offsets]
            if open_step is not None:
                jumps = (self.sizes.value(open_step * lane) for lane in range(lanes))
                starts = [code.offset(*each, element) for each in zip(starts, jumps)]
            read = [code.load(each, element, lanes, length) for each in code.before(active, starts)]
            turned = code.transpose(read + [ir.undefined(read[0].type)] * (lanes - len(read)))
            scope.known.update((key(first + index), turned[index]) for index in range(length))
            value = turned[-first]
        elif open_step is not None:
            value = self._load_strided(start(), element, open_step, lanes, active)
        elif not isinstance(active, int):
            value = self._load_first(start(), element, offsets, active)
        else:
            value = self._load_scattered(access, place, offsets, lanes)
        scope.known[key()] = value
        return value

    def _load_first(
        self, start: IrValue, element: Type, offsets: Sequence[int], active: IrValue
    ) -> IrValue:
        """Loads the lanes before the end of an open loop: as one run, if they are near enough."""
        code, builder, places = self.code, self.builder, vector_constant(I64, offsets)
        is_rising = offsets[0] == 0 and list(offsets) == sorted(offsets)
        if not is_rising or offsets[-1] >= LONGEST_SHUFFLED_STRIDE * len(offsets):
            return code.gather(start, places, element, active)
        last = builder.extract_element(places, builder.sub(active, _ONE))
        run = code.load(start, element, 1 << offsets[-1].bit_length(), builder.add(last, _ONE))
        return code.shuffle(run, run, offsets)

    def _load_strided(
        self, start: IrValue, element: Type, step: SizeLike, lanes: int, active: int | IrValue
    ) -> IrValue:
        """Loads with an open stride. A broadcast's or a slice's is mostly 1, which is a run."""
        code, builder, known = self.code, self.builder, affine_of(step)

        def otherwise() -> list[IrValue]:
            if (known.low, known.high) == (0, 1):
                return [code.splat(builder.load(start, element, align=1), lanes)]
            return [code.gather(start, self._lane_indices(step, lanes), element, active)]

        if known.low >= 0 and known.high > 1:  # This is the length of a row.
            return otherwise()[0]
        is_run = builder.icmp_signed("==", self.sizes.value(step), _ONE)
        return code.either(is_run, lambda: [code.load(start, element, lanes, active)], otherwise)[0]

    def _lane_indices(self, step: SizeLike, lanes: int) -> IrValue:
        steps = self.code.splat(self.sizes.value(step), lanes)
        return self.builder.mul(steps, vector_constant(I64, range(lanes)))

    def _load_scattered(
        self, access: Load, place: Address, offsets: Sequence[int], lanes: int
    ) -> IrValue:
        element, lowest = stored_type(access.dtype), min(offsets)
        if (reach := max(offsets) - lowest) < LONGEST_SHUFFLED_STRIDE * lanes:
            start, width = self.pointer(access, place, lowest), 1 << reach.bit_length()
            run = self.code.load(start, element, width, reach + 1)
            picks = [each - lowest for each in offsets]
            return self.code.shuffle(run, run, picks + [0] * (lanes - len(picks)))
        value = ir.vector(element, lanes)(0)
        for lane, offset in enumerate(offsets):
            one = self.builder.load(self.pointer(access, place, offset), element, align=1)
            value = self.builder.insert_element(value, one, I32(lane))
        return value

    def as_stored(self, scope: TileScope, access: Load, value: IrValue) -> IrValue:
        """Widens booleans to bytes, and splats a scalar if the tile is vectorised."""
        if access.dtype == "bool":
            value = self.builder.zext(value, shaped_like(BYTE, value))
        return value if scope.lane_axis is None else self.code.splat(value, scope.lanes)

    def store(
        self, scope: TileScope, access: Load, point: Point, value: IrValue, streams: bool
    ) -> None:
        """Stores a value. With `streams`, whole vectors are non-temporal, and must be aligned."""
        builder, place = self.builder, self.locate(scope, access, point)
        assert place is not None
        value = self.as_stored(scope, access, value)
        if scope.lane_axis is None:
            builder.store(value, self.pointer(access, place), align=1)
            return
        active = scope.active_lanes(point)
        step = place.steps.get(scope.lane_axis, 0) if place.open_step is None else place.open_step
        if step != 1 and not (isinstance(step, int) and isinstance(active, int)):
            indices = self._lane_indices(step, scope.lanes)
            self.code.scatter(value, self.pointer(access, place), indices, active)
        elif isinstance(step, int) and isinstance(active, int) and step != 1:
            for lane in range(active):
                one = builder.extract_element(value, I32(lane))
                builder.store(one, self.pointer(access, place, lane * step), align=1)
        elif streams and active == scope.lanes:
            width = scope.lanes * itemsize(access.dtype)
            self.code.stream(value, self.pointer(access, place), width)
        else:
            self.code.store(value, self.pointer(access, place), active)

    def store_interleaved(
        self, scope: TileScope, access: Load, point: Point, values: Sequence[IrValue]
    ) -> None:
        """Stores the first lanes of all the values side by side, then the second, and so on."""
        code, builder, lanes, count = self.code, self.builder, scope.lanes, len(values)
        values = [self.as_stored(scope, access, each) for each in values]
        whole = code.joined([*values, *values][: lanes_for(count, 2 * count)])
        start, active = self.start(scope, access, point), scope.active_lanes(point)
        for first in range(0, count * (active if isinstance(active, int) else lanes), lanes):
            picks = [n % count * lanes + n // count for n in range(first, first + lanes)]
            if isinstance(active, int):
                left = min(lanes, active * count - first)
            else:
                left = builder.sub(builder.mul(active, I64(count)), I64(first))
            pointer = code.offset(start, first, whole.type.element)
            code.store(code.shuffle(whole, whole, picks), pointer, left)


def _row_and_lanes(scope: TileScope, access: Load) -> tuple[Expr, Expr]:
    """The part of an address that the lanes share, and the rest, which rows may share."""
    whole = address(access)
    moving = {a: n for a, n in whole.terms.items() if scope.is_vector(from_affine(Affine({a: 1})))}
    return from_affine(whole - Affine(moving)), from_affine(Affine(moving))


def _run_across(scope: TileScope, place: Address, point: Point) -> tuple[int, int] | None:
    """The adjacent elements that a tile reads for one lane: their offset from here, and number."""
    first, length = 0, 1
    for axis, step in sorted(place.steps.items(), key=lambda each: each[1]):
        # The terms of an unrolled sum are points past the end of its span, so no run holds them.
        at, span = point.get(axis, 0), scope.spans[axis].length
        fits = at < span and length * span <= scope.lanes
        if axis is not scope.lane_axis and step == length and fits:
            first, length = first - at * step, length * span
    return (first, length) if length > 1 else None


def _in_whole_bytes(
    scope: TileScope, access: Load, terms: Sequence[tuple[IrValue, SizeLike]]
) -> bool:
    if (count := per_byte(access)) == 1:
        return True
    alignments = {id(span.start): span.alignment for span in scope.spans.values()}
    return all(weight * _multiple_of(value, alignments) % count == 0 for value, weight in terms)


def _multiple_of(value: IrValue, alignments: Mapping[int, int]) -> int:
    return alignments.get(id(value), 1) if value.constant is None else value.constant
