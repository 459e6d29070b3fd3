"""Branches, loops, sequences and optionals, all of which are resolved at import."""

from itertools import count
from typing import Any, cast

import numpy as np
from onnx import ValueInfoProto

from ....dialects import ops
from ....dialects.core.errors import Error
from ....dialects.core.types import Array
from ....dialects.rules.builder import Value, as_value
from ..model import read_type
from .common import join, pick, reshape
from .node import Item, Node, converts, static_size
from .shapes import split_into


@converts("If")
def if_(node: Node, condition: Value) -> tuple[Item, ...]:
    node.ignore("then_branch", "else_branch")
    taken = "then_branch" if node.scalar(condition, "the condition") else "else_branch"
    return tuple(node.run_graph(taken, []))


def _as_declared(single: Value, declared: ValueInfoProto) -> Value:
    """A loop's counter or condition, with the rank that the body declares for it."""
    type = declared.type.tensor_type
    return reshape(single, [1] * len(type.shape.dim)) if type.HasField("shape") else single


def _stack(steps: list[list[Item]], position: int, declared: ValueInfoProto, axis: int) -> Value:
    """What a body gave at one position of its outputs, over all steps."""
    if steps:
        return ops.stack([cast(Value, outputs[position]) for outputs in steps], axis)
    shape, dtype = read_type(declared)
    if shape is None or None in shape:
        raise Error(f"runs no step, so its body must declare the shape of {declared.name!r:.80}")
    return ops.zeros(np.insert(np.array(shape, int), axis % (len(shape) + 1), 0).tolist(), dtype)


@converts("Loop")
def loop(
    node: Node, trips: Value | None = None, condition: Any = None, *initial: Item
) -> tuple[Item, ...]:
    if trips is None and condition is None:
        raise Error("has neither a trip count nor a condition, so it never ends")
    body, state, steps = node["body"], list(initial), list[list[Item]]()
    going = as_value(np.array(True)) if condition is None else condition
    for step in count() if trips is None else range(node.scalar(trips, "the trip count")):
        if condition is not None and not node.scalar(going, "the condition"):
            break
        controls = map(_as_declared, [as_value(np.array(step, np.int64)), going], body.input)
        steps.append(node.run_graph("body", [*controls, *state]))
        going, *state = cast(list[Any], steps[-1][: 1 + len(state)])
        # The specification ignores the body's condition here, but runtimes obey it.
        if condition is None and not node.scalar(going, "the body's condition"):
            raise Error("its body ends the loop, but it takes no condition")
    scanned = range(1 + len(state), len(body.output))
    return *state, *(_stack(steps, each, body.output[each], 0) for each in scanned)


@converts("Scan")
def scan(node: Node, *inputs: Value) -> tuple[Item, ...]:
    if node.opset < 9:
        raise Error("its batched form of opset 8 is not supported")
    body, carried = node["body"], len(inputs) - node["num_scan_inputs"]
    state, scanned = list[Item](inputs[:carried]), inputs[carried:]
    in_axes, in_reversed = (
        node[f"scan_input_{name}"] or [0] * len(scanned) for name in ("axes", "directions")
    )
    out_axes, out_reversed = (
        node[f"scan_output_{name}"] or [0] * (len(body.output) - carried)
        for name in ("axes", "directions")
    )
    lengths = {static_size(x, axis) for x, axis in zip(scanned, in_axes, strict=True)}
    if len(lengths) != 1:
        raise Error(f"the scanned inputs must have one length, but have {sorted(lengths)}")
    length, steps = lengths.pop(), list[list[Item]]()
    for step in range(length):
        slices = [
            pick(x, axis, length - 1 - step if backward else step)
            for x, axis, backward in zip(scanned, in_axes, in_reversed, strict=True)
        ]
        steps.append(node.run_graph("body", [*state, *slices]))
        state = steps[-1][:carried]
    outputs = zip(range(carried, len(body.output)), out_axes, out_reversed, strict=True)
    return *state, *(
        _stack(steps[::-1] if backward else steps, position, body.output[position], axis)
        for position, axis, backward in outputs
    )


def _position(node: Node, position: Value | None, length: int, last: int) -> int:
    index = last if position is None else node.scalar(position, "`position`")
    if not -length <= index <= last:
        raise Error(f"position {index} is outside a sequence of {length}")
    return index + length if index < 0 else index


@converts("SequenceEmpty", "SequenceConstruct")
def sequence(node: Node, *tensors: Value) -> list[Value]:
    node.ignore("dtype")
    return list(tensors)


@converts("SequenceLength")
def sequence_length(node: Node, items: list[Value]) -> Array:
    return np.array(len(items), np.int64)


@converts("SequenceAt")
def sequence_at(node: Node, items: list[Value], position: Value) -> Value:
    return items[_position(node, position, len(items), len(items) - 1)]


@converts("SequenceInsert")
def sequence_insert(
    node: Node, items: list[Value], x: Value, position: Value | None = None
) -> list[Value]:
    index = _position(node, position, len(items), len(items))
    return [*items[:index], x, *items[index:]]


@converts("SequenceErase")
def sequence_erase(node: Node, items: list[Value], position: Value | None = None) -> list[Value]:
    index = _position(node, position, len(items), len(items) - 1)
    return items[:index] + items[index + 1 :]


@converts("SplitToSequence")
def split_to_sequence(node: Node, x: Value, lengths: Value | None = None) -> list[Value]:
    axis, keep = node["axis"], node["keepdims"]
    if lengths is not None and lengths.ndim:
        return split_into(x, node.ints(lengths, "split"), axis)
    total, chunk = static_size(x, axis), 1 if lengths is None else node.scalar(lengths, "`split`")
    if chunk < 1:
        raise Error(f"`split` must be positive, but is {chunk}")
    parts = split_into(x, [min(chunk, total - start) for start in range(0, total, chunk)], axis)
    return parts if keep or lengths is not None else [ops.squeeze(each, [axis]) for each in parts]


@converts("ConcatFromSequence")
def concat_from_sequence(node: Node, items: list[Value]) -> Value:
    return ops.stack(items, node["axis"]) if node["new_axis"] else join(items, node["axis"])


@converts("Optional")
def optional(node: Node, item: Item = None) -> Item:
    node.ignore("type")
    return item


@converts("OptionalHasElement")
def optional_has_element(node: Node, item: Item = None) -> Array:
    return np.array(item is not None)


@converts("OptionalGetElement")
def optional_get_element(node: Node, item: Item) -> Item:
    if item is None:
        raise Error("the optional is empty")
    return item
