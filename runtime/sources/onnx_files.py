"""Reads an ONNX model's bytes. Importing `onnx` takes long, so a thread reads them meanwhile."""

from __future__ import annotations

from copy import deepcopy
from typing import TYPE_CHECKING

from ...dialects.errors import Error
from ...frontend.onnx import wire
from ..spill_file import SpillFile
from .contents import Contents, Program
from .kinds import Kind

if TYPE_CHECKING:
    from onnx import ModelProto


def adopt(kind: Kind, model: ModelProto, entry: str | None) -> Contents:
    from ...frontend.onnx.model import load_model, serialize
    from .onnx_models import OnnxProgram

    if (data := serialize(model)) is not None:
        return kind.contents(SpillFile(data), entry)
    own = load_model(deepcopy(model))  # Too large for protobuf's bytes, it has no digest.
    return Contents(lambda _: OnnxProgram(own, entry, {}), SpillFile(), lambda: None)


def parse(kind: Kind, contents: Contents) -> Program:
    excerpts = list(wire.split(contents.data.peek, wire.Excerpt(0, 0, contents.data.size)))
    with contents.data.reading([each[1:] for each in excerpts]) as parts:
        from ...frontend.onnx.model import data_files, load_data_files, parse_model
        from .onnx_models import OnnxProgram

        model = parse_model(zip(excerpts, parts), contents.name)
    digests = contents.digests_of(data_files(model.proto))
    if contents.path and digests:
        load_data_files(model, contents.path, contents.name)
        if digests != contents.digests_of(digests):
            raise Error("its data files changed while they were read", contents.name)
    return OnnxProgram(model, contents.entry, digests)
