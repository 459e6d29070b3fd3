"""Evaluates constant stages, and reads constant operands, at compile time."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .....dialects.core.affine import Affine
from .....dialects.core.types import Array
from .....dialects.te.evaluate import evaluate
from .....dialects.te.expr import Call, Compute, Load, Tensor, Var
from .....dialects.te.rewrite import substitute
from .....dialects.te.simplify import simplify, to_affine
from .....dialects.te.templates import rewrite_each, template_of
from .....dialects.te.tensor import define, schedule
from .....passes.fold_constants.stages import fold_stage, inline_scalars, scalars_of
from ..nest import itemsize, sizes

_MOST_SPECIALIZATIONS = 32
"""A stage that comes with more scalars than this loads them, so that one kernel serves all."""


def fold_stages(
    outputs: Sequence[Tensor], keep: set[Tensor], constants: dict[Tensor, Array]
) -> list[Tensor]:
    """Computes the stages that read only constants, and writes scalars into the others."""
    values: defaultdict[Tensor, set[Hashable]] = defaultdict(set)
    for tensor in (each for each in schedule(outputs) if each.has_stage):
        values[template_of(tensor)[0]].add(scalars_of(tensor, constants))

    def fold(tensor: Tensor) -> Tensor:
        if len(values[template_of(tensor)[0]]) <= _MOST_SPECIALIZATIONS:
            tensor = inline_scalars(tensor, constants)
        return fold_stage(tensor, constants)

    return rewrite_each(outputs, keep, fold)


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
    strides = [step * flat.strides[0] for step in steps]
    bits = flat[position.constant :].view(f"u{flat.itemsize}")  # `as_strided` loses narrow dtypes.
    return as_strided(bits, sizes(axes), strides, writeable=False).view(flat.dtype)
