"""Keeps the operands of contractions small in memory, and spares them passes of their own."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from .....dialects.core.dtypes import known_to_numpy
from .....dialects.core.types import Array
from .....dialects.te.expr import Call, Compute, Const, Expr, FoldResult, Load, Tensor, load, walk
from .....dialects.te.templates import per_template, rewrite_each, template_of
from .....dialects.te.tensor import compute, rewrite_nodes, schedule
from .....passes.fold_constants.stages import add_constant, is_cheap, widens
from ....stages.fusion import is_view
from ..cpu import Cpu
from ..nest import count

_FEW_ROWS = 8
"""With up to this many rows, a contraction waits for its weights to arrive from memory."""
_LARGE_WEIGHT = 1 << 16
_SAMPLE = 1 << 8
_MANY_COLUMNS = 32
_HALF_FLOATS = "float16", "bfloat16"


@per_template
def _streamed_operands(tensor: Tensor) -> list[Tensor]:
    """The operand along the result's last axis, of each product that may have few rows."""
    if not isinstance(stage := tensor.stage, Compute) or not stage.axes:
        return []
    found: list[Tensor] = []
    for each in _factors(stage):
        rows = [a for a in stage.axes if a not in each.free and not a.is_open]
        if isinstance(each, Load) and stage.axes[-1] in each.free:
            found += [each.tensor] * (count(rows) <= _FEW_ROWS)
    return found


def _factors(stage: Compute) -> Iterator[Expr]:
    """The factors of each sum of products."""
    for node in (each for each in walk([stage.body]) if isinstance(each, FoldResult)):
        match node.fold.as_reduction():
            case ("add", Call(primitive="mul", operands=operands)):
                yield from operands
            case _:
                pass


def narrow_weights(
    outputs: Sequence[Tensor], keep: set[Tensor], constants: dict[Tensor, Array], cpu: Cpu
) -> list[Tensor]:
    """Stores float32 weights in 16 bits where that changes none, as in a model trained in those."""
    narrowed: dict[Tensor, Tensor | None] = {}

    def rewrite(tensor: Tensor) -> Tensor:
        for weight in (each for each in _streamed_operands(tensor) if each in constants):
            if weight not in narrowed:
                array = _in_16_bits(constants[weight], cpu)
                narrowed[weight] = None if array is None else add_constant(array, constants)
            if (held := narrowed[weight]) is not None:
                tensor = _reading(tensor, weight, held)
        return tensor

    return rewrite_each(outputs, keep, rewrite)


@per_template
def _reading(tensor: Tensor, old: Tensor, new: Tensor) -> Tensor:
    """Has a stage read `new`, which holds the values of `old` in another dtype."""

    replaced: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if isinstance(node, Load) and node.tensor is old:
            held = load(new, node.operands)
            replaced[converted := held.astype(old.dtype)] = held
            return converted
        if isinstance(node, Call) and node.primitive == "cast" and node.operands[0] in replaced:
            return replaced[node.operands[0]].astype(node.dtype)
        return node

    return rewrite_nodes(tensor, visit)


def _in_16_bits(array: Array, cpu: Cpu) -> Array | None:
    if array.dtype != np.float32 or array.size < _LARGE_WEIGHT:
        return None
    sample = array.flat[:: array.size // _SAMPLE]
    low_bits = (np.bitwise_or.reduce(e.view(np.uint32), None) & 0xFFFF for e in (sample, array))
    if not any(low_bits):  # This comes first, since NumPy converts to float16 slowly.
        upper_halves = np.ascontiguousarray(array).view(np.uint16)[..., 1::2]
        return upper_halves.view(known_to_numpy("bfloat16"))
    with np.errstate(all="ignore"):
        is_likely = cpu.converts_float16 and np.array_equal(sample.astype(np.float16), sample)
        if is_likely and np.array_equal(narrow := array.astype(np.float16), array):
            return narrow
    return None


def widen_rows(
    outputs: Sequence[Tensor], keep: set[Tensor], constants: dict[Tensor, Array], cpu: Cpu
) -> list[Tensor]:
    """Widens the 16-bit rows of a product once, or else each tile would, a number at a time."""
    widened: dict[Tensor, Tensor] = {}

    def rewrite(tensor: Tensor) -> Tensor:
        if any(each.dtype in _HALF_FLOATS for each in tensor.reads):
            for narrow in (each for each in _narrow_rows(tensor) if each not in constants):
                if narrow not in widened:
                    widened[narrow] = _widened(narrow)
                    widened[narrow].sources = tensor.sources
                tensor = _reading(tensor, narrow, widened[narrow])
        return tensor

    return rewrite_each(outputs, keep, rewrite)


@per_template
def _narrow_rows(tensor: Tensor) -> list[Tensor]:
    """The 16-bit operand of each product that all of a long last axis shares."""
    if not isinstance(stage := tensor.stage, Compute) or count(stage.axes[-1:]) < _MANY_COLUMNS:
        return []
    casts = (e for e in _factors(stage) if isinstance(e, Call) and e.primitive == "cast")
    narrow = (each.operands[0] for each in casts if each.dtype == "float32")
    shared = (each for each in narrow if isinstance(each, Load) and stage.axes[-1] not in each.free)
    return list(dict.fromkeys(each.tensor for each in shared if each.dtype in _HALF_FLOATS))


def _widened(narrow: Tensor) -> Tensor:
    return compute(narrow.shape, lambda *at: narrow[at].astype("float32"), "widening")


def recomputed(outputs: Sequence[Tensor], constants: Mapping[Tensor, Array]) -> set[Tensor]:
    """The stages that are computed wherever they are read, although that repeats work.

    Those are what widens a narrow constant, so that no wide copy of a weight is ever stored, and
    what only scales a streamed operand, such as a decoder's keys.
    """
    fixed, widened, scaled = set(constants), set[Tensor](), set[Tensor]()
    for tensor in schedule(outputs):
        if tensor.has_stage and fixed.issuperset(reads := tensor.reads) and is_cheap(tensor):
            fixed.add(tensor)
            if widens(tensor) or not widened.isdisjoint(reads):
                widened.add(tensor)
        scaled.update(e for each in _streamed_operands(tensor) if (e := _scaling(each)))
    # The scales and zero points may take a few steps of their own.
    return {each for each in schedule(widened) if each.has_stage} | scaled


def _scaling(tensor: Tensor) -> Tensor | None:
    """The stage behind any views of `tensor`, if that stage multiplies by a number."""
    while tensor.reads and is_view(tensor):
        (tensor,) = tensor.reads
    match template_of(tensor)[0].stage if tensor.has_stage else None:
        case Compute(body=Call(primitive="mul", operands=(Load(), Const()) | (Const(), Load()))):
            return tensor
        case _:
            return None
