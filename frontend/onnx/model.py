"""Reads ONNX files, and their tensors, types and attributes as Python values."""

import os
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, ModelProto, SparseTensorProto, TensorProto, ValueInfoProto

from ...dialects.core.errors import Error
from ...dialects.core.limits import MAX_FOLDED_BYTES
from ...dialects.core.types import Array, Shape, is_runnable

Source = ModelProto | bytes | str | os.PathLike[str]

_DTYPES = {
    code: name
    for code in onnx.helper.get_all_tensor_dtypes()
    if is_runnable(name := onnx.helper.tensor_dtype_to_np_dtype(code).name)
}


def load_model(source: Source) -> ModelProto:
    """A model with its weights. `onnx` refuses external data outside the model's folder."""
    where = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    if where is None and not isinstance(source, ModelProto | bytes):
        raise Error(f"expected a path or a ModelProto, but got {source!r:.80}")
    try:
        if isinstance(source, ModelProto | bytes):
            model = source if isinstance(source, ModelProto) else ModelProto.FromString(source)
        else:
            model = onnx.load(source, format="protobuf")  # pyright: ignore[reportUnknownMemberType]
    except OSError as error:
        raise Error(f"cannot read the model: {error.strerror or error}", where) from None
    except Exception as error:
        raise Error(f"not a readable ONNX model: {error!s:.300}", where) from None
    if not model.graph.output:
        raise Error("not an ONNX model, or its graph has no outputs", where)
    return model


def graph_inputs(model: ModelProto) -> list[ValueInfoProto]:
    """The inputs that a caller gives. Old exporters list the weights among them too."""
    graph = model.graph
    weights = {each.name for each in graph.initializer}
    weights.update(each.values.name for each in graph.sparse_initializer)
    return [each for each in graph.input if each.name not in weights]


def text(name: str | bytes) -> str:
    """Protobuf gives bytes for a name that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="replace")


def read_dtype(code: int) -> str:
    if code not in _DTYPES:
        is_named = code in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(code) if is_named else code
        raise Error(f"the element type {name} is not supported")
    return _DTYPES[code]


def read_type(info: ValueInfoProto) -> tuple[Shape | None, str]:
    """The declared shape, which is `None` if even the rank is open, and the dtype."""
    if (form := info.type.WhichOneof("value")) != "tensor_type":
        raise Error(f"must be a tensor, but has {form or 'no type'}")
    type = info.type.tensor_type
    shape = tuple(
        each.dim_value if each.HasField("dim_value") and each.dim_value >= 0 else None
        for each in type.shape.dim
    )
    return shape if type.HasField("shape") else None, read_dtype(type.elem_type)


def read_tensor(tensor: TensorProto | SparseTensorProto) -> Array:
    if isinstance(tensor, SparseTensorProto):
        return _densify(tensor)
    read_dtype(tensor.data_type)
    if tensor.data_location == TensorProto.EXTERNAL:
        raise Error(f"{tensor.name!r:.80} is in an external file: import the model by its path")
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError(f"its shape is {list(tensor.dims)}")
        return onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError) as error:
        raise Error(f"the tensor {tensor.name!r:.80} is corrupt: {error}") from None


def _densify(sparse: SparseTensorProto) -> Array:
    values, indices = read_tensor(sparse.values), read_tensor(sparse.indices)
    if np.prod(sparse.dims, dtype=float) * values.itemsize > MAX_FOLDED_BYTES:
        raise Error(f"a sparse tensor of shape {list(sparse.dims)} is too large to make dense")
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    dense.put(
        indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape), values
    )
    return dense


def read_attribute(attribute: AttributeProto) -> Any:
    value: Any = onnx.helper.get_attribute_value(attribute)
    match attribute.type:
        case AttributeProto.STRING:
            return text(value)
        case AttributeProto.STRINGS:
            return [text(each) for each in value]
        case AttributeProto.TENSOR | AttributeProto.SPARSE_TENSOR:
            return read_tensor(value)
        case _:
            return value
