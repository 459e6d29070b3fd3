"""Reads a run of ops as one graph of `te` stages, which is what both back ends fuse and emit."""

from collections.abc import Generator, Hashable, Iterable, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, cast

from xdsl.dialects import arith
from xdsl.dialects.builtin import DYNAMIC_INDEX, IndexType, TensorType, i1
from xdsl.dialects.linalg import ops as linalg
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...dialects.core.affine import Affine, Symbol
from ...dialects.core.constant import ConstantOp, constant_value
from ...dialects.core.dense import Dense, to_array
from ...dialects.core.sizes import (
    Check,
    Origin,
    SizeLike,
    collecting_checks,
    equal,
    require,
    size_of,
)
from ...dialects.core.types import Array, TensorSpec, check_runnable
from ...dialects.errors import Error, describe_location, located
from ...dialects.rules import registry
from ...dialects.rules.analysis import SizeAnalysis
from ...dialects.rules.expand import PRECISION, Expansion, descend, expand_op, no_legalizer
from ...dialects.rules.formula import FormulaOp
from ...dialects.rules.index_ops import is_index_arithmetic, read_index_arithmetic
from ...dialects.rules.inference import Known, call_key
from ...dialects.rules.registry import OpPattern
from ...dialects.te import Expr, Extent, Tensor, compute, const
from ...dialects.te.expr import (
    INDEX,
    Const,
    as_expr,
    as_extent,
    as_size,
    exact_size,
    from_size,
    same_extent,
)
from ...dialects.te.index_checks import IndexCheck
from ...dialects.te.tensor import define, placeholder
from ...dialects.xdsl_compat.exact_dense import is_splat
from .effects import Count, Effect, Entropy, ReadSize, Require


@dataclass
class StageGraph:
    """Add ops in order; a value that neither they nor a constant define becomes an input."""

    analysis: SizeAnalysis = field(default_factory=SizeAnalysis)
    """Gives the sizes of the inputs."""
    values: dict[SSAValue, Tensor | Extent] = field(default_factory=dict[SSAValue, Any])
    inputs: dict[SSAValue, Tensor] = field(default_factory=dict[SSAValue, Tensor])
    """A scalar is a tensor of rank 0 here. An `index` or an `i1` is a size, and not listed."""
    constants: dict[Tensor, Array] = field(default_factory=dict[Tensor, Array])
    barriers: set[Tensor] = field(default_factory=set[Tensor])
    """The operands and results of ops whose pattern permits no fusion."""
    effects: list[Effect] = field(default_factory=list[Effect])
    read_sizes: dict[Expr, SizeLike] = field(default_factory=dict[Expr, SizeLike])
    """The symbol for each element that has been read as a size."""
    checked: set[SizeLike] = field(default_factory=set[SizeLike])
    """The conditions that effects have checked."""
    _expansions: dict[Hashable, Expansion | None] = field(default_factory=dict[Hashable, Any])

    def __getitem__(self, value: SSAValue) -> Tensor | Extent:
        if value in self.values:
            return self.values[value]
        if isinstance(value.owner, ConstantOp | arith.ConstantOp):
            self.add(value.owner)
        elif value.type in (IndexType(), i1):
            self.values[value] = _plain(
                from_size(self.analysis.size(value), scalar_dtype(value.type))
            )
        elif isinstance(value.type, TensorType):
            self.values[value] = self.inputs[value] = placeholder(self.analysis.spec(value))
        else:
            self.inputs[value] = holder = Tensor((), scalar_dtype(value.type))
            self.values[value] = holder[()]
        return self.values[value]

    def bind(self, values: Sequence[SSAValue], meanings: Sequence[Tensor | Extent]) -> None:
        self.values.update(zip(values, map(_plain, meanings), strict=True))

    def tensor(self, value: SSAValue) -> Tensor:
        if not isinstance(found := self[value], Tensor):
            raise Error(f"expected a ranked tensor, but got {value.type}")
        return found

    def scalar(self, value: SSAValue) -> Expr:
        return as_expr(cast(Extent, self[value]))

    def size(self, value: SSAValue) -> SizeLike:
        """An `index` or an `i1` as a size, which is read from memory if it depends on data."""
        scalar, op = self.scalar(value), value.owner
        if as_size(scalar) is None and isinstance(op, Operation) and is_index_arithmetic(op):
            size = read_index_arithmetic(op, [self.size(each) for each in op.operands])
            if size is not None:
                return size
        return self.as_size(scalar, value.name_hint)

    def as_size(self, scalar: Expr, name: str | None = None) -> SizeLike:
        if (size := as_size(scalar)) is not None:
            return size
        if scalar.free:
            raise Error("a size may not change from one element of a tensor to the next")
        if scalar not in self.read_sizes:
            holder = define((), scalar.astype(INDEX), "size")
            symbol = Symbol(Origin(holder, None, name or "size"), scalar.low, scalar.high)
            self.effects.append(ReadSize((holder,), symbol))
            self.read_sizes[scalar] = size_of(Affine.of(symbol))
        return self.read_sizes[scalar]

    def extent(self, value: SSAValue | Expr) -> Extent:
        """The size of a new axis."""
        size = self.as_size(value) if isinstance(value, Expr) else self.size(value)
        require(size >= 0, f"a size must not be negative, but is {size}")
        return as_extent(size)

    def require(self, checks: Iterable[Check]) -> None:
        for check in checks:
            if check.condition not in self.checked:
                self.checked.add(check.condition)
                self.effects.append(Require((), check))

    def check_index(self, check: IndexCheck, op_name: str, op: Operation) -> None:
        if not check.is_proven_by(self.constants):
            found = self.as_size(check.found, "index")
            self.require([check.on(found).by(op_name, describe_location(op.location))])

    @contextmanager
    def checking(self, op: Operation) -> Generator[None]:
        """Adds an effect for each condition that is required inside, in the name of `op`."""
        with located(op), collecting_checks() as checks:
            yield
        self.require(each.by(op.name, describe_location(op.location)) for each in checks)

    @contextmanager
    def undone_on_error(self) -> Generator[None]:
        saved = len(self.effects), dict(self.read_sizes), set(self.checked)
        try:
            yield
        except Error:
            del self.effects[saved[0] :]
            self.read_sizes, self.checked = saved[1:]
            raise

    def add(self, op: Operation, chain: Sequence[str] = ()) -> None:
        """`chain` names the ops in whose expansion this one is."""
        with self.checking(op):
            results = list(map(_as_declared, self._read(op, chain), op.result_types))
        self.bind(op.results, results)
        if not chain:
            _set_source(results, op)
        if registry.find(op.name) and not may_fuse(op.name):
            touched = (self[each] for each in (*op.operands, *op.results))
            self.barriers.update(each for each in touched if isinstance(each, Tensor))

    def run(self, block: Block, arguments: Sequence[Tensor | Extent]) -> list[Tensor | Extent]:
        """Adds the ops of a block, and gives the operands of its terminator."""
        self.bind(block.args, arguments)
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
            formula, count = op.formula.data, len(op.formula.data.inputs)
            tensors, sizes = map(self.tensor, op.operands[:count]), op.operands[count:]
            name = chain[0] if chain else None
            formula = formula(list(tensors), list(map(self.size, sizes)), name)
            for check in formula.checks:
                self.check_index(check, formula.op_name, op)
            return formula.outputs
        if op.name in (registry.COUNTER, registry.ENTROPY):
            effect, name = (Count, "count") if op.name == registry.COUNTER else (Entropy, "entropy")
            self.effects.append(
                effect((), symbol := Symbol(Origin(object(), None, name), 0, 1 << 62))
            )
            return [define((), from_size(size_of(Affine.of(symbol))), name)]
        if registry.lookup(op.name, registry.LEGALIZER):
            return self._expand(op, chain)
        with registry.blame(op.name, "lowering", StageGraph):
            return self.read_unregistered(op)

    def _known(self, value: SSAValue) -> Known:
        return self.size(value) if isinstance(value.type, IndexType) else self.tensor(value).spec

    def _expand(self, op: Operation, chain: Sequence[str]) -> Sequence[Tensor | Extent]:
        operands = [self._known(each) for each in op.operands]
        precision = op.attributes.get(PRECISION)
        key = op.name, precision, call_key(*operands), *op.properties.items(), *op.result_types
        if key not in self._expansions:
            self._expansions[key] = expand_op(op, operands)
        if (expansion := self._expansions[key]) is None:
            raise no_legalizer(op.name)
        where = describe_location(op.location)
        self.require(replace(each, location=where) for each in expansion.checks)
        for simpler in expansion.block.walk():
            simpler.location = op.location
        tensors = [self[each] for each in op.operands if not isinstance(each.type, IndexType)]
        arguments = [*tensors, *map(from_size, expansion.sizes)]
        self.bind(expansion.block.args, arguments)
        for simpler in expansion.block.ops:
            self.add(simpler, descend(chain, op.name))
        return [self[result] for result in expansion.results]

    def read_unregistered(self, op: Operation) -> Sequence[Tensor | Extent]:
        """The results of an op that has no legalizer. A subclass reads upstream ops here."""
        raise no_legalizer(op.name)


