"""The `Relax` dialect and its op classes, for compilers that embed it.

They load on first use, since a program that comes from the cache needs only `core/`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from . import errors as errors

if TYPE_CHECKING:
    from .core.constant import ConstantOp as ConstantOp
    from .dialect import Relax as Relax
    from .ops import *
    from .ops.image import *
    from .ops.nn import *
else:

    def __getattr__(name):
        if name == "__all__" or name[:1].isupper():
            relax = import_module(".dialect", __name__).Relax
            classes = {op.__name__: op for op in relax.operations}
            globals().update(classes, Relax=relax, __all__=["Relax", *sorted(classes)])
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return __getattr__("__all__")
