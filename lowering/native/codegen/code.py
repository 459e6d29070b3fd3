"""A thin layer over the IR builder: loops, vectors and intrinsics."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial

import numpy as np

from ..planning.cpu import Cpu
from . import ir
from .ir import BIT, BYTE, I32, I64, POINTER, VOID, IrValue, Type

_FLOATS = {"float16": ir.HALF, "float32": ir.FLOAT, "float64": ir.DOUBLE}
_PREFETCH_HINTS = [(I32(write), I32(2), I32(1)) for write in (False, True)]
"""Whether the line will be written, its locality, and that it holds data."""


def scalar_type(dtype: str) -> Type:
    return BIT if dtype == "bool" else stored_type(dtype)


@cache
def stored_type(dtype: str) -> Type:
    return _FLOATS.get(dtype) or ir.integer(np.dtype(dtype).itemsize * 8)


def lanes_of(value: IrValue) -> int | None:
    return value.type.count or None


def element_of(type: Type) -> Type:
    return type.element or type


def vector_constant(element: Type, numbers: Sequence[int]) -> IrValue:
    listed = ", ".join(f"{element.text} {number}" for number in numbers)
    return IrValue(ir.vector(element, len(numbers)), f"<{listed}>")


@lru_cache(maxsize=1024)
def _shuffle_mask(*picks: int) -> IrValue:
    if any(picks):
        return vector_constant(I32, picks)
    return IrValue(ir.vector(I32, len(picks)), "zeroinitializer")


class Code:
    """A function that is being written."""

    def __init__(
        self,
        module: ir.Module,
        name: str,
        arguments: Sequence[Type],
        cpu: Cpu | None = None,
        result: Type = VOID,
    ) -> None:
        self.has_fma = cpu is not None and ("fma" in cpu.features or not cpu.is_x86)
        self.has_slow_gather = cpu is not None and cpu.has_slow_gather
        self.has_avx512 = cpu is not None and cpu.vector_bytes == 64
        """Whether masks are free, and one instruction multiplies a vector by powers of two."""
        self.module, self.builder = module, ir.Builder(module, name, arguments, result)
        self.arguments = self.builder.arguments

    def call(self, name: str, result: Type, *arguments: IrValue) -> IrValue:
        """Calls a function by its name, declaring it if need be."""
        function = self.module.declare(name, result, (each.type for each in arguments))
        return self.builder.call(function, result, arguments)

    def intrinsic(self, name: str, *arguments: IrValue) -> IrValue:
        """An intrinsic whose result has the type of its first argument."""
        type = arguments[0].type
        return self.call(f"llvm.{name}.{type.suffix}", type, *arguments)

    def ldexp(self, x: IrValue, n: IrValue) -> IrValue:
        return self.call(f"llvm.ldexp.{x.type.suffix}.{n.type.suffix}", x.type, x, n)

    def offset(self, pointer: IrValue, index: IrValue | int, element: Type = BYTE) -> IrValue:
        """The address of an element, or a vector of addresses for a vector of indices."""
        if isinstance(index, int):
            if not index:
                return pointer
            type, text = POINTER, f"i64 {index}"
        else:
            type, text = ir.shaped_like(POINTER, index), index.text
        return self.builder.pure(type, f"getelementptr {element.text}, {pointer.text}, {text}")

    def splat(self, value: IrValue, lanes: int) -> IrValue:
        if lanes_of(value):
            return value
        type = ir.vector(value.type, lanes)
        if not value.name.startswith("%"):
            return IrValue(type, f"splat ({value.text})")
        first = self.builder.insert_element(ir.undefined(type), value, I32(0))
        return self.shuffle(first, first, [0] * lanes)

    def shuffle(self, a: IrValue, b: IrValue, picks: Sequence[int]) -> IrValue:
        return self.builder.shuffle_vector(a, b, _shuffle_mask(*picks))

    def joined(self, parts: Sequence[IrValue]) -> IrValue:
        """One vector with the lanes of all the parts, whose number is a power of two."""
        while len(parts) > 1:
            both = range(2 * parts[0].type.count)
            parts = [self.shuffle(a, b, both) for a, b in zip(parts[::2], parts[1::2])]
        return parts[0]

    def first_lanes(self, active: int | IrValue, lanes: int) -> IrValue:
        if isinstance(active, int):
            return vector_constant(BIT, [int(lane < active) for lane in range(lanes)])
        limit = self.splat(self.builder.trunc(active, I32), lanes)
        return self.builder.icmp_signed("<", vector_constant(I32, range(lanes)), limit)

    def first_true(self, mask: IrValue) -> IrValue:
        """The first lane that is set, in a mask that has one."""
        bits = self.builder.bitcast(mask, ir.integer(mask.type.count))
        lane = self.intrinsic("cttz", bits, BIT(1))
        return (self.builder.zext if mask.type.count < 64 else self.builder.trunc)(lane, I64)

    def across_lanes(self, name: str, value: IrValue) -> IrValue:
        """Combines a vector's lanes by one of LLVM's integer reductions, such as `umax`."""
        function = f"llvm.vector.reduce.{name}.{value.type.suffix}"
        return self.call(function, value.type.element, value)

    def load(self, pointer: IrValue, element: Type, lanes: int, active: int | IrValue) -> IrValue:
        """Loads `active` adjacent elements, with zeros in the other lanes."""
        type = ir.vector(element, lanes)
        if active == lanes:
            return self.builder.load(pointer, type, align=1)
        name, mask = f"llvm.masked.load.{type.suffix}.p0", self.first_lanes(active, lanes)
        return self.call(name, type, pointer, mask, type(0))

    def store(self, value: IrValue, pointer: IrValue, active: int | IrValue) -> None:
        if active == value.type.count:
            self.builder.store(value, pointer, align=1)
        elif active == 1:
            # For AVX-512, LLVM stores a single masked lane at its width before a truncation.
            self.builder.store(self.builder.extract_element(value, I32(0)), pointer, align=1)
        elif isinstance(active, int) and not self.has_avx512:
            # AVX2's masked stores take dozens of steps on AMD's processors.
            self.builder.store(self.shuffle(value, value, range(active)), pointer, align=1)
        else:
            mask = self.first_lanes(active, value.type.count)
            self.call(f"llvm.masked.store.{value.type.suffix}.p0", VOID, value, pointer, mask)

    def stream(self, value: IrValue, pointer: IrValue, alignment: int) -> None:
        """A non-temporal store, which bypasses the caches."""
        text = f"store {value.text}, {pointer.text}, align {alignment}, !nontemporal !{{i32 1}}"
        self.builder.instruction(VOID, text)

    def copy(self, target: IrValue, source: IrValue, nbytes: IrValue) -> None:
        self.call("llvm.memcpy.p0.p0.i64", VOID, target, source, nbytes, BIT(0))

    def gather(
        self, base: IrValue, indices: IrValue, element: Type, active: int | IrValue
    ) -> IrValue:
        builder, type = self.builder, ir.vector(element, lanes := indices.type.count)
        if self.has_slow_gather:
            taken = map(I32, range(active if isinstance(active, int) else lanes))
            places = [
                self.offset(base, builder.extract_element(indices, n), element) for n in taken
            ]
            value = type(0)
            for lane, place in enumerate(self.before(active, places)):
                one = builder.load(place, element, align=1)
                value = builder.insert_element(value, one, I32(lane))
            return builder.select(self.first_lanes(active, lanes), value, type(0))
        pointers = self.offset(base, indices, element)
        name = f"llvm.masked.gather.{type.suffix}.{pointers.type.suffix}"
        return self.call(name, type, pointers, self.first_lanes(active, lanes), type(0))

    def before(self, active: int | IrValue, places: Sequence[IrValue]) -> list[IrValue]:
        """The first `active` addresses, and then the first again, which is safe to read."""
        if isinstance(active, int):
            return list(places[:active])
        builder, (first, *others) = self.builder, places
        are_active = (builder.icmp_signed(">", active, I64(n)) for n in range(1, len(places)))
        return [first, *map(builder.select, are_active, others, [first] * len(others))]

    def look_up_bytes(self, table: IrValue, indices: IrValue) -> IrValue:
        """Gathers from a table of 256 bytes with AVX-512's byte permutations, a half at a time."""
        lanes, builder, whole = indices.type.count, self.builder, ir.vector(BYTE, 64)
        low = builder.trunc(indices, ir.vector(BYTE, lanes))
        index = self.shuffle(low, low, [lane % lanes for lane in range(64)])
        a, b, c, d = (self.load(self.offset(table, 64 * n, BYTE), BYTE, 64, 64) for n in range(4))
        name = "llvm.x86.avx512.vpermi2var.qi.512"
        halves = self.call(name, whole, c, index, d), self.call(name, whole, a, index, b)
        found = builder.select(builder.icmp_signed("<", index, whole(0)), *halves)
        return self.shuffle(found, found, range(lanes))

    def scatter(
        self, value: IrValue, base: IrValue, indices: IrValue, active: int | IrValue
    ) -> None:
        pointers = self.offset(base, indices, value.type.element)
        name = f"llvm.masked.scatter.{value.type.suffix}.{pointers.type.suffix}"
        self.call(name, VOID, value, pointers, self.first_lanes(active, value.type.count))

    def prefetch(self, pointer: IrValue, write: bool = False) -> None:
        """Asks for a line to be brought into the second-level cache."""
        self.call("llvm.prefetch.p0", VOID, pointer, *_PREFETCH_HINTS[write])

    def transpose(self, rows: Sequence[IrValue]) -> list[IrValue]:
        """Transposes a square of vectors, by swapping ever smaller blocks across the diagonal."""
        turned, lanes = list(rows), len(rows)
        half = lanes // 2
        while half:
            low = [i + lanes - half if i & half else i for i in range(lanes)]
            high = [i + lanes if i & half else i + half for i in range(lanes)]
            for row in (row for row in range(lanes) if not row & half):
                a, b = turned[row], turned[row + half]
                turned[row], turned[row + half] = self.shuffle(a, b, low), self.shuffle(a, b, high)
            half //= 2
        return turned

    def table(self, numbers: Sequence[int]) -> IrValue:
        """Constant 64-bit integers, in the module."""
        listed = ", ".join(f"i64 {number}" for number in numbers)
        return self.module.variable(IrValue(ir.array(I64, len(numbers)), f"[{listed}]"))

    def reserve(self, type: Type, length: int) -> IrValue:
        """Allocates an array on the stack."""
        with self.builder.hoisted():
            return self.builder.instruction(POINTER, f"alloca {ir.array(type, length).text}")

    def array(self, values: Sequence[IrValue]) -> IrValue:
        """Values of one type, on the stack."""
        start = self.reserve(type := values[0].type, len(values))
        for index, value in enumerate(values):
            self.builder.store(value, self.offset(start, index, type))
        return start

    def variable(self, initial: IrValue) -> IrValue:
        """A stack slot, which LLVM turns into a register."""
        return self.array([initial])

    def either(
        self,
        condition: IrValue,
        if_true: Callable[[], Sequence[IrValue] | None],
        if_false: Callable[[], Sequence[IrValue] | None] = tuple,
        is_rare: bool = False,
    ) -> Sequence[IrValue]:
        """A branch whose sides may give values."""
        builder, sides = self.builder, list[list[tuple[IrValue, ir.BasicBlock]]]()
        yes, no, after = builder.new_block(), builder.new_block(), builder.new_block()
        builder.cbranch(condition, yes, no, is_rare)
        for builder.block, side in ((yes, if_true), (no, if_false)):
            sides.append([(each, builder.block) for each in side() or ()])
            if not builder.block.terminator:
                builder.branch(after)
        builder.block, merged = after, list[IrValue]()
        for incoming in zip(*sides):
            phi, complete = builder.phi(incoming[0][0].type)
            complete(incoming)
            merged.append(phi)
        return merged

    def carry_if_any(
        self,
        start: IrValue,
        stop: IrValue,
        step: int,
        values: Sequence[IrValue],
        body: Callable[[IrValue, Sequence[IrValue]], Sequence[IrValue]],
        goes_on: Callable[[Sequence[IrValue]], IrValue] | None = None,
    ) -> Sequence[IrValue]:
        """As `carry`, for a range that may be empty."""
        loop = partial(self.carry, start, stop, step, values, body, goes_on)
        if start.constant is not None and stop.constant is not None:
            return loop() if start.constant < stop.constant else values
        return self.either(self.builder.icmp_signed("<", start, stop), loop, lambda: values)

    def carry(
        self,
        start: IrValue,
        stop: IrValue,
        step: int,
        values: Sequence[IrValue],
        body: Callable[[IrValue, Sequence[IrValue]], Sequence[IrValue]],
        goes_on: Callable[[Sequence[IrValue]], IrValue] | None = None,
    ) -> Sequence[IrValue]:
        """A do-while loop whose carried values start as `values`. `goes_on` can end it early."""
        builder = self.builder
        before, head = builder.block, builder.new_block()
        builder.branch(head)
        builder.block = head
        phis = [builder.phi(each.type) for each in (start, *values)]
        position, *carried = (phi for phi, _ in phis)
        results = body(position, carried)
        following = builder.add_nsw(position, I64(step))
        for (_, complete), first, then in zip(phis, (start, *values), (following, *results)):
            complete([(first, before), (then, builder.block)])
        after = builder.new_block()
        again = builder.icmp_signed("<", following, stop)
        builder.cbranch(builder.and_(again, goes_on(results)) if goes_on else again, head, after)
        builder.block = after
        return results

    def repeat(
        self, start: IrValue, stop: IrValue, step: int, body: Callable[[IrValue], object]
    ) -> None:
        """A do-while loop: the body runs at least once."""

        def carrying_nothing(position: IrValue, _: Sequence[IrValue]) -> Sequence[IrValue]:
            body(position)
            return ()

        self.carry(start, stop, step, (), carrying_nothing)

    def repeat_if_any(
        self, start: IrValue, stop: IrValue, step: int, body: Callable[[IrValue], object]
    ) -> None:
        """As `repeat`, for a range that may be empty."""
        self.either(
            self.builder.icmp_signed("<", start, stop), lambda: self.repeat(start, stop, step, body)
        )
