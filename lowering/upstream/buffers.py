"""Tracks which block owns each tensor's memref, and where that memref is freed.

The block that allocates or receives a buffer owns it, and either frees it or hands it on. A buffer
is written again only by the last user of its tensor, so it may be lent freely. While lowering, a
`bufferization.to_tensor` stands for each buffer, and its uses are the ops that are still to come.
Those that ops of other dialects use remain.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any, cast

from xdsl.builder import Builder
from xdsl.dialects import bufferization, func, memref, scf, tensor
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    DenseIntOrFPElementsAttr,
    FunctionType,
    IntegerAttr,
    MemRefType,
    ModuleOp,
    NoneAttr,
    StringAttr,
    TensorType,
    UnitAttr,
    UnknownLoc,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import IsTerminator
from xdsl.utils.hints import isa

from ...dialects.core.constant import constant_value
from ...dialects.core.dense import Dense
from ...dialects.errors import Error
from .flow import CONTROL_FLOW, VIEWS, carried
from .writer import BlockWriter


def writer_before(op: Operation) -> BlockWriter:
    return BlockWriter(Builder(InsertPoint.before(op)), op.location)


def _block_of(value: SSAValue) -> Block:
    return value.owner if isinstance(value.owner, Block) else cast(Block, value.owner.parent)


def _root(buffer: SSAValue) -> SSAValue:
    while isinstance(buffer.owner, VIEWS):
        buffer = buffer.owner.operands[0]
    return buffer


def _in_space(type: Any, space: Attribute) -> MemRefType:
    return MemRefType(type.element_type, type.shape, memory_space=space)


def sizes_of(buffer: SSAValue, scope: BlockWriter) -> list[SSAValue | int]:
    shape = cast(MemRefType, buffer.type).get_shape()
    return [
        scope.insert(memref.DimOp(buffer, scope.index(axis))).result if n == DYNAMIC_INDEX else n
        for axis, n in enumerate(shape)
    ]


class Buffers:
    def __init__(self) -> None:
        self._owned: dict[SSAValue, None] = {}
        self._viewed: dict[SSAValue, SSAValue] = {}
        """The buffer behind each tensor that stands for one."""
        self._views: defaultdict[SSAValue, list[SSAValue]] = defaultdict(list)
        """The tensors that stand for each allocation, in whatever shape."""
        self.scaffolding: dict[Operation, None] = {}
        """The ops that make the stand-in tensors. A pass must not lower these."""
        self._constants: dict[Operation, None] = {}
        """The ops of the constants that have been made globals."""
        self._globals: dict[tuple[ModuleOp, Dense], memref.GlobalOp] = {}
        self._symbols: dict[ModuleOp, set[Attribute | None]] = {}

    def succeed(self, old: SSAValue, new: SSAValue) -> None:
        """Called when `new` takes the place of `old`, for a subclass that follows sizes."""

    def type_for(self, type: Attribute) -> Any:
        """The memref type for a tensor type. Any other type is returned as it is."""
        return _in_space(type, self.memory_space(type)) if isa(type, TensorType) else type

    def memory_space(self, type: TensorType) -> Attribute:
        if not isa(type.encoding, NoneAttr | IntegerAttr | StringAttr):
            raise Error(
                f"no memref can hold a {type}: only an integer or a string becomes a memory "
                f"space, and the encoding is {type.encoding}"
            )
        return type.encoding

    def allocate(self, type: Attribute, sizes: Sequence[SSAValue], scope: BlockWriter) -> SSAValue:
        buffer = scope.insert(memref.AllocOp(sizes, (), type)).memref
        self._owned[buffer] = None
        return buffer

    def constant(self, dense: Dense, scope: BlockWriter) -> SSAValue:
        module = scope.block.parent_op()
        while not isinstance(module, ModuleOp):
            module = cast(Operation, module).parent_op()
        if (module, dense) not in self._globals:
            if module not in self._symbols:
                self._symbols[module] = {op.get_attr_or_prop("sym_name") for op in module.ops}
            name = f"constant_{len(self._globals)}"
            while StringAttr(name) in self._symbols[module]:
                name += "_"
            plain = TensorType(dense.get_element_type(), dense.get_shape())
            self._globals[module, dense] = memref.GlobalOp.get(
                StringAttr(name),
                self.type_for(dense.type),
                DenseIntOrFPElementsAttr(plain, dense.data),
                constant=UnitAttr(),
            )
        held = self._globals[module, dense]
        return scope.insert(memref.GetGlobalOp(held.sym_name.data, held.type)).memref

    def view(self, buffer: SSAValue, type: Attribute, scope: BlockWriter) -> SSAValue:
        """A tensor of `type` that stands for a buffer, or for its copy in the type's space."""

        def provisional(op: Operation) -> SSAValue:
            self.scaffolding[scope.insert(op)] = None
            return op.results[0]

        given, wanted = cast(MemRefType, buffer.type), self.type_for(type)
        if given.element_type != wanted.element_type:
            raise Error(f"a {type} cannot be kept in a buffer")
        if given.memory_space != wanted.memory_space:
            buffer = self.copy(buffer, scope, wanted.memory_space)
        if buffer.type != wanted:
            buffer = provisional(memref.CastOp.get(buffer, wanted))
        border = buffer  # xDSL's `to_tensor` takes neither a memory space nor an encoding
        if wanted != (plain := _in_space(wanted, NoneAttr())):
            border = provisional(memref.MemorySpaceCastOp(buffer, plain))
        view = provisional(bufferization.ToTensorOp(border))
        if view.type != type:
            view = provisional(tensor.CastOp(view, cast(Any, type)))
        self._viewed[view] = buffer
        self._views[_root(buffer)].append(view)
        return view

    def borrow(self, value: SSAValue, scope: BlockWriter) -> SSAValue:
        """A buffer from which to read a tensor. Any other value is returned as it is."""
        if not isa(type := value.type, TensorType):
            return value
        if value in self._viewed:
            return self._viewed[value]
        if (dense := constant_value(value)) is not None:
            self._constants[cast(Operation, value.owner)] = None
            return self.constant(dense, scope)
        if type != (plain := TensorType(type.element_type, type.shape)):
            value = scope.insert(tensor.CastOp(value, plain)).dest
        border = bufferization.ToBufferOp.build(
            operands=[value],
            result_types=[self.type_for(plain)],
            properties={"read_only": UnitAttr()},
        )
        buffer, wanted = scope.insert(border).memref, self.type_for(type)
        if buffer.type != wanted:
            buffer = scope.insert(memref.MemorySpaceCastOp(buffer, wanted)).dest
        return buffer

    def take(self, value: SSAValue, scope: BlockWriter, keeps_elements: bool = True) -> SSAValue:
        """A buffer that an op may write: the tensor's own if that op is all that still uses it."""
        buffer = self.borrow(value, scope)
        if self.has_uses(buffer, 1, scope):
            # Earlier views are forgotten, so that a long chain of updates takes linear time.
            self._views[_root(buffer)] = [value]
            return buffer
        return self.copy(buffer, scope) if keeps_elements else self._like(buffer, scope)

    def has_uses(self, buffer: SSAValue, count: int, scope: BlockWriter) -> bool:
        """Whether a block owns a buffer, and just that many uses of it are still to be lowered."""
        uses = (use for view in reversed(self._views[_root(buffer)]) for use in view.uses)
        return self._is_owned(_root(buffer), scope) and len(list(islice(uses, count + 1))) == count

    def _is_owned(self, root: SSAValue, scope: BlockWriter) -> bool:
        return root in self._owned and _block_of(root) is scope.block

    def holds(self, value: SSAValue) -> bool:
        return value in self._viewed

    def disown(self, buffer: SSAValue) -> None:
        """Gives up a buffer, so that its block does not free it."""
        del self._owned[_root(buffer)]

    def lend(self, op: Operation) -> None:
        """Replaces an op's tensor operands by buffers that it may only read."""
        scope = writer_before(op)
        op.operands = [self.borrow(operand, scope) for operand in op.operands]

    def hand_over(self, op: Operation) -> None:
        """Replaces an op's tensor operands by buffers whose ownership passes to the op."""
        scope = writer_before(op)
        for position, operand in enumerate(op.operands):
            if isinstance(operand.type, TensorType):
                buffer = self._viewed.get(operand, operand)
                if not (op.has_trait(IsTerminator) and self._is_owned(_root(buffer), scope)):
                    buffer = self.take(op.operands[position], scope)
                self.disown(buffer)
                op.operands[position] = buffer

    def _carry_in_place(self, edge: Operation) -> None:
        """Makes a loop keep each tensor that it carries in a memory space in one buffer."""
        loop, scope = edge.parent_op(), writer_before(edge)
        for position, argument in enumerate(carried(loop) if isinstance(loop, scf.ForOp) else ()):
            if not isa(type := argument.type, MemRefType) or type.memory_space == NoneAttr():
                continue
            if type.has_static_shape() and self.has_uses(argument, 0, scope):
                value = edge.operands[position]
                scope.insert(memref.CopyOp(self.borrow(value, scope), argument))
                edge.operands[position] = self.view(argument, value.type, scope)

    def copy(
        self, buffer: SSAValue, scope: BlockWriter, space: Attribute | None = None
    ) -> SSAValue:
        copy = self._like(buffer, scope, space)
        scope.insert(memref.CopyOp(buffer, copy))
        return copy

    def _like(
        self, buffer: SSAValue, scope: BlockWriter, space: Attribute | None = None
    ) -> SSAValue:
        type = cast(MemRefType, buffer.type)
        sizes = [each for each in sizes_of(buffer, scope) if isinstance(each, SSAValue)]
        return self.allocate(
            _in_space(type, type.memory_space if space is None else space), sizes, scope
        )

    def replace(
        self, op: Operation, values: Sequence[SSAValue], scope: BlockWriter
    ) -> list[SSAValue]:
        """Replaces an op by `values`, which has a buffer for each tensor. Returns the stand-ins."""
        successors: list[SSAValue] = []
        for old, new in zip(op.results, values, strict=True):
            if isa(old.type, TensorType):
                new.name_hint = new.name_hint or old.name_hint
                new = self.view(new, old.type, scope)
            self.succeed(old, new)
            old.replace_all_uses_with(new)
            successors.append(new)
        Rewriter.erase_op(op)
        return successors

    def retype(self, values: Sequence[SSAValue], is_owned: bool) -> None:
        """Turns the tensors among results, or among block arguments, into buffers."""
        for value in values:
            if isa(type := value.type, TensorType):
                uses, owner = list(value.uses), value.owner
                buffer = Rewriter.replace_value_with_new_type(value, self.type_for(type))
                view = self.view(buffer, type, BlockWriter(Builder(_after(owner)), UnknownLoc()))
                self.succeed(value, view)
                for use in uses:
                    use.operation.operands[use.index] = view
                if is_owned:
                    self._owned[buffer] = None

    def lower_structure(self, op: Operation) -> None:
        """Puts memrefs in place of the tensors that pass through functions and control flow."""
        match op:
            case func.FuncOp(function_type=FunctionType(inputs=inputs, outputs=outputs)):
                op.function_type = FunctionType.from_lists(
                    list(map(self.type_for, inputs)), list(map(self.type_for, outputs))
                )
                if (entry := op.body.blocks.first) is not None:
                    self.retype(entry.args, is_owned=False)
            case func.CallOp():
                self.lend(op)
                self.retype(op.results, is_owned=True)
            case func.ReturnOp():
                self.hand_over(op)
            case _ if isinstance(op, CONTROL_FLOW):
                self.hand_over(op)
                for block in (block for region in op.regions for block in region.blocks):
                    self.retype(block.args, is_owned=True)
                self.retype(op.results, is_owned=True)
            case scf.YieldOp() | scf.ConditionOp() if isinstance(op.parent_op(), CONTROL_FLOW):
                self._carry_in_place(op)
                self.hand_over(op)
            case tensor.ExtractOp() | tensor.DimOp() if isa(op.operands[0].type, TensorType):
                scope = writer_before(op)
                source, *indices = (self.borrow(each, scope) for each in op.operands)
                is_load = isinstance(op, tensor.ExtractOp)
                new = (
                    memref.LoadOp.get(source, indices)
                    if is_load
                    else memref.DimOp(source, indices[0])
                )
                new.attributes, new.results[0].name_hint = op.attributes, op.result.name_hint
                self.replace(op, scope.insert(new).results, scope)
            case _:
                pass

    def finish(self, module: ModuleOp) -> None:
        """Removes the unused stand-in tensors, frees the owned buffers, and adds the globals."""
        for op in (*reversed(self.scaffolding), *self._constants):
            if op.results[0].first_use is None:
                Rewriter.erase_op(op)
        positions = {op: position for position, op in enumerate(module.walk())}
        for buffer in reversed(self._owned):
            if buffer.first_use is None and isinstance(buffer.owner, memref.AllocOp):
                Rewriter.erase_op(buffer.owner)
            elif (point := _end_of_life(buffer, positions)) is not None:
                Rewriter.insert_op(memref.DeallocOp.get(buffer), point)
        for (home, _), held in reversed(self._globals.items()):
            Rewriter.insert_op(held, InsertPoint.at_start(home.body.block))


