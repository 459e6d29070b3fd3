"""The frontends of `xdsl-opt` for models, and its targets for C, LLVM IR and the native plan."""

from dataclasses import dataclass, replace
from typing import IO, ClassVar

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.target import Target

from ..dialects.errors import Error
from ..dialects.xdsl_compat.frontends import Frontend
from ..frontend.mlir.reader import parse_module, verify
from ..frontend.stablehlo import FromStableHLOPass
from ..frontend.tosa import FromTosaPass
from ..lowering.upstream.buffers import is_lowered
from ..runtime.backends.linking import Linker
from ..runtime.backends.memory_check import check_memory
from ..runtime.signature import Signature
from ..runtime.sources.modules import ModuleProgram
from .command import parse_shape


@dataclass(frozen=True)
class OnnxFrontend(Frontend):
    """Imports a model, as in `-f 'onnx{shapes="image=1x3x224x224"}'`."""

    name = "onnx"

    shapes: tuple[str, ...] = ()

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> ModuleOp:
        from ..frontend.onnx_import import from_onnx

        shapes = dict(map(parse_shape, self.shapes))
        # External weights are found beside a file; a model from a pipe can have none.
        return from_onnx(input.read() if input_name == "stdin" else input_name, shapes)


@dataclass(frozen=True)
class TorchFrontend(Frontend):
    """Imports a program that `torch.export.save` wrote."""

    name = "pt2"

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> ModuleOp:
        from ..frontend.torch import from_torch

        return from_torch(input.read())


@dataclass(frozen=True)
class TFLiteFrontend(Frontend):
    """Imports a TFLite model."""

    name = "tflite"

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> ModuleOp:
        from ..frontend.tflite import from_tflite

        return from_tflite(input.read())


@dataclass(frozen=True)
class StableHLOFrontend(Frontend):
    """Imports StableHLO in any syntax, or as bytecode."""

    name = "stablehlo"
    importer: ClassVar[ModulePass] = FromStableHLOPass()

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> ModuleOp:
        verify(module := parse_module(input.read(), input_name))
        self.importer.apply(ctx, module)
        return module


@dataclass(frozen=True)
class BytecodeFrontend(StableHLOFrontend):
    name = "mlirbc"


@dataclass(frozen=True)
class TosaFrontend(StableHLOFrontend):
    """Imports TOSA's text, most of which xDSL's own parser cannot read."""

    name = "tosa"
    importer = FromTosaPass()


@dataclass(frozen=True)
class LLVMTarget(Target):
    """Prints the LLVM IR that the native backend compiles, for this CPU or another."""

    name = "relax-llvm"

    cpu: str | None = None

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        from ..runtime.backends.native import llvm_ir

        output.write(llvm_ir(_native_function(module, self.name), self.cpu))


@dataclass(frozen=True)
class PlanTarget(Target):
    """Prints the native backend's kernels, schedules and buffers, for this CPU or another."""

    name = "relax-plan"

    cpu: str | None = None

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        from ..lowering.native.pipeline import plan
        from ..lowering.native.planning.cpu import find_cpu
        from ..lowering.native.scheduling.report import format_plan

        function = _native_function(module, self.name)
        output.write(format_plan(plan(function, find_cpu(self.cpu), winograd=True)))


@dataclass(frozen=True)
class CTarget(Target):
    """Prints a program as one file of C99, whose names start with `prefix`."""

    name = "relax-c"

    prefix: str = "main"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        from ..lowering.c.syntax import IDENTIFIER
        from ..runtime.export_source import as_c, bounded_shape

        if not IDENTIFIER.fullmatch(self.prefix):
            raise Error(f"{self.name}: `prefix` must be a name that C allows, not {self.prefix!r}")
        program = ModuleProgram(module.clone())
        inputs = [replace(each, shape=bounded_shape(each)) for each in program.inputs]
        main = program.specialize([each.shape or () for each in inputs])
        files = as_c(main, Signature(inputs, program.outputs), self.prefix)
        output.write(f"{files.header}\n{files.source}")


def _native_function(module: ModuleOp, target: str) -> func.FuncOp:
    """The function that `compile` would hand to the native backend."""
    program = ModuleProgram(module)
    function = program.specialize([each.shape or () for each in program.inputs])
    if is_lowered(function):
        raise Error(f"{target} takes a program on tensors, but this one is on memrefs")
    check_memory(function)
    Linker().link(function, resolves=False)
    return function
