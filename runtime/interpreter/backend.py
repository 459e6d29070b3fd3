"""The interpreter backend: loops over memrefs, run by xDSL's `Interpreter`."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import cast

from xdsl.context import Context
from xdsl.dialects import func, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.interpreter import Interpreter, PythonValues
from xdsl.interpreters.affine import AffineFunctions
from xdsl.interpreters.cf import CfFunctions
from xdsl.interpreters.scf import ScfFunctions
from xdsl.traits import SymbolTable
from xdsl.utils.exceptions import InterpretationError

from ...dialects.core.errors import Error
from ...dialects.core.types import Array
from ...lowering.upstream.legalize import brief_errors
from ...lowering.upstream.to_loops import ToLoopsPass
from .implementations import Counts, Implementation, as_functions, box_all, install
from .loops import PreparedLoop
from .values import Semantics, from_numpy, to_numpy, unbox


def prepare(module: ModuleOp, entry: str) -> Callable[[Sequence[Array]], list[Array]]:
    """Lowers `module` in place, unless it is lowered already."""
    ToLoopsPass().apply(Context(), module)
    main = cast(func.FuncOp, SymbolTable.lookup_symbol(module, entry))
    inputs, outputs = main.function_type.inputs, main.function_type.outputs
    counts: Counts = {}

    def run(arrays: Sequence[Array]) -> list[Array]:
        interpreter = _interpreter(
            module, counts
        )  # one for each call, since it holds the call's state
        arguments = box_all(map(from_numpy, arrays, inputs), inputs, interpreter)
        with brief_errors():
            try:
                results = interpreter.call_op(main, arguments)
            except (InterpretationError, RecursionError) as error:
                raise Error(f"the interpreter cannot run this program: {error}") from None
        return [to_numpy(unbox(value), type) for value, type in zip(results, outputs)]

    return run


def _interpreter(module: ModuleOp, counts: Counts) -> Interpreter:
    interpreter = Interpreter(module, index_bitwidth=64)
    interpreter.register_implementations(AffineFunctions())
    interpreter.register_implementations(CfFunctions())
    loops = as_functions({scf.ForOp: _loop_runner(install(interpreter, counts))})
    interpreter.register_implementations(loops, override=True)
    return interpreter


def _loop_runner(semantics: Semantics) -> Implementation:
    @cache
    def nest_of(op: scf.ForOp) -> PreparedLoop | None:
        return PreparedLoop(op, semantics) if PreparedLoop.supports(op, semantics) else None

    def run(interpreter: Interpreter, op: scf.ForOp, values: PythonValues) -> PythonValues:
        if (nest := nest_of(op)) is None:
            return ScfFunctions().run_for(interpreter, op, values).values
        captured = [unbox(value) for value in interpreter.get_values(nest.captured)]
        results = nest.run(captured, [unbox(value) for value in values])
        return box_all(results, op.result_types, interpreter)

    return run
