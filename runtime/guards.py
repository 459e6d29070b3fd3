"""Guard zones around the buffers of native code, for tests and fuzzing."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager

import numpy as np

from ..dialects.core.types import Array
from ..lowering.native.planning.memory import aligned_empty

GUARD_BYTES = 256
_PATTERN = 0xFF  # as floats, NaN, which shows in a result if it is read


@contextmanager
def guarded(
    inputs: Sequence[Array],
    results: Sequence[Array],
    arena: Array,
    temporaries: Sequence[tuple[int, int]],
) -> Generator[list[Array]]:
    """Gives stand-ins for the inputs and results, and afterwards checks the bytes around them,
    and those of `arena` outside each `(start, length)` of `temporaries`."""
    arrays = [*inputs, *results]
    blocks = [aligned_empty([each.nbytes + 2 * GUARD_BYTES], "uint8") for each in arrays]
    for block in (arena, *blocks):
        block.fill(_PATTERN)
    fenced: list[Array] = [
        np.ndarray(array.shape, array.dtype, block, GUARD_BYTES)
        for array, block in zip(arrays, blocks)
    ]
    for copy, array in zip(fenced, inputs):
        copy[...] = array
    yield fenced
    for start, length in temporaries:
        arena[start : start + length] = _PATTERN
    zones = [arena, *(z for block in blocks for z in (block[:GUARD_BYTES], block[-GUARD_BYTES:]))]
    if not all((zone == _PATTERN).all() for zone in zones):
        raise AssertionError("native code wrote outside a buffer")
    if any(copy.tobytes() != array.tobytes() for copy, array in zip(fenced, inputs)):
        raise AssertionError("native code wrote to an input")
    for result, copy in zip(results, fenced[len(inputs) :]):
        result[...] = copy