def _after(owner: Operation | Block) -> InsertPoint:
    return InsertPoint.at_start(owner) if isinstance(owner, Block) else InsertPoint.after(owner)


def _end_of_life(buffer: SSAValue, positions: dict[Operation, int]) -> InsertPoint | None:
    """Where a buffer can be freed, unless it may outlive its block."""
    block, users, aliases = _block_of(buffer), list[Operation](), [buffer]
    while aliases:
        for use in aliases.pop().uses:
            users.append(use.operation)
            if isinstance(use.operation, VIEWS):
                aliases.append(use.operation.results[0])
    ancestors = [block.find_ancestor_op_in_block(user) for user in users]
    if None in ancestors:
        return None
    if not any(isinstance(user, bufferization.ToTensorOp) for user in users):
        last = max(filter(None, ancestors), key=positions.__getitem__, default=buffer.owner)
        return _after(last)
    # An op of another dialect may return the same tensor that it was given.
    last = cast(Operation, block.last_op)
    if not last.has_trait(IsTerminator):
        return InsertPoint.at_end(block)
    escapes = last.successors or any(isinstance(t, TensorType) for t in last.operand_types)
    return None if escapes else InsertPoint.before(last)


def is_lowered(function: func.FuncOp) -> bool:
    """Whether a function takes or gives memrefs."""
    signature = function.function_type
    return any(isinstance(each, MemRefType) for each in (*signature.inputs, *signature.outputs))
