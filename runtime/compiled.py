"""`compile`: from a program to a function on NumPy arrays."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from ..dialects.core.errors import Error
from ..dialects.core.types import Array, GivenShape, check_runnable
from . import programs, reference, signature
from .admission import admit
from .externs import Externs, LinkError
from .linking import Linker

if TYPE_CHECKING:
    from onnx import ModelProto

BACKENDS = ("native", "numpy", "interpreter")

Executable = Callable[[Sequence[Array]], list[Array]]
"""From C-contiguous, aligned, native-endian arrays, which it leaves alone, to fresh arrays."""
Progress = Callable[[int, int], None]

# A fork waits for a compilation to end, so that the child never inherits half of one.
_COMPILING = threading.RLock()
os.register_at_fork(
    before=_COMPILING.acquire, after_in_parent=_COMPILING.release, after_in_child=_COMPILING.release
)


def compile(
    source: ModuleOp | ModelProto | str | os.PathLike[str],
    backend: str = "native",
    threads: int | None = None,
    *,
    cpu: str | None = None,
    winograd: bool = True,
    shapes: Mapping[Any, GivenShape] | None = None,
    specialize: bool = False,
    externs: Mapping[str, Callable[..., Any]] | None = None,
    entry: str | None = None,
) -> Callable[..., Any]:
    """Makes a function that takes arrays, by position or name, and gives an array or a tuple.

    `source` is a module, an ONNX model, or the path of a `.mlir` or `.onnx` file. `backend` is
    "native", "numpy" or "interpreter". The rest are for native code: the number of threads (all
    cores by default), a lesser CPU to compile for, and whether convolutions may use Winograd's
    method, which rounds differently.

    `shapes` fixes or names the sizes of inputs, which it gives by name or position. One piece of
    code serves every size that remains open. With `specialize`, or if the program cannot do
    without its sizes, it is compiled when it is called, once for each set of shapes.

    `externs` has a Python or `ctypes` function for each that the module only declares. `entry`
    names the function to run, which is otherwise `@main`, or else the only public one.
    """
    options = Options(backend, threads, cpu, winograd, specialize, externs)
    program = programs.load(source, entry)
    program.inputs = signature.with_shapes(program.inputs, shapes)
    function = CompiledFunction(program, options)
    function.prepare()
    return function


@dataclass(frozen=True)
class Options:
    backend: str = "native"
    threads: int | None = None
    cpu: str | None = None
    winograd: bool = True
    specialize: bool = False
    externs: Mapping[str, Callable[..., Any]] | None = None

    def __post_init__(self) -> None:
        if self.backend not in BACKENDS:
            raise Error(f"backend must be one of {', '.join(BACKENDS)}, but is {self.backend!r}")
        threads: Any = self.threads
        if threads is not None and not (isinstance(threads, int | np.integer) and threads > 0):
            raise Error(f"threads must be a positive integer, but is {threads!r}")


class CompiledFunction:
    """Safe to call from several threads and after a fork. A pickled copy compiles when called."""

    def __init__(
        self, program: programs.Program, options: Options, progress: Progress | None = None
    ) -> None:
        for input in program.inputs:
            try:
                check_runnable(input.dtype)
            except Error as error:
                raise Error(f"{input}: {error}") from None
        self._program, self._options, self._progress = program, options, progress
        self._linker = Linker(options.externs)
        self._executables: dict[tuple[Any, ...], Executable] = {}
        self._for_all_sizes: Executable | None = None
        self.why_specialized = "that was asked for" if options.specialize else None
        """Why the function is compiled for each set of shapes, if it is."""

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        executable, arrays = self.bind(args, named)
        try:
            results = executable(arrays)
        except MemoryError as error:
            raise Error(f"the program ran out of memory: {error}") from None
        return results[0] if len(results) == 1 else tuple(results)

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledFunction, (self._program, self._options)

    def bind(self, args: Sequence[Any], named: dict[str, Any]) -> tuple[Executable, list[Array]]:
        """The executable for these arguments, and the arguments in the form that it takes."""
        inputs = self._program.inputs
        if named or len(args) != len(inputs):
            args = signature.in_order(inputs, args, named)
        arrays = [
            each if type(each) is np.ndarray else signature.as_array(input, each)
            for input, each in zip(inputs, args)
        ]
        executable = self._executables.get(tuple([(each.shape, each.dtype) for each in arrays]))
        if executable is None:
            signature.check(inputs, arrays)
            if self._for_all_sizes is None:
                self.prepare()
            executable = self._for_all_sizes or self._for_shapes([each.shape for each in arrays])
        return executable, [_plain(each) for each in arrays]

    def prepare(self) -> None:
        """Compiles what can be compiled before the first call."""
        inputs = self._program.inputs
        shapes = [each.shape for each in inputs if each.shape is not None]
        if len(shapes) < len(inputs):
            self.why_specialized = f"{next(i for i in inputs if i.shape is None)} has no rank"
        elif all(type(size) is int for shape in shapes for size in shape):
            self._for_shapes(list(map(tuple, shapes)))
        else:
            with _COMPILING:
                try:
                    if not self.why_specialized and self._for_all_sizes is None:
                        self._for_all_sizes = self._compile(shapes)
                except LinkError:
                    raise
                except Error as error:
                    self.why_specialized = str(error)

    def _for_shapes(self, shapes: Sequence[GivenShape]) -> Executable:
        key = tuple((n, np.dtype(each.dtype)) for n, each in zip(shapes, self._program.inputs))
        with _COMPILING:
            if key not in self._executables:
                self._executables[key] = self._compile(shapes)
            return self._executables[key]

    def _compile(self, shapes: Sequence[GivenShape]) -> Executable:
        function = self._program.specialize(shapes)
        admit(function)
        return _prepare(function, self._linker.link(function), self._options, self._progress)


def _plain(array: Array) -> Array:
    flags = array.flags
    if flags.c_contiguous and flags.aligned and array.dtype.isnative:
        return array
    try:
        return np.array(array, array.dtype.newbyteorder("="), order="C")
    except MemoryError:
        raise Error(f"an input needs {array.nbytes / 1e9:,.1f} GB of memory, as a copy") from None


def _prepare(
    function: func.FuncOp, externs: Externs, options: Options, progress: Progress | None
) -> Executable:
    # Each backend is imported on use: LLVM and the interpreter's dialects are slow to load.
    if options.backend == "interpreter":
        from . import interpreter

        return interpreter.prepare(
            cast(ModuleOp, function.parent_op()), function.sym_name.data, externs
        )
    if programs.is_lowered(function):
        raise Error("a program on memrefs is already lowered: only the interpreter backend runs it")
    if options.backend == "numpy":
        return reference.prepare(function, externs)
    from . import native

    threads = options.threads and int(options.threads)
    return native.prepare(
        function, threads, options.cpu, options.winograd, progress, externs=externs
    )
