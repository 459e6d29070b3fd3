"""Makes one flat function with static types, from a function and the shapes of its arguments."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import cast

from xdsl.dialects import arith, func, tensor
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    IndexType,
    IntegerAttr,
    ModuleOp,
    SymbolRefAttr,
    TensorType,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.traits import SymbolTable, is_side_effect_free
from xdsl.utils.hints import isa

from ..dialects.core.errors import Error, located
from ..dialects.core.integers import SIGNED_ARITHMETIC, UNSIGNED_ARITHMETIC
from ..dialects.core.limits import MAX_CALL_DEPTH
from ..dialects.core.types import TensorSpec, normalize_axis
from ..dialects.rules import registry, storage
from ..dialects.rules.attributes import Attrs, to_attribute
from ..dialects.rules.inference import (
    attrs_of,
    has_shape_in_result,
    infer,
    specs_of,
    tensor_operands,
)
from .fusion_groups import is_fused, mark_group

_INDEX_ARITHMETIC = SIGNED_ARITHMETIC | UNSIGNED_ARITHMETIC
_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
"""Indexed by `arith.cmpi`'s predicate. The unsigned predicates follow, and are not folded."""


def specialize(function: func.FuncOp, arguments: Sequence[TensorSpec]) -> func.FuncOp:
    """A copy of `function` for such arguments, in a module of its own.

    Calls are inlined, each op's type relation is asked again, and sizes become constants.
    If there are fused functions, each op is marked with the group that it came from.
    """
    block = Block(arg_types=[spec.to_type() for spec in arguments])
    for new, old in zip(block.args, function.args):
        new.name_hint = old.name_hint
    copier = _Copier(block)
    results = copier.inline(function, block.args, ())
    block.add_op(func.ReturnOp(*results))
    for op in reversed(list(block.ops)[:-1]):
        is_unused = all(result.first_use is None for result in op.results)
        if is_unused and is_side_effect_free(op) and not _is_stateful(op):
            block.erase_op(op)
    signature = block.arg_types, [result.type for result in results]
    copy = func.FuncOp(function.sym_name.data, signature, Region(block))
    copy.location = function.location
    module = ModuleOp([copy, *_other_symbols(function, copy)])
    for callee in filter(is_fused, module.ops):
        copier.mark([callee], callee)
    if copier.groups:  # The ops outside all fused functions are a group too.
        mark_group([module], 0)
    return copy


def _is_stateful(op: Operation) -> bool:
    return any(registry.lookup(each.name, registry.STATEFUL) for each in op.walk())


def _other_symbols(function: func.FuncOp, copy: func.FuncOp) -> list[Operation]:
    """The rest of the module, if a call inside a region or the like still refers to it."""
    properties = (each for op in copy.walk() for each in op.properties.values())
    if function.parent and any(isinstance(each, SymbolRefAttr) for each in properties):
        return [op.clone() for op in function.parent.ops if op is not function]
    return []


