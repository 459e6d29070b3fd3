"""Computes ops with NumPy: by their reference, or else through their legalizer."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from xdsl.dialects import tensor
from xdsl.ir import Operation, SSAValue

from ..core.constant import constant_value
from ..core.dense import to_array
from ..core.errors import located
from ..core.masks import unmasked_array
from ..core.types import Array, TensorSpec, check_runnable
from ..te.evaluate import evaluate as evaluate_formula
from ..te.tensor import placeholder
from . import registry, storage
from .attributes import Attrs
from .expand import descend, expand, no_legalizer
from .formula import FormulaOp
from .inference import attrs_of, infer


def evaluate(op: Operation, arrays: Sequence[Array], chain: Sequence[str] = ()) -> list[Array]:
    """The results of an op that takes only tensors. They may share memory with `arrays`."""
    with located(op):
        if op.results and (dense := constant_value(op.results[0])) is not None:
            return [to_array(dense)]
        if isinstance(op, tensor.CastOp):
            return list(arrays)
        if isinstance(op, FormulaOp):
            inputs = [placeholder(TensorSpec(array.shape, array.dtype)) for array in arrays]
            return evaluate_formula(op.formula.data(*inputs), dict(zip(inputs, arrays)))
        return evaluate_call(op.name, arrays, attrs_of(op), chain)


def follows_reference(name: str) -> bool:
    """A user's legalizer redefines a built-in op on every backend."""
    if (entry := registry.find(name)) is None or not entry.has_attr(registry.REFERENCE):
        return False
    return entry.level_of(registry.LEGALIZER) <= entry.level_of(registry.REFERENCE)


def evaluate_call(
    name: str, arrays: Sequence[Array], attrs: Attrs, chain: Sequence[str] = ()
) -> list[Array]:
    types = [TensorSpec(array.shape, array.dtype) for array in arrays]
    reference = registry.lookup(name, registry.REFERENCE)
    needs_expanding = not follows_reference(name) or storage.PROPERTY in attrs
    if needs_expanding and (expansion := expand(name, types, attrs)):
        known: dict[SSAValue, Array] = dict(zip(expansion.block.args, arrays))
        for op in expansion.block.ops:
            operands = [known[each] for each in op.operands]
            known.update(zip(op.results, evaluate(op, operands, descend(chain, name))))
        return [known[result] for result in expansion.results]
    if reference is None:
        raise no_legalizer(name)
    specs = infer(name, types, attrs)
    with registry.blame(name, "reference", reference), np.errstate(all="ignore"):
        dtypes = [check_runnable(spec.dtype) for spec in specs]
        answer: Any = reference(list(arrays), attrs)
        answers = cast(Sequence[Any], answer) if isinstance(answer, list | tuple) else [answer]
        results = [
            unmasked_array(a, "a result").astype(d, copy=False)
            for a, d in zip(answers, dtypes, strict=True)
        ]
        assert [r.shape for r in results] == [s.shape for s in specs], "shapes differ from the type"
        return results
