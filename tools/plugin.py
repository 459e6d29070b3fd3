"""What `xdsl-opt` finds through the `xdsl.universe` entry point.

Every run of it imports this module, so all else is imported only when it is asked for.
"""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from types import TracebackType
from typing import Any

from xdsl.universe import Universe


def _lazy(module: str, name: str) -> Callable[[], Any]:
    def load() -> Any:
        _shorten_errors()
        return getattr(import_module(module, __package__), name)

    return load


@cache
def _shorten_errors() -> None:
    """Stock `xdsl-opt` lets an error escape, with a traceback and the whole module.

    Catching it in a pass would hide it from `--verify-diagnostics` and from Python callers.
    """
    if not sys.argv or Path(sys.argv[0]).stem not in ("xdsl-opt", "xdsl_opt"):
        return
    from ..dialects.core.errors import Error
    from .command import describe

    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if isinstance(error, Error):
            print(describe(error), file=sys.stderr)
        else:
            previous(kind, error, trace)

    sys.excepthook = hook


UNIVERSE = Universe(
    all_dialects={"relax": _lazy("..dialects", "Relax")},
    all_passes={
        "relax-convert-layout": _lazy("..passes.layout", "ConvertLayoutPass"),
        "relax-fold-constants": _lazy("..passes", "FoldConstantsPass"),
        "relax-legalize": _lazy("..lowering", "LegalizePass"),
        "relax-to-loops": _lazy("..lowering", "ToLoopsPass"),
    },
    all_targets={
        "relax-dot": _lazy("..passes.layout", "LayoutGraphTarget"),
        "relax-llvm": _lazy(".formats", "LLVMTarget"),
    },
    all_frontends={"onnx": _lazy(".formats", "OnnxFrontend")},
)
