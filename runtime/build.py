"""The one way from a source to code, which both `compile` and an export take."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from ..dialects.core.sizes import Dim, Size, SizeLike, symbols_of
from ..dialects.core.types import Array, TensorSpec
from ..dialects.errors import Error
from ..dialects.rules.analysis import SizeAnalysis
from ..dialects.rules.size_origins import argument_sizes, get_dims
from ..lowering.upstream.buffers import is_lowered
from ..lowering.upstream.outside_calls import raise_outside_calls
from .backends import memory_check
from .externs import Externs
from .options import Built, Options
from .progress import progress_line
from .signature import Output
from .sources.source import Source

if TYPE_CHECKING:
    from ..lowering.native.codegen.module import Modules

Link = Callable[[func.FuncOp], Externs]


def build(
    source: Source, options: Options, link: Link, modules: Modules | None, is_last: bool = True
) -> Built:
    """Native code goes through `modules`. `is_last` if the source's memory may then be freed."""
    with source.registrations.in_force(), progress_line(options.patience) as progress:
        main = source.function()
        if is_lowered(main) and options.backend != "interpreter":
            raise Error(
                "a program on memrefs is already lowered: only the interpreter backend runs it"
            )
        raise_outside_calls(cast(ModuleOp, main.parent_op()))
        if is_last:
            source.contents.release()
        memory = memory_check.check_memory(main)
        outputs, externs = inferred_outputs(main, source.signature.outputs), link(main)
        if options.precision:
            _set_precision(main, options.precision, options.cpu, options.winograd)
        # Each backend is imported on use: LLVM and the interpreter's dialects are slow to load.
        if modules is not None:
            from .backends.native import compile_function

            return Built(
                compile_function(main, modules, options.winograd, progress), outputs, memory
            )
        if options.backend == "numpy":
            from .backends import reference

            run = reference.prepare(main, externs)
        else:
            from .backends import interpreter

            run = interpreter.prepare(cast(ModuleOp, main.parent_op()), main.sym_name.data, externs)

    def run_as_registered(arrays: Sequence[Array]) -> list[Array]:
        with registrations.in_force():
            return run(arrays)

    registrations = source.registrations
    return Built(run_as_registered, outputs, memory)


def _set_precision(main: func.FuncOp, dtype: str, cpu_name: str | None, winograd: bool) -> None:
    """Every backend rounds the ops that native code would, so that they give the same values."""
    from ..lowering.native.planning.cpu import find_cpu
    from ..lowering.native.planning.rewrites.halves import gains_from_precision, gains_from_winograd
    from ..passes.precision import set_precision
    from ..passes.winograd import use_winograd

    module, cpu = cast(ModuleOp, main.parent_op()), find_cpu(cpu_name)
    if winograd and dtype == "int16":
        use_winograd(module, partial(gains_from_winograd, cpu=cpu))
    gains = partial(gains_from_precision, dtype=dtype, cpu=cpu, winograd=winograd)
    set_precision(module, dtype, gains)


def inferred_outputs(function: func.FuncOp, declared: Sequence[Output]) -> list[Output]:
    """The results' types. A size that follows from named ones has its expression as its name."""
    if is_lowered(function):
        return list(declared)
    arguments = zip(argument_sizes(function).values(), get_dims(function))
    dims = {size: dim for each in arguments for size, dim in zip(*each) if dim}
    named, analysis = set(symbols_of(dims)), SizeAnalysis()

    def name_of(size: SizeLike) -> int | str | Dim | None:
        if not isinstance(size, Size):
            return size
        return dims.get(size) or (str(size) if named.issuperset(size.symbols) else None)

    outputs: list[Output] = []
    for output, value in zip(declared, list(function.body.block.ops)[-1].operands, strict=True):
        spec = TensorSpec.from_type(value.type)
        sizes = analysis.spec(value).sizes if None in spec.shape else spec.sizes
        outputs.append(replace(output, dtype=spec.dtype, shape=tuple(map(name_of, sizes))))
    return outputs
