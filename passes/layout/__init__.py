"""Layout planning.

`choices` finds the layouts that each op accepts, `planning` picks the cheapest combination, and
`patterns` rewrites the IR.
"""

from .choices import LayoutChoice
from .convert import ConvertLayoutPass, convert_layout
from .dot import LayoutGraphTarget
from .patterns import CancelTransforms, ConvertOpLayout

__all__ = [
    "CancelTransforms",
    "ConvertLayoutPass",
    "ConvertOpLayout",
    "LayoutChoice",
    "LayoutGraphTarget",
    "convert_layout",
]
