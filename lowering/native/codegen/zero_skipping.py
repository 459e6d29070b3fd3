"""Emits a sum's loop so that it visits only the terms in which some row of the tile is not 0.

The terms are taken a *word* at a time. A mask has a bit for each, and the loop runs over its set
bits. A term that is left out would have added 0.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

from ....dialects.te.expr import Load, Var
from ..planning.nest import size
from ..scheduling.sparse import word_length
from . import ir
from .access import Memory
from .ir import BIT, I32, I64, IrValue, shaped_like
from .row_folds import FoldStep
from .sizes import Integer
from .tile import Span, TileScope


def nonzero_loop(
    memory: Memory,
    sparse: Load,
    axis: Var,
    on_skipped: Callable[[Integer], None],
    step: FoldStep,
    unrolled: FoldStep | None,
    scope: TileScope,
    totals: Sequence[IrValue],
) -> Sequence[IrValue]:
    """Emits a sum's loop over the nonzero terms of `sparse`, and returns the totals.

    `on_skipped` is called for each word, with the number of its terms that are left out. A word
    with few zeros is quicker in the `unrolled` loop, if there is one.
    """
    code, builder, part = memory.code, memory.builder, scope.slab.get(axis, Span(length=size(axis)))
    word, stop = word_length(part.length), builder.add(part.start, I64(part.length))

    def mask_at(start: IrValue) -> list[IrValue]:
        across = replace(scope.inside({axis: Span(start, word)}), lane_axis=axis)
        return [_nonzeros(memory, across, sparse, axis)]

    def has_terms(carried: Sequence[IrValue]) -> IrValue:
        return builder.icmp_unsigned("!=", carried[0], I64(0))

    def take_word(start: IrValue, carried: Sequence[IrValue]) -> Sequence[IrValue]:
        def take_term(_: IrValue, carried: Sequence[IrValue]) -> Sequence[IrValue]:
            mask, *totals = carried
            term = builder.add(start, code.intrinsic("cttz", mask, BIT(1)))
            rest = builder.and_(mask, builder.sub(mask, I64(1)))
            return [rest, *step(scope.inside({axis: Span(term)}), totals)]

        # The next mask comes first, to be ready when this loop ends at a mispredicted branch.
        following = builder.add(start, I64(word))
        has_more = builder.icmp_signed("<", following, stop)
        later = code.either(has_more, partial(mask_at, following), lambda: [I64(0)])
        zeros = builder.sub(I64(word), code.intrinsic("ctpop", carried[0]))

        def take_some() -> Sequence[IrValue]:
            on_skipped(Integer(code, zeros))
            terms = partial(code.carry, I64(0), I64(1), 0, carried, take_term, has_terms)
            return code.either(has_terms(carried), terms, lambda: carried)[1:]

        if unrolled is None:
            return [*later, *take_some()]
        take_all = partial(unrolled, replace(scope, slab={axis: Span(start, word)}), carried[1:])
        is_full = builder.icmp_signed("<", zeros, I64(word // 8))
        return [*later, *code.either(is_full, take_all, take_some)]

    return code.carry(part.start, stop, word, [*mask_at(part.start), *totals], take_word)[1:]


def _nonzeros(memory: Memory, scope: TileScope, sparse: Load, axis: Var) -> IrValue:
    """A mask with a bit for each term of a word in which some row is not 0.

    The mask is made vector by vector, since the sums hold most registers.
    """
    code, builder, word = memory.code, memory.builder, scope.spans[axis]
    rows, whole = scope.points(sparse.free - {axis}, {}), word.length // scope.lanes * scope.lanes

    def add(length: int, first: IrValue, masks: Sequence[IrValue]) -> list[IrValue]:
        inside = scope.inside({axis: Span(builder.add(word.start, first), length)})
        values = (memory.load(inside, sparse, row) for row in rows)
        bits = reduce(builder.or_, (builder.bitcast(e, shaped_like(I32, e)) for e in values))
        are_set = builder.icmp_unsigned("!=", bits, bits.type(0))
        found = builder.zext(builder.bitcast(are_set, ir.integer(scope.lanes)), I64)
        return [builder.or_(masks[0], builder.shl(found, first))]

    masks = code.carry_if_any(I64(0), I64(whole), scope.lanes, [I64(0)], partial(add, scope.lanes))
    return (add(rest, I64(whole), masks) if (rest := word.length - whole) else masks)[0]
