"""The passes that fuse ops and lower relax to upstream dialects, and their rewrite patterns."""

from .fuse_ops import FusePass
from .upstream.bufferize import BufferizePass
from .upstream.legalize import LegalizeOp, LegalizePass
from .upstream.to_loops import ToLoopsPass

__all__ = ["BufferizePass", "FusePass", "LegalizeOp", "LegalizePass", "ToLoopsPass"]
