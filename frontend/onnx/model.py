"""Reads ONNX files, and their tensors, types and attributes as Python values."""

import copy
import io
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import onnx
from google.protobuf.message import EncodeError
from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
)
from onnx.external_data_helper import load_external_data_for_tensor

from ...dialects.core.dtypes import DTYPES
from ...dialects.core.limits import MAX_FOLDED_BYTES
from ...dialects.core.types import Array, Shape, is_runnable
from ...dialects.errors import Error
from . import wire


@dataclass(frozen=True)
class LoadedModel:
    proto: ModelProto
    raw_data: dict[int, bytes] = field(default_factory=dict[int, bytes])
    """The bytes of large initializers, by their position. Constants share them."""


Source = LoadedModel | ModelProto | bytes | str | os.PathLike[str]

_DTYPES = {
    code: name
    for code in onnx.helper.get_all_tensor_dtypes()
    if is_runnable(name := onnx.helper.tensor_dtype_to_np_dtype(code).name)
}
_NAMELESS = {"", "?", "*", "-1", "None"}
"""What some exporters call every open size."""


def load_model(source: Source) -> LoadedModel:
    """A model with its weights. External data is read only from the model's folder."""
    if isinstance(source, LoadedModel | ModelProto):
        return source if isinstance(source, LoadedModel) else _checked(LoadedModel(source))
    if isinstance(source, bytes | bytearray | memoryview):
        return parse_model(_parts(io.BytesIO(bytes(source))))
    if not isinstance(cast(object, source), str | os.PathLike):
        raise Error(f"expected a path, a ModelProto or its bytes, but got {source!r:.80}")
    with _reading(where := os.fspath(source)), open(source, "rb") as file:
        stream = file if file.seekable() else io.BytesIO(file.read())  # as for a pipe
        model = parse_model(_parts(stream), where)
    load_data_files(model, Path(source), where)
    return model


def _parts(stream: IO[bytes]) -> Iterator[tuple[wire.Excerpt, bytes]]:
    def read(start: int, stop: int) -> bytes:
        stream.seek(start)
        return stream.read(stop - start)

    for excerpt in wire.split(read, wire.Excerpt(0, 0, stream.seek(0, os.SEEK_END))):
        yield excerpt, read(excerpt.start, excerpt.stop)


def parse_model(
    parts: Iterable[tuple[wire.Excerpt, bytes]], where: str | None = None
) -> LoadedModel:
    with _reading(where):
        model = LoadedModel(proto := ModelProto(), wire.merge(proto, parts))
    return _checked(model, where)


def _checked(model: LoadedModel, where: str | None = None) -> LoadedModel:
    if not model.proto.graph.output:
        raise Error("not an ONNX model, or its graph has no outputs", where)
    return model


def serialize(model: ModelProto) -> bytes | None:
    """`None` for a model past protobuf's limit of 2 GB."""
    try:
        data = model.SerializeToString()
    except (EncodeError, ValueError):
        return None
    return data if len(data) <= onnx.checker.MAXIMUM_PROTOBUF else None


def data_files(model: ModelProto) -> list[str]:
    """The paths of the files of external weights, from the model's folder."""
    entries = (each for tensor in _external_tensors(model) for each in tensor.external_data)
    return list(dict.fromkeys(text(each.value) for each in entries if each.key == "location"))


def load_data_files(model: LoadedModel, path: Path, where: str | None) -> None:
    with _reading(where):
        for position, tensor in enumerate(model.proto.graph.initializer):
            if tensor.data_location == TensorProto.EXTERNAL:
                # Through a copy, since protobuf frees nothing until a whole message goes.
                _load_external(loaded := copy.copy(tensor), path)
                model.raw_data[position] = loaded.raw_data
                tensor.ClearField("data_location")
                tensor.ClearField("raw_data")
        for tensor in _external_tensors(model.proto):
            _load_external(tensor, path)


def _external_tensors(model: ModelProto) -> Iterator[TensorProto]:
    return (each for each in _all_tensors(model) if each.data_location == TensorProto.EXTERNAL)


