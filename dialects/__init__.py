"""The `Relax` dialect and its op classes, for compilers that embed it."""

from typing import TYPE_CHECKING

from . import errors as errors
from .dialect import Relax as Relax

if TYPE_CHECKING:
    from .core.constant import ConstantOp as ConstantOp
    from .ops import *
    from .ops.image import *
    from .ops.nn import *
else:
    _CLASSES = {op.__name__: op for op in Relax.operations}
    globals().update(_CLASSES)
    __all__ = ["Relax", *sorted(_CLASSES)]
