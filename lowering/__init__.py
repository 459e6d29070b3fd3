"""The passes that lower relax to upstream dialects, and their rewrite patterns."""

from .upstream.legalize import LegalizeOp, LegalizePass
from .upstream.to_loops import ToLoopsPass

__all__ = ["LegalizeOp", "LegalizePass", "ToLoopsPass"]
