"""Tracks which block owns each tensor's memref, and where that memref is freed.

A buffer is written only by the loops that define it, so it may be lent freely. The block that
allocates or receives one owns it, and either frees it or hands it on through its terminator.
While lowering, a `bufferization.to_tensor` stands for each buffer. Those that ops of other
dialects use remain.
"""

from collections.abc import Sequence
from typing import Any, cast

from xdsl.builder import Builder
from xdsl.dialects import arith, bufferization, memref, tensor
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    LocationAttr,
    MemRefType,
    ModuleOp,
    StringAttr,
    TensorType,
    UnitAttr,
    UnknownLoc,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import IsTerminator
from xdsl.utils.hints import isa

from ...dialects.core.constant import ConstantOp, constant_value
from ...dialects.core.dense import Dense
from ...dialects.core.errors import Error
from ...dialects.rules.analysis import SizeAnalysis, has_sizes
from ...dialects.rules.inference import Known
from .legalize import write_constant
from .writer import BlockWriter


def buffer_type(type: Attribute) -> Any:
    """The memref type for a tensor type. Any other type is returned as it is."""
    return MemRefType(type.element_type, type.shape) if isa(type, TensorType) else type


def _before(op: Operation) -> BlockWriter:
    return BlockWriter(Builder(InsertPoint.before(op)), op.location)


def _block_of(value: SSAValue) -> Block:
    return value.owner if isinstance(value.owner, Block) else cast(Block, value.owner.parent)


def _without_casts(buffer: SSAValue) -> SSAValue:
    while isinstance(buffer.owner, memref.CastOp):
        buffer = buffer.owner.source
    return buffer


