"""`relax-to-loops`: from relax, or what it legalizes to, down to `scf` loops over memrefs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import cast

from xdsl.context import Context
from xdsl.dialects import func, memref, scf, tensor
from xdsl.dialects.builtin import FunctionType, ModuleOp, TensorType, UnknownLoc
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import is_side_effect_free

from ...dialects.core.constant import constant_value
from ...dialects.core.dense import keep_constants_exact, to_dense
from ...dialects.core.errors import Error, located
from ...dialects.rules import registry
from ...dialects.rules.expand import expand_in_place
from ...dialects.rules.formula import FormulaOp
from ...dialects.rules.operation import RegisteredOp
from ...dialects.rules.origins import entry_checks, origin_of
from ...dialects.te.expr import Compute, Tensor, Update, from_size
from ...dialects.te.tensor import schedule
from ...passes.counters import lower_counters
from ...passes.fusion_groups import GROUP
from ..stages.effects import Effect, ReadSize, Require
from ..stages.fusion import fuse
from ..upstream.reader import UpstreamGraph
from .buffers import Buffers, buffer_type
from .read_control import NeedsJumps, is_update_nest
from .read_scalars import is_scalar_op
from .writer import BlockWriter


@dataclass(frozen=True)
class ToLoopsPass(ModulePass):
    """Fuses tensor ops and lowers them to `scf` loops over memrefs.

    A function never writes its memref arguments, and its caller owns the memrefs it returns.
    """

    name = "relax-to-loops"

    checks: bool = True
    """Whether sizes that cannot be proven to fit get a `cf.assert`."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        lower_counters(op)
        buffers = Buffers(self.checks)
        _lower_regions(op, buffers)
        buffers.finish(op)
        keep_constants_exact(op)


def _lower_regions(parent: Operation, buffers: Buffers) -> None:
    for region in parent.regions:
        for block in region.blocks:
            _lower_block(block, buffers)


def _lower_block(block: Block, buffers: Buffers) -> None:
    run, pending = _Run(block, buffers), list(block.ops)[::-1]
    while pending:
        op = pending.pop()
        if op.results and constant_value(op.results[0]) is not None:
            continue  # each of its users reads it
        is_alone = registry.lookup(op.name, registry.STATEFUL) and _is_formula(op)
        if is_alone:
            run = run.finish(InsertPoint.before(op))
        try:
            is_taken = run.take(op)
        except NeedsJumps:
            run = run.finish(InsertPoint.before(op))
            pending += _expanded(op, buffers)[::-1]
            continue
        if is_alone:
            run = run.finish(InsertPoint.after(op))
        elif not is_taken:
            if _has_tensors(op) or op.regions or not is_side_effect_free(op):
                run = run.finish(InsertPoint.before(op))
            with located(op):
                _lower_structure(op, buffers)
    run.finish(InsertPoint.at_end(block))


def _expanded(op: Operation, buffers: Buffers) -> list[Operation]:
    """Puts in place of an op the simpler ones that its legalizer gives, among them control flow."""
    previous, block, rewriter = op.prev_op, cast(Block, op.parent), PatternRewriter(op)

    def succeed(old: Operation, values: Sequence[SSAValue | None]) -> None:
        buffers.successors.update(zip(old.results, cast(Sequence[SSAValue], values)))

    rewriter.operation_replacement_handler.append(succeed)
    with located(op):
        writer, following = buffers.writer(InsertPoint.before(op), op.location), op.next_op
        check = writer.check if buffers.checks else None
        expand_in_place(op, buffers.analysis, rewriter, check, lambda n: writer.index(from_size(n)))
    added: list[Operation] = []
    while (previous := previous.next_op if previous else block.first_op) not in (following, None):
        added.append(previous)
    return added


def _has_tensors(op: Operation) -> bool:
    return any(isinstance(value.type, TensorType) for value in (*op.operands, *op.results))


