"""The parts of MLIR's syntax for named `linalg` ops that xDSL's parser rejects.

These are operands of mixed types, `cast = #linalg.type_fn<...>`, a matmul's leading
`indexing_maps = [...]`, and strides and dilations that are left out.
"""

from enum import auto
from functools import cache
from typing import Any, cast

from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, TensorType, i64
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.abstract_ops import ConvOperation, NamedOperation, PoolingOperation
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Operation, Region
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import Parser
from xdsl.utils.str_enum import StrEnum

from ..lowering.upstream.named_ops import named_body


class TypeFn(StrEnum):
    CAST_SIGNED = auto()
    CAST_UNSIGNED = auto()


@irdl_attr_definition
class TypeFnAttr(EnumAttribute[TypeFn]):
    """Whether a named op treats integers as signed or as unsigned when it casts them."""

    name = "linalg.type_fn"

    @classmethod
    def parse_parameter(cls, parser: Any) -> TypeFn:
        with parser.in_angle_brackets():
            return super().parse_parameter(parser)

    def print_parameter(self, printer: Any) -> None:
        with printer.in_angle_brackets():
            super().print_parameter(printer)


@cache
def syntax_of(op_class: type[NamedOperation]) -> type[Operation]:
    """A class for the parser to call in place of `op_class`. It builds ops of `op_class`."""

    class Syntax(cast(Any, op_class)):
        create = op_class.create

        @classmethod
        def parse(cls, parser: Parser) -> Operation:
            properties = {}
            if op_class is linalg.MatmulOp and parser.parse_optional_keyword("indexing_maps"):
                parser.parse_punctuation("=")
                properties = {"indexing_maps": parser.parse_attribute()}
            op = cast(Operation, super().parse(parser))  # pyright: ignore[reportUnknownMemberType]
            op.properties.update(properties)
            return op

        @classmethod
        def get_hidden_region(cls, *_: Any) -> Region:
            return Region()

        @classmethod
        def build(cls, **parts: Any) -> Operation:
            if issubclass(op_class, ConvOperation | PoolingOperation):
                ones = DenseIntOrFPElementsAttr.from_list(TensorType(i64, [2]), [1])
                parts["properties"] = {"strides": ones, "dilations": ones, **parts["properties"]}
            inputs, outputs = parts["operands"]
            parts["regions"] = [named_body(op_class, [*inputs, *outputs], parts["attributes"])]
            return op_class.build(**parts)

    return Syntax
