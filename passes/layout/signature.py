"""`convert-io`: gives a function's arguments and results the layouts that the plan chose."""

from collections.abc import Mapping, Sequence

from xdsl.builder import Builder
from xdsl.dialects import func
from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, DictionaryAttr, SymbolRefAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.core.dense import nested_attributes
from ...dialects.core.types import TensorSpec
from ...dialects.indexing import IndexMap
from ...dialects.indexing.placement import Move, Placement
from ...dialects.ops.moves import fill_of
from .patterns import Mover, restore

INDEX_MAP = "relax.index_map"
"""The attribute that tells callers how a converted argument or result was rearranged."""


def referenced_symbols(root: Operation) -> set[str]:
    return {
        part.data
        for op in root.walk()
        for attribute in nested_attributes(op)
        if isinstance(attribute, SymbolRefAttr)
        for part in (attribute.root_reference, *attribute.nested_references)
    }


def convert_signature(
    function: func.FuncOp, placements: Mapping[SSAValue | int, Placement], mover: Mover
) -> None:
    """`placements` is keyed by argument, and by the number of a result."""
    block = function.body.block
    returned = block.last_op
    assert returned is not None
    inputs = [placements.get(argument) for argument in block.args]
    outputs = [placements.get(number) for number in range(len(returned.operands))]
    for number, placement in enumerate(outputs):
        if placement:
            value = returned.operands[number]
            zero = fill_of(0, TensorSpec.from_type(value.type).dtype) if placement.pads else None
            returned.operands[number] = mover.move(
                value, Move(placement, pad=zero), PatternRewriter(returned), returned.location
            )
    for argument, placement in zip(block.args, inputs):
        if placement:
            dtype = TensorSpec.from_type(argument.type).dtype
            value = Rewriter.replace_value_with_new_type(
                argument, TensorSpec(placement.extents, dtype).to_type()
            )
            uses = set(value.uses)
            plain = restore(
                value, placement, Builder(InsertPoint.at_start(block)), function.location
            )
            value.replace_uses_with_if(plain, uses.__contains__)
    function.update_function_type()
    if any(inputs):
        function.arg_attrs = _record(function.arg_attrs, inputs)
    if any(outputs):
        function.res_attrs = _record(function.res_attrs, outputs)


def _record(
    old: ArrayAttr[DictionaryAttr] | None, placements: Sequence[Placement | None]
) -> ArrayAttr[DictionaryAttr]:
    entries = (
        [dict(each.data) for each in old] if old else [dict[str, Attribute]() for _ in placements]
    )
    for entry, placement in zip(entries, placements):
        if placement:
            index_map = placement.index_map
            if isinstance(earlier := entry.get(INDEX_MAP), AffineMapAttr):
                both = IndexMap.from_affine_map(earlier.data).compose(index_map)
                index_map = both.simplify([None] * both.ndim)
            entry[INDEX_MAP] = AffineMapAttr(index_map.to_affine_map())
    return ArrayAttr(map(DictionaryAttr, entries))
