"""What `xdsl-opt` finds through the `xdsl.universe` entry point.

Every run of `xdsl-opt` imports this module, so it imports the rest of the package lazily.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from ..dialects.xdsl_compat.frontends import Universe


def _lazy(module: str, name: str) -> Callable[[], Any]:
    def load() -> Any:
        from ..runtime.binary.machine import age_imports, rare_collections

        with rare_collections():
            _shorten_errors()
            found = getattr(import_module(module, __package__), name)
            age_imports()
        return found

    return load


def _shorten_errors() -> None:
    """In stock `xdsl-opt`, makes an uncaught error of ours print as one message.

    That command would print a traceback and the whole module. Catching the error in a pass would
    hide it from `--verify-diagnostics`.
    """
    if sys.argv and Path(sys.argv[0]).stem in ("xdsl-opt", "xdsl_opt"):
        from ..dialects.errors import exit_if_uncaught
        from .command import ErrorExit

        exit_if_uncaught(ErrorExit)


UNIVERSE = Universe(
    all_dialects={"relax": _lazy("..dialects", "Relax")},
    all_passes={
        "relax-bufferize": _lazy("..lowering", "BufferizePass"),
        "relax-convert-layout": _lazy("..passes.layout", "ConvertLayoutPass"),
        "relax-decompose": _lazy("..passes.simplify.decompose", "DecomposePass"),
        "relax-fold-constants": _lazy("..passes", "FoldConstantsPass"),
        "relax-from-stablehlo": _lazy("..frontend.stablehlo", "FromStableHLOPass"),
        "relax-from-tosa": _lazy("..frontend.tosa", "FromTosaPass"),
        "relax-fuse": _lazy("..lowering", "FusePass"),
        "relax-inline": _lazy("..passes.inline", "InlinePass"),
        "relax-legalize": _lazy("..lowering", "LegalizePass"),
        "relax-lift-params": _lazy("..passes.lift_params", "LiftParamsPass"),
        "relax-partition": _lazy("..passes", "PartitionPass"),
        "relax-plan-memory": _lazy("..lowering", "PlanMemoryPass"),
        "relax-set-precision": _lazy("..passes", "SetPrecisionPass"),
        "relax-simplify": _lazy("..passes.simplify", "SimplifyPass"),
        "relax-specialize": _lazy(".specialize", "SpecializePass"),
        "relax-tile": _lazy("..passes.tiling", "TilePass"),
        "relax-to-integer": _lazy("..passes", "ToIntegerPass"),
        "relax-to-loops": _lazy("..lowering", "ToLoopsPass"),
        "relax-to-riscv": _lazy("..lowering", "ToRiscvPass"),
        "relax-winograd": _lazy("..passes", "WinogradPass"),
    },
    all_targets={
        "relax-c": _lazy(".formats", "CTarget"),
        "relax-dot": _lazy("..passes.layout", "LayoutGraphTarget"),
        "relax-llvm": _lazy(".formats", "LLVMTarget"),
        "relax-plan": _lazy(".formats", "PlanTarget"),
    },
    all_frontends={
        "mlirbc": _lazy(".formats", "BytecodeFrontend"),
        "onnx": _lazy(".formats", "OnnxFrontend"),
        "pt2": _lazy(".formats", "TorchFrontend"),
        "tflite": _lazy(".formats", "TFLiteFrontend"),
        "stablehlo": _lazy(".formats", "StableHLOFrontend"),
        "tosa": _lazy(".formats", "TosaFrontend"),
    },
)
