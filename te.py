"""Tensor expressions, for writing the formulas of ops. See docs/writing-an-op.md."""

from .dialects.te import *  # noqa: F403
from .dialects.te import __all__ as __all__
