"""Writes LLVM IR as text. The builder is modelled on llvmlite's, which is several times slower.

Nothing is checked here, because LLVM's parser and verifier check it all.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import contextmanager
from ctypes import c_float
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import numpy as np


@dataclass(frozen=True, slots=True)
class Type:
    text: str
    suffix: str = field(default="", compare=False)
    """How the name of an intrinsic spells this type."""
    width: int = field(default=0, compare=False)
    """The bits of an integer, and 0 for any other type."""
    count: int = field(default=0, compare=False)
    """The lanes of a vector, and 0 for any other type."""
    element: Any = field(default=None, compare=False)

    def __call__(self, number: float) -> IrValue:
        """A constant, in every lane if this is a vector. An integer wraps."""
        if self.count:
            return IrValue(self, f"splat ({self.element(number).text})")
        if self.width:
            half = 1 << self.width - 1
            number = (int(number) + half) % (2 * half) - half if half > 1 else int(number)
            return IrValue(self, str(number), constant=number)
        if self is HALF:
            return IrValue(self, f"0xH{np.float16(number).view(np.uint16):04X}")
        rounded = c_float(number).value if self is FLOAT else number
        return IrValue(self, "0x" + struct.pack(">d", rounded).hex())


class IrValue:
    """An operand. `name` is a register, a symbol or a literal, and `text` has its type too."""

    __slots__ = "constant", "depth", "name", "text", "type"

    def __init__(self, type: Type, name: str, depth: int = 0, constant: int | None = None) -> None:
        self.type, self.name, self.text = type, name, f"{type.text} {name}"
        self.depth = depth
        """The number of the block that defines it, which exceeds that of any dominating block."""
        self.constant = constant
        """The number, if this is a constant integer."""


@cache
def integer(bits: int) -> Type:
    return Type(f"i{bits}", f"i{bits}", bits)


@cache
def vector(element: Type, lanes: int) -> Type:
    return Type(f"<{lanes} x {element.text}>", f"v{lanes}{element.suffix}", 0, lanes, element)


def array(element: Type, length: int) -> Type:
    return Type(f"[{length} x {element.text}]")


def shaped_like(element: Type, value: IrValue) -> Type:
    return vector(element, value.type.count) if value.type.count else element


def undefined(type: Type) -> IrValue:
    return IrValue(type, "undef")


def listed(values: Iterable[IrValue]) -> str:
    return ", ".join([each.text for each in values])


def quoted(data: bytes) -> str:
    return '"' + re.sub(rb'[^ -~]|["\\]', lambda m: b"\\%02X" % m[0][0], data).decode() + '"'


@lru_cache(maxsize=1024)
def symbol(name: str) -> IrValue:
    """The address of a function or of a global variable."""
    return IrValue(POINTER, "@" + quoted(name.encode()))


BIT, BYTE, I32, I64 = map(integer, (1, 8, 32, 64))
BFLOAT = Type("bfloat", "bf16")
HALF, FLOAT, DOUBLE = Type("half", "f16"), Type("float", "f32"), Type("double", "f64")
POINTER, VOID = Type("ptr", "p0"), Type("void")
_RELATIONS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">=": "ge", ">": "gt"}


class Module:
    def __init__(self, triple: str) -> None:
        self.triple, self.variables = triple, list[str]()
        self.functions: dict[str, Builder] = {}
        self.declarations: dict[str, str] = {}

    def declare(self, name: str, result: Type, arguments: Iterable[Type]) -> IrValue:
        """A function that this module or any other may define."""
        if name not in self.declarations:
            types = ", ".join(each.text for each in arguments)
            self.declarations[name] = f"declare {result.text} {symbol(name).name}({types})"
        return symbol(name)

    def variable(self, initial: IrValue, is_constant: bool = True) -> IrValue:
        made = symbol(f"table.{len(self.variables)}")
        kind = "constant" if is_constant else "global"
        self.variables.append(f"{made.name} = private {kind} {initial.text}")
        return made

    def __str__(self) -> str:
        declared = (text for name, text in self.declarations.items() if name not in self.functions)
        defined = map(str, self.functions.values())
        return "\n".join([f'target triple = "{self.triple}"', *self.variables, *declared, *defined])

    def take_text(self) -> str:
        """Empties the module. That frees its instructions now, not at a garbage collection."""
        text = str(self)
        for each in self.functions.values():
            each.blocks.clear()
        self.variables, self.functions, self.declarations = [], {}, {}
        return text


class BasicBlock:
    def __init__(self, number: int) -> None:
        self.number, self.lines, self.terminator = number, list[str](), ""
        self.computed: dict[str, IrValue] = {}
        """The result of each instruction that has no effect, by its text."""


def _binary(opcode: str, neutral: int | None = None, commutes: bool = False):
    """With the operand `neutral`, the method gives the other operand and writes nothing."""

    def method(self: Builder, a: IrValue, b: IrValue) -> IrValue:
        if neutral is not None and (b.constant == neutral or (commutes and a.constant == neutral)):
            return a if b.constant == neutral else b
        return self.pure(a.type, f"{opcode} {a.text}, {b.name}")

    return method


def _cast(opcode: str):
    def method(self: Builder, value: IrValue, type: Type) -> IrValue:
        if value.type.text == type.text:
            return value
        return self.pure(type, f"{opcode} {value.text} to {type.text}")

    return method


def _comparison(opcode: str, prefix: str):
    names = {relation: prefix + name for relation, name in _RELATIONS.items()}
    names |= {"==": "eq", "!=": "ne"} if opcode == "icmp" else {"uno": "uno"}

    def method(self: Builder, relation: str, a: IrValue, b: IrValue) -> IrValue:
        return self.pure(shaped_like(BIT, a), f"{opcode} {names[relation]} {a.text}, {b.name}")

    return method


class Builder:
    """A function of a module. Instructions go at the end of `block`, before its terminator."""

    def __init__(self, module: Module, name: str, arguments: Sequence[Type], result: Type) -> None:
        self.name, self.result, self.linkage, self.attributes = name, result, "", ["nounwind"]
        self.arguments = [IrValue(type, f"%a{n}") for n, type in enumerate(arguments)]
        self.blocks: list[BasicBlock] = []
        self.block, self.length = self.new_block(), 0
        module.functions[name] = self

    def __str__(self) -> str:
        head = f"{self.result.text} {symbol(self.name).name}({listed(self.arguments)})"
        blocks = ("\n  ".join([f"b{b.number}:", *b.lines, b.terminator]) for b in self.blocks)
        return "\n".join(
            [f"define {self.linkage} {head} {' '.join(self.attributes)} {{", *blocks, "}\n"]
        )

    def instruction(self, type: Type, text: str) -> IrValue:
        self.length += 1
        name, block = f"%v{self.length}", self.block
        block.lines.append(text if type is VOID else f"{name} = {text}")
        return IrValue(type, name, block.number)

    def pure(self, type: Type, text: str) -> IrValue:
        """An instruction that depends only on its operands, which a block needs only once."""
        computed = self.block.computed
        if (value := computed.get(text)) is None:
            value = computed[text] = self.instruction(type, text)
        return value

    add, sub, mul = _binary("add", 0, True), _binary("sub", 0), _binary("mul", 1, True)
    udiv, sdiv, urem, srem = _binary("udiv", 1), _binary("sdiv"), _binary("urem"), _binary("srem")
    add_nsw, udiv_exact = _binary("add nsw"), _binary("udiv exact", 1)
    and_, or_, xor = _binary("and"), _binary("or", 0, True), _binary("xor")
    shl, lshr, ashr = _binary("shl", 0), _binary("lshr"), _binary("ashr")
    fadd, fsub, fmul, fdiv = _binary("fadd"), _binary("fsub"), _binary("fmul"), _binary("fdiv")
    trunc, zext, sext, bitcast = _cast("trunc"), _cast("zext"), _cast("sext"), _cast("bitcast")
    fptrunc, fpext = _cast("fptrunc"), _cast("fpext")
    fptosi, fptoui = _cast("fptosi"), _cast("fptoui")
    sitofp, uitofp = _cast("sitofp"), _cast("uitofp")
    ptrtoint, inttoptr = _cast("ptrtoint"), _cast("inttoptr")
    icmp_signed, icmp_unsigned = _comparison("icmp", "s"), _comparison("icmp", "u")
    fcmp_ordered, fcmp_unordered = _comparison("fcmp", "o"), _comparison("fcmp", "u")

    def neg(self, value: IrValue) -> IrValue:
        return self.sub(value.type(0), value)

    def not_(self, value: IrValue) -> IrValue:
        return self.xor(value, value.type(-1))

    def fneg(self, value: IrValue) -> IrValue:
        return self.pure(value.type, f"fneg {value.text}")

    def select(self, condition: IrValue, a: IrValue, b: IrValue) -> IrValue:
        return self.pure(a.type, f"select {condition.text}, {a.text}, {b.text}")

    def extract_element(self, value: IrValue, lane: IrValue) -> IrValue:
        return self.pure(value.type.element, f"extractelement {value.text}, {lane.text}")

    def insert_element(self, value: IrValue, element: IrValue, lane: IrValue) -> IrValue:
        return self.pure(value.type, f"insertelement {value.text}, {element.text}, {lane.text}")

    def shuffle_vector(self, a: IrValue, b: IrValue, picks: IrValue) -> IrValue:
        type = vector(a.type.element, picks.type.count)
        return self.pure(type, f"shufflevector {a.text}, {b.text}, {picks.text}")

    def extract_value(self, value: IrValue, index: int, type: Type) -> IrValue:
        return self.pure(type, f"extractvalue {value.text}, {index}")

    def load(self, pointer: IrValue, type: Type, align: int | None = None) -> IrValue:
        alignment = f", align {align}" if align else ""
        return self.instruction(type, f"load {type.text}, {pointer.text}{alignment}")

    def store(self, value: IrValue, pointer: IrValue, align: int | None = None) -> None:
        alignment = f", align {align}" if align else ""
        self.instruction(VOID, f"store {value.text}, {pointer.text}{alignment}")

    def call(self, function: IrValue, result: Type, arguments: Iterable[IrValue]) -> IrValue:
        return self.instruction(result, f"call {result.text} {function.name}({listed(arguments)})")

    def phi(
        self, type: Type
    ) -> tuple[IrValue, Callable[[Iterable[tuple[IrValue, BasicBlock]]], None]]:
        """Returns a phi, and a function that completes it with the value from each predecessor."""
        lines, position = self.block.lines, len(self.block.lines)

        def complete(incoming: Iterable[tuple[IrValue, BasicBlock]]) -> None:
            lines[position] += ", ".join([f"[{v.name}, %b{b.number}]" for v, b in incoming])

        return self.instruction(type, f"phi {type.text} "), complete

    def new_block(self) -> BasicBlock:
        self.blocks.append(BasicBlock(len(self.blocks)))
        return self.blocks[-1]

    def branch(self, target: BasicBlock) -> None:
        self.block.terminator = f"br label %b{target.number}"

    def cbranch(
        self, condition: IrValue, yes: BasicBlock, no: BasicBlock, is_rare: bool = False
    ) -> None:
        weights = ', !prof !{!"branch_weights", i32 1, i32 99}' * is_rare
        targets = f"label %b{yes.number}, label %b{no.number}"
        self.block.terminator = f"br {condition.text}, {targets}{weights}"

    def ret(self, value: IrValue | None = None) -> None:
        self.block.terminator = f"ret {value.text if value else 'void'}"

    @contextmanager
    def hoisted(self, *operands: IrValue) -> Generator[None]:
        """Emits as far out of the loops as the operands allow, since we run no hoisting pass."""
        here, self.block = self.block, self.blocks[max([0, *[each.depth for each in operands]])]
        yield
        self.block = here
