"""The kind of program that is an ONNX model."""

from collections.abc import Mapping, Sequence

from onnx import ValueInfoProto
from xdsl.dialects import func

from ...dialects.core.types import GivenShape
from ...dialects.errors import Error
from ...frontend.onnx.model import LoadedModel, graph_inputs, read_sizes, read_type, text
from ...frontend.onnx_import import check_ops, from_onnx
from ..signature import Input, Output


class OnnxProgram:
    def __init__(
        self, model: LoadedModel, entry: str | None, data_files: Mapping[str, str]
    ) -> None:
        if entry not in (None, "main"):
            raise Error(f"an ONNX model has only the function @main, and none named {entry!r}")
        self.model, self.data_files = model, data_files
        try:
            self.inputs = [_input(*each) for each in enumerate(graph_inputs(model.proto))]
        except Error:
            from_onnx(self.model)  # names the input, among all else that is wrong
            raise
        # A model whose sizes are all fixed is imported at once, which finds every problem.
        shapes = [each.shape for each in self.inputs]
        if any(shape is None or not all(type(n) is int for n in shape) for shape in shapes):
            check_ops(model.proto)
        self.outputs = [_output(*each) for each in enumerate(model.proto.graph.output)]

    def specialize(self, shapes: Sequence[GivenShape]) -> func.FuncOp:
        named = {each.name or "": shape for each, shape in zip(self.inputs, shapes)}
        return next(op for op in from_onnx(self.model, named).ops if isinstance(op, func.FuncOp))

    def close(self) -> None:
        """No reference cycle holds a model."""


def _output(position: int, declared: ValueInfoProto) -> Output:
    try:
        return Output(position, text(declared.name), read_type(declared)[1], read_sizes(declared))
    except Error:
        return Output(position, text(declared.name), None, None)


def _input(position: int, declared: ValueInfoProto) -> Input:
    dtype, shape = read_type(declared)[1], read_sizes(declared)
    hinted = frozenset(axis for axis, size in enumerate(shape or ()) if isinstance(size, str))
    return Input(position, text(declared.name), dtype, shape, hinted=hinted)
