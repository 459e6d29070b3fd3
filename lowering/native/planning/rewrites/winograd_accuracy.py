"""Decides where Winograd's method is about as accurate as the direct sum, in float32.

The transforms mix all pixels of a tile, so each result carries a rounding error in proportion to
the tile's strongest pixel. That is harmless only if the result's own terms are about as large. The
weights are tested while compiling, and each tile of the data when it runs.
"""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from .....dialects import te
from .....dialects.core.types import Array
from .....dialects.te.expr import Expr, Extent, Tensor

_MOST_CONTRAST = 4
"""How much stronger a tile's strongest pixel may be than the sum of any window's eight weakest."""
_FINEST_EXACT_STEP = 2.0**-8
_MOST_ZEROS = 0.2
_SAMPLED_CHANNELS = 8


def are_ordinary(weights: Array) -> bool:
    """Whether weights, as (3, 3, channels, filters), are finite and look like trained ones.

    A filter that is built by hand promises more. One of round numbers gives exact sums, one of a
    single sign gives sums of that sign, and one with many zeros ignores the pixels under them.
    """
    least, most = weights.min((0, 1, 2), initial=np.inf), weights.max((0, 1, 2), initial=-np.inf)
    if not np.isfinite([least, most]).all():
        return False
    with np.errstate(over="ignore"):
        steps = weights[:, :, :: -(-weights.shape[2] // _SAMPLED_CHANNELS)] / _FINEST_EXACT_STEP
    is_round, is_one_sided = (steps == np.rint(steps)).all((0, 1, 2)), (least >= 0) | (most <= 0)
    is_sparse = np.zeros_like(is_round)
    if not weights.all():
        zeros = (weights == 0).sum((0, 1))
        is_sparse = zeros[zeros.min(1) < 9].mean(0) > 9 * _MOST_ZEROS if most.any() else is_sparse
    is_used = (least != 0) | (most != 0)
    return not (is_used & (is_round | is_one_sided | is_sparse)).any()


def channel_gains(weights: Array) -> Array:
    """How much each input channel counts: its largest weight, over the largest of all."""
    gains = np.maximum(weights.max((0, 1, 3)), -weights.min((0, 1, 3)))
    return gains / (gains.max() or 1)


def uneven_tiles(padded: Tensor, gain: Tensor, m: int, size: Sequence[Extent]) -> Tensor:
    """For each m x m tile of a result of that `size`: NaN if it needs the direct sum, and else 0.

    A pixel's *strength* is its largest channel, once each is multiplied by its `gain`.
    """
    *batch, height, width, channels = padded.shape

    def strength_at(*at: Expr) -> Expr:
        c = te.reduce_axis((0, channels))
        return te.max(abs(padded[*at, c] * gain[c]), c)

    def verdict(*at: Expr) -> Expr:
        *n, row, column = at

        def step(so_far: Sequence[Expr], i: Expr, j: Expr) -> tuple[Expr, Expr]:
            y, x = row * m + i, column * m + j
            window = [strength[*n, y + ky, x + kx] for ky in range(3) for kx in range(3)]
            peak = reduce(te.maximum, window)
            # A condition for each axis would have this small stage cut into four kernels.
            is_inside = te.minimum(size[0] - y, size[1] - x) > 0
            rest = te.select(is_inside, sum(window) - peak, math.inf)
            return te.maximum(so_far[0], peak), te.minimum(so_far[1], rest)

        strongest, weakest = te.fold([m, m], [0.0, math.inf], step)
        return te.select(strongest <= _MOST_CONTRAST * weakest, 0.0, math.nan)

    strength = te.compute([*batch, height, width], strength_at, f"{padded.name} (strength)")
    tiles = [*batch, (height - 2) // m, (width - 2) // m]
    marks = te.compute(tiles, verdict, f"{padded.name} (uneven tiles)")
    strength.sources = marks.sources = padded.sources
    return marks
