"""The passes from `relax` to `relax`, and their rewrite patterns."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from .inline import InlinePass
    from .lift_params import LiftParamsPass
    from .precision import SetPrecisionPass
    from .quantization.to_integer import ToIntegerPass
    from .simplify import SimplifyPass
    from .simplify.decompose import DecomposePass
    from .tiling import TilePass
    from .winograd import WinogradPass

__all__ = [
    "CancelTransforms",
    "ConvertLayoutPass",
    "ConvertOpLayout",
    "DecomposePass",
    "FoldConstantOp",
    "FoldConstantsPass",
    "InlinePass",
    "LayoutChoice",
    "LiftParamsPass",
    "PartitionPass",
    "SetPrecisionPass",
    "SimplifyPass",
    "TilePass",
    "ToIntegerPass",
    "WinogradPass",
    "convert_layout",
]

_HOMES = {
    "DecomposePass": ".simplify.decompose",
    "InlinePass": ".inline",
    "LiftParamsPass": ".lift_params",
    "SetPrecisionPass": ".precision",
    "SimplifyPass": ".simplify",
    "TilePass": ".tiling",
    "ToIntegerPass": ".quantization.to_integer",
    "WinogradPass": ".winograd",
}
"""`compile` has no need of these, so they load on first use."""


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
