"""The public names of the ONNX importer, which is in `onnx/`."""

from .onnx.converters.node import register_converter
from .onnx.importer import from_onnx

__all__ = ["from_onnx", "register_converter"]
