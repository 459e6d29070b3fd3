"""Reads a run of ops as one graph of `te` stages, which is what both back ends fuse and emit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from xdsl.dialects import arith
from xdsl.dialects.builtin import IndexType, TensorType
from xdsl.dialects.linalg import ops as linalg
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.utils.hints import isa

from ...dialects.core.constant import ConstantOp, constant_value
from ...dialects.core.dense import Dense, is_splat, to_array
from ...dialects.core.errors import Error, located
from ...dialects.core.types import Array, TensorSpec, check_runnable
from ...dialects.rules import registry
from ...dialects.rules.attributes import Attrs
from ...dialects.rules.expand import descend, expand_op, no_legalizer
from ...dialects.rules.formula import FormulaOp
from ...dialects.rules.inference import attrs_of, has_shape_in_result, infer, specs_of
from ...dialects.rules.registry import OpPattern
from ...dialects.te import Expr, Extent, Tensor, compute, const
from ...dialects.te.expr import INDEX, Const, SizeVar, as_expr, as_extent, loads
from ...dialects.te.primitives import integer_range
from ...dialects.te.tensor import placeholder


@dataclass
class StageGraph:
    """Add ops in order; a value that neither they nor a constant define becomes an input."""

    values: dict[SSAValue, Tensor | Extent] = field(default_factory=dict[SSAValue, Any])
    inputs: dict[SSAValue, Tensor | SizeVar] = field(default_factory=dict[SSAValue, Any])
    """An `index` is a variable here, and any other scalar a tensor of rank 0."""
    constants: dict[Tensor, Array] = field(default_factory=dict[Tensor, Array])
    barriers: set[Tensor] = field(default_factory=set[Tensor])
    """The operands and results of ops whose pattern permits no fusion."""

    def __getitem__(self, value: SSAValue) -> Tensor | Extent:
        if value in self.values:
            return self.values[value]
        if isinstance(value.owner, ConstantOp | arith.ConstantOp):
            self.add(value.owner)
        elif isinstance(value.type, IndexType):
            self.values[value] = self.inputs[value] = variable = SizeVar()
            variable.low, variable.high = integer_range(INDEX)  # it may be an offset
        elif isa(value.type, TensorType):
            self.values[value] = self.inputs[value] = placeholder(TensorSpec.from_type(value.type))
        else:
            self.inputs[value] = holder = Tensor((), scalar_dtype(value.type))
            self.values[value] = holder[()]
        return self.values[value]

    def tensor(self, value: SSAValue) -> Tensor:
        if not isinstance(found := self[value], Tensor):
            raise Error(f"expected a ranked tensor, but got {value.type}")
        return found

    def scalar(self, value: SSAValue) -> Expr:
        return as_expr(cast(Extent, self[value]))

    def size(self, value: SSAValue) -> Extent:
        """An `index` that is the size of an axis."""
        if value not in self.values and not isinstance(value.owner, arith.ConstantOp):
            self.values[value] = self.inputs[value] = SizeVar()
        return self.as_size(self.scalar(value))

    @staticmethod
    def as_size(size: Expr) -> Extent:
        if loads([size]):
            raise Error("a size may not depend on the elements of a tensor")
        return as_extent(size)

    def add(self, op: Operation, chain: Sequence[str] = ()) -> None:
        """`chain` names the ops in whose expansion this one is."""
        with located(op):
            results = self._read(op, chain)
        self.values.update(zip(op.results, map(_plain, results), strict=True))
        if not chain:
            _set_source(results, op)
        if registry.find(op.name) and not may_fuse(op.name):
            touched = (self[each] for each in (*op.operands, *op.results))
            self.barriers.update(each for each in touched if isinstance(each, Tensor))

    def run(self, block: Block, arguments: Sequence[Tensor | Extent]) -> list[Tensor | Extent]:
        """Adds the ops of a block, and gives the operands of its terminator."""
        self.values.update(zip(block.args, map(_plain, arguments), strict=True))
        *body, terminator = block.ops
        for op in body:
            if not isinstance(op, linalg.IndexOp):  # whose loop has given it a value
                self.add(op)
        return [self[each] for each in terminator.operands]

    def _read(self, op: Operation, chain: Sequence[str]) -> Sequence[Tensor | Extent]:
        if op.results and (dense := constant_value(op.results[0])) is not None:
            if (splat := _large_splat(dense)) is not None:
                return [splat]
            constant = placeholder(TensorSpec.from_type(dense.type), "constant")
            self.constants[constant] = to_array(dense)
            return [constant]
        if isinstance(op, FormulaOp):
            return op.formula.data(*self._operands(op), name=chain[0] if chain else None)
        if registry.lookup(op.name, registry.LEGALIZER):
            return self._expand(op, chain)
        with registry.blame(op.name, "lowering", StageGraph):
            return self.read_unregistered(op)

    def _operands(self, op: Operation) -> list[Tensor | Extent]:
        return [self.size(v) if isinstance(v.type, IndexType) else self[v] for v in op.operands]

    def _expand(self, op: Operation, chain: Sequence[str]) -> Sequence[Tensor | Extent]:
        if (expansion := expand_op(op)) is None:
            raise no_legalizer(op.name)
        operands = self._operands(op)
        _check_sizes(op, operands)
        self.values.update(zip(expansion.block.args, operands, strict=True))
        for simpler in expansion.block.ops:
            self.add(simpler, descend(chain, op.name))
        return [self[result] for result in expansion.results]

    def read_unregistered(self, op: Operation) -> Sequence[Tensor | Extent]:
        """The results of an op that has no legalizer. A subclass reads upstream ops here."""
        raise no_legalizer(op.name)


def _set_source(results: Sequence[Tensor | Extent], op: Operation) -> None:
    """Names `op` as the source of the stages that reading it has made."""
    pending = [each for each in results if isinstance(each, Tensor)]
    while pending:
        if (tensor := pending.pop()).stage and not tensor.sources:
            tensor.sources = (op,)
            pending += tensor.stage.reads()


def _large_splat(dense: Dense) -> Tensor | None:
    """A formula for a constant that repeats one value too often to be worth storing."""
    if len(dense) < 1 << 20 or not is_splat(dense):
        return None
    array = to_array(dense)
    return compute(array.shape, lambda *_: const(array.item(0), array.dtype.name), "constant")


def _check_sizes(op: Operation, operands: Sequence[Tensor | Extent]) -> None:
    """Asks the type relation again if a `?` has become known, as formulas trust their shapes."""
    specs = [each.spec for each in operands if isinstance(each, Tensor)]
    is_as_declared = len(specs) == len(operands) and specs == specs_of(op.operands)
    if is_as_declared or registry.get(op.name).type_relation is None:
        return
    attrs, sizes = attrs_of(op), iter(operands[len(specs) :])
    if has_shape_in_result(type(op)):
        shape = [next(sizes) if size is None else size for size in attrs.shape]
        attrs = Attrs(attrs, shape=tuple(n if isinstance(n, int) else None for n in shape))
    infer(op.name, specs, attrs)


def _plain(value: Tensor | Extent) -> Tensor | Extent:
    return int(value.value) if isinstance(value, Const) and value.dtype == INDEX else value


def may_fuse(op_name: str) -> bool:
    pattern = registry.lookup(op_name, registry.PATTERN)
    is_stateful = registry.lookup(op_name, registry.STATEFUL)
    return pattern not in (None, OpPattern.OPAQUE) and not is_stateful


def scalar_dtype(type: Attribute) -> str:
    return INDEX if isinstance(type, IndexType) else check_runnable(type)
