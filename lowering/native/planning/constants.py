"""Evaluates constant stages, and reads constant operands, at compile time."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ....dialects.core.affine import Affine
from ....dialects.core.types import Array
from ....dialects.te.evaluate import evaluate
from ....dialects.te.expr import Compute, Expr, Load, Tensor, Var, const
from ....dialects.te.rewrite import Rewriter, substitute
from ....dialects.te.simplify import to_affine
from ....dialects.te.tensor import define, open_sizes, rebuild, redirect, schedule
from .nest import most, sizes

_SMALL = 1 << 16


def fold_stages(
    outputs: Sequence[Tensor], keep: set[Tensor], constants: dict[Tensor, Array]
) -> list[Tensor]:
    """Computes small stages of constants, such as a batch norm's scale, and inlines scalars."""
    replaced: dict[Tensor, Tensor] = {}

    def visit(node: Expr) -> Expr:
        node = redirect(node, replaced)
        array = constants.get(node.tensor) if isinstance(node, Load) else None
        return const(array.item(), node.dtype) if array is not None and array.size == 1 else node

    rewriter = Rewriter(visit=visit)
    for tensor in schedule(outputs):
        if tensor.stage is None:
            continue
        renewed = rebuild(tensor, rewriter, replaced)
        stage = renewed.stage
        if isinstance(stage, Compute) and most(stage.axes) <= _SMALL and not open_sizes(renewed):
            reads = stage.reads()
            if reads and all(each in constants for each in reads):
                (array,) = evaluate([renewed], {each: constants[each] for each in reads})
                renewed = Tensor(tensor.shape, tensor.dtype, "constant")
                constants[renewed] = array
        replaced[tensor] = renewed
        if tensor in keep:
            keep.add(renewed)
    return [replaced.get(output, output) for output in outputs]


def read_constant(
    access: Load, axes: Sequence[Var], constants: Mapping[Tensor, Array]
) -> Array | None:
    """The values of `access` over `axes`, or `None` unless it reads a constant or a view of one."""
    while isinstance(stage := access.tensor.stage, Compute) and isinstance(stage.body, Load):
        inlined = substitute(stage.body, dict(zip(stage.axes, access.operands)))
        assert isinstance(inlined, Load)
        access = inlined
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