@contextmanager
def _reading(where: str | None) -> Generator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"cannot read the model: {error.strerror or error}", where) from None
    except Exception as error:
        if isinstance(error, Error) and error.location:
            raise
        if isinstance(error, MemoryError) or "alloc failed" in str(error):  # protobuf's words
            raise Error("ran out of memory while reading the model", where) from None
        raise Error(f"not a readable ONNX model: {error!s:.300}", where) from None


def _load_external(tensor: TensorProto, model: Path) -> None:
    """Reads a tensor's file, which may be a link if it leads into the model's real folder.

    In the Hugging Face cache, the model and its data are both links into one folder of blobs.
    `onnx` checks the rest: that the path stays in its folder, and that the file has the bytes.
    """
    folder, real_folder = model.parent.resolve(), model.resolve().parent
    entries = [each for each in tensor.external_data if each.key == "location"]
    location = Path(entries[-1].value if entries else "")
    named = Path(os.path.normpath(folder / location))
    if not location.is_absolute() and named.is_relative_to(folder) and named.resolve() != named:
        if not named.resolve().is_relative_to(real_folder):
            raise Error(f"its data file {str(location)!r} is a link that leaves the model's folder")
        folder, entries[-1].value = real_folder, str(named.resolve().relative_to(real_folder))
    load_external_data_for_tensor(tensor, str(folder))


def _all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every tensor in a model. The search that `onnx` makes leaves out sparse ones."""
    graphs = [model.graph]
    attributes = [each for f in model.functions for node in f.node for each in node.attribute]
    attributes += [each for function in model.functions for each in function.attribute_proto]
    while graphs or attributes:
        graphs += subgraphs(attributes)
        sparse = [each for graph in graphs for each in graph.sparse_initializer]
        for each in attributes:
            yield from (each.t, *each.tensors)
            sparse += [each.sparse_tensor, *each.sparse_tensors]
        yield from (each for graph in graphs for each in graph.initializer)
        yield from (part for each in sparse for part in (each.values, each.indices))
        attributes = [each for graph in graphs for node in graph.node for each in node.attribute]
        graphs = list[GraphProto]()


def subgraphs(attributes: Iterable[AttributeProto]) -> Iterator[GraphProto]:
    for each in attributes:
        yield from [each.g] if each.HasField("g") else each.graphs


def weight_names(graph: GraphProto) -> set[str]:
    sparse = {each.values.name for each in graph.sparse_initializer}
    return sparse | {each.name for each in graph.initializer}


def graph_inputs(model: ModelProto) -> list[ValueInfoProto]:
    """The inputs that a caller gives. Old exporters list the weights among them too."""
    weights = weight_names(model.graph)
    return [each for each in model.graph.input if each.name not in weights]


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


def read_sizes(info: ValueInfoProto) -> tuple[int | str | None, ...] | None:
    """The declared shape, with the name of each open size that has one."""
    shape, names = read_type(info)[0], [text(d.dim_param) for d in info.type.tensor_type.shape.dim]
    named = [None if name in _NAMELESS else name for name in names]
    return shape and tuple(name if size is None else size for size, name in zip(shape, named))


def read_tensor(tensor: TensorProto | SparseTensorProto, raw_data: bytes | None = None) -> Array:
    """`raw_data` stands for that field, if the tensor lacks it."""
    if isinstance(tensor, SparseTensorProto):
        return _densify(tensor)
    dtype = read_dtype(tensor.data_type)
    if tensor.data_location == TensorProto.EXTERNAL:
        raise Error(f"{tensor.name!r:.80} is in an external file: import the model by its path")
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError(f"its shape is {list(tensor.dims)}")
        if raw_data is not None and not tensor.HasField("raw_data"):
            if dtype == "bool" or DTYPES[dtype].bits % 8 == 0:
                return np.frombuffer(raw_data, dtype).reshape(tensor.dims)
            tensor = copy.copy(tensor)  # for `onnx` to unpack
            tensor.raw_data = raw_data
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
