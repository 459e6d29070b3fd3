"""Evaluates constant stages, and reads constant operands, at compile time."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .....dialects.core.affine import Affine
from .....dialects.core.types import Array
from .....dialects.te.evaluate import evaluate
from .....dialects.te.expr import Call, Compute, Expr, FoldResult, Load, Tensor, Var, const, walk
from .....dialects.te.primitives import FLOAT_FUNCTIONS
from .....dialects.te.rewrite import substitute
from .....dialects.te.simplify import simplify, to_affine
from .....dialects.te.tensor import define, open_sizes, schedule
from .....passes.weights import is_widened_weight
from ..nest import itemsize, most, sizes
from .stages import rewrite_each

_SMALL = 1 << 16


def fold_stages(
    outputs: Sequence[Tensor], keep: set[Tensor], constants: dict[Tensor, Array]
) -> list[Tensor]:
    """Computes small stages of constants, such as a batch norm's scale, and inlines scalars."""

    def visit(node: Expr) -> Expr:
        array = constants.get(node.tensor) if isinstance(node, Load) else None
        return const(array.item(), node.dtype) if array is not None and array.size == 1 else node

    def fold(tensor: Tensor) -> Tensor:
        stage = tensor.stage
        if not isinstance(stage, Compute) or most(stage.axes) > _SMALL or open_sizes(tensor):
            return tensor
        if not (reads := stage.reads()) or any(e not in constants for e in reads) or widens(tensor):
            return tensor
        folded = Tensor(tensor.shape, tensor.dtype, "constant")
        (constants[folded],) = evaluate([tensor], {each: constants[each] for each in reads})
        return folded

    return rewrite_each(outputs, keep, fold, visit)


def add_constant(array: Array, constants: dict[Tensor, Array]) -> Tensor:
    constants[tensor := Tensor(array.shape, array.dtype.name, "constant")] = array
    return tensor


def is_cheap(tensor: Tensor) -> bool:
    """Whether a stage costs only a few instructions for each element."""
    return isinstance(stage := tensor.stage, Compute) and not any(
        isinstance(node, FoldResult)
        or (isinstance(node, Call) and node.primitive in FLOAT_FUNCTIONS)
        for node in walk([stage.body])
    )


def widens(tensor: Tensor) -> bool:
    reads = tensor.stage.reads() if tensor.stage else []
    return any(is_widened_weight(each.spec, tensor.dtype) for each in reads) and is_cheap(tensor)


def read_constant(
    access: Load, axes: Sequence[Var], constants: Mapping[Tensor, Array]
) -> Array | None:
    """The values of `access` over `axes`, or `None` unless it reads a constant or a view of one.

    The constant may be stored in 16 bits, and cast.
    """
    while isinstance(stage := access.tensor.stage, Compute) and isinstance(stage.body, Load):
        inlined = substitute(stage.body, dict(zip(stage.axes, access.operands)))
        access = cast(Load, simplify(inlined))
    if isinstance(stage, Compute) and isinstance(body := stage.body, Call):
        inlined = substitute(body.operands[0], dict(zip(stage.axes, access.operands)))
        if body.primitive == "cast" and isinstance(inlined, Load) and itemsize(inlined.dtype) == 2:
            narrow = read_constant(inlined, axes, constants)
            return None if narrow is None else narrow.astype(access.dtype)
    tensor = define(axes, access)
    if access.is_open or not all(each in constants for each in schedule([tensor])[:-1]):
        return None
    array = np.ascontiguousarray(constants[access.tensor])
    terms = (to_affine(i) * (n // array.itemsize) for i, n in zip(access.operands, array.strides))
    viewed = strided(array.reshape(-1), sum(terms, Affine()), axes)
    return evaluate([tensor], constants)[0] if viewed is None else viewed


def strided(flat: Array, position: Affine, axes: Sequence[Var]) -> Array | None:
    """`flat[position]` over `axes` without a copy, if the position is linear and in range."""
    steps = [sum(position.terms.get(atom, 0) for atom in to_affine(axis).terms) for axis in axes]
    linear = sum((to_affine(axis) * step for axis, step in zip(axes, steps)), Affine())
    if (position - linear).terms or position.low < 0 or position.high >= flat.size:
        return None
    strides = [step * flat.itemsize for step in steps]
    return as_strided(flat[position.constant :], sizes(axes), strides, writeable=False)