def _as_declared(found: Tensor | Extent, type: Attribute) -> Tensor | Extent:
    """A tensor with the sizes that its type fixes, which it is required to have."""
    if not isinstance(found, Tensor) or not isinstance(type, TensorType):
        return found
    pairs = list(zip(found.shape, type.get_shape()))
    if all(n == DYNAMIC_INDEX or same_extent(size, n) for size, n in pairs):
        return found
    for size, n in pairs:
        require(n == DYNAMIC_INDEX or equal(exact_size(size), n), f"{found.spec} is not a {type}")
    return compute([size if n == DYNAMIC_INDEX else n for size, n in pairs], found)


def _set_source(results: Sequence[Tensor | Extent], op: Operation) -> None:
    """Names `op` as the source of the stages that reading it has made."""
    pending = [each for each in results if isinstance(each, Tensor)]
    while pending:
        if (tensor := pending.pop()).has_stage and not tensor.sources:
            tensor.sources = (op,)
            pending += tensor.reads


def _large_splat(dense: Dense) -> Tensor | None:
    """A formula for a constant that repeats one value too often to be worth storing."""
    if len(dense) < 1 << 20 or not is_splat(dense):
        return None
    array = to_array(dense)
    return compute(array.shape, lambda *_: const(array.item(0), array.dtype.name), "constant")


def _plain(value: Tensor | Extent) -> Tensor | Extent:
    return int(value.value) if isinstance(value, Const) and value.dtype == INDEX else value


def may_fuse(op_name: str) -> bool:
    pattern = registry.lookup(op_name, registry.PATTERN)
    is_stateful = registry.lookup(op_name, registry.STATEFUL)
    return pattern not in (None, OpPattern.OPAQUE) and not is_stateful


def scalar_dtype(type: Attribute) -> str:
    return INDEX if isinstance(type, IndexType) else check_runnable(type)
