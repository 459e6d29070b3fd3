"""Runs an op's legalizer, and gives the simpler ops that it answers with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from xdsl.dialects.builtin import IndexType, LocationAttr
from xdsl.ir import Block, Operation, SSAValue

from ..core.errors import Error
from ..core.limits import MAX_LEGALIZE_DEPTH
from ..core.types import TensorSpec
from ..te.expr import Tensor
from . import registry, storage
from .attributes import Attrs, typed_number
from .builder import Size, Value, as_value, building, emit, emit_all
from .formula import BlockBuilder
from .inference import (
    attrs_of,
    has_shape_in_result,
    infer,
    specs_of,
    split_storage,
    tensor_operands,
)


@dataclass(frozen=True)
class OpCall:
    """An op as its legalizer sees it."""

    op: registry.Op
    args: tuple[Value, ...]
    attrs: Attrs


@dataclass(frozen=True)
class Expansion:
    """Ops that compute what one op does. The block's arguments stand for its operands."""

    block: Block
    results: tuple[SSAValue, ...]


def expand_op(op: Operation) -> Expansion | None:
    expansion = expand(op.name, specs_of(tensor_operands(op)), attrs_of(op), op.location)
    if expansion:  # An attached op may have no type relation.
        with registry.blame(op.name, "legalizer", expand_op):
            _check_results(specs_of(expansion.results), specs_of(op.results), "it is declared as")
    return expansion


def expand(
    name: str, types: Sequence[TensorSpec], attrs: Attrs, location: LocationAttr | None = None
) -> Expansion | None:
    """One step of legalization, or `None` if the op has no legalizer, or that declines."""
    entry = registry.find(name)
    if entry is None or (legalizer := entry.get_attr(registry.LEGALIZER)) is None:
        return None
    expected = infer(name, types, attrs) if entry.type_relation else None
    block = Block(arg_types=[spec.to_type() for spec in types])
    values = tuple(Value(argument) for argument in block.args)
    if has_shape_in_result(entry.op_class):
        sizes = [_new_size(block) if size is None else size for size in attrs.shape]
        attrs = Attrs(attrs, shape=tuple(sizes))
    call = OpCall(entry, values, attrs)
    with building(block, location), registry.blame(name, "legalizer", legalizer):
        is_stored = storage.PROPERTY in attrs
        bb = BlockBuilder(
            is_built_in=legalizer == getattr(entry.op_class, "legalize", None)
            and name.startswith("relax.")
        )
        answer: Any = _as_written(call) if is_stored else legalizer(bb, call)
        if answer is call:
            return None
        if answer is None or isinstance(answer, Tensor):
            raise Error(f"its legalizer must give values, as bb.call_te does, or `call`: {answer}")
        several = isinstance(answer, list | tuple)
        results = [as_value(each) for each in (cast(Any, answer) if several else [answer])]
        if expected is not None:
            _check_results([value.spec for value in results], expected, "its type relation says")
    return Expansion(block, tuple(value.ssa for value in results))


def _check_results(given: Sequence[TensorSpec], expected: Sequence[TensorSpec], why: str) -> None:
    if len(given) != len(expected) or not all(map(TensorSpec.agrees_with, given, expected)):
        gave, should = (", ".join(map(str, each)) for each in (given, expected))
        raise Error(f"its legalizer gives {gave}, but {why} {should}")


def _new_size(block: Block) -> Size:
    return Size(block.insert_arg(IndexType(), len(block.args)))


def _as_written(call: OpCall) -> list[Value]:
    """An op with the `layouts` property, between the transforms that it stands for."""
    own, inputs, outputs = split_storage(call.attrs, len(call.args))
    results = emit_all(call.op.name, list(map(_restore, call.args, inputs)), **own)
    return [
        emit("relax.layout_transform", [value], **_transform_attrs(value, stored))
        if stored
        else value
        for value, stored in zip(results, outputs)
    ]


def _transform_attrs(value: Value, stored: storage.Stored) -> Mapping[str, Any]:
    return {"index_map": stored.index_map, "pad_value": typed_number(0, value.dtype)}


def _restore(value: Value, stored: storage.Stored | None) -> Value:
    if stored is None:
        return value
    shape = [
        value.size(storage.plain_axis(stored, axis)) if size is None else size
        for axis, size in enumerate(stored.shape)
    ]
    return emit("relax.layout_restore", [value], index_map=stored.index_map, shape=shape)


def descend(chain: Sequence[str], name: str) -> tuple[str, ...]:
    """The ops being legalized, one within another, once `name` joins them.

    An op may come back with other types or attributes, so only the depth shows a cycle.
    """
    if len(chain) < MAX_LEGALIZE_DEPTH:
        return (*chain, name)
    start = max((i for i, each in enumerate(chain) if each == name), default=0)
    path = " -> ".join([*chain[start:], name])
    raise Error(f"{name}: legalizers form a cycle, still going after {len(chain)} steps: {path}")


class NoLegalizerError(Error):
    """An op cannot be taken any further, which a pass that may leave it alone can catch."""


def no_legalizer(name: str) -> Error:
    if registry.lookup(name, registry.LEGALIZER):
        return NoLegalizerError(f"{name}: its legalizer declined, so it cannot be lowered or run")
    return NoLegalizerError(f"{name}: has no legalizer, so it cannot be lowered or run")