class Buffers:
    def __init__(self, checks: bool) -> None:
        self.checks = checks
        self.analysis = SizeAnalysis()
        self.successors: dict[Any, SSAValue] = {}
        """What has taken the place of each value at which a size may start."""
        self._owned: dict[SSAValue, None] = {}
        self._viewed: dict[SSAValue, SSAValue] = {}
        """The buffer behind each tensor that stands for one."""
        self._scaffolding: list[Operation] = []
        self._globals: dict[tuple[ModuleOp, Dense], memref.GlobalOp] = {}
        self._symbols: dict[ModuleOp, set[Attribute | None]] = {}

    def study(self, op: Operation) -> None:
        """Works out the sizes of what an op defines, while it is still an op on tensors."""
        arguments = (each for region in op.regions for b in region.blocks for each in b.args)
        for value in filter(has_sizes, (*arguments, *op.results)):
            self.analysis[value]

    def succeed(self, old: SSAValue, new: SSAValue, known: Known | None = None) -> None:
        """Has `new` stand for `old` wherever sizes are concerned."""
        self.successors[old] = new
        if has_sizes(old):
            self.analysis.bind([new], [self.analysis[old] if known is None else known])

    def writer(self, point: InsertPoint, location: LocationAttr) -> BlockWriter:
        scope = BlockWriter(Builder(point), location)
        scope.locate = lambda value: self.borrow(self._latest(value), scope)
        return scope

    def _latest(self, value: Any) -> SSAValue:
        while value in self.successors:
            value = self.successors[value]
        return value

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
            self._globals[module, dense] = memref.GlobalOp.get(
                StringAttr(name), buffer_type(dense.type), dense, constant=UnitAttr()
            )
        held = self._globals[module, dense]
        return scope.insert(memref.GetGlobalOp(held.sym_name.data, held.type)).memref

    def view(self, buffer: SSAValue, type: Attribute, scope: BlockWriter) -> SSAValue:
        """A tensor of `type` that stands for a buffer."""
        if cast(Any, buffer.type).element_type != buffer_type(type).element_type:
            raise Error(f"a {type} cannot be kept in a buffer")
        if buffer.type != buffer_type(type):
            buffer = scope.insert(memref.CastOp.get(buffer, buffer_type(type))).dest
            self._scaffolding.append(buffer.op)
        view = scope.insert(bufferization.ToTensorOp(buffer)).tensor
        self._scaffolding.append(view.op)
        if view.type != type:  # it has an encoding
            view = scope.insert(tensor.CastOp(view, cast(Any, type))).dest
            self._scaffolding.append(view.op)
        self._viewed[view] = buffer
        return view

    def borrow(self, value: SSAValue, scope: BlockWriter) -> SSAValue:
        """A buffer from which to read a tensor. Any other value is returned as it is."""
        if not isa(type := value.type, TensorType):
            return value
        if value in self._viewed:
            return self._viewed[value]
        if (dense := constant_value(value)) is not None:
            return self.constant(dense, scope)
        if type != (plain := TensorType(type.element_type, type.shape)):
            value = scope.insert(tensor.CastOp(value, plain)).dest
        border = bufferization.ToBufferOp.build(
            operands=[value], result_types=[buffer_type(type)], properties={"read_only": UnitAttr()}
        )
        return scope.insert(border).memref

    def lend(self, op: Operation) -> None:
        """Replaces an op's tensor operands by buffers that it may only read."""
        scope = _before(op)
        op.operands = [self.borrow(operand, scope) for operand in op.operands]

    def hand_over(self, op: Operation) -> None:
        """Replaces an op's tensor operands by buffers whose ownership passes to the op."""
        scope = _before(op)
        for position, operand in enumerate(op.operands):
            if (buffer := self.borrow(operand, scope)) is operand:
                continue
            root = _without_casts(buffer)
            is_last_use = op.has_trait(IsTerminator) and _block_of(root) is op.parent
            if not (is_last_use and root in self._owned):
                root = buffer = self._copy(buffer, scope)
            del self._owned[root]
            op.operands[position] = buffer

    def _copy(self, buffer: SSAValue, scope: BlockWriter) -> SSAValue:
        sizes = [
            scope.insert(memref.DimOp(buffer, scope.index(axis))).result
            for axis, size in enumerate(cast(Any, buffer.type).get_shape())
            if size == DYNAMIC_INDEX
        ]
        copy = self.allocate(buffer.type, sizes, scope)
        scope.insert(memref.CopyOp(buffer, copy))
        return copy

    def retype(self, values: Sequence[SSAValue], is_owned: bool) -> None:
        """Turns the tensors among results, or among block arguments, into buffers."""
        for value in values:
            if isa(type := value.type, TensorType):
                uses, owner = list(value.uses), value.owner
                buffer = Rewriter.replace_value_with_new_type(value, buffer_type(type))
                view = self.view(buffer, type, BlockWriter(Builder(_after(owner)), UnknownLoc()))
                self.succeed(value, view)
                for use in uses:
                    use.operation.operands[use.index] = view
                if is_owned:
                    self._owned[buffer] = None

    def finish(self, module: ModuleOp) -> None:
        """Removes the unused stand-in tensors, frees the owned buffers, and adds the globals."""
        for op in reversed(self._scaffolding):
            if op.results[0].first_use is None:
                Rewriter.erase_op(op)
        positions: dict[Operation, int] = {}
        for position, op in enumerate(list(module.walk())):
            positions[op] = position
        for buffer in reversed(self._owned):
            if (point := _end_of_life(buffer, positions)) is not None:
                Rewriter.insert_op(memref.DeallocOp.get(buffer), point)
        for op in positions:
            if isinstance(op, ConstantOp | arith.ConstantOp):
                _retire_constant(op)
        for (home, _), held in reversed(self._globals.items()):
            Rewriter.insert_op(held, InsertPoint.at_start(home.body.block))


def _after(owner: Operation | Block) -> InsertPoint:
    return InsertPoint.at_start(owner) if isinstance(owner, Block) else InsertPoint.after(owner)


def _retire_constant(op: ConstantOp | arith.ConstantOp) -> None:
    if op.result.first_use is None:
        Rewriter.erase_op(op)
    elif isinstance(op, ConstantOp):
        value = write_constant(_before(op), op)
        cast(Operation, value.owner).attributes.update(op.attributes)
        Rewriter.replace_op(op, [], [value])


def _end_of_life(buffer: SSAValue, positions: dict[Operation, int]) -> InsertPoint | None:
    """Where a buffer can be freed, unless it may outlive its block."""
    block, users, aliases = _block_of(buffer), list[Operation](), [buffer]
    while aliases:
        for use in aliases.pop().uses:
            users.append(use.operation)
            if isinstance(use.operation, memref.CastOp):
                aliases.append(use.operation.dest)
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
