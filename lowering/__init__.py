"""The passes that fuse ops and lower relax to upstream dialects, and their rewrite patterns."""

from .fuse_ops import FusePass
from .upstream.legalize import LegalizeOp, LegalizePass
from .upstream.to_loops import ToLoopsPass

__all__ = ["FusePass", "LegalizeOp", "LegalizePass", "ToLoopsPass"]