class _Copier:
    """Appends specialised ops to a block."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.groups = 0

    def mark(self, ops: Iterable[Operation], fused: Operation) -> None:
        self.groups += 1
        mark_group(ops, self.groups, fused)

    def inline(
        self, function: func.FuncOp, arguments: Sequence[SSAValue], callers: Sequence[str]
    ) -> list[SSAValue]:
        name = function.sym_name.data
        if name in callers or len(callers) >= MAX_CALL_DEPTH:
            path = " -> ".join(f"@{each}" for each in (*callers, name))
            raise Error(f"calls may not recurse, or nest over {MAX_CALL_DEPTH} deep: {path}")
        if (count := len(function.body.blocks)) != 1:
            raise Error(f"@{name} must have a body of one block to run, but has {count}")
        values: dict[SSAValue, SSAValue] = dict(zip(function.args, arguments))
        *body, terminator = function.body.block.ops
        last = self.block.last_op
        for op in body:
            with located(op):
                results = self._copy(op, values, (*callers, name))
                for old, new in zip(op.results, results, strict=True):
                    _check_agrees(op, old.type, new.type)
                    new.name_hint = new.name_hint or old.name_hint
                    values[old] = new
        if is_fused(function):
            self.mark(self._added_since(last), function)
        return [values[result] for result in terminator.operands]

    def _added_since(self, last: Operation | None) -> Iterator[Operation]:
        return takewhile(lambda op: op is not last, reversed(self.block.ops))

    def _copy(
        self, op: Operation, values: dict[SSAValue, SSAValue], callers: Sequence[str]
    ) -> Sequence[SSAValue]:
        operands = [values[each] for each in op.operands]
        if isinstance(op, func.CallOp):
            callee = cast(func.FuncOp, SymbolTable.lookup_symbol(op, op.callee))
            return self.inline(callee, operands, callers)
        if isinstance(op, tensor.CastOp):
            return operands
        if (folded := self._fold_size(op, operands)) is not None:
            return [folded]
        entry, sizes = registry.find(op.name), [v for v in operands if v.type == IndexType()]
        if entry and entry.type_relation and not op.regions and None not in map(_known_size, sizes):
            types = tuple(each.type for each in operands)
            if types != op.operand_types or any(map(_is_open, op.result_types)):
                return self._infer_again(op, operands)
        return self._clone(op, values)

    def _add(self, op: Operation) -> Sequence[SSAValue]:
        self.block.add_op(op)
        return op.results

    def _fold_size(self, op: Operation, operands: Sequence[SSAValue]) -> SSAValue | None:
        match op, [_known_size(each) for each in operands]:
            case tensor.DimOp(), [_, int(axis)] if isa(source := operands[0].type, TensorType):
                with registry.blame(op.name, "folder", specialize):
                    size = source.get_shape()[normalize_axis(axis, source.get_num_dims())]
                if size == DYNAMIC_INDEX:
                    return None
            case arith.CmpiOp(), [int(a), int(b)] if op.predicate.value.data < len(_COMPARISONS):
                size = _COMPARISONS[op.predicate.value.data](a, b)
                return self._add(arith.ConstantOp(IntegerAttr.from_bool(size)))[0]
            case arith.SelectOp(), _ if isinstance(test := operands[0].owner, arith.ConstantOp):
                is_scalar = isinstance(test.value, IntegerAttr)
                return operands[1 if test.value else 2] if is_scalar else None
            case _, [int(a), int(b)] if type(op) in _INDEX_ARITHMETIC:
                pair = (a % 2**64, b % 2**64) if type(op) in UNSIGNED_ARITHMETIC else (a, b)
                try:
                    size = (_INDEX_ARITHMETIC[type(op)](*pair) + 2**63) % 2**64 - 2**63
                except ZeroDivisionError:
                    raise Error(f"{op.name}: divides the size {a} by zero") from None
            case _:
                return None
        return self._add(arith.ConstantOp(IntegerAttr(size, IndexType())))[0]

    def _infer_again(self, op: Operation, operands: Sequence[SSAValue]) -> Sequence[SSAValue]:
        attrs, properties = attrs_of(op), dict(op.properties)
        if has_shape_in_result(type(op)):
            count = len(tensor_operands(op))
            operands, sizes = operands[:count], map(_known_size, operands[count:])
            attrs = Attrs(attrs, shape=tuple(next(sizes) if n is None else n for n in attrs.shape))
        results = infer(op.name, specs_of(operands), attrs)
        if has_shape_in_result(type(op)) and storage.PROPERTY in attrs:
            # A result in another layout has its logical shape in this property, so update it.
            *inputs, output = storage.decode(attrs.layouts)
            output = output and storage.Stored(output.index_map, attrs.shape)
            properties[storage.PROPERTY] = to_attribute(storage.encode([*inputs, output]))
        return self._add(
            op.create(
                operands=operands,
                result_types=[spec.to_type() for spec in results],
                properties=properties,
                attributes=op.attributes,
                location=op.location,
            )
        )

    def _clone(self, op: Operation, values: dict[SSAValue, SSAValue]) -> Sequence[SSAValue]:
        """Copies an op unchanged, and casts its operands back to the types that it declares."""
        used = dict.fromkeys(each for inner in op.walk() for each in inner.operands)
        mapper = {each: self._cast(values[each], each.type) for each in used if each in values}
        return self._add(op.clone(mapper))

    def _cast(self, value: SSAValue, type: Attribute) -> SSAValue:
        if value.type == type:
            return value
        return self._add(tensor.CastOp(value, cast(TensorType, type)))[0]


def _known_size(value: SSAValue) -> int | None:
    match value.owner:
        case arith.ConstantOp(value=IntegerAttr(type=IndexType()) as number):
            return number.value.data
        case _:
            return None


def _is_open(type: Attribute) -> bool:
    return isa(type, TensorType) and DYNAMIC_INDEX in type.get_shape()


def _check_agrees(op: Operation, declared: Attribute, found: Attribute) -> None:
    if declared != found and isa(declared, TensorType):
        specs = TensorSpec.from_type(declared), TensorSpec.from_type(found)
        if not TensorSpec.agrees_with(*specs):
            raise Error(f"{op.name}: gives {found} for these inputs, but is declared {declared}")
