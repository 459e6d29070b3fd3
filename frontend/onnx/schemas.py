"""What the `onnx` package knows of an op: its signature, its defaults and its definition."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, cast

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto
from onnx.defs import OpSchema

from ...dialects.core.errors import Error
from .converters.node import Item

OLDEST_OPSET = 7
"""The first with NumPy's broadcasting. Older ops are taken if they were the same by then."""


@cache
def find(op_type: str, domain: str, opset: int | None) -> OpSchema | None:
    if not onnx.defs.has(op_type, domain):
        return None
    if opset is None:
        raise Error("the model imports no opset of its domain")
    if not onnx.defs.has(op_type, opset, domain):
        raise Error(f"opset {opset} does not have this op")
    schema, newest = onnx.defs.get_schema(op_type, opset, domain), onnx.defs.onnx_opset_version()
    since = onnx.defs.get_schema(op_type, max(opset, OLDEST_OPSET), domain).since_version
    if not domain and not since <= opset <= newest:
        raise Error(f"opset {opset} is not supported, only {OLDEST_OPSET} to {newest}")
    return schema


@cache
def defaults(schema: OpSchema) -> dict[str, AttributeProto]:
    values = {name: each.default_value for name, each in schema.attributes.items()}
    return {name: value for name, value in values.items() if value.type}


def check(schema: OpSchema, node: NodeProto, attributes: Mapping[str, AttributeProto]) -> None:
    """Refuses a node that does not fit its op's signature."""
    if not schema.min_input <= len(node.input) <= schema.max_input:
        names = ", ".join(each.name for each in schema.inputs)
        raise Error(f"takes the inputs ({names}), but has {len(node.input)}")
    declared: dict[str, Any] = schema.attributes
    for name, attribute in attributes.items():
        if name not in declared:
            raise Error(f"has no attribute {name!r:.80} in this opset")
        if attribute.type != int(declared[name].type):
            given = AttributeProto.AttributeType.Name(attribute.type)
            raise Error(f"`{name}` must be of type {declared[name].type.name}, but is {given}")
    for name, each in declared.items():
        if each.required and name not in attributes:
            raise Error(f"needs the attribute `{name}`")


def check_types(schema: OpSchema, inputs: Sequence[Item]) -> None:
    """Refuses an input that is missing, or is a sequence in place of a tensor or the reverse."""
    formals = schema.inputs
    for position, item in enumerate(inputs):
        formal = formals[min(position, len(formals) - 1)]
        form = "optional" if item is None else "seq" if isinstance(item, list) else "tensor"
        if item is None and formal.option == OpSchema.FormalParameterOption.Optional:
            continue
        if not any(each.startswith((form, f"optional({form}")) for each in formal.types):
            found = {"optional": "empty", "seq": "a sequence", "tensor": "a tensor"}[form]
            raise Error(f"its input `{formal.name}` cannot be {found}")


def has_definition(schema: OpSchema) -> bool:
    return any(_definition_opsets(schema))


def _definition_opsets(schema: OpSchema) -> tuple[list[int], list[int]]:
    untyped = cast(Any, schema)
    return untyped.function_opset_versions, untyped.context_dependent_function_opset_versions


def definition(
    schema: OpSchema,
    opset: int,
    node: NodeProto,
    attributes: Mapping[str, AttributeProto],
    inputs: Sequence[Item],
) -> FunctionProto:
    """The function of simpler ops that ONNX defines an op by."""
    fixed, dependent = _definition_opsets(schema)
    versions = fixed or dependent
    version = max((each for each in versions if each <= opset), default=min(versions))
    if fixed:
        body = cast(Any, schema).get_function_with_opset_version(version)
    else:
        call = NodeProto(op_type=node.op_type, input=node.input, output=node.output)
        for position, item in enumerate(inputs):
            call.input[position] = "" if item is None else call.input[position]
        for name, attribute in attributes.items():
            call.attribute.append(attribute)
            call.attribute[-1].name = name
        body = cast(Any, schema).get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), [_type(each).SerializeToString() for each in inputs]
        )
    if not body:
        raise Error("ONNX does not define this op for these attributes and types")
    return FunctionProto.FromString(body)


def _type(item: Item) -> TypeProto:
    if item is None:
        return TypeProto()
    if isinstance(item, list):
        return onnx.helper.make_sequence_type_proto(_type(item[0] if item else None))
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(item.dtype))
    return onnx.helper.make_tensor_type_proto(code, item.shape)
