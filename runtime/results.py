"""Memory for a compiled function's results."""

import math
import weakref
from collections import deque
from collections.abc import Sequence

import numpy as np

from ..dialects.core.types import Array
from ..lowering.native.planning.memory import aligned_empty
from ..lowering.native.planning.nest import itemsize

_RECYCLED_BYTES = range(4 << 20, (256 << 20) + 1)


class ResultMemory:
    """Gives a new array for each call. The system would clear fresh pages for a large one, which
    takes as long as a copy, so the memory of the last one that was dropped serves again."""

    def __init__(self, shape: Sequence[int], dtype: str) -> None:
        self._shape, self._dtype = shape, dtype
        self._nbytes = math.prod(shape) * itemsize(dtype)
        self._spare = deque[Array](maxlen=1)

    def take(self) -> Array:
        if self._nbytes not in _RECYCLED_BYTES:
            return aligned_empty(self._shape, self._dtype)
        try:
            block = self._spare.pop()
        except IndexError:
            block = aligned_empty([self._nbytes], "uint8")
        # A view refers to the last array in its chain of bases. The memoryview makes that the
        # lease, which therefore lives as long as any view of the result.
        lease = np.frombuffer(block.data, self._dtype)
        weakref.finalize(lease, _give_back, weakref.ref(self._spare), block)
        return lease.reshape(self._shape)


def _give_back(owner: weakref.ref[deque[Array]], block: Array) -> None:
    if (spare := owner()) is not None:
        spare.append(block)
