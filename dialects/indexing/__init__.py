"""Index maps and named layouts, with the affine algebra behind them."""

from .index_map import IndexMap, Padding
from .layout import Layout, LayoutAxis

__all__ = ["IndexMap", "Layout", "LayoutAxis", "Padding"]
