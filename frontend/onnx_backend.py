"""The public name of `runtime.onnx_backend`. It is imported lazily, as it is a higher layer."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__") and name != "__all__":
        raise AttributeError(name)
    return getattr(import_module("xdsl_relax.runtime.onnx_backend"), name)