def _is_formula(op: Operation) -> bool:
    if isinstance(op, RegisteredOp | FormulaOp) or registry.lookup(op.name, registry.LEGALIZER):
        return True
    gives_tensors = any(isinstance(type, TensorType) for type in op.result_types)
    return gives_tensors and (op.name.startswith(("linalg.", "tensor.")) or is_scalar_op(op))


def _lower_structure(op: Operation, buffers: Buffers) -> None:
    """Puts memrefs in place of the tensors that pass through functions and control flow."""
    buffers.study(op)
    match op:
        case func.FuncOp(function_type=FunctionType(inputs=inputs, outputs=outputs)):
            has_tensors = any(isinstance(each, TensorType) for each in inputs)
            op.function_type = FunctionType.from_lists(
                [buffer_type(each) for each in inputs], [buffer_type(each) for each in outputs]
            )
            if (entry := op.body.blocks.first) is not None:
                checks = entry_checks(op) if has_tensors and buffers.checks else []
                buffers.retype(entry.args, is_owned=False)
                buffers.writer(InsertPoint.at_start(entry), op.location).check(checks)
        case func.CallOp():
            buffers.lend(op)
            buffers.retype(op.results, is_owned=True)
        case func.ReturnOp():
            buffers.hand_over(op)
        case scf.IfOp() | scf.ForOp() | scf.WhileOp() | scf.IndexSwitchOp():
            buffers.hand_over(op)
            for region in op.regions:
                for block in region.blocks:
                    buffers.retype(block.args, is_owned=True)
            buffers.retype(op.results, is_owned=True)
        case scf.YieldOp() | scf.ConditionOp() if isinstance(
            op.parent_op(), scf.IfOp | scf.ForOp | scf.WhileOp | scf.IndexSwitchOp
        ):
            buffers.hand_over(op)
        case tensor.ExtractOp() if _has_tensors(op):
            buffers.lend(op)
            _swap(op, memref.LoadOp.get(op.operands[0], op.indices), buffers)
        case tensor.DimOp() if _has_tensors(op):
            buffers.lend(op)
            _swap(op, memref.DimOp(op.source, op.index), buffers)
        case _:
            pass
    _lower_regions(op, buffers)


def _swap(old: Operation, new: Operation, buffers: Buffers) -> None:
    new.location, new.attributes = old.location, old.attributes
    buffers.succeed(old.results[0], new.results[0])
    Rewriter.replace_op(old, new)


