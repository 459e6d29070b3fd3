"""`xdsl-opt -t relax-dot`: the graph for Graphviz, coloured by layout."""

from __future__ import annotations

import colorsys
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from typing import IO

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Operation, SSAValue
from xdsl.utils.target import Target

from ...dialects.indexing import Layout
from ...dialects.layout.derived_rule import alphabetical
from ...dialects.ops.layout import LayoutRefillOp, MovingOp
from ...dialects.ops.moves import move_of
from .choices import Rules
from .explain import constants, traffic

_NO_LAYOUT = "#eeeeee"


@dataclass(frozen=True)
class LayoutGraphTarget(Target):
    """Draws the ops that run at run time, leaving out constants and ops that fold."""

    name = "relax-dot"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        output.writelines(f"{line}\n" for line in _Drawing(module).lines())


def name_layouts(module: ModuleOp) -> dict[SSAValue, Layout]:
    """Spreads the layouts that ops name, such as `data_layout`, to the values around them."""
    rules, named = Rules(), dict[SSAValue, Layout]()
    for op in module.walk():
        if (rule := rules.of(op)) and rule.names:
            for value, own, layout in zip(_ports(op), rule.names, rule.written.layouts):
                if layout and own != alphabetical(len(own)):
                    named.setdefault(value, layout)
    pending = list(named)
    while pending:
        value = pending.pop()
        for op in (value.owner, *(use.operation for use in value.uses)):
            if isinstance(op, Operation):
                for other, layout in _implied(op, value, named[value], rules):
                    if layout and other not in named:
                        named[other] = layout
                        pending.append(other)
    return named


def _ports(op: Operation) -> list[SSAValue]:
    return [*op.operands, *op.results]


def _implied(
    op: Operation, value: SSAValue, layout: Layout, rules: Rules
) -> Iterator[tuple[SSAValue, Layout | None]]:
    ports = _ports(op)
    if isinstance(op, LayoutRefillOp):
        yield from ((each, layout) for each in ports)
    elif isinstance(op, MovingOp) and (move := move_of(op)):
        plain, placed = (op.result, op.x) if move.restores else (op.x, op.result)
        index_map, shape = move.placement.index_map, move.placement.shape
        if value is plain:
            yield placed, layout.after(index_map)
        elif value is placed and index_map.has_inverse(shape):
            yield plain, layout.after(index_map.non_surjective_inverse(shape)[0])
    elif (rule := rules.of(op)) and rule.bound:
        kinds = [
            (list(labels), placement.index_map)
            for labels, placement in zip(rule.bound.labels, rule.written.placements)
        ]
        own = kinds[ports.index(value)]
        yield from ((each, layout) for each, kind in zip(ports, kinds) if kind == own)


class _Drawing:
    def __init__(self, module: ModuleOp) -> None:
        self.module = module
        self.layouts = name_layouts(module)
        self.constants = constants(module)
        self.moved = dict[Operation, int](traffic(module))
        self.ids: dict[object, str] = {}
        self.colours: dict[Layout, str] = {}

    def lines(self) -> Iterator[str]:
        yield "digraph layouts {"
        yield '  node [shape=box, style="filled,rounded", fontname="Helvetica", fontsize=11];'
        yield '  edge [fontname="Helvetica", fontsize=9];'
        for op in self.module.walk():
            for block in (block for region in op.regions for block in region.blocks):
                of = f" of @{op.sym_name.data}" if isinstance(op, func.FuncOp) else ""
                for argument in filter(self._is_drawn, block.args):
                    yield self._node(argument, [f"argument {argument.index}{of}"], argument)
            operands = list(filter(self._is_drawn, op.operands))
            results = list(filter(self._is_drawn, op.results))
            if operands or results:
                yield self._op(op, (results or operands)[0])
            for value in operands:
                source = value.owner if isinstance(value.owner, Operation) else value
                shape = str(value.type).removeprefix("tensor<").removesuffix(">")
                yield f"  {self._id(source)} -> {self._id(op)} [label=< {_text(shape)}>];"
        yield "}"

    def _is_drawn(self, value: SSAValue) -> bool:
        return isinstance(value.type, TensorType) and value not in self.constants

    def _op(self, op: Operation, value: SSAValue) -> str:
        name = op.name.removeprefix("relax.")
        if isinstance(op, MovingOp) and not isinstance(op, LayoutRefillOp) and op in self.moved:
            bold = ', shape=hexagon, style="filled,bold", color="#c0392b"'
            return self._node(op, [name, f"{self.moved[op]} bytes"], value, bold)
        return self._node(op, [name], value)

    def _node(self, key: object, text: list[str], value: SSAValue, style: str = "") -> str:
        colour = _NO_LAYOUT
        if layout := self.layouts.get(value):
            colour = self.colours.setdefault(layout, _colour(len(self.colours)))
            text = [*text, str(layout)]
        label = "<br/>".join(map(_text, text))
        return f'  {self._id(key)} [label=<{label}>, fillcolor="{colour}"{style}];'

    def _id(self, key: object) -> str:
        return self.ids.setdefault(key, f"n{len(self.ids)}")


def _text(name: str) -> str:
    """A user's name as plain text in an HTML label, where Graphviz also expands `\\N`."""
    printable = "".join(each if each.isprintable() else "?" for each in name)
    return escape(printable).replace("\\", "\\\\")


def _colour(number: int) -> str:
    """Pale hues, each a golden angle from the last."""
    channels = colorsys.hls_to_rgb((0.58 + number * 0.382) % 1, 0.85, 0.75)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)
