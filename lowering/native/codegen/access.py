"""Emits a tile's loads and stores: contiguous vectors if possible, else shuffles or gathers."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

from ....dialects.core.affine import Affine, Quotient, Symbol
from ....dialects.te.expr import Expr, Load, Tensor, Var
from ....dialects.te.simplify import from_affine, node_of
from ..planning.nest import address, itemsize, sole_variable
from .code import BYTE, I32, I64, Code, Value, constant, ir, shaped_like, stored_type
from .tile import Point, Span, TileScope

_LONGEST_SHUFFLED_STRIDE = 4


@dataclass(frozen=True)
class Address:
    """The address of a vector's first lane, as a pointer and a constant number of elements."""

    base: Value
    offset: int
    steps: Mapping[Var, int]
    """The stride within the tile, for each variable whose stride is constant."""
    jumps: tuple[tuple[int, int], ...] = ()
    """`(run, jump)`: after every `run` lanes, it also moves by `jump`."""

    def lane_offsets(self, axis: Var, lanes: int) -> tuple[int, ...]:
        step = self.steps.get(axis, 0)
        return tuple(
            lane * step + sum(lane // run * jump for run, jump in self.jumps)
            for lane in range(lanes)
        )


class Memory:
    def __init__(
        self,
        code: Code,
        pointers: Mapping[Tensor, Value],
        evaluate: Callable[[TileScope, Expr, Point], Value],
    ) -> None:
        self.code, self.builder = code, code.builder
        self.pointers, self.evaluate = pointers, evaluate
        self._addresses: dict[Expr, Affine] = {}

    def locate(self, scope: TileScope, access: Load, point: Point) -> Address | None:
        """The access's address, or `None` if its lanes are not at constant offsets from it."""
        if access not in self._addresses:
            self._addresses[access] = address(access)
        position = self._addresses[access]
        terms: list[tuple[Value, int]] = []
        steps: dict[Var, int] = {}
        jumps: list[tuple[int, int]] = []
        offset = position.constant
        for atom, weight in position.terms.items():
            if isinstance(atom, Symbol):
                node = node_of(atom)
                if isinstance(node, Var) and node in scope.spans:
                    terms.append((scope.spans[node].start, weight))
                    steps[node] = steps.get(node, 0) + weight
                    continue
            elif (axis := sole_variable(atom.operand)) is not None and axis in scope.spans:
                span, run = scope.spans[axis], atom.divisor
                if isinstance(atom, Quotient) and span.alignment % run == 0:
                    terms.append((self._quotient(scope, span, run), weight))
                    if (
                        axis is not scope.lane_axis
                        or scope.lanes % run == 0
                        or run % scope.lanes == 0
                    ):
                        offset += point.get(axis, 0) // run * weight
                        jumps += [(run, weight)] * (axis is scope.lane_axis and run < scope.lanes)
                        continue
                    return None
                if span.alignment == run:
                    steps[axis] = steps.get(axis, 0) + weight
                    continue
            node = from_affine(Affine({atom: 1}))
            if scope.is_vector(node):
                return None
            terms.append((self.evaluate(scope, node, point), weight))
        offset += sum(n * point.get(axis, 0) for axis, n in steps.items())
        return Address(self._base(scope, access, terms), offset, steps, tuple(jumps))

    def _quotient(self, scope: TileScope, span: Span, divisor: int) -> Value:
        if (key := ("quotient", id(span.start), divisor)) not in scope.known:
            scope.known[key] = self.builder.udiv(span.start, I64(divisor), flags=["exact"]), span
        return scope.known[key][0]

    def _base(self, scope: TileScope, access: Load, terms: list[tuple[Value, int]]) -> Value:
        terms = [(v, n) for v, n in terms if not (isinstance(v, ir.Constant) and v.constant == 0)]
        key = id(access.tensor), frozenset((id(value), weight) for value, weight in terms)
        if key not in scope.known:
            pointer, element = self.pointers[access.tensor], stored_type(access.dtype)
            for value, weight in sorted(terms, key=lambda term: -abs(term[1])):
                pointer = self.code.offset(pointer, self.builder.mul(value, I64(weight)), element)
            scope.known[key] = pointer, terms  # holding `terms` keeps their ids unique
        return scope.known[key][0]

    def pointer(self, access: Load, place: Address, further: int = 0) -> Value:
        return self.code.offset(place.base, place.offset + further, stored_type(access.dtype))

    def start(self, scope: TileScope, access: Load, point: Point) -> Value:
        """The address of the first lane, for an access that needs no gather."""
        place = self.locate(scope, access, point)
        assert place is not None
        return self.pointer(access, place)

    def load(self, scope: TileScope, access: Load, point: Point) -> Value:
        element = stored_type(access.dtype)
        if (place := self.locate(scope, access, point)) is None:
            indices = self.evaluate(scope, access.operands[0], point)
            base = self.pointers[access.tensor]
            value = self.code.gather(base, indices, element, scope.active_lanes(point))
        else:
            value = self._load_once(scope, access, place, point)
        if access.dtype == "bool":
            return self.builder.icmp_unsigned("!=", value, constant(value.type, 0))
        return value

    def _load_once(self, scope: TileScope, access: Load, place: Address, point: Point) -> Value:
        """Loads each address once, although overlapping windows reach it by different indices."""
        code, element, axis = self.code, stored_type(access.dtype), scope.lane_axis
        offsets: tuple[int, ...] = ()
        if axis is not None and scope.is_vector(access):
            offsets = place.lane_offsets(axis, scope.active_lanes(point))
        lanes = scope.lanes if offsets else 0

        def key(further: int = 0) -> Hashable:
            return id(place.base), place.offset + further, offsets, lanes

        if key() in scope.known:
            return scope.known[key()]
        along = [a for a, n in place.steps.items() if n == 1 and 1 < scope.spans[a].length <= lanes]
        row = next((each for each in along if each is not axis), None)
        if not offsets:
            value = self.builder.load(self.pointer(access, place), align=1, typ=element)
        elif offsets == tuple(range(len(offsets))):
            value = code.load(self.pointer(access, place), element, lanes, len(offsets))
        elif row is not None and abs(offsets[-1]) >= _LONGEST_SHUFFLED_STRIDE * len(offsets):
            first, length = -point.get(row, 0), scope.spans[row].length
            starts = [self.pointer(access, place, first + each) for each in offsets]
            read = [code.load(start, element, lanes, length) for start in starts]
            turned = code.transpose(read + [read[0].type(ir.Undefined)] * (lanes - len(read)))
            scope.known.update((key(first + index), turned[index]) for index in range(length))
            value = turned[-first]
        else:
            value = self._load_scattered(access, place, offsets, lanes)
        scope.known[key()] = value
        return value

    def _load_scattered(
        self, access: Load, place: Address, offsets: Sequence[int], lanes: int
    ) -> Value:
        element, lowest = stored_type(access.dtype), min(offsets)
        if (reach := max(offsets) - lowest) < _LONGEST_SHUFFLED_STRIDE * lanes:
            start, width = self.pointer(access, place, lowest), 1 << reach.bit_length()
            run = self.code.load(start, element, width, reach + 1)
            picks = [each - lowest for each in offsets]
            return self.code.shuffle(run, run, picks + [0] * (lanes - len(picks)))
        value = constant(ir.VectorType(element, lanes), 0)
        for lane, offset in enumerate(offsets):
            one = self.builder.load(self.pointer(access, place, offset), align=1, typ=element)
            value = self.builder.insert_element(value, one, I32(lane))
        return value

    def as_stored(self, scope: TileScope, access: Load, value: Value) -> Value:
        """Widens booleans to bytes, and splats a scalar if the tile is vectorised."""
        if access.dtype == "bool":
            value = self.builder.zext(value, shaped_like(BYTE, value))
        return value if scope.lane_axis is None else self.code.splat(value, scope.lanes)

    def store(
        self, scope: TileScope, access: Load, point: Point, value: Value, streams: bool
    ) -> None:
        """With `streams`, whole vectors get non-temporal stores, and must be aligned."""
        builder, place = self.builder, self.locate(scope, access, point)
        assert place is not None
        value = self.as_stored(scope, access, value)
        if scope.lane_axis is None:
            builder.store(value, self.pointer(access, place), align=1)
            return
        active = scope.active_lanes(point)
        if (step := place.steps[scope.lane_axis]) != 1:
            for lane in range(active):
                one = builder.extract_element(value, I32(lane))
                builder.store(one, self.pointer(access, place, lane * step), align=1)
        elif streams and active == scope.lanes:
            width = scope.lanes * itemsize(access.dtype)
            self.code.stream(value, self.pointer(access, place), width)
        else:
            self.code.store(value, self.pointer(access, place), active)
