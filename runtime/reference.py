"""The NumPy backend: op by op, on each op's reference."""

from collections.abc import Callable, Sequence

import numpy as np
from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ..dialects.core.constant import constant_value
from ..dialects.core.errors import located
from ..dialects.core.types import Array
from ..dialects.rules import registry
from ..dialects.rules.evaluate import evaluate, follows_reference
from ..dialects.rules.expand import descend, expand_op, no_legalizer
from ..dialects.te.evaluate import evaluate as evaluate_formula
from ..lowering.upstream.reader import UpstreamGraph
from .admission import with_last_uses


def prepare(main: func.FuncOp) -> Callable[[Sequence[Array]], list[Array]]:
    *body, terminator = main.body.block.ops
    if not all(map(_stands_alone, body)):
        return _prepare_formulas(main.args, body, terminator.operands)
    for op in body:
        _expand_users_op(op, ())
    *steps, _ = with_last_uses(main)

    def run(arrays: Sequence[Array]) -> list[Array]:
        known: dict[SSAValue, Array] = dict(zip(main.args, map(_read_only, arrays)))
        for op, dying in steps:
            known.update(zip(op.results, evaluate(op, [known[each] for each in op.operands])))
            for value in dying:
                del known[value]
        return [np.array(known[result], order="C") for result in terminator.operands]

    return run


def _expand_users_op(op: Operation, chain: Sequence[str]) -> None:
    """Now and not at the call, when the registry may have changed, as on the other backends."""
    if registry.find(op.name) is None or follows_reference(op.name):
        return
    with located(op):
        if (expansion := expand_op(op)) is None:
            if registry.lookup(op.name, registry.REFERENCE) is None:
                raise no_legalizer(op.name)
            return
        simpler = list(expansion.block.ops)
        operands = dict[SSAValue, SSAValue](zip(expansion.block.args, op.operands))
        results = [operands.get(each, each) for each in expansion.results]
        Rewriter.inline_block(expansion.block, InsertPoint.before(op), op.operands)
        Rewriter.replace_op(op, [], results)
        for each in simpler:
            _expand_users_op(each, descend(chain, op.name))


def _stands_alone(op: Operation) -> bool:
    has_rule = any(
        registry.lookup(op.name, key) for key in (registry.LEGALIZER, registry.REFERENCE)
    )
    return has_rule or bool(op.results and constant_value(op.results[0]) is not None)


def _read_only(array: Array) -> Array:
    """Keeps a user's reference function from writing to the caller's array."""
    view = array.view()
    view.flags.writeable = False
    return view


def _prepare_formulas(
    arguments: Sequence[SSAValue], body: Sequence[Operation], results: Sequence[SSAValue]
) -> Callable[[Sequence[Array]], list[Array]]:
    """Upstream ops have no reference, so a function with any is computed from its formulas."""
    graph = UpstreamGraph()
    inputs = [graph.tensor(each) for each in arguments]
    for op in body:
        graph.add(op)
    outputs = [graph.tensor(each) for each in results]

    def run(arrays: Sequence[Array]) -> list[Array]:
        values = evaluate_formula(outputs, graph.constants | dict(zip(inputs, arrays)))
        return [np.array(each, order="C") for each in values]

    return run
