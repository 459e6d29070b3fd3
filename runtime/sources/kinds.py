"""The kinds of source that `compile` takes. Each one's code is imported only on use."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from ...dialects.errors import Error
from ..spill_file import SpillFile
from .contents import Contents, Program
from .fingerprints import versions


@dataclass(frozen=True)
class Kind:
    description: str
    suffix: str
    classes: tuple[str, ...]
    importer: str | None = None
    """The function of `frontend` that makes a module of a file's bytes, or of such an instance."""
    libraries: tuple[str, ...] = ()
    """The packages whose versions may change what the importer gives."""
    reader: str = "modules"
    """The module of this folder whose `parse` reads a file and whose `adopt` copies an object."""

    def contents(self, data: SpillFile, entry: str | None, path: Path | None = None) -> Contents:
        name, path = path and str(path), path and path.absolute()
        describe = partial(self._describe, name)
        return Contents(self._parse, data, describe, entry, name, path, is_portable=self is ONNX)

    def _parse(self, contents: Contents) -> Program:
        return import_module(f".{self.reader}", __package__).parse(self, contents)

    def _describe(self, name: str | None) -> object:
        """Errors at run time point into text by the name of its file."""
        return self.suffix, self.suffix == MLIR.suffix and name, versions(*self.libraries)

    def to_module(self, given: Any) -> Any:
        module, _, name = f"...frontend.{self.importer}".rpartition(".")
        return getattr(import_module(module, __package__), name)(given)


KINDS = (
    MLIR := Kind("a module", ".mlir", ("xdsl.dialects.builtin.ModuleOp",)),
    ONNX := Kind("an ONNX model or its bytes", ".onnx", ("onnx.ModelProto",), reader="onnx_files"),
    Kind(
        "PyTorch's ExportedProgram",
        ".pt2",
        ("torch.export.ExportedProgram",),
        importer="torch.from_torch",
        libraries=("torch",),
        reader="torch_programs",
    ),
    TFLITE := Kind(
        "a TFLite model's bytes",
        ".tflite",
        (),
        importer="tflite.from_tflite",
        libraries=("ai-edge-litert",),
    ),
    Kind(
        "JAX's Lowered or Exported",
        ".mlirbc",
        ("jax.stages.Lowered", "jax.export.Exported"),
        importer="stablehlo.from_stablehlo",
        libraries=("jaxlib",),
    ),
)


def open_contents(given: Any, entry: str | None) -> Contents:
    if isinstance(given, str) and "func.func" in given and "{" in given:  # text, and not a path
        return MLIR.contents(SpillFile(given.encode()), entry)
    if isinstance(given, bytes) and given.startswith(b"ML\xefR"):  # MLIR's bytecode
        return MLIR.contents(SpillFile(given), entry)
    if isinstance(given, str | os.PathLike):
        path = Path(os.fsdecode(given))  # pyright: ignore[reportUnknownArgumentType]
        kind = next((each for each in KINDS if each.suffix == path.suffix.lower()), MLIR)
        try:
            return kind.contents(SpillFile.of_file(path), entry, path)
        except OSError as error:
            problem = "cannot be read" if kind is MLIR else "cannot read the model"
            raise Error(f"{problem}: {error.strerror}", str(path)) from None
    if isinstance(given, bytes | bytearray | memoryview):
        kind = TFLITE if given[4:8] == b"TFL3" else ONNX
        return kind.contents(SpillFile(bytes(given)), entry)  # pyright: ignore[reportUnknownArgumentType]
    for kind in KINDS:
        if any(_is_a(given, each) for each in kind.classes):
            return import_module(f".{kind.reader}", __package__).adopt(kind, given, entry)
    expected = ", ".join(each.description for each in KINDS)
    raise Error(f"expected {expected}, or a path, but got a {type(given).__name__}")


def _is_a(value: object, class_name: str) -> bool:
    """Imports nothing: whoever holds such a value has imported its module."""
    module, _, name = class_name.rpartition(".")
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
