"""The kind of program that is an ONNX model. Only this part of the runtime needs `onnx`."""

from collections.abc import Sequence

from onnx import ValueInfoProto
from xdsl.dialects import func

from ..dialects.core.errors import Error
from ..dialects.core.types import TensorSpec
from ..frontend.onnx.importer import check_ops, from_onnx
from ..frontend.onnx.model import Source, graph_inputs, load_model, read_type, text
from .signature import Input

_NAMELESS = {"", "?", "*", "-1", "None"}
"""What some exporters call every open size."""


class OnnxProgram:
    """Imported anew for each set of shapes, so that the model's shape arithmetic folds away."""

    def __init__(self, source: Source) -> None:
        self.model = load_model(source)
        try:
            self.inputs = [_input(*each) for each in enumerate(graph_inputs(self.model))]
        except Error:
            from_onnx(self.model)  # names the input, among all else that is wrong
            raise
        # A model whose sizes are all fixed is imported at once, which finds every problem.
        shapes = [each.shape for each in self.inputs]
        if any(shape is None or not all(type(n) is int for n in shape) for shape in shapes):
            check_ops(self.model)
        self.output_names = [text(each.name) for each in self.model.graph.output]

    def specialize(self, arguments: Sequence[TensorSpec]) -> func.FuncOp:
        shapes = {each.name or "": spec.shape for each, spec in zip(self.inputs, arguments)}
        return next(op for op in from_onnx(self.model, shapes).ops if isinstance(op, func.FuncOp))


def _input(position: int, declared: ValueInfoProto) -> Input:
    shape, dtype = read_type(declared)
    names = [text(each.dim_param) for each in declared.type.tensor_type.shape.dim]
    symbols = [None if name in _NAMELESS else name for name in names]
    named = shape and tuple(
        symbol if size is None else size for size, symbol in zip(shape, symbols)
    )
    return Input(position, text(declared.name), dtype, named)
