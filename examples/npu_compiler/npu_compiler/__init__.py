"""The compiler of a small accelerator. Every `xdsl-opt` run imports this, so it loads nothing."""

from xdsl.universe import Universe


def _load_pass():
    from .backend import CompilePass

    return CompilePass


UNIVERSE = Universe(all_passes={"npu-compile": _load_pass})
