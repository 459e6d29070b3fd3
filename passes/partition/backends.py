"""The table of back ends, by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ...dialects.core.errors import Error

CodeGenerator = Callable[[ModuleOp], Callable[..., Any]]


@dataclass(frozen=True)
class Backend:
    name: str
    patterns: Mapping[str, Any]
    layouts: Mapping[str, Any]
    codegen: CodeGenerator | None


_BACKENDS: dict[str, Backend] = {}


def find_backend(name: str) -> Backend:
    if name not in _BACKENDS:
        raise Error(f"no back end named `{name}` is registered, only {sorted(_BACKENDS)}")
    return _BACKENDS[name]
