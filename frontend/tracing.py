"""Builds a module by running a Python function on symbolic values."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region

from ..dialects.core.errors import Error
from ..dialects.core.types import Array, TensorSpec
from ..dialects.rules.builder import Value, as_value, building


def trace(fn: Callable[..., Any], *inputs: TensorSpec | Array) -> ModuleOp:
    """A module whose `@main` does what `fn` does. Of an array, only shape and dtype are used."""
    block = Block(
        arg_types=[_spec(position, each).to_type() for position, each in enumerate(inputs)]
    )
    with building(block):
        answer = fn(*(Value(argument) for argument in block.args))
        if answer is None:
            raise Error("the traced function returned nothing")
        answers = cast(Sequence[Any], answer) if isinstance(answer, list | tuple) else [answer]
        results = [as_value(each).ssa for each in answers]
    block.add_op(func.ReturnOp(*results))
    signature = block.arg_types, [result.type for result in results]
    return ModuleOp([func.FuncOp("main", signature, Region(block))])


def _spec(position: int, example: Any) -> TensorSpec:
    if not hasattr(example, "shape") or not hasattr(example, "dtype"):
        raise Error(f"input {position} must be a TensorSpec or an array, but is {example!r:.80}")
    return TensorSpec(example.shape, example.dtype)
