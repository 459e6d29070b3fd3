"""Fusion: inlines a stage's formula into its readers, so that its tensor is never stored.

Stages are visited from consumers to producers. Each becomes a kernel of its own, unless it is

- a view, which only moves data, and is inlined into all its readers;
- elementwise, with one reader that needs each element about once;
- a reduction, whose one reader is its epilogue, or needs one of its values for each row.

The kernel that a stage is inlined into is its *host*. A backend must hoist a per-row value out of
the loop over the row.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import cast

from ...dialects.core.affine import Affine
from ...dialects.core.limits import MAX_EXPRESSION_DEPTH
from ...dialects.core.polynomials import ZERO, long_division, multiply, operands_of
from ...dialects.core.sizes import SizeLike, affine_of
from ...dialects.te.expr import (
    INDEX,
    Call,
    Compute,
    Expr,
    Extent,
    FoldResult,
    Load,
    Stage,
    Tensor,
    Var,
    exact_size,
    loads,
    walk,
)
from ...dialects.te.primitives import FLOAT_FUNCTIONS
from ...dialects.te.rewrite import Rewriter
from ...dialects.te.simplify import affine_size, from_affine, simplify_node, to_affine
from ...dialects.te.templates import per_template, relinked
from ...dialects.te.tensor import rewrite_nodes, schedule
from ...passes.fusion_groups import group_of

_MOST_NODES = 400
_LARGEST_INDEX = 100
"""The limit on `affine_size`, which can double with each view that is inlined."""
_MOST_PASSES_OVER_A_ROW = 3


@dataclass(frozen=True, eq=False)
class _Use:
    """A load, with the reduction loops around it, and whether it is under an `if`."""

    load: Load
    fold_axes: tuple[Var, ...]
    is_guarded: bool


def fuse(
    outputs: Sequence[Tensor], keep: Set[Tensor] = frozenset(), cheap: Set[Tensor] = frozenset()
) -> list[Tensor]:
    """Computes the same outputs in fewer stages.

    The tensors in `keep` are still stored, and those in `cheap` are inlined as views are.
    """
    kernels = choose_kernels(outputs, keep, cheap)
    replaced: dict[Tensor, Tensor] = {}
    for tensor in reversed(kernels):
        replaced[tensor] = relinked(kernels[tensor], replaced)
    return [replaced.get(output, output) for output in outputs]


def choose_kernels(
    outputs: Sequence[Tensor], keep: Set[Tensor], cheap: Set[Tensor] = frozenset()
) -> dict[Tensor, Tensor]:
    """Maps each tensor that stays stored to its fused stage, consumers first."""
    stages = [tensor for tensor in schedule(outputs) if tensor.has_stage]
    stored, epilogues = {*outputs, *keep}, _epilogues(stages)
    transposed = _transposed(stages, stored)
    kernels: dict[Tensor, Tensor] = {}
    readers: defaultdict[Tensor, dict[Tensor, None]] = defaultdict(dict)
    for tensor in reversed(stages):
        hosts = list(readers[tensor])
        into = [kernels[host] for host in hosts]
        have_room = (len(e.reads) < _MOST_NODES and _in_one_group(tensor, e) for e in into)
        may_inline = tensor not in stored and all(have_room)
        is_copied = tensor in cheap or is_view(tensor)
        reads_rows = transposed.isdisjoint(tensor.reads)
        fused = [
            _fused(tensor, host, is_copied, tensor in epilogues, reads_rows)
            for host in (into if may_inline and (is_copied or len(into) == 1) else ())
        ]
        if may_inline and len(fused) == len(into) and None not in fused:
            kernels.update(zip(hosts, cast(list[Tensor], fused)))
        else:
            kernels[tensor], hosts = tensor, [tensor]
        for source in tensor.reads:
            readers[source].update(dict.fromkeys(hosts))
    return kernels


def _stage(tensor: Tensor) -> Stage:
    assert tensor.stage is not None
    return tensor.stage


@per_template
def is_view(tensor: Tensor) -> bool:
    """Whether a stage is a constant fill, or copies elements at indices that depend on no data."""
    stage = tensor.stage
    if not isinstance(stage, Compute):
        return False
    return not stage.body.operands or (
        isinstance(stage.body, Load) and len(loads([stage.body])) == 1 and not _folds(stage)
    )


def _folds(stage: Stage) -> list[FoldResult]:
    return [node for node in walk(stage.expressions) if isinstance(node, FoldResult)]


def _transposed(stages: Sequence[Tensor], stored: Set[Tensor]) -> set[Tensor]:
    """The views whose rows will not be rows in memory, once they are inlined."""
    found: set[Tensor] = set()
    for tensor in (each for each in stages if each not in stored and is_view(each)):
        if _transposes(tensor) or not found.isdisjoint(tensor.reads):
            found.add(tensor)
    return found


@per_template
def _transposes(view: Tensor) -> bool:
    stage = cast(Compute, view.stage)
    moving = [index for index in stage.body.operands if index.free]
    return bool(moving) and any(axis not in moving[-1].free for axis in _loops(stage.axes)[-1:])


def _epilogues(stages: Sequence[Tensor]) -> set[Tensor]:
    """The reductions, and the elementwise stages that could be their epilogues."""
    roles = {tensor: _roles(tensor) for tensor in stages}
    reduced = {source for _, in_folds, _ in roles.values() for source in in_folds}
    found: set[Tensor] = set()
    for tensor, (is_reduction, _, aligned) in roles.items():
        # A tensor that another reduction reads is stored, which ends the epilogue.
        if is_reduction or any(each in found and each not in reduced for each in aligned):
            found.add(tensor)
    return found


@per_template
def _roles(tensor: Tensor) -> tuple[bool, list[Tensor], list[Tensor]]:
    """Whether a stage reduces, what its reductions read, and what it reads in storage order."""
    if not isinstance(stage := tensor.stage, Compute):
        return False, [], []
    uses = list(_uses(stage))
    in_folds = [use.load.tensor for use in uses if use.fold_axes]
    return bool(_folds(stage)), in_folds, [u.load.tensor for u in uses if _is_aligned(u, stage)]


def _uses(stage: Stage) -> Iterator[_Use]:
    seen: set[tuple[int, ...]] = set()

    def visit(node: Expr, axes: tuple[Var, ...], guarded: bool) -> Iterator[_Use]:
        if node.free.isdisjoint(axes):  # Such a node is hoisted out of those loops.
            axes = ()
        if (key := (id(node), guarded, *map(id, axes))) in seen:
            return
        seen.add(key)
        if isinstance(node, Load):
            yield _Use(node, axes, guarded)
        inside = (*axes, *node.fold.axes) if isinstance(node, FoldResult) else axes
        is_if = isinstance(node, Call) and node.primitive == "if"
        for operand in node.operands:
            yield from visit(operand, inside, guarded or is_if)

    for expression in stage.expressions:
        yield from visit(expression, (), False)


@per_template
def _fused(
    tensor: Tensor, host: Tensor, is_copied: bool, is_epilogue: bool, reads_rows: bool
) -> Tensor | None:
    """The host with the stage inlined, or `None` if the stage must be stored."""
    stage, into = tensor.stage, _stage(host)
    if not isinstance(stage, Compute) or not _has_room(stage, into):
        return None
    if isinstance(into, Compute):
        is_allowed = is_copied or _repeats_no_work(tensor, stage, into, is_epilogue, reads_rows)
    else:
        is_allowed = is_copied and into.initial is not tensor
    fused = _inline(tensor, host) if is_allowed else None
    if not fused or not _has_small_indices(fused, host):
        return None
    return None if _has_lasting_division(fused) and not _has_lasting_division(host) else fused


def _repeats_no_work(
    tensor: Tensor, stage: Compute, host: Compute, is_epilogue: bool, reads_rows: bool
) -> bool:
    uses = [use for use in _uses(host) if use.load.tensor is tensor]
    if len({id(use.load) for use in uses}) == 1 and all(_is_per_row(use, host) for use in uses):
        return all(reads_rows and _runs_along_rows(fold) for fold in _folds(stage))
    if is_epilogue:
        # A reduction that divides its indices is tiled along its own axes, so it must keep them.
        keeps_blocks = not _divides(stage) or all(_has_same_axes(use, host) for use in uses)
        has_room = not _folds(stage) or (not _folds(host) and keeps_blocks)
        return has_room and all(_is_aligned(use, host) for use in uses)
    most = 1 if _calls_functions(stage) else _passes(host)
    return len(uses) <= most and all(_is_needed_once(use, host) for use in uses)


def _in_one_group(tensor: Tensor, host: Tensor) -> bool:
    return len({group_of(op) for op in (*tensor.sources, *host.sources)} - {None}) <= 1


def _calls_functions(stage: Compute) -> bool:
    calls = (node for node in walk([stage.body]) if isinstance(node, Call))
    return any(each.primitive in FLOAT_FUNCTIONS for each in calls)


def _divides(stage: Compute) -> bool:
    calls = (node for node in walk([stage.body]) if isinstance(node, Call))
    return any(each.primitive in ("floordiv", "mod") for each in calls)


def _has_room(stage: Compute, host: Stage) -> bool:
    depth = stage.body.depth + max(each.depth for each in host.expressions)
    if depth >= MAX_EXPRESSION_DEPTH // 2:
        return False
    return sum(1 for _ in walk((stage.body, *host.expressions))) < _MOST_NODES


def _has_small_indices(fused: Tensor, host: Tensor) -> bool:
    """Whether inlining kept the index arithmetic within the limit, or at least no larger."""
    size = affine_size(_stage(fused).expressions)
    return size <= _LARGEST_INDEX or size <= affine_size(_stage(host).expressions)


def _has_lasting_division(tensor: Tensor) -> bool:
    """Whether an address divides by an open size, in a way that no split of a loop undoes.

    That makes each lane divide and gather, which takes far longer than a copy of the operand.
    """

    def is_division(node: Expr) -> bool:
        is_quotient = isinstance(node, Call) and node.primitive in ("floordiv", "mod")
        return is_quotient and node.dtype == INDEX and node.operands[1].is_open

    def lasts(node: Expr) -> bool:
        dividend, divisor = node.operands
        if any(map(is_division, walk([dividend]))):
            return False  # The inner one decides.
        if not isinstance(dividend, Var) or not dividend.is_loop:
            return True
        whole, blocks = exact_size(dividend.extent), operands_of("max", to_affine(divisor))
        return not any(e.terms and long_division(affine_of(whole), e)[1] == ZERO for e in blocks)

    divided = (e for e in loads(_stage(tensor).expressions) if e.is_open)
    return any(
        is_division(node) and lasts(node)
        for each in divided
        if any(map(is_division, walk(each.operands)))
        for node in walk([from_affine(_position(each.operands, each.tensor.shape))])
    )


def _loops(axes: Sequence[Var]) -> list[Var]:
    return [axis for axis in axes if axis.high > 0]


def _size(extents: Sequence[Extent]) -> int:
    """The number of elements. Open sizes count as 1, so that they drop out of comparisons."""
    return math.prod(extent for extent in extents if isinstance(extent, int))


def _count(extents: Sequence[Extent]) -> SizeLike:
    return math.prod(map(exact_size, extents))


def _is_aligned(use: _Use, host: Compute) -> bool:
    """Whether the kernel reads all of the tensor once, in its stored order."""
    shape, extents = use.load.tensor.shape, [axis.extent for axis in host.axes]
    if use.fold_axes or use.is_guarded:
        return False
    if _has_same_axes(use, host):
        return _size(shape) == _size(extents)
    if _count(shape) != _count(extents):
        return False
    return _position(use.load.operands, shape) == _position(host.axes, extents)


def _position(indices: Sequence[Expr], shape: Sequence[Extent]) -> Affine:
    position = Affine()
    for index, size in zip(indices, shape):
        position = multiply(position, affine_of(exact_size(size))) + to_affine(index)
    return position


def _has_same_axes(use: _Use, host: Compute) -> bool:
    moving = [index for index in use.load.operands if index.high > 0]
    return list(map(id, moving)) == list(map(id, _loops(host.axes)))


def _is_per_row(use: _Use, host: Compute) -> bool:
    """Whether the kernel needs one element for each row, which is a run along its last axis."""
    loops = _loops(host.axes)
    if use.fold_axes or use.is_guarded or not loops or loops[-1] in use.load.free:
        return False
    is_plain = all(isinstance(index, Var) or not index.free for index in use.load.operands)
    return is_plain and use.load.free.issuperset(loops[:-1])


def _runs_along_rows(result: FoldResult) -> bool:
    """Whether a reduction reads along the last axis of its tensors."""
    axes = result.fold.axes
    read = [each for each in loads(result.fold.steps) if not each.free.isdisjoint(axes)]
    return all(not each.operands[-1].free.isdisjoint(axes) for each in read)


def _passes(host: Compute) -> int:
    """How often a kernel may recompute an element. For a row in cache, that beats storing it."""
    loops = _loops(host.axes)
    has_rows = loops and any(loops[-1] not in fold.free for fold in _folds(host))
    return _MOST_PASSES_OVER_A_ROW if has_rows else 1


def _is_needed_once(use: _Use, host: Compute) -> bool:
    """Whether a load reads each element about once, so that inlining repeats no work."""
    loops = _loops([*host.axes, *use.fold_axes])
    if use.fold_axes and _passes(host) > 1:
        loops = [axis for axis in loops if axis is not _loops(host.axes)[-1]]
    shape, extents = use.load.tensor.shape, [axis.extent for axis in loops]
    fits = _size(extents) <= _size(shape) or _count(extents) == _count(shape)
    return (fits or (use.is_guarded and not use.fold_axes)) and use.load.free.issuperset(loops)


def _inline(tensor: Tensor, host: Tensor) -> Tensor:
    stage = tensor.stage
    assert isinstance(stage, Compute)

    def visit(node: Expr) -> Expr:
        if isinstance(node, Load) and node.tensor is tensor:
            return Rewriter(dict(zip(stage.axes, node.operands)), simplify_node)(stage.body)
        return node

    fused = rewrite_nodes(host, visit)
    fused.sources = tuple(dict.fromkeys((*tensor.sources, *host.sources)))
    if not is_view(tensor) and tensor.name not in (names := host.name.split(" + ")):
        fused.name = tensor.name if is_view(host) else " + ".join([tensor.name, *names])
    return fused
