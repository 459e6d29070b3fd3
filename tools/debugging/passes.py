"""`relax-opt --check-values`: runs the program after each pass."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from io import StringIO
from typing import Any

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr, TensorType
from xdsl.ir import Attribute
from xdsl.passes import ModulePass, PassPipeline

from ...dialects.core.types import Array, GivenShape, TensorSpec
from ...dialects.errors import Error
from ...dialects.rules.externs import symbols_in
from ...lowering.upstream.buffers import is_lowered
from ...passes.layout.junctions import INDEX_MAP
from ...passes.lift_params import SUFFIX
from ...runtime.compiled import compile
from ..random_inputs import fill_randomly
from .differences import check_same
from .probes import Probed, Values, results_in
from .rounding import Tolerances

_SIZES = (3, 5, 7, 2), (4,), (1,), (12,), (2, 32), (2, 64), (1, 224)
"""Values to try for the open sizes, since a program may refuse some. The first is often a batch."""
_MOST_ELEMENTS = 1 << 24
"""Large sizes are not tried if an input has so many open axes that it could pass this."""
_SAMPLES = 3


def with_value_checks(pipeline: PassPipeline, ctx: Context) -> PassPipeline:
    """The same pipeline, which raises after the first pass that changes a result."""
    checker = _ValueChecker(ctx)

    def callback(done: ModulePass | None, module: ModuleOp, following: ModulePass | None) -> None:
        if pipeline.callback:
            pipeline.callback(done, module, following)
        if done is None:
            checker.start(module)
        else:
            checker.check(done, module)

    return PassPipeline(pipeline.passes, callback)


class _ValueChecker:
    """Compares each public function's results after a pass with those before it.

    A program in buffers has no values to probe, so the last one in tensors stands for it.
    """

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    def start(self, module: ModuleOp) -> None:
        """Takes the program as it is before a pass."""
        self._program, self._passes = Probed(module), list[ModulePass]()

    def check(self, step: ModulePass, module: ModuleOp) -> None:
        """`module` is what `step` has made of the program."""
        self._passes.append(step)
        rearranged = {each.sym_name: _index_maps(each) for each in _public(module)}
        for function in _public(self._program.module):
            if rearranged.get(function.sym_name, _index_maps(function)) != _index_maps(function):
                name = function.sym_name.data
                problem = f"{step.name} has rearranged the arguments or results of @{name}"
                warnings.warn(f"{problem}, so its values are not compared", stacklevel=1)
                continue
            for inputs in self._samples(function, _fixed_shapes(function, module)):
                self._check(function, inputs, module)
        if not any(map(is_lowered, _public(module))):
            self.start(module)

    def _samples(self, function: func.FuncOp, fixed: Mapping[Any, GivenShape]) -> list[list[Array]]:
        """Inputs that the program takes. With fixed sizes, they differ only in their values."""
        samples, refusal = list[list[Array]](), None
        try:
            run = compile(self._program.module, shapes=fixed, **_options(function))
            shapes = (each.shape or () for each in run.signature.inputs)
            most_open = max((sum(type(n) is not int for n in each) for each in shapes), default=0)
            for seed, sizes in enumerate(_SIZES):
                if sizes[-1] > 4 and sizes[-1] ** most_open > _MOST_ELEMENTS:
                    break
                inputs = fill_randomly(run.signature.inputs, {}, seed + 1, sizes)
                try:
                    run(*inputs)
                    samples.append(inputs)
                except Error as error:
                    refusal = refusal or error
                if len(samples) == _SAMPLES:
                    break
        except Error as error:
            refusal = error
        if refusal and not samples:
            name = function.sym_name.data
            raise Error(f"--check-values cannot run @{name}: {refusal.message}", refusal.location)
        return samples

    def _check(self, function: func.FuncOp, inputs: Sequence[Array], after: ModuleOp) -> None:
        program, name, step = self._program, function.sym_name.data, self._passes[-1].name
        before = partial(program.run, inputs=inputs, **_options(function))

        def transformed(first: int) -> Values:
            module = after if first == len(program.points) else self._replay(first)
            try:
                return self._run(module, name, inputs)
            except Error as error:
                problem = f"after the pass {step}, @{name} does not run: {error.message}"
                raise Error(problem, error.location) from error

        def original(first: int) -> Values:
            return before(program.with_probes(first))

        tolerances = Tolerances(lambda change: before(program.with_probes(0), change=change))
        what = f"the pass {step} changes @{name}'s"
        check_same(program, function, (transformed, original), tolerances, what)

    def _replay(self, first: int) -> ModuleOp:
        """The passes once more, on a copy with probes. They have had their say already."""
        module = self._program.with_probes(first)
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for step in self._passes:
                step.apply(self._ctx, module)
        return module

    def _run(self, module: ModuleOp, name: str, inputs: Sequence[Array]) -> Values:
        """If `relax-lift-params` has split the function, it runs both parts."""
        functions = {each.sym_name.data: each for each in _public(module)}
        if name not in functions:
            raise Error("it is no longer a public function")
        if (params := functions.get(name + SUFFIX)) and not self._has(name + SUFFIX):
            count = len(inputs) - len(params.args)
            prepared = self._program.run(module, inputs[count:], **_options(params))
            inputs = [*inputs[:count], *results_in(prepared)]
        return self._program.run(module, inputs, **_options(functions[name]))

    def _has(self, name: str) -> bool:
        return name in symbols_in(self._program.module)


def _public(module: ModuleOp) -> list[func.FuncOp]:
    functions = (op for op in module.ops if isinstance(op, func.FuncOp) and op.body.blocks)
    return [op for op in functions if op.sym_visibility in (None, StringAttr("public"))]


def _fixed_shapes(function: func.FuncOp, after: ModuleOp) -> dict[int, GivenShape]:
    """The shapes of the arguments in which a pass has fixed open sizes, by their positions."""
    later = next((each for each in _public(after) if each.sym_name == function.sym_name), function)
    pairs = enumerate(zip(function.function_type.inputs, later.function_type.inputs))
    changed = (
        (position, *map(TensorSpec.from_type, types))
        for position, types in pairs
        if types[0] != types[1] and all(isinstance(each, TensorType) for each in types)
    )
    return {position: new.shape for position, old, new in changed if old.agrees_with(new)}


def _index_maps(function: func.FuncOp) -> list[Attribute]:
    held = (each.data for each in (*(function.arg_attrs or ()), *(function.res_attrs or ())))
    return [each[INDEX_MAP] for each in held if INDEX_MAP in each]


def _options(function: func.FuncOp) -> dict[str, Any]:
    backend = "interpreter" if is_lowered(function) else "numpy"
    return {"backend": backend, "entry": function.sym_name.data}
