"""Lets a function that takes or gives scalars be run on arrays."""

from typing import Any, cast

from xdsl.builder import Builder
from xdsl.dialects import arith, func, tensor
from xdsl.dialects.builtin import AnyFloat, FunctionType, IndexType, IntegerType, TensorType, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter


def is_scalar(type: Attribute) -> bool:
    return isinstance(type, AnyFloat | IntegerType | IndexType)


def boxed_type(type: Attribute) -> Any:
    """The tensor of rank 0 that holds a scalar. Any other type is returned as it is."""
    return TensorType(i64 if type == IndexType() else type, ()) if is_scalar(type) else type


def box_scalars(function: func.FuncOp) -> None:
    """Makes each scalar argument and result a tensor of rank 0."""
    old, entry = function.function_type, function.body.blocks[0]
    builder = Builder(InsertPoint.at_start(entry))
    for argument in [each for each in entry.args if is_scalar(each.type)]:
        uses, type = list(argument.uses), argument.type
        box = Rewriter.replace_value_with_new_type(argument, boxed_type(type))
        value = builder.insert(tensor.ExtractOp(box, (), cast(Any, box.type).element_type)).result
        value = _converted(value, type, builder)
        value.name_hint = box.name_hint
        for use in uses:
            use.operation.operands[use.index] = value
    for last in (block.last_op for block in function.body.blocks):
        if isinstance(last, func.ReturnOp):
            last.operands = [_box(e, Builder(InsertPoint.before(last))) for e in last.operands]
    function.function_type = FunctionType.from_lists(
        list(map(boxed_type, old.inputs)), list(map(boxed_type, old.outputs))
    )


def _box(value: SSAValue, builder: Builder) -> SSAValue:
    if not is_scalar(value.type):
        return value
    type = boxed_type(value.type)
    element = _converted(value, type.element_type, builder)
    return builder.insert(tensor.FromElementsOp(element, result_type=type)).result


def _converted(value: SSAValue, type: Attribute, builder: Builder) -> SSAValue:
    return value if value.type == type else builder.insert(arith.IndexCastOp(value, type)).result
