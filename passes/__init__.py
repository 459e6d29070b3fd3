"""The passes from `relax` to `relax`, and their rewrite patterns."""

from ..dialects import dialect as dialect  # registers the built-in ops
from .fold_constants import FoldConstantOp, FoldConstantsPass
from .layout import (
    CancelTransforms,
    ConvertLayoutPass,
    ConvertOpLayout,
    LayoutChoice,
    convert_layout,
)
from .partition import PartitionPass

__all__ = [
    "CancelTransforms",
    "ConvertLayoutPass",
    "ConvertOpLayout",
    "FoldConstantOp",
    "FoldConstantsPass",
    "LayoutChoice",
    "PartitionPass",
    "convert_layout",
]
