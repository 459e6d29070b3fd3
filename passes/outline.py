"""Outlining: moves a group of ops into a private function, and calls that in their place."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import SymbolTable, is_side_effect_free

from ..dialects.rules import registry
from ..dialects.rules.externs import is_offloaded, symbols_in
from .fusion_groups import is_fused


def host_blocks(module: ModuleOp) -> Iterator[Block]:
    """The blocks that are in no outlined function, and in which a call can name the module's."""

    def blocks(parent: Operation) -> Iterator[Block]:
        for block in (block for region in parent.regions for block in region.blocks):
            yield block
            for op in block.ops:
                if op.regions and not op.has_trait(SymbolTable, value_if_unregistered=False):
                    yield from blocks(op)

    for function in module.ops:
        if isinstance(function, func.FuncOp) and not (is_offloaded(function) or is_fused(function)):
            yield from blocks(function)


def has_effects(op: Operation) -> bool:
    is_stateful = any(registry.lookup(each.name, registry.STATEFUL) for each in op.walk())
    return is_stateful or not is_side_effect_free(op)


class Outliner:
    """Adds functions to the body of one module, under names that are not taken."""

    def __init__(self, module: ModuleOp) -> None:
        self._symbols, self._taken = module.body.block, set(symbols_in(module))
        self._suffixes = Counter[str]()

    def outline(
        self,
        ops: Sequence[Operation],
        results: Sequence[SSAValue],
        name: str,
        attributes: Mapping[str, Attribute],
    ) -> tuple[func.CallOp, func.FuncOp]:
        """Copies `ops` into a function that returns `results`, and calls it after the last op.

        The ops are in their block's order, and no other op may use a result before the last.
        Every value from outside becomes an argument. An op that still has other users stays,
        so it can be in several groups.
        """
        inside = {inner: None for op in ops for inner in op.walk()}
        read = dict.fromkeys(value for op in inside for value in op.operands)
        arguments = [value for value in read if _defining_op(value) not in inside]
        body = Block(arg_types=[value.type for value in arguments])
        copies = dict[SSAValue, SSAValue](zip(arguments, body.args))
        body.add_ops(op.clone(copies) for op in ops)
        body.add_op(func.ReturnOp(*(copies[value] for value in results)))
        for value, argument in zip(arguments, body.args):
            argument.name_hint = value.name_hint

        name, types = self._unique(name), [value.type for value in results]
        function = func.FuncOp(name, (body.arg_types, types), Region(body), "private")
        function.attributes.update(attributes)
        self._symbols.add_op(function)
        call = func.CallOp(name, arguments, types)
        function.location = call.location = ops[-1].location
        Rewriter.insert_op(call, InsertPoint.after(ops[-1]))

        for old, new in zip(results, call.results):
            new.name_hint = old.name_hint
            old.replace_uses_with_if(new, lambda use: use.operation not in inside)
        for op in reversed(ops):
            if all(result.first_use is None for result in op.results):
                Rewriter.erase_op(op)
        return call, function

    def _unique(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._suffixes[stem] += 1
            name = f"{stem}_{self._suffixes[stem]}"
        self._taken.add(name)
        return name


def _defining_op(value: SSAValue) -> Operation | None:
    owner = value.owner
    return owner if isinstance(owner, Operation) else owner.parent_op()
