"""`relax-legalize`: from relax ops, and users' own, to upstream dialects on tensors."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase

from xdsl.context import Context
from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import (
    DenseIntOrFPElementsAttr,
    ModuleOp,
    TensorType,
)
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriteWalker, RewritePattern
from xdsl.rewriter import InsertPoint
from xdsl.utils.hints import isa

from ...dialects import te
from ...dialects.core.constant import ConstantOp
from ...dialects.core.dense import keep_constants_exact, make_exact
from ...dialects.core.errors import Error, located
from ...dialects.core.types import dtype_name
from ...dialects.rules import registry
from ...dialects.rules.expand import descend, expand_op, no_legalizer
from ...dialects.rules.formula import FormulaOp
from ...dialects.te.tensor import Formula
from .named_ops import repair_bodies
from .to_linalg import write_formula
from .writer import BlockWriter, signless_type


@dataclass(frozen=True)
class LegalizeOp(RewritePattern):
    """Replaces an op by what its legalizer gives, and that in turn, down to upstream ops."""

    keep: tuple[str, ...] = ()
    """Glob patterns of the names of ops to leave."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        self._legalize(op, rewriter, ())

    def _legalize(self, op: Operation, rewriter: PatternRewriter, chain: Sequence[str]) -> None:
        rewriter.insertion_point = InsertPoint.before(op)
        scope = BlockWriter(rewriter, op.location)
        with located(op):
            if isinstance(op, FormulaOp):
                _replace(op, write_formula(scope, op.formula.data, op.operands), rewriter)
            elif any(fnmatchcase(op.name, pattern) for pattern in self.keep):
                return
            elif isinstance(op, ConstantOp):
                _replace(op, [write_constant(scope, op)], rewriter)
            elif registry.lookup(op.name, registry.LEGALIZER):
                self._expand(op, rewriter, descend(chain, op.name))
            elif (entry := registry.find(op.name)) and entry.op_class:
                raise no_legalizer(op.name)

    def _expand(self, op: Operation, rewriter: PatternRewriter, chain: Sequence[str]) -> None:
        if (expansion := expand_op(op)) is None:
            return
        simpler = list(expansion.block.ops)
        operands: dict[SSAValue, SSAValue] = dict(zip(expansion.block.args, op.operands))
        results = [operands.get(each, each) for each in expansion.results]
        rewriter.inline_block(expansion.block, InsertPoint.before(op), op.operands)
        _replace(op, results, rewriter)
        for each in simpler:
            self._legalize(each, rewriter, chain)


def write_constant(scope: BlockWriter, op: ConstantOp) -> SSAValue:
    """Writes an `arith.constant`, which must be signless.

    Unsigned elements are cast one by one, since MLIR cannot bufferize a cast of a whole tensor.
    """
    dense, dtype = op.value, dtype_name(op.value.get_element_type())
    if not dtype.startswith("uint"):
        return scope.insert(arith.ConstantOp(dense)).result
    type = TensorType(signless_type(dtype), dense.get_shape())
    bits = scope.insert(arith.ConstantOp(make_exact(DenseIntOrFPElementsAttr(type, dense.data))))
    source = te.Tensor(dense.get_shape(), dtype.removeprefix("u"))
    unsigned = te.compute(source.shape, lambda *i: te.cast(source[i], dtype))
    return write_formula(scope, Formula((source,), (unsigned,)), [bits.result])[0]


def _replace(op: Operation, values: Sequence[SSAValue], rewriter: PatternRewriter) -> None:
    """Gives the ops that define `values` the attributes of `op`, and its users their types."""
    scope, results = BlockWriter(rewriter, op.location), list[SSAValue]()
    for value, declared in zip(values, op.result_types, strict=True):
        if isinstance(value.owner, Operation) and value not in op.operands:
            value.owner.attributes.update(op.attributes)
        if value.type != declared and isa(declared, TensorType):
            value = scope.insert(tensor.CastOp(value, declared)).dest
        results.append(value)
    rewriter.replace(op, (), results)


@contextmanager
def brief_errors() -> Generator[None]:
    """Drops the copy of the whole module that xDSL's drivers add to an error."""
    try:
        yield
    except Error as error:
        error.__notes__ = []
        raise


@dataclass(frozen=True)
class LegalizePass(ModulePass):
    """Lowers relax ops, and registered ops, to `linalg`, `tensor`, `scf`, `arith` and `math`."""

    name = "relax-legalize"

    keep: tuple[str, ...] = ()
    """Ops to leave for another back end, as glob patterns: `keep="relax.nn.conv2d","npu.*"`."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with brief_errors():
            PatternRewriteWalker(LegalizeOp(self.keep), apply_recursively=False).rewrite_module(op)
        repair_bodies(op)
        keep_constants_exact(op)
