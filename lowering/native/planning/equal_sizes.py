"""Finds the arguments' open sizes that have different names, but that a function needs to be equal.

PyTorch's exporter gives each layer of a decoder its own name for the length of the cache. Only
with one name for them all are the layers repeats, whose work is done once.
"""

from xdsl.ir import Block

from ....dialects.core.affine import Affine, Symbol
from ....dialects.core.sizes import Check, SizeLike, equal, size_of, substitute, symbols_of
from ....dialects.core.types import TensorSpec
from ....dialects.rules.analysis import SizeAnalysis


def with_equal_sizes(block: Block, analysis: SizeAnalysis) -> tuple[list[TensorSpec], list[Check]]:
    """The arguments' types with one symbol for equal sizes, and the checks that they are equal."""
    specs, checks = list(map(analysis.spec, block.args)), list[Check]()
    # Reading all checks takes time, which only arguments of one type are likely to repay.
    if len({(e.sizes, e.dtype) for e in specs}) == len({each.type for each in block.args}):
        return specs, checks
    measured = symbols_of(size for each in specs for size in each.sizes)
    merged = {each.key: _size(each) for each in measured}
    for check in (each for op in block.ops if not op.regions for each in analysis.checks(op)):
        match symbols_of([check.condition]):
            case (a, b) if check.condition == equal(_size(a), _size(b)) and {a, b} <= {*measured}:
                kept, dropped = (merged[each.key] for each in sorted((a, b), key=measured.index))
                if kept != dropped and (a.low, a.high) == (b.low, b.high):
                    merged = {key: kept if n == dropped else n for key, n in merged.items()}
                    checks.append(check)
            case _:
                pass
    return [TensorSpec([substitute(n, merged) for n in e.sizes], e.dtype) for e in specs], checks


def _size(symbol: Symbol) -> SizeLike:
    return size_of(Affine.of(symbol))
