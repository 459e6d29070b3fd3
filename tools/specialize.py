"""`relax-specialize`: fixes the open sizes of a program's inputs."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects.errors import Error
from ..dialects.xdsl_compat.exact_dense import keep_constants_exact
from ..lowering.upstream.buffers import is_lowered
from ..passes.specialize import narrow_arguments
from ..runtime.export_source import bounded_shape
from ..runtime.signature import with_shapes
from ..runtime.sources.modules import ModuleProgram, entry_function
from .command import parse_shape


@dataclass(frozen=True)
class SpecializePass(ModulePass):
    """Fixes open sizes of the entry function's inputs, and all the sizes that follow from them."""

    name = "relax-specialize"

    shapes: tuple[str, ...] = ()
    """Such as `image=1x3x224x224`. An input that is not named takes its default, if it has one."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if is_lowered(function := entry_function(op)):
            raise Error(f"{self.name} takes a program on tensors, but this one is on memrefs")
        inputs = with_shapes(ModuleProgram(op.clone()).inputs, dict(map(parse_shape, self.shapes)))
        narrow_arguments(function, list(map(bounded_shape, inputs)))
        keep_constants_exact(op)
