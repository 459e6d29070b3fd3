"""Folds the stages that an op's formula computes from its constant operands alone."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...dialects.core.types import Array
from ...dialects.te.evaluate import evaluate
from ...dialects.te.expr import Call, Compute, Expr, FoldResult, Load, Tensor, const, walk
from ...dialects.te.primitives import FLOAT_FUNCTIONS
from ...dialects.te.templates import per_template
from ...dialects.te.tensor import open_sizes, rewrite_nodes
from ..weights import is_widened_weight
from .policy import is_worth_storing


def fold_stage(tensor: Tensor, constants: dict[Tensor, Array]) -> Tensor:
    """A new entry of `constants` if the stage reads only those, as a batch norm's scale does.

    Any other stage is returned as it is, and so is a large one that would not shrink its source.
    """
    reads = [each if each in constants else _behind_views(each) for each in tensor.reads]
    if not reads or any(each not in constants for each in reads):
        return tensor
    if widens(tensor) or not _is_closed_compute(tensor):
        return tensor
    shrinks = _nbytes(tensor) < max(map(_nbytes, reads)) and not _only_moves(tensor)
    if not shrinks and (reads != tensor.reads or not is_worth_storing([tensor.spec], [])):
        return tensor
    (array,) = evaluate([tensor], {each: constants[each] for each in reads})
    return add_constant(array, constants)


def _behind_views(tensor: Tensor) -> Tensor:
    while len(tensor.reads) == 1 and _only_moves(tensor):
        (tensor,) = tensor.reads
    return tensor


@per_template
def _is_closed_compute(tensor: Tensor) -> bool:
    return isinstance(tensor.stage, Compute) and not open_sizes(tensor)


@per_template
def _only_moves(tensor: Tensor) -> bool:
    stage = tensor.stage
    return isinstance(stage, Compute) and isinstance(stage.body, Load) and not open_sizes(tensor)


def _nbytes(tensor: Tensor) -> int:
    return (tensor.spec.size or 0) * np.dtype(tensor.dtype).itemsize


def inline_scalars(tensor: Tensor, constants: Mapping[Tensor, Array]) -> Tensor:
    """The stage with numbers in place of the constants of one element that it reads."""
    numbers = scalars_of(tensor, constants)
    return _with_numbers(tensor, numbers) if any(numbers) else tensor


def scalars_of(tensor: Tensor, constants: Mapping[Tensor, Array]) -> tuple[bytes, ...]:
    """The bits of each tensor that a stage reads, if that is a constant of one element."""
    arrays = (constants.get(each) for each in tensor.reads)
    return tuple(b"" if each is None or each.size != 1 else each.tobytes() for each in arrays)


@per_template
def _with_numbers(tensor: Tensor, numbers: Sequence[bytes]) -> Tensor:
    known = dict(zip(tensor.reads, numbers))

    def visit(node: Expr) -> Expr:
        bits = known.get(node.tensor) if isinstance(node, Load) else None
        return const(np.frombuffer(bits, node.dtype).item(), node.dtype) if bits else node

    return rewrite_nodes(tensor, visit)


def add_constant(array: Array, constants: dict[Tensor, Array]) -> Tensor:
    constants[tensor := Tensor(array.shape, array.dtype.name, "constant")] = array
    return tensor


@per_template
def is_cheap(tensor: Tensor) -> bool:
    """Whether a stage costs only a few instructions for each element."""
    return isinstance(stage := tensor.stage, Compute) and not any(
        isinstance(node, FoldResult)
        or (isinstance(node, Call) and node.primitive in FLOAT_FUNCTIONS)
        for node in walk([stage.body])
    )


@per_template
def widens(tensor: Tensor) -> bool:
    reads = tensor.reads
    return any(is_widened_weight(each.spec, tensor.dtype) for each in reads) and is_cheap(tensor)