class _Run:
    """Consecutive tensor ops, which are fused and written as loops where the run ends."""

    def __init__(self, block: Block, buffers: Buffers) -> None:
        self._buffers = buffers
        self._graph = UpstreamGraph(buffers.analysis)
        self._ops: list[Operation] = []
        self._scope = buffers.writer(InsertPoint.at_end(block), UnknownLoc())
        self._bound: set[object] = set()

    def take(self, op: Operation) -> bool:
        """Adds an op if it can join the run."""
        if isinstance(op, tensor.DimOp):
            return self._measure(op)
        if _is_formula(op):
            self.add(op)
            return True
        if is_update_nest(op):
            with suppress(Error):  # then it stays a loop, over a buffer
                self.add(op)
                return True
        return False

    def add(self, op: Operation) -> None:
        with self._graph.undone_on_error():
            self._graph.add(op)
        self._ops.append(op)

    def _measure(self, op: tensor.DimOp) -> bool:
        """Answers with a size, for which the tensor itself need not exist."""
        if not _has_tensors(op) or not isinstance(self._graph[op.index], int):
            return False
        if any(isinstance(each, ReadSize) for each in self._graph.effects):
            return False
        self._graph.add(op)
        size = self._graph.scalar(op.result)
        self._move_to(InsertPoint.before(op))
        self._scope.location = op.location
        value = self._scope.index(size)
        self._buffers.analysis.bind([value], [self._graph.size(op.result)])
        Rewriter.replace_op(op, [], [value])
        return True

    def _move_to(self, point: InsertPoint) -> None:
        scope, buffers = self._scope, self._buffers
        scope.builder.insertion_point = point
        for value, source in self._graph.inputs.items():
            if source not in self._bound:
                self._bound.add(source)
                scope.bind(source, partial(buffers.borrow, value, scope))
        for source, array in self._graph.constants.items():
            if source not in self._bound:
                self._bound.add(source)
                scope.bind(source, lambda array=array: buffers.constant(to_dense(array), scope))

    def finish(self, point: InsertPoint) -> "_Run":
        """Gives the next run."""
        if self._ops:
            self._write_all(point)
        return _Run(point.block, self._buffers)

    def _write_all(self, point: InsertPoint) -> None:
        self._move_to(point)
        inside = {each for op in self._ops for each in op.walk()}
        needed = [r for op in self._ops for r in op.results if _must_exist(op, r, inside)]
        effects = [each for each in self._graph.effects if each.tensors or self._buffers.checks]
        roots = [*(t for each in effects for t in each.tensors), *map(self._graph.tensor, needed)]
        fused = dict(zip(roots, fuse(roots, self._graph.barriers)))
        stages, written = iter(schedule(fused.values())), dict[Tensor, Operation | None]()

        def compute(root: Tensor) -> Tensor:
            while fused[root] not in written:
                stage = next(stages)
                written[stage] = self._write(stage) if stage.stage else None
            return fused[root]

        for effect in effects:
            self._perform(effect.map(compute))
        for value in needed:
            op = value.op
            self._scope.location = op.location
            output = compute(self._graph.tensor(value))
            if (nest := written[output]) is not None:
                nest.attributes.update(op.attributes)
            with located(op):
                view = self._buffers.view(self._scope.tensor(output), value.type, self._scope)
            self._buffers.succeed(value, view, self._graph.tensor(value).spec)
            value.replace_uses_with_if(view, lambda use: use.operation not in inside)
        for op in reversed(self._ops):
            Rewriter.erase_op(op)

    def _perform(self, effect: Effect) -> None:
        if isinstance(effect, Require):
            self._scope.check([effect.check])
            return
        assert isinstance(effect, ReadSize)
        size = self._scope.index(effect.tensors[0][()])
        origin = origin_of(effect.symbol)
        size.name_hint = origin.name if SSAValue.is_valid_name(origin.name) else None
        self._buffers.successors[origin.value] = size

    def _write(self, result: Tensor) -> Operation:
        """Writes one stage into a new buffer, and gives its outermost op."""
        scope, stage = self._scope, result.stage
        type = buffer_type(result.spec.to_type())
        buffer = self._buffers.allocate(type, scope.dynamic_sizes(result.shape), scope)
        scope.bind(result, buffer)
        if isinstance(stage, Update):
            scope.insert(memref.CopyOp(scope.tensor(stage.initial), buffer))
            scope.bind(stage.current, buffer)
            indices, value = stage.indices, stage.value
        else:
            assert isinstance(stage, Compute)
            indices, value = stage.axes, stage.body

        def store(inner: BlockWriter, _: Sequence[SSAValue]) -> Sequence[SSAValue]:
            inner.holds_loads |= isinstance(stage, Update)
            position = [inner.index(index) for index in indices]
            inner.insert(memref.StoreOp.get(inner.element(value), buffer, position))
            return ()

        scope.loops(stage.axes, (), store)
        after = scope.builder.insertion_point.insert_before
        return cast(Operation, after.prev_op if after else scope.block.last_op)


def _must_exist(op: Operation, result: SSAValue, run: set[Operation]) -> bool:
    """Whether a result is needed after its run, is a side effect, or has attributes to keep."""
    is_marked = op.attributes.keys() - {GROUP} and result.first_use is not None
    is_stateful = registry.lookup(op.name, registry.STATEFUL)
    return bool(is_stateful or is_marked) or any(use.operation not in run for use in result.uses)
